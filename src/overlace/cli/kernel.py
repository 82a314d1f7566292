"""overlace kernel"""

from pathlib import Path
from typing import Annotated

import typer

import overlace
from overlace.cli import common, completing
from overlace.cli.common import option


def command(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="SOURCE",
            help="Nsight Compute's report, CSV or text, the CSV of nvprof --metrics, a workload "
            "file, a trace, CUDA source or PTX.",
        ),
    ],
    device: Annotated[
        str | None,
        option(
            "D",
            "A GPU's name or device file. Default: the source's GPU.",
            autocompletion=completing.devices,
        ),
    ] = None,
    clock: Annotated[
        str | None,
        option("CORE:MEM", "Clocks in MHz, as in 1410 or 1410:1215. Default: a report's own."),
    ] = None,
    block: Annotated[str | None, option("N", "Threads per block, as in 256 or 16x16.")] = None,
    grid: Annotated[
        str | None,
        option("N", "Blocks, as in 4096 or 64x64, if the source gives no grid."),
    ] = None,
    entry: Annotated[
        str | None, option("NAME", "CUDA: only this kernel, as in 'scale<float>'.")
    ] = None,
    arg: Annotated[
        list[str] | None, option("NAME=N", "CUDA: an integer parameter. Repeatable.")
    ] = None,
    trips: Annotated[
        list[str] | None,
        option("[LINE=]N", "CUDA: the trip count of a data-dependent loop. Repeatable."),
    ] = None,
    define: Annotated[
        list[str] | None, option("NAME[=V]", "CUDA: a macro. Repeatable.", "--define", "-D")
    ] = None,
    include_dir: Annotated[
        list[str] | None,
        option("DIR", "CUDA: a folder of headers. Repeatable.", "--include-dir", "-I"),
    ] = None,
    shared_bytes: Annotated[
        int | None, option("N", "CUDA: dynamic shared memory per block.")
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Explain every kernel.")] = False,
    html: common.Html = None,
    json: common.Json = False,
) -> None:
    """Say what limits each kernel, and try another block, clock or GPU."""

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
            include_dirs=include_dir,
            shared_bytes=shared_bytes,
            html=html,
        )
    common.print_result(result, as_json=json, full=full)
    common.name_outputs(html)
