"""Edits to the host's side of a program."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import numpy as np

from overlace.program.caching import cached_by_columns
from overlace.program.edits.renumbering import renumbered
from overlace.program.model import Program
from overlace.program.places import named_ranges
from overlace.program.tables import Calls, RangeKind, RemovedLaunches
from overlace.trace.arrays import NONE, Flags, Floats, Ints, SortedGroups, filled, flags_at
from overlace.trace.frameworks.call_kinds import CallKind
from overlace.trace.frameworks.compiler_ranges import COMPILER_WORK
from overlace.trace.frameworks.host_ranges import is_data_loader
from overlace.trace.frameworks.pauses import JIT_KERNEL
from overlace.trace.intervals import Intervals
from overlace.units import MS

_JIT_NS = 20 * MS  # No compiler is done sooner.


def all_work(program: Program) -> Intervals:
    ends_ns = np.r_[
        program.calls.end_work_ns, program.ranges.end_work_ns, program.allocations.work_ns
    ]
    return Intervals.one(0, int(ends_ns.max(initial=0)))


def work_of_calls(program: Program, rows: Flags | Ints, *, with_think: bool = False) -> Intervals:
    calls = program.calls
    begin_ns = calls.begin_work_ns - calls.think_ns if with_think else calls.begin_work_ns
    return Intervals.union(begin_ns[rows], calls.end_work_ns[rows])


def work_of_ranges(program: Program, rows: Flags | Ints) -> Intervals:
    return Intervals.union(program.ranges.begin_work_ns[rows], program.ranges.end_work_ns[rows])


def work_in_focus(program: Program) -> Intervals:
    """The steady steps' calls, each with the host code that follows it."""
    calls = program.calls
    rows = program.in_focus(calls.step)
    until_ns = calls.end_work_ns + np.roll(calls.think_ns, -1)
    return Intervals.union(calls.begin_work_ns[rows], until_ns[rows])


def runs_once(program: Program) -> bool:
    """Nothing shows that the work repeats. A framework's lone step stands for many."""
    processes = program.steps.process
    if len(processes) and (program.dialect.is_array_library or program.uses_pytorch):
        return False
    return len(processes) == len(np.unique(processes))


def amid_launches(program: Program) -> Flags:
    """Flag the calls from the first launch up to the last. The others set up or tear down."""
    order = program.calls.order
    launches = order[launching_calls(program)]
    return (order >= launches.min(initial=np.inf)) & (order < launches.max(initial=0))


def data_loader_ranges(program: Program) -> Flags:
    return named_ranges(program, is_data_loader)


def calls_in_ranges(program: Program, rows: Flags | Ints) -> Flags:
    ranges = program.ranges
    inside = Intervals.union(ranges.begin_call[rows] + 1, ranges.end_call[rows] + 1)
    return inside.contains(np.arange(len(program.calls)))


def count_in_ranges(program: Program, per_call: Flags | Ints) -> Ints:
    """Sum a column over the calls inside each range."""
    total = np.cumsum(per_call, dtype=np.int64)
    return total[program.ranges.end_call] - total[program.ranges.begin_call]


def work_handed_off(program: Program, rows: Flags) -> Intervals:
    """What other threads do while these ranges wait for them, as in a backward pass."""
    calls = program.calls
    handoffs = np.flatnonzero(calls_in_ranges(program, rows) & (calls.after != NONE))
    signals = calls.after[handoffs]
    order = calls.dense_order
    first = SortedGroups(calls.thread, order).first_after(
        calls.thread[signals], order[handoffs - 1]
    )
    return Intervals.union(calls.begin_work_ns[first], calls.end_work_ns[signals])


def silent_work(program: Program, longer_than_ns: float) -> Intervals:
    """Long stretches in which no call or operator begins or ends: the user's own computing."""
    calls, ranges = program.calls, program.ranges
    of_calls = calls.begin_work_ns, calls.end_work_ns
    return _gaps(longer_than_ns, ranges.kind, ranges.begin_work_ns, ranges.end_work_ns, *of_calls)


@cached_by_columns
def _gaps(
    longer_than_ns: float, kind: Ints, begin_ns: Ints, end_ns: Ints, *others: Ints
) -> Intervals:
    operators = np.flatnonzero(kind == RangeKind.OPERATOR)
    marks_ns = np.concatenate([*others, begin_ns[operators], end_ns[operators]])
    marks_ns.sort(kind="stable")
    rows = np.flatnonzero(np.diff(marks_ns) > longer_than_ns)
    return Intervals(marks_ns[rows], marks_ns[rows + 1])


def jit_calls(program: Program) -> Flags:
    """Flag the calls that follow a compilation: a generated kernel's first launch, or its load."""
    ops, calls = program.ops, program.calls
    is_generated = np.array([bool(JIT_KERNEL.search(n)) for n in program.op_names], np.bool_)
    is_first = flags_at(ops.call[is_generated[ops.name] & program.first_runs], len(calls))
    return (is_first | (calls.kind == CallKind.LOAD)) & (calls.think_ns > _JIT_NS)


def compiling_work(program: Program) -> Intervals:
    """It happens once, so no change to the work scales or saves it."""
    compiles = named_ranges(program, lambda name: bool(COMPILER_WORK.match(name)))
    pauses = work_of_calls(program, jit_calls(program), with_think=True)
    return pauses | work_of_ranges(program, compiles)


def scaled(program: Program, work: Intervals, time_factor: float) -> Program:
    """Make this host work take `time_factor` times as long."""

    def moved(work_ns: Ints) -> Ints:
        saved_ns = np.floor(work.covered_before(work_ns) * (1 - time_factor)).astype(np.int64)
        return work_ns - saved_ns

    return renumbered(program, work=moved)


