"""Sorts batches of Kineto's JSON events into tables."""

import re
from collections import defaultdict

import polars as pl

from overlace.formats.kineto import begin_end as kineto_pairs
from overlace.formats.kineto.columns import ACTIVITY_KINDS, RANGE_KINDS, Category
from overlace.formats.kineto.lanes import Lanes
from overlace.formats.kineto.schema import Event

_MEMORY = "[memory]"  # The name of an instant event, used here as its category too.
_HOST = -1  # As a "Device Id".
_NO_STREAM = (-1, 2**32 - 1)
_RARE_PHASES = kineto_pairs.PHASES | {"M", "i", "I"}
# Such as cuda_runtime, xpu_driver and privateuse1_runtime. MTIA's and Glow's are not plain calls.
_CALL_CATEGORY = re.compile(r"runtime|(?!mtia|glow)[a-z0-9]+_(?:runtime|driver)")
_TABLE_OF = (
    dict.fromkeys(ACTIVITY_KINDS, "activities")
    | dict.fromkeys(RANGE_KINDS, "ranges")
    | {"cuda_sync": "syncs", "xpu_sync": "waits", _MEMORY: "allocations"}
)
_ELEMENT_BYTES = {
    name: size
    for size, names in (
        (1, "Byte Char Bool Float8_e4m3fn Float8_e5m2"),
        (2, "Short Half BFloat16"),
        (4, "Int Float"),
        (8, "Long Double ComplexFloat"),
    )
    for name in names.split()
}


class TableBuilder:
    """Collects events by category."""

    def __init__(self) -> None:
        self.lanes = Lanes()
        self._begins_and_ends: list[Event] = []
        self._categories: dict[str, Category] = {}

    def add(self, batch: list[Event]) -> None:
        by_category: defaultdict[str | None, list[Event]] = defaultdict(list)
        for event in batch:
            if event.ph == "X":
                by_category[event.cat].append(event)
            elif event.ph in _RARE_PHASES:
                self._add_rare(event, by_category)
        for spelling, events in by_category.items():
            category = (spelling or "").lower()
            if category not in self._categories and _table_of(category):
                self._categories[category] = Category(category, _table_of(category))
            if category in self._categories:
                self._categories[category].add(events)
            else:
                self.lanes.add_unknown(spelling or "", events)

    def _add_rare(self, event: Event, by_category: defaultdict[str | None, list[Event]]) -> None:
        if event.ph == "M":
            self.lanes.add_metadata(event)
        elif event.ph in "iI":
            if event.name == _MEMORY and event.args and event.args.memory_device != _HOST:
                by_category[_MEMORY].append(event)
        else:
            event.ts = event.ts.copy()  # Or it would keep its whole batch's text in memory.
            self._begins_and_ends.append(event)

    def tables(self) -> dict[str, pl.DataFrame]:
        """Each table that has rows, by name."""
        self.add(list(kineto_pairs.completed(self._begins_and_ends)))
        self._begins_and_ends.clear()
        rows: defaultdict[str, list[pl.DataFrame]] = defaultdict(list)
        labels: defaultdict[str, list[pl.DataFrame]] = defaultdict(list)
        for name in sorted(self._categories):
            category, table = self._categories.pop(name), _table_of(name)
            rows[table].append(category.rows(first_label=sum(map(len, labels[table]))))
            labels[table].append(category.labels(self.lanes))
        return {name: _table(name, rows.pop(name), labels[name]) for name in labels}


def _table_of(category: str) -> str:
    """The table that a category's events go to, or "" for none."""
    return "calls" if _CALL_CATEGORY.fullmatch(category) else _TABLE_OF.get(category, "")


def _table(name: str, parts: list[pl.DataFrame], labels: list[pl.DataFrame]) -> pl.DataFrame:
    rows = pl.concat(parts, rechunk=True)
    rows = rows.hstack(pl.concat(labels, how="diagonal", rechunk=True)[rows.drop_in_place("label")])
    if name == "syncs":
        optional = ("stream", "event_stream", "event_correlation")
        return rows.with_columns(pl.when(~pl.col(n).is_in(_NO_STREAM)).then(n) for n in optional)
    if name != "activities":
        return rows
    element_bytes = pl.col("dtype").replace_strict(
        _ELEMENT_BYTES, default=None, return_dtype=pl.Int64
    )
    elements = pl.max_horizontal("elements_in", "elements_out")
    return rows.with_columns(
        pl.col("bytes").fill_null(elements * element_bytes),
        pl.col("device").fill_null(pl.col("pid")),
        pl.col("stream").fill_null(pl.col("tid")),
    ).drop("elements_in", "elements_out", "dtype", "tid")
