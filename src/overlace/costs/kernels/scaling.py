"""Rescales a measured duration to other clocks, another device or another block size."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from overlace.costs.kernels.clocks import Clocks
from overlace.costs.kernels.completion import (
    unknown_share,
    with_estimated_counts,
    with_typical_counts,
)
from overlace.costs.kernels.counts import Launches
from overlace.costs.kernels.demands import combined_ns, demands_of, norm, occupancy_of
from overlace.costs.kernels.rates import Rates, rates_at
from overlace.hardware.device import Device
from overlace.trace.arrays import Floats

Setting = tuple[Device, Clocks | None]

_MAX_FIXED_SHARE = 0.8
_SPLITS = np.exp(np.linspace(-1.2, 1.2, 21))
# The usual error of the model's parts, as logarithms. Missing counts hide work, so they add both
# a bias and more spread to the uncertain part.
_CERTAIN_SPREAD, _UNCERTAIN_SPREAD = 0.04, 0.2
_UNCOUNTED_BIAS, _UNCOUNTED_SPREAD = 0.7, 1.0
_BLOCK_ERROR = 0.15  # Per unit of change in the logarithm of the block size.
# The share of a kernel's time that is assumed to follow the bandwidth, if it fills the device.
_MEMORY_WEIGHT = 0.5
_TENSOR_MEMORY_WEIGHT = 0.2  # For a kernel that is known to use the tensor cores.
_SATURATING_THREADS = 512  # This many threads on each SM use most of the bandwidth.
_ROOFLINE_ORDER = 3


class _Parts(NamedTuple):
    dram_ns: Floats
    certain_ns: Floats  # SM time at well-known rates: FP64, tensor cores and starting blocks.
    uncertain_ns: Floats  # The other resources, and latency.


class Rescaled(NamedTuple):
    likely_ns: Floats
    low_ns: Floats
    high_ns: Floats


def rescaled_ns(
    measured_ns: ArrayLike,
    launches: Launches,
    *,
    before: Setting,
    after: Setting,
    threads_per_block: ArrayLike | None = None,
    flops: Floats | None = None,
    bytes: Floats | None = None,
    precision: Sequence[str | None] | None = None,
) -> Rescaled:
    """`flops`, `bytes` and `precision` come from operators' shapes; NaN or None where unknown.

    A time is NaN where it needs a rate that one of the devices lacks.
    """
    measured = np.broadcast_to(np.asarray(measured_ns, dtype=np.float64), len(launches))
    old, new = rates_at(*before), rates_at(*after)
    resized = launches if threads_per_block is None else launches.with_block_size(threads_per_block)
    running_ns = np.maximum(measured - _fixed_ns(measured, old), 1e-3)

    ratios = np.ones((3, len(launches)))
    counted = launches.has_counts
    if counted.any():
        ratios[:, counted] = _counted_ratios(
            running_ns[counted], old, launches.take(counted), new, resized.take(counted)
        )
    if not counted.all():
        uncounted = _uncounted_ratios(running_ns, old, launches, new, flops, bytes, precision)
        if threads_per_block is not None:
            uncounted = uncounted * _typical_block_ratio(new, launches, threads_per_block)
        ratios = np.where(counted, ratios, uncounted)
    return around_launch_cost(measured, old, new, ratios, _log_error(old, new, launches, resized))


def _fixed_ns(measured_ns: Floats, rates: Rates) -> Floats:
    """The launch's fixed cost does not follow the clocks. A trace can show less than the usual one."""
    return np.minimum(rates.timing["launch_ns"], _MAX_FIXED_SHARE * measured_ns)


def around_launch_cost(
    measured_ns: Floats, old: Rates, new: Rates, ratios: Floats, error: Floats | float
) -> Rescaled:
    """Apply the likely, low and high ratio to all but the fixed cost, and widen the interval."""
    fixed_ns = _fixed_ns(measured_ns, old)
    fixed_ratio = new.timing["launch_ns"] / old.timing["launch_ns"]
    likely_ns, low_ns, high_ns = fixed_ns * fixed_ratio + (measured_ns - fixed_ns) * ratios
    return Rescaled(likely_ns, low_ns * np.exp(-error), high_ns * np.exp(error))


def _typical_block_ratio(rates: Rates, launches: Launches, threads_per_block: ArrayLike) -> Floats:
    work = with_estimated_counts(with_typical_counts(launches), rates.device.limits.warp_size)
    old_ns, new_ns = (
        combined_ns(rates, demands_of(rates, shape, occupancy_of(rates, shape)))
        for shape in (work, work.with_block_size(threads_per_block))
    )
    return np.where(launches.threads_per_block > 0, new_ns / old_ns, 1)


