"""Opens a backend by name, or the first that works."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from overlace.backends.base import Backend, UnavailableError
from overlace.backends.cuda import CudaBackend
from overlace.backends.opencl import OpenClBackend
from overlace.errors import OverlaceError, suggestion

_Opened = TypeVar("_Opened")
BACKENDS: dict[str, Callable[[], Backend]] = {"cuda": CudaBackend, "opencl": OpenClBackend}


def check_backend_name(name: str) -> None:
    if name not in BACKENDS:
        raise OverlaceError(
            f'No backend is called "{name}".{suggestion(name, BACKENDS)} '
            f"The backends are {' and '.join(BACKENDS)}."
        )


def open_backend(names: Sequence[str]) -> Backend:
    return first_that_opens(names, BACKENDS)


def first_that_opens(names: Sequence[str], openers: Mapping[str, Callable[[], _Opened]]) -> _Opened:
    reasons = []
    for name in names:
        check_backend_name(name)
        try:
            return openers[name]()
        except UnavailableError as error:
            reasons.append(str(error))
    raise UnavailableError("\n".join(reasons))
