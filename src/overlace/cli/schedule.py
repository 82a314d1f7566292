"""overlace schedule"""

from pathlib import Path
from typing import Annotated

import typer

import overlace
from overlace.cli import common
from overlace.cli.common import option


def command(
    sources: Annotated[
        list[Path],
        typer.Argument(
            metavar="SOURCE",
            help="A workload file, a trace, or the traces of programs that are to share a GPU.",
        ),
    ],
    method: Annotated[
        str,
        option("M", "search, symbiotic (greedy rounds), or exhaustive (up to 362,880 orders)."),
    ] = "search",
    objective: Annotated[str, option("O", "time, energy, or edp (their product).")] = "time",
    deadline: Annotated[str | None, option("T", "The plan's time limit, as in 12ms.")] = None,
    power_cap: Annotated[str | None, option("W", "The plan's power limit, as in 250W.")] = None,
    streams: Annotated[int | None, option("N", "The most streams to use. Default: 32.")] = None,
    budget: Annotated[int | None, option("N", "The most simulations to run.")] = None,
    seed: Annotated[int, option("N", "The random seed of the search and the percentile.")] = 0,
    range: common.Range = None,
    counters: common.Counters = None,
    independent: common.Independent = None,
    dependencies: common.Dependencies = None,
    device: Annotated[
        str | None, option("D", "The GPU that the traces ran on: a name or a device file.")
    ] = None,
    plan: Annotated[Path | None, option("F", "Write the plan as a workload file.")] = None,
    emit: Annotated[Path | None, option("F", "Write the plan as CUDA C++.")] = None,
    run: Annotated[
        bool, typer.Option("--run", help="Compile the kernels' source, run the plan and time it.")
    ] = False,
    backend: common.Backend = None,
    full: Annotated[bool, typer.Option("--full", help="Print every launch and round.")] = False,
    html: common.Html = None,
    json: common.Json = False,
) -> None:
    """Find the best order, streams and clocks, for time or energy."""

    with common.showing_progress():
        result = overlace.schedule(
            *sources,
            method=method,
            objective=objective,
            deadline=deadline,
            power_cap=power_cap,
            streams=streams,
            budget=budget,
            seed=seed,
            range=range,
            counters=counters,
            device=device,
            independent=independent,
            dependencies=dependencies,
            plan=plan,
            emit=emit,
            run=run,
            backend=backend,
            html=html,
        )
    common.print_result(result, as_json=json, full=full)
    common.name_outputs(plan, emit, html)
