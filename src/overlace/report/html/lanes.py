"""One step's events by lane: host threads, streams, idle time and the critical path."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from overlace.analysis.critical_path import critical_path
from overlace.analysis.idle import Cause, gaps_of
from overlace.analysis.occupancy import occupancy_over_time
from overlace.analysis.study import Study
from overlace.program.tables import RangeKind
from overlace.program.timeline import Timeline
from overlace.report.terminal import printable
from overlace.report.words import IDLE_CAUSES, PARTS
from overlace.trace.arrays import NONE, Flags, Ints, at, filled, flags_at, ints
from overlace.trace.frameworks.call_kinds import CallKind
from overlace.trace.frameworks.kernel_labels import readable_label
from overlace.trace.frameworks.names import PROFILER_STEP, is_user_frame
from overlace.trace.intervals import Intervals
from overlace.trace.tables import Kind, Trace
from overlace.units import counted, format_bytes

_MOST_THREADS, _MOST_STREAMS = 4, 16
_LONGEST_NAME = 300
_WRAPPED = 0.9  # A frame that spends this share in one callee only wraps it.


@dataclass(frozen=True, slots=True)
class Focus:
    """One rank's typical step, or its whole span."""

    timeline: Timeline
    rank: int
    start_ns: int
    end_ns: int
    step: int | None


class Lane(NamedTuple):
    label: str
    events: pl.DataFrame
    holds: Literal["ranges", "frames", "calls", "device"] = "device"


@dataclass
class Texts:
    """A scene stores each text once, and its events refer to it by number."""

    numbers: dict[str, int] = field(default_factory=dict)

    def number(self, text: str) -> int:
        return self.numbers.setdefault(printable(text[:_LONGEST_NAME]), len(self.numbers))

    def of(self, texts: Sequence[str], rows: Ints) -> Ints:
        used, place = np.unique(rows, return_inverse=True)
        numbers = [NONE if row == NONE else self.number(texts[row]) for row in used]
        return np.array(numbers, dtype=np.int64)[place]


