"""overlace record"""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import overlace
from overlace import progress
from overlace.cli import common
from overlace.cli.common import option


def command(
    program: Annotated[
        list[str], typer.Argument(metavar="COMMAND", help="The program and its arguments.")
    ],
    output: Annotated[Path, option("DIR", "The folder to write.", "--output", "-o")] = Path(
        "recording"
    ),
    method: Annotated[
        str,
        option(
            "M",
            "callback: the driver reports work. event: timing events are read later. "
            "sync: waits after each operation.",
        ),
    ] = "callback",
    counters: Annotated[
        str | None,
        option(
            "LIST",
            "Run again under ncu for these metrics. `model` collects all that overlace uses.",
        ),
    ] = None,
    power: Annotated[bool, typer.Option("--power", help="Sample the GPUs' power.")] = False,
    mpi: Annotated[
        bool | None,
        typer.Option(help="Record MPI calls. Default: only under a launcher such as mpirun."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an older recording.")] = False,
    json: common.Json = False,
) -> None:
    """Record an unmodified CUDA, OpenCL or MPI program."""
    from overlace.files import remove_private_folder
    from overlace.recording.process import end_as
    from overlace.report.terminal import printable

    def say(line: str, share_done: float = 0) -> None:
        with suppress(OSError):  # A closed pipe or a full disk must not change the exit status.
            typer.echo(f"overlace: {printable(line)}", err=True)

    with progress.reported_to(say):
        result = overlace.record(
            program,
            output=output,
            method=method,
            counters=counters,
            power=power,
            mpi=mpi,
            force=force,
        )
    remove_private_folder()
    for line in result.summary:
        say(line)
    if json:
        common.print_json(result.to_dict())
    raise typer.Exit(end_as(result.status))
