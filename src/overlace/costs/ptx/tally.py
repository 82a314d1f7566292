"""Adds up what the sampled threads of a launch do, scaled to the whole launch."""

import math
from collections import Counter, defaultdict

import numpy as np

from overlace.costs.ptx.blocks import Instruction
from overlace.costs.ptx.caches import BufferReads
from overlace.costs.ptx.costs import (
    ATOMICS,
    SECTOR_BYTES,
    WARP,
    access_bytes,
    atomic_operations,
    distinct_in_warps,
    shared_transactions,
)
from overlace.costs.ptx.values import DATA, Value
from overlace.trace.arrays import Flags, Floats, Ints

BUFFER_BITS = 40  # Each pointer and variable gets an address range of its own, this wide.

_BLOCK_BITS = 6
_SECTORS_IN_LINE = 4
_L1_BYTES = 128 * 1024  # After a block has fetched so much, L1 has lost what came before.
_ZERO_UNLESS_SEEN = (
    *("warp_instructions", "tensor_instructions", "load_requests", "store_requests"),
    *("fp32_instructions", "fp64_instructions", "integer_instructions", "special_instructions"),
    *("fp16_flops", "fp32_flops", "fp64_flops", "tensor_flops", "shared_transactions", "l1_bytes"),
    *("atomic_requests", "atomic_sectors", "shared_atomics", "barriers", "l1_lines", "l2_requests"),
    *("shared_conflicts", "branch_instructions"),
)
_ONCE_FOR_A_WARP = ("warp", "tensor", "barriers", "branch")

# A count's name, or for traffic past the L1 cache "read" or "write" and the buffer's number.
Key = str | tuple[str, int]
_UNKNOWN_BUFFER = -1


