"""overlace kernel"""

from pathlib import Path
from typing import Annotated, Any

import typer

import overlace
from overlace.cli import common, completing


def _option(name: str, metavar: str, help: str, *short: str) -> Any:
    return typer.Option(name, *short, metavar=metavar, help=help)


def command(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="SOURCE",
            help="Nsight Compute's CSV or report, the CSV of nvprof --metrics, a workload file, "
            "or CUDA source.",
        ),
    ],
    device: Annotated[
        str | None,
        typer.Option(
            metavar="D",
            autocompletion=completing.devices,
            help="A GPU's name or file. By default, the source's.",
        ),
    ] = None,
    clock: Annotated[
        str | None, _option("--clock", "CORE:MEM", "Clocks in MHz, as in 1410 or 1410:1215.")
    ] = None,
    block: Annotated[
        str | None, _option("--block", "N", "Threads a block, as in 256 or 16x16.")
    ] = None,
    grid: Annotated[
        str | None,
        _option("--grid", "N", "Blocks, as in 4096 or 64x64, where the source has none."),
    ] = None,
    entry: Annotated[
        str | None, _option("--entry", "NAME", "CUDA: one kernel, or an instance: 'scale<float>'.")
    ] = None,
    arg: Annotated[
        list[str] | None, _option("--arg", "NAME=N", "CUDA: an integer parameter. Repeatable.")
    ] = None,
    trips: Annotated[
        list[str] | None,
        _option(
            "--trips", "[LINE=]N", "CUDA: trips of a loop that the code leaves open. Repeatable."
        ),
    ] = None,
    define: Annotated[
        list[str] | None, _option("--define", "NAME[=V]", "CUDA: a macro. Repeatable.", "-D")
    ] = None,
    shared_bytes: Annotated[
        int | None, _option("--shared-bytes", "N", "CUDA: a block's dynamic shared memory.")
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Explain every kernel.")] = False,
    html: common.Html = None,
    json: common.Json = False,
) -> None:
    """Predict each kernel's time, limiter, power and best block size."""

    with common.showing_progress():
        result = overlace.kernel(
            source,
            device=device,
            clock=clock,
            block=block,
            grid=grid,
            entry=entry,
            args=arg,
            trips=trips,
            defines=define,
            shared_bytes=shared_bytes,
            html=html,
        )
    common.print_result(result, as_json=json, full=full)
    common.name_outputs(html)
