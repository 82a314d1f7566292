"""Reads a kernel's block from its source, where constants state it."""

import math
import re
from collections.abc import Sequence

from overlace.costs.ptx.blocks import Dim3, PtxKernel
from overlace.costs.ptx.signatures import COMMENT, function_of, instance_of

_MAX_THREADS, _MAX_DEPTH = 1024, 8
_ARGUMENT = r"(?:[^,();<>]|\((?:[^();]|\([^();]*\))*\))+"


def stated_block(
    symbol: str, kernel: PtxKernel, text: str, defines: Sequence[str]
) -> tuple[Dim3, str] | None:
    """The block, and what states it."""
    code = re.sub(COMMENT, " ", text)
    name = re.escape(function_of(symbol).rpartition("::")[2])
    known = dict(define.partition("=")[::2] for define in defines)
    launches = re.findall(
        rf"\b{name}\s*(?:<[^;<>]*>\s*)?<<<(?:{_ARGUMENT},({_ARGUMENT})(?=,|>>>))?", code
    )
    blocks = {_value(block, code, known) for block in launches}
    if len(blocks) == 1 and (block := _as_block(blocks.pop())):
        return block, "its launch"
    if "%tid.y" not in kernel.operands:
        bound = kernel.max_threads
        return ((bound, 1, 1), "its __launch_bounds__") if bound else None
    definition = re.search(
        rf"(?s)(?:template\s*<([^;{{]*)>[^;{{]*)?\b{name}\s*\([^;{{]*\{{(.*?)(?=__global__|\Z)",
        code,
    )
    if not definition or "%tid.z" in kernel.operands:
        return None
    parameters, body = re.findall(r"(\w+)\s*(?:=[^,]*)?(?:,|$)", definition[1] or ""), definition[2]
    known |= zip(parameters, instance_of(symbol).partition("<")[2][:-1].split(","), strict=False)
    for alias, index in re.findall(r"(\w+)\s*=\s*(threadIdx\.[xy])\s*[,;]", body):
        body = re.sub(rf"\[\s*{alias}\s*\]", f"[{index}]", body)
    # A square tile that the threads fill, an element each.
    for tile, side in re.findall(r"__shared__[\w\s]*\s(\w+)\[(\w+)\]\[\2\]", body):
        is_filled = re.search(rf"\b{tile}\[threadIdx\.y\]\[threadIdx\.x\]\s*=", body)
        if is_filled and (block := _as_block(_value(f"dim3({side}, {side})", code, known))):
            return block, "its shared tile"
    return None


def _as_block(sides: tuple[int, ...]) -> Dim3 | None:
    x, y, z = (*sides, 1, 1, 1)[:3]
    return (x, y, z) if sides and 0 < x * y * z <= _MAX_THREADS else None


def _value(expression: str, code: str, known: dict[str, str], depth: int = 0) -> tuple[int, ...]:
    """Of a product of constants or a dim3 of them. Empty for anything else."""
    expression = expression.strip()
    if number := re.fullmatch(r"([1-9]\d{0,8})[uUlL]*", expression):
        return (int(number[1]),)
    if re.fullmatch(r"\w+", expression) and depth < _MAX_DEPTH:
        definition = known.get(expression) or _definition(expression, code)
        return _value(definition, code, known, depth + 1)
    if listed := re.fullmatch(r"(?:dim3\s*)?[({]([^(){}]*)[)}]", expression):
        parts = listed[1].split(",")
    elif len(parts := expression.split("*")) == 1:
        return ()
    values = [_value(part, code, known, depth) for part in parts]
    if any(len(value) != 1 for value in values):
        return ()
    sides = tuple(value[0] for value in values)
    return sides if listed else (math.prod(sides),)


def _definition(name: str, code: str) -> str:
    """Empty unless the name has one value in the whole file."""
    changes = (
        rf"\b{name}\s*(\.[xyz]\s*=[^=]|[-+*/]=|<<=|>>=|\+\+|--)|(&|\+\+|--|>>\s*){name}\b"
        rf"|\b(int|unsigned|size_t|dim3)[\s&]+{name}\s*[,)>]"
    )
    found = re.findall(
        rf"#\s*define\s+{name}[ \t]+(.+)|(?<![.\w]){name}\s*(?:=(?!=)({_ARGUMENT}[<>]?|)"
        r"|([({][^;]*?[)}]))",
        code,
    )
    values = {"".join(match).strip() for match in found}
    return values.pop() if len(values) == 1 and not re.search(changes, code) else ""
