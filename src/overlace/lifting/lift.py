"""Turns a Trace into a Program, by applying the rules of this folder in order."""

from dataclasses import replace

import numpy as np
import polars as pl

from overlace.hardware.catalog import describe_device
from overlace.lifting import blocking, latencies
from overlace.lifting.call_times import split_call_times
from overlace.lifting.edges import awaited_ns, find_edges
from overlace.lifting.memory import with_allocations, with_migrations
from overlace.lifting.operations import with_operations, with_owners
from overlace.lifting.operators import lift_operators
from overlace.lifting.queue import without_queue_waits
from overlace.lifting.ranges import place_ranges, range_table, step_kinds, work_axis
from overlace.lifting.recorded import Recorded, gather
from overlace.lifting.resources import with_resources
from overlace.lifting.step_kinds import with_kinds, with_longest_kind_first
from overlace.lifting.traits import with_traits
from overlace.lifting.warm_up import with_warm_up_set_aside
from overlace.program.model import Gpu, Latencies, Program
from overlace.program.tables import Calls, Messages, Operations, Steps, Streams, Threads
from overlace.program.timeline import Timeline
from overlace.trace.arrays import (
    LONG_AGO,
    NONE,
    Flags,
    Ints,
    at,
    constant,
    flags_at,
    ints,
    rows_in,
)
from overlace.trace.launches import Linked
from overlace.trace.repair.implied_calls import IMPLIED_LAUNCH
from overlace.trace.steps import FoundSteps
from overlace.trace.tables import Trace

_STAGING_LEAD_BYTES_PER_NS = 4  # Staging delays a copy's start by no more than this suggests.


def lift(linked: Linked, steps: FoundSteps) -> Timeline:
    """Return the recorded timeline, whose `program` holds no recorded start time."""
    timeline, ranges_table, was_late = _timeline(linked, steps)
    timeline = replace(timeline, program=with_traits(with_owners(timeline, ranges_table)))
    program = with_resources(timeline, was_late)
    kinds = with_kinds(timeline, are_apart=steps.are_apart)
    warmed = with_warm_up_set_aside(replace(timeline, program=kinds))
    program = replace(
        program, ops=program.ops.compacted(), steps=warmed, step_kinds=kinds.step_kinds
    )
    return replace(timeline, program=with_longest_kind_first(replace(timeline, program=program)))


