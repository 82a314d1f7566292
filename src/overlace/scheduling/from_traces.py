"""Describes a recorded program's device work as a workload."""

from collections import Counter, defaultdict

import numpy as np

from overlace.costs.kernels.metric_table import WORKLOAD_METRICS
from overlace.hardware.catalog import name_in_a_workload
from overlace.lifting.latencies import usual_latencies
from overlace.program.costing.counted import launches_of
from overlace.program.edits.restructuring import in_one_order
from overlace.program.model import Program
from overlace.program.tables import PAGEABLE, Edges
from overlace.program.timeline import Timeline
from overlace.trace.arrays import NONE, Flags, at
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


def as_workload(timeline: Timeline, among: Flags, needs: Edges) -> Workload:
    """Each operation is issued when the timeline's host issued it."""
    program = timeline.program
    ops, counters = program.ops, counters_by_op(program)
    rows = np.flatnonzero(among)
    repeats, names = Counter[str](), {}
    for row in rows[np.argsort(in_one_order(program)[rows])].tolist():
        name = program.op_names[ops.name[row]] or "unnamed"
        repeats[name] += 1
        names[row] = name if repeats[name] == 1 else f"{name}#{repeats[name]}"
    after = defaultdict(list)
    for before, row in zip(needs.before.tolist(), needs.after.tolist(), strict=True):
        after[row].append(names[before])
    issue_ns = at(timeline.call_submit_ns, ops.call, 0) + program.latencies.launch_ns[0]
    issue_ns = np.minimum(issue_ns, timeline.op_start_ns) - timeline.op_start_ns[rows].min()
    specs = [_workload_op(program, k, name, after[k], counters[k]) for k, name in names.items()]
    # A workload's host waits for its pageable copies anew, so the recorded waits are taken out.
    end_ns = timeline.op_end_ns - timeline.op_start_ns[rows].min()
    end_ns += usual_latencies(program.gpus[0].device).launch_ns[0]
    waited_ns = earliest_ns = 0
    for spec, row in zip(specs, names, strict=True):
        due_ns = max(int(issue_ns[row]) - waited_ns, earliest_ns)
        spec.issue_us = due_ns / US
        if spec.pinned is False:
            waited_ns, earliest_ns = max(int(end_ns[row]) - due_ns, waited_ns), due_ns
    return Workload(device=name_in_a_workload(program.gpus[0].device), ops=specs)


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