def with_costs(program: Program, rows: Flags | Ints, cost_ns: Ints | int) -> Program:
    """Give these calls a new cost, and no time in the driver."""
    calls = program.calls
    growth_ns = np.zeros(len(calls), dtype=np.int64)
    growth_ns[rows] = cost_ns - calls.cost_ns[rows]
    shift_ns = np.cumsum(growth_ns)
    calls = replace(
        calls.updated(rows, staging_ns=0, return_ns=0),
        begin_work_ns=calls.begin_work_ns + shift_ns - growth_ns,
        end_work_ns=calls.end_work_ns + shift_ns,
    )
    return _with_anchors_moved(
        replace(program, calls=calls), lambda call, work_ns: (call, work_ns + shift_ns[call])
    )


def with_think(program: Program, think_ns: Ints) -> Program:
    """Give each call a new time for the host code ahead of it. Ranges there stretch with it."""
    calls, old_ns = program.calls, program.calls.think_ns
    shift_ns = np.cumsum(think_ns - old_ns)
    growth = np.roll((think_ns - old_ns) / np.maximum(old_ns, 1), -1)

    def moved(call: Ints, work_ns: Ints) -> tuple[Ints, Ints]:
        into_ns = np.clip(work_ns - calls.end_work_ns[call], 0, np.roll(old_ns, -1)[call])
        return call, work_ns + shift_ns[call] + np.round(into_ns * growth[call]).astype(np.int64)

    shifted = replace(
        calls,
        begin_work_ns=calls.begin_work_ns + shift_ns,
        end_work_ns=calls.end_work_ns + shift_ns,
    )
    return _with_anchors_moved(replace(program, calls=shifted), moved)


def _with_anchors_moved(
    program: Program, move: Callable[[Ints, Ints], tuple[Ints, Ints]]
) -> Program:
    """An anchor is a point of the work axis, with the last call before it."""
    ranges, allocations = program.ranges, program.allocations
    begin_call, begin_ns = move(ranges.begin_call, ranges.begin_work_ns)
    end_call, end_ns = move(ranges.end_call, ranges.end_work_ns)
    call, work_ns = move(allocations.call, allocations.work_ns)
    ranges = replace(
        ranges, begin_call=begin_call, begin_work_ns=begin_ns, end_call=end_call, end_work_ns=end_ns
    )
    return replace(
        program, ranges=ranges, allocations=replace(allocations, call=call, work_ns=work_ns)
    )


def without_calls(program: Program, gone: Flags) -> Program:
    """Drop calls and their waits. They keep their rows, so that nothing need be renumbered."""
    program = with_costs(program, gone, 0)
    return replace(
        program,
        calls=program.calls.updated(gone, kind=CallKind.DROPPED),
        waits=program.waits.take(~gone[program.waits.call]),
    )


def launching_calls(program: Program, ops: Flags | bool = True) -> Flags:
    return flags_at(program.ops.call[ops & ~program.ops.is_removed], len(program.calls))


def emptied_operators(program: Program, gone: Flags) -> Flags:
    """Flag the operators that launch some of these operations, and no others."""
    is_operator: Flags = program.ranges.kind == RangeKind.OPERATOR
    is_operator &= count_in_ranges(program, launching_calls(program, gone)) > 0
    return is_operator & (count_in_ranges(program, launching_calls(program, ~gone)) == 0)


def without_ops(program: Program, gone: Flags, *, with_operators: bool) -> Program:
    """Remove operations and their launches, and perhaps the operators that did nothing else."""
    idle_launches = launching_calls(program, gone) & ~launching_calls(program, ~gone)
    if with_operators:
        program = scaled(program, work_of_ranges(program, emptied_operators(program, gone)), 0)
    ops = program.ops.updated(gone, is_removed=True, alone_ns=0, call=NONE)
    removed = program.removed_launches.extended(RemovedLaunches(call=np.flatnonzero(idle_launches)))
    return without_calls(replace(program, ops=ops, removed_launches=removed), idle_launches)


def instants(
    kind: CallKind, thread: Ints, work_ns: Ints, order: Floats, step: Ints, after: Ints | int = NONE
) -> Calls:
    """Calls that take no time, to be inserted."""
    count = len(thread)
    return replace(
        Calls.blank(count),
        thread=thread,
        kind=filled(count, kind),
        order=order,
        begin_work_ns=work_ns,
        end_work_ns=work_ns,
        after=filled(count, 0) + after,
        step=step,
    )


def with_calls(program: Program, added: Calls, behind: Ints) -> Program:
    """Insert calls, each behind a present one.

    Anything that points at an added call does so by its row in `added` plus the present count.
    """

    def joined(name: str) -> Any:
        """One column at a time, which halves the memory."""
        return np.append(getattr(program.calls, name), getattr(added, name))

    position = np.append(2 * np.arange(len(program.calls)), 2 * behind + 1)
    order = np.lexsort((joined("begin_work_ns"), position, joined("thread")))
    calls = Calls(**{column.name: joined(column.name)[order] for column in fields(Calls)})
    row = np.empty_like(order)
    row[order] = np.arange(len(order))
    program = renumbered(replace(program, calls=calls), calls=row)
    program = replace(program, calls=program.calls.compacted())

    def anchored(call: Ints, work_ns: Ints) -> tuple[Ints, Ints]:
        """An added call may now be the last one before the point."""
        return np.maximum(call, np.searchsorted(program.calls.end_work_ns, work_ns) - 1), work_ns

    return _with_anchors_moved(program, anchored)
