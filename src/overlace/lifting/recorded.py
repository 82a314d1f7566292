"""A trace as arrays, in the order in which a Program holds them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from overlace.lifting.handoffs import with_handoffs
from overlace.program.tables import Table
from overlace.trace.arrays import (
    LONG_AGO,
    NONE,
    Flags,
    Ints,
    SortedGroups,
    at,
    distinct,
    filled,
    flags_at,
    ints,
    max_by,
    numbered,
    one_of,
    rows_in,
    running_max,
    starts_group,
    sum_by,
    taken,
)
from overlace.trace.frameworks.call_kinds import SYNCS, CallKind
from overlace.trace.launches import STREAM, THREAD, Linked
from overlace.trace.steps import FoundSteps
from overlace.trace.tables import Kind


@dataclass(frozen=True, slots=True, kw_only=True)
class RecordedOps(Table):
    stream: Ints
    process: Ints
    kind: Ints
    call: Ints
    order: Ints  # Its call's; -1 without one.
    graph: Ints
    bytes: Ints
    pinning: Ints
    start_ns: Ints
    end_ns: Ints
    stream_free_ns: Ints  # When the work ahead of it in its stream had ended.


@dataclass(frozen=True, slots=True, kw_only=True)
class RecordedCalls(Table):
    thread: Ints
    process: Ints
    kind: Ints
    order: Ints
    after: Ints
    start_ns: Ints
    end_ns: Ints
    device: Ints
    stream: Ints
    event_stream: Ints
    event_call: Ints


@dataclass(frozen=True, kw_only=True)
class Recorded:
    ops: RecordedOps
    calls: RecordedCalls
    # The same rows, with other columns of the trace. An operation's `lane` is a row of `streams`.
    op_table: pl.DataFrame
    call_table: pl.DataFrame
    streams: pl.DataFrame
    threads: pl.DataFrame
    # The trace's dependencies, with each awaited launch's last operations as `op`.
    awaited: pl.DataFrame
    states_waits: bool
    tolerance_ns: int  # How far apart two times can be that may be equal.

    @cached_property
    def launched(self) -> SortedGroups:
        """Searches a stream's operations by their order of issue."""
        return SortedGroups(self.ops.stream, running_max(self.ops.order, self.ops.stream))

    @cached_property
    def ended(self) -> SortedGroups:
        """Searches a stream's operations by when they, and all before them, had ended."""
        return SortedGroups(self.ops.stream, running_max(self.ops.end_ns, self.ops.stream))

    @cached_property
    def call_names(self) -> tuple[Ints, tuple[str, ...]]:
        """Each call's number among the names, and the names."""
        return numbered(self.call_table["name"])

    @cached_property
    def first_op(self) -> Ints:
        """For each call, the earliest of the operations that it launched."""
        by_start = np.argsort(-self.ops.start_ns, kind="stable")
        first = filled(len(self.calls) + 1)
        first[self.ops.call[by_start]] = by_start
        return first[:-1]

    def stated_waits(self, table: pl.DataFrame) -> tuple[Ints, Ints]:
        """Rows of the operations or the calls, and the operation that each waits for."""
        keyed = table.select("process", "correlation").with_row_index("row")
        pairs = self.awaited.join(keyed, on=("process", "correlation"), maintain_order="left_right")
        return ints(pairs["row"]), ints(pairs["op"])

    def calls_by_correlation(self, table: pl.DataFrame, column: str) -> Ints:
        """For each row of a trace's table, the call whose correlation this column holds."""
        return _by_correlation(self.call_table, table, column)

    @property
    def leads_its_call(self) -> Flags:
        return flags_at(self.first_op, len(self.ops))

    def latest_ends(self, time_ns: Ints, count: int) -> list[Ints]:
        """The operations that ended last by each time: the last, the one before, and so on."""
        by_end = np.argsort(self.ops.end_ns, kind="stable")
        last = np.searchsorted(self.ops.end_ns[by_end], time_ns, side="right") - 1
        return [at(by_end, np.maximum(last - back, NONE)) for back in range(count)]


