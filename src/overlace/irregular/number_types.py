"""NumPy's number types, and how a device holds them."""

import re
from typing import Any

import numpy as np

from overlace.errors import OverlaceError

C_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "uint8": "unsigned char",
    "int16": "short",
    "uint16": "unsigned short",
    "int32": "int",
    "uint32": "unsigned int",
    "int64": "i64",
    "uint64": "u64",
    "float32": "float",
    "float64": "double",
    "complex64": "complex64",
    "complex128": "complex128",
}
MAX_COMPONENTS = 256  # Each thread holds a few whole results.
_KNOWN = "bool, an integer type, float16, float32, float64, complex64 or complex128"


def held_as(dtype: np.dtype[Any], what: str) -> np.dtype[Any]:
    """float16 is widened, as not every OpenCL device can read it through a pointer."""
    name = "float32" if dtype.name == "float16" else dtype.name
    if name not in C_TYPES:
        raise OverlaceError(f"{what} holds {dtype}, which a device cannot. Convert it to {_KNOWN}.")
    return np.dtype(name)


def parse_result(result: Any) -> tuple[np.dtype[Any], int | None]:
    """The type of a number, and how many a vector has: from "float32x3", or any NumPy dtype."""
    spelt = result
    if isinstance(result, str) and (match := re.fullmatch(r"(\w+)(?<!comple)x(\d+)", result)):
        spelt = (match[1], (int(match[2]),))
    try:
        # To C, a bare "float" or "int" has 32 bits, and to NumPy 64.
        if result is None or re.fullmatch(r"(float|u?int|complex)(x\d+)?", str(result)):
            raise TypeError
        dtype = np.dtype(spelt)
    except (TypeError, ValueError, SyntaxError) as error:
        raise OverlaceError(
            f'The result "{result}" must be one of NumPy\'s types: {_KNOWN}. '
            'A vector is written as "float32x3".'
        ) from error
    held_as(dtype.base, "The result")
    if dtype.ndim > 1 or (dtype.ndim and not 0 < dtype.shape[0] <= MAX_COMPONENTS):
        raise OverlaceError(
            f"A vector result has 1 to {MAX_COMPONENTS} numbers in one row, not {dtype.shape}."
        )
    return np.dtype(dtype.base.name), dtype.shape[0] if dtype.ndim else None


def identity_of(combine: str, dtype: np.dtype[Any]) -> str:
    """In C, for a real type."""
    if combine not in ("min", "max"):
        return "0"
    if dtype.kind == "b":
        return "1" if combine == "min" else "0"
    if dtype.kind == "f":
        return "INFINITY" if combine == "min" else "-INFINITY"
    limits = np.iinfo(dtype)
    suffix = ("U" if limits.min == 0 else "") + ("L" if limits.bits == 64 else "")
    if combine == "min":
        return f"{limits.max}{suffix}"
    return f"(-{limits.max}{suffix} - 1)" if limits.min else "0"
