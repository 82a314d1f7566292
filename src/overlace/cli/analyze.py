"""overlace analyze"""

from typing import Annotated

import typer

import overlace
from overlace.cli import common


def command(
    sources: common.Sources,
    range: common.Range = None,
    by: Annotated[
        str | None,
        typer.Option(
            metavar="WHAT",
            help="List device and idle time by kernel, operator, range, module or source.",
        ),
    ] = None,
    unprofiled_step: common.UnprofiledStep = None,
    counters: common.Counters = None,
    advice: Annotated[bool, typer.Option(help="Without advice, nothing is simulated.")] = True,
    full: Annotated[bool, typer.Option("--full", help="Print every table and note.")] = False,
    cluster: common.Cluster = None,
    json: common.Json = False,
) -> None:
    """Explain where the time went, and rank what to change."""
    from overlace.report.analysis_screen import show_analysis
    from overlace.report.terminal import make_console

    with common.showing_progress():
        result = overlace.analyze(
            *sources,
            range=range,
            by=by,
            unprofiled_step=unprofiled_step,
            counters=counters,
            cluster=cluster,
            advice=advice,
        )
    if json:
        common.print_json(result.to_dict())
    else:
        show_analysis(make_console(), result, full=full)
