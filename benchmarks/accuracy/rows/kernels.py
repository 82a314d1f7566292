"""One kernel's time and power: from its counts, at other clocks, and on another GPU."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.accuracy.scores import PUBLISHED, Case, Row, Scored
from benchmarks.kernel_fit.across_devices import Move, fitted_devices, moves
from benchmarks.kernel_fit.measurements import Series, clock_sweeps, current_gpus
from benchmarks.kernel_fit.solving import FOLDS
from benchmarks.kernel_fit.sweeps import (
    fitted_power,
    fitted_timing,
    folds,
    held_out,
    highest,
    part,
    settings,
)
from overlace.costs.kernels.clocks import Clocks
from overlace.costs.kernels.model import predict_kernels
from overlace.costs.kernels.rates import rates_at
from overlace.costs.kernels.scaling import rescaled_ns
from overlace.costs.power import kernel_power_w
from overlace.hardware.catalog import find_device
from overlace.hardware.device import Device
from overlace.trace.arrays import Floats

PLACE = 5

_SWEPT = "GTX 980 and 1080 Ti, Titan X, P100, V100"


def rows() -> list[Row]:
    row = partial(Row, origin=PUBLISHED, data="truth/dvfs", gpus=_SWEPT, is_quick=False)
    return [
        row(prediction="A kernel's time, from counts", naive="roofline", score=from_counts),
        row(
            prediction="A kernel's time at other clocks",
            naive="2-norm of the scaled core and memory parts",
            score=at_other_clocks,
        ),
        row(
            prediction="A kernel's time on another GPU",
            data="truth/devices",
            gpus="RTX 3080, A10, A100, H100",
            naive="2-norm of the scaled DRAM, FP64 and other parts",
            score=on_another_gpu,
        ),
        row(
            prediction="A kernel's power, from counts",
            gpus="GTX 980 and 1080 Ti, P100, V100",
            naive="other programs' mean at those clocks",
            score=power,
        ),
    ]


def _cases(series: Series, measured: Floats, *predictions: Floats) -> Iterator[Case]:
    """`predictions` are the naive one, the likely one, and perhaps the low and high ones."""
    for row, values in enumerate(zip(measured, *predictions, strict=True)):
        names = ("measured", "naive", "predicted", "low", "high")
        yield Case(
            name=f"{series.name}: {series.runs.case[row]}",
            program=str(series.runs.program[row]),
            **dict(zip(names, map(float, values), strict=False)),
        )


def _device(key: str, fold: int, is_shipped: bool, fit: Callable[[str, int], Device]) -> Device:
    return find_device(key) if is_shipped else fit(key, fold)


def from_counts(*, is_shipped: bool = False) -> Scored:
    """The shipped constants have seen these programs: their score only guards against decay."""
    cases: list[Case] = []
    for series, fold in held_out():
        device = _device(series.device_key, fold, is_shipped, fitted_timing)
        for clocks, at_clocks in settings(series):
            here = part(series, at_clocks)
            ours = predict_kernels(device, here.launches, clocks)
            naive_ns = _roofline_ns(device, here, clocks)
            cases += _cases(
                here, here.runs.time_ns, naive_ns, ours.time_ns, ours.low_ns, ours.high_ns
            )
    return Scored(cases=cases)


def _roofline_ns(device: Device, series: Series, clocks: Clocks) -> Floats:
    """With a roof for instructions too, as many of these kernels do no floating-point work."""
    rates = rates_at(_at_peak(device), clocks)
    lanes = rates.peak_flops_per_ns("fp32") / 2
    return np.maximum(
        predict_kernels(rates.device, series.launches, clocks).roofline_ns,
        series.launches.warp_instructions * device.limits.warp_size / lanes,
    )


def _at_peak(device: Device) -> Device:
    """Keeps fitted constants out of the baselines."""
    return replace(device, timing={**device.timing, "overclock_yield": 1})


def at_other_clocks(*, is_shipped: bool = False) -> Scored:
    cases: list[Case] = []
    for series, fold in held_out():
        device = _device(series.device_key, fold, is_shipped, fitted_timing)
        top_clocks, top_rows = highest(series)
        for clocks, at_clocks in list(settings(series))[:-1]:
            here, top = part(series, at_clocks), part(series, top_rows[at_clocks])
            ours = rescaled_ns(
                top.runs.time_ns, top.launches, before=(device, top_clocks), after=(device, clocks)
            )
            old, new = (rates_at(_at_peak(device), one) for one in (top_clocks, clocks))
            memory_ns = np.minimum(
                top.launches.dram_bytes / old.peak_bytes_per_ns / 0.85, top.runs.time_ns
            )
            naive_ns = np.hypot(
                np.sqrt(top.runs.time_ns**2 - memory_ns**2) * old.core_speed / new.core_speed,
                memory_ns * old.memory_speed / new.memory_speed,
            )
            cases += _cases(here, here.runs.time_ns, naive_ns, *ours)
    return Scored(cases=cases)


def on_another_gpu(*, is_shipped: bool = False) -> Scored:
    cases: list[Case] = []
    shipped = {gpu.device_key: find_device(gpu.device_key) for gpu in current_gpus()}
    for fold in range(FOLDS):
        devices = shipped if is_shipped else fitted_devices(fold)
        for move in moves(only_fold=fold):
            measured_ns = move.target.runs.time_ns
            cases += _cases(
                move.target, measured_ns, _scaled_parts_ns(move), *move.predicted(devices)
            )
    return Scored(cases=cases)


def _scaled_parts_ns(move: Move) -> Floats:
    launches, time_ns = move.source.launches, move.source.runs.time_ns
    speeds = []
    for side in (move.source, move.target):
        rates = rates_at(find_device(side.device_key), Clocks(float(side.runs.core_mhz[0])))
        used = np.minimum(launches.blocks, rates.sms)
        fp64 = rates.peak_flops_per_ns("fp64") * used / rates.sms
        dram = np.full(len(used), 0.93 * rates.peak_bytes_per_ns)
        speeds.append(np.array([dram, fp64, used * rates.cycles_per_ns]))
    known_ns = np.array([launches.dram_bytes, launches.fp64_flops]) / speeds[0][:2]
    known_ns /= np.maximum(np.linalg.norm(known_ns, axis=0) / time_ns, 1)
    rest_ns = np.sqrt(np.maximum(time_ns**2 - (known_ns**2).sum(axis=0), 0))
    return np.linalg.norm(np.vstack([known_ns, rest_ns]) * speeds[0] / speeds[1], axis=0)


def power(*, is_shipped: bool = False) -> Scored:
    """The time that enters is the predicted one."""
    cases: list[Case] = []
    for whole in clock_sweeps():
        if np.isnan(whole.runs.power_w).any():
            continue
        fold_of_row = folds(whole)
        for clocks, at_clocks in settings(whole):
            for fold in range(FOLDS):
                is_held = fold_of_row[at_clocks] == fold
                here = part(whole, at_clocks[is_held])
                timed, powered = (
                    _device(whole.device_key, fold, is_shipped, fit)
                    for fit in (fitted_timing, fitted_power)
                )
                time_ns = predict_kernels(timed, here.launches, clocks).time_ns
                naive_w = np.full(len(time_ns), whole.runs.power_w[at_clocks[~is_held]].mean())
                ours_w = kernel_power_w(powered, here.launches, time_ns, clocks, is_looped=True)
                cases += _cases(here, here.runs.power_w, naive_w, ours_w)
    return Scored(cases=cases)
