"""How the core's functions are compiled. Only the process of `building` imports them."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core.registry import CPUDispatcher

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    "nopython": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "no_rewrites": True,  # They serve array expressions.
    # The core allocates nothing, so it needs no reference counting, and it never divides by zero.
    "_nrt": False,
    "error_model": "numpy",
}


class _Widening(CPUDispatcher):  # type: ignore[misc]
    """numba would compile a function again for each narrow or constant integer that it is given."""

    def get_call_template(self, kinds: Any, named: Any) -> Any:
        wide = [numba.int64 if isinstance(kind, numba.types.Integer) else kind for kind in kinds]
        return super().get_call_template(wide, named)


def compiled(function: Function) -> Function:
    return cast(Function, _Widening(function, targetoptions=_OPTIONS))
