"""Which launches can be captured together. Each such piece of a program becomes one graph."""

from dataclasses import dataclass

import numpy as np

from overlace.program.costing.scenario import Scenario
from overlace.program.edits import host_waits, host_work
from overlace.program.model import Program
from overlace.program.tables import PAGEABLE
from overlace.trace.arrays import (
    NONE,
    Flags,
    Ints,
    at,
    filled,
    flags_at,
    max_by,
    min_by,
    one_of,
    running_max,
    starts_group,
    sum_by,
)
from overlace.trace.frameworks.call_kinds import ALLOCATIONS, CallKind
from overlace.units import MS, US

LEAST_LAUNCHES = 3
_TINY_STEP_LAUNCHES = 10  # A graph of fewer takes the host as long as the launches did.
_ENOUGH_LAUNCHES = 100  # A graph gains no more from holding further repeats.
# Host code between two repeats is the loop's own if it takes this long, and this many usual gaps.
_PAUSE_NS, _PAUSE_GAPS = 50 * US, 10


@dataclass(frozen=True, slots=True)
class Pieces:
    of_call: Ints  # NONE for a call that stays as it is.
    first_calls: Ints


def barriers(program: Program) -> dict[str, Flags]:
    """The calls that a graph cannot hold, by the name that advice gives them."""
    calls, ops = program.calls, program.ops
    return {
        "result downloads": host_waits.delivering_calls(program)
        | (calls.kind == CallKind.SYNC_IMPLIED),
        "MPI calls": calls.kind == CallKind.MESSAGE,
        "allocations": one_of(calls.kind, ALLOCATIONS),
        "pageable copies": host_work.launching_calls(program, ops.pinning == PAGEABLE),
        "the existing graphs": host_work.launching_calls(program, ops.graph != NONE)
        | (calls.kind == CallKind.GRAPH_LAUNCH),
        "kernel loading": (calls.kind == CallKind.LOAD) | program.first_launches,
    }


def barrier_calls(program: Program) -> Flags:
    is_barrier: Flags = np.logical_or.reduce(list(barriers(program).values()))
    return is_barrier


def pieces(program: Program, scenario: Scenario, ranges: Flags | None = None) -> Pieces:
    """Of all launches, or of those inside these ranges."""
    calls, launches = program.calls, host_work.launching_calls(program)
    is_barrier, opens = barrier_calls(program), follows_host_compute(program, scenario)
    rows = np.flatnonzero(flags_at(calls.thread[launches], len(program.threads))[calls.thread])
    if ranges is None:
        rows = rows[np.lexsort((calls.order[rows], program.call_process[rows]))]
        opens[rows[starts_group(program.call_process[rows])]] = True
        if len(program.steps) and not program.repeats_may_be_layers:
            is_barrier |= calls.step == NONE
        opens[_loop_starts(program, rows, launches)] = True
    else:
        # The code around a range stays, and with it the hand-offs between its threads.
        is_barrier |= ~calls_for_ranges(program, ranges)
        opens |= starts_group(calls.thread) | (calls.after != NONE) | opens_range(program, ranges)
    return pieces_between(rows, opens | is_barrier, launches & ~is_barrier, LEAST_LAUNCHES)


def pieces_between(rows: Ints, opens: Flags, launches: Flags, least: int) -> Pieces:
    """Cut these calls into stretches. A piece runs from the first launch of one to its last."""
    stretch = np.cumsum(opens[rows]) - 1
    position = np.flatnonzero(launches[rows])
    count = int(stretch.max(initial=0)) + 1
    first = min_by(stretch[position], position, count)
    last = max_by(stretch[position], position, count)
    is_piece = np.bincount(stretch[position], minlength=count) >= least
    every = np.arange(len(rows))
    inside = is_piece[stretch] & (every >= first[stretch]) & (every <= last[stretch])
    piece = filled(len(opens))
    piece[rows[inside]] = (np.cumsum(is_piece) - 1)[stretch[inside]]
    return Pieces(piece, rows[first[is_piece]])


