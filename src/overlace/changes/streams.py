"""streams=N: independent operations are spread over N streams."""

from bisect import bisect_left, insort
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from typing import Self

import numpy as np

from overlace.changes.base import CountChange, Explanation
from overlace.program.costing.footprints import filling_the_gpu
from overlace.program.costing.scenario import Scenario
from overlace.program.edits import host_work, restructuring, side_streams
from overlace.program.model import Program
from overlace.program.tables import Edges, Origin, Waits
from overlace.program.timeline import Timeline
from overlace.trace.arrays import (
    NONE,
    Ints,
    SortedGroups,
    at,
    filled,
    flags_at,
    min_by,
    starts_group,
)
from overlace.trace.frameworks.apis import api_of
from overlace.trace.frameworks.dialects import Dialect, remedy
from overlace.trace.frameworks.host_ranges import short_range_name
from overlace.trace.frameworks.kernel_labels import readable_label
from overlace.trace.pairing import equal_pairs
from overlace.units import US, format_ns

_STREAM_COUNTS = (2, 3, 4, 8)
_EVENT_NS = (2 * US, 5 * US, 15 * US)  # To record an event and wait for it. Assumed, not fitted.
_MOST_NAMED = 3


class Streams(CountChange):
    keyword = "streams"
    usage = "streams=N, as in streams=4"
    requires = "The work that moves to other streams is independent, which a trace cannot show."
    shares_the_gpu = True
    is_swept = True
    instead = ("pipeline", "double_buffer", "default_stream", "graph")

    @classmethod
    def candidates(cls, program: Program) -> list[Self]:
        if program.dialect in (Dialect.JAX, Dialect.TENSORFLOW):  # They choose the streams.
            return []
        if program.states_dependencies:
            counts = [n for n in _STREAM_COUNTS if len(program.streams) < n <= len(program.ops)]
        elif _moves_only_known(program):
            used = _known_lanes(program, _STREAM_COUNTS[-1]).max() + 1
            counts = [n for fewer, n in pairwise((1, *_STREAM_COUNTS)) if fewer < used]
        else:
            trip = restructuring.round_trips(program)
            # Round trips that each end in a wait cannot overlap, whatever their streams.
            unawaited = trip.max() + 1 - len(np.unique(trip[program.waits.op]))
            is_one_stream = len(np.unique(program.ops.stream[trip != NONE])) == 1
            counts = [n for n in _STREAM_COUNTS if is_one_stream and unawaited >= n - 1 > 0]
        return [cls(count) for count in counts]

    def obstacle(self, program: Program) -> str | None:
        if _moves_only_known(program):
            if _known_lanes(program, 2).any():
                return None
            return (
                "by the known dependencies, nothing that leaves room on the GPU can run beside its "
                "neighbours; a wait, or an operation of which nothing is known, keeps its place"
            )
        if program.states_dependencies or _units(program).max() > 0:
            return None
        return (
            "a trace does not show which operations are independent, and this one has no separate "
            "sequences of upload, kernel and download; describe the work in a workload file"
        )

    def requirement(self, program: Program) -> str:
        return "" if _moves_only_known(program) else self.requires

    def apply(self, program: Program, scenario: Scenario) -> Program:
        if not _moves_only_known(program):
            program = self._spread_all(program)
        if len(program.known):
            program = side_streams.spread(program, self.count, int(scenario.pick(*_EVENT_NS)))
        return program

    def _spread_all(self, program: Program) -> Program:
        place = restructuring.in_one_order(program)
        if program.states_dependencies:
            program = replace(
                program, edges=program.edges.take(program.edges.origin == Origin.STATED)
            )
            unit, lane = np.arange(len(program.ops)), _list_scheduled(program, place, self.count)
        else:
            unit = _units(program)
            if unit.max() < 1:
                return program
            by_issue = np.argsort(min_by(unit, place, unit.max() + 1))
            lane = np.argsort(by_issue)[unit] % self.count
            program = program.noted(
                "Kernels between two copies or waits are assumed to be independent."
                if program.ops.is_kernel[unit != NONE].all()
                else "Each sequence of uploads, kernels and downloads is assumed to be independent."
            )
            program = _ordered_with_other_work(filling_the_gpu(program, unit != NONE), unit)
        ops, moves = program.ops, unit != NONE
        _, first, owner = np.unique(program.op_gpu[moves], return_index=True, return_inverse=True)
        program, streams = restructuring.with_streams(
            program, np.repeat(ops.stream[moves][first], self.count)
        )
        moved = ops.updated(
            moves, stream=streams[owner * self.count + lane[moves]], needs_no_room=False
        )
        program = restructuring.sorted_into_streams(replace(program, ops=moved), place)
        return replace(program, waits=program.waits.extended(_waits_for_all(program)))

    def explain(self, timeline: Timeline) -> Explanation:
        program = timeline.program
        stream = api_of(program.call_names).stream
        if _moves_only_known(program) and not self.obstacle(program):
            return self._explain_known(program, stream)
        return Explanation(
            title=f"Spread independent work over {self.count} {stream}s",
            why="The work now runs serially, which leaves copy engines or SMs idle.",
            how=remedy(
                program.dialect,
                f"Launch on the {stream}s in turn, with an event for each dependency.",
                openacc=f"Give each job's regions and updates `async(i % {self.count})`, then `wait`.",
                openmp="Mark each job's target regions `nowait`, with `depend` clauses.",
                kokkos="Run each job on an instance of its own, from partition_space.",
                pytorch="Run each job under its own torch.cuda.stream, with non_blocking copies.",
                cupy="Run each job inside its own cupy.cuda.Stream(non_blocking=True).",
                numba="Pass each job's copies and launches its own cuda.stream().",
                julia="Run each job in a task of its own, with Threads.@spawn.",
            ),
            calls=host_work.launching_calls(program, restructuring.round_trips(program) != NONE),
        )

    def _explain_known(self, program: Program, stream: str) -> Explanation:
        ops, pieces = program.ops, side_streams.Pieces.of(program)
        moves = side_streams.lanes(program, pieces, self.count) > 0
        if (in_focus := moves & program.in_focus(ops.step)).any():
            moves = in_focus
        # What a moved piece first runs beside: the last that stays ahead of it, or else the next.
        stays = np.flatnonzero(~moves)
        behind = np.searchsorted(stays, np.flatnonzero(moves))
        ahead, behind = stays[np.maximum(behind - 1, 0)], stays[np.minimum(behind, len(stays) - 1)]
        rows = zip(*(pieces.piece[side].tolist() for side in (moves, ahead)), strict=True)
        is_free = np.array([other not in pieces.needs[piece] for piece, other in rows])
        is_free &= pieces.stretch[ahead] == pieces.stretch[moves]
        moved = _named(program, pieces.owner, np.flatnonzero(moves))
        beside = _named(program, pieces.owner, np.unique(np.where(is_free, ahead, behind)))
        if beside == moved:
            beside = "others of the same name"
        source = "the execution trace" if program.known.is_traced.any() else "--independent"
        time = format_ns(ops.alone_ns[moves].sum() / program.repetitions)
        return Explanation(
            title=f"Run independent work side by side on {self.count} {stream}s",
            why=f"By {source}, {moved} can run beside {beside}. That is {time}{program.scope.per} "
            f"of work that now waits its turn in one {stream}.",
            how=remedy(
                program.dialect,
                f"Launch {moved} on side {stream}s. Each waits for an event recorded after its "
                "inputs, and their first reader waits for an event recorded after them.",
                pytorch=f"Run {moved} under `with torch.cuda.stream(side):`. Call "
                "`side.wait_stream(main)` as soon as the inputs are launched, `main.wait_stream(side)` "
                "before the results are read, and `record_stream` on tensors that cross.",
            ),
            ops=moves,
        )


