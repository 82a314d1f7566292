"""Reads PyTorch's execution trace: each operator's tensors, without times or kernels."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from overlace.errors import OverlaceError
from overlace.formats import limits
from overlace.formats.base import HEAD_BYTES, Source, reading

_HEADER = re.compile(r'\s*\{\s*"schema"\s*:\s*"\d[^\[]{0,300}"nodes"\s*:\s*\[')
_USER_SCOPE = 7
_TAIL_CHARACTERS = 20_000  # Nearly always holds the start of a node.
_PROCESS = re.compile(r'"pid"\s*:\s*(\d{1,18})')
_NODE_START = re.compile(r'\{\s*"(?:id"|name"\s*:\s*"[^"]*"\s*,\s*"id")')
_END = re.compile(r'\]\s*,\s*"finish_ts"[^{]*$')
# The observer does not escape names, so a quote in an annotation's breaks its JSON.
_ODD_NAME = re.compile(r'(?m)^(\s*(?:"id": \d+, )?"name": )".*["\\\t].*"(?=, "(?:ctrl_deps|id)")')


class Values(msgspec.Struct, gc=False):
    """Arguments or results. A tensor's value is [id, storage, offset, elements, size, device]."""

    values: list[Any] = []
    types: list[str] = []
    shapes: list[Any] = []
    strides: list[Any] = []  # Since schema 1.1.1.


class _Attribute(msgspec.Struct, gc=False):
    name: str
    value: Any = None


class Node(msgspec.Struct, gc=False):
    """An operator or an annotation. Ids rise in the order in which nodes began."""

    id: int
    name: str
    # Schema 1.0.1 has these keys, and later ones are brought into the same form.
    parent: int = 0
    op_schema: str = ""
    scope: int = 0
    inputs: Values | list[Any] = []
    outputs: Values | list[Any] = []
    input_types: list[str] = []
    output_types: list[str] = []
    ctrl_deps: int = 0
    attrs: list[_Attribute] = []

    @property
    def is_annotation(self) -> bool:
        return self.scope == _USER_SCOPE

    @property
    def arguments(self) -> Values:
        given = self.inputs
        return given if isinstance(given, Values) else Values(given, self.input_types)

    @property
    def results(self) -> Values:
        given = self.outputs
        return given if isinstance(given, Values) else Values(given, self.output_types)


_NODES = msgspec.json.Decoder(list[Node])


@dataclass(frozen=True, slots=True)
class ExecutionTrace:
    path: Path
    process: int | None

    def nodes(self) -> Iterator[Node]:
        """In the order in which they ended. Of a file that is cut short, the whole ones."""
        with reading(self.path) as source:
            for text in _batches(source):
                try:
                    nodes = _decoded(text)
                except (msgspec.DecodeError, RecursionError) as error:
                    raise OverlaceError(
                        f"{self.path} is a damaged execution trace ({error}). Record it again."
                    ) from error
                for node in nodes:
                    node.parent = node.parent or node.ctrl_deps
                    for attribute in node.attrs:
                        if attribute.name == "op_schema":
                            node.op_schema = str(attribute.value)
                        elif attribute.name == "scope":
                            node.scope = attribute.value
                    yield node


def recognises(source: Source) -> bool:
    return _HEADER.match(source.head_text) is not None


def is_execution_trace(path: Path) -> bool:
    with suppress(OverlaceError), reading(path) as source:
        return recognises(source)
    return False


def open_execution_trace(path: Path) -> ExecutionTrace:
    """Reads only the header."""
    with reading(path) as source:
        if not (header := _HEADER.match(source.head_text)):
            raise OverlaceError(
                f"{path} is not an execution trace. Give the file that PyTorch's "
                "ExecutionTraceObserver wrote, not the profiler's."
            )
    process = _PROCESS.search(header[0])
    return ExecutionTrace(path, int(process[1]) if process else None)


def _batches(source: Source) -> Iterator[str]:
    """Stretches of whole nodes, so that a large file's text is never held at once."""
    pending, is_first = "", True
    with suppress(EOFError):
        for chunk in codecs.iterdecode(source.chunks(HEAD_BYTES), source.encoding, "replace"):
            pending += _HEADER.sub("", chunk, count=1) if is_first else chunk
            is_first = False
            limits.check_event_size(source.path, len(pending) - HEAD_BYTES, 0)
            last = _last_start(pending, len(pending) - _TAIL_CHARACTERS) or _last_start(pending, 0)
            yield pending[:last]
            pending = pending[last:]
    if end := _END.search(pending):
        yield pending[: end.start()]
        return
    with suppress(msgspec.DecodeError, RecursionError):  # The observer was never stopped.
        _decoded(pending)
        yield pending


def _last_start(text: str, position: int) -> int:
    return max((node.start() for node in _NODE_START.finditer(text, position)), default=0)


def _decoded(text: str) -> list[Node]:
    listed = f"[{text.rstrip().removesuffix(',')}]"
    try:
        return _NODES.decode(listed)
    except msgspec.DecodeError:
        return _NODES.decode(_ODD_NAME.sub(r'\1""', listed))
