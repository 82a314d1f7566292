"""Fits a card's timing and power constants to its programs across clocks."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from benchmarks.kernel_fit.measurements import Series, clock_sweeps
from benchmarks.kernel_fit.solving import (
    COVERED,
    FOLDS,
    fit_device,
    folds_of,
    softened,
    unfitted,
    with_constants,
)
from overlace.costs.kernels.clocks import Clocks
from overlace.costs.kernels.model import predict_kernels
from overlace.costs.kernels.scaling import rescaled_ns
from overlace.costs.power import kernel_power_w
from overlace.hardware.device import Device
from overlace.trace.arrays import Flags, Floats, Ints

TIMING_SPREADS = {
    "timing.block_start_cycles": 0.6,
    "timing.instructions_per_cycle": 0.15,
    "timing.fp64_efficiency": 0.4,
    "timing.shared_transactions_per_cycle": 0.1,
    "timing.l1_bytes_per_cycle": 0.1,
    "timing.l2_bytes_per_cycle": 0.1,
    "timing.l2_miss_cost": 0.7,
    "timing.l2_write_cost": 0.7,
    "timing.dram_efficiency": 0.1,
    "timing.dram_turnaround_cost": 0.8,
    "timing.dram_write_cost": 1.0,
    "timing.branch_latency_cycles": 0.7,
    "timing.l2_clock_coupling": 0.6,
    "timing.dram_stall_mhz": 0.6,
    "timing.instruction_latency_cycles": 0.4,
    "timing.shared_latency_cycles": 0.6,
    "timing.dram_latency_ns": 0.4,
    "timing.loads_in_flight": 0.5,
    "timing.block_drain_cost": 0.7,
    "timing.sm_overlap": 0.3,
    "timing.dram_overlap": 0.5,
    "timing.overclock_yield": 0.3,
}
POWER_SPREADS = {
    **{
        f"power.{part}_share": 0.5
        for part in (
            *("idle", "core_clock", "memory_clock", "active"),
            *("instruction", "fp32", "shared", "l1", "l2", "dram"),
        )
    },
    "power.voltage_knee": 0.3,
    "power.voltage_slope": 0.8,
    "power.low_state_voltage": 0.2,
    "power.loop_gap_ns": 1.0,
}
_SETTINGS_FITTED = 6  # Of each series, spread over its range: the rest would only repeat them.
_MICROBENCHMARK_WEIGHT = 0.2  # They come in dozens of near copies.


def settings(series: Series) -> Iterator[tuple[Clocks, Ints]]:
    """Each clock setting with its rows, the highest last."""
    runs = series.runs
    for core_mhz, memory_mhz in sorted(set(zip(runs.core_mhz, runs.memory_mhz, strict=True))):
        rows = np.flatnonzero((runs.core_mhz == core_mhz) & (runs.memory_mhz == memory_mhz))
        yield Clocks(float(core_mhz), float(memory_mhz)), rows


def highest(series: Series) -> tuple[Clocks, Ints]:
    """The highest clocks, and for each row the run of its kernel at them."""
    *_, (clocks, rows) = settings(series)
    row_of_case = dict(zip(series.runs.case[rows], rows, strict=True))
    return clocks, np.array([row_of_case[case] for case in series.runs.case])


def part(series: Series, rows: Flags | Ints) -> Series:
    runs, launches = series.runs.take(rows), series.launches.take(rows)
    return Series(name=series.name, device_key=series.device_key, runs=runs, launches=launches)


def folds(series: Series) -> Ints:
    everyone = {str(program) for one in clock_sweeps() for program in one.runs.program}
    return folds_of(series.runs.program, list(everyone))


class _Sample:
    """Runs at one clock setting, beside the same kernels' runs at the highest."""

    def __init__(self, series: Series, clocks: Clocks, rows: Ints) -> None:
        self.clocks, self.here = clocks, part(series, rows)
        self.top_clocks, top_rows = highest(series)
        self.top = part(series, top_rows[rows])

    def count_errors(self, device: Device) -> Floats:
        predicted = predict_kernels(device, self.here.launches, self.clocks)
        return np.log(predicted.time_ns / self.here.runs.time_ns)

    def clock_errors(self, device: Device) -> Floats:
        before, after = (device, self.top_clocks), (device, self.clocks)
        moved = rescaled_ns(self.top.runs.time_ns, self.top.launches, before=before, after=after)
        return np.log(moved.likely_ns / self.here.runs.time_ns)

    def power_errors(self, device: Device) -> Floats:
        runs = self.here.runs
        power_w = kernel_power_w(
            device, self.here.launches, runs.time_ns, self.clocks, is_looped=True
        )
        return np.log(power_w / runs.power_w)


