"""Cuts a long program off after its first steps, where those stand for all."""

from dataclasses import replace

import numpy as np

from overlace.program.edits.renumbering import renumbered
from overlace.program.model import Program
from overlace.trace.arrays import NONE, at, starts_group

_SAMPLED_CALLS = 10_000
_FEWEST_SAMPLED_STEPS = 6


def sample_of(program: Program) -> Program:
    """The program itself, unless it is a long run of even steps in one process."""
    steps, timed = program.steps, np.flatnonzero(program.steps.is_timed)
    needed = max(_SAMPLED_CALLS * len(steps) // max(len(program.calls), 1), _FEWEST_SAMPLED_STEPS)
    if len(timed) < 3 * needed or steps.is_uneven.any() or np.ptp(steps.kind):
        return program
    if (
        program.is_whole_run
        or np.ptp(program.threads.process)
        or program.ops.match_id.max() != NONE
    ):
        return program
    return first_steps(program, timed[needed])


def first_steps(program: Program, count: int) -> Program:
    calls, ranges, steps = program.calls, program.ranges, program.steps
    is_step_kept = np.arange(len(steps)) < count
    last_calls = np.r_[
        np.flatnonzero(at(is_step_kept, calls.step, False)), ranges.end_call[steps.range[:count]]
    ]
    is_call_kept = (calls.order <= calls.order[last_calls].max()) | starts_group(calls.thread)
    kept = {
        "steps": is_step_kept,
        "calls": is_call_kept,
        "ops": at(is_call_kept, program.ops.call, True) & (program.ops.step < count),
        "ranges": is_call_kept[ranges.end_call],
    }
    new_rows = {table: np.where(flags, np.cumsum(flags) - 1, NONE) for table, flags in kept.items()}
    cut = {table: getattr(program, table).take(flags) for table, flags in kept.items()}
    program = renumbered(replace(program, **cut), **new_rows)
    edges, waits, needs = program.edges, program.waits, program.needs
    return replace(
        program,
        edges=edges.take((edges.before != NONE) & (edges.after != NONE)),
        waits=waits.take((waits.call != NONE) & (waits.op != NONE)),
        known=program.known.take(program.known.op != NONE),
        needs=needs.take((needs.before != NONE) & (needs.after != NONE)),
        messages=program.messages.take(program.messages.done_call != NONE),
        allocations=program.allocations.take(program.allocations.call != NONE),
        migrations=program.migrations.take(program.migrations.op != NONE),
    )
