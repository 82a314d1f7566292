"""Finds each gap in which a GPU did nothing, and its cause."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import polars as pl

from overlace.analysis.paging import without_transfers
from overlace.analysis.periods import Period
from overlace.analysis.study import Study
from overlace.program.model import Program
from overlace.program.tables import engine_of
from overlace.trace.arrays import (
    LONG_AGO,
    Columns,
    Flags,
    Ints,
    at,
    concatenated,
    filled,
    flags_at,
    max_by,
    one_of,
    sum_by,
)
from overlace.trace.frameworks.call_kinds import ALLOCATIONS, CallKind
from overlace.trace.intervals import Intervals
from overlace.units import US

IDLE = pl.Schema({"cause": pl.String(), "sum_ns": pl.Int64(), "step_ns": pl.Int64()})

_JITTER_NS = 3 * US
RESTART_NS = 100 * US  # A gap this soon after a wait is caused by that wait.


class Cause(IntEnum):
    HOST_LATE = 0
    BLOCKING_CALL = 1
    OTHER_STREAM = 2
    QUEUED_GAP = 3
    UNEXPLAINED = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class Gaps(Columns):
    """Idle time in pieces of one cause each. Gaps extend beyond the span where a step does."""

    start_ns: Ints
    end_ns: Ints
    cause: Ints
    gpu: Ints
    thread: Ints  # The one that launched the work which ended the gap.

    @property
    def is_hosts_fault(self) -> Flags:
        return self.cause <= Cause.BLOCKING_CALL


def find_gaps(study: Study) -> Gaps:
    return concatenated([gaps_of(study, gpu) for gpu in range(len(study.program.gpus))])


def gaps_of(study: Study, gpu: int) -> Gaps:
    timeline, program = study.timeline, study.program
    ops = program.ops
    rows = np.flatnonzero((program.op_gpu == gpu) & ~ops.is_removed)
    rows = rows[np.argsort(timeline.op_start_ns[rows], kind="stable")]
    busy_until_ns = np.maximum.accumulate(timeline.op_end_ns[rows])
    pages = timeline.page_transfers(gpu)
    first_ns = np.r_[study.step.start_ns, pages.starts].min(initial=timeline.op_start_ns[rows[0]])
    last_ns = np.r_[study.step.end_ns, pages.ends].max(initial=busy_until_ns[-1])
    start_ns = np.r_[first_ns, busy_until_ns]
    end_ns = np.r_[timeline.op_start_ns[rows], last_ns]
    # After the last operation, a step goes on only on the host.
    op = np.r_[rows, rows[-1]]
    is_tail = np.arange(len(op)) == len(rows)
    is_gap = end_ns > start_ns
    start_ns, end_ns, op, is_tail = start_ns[is_gap], end_ns[is_gap], op[is_gap], is_tail[is_gap]

    # Blame the host until the launch arrives, then the awaited stream, and last any stall.
    stall_from_ns = np.where(is_tail, end_ns, np.maximum(end_ns - ops.stall_ns[op], start_ns))
    submit_ns = at(timeline.call_submit_ns, ops.call[op], LONG_AGO)
    edges = program.edges
    awaited_ns = max_by(edges.after, timeline.op_end_ns[edges.before], len(ops))[op]
    latency_ns = np.maximum(program.latencies.launch_ns[engine_of(ops.kind[op])], 0) + _JITTER_NS
    is_late = is_tail | (submit_ns + latency_ns > np.maximum(start_ns, awaited_ns))
    previous_end_ns = np.where(
        ops.stream[op - 1] == ops.stream[op], timeline.op_end_ns[op - 1], LONG_AGO
    )
    # A launch's usual latency counts as the host's too, but a far longer delay does not.
    late_until_ns = np.where(
        is_tail | (stall_from_ns - submit_ns < 5 * RESTART_NS), stall_from_ns, submit_ns
    )
    late_until_ns = np.where(is_late, np.clip(late_until_ns, start_ns, stall_from_ns), start_ns)
    queued_cause = np.where(awaited_ns > previous_end_ns, Cause.OTHER_STREAM, Cause.QUEUED_GAP)
    thread = at(program.calls.thread, ops.call[op])

    pieces = [
        (late_until_ns, stall_from_ns, queued_cause, thread),
        (stall_from_ns, end_ns, filled(len(op), Cause.UNEXPLAINED), thread),
    ]
    pieces += _host_causes(study, thread[is_late], start_ns[is_late], late_until_ns[is_late])
    starts, ends, causes, threads = (np.concatenate(column) for column in zip(*pieces, strict=True))
    gaps = Gaps(
        start_ns=starts, end_ns=ends, cause=causes, gpu=filled(len(ends), gpu), thread=threads
    )
    return without_transfers(gaps.take(ends > starts), pages)


def blocking_calls(program: Program) -> Flags:
    """Flag the recorded calls that wait for device work."""
    calls = program.calls
    return flags_at(program.waits.call, len(calls)) & (calls.kind != CallKind.SYNC_IMPLIED)


def _host_causes(
    study: Study, thread: Ints, start_ns: Ints, end_ns: Ints
) -> list[tuple[Ints, Ints, Ints, Ints]]:
    """Split gaps by what their threads did meanwhile: starts, ends, causes and threads."""
    timeline, calls = study.timeline, study.program.calls
    # The threads' times are laid end to end, so that one set of intervals holds them all.
    threads, lane = np.unique(thread, return_inverse=True)
    first_ns, last_ns = start_ns.min(initial=0), end_ns.max(initial=0)
    width_ns = last_ns - first_ns + 1

    def during(rows: Flags, since_ns: Ints) -> Intervals:
        offset_ns = np.searchsorted(threads, calls.thread[rows]) * width_ns
        times_ns = np.clip([since_ns[rows], timeline.call_end_ns[rows]], first_ns, last_ns)
        return Intervals.union(*(times_ns + offset_ns))

    start_ns, end_ns = start_ns + lane * width_ns, end_ns + lane * width_ns
    on_threads = np.isin(calls.thread, threads)
    waits = on_threads & blocking_calls(study.program)
    blocked = during(waits | (on_threads & one_of(calls.kind, ALLOCATIONS)), timeline.call_start_ns)
    unblocked_ns = end_ns - start_ns - blocked.overlap(start_ns, end_ns)
    was_waiting = during(waits, timeline.call_start_ns).contains(start_ns)
    is_restart = was_waiting & (unblocked_ns < RESTART_NS)
    stalled = during(on_threads & (calls.stall_ns > 0), timeline.call_end_ns - calls.stall_ns)
    late = Intervals.union(start_ns, end_ns)
    blocked = late & (blocked | Intervals.union(start_ns[is_restart], end_ns[is_restart]))
    pieces = []
    for cause, part in (
        (Cause.HOST_LATE, late - blocked - stalled),
        (Cause.BLOCKING_CALL, blocked - stalled),
        (Cause.UNEXPLAINED, late & stalled),
    ):
        lane = (part.starts - first_ns) // width_ns
        starts, ends = part.starts - lane * width_ns, part.ends - lane * width_ns
        pieces.append((starts, ends, filled(len(part), cause), threads[lane]))
    return pieces


def idle_in_ns(period: Period, gaps: Gaps) -> Ints:
    """How much of each gap lies in the period."""
    idle_ns = filled(len(gaps), 0)
    for gpu in np.flatnonzero(np.bincount(gaps.gpu)).tolist():
        if period.counts_idle[gpu]:
            rows, (windows, _) = gaps.gpu == gpu, period.gpu_windows(gpu)
            idle_ns[rows] = windows.overlap(gaps.start_ns[rows], gaps.end_ns[rows])
    return idle_ns


def idle_table(study: Study, gaps: Gaps) -> pl.DataFrame:
    table = pl.DataFrame({"cause": [cause.name.lower() for cause in Cause]})
    for scope, period in study.periods.items():
        totals = pl.Series(
            scope.time_column, sum_by(gaps.cause, idle_in_ns(period, gaps), len(Cause))
        )
        table = table.with_columns(totals).with_columns(period.mean_ns(totals.name))
    table = table.filter(flags_at(gaps.cause, len(Cause)))
    return table.sort("sum_ns", descending=True, maintain_order=True)
