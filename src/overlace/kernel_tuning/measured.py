"""The diagnosis of each launch from what the profiler measured. In its table, null is unknown."""

import polars as pl

from overlace.formats.counters.table import CounterFile

MEASURED = pl.Schema({"measured_bound": pl.String(), "achieved_occupancy": pl.Float64()})


def measured_columns(counters: CounterFile | None, height: int) -> pl.DataFrame:
    """A row for each launch. Without counters, all is null."""
    return pl.DataFrame(schema=MEASURED).clear(height)
