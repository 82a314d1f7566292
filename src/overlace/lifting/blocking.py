"""Finds what each blocking call waited for."""

import numpy as np

from overlace.lifting.recorded import Recorded, RecordedCalls
from overlace.program.tables import PAGEABLE, Edges, Waits
from overlace.trace.arrays import (
    LONG_AGO,
    NONE,
    Flags,
    Ints,
    SortedGroups,
    at,
    flags_at,
    ints,
    max_by,
    one_of,
    running_max,
    starts_group,
)
from overlace.trace.frameworks.call_kinds import COPIES, SYNCS, CallKind
from overlace.trace.pairing import equal_pair_count, equal_pairs
from overlace.trace.tables import Kind
from overlace.units import US

SYNC_COST_NS = 50 * US
WAITING_KINDS = (*SYNCS, CallKind.SYNC_IMPLIED)

_CLOCKS_APART_NS = 5 * US
_MOST_PAIRS = 32  # Pairs of a call and a stream for each row of the trace, which bounds memory.
_UNSTAGED_BYTES = 64 * 1024  # Uploads up to this size travel with the launch.


def blocking_copies(recorded: Recorded) -> Flags:
    """Flag each copy that held up the call which launched it."""
    ops, calls = recorded.ops, recorded.calls
    call_kind = at(calls.kind, ops.call)
    return_ns = at(calls.end_ns, ops.call, LONG_AGO) + recorded.tolerance_ns
    is_pageable = (ops.pinning == PAGEABLE) & one_of(ops.kind, (Kind.H2D, Kind.D2H))
    waited = ops.stream_free_ns > at(calls.start_ns, ops.call) + 2 * _CLOCKS_APART_NS
    is_unstaged = (ops.kind == Kind.H2D) & (ops.bytes >= 0) & (ops.bytes <= _UNSTAGED_BYTES)
    is_unstaged &= (call_kind == CallKind.COPY_ASYNC) & ~waited
    is_hip, has_blocking_flag = (
        at(column.fill_null(False).to_numpy(), ops.call, False)
        for column in (
            recorded.call_table["name"].str.starts_with("hip"),
            recorded.call_table["is_blocking"],
        )
    )
    stays_on_device = one_of(ops.kind, (Kind.D2D, Kind.P2P)) & ~is_hip & ~waited
    is_synchronous = (call_kind == CallKind.COPY) & ~stays_on_device
    return one_of(call_kind, COPIES) & (
        has_blocking_flag
        | (is_pageable & ~is_unstaged & (ops.start_ns <= return_ns))
        | (is_synchronous & (ops.end_ns <= return_ns + _CLOCKS_APART_NS))
    )


def queued_at_once(recorded: Recorded, ahead_end_ns: Ints, latency_ns: Ints) -> Flags:
    """Flag the copies with a blocking flag that were queued before their call began to wait.

    Such a copy starts too soon after the work ahead of it to have been launched only then.
    """
    ops = recorded.ops
    has_blocking_flag = recorded.call_table["is_blocking"].fill_null(False).to_numpy()
    return (
        at(has_blocking_flag, ops.call, False)
        & (ahead_end_ns > at(recorded.calls.start_ns, ops.call))
        & (ops.start_ns - latency_ns < ahead_end_ns)
    )


def find_waits(recorded: Recorded, is_blocking: Flags, is_queued: Flags, edges: Edges) -> Waits:
    stated = Waits.of(*recorded.stated_waits(recorded.call_table))
    stated = stated.take(one_of(recorded.calls.kind[stated.call], SYNCS))
    waits = _of_synchronisations(recorded, flags_at(stated.call, len(recorded.calls)))
    waits = waits.extended(stated)
    waits = waits.extended(_of_unexplained_returns(recorded, waits))
    return waits.extended(_of_copies(recorded, is_blocking, is_queued, edges))


def released_ns(recorded: Recorded, waits: Waits) -> Ints:
    """When the last of these waits of each call was over."""
    return max_by(waits.call, recorded.ops.end_ns[waits.op], len(recorded.calls))


def _of_synchronisations(recorded: Recorded, is_stated: Flags) -> Waits:
    """A synchronisation waits for the streams' last operations that had ended by its return."""
    ops = recorded.ops
    rows = np.flatnonzero(one_of(recorded.calls.kind, (*WAITING_KINDS, CallKind.FREE)) & ~is_stated)
    syncs = recorded.calls.take(rows)
    has_event = (syncs.event_stream != NONE) & (syncs.event_call != NONE)
    order = np.where(has_event, at(recorded.calls.order, syncs.event_call), syncs.order)
    on_stream = np.where(syncs.kind == CallKind.SYNC_STREAM, syncs.stream, NONE)
    on_stream = np.where(has_event, syncs.event_stream, on_stream)
    # A call that names its target cannot return early, so allow for more skew between the clocks.
    is_certain = (on_stream != NONE) | (syncs.kind == CallKind.SYNC_DEVICE)
    deadline_ns = syncs.end_ns + np.where(is_certain, SYNC_COST_NS, _CLOCKS_APART_NS)

    named, open_ended = np.flatnonzero(on_stream != NONE), np.flatnonzero(on_stream == NONE)
    sync, stream = _possible_streams(recorded, syncs.take(open_ended), deadline_ns[open_ended])
    sync, stream = np.r_[named, open_ended[sync]], np.r_[on_stream[named], stream]
    last_op = recorded.launched.last_up_to(stream, order[sync])
    device = ints(recorded.streams["device"])[ops.stream[last_op]]
    is_awaited = (
        (last_op != NONE)
        & (ops.end_ns[last_op] <= deadline_ns[sync])
        & (ops.process[last_op] == syncs.process[sync])
        & (
            (syncs.kind[sync] != CallKind.SYNC_DEVICE)
            | (syncs.device[sync] == NONE)
            | (syncs.device[sync] == device)
        )
    )
    sync, last_op = sync[is_awaited], last_op[is_awaited]
    # A thread need wait for an operation only once.
    by_op = np.lexsort((sync, last_op))
    is_new = by_op[starts_group(last_op[by_op], syncs.thread[sync[by_op]])]
    return Waits.of(rows[sync[is_new]], last_op[is_new])


