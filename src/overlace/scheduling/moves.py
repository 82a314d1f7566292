"""Finds the few moves to other streams that bring most of a recorded step's gain."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from overlace import progress
from overlace.changes.graph import Graph
from overlace.program.costing.scenario import Scenario
from overlace.program.model import Program
from overlace.program.places import call_places, modules_around
from overlace.scheduling.branches import Branches
from overlace.scheduling.one_step import OneStep, Timed
from overlace.trace.arrays import NONE, Flags, Ints, at, filled, sum_by
from overlace.trace.frameworks.kernel_labels import readable_label

_NEW_STREAMS = (1, 2, 3, 7, 15, 31)
_ALWAYS_TRIED = 3  # Four equal branches gain nothing from a third stream, but do from a fourth.
_MOST_MOVES = 4
_TRIED_KINDS = 12
_NOTABLE = 0.005  # Of the step: a smaller gain pays for no move, and for no further stream.
_NOTABLE_OF_GAIN = 0.05


@dataclass(frozen=True, slots=True)
class Moved:
    branches: Branches
    lane: Ints  # For each operation.
    timed: Timed
    # Each move's branches, and what it gains on top of the moves before it.
    moves: list[tuple[Flags, int]] = field(default_factory=list)

    @property
    def gain_ns(self) -> int:
        return sum(gain_ns for _, gain_ns in self.moves)


def labels_of(program: Program) -> tuple[list[str], list[str | None]]:
    """What the user calls each operation, and the module, range or line that launched it."""
    kernels = [readable_label(name) for name in program.op_names]
    places = call_places(program, np.maximum(program.ops.call, 0))
    labels = zip(places["operator"], program.ops.name.tolist(), strict=True)
    within = modules_around(program, program.ops.call).fill_null(places["range"])
    within = within.fill_null(places["line"])
    return [operator or kernels[name] for operator, name in labels], within.to_list()


class Mover:
    """`most_new` streams may be added. It ends the search early once `budget` is spent."""

    def __init__(self, step: OneStep, most_new: int, budget: int | None) -> None:
        self.step, self._most_new, self._budget = step, most_new, budget
        self.simulations, self.was_interrupted = 0, False
        self.given = step.timed(step.program)
        self.labels, self.within = labels_of(step.program)

    def best(self, whole: Program, *, in_graph: bool = False) -> Moved:
        """By what `whole` knows of dependencies. In a graph, launches and events cost nothing."""
        step, program = self.step, self.step.program
        branches = Branches(program, step.dependencies(whole))
        given = step.timed(_captured(program)) if in_graph else self.given
        unmoved = Moved(branches, filled(len(program.ops)), given)
        launched_ns = at(self.given.timeline.call_submit_ns, program.ops.call, 0) * (not in_graph)
        counts = sorted({min(count, self._most_new) for count in _NEW_STREAMS} - {0})
        last_simulation = self.simulations + (self._budget or 10**9)

        def tried(may_move: Flags, count: int) -> Moved:
            if self.was_interrupted or self.simulations >= last_simulation:
                return unmoved
            try:
                progress.report("Trying moves to other streams", counts.index(count) / len(counts))
                lane = branches.lanes(may_move, count, launched_ns)
                if (lane == NONE).all():
                    return unmoved
                self.simulations += 1
                moved = branches.moved(lane)
                return Moved(branches, lane, step.timed(_captured(moved) if in_graph else moved))
            except KeyboardInterrupt:
                self.was_interrupted = True
                return unmoved

        best, kinds = unmoved, self._kinds(branches)
        for count in counts if kinds else ():
            found = _few_moves(unmoved, kinds, count, tried)
            if _is_better(found, best, unmoved):
                best = found
            elif count >= _ALWAYS_TRIED:
                break
        return best

    def _kinds(self, branches: Branches) -> list[Flags]:
        """Free branches that go by the same names move together. The longest kinds come first."""
        ends = np.r_[branches.heads[1:], len(self.labels)]
        numbers: dict[tuple[str | None, ...], int] = {}
        kind = filled(len(ends))
        for branch in np.flatnonzero(branches.is_free):
            head = branches.heads[branch]
            key = self.within[head], *dict.fromkeys(self.labels[head : ends[branch]])
            kind[branch] = numbers.setdefault(key, len(numbers))
        longest = np.argsort(-sum_by(kind, branches.work_ns, len(numbers)), kind="stable")
        return [kind == number for number in longest[:_TRIED_KINDS]]


def _captured(program: Program) -> Program:
    return Graph().apply(program, Scenario.LIKELY)


def _is_better(new: Moved, old: Moved, unmoved: Moved) -> bool:
    given_ns, new_ns = unmoved.timed.time_ns, new.timed.time_ns
    least_ns = max(_NOTABLE * given_ns, _NOTABLE_OF_GAIN * (given_ns - new_ns))
    return old.timed.time_ns - new_ns > least_ns


def _few_moves(
    unmoved: Moved, kinds: list[Flags], count: int, tried: Callable[[Flags, int], Moved]
) -> Moved:
    """Add the kinds in the order of what each gains alone. The last move may hold all the rest."""
    alone = sorted(((tried(k, count), k) for k in kinds), key=lambda pair: pair[0].timed.time_ns)
    best, chosen = unmoved, np.zeros_like(kinds[0])
    helpful = [pair for pair in alone if _is_better(pair[0], unmoved, unmoved)]
    for found, kind in [*helpful[: _MOST_MOVES - 1], (None, unmoved.branches.is_free)]:
        if not (added := kind & ~chosen).any():
            continue
        found = tried(chosen | added, count) if found is None or best.moves else found
        if _is_better(found, best, unmoved):
            move = added, best.timed.time_ns - found.timed.time_ns
            best = Moved(found.branches, found.lane, found.timed, [*best.moves, move])
            chosen = chosen | added
    return best
