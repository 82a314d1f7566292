"""How large a difference between two runs chance alone would give."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

Floats = NDArray[np.float64]

_FALSE_ALARMS = 0.05
_MEDIAN_COST = math.sqrt(math.pi / 2)  # A median's standard error over a mean's.
_ENOUGH_TO_CLIP = 5
_CLIP_AT = 6  # Median absolute deviations, which is 4 standard deviations of normal times.


@dataclass(frozen=True, slots=True)
class Scatter:
    """The standard errors of some estimates, and how many independent steps they rest on."""

    error_ns: Floats
    step_count: float


def step_scatter(times_ns: Sequence[int], *, of_median: bool) -> Scatter | None:
    if len(times_ns) < 2:
        return None
    times = _clipped(times_ns) if of_median else np.array(times_ns, dtype=np.float64)
    count = independent_count(times)
    error_ns = times.std(ddof=1) / math.sqrt(count) * (_MEDIAN_COST if of_median else 1)
    return Scatter(np.array([error_ns]), count)


def independent_count(times: Floats) -> float:
    """Steps that drift together, as a GPU warms, say less than as many independent ones."""
    centred = times - times.mean()
    if not centred.any():
        return len(times)
    likeness = max(float(centred[1:] @ centred[:-1] / (centred @ centred)), 0)
    return max(len(times) * (1 - likeness) / (1 + likeness), min(len(times), 3))


def _clipped(times_ns: Sequence[int]) -> Floats:
    """One stalled step does not move a median, so it must not hide a change of the median."""
    times = np.array(times_ns, dtype=np.float64)
    if len(times) < _ENOUGH_TO_CLIP:
        return times
    median = np.median(times)
    reach = _CLIP_AT * np.median(np.abs(times - median))
    return np.clip(times, median - reach, median + reach)


def noise_ns(before: Scatter, after: Scatter) -> Floats:
    """Welch's 95% margin for each difference. Many differences share the 5% between them."""
    variance = before.error_ns**2 + after.error_ns**2
    doubt = sum(side.error_ns**4 / (side.step_count - 1) for side in (before, after))
    freedom = np.divide(variance**2, doubt, out=np.ones_like(variance), where=variance > 0)
    chance = _FALSE_ALARMS / max(len(variance), 1)
    return np.asarray(stdtrit(freedom, 1 - chance / 2) * np.sqrt(variance), dtype=np.float64)
