"""Launch shapes and plain counts: all that the kernel model may know about a kernel."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from overlace.trace.arrays import Columns, Flags, Floats, Ints

SHAPE = ("blocks", "threads_per_block", "registers", "shared_bytes", "block_x", "block_y")


@dataclass(frozen=True, slots=True, kw_only=True)
class Launches(Columns):
    """One row for each launch. What is unknown is 0 in the shape, and NaN in a count.

    Counts are totals over the whole launch.
    """

    blocks: Ints
    threads_per_block: Ints
    registers: Ints  # Of one thread.
    shared_bytes: Ints  # Of one block, static plus dynamic.
    block_x: Ints
    block_y: Ints

    # Counted once for a warp.
    warp_instructions: Floats
    instructions_per_warp: Floats  # The mean, which stands in for the total.
    branch_instructions: Floats
    tensor_instructions: Floats
    load_requests: Floats  # From global and local memory.
    async_requests: Floats  # Those of them that copy to shared memory, while the warp goes on.
    store_requests: Floats
    shared_transactions: Floats  # Loads and stores, each bank conflict counted again.
    shared_conflicts: Floats  # The transactions that bank conflicts add.
    l1_wavefronts: Floats  # Passes through L1's data stage. An uncoalesced request takes several.
    l1_lines: Floats  # The 128-byte lines that global requests look up.
    atomic_requests: Floats  # On global memory.
    shared_atomics: Floats
    barriers: Floats
    active_lane_share: Floats  # Threads that take part in the mean instruction, from 0 to 1.
    # Counted once for each thread.
    fp32_instructions: Floats
    fp64_instructions: Floats
    integer_instructions: Floats
    special_instructions: Floats  # Reciprocals, roots, sines and the like.
    # A fused multiply-add is two.
    fp16_flops: Floats
    fp32_flops: Floats
    fp64_flops: Floats
    tensor_flops: Floats
    # Reads plus writes, and then the writes among them.
    l1_bytes: Floats
    l2_bytes: Floats
    l2_write_bytes: Floats
    dram_bytes: Floats
    dram_write_bytes: Floats
    l2_requests: Floats  # Each for one to four sectors of a line.
    # Global atomics' operations on 32-byte sectors, and how many different sectors they touch.
    atomic_sectors: Floats
    atomic_addresses: Floats

    @classmethod
    def of(cls, **columns: ArrayLike | None) -> Self:
        """Build a table from numbers or arrays that broadcast together; the rest is unknown."""
        if unknown := columns.keys() - {*SHAPE, *COUNTS}:
            raise TypeError(f"Launches has no column {min(unknown)}")
        given = [np.asarray(columns.get(name), dtype=np.float64) for name in (*SHAPE, *COUNTS)]
        table: dict[str, Any] = {}
        arrays = np.broadcast_arrays(*map(np.atleast_1d, given))
        for name, values in zip((*SHAPE, *COUNTS), arrays, strict=True):
            is_valid = np.isfinite(values) & (values >= 0)
            table[name] = (
                np.where(is_valid, np.minimum(values, 2**52), 0).astype(np.int64)
                if name in SHAPE
                else np.where(is_valid, values, np.nan)
            )
        return cls(**table)

    @property
    def has_counts(self) -> Flags:
        """Whether anything is known of each launch's work."""
        work = (name for name in COUNTS if name != "active_lane_share")
        return np.any([~np.isnan(getattr(self, name)) for name in work], axis=0)

    @property
    def is_from_ncu(self) -> Flags:
        """Whether each launch has the fine counts that only Nsight Compute takes."""
        return self.l1_wavefronts > 0

    @property
    def flops(self) -> Floats:
        """In all precisions. NaN where none is counted."""
        parts = np.array([self.fp16_flops, self.fp32_flops, self.fp64_flops, self.tensor_flops])
        return np.where(np.isnan(parts).all(axis=0), np.nan, np.nansum(parts, axis=0))

    def with_block_size(self, threads_per_block: ArrayLike) -> Self:
        """The same threads in blocks of another size, whose shared memory grows with them."""
        threads = np.broadcast_to(np.asarray(threads_per_block, dtype=np.int64), len(self))
        rows = (threads != self.threads_per_block) & (threads > 0) & (self.threads_per_block > 0)
        growth = threads[rows] / self.threads_per_block[rows]
        return self.updated(
            rows,
            blocks=np.ceil(self.blocks[rows] / growth - 1e-9),
            threads_per_block=threads[rows],
            shared_bytes=np.ceil(self.shared_bytes[rows] * growth),
            block_x=0,
            block_y=0,
        )


COUNTS = tuple(field.name for field in fields(Launches) if field.name not in SHAPE)
