"""A timeline's events by lane: host threads, streams, idle time and the critical path."""

from typing import NamedTuple

import numpy as np
import polars as pl

from overlace.analysis.attribution import NO_OWNER, owned_time
from overlace.analysis.categories import CATEGORY_NAMES
from overlace.analysis.critical_path import critical_path
from overlace.analysis.idle import Cause, Gaps, gaps_of
from overlace.analysis.occupancy import occupancy_over_time
from overlace.analysis.study import Study
from overlace.program.model import Program
from overlace.program.tables import RangeKind
from overlace.program.timeline import Timeline
from overlace.report.html.focus import Focus, recorded_calls
from overlace.report.html.names import Texts
from overlace.report.words import IDLE_CAUSES, PARTS
from overlace.trace.arrays import NONE, Flags, Ints, at, filled, flags_at, ints
from overlace.trace.frameworks.call_kinds import CallKind
from overlace.trace.frameworks.kernel_labels import readable_label
from overlace.trace.frameworks.names import PROFILER_STEP, module_family
from overlace.trace.frameworks.source_lines import source_line
from overlace.trace.intervals import Intervals
from overlace.trace.tables import Kind, Trace
from overlace.units import counted, format_bytes

_MOST_THREADS, _MOST_STREAMS = 4, 16
_MOST_NAMES = 3_000
_WRAPPED = 0.9  # A frame that spends this share in one callee only wraps it.
_OWNERS = ("source", "operator", "range")
_FOLDED = pl.lit(True).alias("folded")


class Lane(NamedTuple):
    """Its events have a start, a time, a name and a kind. Folded ones show only in a search."""

    label: str
    events: pl.DataFrame
    thread: str = ""  # The label of the host thread that it belongs to.
    most_rows: int = 5


def lanes_of(focus: Focus, texts: Texts, has_steps: bool) -> tuple[list[Lane], list[str]]:
    """Return the lanes, with times from the typical step's start, and the lanes folded away."""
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
    shown = focus.holds
    ops = np.flatnonzero(on_rank & shown(timeline.op_start_ns, timeline.op_end_ns))
    path = critical_path(timeline, on_rank) if on_rank.any() else None
    work = _operations(timeline, ops, texts).with_columns(critical=path.ops[ops] if path else False)
    folded = list[str]()
    lanes = _host_lanes(study, focus, texts, folded)
    streams = _busiest(work, focus, _MOST_STREAMS, "stream", folded)
    lanes.append(Lane("Other streams", _outside(work, streams)))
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
        gaps = gaps.take(shown(gaps.start_ns, gaps.end_ns))
        lanes.append(Lane(f"{prefix}Idle", _idle(study, gaps, texts)))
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
    if has_steps and len(focus.steps) > 1:
        lanes.insert(0, Lane("Steps", _steps(focus, texts)))
    return [_finished(lane, focus.held[0].start_ns) for lane in lanes], folded


def _finished(lane: Lane, origin_ns: int) -> Lane:
    events = lane.events.with_columns(
        pl.col("^(start|launched)$") - origin_ns,
        folded=lane.events.get_column("folded", default=False),
        # "kernel" or "step" is no search for the lanes that only sum up the others.
        searched=not lane.label.endswith(("Steps", "Occupancy", "Critical path")),
    )
    return lane._replace(events=events)


def names_in_trace(focus: Focus, texts: Texts) -> pl.DataFrame:
    """So that a search knows of names in what the page does not hold."""
    program = focus.timeline.program
    op, call, range_ = (
        np.flatnonzero(np.bincount(names))[:_MOST_NAMES]
        for names in (
            program.ops.name,
            program.calls.name[recorded_calls(program)],
            program.ranges.name[_shown_ranges(program)],
        )
    )
    labels = [readable_label(name) for name in program.op_names]
    spelt = (labels, op), (program.op_names, op), (program.call_names, call)
    numbers = [texts.of(*one) for one in (*spelt, (program.range_names, range_))]
    return pl.DataFrame({"name": np.concatenate(numbers)})


def _events(start_ns: Ints, end_ns: Ints, name: Ints) -> pl.DataFrame:
    return pl.DataFrame({"start": start_ns, "time": end_ns - start_ns, "name": name}).cast(pl.Int64)


def _steps(focus: Focus, texts: Texts) -> pl.DataFrame:
    start_ns, end_ns = np.array([(step.start_ns, step.end_ns) for step in focus.steps]).T
    rows = np.flatnonzero(focus.holds(start_ns, end_ns))
    steps = [focus.steps[row] for row in rows]
    names = [", ".join(filter(None, (f"step@{step.step}", step.remark))) for step in steps]
    kinds = pl.Series(["left_out" if step.is_left_out else "step" for step in steps])
    name = texts.of(names, np.arange(len(rows)))
    return _events(start_ns[rows], end_ns[rows], name).with_columns(kind=kinds)


