"""The row of each launch in the result of `kernel`. Null is unknown."""

import math

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from overlace.costs.kernels.clocks import Clocks
from overlace.costs.kernels.demands import RESOURCES
from overlace.costs.kernels.model import BOUNDS, predict_kernels
from overlace.costs.kernels.scaling import Rescaled
from overlace.costs.power import kernel_power_w
from overlace.costs.ptx.counts import SourceOptions
from overlace.hardware.occupancy import Limiter
from overlace.kernel_tuning.block_advice import block_advice
from overlace.kernel_tuning.inputs import KernelInputs
from overlace.kernel_tuning.what_if import agreement, moved_times, throughputs_of, with_block
from overlace.trace.arrays import Flags


def kernel_table(
    inputs: KernelInputs,
    measured: pl.DataFrame,
    options: SourceOptions,
    clocks: Clocks | None,
    *,
    is_changed: bool,
) -> pl.DataFrame:
    """`measured` is the profiler's diagnosis, and `is_changed` says that this is a what-if."""
    device, rows, given, measured_ns = (
        inputs.device,
        inputs.rows,
        inputs.launches,
        inputs.measured_ns,
    )
    block = None if inputs.kind == "source" else options.block
    launches = given.with_block_size(math.prod(block)) if block else given
    model = predict_kernels(device, launches, clocks)
    unblocked = predict_kernels(device, given, clocks) if block else model
    as_measured = predict_kernels(inputs.setting[0], given, inputs.clocks) if is_changed else model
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

    down, up = inputs.doubt
    counted = Rescaled(unblocked.time_ns, unblocked.low_ns / down, unblocked.high_ns * up)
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
        measured,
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
    bound = _bound(
        _labels(BOUNDS, model.bound, is_trusted),
        _labels(BOUNDS, as_measured.bound, is_counted) if is_changed else None,
        measured["measured_bound"],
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
        "measured_clock_mhz": rows["clock_mhz"],
        "model_agrees": _ints(agrees.astype(np.int64), is_compared).cast(pl.Boolean),
        "bound": bound,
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
        "power_w": _floats(
            kernel_power_w(device, launches, time_ns, clocks, is_looped=True), is_trusted
        ),
    }
    return pl.DataFrame(columns).hstack(measured)


def _bound(modelled: pl.Series, unchanged: pl.Series | None, measured: pl.Series) -> pl.Series:
    """A measured limiter comes first. The model names the next one only if it knew that one."""
    if unchanged is None:
        named = measured.set(~measured.is_in(BOUNDS).fill_null(False), None)
        return modelled.zip_with(measured.is_null(), named)
    return modelled.set((unchanged != measured).fill_null(False), None)


def _floats(values: ArrayLike, is_known: Flags) -> pl.Series:
    known = np.where(is_known & np.isfinite(values), values, np.nan)
    return pl.Series(known, nan_to_null=True)


def _ints(values: ArrayLike, is_known: Flags) -> pl.Series:
    return _floats(np.minimum(np.round(np.asarray(values)), 2.0**62), is_known).cast(pl.Int64)


def _labels(words: tuple[str, ...], indices: ArrayLike, is_known: Flags) -> pl.Series:
    by_index = dict(enumerate(words))
    return _ints(indices, is_known).replace_strict(by_index, default=None, return_dtype=pl.String)
