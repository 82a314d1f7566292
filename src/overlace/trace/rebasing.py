"""Moves a trace's clock, so that its times are small enough for any arithmetic."""

from dataclasses import replace

import polars as pl

from overlace.trace.tables import Trace


def first_event_ns(trace: Trace) -> int:
    tables = (trace.activities, trace.calls, trace.ranges)
    firsts_ns = (int(table["start_ns"].to_numpy().min()) for table in tables if table.height)
    return min(firsts_ns, default=0)


def shifted(trace: Trace, by_ns: int) -> Trace:
    moved = pl.col("start_ns", "end_ns") + by_ns
    return replace(
        trace,
        activities=trace.activities.with_columns(moved),
        calls=trace.calls.with_columns(moved),
        ranges=trace.ranges.with_columns(moved),
        power=trace.power.with_columns(pl.col("time_ns") + by_ns),
    )