def _named(program: Program, owner: Ints, rows: Ints) -> str:
    """The branches, operators or kernels that hold most of these operations' time."""
    ops, times_ns = program.ops, Counter[str]()
    for row in rows.tolist():
        if owner[row] == NONE:
            name = readable_label(program.op_names[ops.name[row]])
        else:
            name = short_range_name(program.range_names[program.ranges.name[owner[row]]])
        times_ns[name] += int(ops.alone_ns[row])
    names = ", ".join(f'"{name}"' for name, _ in times_ns.most_common(_MOST_NAMED))
    more = len(times_ns) - _MOST_NAMED
    return f"{names} and {more:,} more" if more > 0 else names


def _known_lanes(program: Program, count: int) -> Ints:
    return side_streams.lanes(program, side_streams.Pieces.of(program), count)


def _moves_only_known(program: Program) -> bool:
    """Round trips still count as independent if what is known says nothing on that."""
    known = program.known
    if not len(known):
        return False
    trip, is_known = restructuring.round_trips(program), flags_at(known.op, len(program.ops))
    is_telling = np.roll(is_known, 1) | np.roll(is_known, -1)  # A lone match says nothing.
    return bool(
        trip.max() < 1 or (trip[known.op[known.is_traced | is_telling[known.op]]] != NONE).any()
    )


