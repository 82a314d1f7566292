"""Tries the changes that apply, alone and combined, and ranks them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

from overlace.advice.forecast import Forecast, Forecaster
from overlace.advice.places import place_of
from overlace.program.changes.base import Change
from overlace.program.changes.rank import RankSpeed
from overlace.program.changes.spelling import known_changes, spelt
from overlace.program.timeline import Timeline
from overlace.units import format_share

_LEAST_GAIN = 0.03
# Worth a second change, and worth trying even if the range reaches back to no gain.
_LARGE_GAIN = 0.10
_IN_OPENCL = {
    r", or (let torch.compile|use cudaMallocAsync|in PyTorch).*?\.(?= [A-Z]|$)": ".",
    r" In PyTorch, .*?\.(?= [A-Z]|$)": "",
    "cudaMemcpyAsync": "a non-blocking transfer",
    "cudaMallocHost": "CL_MEM_ALLOC_HOST_PTR",
    r"\bstream": "queue",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Point:
    change: str
    predicted_ns: int
    predicted_step_ns: int | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Advice:
    change: str
    title: str
    predicted_ns: int
    low_ns: int
    high_ns: int
    predicted_step_ns: int | None
    low_step_ns: int | None
    high_step_ns: int | None
    speedup: float  # Of the step, or of the span where there are no steps.
    why: str
    how: str
    requires: str
    where: str | None
    curve: list[Point]  # For a change with a count: what the other counts give.


@dataclass(frozen=True, slots=True, kw_only=True)
class NotAdvised:
    change: str
    why: str
    speedup: float | None = None  # None where something blocks it.


@dataclass(frozen=True, slots=True, kw_only=True)
class Ceiling:
    change: str
    title: str
    predicted_ns: int
    predicted_step_ns: int | None
    speedup: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Ranking:
    advice: list[Advice] = field(default_factory=list)
    not_advised: list[NotAdvised] = field(default_factory=list)
    ceilings: list[Ceiling] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def rank(forecaster: Forecaster, straggler: int | None) -> Ranking:
    program, baseline_ns = forecaster.program, forecaster.baseline.measure_ns
    least_gain = max(_LEAST_GAIN, 2 * forecaster.replay_error)
    ranking, tried = Ranking(), {}
    curves: dict[Change, list[Point]] = {}
    for kind in known_changes().values():
        candidates = kind.candidates(program)
        if kind is RankSpeed and straggler is not None:
            candidates = [RankSpeed(straggler, 2)]
        if kind.is_swept and candidates:
            chosen, curve = _swept(forecaster, candidates)
            candidates, curves[chosen] = [chosen], curve
        for change in candidates:
            if obstacle := change.obstacle(program):
                if not change.is_ceiling:
                    ranking.not_advised.append(NotAdvised(change=change.spelling, why=obstacle))
                continue
            timeline = forecaster.likely([change])
            if not change.is_ceiling:
                tried[change] = timeline.measure_ns
            elif timeline.measure_ns < (1 - least_gain) * baseline_ns:
                ranking.ceilings.append(_ceiling(forecaster, change, timeline))
    ranking.ceilings.sort(key=lambda ceiling: -ceiling.speedup)

    worthwhile = []
    for change in (c for c in tried if tried[c] < (1 - least_gain) * baseline_ns):
        forecast = forecaster.forecast([change])
        is_large = tried[change] < (1 - _LARGE_GAIN) * baseline_ns and forecaster.is_well_explained
        if is_large or (forecast.step or forecast.span).high_ns < baseline_ns:
            worthwhile.append(change)
            advice = _advice(forecaster, [change], forecast, ranking.notes)
            ranking.advice.append(replace(advice, curve=curves.get(change, [])))
    if combination := _best_combination(forecaster, tried, worthwhile):
        forecast = forecaster.forecast(combination)
        ranking.advice.append(_advice(forecaster, combination, forecast, ranking.notes))
    ranking.advice.sort(key=lambda advice: -advice.speedup)
    for change, time_ns in tried.items():
        if change not in worthwhile:
            why = _small_gain(baseline_ns, time_ns, least_gain)
            if change in combination:
                why = "it pays only in the combination advised"
            speedup = _speedup(baseline_ns, time_ns)
            ranking.not_advised.append(NotAdvised(change=change.spelling, why=why, speedup=speedup))
    return ranking


def _swept(forecaster: Forecaster, candidates: Sequence[Change]) -> tuple[Change, list[Point]]:
    """Take the first, and so simplest, candidate that comes near the best."""
    points = []
    for change in candidates:
        timeline = forecaster.likely([change])
        points.append(
            Point(
                change=change.spelling,
                predicted_ns=timeline.span_ns,
                predicted_step_ns=timeline.step_ns,
            )
        )
    times_ns = [point.predicted_step_ns or point.predicted_ns for point in points]
    near_best = (
        c
        for c, ns in zip(candidates, times_ns, strict=True)
        if ns <= (1 + _LEAST_GAIN) * min(times_ns)
    )
    return next(near_best), points


def _speedup(before_ns: int, after_ns: int) -> float:
    return round(max(before_ns, 1) / max(after_ns, 1), 3)


def _small_gain(baseline_ns: int, time_ns: int, least_gain: float) -> str:
    share = format_share(abs(baseline_ns - time_ns), baseline_ns)
    if time_ns > baseline_ns * (1 + least_gain):
        return f"it loses {share}"
    if time_ns >= 0.999 * baseline_ns:
        return "it gains nothing"
    return f"it gains {share}, which is within the error"


def _staged(changes: Sequence[Change]) -> list[Change]:
    return sorted(changes, key=lambda change: change.stage)


def _best_combination(
    forecaster: Forecaster, tried: dict[Change, int], worthwhile: list[Change]
) -> list[Change]:
    """Add changes to the best one while each pays. Two that gain nothing alone may pay together."""
    by_gain = sorted(tried, key=tried.__getitem__)
    plan, best_ns = [], forecaster.baseline.measure_ns
    if worthwhile:
        plan, best_ns = by_gain[:1], tried[by_gain[0]]
        additions = [[change] for change in by_gain[1:]]
    else:
        additions = [[a, b] for a, b in combinations(_staged(by_gain), 2) if a.stage == 0]
    for addition in additions:
        if any(change in plan for change in addition):
            continue
        trial = _staged([*plan, *addition])
        time_ns = forecaster.likely(trial).measure_ns
        if time_ns < (1 - _LARGE_GAIN) * best_ns:
            plan, best_ns = trial, time_ns
    return plan if len(plan) > 1 else []


def _advice(
    forecaster: Forecaster, plan: list[Change], forecast: Forecast, notes: list[str]
) -> Advice:
    notes.extend(note for note in forecast.timeline.program.notes if note not in notes)
    explanations = [change.explain(forecaster.baseline) for change in plan]
    places = dict.fromkeys(filter(None, (place_of(forecaster.program, e) for e in explanations)))
    titles = [e.title for e in explanations]
    span, step = forecast.span, forecast.step
    return Advice(
        change=spelt(plan),
        title=", and ".join([titles[0], *(t[0].lower() + t[1:] for t in titles[1:])]),
        predicted_ns=span.predicted_ns,
        low_ns=span.low_ns,
        high_ns=span.high_ns,
        predicted_step_ns=step.predicted_ns if step else None,
        low_step_ns=step.low_ns if step else None,
        high_step_ns=step.high_ns if step else None,
        speedup=_speedup((step or span).baseline_ns, (step or span).predicted_ns),
        why=" ".join(e.why for e in explanations),
        how=_in_vendors_words(forecaster, " ".join(e.how for e in explanations)),
        requires=" ".join(change.requires for change in plan),
        curve=[],
        where="; ".join(places) or None,
    )


def _in_vendors_words(forecaster: Forecaster, text: str) -> str:
    if forecaster.program.uses_opencl:
        for cudas, opencls in _IN_OPENCL.items():
            text = re.sub(cudas, opencls, text)
    return re.sub(r"\bcuda(?=[A-Z])", "hip", text) if forecaster.program.uses_hip else text


def _ceiling(forecaster: Forecaster, change: Change, timeline: Timeline) -> Ceiling:
    return Ceiling(
        change=change.spelling,
        title=change.explain(forecaster.baseline).title,
        predicted_ns=timeline.span_ns,
        predicted_step_ns=timeline.step_ns,
        speedup=_speedup(forecaster.baseline.measure_ns, timeline.measure_ns),
    )
