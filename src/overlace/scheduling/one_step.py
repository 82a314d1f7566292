"""One typical step of a trace, as a program of its own that keeps the host's time."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from overlace.program.edits import host_work
from overlace.program.edits.dependencies import kept_dependencies
from overlace.program.edits.renumbering import renumbered
from overlace.program.model import Program
from overlace.program.scope import SPAN, Scope
from overlace.program.tables import Edges
from overlace.program.timeline import Timeline
from overlace.simulator.simulate import simulate, without_contention
from overlace.trace.arrays import NONE, Flags, Ints, at, flags_at, running_max, starts_group

_UNUSED = ("messages", "allocations", "migrations", "removed_launches", "known", "needs")


class Timed(NamedTuple):
    timeline: Timeline
    time_ns: int
    host_ns: int  # What the host alone takes, if all device work takes no time.

    @property
    def outside_ns(self) -> int:
        """The time before the first operation and after the last, which a workload cannot state."""
        timeline, is_work = self.timeline, ~self.timeline.program.ops.is_removed
        span_ns = timeline.op_end_ns[is_work].max() - timeline.op_start_ns[is_work].min()
        return self.time_ns - int(span_ns)


@dataclass(frozen=True, kw_only=True)
class OneStep:
    """It runs on the recording's clock. Earlier work is removed, but still ends when it did."""

    whole: Program
    program: Program
    row_of: Ints  # For each operation of the whole: its row in `program`, if it is the step's.
    scope: Scope
    number: int | None  # Among the trace's steps. None for the span.
    recorded_ns: int
    begin_ns: int | None = None
    is_lone: bool = False

    @property
    def is_work(self) -> Flags:
        return flags_at(self.row_of, len(self.program.ops))

    @property
    def stream_count(self) -> int:
        return len(np.unique(self.program.ops.stream[self.is_work]))

    def dependencies(self, whole: Program) -> Edges:
        """Those of the step's operations, by what this version of the whole program knows."""
        edges = kept_dependencies(whole, self.row_of != NONE)
        return Edges.of(self.row_of[edges.before], self.row_of[edges.after])

    def timed(self, program: Program) -> Timed:
        """Steps cannot keep a pace that the host does not, whatever head start it had in this one."""
        timeline = simulate(program)
        instant = replace(
            program,
            ops=program.ops.updated(
                np.arange(len(program.ops)), is_removed=True, alone_ns=0, stall_ns=0, backlog_ns=0
            ),
        )
        host = simulate(instant)
        if self.begin_ns is None:
            submit_ns = host.call_submit_ns[host_work.launching_calls(program)]
            host_ns = int(np.ptp(submit_ns)) if len(submit_ns) and program.has_host_calls else 0
            return Timed(timeline, timeline.span_ns, min(host_ns, timeline.span_ns))
        end_ns = timeline.op_end_ns[~program.ops.is_removed].max()
        if self.is_lone:
            end_ns = max(end_ns, timeline.range_times_ns(program.steps.range)[1][0])
        host_begin_ns, host_end_ns = host.range_times_ns(program.steps.range)
        host_ns = int(host_end_ns[0] - host_begin_ns[0]) * program.has_host_calls
        return Timed(timeline, max(int(end_ns) - self.begin_ns, host_ns), host_ns)


def typical_step(recorded: Timeline, is_chosen: Flags) -> OneStep:
    """The steady step nearest to the typical time. A step of one operation has no schedule."""
    whole = recorded.program
    ops, steps = whole.ops, whole.steps
    is_work = is_chosen & ~ops.is_removed
    sizes = np.bincount(ops.step[is_work] + 1, minlength=len(steps) + 1)[1:]
    rows = np.flatnonzero(steps.is_timed & (sizes > 1 - steps.is_lone))
    if not len(rows):
        return OneStep(
            whole=whole,
            program=without_contention(recorded),
            row_of=np.where(is_work, np.arange(len(ops)), NONE),
            scope=SPAN,
            number=None,
            recorded_ns=recorded.span_ns,
        )
    paces_ns = recorded.step_paces_ns
    step = int(rows[np.abs(paces_ns[rows] - (steps.typical_ns(paces_ns) or 0)).argmin()])
    is_work &= ops.step == step
    cut, row_of = _cut(recorded, step, is_work)
    end_ns = recorded.op_end_ns[is_work].max()
    if steps.is_lone[step]:
        end_ns = max(end_ns, recorded.range_times_ns(steps.range)[1][step])
    return OneStep(
        whole=whole,
        program=without_contention(cut),
        row_of=np.where(is_work, row_of, NONE),
        scope=whole.scope,
        number=step,
        recorded_ns=int(paces_ns[step]),
        begin_ns=int(end_ns - paces_ns[step]),
        is_lone=bool(steps.is_lone[step]),
    )


