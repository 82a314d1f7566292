"""Cuts timelines down to a typical step each, as rows of events that the page draws."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from overlace.report.html.lanes import Focus, Lane, Texts, lanes_of
from overlace.report.terminal import printable
from overlace.result import Shown
from overlace.trace.arrays import filled, ints, starts_group

_MOST_EVENTS = 160_000  # Of all timelines together.
_MOST_DEPTH, _MOST_FRAMES = 5, 3
_AS_TYPICAL = 0.02  # The step that the first timeline shows is kept if it is this near the median.
_OTHER_BASELINE = 0.05
_BEFORE, _AFTER = 0.08, 0.12  # Of the longest step: how much of the neighbours shows.


def scenes_of(
    timelines: Sequence[Shown], stated_ns: Mapping[str, int], baseline_ns: int
) -> tuple[list[dict[str, Any]], list[str]]:
    """Return the scenes, whose times count from each step's start, and what they leave out.

    `stated_ns` has the page's figure for each key, which no single step need equal. Gains are
    counted from `baseline_ns` where the first timeline is not that, as without the profiler.
    """
    focuses = [_focus(shown, None) for shown in timelines[:1]]
    focuses += [_focus(shown, focuses[0].step) for shown in timelines[1:]]
    longest_ns = max((f.end_ns - f.start_ns for f in focuses), default=0) + 1
    window_ns = round(-_BEFORE * longest_ns), round((1 + _AFTER) * longest_ns)
    scenes, left_out = [], []
    if not timelines or not _differ(baseline_ns, timelines[0].timeline.measure_ns, _OTHER_BASELINE):
        baseline_ns = 0
    for shown, focus in zip(timelines, focuses, strict=True):
        texts = Texts()
        lanes, omitted = lanes_of(focus, window_ns, texts)
        rows, dropped = _rows(lanes, _MOST_EVENTS // len(timelines))
        if dropped:
            omitted.append(f"its {dropped:,} shortest or most deeply nested events")
        if omitted:
            left_out.append(f'The timeline "{shown.label}" lacks {", and ".join(omitted)}.')
        length_ns, figure_ns = focus.end_ns - focus.start_ns, stated_ns.get(shown.key, 0)
        scenes.append(
            {
                "key": shown.key,
                "label": printable(shown.label),
                "step": None if focus.step is None else shown.first_step + focus.step,
                "length": length_ns,
                "stated": figure_ns if _differ(figure_ns, length_ns, _AS_TYPICAL) else None,
                "baseline": baseline_ns or None,
                "window": window_ns,
                "rows": rows,
                "texts": list(texts.numbers),
            }
        )
    if any(focus.step is not None for focus in focuses):
        left_out.insert(0, "Timelines show one typical step, and the edges of its neighbours.")
    if any(len({gpu.rank for gpu in f.timeline.program.gpus}) > 1 for f in focuses):
        left_out.append(f"Timelines show rank {focuses[0].rank} alone.")
    return scenes, left_out


def _differ(time_ns: int, other_ns: int, share: float) -> bool:
    return time_ns > 0 and abs(time_ns - other_ns) > share * other_ns


def _focus(shown: Shown, preferred_step: int | None) -> Focus:
    timeline, program = shown.timeline, shown.timeline.program
    ranks = np.array([gpu.rank for gpu in program.gpus])[program.streams.gpu]
    rank = shown.rank if shown.rank is not None and shown.rank in ranks else int(ranks[0])
    steps = program.steps
    rank_steps = np.flatnonzero(np.isin(steps.process, program.streams.process[ranks == rank]))
    if shown.by_step and len(timed := rank_steps[steps.is_timed[rank_steps]]):
        start_ns, end_ns = timeline.step_windows_ns()
        time_ns = (end_ns - start_ns)[timed]
        first_of_process = np.maximum.accumulate(
            np.arange(len(steps)) * starts_group(steps.process)
        )
        places = timed - first_of_process[timed]
        off_ns = np.abs(time_ns - np.median(time_ns))
        best = np.argmin(off_ns - (places == preferred_step) * _AS_TYPICAL * np.median(time_ns))
        row = timed[best]
        return Focus(timeline, rank, int(start_ns[row]), int(end_ns[row]), int(places[best]))
    busy = timeline.busy(ranks[program.ops.stream] == rank)
    first_ns, last_ns = (int(busy.starts[0]), int(busy.ends[-1])) if len(busy) else (0, 0)
    return Focus(timeline, int(rank), first_ns, last_ns, None)


def _rows(lanes: list[Lane], most: int) -> tuple[list[dict[str, Any]], int]:
    """Put overlapping events on separate rows. Return the rows, and how many events were dropped."""
    times_ns = np.concatenate([ints(lane.events["time"]) for lane in lanes] or [filled(0)])
    least_ns = np.sort(times_ns)[-most - 1] + 1 if len(times_ns) > most else 0
    rows, drawn_count = [], 0
    thread_label = ""  # If a thread has no ranges, its next lane takes the label.
    for label, events, holds in lanes:
        events = events.filter(pl.col("time") >= least_ns).sort(
            "start", "time", descending=[False, True]
        )
        if holds == "ranges":
            thread_label = label
        if events.is_empty():
            continue
        is_host = holds != "device"
        if is_host:
            label, thread_label = thread_label or label, ""
        start_ns, time_ns = ints(events["start"]), ints(events["time"])
        ended_count = np.searchsorted(np.sort(start_ns + np.maximum(time_ns, 1)), start_ns, "right")
        depth = np.maximum(np.arange(events.height) - ended_count, 0)
        # On the device a sliver of overlap is not worth a row.
        if events["kind"][0] != "range":
            reach_ns = np.r_[start_ns[0], np.maximum.accumulate(start_ns + time_ns)[:-1]]
            depth[2 * (reach_ns - start_ns) <= time_ns] = 0
        for level in np.unique(depth)[: _MOST_FRAMES if holds == "frames" else _MOST_DEPTH]:
            row = events.filter(depth == level).drop("lane", "is_frame", strict=False)
            columns = row.with_columns(pl.col(pl.Boolean).cast(pl.Int8)).to_dict(as_series=False)
            kinds = columns["kind"]
            columns["kind"] = kinds[:1] if len(set(kinds)) == 1 else kinds
            rows.append({"label": label if level == 0 else "", "isHost": is_host, **columns})
            drawn_count += row.height
    return rows, len(times_ns) - drawn_count
