"""Prints what an event cost in the recordings, and how far off the estimated unprofiled step is.

python -m benchmarks.profiler_cost.score FOLDER
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

import overlace
from overlace.lifting.profiler_cost import cost_of_events, durations_ns
from overlace.program.tables import RangeKind, Ranges
from overlace.trace.arrays import ints, numbered
from overlace.trace.frameworks.operators import CHEAP_OPERATORS
from overlace.trace.intervals import Intervals


def estimated(path: Path) -> dict[str, float]:
    """For the fastest step of a trace: its events, and the profiler's time by each estimate."""
    ranges = overlace.load(path).ranges
    steps = ranges.filter(name="step", kind="annotation")
    fastest = steps.sort(pl.col("end_ns") - pl.col("start_ns")).row(0, named=True)
    ranges = ranges.filter(pl.col("start_ns").is_between(fastest["start_ns"], fastest["end_ns"]))
    name, names = numbered(ranges["name"])
    lifted_ranges = replace(
        Ranges.blank(ranges.height),
        kind=ints(ranges["kind"].to_physical()),
        name=name,
        begin_work_ns=ints(ranges["start_ns"]),
        end_work_ns=ints(ranges["end_ns"]),
    )
    cost = cost_of_events(lifted_ranges, names, Intervals.one(0, 0))
    operators, python_calls = (
        int((lifted_ranges.kind == kind).sum()) for kind in (RangeKind.OPERATOR, RangeKind.PYTHON)
    )
    cheap_ns = durations_ns(lifted_ranges, names, CHEAP_OPERATORS)
    per_operator_ns = max(float(np.median(cheap_ns)) - 500, 0) if len(cheap_ns) else 0
    return {
        "operators": operators,
        "python_calls": python_calls,
        "overlace": cost.work.total,
        "median view, 1 µs a call": operators * per_operator_ns + python_calls * 1000,
        "no correction": 0,
    }


def recordings(folder: Path) -> pl.DataFrame:
    rows = json.loads((folder / "times.json").read_text())
    return pl.DataFrame(
        [row | estimated(folder / f"{row['program']} {row['mode']}.json") for row in rows]
    )


def costs(rows: pl.DataFrame) -> pl.DataFrame:
    """Medians over the programs. Stacks count by the Python call, beyond the plain profile."""
    plain_ns = pl.col("profiled_ns").filter(mode="plain").first().over("program")
    per_operator = (pl.col("profiled_ns") - pl.col("unprofiled_ns")) / pl.col("operators")
    per_python_call = (pl.col("profiled_ns") - plain_ns) / pl.col("python_calls")
    return (
        rows.filter(pl.col("mode") != "all")
        .with_columns(ns=pl.when(mode="stacks").then(per_python_call).otherwise(per_operator))
        .group_by("mode", maintain_order=True)
        .agg(pl.col("ns").median().round())
    )


def errors(rows: pl.DataFrame) -> pl.DataFrame:
    estimates = ["overlace", "median view, 1 µs a call", "no correction"]
    error = (100 * ((pl.col("profiled_ns") - pl.col("value")) / pl.col("unprofiled_ns") - 1)).abs()
    return (
        rows.unpivot(estimates, index=["is_held_out", "profiled_ns", "unprofiled_ns"])
        .group_by("is_held_out", estimate="variable", maintain_order=True)
        .agg(cases=pl.len(), mean_percent=error.mean().round(1), worst_percent=error.max().round())
        .sort("is_held_out", maintain_order=True)
    )


if __name__ == "__main__":
    recorded = recordings(Path(sys.argv[1]))
    print(costs(recorded), errors(recorded), sep="\n")
