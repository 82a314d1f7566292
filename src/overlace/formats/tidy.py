"""Cleans every reader's result, so that later stages can trust it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from operator import mul
from typing import Any

import polars as pl
import pycxxfilt

from overlace.formats import limits
from overlace.notes import Note
from overlace.trace import tables
from overlace.trace.tables import Trace
from overlace.units import counted

# CUPTI writes 0 for a time that it could not take. Beside clocks that count from the epoch or
# from boot, no real event lies there.
_ZERO_IS_UNTIMED_BEYOND_NS = 3600 * 10**9
_MOST_NS_FROM_THE_MIDDLE = limits.MOST_DAYS_FROM_THE_MIDDLE * 86_400 * 10**9
_INT32_MAX = 2**31 - 1
_ACTIVITY = ("device activity", "device activities")

# Far above what any GPU takes, and low enough for sums and products of them to fit in 64 bits.
_MOST_BYTES = 2**44
_MOST_BY_FIGURES = {
    ("bytes",): _MOST_BYTES,
    ("grid_x", "grid_y", "grid_z"): 2**44,
    ("block_x", "block_y", "block_z"): 2**16,
    ("registers",): 2**16,
    ("shared_bytes",): 2**30,
    ("members",): 2**24,
}


def conform(frame: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """As `tables.conform`, but a number too large for its column is clipped, for `tidy` to find."""
    clipped = (
        pl.col(name).clip(-_INT32_MAX if dtype.is_signed_integer() else 0, _INT32_MAX)
        for name, dtype in frame.schema.items()
        if dtype in (pl.Int64, pl.UInt32, pl.UInt64) and schema.get(name) == pl.Int32
    )
    frame = frame.with_columns(clipped)
    if frame.schema.get("address") == pl.Int64:  # SQLite and PyTorch write addresses with a sign.
        frame = frame.with_columns(pl.col("address").reinterpret(signed=False))
    return tables.conform(frame, schema)


def conformed(**frames: pl.DataFrame) -> dict[str, Any]:
    """Conform each frame to the table of its name, as arguments for a Trace."""
    return {name: conform(frame, tables.TABLES[name]) for name, frame in frames.items()}


def tidy(trace: Trace) -> Trace:
    """Leave out untimed and impossible events, demangle names, and put each table in time order."""
    given = (trace.activities, trace.calls, trace.ranges)
    timed = _timed(given)
    activities, calls, ranges = placed = [events.filter(_is_placed(events)) for events in timed]
    activities, repeat_notes = _without_repeats(activities)
    activities, figure_notes = _with_possible_figures(activities)
    allocations = _possible_memory_events(trace.allocations, "time_ns", "time_ns", timed)
    migrations = _possible_memory_events(trace.migrations, "start_ns", "end_ns", timed)
    lost = len(trace.allocations) - len(allocations) + len(trace.migrations) - len(migrations)
    notes = (
        *trace.notes,
        *_dropped(given, timed, "without a valid time"),
        *_dropped(timed, placed, "with an impossible rank or device number"),
        *repeat_notes,
        *figure_notes,
        *_left_out(lost, "with an impossible time, size or device", "memory event"),
    )
    activities = activities.with_columns(
        _demangled(activities["name"].fill_null("unnamed")), pl.col("device", "stream").fill_null(0)
    )
    return replace(
        trace,
        activities=activities.sort("start_ns", "end_ns", maintain_order=True),
        calls=_outermost_first(calls),
        ranges=_outermost_first(ranges),
        allocations=_with_threads_of_calls(allocations, calls),
        migrations=migrations,
        notes=notes,
    )


def is_zero_untimed(frames: Iterable[pl.DataFrame]) -> bool:
    start = pl.col("start_ns")
    firsts = (events.select(start.filter(start > 0).min()).item() for events in frames)
    return min(filter(None, firsts), default=0) > _ZERO_IS_UNTIMED_BEYOND_NS


def _timed(frames: Sequence[pl.DataFrame]) -> list[pl.DataFrame]:
    start, end = pl.col("start_ns"), pl.col("end_ns")
    at_zero = (start == 0) & ((end == 0) | is_zero_untimed(frames))
    fits = (start > -limits.MOST_TIME_NS) & (end < limits.MOST_TIME_NS)
    frames = [events.filter((end >= start) & ~at_zero & fits) for events in frames]
    is_near_all = _is_near(frames)
    near = [events.filter(is_near_all) for events in frames]
    # A table that lies elsewhere as a whole is on another clock.
    return [
        events.filter(_is_near([events])) if near_all.is_empty() else near_all
        for events, near_all in zip(frames, near, strict=True)
    ]


def _is_near(
    frames: Sequence[pl.DataFrame], start: str = "start_ns", end: str = "end_ns"
) -> pl.Expr:
    starts_ns = pl.concat([events["start_ns"] for events in frames])
    middle_ns, reach_ns = int(starts_ns.quantile(0.5, "lower") or 0), _MOST_NS_FROM_THE_MIDDLE
    return (pl.col(start) >= middle_ns - reach_ns) & (pl.col(end) <= middle_ns + reach_ns)


def _is_placed(events: pl.DataFrame) -> pl.Expr:
    has_rank = pl.col("rank").is_between(0, limits.MOST_RANKS - 1)
    if "device" not in events.columns:
        return has_rank
    return has_rank & (pl.col("device").fill_null(0).abs() < _INT32_MAX)


def _possible_memory_events(
    events: pl.DataFrame, start: str, end: str, timeline: Sequence[pl.DataFrame]
) -> pl.DataFrame:
    if events.is_empty():
        return events
    sizes = pl.col("^(.*bytes|count)$")
    required = ["kind"] if "kind" in events.columns else ["bytes", "device"]
    return (
        events.drop_nulls(required)
        .filter(
            _is_placed(events),
            _is_near([*timeline, events.select(start_ns=start).head(1)], start, end),
            pl.col(start) <= pl.col(end),
            pl.all_horizontal(sizes.fill_null(0).is_between(-_MOST_BYTES, _MOST_BYTES)),
        )
        .sort(start, maintain_order=True)
    )


def _with_threads_of_calls(allocations: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """CUPTI names an allocation's call, but not its thread."""
    if not allocations["correlation"].count():
        return allocations
    call = ["rank", "process", "correlation"]
    return allocations.update(calls.select(*call, "thread").unique(call, keep="first"), on=call)


