"""Turns timelines into scenes: the rows of events that the page draws and searches."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from overlace.program.tables import RangeKind
from overlace.report.html.focus import AS_TYPICAL, Focus, Stretch, focus_on, widened
from overlace.report.html.lanes import Lane, lanes_of, names_in_trace
from overlace.report.html.names import Texts
from overlace.report.terminal import printable
from overlace.result import Shown
from overlace.trace.arrays import NONE, filled, ints

_MOST_EVENTS = 160_000  # Of all timelines together. The first may take half.
_FOR_MORE_STEPS = 0.3  # The first holds other steps while it has under this share of them.
_OTHER_BASELINE = 0.05
_NAMES = ("name", "full", "category")  # The columns that a search reads.


def scenes_of(
    timelines: Sequence[Shown],
    stated_ns: Mapping[str, int],
    baseline_ns: int,
    lost_steps: Collection[int] | None = None,
) -> tuple[list[dict[str, Any]], list[str]]:
    """Return the scenes, whose times count from their typical steps, and what they leave out.

    `stated_ns` has the page's figure for each key, which no single step need equal. Gains are
    counted from `baseline_ns` where the first timeline is not that, as without the profiler.
    """
    if not timelines:
        return [], []
    first = widened(focus_on(timelines[0], None, lost_steps), round(_FOR_MORE_STEPS * _MOST_EVENTS))
    focuses = [first, *(focus_on(shown, first) for shown in timelines[1:])]
    if not _differ(baseline_ns, first.timeline.measure_ns, _OTHER_BASELINE):
        baseline_ns = 0
    scenes, left_out, room = [], list(_not_held(focuses)), _MOST_EVENTS
    for place, (shown, focus) in enumerate(zip(timelines, focuses, strict=True)):
        texts, typical, to_come = Texts(), focus.held[0], len(timelines) - place
        lanes, folded = lanes_of(focus, texts, has_steps=focus is first)
        most = room // (min(to_come, 2) if focus is first else to_come)
        lanes, dropped = _within(lanes, most)
        room -= sum(lane.events.height for lane in lanes)
        whose = f'The timeline "{shown.label}"'
        if dropped.height:
            left_out.append(
                f"{whose} lacks its {dropped.height:,} shortest events, which a search still counts."
            )
        if folded:
            left_out.append(f"{whose} shows {' and '.join(folded)} only where a search matches.")
        length_ns, figure_ns = typical.length_ns, stated_ns.get(shown.key, 0)
        scenes.append(
            {
                "key": shown.key,
                "label": printable(shown.label),
                **_stretch(focus, typical),
                "others": [_stretch(focus, other) for other in focus.held[1:]],
                "stated": figure_ns if _differ(figure_ns, length_ns, AS_TYPICAL) else None,
                "baseline": baseline_ns or None,
                "rows": [row for lane in lanes for row in _rows(lane)],
                "dropped": _columns(_counts(dropped, length_ns)),
                "inTrace": _columns(names_in_trace(focus, texts)) if focus is first else None,
                "spellings": texts.spellings(focus.timeline.program),
                "texts": list(texts.numbers),
            }
        )
    return scenes, left_out


def _differ(time_ns: int, other_ns: int, share: float) -> bool:
    return time_ns > 0 and abs(time_ns - other_ns) > share * other_ns


def _not_held(focuses: list[Focus]) -> Iterator[str]:
    first, program = focuses[0], focuses[0].timeline.program
    if (count := sum(held.step is not None for held in first.held)) < len(first.steps):
        yield (
            f"The timeline's list of steps has {count} of {len(first.steps):,}. "
            "For another, analyze with --range step@K."
        )
    if any(len({gpu.rank for gpu in f.timeline.program.gpus}) > 1 for f in focuses):
        yield f"Timelines show rank {first.rank} alone."
    if (program.ranges.kind == RangeKind.PYTHON).any():
        yield "Timelines lack the Python frames inside PyTorch and Python's own library."


def _name(focus: Focus, step: int | None) -> str:
    if step is None:
        return "the whole trace" if focus.steps else "the span"
    # A lone step may be any that --range chose.
    return f"step@{step}" if step or len(focus.steps) > 1 else "the step"


def _stretch(focus: Focus, stretch: Stretch) -> dict[str, Any]:
    """`window` counts from its own start, and `origin` from the typical step's."""
    return {
        "step": stretch.step,
        "name": _name(focus, stretch.step),
        "origin": stretch.start_ns - focus.held[0].start_ns,
        "length": stretch.length_ns,
        "window": [edge_ns - stretch.start_ns for edge_ns in stretch.window_ns(focus.least_ns)],
        "remark": stretch.remark,
    }


def _within(lanes: list[Lane], most: int) -> tuple[list[Lane], pl.DataFrame]:
    """Drop the shortest events, but the longest of each name last. Return also those dropped."""
    every = pl.concat([lane.events for lane in lanes], how="diagonal_relaxed")
    if every.height <= most:
        return lanes, every.clear()
    is_first = pl.struct("name", "full").is_first_distinct()
    by_time = every.with_row_index().sort("time", descending=True, maintain_order=True)
    is_kept = np.zeros(every.height, dtype=np.bool_)
    is_kept[by_time.sort(~is_first, maintain_order=True)["index"][:most]] = True
    parts = np.split(is_kept, np.cumsum([lane.events.height for lane in lanes[:-1]]))
    kept = [
        lane._replace(events=lane.events.filter(part))
        for lane, part in zip(lanes, parts, strict=True)
    ]
    return kept, every.filter(~is_kept)


def _counts(dropped: pl.DataFrame, length_ns: int) -> pl.DataFrame:
    start, end = pl.col("start"), pl.col("start") + pl.col("time")
    in_step = dropped.filter((start < length_ns) & ((end > 0) | (start >= 0)), pl.col("searched"))
    return in_step.group_by(_NAMES, maintain_order=True).len("count")


def _rows(lane: Lane) -> Iterator[dict[str, Any]]:
    """Put overlapping events on separate rows. The folded and the too deep share a last one."""
    events = lane.events.sort("start", "time", descending=[False, True])
    is_drawn = ~events["folded"].to_numpy()
    start_ns, time_ns = ints(events["start"])[is_drawn], ints(events["time"])[is_drawn]
    ended_count = np.searchsorted(np.sort(start_ns + np.maximum(time_ns, 1)), start_ns, "right")
    depth = np.maximum(np.arange(len(start_ns)) - ended_count, 0)
    # On the device a sliver of overlap is not worth a row.
    if is_drawn.any() and events["kind"][0] != "range":
        reach_ns = np.r_[start_ns[0], np.maximum.accumulate(start_ns + time_ns)[:-1]]
        depth[2 * (reach_ns - start_ns) <= time_ns] = 0
    row_of = filled(events.height, lane.most_rows)
    row_of[is_drawn] = np.minimum(depth, lane.most_rows)
    for number in np.unique(row_of).tolist():
        row = events.filter(row_of == number)
        columns = _columns(row.drop("lane", "is_frame", "folded", "searched", strict=False))
        if len(set(columns["kind"])) == 1:
            columns["kind"] = columns["kind"][:1]
        yield {
            "label": lane.label,
            "thread": lane.thread,
            "isFolded": number == lane.most_rows,
            "isSearched": row["searched"][0],
            **columns,
        }


def _columns(events: pl.DataFrame) -> dict[str, list[Any]]:
    events = events.with_columns(pl.col(pl.Boolean).cast(pl.Int8))
    return events.fill_null(NONE).to_dict(as_series=False)
