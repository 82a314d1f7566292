"""Reduces a trace's host calls to those that matter, and links each activity to its launch."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from overlace.trace.arrays import (
    NONE,
    Ints,
    at,
    flags_at,
    ints,
    max_by,
    numbered,
    rows_in,
    running_max,
    starts_group,
    taken,
)
from overlace.trace.frameworks.call_kinds import CallKind, call_kind
from overlace.trace.tables import Trace
from overlace.units import US

THREAD = ("process", "thread")
STREAM = ("process", "device", "stream")
_LAUNCH = ("process", "correlation")

# Shorter calls that neither launch nor wait are just host time.
_NOTABLE_CALL_NS = 50 * US
_POLLING_CALLS = 5
_POLLING_NS = 200 * US


@dataclass(frozen=True, slots=True, kw_only=True)
class Linked:
    """A trace whose calls have a `kind` and do not overlap within a thread."""

    trace: Trace
    launch: Ints  # For each activity, its call's row.

    @property
    def issue_ns(self) -> Ints:
        """When each activity's launch began, or NONE."""
        return at(ints(self.trace.calls["start_ns"]), self.launch)


def link(trace: Trace) -> Linked:
    calls = trace.calls.select(*THREAD, "start_ns", "end_ns", "correlation", row=pl.row_index())
    calls = calls.with_columns(kind=_kinds(trace))
    is_notable = ints(calls["end_ns"]) - ints(calls["start_ns"]) >= _NOTABLE_CALL_NS
    rows = np.flatnonzero((ints(calls["kind"]) != CallKind.OTHER) | is_notable)
    rows = rows[np.lexsort([ints(calls[name])[rows] for name in reversed(THREAD)])]
    calls = _with_polling_joined(_with_messages_apart(taken(calls, rows)))

    # A driver call inside a runtime call is part of it.
    start_ns, end_ns, kind = (ints(calls[name]) for name in ("start_ns", "end_ns", "kind"))
    is_first = starts_group(*(ints(calls[name]) for name in THREAD))
    reach_ns = np.where(is_first, start_ns, np.roll(running_max(end_ns, np.cumsum(is_first)), 1))
    is_outer = (end_ns > reach_ns) | (start_ns >= reach_ns)
    outer, rows = np.cumsum(is_outer) - 1, np.flatnonzero(is_outer)
    is_vague = kind[rows] < CallKind.LOAD
    kept = taken(trace.calls, ints(calls["row"])[rows]).with_columns(
        start_ns=np.maximum(start_ns, reach_ns)[rows],
        end_ns=end_ns[rows],
        kind=np.where(is_vague, max_by(outer, kind, len(rows)), kind[rows]),
    )
    launch = at(outer, rows_in(calls.select(_LAUNCH), trace.activities))
    return Linked(trace=replace(trace, calls=kept), launch=launch)


def _kinds(trace: Trace) -> Ints:
    name, names = numbered(trace.calls["name"])
    kind: Ints = np.array([call_kind(text) for text in names], dtype=np.int64)[name]
    launched = rows_in(trace.activities.select(_LAUNCH), trace.calls) != NONE
    kind[launched & (kind < CallKind.LAUNCH)] = CallKind.LAUNCH
    is_blocking = ints(trace.calls["is_blocking"], 0) > 0
    kind[is_blocking & (kind == CallKind.COPY_ASYNC)] = CallKind.COPY
    return kind


def _with_messages_apart(calls: pl.DataFrame) -> pl.DataFrame:
    """An MPI call may make GPU calls to stage memory. Trim it to its longest stretch between them."""
    if not (calls["kind"] == CallKind.MESSAGE).any():
        return calls
    start, end = pl.col("start_ns"), pl.col("end_ns")
    is_outer = (start >= end.cum_max().shift().over(THREAD)).fill_null(True)
    nested = calls.with_columns(is_outer=is_outer).with_columns(outer=pl.col("is_outer").cum_sum())
    stretches = nested.with_columns(
        from_ns=pl.when("is_outer").then(start).otherwise(end).cum_max().over("outer"),
        until_ns=start.shift(-1).fill_null(end.first()).over("outer"),
    )
    longest = (pl.col("until_ns") - pl.col("from_ns")).arg_max()
    from_ns, until_ns = (
        pl.col(name).get(longest).over("outer") for name in ("from_ns", "until_ns")
    )
    is_message = pl.col("is_outer") & (pl.col("kind") == CallKind.MESSAGE)
    trimmed = stretches.with_columns(
        start_ns=pl.when(is_message).then(from_ns).otherwise(start),
        end_ns=pl.when(is_message).then(pl.max_horizontal(from_ns, until_ns)).otherwise(end),
    )
    return trimmed.select(calls.columns).sort(*THREAD, "start_ns", maintain_order=True)


def _with_polling_joined(calls: pl.DataFrame) -> pl.DataFrame:
    """Make one call of each long run of queries, which may be a busy wait. Drop other queries."""
    is_query = ints(calls["kind"]) == CallKind.QUERY
    if not is_query.any():
        return calls
    first = np.flatnonzero(starts_group(is_query, *(ints(calls[name]) for name in THREAD)))
    end_ns = ints(calls["end_ns"]).copy()
    run_end_ns = np.maximum.reduceat(end_ns, first)
    is_polling = is_query[first] & (np.diff(first, append=calls.height) >= _POLLING_CALLS)
    is_polling &= run_end_ns - ints(calls["start_ns"])[first] >= _POLLING_NS
    end_ns[first[is_polling]] = run_end_ns[is_polling]
    is_kept = ~is_query | flags_at(first[is_polling], calls.height)
    return calls.with_columns(end_ns=end_ns).filter(is_kept)
