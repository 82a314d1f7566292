"""Model FLOPs utilisation: the counted FLOPs of a step, over its time and the GPU's dense peak."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
import polars as pl

from overlace.analysis.operator_calls import OperatorCalls
from overlace.analysis.rates import work_totals
from overlace.analysis.study import Study
from overlace.trace.arrays import NONE, at, one_of
from overlace.trace.frameworks.kernel_traits import HEAVY
from overlace.trace.frameworks.operators import Category
from overlace.trace.tables import Kind
from overlace.units import SECOND

ENOUGH_COUNTED = 0.5  # Below this share, a figure would mostly measure what the trace lacks.


@dataclass(frozen=True, slots=True, kw_only=True)
class Arithmetic:
    """Of one GPU, in a mean step or else in the span."""

    flops: float
    flops_per_s: float
    precision: str  # That of most of the counted time.
    # Each operator's FLOPs count against the peak of its own precision. None: a peak is unknown.
    peak_flops_per_s: float | None
    counted_share: float  # Of the time in products, convolutions and attention.

    @property
    def mfu(self) -> float | None:
        if not self.peak_flops_per_s or self.counted_share < ENOUGH_COUNTED:
            return None
        # Beyond 1, the GPU is not the one that its name says, or the trace lost kernels.
        share = self.flops_per_s / self.peak_flops_per_s
        return float(f"{share:.4g}") if share <= 1 else None


def arithmetic(study: Study, calls: OperatorCalls) -> Arithmetic | None:
    """None without shapes."""
    program, ops = study.program, study.program.ops
    among = study.step.owns_op if len(program.steps) else study.is_chosen
    if not calls.works:
        return None
    totals = work_totals(study, calls, among)[0].filter(pl.col("flops") > 0)
    if totals.is_empty():
        return None
    is_counted = at(np.array([parts[0].flops > 0 for parts in calls.works]), calls.work, False)
    # A graph that is recorded as a whole, and one's kernels of unknown names, may be products too.
    is_unknown = ops.is_kernel & (ops.graph != NONE) & (ops.category == Category.OTHER)
    may_be_heavy = one_of(ops.category, HEAVY) | is_unknown | (ops.kind == Kind.GRAPH)
    is_heavy = among & (is_counted | may_be_heavy)
    gpus = program.op_gpu[is_heavy]
    if len(program.steps):
        step = pl.DataFrame({"step": ops.step[is_heavy], "gpu": gpus}).unique()["step"].to_numpy()
        times_ns = study.step.time_ns[step[step != NONE]]
    else:
        times_ns = np.full(len(np.unique(gpus)), study.timeline.span_ns)
    flops, peaks = float(totals["flops"].sum()), totals["peak_flops_per_s"]
    peak_s = float((totals["flops"] / peaks).sum())
    by_precision = totals.group_by("precision").agg(pl.sum("device_ns"))
    counted_ns, heavy_ns = (study.device_ns[rows].sum() for rows in (among & is_counted, is_heavy))
    return Arithmetic(
        flops=flops / len(times_ns),
        flops_per_s=flops * SECOND / max(int(times_ns.sum()), 1),
        precision=by_precision.sort("device_ns", "precision")["precision"][-1],
        peak_flops_per_s=None if peaks.has_nulls() else flops / peak_s,
        counted_share=round(float(counted_ns / heavy_ns), 4),
    )


def mean_arithmetic(of_ranks: Sequence[Arithmetic | None]) -> Arithmetic | None:
    """Over the ranks that recorded shapes."""
    if not (known := [one for one in of_ranks if one]):
        return None
    flops_per_s = fmean(one.flops_per_s for one in known)
    used = [one.flops_per_s / one.peak_flops_per_s for one in known if one.peak_flops_per_s]
    return replace(
        known[0],
        flops=fmean(one.flops for one in known),
        flops_per_s=flops_per_s,
        peak_flops_per_s=flops_per_s / fmean(used) if len(used) == len(known) else None,
        counted_share=round(fmean(one.counted_share for one in known), 4),
    )
