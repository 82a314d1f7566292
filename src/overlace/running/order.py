"""Turns a plan's streams and dependencies into launches and the events between them."""

import heapq
import re
from collections.abc import Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import groupby
from typing import Protocol

from overlace.backends.base import Order, Step
from overlace.errors import OverlaceError, suggestion


class OrderedOp(Protocol):
    """What a workload file says of when an operation may run."""

    @property
    def name(self) -> str: ...
    @property
    def after(self) -> Sequence[str]: ...
    @property
    def stream(self) -> int | str | None: ...
    @property
    def priority(self) -> int | None: ...


def launch_order(ops: Sequence[OrderedOp]) -> Order:
    """File order, except that an event must be recorded before anything can wait for it."""
    numbers: dict[object, int] = {}
    streams = [
        numbers.setdefault(("private", k) if op.stream is None else op.stream, len(numbers))
        for k, op in enumerate(ops)
    ]
    needs = _dependencies(ops, streams, numbers.get("default"))
    issued = _issue_order(ops, needs)
    waits: dict[int, list[int]] = {k: [] for k in issued}
    latest_awaited: dict[tuple[int, int], int] = {}
    for k in issued:
        # A stream runs in order, so a wait for one operation covers those before it.
        for other in sorted(needs[k], reverse=True):
            pair = (streams[k], streams[other])
            if streams[k] != streams[other] and latest_awaited.get(pair, -1) < other:
                latest_awaited[pair] = other
                waits[k].insert(0, other)
    awaited = {other for others in waits.values() for other in others}
    return Order(
        steps=tuple(
            Step(op=k, stream=streams[k], waits=tuple(waits[k]), is_awaited=k in awaited)
            for k in issued
        ),
        priorities=_priorities(ops, streams),
    )


def kernels_of(names: Sequence[str]) -> list[tuple[str, int]]:
    """Each launch's kernel, and which of its launches it is in the given order, from 0.

    >>> kernels_of(["gemm#2", "gemm", "fill", "fill", "step#7"])
    [('gemm', 1), ('gemm', 0), ('fill', 0), ('fill', 1), ('step#7', 0)]
    """
    known = set(names)
    numbered = [re.fullmatch(r"(?s)(.+)#([1-9]\d{0,8})", name) for name in names]
    given = sorted(
        (match[1], int(match[2]), k) if match and match[1] in known else (names[k], 0, k)
        for k, match in enumerate(numbered)
    )
    launches = {
        k: (kernel, number)
        for kernel, same in groupby(given, key=lambda launch: launch[0])
        for number, (_, _, k) in enumerate(same)
    }
    return [launches[k] for k in range(len(names))]


def _dependencies(
    ops: Sequence[OrderedOp], streams: list[int], default: int | None
) -> list[set[int]]:
    named = {op.name: k for k, op in reversed(list(enumerate(ops)))}
    last_on_stream: dict[int, int] = {}
    needs = []
    for k, (op, stream) in enumerate(zip(ops, streams, strict=True)):
        for name in op.after:
            if name not in named:
                raise OverlaceError(
                    f'Operation "{op.name}" comes after "{name}", which does not exist.'
                    f"{suggestion(name, named)}"
                )
        # A graph cannot capture the legacy default stream, so events stand in for its waits.
        followed = last_on_stream if stream == default else (stream, default)
        in_stream_order = {last_on_stream[s] for s in followed if s in last_on_stream}
        needs.append({named[name] for name in op.after} | in_stream_order)
        named[op.name] = last_on_stream[stream] = k
    return needs


def _issue_order(ops: Sequence[OrderedOp], needs: list[set[int]]) -> list[int]:
    sorter = TopologicalSorter(dict(enumerate(needs)))
    with suppress(CycleError):  # It still sorts all that the cycle does not block.
        sorter.prepare()
    ready, issued = sorted(sorter.get_ready()), []
    while ready:
        issued.append(heapq.heappop(ready))
        sorter.done(issued[-1])
        for k in sorter.get_ready():
            heapq.heappush(ready, k)
    if blocked := set(range(len(ops))) - set(issued):
        stuck = ops[min(blocked)]
        raise OverlaceError(
            f'Operation "{stuck.name}" can never start: after and stream order form a cycle.'
        )
    return issued


def _priorities(ops: Sequence[OrderedOp], streams: list[int]) -> tuple[int, ...]:
    """CUDA has only a few levels, from 0 down, so a file's numbers count by their rank."""
    stated = dict.fromkeys(streams, 0)
    for op, stream in zip(ops, streams, strict=True):
        if op.priority is not None:
            stated[stream] = op.priority
    levels = sorted(set(stated.values()), reverse=True)
    return tuple(-levels.index(priority) for priority in stated.values())
