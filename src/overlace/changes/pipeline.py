"""pipeline=CHUNKS:STREAMS: uploads, kernels and downloads run in chunks on several streams."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from overlace.changes.base import Change, Explanation, Turn
from overlace.changes.limits import refuse_too_many_dependencies
from overlace.changes.pin import Pin, pinning_cost
from overlace.costs.kernels import sharing
from overlace.program.costing.footprints import Footprints, filling_the_gpu, footprints
from overlace.program.costing.link import copy_latency_ns
from overlace.program.costing.scenario import Scenario
from overlace.program.edits import host_work, restructuring, transfers
from overlace.program.model import Program
from overlace.program.tables import PINNED, Edges, Engine, Operations, Waits
from overlace.program.timeline import Timeline
from overlace.trace.arrays import (
    NEVER,
    NONE,
    Flags,
    Floats,
    Ints,
    at,
    filled,
    flags_at,
    max_by,
    min_by,
    running_max,
    starts_group,
    sum_by,
)
from overlace.trace.frameworks.apis import api_of
from overlace.trace.frameworks.call_kinds import CallKind
from overlace.trace.frameworks.dialects import Dialect, remedy
from overlace.trace.pairing import pairs_in_ranges
from overlace.trace.tables import Kind
from overlace.units import US, format_ns

_SHORTEST_KERNEL_NS = 2 * US  # Filling and draining the GPU, which each chunk pays.
_CHUNK_COUNTS = (2, 4, 8, 16, 64, 256)
_STREAM_COUNTS = (2, 4)
_FEW_CHUNKS, _LEAST_WAVES = 16, 3  # Cut finer only if each chunk still fills the GPU this often.
# In one run. More suggest a solver, which has no chunks, unless batch follows batch.
_MOST_KERNELS, _MOST_KERNELS_A_BATCH = 8, 32
_BATCH_KERNEL_SHARE = 0.9  # A batch runs one kernel on each of its items.
_ENGINE_CHANGE_NS = 7 * US  # From a copy to a kernel queued behind it on one stream, or back.
_MOST_TRIED_OPS = 200_000
_WORTH_CUTTING = 0.03  # The least share of device time that overlap could hide.


@dataclass(frozen=True)
class Pipeline(Change):
    keyword = "pipeline"
    usage = "pipeline=CHUNKS:STREAMS, as in pipeline=8:4"
    syntax = r"([1-9]\d{0,6}):([1-9]\d{0,2})"
    syntax_in_words = ": it needs two whole numbers, up to 500000 and 999"
    requires = (
        "The chunks are independent: each part of the output needs only its part of the input."
    )
    turn = Turn.BLOCKING_CALLS
    enables_others = True
    shares_the_gpu = True
    is_swept = True
    instead = ("double_buffer", "resident", "pin")

    chunks: int
    streams: int

    @property
    def copies(self) -> int:
        return self.chunks

    def copied_ops(self, program: Program) -> int:
        return int((transfers.chunkable_runs(program) != NONE).sum())

    @classmethod
    def candidates(cls, program: Program) -> list[Self]:
        ops, trip = program.ops, transfers.chunkable_runs(program)
        rows = (trip != NONE) & program.in_focus(ops.step)
        if not rows.any() or program.dialect in (Dialect.JAX, Dialect.TENSORFLOW):
            return []
        kernels = rows & ops.is_kernel
        lanes = np.unique(ops.stream[kernels])
        is_pipelined = len(lanes) > len(np.unique(program.streams.gpu[lanes]))
        if is_pipelined and not program.knows_dependencies:
            return []
        if _hidden_share(program, _without_solvers(program, trip)) < _WORTH_CUTTING:
            return []
        # A short kernel, such as a reduction's last, need not have a block for each chunk.
        kernels &= ops.alone_ns >= 0.1 * ops.alone_ns[kernels].max(initial=0)
        blocks = ops.blocks[kernels & (ops.blocks > 0)].min(initial=_CHUNK_COUNTS[-1])
        prints = footprints(program)
        waves = prints.waves[kernels & prints.is_known].min(initial=NEVER)
        most_chunks = min(blocks, max(waves // _LEAST_WAVES, _FEW_CHUNKS))
        counts = (n for n in _CHUNK_COUNTS if n == 2 or n * (trip != NONE).sum() <= _MOST_TRIED_OPS)
        return [
            cls(n, streams)
            for n in counts
            for streams in _STREAM_COUNTS
            if streams <= n <= most_chunks and (streams > 2 or n <= 8)
        ]

    def obstacle(self, program: Program) -> str | None:
        if (transfers.chunkable_runs(program) != NONE).any():
            return None
        return "no kernel follows an upload or precedes a download, outside graphs and collectives"

    def apply(self, program: Program, scenario: Scenario) -> Program:
        trip = transfers.chunkable_runs(program)
        if (trip == NONE).all():
            return program
        program = filling_the_gpu(Pin().pinned(program, trip != NONE, scenario), trip != NONE)
        ops, count = program.ops, int(trip.max()) + 1
        place = restructuring.issue_places(program)
        rows = np.flatnonzero(trip != NONE)
        rows = rows[np.lexsort((ops.call[rows], trip[rows]))]

        # Issue one chunk's uploads, kernels and downloads before the next chunk's.
        source, chunk = np.tile(rows, self.chunks), np.repeat(np.arange(self.chunks), len(rows))
        by_issue = np.argsort(trip[source], kind="stable")
        source, chunk = source[by_issue], chunk[by_issue]
        owners, owner = np.unique(ops.stream[rows[starts_group(trip[rows])]], return_inverse=True)
        lanes = min(self.streams, self.chunks)
        program, streams = restructuring.with_streams(program, np.repeat(owners, lanes))
        lane = chunk % lanes
        added = replace(
            self._chunks(program, source),
            stream=streams[owner[trip[source]] * lanes + lane],
        )

        new_rows, cell = len(ops) + np.arange(len(source)), trip[source] * lanes + lane
        heads, tails = (
            pick(cell, new_rows, count * lanes).reshape(count, lanes) for pick in (min_by, max_by)
        )
        program = _rewired(self.spelling, program, trip, heads, tails)
        in_one_chunk = np.flatnonzero(~starts_group(trip[source], chunk))
        chained = Edges.of(new_rows[in_one_chunk - 1], new_rows[in_one_chunk])
        if program.knows_dependencies:  # In a workload, stream order alone is no dependency.
            program = replace(program, edges=program.edges.extended(chained))
        # Where a run holds several steps, each issues its share of the work, in the new order.
        behind = _issued_behind(
            program, trip, source, chunk, np.repeat(ops.step[rows], self.chunks)
        )
        launch_ns = round(restructuring.call_cost_ns(program) * scenario.pick(0.6, 1, 2))
        # The first chunk pays a launch's one-off cost, such as loading the kernel.
        is_first = (chunk == 0) & (added.kind == Kind.KERNEL)
        recorded_ns = (program.calls.cost_ns + program.calls.return_ns)[ops.call[source]]
        cost_ns = np.where(is_first, np.maximum(recorded_ns, launch_ns), launch_ns)
        program = _with_engine_changes(_without_originals(program, trip))
        program = restructuring.with_launched_ops(program, added, behind, cost_ns)
        return restructuring.sorted_into_streams(program, np.r_[place, program.op_order[new_rows]])

    def _chunks(self, program: Program, source: Ints) -> Operations:
        whole = program.ops.take(source)
        is_argument = transfers.incidental_copies(program)[source] & (whole.kind == Kind.H2D)
        fixed_ns = filled(len(whole), _SHORTEST_KERNEL_NS)
        gpu = program.streams.gpu[whole.stream]
        for gpu_row in np.unique(gpu):
            for kind in (Kind.H2D, Kind.D2H):
                copies = (gpu == gpu_row) & (whole.kind == kind)
                fixed_ns[copies] = copy_latency_ns(program, gpu_row, kind)
        fixed_ns = np.minimum(fixed_ns, whole.alone_ns)
        alone_ns = fixed_ns + (whole.alone_ns - fixed_ns) // self.chunks
        # A chunk of a kernel takes as long as its waves do, which is more if the last is not full.
        blocks = np.where(whole.blocks > 0, -(-whole.blocks // self.chunks), whole.blocks)
        before, after = (
            footprints(replace(program, ops=ops)) for ops in (whole, replace(whole, blocks=blocks))
        )
        in_waves_ns = whole.alone_ns * after.blocks_in_a_row / before.blocks_in_a_row
        in_waves_ns *= before.is_known & whole.is_kernel
        crowding = np.where(before.is_known & whole.is_kernel, self._crowding(after, blocks), 1)
        alone_ns = (np.maximum(alone_ns, in_waves_ns) * crowding).astype(np.int64)
        # Each chunk needs all of a library's own small upload.
        alone_ns = np.where(is_argument, whole.alone_ns, alone_ns)
        is_cut, zeros = (whole.bytes > 0) & ~is_argument, np.zeros_like(alone_ns)
        return replace(
            whole,
            alone_ns=alone_ns,
            recorded_ns=alone_ns,
            stall_ns=zeros,
            backlog_ns=zeros,
            needs_no_room=is_argument,  # It does not queue behind the other chunks' arrays.
            bytes=np.where(is_cut, -(-whole.bytes // self.chunks), whole.bytes),
            blocks=blocks,
        )

    def _crowding(self, prints: Footprints, blocks: Ints) -> Floats:
        """Chunks of a kernel that share SMs compete as its own blocks do, unlike two kernels."""
        capacity = prints.per_sm * prints.sm_count
        own = np.maximum(blocks, 1) / np.maximum(prints.waves, 1)  # In its mean wave.
        own = np.minimum(own, capacity)
        others = np.minimum(own * min(self.streams, self.chunks), capacity) - own
        as_one = sharing.slowdown(prints.load * (own + others))
        return as_one / sharing.slowdown(prints.load * (own + sharing.INTERFERENCE * others))

    def explain(self, timeline: Timeline) -> Explanation:
        program = timeline.program
        ops, api = program.ops, api_of(program.call_names)
        rows = (transfers.chunkable_runs(program) != NONE) & program.in_focus(ops.step)
        stages = {"uploads": Kind.H2D, "kernels": Kind.KERNEL, "downloads": Kind.D2H}
        times_ns = {n: ops.alone_ns[rows & (ops.kind == k)].sum() for n, k in stages.items()}
        (first, its_time), *others = (
            (name, format_ns(ns / program.repetitions)) for name, ns in times_ns.items() if ns
        )
        rest = "".join(
            f"{' and' if other == others[-1] else ','} {' '.join(other)}" for other in others
        )
        pin = (
            "Pin the host buffers. "
            if (ops.pinning[rows] != PINNED)[~ops.is_kernel[rows]].any()
            else ""
        )
        return Explanation(
            title=f"Pipeline {self.chunks} chunks over {self.streams} {api.stream}s",
            why=f"{first.title()} take {its_time}{program.scope.per}{rest}, one after the other."
            + pinning_cost(program, rows),
            how=remedy(
                program.dialect,
                f"{pin}Issue each chunk's kernel and copies ({api.async_copy}) on "
                f"the next {api.stream}, and synchronise once at the end.",
                openacc="Loop over the chunks inside `acc data create(...)`. Give each chunk's "
                f"`update` and kernels `async(chunk % {self.streams})`, and end with `acc wait`.",
                openmp="Loop over the chunks inside `omp target data map(alloc: ...)`. Give each "
                "chunk's `target update` and kernels `nowait depend(...)`, and end with `taskwait`.",
                kokkos="Make instances with partition_space, and run each chunk's deep_copy and "
                "kernels on the next one, from Views in SharedHostPinnedSpace.",
                pytorch="Split the pinned tensors with .chunk(), and run each part under the next "
                "torch.cuda.Stream, copying with non_blocking=True.",
                cupy="Run each slice of cupyx.empty_pinned arrays under the next cupy.cuda.Stream.",
                numba="Pass each slice of a cuda.pinned_array, and its kernel, the next stream.",
            ),
            calls=host_work.launching_calls(program, rows),
        )


def _without_solvers(program: Program, trip: Ints) -> Ints:
    """Leave out the runs whose kernels take turns on the same data, which has no chunks."""
    ops, count = program.ops, trip.max() + 1
    run = np.where(ops.is_kernel, trip, NONE)
    by_name_ns = sum_by(ops.name, ops.alone_ns * (run != NONE), len(program.op_names))
    has_batches = count > 1 and by_name_ns.max() > _BATCH_KERNEL_SHARE * by_name_ns.sum()
    most_kernels = _MOST_KERNELS_A_BATCH if has_batches else _MOST_KERNELS
    is_solver = (sum_by(run, ops.is_kernel, count) > most_kernels) | _hold_steps(program, trip)
    return np.where(is_solver[trip], NONE, trip)


def _hold_steps(program: Program, trip: Ints) -> Flags:
    """Flag the runs whose kernels lie in more than two steps."""
    ops = program.ops
    run = np.where(ops.is_kernel & (ops.step != NONE), trip, NONE)
    first, last = (pick(run, ops.step, trip.max() + 1) for pick in (min_by, max_by))
    return last - first > 1


def _hidden_share(program: Program, trip: Ints) -> float:
    """The share of device time that overlap hides at best: all but each run's longest stage.

    What pinning gains by itself is left out, as `pin` is the simpler way to that.
    """
    ops = program.ops
    time_ns = Pin().pinned_ns(program, trip != NONE) * program.in_focus(ops.step)
    stages_ns = np.stack(
        [
            sum_by(trip, time_ns * (ops.kind == kind), int(trip.max()) + 1)
            for kind in (Kind.H2D, Kind.KERNEL, Kind.D2H)
        ]
    )
    return float((stages_ns.sum(axis=0) - stages_ns.max(axis=0)).sum() / max(time_ns.sum(), 1))


def _rewired(spelling: str, program: Program, trip: Ints, heads: Ints, tails: Ints) -> Program:
    """Move a round trip's incoming dependencies to its first chunks, and outgoing ones to its last.

    `heads` and `tails` hold those chunks' operations, by round trip and stream.
    """
    ops, edges, waits, lanes = program.ops, program.edges, program.waits, heads.shape[1]
    follows = np.flatnonzero(~starts_group(ops.stream))
    # One round trip after another needs no edge: each stream keeps its own chunks in order.
    follows = follows[(trip[follows] == NONE) != (trip[follows - 1] == NONE)]
    crossing = edges.take(trip[edges.before] != trip[edges.after]).extended(
        Edges.of(follows - 1, follows)
    )

    # Only work that was issued wholly before or after a run can be ordered with its chunks.
    order = restructuring.issue_places(program)
    begins, ends = (
        np.where(trip == NONE, order, pick(trip, order, len(heads))[trip])
        for pick in (min_by, max_by)
    )
    is_apart = (ends[crossing.before] <= begins[crossing.after]) | program.knows_dependencies
    amid, crossing = crossing.take(~is_apart), crossing.take(is_apart)
    before, after = crossing.before, crossing.after
    widths = [np.where(trip[op] == NONE, 1, lanes) for op in (before, after)]
    refuse_too_many_dependencies(spelling, program, int(widths[0] @ widths[1]))
    edge, number = pairs_in_ranges(filled(len(crossing), 0), widths[0] * widths[1])
    tail, head = np.divmod(number, widths[1][edge])
    before, after = (
        np.where(trip[op] == NONE, op, ends[trip[op], lane])
        for op, ends, lane in ((before[edge], tails, tail), (after[edge], heads, head))
    )
    width = tails.max() + 1
    pairs = np.divmod(np.unique(before * width + after), width)
    outside = edges.take((trip[edges.before] == NONE) & (trip[edges.after] == NONE))

    # Remove the host's waits inside a round trip, except the one that ends it.
    last_call = max_by(trip, ops.call, len(heads))
    call_order = program.calls.order
    stays = (trip[waits.op] == NONE) | (
        call_order[waits.call] > at(call_order[last_call], trip[waits.op])
    )
    remaining = waits.take(stays & ~host_work.launching_calls(program, trip != NONE)[waits.call])
    blocking = np.flatnonzero(
        flags_at(waits.call[waits.is_for_own_work], len(program.calls))[last_call]
    )
    for_trips = remaining.take(trip[remaining.op] != NONE)
    waiting = np.r_[for_trips.call, last_call[blocking]]
    awaited = tails[np.r_[trip[for_trips.op], blocking]]
    for_chunks = Waits.of(np.repeat(waiting, lanes), awaited.ravel())
    return replace(
        program,
        edges=outside.extended(amid).extended(Edges.of(*pairs)),
        waits=remaining.take(trip[remaining.op] == NONE).extended(for_chunks),
    )


def _issued_behind(program: Program, trip: Ints, source: Ints, chunk: Ints, step: Ints) -> Ints:
    """The call behind which each chunk's operation is launched.

    The first uploads and the last downloads stay where the whole ones were, so that host code
    between a run's calls stays inside the run. The rest are issued where its first kernel was.
    """
    ops, count = program.ops, trip.max() + 1
    call, kind = ops.call[source], ops.kind[source]
    first_kernel = min_by(np.where(ops.is_kernel, trip, NONE), ops.call, count)[trip[source]]
    # A call that blocks becomes the wait for the chunks, so they are issued ahead of it.
    last_call = max_by(trip, ops.call, count)[trip[source]]
    latest = last_call - flags_at(program.waits.call, len(program.calls))[last_call]
    is_first_upload = (chunk == 0) & (call < first_kernel)
    is_last_download = (chunk == chunk.max()) & (kind == Kind.D2H)
    behind = np.select([is_first_upload, is_last_download], [call, latest], first_kernel)
    step_begins = min_by(np.where(trip == NONE, NONE, ops.step), ops.call, len(program.steps))
    behind = np.maximum(behind, at(step_begins, step))
    return running_max(np.minimum(behind, latest), trip[source])


def _with_engine_changes(program: Program) -> Program:
    """A trace of blocking copies never shows this gap, and has that between kernels in its place."""
    if program.knows_dependencies:
        return program
    gap_ns = program.latencies.gap_ns.copy()
    stand_in_ns = max(gap_ns[Engine.KERNEL, Engine.KERNEL, 0], 0)
    for cell in ((Engine.KERNEL, Engine.COPY, 0), (Engine.COPY, Engine.KERNEL, 0)):
        if gap_ns[cell] == stand_in_ns:
            gap_ns[cell] = max(stand_in_ns, _ENGINE_CHANGE_NS)
    return replace(program, latencies=replace(program.latencies, gap_ns=gap_ns))


def _without_originals(program: Program, trip: Ints) -> Program:
    """A round trip's last call becomes the wait for its chunks, if it blocked."""
    launches = host_work.launching_calls(program, trip != NONE)
    is_wait: Flags = launches & flags_at(program.waits.call, len(program.calls))
    program = host_work.with_costs(program, launches, 0)
    calls = program.calls.updated(launches, kind=CallKind.DROPPED)
    return replace(
        program,
        call_names=(*program.call_names, api_of(program.call_names).device_sync),
        calls=calls.updated(is_wait, kind=CallKind.SYNC_DEVICE, name=len(program.call_names)),
        ops=transfers.as_joins(program.ops, trip != NONE),
    )