def _possible_streams(
    recorded: Recorded, syncs: RecordedCalls, deadline_ns: Ints
) -> tuple[Ints, Ints]:
    """Pair synchronisations that name no stream with the streams on which work had just ended."""
    ops = recorded.ops
    keys = np.stack([syncs.thread, syncs.kind, syncs.device])
    _, first, series = np.unique(keys, axis=1, return_index=True, return_inverse=True)
    most_pairs = _MOST_PAIRS * (len(ops) + len(syncs))
    stream_process = ints(recorded.streams["process"])
    by_stream = equal_pair_count(syncs.process, stream_process)
    by_op = equal_pair_count(syncs.process[first], ops.process)
    if by_stream <= min(by_op, most_pairs):
        return equal_pairs(syncs.process, stream_process)
    if by_op <= most_pairs:
        its_series, op = equal_pairs(syncs.process[first], ops.process)
    else:
        # Among very many threads and streams, each thread is taken to wait for its own work.
        its_series, op = equal_pairs(syncs.thread[first], at(recorded.calls.thread, ops.call))
    # Of one thread's like calls, only the first after an operation's launch and end waits for it.
    ranked = np.argsort(series, kind="stable")
    series, order = series[ranked], running_max(ops.order, ops.stream)
    after_launch = SortedGroups(series, syncs.order[ranked]).first_after(its_series, order[op] - 1)
    after_end = SortedGroups(series, running_max(deadline_ns[ranked], series)).first_after(
        its_series, ops.end_ns[op] - 1
    )
    is_awaited = (after_launch != NONE) & (after_end != NONE)
    return ranked[np.maximum(after_launch, after_end)[is_awaited]], ops.stream[op[is_awaited]]


def _of_unexplained_returns(recorded: Recorded, known_waits: Waits) -> Waits:
    """A long wait or query that returned just as an operation ended waited for that operation."""
    ops, calls = recorded.ops, recorded.calls
    blocked_since_ns = np.maximum(calls.start_ns, released_ns(recorded, known_waits))
    may_wait = one_of(calls.kind, (*WAITING_KINDS, CallKind.QUERY))
    rows = np.flatnonzero(may_wait & (calls.end_ns - blocked_since_ns > SYNC_COST_NS))
    op = np.full(len(rows), NONE)
    for candidate in reversed(recorded.latest_ends(calls.end_ns[rows] + _CLOCKS_APART_NS, 4)):
        is_last_launched = candidate == recorded.launched.last_up_to(
            ops.stream[candidate], calls.order[rows]
        )
        is_older = ops.order[candidate] < calls.order[rows]
        fits = (
            (candidate != NONE)
            & (ops.process[candidate] == calls.process[rows])
            & (is_older | (at(calls.thread, ops.call[candidate]) != calls.thread[rows]))
            & (ops.end_ns[candidate] > blocked_since_ns[rows] + SYNC_COST_NS)
            & np.where(
                calls.kind[rows] == CallKind.QUERY,
                is_last_launched & (ops.end_ns[candidate] > calls.end_ns[rows] - 2 * SYNC_COST_NS),
                ops.end_ns[candidate] > calls.end_ns[rows] - 4 * SYNC_COST_NS,
            )
        )
        op[fits] = candidate[fits]
    return Waits.of(rows, op)


def _of_copies(recorded: Recorded, is_blocking: Flags, is_queued: Flags, edges: Edges) -> Waits:
    """A blocking copy's call waits for what the copy waits for, and mostly for the copy too."""
    ops = recorded.ops
    copies = np.flatnonzero(is_blocking)
    leading = copies[(recorded.leads_its_call & ~is_queued)[copies]]
    ahead = np.where(ops.stream_free_ns[leading] == LONG_AGO, NONE, leading - 1)
    into_copies = edges.take(np.isin(edges.after, leading))
    # An upload's call returns once the data is staged, which can be before the transfer ends.
    return_ns = recorded.calls.end_ns[ops.call[copies]] + _CLOCKS_APART_NS
    awaited = copies[
        (ops.end_ns[copies] <= return_ns) | (is_queued | (ops.kind == Kind.D2H))[copies]
    ]
    return (
        Waits.of(ops.call[leading], ahead)
        .extended(Waits.of(ops.call[into_copies.after], into_copies.before))
        .extended(Waits.of(ops.call[awaited], awaited, is_for_own_work=True))
    )
