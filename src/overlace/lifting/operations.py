"""Gives each operation its time alone, its stalls, its shape, its collective and its ranges."""

from dataclasses import fields, replace
from functools import partial

import numpy as np
import polars as pl

from overlace.costs.operators import COUNTERS
from overlace.lifting import latencies
from overlace.lifting.call_times import STALL_NS
from overlace.lifting.operators import with_operator_work
from overlace.lifting.recorded import Recorded, distinct_rows
from overlace.program.model import Gpu, Program
from overlace.program.tables import Collectives, Grids, Operations, RangeKind, Streams
from overlace.program.timeline import Timeline
from overlace.trace.arrays import (
    LONG_AGO,
    NONE,
    Ints,
    at,
    filled,
    ints,
    min_by,
    numbered,
    sum_by,
)
from overlace.trace.communication import communicates
from overlace.trace.frameworks.communication import operation_of
from overlace.trace.frameworks.names import function_name
from overlace.trace.nesting import enclosing


def with_operations(
    program: Program, recorded: Recorded, ready_ns: Ints, others_end_ns: Ints
) -> Program:
    ops = _timed(recorded, program.streams, ready_ns, others_end_ns).compacted()
    return _with_shapes(replace(program, ops=ops), recorded.op_table)


def _timed(recorded: Recorded, streams: Streams, ready_ns: Ints, others_end_ns: Ints) -> Operations:
    ops = recorded.ops
    late_ns = ops.start_ns - np.maximum(np.maximum(ready_ns, ops.stream_free_ns), 0)
    # Work that was launched by the time of its GPU's first recorded activity, give or take a
    # hundredth of its wait, queued behind older work.
    gpu = streams.gpu[ops.stream]
    gpu_first_ns = min_by(gpu, ops.start_ns, len(streams))[gpu]
    has_backlog = (ops.stream_free_ns == LONG_AGO) & (
        ready_ns <= gpu_first_ns + np.maximum(late_ns, 0) // 100
    )
    has_backlog &= (late_ns > latencies.QUEUED_GAP_NS) | (ops.call == NONE)

    # The host cannot delay a graph's nodes, so all holes in one graph are a single stall.
    hole_ns = np.where((late_ns > latencies.QUEUED_GAP_NS) & ~has_backlog, late_ns, 0)
    graph_holes_ns = at(sum_by(ops.graph, hole_ns, len(ops)), ops.graph, 0)
    is_stall = np.maximum(hole_ns, graph_holes_ns) > STALL_NS

    # An operation that starts before the end of one that it waits for spends that time waiting.
    recorded_ns = ops.end_ns - ops.start_ns
    shared_ns = ops.stream_free_ns - ops.start_ns
    shared_ns = np.where(shared_ns >= latencies.QUEUED_GAP_NS, shared_ns, 0)
    shared_ns = np.maximum(shared_ns, others_end_ns - ops.start_ns)

    return replace(
        Operations.blank(len(ops)),
        stream=ops.stream,
        kind=ops.kind,
        call=ops.call,
        graph=ops.graph,
        alone_ns=np.maximum(recorded_ns - shared_ns, 0),
        recorded_ns=recorded_ns,
        stall_ns=np.where(is_stall, hole_ns, 0),
        backlog_ns=np.where(has_backlog, np.maximum(late_ns, 0), 0),
        bytes=ops.bytes,
        pinning=ops.pinning,
    )


def _with_shapes(program: Program, table: pl.DataFrame) -> Program:
    name, names = numbered(table["name"])
    shapes = table.select(
        blocks=pl.col("grid_x") * pl.col("grid_y") * pl.col("grid_z"),
        threads=pl.col("block_x") * pl.col("block_y") * pl.col("block_z"),
    )
    axes = table.select(axis.name for axis in fields(Grids))
    grid, first_with_grid = distinct_rows(axes)
    collective, collectives = _collectives(table)
    ops = replace(
        program.ops,
        name=name,
        blocks=ints(shapes["blocks"]),
        threads_per_block=ints(shapes["threads"]),
        grid=grid,
        registers=ints(table["registers"]),
        shared_bytes=ints(table["shared_bytes"]),
        sm_first=ints(table["sm_first"], 0),
        sm_count=ints(table["sm_count"]),
        collective=collective,
        activity=ints(table["activity"]),
    )
    return replace(
        program,
        ops=_with_possible_shares(ops, program.streams, program.gpus).compacted(),
        op_names=names,
        grids=Grids.from_frame(axes[first_with_grid]),
        collectives=collectives,
    )


def with_owners(recorded: Timeline, ranges: pl.DataFrame) -> Program:
    """`ranges` has the recorded times of the program's ranges."""
    program = recorded.program
    call, kind = program.ops.call, program.ranges.kind
    around_launch = partial(
        enclosing,
        program.threads.process,
        (ints(ranges["lane"]), ints(ranges["start_ns"]), ints(ranges["end_ns"])),
        thread=at(program.calls.thread, call),
        time=at(recorded.call_start_ns, call),
    )
    ops = replace(
        program.ops,
        step=at(program.calls.step, call),
        range=around_launch(kind == RangeKind.ANNOTATION),
        operator=around_launch(kind == RangeKind.OPERATOR),
    )
    is_counted = np.array([name in COUNTERS for name in program.range_names], np.bool_)
    counted = around_launch(is_counted[program.ranges.name])
    ops = with_operator_work(ops, counted, program.ranges, program.operators, program.range_names)
    return replace(program, ops=ops.compacted())


def _collectives(table: pl.DataFrame) -> tuple[Ints, Collectives]:
    is_collective = communicates(table)
    keys = table.filter(is_collective).select(
        "group", "members", "bytes", name="collective", kind=pl.coalesce("collective", "name")
    )
    collective = filled(table.height)
    collective[is_collective], first = distinct_rows(keys)
    distinct = keys[first]
    kind = np.array([operation_of(function_name(name)) for name in distinct["kind"]], dtype=object)
    return collective, Collectives.from_frame(distinct, kind=kind, ranks_per_node=filled(len(kind)))


def _with_possible_shares(ops: Operations, streams: Streams, gpus: tuple[Gpu, ...]) -> Operations:
    """A kernel may use all SMs if its GPU lacks those that the trace confines it to."""
    all_sms = np.array([gpu.device.sm_count or 0 for gpu in gpus])[streams.gpu[ops.stream]]
    fits = (ops.sm_first >= 0) & (ops.sm_count > 0) & (ops.sm_first + ops.sm_count <= all_sms)
    return ops.updated(~fits, sm_first=0, sm_count=NONE)
