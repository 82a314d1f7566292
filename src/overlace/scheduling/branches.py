"""The branches of a recorded step, and the program in which some run on streams of their own."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from overlace.program.costing.footprints import filling_the_gpu
from overlace.program.edits import host_work, restructuring
from overlace.program.model import Program
from overlace.program.tables import PAGEABLE, Edges, Waits
from overlace.trace.arrays import NONE, Flags, Ints, filled, max_by, starts_group, sum_by
from overlace.units import US

# Assumed. What the host takes to record an event and wait for it, and to switch streams and back.
_EVENT_NS, _PYTHON_EVENT_NS, _PYTHON_SWITCH_NS = 2 * US, 8 * US, 10 * US


@dataclass(frozen=True)
class Branches:
    """A branch is a run of one stream's operations, each of which needs the one before it.

    A lane is the number of a new stream, from 0, or NONE for an operation's recorded stream.
    """

    program: Program
    needs: Edges

    @cached_property
    def place(self) -> Ints:
        return restructuring.in_one_order(self.program)

    @cached_property
    def _can_move(self) -> Flags:
        ops, process = self.program.ops, self.program.op_process
        can_move: Flags = ~ops.is_removed & ~ops.is_collective & (ops.pinning != PAGEABLE)
        can_move &= process == process[ops.alone_ns.argmax()]
        return can_move & (ops.call != NONE) & (ops.graph == NONE)

    @cached_property
    def of_op(self) -> Ints:
        ops, before, after = self.program.ops, self.needs.before, self.needs.after
        opens = np.ones(len(ops), np.bool_)
        opens[after[before == after - 1]] = False
        opens |= starts_group(ops.stream, self._can_move)
        # A branch also ends where its stream joins another: at a need for work since its fork.
        is_far = (ops.stream[before] == ops.stream[after]) & (before < after - 1)
        first = fork = NONE
        needed = max_by(after[is_far], before[is_far], len(ops), NONE).tolist()
        joined = np.sort(after[is_far] * len(ops) + before[is_far])
        for op, is_first in enumerate(opens.tolist()):
            if not is_first and needed[op] > fork:
                latest = joined[max(int(np.searchsorted(joined, op * len(ops) + first)) - 1, 0)]
                opens[op] = is_first = fork < latest - op * len(ops) < first
            if is_first:
                first, fork = op, needed[op]
        return np.cumsum(opens) - 1

    @cached_property
    def heads(self) -> Ints:
        return np.flatnonzero(starts_group(self.of_op))

    @cached_property
    def is_free(self) -> Flags:
        """Flag the branches that could start before the one ahead of them has ended."""
        ops = self.program.ops
        is_free = self._can_move & ~starts_group(ops.stream) & ~np.roll(ops.is_removed, 1)
        is_free[self.needs.after[self.needs.before == self.needs.after - 1]] = False
        return is_free[self.heads]

    @cached_property
    def work_ns(self) -> Ints:
        ops = self.program.ops
        return sum_by(self.of_op, ops.alone_ns + ops.stall_ns, len(self.heads))

    @cached_property
    def _awaited(self) -> list[list[tuple[int, int]]]:
        """For each branch: those that it forks from, and how long each goes on after the fork."""
        total_ns = np.cumsum(self.program.ops.alone_ns)
        last = np.r_[self.heads[1:], len(self.of_op)] - 1
        left_ns = (total_ns[last[self.of_op]] - total_ns).tolist()
        forks = self.needs.take(starts_group(self.of_op)[self.needs.after])
        branch = self.of_op.tolist()
        awaited: list[list[tuple[int, int]]] = [[] for _ in self.heads]
        for before, after in zip(forks.before.tolist(), forks.after.tolist(), strict=True):
            awaited[branch[after]].append((branch[before], left_ns[before]))
        return awaited

    def lanes(self, may_move: Flags, count: int, launched_ns: Ints) -> Ints:
        """Each operation's lane: a branch moves if it then starts earlier by more than its events."""
        ops, heads = self.program.ops, self.heads
        lane, end_ns = filled(len(heads)), [0] * len(heads)
        lane_free_ns, free_ns = [0] * count, [0] * len(self.program.streams)
        began_ns = free_ns.copy()  # When the work ahead of the step ended.
        events_ns = 2 * self.program.latencies.cross_stream_ns
        ends_ns = max_by(self.of_op, launched_ns + ops.alone_ns, len(heads))
        columns = ops.stream[heads], launched_ns[heads], self.work_ns, ends_ns, may_move
        rows = list(zip(*(c.tolist() for c in (*columns, ops.is_removed[heads])), strict=True))
        for branch in np.argsort(self.place[heads]).tolist():
            home, ready_ns, work_ns, least_end_ns, is_movable, is_other = rows[branch]
            for other, left_ns in self._awaited[branch]:
                ready_ns = max(ready_ns, end_ns[other] - left_ns)
            moved_ns = max(ready_ns, began_ns[home], min(lane_free_ns))
            if is_movable and moved_ns + events_ns < free_ns[home]:
                lane[branch] = side = next(k for k, ns in enumerate(lane_free_ns) if ns <= moved_ns)
                end_ns[branch] = lane_free_ns[side] = max(moved_ns + work_ns, least_end_ns)
            else:
                start_ns = max(ready_ns, free_ns[home])
                end_ns[branch] = free_ns[home] = max(start_ns + work_ns, least_end_ns)
                if is_other:
                    began_ns[home] = free_ns[home]
        return lane[self.of_op]

    def streams(self, lane: Ints) -> Ints:
        return np.where(lane == NONE, self.program.ops.stream, len(self.program.streams) + lane)

    def moved(self, lane: Ints) -> Program:
        """With the events that this needs, and the host's time for them."""
        program, is_moved = self.program, lane != NONE
        if not is_moved.any():
            return program
        ops, stream, events = program.ops, self.streams(lane), self.events(lane)
        is_python = program.dialect.is_python
        payers = events.after[is_moved[events.before] | is_moved[events.after]]
        added_ns = np.bincount(payers, minlength=len(ops))
        # A branch that nothing needs is joined all the same, before the step ends.
        added_ns[max_by(lane, np.arange(len(ops)), lane.max() + 1, 0)] += 1
        added_ns *= _PYTHON_EVENT_NS if is_python else _EVENT_NS
        added_ns[self.heads[is_moved[self.heads]]] += _PYTHON_SWITCH_NS * is_python
        think_ns = program.calls.think_ns + sum_by(ops.call, added_ns, len(program.calls))
        program = filling_the_gpu(host_work.with_think(program, think_ns), ~ops.is_removed)
        like = filled(lane.max() + 1, ops.stream[is_moved][0])
        program = replace(
            restructuring.with_streams(program, like)[0],
            ops=program.ops.updated(is_moved, stream=stream[is_moved], needs_no_room=False),
            edges=program.edges.extended(events),
            waits=program.waits.extended(self._waits(lane)),
        )
        return restructuring.sorted_into_streams(program, self.place)

    def events(self, lane: Ints) -> Edges:
        """The dependencies between streams, without those that an earlier one implies."""
        ops, stream = self.program.ops, self.streams(lane)
        heads = self.heads[lane[self.heads] != NONE]
        ahead = np.maximum.accumulate(np.where(ops.is_removed, np.arange(len(ops)), 0))[heads]
        is_ahead = ops.is_removed[ahead] & (ops.stream[ahead] == ops.stream[heads])
        edges = self.needs.extended(Edges.of(ahead[is_ahead], heads[is_ahead]))
        edges = edges.take(stream[edges.before] != stream[edges.after])
        pair = stream[edges.before] * (stream.max() + 1) + stream[edges.after]
        rank = np.unique(pair, return_inverse=True)[1] * len(ops) + self.place[edges.before]
        order = np.lexsort((-rank, self.place[edges.after], pair))
        return edges.take(order[starts_group(np.maximum.accumulate(rank[order]))])

    def _waits(self, lane: Ints) -> Waits:
        """A host that waited for a stream now also waits for what has left that stream."""
        stream, given = self.program.ops.stream, self.program.waits
        waits = Waits.blank()
        for side in range(lane.max() + 1):
            rows = np.where(lane == side, np.arange(len(lane)), NONE)
            last = np.maximum.accumulate(rows)[given.op]
            holds = (last != NONE) & (stream[last] == stream[given.op])
            waits = waits.extended(replace(given, op=last).take(holds))
        return waits
