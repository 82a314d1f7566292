"""Moves work off a GPU whose rates are unknown, by the rates that the trace itself shows."""

import numpy as np

from overlace.costs.kernels.rates import Rates
from overlace.costs.operators import sustained_flops_per_s
from overlace.hardware.device import PRECISIONS
from overlace.program.costing.scenario import Scenario
from overlace.program.tables import Operations
from overlace.trace.arrays import Floats
from overlace.trace.tables import Kind
from overlace.units import SECOND

_LONG_NS = 20_000  # A shorter operation shows its launch more than a rate.
_CACHED_BYTES = 128 << 20  # Less than this may never leave L2.


def by_shown_rates_ns(ops: Operations, new: Rates, scenario: Scenario) -> Floats:
    """Each operation's time on the new GPU, or NaN where the trace shows nothing of it.

    Operators with shapes and copies within the device are grouped by what will bound them. The
    best of a group is taken to be as well tuned on the new GPU, and the rest to follow it.
    """
    sustained = [sustained_flops_per_s(new.device, name) / SECOND for name in PRECISIONS]
    flops_per_ns = np.array([*sustained, np.inf])[ops.precision] * new.core_speed
    has_shapes, is_copy = ops.has_shapes, (ops.kind == Kind.D2D) & (ops.bytes > 0)
    moved_bytes = np.where(is_copy, 2.0 * ops.bytes, np.where(has_shapes, ops.operand_bytes, 0))
    compute_ns = np.where(has_shapes, ops.flops, 0) / flops_per_ns
    memory_ns = moved_bytes / new.bytes_per_ns
    groups = [
        (memory_ns, (memory_ns > compute_ns), moved_bytes >= _CACHED_BYTES),
        *(
            (compute_ns, (compute_ns >= memory_ns) & (ops.precision == k), compute_ns >= _LONG_NS)
            for k in range(len(PRECISIONS))
        ),
    ]
    ratio = np.full(len(ops), np.nan)
    for least_ns, rows, is_large in groups:
        if (telling := rows & is_large).any():
            ratio[rows] = (least_ns[telling] / ops.alone_ns[telling]).max()
    # The best operator may be far from its GPU's peak, and then is on the new one too.
    return ops.alone_ns * ratio * scenario.pick(0.85, 1, 2)
