"""Packs a Program into the core's records."""

import numpy as np
from numpy.typing import NDArray

from overlace.costs.kernels import sharing
from overlace.lifting.latencies import launch_engine
from overlace.program.costing.footprints import kept_footprints
from overlace.program.model import Program, Sharing
from overlace.program.tables import engine_of
from overlace.simulator import layout
from overlace.trace.arrays import NONE, Ints, filled, min_by
from overlace.trace.tables import Kind
from overlace.units import MS, US

_COPY_TURN_NS = 2 * MS
_SLICE_NS = 2 * MS
_SWITCH_NS = 50 * US
_LINGER_NS = 10 * US  # A process keeps the GPU this long after its last kernel, for its next.
_CACHED_ROWS = 3000  # Records are filled field by field, in blocks that fit the CPU's cache.

Packed = NDArray[np.void]


def pack(program: Program) -> layout.World:
    calls, waits = _calls(program)
    ops, edges = _ops(program)
    shapes = _shapes(program, ops)
    slots, contexts, gpus, free = _devices(program)
    sm_count, most_streams = free.shape[2], int(np.bincount(slots["gpu"]).max())
    state = np.zeros(1, layout.STATE)
    state["thread_count"], state["runnable"] = len(program.threads), NONE
    state["copy_turn_ns"], state["slice_ns"] = _COPY_TURN_NS, _SLICE_NS
    state["switch_ns"], state["linger_ns"] = _SWITCH_NS, _LINGER_NS
    state["sharpness"], state["interference"] = sharing.SHARPNESS, sharing.INTERFERENCE
    engines = np.zeros((len(gpus), 2), layout.ENGINE)
    engines["kept_for"] = engines["first_queued"] = NONE
    timers = np.zeros(len(slots) + len(contexts) + 2 * len(gpus), layout.TIMER)
    timers["place"], timers["tie"] = NONE, np.arange(len(timers))
    timers["kind"] = np.repeat(
        [layout.OP_ARRIVES, layout.WAVE_ENDS, layout.COPY_ENDS, layout.SLICE_ENDS],
        [len(slots), len(contexts), len(gpus), len(gpus)],
    )
    return layout.World(
        states=state,
        actors=_actors(program),
        ops=ops,
        shapes=shapes,
        calls=calls,
        edges=edges,
        waits=waits,
        matches=_matches(program),
        gap_ns=program.latencies.gap_ns.copy(),
        demands=program.demands / np.maximum(program.demands.max(axis=1, keepdims=True), 1e-9),
        slots=slots,
        contexts=contexts,
        gpus=gpus,
        engines=engines,
        kernels=np.zeros((len(contexts), most_streams), np.int64),
        copies=np.zeros((len(gpus), most_streams), np.int64),
        free=free,
        held=np.zeros((len(slots), sm_count), np.int64),
        room=np.zeros(sm_count, np.int64),
        timers=timers,
        heap=np.zeros(len(timers), np.int64),
    )


def _bounds(group: Ints, count: int) -> tuple[Ints, Ints]:
    """Where each group's rows begin and end, once they are sorted by group."""
    bounds = np.bincount(group + 1, minlength=count + 1)
    np.cumsum(bounds, out=bounds)
    return bounds[:-1], bounds[1:]


def _records(dtype: np.dtype[np.void], count: int, **columns: object) -> Packed:
    """Each column is an array, or one number for all rows. The other fields are 0."""
    records = np.zeros(count, dtype)
    for first in range(0, count, _CACHED_ROWS):
        rows = slice(first, first + _CACHED_ROWS)
        block = records[rows]
        for name, values in columns.items():
            block[name] = values[rows] if isinstance(values, np.ndarray | list) else values
    return records


def _ops(program: Program) -> tuple[Packed, Ints]:
    ops, edges = program.ops, program.edges
    edge, edge_end = _bounds(edges.after, len(ops))
    engines = np.full(len(Kind), layout.NOTHING, np.int8)
    engines[[Kind.H2D, Kind.D2H]] = layout.UPLOAD_ENGINE, layout.DOWNLOAD_ENGINE
    packed = _records(
        layout.OP,
        len(ops),
        stream=ops.stream,
        engine=engine_of(ops.kind),
        graph=ops.graph,
        call=ops.call,
        order=ops.call,
        is_removed=ops.is_removed,
        launch_latency_ns=program.latencies.launch_ns[launch_engine(ops.kind, ops.graph)],
        delay_ns=ops.stall_ns + ops.backlog_ns,
        alone_ns=ops.alone_ns,
        edge=edge,
        edge_end=edge_end,
        cross_stream_ns=program.latencies.cross_stream_ns,
        uses=engines[ops.kind],
        needs_no_room=ops.needs_no_room,
        match_id=ops.match_id,
        start_ns=layout.UNKNOWN,
        end_ns=layout.UNKNOWN,
        waiter=NONE,
    )
    removed = np.flatnonzero(ops.is_removed)
    packed["uses"][removed], packed["match_id"][removed] = layout.NOTHING, NONE
    packed["cross_stream_ns"][ops.is_join] = 0
    return packed, edges.before[np.argsort(edges.after, kind="stable")]


