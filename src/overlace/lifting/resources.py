"""Drops the inferred waits that were really for SMs or a copy engine: the simulator has those."""

from dataclasses import replace

import numpy as np

from overlace.program.costing.footprints import Footprints, fit_beside, footprints
from overlace.program.costing.link import duplex_rate
from overlace.program.model import USUAL_QUEUES, Program
from overlace.program.timeline import Timeline
from overlace.trace.arrays import (
    LONG_AGO,
    NONE,
    Flags,
    Ints,
    filled,
    flags_at,
    one_of,
    running_max,
    starts_group,
)
from overlace.trace.tables import Kind
from overlace.units import US

_MOST_QUEUES = 32
_SLACK_NS = 10 * US
_NEARLY_ALWAYS = 0.8


def with_resources(recorded: Timeline, was_late: Flags) -> Program:
    """`was_late` flags the edges that were inferred from timing alone."""
    program = recorded.program
    ops, edges = program.ops, program.edges
    if len(np.unique(program.streams.gpu)) == len(program.streams):
        return program
    prints = footprints(program)
    is_queueing = was_late & _compete(program, prints, edges.before, edges.after)
    queued_for_engine = _queued_for_engine(recorded)
    is_queueing |= was_late & queued_for_engine[edges.after]
    # Work from before the recording has no launch to start from, so its edge is all there is.
    is_queueing &= ops.call[edges.after] != NONE
    handed_over = flags_at(edges.after[is_queueing], len(ops)) | queued_for_engine
    handed_over |= _queued_for_room(recorded, prints)
    ops = ops.updated(handed_over, stall_ns=0)
    ops = ops.updated(handed_over & (ops.call != NONE), backlog_ns=0)
    # The overlap with the end of the kernel ahead is now simulated, and no longer cut off.
    ops = ops.updated(edges.after[is_queueing], alone_ns=ops.recorded_ns[edges.after[is_queueing]])
    stream_counts = np.bincount(program.streams.gpu)
    gpus = tuple(
        replace(
            gpu,
            duplex_rate=duplex_rate(recorded, index),
            queues=_MOST_QUEUES
            if _most_at_once(recorded, index, stream_counts[index]) > USUAL_QUEUES
            else USUAL_QUEUES,
        )
        for index, gpu in enumerate(program.gpus)
    )
    ops = replace(
        ops, needs_no_room=_jumped_the_queue(recorded, prints), rivals_ns=_rivals_ns(recorded)
    )
    return replace(program, gpus=gpus, ops=ops, edges=edges.take(~is_queueing))


def _compete(program: Program, prints: Footprints, first: Ints, second: Ints) -> Flags:
    """Whether the first leaves the second no free SM or copy engine to start on."""
    ops = program.ops
    gpu, process = program.op_gpu, program.op_process
    is_kernel = prints.is_known & ops.is_kernel
    is_full = (prints.waves[first] > 1) | (fit_beside(program, prints, first, second) != NONE)
    for_sms = is_kernel[first] & is_kernel[second] & is_full & (process[first] == process[second])
    for_engine = (ops.kind[first] == ops.kind[second]) & one_of(
        ops.kind[first], (Kind.H2D, Kind.D2H)
    )
    return (gpu[first] == gpu[second]) & (for_sms | for_engine)


def _queued_for_engine(recorded: Timeline) -> Flags:
    """Flag the copies that waited while their engine was nearly always busy."""
    program = recorded.program
    ops, gpu = program.ops, program.op_gpu
    queued = np.zeros(len(ops), dtype=np.bool_)
    for index in range(len(program.gpus)):
        for kind in (Kind.H2D, Kind.D2H):
            copies = (gpu == index) & (ops.kind == kind)
            ready_ns, start_ns = recorded.op_ready_ns[copies], recorded.op_start_ns[copies]
            busy_ns = recorded.busy(copies).overlap(ready_ns, start_ns)
            queued[copies] = (busy_ns > _SLACK_NS) & (
                busy_ns > _NEARLY_ALWAYS * (start_ns - ready_ns)
            )
    return queued


