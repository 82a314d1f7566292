"""Splits each GPU's time into compute, copies, communication and idle time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from overlace.analysis.energy import energy_until_j
from overlace.analysis.paging import working_and_waiting
from overlace.analysis.periods import BARELY_USED
from overlace.analysis.study import Study
from overlace.program.scope import STEP, Scope, in_both_scopes
from overlace.program.tables import Operations
from overlace.program.timeline import Timeline
from overlace.trace.arrays import Flags, one_of
from overlace.trace.intervals import Intervals
from overlace.trace.ranks.merging import PROCESSES_APART
from overlace.trace.tables import COPY_KINDS, Kind

_PARTS = (
    "compute",
    "copy",
    "copy_hidden",
    "copy_beside_communication",
    "communication",
    "communication_hidden",
    "idle",
)
DEVICES = pl.Schema(
    {
        "rank": pl.Int64(),
        "index": pl.Int64(),
        "process": pl.Int64(),  # The one that launched most of its work.
        "name": pl.String(),
        "span_ns": pl.Int64(),
        "busy_ns": pl.Int64(),
        "kernel_count": pl.Int64(),
        "kernel_sum_ns": pl.Int64(),
        "copy_count": pl.Int64(),
        "bound": pl.String(),
        "energy_j": pl.Float64(),
    }
    | {f"{column}_ns": pl.Int64() for column in in_both_scopes(*_PARTS)}
)


def kinds_of_work(ops: Operations) -> dict[str, Flags]:
    """Memsets count as copies here, and graphs that were recorded whole as compute."""
    computes = one_of(ops.kind, (Kind.KERNEL, Kind.GRAPH))
    return {
        "compute": computes & ~ops.is_collective,
        "copy": ~computes & ~ops.is_collective,
        "communication": ops.is_collective,
    }


def work_by_kind(timeline: Timeline, among: Flags, pages: Intervals) -> dict[str, Intervals]:
    """When each kind of work ran. Transfers of pages, and a kernel's wait for them, are copies."""
    kinds = kinds_of_work(timeline.program.ops)
    parts = {name: timeline.busy(among & rows) for name, rows in kinds.items()}
    if len(timeline.program.migrations):
        working, waiting = working_and_waiting(timeline, among & kinds["compute"])
        parts["copy"] |= waiting | (pages - parts["compute"])
        parts["compute"] = working
    return parts


def device_table(study: Study) -> pl.DataFrame:
    rows = [_device_row(study, gpu) for gpu in range(len(study.program.gpus))]
    return pl.DataFrame([row for row in rows if row], schema=DEVICES)


def _device_row(study: Study, gpu: int) -> dict[str, Any] | None:
    timeline, program = study.timeline, study.program
    ops, placed = program.ops, program.gpus[gpu]
    on_gpu = program.op_gpu == gpu
    chosen = on_gpu & study.is_chosen & ~ops.is_removed
    if not chosen.any():
        return None
    pages = timeline.page_transfers(gpu)
    first_ns = int(pages.starts.min(initial=timeline.op_start_ns[chosen].min()))
    last_ns = int(pages.ends.max(initial=timeline.op_end_ns[chosen].max()))
    kernels = chosen & ops.is_kernel
    processes, counts = np.unique(program.op_process[chosen], return_counts=True)
    used_j = energy_until_j(study, gpu, np.array([first_ns, last_ns]))
    row: dict[str, Any] = {
        "rank": placed.rank,
        "index": placed.index,
        "process": int(processes[counts.argmax()]) % PROCESSES_APART,
        "name": study.trace.device_info(placed.rank, placed.index).name or "unknown GPU",
        "span_ns": last_ns - first_ns,
        "kernel_count": int(kernels.sum()),
        "kernel_sum_ns": int((timeline.op_end_ns - timeline.op_start_ns)[kernels].sum()),
        "copy_count": int((chosen & one_of(ops.kind, COPY_KINDS)).sum()),
        "energy_j": None if used_j is None else float(used_j[1] - used_j[0]),
    }
    for scope, period in study.periods.items():
        windows, count = period.gpu_windows(gpu)
        if count:
            parts_ns = _parts_ns(timeline, on_gpu & period.fills_gpu, pages, windows)
            row |= {scope.column(part): round(ns / count) for part, ns in parts_ns.items()}
            # The step comes last, so it decides the bound of any GPU that has one.
            exposed_ns = exposed_parts(row, scope)
            largest = max(exposed_ns, key=exposed_ns.__getitem__)
            row["bound"] = "host" if largest == "idle" else largest
    return row | {"busy_ns": row["span_ns"] - row["idle_ns"]}


def _parts_ns(
    timeline: Timeline, among: Flags, pages: Intervals, windows: Intervals
) -> dict[str, int]:
    parts = work_by_kind(timeline, among, pages).values()
    compute, copy, communication = (part & windows for part in parts)
    return {
        "compute_ns": compute.total,
        "copy_ns": copy.total,
        "copy_hidden_ns": (copy & compute).total,
        "copy_beside_communication_ns": ((copy & communication) - compute).total,
        "communication_ns": communication.total,
        "communication_hidden_ns": (communication & compute).total,
        "idle_ns": (windows - (compute | copy | communication)).total,
    }


def exposed_parts(device: Mapping[str, Any], scope: Scope) -> dict[str, Any]:
    """The parts of a GPU's time that nothing hides. They add up to the whole."""
    time_ns = {part: device[scope.column(f"{part}_ns")] for part in _PARTS}
    return {
        "compute": time_ns["compute"],
        "copy": time_ns["copy"] - time_ns["copy_hidden"] - time_ns["copy_beside_communication"],
        "communication": time_ns["communication"] - time_ns["communication_hidden"],
        "idle": time_ns["idle"],
    }


def busiest_device(devices: pl.DataFrame, scope: Scope) -> dict[str, Any]:
    """The GPU that a verdict is about."""
    timed = devices.drop_nulls(scope.column("idle_ns"))
    return timed.sort("busy_ns", maintain_order=True).row(-1, named=True)


def used_devices(devices: pl.DataFrame) -> pl.DataFrame:
    return devices.filter(pl.col("busy_ns") >= BARELY_USED * pl.col("busy_ns").max())


def gpus_summed(devices: pl.DataFrame, scope: Scope) -> float:
    """Over how many GPUs the tables add up. A step's figures are those of one process."""
    used = used_devices(devices)
    processes = used.n_unique(["rank", "process"]) if scope == STEP else 1
    return max(used.height, 1) / max(processes, 1)
