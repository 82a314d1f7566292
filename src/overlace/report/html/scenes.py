"""Cuts timelines down to a typical step each, as rows of events that the page draws."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from overlace.analysis.critical_path import critical_path
from overlace.analysis.idle import Cause, gaps_of
from overlace.analysis.occupancy import occupancy_over_time
from overlace.analysis.study import Study
from overlace.program.model import SpanKind
from overlace.program.timeline import Timeline
from overlace.report.result import Shown
from overlace.report.terminal import printable
from overlace.report.words import IDLE_CAUSES, PARTS
from overlace.trace.arrays import (
    NONE,
    Flags,
    Ints,
    at,
    filled,
    flags_at,
    ints,
    starts_group,
    sum_by,
)
from overlace.trace.call_kinds import CallKind
from overlace.trace.names import PROFILER_STEP, is_user_frame, kernel_label
from overlace.trace.tables import Kind, Trace
from overlace.units import counted, format_bytes

_MOST_EVENTS = 160_000  # Of all timelines together.
_MOST_THREADS, _MOST_STREAMS, _MOST_DEPTH = 4, 16, 5
_AS_TYPICAL = 0.02  # The step that the first timeline shows is kept if it is this near the median.
_LONGEST_NAME = 300
_BEFORE, _AFTER = 0.08, 0.12  # Of the longest step: how much of the neighbours shows.


@dataclass(frozen=True, slots=True)
class _Focus:
    """One rank's typical step, or its whole span."""

    timeline: Timeline
    rank: int
    start_ns: int
    end_ns: int
    step: int | None


@dataclass
class _Texts:
    numbers: dict[str, int] = field(default_factory=dict)

    def number(self, text: str) -> int:
        return self.numbers.setdefault(printable(text[:_LONGEST_NAME]), len(self.numbers))

    def of(self, texts: Sequence[str], rows: Ints) -> Ints:
        used, place = np.unique(rows, return_inverse=True)
        numbers = [NONE if row == NONE else self.number(texts[row]) for row in used]
        return np.array(numbers, dtype=np.int64)[place]