def _counted_ratios(
    running_ns: Floats, old: Rates, launches: Launches, new: Rates, resized: Launches
) -> Floats:
    """The likely, low and high ratio of the new time to the old.

    The model never matches a measured time exactly, and the new time depends on which part it got
    wrong. So try many ways to split the difference between the certain and the uncertain part,
    and weight each by the likelihood of the errors that it implies.
    """
    work = with_estimated_counts(launches, old.device.limits.warp_size)
    moved = _with_other_cache(with_estimated_counts(resized, new.device.limits.warp_size), old, new)
    old_parts, new_parts = _parts(old, work), _parts(new, moved)
    unknown = unknown_share(launches)[:, None]
    measured_ns = running_ns[:, None]

    order = old.timing["dram_overlap"]
    certain_share = np.minimum(_combined_parts_ns(old, old_parts, 0) / measured_ns, 1)
    needed_ns = measured_ns * (1 - certain_share**order) ** (1 / order)
    centre = (
        np.maximum(needed_ns, np.minimum(old_parts.uncertain_ns, measured_ns))
        / old_parts.uncertain_ns
    )
    factors = centre * _SPLITS
    old_ns = _combined_parts_ns(old, old_parts, factors)
    certain_error = np.log(measured_ns / old_ns)
    uncertain_error = certain_error + np.log(factors) - _UNCOUNTED_BIAS * unknown
    weights = _likelihood(certain_error / _CERTAIN_SPREAD) * _likelihood(
        uncertain_error / (_UNCERTAIN_SPREAD + _UNCOUNTED_SPREAD * unknown)
    )
    weights /= weights.sum(axis=1, keepdims=True)
    log_ratios = np.log(_combined_parts_ns(new, new_parts, factors) / old_ns)
    mean = (weights * log_ratios).sum(axis=1)
    spread = np.sqrt((weights * (log_ratios - mean[:, None]) ** 2).sum(axis=1))
    return np.exp([mean, mean - spread, mean + spread])


def _likelihood(error: Floats) -> Floats:
    """Student's t with seven degrees of freedom: counts are now and then far off."""
    return 1 / np.square(np.square(1 + error * error / 7))


def _parts(rates: Rates, work: Launches) -> _Parts:
    demands = demands_of(rates, work, occupancy_of(rates, work))
    busy_ns, order = dict(demands.busy_ns), rates.timing["sm_overlap"]
    dram_ns = busy_ns.pop("dram")
    certain_ns = norm(order, busy_ns.pop("fp64"), busy_ns.pop("tensor"), demands.dispatch_ns)
    uncertain_ns = norm(order, *busy_ns.values(), demands.latency_ns)
    return _Parts(dram_ns[:, None], certain_ns[:, None], uncertain_ns[:, None])


def _combined_parts_ns(rates: Rates, parts: _Parts, uncertain_factors: Floats | float) -> Floats:
    sm_ns = norm(
        rates.timing["sm_overlap"], parts.certain_ns, parts.uncertain_ns * uncertain_factors
    )
    return norm(rates.timing["dram_overlap"], sm_ns, parts.dram_ns)


def cache_ratio(dram_bytes: Floats, old: Rates, new: Rates) -> Floats:
    """A larger L2 absorbs more DRAM traffic, and the largest share of a small kernel's."""
    old_bytes, new_bytes = (r.timing["l2_kept_share"] * r.l2_bytes for r in (old, new))
    if np.isnan(old_bytes + new_bytes):
        return np.ones_like(dram_bytes)
    return np.sqrt((dram_bytes + old_bytes) / (dram_bytes + new_bytes))


def _with_other_cache(work: Launches, old: Rates, new: Rates) -> Launches:
    factor = cache_ratio(work.dram_bytes, old, new)
    return replace(
        work, dram_bytes=work.dram_bytes * factor, dram_write_bytes=work.dram_write_bytes * factor
    )


def _log_error(old: Rates, new: Rates, launches: Launches, resized: Launches) -> Floats:
    """The logarithm of the factor by which the interval is widened on each side."""
    block_change = np.log(np.maximum(resized.threads_per_block, 1)) - np.log(
        np.maximum(launches.threads_per_block, 1)
    )
    return np.hypot(setting_error(old, new), _BLOCK_ERROR * block_change)


