"""Supplies the host calls that a trace lacks, from what the device did."""

from dataclasses import replace

import numpy as np
import polars as pl

from overlace.notes import Note
from overlace.trace.arrays import (
    LONG_AGO,
    NEVER,
    NONE,
    Ints,
    at,
    gathered,
    ints,
    max_by,
    min_by,
    nearest,
    rows_in,
)
from overlace.trace.frameworks.call_kinds import CallKind
from overlace.trace.launches import STREAM, THREAD, Linked
from overlace.units import US, counted

IMPLIED_LAUNCH = "launch (implied)"

_QUEUED_GAP_NS = 20 * US
_NEAR_NS = 30 * US
_USUAL_LATENCY_NS = 5 * US


def with_implied_calls(linked: Linked) -> Linked:
    """Give every activity a launch call, unless it was launched before the recording began."""
    if (linked.launch != NONE).all():
        return linked
    trace, calls = linked.trace, linked.trace.calls
    activities = trace.activities.select(*STREAM, "rank", "start_ns", "end_ns", "correlation")
    activities = activities.with_row_index("activity").with_columns(
        launch_start_ns=gathered(calls["start_ns"], linked.launch),
        launch_end_ns=gathered(calls["end_ns"], linked.launch),
        thread=gathered(calls["thread"], linked.launch),
    )
    has_host = pl.col("thread").is_not_null().any().over("process")
    untraced = _untraced_launches(activities.filter(has_host), calls)
    implied_hosts = [
        _implied_host(of_process, max(_QUEUED_GAP_NS, 2 * trace.time_resolution_ns))
        for of_process in activities.filter(~has_host).partition_by("process")
    ]
    notes = trace.notes
    if implied_hosts:
        notes += (
            "The trace has no launch calls that its work is linked to, so launch costs and waits "
            "are unknown. Each idle gap counts as a wait followed by host work, which the replay "
            "matches by construction.",
        )
    if untraced.height:
        what = counted(untraced.height, "device activity has", "device activities have")
        text = "{what} no launch in the trace. Each was given one between its neighbours' launches."
        notes += (Note("implied_launches", text, what=what),)
    implied = pl.concat([untraced, *implied_hosts], how="diagonal_relaxed")
    # Host events that no work is linked to cannot be placed on the implied host's timeline.
    is_linked = ~pl.col("process").is_in(activities.filter(~has_host)["process"].unique().to_list())
    calls = pl.concat(
        [calls.with_row_index("old_row").filter(is_linked), implied], how="diagonal_relaxed"
    )
    calls = calls.sort(*THREAD, "start_ns", "end_ns", maintain_order=True)
    row = np.arange(calls.height)
    new_row = max_by(ints(calls["old_row"]), row, trace.calls.height, NONE)
    implied_row = max_by(ints(calls["activity"]), row, activities.height, NONE)
    rows = np.where(implied_row == NONE, at(new_row, linked.launch), implied_row)
    # The nodes of a graph share their launch.
    launch = rows_in(activities.select("process", "correlation"), activities)
    rows = np.where(launch == NONE, rows, min_by(launch, rows, len(rows))[launch])
    calls = calls.select(trace.calls.columns).cast(trace.calls.schema)
    return Linked(
        trace=replace(trace, calls=calls, ranges=trace.ranges.filter(is_linked), notes=notes),
        launch=rows,
    )


def _calls(rows: pl.DataFrame, name: str, kind: CallKind, start: Ints, end: Ints) -> pl.DataFrame:
    return rows.select("rank", *THREAD, "activity").with_columns(
        name=pl.lit(name), kind=int(kind), start_ns=pl.Series(start), end_ns=pl.Series(end)
    )


def _untraced_launches(activities: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """Launches for work that follows launched work on its stream, as from an untraced driver."""
    lost = activities.with_columns(
        is_lost=pl.col("thread").is_null(),
        earliest_ns=pl.col("launch_end_ns").forward_fill().over(STREAM),
        latest_ns=pl.col("launch_start_ns").backward_fill().over(STREAM).fill_null(NEVER),
        thread=pl.col("thread").forward_fill().over(STREAM),
    ).filter(pl.col("is_lost") & pl.col("earliest_ns").is_not_null())
    ideal_ns = pl.min_horizontal(pl.col("start_ns") - _USUAL_LATENCY_NS, "latest_ns")
    lost = lost.with_columns(time_ns=pl.max_horizontal(ideal_ns, "earliest_ns")).sort("time_ns")
    around = calls.select(*THREAD, at_ns="start_ns", call_ns="start_ns", call_end_ns="end_ns")
    lost = nearest(lost, around.sort("call_end_ns"), THREAD, after=False, to="time_ns")
    is_inside_a_call = (lost["time_ns"] < lost["call_end_ns"]).fill_null(False)
    time_ns = np.where(is_inside_a_call, ints(lost["call_ns"]), ints(lost["time_ns"]))
    return _calls(lost, IMPLIED_LAUNCH, CallKind.LAUNCH, time_ns, time_ns)


def _implied_host(activities: pl.DataFrame, queued_gap_ns: int) -> pl.DataFrame:
    """One thread that launches work as early as the device's timeline allows."""
    activities = activities.with_columns(
        thread=pl.lit(-1, dtype=pl.Int64),
        stream_gap_ns=pl.col("start_ns") - pl.col("end_ns").cum_max().shift().over(STREAM),
        idle_since_ns=pl.col("end_ns").cum_max().shift(),
    )
    start_ns, ends_ns = ints(activities["start_ns"]), np.sort(ints(activities["end_ns"]))
    idle_since_ns = ints(activities["idle_since_ns"], NEVER)
    follows_idle = start_ns - idle_since_ns > queued_gap_ns
    near_an_end = np.searchsorted(ends_ns, start_ns + _NEAR_NS) > np.searchsorted(
        ends_ns, start_ns - _NEAR_NS
    )
    is_late = ints(activities["stream_gap_ns"], NEVER) > queued_gap_ns
    is_fresh = follows_idle | (is_late & ~near_an_end)
    is_fresh[0] = True
    apart_ns = np.arange(len(start_ns))  # Keeps the launches in order, and tells them apart.
    launch_ns = np.maximum.accumulate(np.where(is_fresh, start_ns - apart_ns, LONG_AGO)) + apart_ns
    waits = _calls(
        activities.filter(follows_idle),
        "wait (implied)",
        CallKind.SYNC_IMPLIED,
        np.roll(launch_ns, 1)[follows_idle],
        idle_since_ns[follows_idle],
    ).drop("activity")
    launches = _calls(activities, IMPLIED_LAUNCH, CallKind.LAUNCH, launch_ns, launch_ns)
    return pl.concat([launches, waits], how="diagonal")
