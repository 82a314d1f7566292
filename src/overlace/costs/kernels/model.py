"""One kernel's time from its launch shape and counts."""

from dataclasses import dataclass

import numpy as np

from overlace.costs.kernels.clocks import Clocks
from overlace.costs.kernels.completion import unknown_share, with_estimated_counts
from overlace.costs.kernels.counts import Launches
from overlace.costs.kernels.demands import (
    RESOURCES,
    Demands,
    atomics_ns,
    combined_ns,
    demands_of,
    occupancy_of,
)
from overlace.costs.kernels.rates import Rates, rates_at
from overlace.hardware.device import Device
from overlace.trace.arrays import Columns, Floats, Ints

BOUNDS = (*RESOURCES, "latency", "launch")
_UNCOUNTED_ERROR = 1.2  # Raises only the high end: work that was not counted can only add time.
_UNCOUNTED_PIPES_ERROR = 0.4  # The same without conversions and special functions.
_NCU_ERROR_SHARE = 0.7  # Of the usual error, with the finer counts of Nsight Compute.
# Nsight Compute empties the caches before a launch, so its first warps fetch their code from DRAM.
_COLD_NS_PER_INSTRUCTION, _MOST_COLD_INSTRUCTIONS = 1.5, 3000


@dataclass(frozen=True, slots=True, kw_only=True)
class KernelPredictions(Columns):
    """One row for each launch. Times are NaN for a launch without counts or rates."""

    time_ns: Floats
    low_ns: Floats
    high_ns: Floats
    bound: Ints  # The bottleneck, as an index into BOUNDS.
    utilisation: (
        Floats  # A column for each of RESOURCES: the share of the time for which each is busy.
    )
    latency_share: Floats  # The time if no resource were ever contended, over `time_ns`.
    occupancy: Floats  # The share of an SM's warp slots that the launch could fill.
    blocks_per_sm: Ints  # 0: the device would refuse the launch.
    occupancy_limiter: Ints  # Values of hardware.occupancy.Limiter.
    waves: Floats  # The grid's blocks over those that the device holds at once.
    tail_share: Floats  # The share of the time that the last, partly filled wave wastes.
    flops: Floats
    flops_per_byte: Floats  # Of DRAM traffic.
    roofline_ns: Floats  # The longer of arithmetic and DRAM traffic, each at its peak.


def predict_kernels(
    device: Device, launches: Launches, clocks: Clocks | None = None
) -> KernelPredictions:
    rates = rates_at(device, clocks)
    work = with_estimated_counts(launches, device.limits.warp_size)
    occupancy = occupancy_of(rates, work)
    demands = demands_of(rates, work, occupancy)
    cold_instructions = np.minimum(work.instructions_per_warp, _MOST_COLD_INSTRUCTIONS)
    cold_ns = launches.is_from_ncu * cold_instructions * _COLD_NS_PER_INSTRUCTION
    launch_ns = device.timing["launch_ns"] + cold_ns
    running_ns = combined_ns(rates, demands)
    time_ns = np.where(launches.has_counts, launch_ns + running_ns, np.nan)
    without_tail_ns = combined_ns(rates, demands_of(rates, work, occupancy, has_tail=False))
    busy_ns = np.column_stack([demands.busy_ns[resource] for resource in RESOURCES])
    low_ns, high_ns = _interval_ns(rates, launches, work, time_ns, launch_ns, demands)
    return KernelPredictions(
        time_ns=time_ns,
        low_ns=low_ns,
        high_ns=high_ns,
        bound=np.column_stack(
            [busy_ns, demands.latency_ns, launch_ns + demands.dispatch_ns]
        ).argmax(1),
        utilisation=busy_ns / time_ns[:, None],
        latency_share=demands.latency_ns / time_ns,
        occupancy=occupancy.warp_share,
        blocks_per_sm=occupancy.blocks_per_sm,
        occupancy_limiter=occupancy.limiter,
        waves=launches.blocks / (np.maximum(occupancy.blocks_per_sm, 1) * rates.sms),
        tail_share=(running_ns - without_tail_ns) / time_ns,
        flops=launches.flops,
        flops_per_byte=launches.flops / np.maximum(launches.dram_bytes, 1),
        roofline_ns=np.where(launches.has_counts, _roofline_ns(rates, work), np.nan),
    )


def _interval_ns(
    rates: Rates,
    given: Launches,
    work: Launches,
    time_ns: Floats,
    launch_ns: Floats,
    demands: Demands,
) -> tuple[Floats, Floats]:
    error = rates.timing["count_error"] * np.where(given.is_from_ncu, _NCU_ERROR_SHARE, 1)
    lacks_pipes = given.is_from_ncu & np.isnan(given.special_instructions)
    unseen = _UNCOUNTED_ERROR * unknown_share(given)
    unseen += _UNCOUNTED_PIPES_ERROR * lacks_pipes * (1 - demands.busy_ns["dram"] / time_ns)
    # A cold start can double the fixed cost, and atomics on unknown addresses may all share one.
    slow_ns = time_ns + given.is_from_ncu * launch_ns
    contended_ns = atomics_ns(
        rates, np.where(given.atomic_addresses > 0, 0, work.atomic_sectors), 1
    )
    return time_ns * np.exp(-error), slow_ns * np.exp(error + unseen) + contended_ns


def _roofline_ns(rates: Rates, work: Launches) -> Floats:
    return np.max(
        [
            rates.peak_ns(work.fp32_flops, "fp32"),
            rates.peak_ns(work.fp64_flops, "fp64"),
            rates.peak_ns(work.fp16_flops + work.tensor_flops, "fp16"),
            work.dram_bytes / rates.peak_bytes_per_ns,
        ],
        axis=0,
    )
