"""The options and the output that commands share."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from overlace import progress
from overlace.cli import completing

if TYPE_CHECKING:
    from overlace.result import Result

_PATIENCE_S = 1.0  # Shorter work shows no progress.


def option(metavar: str, help: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, **more)


_SOURCES = typer.Argument(
    metavar="SOURCE",
    help="A trace, a recording or a workload. Several files, or a folder, are the ranks of a job.",
)
Sources = Annotated[list[Path], _SOURCES]
OptionalSources = Annotated[list[Path] | None, _SOURCES]
Range = Annotated[
    str | None,
    option(
        "R",
        "Use only part of the trace: an NVTX or profiler range's NAME, its Kth run NAME@K (from 0; "
        "-1 is the last), step@K, a kind of step such as decode, or START:END after the first "
        "device activity, as in 10ms:25ms.",
        "--range",
    ),
]
UnprofiledStep = Annotated[
    str | None,
    option(
        "T", "The step's time without the profiler, as in 12ms. Removes the profiler's overhead."
    ),
]
Counters = Annotated[
    Path | None,
    option("F", "The kernels' counters, from ncu or nvprof --metrics."),
]
Communication = Annotated[
    str | None,
    option("REGEX", "Also count kernels with matching names as communication."),
]
Independent = Annotated[
    list[str] | None,
    option(
        "REGEX",
        "Matching kernels, operators, modules or ranges do not depend on each other. Repeatable.",
    ),
]
Dependencies = Annotated[
    Path | None,
    option("F", "A PyTorch execution trace of the same run, which states the data dependencies."),
]
Cluster = Annotated[
    str | None,
    option("ADDRESS", "Read the ranks on this Dask cluster, or on `local`."),
]
Backend = Annotated[
    str | None,
    option(
        "B",
        "cuda or opencl. Default: the first that has a device.",
        autocompletion=completing.backends,
    ),
]
Html = Annotated[Path | None, option("F", "Also write an HTML report that works offline.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def print_result(result: "Result", *, as_json: bool, full: bool = False) -> None:
    if as_json:
        print_json(result.to_dict())
    else:
        result.show(full=full)


def name_outputs(*files: Path | None) -> None:
    from overlace.report.terminal import printable

    for path in filter(None, files):
        typer.echo(f"Wrote {printable(str(path))}.", err=True)


def print_json(result: dict[str, Any]) -> None:
    """The standard library indents in Python, which takes seconds for thousands of rows."""
    import msgspec

    typer.echo(msgspec.json.format(json.dumps(result, allow_nan=False), indent=2))


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show long tasks on standard error: as a bar on a terminal, and as one line elsewhere."""
    from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn

    from overlace.report.terminal import make_console, printable

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    bar = Progress(*columns, console=make_console(stderr=True), transient=True)
    tasks: dict[str, TaskID] = {}
    began_s = time.monotonic()
    with ExitStack() as stack:

        def listen(task: str, share_done: float) -> None:
            if time.monotonic() - began_s < _PATIENCE_S:
                return
            if task not in tasks:
                if not sys.stderr.isatty():
                    typer.echo(f"{printable(task)}...", err=True)
                elif not tasks:
                    stack.enter_context(bar)
                tasks[task] = bar.add_task(printable(task), total=1)
            bar.update(tasks[task], completed=share_done, visible=share_done < 1)

        with progress.reported_to(listen):
            yield
