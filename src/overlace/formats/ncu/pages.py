"""Reads Nsight Compute's output: the raw page, the details page and the per-kernel summary."""

import re
from itertools import starmap

import polars as pl

from overlace.errors import OverlaceError
from overlace.formats.base import Source
from overlace.formats.counters import table as counters
from overlace.formats.counters.table import CountedDevice, CounterFile
from overlace.formats.ncu.labels import metric_of, stated_metrics
from overlace.formats.ncu.text import read_text_table
from overlace.formats.text.columns import check_units
from overlace.formats.text.numbers import TIME, as_float
from overlace.formats.text.tables import Table, has_header, header_with, read_tables

_HEADER = header_with("kernel name", r"metric name|process id|[a-z0-9_]+__[a-z0-9_.]+")
_IDENTITY = ("id", "process_id", "host_name", "kernel_name", "block_size", "grid_size", "device")
_DESCRIBING = ("kernel_name", "grid_size", "block_size", "cc", "invocations")
_METRIC_TITLE = re.compile(r"__|^memory_l[12]_|^inst_executed$")  # Source counters have no unit.
_DURATION = "gpu__time_duration.sum"
_PARTITION_HZ = "smsp__cycles_elapsed.avg.per_second"
_ARITHMETIC_PER_CYCLE = re.compile(
    r"(smsp__sass_thread_inst_executed_op_\w+\.sum)\.per_cycle_elapsed"
)
_DEVICE_NAME = "device__attribute_display_name"


def is_ncu_csv(source: Source) -> bool:
    return has_header(source, _HEADER)


def read_ncu_csv(source: Source) -> CounterFile:
    return _read(source, read_tables(source, _HEADER, last_needed=("metric_value", "average")))


def read_ncu_text(source: Source) -> CounterFile:
    return _read(source, [read_text_table(source)])


def _read(source: Source, tables: list[Table]) -> CounterFile:
    rows = pl.concat(map(_launches_and_metrics, tables), how="diagonal_relaxed")
    rows = _with_arithmetic_counts(rows)
    device, device_notes = _device(rows)
    return CounterFile(
        source=source.path.name,
        profiler="Nsight Compute",
        launches=counters.as_launches(_launch_columns(rows)),
        metrics=rows.drop("launch", pl.selectors.starts_with(":")),
        device=device,
        notes=[note for table in tables for note in table.notes] + device_notes,
    )


def _launches_and_metrics(table: Table) -> pl.DataFrame:
    """Return the metrics, beside the launches' own text under titles that begin with a colon."""
    titles = table.cells.columns
    if "metric_name" in titles:
        launches, cells = _from_rows(table)
    elif metrics := [title for title in titles if _METRIC_TITLE.search(title)]:
        launches, cells = counters.cells_of_columns(table, "kernel_name", metrics)
    else:
        raise OverlaceError(f"{table.path} has no column of metrics. Export it with ncu --csv.")
    bare_durations = cells.filter(pl.col("text").str.contains(r"^[\d.,]+$"), metric=_DURATION)
    check_units(table, bare_durations, TIME)
    names = cells.filter(metric=_DEVICE_NAME).unique("launch").select("launch", device_name="text")
    described = launches.join(names, on="launch", how="left", maintain_order="left").select(
        pl.col("device_name").alias(":device_name"),
        *(table.text(title).alias(f":{title}") for title in _DESCRIBING),
    )
    rows = described.hstack(counters.metric_columns(table, launches, cells, kilobyte=1000))
    if "stated" in launches.columns and launches.height:
        rows = rows.hstack(launches["stated"].struct.unnest().drop(rows.columns, strict=False))
    return rows


def _from_rows(table: Table) -> tuple[pl.DataFrame, pl.DataFrame]:
    value = next((t for t in ("metric_value", "average") if t in table.cells.columns), None)
    if value is None:
        raise OverlaceError(f'{table.path} has no column "Metric Value". Export it with ncu --csv.')
    rows = table.cells.drop_nulls("kernel_name")
    rows = rows.with_columns(metric_unit=table.text("metric_unit"))
    labels = rows.select("metric_name", "metric_unit").drop_nulls("metric_name").unique()
    labels = labels.with_columns(
        metric=pl.Series(starmap(metric_of, labels.rows()), dtype=pl.String)
    )
    rows = rows.join(
        labels,
        on=("metric_name", "metric_unit"),
        how="left",
        nulls_equal=True,
        maintain_order="left",
    )
    launches, cells = counters.cells_of_rows(
        rows, _IDENTITY, metric=pl.col("metric"), unit=pl.col("metric_unit"), text=value
    )
    return _with_stated(launches, rows) if table.has("rule_description") else launches, cells


