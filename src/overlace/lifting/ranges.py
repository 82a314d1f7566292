"""Places ranges and steps on the work axis, and names the kinds of step."""

import numpy as np
import polars as pl

from overlace.lifting.recorded import Recorded
from overlace.program.tables import Calls, RangeKind, Ranges
from overlace.trace.arrays import NONE, Ints, SortedGroups, filled, ints, numbered, rows_in
from overlace.trace.frameworks.names import PROFILER_STEP, range_family
from overlace.trace.frameworks.servers import step_kind_marked_by
from overlace.trace.launches import THREAD
from overlace.trace.nesting import Nesting
from overlace.trace.steps import FoundSteps

UNNAMED_STEP = "step"


def range_table(recorded: Recorded, ranges: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """The steps, and then the ranges on the program's threads."""
    table = pl.concat(
        [
            steps.select(
                *THREAD, "start_ns", "end_ns", kind=int(RangeKind.STEP), name=pl.lit(UNNAMED_STEP)
            ),
            ranges.with_row_index("row").select(
                *THREAD, "start_ns", "end_ns", pl.col("kind").to_physical(), "name", "row"
            ),
        ],
        how="diagonal_relaxed",
    )
    lane = rows_in(recorded.threads.select(THREAD), table)
    return table.with_columns(lane=lane).filter(lane != NONE)


def work_axis(recorded: Recorded, cost_ns: Ints, last_ns: int) -> tuple[Ints, Ints]:
    """Lay think time and cost end to end. Each thread has room up to the trace's `last_ns`."""
    calls = recorded.calls
    think_ns = calls.start_ns - np.roll(calls.end_ns, 1)
    begins = np.flatnonzero(np.diff(calls.thread, prepend=NONE))
    think_ns[begins] = last_ns - calls.end_ns[begins - 1] + 1
    end_work_ns = np.cumsum(think_ns + cost_ns)
    return end_work_ns - cost_ns, end_work_ns


def anchored(recorded: Recorded, calls: Calls, thread: Ints, time_ns: Ints) -> tuple[Ints, Ints]:
    """For each moment on a thread, the last call begun before it, and its point of the work axis."""
    call = SortedGroups(calls.thread, recorded.calls.start_ns).last_up_to(thread, time_ns - 1)
    early = np.flatnonzero(call == NONE)
    call[early] = np.searchsorted(calls.thread, thread[early])
    return call, _work_ns(recorded, calls, call, time_ns)


def _work_ns(recorded: Recorded, calls: Calls, call: Ints, time_ns: Ints) -> Ints:
    return calls.end_work_ns[call] + np.maximum(time_ns - recorded.calls.end_ns[call], 0)


def place_ranges(
    recorded: Recorded, calls: Calls, table: pl.DataFrame
) -> tuple[Ranges, tuple[str, ...]]:
    thread, start_ns, end_ns, kind = (
        ints(table[c]) for c in ("lane", "start_ns", "end_ns", "kind")
    )
    begin_call, begin_work_ns = anchored(recorded, calls, thread, start_ns)
    end_call = np.maximum(
        SortedGroups(calls.thread, recorded.calls.start_ns).last_up_to(thread, end_ns - 1),
        SortedGroups(calls.thread, recorded.calls.end_ns).last_up_to(thread, end_ns),
    )
    steps = int((kind == RangeKind.STEP).sum())
    parent = Nesting(thread[steps:], start_ns[steps:], end_ns[steps:]).parents()
    name, names = numbered(table["name"])
    ranges = Ranges(
        kind=kind,
        name=name,
        parent=np.r_[filled(steps), np.where(parent == NONE, NONE, parent + steps)],
        signature=filled(len(kind)),
        begin_call=begin_call,
        begin_work_ns=begin_work_ns,
        end_call=end_call,
        end_work_ns=_work_ns(recorded, calls, end_call, end_ns),
    )
    return ranges, names


def step_kinds(steps: FoundSteps, table: pl.DataFrame) -> tuple[Ints, tuple[str, ...]]:
    """A step is of the kind that a server's annotation in it marks, or else of its range's family."""
    if steps.windows.is_empty():
        return filled(0), ()
    annotations = table[np.flatnonzero(ints(table["kind"]) == RangeKind.ANNOTATION)]
    extent = [*THREAD, "start_ns", "end_ns"]
    names = steps.windows.join(
        annotations.unique(extent, keep="first"), on=extent, how="left", maintain_order="left"
    )["name"].fill_null(UNNAMED_STEP)
    families = names.replace({name: range_family(name) for name in names.unique()})
    kinds = families.replace(PROFILER_STEP, UNNAMED_STEP)
    marked = {n: kind for n in annotations["name"].unique() if (kind := step_kind_marked_by(n))}
    if marked:
        marks = annotations.filter(pl.col("name").is_in(list(marked)))
        middle_ns = (ints(marks["start_ns"]) + ints(marks["end_ns"])) // 2
        step = steps.step_at(ints(marks["process"]), middle_ns)
        marks = marks.select(step=step, kind=pl.col("name").replace(marked)).filter(step != NONE)
        marks = marks.unique("step", keep="first").sort("step")
        kinds = kinds.scatter(marks["step"], marks["kind"])
    return numbered(kinds)
