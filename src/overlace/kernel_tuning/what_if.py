"""Scales measured times to another clock, GPU or block, and checks the model against them."""

import math

import numpy as np
import polars as pl

from overlace.costs.kernels.block_size import block_time_ratio, least_time_ratio
from overlace.costs.kernels.clocks import Clocks
from overlace.costs.kernels.demands import RESOURCES
from overlace.costs.kernels.model import KernelPredictions
from overlace.costs.kernels.scaling import Rescaled, rescaled_ns
from overlace.costs.kernels.throughputs import Throughputs, least_ns, rescaled_by_throughputs
from overlace.kernel_tuning.inputs import KernelInputs
from overlace.trace.arrays import Flags, Floats

_SAME_SHARE = 0.25  # How far a modelled utilisation may be from the measured one.
_ROUNDING = 0.02


def throughputs_of(measured: pl.DataFrame) -> Throughputs:
    def share(*names: str) -> Floats:
        return np.fmax.reduce([_measured_share(measured, name) for name in names])

    # "memory" is the busiest of DRAM and the caches.
    in_caches = np.where(share("memory") > share("dram") + _ROUNDING, share("memory"), np.nan)
    return Throughputs(
        dram=share("dram"),
        caches=np.fmax(share("l1", "l2", "shared"), in_caches),
        sm=share("compute", "issue", "fp32", "special"),
        fp64=share("fp64"),
        tensor=share("tensor"),
        atomics=share("atomics"),
    )


def _measured_share(measured: pl.DataFrame, name: str) -> Floats:
    if "throughputs" not in measured.columns:
        return np.full(measured.height, np.nan)
    return measured["throughputs"].struct.field(name).cast(pl.Float64).to_numpy().clip(0, 1)


def agreement(model: KernelPredictions, measured_ns: Floats, measured: pl.DataFrame) -> Flags:
    """Whether the time is in the model's interval, and each utilisation near the measured one."""
    agrees = (model.low_ns <= measured_ns) & (measured_ns <= model.high_ns)
    for resource, modelled in zip(RESOURCES, model.utilisation.T, strict=True):
        excess = modelled - _measured_share(measured, resource)
        # A cache's measured throughput is that of its busiest part, of which the model knows one.
        agrees &= ~((excess if resource in ("l1", "l2") else abs(excess)) > _SAME_SHARE)
    return agrees


def moved_times(
    inputs: KernelInputs, clocks: Clocks | None, used: Throughputs, trusts_counts: Flags
) -> tuple[Rescaled, Floats]:
    """The measured times on `inputs.device` at `clocks`, and the busiest unit's share of them."""
    measured_ns, launches = inputs.measured_ns, inputs.launches
    before, after = inputs.setting, (inputs.device, clocks)
    if before == after:
        return Rescaled(measured_ns, measured_ns, measured_ns), used.busiest
    times = np.array(rescaled_ns(measured_ns, launches, before=before, after=after))
    by_throughputs = np.array(
        rescaled_by_throughputs(measured_ns, launches, used, before=before, after=after)
    )
    is_better = np.isfinite(by_throughputs[0]) & ~(trusts_counts & np.isfinite(times[0]))
    floor_ns = least_ns(measured_ns, used, before=before, after=after)
    times = np.maximum(np.where(is_better, by_throughputs, times), np.nan_to_num(floor_ns))
    return Rescaled(*times), floor_ns / times[0]


def with_block(
    times: Rescaled,
    inputs: KernelInputs,
    block: tuple[int, int, int] | None,
    clocks: Clocks | None,
    busiest_share: Floats | None = None,
) -> Rescaled:
    """The times in blocks of another shape, which pass no roofline and no measured peak."""
    if block is None:
        return times
    device, given, threads = inputs.device, inputs.launches, math.prod(block)
    time_ns, setting = times.likely_ns, (device, clocks)
    ratio = block_time_ratio(
        device, given, threads, clocks, time_ns=time_ns, busiest_share=busiest_share
    )
    spread = rescaled_ns(time_ns, given, before=setting, after=setting, threads_per_block=threads)
    # No count shows what a narrower or wider row of threads does to coalescing.
    warp = device.limits.warp_size
    widening = min(block[0], warp) / given.block_x.clip(1, warp)
    widening = np.where((block[1] > 1) & (given.block_x > 0), widening, 1)
    low = ratio * spread.low_ns / spread.likely_ns / np.maximum(widening, 1)
    high = ratio * spread.high_ns / spread.likely_ns / np.minimum(widening, 1)
    low = np.maximum(low, least_time_ratio(device, given, clocks, time_ns, busiest_share))
    return Rescaled(time_ns * ratio, times.low_ns * low, times.high_ns * high)
