"""Finds a program's backward passes, and the size of the gradients that they leave."""

import json
import math

import numpy as np
import polars as pl

from overlace.program.model import Program
from overlace.trace.arrays import (
    NONE,
    Flags,
    Ints,
    SortedGroups,
    at,
    flags_at,
    one_of,
    starts_group,
    sum_by,
)
from overlace.trace.frameworks.host_ranges import ACCUMULATE_GRAD
from overlace.trace.frameworks.kernel_traits import HEAVY, Role, traits_of
from overlace.trace.frameworks.operators import Phase
from overlace.trace.frameworks.optimizers import CHUNK_ELEMENTS, element_bytes
from overlace.trace.tables import Kind

_ELEMENTS_A_THREAD = 4  # In PyTorch's elementwise kernels.
_PASS_SHARE = 0.05  # Of the optimizer's time. Shorter kernels only count steps or scale the loss.
_ADAM_ACCESSES = 7  # A fused step reads or writes this many tensors of the gradients' size.
_REACHED_SHARE = 0.7  # Of the memory's peak rate.


def _makes_gradients(program: Program) -> Flags:
    """DDP's copies out of its buckets end a backward pass, but make no gradient."""
    ops = program.ops
    computes = ops.is_kernel & ~ops.is_collective & (ops.call != NONE) & ~ops.has_role(Role.COPY)
    makes: Flags = computes & (ops.phase == Phase.BACKWARD)
    return makes


def backward_passes(program: Program) -> list[Ints]:
    """The kernels of each backward pass that the optimizer follows, by GPU and in order of issue.

    The other passes only accumulate, as under `no_sync`.
    """
    ops, is_backward = program.ops, _makes_gradients(program)
    updates = ops.is_kernel & (ops.phase == Phase.OPTIMIZER)
    thread = at(program.calls.thread, ops.call)
    # Autograd's own thread recomputes checkpointed layers in the middle of a pass.
    is_forward = one_of(ops.category, HEAVY) & ~np.isin(thread, np.unique(thread[is_backward]))
    rows = np.flatnonzero(is_backward | updates | is_forward)
    rows = rows[np.lexsort((program.op_order[rows], program.op_gpu[rows]))]
    keys = program.op_gpu[rows], is_backward[rows], updates[rows], ops.step[rows] * ~updates.any()
    runs = np.split(rows, np.flatnonzero(starts_group(*keys))[1:]) if len(rows) else []
    is_followed = [updates[run[0]] for run in runs[1:]] + [False]
    return [
        run
        for run, is_last in zip(runs, is_followed, strict=False)
        if is_backward[run[0]] and (is_last or not updates.any())
    ]


def accumulated_bytes(program: Program) -> Ints:
    """For each operation, the gradients that are complete after it. All 0 without shapes."""
    operators, ranges, ops = program.operators, program.ranges, program.ops
    size_bytes = np.zeros(len(operators), dtype=np.int64)
    for row, name in enumerate(operators.name.tolist()):
        if program.range_names[name] == ACCUMULATE_GRAD:
            shapes = json.loads(operators.shapes[row] or "[]")
            if shapes and isinstance(shapes[0], list) and all(type(n) is int for n in shapes[0]):
                size_bytes[row] = math.prod(shapes[0]) * element_bytes(operators.dtypes[row] or "")
    range_bytes = at(size_bytes, ranges.signature, 0)
    calls, range_bytes = ranges.begin_call[range_bytes > 0], range_bytes[range_bytes > 0]
    rows = np.flatnonzero(_makes_gradients(program))
    rows = rows[np.argsort(ops.call[rows], kind="stable")]
    launches = SortedGroups(program.calls.thread[ops.call[rows]], ops.call[rows])
    producer = at(rows, launches.last_up_to(program.calls.thread[calls], calls))
    return sum_by(producer[producer != NONE], range_bytes[producer != NONE], len(ops))


def gradient_bytes(program: Program) -> tuple[int, str] | None:
    """The size of one rank's gradients, and what shows it."""
    passes, accumulated = backward_passes(program), accumulated_bytes(program)
    if size_bytes := max((int(accumulated[rows].sum()) for rows in passes), default=0):
        return size_bytes, "the parameters' shapes"
    ops = program.ops
    updates = (ops.phase == Phase.OPTIMIZER) & (ops.recorded_ns > 0) & ~ops.has_role(Role.FILL)
    updates &= ops.kind == Kind.KERNEL  # Those that a change has fused still show the size.
    if not passes or not updates.any():
        return None
    role = np.array([traits_of(name).role for name in program.op_names], np.int64)[ops.name]
    is_listed = role & (Role.FOREACH | Role.FUSED_OPTIMIZER) > 0
    per_block = np.where(is_listed, CHUNK_ELEMENTS, _ELEMENTS_A_THREAD * ops.threads_per_block)
    shows = (is_listed | ops.has_role(Role.ATEN)) & (ops.blocks > 0)
    elements = np.where(shows, ops.blocks * per_block, 0)
    columns = {"name": ops.name, "time_ns": ops.recorded_ns, "elements": elements}
    kernels = pl.DataFrame(columns).filter(updates).group_by("name").sum()
    total_ns = int(kernels["time_ns"].sum())
    # Each long kernel passes over all parameters once, or several times.
    kernels = kernels.filter(pl.col("time_ns") >= _PASS_SHARE * total_ns, pl.col("elements") > 0)
    sizes = [n * element_bytes(program.op_names[k]) for k, n in kernels["name", "elements"].rows()]
    gpu = flags_at(program.op_gpu[updates], len(program.gpus)).argmax()
    rate = program.gpus[gpu].device.memory_bytes_per_s
    if sizes:
        size_bytes = min(sizes)
    elif rate:
        size_bytes = round(total_ns * 1e-9 * rate * _REACHED_SHARE / _ADAM_ACCESSES)
    else:
        return None
    return max(size_bytes // len(passes), 1), "the optimizer's kernels"
