"""The reads that cross DRAM again, because L2 has lost them by the time that a block wants them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from overlace.costs.ptx.blocks import Dim3


@dataclass(frozen=True, slots=True, kw_only=True)
class BufferReads:
    moved_bytes: float  # From L2, by all blocks.
    distinct_bytes: float
    neighbour_share: float  # Of a block's reads, those that the block before it also makes.


def refetched_bytes(
    buffers: Sequence[BufferReads], grid: Dim3, resident_blocks: int, l2_bytes: float
) -> float:
    """Blocks that run at once share what they fetch. The next row of the grid finds it only as far
    as L2 holds all that a row reads."""
    blocks = math.prod(grid)

    def read_by(neighbours: int, buffer: BufferReads) -> float:
        own_bytes = buffer.moved_bytes / blocks
        together_bytes = own_bytes * (1 + (neighbours - 1) * (1 - buffer.neighbour_share))
        # A block that reads more than the whole buffer passes over it several times.
        return min(together_bytes, max(buffer.distinct_bytes, own_bytes))

    row_bytes = sum(min(read_by(grid[0], buffer), buffer.distinct_bytes) for buffer in buffers)
    if row_bytes <= l2_bytes:
        return 0
    wave = min(max(resident_blocks, 1), blocks)
    # What every wave reads stays in L2 if it is small, however much else streams past it.
    return (1 - l2_bytes / row_bytes) * sum(
        max(read_by(wave, buffer) * blocks / wave - buffer.distinct_bytes, 0)
        for buffer in buffers
        if buffer.distinct_bytes > l2_bytes / 2
    )
