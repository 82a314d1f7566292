"""Moves a program's device times to other clocks, another GPU or another block size."""

from dataclasses import replace

import numpy as np

from overlace.costs.kernels.rates import missing_figures, rates_at
from overlace.costs.kernels.scaling import rescaled_ns
from overlace.errors import OverlaceError
from overlace.hardware.device import PRECISIONS, Device
from overlace.hardware.unknown import unknown_figures
from overlace.program.costing.counted import launches_of
from overlace.program.costing.link import USUAL_LATENCY_NS, pinned_rate
from overlace.program.costing.operators import cost_ratio
from overlace.program.costing.scenario import Scenario
from overlace.program.costing.shown_rates import by_shown_rates_ns
from overlace.program.edits.matched_collectives import with_collectives_noted
from overlace.program.model import Gpu, Program
from overlace.program.tables import PAGEABLE, Operations
from overlace.trace.arrays import NONE, Flags, Floats, Ints, one_of
from overlace.trace.frameworks.kernel_traits import HEAVY, Role
from overlace.trace.tables import Kind
from overlace.units import SECOND

_KERNELS = (Kind.KERNEL, Kind.GRAPH)
_MOST_UNMOVED_SHARE = 0.05  # Of the device time. So little cannot decide the result.


def _precisions(program: Program, rows: Flags) -> list[str | None]:
    """Only a heavy kernel computes at its precision's rate: a light one widens its values."""
    ops = program.ops.take(rows)
    is_heavy = one_of(ops.category, HEAVY)
    return list(np.array([*PRECISIONS, None])[np.where(is_heavy, ops.precision, NONE)])


def _kernels_ns(
    program: Program,
    rows: Flags,
    old: Gpu,
    new: Gpu,
    scenario: Scenario,
    threads_per_block: int | None = None,
) -> Floats:
    """NaN where a rate is unknown."""
    ops = program.ops.take(rows)
    wait_ns = np.minimum(ops.page_wait_ns, ops.alone_ns)  # No clock or shape shortens it.
    moved = rescaled_ns(
        ops.alone_ns - wait_ns,
        launches_of(program, rows),
        before=(old.device, old.clocks),
        after=(new.device, new.clocks),
        threads_per_block=threads_per_block,
        flops=np.where(ops.has_shapes, ops.flops, np.nan),
        bytes=np.where(ops.has_shapes, ops.operand_bytes, np.nan),
        precision=_precisions(program, rows),
    )
    time_ns = wait_ns + scenario.pick(moved.low_ns, moved.likely_ns, moved.high_ns)
    # If either end of the interval is unknown, the time is unknown in every scenario.
    return np.where(np.isnan(moved).any(axis=0), np.nan, np.round(time_ns))


def rescaled_kernels_ns(
    program: Program,
    rows: Flags,
    old: Gpu,
    new: Gpu,
    scenario: Scenario,
    threads_per_block: int | None = None,
) -> Floats:
    time_ns = _kernels_ns(program, rows, old, new, scenario, threads_per_block)
    if np.isnan(time_ns).any():
        raise _refusal(program, rows, old, new)
    return time_ns


def _refusal(program: Program, rows: Flags, old: Gpu, new: Gpu) -> OverlaceError:
    precisions = [precision for precision in _precisions(program, rows) if precision]
    if (program.ops.counts[rows] != NONE).any():
        precisions += ["fp16", "fp64"]
    if missing := missing_figures(old.device, precisions):
        return unknown_figures("This change", old.device, missing)
    lacking = ", ".join(missing_figures(new.device, precisions))
    return OverlaceError(
        f"This change needs figures of {new.device.name} that are unknown: {lacking}. "
        "Give a device file that has them."
    )


def _time_by_curves(device: Device, ops: Operations, among: Flags, alone_ns: Ints) -> None:
    """A calibrated device's own copy times take the place of scaled ones."""
    for kind in (Kind.H2D, Kind.D2H, Kind.D2D, Kind.MEMSET):
        for is_pinned in (True, False):
            rows = among & (ops.kind == kind) & ((ops.pinning != PAGEABLE) == is_pinned)
            if curve := device.copy_curve(kind.name.lower(), is_pinned=is_pinned):
                alone_ns[rows] = np.round(curve.latency_ns + ops.bytes[rows] * curve.ns_per_byte)


def _is_modelled(ops: Operations, old: Gpu, new: Gpu) -> Flags:
    """Flag what the operator model prices: the libraries' heavy kernels, at usual clocks."""
    is_library = ops.has_role(Role.LIBRARY | Role.FLASH_ATTENTION | Role.EFFICIENT_ATTENTION)
    is_heavy = one_of(ops.category, HEAVY) & is_library & (ops.precision != NONE)
    is_move = old.device != new.device and old.clocks is None and new.clocks is None
    is_plain = ops.is_kernel & (ops.counts == NONE) & (ops.page_wait_ns == 0)
    return (is_heavy | ops.has_shapes) & is_plain & is_move


