"""Finds a profiler's CSV tables among the other output around them, and splits them into cells."""

import csv
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from overlace.errors import OverlaceError
from overlace.formats.base import Source, reading
from overlace.formats.text.numbers import bad_line, is_time_unit, shown
from overlace.notes import Note

SEPARATORS = ";|\t,"  # The comma comes last, since beside another it may be a decimal mark.
AS_WRITTEN = "Pass the file as the profiler wrote it."
MISFIT = (
    "the row does not fit the table's columns: it is cut short, wrapped, or mixed with other "
    "output. Remove it, or profile again with --log-file."
)
_BANNER = r'^[\s"]*==\w+=='
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_TEXT = pl.col("text")


@dataclass(frozen=True, slots=True)
class Table:
    path: Path
    cells: pl.DataFrame  # `line`, and text under each title's key. Empty cells are null.
    separator: str  # Empty where the columns are aligned with blanks.
    notes: tuple[str, ...] = ()

    def has(self, *titles: str) -> bool:
        return set(titles) <= set(self.cells.columns)

    def text(self, title: str) -> pl.Expr:
        return pl.col(title) if self.has(title) else pl.lit(None, pl.String)

    def require(self, *titles: str, remedy: str) -> None:
        if missing := [title for title in titles if not self.has(title)]:
            raise OverlaceError(f"{self.path} has no column {missing[0]}. {remedy}")


def lines_of(text: str) -> pl.DataFrame:
    """Rows of `line` and `text`, without what pasting from a web page or a terminal adds."""
    lines = _COLOUR.sub("", text).replace("\N{NO-BREAK SPACE}", " ").splitlines()
    return pl.DataFrame({"text": lines}, {"text": pl.String}).with_row_index("line", offset=1)


def header_with(*titles: str) -> pl.Expr:
    """Whether a line has these titles as cells, in any order. Each is a regular expression."""
    gap = f"[{SEPARATORS}]"
    cells = (rf'[ "]*(?:{title.replace(" ", "[ _]?")})[ "]*' for title in titles)
    return pl.all_horizontal(
        _TEXT.str.contains(f"(?i)(?:^|{gap}){cell}{gap}|{gap}{cell}$") for cell in cells
    )


def has_header(source: Source, is_header: pl.Expr) -> bool:
    return lines_of(source.head_text).filter(is_header).height > 0


def title_key(title: str) -> str:
    """Spell "Kernel Name" as "kernel_name". Metrics' names stay as they are."""
    return title if "__" in title and not title.isupper() else "_".join(title.lower().split())


def separator_of(header: str) -> str:
    """The commonest separator in a header, or "" if it has none."""
    return max((mark for mark in SEPARATORS if mark in header), key=header.count, default="")


