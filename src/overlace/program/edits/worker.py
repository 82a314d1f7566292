"""Adds a worker thread to a program."""

from dataclasses import dataclass, replace

import numpy as np

from overlace.program.edits import host_work
from overlace.program.model import Program
from overlace.program.tables import Calls
from overlace.trace.arrays import NONE, Columns, Flags, Ints, filled
from overlace.trace.frameworks.call_kinds import CallKind


@dataclass(frozen=True, slots=True, kw_only=True)
class Jobs(Columns):
    """Host work for the worker. Three of the columns are rows of the program's ranges."""

    named_as: Ints
    work_ns: Ints
    begins_with: Ints  # The job may start when this range begins.
    joined_at: Ints  # This range's thread waits for the job where the range begins,
    is_joined_at_end: Flags  # or just before it ends.


def with_worker(program: Program, jobs: Jobs) -> Program:
    """Give each process one more thread, which does its jobs in order."""
    process = program.call_process[program.ranges.begin_call[jobs.begins_with]]
    for owner in np.unique(process):
        process_jobs = jobs.take(process == owner)
        by_issue = program.calls.order[program.ranges.begin_call[process_jobs.begins_with]]
        program = _with_one_worker(program, process_jobs.take(np.argsort(by_issue, kind="stable")))
    return program


def _with_one_worker(program: Program, jobs: Jobs) -> Program:
    calls, ranges, count = program.calls, program.ranges, len(jobs)
    joined = np.flatnonzero(jobs.joined_at != NONE)
    join_range, at_end = jobs.joined_at[joined], jobs.is_joined_at_end[joined]
    join_behind = np.where(at_end, ranges.end_call[join_range], ranges.begin_call[join_range])
    join_work_ns = np.where(
        at_end, ranges.end_work_ns[join_range], ranges.begin_work_ns[join_range]
    )
    signal_behind = ranges.begin_call[jobs.begins_with]

    # The rows that the added calls have until they are sorted in.
    first_signal = len(calls) + len(joined)
    signals = first_signal + np.arange(count)
    takes = first_signal + count + 1 + 2 * np.arange(count)
    worker = filled(2 * count + 1, len(program.threads))
    done_ns = host_work.all_work(program).total + 1 + np.r_[0, np.cumsum(jobs.work_ns)]

    def beside(kind: CallKind, behind: Ints, work_ns: Ints, after: Ints | int) -> Calls:
        order = calls.order[behind] + 0.25
        return host_work.instants(
            kind, calls.thread[behind], work_ns, order, calls.step[behind], after
        )

    of_job = np.r_[signal_behind[0], np.repeat(signal_behind, 2)]
    worker_calls = host_work.instants(
        CallKind.SIGNAL,
        worker,
        np.repeat(done_ns, 2)[:-1],
        calls.order[of_job] + 0.5,
        filled(len(worker)),
    )
    worker_calls = worker_calls.updated(np.array([0]), kind=CallKind.THREAD_BEGIN)
    worker_calls = worker_calls.updated(
        np.arange(1, len(worker), 2), kind=CallKind.HANDOFF, after=signals
    )
    added = (
        beside(CallKind.HANDOFF, join_behind, join_work_ns, takes[joined] + 1)
        .extended(
            beside(CallKind.SIGNAL, signal_behind, ranges.begin_work_ns[jobs.begins_with], NONE)
        )
        .extended(worker_calls)
    )
    moved = replace(
        ranges.take(jobs.named_as),
        parent=filled(count),
        begin_call=takes,
        begin_work_ns=done_ns[:-1],
        end_call=takes,
        end_work_ns=done_ns[1:],
    )
    # A range that is joined at its end holds the wait.
    ranges = ranges.updated(join_range[at_end], end_call=len(calls) + np.flatnonzero(at_end))
    like = program.threads.take(calls.thread[signal_behind[:1]])
    threads = program.threads.extended(
        replace(like, label=filled(1, program.threads.label.max() + 1))
    )
    behind = np.r_[join_behind, signal_behind, filled(len(worker), len(calls))]
    program = replace(program, ranges=ranges.extended(moved), threads=threads)
    return host_work.with_calls(program, added, behind)
