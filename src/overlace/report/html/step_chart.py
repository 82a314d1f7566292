"""The time of each step, with those marked that the typical time leaves out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from overlace.analysis.step_summary import StepSummary
from overlace.program.timeline import Timeline
from overlace.report.chart import (
    HEADROOM,
    Axis,
    Chart,
    Line,
    Point,
    Series,
    Shape,
    linear_axis,
    thinned,
)
from overlace.units import (
    format_ns,
)

_MOST_DOTS = 50
_STYLES: tuple[tuple[str, Line], ...] = (("kernel", "solid"), ("copy", "dashed"))
_LEFT_OUT_SHAPES: dict[str, Shape] = {
    "warm-up": "ring",
    "lacks kernels": "square",
    "first step": "diamond",
}


class StepRun(NamedTuple):
    name: str  # Empty where the chart has one run.
    steps: StepSummary
    timeline: Timeline

    @property
    def left_out(self) -> dict[int, str]:
        """Why the typical time does not count a step, by its index."""
        table = self.timeline.program.steps
        processes, counts = np.unique(table.process, return_counts=True)
        own = table.process == processes[counts.argmax()]
        why = np.where(table.is_steady[own], "first step", "warm-up").tolist()
        is_timed, lost = table.is_timed[own], set(self.steps.lost)
        return {
            k: "lacks kernels" if k in lost else why[k]
            for k in self.steps.indices
            if not is_timed[k]
        }


def step_times(runs: Sequence[StepRun]) -> list[Chart]:
    runs = [run for run in runs if len(run.steps.times_ns) > 1]
    if not runs:
        return []
    first = runs[0].steps
    noun, indices = first.scope.noun, [k for run in runs for k in run.steps.indices]
    # A warm-up step can be a hundred times as long, and would flatten the others.
    top_ns = HEADROOM * max(min(max(run.steps.times_ns), 3 * run.steps.p90_ns) for run in runs)
    x = linear_axis(noun, min(indices) - 0.4, max(indices) + 0.4, "{:,.0f}".format, least_step=1)
    series = [
        one
        for run, (colour, line) in zip(runs, _STYLES, strict=False)
        for one in _step_series(run, colour, line, x, top_ns)
    ]
    captions = [f'These are the "{first.kinds[0].name}" {noun}s.'] if len(first.kinds) > 1 else []
    if not runs[0].name:
        typical = "mean" if first.is_uneven else "median"
        level = [Point(end, first.typical_ns) for end in (x.low, x.high)]
        name = f"{typical}, {format_ns(first.typical_ns)}"
        series.insert(0, Series(name, "muted", level, "", "dotted"))
        if left_out := runs[0].left_out:
            captions.append(f"Open marks are left out of the {typical}.")
        if "first step" in left_out.values():
            captions.append(f"No {noun} ends before the first to time it from.")
    return [
        Chart("Step times", " ".join(captions), x, linear_axis("", 0, top_ns, format_ns), series)
    ]


def _step_series(run: StepRun, colour: str, line: Line, x: Axis, top_ns: float) -> list[Series]:
    """The line of the steps that count, and a series for each reason to mark a step."""
    groups: dict[str, list[Point]] = {"": []}
    whose, steps, left_out = f"{run.name}, " if run.name else "", run.steps, run.left_out
    for index, time_ns in zip(steps.indices, steps.times_ns, strict=True):
        why = left_out.get(index, "")
        text = f"{whose}step@{index}: {format_ns(time_ns)}{f' ({why})' if why else ''}"
        point = Point(index, time_ns, text, 10 if why else 7)
        groups.setdefault(why, []).append(point)
        if time_ns > top_ns:
            groups.setdefault("off the scale", []).append(Point(index, time_ns))
    counted_points = groups.pop("")
    shape: Shape = "dot" if len(counted_points) <= _MOST_DOTS else ""
    return [
        Series(run.name, colour, thinned(counted_points, x), shape, line),
        *(
            Series(whose + why, colour, thinned(p, x), _LEFT_OUT_SHAPES.get(why, "triangle"))
            for why, p in groups.items()
        ),
    ]
