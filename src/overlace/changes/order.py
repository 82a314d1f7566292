"""order=A,B,...: independent operations are launched in this order."""

from dataclasses import replace

import numpy as np

from overlace.changes.base import PatternChange
from overlace.errors import OverlaceError
from overlace.program.costing.scenario import Scenario
from overlace.program.edits.patterns import matching_ops
from overlace.program.edits.restructuring import in_one_order, sorted_into_streams
from overlace.program.model import Program
from overlace.program.tables import Waits
from overlace.trace.arrays import NONE, Ints, SortedGroups, at, filled, flags_at


class Order(PatternChange):
    keyword = "order"
    usage = "order=A,B,..., as in order=small,large"
    shares_the_gpu = True
    has_scenarios = False

    def _positions(self, program: Program) -> Ints:
        """Each operation's position in the list, or NONE."""
        ops, listed_at = program.ops, filled(len(program.ops))
        movable = ~ops.is_removed & (ops.call != NONE) & (ops.graph == NONE)
        for position, name in reversed(list(enumerate(map(str.strip, self.pattern.split(","))))):
            if not name:
                raise self.misspelt(self.pattern)
            named = movable & np.array([known == name for known in program.op_names])[ops.name]
            if not named.any():
                named = matching_ops(program, name, ~ops.is_removed, "operation") & movable
            listed_at[named] = position
        return listed_at

    def obstacle(self, program: Program) -> str | None:
        if (self._positions(program) != NONE).any():
            return None
        return "the named operations have no launches of their own, as in a graph"

    def apply(self, program: Program, scenario: Scenario) -> Program:
        """Between two of a thread's waits, the named operations swap their launches."""
        ops, calls, listed_at = program.ops, program.calls, self._positions(program)
        rows = np.flatnonzero(listed_at != NONE)
        if not len(rows):
            return program
        rows = rows[np.argsort(ops.call[rows], kind="stable")]
        slots = ops.call[rows]
        waits_before = np.cumsum(np.roll(flags_at(program.waits.call, len(calls)), 1))[slots]
        moved = rows[
            np.lexsort((listed_at[rows], ops.step[rows], waits_before, calls.thread[slots]))
        ]
        old_place = in_one_order(program)
        place = old_place.copy()
        place[moved] = old_place[rows]
        edges = program.edges
        is_reversed = place[edges.before] > place[edges.after]
        is_stated = ~edges.is_inferred
        is_among_named = (listed_at[edges.before] != NONE) & (listed_at[edges.after] != NONE)
        in_one_stream = ops.stream[edges.before] == ops.stream[edges.after]
        broken = np.flatnonzero(is_reversed & is_stated & (is_among_named | in_one_stream))
        if len(broken):
            first, second = (
                program.op_names[ops.name[e[broken[0]]]] for e in (edges.before, edges.after)
            )
            raise OverlaceError(
                f'{self.spelling} launches "{second}" before "{first}", which it waits for.'
            )
        if not program.knows_dependencies:
            program = program.noted("The reordered operations are assumed to be independent.")
        program = replace(
            program,
            ops=ops.updated(moved, call=slots),
            edges=edges.take(~is_reversed | is_stated),
            waits=_reordered_waits(program, moved, slots),
        )
        return sorted_into_streams(program, place)


def _reordered_waits(program: Program, moved: Ints, slots: Ints) -> Waits:
    """A blocking copy's wait moves with it. A stream's sync waits for what is now its last work."""
    waits, ops = program.waits, program.ops
    new_call = ops.call.copy()
    new_call[moved] = slots
    waits = replace(waits, call=np.where(waits.is_for_own_work, new_call[waits.op], waits.call))
    syncs = waits.take(~waits.is_for_own_work & np.isin(waits.op, moved))
    moved = moved[np.lexsort((new_call[moved], ops.stream[moved]))]
    last = SortedGroups(ops.stream[moved], new_call[moved]).last_up_to(
        ops.stream[syncs.op], syncs.call - 1
    )
    waits = waits.take(
        waits.is_for_own_work | (new_call[waits.op] < waits.call) | ~np.isin(waits.op, moved)
    )
    return waits.extended(Waits.of(syncs.call, at(moved, last)))