def _dropped(before: Sequence[pl.DataFrame], after: Sequence[pl.DataFrame], why: str) -> list[str]:
    """Both sequences begin with the activities."""
    on_device, *on_host = (a.height - b.height for a, b in zip(before, after, strict=True))
    return _left_out(on_device, why, *_ACTIVITY) + _left_out(sum(on_host), why, "host event")


def _left_out(count: int, why: str, *noun: str) -> list[str]:
    code, what = f"left_out:{noun[0]}:{why}", counted(count, *noun)
    return [Note(code, "Left out {what} {why}.", what=what, why=why)] if count else []


def _without_repeats(activities: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """A profiler that flushes a buffer twice, or a careless merge, writes an activity again."""
    # Comparing the long names is slow, and one number rules out most repeats.
    if activities["start_ns", "end_ns", "correlation"].hash_rows().n_unique() == activities.height:
        return activities, []
    key = pl.struct(
        "rank", "process", "device", "stream", "name", "start_ns", "end_ns", "correlation"
    )
    may_be_alike = pl.col("correlation").is_null() | (pl.col("start_ns") == pl.col("end_ns"))
    distinct = activities.filter(key.is_first_distinct() | may_be_alike)
    return distinct, _dropped([activities], [distinct], "that the file has twice")


def _with_possible_figures(activities: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    notes: list[str] = []
    for names, most in _MOST_BY_FIGURES.items():
        sides = [pl.col(name).cast(pl.Float64).fill_null(1) for name in names]
        is_impossible = pl.any_horizontal(side < 0 for side in sides) | (
            reduce(mul, (side.clip(1) for side in sides)) > most
        )
        if count := activities.select(is_impossible.sum()).item():
            activities = activities.with_columns(pl.when(~is_impossible).then(n) for n in names)
            figure = names[0].removesuffix("_x").replace("_", " ")
            text = 'Left out an impossible figure for "{figure}" of {what}.'
            what = counted(count, *_ACTIVITY)
            notes.append(Note(f"impossible_{names[0]}", text, figure=figure, what=what))
    return activities, notes


def _outermost_first(events: pl.DataFrame) -> pl.DataFrame:
    return events.with_columns(pl.col("name").fill_null("unnamed")).sort(
        "start_ns", "end_ns", descending=[False, True], maintain_order=True
    )


def _demangled(names: pl.Series) -> pl.Series:
    mangled = names.filter(names.str.starts_with("_Z")).unique()
    return (
        names.replace({name: demangled_name(name) for name in mangled}) if len(mangled) else names
    )


def demangled_name(name: str) -> str:
    try:
        return pycxxfilt.demangle(name.removesuffix(".kd")) or name
    except ValueError:  # Profilers cut long names short.
        return name
