"""device=NAME: the same program on another GPU, at its usual clocks."""

from dataclasses import replace
from math import isclose

import numpy as np

from overlace.changes.base import PatternChange
from overlace.costs.collectives import collective_ns, network_rate
from overlace.costs.kernels.launch_checks import refusal
from overlace.costs.kernels.rates import lacks_units, missing_figures
from overlace.errors import OverlaceError
from overlace.hardware.catalog import builtin_devices, find_device
from overlace.hardware.device import PRECISIONS, Device
from overlace.lifting.latencies import usual_latencies
from overlace.program.costing.collectives import sized_collectives
from overlace.program.costing.counted import launches_of
from overlace.program.costing.rescaling import moved_to
from overlace.program.costing.scenario import Scenario
from overlace.program.model import Program
from overlace.trace.arrays import NONE, one_of
from overlace.trace.frameworks.kernel_traits import HEAVY

_SAME_RATE = 0.05  # Boards of one model differ this much in their clocks.


def _describes(device: Device, recorded: Device) -> bool:
    """Whether a device file supplies the figures of the recorded GPU, which were not known."""
    return (
        device.name == recorded.name
        and bool(missing_figures(recorded, ["fp16"]))
        and (not recorded.knows("sm_count") or device.sm_count == recorded.sm_count)
    )


def _built_in_twin(recorded: Device) -> Device:
    """The built-in board of a variant, unless the trace shows other SMs, clocks or bandwidth."""
    for board in builtin_devices():
        if (recorded.key, recorded.sm_count) == (f"{board.key}-variant", board.sm_count):
            rates = (
                (recorded.clock_mhz, board.clock_mhz),
                (recorded.memory_bytes_per_s, board.memory_bytes_per_s),
            )
            if all(isclose(own, its, rel_tol=_SAME_RATE) for own, its in rates if own and its):
                return board
    return recorded


def _with_twins(program: Program) -> Program:
    gpus = tuple(replace(gpu, device=_built_in_twin(gpu.device)) for gpu in program.gpus)
    for old, new in zip(program.gpus, gpus, strict=True):
        if old.device != new.device:
            program = program.noted(
                f"The recorded GPU differs from the built-in {new.device.key} in its name or its "
                "memory's size, and is taken to be as fast."
            )
    return replace(program, gpus=gpus)


def _with_precisions_checked(program: Program, device: Device) -> Program:
    ops = program.ops
    rows = one_of(ops.category, HEAVY) & (ops.precision != NONE) & ~ops.is_removed
    for precision in (PRECISIONS[k] for k in np.unique(ops.precision[rows])):
        if not lacks_units(device, precision):
            continue
        problem = f"{device.name} has no tensor cores for {precision}"
        if precision not in ("tf32", "fp16") and program.stated_works:  # Any GPU runs those two.
            raise OverlaceError(f"{problem}, which the workload uses.")
        wider = "fp32" if precision == "tf32" or lacks_units(device, "fp16") else "fp16"
        program = program.noted(f"{problem}, so that work is taken to run in {wider} there.")
    return program


def _with_links_of(device: Device, before: Program, moved: Program, scenario: Scenario) -> Program:
    """Collectives within a node follow the ratio of their costs. The network stays."""
    old = before.gpus[0].device
    if not (old.gpus_per_node and device.gpus_per_node and before.ops.is_collective.any()):
        return moved
    sized = sized_collectives(before)
    shape = sized.kind, sized.bytes, sized.members, sized.ranks_per_node
    then, now = (collective_ns(*shape, gpu, network_rate(sized.device)) for gpu in (old, device))
    ratio = np.where(sized.members > 1, now.time_ns / np.maximum(then.time_ns, 1), 1)
    # A trace far slower than its links is held up by something else, which may move along.
    own_ns = np.minimum(sized.unhindered_ns, then.time_ns * then.doubt)
    doubt = 1 if before.knows_dependencies else now.doubt  # A workload's operations carry theirs.
    unsure = np.where(sized.is_guessed, 1, ratio)  # Without sizes, the network may be the limit.
    ends = np.minimum(ratio / doubt, unsure), ratio, np.maximum(ratio * doubt, unsure)
    added_ns = own_ns * (scenario.pick(*ends) - 1)
    ops, rows = moved.ops, sized.rows
    ops = ops.updated(
        rows,
        alone_ns=np.round(ops.alone_ns[rows] + added_ns),
        less_ns=ops.less_ns[rows] * ratio,
        more_ns=ops.more_ns[rows] * ratio,
    )
    notes = [
        note for note in moved.notes if not note.startswith("Collectives ") or note in before.notes
    ]
    return replace(moved, ops=ops, notes=tuple(notes)).noted(
        f"Collectives use the usual links of {device.name} within a node, and the same network."
    )


class OtherDevice(PatternChange):
    keyword = "device"
    usage = "device=NAME, as in device=h100"
    requires = "The other machine's host is as fast, and its libraries are as well tuned."
    is_about_energy = True

    @property
    def input_files(self) -> list[str]:
        return [self.pattern]

    def apply(self, program: Program, scenario: Scenario) -> Program:
        device, ops = find_device(self.pattern), program.ops
        if not device.is_builtin and all(_describes(device, gpu.device) for gpu in program.gpus):
            gpus = tuple(replace(gpu, device=device) for gpu in program.gpus)
            return replace(program, gpus=gpus).noted(
                f"{self.pattern} describes the recorded GPU, so no time changes."
            )
        program = _with_twins(program)
        names = np.array(program.op_names, dtype=object)[ops.name[ops.is_kernel]].tolist()
        if problem := refusal(device, launches_of(program, ops.is_kernel), names):
            if program.knows_dependencies:
                raise OverlaceError(problem)
            program = program.noted(f"{problem} The kernel is assumed to be retuned for that GPU.")
        # Drop an SM partition that does not fit the other GPU.
        too_wide = (ops.sm_count != NONE) & (ops.sm_first + ops.sm_count > (device.sm_count or 0))
        program = replace(program, ops=ops.updated(too_wide, sm_first=0, sm_count=NONE))
        # A file can have a built-in device's key, and other figures.
        if device.is_builtin and all(
            (g.device.key, g.device.sm_count, g.clocks) == (device.key, device.sm_count, None)
            and g.device.is_builtin
            for g in program.gpus
        ):
            return program
        program = _with_precisions_checked(program, device)
        for caveat in device.caveats:
            program = program.noted(caveat)
        if device.launches or any(gpu.device.launches for gpu in program.gpus):
            latencies = replace(
                usual_latencies(device),
                queue_depth=program.latencies.queue_depth,
                launch_cost_ns=program.latencies.launch_cost_ns,
            )
            program = replace(program, latencies=latencies)
        duplex_rate = device.copies.get("duplex_share")
        gpus = tuple(
            replace(gpu, device=device, clocks=None, duplex_rate=duplex_rate or gpu.duplex_rate)
            for gpu in program.gpus
        )
        return _with_links_of(device, program, moved_to(program, gpus, scenario), scenario)
