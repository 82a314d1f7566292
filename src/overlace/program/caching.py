"""Remembers what was worked out from some of a program's columns.

Advice tries dozens of changed programs, and each shares the columns that its change left alone.
"""

import weakref
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])


def cached_by_columns(function: Function) -> Function:
    """Keep each result for as long as all the arrays among its arguments live.

    Nobody writes into a column, so the same array means the same values. Other arguments are
    compared by value. A result is shared, and must not hold one of the arrays, or neither is freed.
    """
    entries: dict[Hashable, tuple[Any, list[weakref.ref[Any]]]] = {}

    @wraps(function)
    def cached(*arguments: Any) -> Any:
        key = tuple(id(one) if isinstance(one, np.ndarray) else one for one in arguments)
        if (entry := entries.get(key)) is None:
            columns = (one for one in arguments if isinstance(one, np.ndarray))
            watchers = [weakref.ref(column, lambda _: entries.pop(key, None)) for column in columns]
            entry = entries[key] = function(*arguments), watchers
        return entry[0]

    return cast(Function, cached)
