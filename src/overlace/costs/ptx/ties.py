"""Finds whether a kernel's results could change with the shape of its blocks.

They cannot if its threads share nothing, and know their place only as blockIdx * blockDim + threadIdx
and the launch's size only as gridDim * blockDim. Whatever cannot be shown to be so counts as a tie.
"""

import re
from collections import Counter
from collections.abc import Iterator

from overlace.costs.ptx.blocks import Dim3, Instruction, PtxKernel
from overlace.costs.ptx.values import is_integer_arithmetic

# The coefficient of each product of unknowns, whose names are sorted.
_Polynomial = dict[tuple[str, ...], int]

_WARP_OPERATIONS = {
    *("shfl", "vote", "match", "redux", "activemask", "elect"),
    *("mma", "wmma", "wgmma", "ldmatrix", "stmatrix", "movmatrix", "tcgen05"),
}
_PLACEMENT = re.compile(r"%(lane|n?warpid|n?smid|n?cluster|envreg|n?(tid|ctaid)$)")
_MAX_TERMS = 32


def block_tie(kernel: PtxKernel, block: Dim3 | None) -> str | None:
    """Why the same threads may give other results in blocks of another shape, or None."""
    return next(_ties(kernel, block or (1, 1, 1)), None)


def _ties(kernel: PtxKernel, block: Dim3) -> Iterator[str]:
    instructions = kernel.instructions
    operations = {instruction.operation for instruction in instructions}
    if kernel.required_block:
        yield f"it requires blocks of {'x'.join(map(str, kernel.required_block))}"
    if kernel.uses_dynamic_shared:
        yield "a block's threads share dynamic shared memory, whose size the launch sets"
    if any("shared" in instruction.modifiers for instruction in instructions):
        yield "a block's threads share an array of fixed size in shared memory"
    if operations & _WARP_OPERATIONS or any(map(_PLACEMENT.match, kernel.operands)):
        yield "it relies on which threads form a warp"
    if operations & {"bar", "barrier", "mbarrier"}:
        yield "a block's threads wait for each other at a barrier"
    if kernel.callees_know_block:
        yield "it calls a function that was not inlined, and may depend on the block"
    if not any(operand.startswith("%tid") for operand in kernel.operands):
        yield "it never reads threadIdx, so more threads would only repeat the work"
    for axis, side in zip("xyz", block, strict=True):
        if side > 1 and f"%tid.{axis}" not in kernel.operands:
            yield f"it never reads threadIdx.{axis}"
    if not _uses_only_global_indices(instructions):
        yield "it has an index that is not built from blockIdx * blockDim + threadIdx"
    if kernel.max_threads:
        yield f"its __launch_bounds__ are set for {kernel.max_threads:,} threads"


def _uses_only_global_indices(instructions: list[Instruction]) -> bool:
    values: dict[str, _Polynomial] = {}
    for axis in "xyz":
        # With threadIdx written as index - blockIdx * blockDim, blockIdx must cancel out.
        values[f"%tid.{axis}"] = {(f"index.{axis}",): 1, (f"%ctaid.{axis}", f"%ntid.{axis}"): -1}
    writes = Counter(i.operands[0] for i in instructions if i.operands)
    for at, instruction in enumerate(instructions):

        def value(operand: str, at: int = at) -> _Polynomial:
            if re.fullmatch(r"-?\d+", operand):
                return {(): int(operand)}
            return values.get(
                operand, {(f"{operand}@{at}" if writes[operand] > 1 else operand,): 1}
            )

        result = _result(instruction, [value(operand) for operand in instruction.operands[1:]])
        if result is None or instruction.guard or writes[instruction.operands[0]] > 1:
            used = map(value, re.findall(r"%[\w.]+", " ".join(instruction.operands)))
            if not all(map(_is_free, used if result is None else [result])):
                return False
        elif not _is_free(result) or result.keys() == {()}:
            values[instruction.operands[0]] = result
    return True


def _result(instruction: Instruction, inputs: list[_Polynomial]) -> _Polynomial | None:
    is_exact = is_integer_arithmetic(instruction) and not {"hi", "sat"} & {*instruction.modifiers}
    if not is_exact or any(len(terms) > _MAX_TERMS for terms in inputs):
        return None
    match instruction.operation, inputs:
        case "mov" | "cvt", [a]:
            return a
        case "add", [a, b]:
            return _multiply_add(a, {(): 1}, b)
        case "sub", [a, b]:
            return _multiply_add(b, {(): -1}, a)
        case "mul" | "mul24", [a, b]:
            return _multiply_add(a, b, {})
        case "mad" | "mad24", [a, b, c]:
            return _multiply_add(a, b, c)
        case "shl", [a, b] if b.keys() == {()}:
            return _multiply_add(a, {(): 2 ** (b[()] % 64)}, {})
    return None


def _multiply_add(a: _Polynomial, b: _Polynomial, c: _Polynomial) -> _Polynomial:
    total = Counter(c)
    for left, m in a.items():
        for right, n in b.items():
            total[tuple(sorted(left + right))] += m * n
    return {term: coefficient for term, coefficient in total.items() if coefficient}


def _is_free(value: _Polynomial) -> bool:
    return all(
        f"%ctaid.{axis}" not in term
        and term.count(f"%ntid.{axis}") == term.count(f"%nctaid.{axis}")
        for term in value
        for axis in "xyz"
    )
