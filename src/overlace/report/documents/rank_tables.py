"""Communication, and how ranks differ, as tables and as lines for the first screen."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from overlace.report.document import (
    Block,
    Column,
    Facts,
    Row,
    Table,
    View,
    as_limited,
)
from overlace.report.documents.scoped_tables import NOTABLE_SHARE, ScopedTables, detailed_table
from overlace.report.words import PARTS
from overlace.trace.frameworks.host_ranges import short_range_name
from overlace.trace.frameworks.names import abbreviated_kernel
from overlace.units import (
    format_bytes,
    format_ns,
    format_share,
)

RANK_FIGURES = {
    "step_ns": "step",
    "compute_ns": "kernels",
    "copy_ns": "copies",
    "communication_ns": "communication",
    "idle_ns": "idle",
    "waiting_ns": "waits for others",
    "caused_wait_ns": "others wait for it",
}


class RankTables(ScopedTables):
    def blocks(self) -> Iterator[Block]:
        yield from (*self._ranks(), self._collectives(), self._exposed())
        yield Facts({"Slow link": self.result.slow_link}, views=View.DETAILED)

    def facts(self) -> dict[str, str]:
        return {
            "Exposed": self._exposed_line(),
            "Collectives": "" if self.result.slow_link else self.collectives_line(),
            "Slow link": self.result.slow_link or "",
            "Over ranks": self._spread_line(),
        }

    def _exposed_line(self) -> str:
        """A GPU's mean, as in the line of its time."""
        time = pl.col(self.time)
        rows = self.result.exposed.with_columns(time / self.gpu_count)
        rows = rows.filter(time.sum().over("on") > self.notable_ns)
        if rows.is_empty():
            return ""
        rows = rows.filter(time.sum().over("on") == time.sum().over("on").max())
        totals = rows.group_by("name").agg(time.sum()).sort(-time, "name")
        name, time_ns = totals.row(0)
        main = rows.filter(name=name).sort(-time, maintain_order=True).row(0, named=True)
        total_ns = float(totals[self.time].sum())
        words = format_ns(total_ns) + (" of the idle time" if main["on"] == "host" else "")
        words += f", {format_share(time_ns, total_ns)}" if totals.height > 1 else ""
        part = "it" if main[self.time] > 0.99 * time_ns else format_ns(main[self.time])
        return f"{words} in {name}; {_waiter(main)} waits for {part}"

    def _exposed(self) -> Table:
        columns: dict[str, Column | str] = {
            "name": Column(self.summed("Exposed"), "{name} on the {on}".format_map),
            "waiter": Column("what waits", _waiter),
            self.time: "time",
        }
        return detailed_table(
            "Exposed communication",
            self.result.exposed.sort(self.time, descending=True, maintain_order=True),
            columns,
            {"count": "calls in all"},
            f"{self.caption} On the host, it is part of the GPU's idle time.",
            notable=pl.col(self.time) > 0,
            length=as_limited,
        )

    def collectives_line(self) -> str:
        parts = []
        for row in self.result.collectives.iter_rows(named=True):
            transfer_ns, wait_ns = row[self.column("transfer_ns")], row[self.column("wait_ns")]
            at = "," if row["bus_is_lower_bound"] else " at"
            rate = f"{at} {_bus_rate(row)} on the bus" if row["bus_bytes_per_s"] else ""
            if transfer_ns is not None and wait_ns is not None:
                if transfer_ns + wait_ns > self.notable_ns:
                    rest = (
                        "transfers or awaits absent ranks" if row["holds_waiting"] else "transfers"
                    )
                    parts.append(
                        f"{row['name']} waits {format_ns(wait_ns)}, and {rest} for "
                        f"{format_ns(transfer_ns)}{rate}"
                    )
            elif rate and row["sum_ns"] > NOTABLE_SHARE * self.span_ns:
                parts.append(f"{row['name']}{rate}")
        return "; ".join(parts[:2])

    def _spread_line(self) -> str:
        """The figures in which ranks differ most."""
        width = pl.col("max_ns") - pl.col("min_ns")
        rows = self.result.spread.filter(
            ~pl.col("figure").is_in(["span", "waiting"]), width > self.notable_ns
        ).sort(width, descending=True, maintain_order=True)
        return "; ".join(
            f"{PARTS.get(row['figure'], row['figure'])} {format_ns(row['min_ns'])} to "
            f"{format_ns(row['max_ns'])} (rank {row['max_rank']})"
            for row in rows[:2].to_dicts()
        )

    def _ranks(self) -> Iterator[Table]:
        def with_rank(end: str, row: Row) -> str:
            return f"{format_ns(row[f'{end}_ns'])} ({row[f'{end}_rank']})"

        columns: dict[str, Column | str] = {
            "figure": "Over ranks",
            "min_ns": Column("least (rank)", partial(with_rank, "min")),
            "median_ns": "median",
            "max_ns": Column("most (rank)", partial(with_rank, "max")),
        }
        spread = self.result.spread.with_columns(pl.col("figure").replace(PARTS))
        yield detailed_table("How ranks differ", spread, columns, caption=self.caption)
        columns = {"source": "file", "rank": "rank", **RANK_FIGURES}
        yield Table("Ranks", self.result.ranks, columns, caption=self.caption, views=View.PAGE)

    def _collectives(self) -> Table:
        columns: dict[str, Column | str] = {
            "name": Column("Collective", "{name} on the {on}".format_map),
            "members": "ranks",
            "matched_count": Column("matched", "{matched_count:,} of {count:,}".format_map),
            self.column("wait_ns"): "waiting",
            self.column("transfer_ns"): "transfer",
            "bus_bytes_per_s": Column("bus", _bus_rate),
        }
        return detailed_table("Collectives", self.result.collectives, columns, caption=self.caption)


def _waiter(row: Row) -> str:
    if row["waiter"] is None:
        return "no queued work"
    waiter = abbreviated_kernel(row["waiter"])
    return f'{waiter} in "{short_range_name(row["range"])}"' if row["range"] else waiter


def _bus_rate(row: Row) -> str:
    rate = f"{format_bytes(row['bus_bytes_per_s'])}/s"
    return f"at least {rate}" if row["bus_is_lower_bound"] else rate
