"""PTX's integer arithmetic, for many threads at once. It decides addresses and branches."""

import re
import struct
from collections.abc import Callable

import numpy as np

from overlace.costs.ptx.blocks import Instruction
from overlace.trace.arrays import Ints

# A value is an integer for each thread. If it is unknown, it is the names of what it depends on.
Unknown = frozenset[str]
Value = Ints | Unknown
DATA: Unknown = frozenset({"data"})
STRUCTURE: Unknown = frozenset({"a structure"})  # Passed by value. --arg cannot set it.

_EXTREME = 1e5
_TYPE = re.compile(r"(bf|tf|[bsuf])(\d+)(x2)?|pred")
_COMPARISONS: dict[str, Callable[[Ints, Ints], object]] = {
    "eq": np.equal,
    "ne": np.not_equal,
    **dict.fromkeys(("lt", "lo"), np.less),
    **dict.fromkeys(("le", "ls"), np.less_equal),
    **dict.fromkeys(("gt", "hi"), np.greater),
    **dict.fromkeys(("ge", "hs"), np.greater_equal),
}


def _quotient(a: Ints, b: Ints) -> Ints:
    return np.sign(a) * np.sign(b) * (np.abs(a) // np.maximum(np.abs(b), 1))  # Towards zero.


_ARITHMETIC: dict[str, Callable[..., Ints]] = {
    **dict.fromkeys(("mov", "cvt", "cvta"), lambda a: a),
    "add": np.add,
    "sub": np.subtract,
    **dict.fromkeys(("mul", "mul24"), np.multiply),
    **dict.fromkeys(("mad", "mad24"), lambda a, b, c: a * b + c),
    "div": _quotient,
    "rem": lambda a, b: a - b * _quotient(a, b),
    "min": np.minimum,
    "max": np.maximum,
    "neg": np.negative,
    "abs": np.abs,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "selp": lambda a, b, choice: b + choice * (a - b),
    "bfe": lambda a, start, length: (a >> start) & ((1 << length) - 1),
    "bfi": lambda a, b, at, n: (b & ~(((1 << n) - 1) << at)) | ((a & ((1 << n) - 1)) << at),
}


def types_of(instruction: Instruction) -> list[str]:
    return [modifier for modifier in instruction.modifiers if _TYPE.fullmatch(modifier)]


def bits_of(kind: str) -> int:
    parts = _TYPE.fullmatch(kind)
    return int(parts[2]) * (2 if parts[3] else 1) if parts and parts[2] else 1


def is_integer_arithmetic(instruction: Instruction) -> bool:
    is_known = instruction.operation in _ARITHMETIC or instruction.operation == "setp"
    is_packed = any(operand.startswith("{") for operand in instruction.operands)
    types = types_of(instruction)
    return is_known and bool(types) and not is_packed and not any("f" in kind for kind in types)


def evaluate(instruction: Instruction, inputs: list[Value]) -> Value:
    """The result of integer arithmetic."""
    known = [value for value in inputs if not isinstance(value, frozenset)]
    if len(known) < len(inputs):
        return frozenset().union(*(value for value in inputs if isinstance(value, frozenset)))
    operation, modifiers = instruction.operation, instruction.modifiers
    types = types_of(instruction)
    known[:2] = (_wrapped(value, types[-1]) for value in known[:2])
    if operation == "setp":
        holds = np.asarray(_COMPARISONS[modifiers[0]](known[0], known[1]), dtype=np.int64)
        return _ARITHMETIC[modifiers[1]](holds, known[2]) if len(known) > 2 else holds
    if "hi" in modifiers:
        bits = bits_of(types[0])
        exact = object if bits == 64 else np.uint64 if types[0][0] == "u" else np.int64
        high = (known[0].astype(exact) * known[1].astype(exact)) >> bits
        return np.asarray(high).astype(np.int64) + sum(known[2:])
    result = _ARITHMETIC[operation](*known)
    return result if "wide" in modifiers else _wrapped(result, types[0])


def against_extreme(instruction: Instruction) -> Value:
    """Data is taken to be smaller than a huge constant, which skips the slow paths of sin and cos."""
    comparison = _COMPARISONS.get(instruction.modifiers[0].removesuffix("u"))
    literal = re.fullmatch(r"0([fd])([\dA-Fa-f]+)", instruction.operands[-1])
    if not comparison or not literal:
        return DATA
    (constant,) = struct.unpack(f">{literal[1]}", bytes.fromhex(literal[2]))
    holds = comparison(np.asarray(0), constant)
    return np.asarray(holds, dtype=np.int64) if abs(constant) >= _EXTREME else DATA


def _wrapped(value: Ints, kind: str) -> Ints:
    bits = bits_of(kind)
    if bits >= 64:
        return value
    half = 1 << bits - 1 if kind[0] == "s" else 0
    return ((value + half) & (1 << bits) - 1) - half
