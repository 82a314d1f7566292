"""What each kernel's blocks take from an SM, and how many waves of them there are."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from overlace.costs.kernels import sharing
from overlace.hardware.device import Device
from overlace.hardware.occupancy import occupancy
from overlace.program.caching import cached_by_columns
from overlace.program.model import Program
from overlace.trace.arrays import NONE, Columns, Flags, Floats, Ints, at, one_of
from overlace.trace.tables import Kind

_FILLING_BYTES = 8 << 20
_EARLY_SATURATION = 4  # Such a kernel needs this many times fewer warps.
_STAND_IN_SMS = 80  # Only for placing blocks: no rate follows from it.


@dataclass(frozen=True, slots=True, kw_only=True)
class Footprints(Columns):
    """A row for each operation. Rows that are not known hold harmless values."""

    is_known: Flags
    per_sm: Ints
    limiter: Ints
    warps: Ints
    registers: Ints
    shared_bytes: Ints
    sm_count: Ints
    waves: Ints
    load: Floats  # What one block adds to the mean load of the kernel's SMs.
    blocks_in_a_row: Floats  # Its time alone, in units of one block's time on an empty SM.


def footprints(program: Program) -> Footprints:
    return _footprints(*_inputs(program))


def kept_footprints(program: Program) -> Footprints:
    """For the simulator, which runs many programs with the same launches. They stay in memory."""
    return _kept_footprints(*_inputs(program))


def _inputs(program: Program) -> tuple[Any, ...]:
    ops, devices = program.ops, tuple(placed.device for placed in program.gpus)
    launch = ops.blocks, ops.threads_per_block, ops.registers, ops.shared_bytes, ops.sm_count
    load = ops.saturates_early, ops.counts, program.demands
    return devices, program.streams.gpu, ops.stream, *launch, *load


def _footprints(
    devices: tuple[Device, ...],
    gpu_of_stream: Ints,
    stream: Ints,
    blocks: Ints,
    threads_per_block: Ints,
    registers_per_thread: Ints,
    shared_bytes_per_block: Ints,
    allowed_sms: Ints,
    saturates_early: Flags,
    counts: Ints,
    demands: Floats,
) -> Footprints:
    gpu = gpu_of_stream[stream]
    columns = np.ones((5, len(gpu)), dtype=np.int64)
    has_shape = (blocks > 0) & (threads_per_block > 0)
    kinds = {limits: k for k, limits in enumerate(dict.fromkeys(d.limits for d in devices))}
    kind = np.array([kinds[device.limits] for device in devices])[gpu]
    for limits, number in kinds.items():
        rows = np.flatnonzero(has_shape & (kind == number))
        fit = occupancy(
            limits,
            threads_per_block=threads_per_block[rows],
            registers_per_thread=np.maximum(registers_per_thread[rows], 0),
            shared_bytes_per_block=np.maximum(shared_bytes_per_block[rows], 0),
        )
        takes = fit.warps_per_block, fit.registers_per_block, fit.shared_bytes_per_block
        columns[:, rows] = fit.blocks_per_sm, fit.limiter, *takes
    per_sm, limiter, warps, registers, shared_bytes = columns
    all_sms = np.array([device.sm_count or 0 for device in devices])[gpu]
    is_known = has_shape & (per_sm > 0) & (all_sms > 0)
    per_sm, blocks = np.maximum(per_sm, 1), np.maximum(blocks, 1)
    sm_count = np.maximum(np.where(allowed_sms == NONE, all_sms, allowed_sms), 1)

    capacity = per_sm * sm_count
    warp_slots = np.array([device.limits.warps_per_sm for device in devices])[gpu]
    load = warps / (sm_count * warp_slots * sharing.SATURATING_SHARE)
    load[saturates_early] *= _EARLY_SATURATION
    if len(demands):
        busiest = at(demands.max(axis=1), counts, 0.0)
        counted = sharing.load_at(busiest) / np.minimum(blocks, capacity)
        load = np.where(counts == NONE, load, counted)
    full_waves = (blocks - 1) // capacity
    last_wave = blocks - full_waves * capacity
    return Footprints(
        is_known=is_known,
        per_sm=per_sm,
        limiter=limiter,
        warps=warps,
        registers=registers,
        shared_bytes=shared_bytes,
        sm_count=sm_count,
        waves=full_waves + 1,
        load=load,
        blocks_in_a_row=full_waves * sharing.slowdown(load * capacity)
        + sharing.slowdown(load * last_wave),
    )


_kept_footprints = cached_by_columns(_footprints)


def fit_beside(program: Program, prints: Footprints, resident: Ints, arriving: Ints) -> Ints:
    """The Limiter that keeps a block of one kernel off the SMs that another fills, or NONE."""
    gpu = program.streams.gpu[program.ops.stream[arriving]]
    limits = [placed.device.limits for placed in program.gpus]
    sizes = np.array(
        [
            (n.warps_per_sm, n.blocks_per_sm, n.registers_per_sm, n.shared_bytes_per_sm)
            for n in limits
        ]
    )
    takes = np.stack(
        [prints.warps, np.ones_like(prints.warps), prints.registers, prints.shared_bytes], axis=1
    )
    least_per_sm = np.minimum(program.ops.blocks // prints.sm_count, prints.per_sm)[resident]
    is_over = takes[resident] * least_per_sm[:, None] + takes[arriving] > sizes[gpu]
    return np.where(is_over.any(axis=1), is_over.argmax(axis=1), NONE)


def filling_the_gpu(program: Program, among: Flags) -> Program:
    """Make work contend that otherwise could not: what is not known is taken to leave no room."""
    if any(gpu.device.sm_count is None for gpu in program.gpus):
        devices = [
            replace(g.device, sm_count=g.device.sm_count or _STAND_IN_SMS) for g in program.gpus
        ]
        gpus = tuple(replace(g, device=d) for g, d in zip(program.gpus, devices, strict=True))
        note = f"The trace does not say how many SMs the GPU has, so {_STAND_IN_SMS} are assumed."
        program = replace(program, gpus=gpus).noted(note)
    ops = program.ops
    unknown = among & ops.is_kernel & ((ops.blocks <= 0) | (ops.threads_per_block <= 0))
    if unknown.any():
        program = program.noted(
            "Kernels without a grid are taken to fill the GPU, and without a block size to have 256 threads."
        )
    # A large copy within the device takes all of the memory's bandwidth, as such a kernel does.
    unknown |= (
        one_of(ops.kind, (Kind.D2D, Kind.MEMSET)) & (ops.bytes >= _FILLING_BYTES) & ~ops.is_removed
    )
    threads = np.where(ops.threads_per_block > 0, ops.threads_per_block, 256)[unknown]
    blocks = np.where(ops.blocks > 0, ops.blocks, 1 << 20)[unknown]
    return replace(program, ops=ops.updated(unknown, blocks=blocks, threads_per_block=threads))
