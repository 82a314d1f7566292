"""Shortens the command's start. These settings are the whole process's, so the API leaves them."""

import atexit
import dataclasses
import gc
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any


def hasten() -> None:
    # Searching the imported objects for cycles would double the time for a small trace.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    # Python 3.11 and 3.12 compile six methods for each dataclass, of which a run calls about one.
    if sys.version_info < (3, 13):
        vars(dataclasses)["_create_fn"] = partial(_deferred, vars(dataclasses)["_create_fn"])


def _deferred(create: Callable[..., Any], name: str, *source: Any, **names: Any) -> Any:
    """A method that is compiled when it is first called."""
    if name not in ("__repr__", "__eq__", "__hash__", "__setattr__", "__delattr__"):
        return create(name, *source, **names)
    method = cache(lambda: create(name, *source, **names))

    def call(*arguments: Any) -> Any:
        return method()(*arguments)

    call.__name__ = name
    return call
