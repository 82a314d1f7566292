"""Tells a program's warm-up and outliers from its steady steps."""

from dataclasses import replace

import numpy as np

from overlace.program.model import Program
from overlace.program.tables import RangeKind, Steps
from overlace.program.timeline import Timeline
from overlace.trace.arrays import Flags, Ints, at, starts_group, sum_by
from overlace.trace.frameworks.call_kinds import CallKind
from overlace.trace.frameworks.pauses import WARM_UP_RANGE
from overlace.trace.intervals import Intervals
from overlace.trace.tables import Kind

_UNLIKE = 0.10  # A leading step that differs from later ones by this much is warm-up,
_UNLIKE_WITH_SIGNS = 0.03  # or by this much if it also does what only warm-up does.
_UNLIKE_OF_TWO = 0.25
_FRAGMENT = 0.1  # Of a later step. Start-up code that looks like a step can be so short.
_SPREADS = 4
_MOST_WITHOUT_SIGNS = 3  # Or a tenth of the steps. A longer run of slow steps is the program.
_MOST_STEPS = 250  # Whatever the signs.
_OUTLIER_SPREADS = 5
_STEPS_FOR_OUTLIERS = 4
_RECURRING_SHARE = 0.15


def signs_of_warm_up(program: Program) -> dict[str, Ints]:
    """Count in each step what programs do mostly at the start."""
    ops, calls, count = program.ops, program.calls, len(program.steps)
    return {
        "first launches": sum_by(calls.step, program.first_launches, count),
        "module loading": sum_by(calls.step, calls.kind == CallKind.LOAD, count),
        "allocations": sum_by(calls.step, calls.kind == CallKind.ALLOC, count),
        "uploads": sum_by(ops.step, ops.kind == Kind.H2D, count),
    }


def in_named_warm_up(timeline: Timeline) -> Flags:
    """Flag the calls made during a range of their process that the program names as warm-up."""
    program, ranges = timeline.program, timeline.program.ranges
    is_named = np.array([bool(WARM_UP_RANGE.search(n)) for n in program.range_names], np.bool_)
    rows = np.flatnonzero(is_named[ranges.name] & (ranges.kind == RangeKind.ANNOTATION))
    owner = program.call_process[ranges.begin_call[rows]]
    is_inside = np.zeros(len(program.calls), dtype=np.bool_)
    for process in np.unique(owner):
        during = Intervals.union(*timeline.range_times_ns(rows[owner == process]))
        is_inside |= (program.call_process == process) & during.contains(timeline.call_start_ns)
    return is_inside


def with_warm_up_set_aside(timeline: Timeline) -> Steps:
    steps = timeline.program.steps
    if not len(steps):
        return steps
    start_ns, end_ns = timeline.step_windows_ns()
    signs = np.array(list(signs_of_warm_up(timeline.program).values()))
    time_ns, is_first = end_ns - start_ns, starts_group(steps.process)
    is_steady, is_lone = steps.is_steady.copy(), steps.is_lone.copy()
    ops = timeline.program.ops
    votes = np.where(at(in_named_warm_up(timeline), ops.call, False), 1, -1)
    is_named = sum_by(ops.step, votes, len(steps)) > 0
    for process in np.unique(steps.process):
        is_intact = (steps.process == process) & steps.is_steady
        if (is_intact & ~is_named).any():
            is_steady[is_intact & is_named] = False
            is_intact &= ~is_named
        kinds = np.unique(steps.kind[is_intact])
        for kind in kinds:
            rows = np.flatnonzero(is_intact & (steps.kind == kind))
            has_signs = (signs[:, rows] > signs[:, rows[-1:]]).sum(axis=0) > 0
            warm_up = _warm_up_count(time_ns[rows], has_signs)
            is_steady[rows[:warm_up]] = False
            if len(rows) - warm_up == 1 and (len(kinds) == 1 or is_first[rows[-1]]):
                is_lone[rows[-1]] = True
    steps = replace(steps, is_steady=is_steady, is_lone=is_lone)
    uneven = [k for k in steps.kind_counts if _slow_steps_recur(time_ns, steps.of_kind(k).is_timed)]
    return replace(steps, is_uneven=np.isin(steps.kind, uneven))


def _slow_steps_recur(time_ns: Ints, is_timed: Flags) -> bool:
    usual_ns = np.median(time_ns[is_timed])
    excess_ns = (time_ns - usual_ns)[outliers(time_ns, is_timed)]
    # The slowest is left out, so that one pause does not make every step uneven.
    recurring_ns = np.sort(excess_ns[excess_ns > 0])[:-1].sum()
    return bool(recurring_ns > _RECURRING_SHARE * usual_ns * is_timed.sum()) or _alternate(
        time_ns[is_timed]
    )


def _alternate(time_ns: Ints) -> bool:
    """Where short and long steps take turns, as under two workers, the median is either by chance."""
    if len(time_ns) < 2 * _STEPS_FOR_OUTLIERS:
        return False
    even_ns, odd_ns = np.median(time_ns[::2]), np.median(time_ns[1::2])
    return bool(abs(even_ns - odd_ns) > 2 * _RECURRING_SHARE * (even_ns + odd_ns))


def outliers(time_ns: Ints, is_timed: Flags) -> Flags:
    if is_timed.sum() < _STEPS_FOR_OUTLIERS:
        return np.zeros_like(is_timed)
    usual_ns = np.median(time_ns[is_timed])
    off_ns = np.abs(time_ns - usual_ns)
    noise_ns = max(_UNLIKE * usual_ns, _OUTLIER_SPREADS * np.median(off_ns[is_timed]))
    return is_timed & (off_ns > noise_ns)


def _warm_up_count(time_ns: Ints, has_signs: Flags) -> int:
    half = len(time_ns) // 2
    usual_ns = max(float(np.median(time_ns[half:])), 1.0)
    spread = float(np.median(np.abs(time_ns[half:] - usual_ns))) / usual_ns
    excess = time_ns[:half] / usual_ns - 1
    noise = max(_UNLIKE_OF_TWO if len(time_ns) == 2 else _UNLIKE, _SPREADS * spread)
    is_warm_up = (excess > noise) | (has_signs[:half] & (excess > _UNLIKE_WITH_SIGNS))
    # A first step can also be short: nothing ran before it that it had to wait for.
    is_warm_up[:1] |= (excess[:1] < -noise) & (len(time_ns) > 2)
    is_warm_up |= time_ns[:half] < _FRAGMENT * usual_ns
    steady = np.flatnonzero(~is_warm_up)
    count = int(steady[0]) if len(steady) else half
    if count > max(_MOST_WITHOUT_SIGNS, len(time_ns) // 10):
        count = int(np.argmin(np.r_[has_signs[:count], False]))
    return count if count <= _MOST_STEPS else 1
