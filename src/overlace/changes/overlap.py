"""overlap=RANGE: host work in matching ranges moves to a worker thread.

overlap=DataLoader:N: the loader gets N workers, or N times those that it has.
"""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from overlace.changes.base import Explanation, PatternChange
from overlace.lifting.warm_up import outliers
from overlace.program.costing.scenario import Scenario
from overlace.program.edits import host_work
from overlace.program.edits.movable_ranges import (
    batch_times_ns,
    has_workers,
    in_steady_steps,
    jobs_of,
    launches_kernels,
    movable_work,
    outermost,
    step_of,
)
from overlace.program.edits.patterns import matching_names, matching_ranges, pattern_for
from overlace.program.edits.worker import with_worker
from overlace.program.model import Program
from overlace.program.places import named_ranges
from overlace.program.tables import RangeKind
from overlace.program.timeline import Timeline
from overlace.trace.arrays import (
    NONE,
    Flags,
    at,
    flags_at,
    sum_by,
)
from overlace.trace.frameworks.call_kinds import CallKind, call_kind
from overlace.trace.frameworks.dialects import remedy
from overlace.trace.frameworks.host_ranges import (
    IMMOVABLE_RANGE,
    is_data_loader,
    short_range_name,
)
from overlace.trace.frameworks.source_lines import directive_line
from overlace.trace.intervals import Intervals
from overlace.trace.tables import Kind
from overlace.units import US, format_ns, format_share

# A worker competes with the launching thread for the CPU, and in Python for the interpreter.
_WORST_SHARE_LEFT = 0.2
_FREE_CORE = "Each worker has a free CPU core."
_WORTH_A_WORKER_NS = 500 * US
_LEAST_SHARE_OF_HOST_WORK = 0.03
_NEARLY_ALL = 0.9
_MOST_CANDIDATES = 3
_MOST_WORKERS = 8  # In advice, since a trace does not say how many cores are free.


