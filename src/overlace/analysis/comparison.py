"""Whether the step or the span differs between two runs."""

from dataclasses import dataclass
from typing import Literal

import polars as pl

from overlace.analysis.breakdown import gpus_summed, used_devices
from overlace.analysis.noise import noise_ns, step_scatter
from overlace.analysis.step_summary import StepSummary

# Clocks and memory placement differ between runs in ways that no step of one run shows.
LEAST_CHANGE = 0.01

Outcome = Literal["faster", "slower", "same"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Run:
    """One side, as `analyze` describes it."""

    steps: StepSummary | None
    devices: pl.DataFrame
    kernels: pl.DataFrame
    operators: pl.DataFrame
    ranges: pl.DataFrame
    idle: pl.DataFrame

    @property
    def span_ns(self) -> int:
        return int(max(self.devices["span_ns"]))

    @property
    def used_devices(self) -> pl.DataFrame:
        return used_devices(self.devices)

    @property
    def steady_count(self) -> int:
        return self.steps.count - self.steps.warmup_count if self.steps else 0

    @property
    def steady_times_ns(self) -> list[int]:
        """Without the very first step, whose time is not alike as no step ran before it."""
        return self.steps.times_ns[max(self.steps.warmup_count, 1) :] if self.steps else []

    def step_ns(self, statistic: str | None) -> int | None:
        if not self.steps:
            return None
        return self.steps.mean_ns if statistic == "mean" else self.steps.median_ns

    def gpus_summed(self, per_step: bool) -> float:
        return gpus_summed(self.devices, per_step)


@dataclass(frozen=True, slots=True, kw_only=True)
class Headline:
    """The one time that a comparison is about."""

    measure: Literal["step", "span"]
    statistic: Literal["median", "mean"] | None
    before_ns: int
    after_ns: int
    noise_ns: int | None  # Unknown without two steps after the first on each side.

    @property
    def per_step(self) -> bool:
        return self.measure == "step"

    @property
    def difference_ns(self) -> int:
        return self.after_ns - self.before_ns

    @property
    def relative_change(self) -> float:
        return self.difference_ns / max(self.before_ns, 1)

    @property
    def outcome(self) -> Outcome:
        if abs(self.difference_ns) <= (self.noise_ns or LEAST_CHANGE * self.before_ns):
            return "same"
        return "slower" if self.difference_ns > 0 else "faster"

    def fails(self, limit: float) -> bool:
        return self.outcome == "slower" and self.relative_change > limit


def headline(before: Run, after: Run) -> Headline:
    if not (before.steps and after.steps):
        return Headline(
            measure="span",
            statistic=None,
            before_ns=before.span_ns,
            after_ns=after.span_ns,
            noise_ns=None,
        )
    # A median would overlook slow steps that recur.
    of_median = not (before.steps.is_uneven or after.steps.is_uneven)
    before_ns, after_ns = (
        steps.median_ns if of_median else steps.mean_ns for steps in (before.steps, after.steps)
    )
    old, new = (step_scatter(run.steady_times_ns, of_median=of_median) for run in (before, after))
    return Headline(
        measure="step",
        statistic="median" if of_median else "mean",
        before_ns=before_ns,
        after_ns=after_ns,
        noise_ns=round(max(noise_ns(old, new)[0], LEAST_CHANGE * before_ns))
        if old and new
        else None,
    )
