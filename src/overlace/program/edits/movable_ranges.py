"""Host ranges whose work can move, and the jobs that they make for a worker."""

import numpy as np

from overlace.program.costing.scenario import Scenario
from overlace.program.edits import host_work
from overlace.program.edits.worker import Jobs
from overlace.program.model import Program
from overlace.trace.arrays import (
    NONE,
    Flags,
    Floats,
    Ints,
    at,
    min_by,
    one_of,
    starts_group,
    sum_by,
)
from overlace.trace.frameworks.host_ranges import (
    has_loader_workers,
)
from overlace.trace.intervals import Intervals
from overlace.trace.tables import Kind


def has_workers(program: Program, rows: Ints) -> bool:
    names = (program.range_names[name] for name in np.unique(program.ranges.name[rows]))
    return any(map(has_loader_workers, names))


def batch_times_ns(program: Program, rows: Ints, scenario: Scenario) -> tuple[Floats, Floats]:
    """For each of a loader's ranges: the time to load a batch, and the time to consume one.

    Both are means over the process, since prefetching evens batches out.
    """
    calls, ops, ranges = program.calls, program.ops, program.ranges
    process = program.call_process[ranges.begin_call[rows]]

    def per_batch(owner: Ints, times_ns: Ints) -> Floats:
        sums_ns = sum_by(owner, times_ns, int(program.threads.process.max()) + 1)
        return sums_ns[process] / np.bincount(process)[process]

    work_ns = movable_work(program, rows).overlap(
        ranges.begin_work_ns[rows], ranges.end_work_ns[rows]
    )
    load_ns = per_batch(process, work_ns)
    call_ns = (calls.think_ns + calls.cost_ns) * program.in_focus(calls.step)
    host_ns = np.maximum(per_batch(program.call_process, call_ns) - load_ns, 0)
    op_ns = ops.alone_ns * program.in_focus(ops.step)
    device_ns = per_batch(program.op_process, op_ns)
    rest_ns = np.maximum(host_ns, device_ns)
    # A first step is not timed, and its batch may have been fetched before the recording.
    is_timed = at(program.steps.is_timed, step_of(program, rows), False)
    timed = np.bincount(process, is_timed)[process]
    timed_ns = np.bincount(process, work_ns * is_timed)[process]
    load_ns = np.where(timed > 0, timed_ns / np.maximum(timed, 1), load_ns)
    if has_workers(program, rows):
        # The range is only the wait. Workers that keep the host waiting are busy all step long.
        load_ns += {
            Scenario.BEST: host_ns,
            Scenario.LIKELY: rest_ns,
            Scenario.WORST: host_ns + device_ns,
        }[scenario]
    return load_ns, rest_ns


def launches_kernels(program: Program) -> Flags:
    return host_work.launching_calls(program, one_of(program.ops.kind, (Kind.KERNEL, Kind.GRAPH)))


def outermost(program: Program, matches: Flags) -> Ints:
    ranges = program.ranges
    rows = np.flatnonzero(matches)
    rows = rows[np.lexsort((-ranges.end_work_ns[rows], ranges.begin_work_ns[rows]))]
    return rows[starts_group(np.maximum.accumulate(ranges.end_work_ns[rows]))]


def movable_work(program: Program, rows: Ints) -> Intervals:
    every_call = np.ones(len(program.calls), dtype=np.bool_)
    return host_work.work_of_ranges(program, rows) - host_work.work_of_calls(program, every_call)


def in_steady_steps(program: Program, rows: Ints) -> Ints:
    return rows[program.in_focus(step_of(program, rows))]


def step_of(program: Program, rows: Ints) -> Ints:
    """The step that holds each range, or else that of the last call before it."""
    ranges, steps = program.ranges, program.steps
    by_start = np.argsort(ranges.begin_work_ns[steps.range], kind="stable")
    step_starts_ns = ranges.begin_work_ns[steps.range][by_start]
    step = at(by_start, np.searchsorted(step_starts_ns, ranges.begin_work_ns[rows], "right") - 1)
    is_inside = ranges.begin_work_ns[rows] < at(ranges.end_work_ns[steps.range], step)
    before = ranges.begin_call[rows]
    step_continues = (
        program.calls.step[np.minimum(ranges.end_call[rows] + 1, len(program.calls) - 1)] != NONE
    )
    return np.where(is_inside, step, np.where(step_continues, program.calls.step[before], NONE))


def jobs_of(program: Program, rows: Ints, step: Ints, work_ns: Ints) -> Jobs:
    """A step's ranges are one job, which lasts from its start until the next step needs the worker.

    Outside steps each range is a job, and must be over when the next begins.
    """
    steps, process = program.steps, program.call_process[program.ranges.begin_call]
    steps_with_job = np.unique(step[step != NONE])
    is_last = np.roll(starts_group(steps.process), -1)
    ends_itself = (steps.is_lone | is_last)[steps_with_job]
    by_issue = np.lexsort((program.calls.order[program.ranges.begin_call[rows]], process[rows]))
    rows, step, work_ns = rows[by_issue], step[by_issue], work_ns[by_issue]
    outside_steps = rows[step == NONE]
    has_next = ~np.roll(starts_group(process[outside_steps]), -1)
    return Jobs(
        named_as=np.r_[min_by(step, rows, len(steps))[steps_with_job], outside_steps],
        work_ns=np.r_[sum_by(step, work_ns, len(steps))[steps_with_job], work_ns[step == NONE]],
        begins_with=np.r_[steps.range[steps_with_job], outside_steps],
        joined_at=np.r_[
            steps.range[steps_with_job + ~ends_itself],
            np.where(has_next, np.roll(outside_steps, -1), NONE),
        ],
        is_joined_at_end=np.r_[ends_itself, np.zeros(len(outside_steps), dtype=np.bool_)],
    )
