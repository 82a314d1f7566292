"""precision=tf32|bf16|fp16|fp8: products, convolutions and attention run at that precision."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from overlace.changes.base import Change, Explanation, Turn
from overlace.costs.kernels.rates import lacks_units
from overlace.costs.operators import ELEMENT_BYTES, Attention, Matmul, OperatorWork
from overlace.hardware.device import PRECISIONS
from overlace.program.costing.operators import cost_ratio, works_of
from overlace.program.costing.scenario import Scenario
from overlace.program.costing.stand_ins import (
    unknown_rates,
    with_stand_in_gpus,
    with_stand_ins_noted,
)
from overlace.program.edits import autocast, host_work
from overlace.program.model import Program
from overlace.program.tables import Operations
from overlace.program.timeline import Timeline
from overlace.trace.arrays import NONE, Flags, one_of
from overlace.trace.frameworks.dialects import Dialect
from overlace.trace.frameworks.kernel_traits import HEAVY, Role
from overlace.trace.frameworks.operators import Category
from overlace.trace.frameworks.precision_remedies import REQUIRES, TITLES, precision_remedy
from overlace.units import US, format_ns, format_share, listed

_FRAMEWORKS = (Dialect.PYTORCH, Dialect.JAX, Dialect.TENSORFLOW)
_LEAST_SHARE = 0.05  # Of the kernel time, for a form to be tried as advice.
_LARGE_PRODUCT_NS = 100 * US  # Quantising costs a shorter one what FP8 gains.
_NOUNS = dict(zip(HEAVY, ("products", "convolutions", "attention"), strict=True))


@dataclass(frozen=True)
class Precision(Change):
    keyword = "precision"
    usage = "precision=tf32, precision=bf16, precision=fp16 or precision=fp8"
    syntax = r"(tf32|bf16|fp16|fp8)"
    turn = Turn.PRECISION
    instead = ("precision",)
    excludes = ("precision",)

    format: str

    @property
    def requires(self) -> str:  # type: ignore[override]
        return REQUIRES[self.format]

    @classmethod
    def candidates(cls, program: Program) -> list[Self]:
        ops = program.ops
        time_ns = ops.alone_ns * (ops.is_kernel & ~ops.is_collective & program.in_focus(ops.step))
        wide_ns = time_ns[_heavy(ops, "fp32", "tf32")].sum()
        is_framework = program.dialect in _FRAMEWORKS or program.knows_dependencies
        if wide_ns <= _LEAST_SHARE * time_ns.sum():
            is_large = _heavy(ops, "fp16", "bf16") & (ops.alone_ns > _LARGE_PRODUCT_NS)
            large_ns = time_ns[is_large & (ops.category == Category.MATMUL)].sum()
            pays = is_framework and 2 * large_ns > time_ns.sum() and _has_units(program, "fp8")
            return [cls("fp8")] if pays else []
        half = "bf16" if _has_units(program, "bf16") else "fp16"
        formats = [half] if is_framework else []
        if 2 * time_ns[_awaits_tf32(ops)].sum() > wide_ns:
            # Other programs, such as solvers, get only the form that keeps most of their accuracy.
            formats = ["tf32", *formats] if _has_units(program, "tf32") else [half]
        return [cls(name) for name in formats]

    def _changed(self, program: Program) -> Flags:
        if self.format == "tf32":
            return _awaits_tf32(program.ops)
        if self.format == "fp8":
            return _linear_layers(program)
        return _heavy(program.ops, "fp32", "tf32")

    def obstacle(self, program: Program) -> str | None:
        ops = program.ops
        if ops.has_role(Role.QUANTISED).any() and not self._changed(program).any():
            return "the weights are quantised already"
        if not _heavy(ops, *PRECISIONS).any():
            return "no kernel is known as a library's product, convolution or attention"
        if not _has_units(program, self.format):
            return f"the GPU has no tensor cores for {self.format}"
        if why := unknown_rates(program):
            return why
        if self._changed(program).any():
            return None
        if _heavy(ops, "fp64", "fp64_tensor").any():
            return "the products are in fp64, which mixed precision leaves alone"
        if self.format == "fp8":
            return "no linear layer is left whose sizes divide by 16"
        if not (narrow := _heavy(ops, "tf32", "fp16", "bf16", "fp8", "int8")).any():
            return "TF32 helps neither attention nor matrix-vector products"
        return f"the products already run in {_formats(ops, narrow)}"

    def apply(self, program: Program, scenario: Scenario) -> Program:
        if self.obstacle(program):
            return program
        if self.format == "fp8":
            program = Precision("bf16").apply(program, scenario)
        changed, before = self._changed(program), program.ops
        program = with_stand_ins_noted(_repriced(program, changed, self.format, scenario))
        if program.dialect not in _FRAMEWORKS or program.knows_dependencies:
            return program
        products, casts = changed & ~before.has_role(Role.HELPER), []
        if self.format in ("bf16", "fp16"):
            rounds_to_tf32 = before.has_role(Role.CAST) & before.has_role(Role.HELPER)
            if rounds_to_tf32.any():
                program = host_work.without_ops(program, rounds_to_tf32, with_operators=False)
            program, is_narrow = autocast.with_narrow_tensors(
                program, changed, self.format, scenario
            )
            casts = autocast.casts(program, products, is_narrow, scenario)
        elif self.format == "fp8":
            casts = [autocast.fp8_casts(program, products, scenario)]
        if program.dialect is not Dialect.PYTORCH:  # XLA fuses its casts, and keeps to NHWC.
            return program
        if self.format == "fp16" and scenario is not Scenario.BEST:
            program = autocast.with_loss_scaling(program)
        if self.format == "fp16" and autocast.is_training(before):
            program = program.noted(
                "GradScaler is included: an unfused optimizer waits for its check."
            )
        # Tensor cores need NHWC, so convolutions that newly use them bring transposes.
        is_convolution = products & (before.category == Category.CONVOLUTION)
        rows = np.flatnonzero(is_convolution & _awaits_tf32(before))
        transposes = rows, program.ops.alone_ns[rows].astype(float) * scenario.pick(0.1, 0.3, 0.5)
        return autocast.with_kernels_ahead(program, casts, transposes)

    def explain(self, timeline: Timeline) -> Explanation:
        program = timeline.program
        ops = program.ops
        in_focus = ops.is_kernel & program.in_focus(ops.step)
        changed = self._changed(program) & in_focus
        time_ns = ops.alone_ns[changed].sum()
        by_category_ns = {c: ops.alone_ns[changed & (ops.category == c)].sum() for c in HEAVY}
        nouns = [_NOUNS[c] for c in HEAVY if by_category_ns[c] >= _LEAST_SHARE * time_ns]
        why = (
            f"{format_ns(time_ns / program.repetitions)}{program.scope.per}, or "
            f"{format_share(time_ns, ops.alone_ns[in_focus].sum())} of the kernel time, goes to "
            f"{listed(nouns)} in {_formats(ops, changed)}."
        )
        if (changed & _may_become_flash(program)).any():
            why += " In 16 bits, attention can use a flash kernel."
        is_training = autocast.is_training(ops)
        return Explanation(
            title=TITLES[self.format],
            why=why,
            how=precision_remedy(self.format, program.dialect, is_training=is_training),
            ops=changed,
        )


def _has_units(program: Program, precision: str) -> bool:
    return not any(lacks_units(gpu.device, precision) for gpu in with_stand_in_gpus(program).gpus)


def _heavy(ops: Operations, *precisions: str) -> Flags:
    """No setting changes a kernel that the user wrote, whatever its name, or quantised weights."""
    is_library = ops.has_role(Role.LIBRARY) | ops.has_shapes
    is_in = one_of(ops.precision, [PRECISIONS.index(name) for name in precisions])
    is_heavy = one_of(ops.category, HEAVY) & ~ops.has_role(Role.QUANTISED)
    return ops.is_kernel & is_library & is_in & is_heavy


def _formats(ops: Operations, rows: Flags) -> str:
    return listed([PRECISIONS[k] for k in np.unique(ops.precision[rows])])


def _awaits_tf32(ops: Operations) -> Flags:
    """Where much of a category uses TF32, it is allowed, and the library chose the other kernels."""
    in_fp32, in_tf32 = _heavy(ops, "fp32"), _heavy(ops, "tf32")
    awaits = np.zeros(len(ops), dtype=np.bool_)
    for category in (Category.MATMUL, Category.CONVOLUTION):
        rows = ops.category == category
        if 3 * ops.alone_ns[rows & in_tf32].sum() < ops.alone_ns[rows & in_fp32].sum():
            awaits |= rows & in_fp32
    return awaits & ~ops.has_role(Role.MATRIX_VECTOR)


def _may_become_flash(program: Program) -> Flags:
    """Flash attention, like bf16, needs Ampere."""
    return program.ops.has_role(Role.EFFICIENT_ATTENTION) & _has_units(program, "bf16")


def _linear_layers(program: Program) -> Flags:
    ops = program.ops
    rows = _heavy(ops, "fp32", "tf32", "fp16", "bf16") & (ops.category == Category.MATMUL)
    if rows.any():
        found = works_of(with_stand_in_gpus(program), rows)
        fits = [isinstance(w, Matmul) and w.batch == 1 and w.alignment >= 16 for w in found.works]
        rows[rows] = np.array(fits)[found.of_op]
    return rows


def _repriced(program: Program, rows: Flags, precision: str, scenario: Scenario) -> Program:
    def edited(work: OperatorWork) -> OperatorWork:
        # On Hopper and later, recent PyTorch picks cuDNN's attention, and older its own flash.
        if isinstance(work, Attention) and scenario is not Scenario.WORST and not program.uses_hip:
            return replace(work, is_portable=False)
        return replace(work, quantises=precision == "fp8") if isinstance(work, Matmul) else work

    ops = program.ops
    # A kernel that passed over TF32 has a shape that tensor cores help little.
    passed_over = _heavy(ops, "fp32") & ~_awaits_tf32(ops) & (ops.category != Category.ATTENTION)
    priced = replace(program, ops=ops.updated(passed_over, precision=PRECISIONS.index("tf32")))
    ratio = cost_ratio(with_stand_in_gpus(priced), rows, precision=precision, edit=edited)
    element_bytes = np.array([ELEMENT_BYTES[name] for name in PRECISIONS])[ops.precision[rows]]
    operand_bytes = ops.operand_bytes[rows] * ELEMENT_BYTES[precision] // element_bytes
    # Without shapes, nothing shows whether the sizes suit the narrower type's alignment and tiles.
    fit = np.where(ops.has_shapes[rows], 1, scenario.pick(0.9, 1, 1.25))
    ops = ops.updated(
        rows,
        alone_ns=ops.alone_ns[rows] * ratio.under(scenario) * fit,
        operand_bytes=np.where(ops.has_shapes[rows], operand_bytes, NONE),
        precision=PRECISIONS.index(precision),
        role=ops.role[rows] | Role.TENSOR_CORES,
    )
    to_flash = rows & _may_become_flash(program)
    role = ops.role[to_flash] ^ (Role.EFFICIENT_ATTENTION | Role.FLASH_ATTENTION)
    return replace(program, ops=ops.updated(to_flash, role=role))