def _shapes(program: Program, packed_ops: Packed) -> Packed:
    """Also marks the kernels that use SMs: those of a known shape, on a GPU with other streams."""
    ops = program.ops
    if len(set(program.streams.gpu.tolist())) == len(program.streams):
        return np.zeros(1, layout.SHAPE)
    prints = kept_footprints(program)
    uses = packed_ops["uses"]
    uses[prints.is_known & (uses == layout.NOTHING) & (ops.alone_ns > 0)] = layout.SMS
    return _records(
        layout.SHAPE,
        len(ops),
        blocks=ops.blocks,
        per_sm=prints.per_sm,
        warps=prints.warps,
        registers=prints.registers,
        shared_bytes=prints.shared_bytes,
        sm_first=ops.sm_first,
        sm_end=ops.sm_first + prints.sm_count,
        is_immune=ops.is_collective,
        demands=ops.counts,
        block_ns=ops.alone_ns / np.where(ops.is_collective, prints.waves, prints.blocks_in_a_row),
        load=prints.load,
    )


def _devices(program: Program) -> tuple[Packed, Packed, Packed, Ints]:
    streams, placed = program.streams, program.gpus
    is_mps = np.array([gpu.sharing == Sharing.MPS for gpu in placed])[streams.gpu]
    process = np.unique(streams.process, return_inverse=True)[1]
    keys, context = np.unique(streams.gpu * len(streams) + process * ~is_mps, return_inverse=True)
    owner = keys // len(streams)
    first_context, end_context = _bounds(owner, len(placed))
    is_sliced = np.array([gpu.sharing == Sharing.TIME_SLICES for gpu in placed])
    clients = np.bincount(np.unique(context * len(streams) + process) // len(streams))
    limits = [gpu.device.limits for gpu in placed]
    slots = _records(
        layout.SLOT, len(streams), context=context, gpu=streams.gpu, priority=streams.priority
    )
    contexts = _records(
        layout.CONTEXT,
        len(keys),
        gpu=owner,
        is_running=~is_sliced[owner] | (first_context[owner] == np.arange(len(keys))),
        kernel_limit=np.array([limit.concurrent_kernels for limit in limits])[owner],
        free_queues=np.array([gpu.queues for gpu in placed])[owner] * clients,
        first_queued=NONE,
    )
    gpus = _records(
        layout.GPU,
        len(placed),
        has_one_engine=[gpu.device.copy_engines < 2 for gpu in placed],
        first_context=first_context,
        end_context=end_context,
        is_sliced=is_sliced,
        owner=first_context,
        slice_end_ns=_SLICE_NS,
        duplex_rate=[gpu.duplex_rate for gpu in placed],
    )
    per_sm = [
        (n.blocks_per_sm, n.warps_per_sm, n.registers_per_sm, n.shared_bytes_per_sm) for n in limits
    ]
    sm_count = max(gpu.device.sm_count or 1 for gpu in placed)
    free = np.repeat(np.array(per_sm, np.int64)[owner, :, None], sm_count, axis=2)
    return slots, contexts, gpus, free


def _calls(program: Program) -> tuple[Packed, Ints]:
    calls, waits = program.calls, program.waits
    key = 2 * waits.call + waits.is_for_own_work
    first, end = _bounds(key, 2 * len(calls))
    packed = _records(
        layout.CALL,
        len(calls),
        think_ns=calls.think_ns,
        before_submit_ns=calls.cost_ns + calls.staging_ns,
        after_submit_ns=calls.return_ns + calls.stall_ns,
        wait=first[::2],
        own_wait=end[::2],
        wait_end=end[1::2],
        queue_op=queue_ops(program),
        after=calls.after,
        arrives_at=calls.arrives_at,
        awaits=calls.awaits,
        submit_ns=layout.UNKNOWN,
        end_ns=layout.UNKNOWN,
        waiter=NONE,
    )
    return packed, waits.op[np.argsort(key, kind="stable")]


def _matches(program: Program) -> Packed:
    ops, calls = program.ops, program.calls
    of_ops = ops.match_id[(ops.match_id != NONE) & ~ops.is_removed]
    arrivals = np.concatenate([of_ops, calls.arrives_at[calls.arrives_at != NONE]])
    missing = np.bincount(arrivals, minlength=calls.awaits.max(initial=0) + 1)
    return _records(layout.MATCH, len(missing), missing=missing, waiter=NONE)


def queue_ops(program: Program) -> Ints:
    """For each call, the operation that must end before the launch queue has room for its work."""
    ops, depth = program.ops, program.latencies.queue_depth
    queued = np.flatnonzero(~ops.is_removed)
    call, stream = ops.call[queued], ops.stream[queued]
    first = min_by(call, np.arange(len(queued)), len(program.calls), len(queued))
    # By place in the queue. The last entry is for the calls that launch nothing.
    ahead, rows = filled(len(queued) + 1), max(len(queued) - depth, 0)
    ahead[depth:-1] = np.where(stream[depth:] == stream[:rows], queued[:rows], NONE)
    return ahead[first]


def _actors(program: Program) -> Packed:
    threads = np.searchsorted(program.calls.thread, np.arange(len(program.threads) + 1))
    streams = np.searchsorted(program.ops.stream, np.arange(len(program.streams) + 1))
    row, row_end = np.hstack([(threads[:-1], threads[1:]), (streams[:-1], streams[1:])])
    return _records(layout.ACTOR, len(row), row=row, row_end=row_end, last_op=NONE)
