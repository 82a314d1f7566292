"""Turns a compiler's log on generated kernels into errors in the loop's own lines."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from overlace.backends.base import UnavailableError
from overlace.backends.executors import build_cubin
from overlace.backends.nvrtc import CompileError, nearest_architecture
from overlace.errors import suggestion
from overlace.irregular.generating import kernel_source
from overlace.irregular.loop import NestedLoop

_MOST_SHOWN = 3  # Later errors mostly follow from the first.
# As NVRTC, Clang and PoCL write an error.
_ERROR = re.compile(
    r"^(?:.*?(?:\((\d+)\)|:(\d+):\d+): (?:\w+ )?error[^:]*|error: .*?:(\d+):\d+(?: <.*?>)?): (.*)",
    re.MULTILINE,
)
_FIELD = re.compile(r"/\* The loop's (body|when|finish): \*/")
_UNKNOWN_NAME = re.compile(r"""identifier "(\w+)" is undefined|undeclared identifier '(\w+)'""")


@contextmanager
def pointing_at_code(loop: NestedLoop, source: str) -> Iterator[None]:
    """Wraps the compiling of `source`, the loop's kernels."""
    try:
        yield
    except CompileError as error:
        found: dict[tuple[str, int], str] = {}
        for *numbers, message in _ERROR.findall(error.log):
            if place := _place(loop, source, int("".join(numbers))):
                found.setdefault(place, message)
        if not found:
            raise
        errors = [_described(loop, *place, message) for place, message in found.items()]
        lines = [f'The loop "{loop.name}" does not compile:', *errors[:_MOST_SHOWN]]
        raise CompileError("\n".join(lines)) from error


def check_compiles(loop: NestedLoop, dialect: str) -> None:
    """For use without a device. NVRTC needs none, but OpenCL's compiler comes with one."""
    if dialect == "cuda":
        source = kernel_source(loop, "thread", dialect)
        with suppress(UnavailableError), pointing_at_code(loop, source):
            what = f'The loop "{loop.name}"'
            build_cubin(source, what, nearest_architecture((9, 0)), with_children=False)


def _place(loop: NestedLoop, source: str, number: int) -> tuple[str, int] | None:
    """The field that a line of the source comes from, and the line's index in it."""
    for index, line in enumerate(reversed(source.split("\n")[: number - 1])):
        if field := _FIELD.fullmatch(line.strip()):
            count = len((getattr(loop, field[1]) or "").strip().split("\n"))
            is_near = index <= count and getattr(loop, field[1])
            return (field[1], min(index, count - 1)) if is_near else None
    return None


def _described(loop: NestedLoop, field: str, index: int, message: str) -> str:
    text = getattr(loop, field).strip().split("\n")[index].strip()
    message = re.sub(r"__(private|global) ", "", message).replace("atomically_", "atomic_")
    return f"{loop.place_of(field, index)}: {message}\n    {text}{_hint(loop, text, message)}"


def _hint(loop: NestedLoop, text: str, message: str) -> str:
    if unknown := _UNKNOWN_NAME.search(message):
        names = [*loop.bound, "task", "item", "result"]
        similar = suggestion(unknown[1] or unknown[2], names)
        return f"\nThe loop's arrays are {', '.join(loop.bound)}.{similar}"
    for name in loop.arrays:
        change = (
            rf"\b(atom\w+|lower_\w+)\s*\(\s*&?\s*{name}\b|(\+\+|--){name}\b"
            rf"|(^|[;{{)]|else)\s*{name}\s*\[[^;=]*\](\.\w+)?\s*([-+*/|&^]?=(?!=)|\+\+|--)"
        )
        if name not in loop.written and re.search(change, text):
            return f'\nThe code changes "{name}", which is not in writes.'
    if re.search(r"\batom(ic[A-Z_]|_)", text) and re.search("atomic_|pointer", message):
        return "\nAtomics take the address of a 32- or 64-bit integer, a float or a double."
    has_complex = "complex" in loop.result or any(v.dtype.kind == "c" for v in loop.bound.values())
    if has_complex and re.search("opera(tor|nd)", message):
        return (
            "\nComplex numbers take no operators. Use .real, .imag, cadd, csub, cmul, conj, cabs."
        )
    if loop.components and re.search("result_t|arguments", message):
        return f"\nReturn {loop.components} numbers in braces, or set result[0] and so on."
    return ""
