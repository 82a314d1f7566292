"""What `kernel` says about the gaps in its inputs."""

import math
import shlex
from collections.abc import Iterator

import numpy as np
import polars as pl

from overlace.costs.kernels.block_size import may_tie_its_block
from overlace.costs.kernels.counts import Launches
from overlace.costs.kernels.metric_names import missing_counts
from overlace.costs.kernels.metric_table import ncu_request
from overlace.costs.kernels.rates import missing_figures
from overlace.costs.power import is_power_fitted
from overlace.hardware.device import Device
from overlace.hardware.unknown import HOW_TO_DESCRIBE
from overlace.kernel_tuning.inputs import KernelInputs
from overlace.trace.arrays import Flags
from overlace.units import counted

_LAUNCH_METRICS = (
    "gpu__time_duration.sum",
    "launch__registers_per_thread",
    "launch__shared_mem_per_block_static",
    "launch__shared_mem_per_block_dynamic",
)


def _predates_volta(device: Device) -> bool:
    """Such a GPU has no tensor cores, and Nsight Compute cannot profile it."""
    return device.compute_capability is not None and device.compute_capability < (7, 0)


def missing_from(inputs: KernelInputs) -> list[str]:
    missing = [] if inputs.kind == "source" else missing_counts(inputs.launches)
    return [c for c in missing if not (c.startswith("tensor") and _predates_volta(inputs.device))]


def ncu_command() -> str:
    metrics = shlex.quote(",".join((*ncu_request(), *_LAUNCH_METRICS)))
    return f"ncu --metrics {metrics} --csv --page raw --log-file counts.csv ./program"


def notes_on(
    inputs: KernelInputs, kernels: pl.DataFrame, missing: list[str], *, is_changed: bool
) -> Iterator[str]:
    is_timed = kernels["predicted_ns"].is_not_null() | (kernels["blocks_per_sm"] == 0).fill_null(
        False
    )
    yield from inputs.device.caveats
    if inputs.kind != "source":
        yield from _missing_counts(inputs, kernels, missing)
        yield from _missing_shapes(inputs, ~_is_unmeasured(kernels).to_numpy())
    if missing and _predates_volta(inputs.device) and not inputs.is_other_device:
        yield f"On {inputs.device.name} itself, count with nvprof --csv --metrics all instead."
    if inputs.measured_on:
        yield f"The counts and measured times come from another GPU: {inputs.measured_on.name}."
    is_wanted = inputs.launches.has_counts
    if is_changed:
        is_wanted = is_wanted | np.isfinite(inputs.measured_ns)
    if (is_wanted & ~is_timed.to_numpy()).any():
        unknown = inputs.measured_on if missing_figures(inputs.setting[0]) else None
        unknown = unknown or inputs.device
        lacking = ", ".join(missing_figures(unknown, ("fp16", "fp64")))
        how = f"{HOW_TO_DESCRIBE} Then give --device gpu.toml."
        if unknown is not inputs.device:
            how = "Nsight Compute's raw page holds them: export it with --page raw."
        yield (
            f"A kernel gets no time where it needs unknown figures of {unknown.name}: "
            f"{lacking}. {how}"
        )
    if (kernels["power_w"].is_not_null() & ~kernels["is_partial"]).any() and not is_power_fitted(
        inputs.device
    ):
        yield "The power is a rough figure: its constants were not measured on this GPU."


def _missing_counts(
    inputs: KernelInputs, kernels: pl.DataFrame, missing: list[str]
) -> Iterator[str]:
    untimed = kernels["predicted_ns"].null_count()
    if inputs.kind == "timeline":
        yield (
            "A timeline has no counts, so it shows no limiter. `overlace analyze` shows where its "
            "time went, and `overlace predict` times another GPU better. For CUDA, collect counts "
            "with `overlace record --counters model`."
        )
    elif inputs.kind == "counters" and (failed := _is_unmeasured(kernels)).any():
        yield (
            f"Nothing was measured of {counted(int(failed.sum()), 'launch', 'launches')}. If the "
            "profiler reported an error, fix that first. Then profile with ncu --set full."
        )
    elif untimed == kernels.height and not inputs.launches.has_counts.any():
        yield (
            "No time is predicted, since all counts are missing, such as those of instructions and "
            "DRAM bytes. Collect the counts with ncu --metrics."
        )
    elif missing and kernels["measured_bound"].has_nulls():
        if inputs.kind == "counters" and not kernels["measured_ns"].has_nulls():
            yield "The file lacks the throughputs that name a limiter. Profile with ncu --set full."
            return
        listed = ", ".join(count.replace("_", " ") for count in missing)
        floor = " The real time can be far longer." if kernels["is_partial"].any() else ""
        yield f"Missing counts: {listed}.{floor} Collect them with ncu --metrics."


def _is_unmeasured(kernels: pl.DataFrame) -> pl.Series:
    """A launch that failed under the profiler is listed without even a block size."""
    known = pl.col("measured_ns", "counted_ns", "measured_bound", "threads_per_block")
    return kernels.select(pl.all_horizontal(known.is_null())).to_series()


def _missing_shapes(inputs: KernelInputs, is_known: Flags) -> Iterator[str]:
    launches = inputs.launches
    lacking = {"--grid": launches.blocks == 0, "--block": launches.threads_per_block == 0}
    if flags := [flag for flag, rows in lacking.items() if (rows & is_known).any()]:
        yield (
            "Where the launch shape is missing, a kernel is assumed to fill the GPU. Give "
            f"{' and '.join(flags)} for its occupancy and waves."
        )
    if np.any(inputs.rows["registers"].fill_null(0).eq(0).to_numpy() & ~lacking["--block"]):
        yield "The file gives no registers, so occupancy is unknown. The model assumes no limit."


def block_notes(given: Launches, block: tuple[int, int, int] | None) -> Iterator[str]:
    if block and (given.threads_per_block != (threads := math.prod(block))).any():
        yield (
            f"With {threads:,} threads a block, the threads, their registers and their counts are "
            "assumed to stay, and a block's shared memory to grow with its size."
        )
    if block and may_tie_its_block(given).any():
        yield (
            "Where a block's threads share memory or barriers, the code may tie its shape, and "
            "give wrong answers with another."
        )
