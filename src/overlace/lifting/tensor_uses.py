"""Finds which of an execution trace's operators depend on which, from their tensors' storage."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from overlace.formats.execution_trace import Node, Values
from overlace.trace.frameworks.operator_effects import COPY, OPERATOR, effects_of

_WHOLE = (0, sys.maxsize)
_GENERATOR = -1  # Stands for the random state, as a storage that every draw writes.
_MOST_SLICES = 256  # Of one storage that are told apart, since each use is compared with each.
_OPERATOR = re.compile(OPERATOR)


class _Span(NamedTuple):
    """The bytes of a storage between which a tensor lies."""

    storage: int
    start: int
    end: int


@dataclass(slots=True, kw_only=True)
class Operator:
    """One that no other operator called, with all that happens inside it."""

    id: int
    name: str
    is_known: bool
    has_inner: bool = False
    is_host_read: bool = False
    reads: set[_Span] = field(default_factory=set)
    writes: set[_Span] = field(default_factory=set)
    allocated: set[int] = field(default_factory=set)
    after: set[int] = field(default_factory=set)  # The positions of the operators that it needs.


def operators_of(nodes: Iterable[Node]) -> list[Operator]:
    """The outermost operators in the order in which they began, with their dependencies."""
    inside: defaultdict[int, list[Operator]] = defaultdict(list)
    for node in nodes:  # A node comes after all that it called.
        inner = inside.pop(node.id, [])
        is_operator = _OPERATOR.match(node.name) and not node.is_annotation
        inside[node.parent] += [_operator(node, inner)] if is_operator else inner
    operators = sorted((o for listed in inside.values() for o in listed), key=lambda o: o.id)
    _add_dependencies(operators)
    return operators


def _operator(node: Node, inner: list[Operator]) -> Operator:
    effects, arguments = effects_of(node.name, node.op_schema), node.arguments
    values = dict(enumerate(arguments.values))
    given, returned = _tensors(arguments), _tensors(node.results)
    storages = {span.storage for _, span, _ in given}
    new = {span.storage for _, span, _ in returned} - storages
    operator = Operator(id=node.id, name=node.name, is_known=effects.is_known)
    operator.has_inner = bool(inner)
    if 0 in storages or 0 in new:  # Such as a sparse tensor, whose parts are not listed.
        operator.is_known = False
    writes_all = effects.writes_all or not operator.is_known
    written = effects.written
    if effects.training is None or values.get(effects.training) is not False:
        written |= effects.statistics
    if writes_all:
        operator.writes = {_Span(storage, *_WHOLE) for storage in storages | new}
    elif written or new or not effects.returns_views:
        operator.reads = {span for _, span, _ in given if effects.reads}
        operator.writes = {span for k, span, _ in given if k in written}
        if effects.returns_written:  # It may have been resized.
            operator.writes |= {span for _, span, _ in returned}
        else:
            operator.writes |= {_Span(storage, *_WHOLE) for storage in new}
            operator.allocated = set() if effects.returns_views else new
    if effects.is_random or (effects.dropout is not None and values.get(effects.dropout)):
        operator.writes.add(_Span(_GENERATOR, *_WHOLE))
    on_host = [device == "cpu" for _, _, device in given]
    is_download = node.name == COPY and on_host == [True, False] and not values.get(2)
    operator.is_host_read = is_download or (effects.is_host_read and not all(on_host))
    for called in inner:  # Autocast's cached weights, for one, appear only here.
        operator.reads |= called.reads
        operator.writes |= called.writes
        operator.allocated |= called.allocated
        operator.is_known &= called.is_known
        operator.is_host_read |= called.is_host_read
    operator.allocated -= storages
    return operator


def _tensors(listed: Values) -> list[tuple[int, _Span, str]]:
    """Each tensor that has elements: its argument's position, its bytes and its device."""
    found = []
    has_strides = len(listed.strides) == len(listed.shapes) == len(listed.values)
    for k, (value, kind) in enumerate(zip(listed.values, listed.types, strict=False)):
        if "Tensor" not in kind:
            continue
        layout = (listed.shapes[k], listed.strides[k]) if has_strides else (None, None)
        tensors = list(_flattened(value, *layout))
        # An absent optional tensor has no storage either.
        is_opaque = sum(not span.storage for span, _ in tensors) > kind.count("nullptr")
        found += [(k, s, device) for s, device in tensors if (s.end if s.storage else is_opaque)]
    return found


def _flattened(value: Any, shape: Any, strides: Any) -> Iterator[tuple[_Span, str]]:
    match value:
        case [int(), int(storage), int(offset), int(count), int(size), str(device)]:
            if not count:
                yield _Span(storage, 0, 0), device
                return
            try:
                last = offset + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
                yield _Span(storage, offset * size, (last + 1) * size), device
            except (TypeError, ValueError):  # Without strides, a view may reach anywhere.
                yield _Span(storage, *_WHOLE), device
        case list():
            is_laid_out = all(type(p) is list and len(p) == len(value) for p in (shape, strides))
            for k, item in enumerate(value):
                yield from _flattened(item, *((shape[k], strides[k]) if is_laid_out else (0, 0)))


_Uses = defaultdict[int, list[tuple[int, int, int]]]  # By storage: start, end and operator.


def _add_dependencies(operators: list[Operator]) -> None:
    """Read after write, write after read, and write after write."""
    readers: _Uses = defaultdict(list)
    writers: _Uses = defaultdict(list)
    host_read: set[int] = set()
    for k, operator in enumerate(operators):
        # A storage's id stands for its address. Memory that was freed and handed out again
        # is no dependency: on another stream the allocator would hand out other memory.
        for storage in operator.allocated:
            readers.pop(storage, None)
            writers.pop(storage, None)
        for storage, start, end in operator.reads - operator.writes:
            operator.after.update(o for a, b, o in writers[storage] if a < end and start < b)
            readers[storage].append((start, end, k))
        for storage, *extent in operator.writes:
            start, end = _WHOLE if len(writers[storage]) > _MOST_SLICES else extent
            for uses in (readers[storage], writers[storage]):
                operator.after.update(o for a, b, o in uses if a < end and start < b)
                # An unknown operator's write is a guess, so it hides no known use from later ones.
                uses[:] = [
                    (a, b, o)
                    for a, b, o in uses
                    if a < start or end < b or operators[o].is_known > operator.is_known
                ]
            writers[storage].append((start, end, k))
        # Python may compute any later argument from a value that it has read.
        operator.after = (operator.after | host_read) - {k}
        if operator.is_host_read:
            host_read = {k}