def split_line(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # One cell is too long. A header of many cells may be longer.
        start = line[: csv.field_size_limit()]
        cells = next(csv.reader([start], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def read_tables(source: Source, is_header: pl.Expr, last_needed: Sequence[str] = ()) -> list[Table]:
    """Return a table for each header. The first also carries the notes on the file as a whole."""
    text = source.text()
    lines = lines_of(text)
    unfinished_line = None if text.endswith(("\n", "\r")) else lines.height
    # ncu's rows are long, and begin with a number.
    header_lines = lines.remove(_TEXT.str.contains(r'^"[0-9]+"')).filter(is_header)["line"]
    blocks = lines.with_columns(table=pl.col("line").is_in(header_lines.implode()).cum_sum())
    tables = [
        split_table(source.path, block, last_needed, unfinished_line=unfinished_line)
        for block in blocks.filter(pl.col("table") > 0).partition_by("table")
    ]
    return [replace(first, notes=(*source.notes, *first.notes)) for first in tables[:1]] + tables[
        1:
    ]


def read_event_tables(
    sources: Sequence[Source], recognises: Callable[[Source], bool], is_header: pl.Expr
) -> list[Table]:
    """The tables of a process's files, whose rows are events. Other files are passed over."""
    tables = []
    for source in sources:
        with reading(source.path) as opened:
            tables += read_tables(opened, is_header) if recognises(opened) else []
    return [_without_empty_rows(table) for table in tables]


def _without_empty_rows(table: Table) -> Table:
    """A row of units under the header counts as empty if it says nanoseconds, as is assumed."""
    cells = table.cells.remove(pl.all_horizontal(pl.exclude("line").is_null()))
    units = [
        cell.strip("()[]") for row in cells.head(1).drop("line").rows() for cell in row if cell
    ]
    if not any(map(is_time_unit, units)) or re.search(r"\d", "".join(units)):
        return replace(table, cells=cells)
    if others := [unit for unit in units if is_time_unit(unit) and unit[0] not in "nN"]:
        problem = f"this row of units has {shown(others[0])}, which the profiler does not write."
        raise bad_line(table.path, cells["line"][0], f"{problem} {AS_WRITTEN}")
    return replace(table, cells=cells[1:])


def split_table(
    path: Path,
    block: pl.DataFrame,
    last_needed: Sequence[str],
    *,
    key: Callable[[str], str] = title_key,
    row_start: str | None = None,
    unfinished_line: int | None = None,
) -> Table:
    """Split a header and the lines under it, leaving out the program's own output.

    A row must reach the first title of `last_needed` that the table has, or else the last title.
    A shorter line is a damaged row if it matches `row_start`, or by default has four cells.
    """
    header = block["text"][0]
    separator = separator_of(header)
    titles = [key(cell) for cell in split_line(header, separator)]
    needed = next((titles.index(title) + 1 for title in last_needed if title in titles), None)
    needed = needed or max(at for at, title in enumerate(titles, 1) if title)
    lines = _with_cell_counts(block[1:].remove(_TEXT.str.contains(_BANNER)), separator)
    cells, filled, has_open_quote = pl.col("cells"), pl.col("filled"), pl.col("has_open_quote")
    if row_start:
        rows = lines.filter(_TEXT.str.contains(row_start) | (filled >= needed))
    else:
        # After a line break inside quotes, the rest of the row looks like one quoted cell.
        is_wide = _TEXT.str.count_matches(separator, literal=True) + 1 >= max(needed // 2, 4)
        rows = lines.filter((cells >= min(needed, 4)) | (has_open_quote & is_wide))
    is_short = has_open_quote | (cells < needed)
    is_cut = is_short & (pl.col("line") == (unfinished_line or 0))
    for line in rows.filter((is_short & ~is_cut) | (filled > len(titles)))["line"]:
        raise bad_line(path, line, MISFIT)
    cut_note = "{file} is cut off in line {line:,}, which is left out."
    notes = tuple(
        Note("cut_row", cut_note, file=path.name, line=line)
        for line in lines.filter(is_cut, cells > 1)["line"]
    )
    rows = rows.remove(is_short)
    columns = _split_rows(path, rows, header, separator, len(titles))
    return Table(path, titled_cells(columns, titles, rows["line"]), separator, notes)


def titled_cells(columns: pl.DataFrame, titles: Sequence[str], lines: pl.Series) -> pl.DataFrame:
    """Name the columns, and trim their cells. Of columns with the same title, the last counts."""
    positions = {title: at for at, title in enumerate(titles) if title and title != "line"}
    cells = columns.select(pl.nth(at).str.strip_chars().alias(t) for t, at in positions.items())
    return cells.select(pl.when(pl.all() != "").then(pl.all()).name.keep()).with_columns(lines)


def _with_cell_counts(lines: pl.DataFrame, separator: str) -> pl.DataFrame:
    """Add each line's number of `cells`, how many up to the last `filled`, and `has_open_quote`."""
    quotes, gaps, outside = pl.col("quotes"), pl.col("gaps"), pl.col("outside_quotes")
    # Splitting is slow, and needless where every cell is quoted, as ncu writes them.
    is_all_quoted = _TEXT.str.starts_with('"') & _TEXT.str.ends_with('"') & (quotes == 2 * gaps + 2)
    pieces = pl.when(~is_all_quoted).then(_TEXT).str.split('"')

    def count(row: pl.Expr) -> pl.Expr:
        return row.str.count_matches(separator, literal=True).fill_null(gaps) + 1

    return (
        lines.with_columns(
            quotes=_TEXT.str.count_matches('"', literal=True),
            gaps=_TEXT.str.count_matches(f'"{separator}"', literal=True),
        )
        .with_columns(outside_quotes=pieces.list.gather_every(2).list.join("_"))
        .with_columns(
            cells=count(outside),
            filled=count(outside.str.strip_chars_end(separator + " ")),
            has_open_quote=quotes % 2 == 1,
        )
    )


def _split_rows(
    path: Path, rows: pl.DataFrame, header: str, separator: str, width: int
) -> pl.DataFrame:
    gap, text = re.escape(separator), _TEXT
    if re.search(rf'(^|{gap}) |" +({gap}|$)', header):  # Quotes count only beside a separator.
        text = text.str.replace_all(rf'(^|{gap}) +"', '${1}"')
        text = text.str.replace_all(rf'" +({gap}|$)', '"${1}')
    positions = separator.join(map(str, range(width)))
    body = rows.select(text.str.join("\n")).item()
    try:
        return pl.read_csv(
            f"{positions}\n{body}".encode(),
            separator=separator,
            infer_schema=False,
            truncate_ragged_lines=True,
        )
    except pl.exceptions.PolarsError as error:
        raise OverlaceError(f"{path} has quotes in the middle of a cell. {AS_WRITTEN}") from error
