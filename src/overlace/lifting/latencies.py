"""Estimates launch latencies and the gaps between operations."""

import numpy as np

from overlace.hardware.device import Device
from overlace.lifting.recorded import Recorded
from overlace.program.model import Latencies
from overlace.program.tables import Engine, engine_of
from overlace.trace.arrays import NONE, Flags, Ints, at, flags_at, ints, running_max, starts_group
from overlace.trace.frameworks.call_kinds import CallKind
from overlace.trace.tables import Kind
from overlace.units import MS, US

QUEUED_GAP_NS = 20 * US

# For kinds that a trace has no example of.
_UNPROFILED_CALL_NS = 3 * US
_USUAL_LAUNCH_NS = 4 * US
_USUAL_GAP_NS = 1500
_USUAL_GAP_IN_GRAPH_NS = 300
_USUAL_CROSS_STREAM_NS = 3 * US


def launch_engine(kind: Ints, graph: Ints) -> Ints:
    return np.where(graph == NONE, engine_of(kind), Engine.GRAPH)


def launch_latencies_ns(recorded: Recorded, is_blocking: Flags) -> Ints:
    """By engine, the median time from a launch's return to the start of its work on an idle GPU."""
    ops, calls = recorded.ops, recorded.calls
    (last_to_end,) = recorded.latest_ends(ops.start_ns + recorded.tolerance_ns - 1, 1)
    is_own_end = last_to_end == np.arange(len(ops))
    busy_until_ns = np.where(is_own_end, ops.stream_free_ns, at(ops.end_ns, last_to_end))
    latency_ns = ops.start_ns - at(calls.end_ns, ops.call)
    is_bound = recorded.leads_its_call & ~is_blocking & (latency_ns > -QUEUED_GAP_NS)
    is_sample = (
        is_bound
        & (np.maximum(busy_until_ns, ops.stream_free_ns) <= at(calls.start_ns, ops.call))
        & (latency_ns < MS)
    )
    # The first operation may have queued behind work that was not recorded.
    is_sample &= (ops.start_ns > ops.start_ns.min()) | (latency_ns < QUEUED_GAP_NS)
    # A late start beside a running operation was a wait for room.
    is_sample &= ~_starts_in_company(recorded) | (latency_ns < QUEUED_GAP_NS)
    engine = launch_engine(ops.kind, ops.graph)
    if is_sample.any():
        usual_ns = np.median(latency_ns[is_sample])
    else:
        # No launch found the GPU idle, but none can have started sooner than the latency allows.
        bound_ns = np.median(latency_ns[is_bound]) if is_bound.any() else _USUAL_LAUNCH_NS
        usual_ns = np.clip(bound_ns, 0, _USUAL_LAUNCH_NS)

    def of_engine(on_engine: Flags) -> float:
        samples_ns = latency_ns[is_sample & on_engine]
        estimate_ns = np.median(samples_ns) if len(samples_ns) else usual_ns
        # The only samples may be slow first launches. More launches that began sooner outrank them.
        sooner_ns = latency_ns[is_bound & on_engine & (latency_ns < estimate_ns - QUEUED_GAP_NS)]
        is_refuted = len(sooner_ns) > len(samples_ns)
        return float(np.median(sooner_ns) if is_refuted else estimate_ns)

    return np.array([of_engine(engine == each) for each in Engine], dtype=np.int64)


def _starts_in_company(recorded: Recorded) -> Flags:
    """Flag the operations that start while one of another stream on their GPU runs."""
    ops = recorded.ops
    gpu = ints(recorded.streams.select("rank", "device").to_struct().rank("dense"))[ops.stream]
    by_start = np.lexsort((ops.start_ns, gpu))
    reach_ns = np.roll(running_max(ops.end_ns[by_start], gpu[by_start]), 1)
    is_busy = reach_ns > np.maximum(ops.start_ns, ops.stream_free_ns)[by_start]
    return flags_at(by_start[is_busy & ~starts_group(gpu[by_start])], len(ops))


