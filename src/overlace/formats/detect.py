"""Finds a file's format by its content, and reads it."""

import importlib
import pkgutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path

from overlace import formats
from overlace.errors import OverlaceError
from overlace.formats import execution_trace
from overlace.formats.base import Clue, Format, Source, reading
from overlace.formats.file_names import process_of
from overlace.formats.packed.archives import is_archive
from overlace.formats.tidy import tidy
from overlace.trace.tables import Trace

_NO_TRACES = ("graphs", "writers")  # Importing these would only cost time.


@cache
def _module_names() -> list[str]:
    modules = pkgutil.walk_packages(formats.__path__, f"{formats.__name__}.")
    return [module.name for module in modules if module.name.split(".")[2] not in _NO_TRACES]


def known_formats() -> Iterator[Format]:
    """In the order of their clues, then of their modules' names. Imports only as far as asked."""
    for clue in Clue:
        for module in map(importlib.import_module, _module_names()):
            if hasattr(module, "FORMAT") and module.FORMAT.clue == clue:
                yield module.FORMAT


def grouped(paths: Sequence[Path]) -> list[tuple[Path, ...]]:
    """Put the files of one process together, where the first of them stood. Opens none."""
    groups: dict[object, list[Path]] = {}
    for position, path in enumerate(paths):
        groups.setdefault(process_of(path) or position, []).append(path)
    return [tuple(dict.fromkeys(group)) for group in groups.values()]


def read_trace(*paths: Path) -> Trace:
    """Read one file, or one of the groups that `grouped` gives."""
    if len(paths) == 1:
        with reading(paths[0]) as source:
            return tidy(_format_of(source).read(source))
    for candidate in known_formats():
        if candidate.read_together and any(_recognises(candidate, path) for path in paths):
            return tidy(candidate.read_together([Source(path) for path in paths]))
    raise OverlaceError(
        f"{', '.join(map(str, paths))} are named like the files of one run, but hold none of "
        "the tables of rocprofv3 or nsys stats that overlace reads. Give one at a time."
    )


def _recognises(candidate: Format, path: Path) -> bool:
    with reading(path) as source:
        return candidate.recognises(source)


def _format_of(source: Source) -> Format:
    for candidate in known_formats():
        if candidate.recognises(source):
            return candidate
    if execution_trace.recognises(source):
        raise OverlaceError(
            f"{source.path} is an execution trace, which has no times. Give the profiler's trace "
            "of the same run, and this file as --dependencies."
        )
    supported = ", ".join(candidate.description for candidate in known_formats())
    raise OverlaceError(f"{source.path} is not a trace that overlace reads. It reads: {supported}.")


def is_trace(path: Path) -> bool:
    """Whether a file looks like a trace. An unreadable one counts, so that reading it reports why."""
    try:
        with closing(Source(path)) as source:
            return is_archive(path) or any(known.recognises(source) for known in known_formats())
    except (OSError, EOFError, OverlaceError):
        return True
