"""Scores the what-if of a report that has only throughputs, on kernels timed at two settings.

The measurements hold counts, so each throughput is a count over the measured time and the peak.
Run `python -m benchmarks.kernel_fit.throughputs`.
"""

from collections.abc import Iterator

import numpy as np

from benchmarks.kernel_fit.across_devices import moves
from benchmarks.kernel_fit.measurements import Series, clock_sweeps
from benchmarks.kernel_fit.solving import unfitted
from benchmarks.kernel_fit.sweeps import highest, part, settings
from overlace.costs.kernels.clocks import Clocks
from overlace.costs.kernels.rates import Rates, rates_at
from overlace.costs.kernels.scaling import Setting
from overlace.costs.kernels.throughputs import Throughputs, rescaled_by_throughputs

Pair = tuple[Series, Setting, Series, Setting]
_SCHEDULERS = 4


def _clock_pairs() -> Iterator[Pair]:
    for series in clock_sweeps():
        device, (top, top_rows) = unfitted(series.device_key), highest(series)
        for clocks, rows in settings(series):
            if clocks != top:
                yield (
                    part(series, top_rows[rows]),
                    (device, top),
                    part(series, rows),
                    (device, clocks),
                )


def _device_pairs() -> Iterator[Pair]:
    for move in moves():
        before, after = (
            (unfitted(side.device_key), Clocks(float(side.runs.core_mhz[0])))
            for side in (move.source, move.target)
        )
        yield move.source, before, move.target, after


def _throughputs(series: Series, rates: Rates) -> Throughputs:
    counts, time_ns = series.launches, series.runs.time_ns
    cycles, unknown = time_ns * rates.cycles_per_ns * rates.sms, np.full(len(counts), np.nan)
    return Throughputs(
        dram=np.minimum(counts.dram_bytes / time_ns / rates.peak_bytes_per_ns, 1),
        caches=np.minimum(counts.shared_transactions / cycles, 1),
        sm=np.minimum(counts.warp_instructions / cycles / _SCHEDULERS, 1),
        fp64=np.minimum(rates.peak_ns(2 * counts.fp64_instructions, "fp64") / time_ns, 1),
        tensor=unknown,
        atomics=unknown,
    )


def _score(name: str, pairs: Iterator[Pair]) -> None:
    parts = []
    for source, before, target, after in pairs:
        old, new, time_ns = rates_at(*before), rates_at(*after), source.runs.time_ns
        used = _throughputs(source, old)
        ours = rescaled_by_throughputs(time_ns, source.launches, used, before=before, after=after)
        naive_ns = time_ns * old.cycles_per_ns * old.sms / (new.cycles_per_ns * new.sms)
        parts.append(np.array([*ours, naive_ns]) / target.runs.time_ns)
    likely, low, high, naive = np.hstack(parts)
    print(f"{name}: {len(likely)} pairs, {np.mean((low <= 1) & (high >= 1)):.0%} in the interval")
    for label, ratios in (("by throughputs", likely), ("by SMs times their clock", naive)):
        median, ninth = np.quantile(abs(ratios - 1), [0.5, 0.9])
        print(f"  {label}: median error {median:.1%}, 90th percentile {ninth:.0%}")


if __name__ == "__main__":
    _score("Other clocks", _clock_pairs())
    _score("Another GPU", _device_pairs())
