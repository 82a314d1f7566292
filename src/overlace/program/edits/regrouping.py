"""Tells the all-reduces that carry gradients from those that the next layer waits for."""

from dataclasses import dataclass

import numpy as np

from overlace.program.costing.gradients import backward_passes
from overlace.program.edits.gradients import reductions
from overlace.program.edits.matched_collectives import first_dependents
from overlace.program.model import Program
from overlace.trace.arrays import NONE, Flags, Floats, Ints, at, flags_at, max_by, one_of
from overlace.trace.frameworks.kernel_traits import HEAVY
from overlace.trace.frameworks.operators import Phase

_SCALAR_BYTES = 1024
# Tensor parallelism computes a weight's gradient before it waits. A later wait is inferred wrongly.
_NEXT_LAYER = 3  # Heavy kernels.


@dataclass(frozen=True, slots=True, kw_only=True)
class Reductions:
    """One entry for each all-reduce of gradients."""

    rows: Ints
    of_pass: Ints
    is_late: Flags  # It is launched after its pass's last layer.
    passes: list[Ints]

    @property
    def are_overlapped(self) -> bool:
        return not self.is_late.all()

    @property
    def pass_count(self) -> int:
        return len(np.unique(self.of_pass))

    def flags(self, program: Program) -> Flags:
        return flags_at(self.rows, len(program.ops))

    def last_wait_ns(self, wait_ns: Floats) -> int:
        """How long a pass usually waits for a late rank, once its layers are done."""
        longest_ns = max_by(self.of_pass, wait_ns * self.is_late, len(self.passes), 0)
        return int(np.median(longest_ns[np.unique(self.of_pass)]))

    def pace(self, program: Program, transfer_ns: Floats) -> Ints:
        """Share each all-reduce's transfer time among the kernels since the one before."""
        ops, order = program.ops, program.op_order
        pace = np.zeros(len(ops), dtype=np.int64)
        for number in np.unique(self.of_pass):
            kernels, own = self.passes[number], np.flatnonzero(self.of_pass == number)
            own = own[np.argsort(order[self.rows[own]])]
            done_ns = np.r_[0, np.cumsum(ops.alone_ns[kernels] + 1)]
            full_ns = done_ns[np.searchsorted(order[kernels], order[self.rows[own]])]
            ready = np.interp(done_ns, np.r_[0, full_ns], np.r_[0, np.cumsum(transfer_ns[own] + 1)])
            pace[kernels] = np.diff(np.round(ready))
        return pace


def gradient_reductions(program: Program) -> Reductions | None:
    ops, order, gpu = program.ops, program.op_order, program.op_gpu
    if not ops.is_collective.any() or not len(rows := np.flatnonzero(reductions(program))):
        return None
    if not (passes := backward_passes(program)):
        return None
    of_pass, last_layer = np.full(len(rows), NONE), np.zeros(len(rows))
    for number, kernels in enumerate(passes):
        follows = (gpu[rows] == gpu[kernels[0]]) & (order[rows] > order[kernels[0]])
        follows &= ops.step[rows] == ops.step[kernels[-1]]
        layers = kernels[one_of(ops.category[kernels], HEAVY)]
        of_pass[follows], last_layer[follows] = number, order[layers].max(initial=order[kernels[0]])
    dependent = first_dependents(program)[rows]
    by_issue, layers_before = np.lexsort((order, gpu)), np.zeros(len(ops), dtype=np.int64)
    layers_before[by_issue] = np.cumsum(one_of(ops.category, HEAVY)[by_issue])
    holds_a_layer = at(order, dependent, np.inf) <= last_layer
    holds_a_layer &= layers_before[dependent] - layers_before[rows] <= _NEXT_LAYER
    # The first layer's all-reduce holds up no other layer, but is like the ones that do.
    like = np.unique(
        ops.collective[rows] * len(program.streams) + ops.stream[rows], return_inverse=True
    )[1]
    mostly_hold = (np.bincount(like, holds_a_layer) > np.bincount(like) / 3)[like]
    is_late = order[rows] > last_layer
    holds_a_layer |= mostly_hold & is_late & (ops.phase[rows] == Phase.BACKWARD)
    is_kept = (of_pass != NONE) & ~holds_a_layer
    # A lone loss or gradient norm is no gradient.
    size = program.collectives.bytes[ops.collective[rows[is_kept]]]
    if ((size != NONE) & (size < _SCALAR_BYTES)).all():
        return None
    return Reductions(
        rows=rows[is_kept], of_pass=of_pass[is_kept], is_late=is_late[is_kept], passes=passes
    )
