"""Counts a kernel's work by following a sample of its blocks through the PTX.

Only integer arithmetic is carried out. That settles the trip counts, branches and addresses which
do not depend on data, whatever the compiler did to the loops.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from overlace.costs.ptx.blocks import BasicBlock, Dim3, Instruction, PtxKernel, SourceLocation
from overlace.costs.ptx.caches import BufferReads
from overlace.costs.ptx.costs import ATOMICS, WARP, instruction_cost, merged_loads, tile_offsets
from overlace.costs.ptx.loops import WINDOW, LoopVisit, Snapshot, skip, windows_to_skip
from overlace.costs.ptx.sampling import MAX_BLOCKS, sampled_blocks, special_registers
from overlace.costs.ptx.tally import BUFFER_BITS, Tally
from overlace.costs.ptx.values import (
    DATA,
    Unknown,
    Value,
    against_extreme,
    evaluate,
    is_integer_arithmetic,
)
from overlace.trace.arrays import Flags, Floats, Ints

_SEARCH_ROUNDS = 3
_STEPS_PER_BLOCK = 20  # An instruction is one step.
_ACCESSES = ("ld", "ldu", "st", "atom", "red", "ldmatrix", "wmma", "cp")
_SHARED_VARIABLE = 1 << 24  # Addresses in shared memory are 32 bits wide.
# Where a generic pointer lies when it points into shared or local memory: below every buffer.
_WINDOWS = {"shared": -2 << BUFFER_BITS, "local": -4 << BUFFER_BITS}


@dataclass(slots=True)
class WalkResult:
    counts: dict[str, float] | None = None  # None: it took too long.
    # Loops whose trip counts are unknown, with what those depend on.
    unknown_loops: dict[SourceLocation, Unknown] = field(default_factory=dict)
    guessed_branches: dict[int, Unknown] = field(default_factory=dict)  # By line.
    unknown_addresses: Unknown = frozenset()
    reads: list[BufferReads] = field(default_factory=list)
    has_calls: bool = False
    has_local_arrays: bool = False
    shared_reach_bytes: int = 0  # The furthest that a thread went into a shared array.


def walk(
    kernel: PtxKernel,
    grid: Dim3,
    block: Dim3,
    arguments: Mapping[str, int | Unknown | None],
    trips_at: Callable[[int], int],
    max_steps: int,
) -> WalkResult:
    """`arguments` has None for a pointer. `trips_at(line)` stands in for an unknown trip count."""
    threads, block_count = math.prod(block), math.prod(grid)

    def follow(sampled: Ints, weights: Floats) -> _Walk:
        walked = _Walk(kernel, grid, block, arguments, trips_at, sampled, weights)
        with np.errstate(over="ignore"):
            walked.run(max_steps)
        return walked

    sampled, weights = sampled_blocks(block_count, threads)
    first = follow(sampled, weights)
    accesses = first.tally.block_accesses
    idle_below = accesses[0] / 2
    if accesses[-1] >= idle_below or len(sampled) == block_count or first.steps > max_steps / 4:
        return first.result
    # The grid outruns the data. Narrow down where, and sample each side by itself.
    for _ in range(_SEARCH_ROUNDS):
        last_busy = np.flatnonzero(accesses >= idle_below).max(initial=0)
        busy, idle = sampled[last_busy], sampled[min(last_busy + 1, len(sampled) - 1)]
        if idle - busy <= 1 or busy >= block_count - 2:
            break
        sampled = np.unique(np.r_[np.linspace(busy, idle - 1, MAX_BLOCKS, dtype=np.int64), idle])
        accesses = follow(sampled, np.ones(len(sampled))).tally.block_accesses
    if busy >= block_count - 2:
        return first.result
    head, tail = (
        sampled_blocks(busy + 1, threads),
        sampled_blocks(block_count - busy - 1, threads),
    )
    return follow(np.r_[head[0], busy + 1 + tail[0]], np.r_[head[1], tail[1]]).result


class _Walk:
    def __init__(
        self,
        kernel: PtxKernel,
        grid: Dim3,
        block: Dim3,
        arguments: Mapping[str, int | Unknown | None],
        trips_at: Callable[[int], int],
        sampled: Ints,
        weights: Floats,
    ) -> None:
        threads = math.prod(block)
        warps = -(-threads // WARP)
        thread = np.tile(np.arange(warps * WARP), len(sampled))
        self.blocks, self.trips_at, self.result = kernel.blocks, trips_at, WalkResult()
        self.tally = Tally(np.repeat(weights, warps), np.repeat(np.arange(len(sampled)), warps))
        self.registers = special_registers(grid, block, np.repeat(sampled, warps * WARP), thread)
        self.buffer_count = self.steps = 0
        self.thread_count = len(thread)
        self.arguments = {name: self._argument(given) for name, given in arguments.items()}
        self.waiting: dict[int, Flags] = {0: thread < threads}  # The threads at each basic block.
        self.gaps: dict[str, Ints] = {}  # For each predicate, its comparison's left minus right.
        self.visits: dict[int, dict[int, LoopVisit]] = {}  # By loop, then by exit block.
        warp_sizes = {i.operands[0] for i in kernel.instructions if i.operands[1:] == ("WARP_SZ",)}
        self.costs = [_cost(block, {"WARP_SZ", *warp_sizes}) for block in self.blocks]
        self.merged = [merged_loads(block.instructions) for block in self.blocks]

    def run(self, max_steps: int) -> None:
        while self.waiting and self.steps < max_steps:
            index = min(self.waiting, key=lambda index: self.blocks[index].rank)
            block, active = self.blocks[index], self.waiting.pop(index)
            self.tally.add_instructions(self.costs[index], active)
            merged = self.merged[index]
            for place, instruction in enumerate(block.instructions):
                if place not in merged or not self._is_aligned(instruction, active):
                    self._execute(instruction, active)
                elif wide := merged[place]:
                    self._execute(wide, active)
                else:
                    self.tally.add_instructions({"warp_instructions": -1}, active)
                    self.registers[instruction.operands[0]] = DATA
            self.steps += len(block.instructions) + _STEPS_PER_BLOCK
            if block.branch:
                taken = self._taken(index, block.branch, active)
                self._move(block, block.successors[0], active & taken)
                self._move(block, block.successors[1], active & ~taken)
            elif block.successors:
                self._move(block, block.successors[0], active)
        self.result.counts = None if self.waiting else self.tally.counts()
        self.result.reads = self.tally.reads()

    def _is_aligned(self, load: Instruction, active: Flags) -> bool:
        base = self._value(load.operands[1].strip("[]").partition("+")[0])
        return not isinstance(base, frozenset) and not np.any(active & (base % 16 != 0))

    def _move(self, block: BasicBlock, target: int, threads: Flags) -> None:
        if threads.any():
            self.waiting[target] = threads | self.waiting.get(target, False)
            for entered in self.blocks[target].loops - block.loops:
                self.visits[entered] = {}

    def _taken(self, index: int, branch: Instruction, active: Flags) -> Flags:
        block, condition = self.blocks[index], self._guard(branch)
        targets = [self.blocks[successor] for successor in block.successors]
        exited = [block.loops - target.loops for target in targets]
        if exited[0] == exited[1]:
            if not isinstance(condition, frozenset):
                return condition
            self.result.guessed_branches[branch.location.line] = condition
            return np.asarray(self._work_ahead(block, 0) > self._work_ahead(block, 1))
        loop = max(exited[0] ^ exited[1], key=lambda first: self.blocks[first].rank)
        visit = self.visits.setdefault(loop, {}).setdefault(index, LoopVisit())
        visit.trips += 1
        if not isinstance(condition, frozenset):
            if (gap := self.gaps.get(branch.guard or "")) is not None:
                self._extrapolate(visit, active, gap)
            return condition
        stays_if_taken = loop not in exited[0]
        if not self._is_last_exit(loop, targets[0 if stays_if_taken else 1], block):
            self.result.guessed_branches[branch.location.line] = (
                condition  # A break: assume not taken.
            )
            return np.asarray(stays_if_taken)
        self.result.unknown_loops[branch.location] = condition
        trips = self.trips_at(branch.location.line)
        self._extrapolate(visit, active, np.asarray(trips - visit.trips))
        return np.asarray((visit.trips < trips) == stays_if_taken)

    def _is_last_exit(self, loop: int, onward: BasicBlock, block: BasicBlock) -> bool:
        """Whether no later block of the loop can leave it."""
        inside = (b for b in self.blocks if loop in b.loops and b.rank > block.rank)
        leaves = (loop not in self.blocks[s].loops for b in inside for s in b.successors)
        return onward.rank <= block.rank or not any(leaves)

    def _work_ahead(self, block: BasicBlock, side: int) -> int:
        target = self.blocks[block.successors[side]]
        return target.longest_path if target.rank > block.rank else 0

    def _extrapolate(self, visit: LoopVisit, active: Flags, gap: Ints) -> None:
        if visit.trips % WINDOW != 1:
            return
        totals = self.tally.totals
        snapshot = Snapshot(
            registers=dict(self.registers), totals=dict(totals), active=active, gap=gap
        )
        visit.snapshots = [*visit.snapshots[-3:], snapshot]
        if windows := windows_to_skip(visit.snapshots):
            skip(visit.snapshots, windows, self.registers, totals)
            visit.trips += windows * WINDOW
            visit.snapshots = []

    def _guard(self, instruction: Instruction) -> Flags | Unknown:
        value = self.registers.get(instruction.guard or "", DATA)
        return (
            value if isinstance(value, frozenset) else (value != 0) ^ instruction.is_guard_negated
        )

    def _execute(self, instruction: Instruction, active: Flags) -> None:
        operation, operands = instruction.operation, instruction.operands
        if instruction.guard and not isinstance(guard := self._guard(instruction), frozenset):
            active = active & guard
        if operation == "brx":
            raise ValueError(f"line {instruction.location.line} jumps through a table")
        self.result.has_calls |= operation == "call"
        value: Value = DATA
        if is_integer_arithmetic(instruction):
            inputs = [self._value(operand) for operand in operands[1:]]
            value = evaluate(instruction, inputs)
            if operation == "cvta" and not isinstance(value, frozenset):
                window = _WINDOWS.get(instruction.modifiers[0])
                value = value % 2**32 + window if window else value
            if operation == "setp":
                self.gaps.pop(operands[0], None)
                if not isinstance(inputs[0], frozenset) and not isinstance(inputs[1], frozenset):
                    gap = inputs[0] - inputs[1]
                    is_wide = instruction.modifiers[-1].endswith("64")
                    self.gaps[operands[0]] = gap if is_wide else (gap + 2**31) % 2**32 - 2**31
        elif operation == "setp":
            value = against_extreme(instruction)
        elif operation == "ld" and instruction.modifiers[0] == "param":
            value = self.arguments.get(operands[1].strip("[]").partition("+")[0], DATA)
        elif any(operand.startswith("[") for operand in operands):
            self._access(instruction, active)
        if operands and operands[0][0] in "%{" and operation not in ("bar", "barrier"):
            for register in re.findall(r"%\w+", operands[0]):
                old = self.registers.get(register, DATA)
                if isinstance(value, frozenset) or isinstance(old, frozenset):
                    self.registers[register] = value
                else:
                    self.registers[register] = np.where(active, value, old)

    def _access(self, instruction: Instruction, active: Flags) -> None:
        operation, modifiers = instruction.operation, instruction.modifiers
        if operation not in _ACCESSES or {"param", "const"}.intersection(modifiers):
            return
        addresses = [operand.strip("[]") for operand in instruction.operands if operand[0] == "["]
        if operation == "cp" and len(addresses) != 2:
            return
        name, _, offset = addresses[-1].partition("+")
        address = self._value(name)
        if not isinstance(address, frozenset):
            address = address + int(offset or 0)
        elif "local" not in modifiers:
            self.result.unknown_addresses |= address
        if not isinstance(address, frozenset) and active.any():
            first = np.broadcast_to(address, active.shape)[active.argmax()]
            modifiers += tuple(space for space, at in _WINDOWS.items() if 0 <= first - at < 2**32)
            if "shared" in modifiers and operation in ("ld", "st") and not instruction.guard:
                reach = int(np.where(active, address % 2**32, 0).max()) + 1 - _SHARED_VARIABLE
                self.result.shared_reach_bytes = max(self.result.shared_reach_bytes, reach)
        if "local" in modifiers:
            self.result.has_local_arrays = True
            self.tally.add_local_access(instruction, active)
            return
        for part in self._tile(instruction, address) if operation == "wmma" else [address]:
            if "shared" in modifiers:
                self.tally.add_shared_access(instruction, part, active)
            if "global" in modifiers or "shared" not in modifiers:
                self.tally.add_global_access(instruction, part, active)
                if operation in ATOMICS:
                    self.tally.add_global_atomic(instruction, part, active)

    def _tile(self, instruction: Instruction, address: Value) -> list[Value]:
        """The addresses of each access to it. The last operand is the rows' stride."""
        stride = self._value(instruction.operands[-1]) if instruction.operands[2:] else DATA
        stride = np.asarray(16) if isinstance(stride, frozenset) else stride
        offsets = tile_offsets(instruction, stride, self.thread_count)
        return [address if isinstance(address, frozenset) else address + at for at in offsets]

    def _value(self, operand: str) -> Value:
        if operand not in self.registers:
            if operand[0] in "%!":
                return DATA
            if number := re.fullmatch(r"(-?(?:0x[\da-fA-F]+|\d+))U?", operand):
                self.registers[operand] = np.asarray((int(number[1], 0) + 2**63) % 2**64 - 2**63)
            elif operand[0].isdigit():  # A floating-point number's bits.
                return DATA
            else:
                self.registers[operand] = self._new_buffer() + _SHARED_VARIABLE
        return self.registers[operand]

    def _argument(self, given: int | Unknown | None) -> Value:
        if given is None:
            return self._new_buffer()
        return given if isinstance(given, frozenset) else np.asarray(given)

    def _new_buffer(self) -> Ints:
        self.buffer_count += 1
        return np.asarray(self.buffer_count << BUFFER_BITS)


def _cost(block: BasicBlock, warp_sizes: set[str]) -> dict[str, float]:
    total: Counter[str] = Counter()
    for instruction in block.instructions:
        # Only the assembler knows that warpSize is 32, and so shifts or masks.
        if instruction.operation in ("div", "rem") and instruction.operands[-1] in warp_sizes:
            instruction = replace(instruction, operation="shr")
        total.update(instruction_cost(instruction))
    return dict(total)
