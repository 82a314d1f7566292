"""When a process was recorded, and as which rank: from its file's first bytes, or its events."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from overlace import progress
from overlace.errors import OverlaceError
from overlace.formats import file_names, sqlite
from overlace.formats.base import HEAD_BYTES, Source, reading
from overlace.formats.kineto import reader as kineto
from overlace.formats.recording.layout import RUN_FILE, read_facts
from overlace.trace.ranks.exchanges import exchanges_of
from overlace.trace.ranks.merging import ranks_of
from overlace.trace.tables import Trace

_YEAR_2000_NS = 946_684_800 * 10**9  # An earlier time counts from a boot, or a profiler's start.
_COUNT_FROM_THEIR_START = ("Nsight Systems", "nvprof", "XLA profiler")
_SESSION = "TARGET_INFO_SESSION_START_TIME"
_TAIL_BYTES = 1 << 16
_SAMPLED_CHARACTERS = 1 << 16

_JOB = re.compile(r'"distributedInfo"\s*:\s*\{([^{}]*)')
_START_US = re.compile(r'"ts"\s*:\s*"?([1-9]\d{0,17})')


@dataclass(frozen=True, slots=True, kw_only=True)
class Stated:
    """What a file says without its events. None where it does not."""

    rank: int | None = None
    job_ranks: int | None = None
    start_ns: int | None = None
    origin_ns: int = 0  # What its events' times count from.


@dataclass(frozen=True, slots=True, kw_only=True)
class Content:
    """What a file's events show."""

    profiler: str
    rank: int
    job_ranks: int | None
    extent_ns: tuple[int, int] | None
    gpus: frozenset[tuple[int, int]]  # Each as its process and its device.
    communicates: bool
    step_ns: int  # The median of the steps that PyTorch marks, or 0.


@dataclass(frozen=True, eq=False)
class Evidence:
    """Each kind of evidence is gathered only once it is asked for."""

    name: str  # With the folders that tell it from the others.
    path: Path
    read: Callable[[], Trace]
    # Its rank or parallel coordinates, by its name.
    place: dict[str, int] = field(default_factory=dict)

    @cached_property
    def head(self) -> Stated:
        try:
            if self.path.is_dir():
                return _of_recording(self.path)
            with reading(self.path) as source, _without_progress():
                if source.head.startswith(sqlite.MAGIC):
                    return _of_nsys(source)
                return _of_json(source.head_text) if kineto.FORMAT.recognises(source) else Stated()
        except OverlaceError:
            return Stated()

    def with_head(self, head: Stated) -> "Evidence":
        evidence = copy(self)
        vars(evidence)["head"] = head
        return evidence

    @cached_property
    def content(self) -> Content | None:
        """None if it cannot be read."""
        try:
            with _without_progress():
                return _content(self.read(), self.head.origin_ns)
        except OverlaceError:
            return None

    @cached_property
    def start_ns(self) -> int | None:
        start_ns = self.head.start_ns
        if start_ns is None:
            return self.content.extent_ns[0] if self.content and self.content.extent_ns else None
        if start_ns > _YEAR_2000_NS or self.head.origin_ns:
            return start_ns
        # Many versions of PyTorch state the base of their times after the events.
        return start_ns + (_number(_tail(self.path), "baseTimeNanoseconds") or 0)

    @property
    def is_dated(self) -> bool:
        return (self.start_ns or 0) > _YEAR_2000_NS

    @property
    def has_clock(self) -> bool:
        """Whether its times can be compared with those of another process on its host."""
        if self.head.start_ns is not None or self.is_dated:
            return True
        content = self.content
        return bool(
            content and content.extent_ns and content.profiler not in _COUNT_FROM_THEIR_START
        )

    @cached_property
    def modified_ns(self) -> int:
        file = self.path / RUN_FILE if self.path.is_dir() else self.path
        return file.stat().st_mtime_ns if file.exists() else 0

    @cached_property
    def process(self) -> tuple[str, str] | None:
        return file_names.host_and_process(self.name)

    @property
    def host(self) -> str:
        return file_names.host_in(self.name)

    @property
    def known_flaw(self) -> str | None:
        """Why it is of no use, if its events have been read anyway."""
        if "content" not in vars(self) or (self.content and self.content.gpus):
            return None
        return "no timeline of device work" if self.content else "unreadable"

    @property
    def folder(self) -> str:
        return self.name.rpartition("/")[0]


def _without_progress() -> AbstractContextManager[None]:
    return progress.reported_to(lambda task, share_done: None)


def _number(text: str, key: str) -> int | None:
    match = re.search(rf'"{key}"\s*:\s*"?(\d{{1,19}})', text)
    return int(match[1]) if match else None


def _of_json(head: str) -> Stated:
    job = match[1] if (match := _JOB.search(head)) else ""
    first = max(head.find('"ts"'), 0)
    starts_us = _START_US.findall(head, first, first + _SAMPLED_CHARACTERS)
    base_ns = _number(head, "baseTimeNanoseconds") or 0
    job_ranks = _number(job, "world_size")
    return Stated(
        rank=None if job_ranks == 1 else _number(job, "rank"),
        job_ranks=job_ranks,
        start_ns=base_ns + 1000 * min(map(int, starts_us)) if starts_us else None,
    )


def _tail(path: Path) -> str:
    source, tail = Source(path), b""
    try:
        with source.open() as file:
            if source.compression is None:
                file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
            while block := file.read(HEAD_BYTES):
                tail = (tail + block)[-_TAIL_BYTES:]
    except (OSError, EOFError, OverlaceError):
        return ""
    return tail.decode(errors="replace")


def _of_nsys(source: Source) -> Stated:
    with sqlite.open_database(source) as database:
        starts_ns = database.read(_SESSION, {"value": "utcEpochNs"})["value"].drop_nulls()
        ranks = database.read("MPI_RANKS", {"value": "rank"})["value"].drop_nulls()
    start_ns = min(starts_ns, default=0)
    return Stated(rank=min(ranks, default=None), start_ns=start_ns or None, origin_ns=start_ns)


def _of_recording(folder: Path) -> Stated:
    run = {k: v for k, v in read_facts(folder / RUN_FILE).items() if isinstance(v, int)}
    return Stated(rank=run.get("rank", 0), job_ranks=run.get("ranks", 1))


def _content(trace: Trace, origin_ns: int) -> Content:
    timed = [table for table in (trace.activities, trace.calls, trace.ranges) if table.height]
    starts_ns = [origin_ns + int(table["start_ns"].to_numpy().min()) for table in timed]
    ends_ns = [origin_ns + int(table["end_ns"].to_numpy().max()) for table in timed]
    steps = trace.ranges.filter(trace.ranges["name"].cast(str).str.starts_with("ProfilerStep#"))
    steps_ns = (steps["end_ns"] - steps["start_ns"]).sort()
    return Content(
        profiler=trace.profiler,
        rank=min(ranks_of(trace), default=0),
        job_ranks=trace.job_ranks,
        extent_ns=(min(starts_ns), max(ends_ns)) if timed else None,
        gpus=frozenset(trace.activities.select("process", "device").unique().rows()),
        communicates=not exchanges_of(trace).is_empty(),
        step_ns=steps_ns[steps.height // 2] if steps.height else 0,
    )
