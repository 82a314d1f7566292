"""Finds which operations waited for work on another stream."""

import numpy as np
import polars as pl

from overlace.lifting.producers import JUST_BEFORE_NS, Producers, last_event_record
from overlace.lifting.recorded import Recorded
from overlace.program.edits.default_stream import default_stream_edges
from overlace.program.tables import Edges, Origin
from overlace.trace.arrays import (
    LONG_AGO,
    NONE,
    Flags,
    Ints,
    SortedGroups,
    argmax_by,
    at,
    filled,
    flags_at,
    ints,
    max_by,
    sum_by,
)
from overlace.trace.frameworks.call_kinds import CallKind
from overlace.trace.tables import Kind
from overlace.units import US

_LATE_NS = 10 * US
_LATE_FOR_ROOM_NS = 100 * US
_LAST_WAVE_SHARE = 0.25  # A kernel that waits for room can start during this much of another.
_NEIGHBOURS = 4
_FEWEST_TURNS = 3


def find_edges(recorded: Recorded, launched_ns: Ints) -> tuple[Edges, Flags]:
    """Also flags those that only timing suggests. `launched_ns` is when each launch had arrived."""
    edges = _stated(recorded) if recorded.states_waits else _from_wait_calls(recorded, launched_ns)
    edges = edges.extended(_from_default_stream(recorded, launched_ns))
    known_count = len(edges)
    for infer in (_from_late_starts, _from_waits_for_room):
        ready_ns = np.maximum(launched_ns, recorded.ops.stream_free_ns)
        edges = edges.extended(infer(recorded, np.maximum(ready_ns, awaited_ns(recorded, edges))))
    return edges, np.arange(len(edges)) >= known_count


def _from_default_stream(recorded: Recorded, launched_ns: Ints) -> Edges:
    ops, streams = recorded.ops, recorded.streams.with_row_index("row")
    pairs = streams.filter(kind="legacy").join(
        streams.filter(kind="blocking"), on=("process", "device")
    )
    edges = default_stream_edges(
        ops.stream, ops.order, sorted(pairs.select("row", "row_right").rows())
    )
    edges = edges.take(_were_kept(recorded, edges))
    return edges.extended(_from_unstated_default_stream(recorded, launched_ns))


def _from_unstated_default_stream(recorded: Recorded, launched_ns: Ints) -> Edges:
    """Where streams have no kinds: a stream that always took turns with the first is blocking.

    Each must have waited for the other, with no event that could have made it wait.
    """
    ops, streams = recorded.ops, recorded.streams.with_row_index("row")
    if recorded.states_waits or (recorded.calls.kind == CallKind.STREAM_WAIT).any():
        return Edges.blank()
    gpu = ("process", "device")
    pairs = streams.filter(pl.col("kind").is_null().all().over(gpu)).select(
        default=pl.col("row").min().over(gpu), other="row"
    )
    pairs = pairs.filter(pl.col("default") != pl.col("other"))
    edges = default_stream_edges(ops.stream, ops.order, pairs.rows())
    leaves_default = np.isin(ops.stream[edges.before], ints(pairs["default"]))
    other = ops.stream[np.where(leaves_default, edges.after, edges.before)]
    ready_ns = np.maximum(launched_ns, ops.stream_free_ns)[edges.after]
    was_held = ops.end_ns[edges.before] > ready_ns + recorded.tolerance_ns
    is_blocking = ~flags_at(other[~_were_kept(recorded, edges)], len(streams))
    for direction in (leaves_default, ~leaves_default):
        turns = sum_by(other, was_held & direction, len(streams))
        is_blocking &= turns[is_blocking].sum() >= _FEWEST_TURNS
    return edges.take(is_blocking[other])


def _were_kept(recorded: Recorded, edges: Edges) -> Flags:
    ops = recorded.ops
    return ops.end_ns[edges.before] <= ops.start_ns[edges.after] + recorded.tolerance_ns


def awaited_ns(recorded: Recorded, edges: Edges) -> Ints:
    """When the last of the operations that each one waits for had ended."""
    return max_by(edges.after, recorded.ops.end_ns[edges.before], len(recorded.ops))


def _edges(recorded: Recorded, before: Ints, after: Ints, is_inferred: Flags | bool) -> Edges:
    edges = Edges.of(before, after, np.where(is_inferred, Origin.INFERRED, Origin.STATED))
    ops = recorded.ops
    return edges.take(
        (ops.stream[edges.before] != ops.stream[edges.after])
        & (ops.start_ns[edges.before] < ops.start_ns[edges.after])
    )


def _stated(recorded: Recorded) -> Edges:
    after, before = recorded.stated_waits(recorded.op_table)
    return _edges(recorded, before, after, is_inferred=False)


