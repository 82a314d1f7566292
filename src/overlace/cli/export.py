"""overlace export"""

from pathlib import Path
from typing import Annotated

import typer

import overlace
from overlace.cli import common, completing


def command(
    sources: common.Sources,
    to: Annotated[
        str,
        typer.Option(
            metavar="FORMAT",
            autocompletion=completing.export_formats,
            help="perfetto, otf2, tau or parquet.",
        ),
    ],
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="OUT",
            help="A file for perfetto (.json or .json.gz) and parquet, a folder for otf2 and tau.",
        ),
    ],
    json: common.Json = False,
) -> None:
    """Convert a trace for Perfetto, Vampir, ParaProf or polars."""

    with common.showing_progress():
        result = overlace.export(*sources, to=to, output=output)
    common.print_result(result, as_json=json)
