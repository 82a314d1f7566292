"""Turns what ncu prints without --csv into the table that it would print with it."""

import re
from collections.abc import Iterator

import polars as pl

from overlace.formats.base import Source
from overlace.formats.text.tables import Table, lines_of

_SHAPE = r"\(\d+, ?\d+, ?\d+\)"
_LAUNCH = re.compile(
    rf"(?:(?P<grid_size>{_SHAPE})x(?P<block_size>{_SHAPE})|, \d{{4}}-\w+-\d+ [\d:]+)?"
    r"(?:, Context \d+, Stream \d+|(?=, Device \d+, CC))"
    r"(?:, Device \d+)?(?:, CC (?P<cc>[\d.]+))?(?:, Invocations (?P<invocations>\d+))?\s*$"
)
_RULER = re.compile(r"^ *-{3,}(?: -{3,}){2,} *\r?$", re.MULTILINE)
_TITLES = ("id", "kernel_name", "grid_size", "block_size", "cc", "invocations")
_CELLS = ("metric_name", "metric_unit", "metric_value", "rule_description")


def is_ncu_text(source: Source) -> bool:
    head = source.head_text
    is_named = re.search(r", Context \d+, Stream \d+|, CC [\d.]+, Invocations", head)
    return bool(is_named and _RULER.search(head))


def read_text_table(source: Source) -> Table:
    schema = {"line": pl.UInt32, **dict.fromkeys((*_TITLES, *_CELLS), pl.String)}
    cells = pl.DataFrame(list(_rows(lines_of(source.text()))), schema=schema)
    return Table(source.path, cells, separator="", notes=tuple(source.notes))


def _rows(lines: pl.DataFrame) -> Iterator[dict[str, str | int | None]]:
    launch: dict[str, str | None] = {}
    ends: list[int] = []
    before = ""
    for line, text in lines.iter_rows():
        if ", " in text and (found := _LAUNCH.search(text)):
            name = text[: found.start()].strip() or before.strip() or "unnamed"
            launch = {"id": str(line), "kernel_name": name, **found.groupdict()}
        elif _RULER.match(text):
            ends = [dashes.end() for dashes in re.finditer("-+", text)]
        elif launch and ends:
            # A summary's last column is the mean.
            name, unit, value = text[: ends[0]], text[ends[0] : ends[1]], text[ends[-2] :].strip()
            is_metric = len(text.rstrip()) == ends[-1] and text[ends[-2]] == " "
            if is_metric and (re.fullmatch(r"[\d.,\s]+", value) or "__" in name):
                cells = (name.strip(), unit.strip() or None, value, None)
            else:
                cells = (None, None, None, text)
            yield {"line": line, **launch, **dict(zip(_CELLS, cells, strict=True))}
        before = text