def _units(program: Program) -> Ints:
    """Number what moves as one: round trips, or else single kernels. Other operations get NONE.

    An array library's kernels are links of a chain, whose dependencies its user cannot cut.
    """
    trip, ops = restructuring.round_trips(program), program.ops
    if trip.max() > 0 or program.knows_dependencies or program.dialect.is_array_library:
        return trip
    moves = ops.is_kernel & ~ops.is_collective & (ops.graph == NONE) & (ops.call != NONE)
    return np.where(moves, np.cumsum(moves) - 1, NONE)


def _list_scheduled(program: Program, place: Ints, count: int) -> Ints:
    """Put each operation on the stream where it could start first, following its chain on a tie."""
    ops, edges = program.ops, program.edges
    needs: list[list[int]] = [[] for _ in range(len(ops))]
    for before, after in zip(edges.before.tolist(), edges.after.tolist(), strict=True):
        needs[after].append(before)
    lane, end_ns, alone_ns = filled(len(ops), 0), [0] * len(ops), ops.alone_ns.tolist()
    free = [(0, stream) for stream in range(count)]  # From when, sorted.
    for op in np.argsort(place).tolist():
        ready_ns = max((end_ns[before] for before in needs[op]), default=0)
        last_in_time = max(bisect_left(free, (ready_ns + 1,)) - 1, 0)
        free_ns, stream = free.pop(bisect_left(free, free[last_in_time][:1]))
        lane[op], end_ns[op] = stream, max(free_ns, ready_ns) + alone_ns[op]
        insort(free, (end_ns[op], stream))
    return lane


def _ordered_with_other_work(program: Program, trip: Ints) -> Program:
    """Add edges that keep each round trip in order with the other work of its old stream."""
    ops = program.ops
    stretch = np.cumsum(starts_group(ops.stream, trip != NONE)) - 1
    bounds = np.r_[np.searchsorted(stretch, np.arange(stretch[-1] + 1)), len(ops)]
    heads = np.flatnonzero(starts_group(trip) & (trip != NONE))
    tails = np.flatnonzero(np.roll(starts_group(trip), -1) & (trip != NONE))
    before = np.r_[bounds[stretch[heads]] - 1, tails]
    after = np.r_[heads, bounds[stretch[tails] + 1] % len(ops)]
    holds = (ops.stream[before] == ops.stream[after]) & (before >= 0) & (before < after)
    return replace(program, edges=program.edges.extended(Edges.of(before[holds], after[holds])))


def _waits_for_all(program: Program) -> Waits:
    """A synchronisation that waited for one stream now waits for those that it became."""
    ops = program.ops
    syncs = np.unique(program.waits.call[~host_work.launching_calls(program)[program.waits.call]])
    places = restructuring.issue_places(program)
    threads, thread = np.unique(program.calls.thread[syncs], return_inverse=True)
    op, waiter = equal_pairs(program.op_process, program.threads.process[threads])
    rank = np.unique(np.r_[places, program.calls.order[syncs]], return_inverse=True)[1]
    sync = at(syncs, SortedGroups(thread, rank[len(ops) :]).first_after(waiter, rank[op]))
    # A thread waits once for an operation, and only for the last one of a stream.
    by_waiter = np.lexsort((op, waiter))
    op, sync = op[by_waiter], sync[by_waiter]
    is_last = np.roll(starts_group(ops.stream[op], sync), -1) & ~ops.is_join[op]
    return Waits.of(sync[is_last], op[is_last])
