"""What a result says, whatever draws it. Each renderer draws the blocks of its view."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from overlace.report.chart import Chart
from overlace.result import Shown
from overlace.units import (
    format_bytes,
    format_flops,
    format_joules,
    format_ns,
    format_ratio,
    format_share,
)

if TYPE_CHECKING:  # A GPU node may lack polars.
    import polars as pl

Row = dict[str, Any]

# How a number is written, by the end of its key.
_FORMATS: dict[str, Callable[[Any], str]] = {
    "difference_ns": lambda time_ns: (
        f"+{format_ns(time_ns)}" if time_ns > 0 else format_ns(time_ns)
    ),
    "_ns": format_ns,
    "flops_per_s": format_flops,
    "bytes_per_s": lambda rate: f"{format_bytes(rate)}/s",
    "_j": format_joules,
    "_w": "{:.0f} W".format,
    "slowdown": format_ratio,
    "waves": lambda waves: f"{waves:,.1f}" if waves >= 1 else f"{waves:.2g}",
    "share": lambda share: format_share(share, 1),
    "occupancy": "{:.0%}".format,
    "": lambda number: f"{round(number, 2):,}".removesuffix(".0"),
}


class View(Flag):
    FIRST = auto()  # The first screen.
    FULL = auto()  # `--full`, and Markdown.
    PAGE = auto()
    SCREENS = FIRST | FULL
    DETAILED = FULL | PAGE
    ALL = FIRST | FULL | PAGE


class Limits(NamedTuple):
    """How much a screen shows. None is everything."""

    rows: int | None = None
    notes: int | None = None
    choices: int | None = None
    explained_choices: int | None = None
    is_brief: bool = False
    has_minor_facts: bool = True


@dataclass(frozen=True)
class Block:
    views: View = field(default=View.ALL, kw_only=True)


class Gap(Block):
    """An empty line on a screen. Tables and choices bring their own."""


@dataclass(frozen=True)
class Paragraph(Block):
    """One without text is not drawn. A "command" or a "line" is never wrapped, so it can be copied."""

    text: str
    label: str = ""
    style: Literal["", "verdict", "strong", "failure", "dim", "command", "line"] = ""
    brief: str = ""  # What a crowded screen says in its place.


@dataclass(frozen=True)
class Facts(Block):
    """Short texts by their labels. Those without text are not drawn."""

    texts: Mapping[str, str | None]
    heading: str = ""
    minor: Sequence[str] = ()  # The labels of those that a crowded screen leaves out.


class Column(NamedTuple):
    title: str
    spell: Callable[[Row], str] | None = None  # By default, its key's value in its key's unit.


class Cell(NamedTuple):
    text: str
    number: float | None  # What a page sorts by.


class Grid(NamedTuple):
    """A table as one view shows it."""

    header: list[str]
    rows: list[list[Cell]]
    unshown_count: int


@dataclass(frozen=True)
class Table(Block):
    """The most important rows come first. A column without values is not drawn."""

    title: str  # Only a page prints it, and the caption.
    rows: "pl.DataFrame | Sequence[Row]"
    columns: Mapping[str, Column | str]  # By their keys in a row. The first names the row.
    page_columns: Mapping[str, Column | str] = field(default_factory=dict)
    caption: str = ""
    notable: "pl.Expr | None" = None  # The rows that are worth a screen's space.
    length: Callable[[int], int] | None = None  # Its rows on a screen, given `Limits.rows`.
    row_noun: tuple[str, str] | None = None  # A screen then counts the rows that it leaves out.
    has_trace_names: bool = True
    is_compact: bool = False

    def on_screen(self, limits: Limits) -> Grid:
        rows = self.rows
        if self.notable is not None and not isinstance(rows, Sequence):
            rows = rows.filter(self.notable)
        return _grid(rows, self.columns, limits.rows and self.length and self.length(limits.rows))

    def on_page(self, row_count: int) -> Grid:
        # A key in both keeps the place and the title that it has on a screen.
        return _grid(self.rows, {**self.columns, **self.page_columns, **self.columns}, row_count)


def as_limited(row_count: int) -> int:
    """The usual `length` of a table that may be long."""
    return row_count


def text_table(header: Sequence[str], rows: Sequence[Sequence[str | None]]) -> Table:
    """For figures that are written already, as no page sorts them."""
    return Table(
        header[0],
        [{str(place): text for place, text in enumerate(row)} for row in rows],
        {str(place): title for place, title in enumerate(header)},
    )


def _grid(
    rows: "pl.DataFrame | Sequence[Row]", columns: Mapping[str, Column | str], count: int | None
) -> Grid:
    shown = rows[:count] if isinstance(rows, Sequence) else rows[:count].to_dicts()
    filled = {
        key: Column(column) if isinstance(column, str) else column
        for key, column in columns.items()
        if any(row.get(key) is not None for row in shown)
    }
    cells = [[_cell(row, key, column) for key, column in filled.items()] for row in shown]
    return Grid([column.title for column in filled.values()], cells, len(rows) - len(shown))


def _cell(row: Row, key: str, column: Column) -> Cell:
    value = row.get(key)
    if value is None:
        return Cell("", None)
    if isinstance(value, str):
        return Cell(column.spell(row) if column.spell else value, None)
    in_unit = next(spell for ending, spell in _FORMATS.items() if key.endswith(ending))
    return Cell(column.spell(row) if column.spell else in_unit(value), value)


@dataclass(frozen=True)
class SideBySide(Block):
    tables: Sequence[Table]


@dataclass(frozen=True, kw_only=True)
class Choice(Block):
    """A scenario, whose timeline a page can put under the first one."""

    title: str
    scene: str  # The key of its timeline.
    before_ns: int
    times_ns: tuple[int, int, int]  # The likely time, and the ends of its interval.
    outcome: str
    details: Sequence[Paragraph] = ()
    command: str = ""
    is_for_time: bool = True  # Otherwise a gain in time would pass for the gain that was sought.
    # The scenes that it combines, each with its name and how to make it.
    parts: Mapping[str, Paragraph] = field(default_factory=dict)

    @property
    def gain(self) -> str:
        """From the times, as a result's `speedup` is rounded already."""
        return format_ratio(max(self.before_ns, 1) / self.times_ns[0]) if self.times_ns[0] else ""

    @property
    def bar(self) -> list[float]:
        return [time_ns / max(self.before_ns, 1) for time_ns in self.times_ns]


