"""Which blocks of a launch are followed, and what their threads know of their place."""

import math

import numpy as np

from overlace.costs.ptx.blocks import Dim3
from overlace.costs.ptx.costs import WARP
from overlace.costs.ptx.values import Value
from overlace.trace.arrays import Floats, Ints

_SAMPLED_THREADS, _MIN_BLOCKS, MAX_BLOCKS = 1536, 4, 16


def sampled_blocks(block_count: int, threads: int) -> tuple[Ints, Floats]:
    """Block indices and their weights. The first and last are often special, and the second shows
    what neighbours share, so each of them stands only for itself."""
    wanted = min(max(_SAMPLED_THREADS // threads + 1, _MIN_BLOCKS), MAX_BLOCKS)
    if block_count <= wanted:
        return np.arange(block_count), np.ones(block_count)
    inner, rest = wanted - 3, block_count - 3
    # An irrational offset keeps the sample off the first column of a square grid.
    middle = 2 + ((np.arange(inner) + math.sqrt(0.26)) / inner * rest).astype(np.int64)
    return np.r_[0, 1, middle, block_count - 1], np.r_[1, 1, np.full(inner, rest / inner), 1]


def special_registers(grid: Dim3, block: Dim3, index: Ints, thread: Ints) -> dict[str, Value]:
    registers: dict[str, Value] = {"%laneid": thread % WARP, "WARP_SZ": np.asarray(WARP)}
    for name, sides, flat in (("tid", block, thread), ("ctaid", grid, index)):
        for at, axis in enumerate("xyz"):
            registers[f"%{name}.{axis}"] = flat // math.prod(sides[:at]) % sides[at]
            registers[f"%n{name}.{axis}"] = np.asarray(sides[at])
    return registers
