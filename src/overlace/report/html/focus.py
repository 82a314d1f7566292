"""Chooses what a page holds of a timeline: a typical step, and as many others as fit."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from overlace.analysis.periods import TypicalStep
from overlace.program.model import Program
from overlace.program.timeline import Timeline
from overlace.result import Shown
from overlace.trace.arrays import NONE, Flags, Ints, flags_at
from overlace.trace.frameworks.call_kinds import CallKind
from overlace.trace.intervals import Intervals

AS_TYPICAL = 0.02  # The step that the first timeline shows is kept if it is this near the median.
_BEFORE, _AFTER = 0.08, 0.12  # Of a step: how much of its neighbours shows.
_MOST_STEPS = 40
_EVENTS_PER_OP = 4  # With its gap, its occupancy and its part of the critical path.


class Stretch(NamedTuple):
    """A step, or all the time."""

    step: int | None  # As in --range step@K.
    start_ns: int
    end_ns: int
    remark: str = ""
    is_left_out: bool = False

    @property
    def length_ns(self) -> int:
        return self.end_ns - self.start_ns

    def window_ns(self, least_ns: int) -> tuple[int, int]:
        """With margins, which are those of a step of at least this length."""
        length_ns = max(self.length_ns, least_ns) + 1
        return self.start_ns - round(_BEFORE * length_ns), self.end_ns + round(_AFTER * length_ns)


@dataclass(frozen=True, slots=True)
class Focus:
    """What a page holds of one rank's timeline."""

    timeline: Timeline
    rank: int
    steps: list[Stretch]
    held: list[Stretch]  # The typical one first.
    least_ns: int  # The length of the first timeline's typical step.
    is_predicted: bool

    def holds(self, start_ns: Ints, end_ns: Ints) -> Flags:
        windows = Intervals.union(*np.array([s.window_ns(self.least_ns) for s in self.held]).T)
        return windows.overlap(start_ns, end_ns + 1) > 0


def focus_on(shown: Shown, first: Focus | None, lost: Collection[int] | None = None) -> Focus:
    """On a typical step, which is the first timeline's if it can be, or on the whole span."""
    timeline, program = shown.timeline, shown.timeline.program
    ranks = np.array([gpu.rank for gpu in program.gpus])[program.streams.gpu]
    rank = shown.rank if shown.rank is not None and shown.rank in ranks else int(ranks[0])
    least_ns, process = first.least_ns if first else 0, program.steps.process
    is_timed = program.steps.is_timed & np.isin(process, program.streams.process[ranks == rank])
    is_predicted = shown.label.startswith("Predicted")
    if not (shown.by_step and is_timed.any()):
        busy = timeline.busy(ranks[program.ops.stream] == rank)
        span = Stretch(None, *((int(busy.starts[0]), int(busy.ends[-1])) if len(busy) else (0, 0)))
        return Focus(timeline, rank, [], [span], least_ns or span.length_ns, is_predicted)

    timed, period = np.flatnonzero(is_timed), TypicalStep(timeline)
    numbers = shown.first_step + timed - np.searchsorted(process, process[timed])
    median_ns = np.median(period.time_ns[timed])
    is_preferred = numbers == (first.held[0].step if first else None)
    best = np.argmin(
        np.abs(period.time_ns[timed] - median_ns) - is_preferred * AS_TYPICAL * median_ns
    )
    steps = _steps(shown, period, np.flatnonzero(process == process[timed[best]]), lost)
    typical = steps[numbers[best] - shown.first_step]
    return Focus(timeline, rank, steps, [typical], least_ns or typical.length_ns, is_predicted)


def _steps(
    shown: Shown, period: TypicalStep, rows: Ints, lost: Collection[int] | None
) -> list[Stretch]:
    steps = shown.timeline.program.steps
    is_timed = steps.is_timed
    left_out = f"left out of the {'mean' if steps.is_uneven[is_timed].any() else 'median'}"
    remarks = {
        f"{left_out}: another kind of step": np.isin(steps.kind, list(steps.kind_counts)[1:]),
        f"{left_out}: lacks kernels": flags_at(rows[list(lost or ())], len(steps)),
        f"{left_out}: warm-up{', or lacks kernels' if lost is None else ''}": ~steps.is_steady,
        f"{left_out}: no step ends before it": ~is_timed,
        "an outlier": period.is_outlier,
    }
    remark = np.select(list(remarks.values()), list(remarks), "")
    columns = (period.start_ns, period.end_ns, remark, ~is_timed)
    return [
        Stretch(number, *step)
        for number, step in enumerate(
            zip(*(column[rows].tolist() for column in columns), strict=True), shown.first_step
        )
    ]


def widened(focus: Focus, most_events: int) -> Focus:
    """Add the whole trace if it fits, or else steps: the slowest unusual ones, then the nearest."""
    timeline, program, typical = focus.timeline, focus.timeline.program, focus.held[0]
    if len(focus.steps) < 2:
        return focus
    starts_ns = np.sort(
        np.r_[
            np.repeat(timeline.op_start_ns, _EVENTS_PER_OP),
            timeline.call_start_ns,
            timeline.call_start_ns[program.ranges.begin_call],
        ]
    )

    def event_count(step: Stretch) -> int:
        first, last = np.searchsorted(starts_ns, step.window_ns(focus.least_ns))
        return int(last - first)

    others = [step for step in focus.steps if step != typical]
    unusual = sorted((s for s in others if s.remark), key=lambda s: -s.length_ns)
    others.sort(key=lambda step: abs(step.start_ns - typical.start_ns))
    wanted = list(dict.fromkeys([*unusual[: _MOST_STEPS // 4], *others]))[: _MOST_STEPS - 1]
    if len(starts_ns) <= most_events:
        is_recorded = recorded_calls(program)
        first_ns = timeline.call_start_ns[is_recorded].min(initial=timeline.extent_ns[0])
        last_ns = timeline.call_end_ns[is_recorded].max(initial=timeline.extent_ns[1])
        return replace(focus, held=[typical, *wanted, Stretch(None, int(first_ns), int(last_ns))])
    held, room = [typical], most_events - event_count(typical)
    for step in wanted:
        if event_count(step) <= room:
            held.append(step)
            room -= event_count(step)
    return replace(focus, held=held)


def recorded_calls(program: Program) -> Flags:
    calls = program.calls
    return (calls.kind < CallKind.SYNC_IMPLIED) & (calls.name != NONE) & program.has_host_calls
