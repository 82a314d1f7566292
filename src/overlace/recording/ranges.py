"""`overlace.range`, which names a stretch of a Python program in its recording."""

import ctypes
import functools
import os
import types
import warnings
from collections.abc import AsyncGenerator, Callable, Generator
from threading import get_ident
from typing import Any, TypeVar, cast

from overlace.errors import OverlaceError

Function = TypeVar("Function", bound=Callable[..., Any])


def _load_collector() -> ctypes.PyDLL | None:
    path = os.environ.get("OVERLACE_RANGES")
    if not path:
        return None
    try:
        # PyDLL keeps the GIL. Giving it up would let a range change which thread runs next.
        collector = ctypes.PyDLL(path)
    except OSError as error:
        warnings.warn(f"overlace cannot record this process's ranges: {error}", stacklevel=1)
        return None
    collector.overlace_range_begin.argtypes = [ctypes.c_char_p]
    collector.overlace_range_begin.restype = ctypes.c_int64
    collector.overlace_range_end.argtypes = [ctypes.c_int64]
    collector.overlace_range_end.restype = None
    return collector


_COLLECTOR = _load_collector()


class range:
    """Under `overlace record`, device work that this thread launches inside belongs to `name`.

    Use it in a `with` statement or as a decorator. Outside a recording it does nothing.

    A decorated generator or coroutine is inside its range only while it runs, so the work of
    others is left out. A `with` block stays open across `yield` and `await`.

    >>> @overlace.range("step")
    ... def step(batch):
    ...     with overlace.range("forward"):
    ...         return 2 * batch
    >>> step(21)
    42
    """

    __slots__ = ("_ids_by_thread", "name")

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise OverlaceError(
                f"A range's name must be a string, and not a {type(name).__name__}. "
                'Write overlace.range("name").'
            )
        self.name = name
        self._ids_by_thread: dict[int, list[int]] = {}

    def __enter__(self) -> None:
        if _COLLECTOR:
            ids = self._ids_by_thread.setdefault(get_ident(), [])
            ids.append(_COLLECTOR.overlace_range_begin(self.name.encode(errors="replace")))

    def __exit__(self, *_: object) -> None:
        if _COLLECTOR:
            # A generator may be finished by another thread than the one that began it.
            ids = self._ids_by_thread.get(get_ident()) or max(
                self._ids_by_thread.copy().values(), key=len
            )
            _COLLECTOR.overlace_range_end(ids.pop())

    def __call__(self, function: Function) -> Function:
        if not _COLLECTOR:
            return function
        import inspect

        if inspect.isasyncgenfunction(function):
            wrap = _wrap_async_generator
        elif inspect.iscoroutinefunction(function):
            wrap = _wrap_coroutine
        elif inspect.isgeneratorfunction(function):
            wrap = _wrap_generator
        else:
            wrap = _wrap_function
        return cast(Function, functools.wraps(function)(wrap(self.name, function)))


@types.coroutine
def _stepped(name: str, steps: Any) -> Generator[Any, Any, Any]:
    """Like `yield from` or `await`, with a range from each resumption to the next suspension."""
    resume, given = steps.send, None
    while True:
        try:
            with range(name):
                # In a list, so that this frame does not keep a yielded array alive.
                yielded = [resume(given)]
        except StopIteration as stop:
            return stop.value
        try:
            resume, given = steps.send, (yield yielded.pop())
        except BaseException as error:
            resume, given = steps.throw, error


def _wrap_function(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with range(name):
            return function(*args, **kwargs)

    return wrapper


def _wrap_generator(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from _stepped(name, function(*args, **kwargs)))

    return wrapper


def _wrap_coroutine(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        return await _stepped(name, function(*args, **kwargs))

    return wrapper


def _wrap_async_generator(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        items = function(*args, **kwargs)
        step = items.asend(None)
        while True:
            try:
                yielded = [await _stepped(name, step)]
            except StopAsyncIteration:
                return
            try:
                step = items.asend((yield yielded.pop()))
            except GeneratorExit:
                await _stepped(name, items.aclose())
                raise
            except BaseException as error:
                step = items.athrow(error)

    return wrapper
