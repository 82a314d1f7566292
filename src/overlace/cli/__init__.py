"""The command line: one thin module per command."""

import atexit
import gc
import io
import os
import sys
from functools import partial
from typing import Annotated

import typer

from overlace.cli import (
    analyze,
    calibrate,
    compare,
    devices,
    export,
    kernel,
    nested,
    predict,
    record,
    schedule,
)
from overlace.cli.change_help import ListsChanges
from overlace.cli.exiting import exit_status

app = typer.Typer(
    help="Explain a GPU trace, and predict what a change would gain before you make it.",
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    no_args_is_help=True,
)
app.command("analyze")(analyze.command)
app.command("predict", cls=ListsChanges)(predict.command)
app.command("compare")(compare.command)
app.command("kernel")(kernel.command)
app.command("schedule")(schedule.command)
app.command("calibrate")(calibrate.command)
# Every argument after the recorded program's name goes to that program, with or without "--".
app.command("record", context_settings={"allow_interspersed_args": False})(record.command)
app.command("nested")(nested.command)
app.command("export")(export.command)
app.command("devices")(devices.command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"overlace {version('overlace')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Holds the options that come before a command."""


def _tune_for_traces() -> None:
    """Not for every command, since the programs that `record` starts inherit the environment."""
    from overlace.job.heap import reuse_heap

    reuse_heap()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin as numpy loads.
    # polars' allocator otherwise holds freed pages for a second longer, which raises the peak.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "muzzy_decay_ms:0")


def main() -> None:
    # Searching the imported objects for cycles would double the time for a small trace.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    if sys.argv[1:2] in (["analyze"], ["predict"]):
        _tune_for_traces()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    sys.exit(exit_status(partial(app, prog_name="overlace")))