@dataclass(frozen=True)
class Overlap(PatternChange):
    keyword = "overlap"
    usage = "overlap=RANGE, as in overlap=DataLoader, or overlap=DataLoader:WORKERS"
    requires = (
        "Each worker has a free CPU core, and can run a step early or late: the GPU work that it "
        "overlaps does not need its result."
    )

    workers: int | None = None

    @classmethod
    def parse(cls, argument: str | None) -> Self:
        parts = re.fullmatch(r"(.*):\d+", argument or "")
        if not parts or not is_data_loader(parts[1]):
            return super().parse(argument)
        problem = ": it must end in a whole number from 1 to 9999"
        return cls(parts[1], int(cls.match(r".*:([1-9]\d{0,3})", argument, problem)[1]))

    def obstacle(self, program: Program) -> str | None:
        if len(program.needs) and not self._free_ranges(program).any():
            return "by the execution trace, the GPU needs what the host makes of a download there"
        return None

    def requirement(self, program: Program) -> str:
        ops, known = program.ops, program.known
        is_stated = np.zeros(len(program.range_names), dtype=np.bool_)
        for pattern in program.independent:
            is_stated |= matching_names(pattern, program.range_names)
        if is_stated.any() and is_stated[program.ranges.name[self._free_ranges(program)]].all():
            return _FREE_CORE
        # An execution trace does not follow a downloaded value through Python's own code.
        in_focus = program.in_focus(ops.step)
        is_traced = flags_at(known.op[known.is_traced], len(ops))
        reads_nothing = not (in_focus & (ops.kind == Kind.D2H)).any()
        if (
            is_traced.any()
            and is_traced[in_focus].all()
            and (reads_nothing or is_data_loader(self.pattern))
        ):
            return _FREE_CORE
        return self.requires

    def _free_ranges(self, program: Program) -> Flags:
        """The matches, less those between a download and an upload of its step that needs it."""
        ops, needs, ranges = program.ops, program.needs, program.ranges
        matches = matching_ranges(program, self.pattern)
        down, up = ops.take(needs.before), ops.take(needs.after)
        is_trip = (down.kind == Kind.D2H) & (up.kind == Kind.H2D) & (down.step == up.step)
        is_trip &= (down.call != NONE) & (down.call < up.call)
        is_trip &= np.isin(needs.after, program.known.op[program.known.is_traced])
        if not is_trip.any():
            return matches
        work_ns = program.calls.end_work_ns
        between = Intervals.union(work_ns[down.call[is_trip]], work_ns[up.call[is_trip]])
        is_tied = 2 * between.overlap(ranges.begin_work_ns, ranges.end_work_ns) > (
            ranges.end_work_ns - ranges.begin_work_ns
        )
        return matches & ~is_tied

    def apply(self, program: Program, scenario: Scenario) -> Program:
        ranges, matches = program.ranges, self._free_ranges(program)
        if not matches.any():
            return program
        if host_work.count_in_ranges(program, launches_kernels(program))[matches].any():
            program = program.noted(
                f'Ranges that match "{self.pattern}" launch kernels. Their launches stay where '
                "they are, and only the host work around them moves.",
            )
        rows = outermost(program, matches)
        if self.workers:
            # However many workers there are, warm-up steps wait for their batch.
            rows = in_steady_steps(program, rows)
        movable = movable_work(program, rows)
        if self.workers:
            work_ns = (batch_times_ns(program, rows, scenario)[0] / self.workers).astype(np.int64)
        else:
            work_ns = movable.overlap(ranges.begin_work_ns[rows], ranges.end_work_ns[rows])
        step = step_of(program, rows)
        program = host_work.scaled(program, movable, scenario.pick(0, 0, _WORST_SHARE_LEFT))
        return with_worker(program, jobs_of(program, rows, step, work_ns))

    @classmethod
    def candidates(cls, program: Program) -> list[Self]:
        """The longest ranges that launch no kernel."""
        ranges, calls = program.ranges, program.calls
        families = list(dict.fromkeys(program.range_families))
        number = {family: i for i, family in enumerate(families)}
        family = np.array([number[name] for name in program.range_families], np.int64)[ranges.name]
        must_stay = launches_kernels(program) | np.isin(
            calls.kind, (CallKind.HANDOFF, CallKind.GRAPH_LAUNCH)
        )
        must_stay |= (calls.kind == CallKind.LAUNCH) & ~host_work.launching_calls(program)
        must_stay = host_work.count_in_ranges(program, must_stay) > 0
        must_stay |= (ranges.kind == RangeKind.STEP) | named_ranges(program, directive_line)
        think_ns = ranges.end_work_ns - ranges.begin_work_ns
        think_ns -= host_work.count_in_ranges(program, calls.cost_ns)
        is_long = think_ns >= _WORTH_A_WORKER_NS
        if host_work.runs_once(program):  # No GPU work runs beside its set-up or tear-down.
            is_long &= host_work.amid_launches(program)[ranges.begin_call]
        is_long &= sum_by(family, must_stay, len(families))[family] == 0
        rows = in_steady_steps(program, np.flatnonzero(is_long))
        # Of ranges that hold about the same work, a loader's says most, and a Python frame least.
        preferred = [host_work.data_loader_ranges(program), ranges.kind == RangeKind.ANNOTATION]
        weight = (np.select(preferred, [1.5, 1.25], 1) * think_ns)[rows]
        totals_ns = sum_by(family[rows], weight, len(families))
        all_ns = (calls.think_ns + calls.cost_ns)[program.in_focus(calls.step)].sum()
        least_ns = _LEAST_SHARE_OF_HOST_WORK * all_ns

        changes: list[Self] = []
        taken = Intervals.one(0, 0)
        for longest in np.argsort(-totals_ns, kind="stable"):
            if totals_ns[longest] <= least_ns or len(changes) == _MOST_CANDIDATES:
                break
            work = host_work.work_of_ranges(program, family == longest)
            if 2 * (work & taken).total > work.total:
                continue
            taken |= work
            if not IMMOVABLE_RANGE.search(families[longest]):
                names = [program.range_names[n] for n in np.unique(ranges.name[family == longest])]
                change = cls(
                    pattern_for(names, short_range_name(families[longest]), program.range_names)
                )
                is_loader = is_data_loader(change.pattern)
                changes.append(change._with_enough_workers(program) if is_loader else change)
        return changes

    def _with_enough_workers(self, program: Program) -> Self:
        rows = outermost(program, matching_ranges(program, self.pattern))
        rows = in_steady_steps(program, rows)
        batch_ns, rest_ns = batch_times_ns(program, rows, Scenario.LIKELY)
        workers = int(np.ceil(batch_ns / np.maximum(rest_ns, 1)).max(initial=1))
        if workers == 1 and not program.steps.is_uneven.any():
            return self
        return replace(self, workers=min(workers, _MOST_WORKERS))

    def explain(self, timeline: Timeline) -> Explanation:
        program = timeline.program
        rows = matches = outermost(program, matching_ranges(program, self.pattern))
        name = short_range_name(program.range_families[program.ranges.name[rows[0]]])
        is_typical = _typical_steps(timeline)
        typical = rows[at(is_typical, step_of(program, rows), False)]
        if not len(typical):
            typical, is_typical = in_steady_steps(program, rows), program.steps.is_steady
        rows = typical
        # Of several ranks, the one with the longest such range is described.
        owner = program.call_process[program.ranges.begin_call[rows]]
        process = (
            owner[np.argmax(np.diff(timeline.range_times_ns(rows), axis=0))] if len(rows) else NONE
        )
        inside = Intervals.union(*timeline.range_times_ns(rows[owner == process]))
        is_typical = is_typical & (program.steps.process == process)
        own = matches[program.call_process[program.ranges.begin_call[matches]] == process]
        idle = Intervals.union(*timeline.range_times_ns(own))
        idle -= timeline.busy(program.op_process == process)
        if is_typical.any():  # As in the table of ranges, idle time counts in the GPU's steps.
            idle &= Intervals.union(*(ns[is_typical] for ns in timeline.step_windows_ns()))
        count = max(int(is_typical.sum()), 1)
        title = f'Overlap "{name}" with GPU work'
        sooner = "Launch the next kernels before it"
        how = remedy(
            program.dialect,
            f"{sooner}, or move it to a thread or process.",
            openacc=f"{sooner} with `async`, and `wait` after it.",
            openmp=f"{sooner} with `nowait`, or make it an `omp task`.",
            tensorflow=f"{sooner}. If it prepares input, end the tf.data pipeline with prefetch.",
        )
        if call_kind(name) == CallKind.MESSAGE:
            how = "Start it with its non-blocking form, launch the next kernels, then MPI_Wait."
        if is_data_loader(name):
            title, workers = "Load data while the GPU works", str(self.workers or 1)
            if has_workers(program, rows):
                workers += " times its present value"
            how = f"Raise the {name}'s num_workers to at least {workers}, or load each item faster."
        is_all = idle.total > _NEARLY_ALL * inside.total
        idle_share = "nearly all" if is_all else format_share(idle.total, inside.total)
        why = (
            f"{name} takes the host {format_ns(inside.total / count)}{program.scope.per}, "
            f"and the GPU is idle for {idle_share} of that."
        )
        return Explanation(title=title, why=why, how=how, ranges=rows)


def _typical_steps(timeline: Timeline) -> Flags:
    """Flag the steps that the report's figures describe."""
    steps = timeline.program.steps
    if not len(steps):
        return steps.is_steady
    start_ns, end_ns = timeline.step_windows_ns()
    return steps.is_timed & (~outliers(end_ns - start_ns, steps.is_timed) | steps.is_uneven)
