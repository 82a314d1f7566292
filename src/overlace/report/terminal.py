"""Building blocks for the terminal. Text from a trace stays text: no markup, no escape codes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rich.console import Console, ConsoleOptions, RenderableType
from rich.measure import Measurement
from rich.table import Table
from rich.text import Text

from overlace.units import format_ns

_WIDEST = 110
# rich breaks lines at every kind of space, so a blank that is no space holds a number to its unit.
_GLUE = "\u2800"
_BEFORE_A_UNIT = re.compile(r"(?<=\d) (?=(?:[nµm]?s|[kMGT]?B)\b)")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def plain(text: str, style: str = "") -> Text:
    return Text(_BEFORE_A_UNIT.sub(_GLUE, printable(text)), style=style)


def pasteable(text: str) -> Text:
    """A line that only the terminal may wrap, so that it can be copied."""
    return Text(printable(text), style="cyan", no_wrap=True)


def make_console(*, stderr: bool = False) -> Console:
    # In a notebook, rich would make each line an output of its own.
    console = Console(
        stderr=stderr, highlight=False, markup=False, emoji=False, force_jupyter=False
    )
    console.width = min(console.width, _WIDEST)
    return console


@dataclass(frozen=True)
class _Name:
    """Cut in the middle where it must be, as generated names differ mostly at their ends."""

    text: str

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        text, room = printable(self.text), max(options.max_width - 1, 2)
        if len(text) > room + 1:
            text = text[: room - room // 2] + "…" + text[-(room // 2) :]
        yield Text(text, no_wrap=True, overflow="ellipsis")

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement(1, len(printable(self.text)))


def table(header: Sequence[str], rows: Iterable[Sequence[str]], *, text_columns: int = 1) -> Table:
    """Names on the left, which are cut where they must be, and figures on the right."""
    grid = Table(box=None, pad_edge=False, padding=(0, 1), header_style="bold", expand=True)
    for position, title in enumerate(header):
        if position < text_columns:
            grid.add_column(plain(title), no_wrap=True, overflow="ellipsis", ratio=1)
        else:
            grid.add_column(plain(title), no_wrap=True, justify="right")
    for row in rows:
        grid.add_row(*map(_Name, row[:text_columns]), *map(plain, row[text_columns:]))
    return grid


def side_by_side(*parts: RenderableType) -> Table:
    grid = Table.grid(padding=(0, 4), expand=True)
    for _ in parts:
        grid.add_column(ratio=1)
    grid.add_row(*parts)
    return grid


def hanging(lead: str, body: RenderableType, style: str = "") -> Table:
    """A paragraph whose later lines are indented as far as its lead is long."""
    grid = Table.grid()
    grid.add_column(width=len(lead), no_wrap=True)
    grid.add_column(overflow="fold")
    grid.add_row(plain(lead, style), body)
    return grid


def with_range(predicted_ns: int, low_ns: int, high_ns: int) -> str:
    low, high = format_ns(low_ns), format_ns(high_ns)
    return f"{format_ns(predicted_ns)} ({low.removesuffix(' ' + high.partition(' ')[2])} to {high})"


def show(console: Console, parts: Iterable[RenderableType]) -> None:
    """Print without the padding that tables leave at the ends of lines."""
    for line in lines_of(console, parts):
        console.print(line, soft_wrap=True)


def show_summary(console: Console, result: Any, full: bool = False) -> None:
    show(console, (Text(printable(line), no_wrap=True) for line in result.summary))


def lines_of(console: Console, parts: Iterable[RenderableType]) -> list[Text]:
    lines = []
    for part in parts:
        if isinstance(part, Text) and part.no_wrap:
            lines.append(part)
            continue
        for segments in console.render_lines(part, pad=False) or [[]]:
            line = Text.assemble(*((s.text.replace(_GLUE, " "), s.style or "") for s in segments))
            line.rstrip()
            lines.append(line)
    return lines
