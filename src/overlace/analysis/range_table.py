"""Host time, device time and idle time inside each of the user's ranges."""

import numpy as np
import polars as pl

from overlace.analysis.energy import range_energy_j
from overlace.analysis.idle import Gaps
from overlace.analysis.study import Study
from overlace.program.scope import in_both_scopes
from overlace.program.tables import RangeKind
from overlace.trace.arrays import at
from overlace.trace.intervals import Intervals

_TIMES = ("host_ns", "device_ns", "idle_ns")
RANGE_TOTALS = pl.Schema(
    {"name": pl.String(), "count": pl.Int64()}
    | dict.fromkeys(in_both_scopes(*_TIMES), pl.Int64())
    | {"energy_j": pl.Float64()}
)


def range_table(study: Study, gaps: Gaps) -> pl.DataFrame:
    """Each figure includes the ranges nested inside. Numbered ranges are one row."""
    program = study.program
    rows = np.flatnonzero(program.ranges.kind == RangeKind.ANNOTATION)
    families = pl.Series(program.range_families, dtype=pl.String)
    ranges = pl.DataFrame(
        {
            "name": families.gather(program.ranges.name[rows]),
            "process": program.call_process[program.ranges.begin_call[rows]],
            "start_ns": study.range_times_ns[0][rows],
            "end_ns": study.range_times_ns[1][rows],
        }
    ).sort("process", "start_ns", "end_ns", descending=[False, False, True])
    # A range inside one of its own name adds no time.
    covered_ns = pl.col("end_ns").cum_max().shift().over("process", "name")
    ranges = ranges.with_columns(start_ns=pl.max_horizontal("start_ns", covered_ns))
    ranges = ranges.with_columns(end_ns=pl.max_horizontal("start_ns", "end_ns"))
    parts = [_times(study, gaps, part) for part in ranges.partition_by("process")]
    if not parts:
        return RANGE_TOTALS.to_frame()
    return (
        pl.concat(parts)
        .group_by("name")
        .agg(
            pl.exclude("energy_j").sum(),
            count=pl.len(),
            energy_j=pl.when(pl.col("energy_j").count() > 0).then(pl.col("energy_j").sum()),
        )
        .with_columns(study.means_ns(*_TIMES))
        .select(RANGE_TOTALS.names())
        .cast(RANGE_TOTALS)
        .sort("idle_ns", "host_ns", "name", descending=[True, True, False])
    )


def _times(study: Study, gaps: Gaps, ranges: pl.DataFrame) -> pl.DataFrame:
    """The figures of one process's ranges."""
    program, process = study.program, ranges["process"][0]
    start_ns, end_ns = edges_ns = ranges.select("start_ns", "end_ns").to_numpy().T
    launched, (first, end) = study.launched_before(program.streams.process == process, edges_ns)

    gaps = gaps.take(gaps.is_hosts_fault & (at(program.threads.process, gaps.thread) == process))
    on_gpus = (gaps.gpu == gpu for gpu in np.unique(gaps.gpu))
    idle_by_gpu = [Intervals.union(gaps.start_ns[rows], gaps.end_ns[rows]) for rows in on_gpus]

    columns = {}
    for scope, period in study.periods.items():
        windows, _ = period.windows(np.array([process]))
        launched_ns = np.r_[0, np.cumsum((study.device_ns * period.owns_op)[launched])]
        columns[scope.column("host_ns")] = period.host_windows(process).overlap(start_ns, end_ns)
        columns[scope.column("device_ns")] = launched_ns[end] - launched_ns[first]
        idle_ns = ((idle & windows).overlap(start_ns, end_ns) for idle in idle_by_gpu)
        columns[scope.column("idle_ns")] = sum(idle_ns, np.zeros_like(start_ns))
    energy_j = pl.lit(range_energy_j(study, process, start_ns, end_ns)).cast(pl.Float64)
    return ranges.select("name").with_columns(**columns, energy_j=energy_j)
