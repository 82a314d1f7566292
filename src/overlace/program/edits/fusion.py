"""Runs of consecutive kernels, and the edit that makes one kernel of each."""

from dataclasses import replace

import numpy as np

from overlace.program.edits import host_work
from overlace.program.model import Program
from overlace.trace.arrays import (
    NONE,
    Flags,
    Floats,
    Ints,
    argmax_by,
    at,
    filled,
    flags_at,
    max_by,
    one_of,
    starts_group,
    sum_by,
)
from overlace.trace.frameworks.dialects import Dialect
from overlace.trace.frameworks.kernel_traits import Role
from overlace.trace.frameworks.operators import Category

_POINTWISE = (Category.ELEMENTWISE, Category.LAYOUT)
REDUCING = (Category.NORMALISATION, Category.REDUCTION)
_OF_THE_LONGEST = (
    *("name", "category", "precision", "flops", "operand_bytes"),
    *("blocks", "threads_per_block", "grid", "registers", "shared_bytes"),
)


def fusable(program: Program) -> Flags:
    """Flag the kernels that torch.compile can fuse, or outside PyTorch, that their author can."""
    ops = program.ops
    if program.dialect is Dialect.JAX:
        # Without jax.jit, each operator is a module of one fusion, which XLA does not number.
        is_alone = np.array([not name[-1:].isdigit() for name in program.op_names], dtype=np.bool_)
        return ops.is_kernel & one_of(ops.category, _POINTWISE) & is_alone[ops.name]
    if program.dialect is not Dialect.PYTORCH:
        return ops.is_kernel & ~ops.is_collective & ~ops.has_role(Role.UNFUSABLE)
    is_eager = ops.has_role(Role.ATEN | Role.BATCH_NORM) & ~ops.has_role(Role.COMPILED)
    return ops.is_kernel & is_eager & one_of(ops.category, _POINTWISE + REDUCING)


def runs(program: Program, members: Flags, cuts: Flags | None = None, least: int = 2) -> Ints:
    """Number each run of at least `least` consecutive members with no wait between them.

    Other operations get NONE. A new run also begins at each of `cuts`.
    """
    ops, calls = program.ops, program.calls
    rows = np.flatnonzero(~ops.is_removed)
    # Loading a kernel is paid once, and a fused one would pay it too.
    members = members & ~at(program.first_launches, ops.call, False)
    call = ops.call[rows]
    waits_so_far = np.cumsum(flags_at(program.waits.call, len(calls)))
    is_awaited = flags_at(np.r_[program.edges.before, program.waits.op], len(ops))[rows]
    opens = starts_group(
        ops.stream[rows],
        ops.step[rows],
        members[rows],
        at(calls.thread, call),
        at(waits_so_far, call),
    )
    opens |= np.roll(is_awaited, 1)
    if cuts is not None:
        opens |= cuts[rows]
    stretch = np.cumsum(opens) - 1
    is_run = (np.bincount(stretch) >= least) & members[rows][opens]
    run = filled(len(ops))
    run[rows] = np.where(is_run[stretch], (np.cumsum(is_run) - 1)[stretch], NONE)
    return run


def last_of(run: Ints) -> Ints:
    return max_by(run, np.arange(len(run)), int(run.max(initial=NONE)) + 1)


def total_and_longest(run: Ints, values: Ints) -> tuple[Ints, Ints]:
    count = int(run.max(initial=NONE)) + 1
    return sum_by(run, values, count), max_by(run, values, count)


def merged(
    program: Program,
    run: Ints,
    alone_ns: Floats,
    role: Role = Role.NONE,
    *,
    with_operators: bool = False,
) -> Program:
    """The last kernel of a run does the work of all, as only then are all inputs known.

    It takes `alone_ns`, has its members' roles and `role`, and passes for the longest of them.
    """
    ops, last = program.ops, last_of(run)
    longest = argmax_by(run, ops.alone_ns, len(last))
    roles = filled(len(last) + 1, role)
    np.bitwise_or.at(roles, run, ops.role)
    total_ns = np.maximum(sum_by(run, ops.alone_ns, len(last)), 1)
    ops = ops.updated(
        last,
        alone_ns=alone_ns,
        role=roles[:-1],
        **{column: getattr(ops, column)[longest] for column in _OF_THE_LONGEST},
        less_ns=sum_by(run, ops.less_ns, len(last)) * alone_ns / total_ns,
        more_ns=sum_by(run, ops.more_ns, len(last)) * alone_ns / total_ns,
    )
    # Swap the names, so that later changes still find every member's.
    ops = ops.updated(longest, name=program.ops.name[last], grid=program.ops.grid[last])
    absorbed = (run != NONE) & ~flags_at(last, len(ops))
    ops = ops.updated(absorbed, less_ns=0, more_ns=0)
    return host_work.without_ops(replace(program, ops=ops), absorbed, with_operators=with_operators)
