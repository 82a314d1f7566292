"""Moves a program's device times to other clocks, another GPU or another block size."""

from dataclasses import replace

import numpy as np

from overlace.hardware.device import PRECISIONS, Device
from overlace.kernels.rates import rates_at
from overlace.kernels.scaling import rescaled_ns
from overlace.program.changes.base import Outlook
from overlace.program.counted import launches_of
from overlace.program.link import USUAL_LATENCY_NS
from overlace.program.meetings import with_collectives_noted
from overlace.program.model import PAGEABLE, Gpu, Operations, Program
from overlace.trace.arrays import NONE, Flags, Floats, Ints
from overlace.trace.tables import Kind


def rescaled_kernels_ns(
    program: Program,
    rows: Flags,
    old: Gpu,
    new: Gpu,
    outlook: Outlook,
    threads_per_block: int | None = None,
) -> Floats:
    ops = program.ops.take(rows)
    moved = rescaled_ns(
        ops.alone_ns,
        launches_of(program, rows),
        before=(old.device, old.clocks),
        after=(new.device, new.clocks),
        threads_per_block=threads_per_block,
        flops=np.where(ops.precision == NONE, np.nan, ops.flops),
        bytes=np.where(ops.precision == NONE, np.nan, ops.operand_bytes),
        precision=np.array([*PRECISIONS, None])[ops.precision].tolist(),
    )
    by_outlook = {
        Outlook.BEST: moved.low_ns,
        Outlook.LIKELY: moved.likely_ns,
        Outlook.WORST: moved.high_ns,
    }
    return np.round(by_outlook[outlook])


def _time_by_curves(device: Device, ops: Operations, among: Flags, alone_ns: Ints) -> None:
    """A calibrated device's own copy times take the place of scaled ones."""
    for kind in (Kind.H2D, Kind.D2H, Kind.D2D, Kind.MEMSET):
        for is_pinned in (True, False):
            rows = among & (ops.kind == kind) & ((ops.pinning != PAGEABLE) == is_pinned)
            if curve := device.copy_curve(kind.name.lower(), is_pinned=is_pinned):
                alone_ns[rows] = np.round(curve.latency_ns + ops.bytes[rows] * curve.ns_per_byte)


def moved_to(program: Program, gpus: tuple[Gpu, ...], outlook: Outlook) -> Program:
    ops, alone_ns = program.ops, program.ops.alone_ns.copy()
    for index, (old, new) in enumerate(zip(program.gpus, gpus, strict=True)):
        if (old.device, old.clocks) == (new.device, new.clocks):
            continue
        own = (program.streams.gpu[ops.stream] == index) & ~ops.is_removed & (ops.alone_ns > 0)
        if (
            kernels := own & np.isin(ops.kind, (Kind.KERNEL, Kind.GRAPH)) & ~ops.is_collective
        ).any():
            alone_ns[kernels] = rescaled_kernels_ns(program, kernels, old, new, outlook)
            if (ops.counts[kernels] == NONE).any():
                program = program.noted(
                    "Kernels without counts are placed between the compute and bandwidth ratios, by "
                    "their operators' shapes where there are any. --counters narrows the range."
                )
        memory = (
            rates_at(old.device, old.clocks).bytes_per_ns
            / rates_at(new.device, new.clocks).bytes_per_ns
        )
        link = old.device.link_bytes_per_s / new.device.link_bytes_per_s
        transfers = np.isin(ops.kind, (Kind.H2D, Kind.D2H))
        # A pageable copy is bound by the host's staging, so a faster link does not help it.
        for rows, ratio in (
            (np.isin(ops.kind, (Kind.D2D, Kind.MEMSET)), memory),
            (transfers & (ops.pinning != PAGEABLE), link),
        ):
            moving_ns = np.maximum(alone_ns[own & rows] - USUAL_LATENCY_NS, 0)
            alone_ns[own & rows] += np.round(moving_ns * (ratio - 1)).astype(np.int64)
        if new.device.copies and new.device != old.device:
            _time_by_curves(new.device, ops, own & (ops.bytes != NONE), alone_ns)
    program = with_collectives_noted(program, ~ops.is_removed)
    return replace(program, gpus=gpus, ops=replace(ops, alone_ns=alone_ns))
