"""Reduces gradients in buckets beside the backward pass, as DistributedDataParallel does."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from overlace.program.costing.collectives import COLLECTIVE_LAUNCH
from overlace.program.costing.gradients import accumulated_bytes, backward_passes
from overlace.program.edits import host_work, restructuring
from overlace.program.model import Program
from overlace.program.places import named_ranges
from overlace.program.tables import Collectives, Edges, Operations
from overlace.trace.arrays import NONE, Flags, Floats, Ints, at, filled, latest_flagged, one_of
from overlace.trace.frameworks.host_ranges import ACCUMULATE_GRAD
from overlace.trace.frameworks.kernel_traits import HEAVY
from overlace.trace.frameworks.operators import Category, Phase
from overlace.trace.tables import Kind
from overlace.units import SECOND, US

BUCKET_BYTES = 25 << 20
_FIRST_BUCKET_BYTES = 1 << 20  # DDP starts small, to start early.
_LAUNCHES_A_COLLECTIVE = 8  # Its host time in plain launches: c10d, NCCL and their events.
_SHORTEST_COPY_NS = 2 * US


def reductions(program: Program) -> Flags:
    """Flag the all-reduces that are launched between a backward pass's start and the optimizer."""
    ops = program.ops
    rows = np.lexsort((program.op_order, program.op_gpu))
    computes = ops.is_kernel & ~ops.is_collective
    marks = computes & ((ops.phase > Phase.FORWARD) | (ops.category == Category.MATMUL))
    follows_backward = np.empty(len(ops), dtype=np.bool_)
    follows_backward[rows] = at(ops.phase[rows], latest_flagged(marks[rows])) == Phase.BACKWARD
    is_all_reduce: Flags = at(program.collectives.kind == "all_reduce", ops.collective, False)
    return is_all_reduce & ~ops.is_removed & (follows_backward | (ops.phase == Phase.BACKWARD))


def with_buckets(
    program: Program,
    gradient_bytes: int,
    members: int,
    time_ns: Callable[[Ints], Floats],
    bucket_bytes: int = BUCKET_BYTES,
    accumulated: Ints | None = None,
) -> Program:
    """Add all-reduces on a stream of their own, for which the work after each backward pass waits.

    `time_ns` prices buckets by their bytes, and `accumulated` has the bytes that each operation
    completes, if not from shapes. Recorded all-reduces are the caller's to remove.
    """
    ops, passes = program.ops, backward_passes(program)
    if not passes:
        return program
    accumulated = accumulated_bytes(program) if accumulated is None else accumulated
    smallest_bytes = gradient_bytes // max(map(len, passes))  # A kernel fills one bucket at most.
    cuts = [
        _buckets(ops, rows, accumulated, gradient_bytes, max(bucket_bytes, smallest_bytes, 1))
        for rows in passes
    ]
    producer, size_bytes = (np.concatenate(column) for column in zip(*cuts, strict=True))
    sizes, collective = np.unique(size_bytes, return_inverse=True)
    count, gpu = len(producer), program.op_gpu[producer]
    _, first, place = np.unique(gpu, return_index=True, return_inverse=True)
    program, streams = restructuring.with_streams(program, ops.stream[producer[first]])
    alone_ns = np.maximum(np.round(time_ns(sizes)), 1).astype(np.int64)[collective]
    # The ranks wait for each other, if their files hold the same buckets.
    is_matched = len(first) > 1 and len(set(np.bincount(place))) == 1
    match_id = max(ops.match_id.max(), program.calls.arrives_at.max()) + 1 + np.arange(count)
    added = replace(
        Operations.blank(count).updated(np.arange(count), **COLLECTIVE_LAUNCH),
        stream=streams[place],
        kind=filled(count, Kind.KERNEL),
        name=filled(count, len(program.op_names)),
        alone_ns=alone_ns,
        recorded_ns=alone_ns,
        needs_no_room=np.ones(count, dtype=np.bool_),
        collective=len(program.collectives) + collective,
        match_id=match_id - first[place] if is_matched else filled(count),
        category=filled(count, Category.COMMUNICATION),
        phase=filled(count, Phase.BACKWARD),
        step=ops.step[producer],
    )
    kind = np.full(len(sizes), "all_reduce", dtype=object)
    described = replace(
        Collectives.blank(len(sizes)), kind=kind, members=filled(len(sizes), members), bytes=sizes
    )
    rows = len(ops) + np.arange(count)
    last = np.cumsum([len(sizes) for _, sizes in cuts]) - 1
    follower = producer[last] + 1
    follower[np.append(ops.stream, NONE)[follower] != ops.stream[producer[last]]] = NONE
    program = replace(
        program,
        op_names=(*program.op_names, "ncclDevKernel_AllReduce"),
        collectives=program.collectives.extended(described),
        edges=program.edges.extended(Edges.of(np.r_[producer, rows[last]], np.r_[rows, follower])),
    )
    cost_ns = filled(count, _LAUNCHES_A_COLLECTIVE * restructuring.call_cost_ns(program))
    program = restructuring.with_launched_ops(program, added, ops.call[producer], cost_ns)
    return restructuring.sorted_into_streams(program, np.arange(len(program.ops)))


