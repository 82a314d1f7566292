"""Gives each operation its category, role, precision and phase, by its operator or else its name."""

from dataclasses import replace

import numpy as np

from overlace.hardware.device import PRECISIONS
from overlace.program.model import Program
from overlace.program.tables import Operations
from overlace.trace.arrays import (
    NONE,
    Flags,
    Ints,
    at,
    flags_at,
    latest_flagged,
    max_by,
    min_by,
    one_of,
)
from overlace.trace.frameworks.kernel_traits import HEAVY, Role, traits_of
from overlace.trace.frameworks.operators import Category, Phase

_FEWEST_UPDATES = 32  # Kernels in a row that pass for an optimizer with one kernel a tensor.
_FP32 = PRECISIONS.index("fp32")


def with_traits(program: Program) -> Program:
    ops, operators, signature = program.ops, program.operators, program.op_signature
    traits = [traits_of(name) for name in program.op_names]
    table = [
        (t.category, t.role, PRECISIONS.index(t.precision) if t.precision else NONE) for t in traits
    ]
    named, role, precision = np.array(table, dtype=np.int64).reshape(-1, 3)[ops.name].T
    role = np.where(ops.is_kernel, role, Role.NONE)

    # An operator knows that a product serves a convolution. A name knows a heavy operator's copies.
    given = at(operators.category, signature, Category.OTHER)
    is_light = ~one_of(named, (*HEAVY, Category.OTHER))
    by_name = one_of(given, (Category.OTHER, Category.COMMUNICATION))
    by_name |= (one_of(given, HEAVY) & is_light) | (role & Role.COMPILED > 0)
    by_name |= role & Role.LAYOUT_TRANSPOSE > 0
    category = np.where(ops.is_kernel, np.where(by_name, named, given), Category.OTHER)
    category[ops.is_collective] = Category.COMMUNICATION
    category[by_name & _inside_convolutions(ops, named, role)] = Category.CONVOLUTION

    phase = at(operators.phase, signature, Phase.FORWARD)
    if not phase.any():
        phase = _phases_by_kernels(program, category, role)
    category[ops.is_kernel & ~ops.is_collective & (phase == Phase.OPTIMIZER)] = Category.OPTIMIZER

    # An operator's fp32 inputs do not say whether its kernel rounds them to TF32.
    is_named = (ops.precision == NONE) | (
        (ops.precision == _FP32) & (precision == PRECISIONS.index("tf32"))
    )
    precision = np.where(is_named & ops.is_kernel, precision, ops.precision)
    ops = replace(ops, category=category, role=role, phase=phase, precision=precision)
    return replace(program, ops=ops)


def _inside_convolutions(ops: Operations, category: Ints, role: Ints) -> Flags:
    """Winograd's and FFT convolutions run plain products between their transforms."""
    is_product = ops.is_kernel & (category == Category.MATMUL)
    is_transform = (category == Category.CONVOLUTION) & (role & Role.HELPER > 0)
    is_other = ops.is_kernel & ~is_product
    before, from_end = latest_flagged(is_other), latest_flagged(is_other[::-1])[::-1]
    stream = np.where(is_transform, ops.stream, NONE)
    is_between = (at(stream, before) == ops.stream) & (at(stream[::-1], from_end) == ops.stream)
    is_inside: Flags = is_product & is_between
    return is_inside


def _phases_by_kernels(program: Program, category: Ints, role: Ints) -> Ints:
    """Without operators: autograd launches from a thread of its own, and the optimizer follows."""
    ops = program.ops
    phase = np.where(category == Category.OPTIMIZER, Phase.OPTIMIZER, Phase.FORWARD)
    is_marked = (role & Role.BACKWARD > 0) & (category != Category.OTHER)
    # A transposed convolution runs the data gradient's kernel in its forward pass.
    is_marked &= (category != Category.CONVOLUTION) | (role & Role.WEIGHT_GRADIENT > 0)
    if not is_marked.any():
        return phase
    thread = at(program.calls.thread, ops.call)
    is_backward = at(flags_at(thread[is_marked], len(program.threads)), thread, False)
    is_heavy = one_of(category, HEAVY)
    if not (is_heavy & ~is_backward & (thread != NONE)).any():
        is_backward = _between_marks(ops, program.op_order, is_marked)
    phase[is_backward & (category != Category.OPTIMIZER)] = Phase.BACKWARD

    rows = np.flatnonzero(ops.is_kernel & ~ops.is_collective)
    rows = rows[np.lexsort((program.op_order[rows], program.op_process[rows]))]
    phase[rows[_updates(is_backward[rows], category[rows], role[rows])]] = Phase.OPTIMIZER
    return phase


def _between_marks(ops: Operations, order: np.ndarray, is_marked: Flags) -> Flags:
    """Flag each step's work from its first backward kernel to its last."""
    place = np.argsort(np.argsort(order, kind="stable"))
    step, count = ops.step + 1, int(ops.step.max()) + 2
    first, last = (by(step[is_marked], place[is_marked], count)[step] for by in (min_by, max_by))
    is_between: Flags = (place >= first) & (place <= last) & (ops.step != NONE)
    return is_between | is_marked


def _updates(is_backward: Flags, category: Ints, role: Ints) -> Flags:
    """Flag the run of light kernels after each backward pass, up to the optimizer's last."""
    light = (Category.ELEMENTWISE, Category.REDUCTION, Category.OPTIMIZER)
    is_stack = role & Role.CONCATENATION > 0  # Clipping stacks the gradients' norms.
    may_update = ~is_backward & (one_of(category, light) | is_stack)
    place = np.arange(len(category))
    before = np.maximum.accumulate(np.where(may_update, NONE, place))
    in_run = may_update & at(is_backward, before, False)
    last, count = np.full(len(place), NONE), np.bincount(before[in_run], minlength=len(place))
    is_named = in_run & (category == Category.OPTIMIZER)
    np.maximum.at(last, before[is_named], place[is_named])
    is_long = (last[before] == NONE) & (count[before] >= _FEWEST_UPDATES)
    is_update: Flags = in_run & ((place <= last[before]) | is_long)
    return is_update
