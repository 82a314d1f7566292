"""Edits that add operations, or move them between streams."""

from dataclasses import replace

import numpy as np

from overlace.program.edits import host_work
from overlace.program.edits.ordering import topological_order
from overlace.program.edits.renumbering import renumbered
from overlace.program.model import USUAL_CALL_NS, Program
from overlace.program.tables import PAGEABLE, Operations, Waits
from overlace.trace.arrays import (
    NONE,
    Flags,
    Floats,
    Ints,
    at,
    filled,
    flags_at,
    one_of,
    running_max,
    starts_group,
)
from overlace.trace.frameworks.call_kinds import CallKind
from overlace.trace.tables import Kind

_ENOUGH_CALLS = 10


def sorted_into_streams(program: Program, place: Floats | Ints) -> Program:
    """Sort the operations by stream, and within one by `place`. Streams left empty are dropped."""
    order = np.lexsort((place, program.ops.stream))
    is_used = flags_at(program.ops.stream, len(program.streams))
    program = replace(program, ops=program.ops.take(order), streams=program.streams.take(is_used))
    return renumbered(program, ops=np.argsort(order), streams=np.cumsum(is_used) - 1)


def issue_places(program: Program) -> Floats:
    """Each operation's place in the order of issue, made to agree with its stream's order."""
    return running_max(program.op_order, program.ops.stream)


def in_one_order(program: Program) -> Ints:
    """Each operation's rank in the order of issue, as far as dependencies allow."""
    ops, edges = program.ops, program.edges
    place = issue_places(program)
    # Work from before the recording has no launch, and keeps the trace's order.
    recorded_place = np.where((ops.call == NONE) & (place < 0), ops.activity, 0)
    preferred = np.argsort(np.lexsort((recorded_place, place)))
    follows = np.flatnonzero(~starts_group(ops.stream))
    order = topological_order(
        preferred, np.r_[edges.before, follows - 1], np.r_[edges.after, follows]
    )
    return np.argsort(order) if len(order) == len(ops) else preferred


def with_streams(program: Program, like: Ints) -> tuple[Program, Ints]:
    """Add a stream beside each of these. Also return the new streams."""
    streams = program.streams
    labels = streams.label.max() + 1 + np.arange(len(like))
    added = replace(streams.take(like), label=labels, kind=filled(len(like)))
    return replace(program, streams=streams.extended(added)), len(streams) + np.arange(len(like))


def call_cost_ns(program: Program) -> int:
    """What one more launch costs the host. A trace's first few calls are slower than the rest."""
    launches = host_work.launching_calls(program) & ~program.first_launches
    costs_ns = program.calls.cost_ns[
        launches & one_of(program.calls.kind, (CallKind.LAUNCH, CallKind.COPY_ASYNC))
    ]
    if program.knows_dependencies:
        return program.latencies.launch_cost_ns
    if len(costs_ns) < _ENOUGH_CALLS or not program.has_host_calls:
        return USUAL_CALL_NS
    return int(np.median(costs_ns))


def with_launched_ops(program: Program, added: Operations, behind: Ints, cost_ns: Ints) -> Program:
    """Append operations, in the order of issue, each with a launch behind a present call.

    They keep their rows, at the end, until `sorted_into_streams` is called.
    """
    calls, count = program.calls, len(added)
    rank = np.arange(count) - np.maximum.accumulate(
        np.where(starts_group(behind), np.arange(count), 0)
    )
    order = calls.order[behind] + 0.2 * (rank + 1) / (rank.max() + 2)
    is_copy = ~np.isin(added.kind, (Kind.KERNEL, Kind.MEMSET, Kind.GRAPH))
    prefix = "hip" if program.uses_hip else "cuda"
    launches = replace(
        host_work.instants(
            CallKind.LAUNCH,
            calls.thread[behind],
            calls.end_work_ns[behind],
            order,
            calls.step[behind],
        ),
        kind=np.where(is_copy, CallKind.COPY_ASYNC, CallKind.LAUNCH),
        name=len(program.call_names) + is_copy,
    )
    rows, new_calls = len(program.ops) + np.arange(count), len(calls) + np.arange(count)
    blocking = added.pinning == PAGEABLE
    program = replace(
        program,
        call_names=(*program.call_names, f"{prefix}LaunchKernel", f"{prefix}MemcpyAsync"),
        ops=program.ops.extended(replace(added, call=new_calls, graph=filled(count))),
        waits=program.waits.extended(
            Waits.of(new_calls[blocking], rows[blocking], is_for_own_work=True)
        ),
    )
    program = host_work.with_calls(program, launches, behind)
    return host_work.with_costs(program, program.ops.call[rows], cost_ns)


def round_trips(program: Program) -> Ints:
    """Number each run of uploads, then kernels, then downloads that one thread launches.

    Other operations get NONE.
    """
    ops = program.ops
    rows = np.flatnonzero(~ops.is_removed & (ops.call != NONE) & (ops.graph == NONE))
    thread, gpu = program.calls.thread[ops.call[rows]], program.streams.gpu[ops.stream[rows]]
    # In a workload, streams are often left out. In a trace they tell jobs apart.
    lane = gpu if program.knows_dependencies else ops.stream[rows]
    by_issue = np.lexsort((ops.call[rows], lane, thread))
    rows, thread, lane = rows[by_issue], thread[by_issue], lane[by_issue]
    phase = np.select([ops.kind[rows] == Kind.H2D, ops.kind[rows] == Kind.D2H], [0, 2], 1)
    opens = starts_group(thread, lane) | (phase < np.roll(phase, 1))
    run = np.cumsum(opens) - 1
    count = int(run.max(initial=-1)) + 1
    is_whole: Flags = flags_at(run[phase == 0], count) & flags_at(run[phase == 2], count)
    is_whole &= flags_at(run[ops.is_kernel[rows]], count) & ~flags_at(
        run[ops.is_collective[rows]], count
    )
    trip = filled(len(ops))
    trip[rows] = at(np.where(is_whole, np.cumsum(is_whole) - 1, NONE), run)
    return trip
