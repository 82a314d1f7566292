"""Reads `kernel`'s flags, as the command line spells them or as Python values."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from overlace.costs.ptx.counts import SourceOptions
from overlace.errors import OverlaceError

Shape = int | str | Sequence[int]
Assignments = Mapping[Any, Any] | Sequence[str | int] | str | int
Folders = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_MAX_THREADS = 2**47


def source_options(
    grid: Shape | None,
    block: Shape | None,
    shared_bytes: int | None,
    entry: str | None,
    defines: Assignments | None,
    args: Assignments | None,
    trips: Assignments | None,
    include_dirs: Folders | None = None,
) -> SourceOptions:
    if shared_bytes is not None and shared_bytes < 0:
        raise OverlaceError(f"--shared-bytes is {shared_bytes}. Give a size of zero or more.")
    return SourceOptions(
        grid=_sides(grid, "--grid"),
        block=_sides(block, "--block"),
        shared_bytes=shared_bytes,
        entry=entry,
        defines=_macros(defines),
        include_dirs=_folders(include_dirs),
        arguments=dict(
            _assignment(text, "--arg", "NAME=N, as in n=1000000") for text in _as_texts(args)
        ),
        trips=_trip_counts(trips),
    )


def _sides(shape: Shape | None, flag: str) -> tuple[int, int, int] | None:
    """Read 256, "16x16", "16,16" or (16, 16)."""
    if shape is None:
        return None
    parts = re.findall(r"\d+", text := str(shape))
    is_shape = re.fullmatch(r"[(\[]?\s*\d{1,15}(\s*[x,]\s*\d{1,15}){0,2},?\s*[)\]]?", text, re.I)
    if not is_shape or any(part.startswith("0") for part in parts):
        raise OverlaceError(
            f'"{text}" is not a shape for {flag}. Give one to three numbers above zero, as in 256 '
            "or 16x16."
        )
    x, y, z = (*map(int, parts), 1, 1)[:3]
    if math.prod((x, y, z)) > _MAX_THREADS:
        raise OverlaceError(f"{flag} {text} is larger than any GPU can launch.")
    return x, y, z


def _as_texts(given: Assignments | None) -> list[str]:
    if isinstance(given, Mapping):
        return [f"{name}={value}" for name, value in given.items()]
    return [str(item) for item in ([given] if isinstance(given, str | int) else given or ())]


def _macros(given: Assignments | None) -> list[str]:
    macros = _as_texts(given)
    for macro in macros:
        if not re.fullmatch(r"[A-Za-z_]\w*(\([\w\s,.]*\))?(=[^\r\n\0]*)?", macro):
            raise OverlaceError(f'"{macro}" does not suit -D. Give NAME or NAME=VALUE.')
    return macros


def _folders(given: Folders | None) -> list[Path]:
    listed = [given] if isinstance(given, str | os.PathLike) else given or ()
    folders = [Path(folder).expanduser() for folder in listed]
    for folder in folders:
        if not folder.is_dir():
            raise OverlaceError(f"-I {folder} is not a folder. Give one that holds headers.")
    return folders


def _trip_counts(given: Assignments | None) -> dict[int | None, int]:
    """Loops' trip counts by source line. A count that names no line has the key None."""
    counts: dict[int | None, int] = {}
    for text in _as_texts(given):
        form = "N or LINE=N, with N above zero, as in 14=64"
        line, count = _assignment(text if "=" in text else f"0={text}", "--trips", form, text)
        if not line.isdecimal() or count < 1:
            raise OverlaceError(f'"{text}" does not suit --trips. Give {form}.')
        counts[int(line) or None] = count
    return counts


def _assignment(text: str, flag: str, form: str, shown: str | None = None) -> tuple[str, int]:
    name, _, value = (part.strip() for part in text.partition("="))
    try:
        number = float({"true": "1", "false": "0"}.get(value.lower(), value))
    except ValueError:
        number = math.nan
    if not name or not number.is_integer() or abs(number) > 2**53:
        raise OverlaceError(f'"{shown or text}" does not suit {flag}. Give a whole number: {form}.')
    return name, int(number)
