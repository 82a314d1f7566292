"""Finds the host time that PyTorch's profiler took, from the events that it recorded.

benchmarks/profiler_cost measures the costs below, and scores the estimate.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from overlace.program.caching import cached_by_columns
from overlace.program.model import Program
from overlace.program.tables import RangeKind, Ranges
from overlace.trace.arrays import Flags, Floats, Ints, starts_group
from overlace.trace.frameworks.operators import AS_STRIDED, CHEAP_OPERATORS
from overlace.trace.frameworks.source_lines import is_backtrace
from overlace.trace.intervals import Intervals
from overlace.units import US

LEAST_EXAMPLES = 10
# What an event costs, in multiples of a gap that holds little but the profiler's own work.
_PER_GAP_BEFORE_AS_STRIDED = 1.25
_PER_GAP_BETWEEN_PYTHON_EVENTS = 2.7
_USUAL_OPERATOR_NS = 1 * US  # Where a trace has too few such gaps.
_LEAST_OPERATOR_NS = 500
_MOST_PER_AS_STRIDED = 4  # A longer gap before it holds other work.
_LEAST_PYTHON_CALL_NS, _MOST_PYTHON_CALL_NS = 250, 1500
# Without a profiler, a cheap operator and an empty Python call take about this long.
_UNPROFILED_OPERATOR_NS, _UNPROFILED_PYTHON_CALL_NS = 500, 50
_SLOWEST_PYTHON_TRACER_NS = 10 * US  # Where even the shortest calls take longer, they do real work.
_MOST_OF_A_GAP = 0.9
_MOST_SPILL = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class ProfilerCost:
    per_operator_ns: int
    per_python_call_ns: int
    work: Intervals  # On the work axis.


_NO_COST = ProfilerCost(per_operator_ns=0, per_python_call_ns=0, work=Intervals.one(0, 0))


def has_python_stacks(program: Program) -> bool:
    frames = np.unique(program.ranges.name[program.ranges.kind == RangeKind.PYTHON])
    return not all(is_backtrace(program.range_names[name]) for name in frames)


def profiler_cost(program: Program) -> ProfilerCost:
    if not program.uses_pytorch and not has_python_stacks(program):
        return _NO_COST
    ranges, calls = program.ranges, program.calls
    columns = ranges.kind, ranges.name, ranges.begin_work_ns, ranges.end_work_ns
    return _cost(program.range_names, *columns, calls.begin_work_ns, calls.end_work_ns)


@cached_by_columns
def _cost(
    names: Sequence[str], kind: Ints, name: Ints, begin_ns: Ints, end_ns: Ints, *calls_ns: Ints
) -> ProfilerCost:
    ranges = replace(
        Ranges.blank(), kind=kind, name=name, begin_work_ns=begin_ns, end_work_ns=end_ns
    )
    return cost_of_events(ranges, names, Intervals.union(*calls_ns))


def cost_of_events(ranges: Ranges, names: Sequence[str], in_calls: Intervals) -> ProfilerCost:
    """`in_calls` is the time inside the GPU's API, where PyTorch records nothing."""
    is_operator, is_python = ranges.kind == RangeKind.OPERATOR, ranges.kind == RangeKind.PYTHON
    is_event = is_operator | is_python
    if not is_event.any():
        return _NO_COST
    # Marks are the moments at which something begins or ends.
    edges_ns = ranges.begin_work_ns[is_event], ranges.end_work_ns[is_event]
    marks_ns = np.sort(np.concatenate([*edges_ns, in_calls.starts, in_calls.ends]), kind="stable")
    marks_ns = marks_ns[starts_group(marks_ns)]
    gaps_ns = np.diff(marks_ns, append=marks_ns[-1])
    gaps_ns[in_calls.contains(marks_ns)] = 0

    def gaps_at(rows: Flags, offset: int) -> Ints:
        return gaps_ns[np.searchsorted(marks_ns, ranges.begin_work_ns[rows]) + offset]

    is_as_strided = _is_named(ranges, names, [AS_STRIDED]) & is_operator
    per_operator_ns = _per_operator_ns(ranges, names, gaps_at(is_as_strided, -1))
    per_python_call_ns = _per_python_call_ns(
        ranges.begin_work_ns[is_python], ranges.end_work_ns[is_python], gaps_at(is_python, 0)
    )
    mark_cost_ns = np.zeros(len(marks_ns))
    for rows, cost_ns in ((is_operator, per_operator_ns), (is_python, per_python_call_ns)):
        for edge_ns in (ranges.begin_work_ns, ranges.end_work_ns):
            np.add.at(mark_cost_ns, np.searchsorted(marks_ns, edge_ns[rows]), cost_ns / 2)
    placed_ns = _placed_ns(mark_cost_ns, gaps_ns)
    starts_ns = marks_ns[placed_ns > 0]
    return ProfilerCost(
        per_operator_ns=round(per_operator_ns) if is_operator.any() else 0,
        per_python_call_ns=round(per_python_call_ns) if is_python.any() else 0,
        work=Intervals(starts_ns, starts_ns + placed_ns[placed_ns > 0]),
    )