def _buckets(
    ops: Operations, rows: Ints, accumulated: Ints, gradient_bytes: int, bucket_bytes: int
) -> tuple[Ints, Ints]:
    """For each bucket of one backward pass, the kernel that fills it, and its bytes."""
    has_shapes = accumulated[rows].any()
    # Without shapes, gradients come at an even pace.
    done = np.cumsum(accumulated[rows] if has_shapes else ops.alone_ns[rows] + 1)
    ready_bytes = np.round(done / done[-1] * gradient_bytes).astype(np.int64)
    first_bytes = min(_FIRST_BUCKET_BYTES, bucket_bytes)
    ends = np.r_[np.arange(first_bytes, gradient_bytes, bucket_bytes), gradient_bytes]
    if has_shapes:  # A bucket holds whole tensors.
        ends = np.unique(ready_bytes[np.searchsorted(ready_bytes, ends)])
    producer = rows[np.searchsorted(ready_bytes, ends)]
    producer[-1] = rows[-1]
    return producer, np.diff(ends, prepend=0)


def with_bucket_copies(program: Program, gradient_bytes: int, copies: int) -> Program:
    """DDP copies each gradient into its bucket and back, with a launch for each."""
    ops, calls = program.ops, program.calls
    alone_ns, think_ns = ops.alone_ns.copy(), calls.think_ns.copy()
    passes, gpu = backward_passes(program), program.op_gpu
    is_product = one_of(ops.category, HEAVY)
    hooks = named_ranges(program, lambda name: name == ACCUMULATE_GRAD).sum()
    launch_ns = restructuring.call_cost_ns(program)
    for rows in passes:
        # A layer has two products in the backward pass, and a weight and a bias.
        tensors = hooks / len(passes) or is_product[rows].sum()
        rate = program.gpus[gpu[rows[0]]].device.memory_bytes_per_s or np.inf
        copy_ns = 2 * gradient_bytes * SECOND / rate + tensors * _SHORTEST_COPY_NS
        alone_ns[rows] += round(copies * copy_ns / len(rows))
        launches = np.unique(ops.call[rows[ops.graph[rows] == NONE]])
        think_ns[launches] += round(copies * tensors * launch_ns / len(rows))
    return host_work.with_think(replace(program, ops=replace(ops, alone_ns=alone_ns)), think_ns)


def with_backward_assumed(program: Program) -> Program:
    """Where nothing marks it, the backward pass is the last two thirds of a step's kernels."""
    ops = program.ops
    rows = np.flatnonzero(ops.is_kernel & (ops.phase == Phase.FORWARD))
    steps = pl.DataFrame({"step": ops.step[rows], "time_ns": ops.alone_ns[rows]})
    share = pl.col("time_ns").cum_sum() / pl.col("time_ns").sum()
    is_late = steps.select(share.over("step") > 1 / 3).to_series().to_numpy()
    rows = rows[is_late & ((ops.step[rows] != NONE) | (len(program.steps) == 0))]
    return replace(program, ops=ops.updated(rows, phase=Phase.BACKWARD)).noted(
        "Nothing marks the backward pass, so it is taken to be the last two thirds of a step."
    )