def _cut(recorded: Timeline, step: int, is_work: Flags) -> tuple[Timeline, Ints]:
    """Also returns the new row of each operation."""
    program = recorded.program
    ops, calls, ranges, waits = program.ops, program.calls, program.ranges, program.waits
    own_range = program.steps.range[step]
    ends = np.r_[ops.call[is_work], ranges.begin_call[own_range], ranges.end_call[own_range]]
    order = calls.order[ends[ends != NONE]]
    is_inside = (calls.order >= order.min()) & (calls.order <= order.max())
    # Other work that the step waits for, or that its streams hold ahead of it.
    is_kept = is_work | np.roll(is_work & ~starts_group(ops.stream), -1)
    is_kept |= flags_at(program.edges.before[is_work[program.edges.after]], len(ops))
    is_kept |= flags_at(waits.op[is_inside[waits.call]], len(ops))
    kept = {
        "ops": is_kept,
        "calls": is_inside | starts_group(calls.thread),
        "steps": np.arange(len(program.steps)) == step,
    }
    kept["ranges"] = kept["calls"][ranges.begin_call] & is_inside[ranges.end_call]
    new = {table: np.where(flags, np.cumsum(flags) - 1, NONE) for table, flags in kept.items()}
    cut = replace(
        program,
        edges=program.edges.take(is_kept[program.edges.before] & is_work[program.edges.after]),
        waits=waits.take(is_inside[waits.call]),
        **{table: getattr(program, table).take(flags) for table, flags in kept.items()},
        **{table: getattr(program, table).blank() for table in _UNUSED},
    )
    rows = np.flatnonzero(kept["calls"])
    cut = _begun_as_recorded(renumbered(cut, **new), recorded, rows, is_inside[rows])
    is_other, end_ns = ~is_work[is_kept], recorded.op_end_ns[is_kept]
    ahead_ns = np.roll(running_max(end_ns, cut.ops.stream), 1) * ~starts_group(cut.ops.stream)
    others = cut.ops.updated(
        is_other,
        is_removed=True,
        call=NONE,
        alone_ns=0,
        backlog_ns=0,
        stall_ns=np.maximum(end_ns - ahead_ns, 0)[is_other],
    )
    timeline = Timeline(
        program=replace(cut, ops=others),
        op_ready_ns=recorded.op_ready_ns[is_kept],
        op_start_ns=recorded.op_start_ns[is_kept],
        op_end_ns=end_ns,
        call_start_ns=recorded.call_start_ns[rows],
        call_submit_ns=recorded.call_submit_ns[rows],
        call_end_ns=recorded.call_end_ns[rows],
    )
    return timeline, new["ops"]


def _begun_as_recorded(cut: Program, recorded: Timeline, rows: Ints, is_inside: Flags) -> Program:
    """What calls waited for outside the step becomes their own time. `rows` are their old rows."""
    calls, before = cut.calls, recorded.program.calls
    follows_gap = np.diff(rows, prepend=NONE) > 1
    is_cut_off = (before.after[rows] != NONE) & ~at(is_inside, calls.after, False)
    is_cut_off |= (calls.awaits != NONE) | ~is_inside | starts_group(calls.thread)
    is_cut_off &= ~flags_at(cut.ops.call, len(calls))
    # A thread begins at 0, and so its first call takes until its recorded end.
    start_ns = recorded.call_start_ns[rows] * ~starts_group(calls.thread)
    end_ns = recorded.call_end_ns[rows]
    own_ns = np.maximum(end_ns - start_ns - calls.cost_ns - calls.staging_ns - calls.return_ns, 0)
    calls = calls.updated(is_cut_off, after=NONE, awaits=NONE, stall_ns=own_ns[is_cut_off])
    think_ns = np.where(follows_gap, np.maximum(start_ns - np.roll(end_ns, 1), 0), calls.think_ns)
    return host_work.with_think(replace(cut, calls=calls), think_ns)
