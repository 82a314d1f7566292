"""Draws a document as one HTML page that works offline."""

import html
import os
import re
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import jinja2

from overlace.files import replacing
from overlace.report.document import (
    Cell,
    Choice,
    Choices,
    Document,
    Facts,
    Notes,
    Paragraph,
    Table,
    View,
)
from overlace.report.html.scenes import scenes_of
from overlace.report.output_kinds import check_replaceable
from overlace.report.terminal import printable

_ASSETS = Path(__file__).with_name("assets")
_MOST_ROWS = 300
_LONGEST_TEXT = 300
_JOINTS = re.compile(r"(?<=\w[/_<])|(?<=::)|(?<=\w)(?=\()")  # Where a long name may wrap.


class _SortableTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[Cell]]
    is_text: list[bool]  # For each column.
    caption: str


class Page:
    """A report. `save` writes it to a file, and a notebook shows it whole."""

    def __init__(self, document: Document) -> None:
        self.command, self.title = document.command, document.title
        self.subtitle, self.figures = " · ".join(document.subtitles), document.figures
        self.charts = document.charts()
        self.scenes, self.left_out = scenes_of(
            document.timelines(), document.stated_ns, document.baseline_ns, document.lost_steps
        )
        self.verdict = self.choices_title = self.choices_lead = ""
        self.choices: list[Choice] = []
        self.notes: list[str] = []
        self.paragraphs: list[Paragraph] = []
        self.tables: list[_SortableTable] = []
        # Each kind of block has its own part of the page.
        for block in [*document.page_tables(), *document.blocks_in(View.PAGE)]:
            match block:
                case Paragraph(style="verdict" | "strong" | "failure"):
                    self.verdict = f"{self.verdict} {block.text}".strip()
                case Paragraph() if block.text:
                    self.paragraphs.append(block)
                case Facts():
                    if block.heading:
                        self.paragraphs.append(Paragraph(block.heading, style="strong"))
                    self.paragraphs += [
                        Paragraph(t, label) for label, t in block.texts.items() if t
                    ]
                case Choices():
                    self.choices_title, self.choices_lead = block.title, block.lead
                    self.choices += block.choices
                case Table() if len(block.rows):
                    self.tables.append(_sortable(block))
                case Notes():
                    self.notes += block.notes

    @property
    def html(self) -> str:
        scripts = map(_asset, ("drawing.js", "search.js", "timeline.js", "page.js", "charts.js"))
        return _template().render(
            page=self,
            data={"scenes": self.scenes},
            version=version("overlace"),
            style=_asset("page.css"),
            scripts=scripts,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """It replaces an earlier report, and no other file."""
        check_replaceable(Path(path), "page")
        text = self.html
        with replacing(Path(path)) as temporary:
            temporary.write_text(text, "utf-8", errors="replace")

    def __repr__(self) -> str:
        """A notebook stores this beside the page, so it leaves the timelines out."""
        return f"<Page of {self.command}: {printable(self.title)}>"

    def _repr_html_(self) -> str:
        frame = 'sandbox="allow-scripts" style="width: 100%; height: 900px; border: 0"'
        return (
            f'<iframe title="overlace report" {frame} srcdoc="{html.escape(self.html)}"></iframe>'
        )


def _sortable(table: Table) -> _SortableTable:
    header, rows, unshown_count = table.on_page(_MOST_ROWS)
    caption = table.caption
    if unshown_count:
        caption += f" These are the first {_MOST_ROWS} of {len(table.rows):,} rows; --json has all."
    is_text = [all(cell.number is None for cell in column) for column in zip(*rows, strict=True)]
    rows = [[Cell(text[:_LONGEST_TEXT], number) for text, number in row] for row in rows]
    return _SortableTable(table.title, header, rows, is_text, caption.strip())


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text("utf-8")


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters["pieces"] = lambda text: _JOINTS.split(printable(text))
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template("page.html.j2")
