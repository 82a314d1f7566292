"""Tries the changes that apply, alone and combined, to find those that are worth making."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

from overlace.advice.estimate import judged_time
from overlace.advice.forecast import Forecast, Forecaster, Outcome
from overlace.advice.ordering import are_compatible
from overlace.analysis.memory import outgrows
from overlace.changes.base import Change
from overlace.changes.spelling import known_changes
from overlace.program.timeline import Timeline

LEAST_GAIN = 0.03
# Such a gain justifies one more change in a combination. It is advised even where the interval
# includes no gain.
_LARGE_GAIN = 0.10
# A simpler form of a change may cost these shares of the best form's gain and of its time.
_FORGONE_GAIN, _FORGONE_TIME = 0.10, 0.15
# The rest of a GPU's memory goes to the context, to libraries and to the allocator's fragments.
_USABLE_MEMORY = 0.9
_ABOUT_AS_LONG = 1.25


@dataclass(frozen=True, slots=True, kw_only=True)
class Findings:
    """All are for a run without the profiler."""

    least_gain: float
    obstacles: dict[Change, str] = field(default_factory=dict)
    unrepaid: dict[Change, str] = field(default_factory=dict)  # The work does not repeat.
    tried: dict[Change, Outcome] = field(default_factory=dict)
    sweeps: dict[Change, list[Change]] = field(default_factory=dict)  # By the form that was chosen.
    worthwhile: dict[Change, Forecast] = field(default_factory=dict)
    for_span: dict[Change, Forecast] = field(default_factory=dict)  # They leave the steps alone.
    ceilings: list[Change] = field(default_factory=list)
    combination: list[Change] = field(default_factory=list)


def search(forecaster: Forecaster, straggler: int | None) -> Findings:
    found = Findings(least_gain=max(LEAST_GAIN, 2 * forecaster.replay_error))
    for kind in known_changes().values():
        candidates = kind.candidates(forecaster.program)
        if straggler is not None:
            candidates += kind.straggler_candidates(straggler)
        if kind.is_swept and candidates:
            chosen = _simplest_near_best(forecaster, candidates)
            found.sweeps[chosen], candidates = candidates, [chosen]
        for change in candidates:
            _try(forecaster, change, found)
    found = replace(found, combination=_best_combination(forecaster, found))
    _keep_one_batch(forecaster, found)
    return found


def _keep_one_batch(forecaster: Forecaster, found: Findings) -> None:
    """Another batch changes what is computed, so ask for a smaller one before outranking the rest."""
    times_ns = {change: found.tried[change].per_sample_ns for change in found.worthwhile}
    batches = sorted(
        (c for c in times_ns if found.tried[c].samples_factor != 1), key=times_ns.__getitem__
    )
    if not batches:
        return
    others_ns = [time_ns for change, time_ns in times_ns.items() if change not in batches]
    if found.combination:
        others_ns.append(forecaster.outcome(found.combination).judged_ns)
    kept = next((c for c in batches if times_ns[c] > min(others_ns, default=0)), batches[-1])
    if times_ns[kept] < min(others_ns, default=0) < _ABOUT_AS_LONG * times_ns[kept]:
        found.obstacles[kept] = "the advice gains about as much with the same batch"
    for change in batches:
        if change != kept or change in found.obstacles:
            del found.worthwhile[change], found.tried[change]


def _try(forecaster: Forecaster, change: Change, found: Findings) -> None:
    program = forecaster.program
    if why := change.obstacle(program) or change.objection(program):
        found.obstacles[change] = why
        return
    runs_once = not len(program.steps) and program.is_whole_run
    if runs_once and (why := change.missing_repetition(program)):
        found.unrepaid[change] = why
        return
    timeline = forecaster.likely([change])
    outcome = forecaster.outcome([change], timeline)
    # Only a large gain is worth another batch.
    least_gain = found.least_gain if outcome.samples_factor == 1 else _LARGE_GAIN
    gains = outcome.per_sample_ns < (1 - least_gain) * forecaster.baseline_ns[forecaster.scope]
    if change.is_ceiling:
        found.ceilings.extend([change] if gains else [])
        return
    found.tried[change] = outcome
    if not fits(forecaster, outcome):
        return
    if gains and _is_worthwhile(forecaster, forecast := forecaster.forecast([change], timeline)):
        found.worthwhile[change] = forecast
    elif not gains and _shortens_the_run(forecaster, timeline):
        found.for_span[change] = forecaster.forecast([change], timeline)


def fits(forecaster: Forecaster, outcome: Outcome) -> bool:
    return not outgrows(forecaster.memory, outcome.memory, _USABLE_MEMORY)


def _shortens_the_run(forecaster: Forecaster, timeline: Timeline) -> bool:
    """Where a trace holds the whole run, what comes before and after its loop matters too."""
    baseline = forecaster.baseline
    saved_ns = min(
        baseline.span_ns - timeline.span_ns, baseline.extent_ns[1] - timeline.extent_ns[1]
    )
    return saved_ns > _LARGE_GAIN * baseline.span_ns and forecaster.program.is_whole_run


def _is_worthwhile(forecaster: Forecaster, forecast: Forecast) -> bool:
    samples_factor = forecast.timeline.program.samples_factor
    time = judged_time(forecaster, forecast, forecaster.scope).per_sample(samples_factor)
    worst_ns = time.high_ns - forecast.side_effects_ns / samples_factor
    if samples_factor != 1:  # Training must be tuned again, so every scenario must gain much.
        return worst_ns < (1 - _LARGE_GAIN) * time.baseline_ns
    is_large = time.predicted_ns < (1 - _LARGE_GAIN) * time.baseline_ns
    # The trace itself shows waits for pages, so removing them is no error of the model.
    before, after = forecaster.program.ops, forecast.timeline.program.ops
    is_large |= bool(2 * after.page_wait_ns.sum() < before.page_wait_ns.sum())
    # A small gain is advised if every scenario has it.
    is_sure = worst_ns < time.baseline_ns
    return (is_large and forecaster.is_well_explained) or is_sure


def _simplest_near_best(forecaster: Forecaster, candidates: Sequence[Change]) -> Change:
    """Candidates come simplest first."""
    times_ns = [forecaster.outcome([change]).judged_ns for change in candidates]
    best_ns, baseline_ns = min(times_ns), forecaster.baseline_ns[forecaster.scope]
    forgone_ns = min(_FORGONE_GAIN * (baseline_ns - best_ns), _FORGONE_TIME * best_ns)
    near_best_ns = best_ns + max(LEAST_GAIN * best_ns, forgone_ns)
    return next(c for c, ns in zip(candidates, times_ns, strict=True) if ns <= near_best_ns)


def _in_turn(changes: Sequence[Change]) -> list[Change]:
    return sorted(changes, key=lambda change: change.turn)


def _best_combination(forecaster: Forecaster, found: Findings) -> list[Change]:
    """Add changes to the best one while each pays. Two that gain nothing alone may pay together."""
    scope, tried = forecaster.scope, found.tried
    # Another batch is a decision of its own, which no combination may hide.
    usable = [c for c, one in tried.items() if one.samples_factor == 1 and fits(forecaster, one)]
    by_gain = sorted(usable, key=lambda change: tried[change].judged_ns)
    plan, best_ns = [], forecaster.baseline_ns[scope]
    if any(change in usable for change in found.worthwhile):
        plan, best_ns = by_gain[:1], tried[by_gain[0]].judged_ns
        additions = [[change] for change in by_gain[1:]]
    else:
        additions = [[a, b] for a, b in combinations(_in_turn(by_gain), 2) if a.enables_others]
    # A change may pay only once a later one has moved the bottleneck. Outcomes are remembered, so
    # the second round costs nothing where the plan has not grown since.
    for addition in additions * 2:
        trial = _in_turn([*plan, *addition])
        if not are_compatible(trial):
            continue
        outcome = forecaster.outcome(trial)
        if outcome.judged_ns < (1 - _LARGE_GAIN) * best_ns and fits(forecaster, outcome):
            plan, best_ns = trial, outcome.judged_ns
    return plan if len(plan) > 1 else []
