"""overlace nested"""

from pathlib import Path
from typing import Annotated

import typer

import overlace
from overlace.cli import common, completing
from overlace.cli.common import option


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
        option(
            "S",
            "Use this strategy instead of the predicted best. `all` times each.",
            autocompletion=completing.strategies,
        ),
    ] = None,
    backend: common.Backend = None,
    source: Annotated[int | None, option("N", "The start vertex of bfs and sssp, from 0.")] = None,
    vector: Annotated[Path | None, option("F", "The vector for spmv. Default: all ones.")] = None,
    directed: Annotated[
        bool, typer.Option("--directed", help="Follow each edge only as it is listed.")
    ] = False,
    undirected: Annotated[
        bool, typer.Option("--undirected", help="Follow each edge both ways.")
    ] = False,
    output: Annotated[
        Path | None, option("F", "Write the result, one value per line.", "--output", "-o")
    ] = None,
    emit: Annotated[
        Path | None,
        option("DIR", "Write a header for your program, and an example that uses it."),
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
            directed=directed or None,
            undirected=undirected,
            output=output,
            emit=emit,
            tune=tune,
        )
    common.print_result(result, as_json=json)
