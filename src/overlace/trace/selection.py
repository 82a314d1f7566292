"""Cuts a trace down to what `--range` names."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from overlace.errors import OverlaceError, no_match
from overlace.trace.arrays import NEVER, NONE, Flags, at, ints
from overlace.trace.frameworks.names import range_family
from overlace.trace.launches import Linked
from overlace.trace.step_ranges import outermost
from overlace.trace.steps import WINDOWS, FoundSteps, by_range_named, find_steps
from overlace.units import format_ns, parse_duration_ns

_STEP = "step"
_TIME = r"\s*+([\d.]++\s*+[a-zµ]*)?\s*+"
_INTERVAL = re.compile(f"{_TIME}:{_TIME}", re.IGNORECASE)

StepKinds = Callable[[FoundSteps], list[str]]  # Names the kind of each step.


def select(linked: Linked, wanted: str, step_kinds: StepKinds) -> tuple[Linked, FoundSteps]:
    if interval := _INTERVAL.fullmatch(wanted):
        linked = _between_times(linked, interval[1], interval[2])
        return linked, find_steps(linked)
    occurrences = _occurrences(linked, wanted, step_kinds)
    windows = occurrences.with_columns(until_ns="end_ns").select(WINDOWS.names())
    apart = FoundSteps(windows=windows, found_by=by_range_named(wanted), are_apart=True)
    process = ints(linked.trace.activities["process"])
    if (apart.step_at(process, linked.issue_ns) == NONE).all():
        raise OverlaceError(
            f'The range "{wanted}" launches no device work. Its host time is listed without --range.'
        )
    inner = _steps_inside(linked, occurrences)
    linked = _cropped(linked, occurrences, np.ones(len(process), dtype=np.bool_))
    if inner is not None:
        return linked, inner
    steps = find_steps(linked)
    is_the_step = steps.windows["start_ns"].equals(apart.windows["start_ns"])
    return linked, steps if is_the_step else apart


def _steps_inside(linked: Linked, occurrences: pl.DataFrame) -> FoundSteps | None:
    """A range that occurs once and holds several of the trace's steps is a phase, not a step."""
    if occurrences["process"].is_duplicated().any():
        return None
    steps = find_steps(linked)
    phase = occurrences.select("process", from_ns="start_ns", to_ns="end_ns")
    inside = (
        steps.windows.join(phase, on="process", maintain_order="left")
        .filter(pl.col("end_ns").is_between("from_ns", "to_ns", closed="right"))
        .with_columns(pl.col("start_ns", "until_ns").clip("from_ns", "to_ns"))
    )
    are_layers = steps.may_be_layers and (linked.trace.ranges["kind"] == "operator").any()
    if are_layers or inside.height < 2 * phase.height:
        return None
    return replace(steps, windows=inside.select(WINDOWS.names()))


def _between_times(linked: Linked, start: str | None, end: str | None) -> Linked:
    """Times count from the first device activity. What starts between them is kept whole."""
    activities = linked.trace.activities
    since_first_ns = ints(activities["start_ns"] - activities["start_ns"][0])
    start_ns, end_ns = _time_ns(start, 0), _time_ns(end, NEVER)
    if end_ns <= start_ns:
        raise OverlaceError(f"The range {start}:{end} ends before it starts.")
    inside = (since_first_ns >= start_ns) & (since_first_ns < end_ns)
    if not inside.any():
        raise OverlaceError(
            f"No device work starts in {start or ''}:{end or ''}. Times count from the first device "
            f"activity, and the last starts at {format_ns(since_first_ns.max())}."
        )
    issue_ns = np.where(linked.launch == NONE, activities["start_ns"], linked.issue_ns)
    chosen = activities.with_columns(start_ns=issue_ns).filter(inside)
    return _cropped(linked, chosen, inside, with_unlaunched=True)


def _time_ns(text: str | None, default_ns: int) -> int:
    if text is None:
        return default_ns
    return 0 if text.strip() == "0" else parse_duration_ns(text)


