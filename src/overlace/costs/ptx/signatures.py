"""The names of kernels and of their parameters, which PTX mangles or drops."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pycxxfilt

from overlace.backends.nvrtc import Compiled, CompiledKernel
from overlace.costs.ptx.blocks import PtxKernel
from overlace.errors import OverlaceError, suggestion
from overlace.trace.frameworks.names import function_name, qualified_name

COMMENT = r"//.*|(?s:/\*.*?\*/)"
_LIBRARY_KERNEL = re.compile(r"(cub|thrust)::")
_WIDE_INTEGER = re.compile(r"\b(long|s?size_t|u?int64_t|ptrdiff_t)\b")
_MOST_LISTED, _LONGEST_LABEL = 30, 50


class Parameter(NamedTuple):
    name: str
    is_pointer: bool | None  # None: it has 64 bits, and nothing tells its type.


def demangled(symbol: str) -> str:
    return (pycxxfilt.demangle(symbol) if symbol.startswith("_Z") else None) or symbol


def function_of(symbol: str) -> str:
    return function_name(demangled(symbol))


def instance_of(symbol: str) -> str:
    """As --entry takes it: "scale<float>", with its namespaces."""
    name = demangled(symbol).replace("(anonymous namespace)::", "").removeprefix("void ")
    return name[: _flattened(name).find("(")] if "(" in name else name


def label_of(symbol: str) -> str:
    instance = instance_of(symbol)
    return instance if len(instance) <= _LONGEST_LABEL else function_of(symbol)


def listing(kernels: Sequence[CompiledKernel]) -> str:
    counts = Counter(function_of(kernel.symbol) for kernel in kernels)
    names = [f"{name} ({n} instances)" if n > 1 else name for name, n in counts.items()]
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more


def chosen_kernels(compiled: Compiled, entry: str | None, path: Path) -> list[CompiledKernel]:
    """In the order of the PTX. Libraries' kernels are left out, unless there is nothing else."""
    order = {name: at for at, name in enumerate(re.findall(r"\.entry\s+([\w$]+)", compiled.ptx))}
    kernels = sorted(compiled.kernels, key=lambda kernel: order.get(kernel.symbol, 0))
    # Merely including CUB compiles this one.
    kernels = [k for k in kernels if not re.match(r"cub::.*\bEmptyKernel<", instance_of(k.symbol))]
    own = [k for k in kernels if not _LIBRARY_KERNEL.match(qualified_name(demangled(k.symbol)))]
    if not kernels:
        raise OverlaceError(
            f"{path} has no __global__ function to compile. For a template, name an instance: "
            "--entry 'scale<float>'."
        )
    if entry is None:
        return own or kernels
    wanted = _plain(compiled.symbols.get(entry, entry))
    if chosen := [kernel for kernel in kernels if wanted in _spellings(kernel.symbol)]:
        return chosen
    raise OverlaceError(
        f'{path} has no kernel "{entry}".{suggestion(entry, (function_of(k.symbol) for k in own))} '
        f"It has: {listing(own or kernels)}. A template that nothing launches needs its "
        "arguments, as in --entry 'scale<float>'."
    )


def _spellings(symbol: str) -> set[str]:
    instance, function = instance_of(symbol), function_of(symbol)
    names = symbol, instance, instance.partition("<")[0], function, function.rpartition("::")[2]
    return set(map(_plain, names))


def _plain(name: str) -> str:
    return re.sub(r"\b(\d+)[uUlL]+\b", r"\1", name).replace(" ", "")


def parameters_of(symbol: str, kernel: PtxKernel, text: str) -> list[Parameter]:
    """`text` is that of the file which defines the kernel. Without it, names are arg0, arg1..."""
    count, signature = len(kernel.parameters), _flattened(demangled(symbol))
    code = re.sub(COMMENT, lambda comment: "\n" * comment[0].count("\n"), text)
    function = re.escape(function_of(symbol).rpartition("::")[2])
    definitions = [
        (abs(code.count("\n", 0, match.start()) + 1 - kernel.line), listed)
        for match in re.finditer(
            rf"\b{function}\s*(?:<[^;{{()]*>\s*)?\(((?:[^();]|\([^()]*\))*)\)[\s\w]*\{{", code
        )
        if len(listed := _flattened(re.sub(r"\((\s*\*[^()]*)\)", r"\1", match[1])).split(","))
        == count
    ]
    declarations = min(definitions)[1] if definitions else [""] * count
    # The mangled name sees through a typedef, but extern "C" has none.
    types = signature.rpartition("(")[2].split(",") if "(" in signature else []
    parameters = []
    for at, (kind, declared) in enumerate(
        zip(kernel.parameters.values(), declarations, strict=True)
    ):
        name = re.search(r"[\s*&>](\w+)\s*(?:\[.*\])?\s*$", declared.partition("=")[0])
        spelled = types[at] if len(types) == count else declared
        is_pointer: bool | None = bool(re.search(r"[*\[]", spelled))
        if not is_pointer and not _WIDE_INTEGER.search(spelled):
            is_pointer = None
        parameters.append(
            Parameter(
                name[1] if name else f"arg{at}", "64" in kind and kind != "f64" and is_pointer
            )
        )
    return parameters


def _flattened(code: str) -> str:
    """With what lies in angle brackets, or in parentheses within others, blanked out."""
    kept, angles, parentheses = [], 0, 0
    for character in code:
        angles += character == "<"
        parentheses += character == "("
        kept.append(" " if angles > 0 or parentheses > 1 else character)
        angles -= character == ">"
        parentheses -= character == ")"
    return "".join(kept)
