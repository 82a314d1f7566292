"""Draws a document in a terminal. Text from a trace stays text: no markup, no escape codes."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial

from rich import table as rich
from rich.console import Console, ConsoleOptions, RenderableType
from rich.measure import Measurement
from rich.text import Text

from overlace.report.document import (
    Block,
    Choices,
    Document,
    Facts,
    Gap,
    Grid,
    Limits,
    Notes,
    Paragraph,
    SideBySide,
    Table,
    View,
)
from overlace.report.words import cut_apart
from overlace.units import counted

_WIDEST = 110
_SCREEN_LINES = 39  # The shell's prompt takes the 40th.
_LONGEST_COMPACT_NAME = 40
_STYLES = {"strong": "bold", "failure": "bold red", "dim": "dim", "command": "cyan"}
_GAP = ""
# rich breaks lines at every kind of space, so a blank that is no space holds a number to its unit.
_GLUE = "\u2800"
_BEFORE_A_UNIT = re.compile(r"(?<=\d) (?=(?:[nµm]?s|[kMGT]?B)\b)|(?<=\d,) (?=[\dx]+>>>)")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def make_console(*, stderr: bool = False) -> Console:
    # In a notebook, rich would make each line an output of its own.
    console = Console(
        stderr=stderr, highlight=False, markup=False, emoji=False, force_jupyter=False
    )
    console.width = min(console.width, _WIDEST)
    return console


def draw(console: Console, document: Document, *, full: bool = False) -> None:
    less_and_less = [document.full_limits] if full else document.first_limits
    lines_of = cache(partial(_lines, console, document, View.FULL if full else View.FIRST))

    def fits(limits: Limits) -> bool:
        heights = (max(-(-line.cell_len // console.width), 1) for line in lines_of(limits))
        return sum(heights) <= _SCREEN_LINES

    first = bisect_left(less_and_less, True, hi=len(less_and_less) - 1, key=fits)
    for line in lines_of(less_and_less[first]):
        console.print(line, soft_wrap=True)


def _lines(console: Console, document: Document, view: View, limits: Limits) -> list[Text]:
    """Without the padding that tables leave at the ends of lines, and without double gaps."""
    parts: list[RenderableType] = []
    if document.title:
        parts += [_plain(" · ".join([document.title, *document.subtitles]), "bold"), _GAP]
    for block in document.blocks_in(view):
        parts += _block(block, view, limits)
    lines: list[Text] = []
    for part in parts:
        if part is _GAP:
            if lines and lines[-1]:
                lines.append(Text())
        elif isinstance(part, Text) and part.no_wrap:
            lines.append(part)
        else:
            for segments in console.render_lines(part, pad=False):
                pieces = ((s.text.replace(_GLUE, " "), s.style or "") for s in segments)
                lines.append(Text.assemble(*pieces))
                lines[-1].rstrip()
    return lines if not lines or lines[-1] else lines[:-1]


def _block(block: Block, view: View, limits: Limits) -> Iterator[RenderableType]:
    match block:
        case Gap():
            yield _GAP
        case Paragraph(text=""):
            pass
        case Paragraph(style="command" | "line"):
            yield _unwrapped(block.text, _STYLES.get(block.style, ""))
        case Paragraph():
            words = (
                min(block.text, block.brief or block.text, key=len)
                if limits.is_brief
                else block.text
            )
            text = _plain(words, _STYLES.get(block.style, ""))
            yield _hanging(f"{block.label}: ", text) if block.label else text
        case Facts():
            yield from _facts(block, limits)
        case Table() if (grid := block.on_screen(limits)).rows:
            yield from (_GAP, _table(grid, is_compact=block.is_compact))
            if block.row_noun and grid.unshown_count:
                more = counted(grid.unshown_count, *(f"more {noun}" for noun in block.row_noun))
                yield _plain(f"And {more}; --full lists them.", "dim")
            yield _GAP
        case SideBySide():
            grids = [table.on_screen(limits) for table in block.tables]
            yield from (_GAP, _side_by_side([_table(grid) for grid in grids if grid.rows]), _GAP)
        case Choices():
            yield from (_GAP, *_choices(block, view, limits), _GAP)
        case Notes():
            yield from _notes(block, view, limits)


def _plain(text: str, style: str = "") -> Text:
    return Text(_BEFORE_A_UNIT.sub(_GLUE, printable(text)), style=style)


def _unwrapped(text: str, style: str) -> Text:
    return Text(printable(text), style=style, no_wrap=True)


def _hanging(lead: str, body: RenderableType, style: str = "bold") -> rich.Table:
    """A paragraph whose later lines are indented as far as its lead is long."""
    grid = rich.Table.grid()
    grid.add_column(width=len(lead), no_wrap=True)
    grid.add_column(overflow="fold")
    grid.add_row(_plain(lead, style), body)
    return grid


def _facts(facts: Facts, limits: Limits) -> Iterator[RenderableType]:
    width, indent, style = max(map(len, facts.texts)) + 2, "", "bold"
    if facts.heading:
        yield from (_GAP, _plain(facts.heading, "bold"))
        indent, style = "  ", ""
    for label, text in facts.texts.items():
        if text and (limits.has_minor_facts or label not in facts.minor):
            yield _hanging(indent + label.ljust(width), _plain(text), style)


@dataclass(frozen=True)
class _Name:
    """Cut where it must be, and unlike the other names of its table."""

    text: str
    others: list[str]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        text = cut_apart(printable(self.text), self.others, options.max_width)
        yield Text(text, no_wrap=True, overflow="ellipsis")

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement(1, len(printable(self.text)))


def _table(grid: Grid, *, is_compact: bool = False) -> rich.Table:
    """Names on the left, which are cut where they must be, and figures on the right."""
    # Only a table that fills the line cuts its names, and not its figures.
    expand = not is_compact or any(len(row[0].text) > _LONGEST_COMPACT_NAME for row in grid.rows)
    table = rich.Table(box=None, pad_edge=False, padding=(0, 1), header_style="bold", expand=expand)
    table.add_column(_plain(grid.header[0]), no_wrap=True, overflow="ellipsis", ratio=1)
    for title in grid.header[1:]:
        table.add_column(_plain(title), no_wrap=True, justify="right")
    names = [printable(row[0].text) for row in grid.rows]
    for name, *figures in grid.rows:
        table.add_row(_Name(name.text, names), *(_plain(figure.text) for figure in figures))
    return table


def _side_by_side(tables: list[rich.Table]) -> rich.Table:
    grid = rich.Table.grid(*(rich.Column(ratio=1) for _ in tables), padding=(0, 4), expand=True)
    grid.add_row(*tables)
    return grid


def _choices(block: Choices, view: View, limits: Limits) -> Iterator[RenderableType]:
    choices = [choice for choice in block.choices if view in choice.views]
    if not choices:
        yield _plain(block.lead)
        return
    yield _table(Grid([block.title, block.outcome_title + " " * 8], [], 0))
    # Where room is short, it goes to the best choice and its parts.
    best = [choices[0].scene, *choices[0].parts]
    shown = sorted(choices, key=lambda choice: choice.scene not in best)[: limits.choices]
    numbers = {c.scene: str(number) for number, c in enumerate(choices, 1) if c in shown}
    whole = [c for c in shown if view is not View.FIRST or not numbers.keys() & c.parts.keys()]
    for choice in filter(shown.__contains__, choices):
        # The first screen names a combination by the numbers of its parts, which say the rest.
        listed = sorted(numbers[scene] for scene in choice.parts if scene in numbers)
        unlisted = [how for scene, how in choice.parts.items() if scene not in numbers]
        is_short = choice not in whole
        title = f"Combine {' + '.join(listed)}" if is_short else choice.title
        if is_short and unlisted:
            title += f" with {', '.join(how.label for how in unlisted)}"
        headline = rich.Table.grid(padding=(0, 1), expand=True)
        headline.add_column(ratio=1)
        headline.add_column(justify="right", no_wrap=True)
        headline.add_row(
            _hanging(f"{numbers[choice.scene]}. ", _plain(title, "bold")),
            Text.assemble(f"{choice.outcome}  ", (choice.gain.rjust(6), "bold green")),
        )
        yield headline
        details = unlisted if is_short and limits.has_minor_facts else []
        if choice in whole[: limits.explained_choices]:
            details = list(choice.details)
        for part in details:
            yield _hanging("   ", _plain(f"{part.label}: {part.text}" if part.label else part.text))
        yield _unwrapped(f"   {choice.command}", _STYLES["command"])
    rest = [
        f"{n}. {c.scene.partition('=')[0]} {c.gain}"
        for n, c in enumerate(choices, 1)
        if c not in shown
    ]
    if rest:
        yield _hanging("Also: ", _plain("; ".join(rest)))


def _notes(block: Notes, view: View, limits: Limits) -> Iterator[RenderableType]:
    hint = block.hint if view is View.FIRST else ""
    shown = block.notes[: limits.notes] if hint else block.notes
    yield from (_hanging("Note: ", _plain(note)) for note in shown)
    if unshown_count := len(block.notes) - len(shown):
        hint += f", and {counted(unshown_count, 'more note' if shown else 'note')}"
    if last_line := ". ".join(filter(None, [block.footnote, hint])):
        yield _plain(f"{last_line}.", "dim")
