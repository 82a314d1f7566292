"""The time, energy and peak power of plans and of candidates."""

import numpy as np

from overlace.costs.power import power_limit_w
from overlace.program.costing.energy import energy_j, idle_w, op_power_w
from overlace.program.model import Program
from overlace.program.timeline import Timeline
from overlace.scheduling.batch import Batches
from overlace.scheduling.goal import Figures
from overlace.scheduling.problem import Candidates, Problem
from overlace.simulator.simulate import simulate
from overlace.trace.arrays import Floats, Ints
from overlace.units import SECOND
from overlace.workloads.file import Workload
from overlace.workloads.lifting import workload_program

_NS_PER_EXCESS_W = 1e15  # So much that any candidate under the cap beats any over it.


def figures_of(plan: Workload, outside_ns: int = 0) -> Figures:
    """Simulate the whole program, as `predict` does, so that both give the same figures."""
    timeline = simulate(workload_program(plan))
    return figures_over(timeline, timeline.span_ns + outside_ns)


def figures_over(timeline: Timeline, time_ns: int) -> Figures:
    """The GPU idles for whatever `time_ns` has beyond the timeline's span."""
    if (used_j := energy_j(timeline)) is None:
        return Figures(predicted_ns=time_ns, energy_j=None, peak_power_w=None)
    used_j += idle_w(timeline.program) * (time_ns - timeline.span_ns) / SECOND
    peak_w = _Power(timeline.program).peak_w(timeline.op_start_ns[None], timeline.op_end_ns[None])
    return Figures(predicted_ns=time_ns, energy_j=used_j, peak_power_w=float(peak_w[0]))


def start_ns(plan: Workload) -> int:
    return int(simulate(workload_program(plan)).op_start_ns.min())


class Scorer:
    """At fixed clocks energy is a constant plus idle power times the span, so the span is the cost."""

    def __init__(self, problem: Problem, power_cap_w: float | None = None) -> None:
        self._batches, self._cap_w = Batches(problem), power_cap_w
        self._power = _Power(problem.program)
        self._given_start_ns = self._batches.times_ns(problem.serial())[0].min()

    def costs(self, candidates: Candidates) -> Floats:
        size, count = self._batches.size, len(candidates)
        parts = (np.arange(k, min(k + size, count)) for k in range(0, count, size))
        return np.concatenate([self._costs(candidates.take(rows)) for rows in parts])

    def _costs(self, candidates: Candidates) -> Floats:
        start_ns, end_ns = self._batches.times_ns(candidates)
        # Count from the given start, or delaying all work until a late issue time would be a gain.
        cost = end_ns.max(axis=1) - np.minimum(start_ns.min(axis=1), self._given_start_ns)
        if self._cap_w is None:
            return cost.astype(np.float64)
        excess_w = self._power.peak_w(start_ns, end_ns) - self._cap_w
        return cost + _NS_PER_EXCESS_W * np.where(excess_w > 0, 1 + excess_w, 0)


class _Power:
    """An operation spreads its energy evenly over the time that it takes."""

    def __init__(self, program: Program) -> None:
        self._work_nj = op_power_w(program) * program.ops.alone_ns
        self._idle_w = idle_w(program)
        self._limit_w = power_limit_w(program.gpus[0].device)

    def peak_w(self, start_ns: Ints, end_ns: Ints) -> Floats:
        power_w = self._work_nj / np.maximum(end_ns - start_ns, 1)
        by_time = np.argsort(np.hstack([end_ns, start_ns]), axis=1, kind="stable")
        steps_w = np.take_along_axis(np.hstack([-power_w, power_w]), by_time, axis=1)
        peak_w = self._idle_w + steps_w.cumsum(axis=1).max(axis=1)
        return np.minimum(peak_w, self._limit_w).round(3)
