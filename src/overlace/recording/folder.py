"""A recording's folder while it is written. Each rank touches only its own part until the end."""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from overlace.errors import OverlaceError
from overlace.files import replacing
from overlace.formats.recording_layout import (
    END_FILE,
    FORMAT_VERSION,
    RUN_FILE,
    rank_folder,
    rank_folders,
    read_facts,
)
from overlace.recording.job import Place

_SET_ASIDE = ".replaced"
_CLOSING = ".closing"


def check_is_free(recording: Path, place: Place, force: bool) -> None:
    if not recording.exists():
        return
    # A user's own files beside the ranks stay where they are.
    is_ours = recording.is_dir() and (
        any(recording.glob(f"rank-*/{RUN_FILE}")) or not any(map(_is_foreign, recording.iterdir()))
    )
    if not is_ours:
        raise OverlaceError(f"{recording} exists, and is not a recording. Choose another -o.")
    # The other ranks of this job may have begun already. Those of another job differ in number.
    if not force and (
        rank_folder(recording, place.rank).exists()
        or any(_ranks_of(folder) != place.ranks for folder in rank_folders(recording)[:1])
    ):
        raise OverlaceError(
            f"{recording} holds a recording already. Replace it with --force, or choose another -o."
        )


def _is_foreign(entry: Path) -> bool:
    return not entry.name.startswith(("rank-", _SET_ASIDE, _CLOSING))


def _ranks_of(folder: Path) -> object:
    return read_facts(folder / RUN_FILE).get("ranks")


def begin(recording: Path, place: Place, facts: dict[str, Any]) -> Path:
    """Make this rank's folder. An older recording is set aside until the new one proves good."""
    folder = rank_folder(recording, place.rank)
    try:
        older = [folder] * folder.exists()
        if place.rank == 0:
            older += [f for f in rank_folders(recording) if int(f.name[5:]) >= place.ranks]
            (recording / _CLOSING).unlink(missing_ok=True)
        for old in older:
            (recording / _SET_ASIDE).mkdir(exist_ok=True)
            shutil.rmtree(recording / _SET_ASIDE / old.name, ignore_errors=True)
            old.rename(recording / _SET_ASIDE / old.name)
        folder.mkdir(parents=True)
    except OSError as error:
        raise OverlaceError(f"Cannot write {recording}: {error.strerror or error}.") from error
    run = {"format": FORMAT_VERSION, "rank": place.rank, "ranks": place.ranks} | facts
    # The end gets its room now, so that a full disk cannot keep it out later.
    for name, text in ((f".{END_FILE}", " " * 40), (RUN_FILE, json.dumps(run, indent=2))):
        with replacing(folder / name) as temporary:
            temporary.write_text(text + "\n")
    return folder


def end(folder: Path, status: int) -> None:
    with suppress(OSError):
        with (folder / f".{END_FILE}").open("r+") as file:
            json.dump({"status": status}, file)
        (folder / f".{END_FILE}").rename(folder / END_FILE)


def is_last_to_end(recording: Path, place: Place) -> bool:
    """True for exactly one rank, once all have ended."""
    if place.ranks == 1:
        return True
    if not all((rank_folder(recording, r) / END_FILE).exists() for r in range(place.ranks)):
        return False
    try:
        (recording / _CLOSING).touch(exist_ok=False)
    except OSError:
        return False
    return True


def keep(recording: Path) -> None:
    shutil.rmtree(recording / _SET_ASIDE, ignore_errors=True)


def discard(recording: Path) -> None:
    """Remove a recording that holds nothing, and bring back the one that it replaced."""
    for folder in rank_folders(recording):
        shutil.rmtree(folder, ignore_errors=True)
    for old in (recording / _SET_ASIDE).glob("rank-*"):
        old.rename(recording / old.name)
    keep(recording)
    (recording / _CLOSING).unlink(missing_ok=True)
    with suppress(OSError):
        recording.rmdir()