class Tally:
    def __init__(self, warp_weights: Floats, warp_blocks: Ints) -> None:
        """A weight says how many of the launch's warps a sampled one stands for."""
        self.totals: defaultdict[Key, float] = defaultdict(float)
        self._weights, self._blocks = warp_weights, warp_blocks
        self._block_weights = np.bincount(warp_blocks, warp_weights) / np.bincount(warp_blocks)
        self._cached: set[int] = set()  # Sectors that a block has read, with the block's number.
        self._emptied_at_bytes = 0.0
        # By buffer, the sectors that the second block fetched, and those that the first had too.
        self._second_fetched: Counter[Key] = Counter()
        self._both_fetched: Counter[Key] = Counter()
        self._atomic_sectors: set[int] | None = set()  # None: they depend on data.
        self.block_accesses = np.zeros(len(self._block_weights))  # Global ones, as followed.
        self._extents: dict[Key, tuple[int, int]] = {}

    def add_instructions(self, cost: dict[str, float], active: Flags) -> None:
        lanes = active.reshape(-1, WARP).sum(axis=1)
        warps, threads = float((lanes > 0) @ self._weights), float(lanes @ self._weights)
        for name, count in cost.items():
            self.totals[name] += count * (warps if name.startswith(_ONCE_FOR_A_WARP) else threads)
        self.totals["thread_instructions"] += cost.get("warp_instructions", 0) * threads

    def add_shared_access(self, instruction: Instruction, address: Value, active: Flags) -> None:
        size_bytes = access_bytes(instruction)
        if isinstance(address, frozenset):
            address = np.arange(len(active)) * size_bytes
        transactions = shared_transactions(address, active, size_bytes)
        self.totals["shared_transactions"] += float(transactions @ self._weights)
        self.totals["shared_conflicts"] += float(np.maximum(transactions - 1, 0) @ self._weights)
        if instruction.operation in ATOMICS:
            self.totals["shared_atomics"] += float((transactions > 0) @ self._weights)

    def add_local_access(self, instruction: Instruction, active: Flags) -> None:
        """Local memory is interleaved by thread, so it is coalesced. It is taken to stay in L1."""
        warps = float(active.reshape(-1, WARP).any(axis=1) @ self._weights)
        self.totals["store_requests" if instruction.operation == "st" else "load_requests"] += warps
        self.totals["l1_bytes"] += warps * WARP * access_bytes(instruction)

    def add_global_atomic(self, instruction: Instruction, address: Value, active: Flags) -> None:
        lanes = active.reshape(-1, WARP).sum(axis=1)
        self.totals["atomic_requests"] += float((lanes > 0) @ self._weights)
        if isinstance(address, frozenset):
            self._atomic_sectors = None
            self.totals["atomic_sectors"] += float(lanes @ self._weights)
            return
        address = np.broadcast_to(address, active.shape)
        operations = atomic_operations(instruction, address, active)
        self.totals["atomic_sectors"] += float(operations @ self._weights)
        if self._atomic_sectors is not None:
            self._atomic_sectors.update((address[active] // SECTOR_BYTES).tolist())

    def add_global_access(self, instruction: Instruction, address: Value, active: Flags) -> None:
        size_bytes = access_bytes(instruction)
        is_write = (
            instruction.operation in ("st", "atom", "red") or "store" in instruction.modifiers
        )
        warps = float(active.reshape(-1, WARP).any(axis=1) @ self._weights)
        self.totals["store_requests" if is_write else "load_requests"] += warps
        self.block_accesses += active.reshape(len(self.block_accesses), -1).sum(axis=1)
        direction = "write" if is_write else "read"
        if isinstance(address, frozenset):
            threads = float(active.reshape(-1, WARP).sum(axis=1) @ self._weights)
            moved_bytes = threads * (
                max(size_bytes, SECTOR_BYTES) if address >= DATA else size_bytes
            )
            self.totals["l1_bytes"] += moved_bytes
            self.totals[direction, _UNKNOWN_BUFFER] += moved_bytes
            lines = threads if address >= DATA else moved_bytes / SECTOR_BYTES / _SECTORS_IN_LINE
            self.totals["l1_lines"] += lines
            self.totals["l2_requests"] += lines
            return
        sectors = distinct_in_warps(address // SECTOR_BYTES, active)
        warp, lane = np.nonzero(sectors >= 0)
        if not len(warp):
            return
        touched = sectors[warp, lane]
        key = (direction, round(int(touched[0]) * SECTOR_BYTES / 2**BUFFER_BITS))
        lowest, highest = self._extents.get(key, (touched[0], touched[0]))
        self._extents[key] = min(lowest, touched.min()), max(highest, touched.max())
        moved_bytes = SECTOR_BYTES * float(self._weights[warp].sum())
        self.totals["l1_bytes"] += moved_bytes
        l2_bytes = moved_bytes if is_write else self._missed_bytes(key, touched, warp)
        self.totals[key] += l2_bytes
        in_warps = distinct_in_warps(sectors // _SECTORS_IN_LINE, sectors >= 0) >= 0
        lines = float(in_warps.sum(axis=1) @ self._weights)
        self.totals["l1_lines"] += lines
        self.totals["l2_requests"] += lines * l2_bytes / moved_bytes

    def _missed_bytes(self, key: Key, sectors: Ints, warp: Ints) -> float:
        fetched_bytes = sum(self.totals[key] for key in self._second_fetched)
        if fetched_bytes - self._emptied_at_bytes > _L1_BYTES * self._block_weights.sum():
            self._cached, self._emptied_at_bytes = set(), fetched_bytes
        missed = set((sectors << _BLOCK_BITS | self._blocks[warp]).tolist()) - self._cached
        self._cached |= missed
        entries = np.fromiter(missed, np.int64, len(missed))
        blocks = entries % (1 << _BLOCK_BITS)
        self._second_fetched[key] += int((blocks == 1).sum())
        self._both_fetched[key] += len(
            self._cached.intersection((entries[blocks == 1] - 1).tolist())
        )
        return SECTOR_BYTES * float(self._block_weights[blocks].sum())

    def _atomic_addresses(self) -> float:
        """The sectors of each buffer, from the lowest that the sample touched to the highest."""
        if not self._atomic_sectors:
            return math.nan
        sectors = np.fromiter(self._atomic_sectors, np.int64)
        buffers = np.round(sectors * SECTOR_BYTES / 2**BUFFER_BITS)
        extent = sum(np.ptp(sectors[buffers == buffer]) + 1 for buffer in np.unique(buffers))
        return min(float(extent), self.totals["atomic_sectors"])

    def _distinct_bytes(self, key: Key) -> float:
        """At most the extent of the buffer that was touched."""
        lowest, highest = self._extents.get(key, (0, math.inf))
        return min(self.totals[key], float(highest - lowest + 1) * SECTOR_BYTES)

    def reads(self) -> list[BufferReads]:
        return [
            BufferReads(
                moved_bytes=self.totals[key],
                distinct_bytes=self._distinct_bytes(key),
                neighbour_share=self._both_fetched[key] / max(sectors, 1),
            )
            for key, sectors in self._second_fetched.items()
        ]

    def counts(self) -> dict[str, float]:
        """For `Launches.of`. Each byte crosses DRAM once, as if L2 had no limit."""
        l2_bytes, dram_bytes = {"read": 0.0, "write": 0.0}, {"read": 0.0, "write": 0.0}
        for key, moved_bytes in self.totals.items():
            if isinstance(key, tuple):
                l2_bytes[key[0]] += moved_bytes
                dram_bytes[key[0]] += self._distinct_bytes(key)
        lanes = WARP * self.totals["warp_instructions"]
        return {name: self.totals[name] for name in _ZERO_UNLESS_SEEN} | {
            "active_lane_share": self.totals["thread_instructions"] / max(lanes, 1),
            "atomic_addresses": self._atomic_addresses(),
            "l2_bytes": sum(l2_bytes.values()),
            "l2_write_bytes": l2_bytes["write"],
            "dram_bytes": sum(dram_bytes.values()),
            "dram_write_bytes": dram_bytes["write"],
        }
