"""Refits the kernel model, and writes the constants into the device files."""

import re
from collections.abc import Iterable

import numpy as np

from benchmarks.kernel_fit.across_devices import SPREADS, fitted_devices
from benchmarks.kernel_fit.measurements import clock_sweeps
from benchmarks.kernel_fit.solving import constant, unfitted
from benchmarks.kernel_fit.sweeps import POWER_SPREADS, TIMING_SPREADS, fitted_power, fitted_timing
from overlace.hardware.catalog import DATA_DIRECTORY
from overlace.hardware.device import Device

_SWEEPS = "Qiang Wang and Xiaowen Chu's measurements (HKBU-HPML/NV-DVFS-Benchmark)"
_DEVICES = "the gpuFLOPBench project's measurements (arXiv:2512.04355)"


def _write(group: str, device: Device, keys: Iterable[str], credit: str) -> None:
    """Replace one table of the file. Constants that the data did not move stay assumed."""
    path, assumed = DATA_DIRECTORY / f"{device.key}.toml", unfitted(device.key)
    text = re.sub(rf"\n\[fitted\.{group}\].*\n(?:.+\n)*", "", path.read_text())
    lines = [
        f"{key.partition('.')[2]} = {constant(device, key):.4g}\n"
        for key in keys
        if abs(np.log(constant(device, key) / constant(assumed, key))) > 0.001
    ]
    path.write_text(f"{text}\n[fitted.{group}]  # To {credit}\n{''.join(lines)}")


def main() -> None:
    for key, series in {series.device_key: series for series in clock_sweeps()}.items():
        errors = ("timing.count_error", "timing.clock_error")
        _write("timing", fitted_timing(key), [*TIMING_SPREADS, *errors], _SWEEPS)
        if not np.isnan(series.runs.power_w).any():
            _write("power", fitted_power(key), [*POWER_SPREADS, "power.overclocked_limit"], _SWEEPS)
    for device in fitted_devices().values():
        _write("timing", device, [*SPREADS, "timing.device_error"], _DEVICES)


if __name__ == "__main__":
    main()