def setting_error(old: Rates, new: Rates) -> float:
    """The usual error, as a logarithm, of a move to other clocks or another device."""
    if old.device != new.device:
        return (old.timing["device_error"] + new.timing["device_error"]) / 2
    speeds = (new.core_speed / old.core_speed, new.memory_speed / old.memory_speed)
    return old.timing["clock_error"] * float(np.abs(np.log(speeds)).max())


def _uncounted_ratios(
    running_ns: Floats,
    old: Rates,
    launches: Launches,
    new: Rates,
    flops: Floats | None,
    moved_bytes: Floats | None,
    precision: Sequence[str | None] | None,
) -> Floats:
    """The likely, low and high ratio for kernels without counts: a blend of compute and bandwidth."""
    precisions = np.array(
        [kind or "fp32" for kind in ([None] * len(launches) if precision is None else precision)]
    )
    names, kind_of_row = np.unique(precisions, return_inverse=True)
    old_flops, new_flops = (
        np.array([rates.flops_per_ns(str(name)) for name in names])[kind_of_row]
        for rates in (old, new)
    )
    (old_sms, old_saturation), (new_sms, new_saturation) = (
        _usable_shares(old, launches),
        _usable_shares(new, launches),
    )
    compute_ratio, bandwidth_ratio = old_flops / new_flops, old.bytes_per_ns / new.bytes_per_ns
    if old.device == new.device:  # Then a rate that is unknown cancels out.
        compute_ratio = np.full_like(old_flops, old.core_speed / new.core_speed)
        bandwidth_ratio = np.nan_to_num(bandwidth_ratio, nan=old.memory_speed / new.memory_speed)
    compute = compute_ratio * old_sms / new_sms
    bandwidth = bandwidth_ratio * old_saturation / new_saturation
    is_fp32 = precisions == "fp32"
    on_sm = np.where(is_fp32, issue_ratio(old, new, launches), compute)
    weight = np.where(is_fp32, _MEMORY_WEIGHT, _TENSOR_MEMORY_WEIGHT) * old_saturation
    likely = weight * bandwidth + (1 - weight) * on_sm
    extremes = np.array([compute, bandwidth, on_sm])

    # An operator's shapes explain a part of the time. The rest is as uncertain as before.
    compute_ns = np.nan_to_num((0.0 if flops is None else flops) / old_flops)
    memory_ns = np.nan_to_num((0.0 if moved_bytes is None else moved_bytes) / old.bytes_per_ns)
    memory_ns = memory_ns + np.zeros(len(launches))
    roofline_ns = norm(_ROOFLINE_ORDER, compute_ns, memory_ns)
    by_shapes = norm(_ROOFLINE_ORDER, compute_ns * compute, memory_ns * bandwidth) / roofline_ns
    # The nearer a kernel runs to its roofline, the more its time follows the roofline.
    roofline_weight = np.sqrt(np.minimum(roofline_ns / running_ns, 1)) * (
        compute_ns + memory_ns > 0
    )
    return roofline_weight * by_shapes + (1 - roofline_weight) * np.array(
        [likely, extremes.min(axis=0), extremes.max(axis=0)]
    )


def issue_ratio(old: Rates, new: Rates, launches: Launches) -> Floats:
    """Most code is bound by an SM's instructions and latencies, and not by its FP32 lanes."""
    if old.device == new.device:  # Then an unknown SM count cancels out.
        return np.full(len(launches), old.core_speed / new.core_speed)
    before, after = (
        r.cycles_per_ns * r.sms * _usable_shares(r, launches)[0] * np.sqrt(_issue_width(r))
        for r in (old, new)
    )
    return before / after


def _issue_width(rates: Rates) -> float:
    return rates.timing["instructions_per_cycle"] * rates.device.limits.warp_size


def _usable_shares(rates: Rates, launches: Launches) -> tuple[Floats, Floats]:
    """The shares of the device's SMs and of its bandwidth that each launch is large enough to use."""
    limits = rates.device.limits
    shapes = with_estimated_counts(launches, limits.warp_size)
    fit = occupancy_of(rates, shapes)
    resident = np.minimum(shapes.blocks / rates.sms, np.maximum(fit.blocks_per_sm, 1))
    load = resident * shapes.threads_per_block / _SATURATING_THREADS
    saturation = load / norm(_ROOFLINE_ORDER, load, np.ones_like(load))
    return np.minimum(np.minimum(shapes.blocks / rates.sms, 1), 2 * saturation), saturation
