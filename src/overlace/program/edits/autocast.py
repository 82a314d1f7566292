"""What mixed precision does around the products: narrower tensors, casts and loss scaling."""

from dataclasses import replace

import numpy as np

from overlace.costs.operators import Convolution, Matmul, OperatorWork, sustained_bytes_per_s
from overlace.hardware.device import PRECISIONS
from overlace.program.costing.operators import works_of
from overlace.program.costing.scenario import Scenario
from overlace.program.costing.stand_ins import with_stand_in_gpus
from overlace.program.edits import allocations, restructuring
from overlace.program.model import Program
from overlace.program.tables import Operations, Waits
from overlace.trace.arrays import NONE, Flags, Floats, Ints, at, filled, latest_flagged, one_of
from overlace.trace.frameworks.kernel_traits import HEAVY, Role, traits_of
from overlace.trace.frameworks.operators import Category, Phase
from overlace.trace.tables import Kind
from overlace.units import SECOND, US

Added = tuple[Ints, Floats]  # For each new kernel, the product that it serves, and its time in ns.

_CAST_NAME = "at::native::vectorized_elementwise_kernel<at::native::{}_kernel_cuda>"
_CAST_FUNCTIONS = {"bf16": "bfloat16_copy", "fp8": "fp8_quantize"}
_TRANSPOSE_NAME = "cudnn::ops::nchwToNhwcKernel"
_SHORTEST_NS = 2 * US  # What a kernel takes however few bytes it moves.
_USUAL_OPERATOR_NS = 12 * US
_CAST_BYTES, _FP32_PASS_BYTES = 6, 8  # Read and written, for each element.


def with_narrow_tensors(
    program: Program, products: Flags, precision: str, scenario: Scenario
) -> tuple[Program, Flags]:
    """The kernels between these products run in 16 bits too. Also flag all that now do."""
    ops = program.ops
    followers = _followers(ops, products)
    # Index arithmetic bounds a strided kernel as much as its bytes do.
    is_strided = ops.has_role(Role.STRIDED | Role.LAYOUT_TRANSPOSE)[followers]
    saved = np.where(is_strided, scenario.pick(0.45, 0.25, 0), scenario.pick(0.5, 0.42, 0.25))
    moving_ns = np.maximum(ops.alone_ns[followers] - _SHORTEST_NS, 0)
    alone_ns = ops.alone_ns[followers] - moving_ns * saved
    ops = ops.updated(followers, alone_ns=alone_ns, precision=PRECISIONS.index(precision))
    is_narrow = products | followers
    is_forward = ops.is_kernel & (ops.phase == Phase.FORWARD)
    share = (is_narrow & is_forward).sum() / max(is_forward.sum(), 1)
    return allocations.with_activations_scaled(replace(program, ops=ops), 1 - share / 2), is_narrow


def _followers(ops: Operations, products: Flags) -> Flags:
    """A kernel keeps its input's type, from a product up to an operator that needs fp32.

    What leads into a normalisation is the residual stream, which stays in fp32.
    """
    is_sum = (ops.category == Category.REDUCTION) & (ops.phase == Phase.FORWARD)
    needs_fp32 = (is_sum | (ops.category == Category.NORMALISATION)) & ~ops.has_role(
        Role.BATCH_NORM | Role.POOLING
    )
    needs_fp32 |= ops.has_role(Role.SOFTMAX | Role.LOSS | Role.AUTOCAST_FP32)
    sets_type = ops.is_kernel & (needs_fp32 | one_of(ops.category, (*HEAVY, Category.OPTIMIZER)))
    before, after = _neighbours(ops, sets_type)
    follows = at(products, before, False) & at(products | ops.has_role(Role.SOFTMAX), after, False)
    is_known = ~one_of(ops.category, (Category.OTHER, Category.COMMUNICATION))
    is_fp32 = one_of(ops.precision, (NONE, PRECISIONS.index("fp32"), PRECISIONS.index("tf32")))
    follows |= ops.has_role(Role.LAYOUT_TRANSPOSE)
    return ops.is_kernel & follows & is_known & is_fp32 & ~sets_type


def _neighbours(ops: Operations, among: Flags) -> tuple[Ints, Ints]:
    """For each operation, the nearest of `among` before it and after it on its stream."""
    before = np.r_[NONE, latest_flagged(among)[:-1]]
    from_end = np.r_[NONE, latest_flagged(among[::-1])[:-1]][::-1]
    after = np.where(from_end == NONE, NONE, len(ops) - 1 - from_end)
    before, after = (np.where(at(ops.stream, n) == ops.stream, n, NONE) for n in (before, after))
    return before, after


def is_training(ops: Operations) -> bool:
    return bool((ops.phase == Phase.BACKWARD).any())


def casts(program: Program, products: Flags, is_narrow: Flags, scenario: Scenario) -> list[Added]:
    """Inference at best converts the model, likely casts its weights once, and at worst each time."""
    found = [_activation_casts(program.ops, products, is_narrow)]
    if is_training(program.ops) or scenario is Scenario.WORST:
        return [*found, _weight_casts(program, products, scenario)]
    return found if scenario is Scenario.LIKELY else []


def fp8_casts(program: Program, products: Flags, scenario: Scenario) -> Added:
    """A product's time includes quantising its input. Inference quantises the weights only once."""
    rows, time_ns = _weight_casts(program, products, scenario)
    return rows, time_ns * is_training(program.ops)


