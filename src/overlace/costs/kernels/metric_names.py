"""Turns a profiler's metrics into our counts."""

import re
from collections.abc import Mapping

import numpy as np

from overlace.costs.kernels.counts import COUNTS, Launches
from overlace.costs.kernels.metric_table import (
    OPCODE_METRICS,
    OPTIONAL,
    QUOTIENTS,
    REFINING,
    SOURCES,
    Sum,
)
from overlace.trace.arrays import Floats

_KNOWN = {name for sums in SOURCES.values() for weights in sums for name in weights} | {
    name for pair in QUOTIENTS.values() for name in pair
}


def _canonical(name: str) -> str:
    """A sum over SMs equals the sum over their partitions."""
    return re.sub(r"^sm__", "smsp__", name.strip())


def is_count(metric: str) -> bool:
    return _canonical(metric) in _KNOWN


def counts_from_metrics(metrics: Mapping[str, Floats]) -> tuple[dict[str, Floats], list[str]]:
    """Return the counts that the metrics give, for `Launches.of`, and the names that were ignored.

    Values are in base units, and NaN in the rows that lack them.
    """
    known = {
        _canonical(name): np.asarray(values, dtype=np.float64)
        for name, values in metrics.items()
        if is_count(name)
    }
    known |= _opcodes_that_never_ran(metrics)
    counts = {}
    for count, sums in SOURCES.items():
        complete = [_sum(known, weights) for weights in sums if weights.keys() <= known.keys()]
        # A part of a sum, such as the reads without the writes, is better than nothing.
        partial = [
            _partial_sum(known, weights)
            for weights in sums
            if weights.keys() & known.keys() and min(weights.values()) > 0
        ]
        if candidates := complete + _quotient(known, count) + partial:
            counts[count] = candidates[0]
            for values in candidates[1:]:
                counts[count] = np.where(np.isnan(counts[count]), values, counts[count])
    if (share := counts.get("active_lane_share")) is not None:
        counts["active_lane_share"] = np.where(share > 1.001, share / 100, share)  # Percent.
    return counts, [name for name in metrics if not is_count(name)]


def _opcodes_that_never_ran(metrics: Mapping[str, Floats]) -> dict[str, Floats]:
    """A launch that lists its opcodes, which always include EXIT, ran none of the others."""
    filled = {}
    for metric in OPCODE_METRICS:
        if (exits := metrics.get(f"{metric}.EXIT")) is not None:
            for name in (name for name in _KNOWN if name.startswith(f"{metric}.")):
                filled[name] = np.nan_to_num(metrics.get(name, 0.0)) + 0 * exits
    return filled


def _sum(known: Mapping[str, Floats], weights: Sum) -> Floats:
    return np.sum([known[name] * weight for name, weight in weights.items()], axis=0)


def _partial_sum(known: Mapping[str, Floats], weights: Sum) -> Floats:
    terms = np.array([known[name] * weight for name, weight in weights.items() if name in known])
    return np.where(np.isnan(terms).all(axis=0), np.nan, np.nansum(terms, axis=0))


def _quotient(known: Mapping[str, Floats], count: str) -> list[Floats]:
    if count not in QUOTIENTS or not known.keys() >= set(QUOTIENTS[count]):
        return []
    first, second = (known[name] for name in QUOTIENTS[count])
    return [first / np.where(second == 0, np.inf, second)]


def missing_counts(launches: Launches) -> list[str]:
    """The counts that the model wants, and that some launch lacks."""
    wanted = (count for count in COUNTS if count not in OPTIONAL + REFINING)
    return [count for count in wanted if np.isnan(getattr(launches, count)).any()]
