"""Tells communication from computation, by a kernel's library or the range that launched it."""

from dataclasses import replace

import polars as pl

from overlace.trace.arrays import NONE, Flags, Ints, at, distinct, gathered, ints, one_of, rows_in
from overlace.trace.frameworks.communication import (
    COLLECTIVE_RANGE,
    COMPUTE_KERNEL,
    FUSED_WITH_COMPUTE,
    is_communication,
)
from overlace.trace.frameworks.names import qualified_name
from overlace.trace.intervals import Intervals
from overlace.trace.launches import THREAD, Linked
from overlace.trace.nesting import Nesting
from overlace.trace.tables import Kind

_RANGE = ("kind", "name", "start_ns", "end_ns")


def communicates(activities: pl.DataFrame) -> Flags:
    """Flag the activities that are marked as collectives, or are a communication library's kernels."""
    known = [name for name in activities["name"].unique() if is_communication(name)]
    is_known = (pl.col("kind") == "kernel") & pl.col("name").is_in(known)
    return activities.select(is_known | pl.col("collective").is_not_null()).to_series().to_numpy()


def with_collectives_marked(linked: Linked) -> Linked:
    """Set `collective` for the other work that a collective's operator or range launched."""
    trace = linked.trace
    activities, ranges = trace.activities, trace.ranges.select(*THREAD, *_RANGE)
    ranges = ranges.filter(pl.col("kind") != "python")
    names = [name for name in ranges["name"].unique() if COLLECTIVE_RANGE.match(name)]
    if not names:
        return linked
    is_collective = ranges["name"].is_in(names).to_numpy()
    collectives = ranges.filter(is_collective)
    # An operator inside a collective, such as the aten::cat that flattens its input, computes.
    during = Intervals.union(ints(collectives["start_ns"]), ints(collectives["end_ns"]))
    is_operator = (ranges["kind"] == "operator").to_numpy()
    ranges = ranges.filter(is_collective | is_operator & during.contains(ints(ranges["start_ns"])))
    around, nearest = (_around_launches(linked, rows) for rows in (collectives, ranges))
    unfused = [name for name in names if not FUSED_WITH_COMPUTE.search(name)]
    is_inside = at(ranges["name"].is_in(unfused).to_numpy(), nearest, False)
    computing = [n for n in activities["name"].unique() if COMPUTE_KERNEL.match(qualified_name(n))]
    is_inside &= ~activities["name"].is_in(computing).to_numpy()
    kind = ints(activities["kind"])
    is_marked = (is_inside & one_of(kind, (Kind.KERNEL, Kind.D2D))) | (
        (around != NONE) & (kind == Kind.P2P)
    )
    collective = gathered(collectives["name"], around)
    marks = pl.when(pl.Series(is_marked & ~communicates(activities))).then(collective)
    activities = activities.with_columns(pl.col("collective").fill_null(marks))
    return replace(linked, trace=replace(trace, activities=activities))


def _around_launches(linked: Linked, ranges: pl.DataFrame) -> Ints:
    """The innermost of these ranges around each activity's launch, on the same thread."""
    threads = distinct(ranges.select(THREAD))
    nesting = Nesting(rows_in(threads, ranges), ints(ranges["start_ns"]), ints(ranges["end_ns"]))
    thread = at(rows_in(threads, linked.trace.calls), linked.launch)
    return nesting.innermost(thread, linked.issue_ns)