def _timeline(linked: Linked, steps: FoundSteps) -> tuple[Timeline, pl.DataFrame, Flags]:
    """Also returns the ranges as recorded, and flags the edges that were inferred from timing."""
    recorded = gather(linked, steps)
    trace, ops, calls = linked.trace, recorded.ops, recorded.calls
    is_blocking = blocking.blocking_copies(recorded)
    is_blocking_call = flags_at(ops.call[is_blocking], len(calls))
    launch_ns = latencies.launch_latencies_ns(recorded, is_blocking)
    latency_ns = launch_ns[latencies.launch_engine(ops.kind, ops.graph)]
    unqueued_ns, queue_depth = without_queue_waits(recorded, is_blocking_call)
    launch_cost_ns = latencies.usual_launch_cost_ns(recorded, unqueued_ns)

    edges, was_late = find_edges(recorded, _earliest_ns(recorded, is_blocking, latency_ns))
    others_end_ns = awaited_ns(recorded, edges)
    is_queued = is_blocking & blocking.queued_at_once(
        recorded, np.maximum(ops.stream_free_ns, others_end_ns), latency_ns
    )
    waits = blocking.find_waits(recorded, is_blocking, is_queued, edges)
    times = split_call_times(
        recorded, waits, is_blocking_call, is_queued, unqueued_ns, latency_ns, launch_cost_ns
    )
    launched_ns = at(times.submit_ns, ops.call, LONG_AGO) + latency_ns
    constants = Latencies(
        launch_ns=launch_ns,
        gap_ns=latencies.queued_gaps_ns(recorded, np.maximum(launched_ns, others_end_ns)),
        cross_stream_ns=latencies.cross_stream_ns(
            recorded, others_end_ns, np.maximum(launched_ns, ops.stream_free_ns)
        ),
        queue_depth=queue_depth,
        launch_cost_ns=launch_cost_ns,
    )

    ranges_table = range_table(recorded, trace.ranges, steps.windows)
    last_ns = max(ints(ranges_table["end_ns"]).max(initial=0), calls.end_ns.max(initial=0))
    begin_work_ns, end_work_ns = work_axis(recorded, times.cost_ns, last_ns)
    call_name, call_names = recorded.call_names
    lifted_calls = Calls(
        thread=calls.thread,
        kind=calls.kind,
        name=call_name,
        order=calls.order.astype(np.float64),
        begin_work_ns=begin_work_ns,
        end_work_ns=end_work_ns,
        staging_ns=times.staging_ns,
        return_ns=times.return_ns,
        stall_ns=times.stall_ns,
        after=calls.after,
        arrives_at=constant(len(calls)),
        awaits=constant(len(calls)),
        step=steps.step_at(
            calls.process, np.where(calls.after == NONE, calls.start_ns, calls.end_ns)
        ),
    )
    ranges, range_names = place_ranges(recorded, lifted_calls, ranges_table)
    ranges, operators = lift_operators(ranges, range_names, trace.ranges, ints(ranges_table["row"]))
    gpus, streams = _hardware(trace, recorded)
    step_count, (step_kind, kind_names) = steps.windows.height, step_kinds(steps, ranges_table)
    program = Program(
        gpus=gpus,
        streams=streams,
        threads=Threads.from_frame(recorded.threads.rename({"thread": "label"})),
        ops=Operations.blank(),
        edges=edges,
        calls=lifted_calls.compacted(),
        waits=waits,
        messages=_messages(recorded, trace.messages),
        ranges=ranges,
        operators=operators,
        steps=Steps(
            process=ints(steps.windows["process"]),
            range=np.arange(step_count),
            kind=step_kind,
            is_steady=~steps.is_lost,
            is_lone=np.full(step_count, steps.are_apart),
            loader_pace_ns=np.zeros(step_count, np.int64),
            is_uneven=np.zeros(step_count, dtype=np.bool_),
        ),
        latencies=constants,
        op_names=(),
        step_kinds=kind_names,
        repeats_may_be_layers=steps.may_be_layers,
        ranks=trace.job_ranks,
        call_names=call_names,
        range_names=range_names,
        recorder_per_call_ns=trace.overhead_per_call_ns,
        has_host_calls=any(
            call_names[i] != IMPLIED_LAUNCH
            for i in np.flatnonzero(flags_at(at(call_name, ops.call), len(call_names)))
        ),
    )
    ready_ns = np.maximum(launched_ns, others_end_ns)
    program = with_operations(program, recorded, ready_ns, others_end_ns)
    program = with_allocations(program, recorded, trace.allocations, last_ns)
    program = with_migrations(program, recorded, trace.migrations)
    timeline = Timeline(
        program=program,
        op_ready_ns=np.minimum(
            ops.start_ns,
            np.maximum(launched_ns, awaited_ns(recorded, edges.take(~was_late))).clip(
                ops.stream_free_ns
            ),
        ).clip(ops.start_ns.min()),
        op_start_ns=ops.start_ns,
        op_end_ns=ops.end_ns,
        call_start_ns=calls.start_ns,
        call_submit_ns=times.submit_ns,
        call_end_ns=calls.end_ns,
    )
    return timeline, ranges_table, was_late


def _messages(recorded: Recorded, table: pl.DataFrame) -> Messages:
    if table.is_empty():
        return Messages.blank()
    call, done_call = (
        recorded.calls_by_correlation(table, column)
        for column in ("correlation", "done_correlation")
    )
    return Messages.from_frame(table, call=call, done_call=done_call).take(call != NONE)


def _earliest_ns(recorded: Recorded, is_blocking: Flags, latency_ns: Ints) -> Ints:
    """When each operation could have started, if it waited for nothing but its launch."""
    ops, calls = recorded.ops, recorded.calls
    staged_ns = np.maximum(at(calls.start_ns, ops.call), ops.stream_free_ns) + np.where(
        ops.pinning == 0, np.maximum(ops.bytes, 0) // _STAGING_LEAD_BYTES_PER_NS, 0
    )
    launched_ns = np.where(is_blocking, staged_ns, at(calls.end_ns, ops.call)) + latency_ns
    return np.where(ops.call == NONE, ops.start_ns.min(), launched_ns)


def _hardware(trace: Trace, recorded: Recorded) -> tuple[tuple[Gpu, ...], Streams]:
    used = recorded.streams.select("rank", "device").unique().sort("rank", "device")
    gpus = []
    for rank, index in used.iter_rows():
        reported = trace.device_info(rank, index).figures
        gpus.append(Gpu(rank=rank, index=index, device=describe_device(**reported)))
    streams = Streams.from_frame(
        recorded.streams,
        gpu=rows_in(used, recorded.streams),
        label=ints(recorded.streams["stream"]),
        priority=ints(recorded.streams["priority"], 0),
    )
    return tuple(gpus), streams
