"""What the readers of timelines in CSV share: telling a header, and exact whole numbers."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import polars as pl

from overlace.errors import OverlaceError
from overlace.formats.base import Source, reading
from overlace.formats.counter_csv import Table, has_header, header_pattern, tables
from overlace.trace.tables import KERNEL_TOTALS, conform

_NOTHING = r"(?i)^(none|null|n/?a|nan|-)$"
_GROUPED = r"^-?[1-9]\d{0,2}([.,\s'\u2019]\d{3})+$"
_ROUNDED = r"^\d+([.,]\d+)?[eE]\+?\d+$"


def has_titles(source: Source, *titles: str) -> bool:
    """Whether the file has each of these titles, in any order. The first should be the rarest."""
    return all(
        has_header(source, header_pattern(title), title.replace(" ", "[ _]?")) for title in titles
    )


def tables_of(
    sources: Sequence[Source], recognises: Callable[[Source], bool], header: str
) -> list[Table]:
    """The tables of a process's files. Those that hold nothing for a reader are passed over."""
    found = []
    for source in sources:
        with reading(source.path) as opened:
            found += tables(opened, header, ()) if recognises(opened) else []
    return [_without_empty_rows(table) for table in found]


def _without_empty_rows(table: Table) -> Table:
    is_empty = pl.all_horizontal(pl.exclude("line").is_null())
    return replace(table, cells=table.cells.remove(is_empty))


def require(table: Table, *titles: str, remedy: str) -> None:
    if missing := [title for title in titles if title not in table.cells.columns]:
        raise OverlaceError(f"{table.path} has no column {missing[0]}. {remedy}")


def filled(text: pl.Expr) -> pl.Expr:
    return pl.when(~text.str.contains(_NOTHING)).then(text)


def whole(table: Table, *titles: str) -> pl.Series:
    """Read the first of these columns that the table has. A float would lose a timestamp's end."""
    title = next((title for title in titles if title in table.cells.columns), None)
    if title is None:
        return pl.repeat(None, table.cells.height, dtype=pl.Int64, eager=True)
    plain = table.cells[title].cast(pl.Int64, strict=False)
    if plain.null_count() == table.cells[title].null_count():
        return plain
    text = filled(pl.col(title))
    digits = (
        pl.when(text.str.contains(_GROUPED))
        .then(text.str.replace_all(r"[^\d-]", ""))
        .otherwise(text.str.replace(r"[.,]0+$", ""))
    )
    cells = table.cells.select("line", text=text, value=digits.cast(pl.Int64, strict=False))
    unread = cells.filter(pl.col("text").is_not_null() & pl.col("value").is_null())
    if unread.height:
        is_rounded = unread["text"].str.contains(_ROUNDED)[0]
        cause = "was rounded, as spreadsheets do" if is_rounded else "is not a whole number"
        raise OverlaceError(
            f'Line {unread["line"][0]} of {table.path}: "{unread["text"][0]}" for {title} {cause}. '
            "Pass the file as the profiler wrote it."
        )
    return cells["value"]


def whole_columns(table: Table, columns: dict[str, str]) -> pl.DataFrame:
    """Each column is a name in the result, and its titles apart by blanks, the preferred first."""
    return pl.DataFrame({name: whole(table, *titles.split()) for name, titles in columns.items()})


def kernel_totals(table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    """Take a summary's rows, one for each of the table's."""
    lacks = pl.any_horizontal(pl.col("name", "count", "total_ns").is_null())
    if len(lines := table.cells["line"].filter(rows.select(lacks).to_series())):
        raise OverlaceError(
            f"Line {lines[0]} of {table.path} lacks the kernel's name, count or total time. "
            "Pass the file as the profiler wrote it."
        )
    return conform(rows, KERNEL_TOTALS)
