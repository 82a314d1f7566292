"""Writes a loop's header, with an example that builds and runs without overlace."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from overlace.errors import OverlaceError
from overlace.files import replacing
from overlace.irregular.generating import templates
from overlace.irregular.header import header_name, header_source, host_type, interface_of, passed
from overlace.irregular.loop import RESULTS, NestedLoop, on_host
from overlace.irregular.strategies import Group

MAKEFILE, DATA_FILE = "Makefile", "data.bin"

_PRINTED = {
    "float32": ("%.9g", "double"),
    "float64": ("%.17g", "double"),
    "uint64": ("%llu", "unsigned long long"),
}


def source_files(loop: NestedLoop, dialect: str) -> tuple[str, ...]:
    return header_name(loop, dialect), "main.cu" if dialect == "cuda" else "main.c"


def write_program(
    loop: NestedLoop, strategy: str, groups: tuple[Group, ...], dialect: str, folder: Path
) -> list[str]:
    """Return the names of the files. The arrays go into data.bin, one after the other."""
    context = interface_of(loop, strategy, dialect)
    context |= {"subtasks": loop.task_count, "output": _output(loop, dialect)}
    header, main = source_files(loop, dialect)
    texts = {
        header: header_source(loop, strategy, groups, dialect),
        main: templates().get_template("main.j2").render(context),
        MAKEFILE: templates().get_template("Makefile.j2").render(context),
    }
    contents = {name: [text.encode()] for name, text in texts.items()}
    data = (on_host(value).tobytes() for value in passed(loop).values())
    _write_all(folder, {**contents, DATA_FILE: data})
    return [*texts, DATA_FILE]


def _output(loop: NestedLoop, dialect: str) -> dict[str, Any]:
    """The example prints real numbers, with those of one vector or complex value on one line."""
    name = loop.written[0]
    values = loop.bound[name]
    part = np.zeros(0, values.dtype).real.dtype
    parts = values.dtype.itemsize // part.itemsize
    conversion, printed_as = _PRINTED.get(part.name, ("%lld", "long long"))
    return {
        "name": name,
        "type": host_type(part, dialect),
        "count": values.size * parts,
        "per_line": parts * ((loop.components or 1) if name == RESULTS else 1),
        "format": conversion,
        "printed_as": printed_as,
    }


def _write_all(folder: Path, contents: dict[str, Iterable[bytes]]) -> None:
    """The files fit only each other, so none is replaced until all are whole."""
    is_new = not folder.exists()
    try:
        with ExitStack() as stack:
            for name, parts in contents.items():
                temporary = stack.enter_context(replacing(folder / name))
                folder.mkdir(parents=True, exist_ok=True)
                with temporary.open("wb") as file:
                    file.writelines(parts)
    except OverlaceError:
        if is_new:
            with suppress(OSError):
                folder.rmdir()
        raise
