"""Which of a program's work follows the number of samples, and which is the model's own."""

import json

import numpy as np

from overlace.program.edits import host_work
from overlace.program.edits.transfers import SCALAR_BYTES
from overlace.program.model import Program
from overlace.program.places import named_ranges
from overlace.program.tables import RangeKind
from overlace.trace.arrays import NONE, Flags, at, one_of
from overlace.trace.frameworks.host_ranges import (
    ACCUMULATE_GRAD,
    PARAMETER_INPUT,
    SAMPLES_INPUT,
    has_loader_workers,
    reads_input,
)
from overlace.trace.frameworks.kernel_traits import Role
from overlace.trace.frameworks.operators import Category, Phase
from overlace.trace.intervals import Intervals
from overlace.trace.tables import Kind
from overlace.units import MS

# Data parallelism reduces gradients and gathers weights with these.
_OF_PARAMETERS = ("all_reduce", "reduce_scatter", "all_gather", "broadcast", "reduce")
_OWN_COMPUTING_NS = 1 * MS  # No dispatch takes this long between two operators or calls.
LOADER_BOUND = 0.1  # Of the host's work. Taking a batch that is ready costs less.


def trains(program: Program) -> bool:
    return bool((program.ops.phase > Phase.FORWARD).any())


def samples_a_step(program: Program) -> int | None:
    """The leading size of the first layer's input, over all of a step's forward passes."""
    steps, ranges, operators = program.steps, program.ranges, program.operators
    if not len(steps):
        return None
    step = ranges.take(steps.range[steps.is_timed][:1])
    is_layer = named_ranges(program, lambda name: name in SAMPLES_INPUT)
    is_layer &= (ranges.begin_work_ns >= step.begin_work_ns) & (ranges.signature != NONE)
    rows = np.flatnonzero(is_layer & (ranges.end_work_ns <= step.end_work_ns))
    if not len(rows):
        return None
    first = rows[ranges.begin_work_ns[rows].argmin()]
    name, signature = program.range_names[ranges.name[first]], ranges.signature[first]
    shapes = json.loads(operators.shapes[signature] or "[]")[SAMPLES_INPUT[name] :]
    if not shapes or len(shapes[0]) < 2 or not isinstance(shapes[0][0], int):
        return None
    # Later linear layers often have the first one's shapes.
    passes = 1 if name == "aten::linear" else int((ranges.signature[rows] == signature).sum())
    return shapes[0][0] * passes or None


def sample_ops(program: Program) -> Flags:
    """Flag the operations whose work is proportional to the samples."""
    ops = program.ops
    stays = (ops.phase == Phase.OPTIMIZER) | (ops.category == Category.OPTIMIZER)
    stays |= ops.has_role(Role.FOREACH) | _parameter_ops(program)
    is_set_up = (ops.step == NONE) & (len(program.steps) > 0)
    is_transfer = one_of(ops.kind, (Kind.H2D, Kind.D2H))
    stays |= is_transfer & (is_set_up | (ops.bytes <= SCALAR_BYTES))
    # Without training, collectives can only carry activations, as in tensor parallelism.
    is_of_parameters = np.isin(program.collectives.kind, _OF_PARAMETERS) & trains(program)
    stays = np.where(ops.is_collective, at(is_of_parameters, ops.collective, False), stays)
    return ~stays & ~ops.is_removed


def _parameter_ops(program: Program) -> Flags:
    """Flag what accumulates gradients, and the casts and copies of a parameter's shape."""
    operators, ops = program.operators, program.ops
    names = [program.range_names[name] for name in operators.name]

    def shape(signature: int, place: int) -> str:
        inputs = json.loads(operators.shapes[signature] or "[]")
        return str(inputs[place] or "") if place < len(inputs) else ""

    parameters = {shape(k, PARAMETER_INPUT[n]) for k, n in enumerate(names) if n in PARAMETER_INPUT}
    parameters.discard("")
    copies = [n == "aten::copy_" and shape(k, 0) in parameters for k, n in enumerate(names)]
    accumulating = named_ranges(program, lambda name: name == ACCUMULATE_GRAD)
    is_accumulation = at(host_work.calls_in_ranges(program, accumulating), ops.call, False)
    is_copy: Flags = at(np.array(copies, dtype=np.bool_), program.op_signature, False)
    return is_copy | is_accumulation


def with_loading_scaled(program: Program, factor: float, *, with_unmarked: bool) -> Program:
    """The host prepares `factor` times the samples. `with_unmarked` counts its own computing too."""
    calls, ranges = program.calls, program.ranges
    launches = host_work.launching_calls(program, program.ops.is_kernel)
    reads = named_ranges(program, reads_input) & (ranges.kind == RangeKind.ANNOTATION)
    reads &= host_work.count_in_ranges(program, launches) == 0
    loading = host_work.work_of_ranges(program, reads | host_work.data_loader_ranges(program))
    if with_unmarked:
        # An operator that launches kernels plans them, and leaves the samples to the GPU.
        plans = ranges.kind == RangeKind.OPERATOR
        plans &= host_work.count_in_ranges(program, launches) > 0
        silent = host_work.silent_work(program, _OWN_COMPUTING_NS)
        loading |= (
            silent - host_work.work_of_ranges(program, plans) - host_work.compiling_work(program)
        )
    if not len(loading):
        return program
    repeated = host_work.work_in_focus(program) | host_work.work_of_ranges(
        program, program.steps.range
    )
    loading = (loading & repeated) - Intervals.union(calls.begin_work_ns, calls.end_work_ns)
    launchers = np.isin(calls.thread, calls.thread[launches])
    host = host_work.work_of_calls(program, launchers, with_think=True) & repeated
    waited_ns = (loading & host).total
    has_workers = any(map(has_loader_workers, program.range_names)) or program.steps.is_uneven.any()
    if has_workers and waited_ns > LOADER_BOUND * host.total:
        # The host only waits. Workers that keep it waiting are busy all step long.
        factor = max(1 + (factor - 1) * host.total / waited_ns, 0)
    return host_work.scaled(program, loading, factor)
