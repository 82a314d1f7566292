"""Splits what a user names into parts that can be read apart, and numbers their ranks."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from overlace.errors import OverlaceError
from overlace.formats.detect import grouped, read_trace
from overlace.formats.limits import MOST_RANKS
from overlace.formats.recording import is_recording, notes_on_recording, read_rank
from overlace.formats.recording_layout import rank_folders
from overlace.formats.recording_losses import idle_ranks, named_ranks
from overlace.formats.torch_profiler import Profiler, trace_of_profiler
from overlace.formats.trace_folders import too_many_ranks, traces_in
from overlace.program.workload_file import is_workload
from overlace.trace.tables import Trace

Source = str | os.PathLike[str] | Trace | Mapping[str, Any] | Profiler


@dataclass(frozen=True, slots=True)
class Part:
    """The files of one process, a rank's folder in a recording, a workload, or a loaded trace."""

    name: str
    paths: tuple[Path, ...] = ()
    given: Trace | Mapping[str, Any] | None = None

    @property
    def workload(self) -> Path | Mapping[str, Any] | None:
        if isinstance(self.given, Mapping):
            return self.given
        return self.paths[0] if len(self.paths) == 1 and is_workload(self.paths[0]) else None

    @property
    def size_bytes(self) -> int:
        files = (f for path in self.paths for f in (path.iterdir() if path.is_dir() else [path]))
        return sum(file.stat().st_size for file in files if file.is_file())

    def left_out(self, rank: int | None, why: str) -> str:
        return f"Left out {self.name if rank is None else f'rank {rank}'}. {why}"

    def read(self) -> Trace:
        if isinstance(self.given, Trace):
            return self.given
        return read_rank(self.paths[0]) if self.paths[0].is_dir() else read_trace(*self.paths)


@dataclass(frozen=True, slots=True, kw_only=True)
class Parts:
    name: str
    parts: list[Part]
    notes: list[str]


def parts_of(sources: Sequence[Source]) -> Parts:
    if not sources:
        raise OverlaceError("Give a trace to read.")
    parts, files, names, notes = list[Part](), list[Path](), [], []

    def add_files() -> None:
        parts.extend(Part(group[0].name, group) for group in grouped(files))
        files.clear()

    for source in sources:
        if isinstance(source, Profiler):
            source = trace_of_profiler(source)
        if isinstance(source, Trace | Mapping):
            add_files()
            names.append(source.source if isinstance(source, Trace) else "workload")
            parts.append(Part(names[-1], given=source))
            continue
        if not isinstance(source, str | os.PathLike):
            raise OverlaceError(
                f"A source is a path, a Trace, a profiler or a workload's dict, not {type(source).__name__}."
            )
        path = Path(source)
        names.append(path.absolute().name or str(path))
        if is_recording(path):
            add_files()
            parts += [Part(folder.name, (folder,)) for folder in rank_folders(path)]
            notes += notes_on_recording(path)
        elif path.is_dir():
            inside, remarks = traces_in(path)
            files += inside
            notes += remarks
        else:
            files.append(path)
    if max(len(parts), len(files) // 8) > MOST_RANKS:
        raise too_many_ranks(names[0])
    add_files()
    if len(parts) > MOST_RANKS:
        raise too_many_ranks(names[0])
    more = f" and {len(names) - 1:,} more" * (len(names) > 1)
    return Parts(name=names[0] + more, parts=parts, notes=notes)


def repeated_parts(
    parts: Sequence[Part], stated: Sequence[Sequence[int]], job_ranks: Sequence[int | None]
) -> dict[int, str]:
    """The places of parts whose rank an earlier one states too, and why each is left out.

    A profiler's later cycles are such files. Where all state one rank, that is only a default.
    """
    of_a_job = [place for place, count in enumerate(job_ranks) if (count or 0) > 1]
    if len({rank for place in of_a_job for rank in stated[place]}) < 2:
        return {}
    holders, repeated = dict[int, str](), {}
    for place in of_a_job:
        if taken := [rank for rank in stated[place] if rank in holders]:
            repeated[place] = (
                f"It holds rank {taken[0]}, as {holders[taken[0]]} does. Name the files of one run."
            )
        else:
            holders |= dict.fromkeys(stated[place], parts[place].name)
    return repeated


def numbered_ranks(parts: Sequence[Part], stated: Sequence[Sequence[int]]) -> list[int | None]:
    """For each part, the rank that it is to get. None keeps those that its file states."""
    ranks = [rank for own in stated for rank in own]
    if len(parts) == 1 or (len(ranks) == len(set(ranks)) and any(ranks)):
        return [None] * len(parts)
    # A number in the files' names counts, unless it is large enough to be a process id or a time.
    numbers = [re.findall(r"([a-zA-Z]*)(\d+)", part.name) for part in parts]
    for column in zip(*numbers, strict=False) if len(set(map(len, numbers))) == 1 else ():
        named = [int(number[:12]) for _, number in column]
        counts = len(set(named)) == len(parts) and len({word for word, _ in column}) == 1
        if counts and max(named) < max(16 * len(parts), 1024):
            return list(named)
    return list(range(len(parts)))


def notes_on_absence(
    present: Sequence[int], working: Sequence[int], job_ranks: int | None, failures: Sequence[str]
) -> list[str]:
    notes = list(failures[:3])
    if len(failures) > len(notes):
        notes.append(f"{len(failures) - len(notes):,} more files were left out.")
    count = min(max(job_ranks or 0, max(present, default=0) + 1), MOST_RANKS)
    missing = sorted(set(range(count)) - set(present))
    if missing and (len(present) > 1 or failures):
        notes.insert(
            0, f"The job has {count:,} ranks, and the figures lack {named_ranks(missing)}."
        )
    return [*notes, *idle_ranks(set(present), set(working))]
