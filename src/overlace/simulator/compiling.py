"""How the core's functions are compiled. Only the process of `building` imports them."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    # The core allocates nothing, so it needs no reference counting, and it never divides by zero.
    jit = numba.njit(
        no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False, error_model="numpy"
    )
    return cast(Function, jit(function))
