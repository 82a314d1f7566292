"""Reads the CSV of `nvprof --metrics` and `--events`. It has no launch shapes and no durations."""

import polars as pl

from overlace.formats.base import Source
from overlace.formats.counters import table as counters
from overlace.formats.counters.table import CountedDevice, CounterFile
from overlace.formats.text.tables import Table, has_header, header_with, read_tables

# A row for each metric, or with --print-gpu-trace a row for each launch.
_HEADER = header_with("kernel", "metric name|event name") | header_with(
    "kernel", "context", "stream"
)
_NOT_METRICS = ("device", "context", "stream", "kernel", "correlation_id", "line")


def is_nvprof_metrics(source: Source) -> bool:
    return has_header(source, _HEADER)


def read_nvprof_metrics(source: Source) -> CounterFile:
    tables = read_tables(source, _HEADER, last_needed=("avg",))
    rows = pl.concat(map(_launches_and_metrics, tables), how="diagonal_relaxed")
    if all(table.has("invocations") for table in tables):
        # Events and metrics of the same kernels come in a table each.
        kernels = rows.group_by(":device", ":kernel", maintain_order=True)
        rows = kernels.agg(pl.all().drop_nulls().first())
    names = rows[":device"].str.replace(r"\s*\(\d+\)$", "").drop_nulls().unique(maintain_order=True)
    notes = [note for table in tables for note in table.notes]
    if len(names) > 1:
        notes.append(counters.MIXED_GPUS)
    return CounterFile(
        source=source.path.name,
        profiler="nvprof",
        launches=counters.as_launches(rows.select(name=":kernel", launch_count=":invocations")),
        metrics=rows.drop("launch", pl.selectors.starts_with(":")),
        device=CountedDevice(name=names[0] if len(names) else None),
        notes=notes,
    )


def _launches_and_metrics(table: Table) -> pl.DataFrame:
    """Return the metrics, beside the launches' own text under titles that begin with a colon."""
    titles = table.cells.columns
    if "avg" in titles:
        launches, cells = counters.cells_of_rows(
            table.cells.drop_nulls("kernel"),
            ("device", "kernel"),
            metric=pl.coalesce(map(table.text, ("metric_name", "event_name"))).str.to_lowercase(),
            unit=pl.lit(None, pl.String),
            text="avg",
        )
    else:
        metrics = [title for title in titles if title not in _NOT_METRICS]
        launches, cells = counters.cells_of_columns(table, "kernel", metrics)
    level = pl.col("text").str.replace(r"^(?:Idle|Low|Mid|High|Max) \((\d+)\)$", "${1}")
    cells = cells.with_columns(level)  # A utilisation, out of ten.
    described = launches.select(
        pl.col("kernel").str.replace(r" \[\d+\]$", "").alias(":kernel"),
        table.text("device").alias(":device"),
        counters.launch_count(table.text("invocations")).alias(":invocations"),
    )
    return described.hstack(counters.metric_columns(table, launches, cells, kilobyte=1024))
