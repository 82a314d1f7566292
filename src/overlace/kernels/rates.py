"""A device's rates at given clocks, with stand-ins for what a trace did not report."""

from collections.abc import Mapping
from dataclasses import dataclass

from overlace.hardware.architectures import nearest_architecture
from overlace.hardware.device import Device
from overlace.kernels.clocks import Clocks, clocks_mhz

_ASSUMED_SMS = 80
_ASSUMED_FLOPS_PER_BYTE = 20  # FP32 peak over bandwidth: most built-in devices have 12 to 50.
_ASSUMED_L2_BYTES_PER_SM = 2**17
# What runs a precision that the device has no peak for.
_FALLBACKS = {
    "fp64_tensor": "fp64",
    "tf32": "fp32",
    "bf16": "fp16",
    "fp16": "fp32",
    "fp8": "fp16",
    "int8": "fp16",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Rates:
    device: Device
    sms: int
    cycles_per_ns: float
    l2_cycles_per_ns: float
    core_speed: float  # Over that at the usual clock.
    memory_speed: float
    peak_bytes_per_ns: float
    bytes_per_ns: float  # What a stream of reads from DRAM reaches.
    l2_bytes: float

    @property
    def timing(self) -> Mapping[str, float]:
        return self.device.timing

    def peak_flops_per_ns(self, precision: str) -> float:
        return _usual_peak_flops(self.device, precision) * self.core_speed / 1e9

    def flops_per_ns(self, precision: str) -> float:
        """What a well-written kernel reaches."""
        is_tensor = precision not in ("fp32", "fp64")
        efficiency = self.timing[f"{'tensor' if is_tensor else precision}_efficiency"]
        return self.peak_flops_per_ns(precision) * efficiency


def rates_at(device: Device, clocks: Clocks | None = None) -> Rates:
    usual_core_mhz, usual_memory_mhz = clocks_mhz(device, None)
    core_mhz, memory_mhz = clocks_mhz(device, clocks)
    timing = device.timing
    core_mhz -= max(core_mhz - usual_core_mhz, 0) * (1 - timing["overclock_yield"])
    usual_bytes_per_s = (
        device.memory_bytes_per_s or _usual_peak_flops(device, "fp32") / _ASSUMED_FLOPS_PER_BYTE
    )
    peak_bytes_per_ns = usual_bytes_per_s * memory_mhz / usual_memory_mhz / 1e9
    efficiency = timing["dram_efficiency"] / (1 + (timing["dram_stall_mhz"] / memory_mhz) ** 2)
    core_speed = core_mhz / usual_core_mhz
    sms = device.sm_count or _ASSUMED_SMS
    return Rates(
        device=device,
        sms=sms,
        cycles_per_ns=core_mhz / 1e3,
        l2_cycles_per_ns=usual_core_mhz / 1e3 * core_speed ** timing["l2_clock_coupling"],
        core_speed=core_speed,
        memory_speed=memory_mhz / usual_memory_mhz,
        peak_bytes_per_ns=peak_bytes_per_ns,
        bytes_per_ns=peak_bytes_per_ns * efficiency,
        l2_bytes=device.l2_bytes or sms * _ASSUMED_L2_BYTES_PER_SM,
    )


def assumed_figures(device: Device) -> list[str]:
    """The figures that the model needs and the device lacks, for which it uses typical ones."""
    needed = ("sm_count", "clock_mhz", "memory_bytes_per_s")
    return [name for name in needed if getattr(device, name) is None]


def _usual_peak_flops(device: Device, precision: str) -> float:
    if precision in device.peak_flops:
        return device.peak_flops[precision]
    if precision == "fp64":
        # Only the x.0 chips and AMD's have FP64 units to speak of.
        major, minor = device.compute_capability or (8, 0)
        has_units = device.vendor != "other" and minor == 0 and major < 12
        return _usual_peak_flops(device, "fp32") / (2 if has_units else 64)
    if precision != "fp32":
        return _usual_peak_flops(device, _FALLBACKS.get(precision, "fp32"))
    lanes = nearest_architecture(device.vendor, device.compute_capability).fp32_lanes_per_sm
    return 2e6 * lanes * (device.sm_count or _ASSUMED_SMS) * clocks_mhz(device, None)[0]
