"""overlace predict"""

from pathlib import Path
from typing import Annotated

import typer

import overlace
from overlace.cli import common, completing
from overlace.cli.common import option
from overlace.formats.kineto.ahead import reading_ahead


def command(
    sources: common.Sources,
    change: Annotated[
        list[str] | None,
        option(
            "C",
            "One of the changes below. Repeat the option, or join changes with ' + '.",
            autocompletion=completing.changes,
        ),
    ] = None,
    range: common.Range = None,
    unprofiled_step: common.UnprofiledStep = None,
    counters: common.Counters = None,
    communication: common.Communication = None,
    independent: common.Independent = None,
    dependencies: common.Dependencies = None,
    share_gpu: Annotated[
        bool,
        typer.Option("--share-gpu", help="The sources are programs that take turns on one GPU."),
    ] = False,
    mps: Annotated[
        bool, typer.Option("--mps", help="They share one GPU through MPS instead.")
    ] = False,
    save: Annotated[
        Path | None,
        option("F", "Write the predicted timeline, for analyze or Perfetto."),
    ] = None,
    cluster: common.Cluster = None,
    html: common.Html = None,
    json: common.Json = False,
) -> None:
    """Predict the step and the span after some changes."""

    with reading_ahead([] if cluster else sources), common.showing_progress():
        result = overlace.predict(
            *sources,
            changes=change or [],
            range=range,
            unprofiled_step=unprofiled_step,
            counters=counters,
            communication=communication,
            independent=independent or (),
            dependencies=dependencies,
            cluster=cluster,
            share_gpu=share_gpu,
            mps=mps,
            save=save,
            html=html,
        )
    common.print_result(result, as_json=json)
    common.name_outputs(save if result.baseline_ns else None, html)
