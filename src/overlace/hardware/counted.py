"""The GPU that a profiler's report of counters describes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from overlace.hardware.catalog import builtin_devices, describe_device
from overlace.hardware.device import Device
from overlace.hardware.figures import Figure, device_fields, figures_of
from overlace.hardware.reported import Reported

# Stands in for an unknown boost clock. It only bounds --clock: a report runs at its own clocks.
_USUAL_BOOST_MHZ = 1500
_SAME_MEMORY = 0.15  # Measured memory clocks stray this far from the set one.


def counted_devices(
    measured_mhz: tuple[float | None, float | None],
    attribute: Callable[[str], float | None],
    **described: Any,
) -> list[Device]:
    """The GPU that the counts are taken to come from, and then the others that it could be.

    `measured_mhz` are the core and memory clocks, `attribute` gives one of CUDA's device
    attributes, and `described` is for `describe_device`.
    """
    core_mhz, memory_mhz = measured_mhz
    alike = [
        device
        for device in builtin_devices()
        if not described["name"]
        and device.compute_capability is not None
        and device.compute_capability == described["compute_capability"]
        and described["sm_count"] in (None, device.sm_count)
        and _may_be_same(memory_mhz, device.memory_clock_mhz)
        and _may_be_same(described["memory_bytes_per_s"], device.memory_bytes_per_s)
    ]
    if alike and described["sm_count"] and (len(alike) == 1 or memory_mhz):
        return alike
    device = describe_device(**described)
    if core_mhz and not device.clock_mhz:
        described["clock_mhz"] = max(core_mhz, _USUAL_BOOST_MHZ)
        device = describe_device(**described)
    set_mhz = (attribute("memory_clock_rate") or 0) / 1e3
    stated = Reported.from_trace(
        None,
        None,
        l2_bytes=attribute("l2_cache_size"),
        memory_clock_mhz=set_mhz or device.memory_clock_mhz or memory_mhz,
    )
    figures = _other_peaks(device) | figures_of(device) | dict(stated.figures)
    return [replace(device, **device_fields(figures)), *alike]


def _may_be_same(measured: float | None, listed: float | None) -> bool:
    """A figure that no GPU could have says nothing."""
    ratio = measured / listed if measured and listed else 1
    return abs(ratio - 1) <= _SAME_MEMORY or not 0.03 < ratio < 30


def _other_peaks(device: Device) -> dict[str, Figure]:
    """Peaks beside FP32's, in the proportions of a board of the same architecture and line.

    CUDA's attribute for the ratio of FP32 to FP64 is no help: it is half the truth since sm_86.
    """
    fp32 = device.peak_flops.get("fp32")
    if not fp32 or device.is_builtin:
        return {}
    kin = [d for d in builtin_devices() if d.architecture == device.architecture]
    kin.sort(key=lambda other: ("GeForce" in other.name) != ("GeForce" in device.name))
    return {
        f"peak_flops.{precision}": Figure(fp32 * peak / other.peak_flops["fp32"], "assumed")
        for other in kin[:1]
        for precision, peak in other.peak_flops.items()
    }