def scenes_of(shown: Sequence[Shown]) -> tuple[list[dict[str, Any]], list[str]]:
    """Times count from each step's start. Also say what was left out."""
    focuses = [_focus(one, None) for one in shown[:1]]
    focuses += [_focus(one, focuses[0].step) for one in shown[1:]]
    longest_ns = max((f.end_ns - f.start_ns for f in focuses), default=0) + 1
    window_ns = round(-_BEFORE * longest_ns), round((1 + _AFTER) * longest_ns)
    scenes, left_out = [], []
    for one, focus in zip(shown, focuses, strict=True):
        texts = _Texts()
        lanes, omitted = _lanes(focus, window_ns, texts)
        rows, dropped = _rows(lanes, _MOST_EVENTS // len(shown))
        omitted += [f"its {dropped:,} shortest or most deeply nested events"] * bool(dropped)
        left_out += [f'The timeline "{one.label}" lacks {", and ".join(omitted)}.'] * bool(omitted)
        scenes.append(
            {
                "key": one.key,
                "label": printable(one.label),
                "step": focus.step,
                "length": focus.end_ns - focus.start_ns,
                "window": window_ns,
                "rows": rows,
                "texts": list(texts.numbers),
            }
        )
    if any(focus.step is not None for focus in focuses):
        left_out.insert(0, "Timelines show one typical step, and the edges of its neighbours.")
    if any(len({gpu.rank for gpu in f.timeline.program.gpus}) > 1 for f in focuses):
        left_out.append(f"Timelines show rank {focuses[0].rank} alone.")
    return scenes, left_out


def _focus(shown: Shown, preferred_step: int | None) -> _Focus:
    timeline, program = shown.timeline, shown.timeline.program
    ranks = np.array([gpu.rank for gpu in program.gpus])[program.streams.gpu]
    rank = shown.rank if shown.rank is not None and shown.rank in ranks else int(ranks[0])
    steps = program.steps
    own = np.flatnonzero(np.isin(steps.process, program.streams.process[ranks == rank]))
    if shown.by_step and len(timed := own[steps.is_timed[own]]):
        start_ns, end_ns = timeline.step_windows_ns()
        time_ns = (end_ns - start_ns)[timed]
        places = (
            timed
            - np.maximum.accumulate(np.arange(len(steps)) * starts_group(steps.process))[timed]
        )
        off_ns = np.abs(time_ns - np.median(time_ns))
        best = np.argmin(off_ns - (places == preferred_step) * _AS_TYPICAL * np.median(time_ns))
        row = timed[best]
        return _Focus(timeline, rank, int(start_ns[row]), int(end_ns[row]), int(places[best]))
    busy = timeline.busy(ranks[program.ops.stream] == rank)
    first_ns, last_ns = (int(busy.starts[0]), int(busy.ends[-1])) if len(busy) else (0, 0)
    return _Focus(timeline, int(rank), first_ns, last_ns, None)


def _lanes(
    focus: _Focus, window_ns: tuple[int, int], texts: _Texts
) -> tuple[list[tuple[str, pl.DataFrame]], list[str]]:
    timeline, program = focus.timeline, focus.timeline.program
    study = Study(
        trace=Trace(source="", profiler=""),
        origin_ns=0,
        timeline=timeline,
        steps_found_by=None,
        in_scope=~program.ops.is_removed,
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
        own = host.filter(~is_all | (pl.col("kind") != "range"), lane=thread)
        lanes += [
            (label, own.filter(pl.col("kind") == "range")),
            ("calls", own.filter(pl.col("kind") != "range")),
        ]
    streams = _busiest(work, _MOST_STREAMS, "stream", omitted)
    for gpu in np.unique(program.streams.gpu[streams]).tolist():
        prefix = f"GPU {program.gpus[gpu].index} " * (len(gpus) > 1)
        for stream in (s for s in streams if program.streams.gpu[s] == gpu):
            lanes.append(
                (f"{prefix}Stream {program.streams.label[stream]}", work.filter(lane=stream))
            )
        gaps = gaps_of(study, gpu)
        causes = [cause.name.lower() for cause in Cause]
        idle = _events(
            gaps.start_ns, gaps.end_ns, texts.of([IDLE_CAUSES[c] for c in causes], gaps.cause)
        )
        idle = idle.with_columns(kind=pl.Series(causes).gather(gaps.cause))
        lanes.append((f"{prefix}Idle", idle.filter(shown(gaps.start_ns, gaps.end_ns))))
        start_ns, end_ns, share = occupancy_over_time(
            timeline, ops[program.streams.gpu[program.ops.stream[ops]] == gpu]
        )
        levels = _events(start_ns, end_ns, filled(len(share), texts.number("SM occupancy")))
        lanes.append(
            (
                f"{prefix}Occupancy",
                levels.with_columns(
                    kind=pl.lit("level"), level=np.rint(100 * share).astype(np.int64)
                ),
            )
        )
    if path:
        parts = [
            _events(part.starts, part.ends, filled(len(part), texts.number(PARTS.get(name, name))))
            .with_columns(kind=pl.lit({"compute": "kernel", "gaps": "queued_gap"}.get(name, name)))
            .filter(shown(part.starts, part.ends))
            for name, part in path.parts.items()
        ]
        lanes.append(("Critical path", pl.concat(parts)))
    times = pl.col("^(start|launched)$") - focus.start_ns
    return [(label, events.with_columns(times)) for label, events in lanes], omitted


def _events(start_ns: Ints, end_ns: Ints, name: Ints) -> pl.DataFrame:
    return pl.DataFrame({"start": start_ns, "time": end_ns - start_ns, "name": name}).cast(pl.Int64)


def _busiest(events: pl.DataFrame, most: int, noun: str, omitted: list[str]) -> list[int]:
    lanes = (
        events.group_by("lane")
        .agg(pl.col("time").sum())
        .sort("time", "lane", descending=[True, False])
    )
    if lanes.height > most:
        omitted.append(counted(lanes.height - most, f"less busy {noun}"))
    return sorted(lanes["lane"][:most])


def _operations(timeline: Timeline, rows: Ints, texts: _Texts) -> pl.DataFrame:
    program = timeline.program
    ops, calls = program.ops.take(rows), program.calls
    labels = [kernel_label(name) for name in program.op_names]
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
        detail=texts.of([_shape(*one) for one in shapes.tolist()], shape.ravel().astype(np.int64)),
        call=texts.of(program.call_names, at(calls.name, call)),
        launched=np.where(
            call == NONE, timeline.op_start_ns[rows], at(timeline.call_start_ns, call)
        ),
        owner=texts.of(program.span_names, at(program.spans.name, owner)),
    )


def _shape(blocks: int, threads: int, size_bytes: int) -> str:
    parts = [f"{counted(blocks, 'block')} of {counted(threads, 'thread')}"] * (
        min(blocks, threads) > 0
    )
    return ", ".join([*parts, *[format_bytes(size_bytes)] * (size_bytes > 0)])


def _host_events(
    study: Study, rank: int, shown: Callable[[Ints, Ints], Flags], texts: _Texts
) -> Iterator[pl.DataFrame]:
    timeline, program = study.timeline, study.program
    spans, calls, on_rank = program.spans, program.calls, program.threads.rank == rank
    start_ns, end_ns = study.span_times_ns
    thread = calls.thread[spans.begin_call]
    is_users, is_step = (
        np.array([test(name) for name in program.span_names], dtype=np.bool_)[spans.name]
        for test in (is_user_frame, lambda name: name.startswith(PROFILER_STEP))
    )
    wanted = (spans.kind != SpanKind.STEP) & ((spans.kind != SpanKind.PYTHON) | is_users) & ~is_step
    rows = np.flatnonzero(wanted & on_rank[thread] & (end_ns > start_ns) & shown(start_ns, end_ns))
    events = _events(start_ns[rows], end_ns[rows], texts.of(program.span_names, spans.name[rows]))
    yield events.with_columns(lane=thread[rows], kind=pl.lit("range"))

    start_ns, end_ns = timeline.call_start_ns, timeline.call_end_ns
    wanted = (calls.kind < CallKind.SYNC_IMPLIED) & (calls.name != NONE) & program.has_host_calls
    rows = np.flatnonzero(wanted & on_rank[calls.thread] & shown(start_ns, end_ns))
    waits = flags_at(program.waits.call, len(calls)) | (calls.kind == CallKind.MESSAGE)
    events = _events(start_ns[rows], end_ns[rows], texts.of(program.call_names, calls.name[rows]))
    kind = pl.Series(np.where(waits[rows], "wait", "call"), dtype=pl.String)
    yield events.with_columns(lane=calls.thread[rows], kind=kind)


def _rows(lanes: list[tuple[str, pl.DataFrame]], most: int) -> tuple[list[dict[str, Any]], int]:
    """Events that overlap go on rows of their own. Return the rows, and how many events are not in them."""
    times_ns = np.concatenate([ints(events["time"]) for _, events in lanes] or [filled(0)])
    least_ns = np.sort(times_ns)[-most - 1] + 1 if len(times_ns) > most else 0
    rows, kept, unlabelled = [], 0, ""
    for label, events in lanes:
        events = events.filter(pl.col("time") >= least_ns).sort(
            "start", "time", descending=[False, True]
        )
        if events.is_empty():
            unlabelled = label if label.startswith("Host") else ""
            continue
        label, unlabelled = unlabelled or label, ""
        start_ns, place = ints(events["start"]), np.arange(events.height)
        ended = np.searchsorted(
            np.sort(start_ns + np.maximum(ints(events["time"]), 1)), start_ns, "right"
        )
        depth = np.maximum(place - ended, 0)
        # On the device a sliver of overlap is not worth a row.
        if events["kind"][0] != "range":
            reach_ns = np.r_[
                start_ns[0], np.maximum.accumulate(start_ns + ints(events["time"]))[:-1]
            ]
            depth = depth * (2 * (reach_ns - start_ns) > ints(events["time"]))
        for level in np.flatnonzero(sum_by(depth, place + 1, int(depth.max()) + 1))[:_MOST_DEPTH]:
            own = events.filter(depth == level).drop("lane", strict=False)
            columns = own.with_columns(pl.col(pl.Boolean).cast(pl.Int8)).to_dict(as_series=False)
            kinds = columns["kind"]
            columns["kind"] = kinds[:1] if len(set(kinds)) == 1 else kinds
            rows.append({"label": label if level == 0 else "", **columns})
            kept += own.height
    return rows, len(times_ns) - kept
