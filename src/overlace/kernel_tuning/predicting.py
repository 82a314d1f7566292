"""Runs the kernel model, and builds the result of `kernel`. In its table, null is unknown."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from overlace.costs.kernels.clocks import Clocks, clocks_mhz, parse_clocks
from overlace.costs.kernels.counts import Launches
from overlace.costs.kernels.demands import RESOURCES
from overlace.costs.kernels.launch_checks import contradictions, refusal
from overlace.costs.kernels.model import BOUNDS, predict_kernels
from overlace.costs.kernels.rates import rates_at
from overlace.costs.kernels.scaling import Rescaled
from overlace.costs.power import kernel_power_w
from overlace.costs.ptx.counts import SourceOptions
from overlace.errors import OverlaceError
from overlace.hardware.device import Device
from overlace.hardware.occupancy import Limiter
from overlace.kernel_tuning.block_advice import block_advice
from overlace.kernel_tuning.inputs import KernelInputs
from overlace.kernel_tuning.measured import measured_columns
from overlace.kernel_tuning.notes import block_notes, missing_from, ncu_command, notes_on
from overlace.kernel_tuning.result import KernelReport
from overlace.kernel_tuning.what_if import agreement, moved_times, throughputs_of, with_block
from overlace.trace.arrays import Flags
from overlace.units import SECOND
from overlace.workloads.collectives import collective_costs, collective_notes
from overlace.workloads.file import WorkloadOp
from overlace.workloads.shapes import modelled


def kernel_report(
    inputs: KernelInputs, options: SourceOptions, clock: str | float | Sequence[float] | None
) -> KernelReport:
    device, given, names = inputs.device, inputs.launches, inputs.rows["name"].to_list()
    clocks = _clocks(inputs, clock)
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
    kernels = _kernel_table(inputs, options, launches, clocks, is_changed=what_if is not None)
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
        notes += notes_on(counted, kernels.remove(_is_shaped(inputs)), missing, clocks)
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


def _kernel_table(
    inputs: KernelInputs,
    options: SourceOptions,
    launches: Launches,
    clocks: Clocks | None,
    *,
    is_changed: bool,
) -> pl.DataFrame:
    """`launches` are those of `inputs`, with the block that was asked for."""
    device, rows, given, measured_ns = (
        inputs.device,
        inputs.rows,
        inputs.launches,
        inputs.measured_ns,
    )
    block = None if inputs.kind == "source" else options.block
    model = predict_kernels(device, launches, clocks)
    unblocked = predict_kernels(device, given, clocks) if block else model
    as_measured = predict_kernels(inputs.setting[0], given, inputs.clocks) if is_changed else model
    measured = measured_columns(inputs.counters, rows.height)
    is_report = inputs.kind == "counters"
    has_block = launches.threads_per_block > 0
    has_shape = has_block & (launches.blocks > 0)
    # What an SM of an unknown architecture can hold is only a guess.
    has_fit = has_block & (not is_report or bool(device.architecture or device.compute_capability))
    can_launch = (model.blocks_per_sm > 0) | ~has_block | (not is_changed)
    is_counted = np.isfinite(model.time_ns) & can_launch
    has_instructions = ~np.isnan(launches.warp_instructions) | (
        ~np.isnan(launches.instructions_per_warp) & has_shape
    )
    is_whole = has_instructions & ~np.isnan(launches.dram_bytes)
    is_compared = np.isfinite(as_measured.time_ns + measured_ns) & is_report
    agrees = agreement(as_measured, measured_ns, measured)
    is_trusted = is_counted & (agrees | ~is_compared)

    counted = Rescaled(unblocked.time_ns, unblocked.low_ns, unblocked.high_ns)
    counted = with_block(counted, inputs, block, clocks)
    moved, busiest = moved_times(
        inputs, clocks, throughputs_of(measured), (agrees | ~is_compared) & is_whole
    )
    scaled = with_block(moved, inputs, block, clocks, busiest)
    is_measured = np.isfinite(scaled.likely_ns) & can_launch
    is_scaled = is_measured & (is_changed | (~is_counted & is_report))
    is_timed = is_scaled | is_counted
    time_ns, low_ns, high_ns = np.where(is_scaled, scaled, counted)
    # Advice starts from the measured time, as --block does.
    given_ns = np.where(is_counted & is_whole, unblocked.time_ns, np.nan)
    advice = block_advice(
        inputs,
        options,
        clocks,
        given_ns=np.where(
            is_measured & has_fit & (is_report | is_counted), moved.likely_ns, given_ns
        ),
        present_ns=np.where(is_measured, scaled.likely_ns, time_ns),
        busiest_share=np.where(is_measured, busiest, np.nan),
    )
    shares = dict(
        zip((*RESOURCES, "latency"), (*model.utilisation.T, model.latency_share), strict=True)
    )
    # The roof is a floor on the time, so a shorter measured time disproves it.
    is_under_roof = is_counted & ~(model.roofline_ns > scaled.likely_ns)
    columns = {
        "name": rows["name"],
        "count": rows["launch_count"],
        "basis": _labels(("counts", "measured"), is_scaled.astype(np.int64), is_timed),
        "predicted_ns": _ints(time_ns, is_timed),
        "low_ns": _ints(low_ns, is_timed),
        "high_ns": _ints(high_ns, is_timed),
        "is_partial": is_counted & ~is_whole & ~is_scaled,
        "baseline_ns": _ints(np.where(is_scaled, measured_ns, unblocked.time_ns), is_timed),
        "counted_ns": _ints(counted.likely_ns, is_counted),
        "measured_ns": rows["duration_ns"],
        "model_agrees": _ints(agrees.astype(np.int64), is_compared).cast(pl.Boolean),
        "bound": _bound(_labels(BOUNDS, model.bound, is_trusted), measured, is_changed),
        "shares": pl.DataFrame({k: _floats(v, is_trusted) for k, v in shares.items()}).to_struct(),
        "blocks": _ints(launches.blocks, launches.blocks > 0),
        "threads_per_block": _ints(launches.threads_per_block, has_block),
        "registers": rows["registers"],
        "shared_bytes": _ints(launches.shared_bytes, rows["shared_bytes"].is_not_null().to_numpy()),
        "occupancy": _floats(model.occupancy, has_fit),
        "blocks_per_sm": _ints(model.blocks_per_sm, has_fit),
        "occupancy_limit": _labels(
            tuple(limiter.name.lower() for limiter in Limiter), model.occupancy_limiter, has_fit
        ),
        "waves": _floats(model.waves, has_shape & has_fit),
        "tail_share": _floats(model.tail_share, has_shape & is_trusted),
        "flops": _floats(model.flops, is_counted),
        "dram_bytes": _floats(launches.dram_bytes, is_counted),
        "flops_per_byte": _floats(model.flops_per_byte, launches.dram_bytes > 0),
        "roofline_ns": _ints(model.roofline_ns, is_under_roof),
        **advice,
        "power_w": _floats(kernel_power_w(device, launches, time_ns, clocks), is_trusted),
    }
    has_shares = pl.lit(pl.Series(is_trusted))
    return pl.DataFrame(columns).with_columns(pl.when(has_shares).then("shares")).hstack(measured)


def _bound(modelled: pl.Series, measured: pl.DataFrame, is_changed: bool) -> pl.Series:
    """As the kernel ran, its limiter is the one that was measured, where the file names a unit."""
    named = measured["measured_bound"]
    if is_changed:
        return modelled
    return named.zip_with(
        named.is_in(BOUNDS).fill_null(False), modelled.set(named.is_not_null(), None)
    )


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
