"""Device time by kernel."""

import numpy as np
import polars as pl

from overlace.analysis.categories import CATEGORY_NAMES
from overlace.analysis.study import Study
from overlace.program.costing.launch_shapes import sm_counts
from overlace.trace.arrays import Flags, Ints, flags_at, ints, max_by, sum_by
from overlace.trace.frameworks.kernel_labels import readable_label
from overlace.trace.frameworks.names import wrapped_function

KERNELS = pl.Schema(
    dict.fromkeys(("name", "label", "category"), pl.String())
    | dict.fromkeys(("count", "sum_ns", "critical_ns", "step_ns", "step_spread_ns"), pl.Int64())
    | {"step_count": pl.Float64(), "waiting_ns": pl.Int64(), "is_communication": pl.Boolean()}
    | dict.fromkeys(("page_wait_ns", "blocks", "threads_per_block"), pl.Int64())
    | {"sm_share": pl.Float64(), "grid": pl.String(), "block": pl.String()}
)
# What holds for most of a kernel's time, and does not add up.
USUAL = ("category", "blocks", "threads_per_block", "sm_share", "grid", "block")


def kernel_table(study: Study, is_critical: Flags) -> pl.DataFrame:
    """A row for each kernel. Wrappers around the same user function share a row, named for it."""
    timeline, ops, names = study.timeline, study.program.ops, study.program.op_names
    rows = np.flatnonzero(ops.is_kernel & study.is_chosen)
    numbers = np.flatnonzero(flags_at(ops.name[rows], len(names)))
    kernels = pl.DataFrame(
        [(wrapped_function(names[n]) or names[n], readable_label(names[n])) for n in numbers],
        schema={"name": pl.String, "label": pl.String},
        orient="row",
    ).with_columns(kernel=pl.struct("name", "label").rank("dense").cast(pl.Int64))
    kernel = max_by(numbers, ints(kernels["kernel"]), len(names))[ops.name[rows]]
    device_ns = study.device_ns[rows]
    times_ns = {s.time_column: device_ns * p.owns_op[rows] for s, p in study.periods.items()}
    runs = pl.DataFrame({"kernel": kernel, **times_ns})

    def total(values: Ints | Flags) -> Ints:
        return sum_by(kernel, values, kernels.height + 1)

    totals = pl.DataFrame({name: total(ns) for name, ns in times_ns.items()}).with_columns(
        kernel=pl.int_range(pl.len()),
        count=np.bincount(kernel, minlength=kernels.height + 1),
        step_count=total(study.step.owns_op[rows]),
        critical_ns=total(device_ns * is_critical[rows]),
        waiting_ns=total((timeline.op_end_ns - timeline.op_start_ns)[rows] - device_ns),
        page_wait_ns=total(ops.page_wait_ns[rows]),
        is_communication=total(ops.is_collective[rows]) > 0,
    )
    return (
        totals.join(kernels.unique("kernel"), on="kernel")
        .join(_squared_deviations(study, runs, rows), on="kernel", how="left")
        .join(_usual_categories(runs.with_columns(category=ops.category[rows])), on="kernel")
        .join(_usual_launches(study, runs, rows), on="kernel", how="left")
        .with_columns(
            study.step.mean_ns("step_ns"),
            study.step.mean(pl.col("step_count")),
            step_spread_ns=study.step.mean(pl.col("squares").fill_null(0)).sqrt().round(),
        )
        .select(KERNELS.names())
        .cast(KERNELS)
        .sort("sum_ns", "name", descending=[True, False])
    )


def _usual_categories(runs: pl.DataFrame) -> pl.DataFrame:
    times = runs.group_by("kernel", "category").agg(pl.col("sum_ns").sum())
    usual = times.sort("sum_ns", "category").unique("kernel", keep="last")
    return usual.select("kernel", category=CATEGORY_NAMES.gather(usual["category"]))


def _usual_launches(study: Study, runs: pl.DataFrame, rows: Ints) -> pl.DataFrame:
    """The shape in which each kernel spends the most time, in a step if it runs in one."""
    blocks, threads, sms = pl.col("blocks"), pl.col("threads_per_block"), pl.col("sms")
    ops, grids = study.program.ops, study.program.grids
    runs = runs.with_columns(
        blocks=ops.blocks[rows],
        threads_per_block=ops.threads_per_block[rows],
        sms=sm_counts(study.program)[rows],
        axes=ops.grid[rows],
    )
    axes = pl.DataFrame(
        {
            "grid": _dimensions(grids.grid_x, grids.grid_y, grids.grid_z),
            "block": _dimensions(grids.block_x, grids.block_y, grids.block_z),
        }
    ).with_columns(axes=pl.int_range(pl.len()))
    return (
        runs.group_by("kernel", blocks, threads, sms, "axes")
        .agg(pl.col("step_ns", "sum_ns").sum())
        .sort("step_ns", "sum_ns", blocks, threads, sms, "axes")
        .unique("kernel", keep="last")
        .join(axes, on="axes", how="left")
        .select(
            "kernel",
            "grid",
            "block",
            *(pl.when(size > 0).then(size) for size in (blocks, threads)),
            sm_share=pl.when(blocks > 0, sms > 0).then((blocks / sms).clip(upper_bound=1)),
        )
    )


def _dimensions(x: Ints, y: Ints, z: Ints) -> pl.Series:
    """As in "16x16", without the trailing ones."""
    text = pl.format("{}x{}x{}", "x", "y", "z").str.replace("(x1)+$", "")
    sizes = pl.DataFrame({"x": x, "y": y, "z": z})
    return sizes.select(pl.when(pl.min_horizontal(pl.all()) > 0).then(text)).to_series()


def _squared_deviations(study: Study, runs: pl.DataFrame, rows: Ints) -> pl.DataFrame:
    """How far each kernel's time in a typical step lies from its mean in the same process."""
    processes = pl.DataFrame({"process": study.program.steps.process[study.step.is_typical]})
    time_ns, steps = pl.col("step_ns"), pl.col("steps").first()
    mean_ns = time_ns.sum() / steps
    # A step without the kernel lies a whole mean away.
    squares = ((time_ns - mean_ns) ** 2).sum() + (steps - pl.len()) * mean_ns**2
    return (
        runs.select("kernel", "step_ns", step=study.program.ops.step[rows])
        .filter(study.step.owns_op[rows])
        .group_by("kernel", "step")
        .sum()
        .with_columns(process=pl.lit(study.program.steps.process).gather("step"))
        .join(processes.group_by("process").len("steps"), on="process")
        .group_by("kernel", "process")
        .agg(squares=squares)
        .group_by("kernel")
        .agg(pl.col("squares").sum())
    )
