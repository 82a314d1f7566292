"""What every reader of kernel counters returns, and how a CSV table becomes that."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from overlace.formats.text.columns import base_values
from overlace.formats.text.numbers import as_float, without_groups
from overlace.formats.text.tables import Table

MIXED_GPUS = "The kernels ran on different GPUs, and are all treated as if they ran on the first."

# Null: the file does not say. A summary has one row for many launches, and holds their mean.
LAUNCHES = pl.Schema(
    {
        "name": pl.String(),
        "launch_count": pl.Int64(),
        "blocks": pl.Int64(),
        "threads_per_block": pl.Int64(),
        **{f"{shape}_{axis}": pl.Int64() for shape in ("grid", "block") for axis in "xyz"},
        "registers": pl.Int64(),
        "shared_bytes": pl.Int64(),  # Static plus dynamic, for one block.
        "duration_ns": pl.Int64(),
        "clock_mhz": pl.Float64(),  # As measured during the launch.
        "memory_clock_mhz": pl.Float64(),
    }
)


@dataclass(frozen=True, slots=True, kw_only=True)
class CountedDevice:
    """What a file says about the GPU. The fields are `describe_device`'s arguments."""

    name: str | None = None
    compute_capability: tuple[int, int] | None = None
    sm_count: int | None = None
    memory_bytes: int | None = None
    memory_bytes_per_s: float | None = None
    clock_mhz: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class CounterFile:
    source: str
    profiler: str
    launches: pl.DataFrame  # As LAUNCHES.
    # The same rows, with a float column for each metric under the tool's name for it. Sizes are
    # in bytes, times in nanoseconds, and rates per second.
    metrics: pl.DataFrame
    device: CountedDevice
    notes: list[str] = field(default_factory=list)

    def attribute(self, name: str) -> float | None:
        """One of CUDA's device attributes, such as l2_cache_size, where the file holds it."""
        column = self.metrics.get_column(f"device__attribute_{name}", default=None)
        return None if column is None else next(iter(column.drop_nulls()), None)


def as_launches(known: pl.DataFrame) -> pl.DataFrame:
    """Give a table the columns of LAUNCHES, with nulls for those it lacks."""

    def column(name: str, dtype: pl.DataType) -> pl.Expr:
        if name not in known.columns:
            return pl.lit(None, dtype).alias(name)
        is_rounded = dtype.is_integer() and known.schema[name].is_float()
        return (pl.col(name).round() if is_rounded else pl.col(name)).cast(dtype, strict=False)

    return known.select(column(name, dtype) for name, dtype in LAUNCHES.items())


def cells_of_rows(
    rows: pl.DataFrame, identity: Sequence[str], *, metric: pl.Expr, unit: pl.Expr, text: str
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """From a row for each metric, return each launch's first row, and the metrics' cells."""
    keys = [title for title in identity if title in rows.columns]
    rows = rows.with_columns(launch=pl.col("line").min().over(keys))
    cells = rows.select("launch", "line", metric=metric, unit=unit, text=text)
    return rows.filter(pl.col("line") == pl.col("launch")), cells.drop_nulls("metric")


def cells_of_columns(
    table: Table, name_title: str, metrics: Sequence[str]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """As `cells_of_rows`, from a column for each metric, whose unit stands in a row without a name."""
    is_units = pl.col(name_title).is_null() & pl.any_horizontal(pl.col(metrics).is_not_null())
    units_rows = table.cells.filter(is_units).head(1).to_dicts()
    units = {metric: row[metric] for row in units_rows for metric in metrics}
    launches = table.cells.drop_nulls(name_title).with_columns(launch="line")
    cells = launches.unpivot(
        list(metrics), index=["launch", "line"], variable_name="metric", value_name="text"
    )
    unit = pl.col("metric").replace_strict(units, default=None, return_dtype=pl.String)
    return launches, cells.with_columns(unit=unit)


def metric_columns(
    table: Table, launches: pl.DataFrame, cells: pl.DataFrame, *, kilobyte: int
) -> pl.DataFrame:
    """Return `launch`, and a column for each metric that has a number, in the launches' order."""
    values = cells.select("launch", "metric", base_values(table, cells, kilobyte=kilobyte))
    wide = values.drop_nulls().pivot(
        "metric", index="launch", values="value", aggregate_function="first"
    )
    return launches.select("launch").join(wide, on="launch", how="left", maintain_order="left")


def launch_count(invocations: pl.Expr) -> pl.Expr:
    return as_float(without_groups(invocations)).cast(pl.Int64, strict=False).fill_null(1).clip(1)