def calls_for_ranges(program: Program, ranges: Flags) -> Flags:
    """The calls inside these ranges, and those of threads that they wait for."""
    handed_off = host_work.work_handed_off(program, ranges).contains(program.calls.begin_work_ns)
    return host_work.calls_in_ranges(program, ranges) | handed_off


def opens_range(program: Program, ranges: Flags) -> Flags:
    """Flag the first call of each of these ranges that lies in no other."""
    begin, end = program.ranges.begin_call[ranges], program.ranges.end_call[ranges]
    by_begin = np.lexsort((-end, begin))
    begin, reach = begin[by_begin], running_max(end[by_begin], np.zeros_like(end))
    is_outermost = begin >= np.r_[NONE, reach][:-1]
    return flags_at(begin[is_outermost] + 1, len(program.calls) + 1)[:-1]


def follows_host_compute(program: Program, scenario: Scenario) -> Flags:
    """Flag calls after host work other than dispatch: data loading, or long untraced code."""
    silent = host_work.silent_work(program, scenario.pick(5 * MS, 1 * MS, 600 * US))
    loading_ns = program.ranges.begin_work_ns[host_work.data_loader_ranges(program)]
    return _follows(program, np.r_[silent.starts, loading_ns])


def _follows(program: Program, work_ns: Ints) -> Flags:
    calls = program.calls
    return flags_at(np.searchsorted(calls.end_work_ns, work_ns + 1), len(calls) + 1)[:-1]


def _loop_starts(program: Program, rows: Ints, launches: Flags) -> Ints:
    """The first launches of the steps that begin a new graph. `rows` are in the order of issue.

    Layers and tiny steps are captured together, unless the host waits or computes between them.
    """
    calls, steps = program.calls, program.steps
    position = np.flatnonzero(launches[rows])
    if not len(steps) or not len(position):
        return position[:0]
    launch, step = rows[position], calls.step[rows[position]]
    pause_ns = max(_PAUSE_NS, _PAUSE_GAPS * np.median(calls.think_ns[launch]))
    halts = _follows(program, host_work.silent_work(program, pause_ns).starts)
    halts |= host_waits.synchronisations(program)
    has_halted = np.diff(np.cumsum(halts[rows])[position], prepend=0) > 0

    heads = np.flatnonzero(starts_group(step))
    size_before = np.diff(heads, prepend=0)
    is_own = has_halted[heads] & (size_before >= LEAST_LAUNCHES)
    is_own |= at(steps.is_lone, step[heads], False)
    if not program.repeats_may_be_layers:
        is_own |= size_before >= _TINY_STEP_LAUNCHES
    launches_since = heads - np.maximum.accumulate(heads * is_own)
    starts: Ints = launch[heads[is_own | starts_group(launches_since // _ENOUGH_LAUNCHES)]]
    return starts


def growing_ops(program: Program) -> Flags:
    """Flag the operations whose size grows from step to step, as under a growing KV cache."""
    ops, steps = program.ops, program.steps
    rows = np.flatnonzero(at(steps.is_timed, ops.step, False) & ~ops.is_removed)
    rows = rows[steps.process[ops.step[rows]] == steps.process[ops.step[rows[:1]]]]
    if not len(rows):
        return flags_at(rows, len(ops))
    # Steps with the usual number of operations can be compared place by place.
    count = sum_by(ops.step[rows], np.ones_like(rows), len(steps))
    usual = np.bincount(count[count > 0]).argmax()
    rows = rows[count[ops.step[rows]] == usual]
    table = rows[np.lexsort((program.op_order[rows], ops.step[rows]))].reshape(-1, usual)
    grows = np.zeros(usual, dtype=np.bool_)
    for size in (ops.blocks, ops.bytes, ops.operand_bytes):
        change = np.diff(size[table], axis=0)
        # Sizes that depend on the data may rise by chance, but not by like amounts.
        is_like_most = 2 * change >= change.max(axis=0, initial=0)
        grows |= ((change > 0).sum(axis=0) > 1) & ((change == 0) | is_like_most).all(axis=0)
    grows &= (ops.name[table] == ops.name[table[0]]).all(axis=0)
    return flags_at(table[:, grows].ravel(), len(ops))
