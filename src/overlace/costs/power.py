"""A board's power, idle and under one kernel. It is NaN where the power limit is unknown."""

import math

import numpy as np
from numpy.typing import ArrayLike

from overlace.costs.kernels.clocks import Clocks, clocks_mhz
from overlace.costs.kernels.completion import with_estimated_counts
from overlace.costs.kernels.counts import Launches
from overlace.costs.kernels.rates import Rates, rates_at
from overlace.hardware.device import Device
from overlace.trace.arrays import Floats

_LOW_STATE_MEMORY_SPEED = 0.4  # Below this the driver is in a power-saving state.
# What a kernel without counts is taken to use, on the SMs that it fills.
_TYPICAL_UTILISATION = {
    "instruction": 0.4,
    "fp32": 0.1,
    "shared": 0.2,
    "l1": 0.15,
    "l2": 0.25,
    "dram": 0.45,
}
# Full rates, per SM and cycle.
_FULL_INSTRUCTIONS, _FULL_L1_BYTES, _FULL_L2_BYTES = 4, 64, 32


def idle_power_w(device: Device, clocks: Clocks | None = None) -> float:
    """With a context open and the clocks up, as between a program's kernels."""
    power = device.power
    core_speed, memory_speed = _speeds(device, clocks)
    voltage = _voltage(device, core_speed, memory_speed)
    return power_limit_w(device) * (
        power["idle_share"] * voltage
        + power["core_clock_share"] * core_speed * voltage**2
        + power["memory_clock_share"] * memory_speed
    )


def kernel_power_w(
    device: Device,
    launches: Launches,
    time_ns: ArrayLike,
    clocks: Clocks | None = None,
    *,
    is_looped: bool = False,
) -> Floats:
    """The whole board's power, idle power included, while each launch runs alone.

    A sensor is far slower than a kernel. `is_looped` gives what it reads while the kernel is
    launched and waited for again and again: the mean over the kernel and the gap behind it.
    """
    power, usual = device.power, rates_at(device)
    core_speed, memory_speed = _speeds(device, clocks)
    work = with_estimated_counts(launches, device.limits.warp_size)
    filled = np.minimum(work.blocks / usual.sms, 1)
    duration_ns = np.maximum(np.asarray(time_ns, dtype=np.float64), 1)
    is_counted = launches.has_counts & np.isfinite(duration_ns)
    shares = {}
    for resource, full_rate_ns in _full_rate_ns(usual, work).items():
        speed = memory_speed if resource == "dram" else core_speed
        typical = _TYPICAL_UTILISATION.get(resource, 0) * filled * speed
        use = np.where(is_counted, np.minimum(full_rate_ns / duration_ns, 1.5 * speed), typical)
        shares[resource] = power[f"{resource}_share"] * use
    dram_share = shares.pop("dram")  # Memory has a supply of its own.
    core_share = sum(shares.values()) + power["active_share"] * filled * core_speed
    dynamic_share = core_share * _voltage(device, core_speed, memory_speed) ** 2 + dram_share
    if is_looped:
        dynamic_share = dynamic_share * duration_ns / (duration_ns + power["loop_gap_ns"])
    limit_w = power_limit_w(device)
    return np.minimum(
        idle_power_w(device, clocks) + limit_w * dynamic_share,
        limit_w * (power["overclocked_limit"] if core_speed > 1 else 1),
    )


def is_power_fitted(device: Device) -> bool:
    """Whether the device's power constants come from measurements, and are not assumed."""
    return device.tdp_w is not None and device.provenance.get("power.idle_share") == "fitted"


def power_limit_w(device: Device) -> float:
    return device.tdp_w or math.nan


def _full_rate_ns(usual: Rates, work: Launches) -> dict[str, Floats]:
    """For each resource, the time that the launch's work would take at its full rate."""
    sm_cycles_per_ns = usual.sms * usual.cycles_per_ns
    tensor_flops = np.maximum(
        work.tensor_flops, work.tensor_instructions * usual.timing["tensor_flops_per_instruction"]
    )
    instructions = work.warp_instructions * work.active_lane_share
    return {
        "instruction": instructions / (_FULL_INSTRUCTIONS * sm_cycles_per_ns),
        "fp32": usual.peak_ns(work.fp32_flops, "fp32"),
        "fp64": usual.peak_ns(work.fp64_flops, "fp64"),
        "tensor": usual.peak_ns(tensor_flops, "fp16"),
        "shared": work.shared_transactions / sm_cycles_per_ns,
        "l1": work.l1_bytes / (_FULL_L1_BYTES * sm_cycles_per_ns),
        "l2": work.l2_bytes / (_FULL_L2_BYTES * sm_cycles_per_ns),
        "dram": work.dram_bytes / usual.peak_bytes_per_ns,
    }


def _speeds(device: Device, clocks: Clocks | None) -> tuple[float, float]:
    (core_mhz, memory_mhz), usual = clocks_mhz(device, clocks), clocks_mhz(device, None)
    return core_mhz / usual[0], memory_mhz / usual[1] if device.memory_clock_mhz else 1


def _voltage(device: Device, core_speed: float, memory_speed: float) -> float:
    """The core voltage relative to the usual. It is flat up to a knee, then rises with the clock."""
    power = device.power
    now, usual = (
        1 + power["voltage_slope"] * max(speed - power["voltage_knee"], 0)
        for speed in (core_speed, 1)
    )
    low_state = power["low_state_voltage"] if memory_speed < _LOW_STATE_MEMORY_SPEED else 1
    return now / usual * low_state
