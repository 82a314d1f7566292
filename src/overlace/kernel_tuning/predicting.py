"""Runs the kernel model, and builds the result of `kernel`. In its table, null is unknown."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from overlace.costs.kernels.block_size import advise_block_size
from overlace.costs.kernels.clocks import Clocks, clocks_mhz, parse_clocks
from overlace.costs.kernels.counts import Launches
from overlace.costs.kernels.demands import RESOURCES
from overlace.costs.kernels.launch_checks import contradictions, refusal
from overlace.costs.kernels.model import BOUNDS, predict_kernels
from overlace.costs.kernels.rates import rates_at
from overlace.costs.power import kernel_power_w
from overlace.costs.ptx.counts import SourceOptions
from overlace.errors import OverlaceError
from overlace.hardware.device import Device
from overlace.hardware.occupancy import Limiter
from overlace.kernel_tuning.inputs import KernelInputs
from overlace.kernel_tuning.notes import missing_from, ncu_command, notes_on
from overlace.kernel_tuning.result import KernelReport
from overlace.trace.arrays import Flags
from overlace.units import SECOND
from overlace.workloads.collectives import collective_costs, collective_notes
from overlace.workloads.file import WorkloadOp
from overlace.workloads.shapes import modelled


def kernel_report(
    inputs: KernelInputs, options: SourceOptions, clock: str | float | Sequence[float] | None
) -> KernelReport:
    device, given, names = inputs.device, inputs.launches, inputs.rows["name"].to_list()
    clocks = _clocks(clock) or (None if inputs.is_other_device else inputs.clocks)
    rates, (core_mhz, memory_mhz) = rates_at(device, clocks), clocks_mhz(device, clocks)
    launches, notes = given, [*contradictions(given, names), *inputs.notes]
    threads = math.prod(options.block) if options.block and inputs.kind != "source" else 0
    if threads and (given.threads_per_block != threads).any():
        launches = given.with_block_size(threads)
        notes.append(
            f"With {threads:,} threads a block, the threads, their registers and their counts are "
            "assumed to stay, and a block's shared memory to grow with its size."
        )
    if refused := refusal(device, launches, names):
        if inputs.kind != "timeline" or launches is not given or inputs.is_other_device:
            raise OverlaceError(f"{inputs.source}: {refused}")
        notes.append(f"{refused} It ran, so the trace's figures are in doubt.")
    kernels = _kernel_table(inputs.rows, device, launches, given, clocks)
    counted = inputs.without_shaped()
    missing = missing_from(counted) if counted.rows.height else []
    if counted.rows.height:
        notes += notes_on(counted, kernels.remove(_is_shaped(inputs)), missing, core_mhz)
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
    return kernels.with_columns(
        kernels[name].scatter(rows, pl.Series(values).cast(kernels[name].dtype))
        for name, values in columns.items()
    )


def _clocks(clock: str | float | Sequence[float] | None) -> Clocks | None:
    if isinstance(clock, list | tuple):
        clock = ":".join(map(str, clock))
    return None if clock is None else parse_clocks(str(clock))


def _kernel_table(
    rows: pl.DataFrame, device: Device, launches: Launches, given: Launches, clocks: Clocks | None
) -> pl.DataFrame:
    """`given` are the launches before their block size was changed."""
    model = predict_kernels(device, launches, clocks)
    advice = advise_block_size(device, launches, clocks)
    baseline = model if launches is given else predict_kernels(device, given, clocks)
    is_timed = launches.has_counts & np.isfinite(model.time_ns)
    has_block = launches.threads_per_block > 0
    has_shape = has_block & (launches.blocks > 0)
    has_instructions = ~np.isnan(launches.warp_instructions) | (
        ~np.isnan(launches.instructions_per_warp) & has_shape
    )
    is_partial = is_timed & (~has_instructions | np.isnan(launches.dram_bytes))
    is_advised = advice.is_advised & is_timed & has_block & ~is_partial
    shares = dict(
        zip((*RESOURCES, "latency"), (*model.utilisation.T, model.latency_share), strict=True)
    )
    columns = {
        "name": rows["name"],
        "count": rows["launch_count"],
        "predicted_ns": _ints(model.time_ns, is_timed),
        "low_ns": _ints(model.low_ns, is_timed),
        "high_ns": _ints(model.high_ns, is_timed),
        "is_partial": is_partial,
        "baseline_ns": _ints(baseline.time_ns, is_timed),
        "measured_ns": rows["duration_ns"],
        "bound": _labels(BOUNDS, model.bound, is_timed),
        "shares": pl.DataFrame({k: _floats(v, is_timed) for k, v in shares.items()}).to_struct(),
        "blocks": _ints(launches.blocks, launches.blocks > 0),
        "threads_per_block": _ints(launches.threads_per_block, has_block),
        "registers": rows["registers"],
        "shared_bytes": _ints(launches.shared_bytes, rows["shared_bytes"].is_not_null().to_numpy()),
        "occupancy": _floats(model.occupancy, has_block),
        "blocks_per_sm": _ints(model.blocks_per_sm, has_block),
        "occupancy_limit": _labels(
            tuple(limiter.name.lower() for limiter in Limiter), model.occupancy_limiter, has_block
        ),
        "waves": _floats(model.waves, has_shape),
        "tail_share": _floats(model.tail_share, has_shape & is_timed),
        "flops": _floats(model.flops, is_timed),
        "dram_bytes": _floats(launches.dram_bytes, is_timed),
        "flops_per_byte": _floats(model.flops_per_byte, launches.dram_bytes > 0),
        "roofline_ns": _ints(model.roofline_ns, is_timed),
        "best_block": _ints(
            np.where(is_advised, advice.threads_per_block, launches.threads_per_block), has_block
        ),
        "best_block_x": _ints(advice.block_x, is_advised),
        "best_block_y": _ints(advice.block_y, is_advised),
        "best_block_ns": _ints(model.time_ns * advice.time_ratio, is_advised),
        "power_w": _floats(kernel_power_w(device, launches, model.time_ns, clocks), is_timed),
    }
    return pl.DataFrame(columns)


def _known(value: float) -> float | None:
    return None if np.isnan(value) else value


def _floats(values: ArrayLike, is_known: Flags) -> pl.Series:
    known = np.where(is_known & np.isfinite(values), values, np.nan)
    return pl.Series(known, nan_to_null=True)


def _ints(values: ArrayLike, is_known: Flags) -> pl.Series:
    return _floats(np.minimum(np.round(np.asarray(values)), 2.0**62), is_known).cast(pl.Int64)


def _labels(words: tuple[str, ...], indices: ArrayLike, is_known: Flags) -> pl.Series:
    by_index = dict(enumerate(words))
    return _ints(indices, is_known).replace_strict(by_index, default=None, return_dtype=pl.String)
