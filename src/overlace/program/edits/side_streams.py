"""Moves work that is known to be independent to side streams, with events where it forks and joins."""

from dataclasses import dataclass, replace

import numpy as np

from overlace.program.costing.footprints import filling_the_gpu, footprints
from overlace.program.edits import host_work, restructuring
from overlace.program.edits.dependencies import ordering, stretches
from overlace.program.edits.independence import outermost_around
from overlace.program.model import Program
from overlace.program.places import called_operators
from overlace.program.tables import Edges, Waits
from overlace.trace.arrays import (
    NONE,
    Flags,
    Ints,
    filled,
    flags_at,
    one_of,
    running_max,
    starts_group,
    sum_by,
)
from overlace.trace.pairing import equal_pairs
from overlace.trace.tables import Kind
from overlace.units import US

_WORTH_A_FORK_NS = 10 * US


@dataclass(frozen=True, slots=True, kw_only=True)
class Pieces:
    """What a user can move as one: a branch, else an operator, else a launch. By operation."""

    stretch: Ints
    owner: Ints  # The branch's or operator's range, or NONE.
    piece: Ints
    needs: list[set[int]]  # By piece: the earlier ones of its stretch.

    @classmethod
    def of(cls, program: Program) -> "Pieces":
        ops, known, needs = program.ops, program.known, program.needs
        stretch = stretches(program, np.ones(len(ops), dtype=np.bool_), program.edges)
        owner = outermost_around(program, called_operators(program))
        owner[known.op] = np.where(known.branch == NONE, owner[known.op], known.branch)
        piece = np.cumsum(starts_group(stretch, owner) | (owner == NONE)) - 1
        needs = needs.take(stretch[needs.before] == stretch[needs.after])
        earlier: list[set[int]] = [set() for _ in range(piece[-1] + 1)]
        for before, after in np.c_[piece[needs.before], piece[needs.after]].tolist():
            if before < after:
                earlier[after].add(before)
        return cls(stretch=stretch, owner=owner, piece=piece, needs=earlier)


def lanes(program: Program, pieces: Pieces, count: int) -> Ints:
    """For each operation, the one of `count` streams where its piece can start first. 0 is its own."""
    ops, needs = program.ops, pieces.needs
    heads = np.flatnonzero(starts_group(pieces.piece))
    time_ns = sum_by(pieces.piece, ops.alone_ns, len(heads)).tolist()
    may_fork = _is_worth_a_fork(program, pieces).tolist()
    is_copy = (
        ~flags_at(pieces.piece[~one_of(ops.kind, (Kind.H2D, Kind.D2H))], len(heads))
    ).tolist()
    opens = [*starts_group(pieces.stretch[heads]).tolist(), True]
    lane, end_ns = [0] * len(heads), [0] * len(heads)
    for k, needed in enumerate(needs):
        if opens[k]:
            free_ns = [0]  # By lane.
        ready_ns, home = max(((end_ns[other], lane[other]) for other in needed), default=(0, 0))
        if may_fork[k] and count > 1:
            if (free_ns[-1] or len(free_ns) == 1) and len(free_ns) < count:
                free_ns.append(0)
            # A copy that the next piece does not need leaves the stream to that piece.
            first = int(
                is_copy[k] and not opens[k + 1] and not is_copy[k + 1] and k not in needs[k + 1]
            )
            starts = (
                (max(ns, ready_ns), n != home, n) for n, ns in enumerate(free_ns) if n >= first
            )
            lane[k] = min(starts)[2]
        elif len(needed) == 1 and free_ns[home] == ready_ns:  # It goes on with its chain.
            lane[k] = home
        end_ns[k] = free_ns[lane[k]] = max(free_ns[lane[k]], ready_ns) + time_ns[k]
    return np.array(lane, dtype=np.int64)[pieces.piece]


def _is_worth_a_fork(program: Program, pieces: Pieces) -> Flags:
    """Flag the pieces that the user named, or that begin a chain which leaves room for long enough."""
    ops, known, prints = program.ops, program.known, footprints(program)
    leaves_room = ~ops.is_kernel | (prints.is_known & (prints.load * ops.blocks < 1))
    own_ns = sum_by(pieces.piece, ops.alone_ns * leaves_room, len(pieces.needs)).tolist()
    chain_ns = own_ns.copy()
    for k in reversed(range(len(chain_ns))):
        if len(pieces.needs[k]) == 1:
            (only,) = pieces.needs[k]
            chain_ns[only] = max(chain_ns[only], own_ns[only] + chain_ns[k])
    is_named = flags_at(pieces.piece[known.op[known.is_stated]], len(chain_ns))
    return is_named | (np.array(chain_ns) > _WORTH_A_FORK_NS)


def spread(program: Program, count: int, event_ns: int) -> Program:
    """Give each stream up to `count` - 1 side streams. Each new wait costs the host `event_ns`."""
    pieces = Pieces.of(program)
    lane, stretch = lanes(program, pieces, count), pieces.stretch
    if not lane.any():
        return program
    place, moves = restructuring.in_one_order(program), lane > 0
    is_spread = flags_at(stretch[moves], len(lane))[stretch]
    added = ordering(program, stretch, program.edges, place)
    added = added.take(is_spread[added.before] | is_spread[added.after])
    program = filling_the_gpu(program, is_spread)
    sides, side = np.unique((program.ops.stream * count + lane)[moves], return_inverse=True)
    program, streams = restructuring.with_streams(program, sides // count)
    ops = program.ops.updated(moves, stream=streams[side], needs_no_room=False)
    added = _not_implied(program.edges, added, ops.stream, place)
    program = replace(
        program,
        ops=ops,
        edges=program.edges.extended(added),
        waits=program.waits.extended(_waits_for_lanes(program.waits, stretch, lane)),
    )
    if program.has_host_calls:
        events = sum_by(ops.call[added.after], filled(len(added), 1), len(program.calls))
        program = host_work.with_think(program, program.calls.think_ns + events * event_ns)
    return restructuring.sorted_into_streams(program, place)


def _not_implied(present: Edges, added: Edges, stream: Ints, place: Ints) -> Edges:
    """A stream that has waited for an operation has waited for those ahead of it too."""
    edges = present.extended(added.take(stream[added.before] != stream[added.after]))
    pair = stream[edges.before] * len(stream) + stream[edges.after]
    order = np.lexsort((-place[edges.before], place[edges.after], pair))
    is_new = starts_group(pair[order], running_max(place[edges.before][order], pair[order]))
    return edges.take(order[is_new & (order >= len(present))])


def _waits_for_lanes(waits: Waits, stretch: Ints, lane: Ints) -> Waits:
    """A call that waited for a stretch's last operation now waits for that of each lane."""
    order = np.lexsort((lane, stretch))
    last = order[np.roll(starts_group(stretch[order], lane[order]), -1)]
    wait, other = equal_pairs(stretch[waits.op], stretch[last])
    return replace(waits.take(wait), op=last[other]).take(last[other] != waits.op[wait])