def durations_ns(ranges: Ranges, names: Sequence[str], wanted: Sequence[str]) -> Ints:
    return (ranges.end_work_ns - ranges.begin_work_ns)[_is_named(ranges, names, wanted)]


def _is_named(ranges: Ranges, names: Sequence[str], wanted: Sequence[str]) -> Flags:
    return np.array([name in wanted for name in names], dtype=np.bool_)[ranges.name]


def _per_operator_ns(ranges: Ranges, names: Sequence[str], gap_before_ns: Ints) -> float:
    """A transpose or a slice calls as_strided at once, so the gap between them is the profiler's.

    It grows with a slow host, and with recording shapes.
    """
    cost_ns: float = _USUAL_OPERATOR_NS
    if len(gap_before_ns) >= LEAST_EXAMPLES:
        by_gap_ns = _PER_GAP_BEFORE_AS_STRIDED * _usual_ns(gap_before_ns)
        most_ns = _MOST_PER_AS_STRIDED * _usual_ns(durations_ns(ranges, names, [AS_STRIDED]))
        cost_ns = max(min(by_gap_ns, most_ns), _LEAST_OPERATOR_NS)
    cheapest_ns = _percentile_ns(durations_ns(ranges, names, CHEAP_OPERATORS), 10)
    return max(cost_ns, cheapest_ns - _UNPROFILED_OPERATOR_NS)


def _per_python_call_ns(begin_ns: Ints, end_ns: Ints, gap_after_ns: Ints) -> float:
    """Many Python calls do next to nothing, so the shortest gaps show what the tracer takes."""
    between_ns = np.diff(np.sort(np.r_[begin_ns, end_ns]))
    cost_ns = _PER_GAP_BETWEEN_PYTHON_EVENTS * _percentile_ns(between_ns, 25)
    cost_ns = min(max(cost_ns, _LEAST_PYTHON_CALL_NS), _MOST_PYTHON_CALL_NS)
    entry_ns = _percentile_ns(np.minimum(gap_after_ns, end_ns - begin_ns), 10)
    if entry_ns > _SLOWEST_PYTHON_TRACER_NS:
        return cost_ns
    return max(cost_ns, entry_ns - _UNPROFILED_PYTHON_CALL_NS)


def _percentile_ns(times_ns: Ints, percent: int) -> float:
    return float(np.percentile(times_ns, percent)) if len(times_ns) >= LEAST_EXAMPLES else 0


def _usual_ns(times_ns: Ints) -> float:
    """A trimmed mean and not the median, since older traces round to whole microseconds."""
    return float(times_ns[times_ns <= np.percentile(times_ns, 75)].mean())


def _placed_ns(mark_cost_ns: Floats, gaps_ns: Ints) -> Ints:
    """The profiler's part of the gap after each mark.

    A mark's cost lies in the gaps on either side. What short gaps cannot hold spills into the
    others, but only so far: a wait or a computation loses microseconds, however long it is.
    """
    share_ns = (mark_cost_ns + np.r_[mark_cost_ns[1:], 0]) / 2
    share_ns, room_ns = share_ns.astype(np.float32), _MOST_OF_A_GAP * gaps_ns.astype(np.float32)
    spills = np.linspace(1, _MOST_SPILL, 13).tolist()
    totals_ns = np.array(
        [np.minimum(spill * share_ns, room_ns).sum(dtype=float) for spill in spills]
    )
    spill = float(np.interp(mark_cost_ns.sum(), totals_ns, spills))
    placed_ns: Ints = np.minimum(spill * share_ns, room_ns).astype(np.int64)
    return placed_ns
