"""overlace analyze"""

from typing import Annotated

import typer

import overlace
from overlace.cli import common
from overlace.cli.common import option
from overlace.formats.kineto.ahead import reading_ahead


def command(
    sources: common.OptionalSources = None,
    range: common.Range = None,
    by: Annotated[
        str | None,
        option("WHAT", "List device and idle time by kernel, operator, range, module or source."),
    ] = None,
    unprofiled_step: common.UnprofiledStep = None,
    counters: common.Counters = None,
    communication: common.Communication = None,
    independent: common.Independent = None,
    dependencies: common.Dependencies = None,
    advice: Annotated[
        bool, typer.Option(help="Simulate changes and rank them. --no-advice is faster.")
    ] = True,
    full: Annotated[bool, typer.Option("--full", help="Print every table and note.")] = False,
    cluster: common.Cluster = None,
    html: common.Html = None,
    demo: Annotated[
        bool, typer.Option("--demo", help="Analyse a built-in synthetic trace.")
    ] = False,
    json: common.Json = False,
) -> None:
    """Explain where the time went, and rank what to change."""

    with reading_ahead([] if cluster else sources or []), common.showing_progress():
        result = overlace.analyze(
            *sources or (),
            range=range,
            by=by,
            unprofiled_step=unprofiled_step,
            counters=counters,
            communication=communication,
            independent=independent or (),
            dependencies=dependencies,
            cluster=cluster,
            advice=advice,
            html=html,
            demo=demo,
        )
    common.print_result(result, as_json=json, full=full)
    common.name_outputs(html)
