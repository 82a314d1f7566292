"""Workers that keep the host waiting deliver no sooner when the rest of the step gets faster."""

from dataclasses import replace

import numpy as np

from overlace.program.edits.movable_ranges import in_steady_steps, jobs_of, outermost, step_of
from overlace.program.edits.samples import LOADER_BOUND
from overlace.program.edits.worker import with_worker
from overlace.program.model import Program
from overlace.program.places import named_ranges
from overlace.program.timeline import Timeline
from overlace.trace.arrays import Ints, starts_group, sum_by
from overlace.trace.frameworks.host_ranges import has_loader_workers, is_data_loader

_UNCHANGED = 0.9


def waits_for_workers(program: Program) -> Ints:
    """The ranges in which steady steps take a batch from a loader's workers."""
    waits = named_ranges(program, lambda name: is_data_loader(name) and has_loader_workers(name))
    if not len(program.steps) or not waits.any():
        return np.zeros(0, np.int64)
    return in_steady_steps(program, outermost(program, waits))


def _waited_ns(program: Program) -> Ints:
    rows = waits_for_workers(program)
    time_ns = program.ranges.end_work_ns[rows] - program.ranges.begin_work_ns[rows]
    return sum_by(step_of(program, rows), time_ns, len(program.steps))


def with_loader_pace(timeline: Timeline) -> Program:
    """Note the time from each step to the next, if it is the loader that sets it."""
    program, steps = timeline.program, timeline.program.steps
    start_ns, end_ns = timeline.range_times_ns(steps.range)
    is_followed = np.roll(steps.is_steady & ~starts_group(steps.process), -1) & ~steps.is_lone
    pace_ns = np.where(is_followed, np.roll(start_ns, -1), end_ns) - start_ns
    if (steps.typical_ns(_waited_ns(program)) or 0) <= LOADER_BOUND * timeline.measure_ns:
        return program
    return replace(program, steps=replace(steps, loader_pace_ns=pace_ns))


def at_loader_pace(before: Program, changed: Program) -> Program:
    """Hold each step back to that pace, unless the change has relieved the loader."""
    if changed is before or not changed.steps.loader_pace_ns.any():
        return changed
    if _waited_ns(changed).sum() < _UNCHANGED * _waited_ns(before).sum():
        return changed
    rows = waits_for_workers(changed)
    step, first = np.unique(step_of(changed, rows), return_index=True)
    work_ns = (changed.steps.loader_pace_ns[step] * changed.samples_factor).astype(np.int64)
    return with_worker(changed, jobs_of(changed, rows[first], step, work_ns)).noted(
        "The step waits for the loader's workers, and gets no faster than they deliver."
    )
