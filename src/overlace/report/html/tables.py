"""Turns a result's frames into sortable tables."""

from collections.abc import Callable, Mapping
from typing import Any

import polars as pl

from overlace.report.html.page import Table
from overlace.units import format_bytes, format_flops, format_joules, format_ns, format_share

_MOST_ROWS = 300
_LONGEST_TEXT = 300
# By the end of a column's name.
_FORMATS: dict[str, Callable[[Any], str]] = {
    "difference_ns": lambda time_ns: "+" * (time_ns > 0) + format_ns(time_ns),
    "_ns": format_ns,
    "flops_per_s": format_flops,
    "bytes_per_s": lambda rate: f"{format_bytes(rate)}/s",
    "bytes": format_bytes,
    "_j": format_joules,
    "_w": "{:,.0f} W".format,
    "slowdown": "{:.2f}x".format,
    "waves": lambda waves: f"{waves:,.1f}" if waves >= 1 else f"{waves:.2g}",
    "share": lambda share: format_share(share, 1),
    "occupancy": lambda share: format_share(share, 1),
}


def table_of(
    title: str, frame: pl.DataFrame | None, titles: Mapping[str, str], caption: str = ""
) -> list[Table]:
    """The named columns that hold anything, texts first. An empty frame gives no table."""
    if frame is None or frame.is_empty():
        return []
    columns = [frame[name][:_MOST_ROWS] for name in titles if frame[name].count()]
    columns.sort(key=lambda column: column.dtype.is_numeric())
    if frame.height > _MOST_ROWS:
        caption += f" These are the first {_MOST_ROWS} of {frame.height:,} rows; --json has all."
    cells = ([_cell(column.name, value) for value in column] for column in columns)
    return [
        Table(
            title=title,
            header=[titles[column.name] for column in columns],
            rows=[list(row) for row in zip(*cells, strict=True)],
            text_columns=sum(not column.dtype.is_numeric() for column in columns),
            caption=caption.strip(),
        )
    ]


def _cell(column: str, value: Any) -> tuple[str, float | None]:
    if not isinstance(value, int | float):
        return "" if value is None else str(value)[:_LONGEST_TEXT], None
    spell = next((spell for ending, spell in _FORMATS.items() if column.endswith(ending)), None)
    return spell(value) if spell else f"{round(value, 2):,}".removesuffix(".0"), value
