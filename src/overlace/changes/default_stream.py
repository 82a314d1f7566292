"""default_stream: the legacy default stream orders no other, and each thread has its own."""

from dataclasses import replace
from typing import Self

import numpy as np

from overlace.changes.base import Change, Explanation, Turn
from overlace.program.costing.footprints import filling_the_gpu
from overlace.program.costing.scenario import Scenario
from overlace.program.edits import host_waits, restructuring
from overlace.program.model import Program
from overlace.program.tables import Origin, Waits
from overlace.program.timeline import Timeline
from overlace.trace.arrays import (
    NONE,
    Flags,
    Ints,
    SortedGroups,
    at,
    flags_at,
    one_of,
    starts_group,
)
from overlace.trace.frameworks.call_kinds import ALLOCATIONS, CallKind
from overlace.trace.frameworks.dialects import Dialect, remedy
from overlace.trace.pairing import equal_pairs
from overlace.trace.tables import Kind
from overlace.units import counted

_LEGACY = 0  # Its place among the kinds in the trace's table of streams.
_CUPTI_DEFAULT = 7  # Its number on a process's first GPU.
# Kernels that come to run side by side share caches and power, which the simulator does not model.
_WORST_SLOWDOWN = 1.25


class DefaultStream(Change):
    keyword = "default_stream"
    usage = "default_stream"
    requires = "No work relies on the default stream to order it with other streams or threads."
    shares_the_gpu = True
    enables_others = True
    turn = Turn.SYNCHRONISATIONS
    instead = ("streams", "async", "pipeline")

    @classmethod
    def candidates(cls, program: Program) -> list[Self]:
        """With one other stream, the default stream's work is most likely a link of one chain."""
        if program.dialect.is_array_library:
            return []
        edges = program.edges.take(_needless_edges(program))
        others = np.setdiff1d(program.ops.stream[edges.after], np.flatnonzero(_defaults(program)))
        return [cls()] if len(others) > 1 or _of_rival_threads(program).any() else []

    def obstacle(self, program: Program) -> str | None:
        if _needless_edges(program).any() or _of_rival_threads(program).any():
            return None
        if (program.edges.origin == Origin.DEFAULT_STREAM).any():
            return "the default stream only brings the other streams' inputs and results"
        return "no stream or thread waits for the legacy default stream"

    def apply(self, program: Program, scenario: Scenario) -> Program:
        if self.obstacle(program):
            return program
        is_needless, is_moved = _needless_edges(program), _of_rival_threads(program)
        ops, edges = program.ops, program.edges
        freed_streams = flags_at(ops.stream[edges.after[is_needless]], len(program.streams))
        is_freed = (freed_streams[ops.stream] | is_moved) & ops.is_kernel
        program = replace(program, waits=_without_implied_waits(program, is_needless))
        alone_ns = ops.alone_ns[is_freed] * scenario.pick(1, 1, _WORST_SLOWDOWN)
        program = replace(
            program, ops=ops.updated(is_freed, alone_ns=alone_ns), edges=edges.take(~is_needless)
        )
        program = filling_the_gpu(program, is_freed)
        return _with_stream_per_thread(program, is_moved) if is_moved.any() else program

    def explain(self, timeline: Timeline) -> Explanation:
        program = timeline.program
        ops, edges = program.ops, program.edges.take(_needless_edges(program))
        is_moved = _of_rival_threads(program)
        is_linked = flags_at(np.r_[edges.before, edges.after], len(ops))
        in_the_way = is_moved | (is_linked & _defaults(program)[ops.stream])
        if is_moved.any():
            threads = len(np.unique(program.calls.thread[ops.call[is_moved]]))
            why = f"{threads} threads launch on the one legacy default stream, and so take turns."
        else:
            count = (in_the_way & program.in_focus(ops.step)).sum() / program.repetitions
            streams = len(np.unique(ops.stream[is_linked & ~in_the_way]))
            why = (
                f"With {counted(max(count, 1), 'operation')}{program.scope.per} on the legacy "
                f"default stream, the work of {counted(streams, 'other stream')} runs in turn."
            )
        flag = (
            "-fgpu-default-stream=per-thread" if program.uses_hip else "--default-stream per-thread"
        )
        how = remedy(
            program.dialect,
            f"Compile with {flag}, or give that work a non-blocking stream.",
            openacc="Give every region and update an `async` queue.",
            openmp="Mark the target regions `nowait`, with `depend` clauses.",
            kokkos="Pass each kernel and deep_copy its own instance, from partition_space.",
            numba="Set NUMBA_CUDA_PER_THREAD_DEFAULT_STREAM=1, or pass every launch a stream.",
        )
        title = "Stop the default stream from serialising the others"
        return Explanation(title=title, why=why, how=how, ops=in_the_way)


