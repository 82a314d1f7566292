"""Predicts a changed program's time, with an interval that covers what the trace leaves open."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from overlace.advice.margins import (
    MARGINS,
    RUN_TO_RUN,
    change_margin,
    gain_weight,
    span_jitter,
    with_margin,
)
from overlace.analysis.memory import Memory, peak_of
from overlace.changes.base import Change
from overlace.changes.spelling import apply_all
from overlace.errors import OverlaceError
from overlace.lifting.producers import with_other_producers
from overlace.program.costing.scenario import Scenario
from overlace.program.edits import host_work
from overlace.program.edits.first_steps import sample_of
from overlace.program.model import USUAL_DUPLEX_RATE, Program
from overlace.program.scope import SPAN, STEP, Scope
from overlace.program.timeline import Timeline
from overlace.simulator.simulate import simulate
from overlace.trace.intervals import Intervals

_MUCH_UNEXPLAINED = 0.25
_NOTABLE_OVERHEAD = 0.05
_ALIKE = 0.05

Times = dict[Scope, int]
_Factors = dict[Scope, float]  # Predicted over baseline times.


class PredictedTime(NamedTuple):
    baseline_ns: int
    predicted_ns: int
    low_ns: int
    high_ns: int

    @property
    def speedup(self) -> float:
        return speedup_of(self.baseline_ns, self.predicted_ns)

    def per_sample(self, samples_factor: float) -> "PredictedTime":
        """The times for as many samples as the baseline has."""
        return PredictedTime(self.baseline_ns, *(round(ns / samples_factor) for ns in self[1:]))


class Outcome(NamedTuple):
    traced_ns: Times  # As a trace taken afterwards would show them.
    judged_ns: int  # In the forecaster's scope, with the work that only moved ahead of the span.
    samples_factor: float
    memory: Memory | None

    @property
    def per_sample_ns(self) -> float:
        """`judged_ns`, for as many samples as the baseline has."""
        return self.judged_ns / self.samples_factor


def speedup_of(before_ns: int, after_ns: int) -> float:
    return round(max(before_ns, 1) / max(after_ns, 1), 3)


@dataclass(frozen=True, slots=True, kw_only=True)
class Forecast:
    times: dict[Scope, PredictedTime]  # Of the span, and of the step where there is one.
    timeline: Timeline
    alternatives: list[_Factors]  # For other programs that could have left the same trace.
    side_effects_ns: int  # What the changes' fitted margin adds to the high end of the main scope.
    of_sample: "Forecast | None" = None  # Where the intervals are those of the first steps.


def _with_link_scenario(program: Program, scenario: Scenario) -> Program:
    """Where the trace has no copies in both directions at once, their rate is not known."""
    rate = scenario.pick(1, USUAL_DUPLEX_RATE, 0.7)
    gpus = (
        replace(g, duplex_rate=rate) if g.duplex_rate == USUAL_DUPLEX_RATE else g
        for g in program.gpus
    )
    return replace(program, gpus=tuple(gpus))


@dataclass(frozen=True)
class Forecaster:
    program: Program
    replay_error: float  # Of the span or the step, whichever is larger, as a share.
    profiler_share: float  # How much of the host's work may be the profiler's.
    is_described: bool = False  # From a workload file: its streams never ran together.
    without_profiler: "Forecaster | None" = None  # Where the profiler's cost is estimated.
    replayed: Timeline | None = (
        None  # Saves simulating the baseline, if it is of this very program.
    )

    @property
    def unprofiled(self) -> "Forecaster":
        """The forecaster for a run without the profiler."""
        return self.without_profiler or self

    @property
    def scope(self) -> Scope:
        return self.program.gain_scope

    @cached_property
    def sample(self) -> "Forecaster":
        """For the many simulations whose results count only as ratios."""
        if (program := sample_of(self.program)) is self.program:
            return self
        unprofiled = self.without_profiler and self.without_profiler.sample
        return replace(self, program=program, without_profiler=unprofiled)

    @cached_property
    def baseline(self) -> Timeline:
        if self.replayed and self.replayed.program is self.program:
            return self.replayed
        return simulate(self.program)

    @property
    def baseline_ns(self) -> Times:
        return self.baseline.times_ns

    @cached_property
    def memory(self) -> Memory | None:
        return peak_of(self.baseline)

    @cached_property
    def _alternatives(self) -> list[tuple[Program, Times]]:
        """Other programs that could have left the same trace, with their baseline times."""
        program, others = self.program, []
        if program.edges.is_inferred.any():
            others.append(replace(program, edges=program.edges.take(~program.edges.is_inferred)))
            others += with_other_producers(self.baseline)
        if self.profiler_share >= _NOTABLE_OVERHEAD:
            work = host_work.all_work(program)
            others.append(host_work.scaled(program, work, 1 - self.profiler_share))
        return [(other, simulate(other).times_ns) for other in others]

    @cached_property
    def _unexplained_shares(self) -> dict[Scope, float]:
        baseline, is_timed = self.baseline, self.program.steps.is_timed
        windows = {SPAN: Intervals.one(*baseline.extent_ns)}
        if len(is_timed):
            windows[STEP] = Intervals.union(*(ns[is_timed] for ns in baseline.step_windows_ns()))
        stalls = baseline.unexplained
        shares = {scope: (stalls & w).total / max(w.total, 1) for scope, w in windows.items()}
        return {scope: shares[SPAN if scope == SPAN else STEP] for scope in self.baseline_ns}

    @property
    def is_well_explained(self) -> bool:
        return self._unexplained_shares[self.scope] < _MUCH_UNEXPLAINED

    def likely(self, changes: Sequence[Change]) -> Timeline:
        changed = apply_all(self.program, changes)
        return self.baseline if changed is self.program else simulate(changed)

    @cached_property
    def _outcomes(self) -> dict[tuple[Change, ...], Outcome]:
        return {}

    def outcome(self, changes: Sequence[Change], timeline: Timeline | None = None) -> Outcome:
        """Of the likely timeline, which may be given. It is kept, and the large timeline is not."""
        if (plan := tuple(changes)) not in self._outcomes:
            timeline = timeline or self.likely(plan)
            moved_ns = self.moved_out_ns(timeline) if self.scope == SPAN else 0
            self._outcomes[plan] = Outcome(
                traced_ns=timeline.times_ns,
                judged_ns=timeline.times_ns[self.scope] + moved_ns,
                samples_factor=timeline.program.samples_factor,
                memory=peak_of(timeline),
            )
        return self._outcomes[plan]

    def moved_out_ns(self, timeline: Timeline) -> int:
        """How much of the span's gain is none, because the first operation only starts later."""
        delay_ns = timeline.extent_ns[0] - self.baseline.extent_ns[0]
        return max(min(delay_ns, self.baseline.span_ns - timeline.span_ns), 0)

    def likely_ns(self, changes: Sequence[Change], timeline: Timeline | None = None) -> Times:
        times_ns = (timeline or self.likely(changes)).times_ns
        if all(change.only_adds_work(self.program) for change in changes):
            return {scope: max(ns, self.baseline_ns[scope]) for scope, ns in times_ns.items()}
        return times_ns

    def forecast(
        self,
        changes: Sequence[Change],
        timeline: Timeline | None = None,
        of_sample: Forecast | None = None,
    ) -> Forecast:
        """The likely timeline and the sample's forecast may be given, if they were made already."""
        if of_sample and self.sample is self:
            return of_sample
        timeline = timeline or self.likely(changes)
        if self.sample is not self:
            with suppress(OverlaceError):  # A pattern may match only in later steps.
                if forecast := self._scaled_up(
                    of_sample or self.sample.forecast(changes), timeline
                ):
                    return forecast
        alternatives = []
        for other, before_ns in self._alternatives if changes else ():
            after_ns = simulate(apply_all(other, changes)).times_ns
            alternatives.append({s: after_ns[s] / max(before_ns[s], 1) for s in before_ns})
        return self._forecast(changes, timeline, alternatives)

    def profiled(self, changes: Sequence[Change], unprofiled: Forecast) -> Forecast:
        """The forecast for a run under the profiler. It reuses the alternatives, to save time."""
        if self.without_profiler is None:
            return unprofiled
        timeline = self.likely(changes)
        if unprofiled.of_sample:
            of_sample = self.sample.profiled(changes, unprofiled.of_sample)
            if forecast := self._scaled_up(of_sample, timeline):
                return forecast
        with_it = self._time_factors(timeline)
        without_it = self.unprofiled._time_factors(unprofiled.timeline)
        rescaled = [
            {s: with_it[s] * factors[s] / without_it[s] for s in factors}
            for factors in unprofiled.alternatives
        ]
        return self._forecast(changes, timeline, [without_it, *unprofiled.alternatives, *rescaled])

    def _scaled_up(self, of_sample: Forecast, timeline: Timeline) -> Forecast | None:
        """Put the sample's intervals around the whole program's times, if both gain alike."""
        times = {}
        for scope, likely_ns in timeline.times_ns.items():
            _, sampled_ns, *ends_ns = of_sample.times[scope]
            ends = (round(end_ns * likely_ns / max(sampled_ns, 1)) for end_ns in ends_ns)
            times[scope] = PredictedTime(self.baseline_ns[scope], likely_ns, *ends)
        gains = times[self.scope].speedup, of_sample.times[self.scope].speedup
        if not math.isclose(*gains, rel_tol=_ALIKE):
            return None
        return replace(of_sample, times=times, timeline=timeline, of_sample=of_sample)

    def _time_factors(self, timeline: Timeline) -> _Factors:
        after_ns = timeline.times_ns
        return {s: max(after_ns[s], 1) / max(ns, 1) for s, ns in self.baseline_ns.items()}

    def _forecast(
        self, changes: Sequence[Change], timeline: Timeline, alternatives: list[_Factors]
    ) -> Forecast:
        scenarios = []
        ops, shares_the_gpu = self.program.ops, any(change.shares_the_gpu for change in changes)
        if any(change.has_scenarios for change in changes) or ops.more_ns.any():
            for scenario, off_ns in ((Scenario.BEST, -ops.less_ns), (Scenario.WORST, ops.more_ns)):
                program = replace(self.program, ops=replace(ops, alone_ns=ops.alone_ns + off_ns))
                changed = apply_all(program, changes, scenario)
                if shares_the_gpu:
                    changed = _with_link_scenario(changed, scenario)
                scenarios.append(simulate(changed).times_ns)
        margin = MARGINS["sharing"] if shares_the_gpu else 0.0
        if self.is_described and len(timeline.program.streams) > 1:
            margin = MARGINS["described"]
        modelled = {}
        for scope, likely_ns in self.likely_ns(changes, timeline).items():
            outcomes_ns = [factors[scope] * self.baseline_ns[scope] for factors in alternatives]
            outcomes_ns += [times_ns[scope] for times_ns in scenarios]
            modelled[scope] = self._with_interval(scope, likely_ns, outcomes_ns, margin)
        samples = timeline.program.samples_factor
        times = {s: self._with_side_effects(changes, s, t, samples) for s, t in modelled.items()}
        return Forecast(
            times=times,
            timeline=timeline,
            alternatives=alternatives,
            side_effects_ns=times[self.scope].high_ns - modelled[self.scope].high_ns,
        )

    def _with_side_effects(
        self, changes: Sequence[Change], scope: Scope, time: PredictedTime, samples_factor: float
    ) -> PredictedTime:
        """Allow for what real programs do beyond the change as modelled. A workload does no more."""
        before_ns, likely_ns, low_ns, high_ns = time
        if self.is_described or all(change.has_own_interval for change in changes):
            return time
        if likely_ns == before_ns and all(change.obstacle(self.program) for change in changes):
            return time
        margin = change_margin(changes) * gain_weight(before_ns, likely_ns / samples_factor)
        jitter = math.exp(span_jitter(likely_ns) if scope == SPAN else 0)
        return time._replace(
            low_ns=round(with_margin(likely_ns, low_ns / jitter, margin, is_high=False)),
            high_ns=round(with_margin(likely_ns, high_ns * jitter, margin, is_high=True)),
        )

    def _with_interval(
        self, scope: Scope, likely_ns: int, outcomes_ns: list[float], margin: float
    ) -> PredictedTime:
        baseline_ns, unexplained_share = self.baseline_ns[scope], self._unexplained_shares[scope]
        # Unexplained stalls may be untraced work, which would gain as much as the traced work.
        known_ns = baseline_ns * (1 - unexplained_share)
        known_gain = min(max((baseline_ns - likely_ns) / max(known_ns, 1), -1), 0.5)
        with_stalls_ns = likely_ns - min(baseline_ns * unexplained_share, likely_ns) * known_gain
        outcomes_ns = [*outcomes_ns, likely_ns, with_stalls_ns]
        widening = (1 + self.replay_error + RUN_TO_RUN) * math.exp(margin)
        return PredictedTime(
            baseline_ns=baseline_ns,
            predicted_ns=likely_ns,
            low_ns=max(round(min(outcomes_ns) / widening), 0),
            high_ns=round(max(outcomes_ns) * widening),
        )
