"""The steady step, its kinds, its spread, its warm-up, its drift and its outliers."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from overlace.analysis.attribution import NO_OWNER, owned_time
from overlace.analysis.drift import trend_ns
from overlace.analysis.idle import Gaps
from overlace.analysis.step_kinds import StepKind, leading_kernel, step_kinds
from overlace.analysis.study import Study
from overlace.lifting.warm_up import signs_of_warm_up
from overlace.notes import Note
from overlace.program.scope import STEP, Scope, scope_for
from overlace.trace.arrays import Flags, Ints, at, ints, one_of, sum_by
from overlace.trace.frameworks.call_kinds import ALLOCATIONS
from overlace.units import format_ns

_MOST_OUTLIERS = 5
_ByGrouping = dict[str, pl.DataFrame]


@dataclass(frozen=True, slots=True, kw_only=True)
class Outlier:
    index: int  # As in --range step@K.
    time_ns: int
    cause: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Drift:
    first_ns: int
    last_ns: int
    kernel: str | None  # The one that holds most of the difference, if one does.


@dataclass(frozen=True, slots=True, kw_only=True)
class StepSummary:
    """All but `kinds` describes the kind of step that takes the most time."""

    kinds: list[StepKind]
    may_be_layers: bool  # Nothing shows a repeat to be a whole iteration.
    count: int
    warmup_count: int
    lost_count: int
    lost: list[int]  # The steps that are left out because they lack kernels, by index.
    median_ns: int
    mean_ns: int
    is_uneven: bool  # Slow steps recur, so all other step figures are means.
    p10_ns: int
    p90_ns: int
    found_by: Note
    warmup_signs: list[str]
    before_ns: int  # From the span's start to the first steady step.
    outlier_count: int
    outliers: list[Outlier]  # The slowest first.
    drift: Drift | None
    times_ns: list[int]  # Every step of the process that has the most,
    indices: list[int]  # and its K in --range step@K.

    @property
    def scope(self) -> Scope:
        return scope_for(has_steps=True, may_be_layers=self.may_be_layers)

    @property
    def count_of_all_kinds(self) -> int:
        return self.count + sum(kind.count for kind in self.kinds[1:])

    @property
    def typical_ns(self) -> int:
        return self.mean_ns if self.is_uneven else self.median_ns


def summarise_steps(study: Study, gaps: Gaps, devices: pl.DataFrame) -> StepSummary | None:
    steps = study.program.steps
    if not len(steps):
        return None
    start_ns, time_ns = study.step.start_ns, study.step.time_ns
    median_ns = int(np.median(time_ns[steps.is_timed]))
    process, counts = np.unique(steps.process, return_counts=True)
    in_process = steps.process == process[counts.argmax()]
    is_main = ~np.isin(steps.kind, list(steps.kind_counts)[1:])
    is_reported = in_process & is_main
    p10_ns, p90_ns = np.quantile(time_ns[steps.is_timed], (0.1, 0.9))
    is_lost = np.isin(np.arange(len(steps)), study.losses.steps)
    is_warm_up = ~steps.is_steady & ~is_lost
    signs = signs_of_warm_up(study.program)
    outlier_rows = _outlier_rows(study)
    return StepSummary(
        kinds=step_kinds(study, devices, in_process),
        may_be_layers=study.program.repeats_may_be_layers,
        count=int(is_reported.sum()),
        warmup_count=int((is_reported & is_warm_up).sum()),
        lost_count=int(is_lost[is_reported].sum()),
        lost=np.flatnonzero((is_lost & is_reported)[in_process]).tolist(),
        median_ns=median_ns,
        mean_ns=int(time_ns[steps.is_timed].mean()),
        is_uneven=bool(steps.is_uneven[steps.is_timed].any()),
        p10_ns=int(p10_ns),
        p90_ns=int(p90_ns),
        found_by=study.steps_found_by or Note("steps_by_workload", ""),
        warmup_signs=[
            sign
            for sign, count in signs.items()
            if count[is_warm_up & is_main].max(initial=0) > np.median(count[steps.is_timed])
        ],
        before_ns=max(int(start_ns[~is_warm_up].min()) - study.timeline.extent_ns[0], 0),
        outlier_count=len(outlier_rows),
        outliers=_outliers(study, gaps, outlier_rows[:_MOST_OUTLIERS], median_ns),
        drift=_drift(study, in_process & steps.is_timed),
        times_ns=time_ns[is_reported].tolist(),
        indices=np.flatnonzero(is_reported[in_process]).tolist(),
    )


def _drift(study: Study, among: Flags) -> Drift | None:
    time_ns = study.step.time_ns
    if (trend := trend_ns(time_ns[among])) is None:
        return None
    # Each launch counts for how late its step is, as in the slope of a straight line's fit.
    lateness = np.zeros(len(among))
    lateness[among] = np.linspace(-1, 1, len(trend)) * np.sign(trend[-1] - trend[0])
    kernel, part = leading_kernel(
        study, study.device_ns * at(lateness, study.program.ops.step, 0.0)
    )
    holds_most = 2 * part > lateness[among] @ trend
    return Drift(
        first_ns=int(trend[0]), last_ns=int(trend[-1]), kernel=kernel if holds_most else None
    )


def _outlier_rows(study: Study) -> Ints:
    """The slowest first. A step that stalls in several processes counts once."""
    rows, process = np.flatnonzero(study.step.is_outlier), study.program.steps.process
    rows = rows[np.argsort(-study.step.time_ns[rows], kind="stable")]
    _, first = np.unique(rows - np.searchsorted(process, process[rows]), return_index=True)
    return rows[np.sort(first)]


def _outliers(study: Study, gaps: Gaps, rows: Ints, median_ns: int) -> list[Outlier]:
    if not len(rows):
        return []
    time_ns, process = study.step.time_ns, study.program.steps.process
    owned = {by: owned_time(study, gaps, by) for by in ("kernel", "range")}
    in_steps_ns = pl.col(STEP.column("device_ns"), STEP.column("idle_ns")).sum()
    totals = {by: rows.group_by("name").agg(in_steps_ns) for by, rows in owned.items()}
    return [
        Outlier(
            index=int(row - np.searchsorted(process, process[row])),
            time_ns=int(time_ns[row]),
            cause=_cause(study, owned, totals, int(row), int(time_ns[row]) - median_ns),
        )
        for row in rows
    ]


def _cause(study: Study, owned: _ByGrouping, totals: _ByGrouping, step: int, excess_ns: int) -> str:
    """Name the one thing that differs most from a typical step, in the step's own direction."""
    sign, word = (1, "more") if excess_ns > 0 else (-1, "less")
    start_ns, end_ns = study.step.start_ns[step], study.step.end_ns[step]
    process_count = len(np.unique(study.program.steps.process))

    def most_changed(by: str, column: str) -> tuple[float, str]:
        began_ns = ints(owned[by]["start_ns"])
        this_step = owned[by]["name", column].filter((began_ns >= start_ns) & (began_ns < end_ns))
        this_ns = dict(this_step.group_by("name").sum().rows())
        return max(
            (sign * (this_ns.get(name, 0) / process_count - ns / study.step.count), name)
            for name, ns in totals[by].select("name", STEP.column(column)).rows()
        )

    calls, timeline = study.program.calls, study.timeline
    rows = np.flatnonzero(one_of(calls.kind, ALLOCATIONS))
    call_ns = timeline.call_end_ns[rows] - timeline.call_start_ns[rows]
    by_step_ns = sum_by(calls.step[rows], call_ns, len(study.program.steps))
    allocation_ns = sign * (by_step_ns[step] - by_step_ns[study.step.is_typical].mean())
    if 2 * allocation_ns > abs(excess_ns):
        return f"{format_ns(allocation_ns)} {word} in allocations"
    kernel_ns, kernel = most_changed("kernel", "device_ns")
    idle_ns, owner = most_changed("range", "idle_ns")
    if 4 * max(kernel_ns, idle_ns) < abs(excess_ns):
        return "spread over many causes"
    if kernel_ns > idle_ns:
        return f"{format_ns(kernel_ns)} {word} in {kernel}"
    where = "" if owner == NO_OWNER else f' in "{owner}"'
    return f"{format_ns(idle_ns)} {word} waiting for the host{where}"
