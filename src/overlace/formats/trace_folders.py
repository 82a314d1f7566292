"""Finds the traces in a folder, or below it, where profilers put them."""

import re
from pathlib import Path

from overlace.errors import OverlaceError
from overlace.formats.counters import is_counter_file
from overlace.formats.detect import is_trace
from overlace.formats.limits import MOST_RANKS

_MOST_LEVELS = 4  # JAX writes LOGS/plugins/profile/DATE/HOST.xplane.pb.
_MOST_FOLDERS = 200  # So that a wrong folder is refused at once.
_MOST_NAMED = 3
# A run's second form, and the file that is read in its place.
_SECOND_FORMS = {
    r"(.+)\.trace\.json\.gz": r"\1.xplane.pb",
    r"(.+)\.(?:nsys-rep|qdrep)": r"\1.sqlite",
    r"(.+)\.gz": r"\1",
}
_JAX_LINK = "perfetto_trace.json.gz"


def traces_in(folder: Path) -> tuple[list[Path], list[str]]:
    """The files to read, and notes. The nearest level that has traces counts."""
    level = [folder]
    for _ in range(_MOST_LEVELS + 1):
        entries = {place: _entries(place) for place in level[:_MOST_FOLDERS]}
        found = {place: files for place, own in entries.items() if (files := _traces(own))}
        if len(found) > 1:
            named = ", ".join(map(str, list(found)[:_MOST_NAMED]))
            raise OverlaceError(
                f"Several folders under {folder} hold traces, such as {named}. Give one of them, "
                "or all that are the ranks of one job."
            )
        for place, files in found.items():
            kept, notes = _each_run_once(files)
            return kept, [f"Read the traces in {place}."] * (place != folder) + notes
        level = [e for own in entries.values() for e in own if e.is_dir() and e.name[0] != "."]
    counters = next((e for e in _entries(folder) if e.is_file() and is_counter_file(e)), None)
    remedy = (
        f"It has kernels' counters: try `overlace kernel {counters}`."
        if counters
        else "Give one of its files to learn why, or record with `overlace record`."
    )
    raise OverlaceError(f"The folder {folder} holds no trace that overlace reads. {remedy}")


def too_many_ranks(name: str) -> OverlaceError:
    return OverlaceError(
        f"{name} has over {MOST_RANKS:,} ranks, which is the limit. Give some of them."
    )


def _entries(folder: Path) -> list[Path]:
    try:
        entries = list(folder.iterdir())
    except OSError as error:
        raise OverlaceError(f"Cannot read {folder}: {error.strerror or error}.") from error
    if len(entries) > 8 * MOST_RANKS:
        raise too_many_ranks(str(folder))
    return sorted(entries, key=lambda f: re.sub(r"\d+", lambda n: n[0].zfill(20), f.name))


def _pattern(path: Path) -> str:
    return re.sub(r"\d+", "0", path.name)


def _traces(entries: list[Path]) -> list[Path]:
    """With the files that are named as traces are: a rank's, if a damaged one."""
    files = [entry for entry in entries if entry.is_file()]
    patterns: set[str] = set()
    for file in files:
        if _pattern(file) not in patterns and is_trace(file) and not is_counter_file(file):
            patterns.add(_pattern(file))
    return [file for file in files if _pattern(file) in patterns]


def _each_run_once(files: list[Path]) -> tuple[list[Path], list[str]]:
    names = {file.name for file in files}
    twins = {
        file.name: twin
        for file in files
        for form, first in _SECOND_FORMS.items()
        if (named := re.fullmatch(form, file.name)) and (twin := named.expand(first)) in names
    }
    if _JAX_LINK in names and (planes := [f for f in files if f.name.endswith(".xplane.pb")]):
        twins[_JAX_LINK] = planes[0].name
    likewise = f" Likewise {len(twins) - 1:,} more." * (len(twins) > 1)
    notes = [f"Read {twin} in place of {name}.{likewise}" for name, twin in twins.items()]
    return [file for file in files if file.name not in twins], notes[:1]
