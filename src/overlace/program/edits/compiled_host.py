"""The host's time under torch.compile.

Costs are multiples of the trace's own time for a simple eager operator, from one launch to the next.
So they follow the speed of its CPU, and what its profiler adds.
"""

import numpy as np

from overlace.program.costing.scenario import Scenario
from overlace.program.edits import capture, fusion, host_waits, host_work
from overlace.program.model import Program
from overlace.program.places import named_ranges
from overlace.trace.arrays import NONE, Flags, Ints, at, flags_at, one_of, starts_group
from overlace.trace.frameworks.compiler_ranges import GRAPH, REGION
from overlace.trace.frameworks.host_ranges import is_data_loader
from overlace.trace.frameworks.kernel_traits import Role
from overlace.trace.frameworks.operators import Phase
from overlace.trace.tables import Kind

# The best, likely and worst cost. The manual's page on changes says where they were measured.
_GENERATED_KERNEL = 0.8, 1.2, 1.6
_LIBRARY_KERNEL = 1.5, 2, 3
_CALL = 4, 6, 12  # The guards and wrappers of one call of compiled code.
_LAYER_LAUNCHES = 10  # A shorter repeat is a loop's body.
_STILL_EAGER = 0, 0, 0.25  # The share of Python that graph breaks leave.


def _stays(range_name: str) -> bool:
    return is_data_loader(range_name) or bool(REGION.match(range_name) or GRAPH.match(range_name))


def left_out(program: Program, ranges: Flags | None) -> Flags:
    """Flag the calls of the loader, the optimizer and compiled code, and those outside `ranges`."""
    stays = named_ranges(program, _stays)
    is_left_out = host_work.calls_in_ranges(program, stays)
    # One launch of a graph can hold the optimizer and the model.
    is_update = (program.ops.phase == Phase.OPTIMIZER) & (program.ops.graph == NONE)
    is_left_out |= host_work.launching_calls(program, is_update)
    if ranges is not None:
        is_left_out |= ~capture.calls_for_ranges(program, ranges)
    return is_left_out


def think_ns(program: Program, run: Ints, ranges: Flags | None, scenario: Scenario) -> Ints:
    """The host code ahead of each call, once each run of kernels is one generated kernel."""
    ops, calls = program.ops, program.calls
    eager = host_work.launching_calls(program, (run != NONE) & (ops.graph == NONE))
    if not eager.any():
        return calls.think_ns
    simple_ns = np.quantile((calls.think_ns + calls.cost_ns)[eager], 0.25)

    # A library's operator is called as before, but without the modules and dispatch above it.
    is_library = (run == NONE) & ~ops.is_removed
    operators = host_work.work_of_ranges(
        program, flags_at(ops.operator[is_library], len(program.ranges))
    )
    own_ns = operators.overlap(calls.begin_work_ns - calls.think_ns, calls.begin_work_ns)
    library_ns = np.clip(
        scenario.pick(*_LIBRARY_KERNEL) * simple_ns - calls.cost_ns, 0, calls.think_ns
    )
    new_ns = np.maximum(own_ns, library_ns * host_work.launching_calls(program, is_library))

    generated = flags_at(ops.call[fusion.last_of(run)], len(calls))
    launch_ns = scenario.pick(*_GENERATED_KERNEL) * simple_ns - calls.cost_ns
    new_ns[generated] = np.maximum(launch_ns, own_ns)[generated]
    new_ns += scenario.pick(*_STILL_EAGER) * np.maximum(calls.think_ns - new_ns, 0)

    regions = _regions(program, ranges, scenario)
    first = regions.first_calls
    new_ns[first] = calls.think_ns[first] + scenario.pick(*_CALL) * simple_ns
    is_compiled = at(flags_at(regions.of_call[eager], len(first)), regions.of_call, False)
    return np.where(is_compiled, new_ns, calls.think_ns).astype(np.int64)


def _regions(program: Program, ranges: Flags | None, scenario: Scenario) -> capture.Pieces:
    """The calls of compiled code, which end at each graph break, and with each pass."""
    ops, calls = program.ops, program.calls
    is_foreign = one_of(ops.kind, (Kind.H2D, Kind.D2H)) | ops.is_collective | (ops.graph != NONE)
    breaks = host_work.launching_calls(program, is_foreign | ops.has_role(Role.COMPILED))
    breaks |= left_out(program, ranges) | host_waits.synchronisations(program)
    opens = breaks | capture.follows_host_compute(program, scenario)
    opens |= starts_group(calls.thread) | (calls.after != NONE)
    if ranges is not None:
        opens |= capture.opens_range(program, ranges)
    elif not program.repeats_may_be_layers or len(ops) >= _LAYER_LAUNCHES * len(program.steps):
        # A layer is no call of its own, but its parameters add about as many guards.
        opens |= starts_group(calls.step)
    launches = host_work.launching_calls(program) & ~breaks
    # A stray launch between two breaks is taken to lie outside the model.
    least = capture.LEAST_LAUNCHES if ranges is None else 1
    return capture.pieces_between(np.arange(len(calls)), opens, launches, least)
