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
    r"(?:, Device \d+)?(?:, CC (?P<cc>[\d.]+))?(?:, Invocations (?P<invocations>\d+))?"
)
_RULER = re.compile(r"^[ \t]*-{3,}(?:[ \t]+-{3,}){2,}[ \t]*$", re.MULTILINE)
_AFTER_TABLE = re.compile(r"\s*(?:(?:OPT|INF|WRN|ERR)\s|==|$)")
# Labels end in a capital, and units do not. A summary's last value is the mean.
_METRIC = re.compile(
    r"(?P<metric_name>\S+(?: \S+)*?)\s+(?:(?P<metric_unit>%|(?:[KMGT](?=byte|hz))?[a-z/]+)\s+)?"
    r"(?:[\d.,]+\s+[\d.,]+\s+)??(?P<metric_value>\d{1,3}(?:\s\d{3})+(?:[.,]\d+)?|\d[\d.,]*)"
)
_GPU_NAME = re.compile(r"(?P<metric_name>device__attribute_display_name)\s+(?P<metric_value>.+)")
_TITLES = ("id", "kernel_name", "grid_size", "block_size", "cc", "invocations")
_CELLS = ("metric_name", "metric_unit", "metric_value", "rule_description")


def is_ncu_text(source: Source) -> bool:
    head = "\n".join(lines_of(source.head_text)["text"])
    is_named = re.search(r", Context \d+, Stream \d+|, CC [\d.]+, Invocations", head)
    return bool(is_named and _RULER.search(head))


def read_text_table(source: Source) -> Table:
    schema = {"line": pl.UInt32, **dict.fromkeys((*_TITLES, *_CELLS), pl.String)}
    cells = pl.DataFrame(list(_rows(lines_of(source.text()))), schema=schema)
    return Table(source.path, cells, separator="", notes=tuple(source.notes))


def _rows(lines: pl.DataFrame) -> Iterator[dict[str, str | int | None]]:
    launch: dict[str, str | None] = {}
    is_in_table, before = False, ""
    for line, text in lines.iter_rows():
        if ", " in text and (found := _LAUNCH.search(text)):
            name = text[: found.start()].strip() or before.strip() or "unnamed"
            launch = {"id": str(line), "kernel_name": name, **found.groupdict()}
            is_in_table = False
        elif _RULER.match(text):
            is_in_table = True
        elif launch:
            is_in_table = is_in_table and not _AFTER_TABLE.match(text)
            metric = is_in_table and _METRIC.fullmatch(text.strip())
            cells = metric.groupdict() if metric else {"rule_description": text}
            if is_in_table and (gpu := _GPU_NAME.fullmatch(text.strip())):
                cells = gpu.groupdict()
            yield {"line": line, **launch, **cells}
        before = text