def gather(linked: Linked, steps: FoundSteps) -> Recorded:
    trace = linked.trace
    does_work = flags_at(linked.launch, trace.calls.height)
    does_work |= one_of(ints(trace.calls["kind"]), (*SYNCS, CallKind.MESSAGE))
    streams = distinct(trace.activities.select("rank", *STREAM)).unique(STREAM)
    # Threads that only poll, such as a watchdog, hold nothing up.
    working = distinct(trace.calls.select(THREAD).filter(does_work))
    threads = pl.concat([working, steps.windows.select(THREAD)]).unique()
    threads = threads.join(streams.select("process", "rank").unique("process"), on="process")
    threads = threads.sort(THREAD)
    calls = trace.calls.drop("rank").with_row_index("row")
    calls = with_handoffs(calls, trace.ranges, steps.windows, threads.select(THREAD))
    new_row = max_by(ints(calls["row"]), np.arange(calls.height), trace.calls.height, NONE)

    described = trace.streams.drop("rank").unique(STREAM, keep="first")
    streams = streams.join(described, on=STREAM, how="left").sort("rank", *STREAM)
    lane = rows_in(streams.select(STREAM), trace.activities)
    op_table = trace.activities.drop("rank", "device", "stream").with_row_index("activity")
    op_table = op_table.with_columns(lane=lane, call=at(new_row, linked.launch))
    op_table = taken(op_table, np.argsort(lane, kind="stable"))
    recorded_calls = _calls(calls, streams).compacted()
    return Recorded(
        ops=_ops(op_table, recorded_calls).compacted(),
        calls=recorded_calls,
        op_table=op_table,
        call_table=calls.select("process", "correlation", "name", "is_blocking"),
        streams=streams,
        threads=threads,
        awaited=_awaited(trace.dependencies, op_table),
        states_waits=trace.states_waits,
        tolerance_ns=max(trace.time_resolution_ns, 1000),
    )


def distinct_rows(frame: pl.DataFrame) -> tuple[Ints, Ints]:
    """Return each row's number among the distinct ones, and the first row of each."""
    # Grouping by the columns themselves would copy all their text.
    hashes = frame.hash_rows()
    first = ints(hashes.arg_unique())
    known = hashes.to_numpy()[first]
    by_hash = np.argsort(known)
    return by_hash[np.searchsorted(known[by_hash], hashes.to_numpy())], first


def _awaited(dependencies: pl.DataFrame, op_table: pl.DataFrame) -> pl.DataFrame:
    ops = op_table.select(
        "process", "lane", after_correlation="correlation", op=pl.int_range(pl.len())
    )
    return (
        dependencies.join(ops, on=("process", "after_correlation"))
        .group_by("process", "correlation", "lane")
        .agg(pl.col("op").max())
        .sort("process", "correlation", "op")
    )


def _by_correlation(calls: pl.DataFrame, table: pl.DataFrame, column: str) -> Ints:
    if not table[column].count():
        return filled(table.height)
    correlations = calls.select("process", "correlation")
    return rows_in(correlations, table.select("process", correlation=column))


def _calls(calls: pl.DataFrame, streams: pl.DataFrame) -> RecordedCalls:
    def stream_rows(column: str) -> Ints:
        if not calls[column].count():
            return filled(calls.height)
        named = calls.select("process", "device", stream=column)
        by_device = rows_in(streams.select(STREAM), named)
        unique = streams.select("process", "stream").with_columns(
            pl.when(pl.struct(pl.all()).is_unique()).then("stream")
        )
        rows = np.where(by_device == NONE, rows_in(unique, named), by_device)
        # A stream that ran nothing is still a known stream, and no other one is meant.
        return np.where(
            (rows == NONE) & named["stream"].is_not_null().to_numpy(), len(streams), rows
        )

    return RecordedCalls.from_frame(
        calls,
        thread=ints(calls["lane"]),
        stream=stream_rows("stream"),
        event_stream=stream_rows("event_stream"),
        event_call=_by_correlation(calls, calls, "event_correlation"),
    )


def _ops(table: pl.DataFrame, calls: RecordedCalls) -> RecordedOps:
    stream, call, end_ns = ints(table["lane"]), ints(table["call"]), ints(table["end_ns"])
    last_of_launch = rows_in(table.select("process", "correlation"), table)
    kernels = sum_by(last_of_launch, ints(table["kind"]) == Kind.KERNEL, table.height)
    is_node = (at(kernels, last_of_launch, 0) > 1) | (at(calls.kind, call) == CallKind.GRAPH_LAUNCH)
    graph = filled(table.height)
    if is_node.any():
        first = table.select(pl.col("activity").min().over("process", "correlation"))
        graph = np.where(is_node, ints(first.to_series()), NONE)
    return RecordedOps.from_frame(
        table,
        stream=stream,
        order=at(calls.order, call),
        graph=graph,
        pinning=ints(table["pinned"]),
        stream_free_ns=np.where(
            starts_group(stream), LONG_AGO, np.roll(running_max(end_ns, stream), 1)
        ),
    )
