"""Builds the result of `kernel`."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from overlace.costs.kernels.clocks import Clocks, clocks_mhz, parse_clocks
from overlace.costs.kernels.demands import RESOURCES
from overlace.costs.kernels.launch_checks import contradictions, refusal
from overlace.costs.kernels.rates import rates_at
from overlace.costs.ptx.counts import SourceOptions
from overlace.errors import OverlaceError
from overlace.hardware.device import Device
from overlace.kernel_tuning.inputs import KernelInputs
from overlace.kernel_tuning.measured import measured_columns
from overlace.kernel_tuning.notes import block_notes, missing_from, ncu_command, notes_on
from overlace.kernel_tuning.result import KernelReport
from overlace.kernel_tuning.table import kernel_table
from overlace.units import SECOND
from overlace.workloads.collectives import collective_costs, collective_notes
from overlace.workloads.file import WorkloadOp
from overlace.workloads.shapes import modelled


def kernel_report(
    inputs: KernelInputs, options: SourceOptions, clock: str | float | Sequence[float] | None
) -> KernelReport:
    device, given, names = inputs.device, inputs.launches, inputs.rows["name"].to_list()
    parts = inputs.by_clocks()
    clocks = _clocks(parts[0][1], clock)
    rates, (core_mhz, memory_mhz) = rates_at(device, clocks), clocks_mhz(device, clocks)
    # Source is counted with the block that was asked for.
    block = None if inputs.kind == "source" else options.block
    launches = given.with_block_size(math.prod(block)) if block else given
    changes = {
        "block": block and "x".join(map(str, block)).removesuffix("x1").removesuffix("x1"),
        "clock": clock is not None and clocks,
        "device": inputs.is_other_device and device.name,
    }
    what_if = ", ".join(f"{name} {value}" for name, value in changes.items() if value) or None
    measured = measured_columns(inputs.counters, len(names))
    tables = [
        kernel_table(
            part, measured.filter(rows), options, _clocks(part, clock), is_changed=bool(what_if)
        )
        for rows, part in parts
    ]
    kernels = pl.concat(tables)[
        np.concatenate([np.flatnonzero(rows) for rows, _ in parts]).argsort()
    ]
    notes = [*contradictions(given, names), *inputs.notes, *block_notes(given, block)]
    if refused := refusal(device, launches, names):
        has_run = inputs.kind in ("timeline", "counters")
        if has_run and not block and not inputs.is_other_device:
            notes.append(f"{refused} It ran, so the file's figures are in doubt.")
        elif has_run and (kernels["blocks_per_sm"] > 0).any():
            notes.append(f"{refused} A kernel that cannot be launched gets no time.")
        else:
            raise OverlaceError(f"{inputs.source}: {refused}")
    counted = inputs.without_shaped()
    missing = missing_from(counted) if counted.rows.height else []
    if counted.rows.height:
        notes += notes_on(
            counted, kernels.remove(_is_shaped(inputs)), missing, is_changed=bool(what_if)
        )
    else:
        notes += device.caveats
    try:
        if shaped := {row: op for row, op in inputs.shaped.items() if op.has_shapes}:
            kernels = _with_shaped(kernels, shaped, device, clocks)
        if exchanged := {row: op for row, op in inputs.shaped.items() if op.collective}:
            kernels = _with_collectives(kernels, exchanged, device)
            notes += collective_notes(list(exchanged.values()), device)
    except OverlaceError as error:
        raise OverlaceError(f"{inputs.source}: {error}") from None
    return KernelReport(
        source=inputs.source,
        origin=inputs.origin,
        device=device.name,
        what_if=what_if,
        clock_mhz=_known(core_mhz),
        memory_clock_mhz=_known(memory_mhz),
        peak_bytes_per_s=_known(rates.peak_bytes_per_ns * SECOND),
        peak_flops={
            p: _known(rates.peak_flops_per_ns(p) * SECOND) for p in ("fp16", "fp32", "fp64")
        },
        kernels=kernels,
        missing_counts=missing,
        ncu_command=ncu_command() if missing else None,
        notes=notes,
    )


def _is_shaped(inputs: KernelInputs) -> pl.Expr:
    return pl.int_range(pl.len()).is_in(list(inputs.shaped))


def _with_shaped(
    kernels: pl.DataFrame, shaped: dict[int, WorkloadOp], device: Device, clocks: Clocks | None
) -> pl.DataFrame:
    """The operator model times the operations that state their shapes."""
    model = modelled(list(shaped.values()), device, clocks)
    flops, size = np.array([(work.flops, work.bytes) for work in model.works]).T
    pipes = [w.precision if w.precision in RESOURCES else "tensor" for w in model.works]
    columns = {
        "predicted_ns": model.time_ns.round(),
        "baseline_ns": model.time_ns.round(),
        "low_ns": model.low_ns.round(),
        "high_ns": model.high_ns.round(),
        "roofline_ns": model.roofline_ns.round(),
        "bound": np.where(model.is_compute_bound, pipes, "dram"),
        "flops": flops,
        "dram_bytes": size,
        "flops_per_byte": flops / size,
    }
    return _scattered(kernels, list(shaped), columns)


def _with_collectives(
    kernels: pl.DataFrame, exchanged: dict[int, WorkloadOp], device: Device
) -> pl.DataFrame:
    cost = collective_costs(list(exchanged.values()), device)
    columns = {
        "predicted_ns": cost.time_ns.round(),
        "baseline_ns": cost.time_ns.round(),
        "low_ns": (cost.time_ns / cost.doubt).round(),
        "high_ns": (cost.time_ns * cost.doubt).round(),
        "bound": np.where(cost.transfer_ns > cost.latency_ns, "link", "link_latency"),
    }
    return _scattered(kernels, list(exchanged), columns)


def _scattered(
    kernels: pl.DataFrame, rows: list[int], columns: Mapping[str, np.ndarray]
) -> pl.DataFrame:
    columns = {**columns, "basis": np.full(len(rows), "shapes")}
    return kernels.with_columns(
        kernels[name].scatter(rows, pl.Series(values).cast(kernels[name].dtype))
        for name, values in columns.items()
    )


def _clocks(inputs: KernelInputs, clock: str | float | Sequence[float] | None) -> Clocks | None:
    """On the source's own GPU, a clock that is not given stays as it was."""
    own = None if inputs.is_other_device else inputs.clocks
    if clock is None:
        return own
    asked = parse_clocks(
        ":".join(map(str, clock)) if isinstance(clock, list | tuple) else str(clock)
    )
    return Clocks(asked.core_mhz, asked.memory_mhz or (own.memory_mhz if own else None))


def _known(value: float) -> float | None:
    return None if np.isnan(value) else value
