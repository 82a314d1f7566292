"""Counts a kernel's work by following a sample of its blocks through the PTX.

Only integer arithmetic is carried out. That settles the trip counts, branches and addresses which
do not depend on data, whatever the compiler did to the loops.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from overlace.costs.ptx.blocks import BasicBlock, Dim3, Instruction, PtxKernel, SourceLocation
from overlace.costs.ptx.costs import ATOMICS, WARP, access_bytes, instruction_cost
from overlace.costs.ptx.loops import WINDOW, LoopVisit, Snapshot, skip, windows_to_skip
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

_SAMPLED_THREADS, _MIN_BLOCKS, _MAX_BLOCKS = 1536, 3, 16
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
    has_calls: bool = False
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
    with np.errstate(over="ignore"):
        return _Walk(kernel, grid, block, arguments, trips_at).run(max_steps)


class _Walk:
    def __init__(
        self,
        kernel: PtxKernel,
        grid: Dim3,
        block: Dim3,
        arguments: Mapping[str, int | Unknown | None],
        trips_at: Callable[[int], int],
    ) -> None:
        threads, block_count = math.prod(block), math.prod(grid)
        sampled, weights = _sampled_blocks(block_count, threads)
        warps = -(-threads // WARP)
        thread = np.tile(np.arange(warps * WARP), len(sampled))
        self.blocks, self.trips_at, self.result = kernel.blocks, trips_at, WalkResult()
        self.tally = Tally(np.repeat(weights, warps), np.repeat(np.arange(len(sampled)), warps))
        self.registers = _special_registers(grid, block, np.repeat(sampled, warps * WARP), thread)
        self.buffer_count = 0
        self.arguments = {name: self._argument(given) for name, given in arguments.items()}
        self.waiting: dict[int, Flags] = {0: thread < threads}  # The threads at each basic block.
        self.gaps: dict[str, Ints] = {}  # For each predicate, its comparison's left minus right.
        self.visits: dict[int, dict[int, LoopVisit]] = {}  # By loop, then by exit block.
        self.costs = [_cost(block) for block in self.blocks]

    def run(self, max_steps: int) -> WalkResult:
        steps = 0
        while self.waiting and steps < max_steps:
            index = min(self.waiting, key=lambda index: self.blocks[index].rank)
            block, active = self.blocks[index], self.waiting.pop(index)
            self.tally.add_instructions(self.costs[index], active)
            for instruction in block.instructions:
                self._execute(instruction, active)
            steps += len(block.instructions) + _STEPS_PER_BLOCK
            if block.branch:
                taken = self._taken(index, block.branch, active)
                self._move(block, block.successors[0], active & taken)
                self._move(block, block.successors[1], active & ~taken)
            elif block.successors:
                self._move(block, block.successors[0], active)
        self.result.counts = None if self.waiting else self.tally.counts()
        return self.result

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
        if operation not in _ACCESSES or {"param", "const", "local"}.intersection(modifiers):
            return
        addresses = [operand.strip("[]") for operand in instruction.operands if operand[0] == "["]
        if operation == "cp" and len(addresses) != 2:
            return
        name, _, offset = addresses[-1].partition("+")
        address = self._value(name)
        if isinstance(address, frozenset):
            self.result.unknown_addresses |= address
        elif operation == "wmma":  # The warp moves a whole tile, taken to lie in one piece.
            lane = np.arange(len(active)) % WARP
            address = address + int(offset or 0) + lane * access_bytes(instruction)
        else:
            address = address + int(offset or 0)
        if not isinstance(address, frozenset) and active.any():
            first = np.broadcast_to(address, active.shape)[active.argmax()]
            modifiers += tuple(space for space, at in _WINDOWS.items() if 0 <= first - at < 2**32)
            if "shared" in modifiers and operation in ("ld", "st") and not instruction.guard:
                reach = int(np.where(active, address % 2**32, 0).max()) + 1 - _SHARED_VARIABLE
                self.result.shared_reach_bytes = max(self.result.shared_reach_bytes, reach)
        if "local" in modifiers:
            return
        if "shared" in modifiers:
            self.tally.add_shared_access(instruction, address, active)
        if "global" in modifiers or "shared" not in modifiers:
            self.tally.add_global_access(instruction, address, active)
            if operation in ATOMICS:
                self.tally.add_global_atomic(instruction, address, active)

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


def _cost(block: BasicBlock) -> dict[str, float]:
    total: Counter[str] = Counter()
    for instruction in block.instructions:
        total.update(instruction_cost(instruction))
    return dict(total)


def _sampled_blocks(block_count: int, threads: int) -> tuple[Ints, Floats]:
    """Block indices and their weights. The first and last are often special, so each has weight 1."""
    wanted = min(max(_SAMPLED_THREADS // threads, _MIN_BLOCKS), _MAX_BLOCKS)
    if block_count <= wanted:
        return np.arange(block_count), np.ones(block_count)
    inner = wanted - 2
    # An irrational offset keeps the sample off the first column of a square grid.
    middle = 1 + ((np.arange(inner) + math.sqrt(0.26)) / inner * (block_count - 2)).astype(np.int64)
    return np.r_[0, middle, block_count - 1], np.r_[1, np.full(inner, (block_count - 2) / inner), 1]


def _special_registers(grid: Dim3, block: Dim3, index: Ints, thread: Ints) -> dict[str, Value]:
    registers: dict[str, Value] = {"%laneid": thread % WARP, "WARP_SZ": np.asarray(WARP)}
    for name, sides, flat in (("tid", block, thread), ("ctaid", grid, index)):
        for at, axis in enumerate("xyz"):
            registers[f"%{name}.{axis}"] = flat // math.prod(sides[:at]) % sides[at]
            registers[f"%n{name}.{axis}"] = np.asarray(sides[at])
    return registers
