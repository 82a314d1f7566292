"""overlace nested"""

from pathlib import Path
from typing import Annotated

import typer

import overlace
from overlace.cli import common, completing


def command(
    algorithm: Annotated[
        str,
        typer.Argument(
            metavar="ALGORITHM", help="spmv, bfs, sssp, colouring, or a loop's TOML file."
        ),
    ],
    graph: Annotated[
        Path, typer.Argument(metavar="GRAPH", help="A Matrix Market file or an edge list.")
    ],
    strategy: Annotated[
        str | None,
        typer.Option(
            metavar="S",
            autocompletion=completing.strategies,
            help="Use this one instead of the predicted best. `all` times every one.",
        ),
    ] = None,
    backend: common.Backend = None,
    source: Annotated[
        int | None, typer.Option(metavar="N", help="Where bfs and sssp start, counted from 0.")
    ] = None,
    vector: Annotated[
        Path | None, typer.Option(metavar="F", help="What spmv multiplies by. Ones by default.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="F", help="Write one value a line.")
    ] = None,
    emit: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write the kernels, and a program that runs them."),
    ] = None,
    tune: Annotated[
        bool, typer.Option("--tune", help="Fit the model to this device first.")
    ] = False,
    json: common.Json = False,
) -> None:
    """Generate and run balanced kernels for an irregular loop."""

    with common.showing_progress():
        result = overlace.nested(
            algorithm,
            graph,
            strategy=strategy,
            backend=backend,
            source=source,
            vector=vector,
            output=output,
            emit=emit,
            tune=tune,
        )
    common.print_result(result, as_json=json)
