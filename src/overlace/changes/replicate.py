"""replicate=N: one thread issues N instances of the work, each on its own streams."""

from dataclasses import replace

import numpy as np

from overlace.changes.base import CountChange
from overlace.program.costing.footprints import filling_the_gpu
from overlace.program.costing.scenario import Scenario
from overlace.program.edits import host_work, restructuring
from overlace.program.model import Program
from overlace.program.tables import Edges, Waits
from overlace.trace.arrays import NONE, Ints, filled, flags_at, max_by, one_of, starts_group
from overlace.trace.frameworks.call_kinds import CallKind
from overlace.trace.tables import Kind
from overlace.units import US

# About the least and the most that a first launch was seen to take under nvprof.
_FIRST_LAUNCH_NS = 60 * US
_SLOWEST_FIRST_LAUNCH_NS = 250 * US


class Replicate(CountChange):
    keyword = "replicate"
    has_own_interval = True
    usage = "replicate=N, as in replicate=2"
    requires = "The instances are independent of each other."
    shares_the_gpu = True

    @property
    def copies(self) -> int:
        return self.count

    def apply(self, program: Program, scenario: Scenario) -> Program:
        """Each phase (uploads, kernels, downloads) is issued for all instances before the next."""
        if not program.has_host_calls:
            program = _with_usual_first_launch(program, scenario)
        ops, extra = program.ops, self.count - 1
        rows = np.flatnonzero(~ops.is_removed & (ops.call != NONE))
        if not extra or not len(rows):
            return program
        program = filling_the_gpu(program, ops.is_kernel)
        ops, place = program.ops, restructuring.issue_places(program)
        rows = rows[np.argsort(ops.call[rows], kind="stable")]
        phase = _phases(program, rows)

        # Sorted by phase, then instance, then the original order.
        source, instance = np.tile(rows, extra), np.repeat(np.arange(extra), len(rows))
        by_issue = np.argsort(np.tile(phase, extra), kind="stable")
        source, instance = source[by_issue], instance[by_issue]
        behind = max_by(phase, ops.call[rows], phase[-1] + 1)[np.tile(phase, extra)[by_issue]]
        stream_count = len(program.streams)
        program, streams = restructuring.with_streams(
            program, np.tile(np.arange(stream_count), extra)
        )
        added = replace(
            ops.take(source),
            stream=streams[instance * stream_count + ops.stream[source]],
            backlog_ns=filled(len(source), 0),
            needs_no_room=np.zeros(len(source), dtype=np.bool_),
        )
        copy_of = np.full((extra, len(ops)), NONE)
        copy_of[instance, source] = len(ops) + np.arange(len(source))
        copy_of[:, ops.is_join] = np.flatnonzero(ops.is_join)  # All instances share a join.
        edges, waits = program.edges, program.waits
        before, after = (copy_of[:, op].ravel() for op in (edges.before, edges.after))
        syncs = waits.take(~host_work.launching_calls(program)[waits.call])
        program = replace(
            program,
            edges=edges.extended(Edges.of(before, after, np.tile(edges.origin, extra))),
            waits=waits.extended(
                Waits.of(np.tile(syncs.call, extra), copy_of[:, syncs.op].ravel())
            ),
        )
        launch_ns = round(restructuring.call_cost_ns(program) * scenario.pick(0.5, 1, 2))
        # A graph's nodes share one launch.
        cost_ns = np.where(starts_group(ops.call[source], instance), launch_ns, 0)
        if program.has_host_calls and not program.knows_dependencies:
            program = program.noted(
                "Each instance repeats the launches, but not the host code around them."
            )
        program = restructuring.with_launched_ops(program, added, behind, cost_ns)
        return restructuring.sorted_into_streams(program, np.r_[place, place[source]])


def _phases(program: Program, rows: Ints) -> Ints:
    """Number the runs of uploads, of downloads and of other work, which also end at a wait."""
    ops, calls = program.ops, program.calls
    is_sync = flags_at(program.waits.call, len(calls)) & ~host_work.launching_calls(program)
    is_sync |= one_of(calls.kind, (CallKind.SIGNAL, CallKind.HANDOFF))
    direction = np.where(one_of(ops.kind[rows], (Kind.H2D, Kind.D2H)), ops.kind[rows], NONE)
    call = ops.call[rows]
    opens = starts_group(calls.thread[call], ops.step[rows], np.cumsum(is_sync)[call], direction)
    return np.cumsum(opens) - 1


def _with_usual_first_launch(program: Program, scenario: Scenario) -> Program:
    """Without host calls, put a first kernel's late start down to a slow launch, not to a wait.

    That delay varies at random between runs, so a typical one replaces the recorded one.
    """
    ops, calls = program.ops, program.calls
    first = np.array([ops.call[ops.is_kernel & (ops.call != NONE)].min(initial=len(calls))])
    if first[0] == len(calls) or calls.think_ns[first] > _SLOWEST_FIRST_LAUNCH_NS * 3:
        return program
    is_wait = (calls.kind == CallKind.SYNC_IMPLIED) & (np.arange(len(calls)) == first - 1)
    program = host_work.without_calls(program, is_wait)
    program = host_work.scaled(program, host_work.work_of_calls(program, first, with_think=True), 0)
    program = host_work.with_costs(
        program, first, int(scenario.pick(0, _FIRST_LAUNCH_NS, _SLOWEST_FIRST_LAUNCH_NS))
    )
    return program.noted(
        "The trace has no host calls, so the first launch is given a typical cost."
    )
