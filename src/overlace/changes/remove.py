"""remove=REGEX: matching operations and their launches are removed."""

from typing import Self

import numpy as np

from overlace.changes.base import Explanation, PatternChange
from overlace.program.costing.scenario import Scenario
from overlace.program.edits import host_waits, host_work
from overlace.program.edits.patterns import escaped, matching_ops
from overlace.program.model import Program
from overlace.program.tables import RangeKind
from overlace.program.timeline import Timeline
from overlace.trace.arrays import LONG_AGO, NEVER, Flags, flags_at, one_of, sum_by
from overlace.trace.frameworks.call_kinds import CallKind
from overlace.trace.intervals import Intervals
from overlace.trace.tables import Kind
from overlace.units import US

_CALLING_NS = 100 * US  # No framework takes longer to get from one operator to the next.


class Remove(PatternChange):
    keyword = "remove"
    usage = "remove=REGEX, as in remove=Memset"
    is_ceiling = True
    requires = "Nothing needs the removed operations' results."

    @classmethod
    def candidates(cls, program: Program) -> list[Self]:
        """Where one kind of copy takes longer than all kernels, only copying less gains much."""
        ops = program.ops
        time_ns = np.where(program.in_focus(ops.step), ops.alone_ns, 0)
        is_copy = one_of(ops.kind, (Kind.H2D, Kind.D2H))
        copies_ns = sum_by(ops.name, time_ns * is_copy, len(program.op_names))
        if copies_ns.max() <= time_ns[~is_copy].sum():
            return []
        return [cls(escaped(program.op_names[copies_ns.argmax()]))]

    def apply(self, program: Program, scenario: Scenario) -> Program:
        removed = matching_ops(program, self.pattern, ~program.ops.is_removed, "operation")
        if scenario != Scenario.WORST:
            program = _without_operators(program, removed, scenario)
            removed = flags_at(np.flatnonzero(removed), len(program.ops))  # Joins may be added.
        return host_work.without_ops(program, removed, with_operators=scenario != Scenario.WORST)

    def explain(self, timeline: Timeline) -> Explanation:
        return Explanation(title="without " + self.pattern.replace("\\", ""))


def _without_operators(program: Program, removed: Flags, scenario: Scenario) -> Program:
    """An operator that launched nothing else goes with its waits, and the code that called it."""
    ranges, calls = program.ranges, program.calls
    is_emptied = host_work.emptied_operators(program, removed)
    if not is_emptied.any():
        return program
    # The code that calls an operator lies between it and the operator or call before it.
    operators = host_work.work_of_ranges(program, ranges.kind == RangeKind.OPERATOR)
    between = ~(operators | host_work.work_of_calls(program, calls.kind != CallKind.DROPPED))
    gaps_ns = between.ends - between.starts
    is_inner = (between.starts > LONG_AGO) & (between.ends < NEVER)
    leads = is_inner & np.isin(between.ends, ranges.begin_work_ns[is_emptied])
    if leads.any():
        # A gap much longer than usual holds other code too.
        most_ns = int(scenario.pick(4, 2, 0) * np.median(gaps_ns[is_inner]))
        ends_ns, lead_ns = between.ends[leads], gaps_ns[leads].clip(max=min(most_ns, _CALLING_NS))
        program = host_work.scaled(program, Intervals(ends_ns - lead_ns, ends_ns), 0)
    waits = host_work.calls_in_ranges(program, is_emptied) & host_waits.synchronisations(program)
    return host_work.without_calls(host_waits.as_stream_order(program, waits), waits)
