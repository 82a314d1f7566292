"""A trace made ready for analysis: linked, repaired, cut to --range, and lifted."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import polars as pl

from overlace.analysis.losses import Losses, faulty_launches, with_lost_steps
from overlace.analysis.periods import Period, Span, TypicalStep
from overlace.lifting.lift import lift
from overlace.notes import Note
from overlace.program.model import Program
from overlace.program.scope import SPAN, STEP, Scope
from overlace.program.timeline import Timeline
from overlace.simulator.as_trace import as_trace
from overlace.simulator.simulate import simulate
from overlace.trace.arrays import NONE, Flags, Ints, at, running_max, starts_group
from overlace.trace.communication import with_collectives_marked
from overlace.trace.launches import Linked, link
from overlace.trace.nesting import enclosing
from overlace.trace.rebasing import first_event_ns, shifted
from overlace.trace.repair.clocks import with_clocks_aligned
from overlace.trace.repair.implied_calls import with_implied_calls
from overlace.trace.repair.implied_loader import with_implied_loader
from overlace.trace.repair.impossible import without_impossible
from overlace.trace.repair.lost_kernels import lost_launches, with_stand_ins
from overlace.trace.selection import select
from overlace.trace.steps import FoundSteps, find_steps
from overlace.trace.tables import Trace
from overlace.units import US

_PROLOGUE_NS = 5 * US  # A kernel that starts early by less than this is setting up, not waiting.


@dataclass(frozen=True, kw_only=True)
class Study:
    trace: Trace  # On a clock that starts near 0.
    uncut: Trace | None = None  # What --range chose from, on the same clock.
    origin_ns: int = 0  # That clock's 0, on the file's clock.
    timeline: Timeline
    steps_found_by: Note | None = None
    is_chosen: Flags  # The operations that are reported on: all, or those of the chosen ranges.
    losses: Losses = field(default_factory=Losses)

    @property
    def program(self) -> Program:
        return self.timeline.program

    @cached_property
    def step(self) -> TypicalStep:
        return TypicalStep(self.timeline)

    @cached_property
    def periods(self) -> dict[Scope, Period]:
        return {SPAN: Span(self.timeline, self.is_chosen), STEP: self.step}

    def means_ns(self, *names: str) -> list[pl.Expr]:
        """Turn the totals in these figures' columns, of both scopes, into each period's mean."""
        periods = self.periods.items()
        return [period.mean_ns(scope.column(name)) for scope, period in periods for name in names]

    @cached_property
    def device_ns(self) -> Ints:
        """Each operation's time, without a dependent launch's wait for the kernel ahead of it."""
        timeline, ops = self.timeline, self.program.ops
        ahead_ns = np.roll(running_max(timeline.op_end_ns, ops.stream), 1)
        waits = ops.is_kernel & ~starts_group(ops.stream) & (ahead_ns < timeline.op_end_ns)
        waits &= ahead_ns - timeline.op_start_ns > _PROLOGUE_NS
        # In HIP and OpenCL, kernels of one recorded stream can really run side by side.
        waits &= not (self.program.uses_hip or self.program.uses_opencl)
        return timeline.op_end_ns - np.where(waits, ahead_ns, timeline.op_start_ns)

    @cached_property
    def range_times_ns(self) -> tuple[Ints, Ints]:
        return self.timeline.range_times_ns(np.arange(len(self.program.ranges)))

    def launched_before(self, streams: Flags, time_ns: Ints) -> tuple[Ints, Ints]:
        """These streams' operations in launch order, and how many were launched before each time."""
        ops = self.program.ops
        rows = np.flatnonzero(streams[ops.stream] & (ops.call != NONE))
        launch_ns = self.timeline.call_start_ns[ops.call[rows]]
        order = np.argsort(launch_ns, kind="stable")
        return rows[order], np.searchsorted(launch_ns[order], time_ns)

    def enclosing(self, among: Flags, thread: Ints, time_ns: Ints) -> Ints:
        """The innermost of the flagged ranges around each moment."""
        program = self.program
        ranges = (program.calls.thread[program.ranges.begin_call], *self.range_times_ns)
        return enclosing(program.threads.process, ranges, among, thread, time_ns)

    def outermost_around(self, among: Flags, rows: Ints) -> Ints:
        """The outermost of the flagged ranges around each of these ranges, or NONE."""
        parent, found = self.program.ranges.parent, np.full(len(rows), NONE)
        while ((rows := at(parent, rows)) != NONE).any():
            found = np.where(at(among, rows, False), rows, found)
        return found

    def around_launches(self, among: Flags) -> Ints:
        """The innermost of the flagged ranges around each operation's launch."""
        call = self.program.ops.call
        thread = at(self.program.calls.thread, call)
        return self.enclosing(among, thread, at(self.timeline.call_start_ns, call))


def study(trace: Trace, wanted_range: str | None = None) -> Study:
    linked, impossible = without_impossible(link(trace))
    lost = lost_launches(linked, trace.calls)
    del trace  # Its tables are large, and the steps below replace them.
    linked = with_clocks_aligned(with_collectives_marked(linked))
    origin_ns = first_event_ns(linked.trace) - 1 * US
    linked = replace(linked, trace=shifted(linked.trace, -origin_ns))
    faulty = faulty_launches(linked, lost, impossible)
    linked = with_implied_calls(with_stand_ins(linked, lost))
    uncut = None if wanted_range is None else linked.trace
    if wanted_range is None:
        steps = find_steps(linked)
    else:
        linked, steps = select(linked, wanted_range, partial(_kind_names, linked))
    steps, losses = with_lost_steps(linked, steps, faulty)
    linked = with_implied_loader(linked)
    timeline = lift(linked, steps)
    return Study(
        trace=linked.trace,
        uncut=uncut,
        origin_ns=origin_ns,
        timeline=timeline,
        steps_found_by=steps.found_by,
        is_chosen=(timeline.program.ops.step != NONE) | (not steps.are_apart),
        losses=losses,
    )


def _kind_names(linked: Linked, steps: FoundSteps) -> list[str]:
    program = lift(linked, steps).program
    return [program.step_kinds[kind] for kind in program.steps.kind]


def study_of_program(program: Program, name: str) -> Study:
    """Work that has no trace is studied through its simulation."""
    timeline = simulate(program)
    trace = as_trace(timeline, name)
    return Study(
        trace=replace(trace, profiler="workload, simulated", notes=program.notes),
        timeline=timeline,
        is_chosen=np.ones(len(program.ops), dtype=np.bool_),
    )
