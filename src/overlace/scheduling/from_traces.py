"""Describes a recorded program's device work as a workload."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from overlace.costs.kernels.metric_table import WORKLOAD_METRICS
from overlace.hardware.catalog import name_in_a_workload
from overlace.program.costing.counted import launches_of
from overlace.program.model import Program
from overlace.program.tables import PAGEABLE
from overlace.program.timeline import Timeline
from overlace.trace.arrays import NONE, Flags
from overlace.trace.tables import Kind
from overlace.units import US
from overlace.workloads.file import Workload, WorkloadOp


def counters_by_op(program: Program) -> list[dict[str, float | str]]:
    counters: list[dict[str, float | str]] = [{} for _ in range(len(program.ops))]
    rows = np.flatnonzero(program.ops.counts != NONE)
    launches = launches_of(program, rows)
    for count, (metric, weight) in WORKLOAD_METRICS.items():
        for row, value in zip(rows, getattr(launches, count).tolist(), strict=True):
            if value >= 0:
                counters[row][metric] = value / weight
    return counters


def as_workload(replayed: Timeline, in_scope: Flags) -> Workload:
    """A trace does not show what is independent, so stream order and waits become dependencies."""
    program = replayed.program
    ops, counters = program.ops, counters_by_op(program)
    rows = np.flatnonzero(in_scope & ~ops.is_removed)
    repeats, names = Counter[str](), {}
    for row in rows[np.lexsort((replayed.op_start_ns[rows], program.op_order[rows]))].tolist():
        name = program.op_names[ops.name[row]] or "unnamed"
        repeats[name] += 1
        names[row] = name if repeats[name] == 1 else f"{name}#{repeats[name]}"
    in_streams = np.c_[rows[:-1], rows[1:]][ops.stream[rows[:-1]] == ops.stream[rows[1:]]]
    stated = np.c_[program.edges.before, program.edges.after]
    start_ns, after = replayed.op_start_ns.tolist(), defaultdict(set)
    for earlier, other in (*in_streams.tolist(), *stated.tolist(), *_host_dependencies(program)):
        # A dependency that the replay did not obey is part of a cycle, and is dropped.
        if earlier in names and (start_ns[earlier], earlier) < (start_ns[other], other):
            after[other].add(earlier)
    specs = [
        _workload_op(program, row, name, [names[k] for k in sorted(after[row])], counters[row])
        for row, name in names.items()
    ]
    return Workload(device=name_in_a_workload(program.gpus[0].device), ops=specs)


def _host_dependencies(program: Program) -> Iterator[tuple[int, int]]:
    """What a thread launches after waiting for an operation comes after that operation."""
    calls, waits, stream = program.calls, program.waits, program.ops.stream.tolist()
    # A call has three phases: 0 waits for earlier work, 1 launches, 2 waits for what it launched.
    # An event without an operation is a hand-over from another thread.
    call = np.r_[waits.call, program.ops.call, np.flatnonzero(calls.after != NONE)]
    op = np.r_[waits.op, np.arange(len(stream)), np.full((calls.after != NONE).sum(), NONE)]
    phase = np.zeros(len(call), np.int64)
    phase[: len(waits) + len(stream)] = np.r_[2 * waits.is_for_own_work, np.ones(len(stream))]
    awaited: dict[int, dict[int, int]] = defaultdict(dict)  # By thread and stream: the last.
    last_yielded: dict[tuple[int, int], int] = {}
    events = np.flatnonzero(call != NONE)
    for k in events[np.lexsort((phase[events], calls.order[call[events]]))].tolist():
        seen, event_op = awaited[calls.thread[call[k]]], int(op[k])
        if phase[k] == 1:
            for other_stream, other in seen.items():
                if other > last_yielded.get(pair := (other_stream, stream[event_op]), NONE):
                    last_yielded[pair] = other
                    yield other, event_op
        else:
            inherited = (
                awaited[calls.thread[calls.after[call[k]]]].values()
                if event_op == NONE
                else [event_op]
            )
            for other in list(inherited):
                seen[stream[other]] = max(seen.get(stream[other], NONE), other)


def _workload_op(
    program: Program, row: int, name: str, after: list[str], counters: dict[str, float | str]
) -> WorkloadOp:
    ops, kind = program.ops, Kind(program.ops.kind[row])
    spec = WorkloadOp(
        name=name,
        after=after,
        stream=int(ops.stream[row]) + 1,
        duration_us=int(ops.alone_ns[row]) / US,
    )
    if kind in (Kind.KERNEL, Kind.GRAPH):
        spec.grid, spec.block = (
            int(size[row]) if size[row] > 0 else None
            for size in (ops.blocks, ops.threads_per_block)
        )
        spec.registers = spec.registers if ops.registers[row] == NONE else int(ops.registers[row])
        spec.shared_bytes, spec.counters = max(int(ops.shared_bytes[row]), 0), counters
        return spec
    spec.bytes = None if ops.bytes[row] == NONE else int(ops.bytes[row])
    if kind in (Kind.H2D, Kind.D2H):
        spec.kind, spec.pinned = (
            "h2d" if kind == Kind.H2D else "d2h",
            bool(ops.pinning[row] != PAGEABLE),
        )
    else:
        spec.kind = "memset" if kind == Kind.MEMSET else "d2d"
    return spec