def _with_stated(launches: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """Add `stated`: the metrics in the messages of each launch's rules."""
    keys = [title for title in _IDENTITY if title in rows.columns]
    joined = pl.col("rule_description").str.join(" ").str.replace_all(r"\s+", " ")
    messages = rows.group_by(keys, maintain_order=True).agg(joined)["rule_description"]
    stated = [{":": 0.0, **dict(stated_metrics(message))} for message in messages]
    return launches.with_columns(stated=pl.DataFrame(stated, infer_schema_length=None).to_struct())


def _first_of(rows: pl.DataFrame, *metrics: str) -> pl.Expr:
    return pl.coalesce(*(m for m in metrics if m in rows.columns), pl.lit(None, pl.Float64))


def _with_arithmetic_counts(rows: pl.DataFrame) -> pl.DataFrame:
    """The roofline's sections count instructions per cycle. Times the cycles, that is the total."""
    if not {_DURATION, _PARTITION_HZ} <= set(rows.columns):
        return rows
    cycles = pl.col(_PARTITION_HZ) * pl.col(_DURATION) / 1e9
    return rows.with_columns(
        pl.coalesce(_first_of(rows, rate[1]), (pl.col(rate[0]) * cycles).round()).alias(rate[1])
        for rate in map(_ARITHMETIC_PER_CYCLE.fullmatch, rows.columns)
        if rate
    )


def _launch_columns(rows: pl.DataFrame) -> pl.DataFrame:
    def metric(*names: str) -> pl.Expr:
        return _first_of(rows, *names)

    sides: dict[str, pl.Expr] = {}
    sizes = {}
    for shape, total in (("grid", "blocks"), ("block", "threads_per_block")):
        listed = pl.col(f":{shape}_size").str.extract_all(r"\d+")
        listed = pl.when(listed.list.len() == 3).then(listed)
        x, y, z = (
            pl.coalesce(listed.list.get(at).cast(pl.Float64), metric(f"launch__{shape}_dim_{axis}"))
            for at, axis in enumerate("xyz")
        )
        sizes[total] = pl.coalesce(metric(f"launch__{shape}_size"), x * y * z)
        # Some versions list a grid's threads in its column, and not its blocks.
        agrees = pl.when(x * y * z == sizes[total])
        sides |= {
            f"{shape}_{a}": agrees.then(side) for a, side in zip("xyz", (x, y, z), strict=True)
        }
    static, dynamic = (metric(f"launch__shared_mem_per_block_{k}") for k in ("static", "dynamic"))
    with_driver = metric("launch__shared_mem_per_block")
    core_hz = metric(*(f"{unit}__cycles_elapsed.avg.per_second" for unit in ("sm", "gpc")))
    return rows.select(
        name=":kernel_name",
        launch_count=counters.launch_count(pl.col(":invocations")),
        registers=metric("launch__registers_per_thread"),
        shared_bytes=pl.coalesce(
            static + dynamic,
            with_driver - metric("launch__shared_mem_per_block_driver").fill_null(0),
            static,
            dynamic,
        ),
        duration_ns=metric(_DURATION),
        clock_mhz=core_hz / 1e6,
        memory_clock_mhz=metric("dram__cycles_elapsed.avg.per_second") / 1e6,
        **sides,
        **sizes,
    )


def _device(rows: pl.DataFrame) -> tuple[CountedDevice, list[str]]:
    def attribute(name: str) -> pl.Expr:
        return _first_of(rows, f"device__attribute_{name}")

    tenths = (as_float(pl.col(":cc")) * 10).round()
    tenths = pl.when(tenths.is_between(10, 999)).then(tenths)
    transfers_per_s = 2e3 * attribute("memory_clock_rate")  # In kHz, with two transfers a cycle.
    # A details page has no attributes, but gives DRAM's rate beside its share of the peak.
    dram_share = _first_of(rows, "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed") / 100
    peak = pl.when(dram_share > 0.02).then(
        _first_of(rows, "dram__bytes.sum.per_second") / dram_share
    )
    kinds = rows.select(
        name=":device_name",
        major=pl.coalesce(attribute("compute_capability_major"), tenths // 10),
        minor=pl.coalesce(attribute("compute_capability_minor"), tenths % 10),
        sm_count=pl.coalesce(
            attribute("multiprocessor_count"), _first_of(rows, "launch__sm_count")
        ),
        memory_bytes=attribute("total_memory"),
        memory_bytes_per_s=(transfers_per_s * attribute("global_memory_bus_width") / 8).fill_null(
            peak.median()
        ),
        clock_mhz=attribute("clock_rate") / 1e3,
    )
    first = kinds.select(pl.all().drop_nulls().first()).row(0, named=True)
    device = CountedDevice(
        name=first["name"],
        compute_capability=(int(first["major"]), int(first["minor"] or 0))
        if first["major"]
        else None,
        sm_count=int(first["sm_count"] or 0) or None,
        memory_bytes=int(first["memory_bytes"] or 0) or None,
        memory_bytes_per_s=first["memory_bytes_per_s"],
        clock_mhz=first["clock_mhz"],
    )
    is_mixed = any(kinds[key].drop_nulls().n_unique() > 1 for key in ("name", "major", "minor"))
    return device, [counters.MIXED_GPUS] if is_mixed else []