def gap_kinds(kind: Ints, graph: Ints) -> tuple[Ints, Ints, Ints]:
    """Index a table of gaps for each operation, going by the one before it."""
    engine = engine_of(kind)
    in_one_graph = (graph != NONE) & (graph == np.roll(graph, 1))
    return np.roll(engine, 1), engine, in_one_graph.astype(np.int64)


def queued_gaps_ns(recorded: Recorded, otherwise_ready_ns: Ints) -> Ints:
    """The mean gap between operations of which the second waited only for the first."""
    ops = recorded.ops
    gap_ns = ops.start_ns - ops.stream_free_ns
    is_sample = (np.abs(gap_ns) < QUEUED_GAP_NS) & (otherwise_ready_ns <= ops.stream_free_ns)
    # Beside another stream's kernel, a longer gap than usual is a wait for room, which is simulated.
    follows_kernel = is_sample & (ops.kind == Kind.KERNEL) & (np.roll(ops.kind, 1) == Kind.KERNEL)
    if (is_crowded := follows_kernel & _starts_in_company(recorded)).any():
        gap_ns[is_crowded] = gap_ns[is_crowded].clip(max=int(np.median(gap_ns[follows_kernel])))
    shape = (len(Engine), len(Engine), 2)
    cell = np.ravel_multi_index(gap_kinds(ops.kind, ops.graph), shape)[is_sample]
    size = int(np.prod(shape))
    count = np.bincount(cell, minlength=size).reshape(shape)
    total_ns = np.bincount(cell, weights=gap_ns[is_sample], minlength=size).reshape(shape)
    table = np.where(count > 0, total_ns / np.maximum(count, 1), np.nan)

    eager, in_graph = table[:, :, 0], table[:, :, 1]
    kernels = (Engine.KERNEL, Engine.KERNEL)
    if np.isnan(eager[kernels]):
        eager[kernels] = _USUAL_GAP_NS
    eager[np.isnan(eager)] = max(eager[kernels], 0)
    if np.isnan(in_graph[kernels]):
        in_graph[kernels] = min(eager[kernels], _USUAL_GAP_IN_GRAPH_NS)
    in_graph[np.isnan(in_graph)] = eager[np.isnan(in_graph)]
    return np.round(table).astype(np.int64)


def cross_stream_ns(recorded: Recorded, awaited_ns: Ints, otherwise_ready_ns: Ints) -> int:
    gap_ns = recorded.ops.start_ns - awaited_ns
    is_sample = (awaited_ns > otherwise_ready_ns) & (gap_ns >= 0) & (gap_ns < 2 * QUEUED_GAP_NS)
    return int(gap_ns[is_sample].mean()) if is_sample.any() else _USUAL_CROSS_STREAM_NS


def usual_launch_cost_ns(recorded: Recorded, cost_ns: Ints) -> int:
    costs_ns = cost_ns[recorded.calls.kind == CallKind.LAUNCH]
    # A program's few launches can all be first launches, which load code.
    return min(int(np.median(costs_ns)), QUEUED_GAP_NS) if len(costs_ns) else _USUAL_LAUNCH_NS


def usual_latencies(device: Device) -> Latencies:
    """For work that has no trace: the device's own, where it was calibrated."""
    measured = {name: round(time_ns) for name, time_ns in device.launches.items()}
    eager_gap_ns = measured.get("gap_ns", _USUAL_GAP_NS)
    gap_ns = np.empty((len(Engine), len(Engine), 2), dtype=np.int64)
    gap_ns[:] = eager_gap_ns, min(eager_gap_ns, _USUAL_GAP_IN_GRAPH_NS)
    return Latencies(
        launch_ns=np.full(len(Engine), measured.get("latency_ns", _USUAL_LAUNCH_NS)),
        gap_ns=gap_ns,
        cross_stream_ns=measured.get("cross_stream_ns", _USUAL_CROSS_STREAM_NS),
        queue_depth=2**40,
        launch_cost_ns=measured.get("call_ns", _UNPROFILED_CALL_NS),
    )
