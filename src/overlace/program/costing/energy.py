"""A program's energy on its GPUs: idle power throughout, and what each operation adds."""

import numpy as np

from overlace.costs.kernels.counts import Launches
from overlace.costs.kernels.rates import missing_figures
from overlace.costs.power import idle_power_w, kernel_power_w, power_limit_w
from overlace.hardware.device import Device
from overlace.program.costing.counted import launches_of
from overlace.program.model import Program
from overlace.program.timeline import Timeline
from overlace.trace.arrays import NONE, Flags, Floats, one_of
from overlace.trace.tables import Kind
from overlace.units import SECOND

# Assumed, as shares of the board's limit.
_TRANSFER_SHARE = 0.03
_DEVICE_COPY_SHARE = 0.3


def missing_for_energy(device: Device) -> list[str]:
    return missing_figures(device) + (["tdp_w"] if device.tdp_w is None else [])


def idle_w(program: Program) -> float:
    return sum(idle_power_w(gpu.device, gpu.clocks) for gpu in program.gpus)


def op_power_w(program: Program) -> Floats:
    """Each operation's power above idle, while it runs alone."""
    ops, power_w = program.ops, np.zeros(len(program.ops))
    for index, gpu in enumerate(program.gpus):
        on_gpu = (program.op_gpu == index) & ~ops.is_removed
        stays_on_device = one_of(ops.kind[on_gpu], (Kind.D2D, Kind.MEMSET))
        power_w[on_gpu] = power_limit_w(gpu.device) * np.where(
            stays_on_device, _DEVICE_COPY_SHARE, _TRANSFER_SHARE
        )
        if (kernels := on_gpu & one_of(ops.kind, (Kind.KERNEL, Kind.GRAPH))).any():
            total_w = kernel_power_w(
                gpu.device, _on_their_sms(program, kernels), ops.alone_ns[kernels], gpu.clocks
            )
            power_w[kernels] = np.maximum(total_w - idle_power_w(gpu.device, gpu.clocks), 0)
    return power_w


def _on_their_sms(program: Program, rows: Flags) -> Launches:
    """A confined kernel keeps only as many SMs busy as a grid of that size would."""
    launches, sm_count = launches_of(program, rows), program.ops.sm_count[rows]
    is_confined = sm_count != NONE
    return launches.updated(is_confined, blocks=np.minimum(launches.blocks, sm_count)[is_confined])


def energy_j(timeline: Timeline) -> float | None:
    """Over the span. Work takes the same energy above idle however much others slow it.

    None if a GPU's power limit or rates are unknown.
    """
    program = timeline.program
    if any(missing_for_energy(gpu.device) for gpu in program.gpus):
        return None
    working_j = float(op_power_w(program) @ program.ops.alone_ns) / SECOND
    limit_w = sum(power_limit_w(gpu.device) for gpu in program.gpus)
    span_s = timeline.span_ns / SECOND
    used_j = min(idle_w(program) * span_s + working_j, limit_w * span_s)
    return None if np.isnan(used_j) else used_j