@dataclass(frozen=True)
class Choices(Block):
    title: str
    choices: Sequence[Choice]
    outcome_title: str = ""  # A screen prints it over the choices, or `lead` where it has none.
    lead: str = ""


@dataclass(frozen=True)
class Notes(Block):
    """A first screen may leave some out only if it has a `hint` that says where the rest is."""

    notes: Sequence[str]
    footnote: str = ""
    hint: str = ""


class Figure(NamedTuple):
    label: str
    value: str
    aside: str = ""


@dataclass(frozen=True, kw_only=True)
class Document:
    command: str = ""
    title: str = ""
    subtitles: Sequence[str] = ()
    blocks: Sequence[Block] = ()
    # A first screen takes the first of these limits with which it fits.
    first_limits: Sequence[Limits] = (Limits(),)
    full_limits: Limits = field(default_factory=Limits)
    # The rest is only for a page. What takes long is made on demand.
    figures: Sequence[Figure] = ()
    charts: Callable[[], list[Chart]] = list
    page_tables: Callable[[], list[Table]] = list  # They come before those of `blocks`.
    timelines: Callable[[], list[Shown]] = list
    stated_ns: Mapping[str, int] = field(default_factory=dict)  # The text's time for each timeline.
    baseline_ns: int = 0  # What gains count from.
    lost_steps: Sequence[int] | None = None  # Those of the first timeline that lack kernels.

    def blocks_in(self, view: View) -> list[Block]:
        return [block for block in self.blocks if view in block.views]