def _weight_casts(program: Program, products: Flags, scenario: Scenario) -> Added:
    """One for each product. Without shapes, its time is a share of the product's."""
    ops, priced = program.ops, with_stand_in_gpus(program)
    rows = np.flatnonzero(products & (ops.category != Category.ATTENTION))
    time_ns = ops.alone_ns[rows].astype(float) * scenario.pick(0.03, 0.12, 0.4)
    if (known := ops.has_shapes[rows]).any():
        found = works_of(priced, rows[known])
        weights = np.array([_weights(work) for work in found.works])[found.of_op]
        # The forward product shows the weight's size, so it also pays for the gradient's cast.
        count = (ops.phase[rows[known]] == Phase.FORWARD) * (1 + is_training(ops))
        bytes_per_ns = sustained_bytes_per_s(priced.gpus[0].device) / SECOND
        time_ns[known] = count * weights * _CAST_BYTES / bytes_per_ns
    return rows, time_ns


def _weights(work: OperatorWork) -> float:
    if isinstance(work, Matmul):
        return float(work.k * work.n * (work.batch == 1))
    return float(work.weights) if isinstance(work, Convolution) else 0


def _activation_casts(ops: Operations, products: Flags, is_narrow: Flags) -> Added:
    """The products that take an fp32 tensor or must return an fp32 gradient, and each cast's time.

    The fp32 kernel next door shows the tensor's size. A compiled one does the cast itself.
    """
    is_aside = ops.has_role(Role.HELPER | Role.LAYOUT_TRANSPOSE | Role.FILL)
    before, after = _neighbours(ops, ops.is_kernel & ~is_aside & ~ops.is_collective)
    is_wide = ~is_narrow & ~ops.has_role(Role.COMPILED)
    inputs = np.flatnonzero(products & at(is_wide, before, False))
    outputs = np.flatnonzero(products & at(is_wide, after, False) & (ops.phase == Phase.BACKWARD))
    rows, beside = np.r_[inputs, outputs], np.r_[before[inputs], after[outputs]]
    time_ns = ops.alone_ns[beside] * (_CAST_BYTES / _FP32_PASS_BYTES)
    return rows, np.minimum(time_ns, ops.alone_ns[rows])


def with_kernels_ahead(program: Program, casts: list[Added], transposes: Added) -> Program:
    """Launch these kernels, each ahead of its product. Captured or compiled, one only adds time."""
    ops = program.ops
    before, _ = _neighbours(ops, ops.is_kernel & ~one_of(ops.category, HEAVY))
    is_compiled = at(ops.has_role(Role.COMPILED), before, False)
    rows, time_ns = (np.concatenate(parts) for parts in zip(*casts, transposes, strict=True))
    time_ns = np.maximum(time_ns, _SHORTEST_NS).astype(np.int64)
    is_eager = (ops.call[rows] != NONE) & (ops.graph[rows] == NONE) & ~is_compiled[rows]
    added_ns = np.bincount(rows[~is_eager], time_ns[~is_eager], len(ops)).astype(np.int64)
    program = replace(program, ops=replace(ops, alone_ns=ops.alone_ns + added_ns))
    if not is_eager.any():
        return program
    order = np.flatnonzero(is_eager)[np.argsort(ops.call[rows[is_eager]], kind="stable")]
    name = (order >= len(rows) - len(transposes[0])).astype(np.int64)
    rows, time_ns = rows[order], time_ns[order]
    function = _CAST_FUNCTIONS.get(PRECISIONS[ops.precision[rows[0]]], "float16_copy")
    names = _CAST_NAME.format(function), _TRANSPOSE_NAME
    traits = [traits_of(text) for text in names]
    added = replace(
        Operations.blank(len(rows)),
        **{k: getattr(ops, k)[rows] for k in ("stream", "step", "range", "phase", "precision")},
        kind=filled(len(rows), Kind.KERNEL),
        name=len(program.op_names) + name,
        alone_ns=time_ns,
        recorded_ns=time_ns,
        category=np.array([t.category for t in traits])[name],
        role=np.array([t.role for t in traits])[name],
    )
    # Each cast is an operator, where cuDNN launches its transposes itself.
    cost_ns = np.array([_operator_ns(program), restructuring.call_cost_ns(program)])[name]
    program = replace(program, op_names=(*program.op_names, *names))
    program = restructuring.with_launched_ops(program, added, ops.call[rows] - 1, cost_ns)
    return restructuring.sorted_into_streams(program, np.r_[np.arange(len(ops)), rows - 0.5])


def _operator_ns(program: Program) -> int:
    """What this host takes to dispatch and launch an elementwise operator."""
    ops, calls = program.ops, program.calls
    is_like = ops.is_kernel & (ops.category == Category.ELEMENTWISE) & (ops.graph == NONE)
    launches = ops.call[is_like & (ops.call != NONE)]
    if not len(launches):
        return _USUAL_OPERATOR_NS
    usual_ns = np.median((calls.think_ns + calls.cost_ns)[launches])
    return int(min(usual_ns, 4 * _USUAL_OPERATOR_NS))


def with_loss_scaling(program: Program) -> Program:
    """GradScaler unscales the gradients, and the host waits to learn whether they overflowed."""
    ops = program.ops
    updates = ops.is_kernel & (ops.phase == Phase.OPTIMIZER)
    if (updates & ops.has_role(Role.FUSED_OPTIMIZER)).any():
        return program  # A fused optimizer does both in its kernel.
    before, _ = _neighbours(ops, ops.is_kernel)
    first = updates & at(ops.phase == Phase.BACKWARD, before, False) & (ops.graph == NONE)
    waits = program.waits.extended(Waits.of(ops.call[first], before[first]))
    # Unscaling moves 8 bytes a parameter, and a foreach Adam about 80.
    ops = ops.updated(updates, alone_ns=1.1 * ops.alone_ns[updates])
    return replace(program, ops=ops, waits=waits)
