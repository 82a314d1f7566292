"""Edits to the memory that a program holds."""

from dataclasses import replace

import numpy as np

from overlace.program.model import Program
from overlace.trace.arrays import NONE, Floats


def with_activations_scaled(program: Program, factor: float | Floats) -> Program:
    """Activations take `factor` times the bytes. Parameters, gradients and optimizer state stay.

    An array has a factor for each row of `allocations`.
    """
    events = program.allocations
    if not events.is_activation.any():
        return program
    added_bytes = np.round(events.bytes * (factor - 1) * events.is_activation).astype(np.int64)
    owner = program.call_process[events.call] * len(program.gpus) + events.gpu
    growth_bytes = np.empty_like(added_bytes)
    for one in np.unique(owner):
        growth_bytes[owner == one] = np.cumsum(added_bytes[owner == one])
    allocated_bytes, reserved_bytes = (
        np.where(total_bytes == NONE, NONE, np.maximum(total_bytes + growth_bytes, 0))
        for total_bytes in (events.allocated_bytes, events.reserved_bytes)
    )
    events = replace(
        events,
        bytes=events.bytes + added_bytes,
        allocated_bytes=allocated_bytes,
        reserved_bytes=reserved_bytes,
    )
    return replace(program, allocations=events)