def _idle(study: Study, gaps: Gaps, texts: Texts) -> pl.DataFrame:
    """A gap that the host caused names the line, operator and range that hold most of it."""
    gaps = gaps.take(np.argsort(gaps.start_ns))
    causes = [cause.name.lower() for cause in Cause]
    name = texts.of([IDLE_CAUSES[cause] for cause in causes], gaps.cause)
    idle = _events(gaps.start_ns, gaps.end_ns, name)
    idle = idle.with_columns(kind=pl.Series(causes).gather(gaps.cause))
    for by in _OWNERS if gaps.is_hosts_fault.any() else ():
        pieces = owned_time(study, gaps, by)[len(study.program.ops) :].sort("start_ns")
        gap = np.searchsorted(gaps.start_ns, ints(pieces["start_ns"]), "right") - 1
        end_ns = pl.min_horizontal(pl.col("start_ns").shift(-1), pl.Series(gaps.end_ns[gap]))
        owners = (
            pieces.select("name", gap=gap, time=end_ns - pl.col("start_ns"))
            .filter(pl.col("name") != NO_OWNER)
            .group_by("gap", "name")
            .agg(pl.col("time").sum())
            .sort("gap", "time", "name")
            .unique("gap", keep="last", maintain_order=True)
        )
        if owners.height:
            owner, percent, gap = filled(len(gaps)), filled(len(gaps), 0), ints(owners["gap"])
            owner[gap] = [texts.number(name) for name in owners["name"]]
            percent[gap] = np.rint(100 * ints(owners["time"]) / ints(idle["time"])[gap])
            idle = idle.with_columns(**{by: owner, f"{by}Percent": percent})
    return idle


def _with_wrappers_folded(frames: pl.DataFrame) -> pl.DataFrame:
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
    return frames.with_columns(folded=is_wrapper)


def _busiest(
    events: pl.DataFrame, focus: Focus, most: int, noun: str, folded: list[str]
) -> list[int]:
    """Those of the typical step come first."""
    time, typical = pl.col("time"), focus.held[0]
    is_typical = (pl.col("start") <= typical.end_ns) & (pl.col("start") + time >= typical.start_ns)
    lanes = (
        events.group_by("lane")
        .agg(time.sum(), typical=time.filter(is_typical).sum())
        .sort("typical", "time", "lane", descending=[True, True, False])
    )
    if lanes.height > most:
        folded.append(counted(lanes.height - most, f"less busy {noun}"))
    return sorted(lanes["lane"][:most])


def _outside(events: pl.DataFrame, lanes: list[int]) -> pl.DataFrame:
    return events.filter(~pl.col("lane").is_in(lanes)).with_columns(_FOLDED)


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
        category=texts.of(CATEGORY_NAMES.to_list(), np.where(ops.is_kernel, ops.category, NONE)),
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


def _host_lanes(study: Study, focus: Focus, texts: Texts, folded: list[str]) -> list[Lane]:
    ranges, calls = _ranges(study, focus, texts), _calls(focus, texts)
    every = pl.concat([ranges, calls], how="diagonal_relaxed")
    lanes, threads = [], _busiest(every, focus, _MOST_THREADS, "thread", folded)
    # A thread has one number in all timelines.
    numbers = np.cumsum(study.program.threads.rank == focus.rank)
    for thread in threads:
        label = "Host" if len(threads) == 1 else f"Host thread {numbers[thread]}"
        frames = ranges.filter(lane=thread, is_frame=True)
        drawn = _with_wrappers_folded(frames.filter(folded=False))
        lanes += [
            Lane(label, ranges.filter(lane=thread, is_frame=False), label),
            Lane("Python", pl.concat([drawn, frames.filter(folded=True)]), label, most_rows=3),
            Lane("calls", calls.filter(lane=thread), label),
        ]
    return [*lanes, Lane("Other threads", _outside(every, threads), "Other threads")]


def _shown_ranges(program: Program) -> Flags:
    """Of Python's frames, the user's own and the modules."""
    names, kind = program.range_names, program.ranges.kind
    is_users = np.array([bool(source_line(n) or module_family(n)) for n in names], dtype=np.bool_)
    is_shown: Flags = (kind != RangeKind.PYTHON) | is_users[program.ranges.name]
    return is_shown & (kind != RangeKind.STEP)


def _ranges(study: Study, focus: Focus, texts: Texts) -> pl.DataFrame:
    program, ranges = study.program, study.program.ranges
    start_ns, end_ns = study.range_times_ns
    thread = program.calls.thread[ranges.begin_call]
    on_rank = program.threads.rank[thread] == focus.rank
    # A change leaves what it removes empty.
    remains = (end_ns > start_ns) | (not focus.is_predicted)
    rows = np.flatnonzero(
        _shown_ranges(program) & on_rank & remains & focus.holds(start_ns, end_ns)
    )
    start_ns, end_ns, name = start_ns[rows], end_ns[rows], ranges.name[rows]
    # A step has a lane of its own, a module repeats its frame, and a range around all tells nothing.
    repeats = [n.startswith(PROFILER_STEP) or bool(module_family(n)) for n in program.range_names]
    first_ns, last_ns = focus.held[0].window_ns(focus.least_ns)
    is_all = (start_ns < first_ns) & (end_ns > last_ns)
    return _events(start_ns, end_ns, texts.of(program.range_names, name)).with_columns(
        lane=thread[rows],
        kind=pl.lit("range"),
        is_frame=ranges.kind[rows] == RangeKind.PYTHON,
        folded=np.array(repeats, dtype=np.bool_)[name] | is_all | (end_ns <= start_ns),
    )


def _calls(focus: Focus, texts: Texts) -> pl.DataFrame:
    timeline, program = focus.timeline, focus.timeline.program
    calls, start_ns, end_ns = program.calls, timeline.call_start_ns, timeline.call_end_ns
    on_rank = program.threads.rank[calls.thread] == focus.rank
    rows = np.flatnonzero(recorded_calls(program) & on_rank & focus.holds(start_ns, end_ns))
    waits = flags_at(program.waits.call, len(calls)) | (calls.kind == CallKind.MESSAGE)
    events = _events(start_ns[rows], end_ns[rows], texts.of(program.call_names, calls.name[rows]))
    kind = pl.Series(np.where(waits[rows], "wait", "call"), dtype=pl.String)
    return events.with_columns(lane=calls.thread[rows], kind=kind)