def _occurrences(linked: Linked, wanted: str, step_kinds: StepKinds) -> pl.DataFrame:
    ranges = linked.trace.ranges.filter(pl.col("kind") != "python")
    numbered = re.fullmatch(r"(.+)@(-?\d+)", wanted)
    if numbered and (ranges["name"] == wanted).any():
        numbered = None
    name = numbered[1] if numbered else wanted
    matching = _named(linked, ranges, name, step_kinds).sort("process", maintain_order=True)
    parts = [outermost(part) for part in matching.partition_by("process")]
    if not numbered:
        return pl.concat(parts)
    index, count = int(numbered[2]), max(part.height for part in parts)
    if not -count <= index < count:
        raise OverlaceError(
            f'There is no "{wanted}": "{name}" occurs {count:,} times, numbered from 0 to {count - 1}.'
        )
    return pl.concat([part[index] for part in parts if -part.height <= index < part.height])


def _named(linked: Linked, ranges: pl.DataFrame, name: str, step_kinds: StepKinds) -> pl.DataFrame:
    """Take the name as it is, without numbers, as part of an annotation, or as a kind of step."""
    names = ranges["name"].unique()
    annotations = ranges.filter(kind="annotation")["name"].unique(maintain_order=True)
    exact = [n for n in names if n == name] or [n for n in names if range_family(n) == name]
    if exact:
        return ranges.filter(pl.col("name").is_in(exact))
    found = find_steps(linked)
    steps = found.windows
    if name.lower() == _STEP and steps.height:
        return steps.with_columns(end_ns="until_ns")
    holding = [n for n in annotations if name and name in n]
    if len({range_family(n) for n in holding}) == 1:
        return ranges.filter(pl.col("name").is_in(holding))
    kinds = step_kinds(found) if steps.height else []
    if name in kinds:
        return steps.filter(pl.Series(kinds) == name).with_columns(end_ns="until_ns")
    known = [range_family(n) for n in holding or annotations]
    if len(set(kinds)) > 1:
        known += dict.fromkeys(kinds)
    if steps.height:
        known.append(_STEP)
    raise no_match(name, "one range" if holding else "range", known)


def _cropped(
    linked: Linked, around: pl.DataFrame, wanted: Flags, *, with_unlaunched: bool = False
) -> Linked:
    """Keep what each process did from the first start in `around` to the last end."""
    hull = around.group_by("process").agg(pl.col("start_ns").min(), pl.col("end_ns").max())

    def edge(column: str) -> pl.Expr:
        return pl.col("process").replace_strict(hull["process"], hull[column], default=None)

    trace, start, end = linked.trace, edge("start_ns"), edge("end_ns")
    is_inside = pl.col("start_ns").is_between(start, end, closed="left").fill_null(False)
    kept_calls = trace.calls.select(is_inside).to_series().to_numpy()
    kept_activities = wanted & at(kept_calls, linked.launch, with_unlaunched)
    ranges = trace.ranges.filter(pl.col("end_ns") > start, pl.col("start_ns") < end)
    activities = trace.activities.filter(kept_activities)
    # Pages migrate while the kernels run, which can be after the host's range has ended.
    device_end = pl.max_horizontal(end, pl.lit(activities["end_ns"].max(), pl.Int64))
    trace = replace(
        trace,
        activities=activities,
        calls=trace.calls.filter(kept_calls),
        ranges=ranges.with_columns(pl.col("start_ns", "end_ns").clip(start, end)),
        # What was allocated earlier is still in use.
        allocations=trace.allocations.filter(pl.col("time_ns") < end),
        migrations=trace.migrations.filter(
            pl.col("end_ns") > start, pl.col("start_ns") < device_end
        ),
    )
    return Linked(trace=trace, launch=at(np.cumsum(kept_calls) - 1, linked.launch[kept_activities]))
