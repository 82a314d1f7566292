"""The chain of host and device work that decides when the trace ends."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from overlace.analysis.breakdown import work_by_kind
from overlace.analysis.no_overlap import queued_behind
from overlace.analysis.study import Study
from overlace.program.timeline import Timeline
from overlace.simulator.packing import queue_ops
from overlace.trace.arrays import (
    LONG_AGO,
    NONE,
    Flags,
    Ints,
    at,
    filled,
    previous_in_group,
)
from overlace.trace.intervals import Intervals
from overlace.units import US

CRITICAL_PATH = pl.Schema({"part": pl.String(), "sum_ns": pl.Int64(), "step_ns": pl.Int64()})

_BLOCKED_NS = 2 * US


@dataclass(frozen=True, slots=True, kw_only=True)
class CriticalPath:
    ops: Flags
    parts: dict[str, Intervals]


def critical_path(timeline: Timeline, among: Flags | bool = True) -> CriticalPath:
    """Walk back from the last of these operations, always to the dependency that ended last.

    The nodes are each operation's end, then each call's submission, then each call's return.
    """
    ops, calls = timeline.program.ops, timeline.program.calls
    time_ns = np.r_[timeline.op_end_ns, timeline.call_submit_ns, timeline.call_end_ns]
    cause = _causes(timeline, time_ns)
    last = int(np.argmax(np.where(among & ~ops.is_removed, timeline.op_end_ns, LONG_AGO)))
    on_path = _reached(cause, last)
    on_device, on_host = on_path[: len(ops)], len(ops) + np.flatnonzero(on_path[len(ops) :])
    parts = work_by_kind(timeline, on_device, timeline.page_transfers())
    on_return = on_path[len(ops) + len(calls) :]
    ends_ns = np.r_[timeline.op_start_ns[on_device], timeline.call_end_ns[on_return]]
    stall_ns = np.r_[ops.stall_ns[on_device], calls.stall_ns[on_return]]
    parts["unexplained"] = Intervals.union(ends_ns - stall_ns, ends_ns)
    parts["host"] = Intervals.union(at(time_ns, cause[on_host], 0), time_ns[on_host])
    # The span can go on while host code faults the results back.
    parts["host"] |= Intervals.one(int(timeline.op_end_ns.max()), timeline.extent_ns[1])
    parts["gaps"] = Intervals.one(0, int(time_ns.max()))
    # Each moment belongs to the first part that claims it.
    claimed = Intervals.one(0, 0)
    for name, part in parts.items():
        parts[name], claimed = part - claimed, claimed | part
    return CriticalPath(ops=on_device, parts=parts)


def _causes(timeline: Timeline, time_ns: Ints) -> Ints:
    program = timeline.program
    ops, calls, waits = program.ops, program.calls, program.waits
    every_op = np.arange(len(ops))
    submits = len(ops) + np.arange(len(calls))
    returns = submits + len(calls)
    slack_ns = timeline.call_submit_ns - timeline.call_start_ns - calls.cost_ns - calls.staging_ns

    def links() -> Iterator[tuple[Ints, Ints]]:
        yield every_op, previous_in_group(ops.stream)
        yield every_op, at(submits, ops.call)
        yield program.edges.after, program.edges.before
        yield every_op, queued_behind(timeline)
        yield returns, submits
        yield submits, at(returns, calls.after)
        yield submits, np.where(slack_ns > _BLOCKED_NS, queue_ops(program), NONE)
        yield np.where(waits.is_for_own_work, returns[waits.call], submits[waits.call]), waits.op

    # A call that waited for nothing depends on the call before it on its thread.
    cause, ready_ns = filled(len(time_ns)), filled(len(time_ns), LONG_AGO)
    cause[submits] = at(returns, previous_in_group(calls.thread))
    ready_ns[submits] = timeline.call_start_ns
    for node, before in links():
        rows = np.flatnonzero(before != NONE)
        node, before = node[rows], before[rows]
        np.maximum.at(ready_ns, node, time_ns[before])
        is_latest = time_ns[before] == ready_ns[node]
        cause[node[is_latest]] = before[is_latest]  # Of equals, the last.
    return cause


def _reached(cause: Ints, last: int) -> Flags:
    """Follow the causes by doubling the stride, so that a long path takes few passes."""
    jump = np.where(cause == NONE, np.arange(len(cause)), cause)
    reached = np.zeros(len(cause), dtype=np.bool_)
    reached[last] = True
    for _ in range(len(cause).bit_length()):
        reached[jump[reached]] = True
        jump = jump[jump]
    return reached


def critical_path_table(study: Study, path: CriticalPath) -> pl.DataFrame:
    timeline, program = study.timeline, study.program
    last = np.flatnonzero(path.ops)[[np.argmax(timeline.op_end_ns[path.ops])]]
    columns: dict[str, list[Any]] = {"part": list(path.parts)}
    for scope, period in study.periods.items():
        windows, count = period.windows(program.op_process[last])
        # Where a lone step outlasts its device work, the host has the rest.
        tail = Intervals.one(timeline.extent_ns[1], int(windows.ends.max(initial=0)))
        parts = {name: part - tail for name, part in path.parts.items()}
        parts["host"] |= tail
        columns[scope.time_column] = [
            round((part & windows).total / count) if count else None for part in parts.values()
        ]
    table = pl.DataFrame(columns, schema=CRITICAL_PATH)
    table = table.filter(pl.sum_horizontal(pl.exclude("part")) > 0)
    return table.sort("sum_ns", descending=True, maintain_order=True)