def _from_wait_calls(recorded: Recorded, launched_ns: Ints) -> Edges:
    ops = recorded.ops
    rows = np.flatnonzero(recorded.calls.kind == CallKind.STREAM_WAIT)
    waits = recorded.calls.take(rows)
    launched = np.flatnonzero(ops.call != NONE)
    thread = recorded.calls.thread[ops.call[launched]]
    by_thread = np.lexsort((ops.start_ns[launched], ops.order[launched], thread))
    of_thread = SortedGroups(thread[by_thread], ops.order[launched][by_thread])
    after = np.where(
        waits.stream == NONE,
        at(launched[by_thread], of_thread.first_after(waits.thread, waits.order)),
        recorded.launched.first_after(waits.stream, waits.order),
    )
    start_ns = at(ops.start_ns, after, LONG_AGO) + recorded.tolerance_ns

    is_known = (waits.event_stream != NONE) & (waits.event_call != NONE)
    before, unknown = filled(len(waits)), ~is_known & (after != NONE)
    if unknown.any():
        before[unknown] = _likeliest_producers(recorded, rows[unknown], after[unknown], launched_ns)

    record_order = at(recorded.calls.order, waits.event_call)
    known = recorded.launched.last_up_to(waits.event_stream, record_order)
    known[at(ops.end_ns, known) > start_ns + JUST_BEFORE_NS] = NONE
    return _edges(recorded, np.where(is_known, known, before), after, ~is_known)


def _likeliest_producers(recorded: Recorded, waits: Ints, after: Ints, launched_ns: Ints) -> Ints:
    """The operation that ended just before a late start, or else the last one launched in time."""
    ops, calls = recorded.ops, recorded.calls
    start_ns = ops.start_ns[after]
    row, op = Producers(
        stream=ops.stream, process=ops.process, order=ops.order, end_ns=ops.end_ns
    ).of(
        after,
        last_event_record(calls.kind, calls.process, calls.order, waits),
        start_ns + recorded.tolerance_ns,
    )
    last_launched = at(op, argmax_by(row, ops.order[op] * len(ops) - op, len(waits)))
    last_ended = at(op, argmax_by(row, ops.end_ns[op], len(waits)))
    ready_ns = np.maximum(launched_ns, ops.stream_free_ns)[after]
    was_held = (start_ns - ready_ns > _LATE_NS) & (
        at(ops.end_ns, last_ended, LONG_AGO) > np.maximum(ready_ns, start_ns - JUST_BEFORE_NS)
    )
    # Only one of the events that an operation waited for can have made it start late.
    was_held &= max_by(after, waits, len(ops))[after] == waits
    return np.where(was_held, last_ended, last_launched)


def _from_late_starts(recorded: Recorded, ready_ns: Ints) -> Edges:
    """An operation that starts late, just after older work on another stream ended."""
    ops = recorded.ops
    late = np.flatnonzero(ops.start_ns - ready_ns > _LATE_NS)
    before = filled(len(late))
    neighbours = recorded.latest_ends(ops.start_ns[late] + recorded.tolerance_ns, _NEIGHBOURS)
    for candidate in reversed(neighbours):
        fits = (
            (candidate != NONE)
            & (ops.stream[candidate] != ops.stream[late])
            & (ops.process[candidate] == ops.process[late])
            & (ops.order[candidate] <= ops.order[late])
            & (ops.end_ns[candidate] > np.maximum(ready_ns, ops.start_ns - JUST_BEFORE_NS)[late])
        )
        before[fits] = candidate[fits]
    return _edges(recorded, before, late, is_inferred=True)


def _from_waits_for_room(recorded: Recorded, ready_ns: Ints) -> Edges:
    """An operation that starts very late, as a long kernel on the same GPU draws to its end."""
    ops = recorded.ops
    gpu = ints(recorded.streams.select("rank", "device").to_struct().rank("dense"))[ops.stream]
    duration_ns = ops.end_ns - ops.start_ns
    long = np.flatnonzero((ops.kind == Kind.KERNEL) & (duration_ns > _LATE_FOR_ROOM_NS))
    long = long[np.lexsort((ops.end_ns[long], gpu[long]))]
    late = np.flatnonzero(ops.start_ns - ready_ns > _LATE_FOR_ROOM_NS)
    start_ns = ops.start_ns[late]
    search = SortedGroups(gpu[long], ops.end_ns[long])
    before = at(long, search.first_after(gpu[late], start_ns - JUST_BEFORE_NS))
    overlap_ns = ops.end_ns[before] - start_ns
    last_wave_ns = np.where(
        ops.kind[late] == Kind.KERNEL, _LAST_WAVE_SHARE * duration_ns[before], 0
    )
    fits = overlap_ns <= np.minimum(last_wave_ns, duration_ns[late]) + JUST_BEFORE_NS
    return _edges(recorded, np.where(fits, before, NONE), late, is_inferred=True)
