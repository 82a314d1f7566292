"""The advised block of each kernel in `kernel`'s table, and what its code must allow."""

from dataclasses import replace

import numpy as np
import polars as pl

from overlace.costs.kernels.block_size import (
    GAIN_RATIO,
    USUAL_SHAPES,
    BlockAdvice,
    advise_block_size,
    fullest_shapes,
    is_worth_trying,
    least_time_ratio,
    may_tie_its_block,
)
from overlace.costs.kernels.clocks import Clocks
from overlace.costs.kernels.model import predict_kernels
from overlace.costs.ptx.counts import SourceOptions
from overlace.kernel_tuning.inputs import KernelInputs
from overlace.trace.arrays import Flags, Floats

_COOPERATING = (
    "Its threads share memory or barriers, so its code may tie the block's shape. Change the shape "
    "only if its tiles, shared memory and indexing follow blockDim."
)
_UNSEEN = "Its indexing must follow blockDim, and the grid must change to keep the same threads."
_MOST_BLOCKS_Y = 65_535  # CUDA's limit.
_COOPERATES = (
    pl.col("stalls").list.eval(pl.element().struct["reason"]).list.contains("barrier")
).fill_null(False)
_IS_COALESCED = pl.coalesce(
    pl.col("uncoalesced_share") <= 0.1, pl.col("sectors_per_request") <= 4, False
)


def block_advice(
    inputs: KernelInputs,
    measured: pl.DataFrame,
    options: SourceOptions,
    clocks: Clocks | None,
    *,
    given_ns: Floats,
    present_ns: Floats,
    busiest_share: Floats | None = None,
) -> dict[str, pl.Series]:
    """`given_ns` is the time before --block, NaN where it is unknown, and `present_ns` after it."""
    launches, threads = inputs.launches, inputs.launches.threads_per_block
    is_3d = (launches.block_x > 0) & (launches.block_x * launches.block_y.clip(1) < threads)
    is_open = np.isfinite(given_ns) & ~is_3d
    lacks_size = inputs.rows["shared_bytes"].is_null().to_numpy()
    may_tie = may_tie_its_block(launches) | (lacks_size & (launches.shared_transactions > 0))
    may_tie |= measured.select(_COOPERATES).to_series().to_numpy()
    grids: list[str | None] = [None] * len(launches)
    if inputs.kind == "source":
        ties = "The code ties the block's shape: " + inputs.rows["block_tie"] + "."
        advice, grids = _recounted(inputs, options, clocks, is_open & ties.is_null().to_numpy())
        is_advised = advice.is_advised
        if not options.block:  # A tied kernel without a time may have a guessed block.
            threads = np.where(np.isfinite(given_ns) | ties.is_null().to_numpy(), threads, 0)
    else:
        ties = pl.Series([None] * len(launches), dtype=pl.String)
        advice = advise_block_size(
            inputs.device, launches, clocks, time_ns=given_ns, busiest_share=busiest_share
        )
        # Unseen code that shares a tile, or is written for one block, may break with another shape.
        is_advised = advice.is_advised & is_open & ~may_tie & (launches.blocks != 1)
        if inputs.kind == "counters":
            # Where x may run across rows, no count says what another width does to the accesses.
            is_coalesced = measured.select(_IS_COALESCED).to_series().to_numpy()
            is_advised &= (launches.block_y <= 1) | is_coalesced
        if options.block:  # Only a predicted gain is worth leaving the block asked for.
            threads = np.full_like(threads, np.prod(options.block))
            is_advised &= given_ns * advice.time_ratio < GAIN_RATIO * present_ns
    needs = np.select(
        [
            may_tie & (is_advised | (inputs.kind != "source")),
            is_advised & (inputs.kind != "source"),
        ],
        [_COOPERATING, _UNSEEN],
        "",
    )
    return {
        "best_block": _ints(np.where(is_advised, advice.threads_per_block, threads), threads > 0),
        "best_block_x": _ints(advice.block_x, is_advised),
        "best_block_y": _ints(advice.block_y, is_advised),
        "best_block_ns": _ints(given_ns * advice.time_ratio, is_advised),
        "best_grid": pl.Series(grids, dtype=pl.String),
        "block_tie": ties.fill_null(pl.Series(needs, dtype=pl.String).replace("", None)),
    }


def _recounted(
    inputs: KernelInputs, options: SourceOptions, clocks: Clocks | None, is_free: Flags
) -> tuple[BlockAdvice, list[str | None]]:
    """Time source as the advised --grid and --block would: by counting it again with them."""
    device, launches = inputs.device, inputs.launches
    x, y = np.zeros((2, len(launches)), dtype=np.int64)
    ratio, grids = np.ones(len(launches)), np.full(len(launches), None)
    if inputs.relaunch and options.grid and is_free.any():
        before_ns = predict_kernels(device, launches, clocks).time_ns
        sides = np.column_stack([launches.block_x, launches.block_y.clip(1)])
        for block in np.unique(sides[is_free], axis=0):
            # The code may check no bounds, so each axis keeps exactly its threads.
            extent = block * options.grid[:2]
            shapes = [shape for shape in USUAL_SHAPES if not (extent % shape).any()]
            best = np.column_stack(fullest_shapes(device, launches, shapes))
            is_new = is_free & (sides == block).all(axis=1) & (best != block).any(axis=1)
            for shape in np.unique(best[is_new & best.all(axis=1)], axis=0).tolist():
                grid = (int(extent[0] // shape[0]), int(extent[1] // shape[1]), options.grid[2])
                if grid[1] > _MOST_BLOCKS_Y:
                    continue
                again = inputs.relaunch(replace(options, grid=grid, block=(shape[0], shape[1], 1)))
                rows = is_new & (best == shape).all(axis=1) & (again.block_x == shape[0])
                x[rows], y[rows] = shape
                ratio[rows] = (predict_kernels(device, again, clocks).time_ns / before_ns)[rows]
                grids[rows] = "x".join(map(str, grid)).removesuffix("x1").removesuffix("x1")
    least = least_time_ratio(device, launches, clocks, None)
    is_advised = is_worth_trying(launches, x, y, ratio, least) & (ratio >= least)
    advice = BlockAdvice(is_advised=is_advised, block_x=x, block_y=y, time_ratio=ratio)
    grids[~is_advised] = None
    return advice, grids.tolist()


def _ints(values: np.ndarray, is_known: Flags) -> pl.Series:
    known = np.where(is_known, np.minimum(np.round(values), 2.0**62), np.nan)
    return pl.Series(known, nan_to_null=True).cast(pl.Int64)
