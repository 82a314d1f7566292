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
_CONTENDED_SHARE = 0.8  # Assumed of the one slice of L2 at which atomics queue.


def throughputs_of(measured: pl.DataFrame) -> Throughputs:
    # Some units are measured over their active cycles only, but the totals are over the whole time.
    most = np.maximum(_measured_share(measured, "compute"), _measured_share(measured, "memory"))

    def share(*names: str) -> Floats:
        found = np.fmax.reduce([_measured_share(measured, name) for name in names])
        return np.minimum(found, np.nan_to_num(most, nan=1))

    def unexplained(total: str, *parts: str) -> Floats:
        """A total is its busiest part's share, and not every part has a name."""
        return np.where(share(total) <= share(*parts) + _ROUNDING, np.nan, share(total))

    return Throughputs(
        dram=share("dram"),
        caches=np.fmax(
            share("l1", "l2", "shared", "load_store"), unexplained("memory", "dram", "atomics")
        ),
        sm=np.fmax(
            share("issue", "integer", "fp16", "fp32", "special"),
            unexplained("compute", "fp64", "tensor"),
        ),
        fp64=share("fp64"),
        tensor=share("tensor"),
        atomics=np.where(_is_contended(measured), _CONTENDED_SHARE, share("atomics")),
    )


def _is_contended(measured: pl.DataFrame) -> Flags:
    """The measured share of atomics is a mean over L2's slices, which hides one busy slice."""
    return measured["measured_bound"].eq_missing("atomics").to_numpy()


def _measured_share(measured: pl.DataFrame, name: str) -> Floats:
    return measured["throughputs"].struct.field(name).cast(pl.Float64).to_numpy().clip(0, 1)


def agreement(model: KernelPredictions, measured_ns: Floats, measured: pl.DataFrame) -> Flags:
    """Whether the time is in the model's interval, and each utilisation near the measured one."""
    agrees = (model.low_ns <= measured_ns) & (measured_ns <= model.high_ns)
    for resource, modelled in zip(RESOURCES, model.utilisation.T, strict=True):
        excess = modelled - _measured_share(measured, resource)
        if resource == "atomics":
            excess[_is_contended(measured)] = 0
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
    # No count shows what another width does to coalescing: a transpose can lose by a wider row.
    warp = device.limits.warp_size
    width = min(block[0], warp) / given.block_x.clip(1, warp)
    doubt = np.where((block[1] > 1) & (given.block_x > 0), np.maximum(width, 1 / width), 1)
    low = ratio * spread.low_ns / spread.likely_ns / doubt
    high = ratio * spread.high_ns / spread.likely_ns * doubt
    low = np.maximum(low, least_time_ratio(device, given, clocks, time_ns, busiest_share))
    return Rescaled(time_ns * ratio, times.low_ns * low, times.high_ns * high)
