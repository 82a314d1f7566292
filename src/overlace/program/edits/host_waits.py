"""Which of the host's waits it needs, and how the others become the device's own."""

from dataclasses import replace

import numpy as np

from overlace.program.edits.restructuring import with_streams
from overlace.program.model import Program
from overlace.program.tables import Edges, Operations, Waits
from overlace.trace.arrays import (
    NONE,
    Flags,
    Ints,
    SortedGroups,
    at,
    flags_at,
    max_by,
    one_of,
    running_max,
    starts_group,
)
from overlace.trace.frameworks.call_kinds import COPIES, SYNCS, CallKind
from overlace.trace.pairing import equal_pair_count, equal_pairs
from overlace.trace.tables import Kind

# Above both limits, joins replace the edges from each awaited stream to every other one.
_FEW_PAIRS, _FEW_STREAMS = 100_000, 32


def synchronisations(program: Program) -> Flags:
    calls = program.calls
    is_polling = (calls.kind == CallKind.QUERY) & flags_at(program.waits.call, len(calls))
    return one_of(calls.kind, SYNCS) | is_polling


def delivering_calls(program: Program) -> Flags:
    """Flag the calls after which the host may read what a download brought."""
    ops, waits = program.ops, program.waits
    downloads = np.flatnonzero((ops.kind == Kind.D2H) & ~ops.is_removed)
    blocks_itself = flags_at(waits.op[waits.is_for_own_work], len(ops))
    delivers = flags_at(ops.call[downloads[blocks_itself[downloads]]], len(program.calls))

    of_syncs = waits.take(synchronisations(program)[waits.call])
    of_syncs = of_syncs.take(np.lexsort((program.calls.order[of_syncs.call], of_syncs.op)))
    search = SortedGroups(ops.stream[of_syncs.op], of_syncs.op)
    first = search.first_after(ops.stream[downloads], downloads - 1)
    # A download that blocks has delivered already, but frameworks put a sync right behind it.
    is_needed = ~blocks_itself[downloads] | (at(of_syncs.op, first) == downloads)
    # A copy that the trace lost may have been a download.
    calls = program.calls
    is_lost = one_of(calls.kind, COPIES) & ~flags_at(ops.call, len(calls))
    delivers |= is_lost | (np.roll(is_lost, 1) & synchronisations(program))
    # MPI may send straight from device memory.
    delivers |= synchronisations(program) & (np.roll(calls.kind, -1) == CallKind.MESSAGE)
    return delivers | flags_at(at(of_syncs.call, first[is_needed]), len(delivers))


def as_stream_order(program: Program, released: Flags) -> Program:
    """Let these calls return at once. Later work still waits for what they waited for.

    Operations keep their rows, but joins may be added behind them.
    """
    calls = program.calls
    is_dropped = released[program.waits.call]
    dropped, staying = program.waits.take(is_dropped), program.waits.take(~is_dropped)
    order = calls.dense_order
    pair_count = equal_pair_count(program.call_process[dropped.call], program.streams.process)
    is_wide = pair_count > max(_FEW_PAIRS, _FEW_STREAMS * len(dropped))
    program = (_through_joins if is_wide else _with_edges)(program, dropped, order)

    # A thread waits for an operation only once, so its last synchronisation inherits these waits.
    remaining = np.flatnonzero(synchronisations(program) & ~released)
    last = max_by(calls.thread[remaining], remaining, len(program.threads), NONE)
    heir = last[calls.thread[dropped.call]]
    op, heir = _latest_per_stream(program, dropped.op, np.where(heir > dropped.call, heir, NONE))
    inherited = Waits.of(heir, op)
    return replace(program, waits=staying.extended(inherited))


def _with_edges(program: Program, dropped: Waits, order: Ints) -> Program:
    """Each stream's next operation waits for what the call waited for."""
    ops = program.ops
    launched = SortedGroups(ops.stream, running_max(at(order, ops.call), ops.stream))
    row, stream = equal_pairs(program.call_process[dropped.call], program.streams.process)
    after = launched.first_after(stream, order[dropped.call[row]])
    after[ops.stream[dropped.op[row]] == stream] = NONE
    added = Edges.of(*_latest_per_stream(program, dropped.op[row], after))
    return replace(program, edges=program.edges.extended(added))


def _through_joins(program: Program, dropped: Waits, order: Ints) -> Program:
    """The same for many streams: a join stands for each call, and for the calls before it."""
    ops = program.ops
    op_order = running_max(at(order, ops.call), ops.stream)
    # Another thread's later work may itself come to wait for the join.
    dropped = dropped.take(op_order[dropped.op] <= order[dropped.call])
    owner = np.unique(program.streams.process, return_inverse=True)[1][ops.stream]
    _, first, join = np.unique(
        owner[dropped.op] * len(order) + order[dropped.call], return_index=True, return_inverse=True
    )
    latest = SortedGroups(owner[dropped.op[first]], order[dropped.call[first]]).last_up_to(
        owner, op_order - 1
    )
    after = np.flatnonzero(starts_group(ops.stream, latest))
    program, joins = _with_joins(program, dropped.op[first])
    added = Edges.of(np.r_[dropped.op, at(joins, latest[after])], np.r_[joins[join], after])
    return replace(program, edges=program.edges.extended(added))


def _with_joins(program: Program, like: Ints) -> tuple[Program, Ints]:
    """Add a join for each of these operations, which are sorted by process. Also return their rows.

    With a join, m operations that wait for n take m + n edges. A process's joins lie on one new
    stream, so each also stands for those before it.
    """
    ops, streams = program.ops, program.streams
    _, first, lane = np.unique(
        streams.process[ops.stream[like]], return_index=True, return_inverse=True
    )
    program, lanes = with_streams(program, ops.stream[like[first]])
    joins = replace(Operations.blank(len(like)), stream=lanes[lane], name=ops.name[like])
    joins = joins.updated(np.arange(len(like)), kind=Kind.MEMSET, is_removed=True, recorded_ns=NONE)
    return replace(program, ops=ops.extended(joins)), len(ops) + np.arange(len(like))


def _latest_per_stream(program: Program, op: Ints, waiter: Ints) -> tuple[Ints, Ints]:
    """Of what one waiter waits for on one stream, only the last operation matters."""
    op, waiter = op[waiter != NONE], waiter[waiter != NONE]
    count = len(program.streams)
    pairs, pair = np.unique(waiter * count + program.ops.stream[op], return_inverse=True)
    return max_by(pair, op, len(pairs)), pairs // count
