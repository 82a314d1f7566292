"""How a data-parallel job's samples a second grow with its ranks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from overlace.advice.forecast import Forecaster
from overlace.changes.base import Change
from overlace.changes.ranks import Ranks
from overlace.program.costing.parallelism import recorded_ranks
from overlace.program.edits.samples import samples_a_step
from overlace.program.timeline import Timeline
from overlace.units import SECOND

GOOD_EFFICIENCY = 0.8
_CURVE_RANKS = (1, 2, 4, 8, 16, 32, 64, 256, 1024, 4096, 16384)


@dataclass(frozen=True, slots=True, kw_only=True)
class ScalingPoint:
    ranks: int
    step_ns: int
    throughput_factor: float  # The job's samples a second, over those of the recorded job.
    efficiency: float  # Each rank's, over that of the recorded job with the other changes.


@dataclass(frozen=True, slots=True, kw_only=True)
class Scaling:
    baseline_ranks: int
    ranks: int
    throughput_factor: float
    efficiency: float
    # These need a batch size, which only shapes show.
    samples_per_step: int | None  # Of one rank, as recorded.
    baseline_samples_per_s: float | None
    samples_per_s: float | None
    scales_to_ranks: int  # The last point of the curve before the efficiency is no longer good.
    curve: list[ScalingPoint]


def scaling_of(
    forecaster: Forecaster, changes: Sequence[Change], timeline: Timeline
) -> Scaling | None:
    """`timeline` is the one predicted for the changes. None unless they set the ranks."""
    asked = next((change for change in reversed(changes) if isinstance(change, Ranks)), None)
    if asked is None:
        return None
    program, scope = forecaster.program, forecaster.scope
    recorded, baseline_ns = recorded_ranks(program), max(forecaster.baseline_ns[scope], 1)
    samples_factor = timeline.program.samples_factor

    def time_ns(count: int) -> int:
        varied = [replace(asked, count=count) if change is asked else change for change in changes]
        return max(forecaster.sample.likely_ns(varied)[scope], 1)

    # The first steps give the curve's shape, and the prediction its height.
    sampled_ns = {count: time_ns(count) for count in {*_CURVE_RANKS, recorded, asked.count}}
    height = forecaster.likely_ns(changes, timeline)[scope] / sampled_ns[asked.count]
    times_ns = {count: max(round(height * ns), 1) for count, ns in sampled_ns.items()}
    others = [change for change in changes if change is not asked]
    unscaled_ns = height * forecaster.sample.likely_ns(others)[scope]
    points = {
        count: ScalingPoint(
            ranks=count,
            step_ns=step_ns,
            throughput_factor=round(count / recorded * samples_factor * baseline_ns / step_ns, 4),
            efficiency=round(unscaled_ns / step_ns, 3),
        )
        for count, step_ns in sorted(times_ns.items())
    }
    good = takewhile(lambda n: n <= recorded or points[n].efficiency >= GOOD_EFFICIENCY, points)
    samples, point = samples_a_step(program), points[asked.count]

    def per_s(ranks: float, step_ns: int) -> float | None:
        return samples and round(samples * ranks * SECOND / step_ns, 3)

    return Scaling(
        baseline_ranks=recorded,
        ranks=asked.count,
        throughput_factor=point.throughput_factor,
        efficiency=point.efficiency,
        samples_per_step=samples,
        baseline_samples_per_s=per_s(recorded, baseline_ns),
        samples_per_s=per_s(asked.count * samples_factor, point.step_ns),
        scales_to_ranks=max(good),
        curve=list(points.values()),
    )