def lanes_of(
    focus: Focus, window_ns: tuple[int, int], texts: Texts
) -> tuple[list[Lane], list[str]]:
    """Return the lanes, with times from the focus's start, and what they leave out."""
    timeline, program = focus.timeline, focus.timeline.program
    study = Study(
        trace=Trace(source="", profiler=""),
        origin_ns=0,
        timeline=timeline,
        steps_found_by=None,
        is_chosen=~program.ops.is_removed,
    )
    gpus = [k for k, gpu in enumerate(program.gpus) if gpu.rank == focus.rank]
    on_rank = np.isin(program.streams.gpu, gpus)[program.ops.stream] & ~program.ops.is_removed

    def shown(start_ns: Ints, end_ns: Ints) -> Flags:
        return (end_ns - focus.start_ns >= window_ns[0]) & (
            start_ns - focus.start_ns <= window_ns[1]
        )

    ops = np.flatnonzero(on_rank & shown(timeline.op_start_ns, timeline.op_end_ns))
    path = critical_path(timeline, on_rank) if on_rank.any() else None
    work = _operations(timeline, ops, texts).with_columns(critical=path.ops[ops] if path else False)
    host = pl.concat(_host_events(study, focus.rank, shown, texts), how="diagonal_relaxed")
    lanes, omitted = [], list[str]()
    threads = _busiest(host, _MOST_THREADS, "thread", omitted)
    for number, thread in enumerate(threads, 1):
        label = "Host" if len(threads) == 1 else f"Host thread {number}"
        # A range around everything in view tells nothing.
        start = pl.col("start") - focus.start_ns
        is_all = (start < window_ns[0]) & (start + pl.col("time") > window_ns[1])
        on_thread = host.filter(~is_all | (pl.col("kind") != "range"), lane=thread)
        ranges = on_thread.filter(kind="range")
        lanes += [
            Lane(label, ranges.filter(is_frame=False), "ranges"),
            Lane("Python", _without_wrappers(ranges.filter(is_frame=True)), "frames"),
            Lane("calls", on_thread.filter(pl.col("kind") != "range"), "calls"),
        ]
    streams = _busiest(work, _MOST_STREAMS, "stream", omitted)
    for gpu in np.unique(program.streams.gpu[streams]).tolist():
        prefix = f"GPU {program.gpus[gpu].index} " if len(gpus) > 1 else ""
        for stream in (s for s in streams if program.streams.gpu[s] == gpu):
            label = f"{prefix}Stream {program.streams.label[stream]}"
            lanes.append(Lane(label, work.filter(lane=stream)))
        if len(pages := timeline.page_transfers(gpu)):
            name = filled(len(pages), texts.number("Page migration"))
            moved = _events(pages.starts, pages.ends, name).with_columns(kind=pl.lit("copy"))
            lanes.append(
                Lane(f"{prefix}Unified memory", moved.filter(shown(pages.starts, pages.ends)))
            )
        gaps = gaps_of(study, gpu)
        causes = [cause.name.lower() for cause in Cause]
        idle = _events(
            gaps.start_ns, gaps.end_ns, texts.of([IDLE_CAUSES[c] for c in causes], gaps.cause)
        )
        idle = idle.with_columns(kind=pl.Series(causes).gather(gaps.cause))
        lanes.append(Lane(f"{prefix}Idle", idle.filter(shown(gaps.start_ns, gaps.end_ns))))
        start_ns, end_ns, share = occupancy_over_time(
            timeline, ops[program.streams.gpu[program.ops.stream[ops]] == gpu]
        )
        levels = _events(start_ns, end_ns, filled(len(share), texts.number("SM occupancy")))
        percent = np.rint(100 * share).astype(np.int64)
        levels = levels.with_columns(kind=pl.lit("level"), level=percent)
        lanes.append(Lane(f"{prefix}Occupancy", levels))
    if path:
        # Cut off the idle time after the last operation.
        last_ns = timeline.op_end_ns[path.ops].max(initial=0)
        whole = Intervals.one(0, int(timeline.page_transfers().ends.max(initial=last_ns)))
        within = {name: part & whole for name, part in path.parts.items()}
        parts = [
            _events(part.starts, part.ends, filled(len(part), texts.number(PARTS.get(name, name))))
            .with_columns(kind=pl.lit({"compute": "kernel", "gaps": "queued_gap"}.get(name, name)))
            .filter(shown(part.starts, part.ends))
            for name, part in within.items()
        ]
        lanes.append(Lane("Critical path", pl.concat(parts)))
    times = pl.col("^(start|launched)$") - focus.start_ns
    return [lane._replace(events=lane.events.with_columns(times)) for lane in lanes], omitted


def _events(start_ns: Ints, end_ns: Ints, name: Ints) -> pl.DataFrame:
    return pl.DataFrame({"start": start_ns, "time": end_ns - start_ns, "name": name}).cast(pl.Int64)


def _without_wrappers(frames: pl.DataFrame) -> pl.DataFrame:
    """Frames that only call one other would fill the rows, from the script's top down."""
    frames = frames.sort("start", "time", descending=[False, True])
    start_ns, time_ns = ints(frames["start"]), ints(frames["time"])
    depth = np.arange(frames.height) - np.searchsorted(
        np.sort(start_ns + time_ns), start_ns, "right"
    )
    is_wrapper = np.zeros(frames.height, dtype=np.bool_)
    for level in range(int(depth.max(initial=0))):
        outer, inner = np.flatnonzero(depth == level), np.flatnonzero(depth == level + 1)
        caller = outer[np.searchsorted(outer, inner) - 1]
        is_wrapper[caller[time_ns[inner] >= _WRAPPED * time_ns[caller]]] = True
    return frames.filter(~is_wrapper)