def _queued_for_room(recorded: Timeline, prints: Footprints) -> Flags:
    """Flag the stalled kernels whose process nearly always had a kernel of several waves running."""
    program = recorded.program
    ops, is_kernel = program.ops, program.ops.is_kernel & prints.is_known
    owner = program.op_process * len(program.gpus) + program.op_gpu
    late_ns = ops.stall_ns + ops.backlog_ns
    queued, is_stalled = np.zeros(len(ops), dtype=np.bool_), is_kernel & (late_ns > 0)
    for each in np.unique(owner[is_stalled]):
        rows = is_stalled & (owner == each)
        full = recorded.busy(is_kernel & (owner == each) & (prints.waves > 1))
        start_ns, stall_ns = recorded.op_start_ns[rows], late_ns[rows]
        queued[rows] = full.overlap(start_ns - stall_ns, start_ns) > _NEARLY_ALWAYS * stall_ns
    return queued


def _jumped_the_queue(recorded: Timeline, prints: Footprints) -> Flags:
    """Flag operations that started long before the end of one that fills the GPU or engine."""
    program, waves = recorded.program, prints.waves
    # The next kernel may start in the last wave, give or take the blocks' stagger.
    tail_ns = np.where(waves > 1, 2 * program.ops.recorded_ns // waves, 0) + _SLACK_NS
    tail_ns = np.maximum(tail_ns, program.ops.recorded_ns // 10 * program.ops.is_kernel)
    arriving, running = recorded.running_at_start()
    has_far_to_go = (recorded.op_end_ns - tail_ns)[running] > recorded.op_start_ns[arriving]
    return flags_at(
        arriving[has_far_to_go & _compete(program, prints, running, arriving)], len(waves)
    )


def _rivals_ns(recorded: Timeline) -> Ints:
    """Of each kernel's time, what the others would take if n kernels each got 1/n of the GPU."""
    program = recorded.program
    ops, rivals_ns = program.ops, filled(len(program.ops), 0)
    # A dependent launch that starts early only waits for the kernel ahead of it.
    ahead_ns = np.roll(running_max(recorded.op_end_ns, ops.stream), 1)
    start_ns = np.where(starts_group(ops.stream), LONG_AGO, ahead_ns)
    start_ns = np.clip(start_ns, recorded.op_start_ns, recorded.op_end_ns)
    for gpu in np.flatnonzero(np.bincount(program.streams.gpu) > 1):
        rows = ops.is_kernel & ~ops.is_collective & (program.op_gpu == gpu)
        marks_ns = np.r_[start_ns[rows], recorded.op_end_ns[rows]]
        by_time, count = np.argsort(marks_ns, kind="stable"), int(rows.sum())
        running = np.cumsum(np.where(by_time < count, 1, -1))[:-1]
        lost_ns = np.zeros(2 * count)
        lost_ns[by_time[1:]] = np.cumsum(np.diff(marks_ns[by_time]) * (1 - 1 / running.clip(1)))
        rivals_ns[rows] = np.round(lost_ns[count:] - lost_ns[:count])
    return rivals_ns


def _most_at_once(recorded: Timeline, gpu: int, stream_count: int) -> int:
    """The most streams that were in the middle of queued kernels at one time."""
    program = recorded.program
    if stream_count <= USUAL_QUEUES:
        return stream_count
    ops = program.ops
    rows = np.flatnonzero((program.op_gpu == gpu) & ops.is_kernel)
    rows = rows[np.lexsort((recorded.op_start_ns[rows], ops.stream[rows]))]
    start_ns, stream = recorded.op_start_ns[rows], ops.stream[rows]
    end_ns = running_max(recorded.op_end_ns[rows] + _SLACK_NS, stream)
    opens = starts_group(stream) | (start_ns > np.roll(end_ns, 1))
    start_ns, end_ns = np.sort(start_ns[opens]), np.sort(end_ns[np.roll(opens, -1)])
    return int((np.arange(len(start_ns)) + 1 - np.searchsorted(end_ns, start_ns)).max(initial=0))
