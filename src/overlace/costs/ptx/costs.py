"""What a PTX instruction becomes on the machine, and what its accesses to memory touch."""

import math
import re
from dataclasses import replace

import numpy as np

from overlace.costs.ptx.blocks import Instruction
from overlace.costs.ptx.values import bits_of, types_of
from overlace.trace.arrays import Flags, Ints

WARP = 32
SECTOR_BYTES = 32
ATOMICS = ("atom", "red")
_BANKS, _BANK_BYTES = 32, 4

_APPROXIMATED = ("sin", "cos", "ex2", "lg2", "tanh", "rsqrt", "rcp", "sqrt", "div")
_INTEGER = (
    *("add", "sub", "mul", "mad", "min", "max", "neg", "abs", "setp", "selp"),
    *("and", "or", "xor", "not", "shl", "shr", "shf", "bfe", "bfi", "lop3", "prmt"),
)
_FLOPS = {"add": 1, "sub": 1, "mul": 1, "fma": 2, "mad": 2}
# Instructions in the sequences that emulate division, and that refine an approximation.
_INTEGER_DIVISION, _REFINEMENT_STEPS = 18, 6


def instruction_cost(instruction: Instruction) -> dict[str, float]:
    """Counts for one execution. Each is a warp's or a thread's, as in `Launches`."""
    operation, modifiers = instruction.operation, instruction.modifiers
    types = types_of(instruction) or ["b32"]
    kind, is_float = types[0], any("f" in kind for kind in types)
    # Moves, parameters and the widening of an index are folded into the instruction that uses them.
    is_folded = operation in ("mov", "cvta") or (operation == "cvt" and not is_float)
    is_operand = operation in ("ld", "st") and modifiers[0] in ("param", "const")
    if is_folded or is_operand or (operation == "mul" and "wide" in modifiers):
        return {}
    if operation in ("mma", "wgmma") or (operation == "wmma" and "mma" in modifiers):
        return _tensor_cost(instruction)
    if operation == "bra":
        return {"warp_instructions": 1, "branch_instructions": 1}
    if operation == "wmma":
        return {"warp_instructions": 4}
    if operation in ("bar", "barrier") and "warp" not in modifiers:
        return {"warp_instructions": 1, "barriers": 1}
    if not is_float:
        if operation in ("div", "rem"):
            steps = _INTEGER_DIVISION * max(bits_of(kind) // 32, 1)
            return {
                "warp_instructions": steps,
                "integer_instructions": steps - 3,
                "special_instructions": 3,
            }
        return {"warp_instructions": 1, "integer_instructions": operation in _INTEGER}
    width = "fp64" if kind == "f64" else "fp32" if kind == "f32" else "fp16"
    pipe = "fp64_instructions" if kind == "f64" else "fp32_instructions"
    if operation in _APPROXIMATED:
        steps = 0 if "approx" in modifiers else _REFINEMENT_STEPS
        cost = {"special_instructions": 1, pipe: steps, f"{width}_flops": 2 * steps}
        return {"warp_instructions": 1 + 1.5 * steps, **cost}
    if operation in _FLOPS:
        flops = _FLOPS[operation] * (2 if kind.endswith("x2") else 1)
        return {"warp_instructions": 1, pipe: 1, f"{width}_flops": flops}
    return {"warp_instructions": 1, "special_instructions": operation == "cvt"}


def _tensor_cost(instruction: Instruction) -> dict[str, float]:
    shape = re.search(r"m(\d+)n(\d+)k(\d+)", ".".join(instruction.modifiers))
    flops = 2 * math.prod(map(int, shape.groups())) if shape else 0
    flops //= 4 if instruction.operation == "wgmma" else 1  # Four warps share one.
    steps = max(flops / (2 * 16 * 8 * 16), 1)
    return {"warp_instructions": steps, "tensor_instructions": steps, "tensor_flops": flops}


def access_bytes(instruction: Instruction) -> int:
    """What one thread loads or stores."""
    if instruction.operation == "cp":
        return int(instruction.operands[2]) if instruction.operands[2].isdigit() else 16
    if instruction.operation == "wmma":  # Of one quarter of the tile.
        return 8 * 8 * bits_of((types_of(instruction) or ["b32"])[-1]) // 8 // WARP
    if instruction.operation == "ldmatrix":
        fragment = next(operand for operand in instruction.operands if operand.startswith("{"))
        return 4 * (fragment.count(",") + 1)
    vector = next((int(m[1:]) for m in instruction.modifiers if re.fullmatch(r"v\d", m)), 1)
    return max(vector * bits_of((types_of(instruction) or ["b32"])[0]) // 8, 1)


def tile_offsets(instruction: Instruction, stride: Ints, threads: int) -> list[Ints]:
    """A warp moves a 16x16 tile in four accesses of 8x8, with four lanes to a row."""
    row, pair = np.divmod(np.arange(threads) % WARP, 4)
    corners = (down * stride + across for down in (0, 8) for across in (0, 8))
    return [(at + row * stride + 2 * pair) * access_bytes(instruction) // 2 for at in corners]


def merged_loads(instructions: list[Instruction]) -> dict[int, Instruction | None]:
    """By place in a basic block: the assembler reads four adjacent words of shared memory at once.

    The first of them becomes the wide load, and the others None. It needs an aligned address.
    """
    runs: dict[str, dict[int, int]] = {}  # By address register, the place of each offset's load.
    merged: dict[int, Instruction | None] = {}
    for place, instruction in enumerate(instructions):
        is_load = instruction.operation == "ld" and not instruction.guard
        if is_load and re.fullmatch(r"shared\.[fsub]32", ".".join(instruction.modifiers)):
            name, _, offset = instruction.operands[1].strip("[]").partition("+")
            run, start = runs.setdefault(name, {}), int(offset or 0) // 16 * 16
            run[int(offset or 0)] = place
            if run.keys() >= {*range(start, start + 16, 4)}:
                places = [run.pop(at) for at in range(start, start + 16, 4)]
                first = instructions[places[0]]
                merged |= dict.fromkeys(places)
                merged[places[0]] = replace(first, modifiers=("shared", "v4", "b32"))
        elif instruction.operation in ("bar", "barrier") or "shared" in instruction.modifiers:
            runs = runs if instruction.operation == "ld" else {}
        elif instruction.operands:
            runs.pop(instruction.operands[0], None)
    return merged


def distinct_in_warps(units: Ints, active: Flags) -> Ints:
    """A row for each warp: the distinct sectors or words that its active threads touch, or -1."""
    ordered = np.sort(np.where(active, units, -1).reshape(-1, WARP), axis=1)
    return np.where(np.diff(ordered, axis=1, prepend=-1) != 0, ordered, -1)


def atomic_operations(instruction: Instruction, address: Ints, active: Flags) -> Ints:
    """For each warp, its operations on sectors. Threads with the same address take turns."""
    addresses = (distinct_in_warps(address, active) >= 0).sum(axis=1)
    sectors = (distinct_in_warps(address // SECTOR_BYTES, active) >= 0).sum(axis=1)
    turns = -(-active.reshape(-1, WARP).sum(axis=1) // np.maximum(addresses, 1))
    # The assembler combines a warp's integer updates of one address into one.
    is_combined = not {"cas", "exch"} & {*instruction.modifiers} and not any(
        "f" in kind for kind in types_of(instruction)
    )
    return np.where(is_combined & (addresses == 1), 1, sectors * turns)


def shared_transactions(address: Ints, active: Flags, size_bytes: int) -> Ints:
    """For each warp, the most distinct words that it asks of one bank."""
    unit_bytes = max(size_bytes, _BANK_BYTES)
    banks = max(_BANKS * _BANK_BYTES // unit_bytes, 1)
    words = distinct_in_warps(address // unit_bytes & 0xFFFFFFFF, active)
    slots = (np.arange(len(words))[:, None] * banks + words % banks)[words >= 0]
    return np.bincount(slots, minlength=len(words) * banks).reshape(-1, banks).max(axis=1)
