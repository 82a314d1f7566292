"""A GPU's core and memory clocks."""

import math
from dataclasses import dataclass

import numpy as np

from overlace.errors import OverlaceError
from overlace.hardware.device import Device
from overlace.hardware.unknown import unknown_figures

# Multiples of the usual clocks: boards idle near the low limit, and overclock up to the high one.
_CORE_LIMITS, _MEMORY_LIMITS = (0.05, 1.5), (0.03, 1.3)


@dataclass(frozen=True, slots=True)
class Clocks:
    core_mhz: float
    memory_mhz: float | None = None  # As nvidia-smi reports it. None: the usual one.

    def __str__(self) -> str:
        return f"{self.core_mhz:g}" + (f":{self.memory_mhz:g}" if self.memory_mhz else "")


def parse_clocks(text: str) -> Clocks:
    """Read "1410" or "1410:1215"."""
    try:
        values = [float(part.strip().removesuffix("mhz")) for part in text.casefold().split(":")]
    except ValueError:
        values = []
    if len(values) not in (1, 2) or not all(0 < value < math.inf for value in values):
        raise OverlaceError(
            f'"{text}" is not a clock setting. Give CORE or CORE:MEMORY in MHz, such as 1410:1215.'
        )
    return Clocks(*values)


def measured_clocks(
    device: Device, core_mhz: float | None, memory_mhz: float | None
) -> Clocks | None:
    """The clocks that a profiler measured, less any that the device could not have run."""

    def plausible(mhz: float | None, usual: float | None, shares: tuple[float, float]) -> int:
        return round(mhz) if mhz and usual and shares[0] < mhz / usual < shares[1] else 0

    core_mhz = plausible(core_mhz, device.clock_mhz, _CORE_LIMITS)
    memory_mhz = plausible(memory_mhz, device.memory_clock_mhz, _MEMORY_LIMITS)
    return Clocks(float(core_mhz), float(memory_mhz) or None) if core_mhz else None


def usual_clocks(device: Device) -> Clocks | None:
    return checked_clocks(device, None) if device.clock_mhz else None


def clocks_mhz(device: Device, clocks: Clocks | None) -> tuple[float, float]:
    """The core and memory clocks, with the usual ones for those not given. NaN is unknown."""
    core_mhz, memory_mhz = device.clock_mhz or math.nan, device.memory_clock_mhz or math.nan
    if clocks is None:
        return core_mhz, memory_mhz
    if device.clock_mhz is None:
        raise unknown_figures("Another clock", device, ["clock_mhz"])
    _check(device, "core", clocks.core_mhz, core_mhz, _CORE_LIMITS)
    if clocks.memory_mhz is not None:
        if device.memory_clock_mhz is None:
            raise OverlaceError(
                f"The usual memory clock of {device.name} is unknown. Give the core clock alone, "
                "or a device file with memory_clock_mhz."
            )
        _check(device, "memory", clocks.memory_mhz, memory_mhz, _MEMORY_LIMITS)
    return clocks.core_mhz, clocks.memory_mhz or memory_mhz


def checked_clocks(device: Device, clocks: Clocks | None) -> Clocks:
    """Fill in the usual clocks, and refuse those that the device could not run."""
    core_mhz, memory_mhz = clocks_mhz(device, clocks)
    return Clocks(core_mhz, memory_mhz if device.memory_clock_mhz else None)


def clock_steps(device: Device) -> tuple[Clocks, ...]:
    """Core clocks worth trying, from the usual one down to 40% of it, on the driver's 15 MHz grid."""
    usual_mhz = clocks_mhz(device, None)[0]
    lower_mhz = np.round(usual_mhz * np.linspace(0.95, 0.4, 12) / 15) * 15
    return tuple(Clocks(float(mhz)) for mhz in dict.fromkeys([usual_mhz, *lower_mhz]))


def _check(
    device: Device, kind: str, mhz: float, usual_mhz: float, shares: tuple[float, float]
) -> None:
    least_mhz, most_mhz = (round(share * usual_mhz) for share in shares)
    if not least_mhz <= mhz <= most_mhz:
        raise OverlaceError(
            f"{device.name} cannot run a {kind} clock of {mhz:g} MHz. Its usual one is "
            f"{usual_mhz:g} MHz: give one from {least_mhz} to {most_mhz}."
        )
