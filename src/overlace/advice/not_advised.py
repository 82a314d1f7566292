"""Says why each change that was looked at is not advised."""

from dataclasses import dataclass, replace
from typing import Literal

from overlace.advice.forecast import Forecaster, Outcome, speedup_of
from overlace.advice.search import Findings, fits
from overlace.changes.base import Change
from overlace.units import format_ratio, format_share

Reason = Literal[
    "obstacle",
    "memory",
    "no_repetition",
    "profiler_cost",
    "loss",
    "no_gain",
    "within_error",
    "only_combined",
]


@dataclass(frozen=True, slots=True, kw_only=True)
class NotAdvised:
    change: str
    reason: Reason
    why: str
    speedup: float | None = None  # None where it was not simulated.
    unprofiled_speedup: float | None = None


def not_advised(forecaster: Forecaster, found: Findings) -> list[NotAdvised]:
    untried: dict[Reason, dict[Change, str]] = {
        "obstacle": found.obstacles,
        "no_repetition": found.unrepaid,
    }
    entries = [
        NotAdvised(change=change.spelling, reason=reason, why=why)
        for reason, whys in untried.items()
        for change, why in whys.items()
        if not change.is_ceiling
    ]
    for change, outcome in found.tried.items():
        if change not in found.worthwhile and change not in found.for_span:
            entry = _simulated(forecaster, change, outcome, found.least_gain)
            if change in found.combination:
                entry = replace(entry, reason="only_combined", why="it gains only when combined")
            entries.append(entry)
    return entries


def _simulated(
    forecaster: Forecaster, change: Change, unprofiled: Outcome, least_gain: float
) -> NotAdvised:
    scope = forecaster.scope
    baseline_ns = forecaster.unprofiled.baseline_ns[scope]
    unprofiled_ns = round(unprofiled.per_sample_ns)
    profiled = forecaster.outcome([change])
    profiled_ns = round(profiled.traced_ns[scope] / unprofiled.samples_factor)
    speedup = speedup_of(forecaster.baseline_ns[scope], profiled_ns)
    unprofiled_speedup = speedup_of(baseline_ns, unprofiled_ns)
    share = format_share(abs(baseline_ns - unprofiled_ns), baseline_ns)
    reason: Reason
    if unprofiled.memory and not fits(forecaster.unprofiled, unprofiled):
        reason, why = "memory", f"its peak memory would be {unprofiled.memory.peak_words}"
    elif unprofiled_speedup < (1 - least_gain) * speedup and speedup > 1 + least_gain:
        reason, why = (
            "profiler_cost",
            f"its {format_ratio(speedup)} is only the profiler's overhead",
        )
    elif unprofiled_ns > baseline_ns * (1 + least_gain):
        reason, why = "loss", f"it loses {share}"
    elif unprofiled_ns >= 0.999 * baseline_ns:
        reason, why = "no_gain", "it gains nothing"
    elif unprofiled.samples_factor != 1:
        reason, why = "within_error", f"its {share} per sample is too small or unsure"
    else:
        reason, why = "within_error", f"it gains {share}, which is within the error"
    return NotAdvised(
        change=change.spelling,
        reason=reason,
        why=why,
        speedup=speedup,
        unprofiled_speedup=unprofiled_speedup,
    )
