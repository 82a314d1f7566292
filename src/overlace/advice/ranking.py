"""Turns the changes that are worth making into advice, ranked by their unprofiled gain."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

from overlace.advice.estimate import Estimate, estimate
from overlace.advice.forecast import Forecast, Forecaster, speedup_of
from overlace.advice.not_advised import NotAdvised, not_advised
from overlace.advice.ordering import in_order
from overlace.advice.places import place_of
from overlace.advice.search import search
from overlace.changes.base import Change, Explanation
from overlace.changes.spelling import spelt
from overlace.program.scope import SPAN, STEP
from overlace.program.timeline import Timeline
from overlace.units import format_ns, format_ratio


@dataclass(frozen=True, slots=True, kw_only=True)
class Point:
    change: str
    # Under the same profiler.
    predicted_ns: int
    predicted_step_ns: int | None
    unprofiled_ns: int  # Of the mean step over all kinds, or of the span.


@dataclass(frozen=True, kw_only=True)
class Advice(Estimate[int, float]):
    change: str
    title: str
    why: str
    how: str
    requires: str
    where: str | None
    curve: list[Point]  # For a change with a count: what the other counts give.
    is_for_span: bool = False  # It shortens the work around the steps, and not the steps.
    _hows: dict[str, str] = field(default_factory=dict, repr=False)  # By each change's spelling.


@dataclass(frozen=True, slots=True, kw_only=True)
class Ceiling(Point):
    title: str
    speedup: float
    unprofiled_speedup: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Ranking:
    advice: list[Advice] = field(default_factory=list)
    not_advised: list[NotAdvised] = field(default_factory=list)
    ceilings: list[Ceiling] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def rank(forecaster: Forecaster, straggler: int | None) -> Ranking:
    sample, notes = forecaster.sample, list[str]()
    found = search(sample.unprofiled, straggler)
    forecasts = found.worthwhile | found.for_span

    def piece(plan: list[Change]) -> Advice:
        known = forecasts.get(plan[0]) if len(plan) == 1 else None
        advice = _advice(
            forecaster, plan, forecaster.unprofiled.forecast(plan, of_sample=known), notes
        )
        curve = found.sweeps.get(plan[0], []) if len(plan) == 1 else []
        return replace(advice, curve=[_point(forecaster, change)[0] for change in curve])

    plans = [plan for plan in (*([c] for c in found.worthwhile), found.combination) if plan]
    pieces = [piece(plan) for plan in plans]
    gains = [1 - 1 / max(piece.unprofiled_speedup, 1) for piece in pieces]
    for_span = [replace(piece([change]), is_for_span=True) for change in found.for_span]
    ceilings = [_ceiling(forecaster, change) for change in found.ceilings]
    return Ranking(
        advice=[
            *(pieces[place] for place in in_order(plans, gains)),
            *sorted(for_span, key=lambda advice: advice.predicted_ns),
        ],
        not_advised=not_advised(sample, found),
        ceilings=sorted(ceilings, key=lambda ceiling: -ceiling.unprofiled_speedup),
        notes=notes,
    )


def _point(forecaster: Forecaster, change: Change) -> tuple[Point, int]:
    """Also return the time under the profiler, in the forecaster's scope."""
    unprofiled = forecaster.unprofiled.outcome([change])
    profiled = forecaster.outcome([change])
    point = Point(
        change=change.spelling,
        predicted_ns=profiled.traced_ns[SPAN],
        predicted_step_ns=profiled.traced_ns.get(STEP),
        unprofiled_ns=unprofiled.judged_ns,
    )
    return point, profiled.traced_ns[forecaster.scope]


def _ceiling(forecaster: Forecaster, change: Change) -> Ceiling:
    (point, profiled_ns), scope = _point(forecaster, change), forecaster.scope
    return Ceiling(
        **asdict(point),
        title=change.explain(forecaster.unprofiled.baseline).title,
        speedup=speedup_of(forecaster.baseline_ns[scope], profiled_ns),
        unprofiled_speedup=speedup_of(
            forecaster.unprofiled.baseline_ns[scope], point.unprofiled_ns
        ),
    )


def _explained(change: Change, timelines: Sequence[Timeline]) -> Explanation:
    """By the first of the timelines in which it has something to act on, or else by the last."""
    fitting = (one for one in timelines[:-1] if not change.obstacle(one.program))
    return change.explain(next(fitting, timelines[-1]))


def _kinds_by_gain(forecaster: Forecaster, forecast: Forecast) -> tuple[list[Timeline], str]:
    """The baseline as each kind of step sees it, the most helped first, and a sentence on that."""
    baseline, program = forecaster.baseline, forecaster.program
    if len(counts := program.steps.kind_counts) < 2:
        return [baseline], ""
    samples_factor = forecast.timeline.program.samples_factor
    per_sample = {scope: time.per_sample(samples_factor) for scope, time in forecast.times.items()}
    times = {kind: per_sample[STEP.of_kind(place)] for place, kind in enumerate(counts)}
    kinds = sorted(counts, key=lambda k: counts[k] * (times[k].predicted_ns - times[k].baseline_ns))
    before, after = (format_ns(time_ns) for time_ns in times[kinds[0]][:2])
    sentence = (
        f'It helps "{program.step_kind_name(kinds[0])}" most, where {before} becomes {after}, '
        f"and all kinds together by {format_ratio(per_sample[forecaster.scope].speedup)}. "
    )
    return [*map(baseline.of_kind, kinds), baseline], sentence


def _advice(
    forecaster: Forecaster, plan: list[Change], unprofiled: Forecast, notes: list[str]
) -> Advice:
    figures, timeline = estimate(forecaster, plan, forecaster.program.scope, unprofiled)
    notes.extend(note for note in timeline.program.notes if note not in notes)
    baselines, helped = _kinds_by_gain(forecaster.unprofiled, unprofiled)
    explanations = [_explained(change, baselines) for change in plan]
    places = dict.fromkeys(filter(None, (place_of(forecaster.program, e) for e in explanations)))
    *titles, last = [e.title[0].lower() + e.title[1:] for e in explanations]
    title = ", ".join([*titles, f"and {last}"]) if titles else last
    advice = Advice(
        change=spelt(plan),
        title=explanations[0].title[0] + title[1:],
        **figures,
        why=helped + " ".join(e.why for e in explanations),
        how=" ".join(e.how for e in explanations),
        requires=" ".join(change.requirement(forecaster.program) for change in plan),
        curve=[],
        _hows={change.spelling: e.how for change, e in zip(plan, explanations, strict=True)},
        where="; ".join(p for p in places if sum(p in other for other in places) == 1) or None,
    )
    return replace(advice, requires=f"{advice.requires} {advice.memory_sentence}".strip())
