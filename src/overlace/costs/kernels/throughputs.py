"""Rescales a measured time by the shares of their peaks at which the GPU's units ran."""

from dataclasses import dataclass

import numpy as np

from overlace.costs.kernels.counts import Launches
from overlace.costs.kernels.demands import norm
from overlace.costs.kernels.rates import Rates, rates_at
from overlace.costs.kernels.scaling import (
    Rescaled,
    Setting,
    around_launch_cost,
    cache_ratio,
    issue_ratio,
    setting_error,
)
from overlace.trace.arrays import Columns, Floats

_OVERLAP = 3  # The order of the norm that joins DRAM's time and the chip's.
_SPREAD = 0.3  # Of the chip's time, as a logarithm: DRAM's can hide much of it.
_LEAST_CHIP_SHARE = 0.1
_SATURATED = 0.9  # A pipe that is this busy leaves no time unexplained.
_WIDENING = 1.4  # Of the interval, over that of a kernel with counts.


@dataclass(frozen=True, slots=True, kw_only=True)
class Throughputs(Columns):
    """Measured shares of the peak, from 0 to 1, for each launch. NaN is unknown."""

    dram: Floats
    caches: Floats  # The busiest of L1, L2 and shared memory.
    sm: Floats  # The busiest of its issue slots and its pipes, but for the next two.
    fp64: Floats
    tensor: Floats
    atomics: Floats  # Of the busiest slice of L2, which more SMs do not speed up.

    @property
    def on_chip(self) -> Floats:
        return np.fmax.reduce([self.caches, self.sm, self.fp64, self.tensor, self.atomics])

    @property
    def busiest(self) -> Floats:
        return np.fmax(self.dram, self.on_chip)


def rescaled_by_throughputs(
    measured_ns: Floats, launches: Launches, used: Throughputs, *, before: Setting, after: Setting
) -> Rescaled:
    """DRAM's time follows the bandwidth, and the rest follows the SMs and their pipes."""
    old, new = rates_at(*before), rates_at(*after)
    dram = np.minimum(used.dram / old.timing["dram_efficiency"], 1)
    chip = np.fmax((1 - dram**_OVERLAP) ** (1 / _OVERLAP), used.on_chip).clip(_LEAST_CHIP_SHARE)
    on_sm = _chip_ratio(chip, used, old, new, issue_ratio(old, new, launches))
    dram_after = dram * _dram_ratio(measured_ns, used, old, new)
    ratios = np.array(
        [
            norm(_OVERLAP, dram_after, part * on_sm) / norm(_OVERLAP, dram, part)
            for part in chip * np.exp(_SPREAD * np.array([[0], [-1], [1]]))
        ]
    )
    ratios = np.array([ratios[0], ratios.min(axis=0), ratios.max(axis=0)])
    return around_launch_cost(measured_ns, old, new, ratios, _WIDENING * setting_error(old, new))


def least_ns(measured_ns: Floats, used: Throughputs, *, before: Setting, after: Setting) -> Floats:
    """The time that the busiest unit needs at its new peak. NaN where none is known."""
    old, new = rates_at(*before), rates_at(*after)
    shares = [used.dram * _dram_ratio(measured_ns, used, old, new), *_pipes(used, old, new)[1]]
    if old.device == new.device:  # Another chip's caches and issue slots are built otherwise.
        shares.append(used.on_chip * old.core_speed / new.core_speed)
    return measured_ns * np.fmax.reduce(shares)


def _chip_ratio(chip: Floats, used: Throughputs, old: Rates, new: Rates, by_sms: Floats) -> Floats:
    before, after = _pipes(used, old, new)
    before, after = (
        np.nan_to_num(before),
        np.nan_to_num(np.where(np.isnan(after), before * by_sms, after)),
    )
    rest = np.fmax(chip - before.max(axis=0) / _SATURATED, np.fmax(used.caches, used.sm))
    rest = rest.clip(_LEAST_CHIP_SHARE)
    return norm(_OVERLAP, rest * by_sms, *after) / norm(_OVERLAP, rest, *before)


def _pipes(used: Throughputs, old: Rates, new: Rates) -> tuple[Floats, Floats]:
    """The old and new times, over the measured one, of units that do not follow the SM count."""
    ratios = [old.peak_flops_per_ns(p) / new.peak_flops_per_ns(p) for p in ("fp64", "fp16")]
    ratios.append(old.l2_cycles_per_ns / new.l2_cycles_per_ns)
    shares = np.array([used.fp64, used.tensor, used.atomics])
    return shares, shares * np.array(ratios)[:, None]


def _dram_ratio(measured_ns: Floats, used: Throughputs, old: Rates, new: Rates) -> Floats:
    if old.device == new.device:  # Then a bandwidth that is unknown cancels out.
        return np.full_like(measured_ns, old.memory_speed / new.memory_speed)
    traffic = cache_ratio(used.dram * measured_ns * old.peak_bytes_per_ns, old, new)
    return traffic * old.peak_bytes_per_ns / new.peak_bytes_per_ns
