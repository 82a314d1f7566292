"""overlace devices"""

from typing import Annotated

import typer

import overlace
from overlace.cli import common, completing


def command(
    name: Annotated[
        str | None,
        typer.Argument(autocompletion=completing.devices, help="A GPU's name, or a device file."),
    ] = None,
    json: common.Json = False,
) -> None:
    """List the known GPUs, or show one's figures."""

    result = overlace.devices(name)
    common.print_result(result, as_json=json)
