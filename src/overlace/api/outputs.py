"""Refuses before the work, which may take minutes, an output that would fail or lose a file."""

import os
from collections.abc import Sequence
from pathlib import Path

from overlace.api.parts import parts_of
from overlace.errors import OverlaceError
from overlace.files import check_is_no_input


def check_outputs(sources: Sequence[object], **files: str | os.PathLike[str] | None) -> None:
    flags: dict[str, str] = {}
    for flag, given in files.items():
        if given is None:
            continue
        path = Path(given)
        # Path.is_dir would raise where a name is too long, or a folder closed.
        if os.path.isdir(path):  # noqa: PTH112
            raise OverlaceError(
                f"Cannot write {path}: it is a folder. Give --{flag} a file's name."
            )
        if not os.path.isdir(path.parent):  # noqa: PTH112
            raise OverlaceError(
                f"Cannot write {path}: there is no folder {path.parent}. Make it first."
            )
        if (other := flags.setdefault(os.path.realpath(path), flag)) != flag:
            raise OverlaceError(
                f"--{other} and --{flag} would both write {path}. Give each its own."
            )
        refuse_to_overwrite(path, sources)


def refuse_to_overwrite(output: Path, sources: Sequence[object]) -> None:
    if not os.path.exists(output):  # noqa: PTH110
        return
    named = [source for source in sources if isinstance(source, str | os.PathLike)]
    paths = (path for part in (parts_of(named).parts if named else []) for path in part.paths)
    inputs = (file for path in paths for file in (path.iterdir() if path.is_dir() else [path]))
    check_is_no_input(output, inputs)