def _busiest(events: pl.DataFrame, most: int, noun: str, omitted: list[str]) -> list[int]:
    lanes = (
        events.group_by("lane")
        .agg(pl.col("time").sum())
        .sort("time", "lane", descending=[True, False])
    )
    if lanes.height > most:
        omitted.append(counted(lanes.height - most, f"less busy {noun}"))
    return sorted(lanes["lane"][:most])


def _operations(timeline: Timeline, rows: Ints, texts: Texts) -> pl.DataFrame:
    program = timeline.program
    ops, calls = program.ops.take(rows), program.calls
    labels = [readable_label(name) for name in program.op_names]
    computes = np.isin(ops.kind, (Kind.KERNEL, Kind.GRAPH))
    shapes, shape = np.unique(
        np.stack([ops.blocks, ops.threads_per_block, ops.bytes], 1), axis=0, return_inverse=True
    )
    call = ops.call if program.has_host_calls else filled(len(rows))
    owner = np.where(ops.operator == NONE, ops.range, ops.operator)
    return _events(
        timeline.op_start_ns[rows], timeline.op_end_ns[rows], texts.of(labels, ops.name)
    ).with_columns(
        lane=ops.stream,
        kind=pl.Series(
            np.where(ops.is_collective, "communication", np.where(computes, "kernel", "copy")),
            dtype=pl.String,
        ),
        full=texts.of(program.op_names, ops.name),
        detail=texts.of(
            [_shape(*sizes) for sizes in shapes.tolist()], shape.ravel().astype(np.int64)
        ),
        call=texts.of(program.call_names, at(calls.name, call)),
        launched=np.where(
            call == NONE, timeline.op_start_ns[rows], at(timeline.call_start_ns, call)
        ),
        owner=texts.of(program.range_names, at(program.ranges.name, owner)),
    )


def _shape(blocks: int, threads: int, size_bytes: int) -> str:
    parts = [format_bytes(size_bytes)] if size_bytes > 0 else []
    if min(blocks, threads) > 0:
        parts.insert(0, f"{counted(blocks, 'block')} of {counted(threads, 'thread')}")
    return ", ".join(parts)


def _host_events(
    study: Study, rank: int, shown: Callable[[Ints, Ints], Flags], texts: Texts
) -> Iterator[pl.DataFrame]:
    timeline, program = study.timeline, study.program
    ranges, calls, on_rank = program.ranges, program.calls, program.threads.rank == rank
    start_ns, end_ns = study.range_times_ns
    thread = calls.thread[ranges.begin_call]
    is_users, is_step = (
        np.array([test(name) for name in program.range_names], dtype=np.bool_)[ranges.name]
        for test in (is_user_frame, lambda name: name.startswith(PROFILER_STEP))
    )
    wanted = (
        (ranges.kind != RangeKind.STEP) & ((ranges.kind != RangeKind.PYTHON) | is_users) & ~is_step
    )
    rows = np.flatnonzero(wanted & on_rank[thread] & (end_ns > start_ns) & shown(start_ns, end_ns))
    events = _events(start_ns[rows], end_ns[rows], texts.of(program.range_names, ranges.name[rows]))
    is_frame = ranges.kind[rows] == RangeKind.PYTHON
    yield events.with_columns(lane=thread[rows], kind=pl.lit("range"), is_frame=is_frame)

    start_ns, end_ns = timeline.call_start_ns, timeline.call_end_ns
    wanted = (calls.kind < CallKind.SYNC_IMPLIED) & (calls.name != NONE) & program.has_host_calls
    rows = np.flatnonzero(wanted & on_rank[calls.thread] & shown(start_ns, end_ns))
    waits = flags_at(program.waits.call, len(calls)) | (calls.kind == CallKind.MESSAGE)
    events = _events(start_ns[rows], end_ns[rows], texts.of(program.call_names, calls.name[rows]))
    kind = pl.Series(np.where(waits[rows], "wait", "call"), dtype=pl.String)
    yield events.with_columns(lane=calls.thread[rows], kind=kind)
