"""overlace calibrate"""

from pathlib import Path
from typing import Annotated

import typer

import overlace
from overlace.cli import common


def command(
    backend: common.Backend = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="F",
            help="The device file to write. Default: a new one here, named after the device.",
        ),
    ] = None,
    seconds: Annotated[
        float, typer.Option(metavar="S", help="About how long to measure. Longer is steadier.")
    ] = 15,
    json: common.Json = False,
) -> None:
    """Measure this machine's device, and write its device file."""

    with common.showing_progress():
        result = overlace.calibrate(backend=backend, output=output, seconds=seconds)
    common.print_result(result, as_json=json)