def _defaults(program: Program) -> Flags:
    """Flag the legacy default streams. Where a trace states no kinds, that is a GPU's first."""
    streams = program.streams
    is_first = starts_group(streams.process, streams.gpu) & (streams.kind == NONE)
    has_edges = program.edges.after[program.edges.origin == Origin.DEFAULT_STREAM]
    is_known = flags_at(program.ops.stream[has_edges], len(streams))
    return (streams.kind == _LEGACY) | (is_first & (is_known | (streams.label == _CUPTI_DEFAULT)))


def _needless_edges(program: Program) -> Flags:
    """Kernels still wait for the default stream's uploads, and its downloads for the kernels."""
    ops, edges = program.ops, program.edges
    leaves_default = _defaults(program)[ops.stream[edges.before]]
    carries_data = np.where(
        leaves_default, ops.kind[edges.before] == Kind.H2D, ops.kind[edges.after] == Kind.D2H
    )
    is_needless: Flags = (edges.origin == Origin.DEFAULT_STREAM) & ~carries_data
    return is_needless


def _of_rival_threads(program: Program) -> Flags:
    """Flag the work of each default stream on which several threads launch kernels.

    PyTorch names that stream itself, and its backward thread continues the main thread's work.
    """
    ops = program.ops
    if len(program.threads) < 2 or program.dialect is Dialect.PYTORCH:
        return np.zeros(len(ops), dtype=np.bool_)
    on_default = _defaults(program)[ops.stream] & (ops.call != NONE)
    kernels = np.flatnonzero(on_default & ops.is_kernel)
    stream, thread = ops.stream[kernels], program.calls.thread[ops.call[kernels]]
    shared = stream[starts_group(thread) & ~starts_group(stream)]
    return on_default & flags_at(shared, len(program.streams))[ops.stream]


def _without_implied_waits(program: Program, is_needless: Flags) -> Waits:
    """A blocking copy no longer waits for other streams. Its thread's next synchronisation does."""
    waits, edges, ops = program.waits, program.edges.take(is_needless), program.ops
    implied = ops.call[edges.after] * len(ops) + edges.before
    is_dropped = np.isin(waits.call * len(ops) + waits.op, implied)
    dropped = waits.take(is_dropped)
    syncs, thread = np.flatnonzero(host_waits.synchronisations(program)), program.calls.thread
    heir = at(
        syncs, SortedGroups(thread[syncs], syncs).first_after(thread[dropped.call], dropped.call)
    )
    return waits.take(~is_dropped).extended(Waits.of(heir, dropped.op))


def _with_stream_per_thread(program: Program, is_moved: Flags) -> Program:
    ops, calls, waits = program.ops, program.calls, program.waits
    rows = np.flatnonzero(is_moved)
    thread = calls.thread[ops.call[rows]]
    _, first, lane = np.unique(
        ops.stream[rows] * len(program.threads) + thread, return_index=True, return_inverse=True
    )
    # A wait for the old stream becomes one for each new stream's work up to there.
    is_split = is_moved[waits.op] & ~waits.is_for_own_work
    split, by_lane = waits.take(is_split), np.argsort(lane, kind="stable")
    wait, new = equal_pairs(ops.stream[split.op], ops.stream[rows[first]])
    op: Ints = at(
        rows[by_lane], SortedGroups(lane[by_lane], rows[by_lane]).last_up_to(new, split.op[wait])
    )
    call = split.call[wait]
    is_for_device = one_of(calls.kind[call], (CallKind.SYNC_DEVICE, *ALLOCATIONS))
    holds = is_for_device | (calls.thread[call] == thread[first[new]])
    waits = waits.take(~is_split).extended(Waits.of(call[holds], op[holds]))

    program, streams = restructuring.with_streams(program, ops.stream[rows[first]])
    program = replace(program, ops=ops.updated(rows, stream=streams[lane]), waits=waits)
    return restructuring.sorted_into_streams(program, np.arange(len(ops)))
