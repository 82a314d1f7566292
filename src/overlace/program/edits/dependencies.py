"""The dependencies that any reordering must keep.

A stretch is a run of one stream's operations with no wait inside. Stretches keep their order. In a
stretch of known operations only `Program.needs` orders them, and any other operation is alone in its.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from overlace.program.edits.restructuring import in_one_order
from overlace.program.model import Program
from overlace.program.tables import Edges
from overlace.trace.arrays import NONE, Flags, Ints, filled, flags_at, starts_group
from overlace.trace.pairing import equal_pairs

_MOST_PAIRS = 10_000  # Between two stretches. Beyond it, one operation collects the dependencies.


def kept_dependencies(program: Program, among: Flags) -> Edges:
    """Streams' order, event waits and host waits, less what is known to be needless. No cycles."""
    by_host = np.array(list(_host_dependencies(program)), dtype=np.int64).reshape(-1, 2).T
    waits, place = program.edges.extended(Edges.of(*by_host)), in_one_order(program)
    waits = _forward(waits, among, place)
    return ordering(program, stretches(program, among, waits), waits, place)


def stretches(program: Program, among: Flags, waits: Edges) -> Ints:
    """Number the stretches of these operations. The others get NONE."""
    ops, known, count = program.ops, program.known, len(program.ops)
    source = filled(count)
    source[known.op] = known.is_traced
    source[_is_reworked(program)] = NONE
    # A need against its stream's order is dropped, and with it all that it passed on.
    before, after = program.needs.before, program.needs.after
    is_backward = (before > after) & (ops.stream[before] == ops.stream[after])
    source[np.r_[before[is_backward], after[is_backward]]] = NONE
    closes = flags_at(np.r_[waits.before, program.waits.op], count)
    rows = np.flatnonzero(among)
    opens = starts_group(ops.stream[rows], source[rows]) | np.roll(closes[rows], 1)
    opens |= ((source == NONE) | flags_at(waits.after, count))[rows]
    stretch = filled(count)
    stretch[rows] = np.cumsum(opens) - 1
    return stretch


def ordering(program: Program, stretch: Ints, waits: Edges, place: Ints) -> Edges:
    """The known needs, and the edges that keep stretches in order and obey the waits."""
    ops, rows = program.ops, np.flatnonzero(stretch != NONE)
    needs = _forward(Edges.of(program.needs.before, program.needs.after), stretch != NONE, place)
    inner = needs.take(stretch[needs.before] == stretch[needs.after])
    last = rows[~flags_at(inner.before, len(ops))[rows]]
    first = rows[~flags_at(inner.after, len(ops))[rows]]
    follows = ~starts_group(ops.stream[rows]) & starts_group(stretch[rows])
    before = np.r_[np.roll(rows, 1)[follows], waits.before]
    after = np.r_[rows[follows], waits.after]
    ends, starts = (np.bincount(stretch[side], minlength=len(ops)) for side in (last, first))
    is_wide = ends[stretch[before]] * starts[stretch[after]] > _MOST_PAIRS
    if is_wide.any():
        opens = starts_group(stretch[rows]) | np.roll(np.isin(rows, after[is_wide]), 1)
        stretch = stretch.copy()
        stretch[rows] = np.cumsum(opens) - 1
        return ordering(program, stretch, waits, place)
    link, end = equal_pairs(stretch[before], stretch[last])
    pair, start = equal_pairs(stretch[after[link]], stretch[first])
    edges = needs.extended(Edges.of(last[end[pair]], first[start]))
    return edges.take(np.unique(edges.before * len(ops) + edges.after, return_index=True)[1])


def _forward(edges: Edges, among: Flags, place: Ints) -> Edges:
    is_inside = among[edges.before] & among[edges.after]
    return edges.take(is_inside & (place[edges.before] < place[edges.after]))


def _is_reworked(program: Program) -> Flags:
    """A neighbour may have taken over a removed operation's work, and a graph has its own order."""
    is_removed = program.ops.is_removed
    return (
        is_removed | np.roll(is_removed, 1) | np.roll(is_removed, -1) | (program.ops.graph != NONE)
    )


def _host_dependencies(program: Program) -> Iterator[tuple[int, int]]:
    """What a thread launches after waiting for an operation comes after that operation."""
    calls, waits, stream = program.calls, program.waits, program.ops.stream.tolist()
    # A call has three phases: 0 waits for earlier work, 1 launches, 2 waits for what it launched.
    # An event without an operation is a hand-over from another thread.
    call = np.r_[waits.call, program.ops.call, np.flatnonzero(calls.after != NONE)]
    op = np.r_[waits.op, np.arange(len(stream)), np.full((calls.after != NONE).sum(), NONE)]
    phase = np.zeros(len(call), np.int64)
    phase[: len(waits) + len(stream)] = np.r_[2 * waits.is_for_own_work, np.ones(len(stream))]
    awaited: dict[int, dict[int, int]] = defaultdict(dict)  # By thread and stream: the last.
    last_yielded: dict[tuple[int, int], int] = {}
    events = np.flatnonzero(call != NONE)
    for k in events[np.lexsort((phase[events], calls.order[call[events]]))].tolist():
        seen, event_op = awaited[calls.thread[call[k]]], int(op[k])
        if phase[k] == 1:
            for other_stream, other in seen.items():
                if other > last_yielded.get(pair := (other_stream, stream[event_op]), NONE):
                    last_yielded[pair] = other
                    yield other, event_op
        else:
            inherited = (
                awaited[calls.thread[calls.after[call[k]]]].values()
                if event_op == NONE
                else [event_op]
            )
            for other in list(inherited):
                seen[stream[other]] = max(seen.get(stream[other], NONE), other)
