"""Where the time went, as tables, and as one line each for the first screen of `analyze`."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial

import polars as pl

from overlace.analysis.breakdown import used_devices
from overlace.analysis.memory import memory_line
from overlace.job.results import Analysis
from overlace.notes import code_of
from overlace.report.document import (
    Block,
    Column,
    Facts,
    Gap,
    Row,
    SideBySide,
    Table,
    View,
    as_limited,
)
from overlace.report.documents.kernel_tables import (
    categories_line,
    category_table,
    hides_its_kernels,
    kernel_rows,
)
from overlace.report.documents.launch_shapes import launches_line
from overlace.report.documents.model_figures import model_blocks, model_facts, of_peak_words, shaped
from overlace.report.documents.rank_tables import RankTables
from overlace.report.documents.scoped_tables import NOTABLE_SHARE, ScopedTables, detailed_table
from overlace.report.documents.step_kinds import kind_tables, step_facts
from overlace.report.words import IDLE_CAUSES, PARTS
from overlace.trace.frameworks.host_ranges import short_range_name
from overlace.trace.frameworks.names import abbreviated_kernel
from overlace.trace.tables import COUNTER_PASSES
from overlace.units import (
    SECOND,
    format_bytes,
    format_joules,
    format_ns,
    format_share,
)

_NO_OVERLAP_CAUSES = {
    "host_late": "late launches",
    "synchronisation": "synchronisations",
    "default_stream": "the default stream",
    "pageable_memory": "pageable memory",
    "event_wait": "event waits",
    "copy_engine": "a busy copy engine",
    "no_room": "no room on the SMs",
}
_GPU_TIME_TITLES = {
    "compute": "kernels",
    "copy": "copies",
    "communication": "comm.",
    "idle": "idle",
}
# A crowded first screen gives these up before it gives up advice.
_MINOR_FACTS = ("Idle because", "No overlap", "Critical path", "Over ranks", "Outliers")
_FOLDERS = r"\S*/(\S+\.py\()"
_LONGEST_FACT = 120  # Characters: two lines.


class AnalysisTables(ScopedTables):
    def __init__(self, result: Analysis) -> None:
        super().__init__(result)
        self.idle = self._by_time(result.idle, pl.col("cause").replace(IDLE_CAUSES))
        self.path = self._by_time(result.critical_path, pl.col("part").replace(PARTS))
        if COUNTER_PASSES in map(code_of, result.notes):  # The gaps are not the program's.
            self.idle, self.path = self.idle.clear(), self.path.clear()
        cause = pl.col("cause").replace(_NO_OVERLAP_CAUSES)
        limited = pl.format("{} ({})", cause, pl.col("limit").str.replace_all("_", " "))
        self.no_overlap = self._by_time(result.no_overlap, pl.coalesce(limited, cause))
        self.energy = result.ranges.drop_nulls("energy_j").sort(
            "energy_j", "name", descending=[True, False]
        )

    def blocks(self) -> Iterator[Block]:
        kernels = self._kernels()
        if self.result.devices.is_empty():  # A summary of kernels, without a timeline.
            yield Gap()
            yield Facts({"Kernel time": categories_line(self.result)}, views=View.FIRST)
            yield category_table(self.result, self.caption)
            yield replace(kernels, length=lambda rows: 4 * rows, views=View.ALL)
            yield Gap()
            return
        ranges, attribution = self._ranges(), self._attribution()
        if attribution:
            yield replace(attribution, length=lambda rows: 4 * rows, views=View.FIRST)
        else:
            yield Gap()
            yield Facts(self._summary(), minor=_MINOR_FACTS, views=View.FIRST)
            yield SideBySide([ranges, kernels], views=View.FIRST)
        yield from kind_tables(self.result.steps)
        yield from (self._devices(), *self._causes(), self._syncs(), ranges)
        yield from (category_table(self.result, self.caption), kernels)
        yield from filter(None, [attribution, *model_blocks(self.result), self._memory()])
        yield from RankTables(self.result).blocks()

    def _by_time(self, frame: pl.DataFrame, name: pl.Expr) -> pl.DataFrame:
        time = pl.col(self.time)
        named = frame.filter(time > 0).select(name=name, time_ns=time, share=time / time.sum())
        return named.sort("time_ns", descending=True, maintain_order=True)

    def _summary(self) -> dict[str, str]:
        used = used_devices(self.result.devices)
        no_overlap = self.no_overlap.filter(pl.col("time_ns") > self.notable_ns * self.gpu_count)
        costs = (f"{name} {format_ns(time_ns)}" for name, time_ns, _ in no_overlap[:3].rows())
        is_often_idle = sum(self.idle["time_ns"]) > self.notable_ns * self.gpu_count
        return {
            "GPU time" if used.height == 1 else "Mean GPU time": self._gpu_time_line(used),
            "Kernel time": categories_line(self.result),
            **model_facts(self.result),
            "Memory": memory_line(self.result.memory),
            "Idle because": _shares_line(self.idle) if is_often_idle else "",
            "Host waits in": self._syncs_line(),
            "No overlap": self.summed(", ".join(costs)),
            "Critical path": _shares_line(self.path),
            "Launches": "" if hides_its_kernels(self.result) else launches_line(self.result),
            **RankTables(self.result).facts(),
            "Energy": self._energy_line(),
            **step_facts(self.result.steps),
        }

    def _gpu_time_line(self, used: pl.DataFrame) -> str:
        means, parts = used.select(pl.col("^.*_ns$").mean()).row(0, named=True), []
        for part in _GPU_TIME_TITLES:
            if time_ns := means[self.column(f"{part}_ns")]:
                parts.append(f"{PARTS.get(part, part)} {format_ns(time_ns)}")
                if (hidden_ns := means.get(self.column(f"{part}_hidden_ns"), 0)) > 0.01 * time_ns:
                    parts[-1] += f" ({format_share(hidden_ns, time_ns)} hidden)"
        return ", ".join(parts)

    def _energy_line(self) -> str:
        """The measured energy over the span, and that of the ranges which used most."""
        measured = self.result.devices.drop_nulls("energy_j")
        if measured.is_empty():
            return ""
        power_w = (measured["energy_j"] / measured["span_ns"].clip(1) * SECOND).sum()
        total = f"{format_joules(float(measured['energy_j'].sum()))} at {power_w:,.0f} W"
        ranges = [f"{r['name']} {format_joules(r['energy_j'])}" for r in self.energy[:4].to_dicts()]
        return f"{total}: {', '.join(ranges)}" if ranges else total

    def _syncs_line(self) -> str:
        """The waits that cost the most, if they cost much."""
        idle = self.column("idle_ns")
        rows = self.result.syncs.filter(pl.col(idle) > self.notable_ns * self.gpu_count)
        rows = rows.select(pl.col("where").str.replace(_FOLDERS, "$1"), idle)
        costs = [f"{where} ({format_ns(time_ns)} idle)" for where, time_ns in rows[:2].rows()]
        return "; ".join(costs if len("".join(costs)) < _LONGEST_FACT else costs[:1])

    def _syncs(self) -> Table:
        idle = self.column("idle_ns")
        return detailed_table(
            "Where the host waits",
            self.result.syncs,
            {"where": self.summed("The host waits in"), idle: "GPU idle"},
            {"count": "waits in all"},
            self.caption,
            notable=pl.col(idle) > 0,
            length=as_limited,
        )

    def _devices(self) -> Table:
        def spell(part: str, row: Row) -> str:
            time_ns = row[self.column(f"{part}_ns")]
            if hidden_ns := row.get(self.column(f"{part}_hidden_ns")):
                return f"{format_ns(time_ns)} ({format_share(hidden_ns, time_ns)} hidden)"
            return format_ns(time_ns)

        times = {
            self.column(f"{part}_ns"): Column(title, partial(spell, part))
            for part, title in _GPU_TIME_TITLES.items()
        }
        rows = self.result.devices.with_columns(
            pl.col(list(times)).fill_null(0), pl.col("bound").replace(PARTS)
        )
        name = Column("Rank:GPU", "{rank}:{index} {name}".format_map)
        return detailed_table(
            "GPUs", rows, {"name": name, **times, "bound": "bound"}, {}, self.caption
        )

    def _causes(self) -> Iterator[Table]:
        for title, rows, name, time in (
            ("Why the GPU is idle", self.idle, self.summed("Idle because"), "time"),
            ("Critical path", self.path, "Critical path", "time"),
            (
                "Why work does not overlap",
                self.no_overlap,
                self.summed("No overlap because of"),
                "at most",
            ),
        ):
            columns = {"name": name, "time_ns": time}
            yield detailed_table(title, rows, columns, {"share": "share"}, self.caption)
        outliers = list(map(asdict, self.result.steps.outliers)) if self.result.steps else []
        outlier = Column("Outlier", "step@{index}: {cause}".format_map)
        yield detailed_table("Outliers", outliers, {"cause": outlier, "time_ns": "time"})
        # On a page, this is a column of the ranges.
        columns = {"name": "Range", "energy_j": "energy in all"}
        yield Table("Energy", self.energy, columns, length=as_limited, views=View.FULL)

    def _kernels(self) -> Table:
        name = Column(self.summed("Kernel"), lambda row: abbreviated_kernel(row["label"]))
        caption = self.caption
        if self.result.devices.height > 1:
            caption += " Launches and times in all add up the GPUs."
        return detailed_table(
            "Kernels",
            kernel_rows(self.result),
            {"label": name, self.time: "time", "share": "share"},
            {
                "function": "function",
                "category": "category",
                "count": "launches",
                "sum_ns": "in all",
                "critical_ns": "in all on the critical path",
            },
            caption,
            notable=pl.col(self.time) > 0,
            length=as_limited,
        )

    def _ranges(self) -> Table:
        host, device, idle = (self.column(f"{time}_ns") for time in ("host", "device", "idle"))
        is_long = pl.col(host) + pl.col(device) > self.notable_ns
        # A range around the whole step would only repeat the verdict.
        holds_all = (pl.col(device) >= 0.99 * float(self.result.kernels[self.time].sum())) & (
            pl.col(host) >= 0.9 * pl.col(host).filter(is_long).max()
        )
        order = pl.col(idle) + pl.col(device), host, "name"
        name = Column(self.summed("Range"), lambda row: short_range_name(row["name"]))
        return detailed_table(
            "Ranges",
            self.result.ranges.sort(order, descending=[True, True, False], nulls_last=True),
            {"name": name, host: "host", idle: "GPU idle"},
            {device: "device", "count": "count", "energy_j": "energy in all"},
            self.caption,
            notable=is_long & ~holds_all,
            length=as_limited,
        )

    def _attribution(self) -> Table | None:
        rows, by = self.result.attribution, self.result.by
        if rows is None or by is None:
            return None
        device, idle = self.column("device_ns"), self.column("idle_ns")
        time = pl.sum_horizontal(device, idle)
        rows = rows.with_columns(share=(time / time.sum()).fill_nan(None))
        if by == "kernel":
            labels = kernel_rows(self.result).drop_nulls("function")["function", "label"]
            rows = rows.with_columns(pl.col("name").replace(dict(labels.rows())))
        if by == "operator":
            rates = self.result.rates.unique(["name", "shapes"], keep="last")
            shares = pl.Series(map(of_peak_words, rates.to_dicts()), dtype=pl.String)
            rates = rates.with_columns(of_peak=shares)
            rows = rows.join(
                rates["name", "shapes", "of_peak"],
                ["name", "shapes"],
                "left",
                nulls_equal=True,
                maintain_order="left",
            )
        name = Column(self.summed(by.capitalize()), lambda row: shaped(row["name"], row))
        return detailed_table(
            f"By {by}",
            rows,
            {
                "name": name,
                device: "device",
                idle: "GPU idle",
                "share": "share",
                "of_peak": "of peak",
            },
            caption=self.caption,
            notable=time > 0,
            length=lambda rows: 5 * rows,
        )

    def _memory(self) -> Table:
        memory = self.result.memory
        columns: dict[str, Column | str] = {
            "name": "Memory at its peak",
            "bytes": Column("size", lambda row: format_bytes(row["bytes"])),
            "count": "allocations",
        }
        owners = list(map(asdict, memory.owners)) if memory else []
        return detailed_table(
            "Memory", owners, columns, caption=memory_line(memory), length=as_limited
        )


def _shares_line(times: pl.DataFrame) -> str:
    notable = times.filter(pl.col("share") > NOTABLE_SHARE).rows()
    return ", ".join(f"{name} {format_share(share, 1)}" for name, _, share in notable)
