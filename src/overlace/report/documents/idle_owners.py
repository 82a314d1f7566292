"""Which lines and operators keep the GPU idle. Only a page asks, as `--by` does on a screen."""

from collections.abc import Sequence

import polars as pl

from overlace.analysis.attribution import NO_OWNER, attribution_table
from overlace.analysis.idle import find_gaps
from overlace.analysis.study import Study
from overlace.job.results import Analysis
from overlace.report.document import Table
from overlace.result import Shown
from overlace.trace.tables import Trace

_OWNERS = {"source": "line", "operator": "operator"}


def idle_owner_tables(result: Analysis, timelines: Sequence[Shown]) -> list[Table]:
    """From the first timeline, which is the recorded one."""
    if not timelines:
        return []
    timeline = timelines[0].timeline
    is_chosen = ~timeline.program.ops.is_removed
    study = Study(trace=Trace(source="", profiler=""), timeline=timeline, is_chosen=is_chosen)
    gaps, scope, idle = find_gaps(study), timeline.program.scope, pl.col("idle_ns")
    whose = f" of rank {result.lead_rank}" if result.ranks.height > 1 else ""
    tables = []
    for by, noun in _OWNERS.items():
        if by == result.by:  # Its table is there already.
            continue
        owners = attribution_table(study, gaps, by)
        rows = owners.group_by("name").agg(idle_ns=pl.col(scope.column("idle_ns")).sum())
        rows = rows.filter(idle > 0).with_columns(share=idle / idle.sum())
        if (rows["name"] != NO_OWNER).any():
            caption = (
                f"The idle time that the host causes in the {result.scope.noun}{whose}, by the "
                f"{noun} that it was running: {NO_OWNER} is outside any. --by {by} adds the device time."
            )
            columns = {"name": noun.capitalize(), "idle_ns": "GPU idle", "share": "share"}
            rows = rows.sort("idle_ns", "name", descending=[True, False])
            tables.append(Table(f"Idle time by {noun}", rows, columns, caption=caption))
    return tables