def _samples(series: Series) -> list[_Sample]:
    return [_Sample(series, clocks, rows) for clocks, rows in settings(series)]


def _spread_out(samples: Sequence[_Sample]) -> list[_Sample]:
    """The corners of the range of clocks, and points between them."""
    points = np.log([(sample.clocks.core_mhz, sample.clocks.memory_mhz) for sample in samples])
    chosen = [len(samples) - 1]
    while len(chosen) < min(_SETTINGS_FITTED, len(samples)):
        distances = np.linalg.norm(points[:, None] - points[chosen], axis=2).min(axis=1)
        chosen.append(int(distances.argmax()))
    return [samples[index] for index in chosen]


def _training(key: str, without_fold: int | None) -> list[Series]:
    ours = (series for series in clock_sweeps() if series.device_key == key)
    return [part(series, folds(series) != without_fold) for series in ours]


@cache
def fitted_timing(key: str, without_fold: int | None = None) -> Device:
    training = _training(key, without_fold)
    chosen = [_spread_out(_samples(series)) for series in training]
    synthetic = [
        s for one in clock_sweeps("synthetic") if one.device_key == key for s in _samples(one)
    ]

    def residuals(device: Device) -> Floats:
        parts = [softened(s.count_errors(device), 0.08) * _MICROBENCHMARK_WEIGHT for s in synthetic]
        for top, *others in chosen:
            parts += [softened(s.count_errors(device), 0.08) * 0.6 for s in (top, *others[:2])]
            parts += [softened(s.clock_errors(device), 0.025) * 0.45 for s in others]
        return np.concatenate(parts)

    device = fit_device(unfitted(key), TIMING_SPREADS, residuals)
    samples = [sample for series in training for sample in _samples(series)]
    count_errors = np.concatenate([sample.count_errors(device) for sample in samples])
    # Errors on the programs that were fitted understate those on others.
    count_error = 2 * np.quantile(np.abs(count_errors), COVERED)
    device = with_constants(device, {"timing.count_error": count_error, "timing.clock_error": 1})
    needed = [_clock_error_needed(device, s) for s in samples if s.clocks != s.top_clocks]
    clock_error = 1.3 * np.quantile(np.concatenate(needed), COVERED)
    return with_constants(device, {"timing.clock_error": max(clock_error, 0.01)})


def _clock_error_needed(device: Device, sample: _Sample) -> Floats:
    """The least `clock_error` at which each range holds its measurement."""
    top, measured_ns = sample.top, sample.here.runs.time_ns
    bare, wide = (
        rescaled_ns(
            top.runs.time_ns,
            top.launches,
            before=(one, sample.top_clocks),
            after=(one, sample.clocks),
        )
        for one in (with_constants(device, {"timing.clock_error": error}) for error in (0, 1))
    )
    outside = np.log(np.maximum(bare.low_ns / measured_ns, measured_ns / bare.high_ns))
    return np.maximum(outside, 0) / np.log(wide.high_ns / bare.high_ns)


@cache
def fitted_power(key: str, without_fold: int | None = None) -> Device:
    training = _training(key, without_fold)
    chosen = [s for series in training for s in _every_core_clock(_samples(series))]
    device = unfitted(key)
    most_w = max(series.runs.power_w.max() for series in training)
    device = with_constants(
        device, {"power.overclocked_limit": max(most_w / (device.tdp_w or 1), 1)}
    )
    return fit_device(
        device,
        POWER_SPREADS,
        lambda device: np.concatenate(
            [softened(s.power_errors(device), 0.06) * 0.8 for s in chosen]
        ),
    )


def _every_core_clock(samples: list[_Sample]) -> list[_Sample]:
    memory_mhz = [sample.clocks.memory_mhz or 0 for sample in samples]
    return [s for s in samples if s.clocks.memory_mhz in (min(memory_mhz), max(memory_mhz))]


def held_out() -> Iterator[tuple[Series, int]]:
    """Each series in parts, with the fold that a fit must leave out to be scored on the part."""
    for series in clock_sweeps():
        for fold in range(FOLDS):
            yield part(series, folds(series) == fold), fold
