"""What a PTX instruction becomes on the machine, and what its accesses to memory touch."""

import math
import re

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
    """Counts for one execution. `warp_` and `tensor_` counts are a warp's, the others a thread's."""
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
    if instruction.operation == "wmma":
        return 16 * 16 * bits_of((types_of(instruction) or ["b32"])[-1]) // 8 // WARP
    if instruction.operation == "ldmatrix":
        fragment = next(operand for operand in instruction.operands if operand.startswith("{"))
        return 4 * (fragment.count(",") + 1)
    vector = next((int(m[1:]) for m in instruction.modifiers if re.fullmatch(r"v\d", m)), 1)
    return max(vector * bits_of((types_of(instruction) or ["b32"])[0]) // 8, 1)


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