def _on_device_ns(program: Program, rows: Flags, old: Gpu, new: Gpu, scenario: Scenario) -> Floats:
    """The times of kernels and of copies within the device."""
    ops, rates = program.ops.take(rows), rates_at(new.device, new.clocks)
    memory = rates_at(old.device, old.clocks).bytes_per_ns / rates.bytes_per_ns
    if old.device == new.device and old.device.memory_bytes_per_s is None:
        memory = rates_at(old.device, old.clocks).memory_speed / rates.memory_speed
    moving_ns = np.maximum(ops.alone_ns - USUAL_LATENCY_NS, 0)
    time_ns = ops.alone_ns + np.round(moving_ns * (memory - 1))
    if (kernels := rows & one_of(program.ops.kind, _KERNELS)).any():
        time_ns[kernels[rows]] = _kernels_ns(program, kernels, old, new, scenario)
    if (modelled := rows & _is_modelled(program.ops, old, new)).any():
        ratio = cost_ratio(program, modelled, device=new.device).under(scenario)
        time_ns[modelled[rows]] = program.ops.alone_ns[modelled] * ratio
    if np.isnan(time_ns).any() and old.device != new.device:
        time_ns = np.where(np.isnan(time_ns), by_shown_rates_ns(ops, rates, scenario), time_ns)
    is_unknown = np.isnan(time_ns)
    if ops.alone_ns[is_unknown].sum() > _MOST_UNMOVED_SHARE * ops.alone_ns.sum():
        raise _refusal(program, rows, old, new)
    unmoved_ns = ops.alone_ns * scenario.pick(0.25, 1, 4)
    return np.where(is_unknown, unmoved_ns, time_ns).round()


def _time_by_link(program: Program, index: int, new: Device, on_gpu: Flags, alone_ns: Ints) -> None:
    ops, old = program.ops, program.gpus[index].device
    for kind in (Kind.H2D, Kind.D2H):
        rows, old_bytes_per_s = on_gpu & (ops.kind == kind), old.link_bytes_per_s
        if not old.is_builtin and old.provenance["link_bytes_per_s"] == "assumed":
            old_bytes_per_s = pinned_rate(program, index, kind).likely * SECOND
        # A pageable copy is bound by the host's staging, so a faster link does not help it.
        pinned, ratio = rows & (ops.pinning != PAGEABLE), old_bytes_per_s / new.link_bytes_per_s
        moving_ns = np.maximum(alone_ns[pinned] - USUAL_LATENCY_NS, 0)
        alone_ns[pinned] += np.round(moving_ns * (ratio - 1)).astype(np.int64)
        if ratio > 1:  # But over NVLink-C2C even that outruns PCIe.
            rows &= ~pinned
            least_ns = ops.bytes[rows] * (SECOND / new.link_bytes_per_s)
            alone_ns[rows] = np.maximum(alone_ns[rows], least_ns)


def moved_to(program: Program, gpus: tuple[Gpu, ...], scenario: Scenario) -> Program:
    ops, alone_ns = program.ops, program.ops.alone_ns.copy()
    for index, (old, new) in enumerate(zip(program.gpus, gpus, strict=True)):
        if (old.device, old.clocks) == (new.device, new.clocks):
            continue
        on_gpu = (program.op_gpu == index) & ~ops.is_removed & (ops.alone_ns > 0)
        kernels = on_gpu & one_of(ops.kind, _KERNELS) & ~ops.is_collective
        on_device = kernels | on_gpu & one_of(ops.kind, (Kind.D2D, Kind.MEMSET))
        alone_ns[on_device] = _on_device_ns(program, on_device, old, new, scenario)
        if old.device != new.device and missing_figures(old.device):
            program = program.noted(
                f"{old.device.name} is not built in, so its rates are those that its operators and "
                "copies reach. recorded_on= with a device file narrows the interval."
            )
        elif (kernels & (ops.counts == NONE) & ~_is_modelled(ops, old, new)).any():
            program = program.noted(
                "Kernels without counts are placed between the compute and bandwidth ratios, unless "
                "the operator model knows them. predict --counters narrows the interval."
            )
        if new.device != old.device:
            _time_by_link(program, index, new.device, on_gpu, alone_ns)
            _time_by_curves(new.device, ops, on_gpu & (ops.bytes != NONE), alone_ns)
    program = with_collectives_noted(program, ~ops.is_removed)
    return replace(program, gpus=gpus, ops=replace(ops, alone_ns=alone_ns))
