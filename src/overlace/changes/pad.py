"""pad: products whose sizes miss the tensor cores' alignment are padded."""

from dataclasses import replace
from typing import Self

import numpy as np

from overlace.changes.base import Change, Explanation
from overlace.costs.operators import ELEMENT_BYTES, Matmul, OperatorWork
from overlace.hardware.device import PRECISIONS
from overlace.program.costing.operators import cost_ratio, works_of
from overlace.program.costing.scenario import Scenario
from overlace.program.costing.stand_ins import (
    unknown_rates,
    with_stand_in_gpus,
    with_stand_ins_noted,
)
from overlace.program.model import Program
from overlace.program.timeline import Timeline
from overlace.trace.arrays import Flags, one_of
from overlace.trace.frameworks.dialects import remedy
from overlace.trace.frameworks.kernel_traits import Role, traits_of
from overlace.trace.frameworks.operators import Category
from overlace.units import counted, format_ns

_ALIGNED_BYTES = 16  # What the fastest kernels load at once.
_TILE = 64  # In elements. A multiple of it also starts each row on a cache line.
_ON_TENSOR_CORES = [PRECISIONS.index(name) for name in ("tf32", "fp16", "bf16", "fp8", "int8")]
_LEAST_SHARE = 0.02  # Of the kernel time, for it to be tried as advice.


class Pad(Change):
    keyword = "pad"
    usage = "pad"
    requires = "The padding is zeros, and is masked wherever it reaches a softmax."
    instead = ("precision",)

    @classmethod
    def candidates(cls, program: Program) -> list[Self]:
        ops = program.ops
        time_ns = ops.alone_ns * (ops.is_kernel & program.in_focus(ops.step))
        return [cls()] if time_ns[_misaligned(program)].sum() > _LEAST_SHARE * time_ns.sum() else []

    def obstacle(self, program: Program) -> str | None:
        if not _products(program).any():
            return "no library's product runs on tensor cores"
        if why := unknown_rates(program):
            return why
        return None if _misaligned(program).any() else "no product is seen to miss the alignment"

    def apply(self, program: Program, scenario: Scenario) -> Program:
        if unknown_rates(program) or not (rows := _misaligned(program)).any():
            return program
        ops = program.ops
        ratio = cost_ratio(with_stand_in_gpus(program), rows, edit=_aligned).under(scenario)
        ops = ops.updated(
            rows,
            alone_ns=ops.alone_ns[rows] * np.minimum(ratio, 1),
            role=ops.role[rows] | Role.PADDED,
        )
        return with_stand_ins_noted(replace(program, ops=ops))

    def explain(self, timeline: Timeline) -> Explanation:
        program = timeline.program
        ops, count = program.ops, program.repetitions
        rows = _misaligned(program) & program.in_focus(ops.step)
        where = remedy(
            program.dialect,
            "Pad the matrices and their leading dimensions.",
            pytorch="Pad a vocabulary or a layer's width in the model, and a sequence with F.pad.",
            jax="Pad a vocabulary or a layer's width in the model, and a sequence with jnp.pad.",
        )
        return Explanation(
            title="Pad the products' sizes for the tensor cores",
            why=(
                f"{format_ns(ops.alone_ns[rows].sum() / count)}{program.scope.per} goes to "
                f"{counted(max(rows.sum() / count, 1), 'product')} whose rows are no multiple of "
                f"{_ALIGNED_BYTES} bytes, which rules out the fastest kernels."
            ),
            how=f"{_size_to_pad(program, rows)} {where}",
            ops=rows,
        )


def _products(program: Program) -> Flags:
    ops = program.ops
    is_library = (ops.has_role(Role.LIBRARY) | ops.has_shapes) & ~ops.has_role(Role.HELPER)
    is_product = ops.is_kernel & is_library & (ops.category == Category.MATMUL)
    return is_product & one_of(ops.precision, _ON_TENSOR_CORES)


def _misaligned(program: Program) -> Flags:
    """By its shapes, or else by the alignment in its kernel's name."""
    ops = program.ops
    rows = _products(program) & ~ops.has_role(Role.PADDED)
    for name in np.unique(ops.name[rows & ~ops.has_shapes]):
        if traits_of(program.op_names[name]).alignment is None:
            rows &= ops.has_shapes | (ops.name != name)
    if rows.any():
        found = works_of(with_stand_in_gpus(program), rows)
        misses = [isinstance(w, Matmul) and w.alignment < _multiple(w) for w in found.works]
        rows[rows] = np.array(misses)[found.of_op]
    return rows


def _multiple(work: OperatorWork) -> int:
    return _ALIGNED_BYTES // ELEMENT_BYTES[work.precision]


def _aligned(work: OperatorWork) -> OperatorWork:
    return replace(work, alignment=_ALIGNED_BYTES) if isinstance(work, Matmul) else work


def _size_to_pad(program: Program, rows: Flags) -> str:
    """That of the products which take the most time."""
    multiple, sizes = 8, []
    if rows.any():
        found = works_of(with_stand_in_gpus(program), rows)
        costliest = np.bincount(found.of_op, program.ops.alone_ns[rows]).argmax()
        work = found.works[costliest]
        multiple = _multiple(work)
        if isinstance(work, Matmul) and not found.is_guessed[costliest]:
            sizes = [round(n) for n in (work.n, work.k, work.m) if round(n) % multiple]
    if not sizes:
        return (
            f"Make each size a multiple of {multiple}. A trace with shapes shows which one is not."
        )
    size = sizes[0]
    aligned, tiled = (size + -size % step for step in (multiple, _TILE))
    better = f", or better to {tiled}" if aligned < tiled < 1.02 * size else ""
    return f"Pad {size} to {aligned}, a multiple of {multiple}{better}."
