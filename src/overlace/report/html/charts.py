"""The page's charts, as marks on axes."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate

import polars as pl

from overlace.advice.forecast import PredictedTime
from overlace.advice.ranking import Advice
from overlace.advice.scaling import GOOD_EFFICIENCY, Scaling
from overlace.analysis.breakdown import exposed_parts
from overlace.analysis.memory import Memory
from overlace.changes.spelling import known_changes
from overlace.program.scope import Scope
from overlace.report.chart import (
    HEADROOM,
    Axis,
    Box,
    Chart,
    Line,
    Point,
    Series,
    Shape,
    Strip,
    linear_axis,
    log_axis,
    thinned,
)
from overlace.report.words import shortened
from overlace.units import (
    counted,
    format_bytes,
    format_flops,
    format_joules,
    format_ns,
    format_ratio,
    format_share,
)

_MOST_DOTS = 200
_MOST_GPUS = 8
_MOST_BARS = 8
_MOST_CELLS = 64
_LONGEST_NAME = 160
_LARGE_PX = 13
_FAINT = 0.1  # Of the longest time. Ranks that differ by less do not get the full colour.
_COLOURS = ("kernel", "copy", "communication", "host", "host_late")
_SHAPES: tuple[Shape, ...] = ("dot", "square", "diamond", "triangle", "ring")
_LINES: tuple[Line, ...] = ("solid", "dashed", "dotted", "dash-dotted")
_GPU_PARTS = {
    "compute": ("kernels", "kernel"),
    "copy": ("exposed copies", "copy"),
    "communication": ("exposed communication", "communication"),
    "idle": ("idle", "queued_gap"),
}


def breakdown(devices: pl.DataFrame, scope: Scope, lead_rank: int | None) -> list[Chart]:
    """Of many GPUs, those of the verdict's rank are always shown."""
    rows = devices.drop_nulls(scope.column("idle_ns"))
    rows = rows.sort(pl.col("rank").ne_missing(lead_rank), maintain_order=True).head(_MOST_GPUS)
    if not rows["span_ns"].sum():
        return []
    has_ranks, strips = devices["rank"].n_unique() > 1, []
    for row in rows.sort("rank", "index").to_dicts():
        label = f"rank {row['rank']}, " * has_ranks + f"GPU {row['index']}"
        exposed = exposed_parts(row, scope)
        times_ns = [exposed[part] for part in _GPU_PARTS]
        boxes = [
            Box(end - ns, end, colour, f"{label}, {name}: {_with_share(ns, sum(times_ns))}", name)
            for (name, colour), ns, end in zip(
                _GPU_PARTS.values(), times_ns, accumulate(times_ns), strict=True
            )
            if ns
        ]
        strips.append(Strip(label, f"{format_share(exposed['idle'], sum(times_ns))} idle", boxes))
    longest_ns = max((box.end for strip in strips for box in strip.boxes), default=0)
    caption = f"In the {scope.noun}. Exposed time is what no kernel overlaps."
    if devices.height > _MOST_GPUS:
        caption += f" These are {_MOST_GPUS} of {devices.height:,} GPUs."
    return [Chart("GPU time", caption, linear_axis("", 0, longest_ns, format_ns), strips=strips)]


def _with_share(time_ns: int, whole_ns: int) -> str:
    return f"{format_ns(time_ns)} ({format_share(time_ns, whole_ns)})"


def memory_curve(memory: Memory | None) -> list[Chart]:
    if memory is None or len(memory.curve) < 2:
        return []
    x = linear_axis("since the first memory event", 0, memory.curve[-1][0], format_ns)
    points = [Point(t, size, f"{format_bytes(size)} at {format_ns(t)}") for t, size in memory.curve]
    peak = max(points, key=lambda point: point.y)._replace(size_px=10)
    series = [
        Series("", "kernel", thinned(points, x), "", "steps"),
        Series(f"peak, {peak.text}", "host_late", [peak]),
    ]
    top_bytes = peak.y
    if memory.capacity_bytes and memory.share > 0.5:  # Else it would flatten the curve.
        level = [Point(end, memory.capacity_bytes) for end in (x.low, x.high)]
        series.append(Series("capacity", "muted", level, "", "dotted"))
        top_bytes = max(top_bytes, memory.capacity_bytes)
    y = linear_axis("", 0, HEADROOM * top_bytes, format_bytes, least_step=1)
    caption = f"On rank {memory.rank}, GPU {memory.gpu}, the peak is {memory.peak_words}."
    return [Chart("GPU memory", caption, x, y, series)]


def gain_curve(advice: Advice, before_ns: int) -> list[Chart]:
    if len(advice.curve) < 2:
        return []
    points, ticks = [], []
    for place, tried in enumerate(advice.curve):
        gain = before_ns / max(tried.unprofiled_ns, 1)
        point = Point(place, gain, f"{tried.change}: {format_ratio(gain)} as fast")
        if tried.change == advice.change:
            low, high = (max(advice.unprofiled_high_ns, 1), max(advice.unprofiled_low_ns, 1))
            point = point._replace(size_px=_LARGE_PX, interval=(before_ns / low, before_ns / high))
        points.append(point)
        ticks.append((place, tried.change.partition("=")[2]))
    usage = known_changes()[advice.change.partition("=")[0]].usage
    across = usage.partition(",")[0]  # Without its example.
    x = Axis(across, -0.4, len(points) - 0.6).with_ticks(
        ticks, max(len(label) for _, label in ticks)
    )
    y = linear_axis("times as fast", 0, _top(points), "{:g}x".format)
    caption = "The large point is advised: the smallest count that nearly reaches the best gain."
    series = [Series("", "kernel", points, line="solid")]
    return [Chart("Gain against streams", caption, x, y, series)]


def _top(points: Sequence[Point]) -> float:
    return HEADROOM * max(max(point.y, *point.interval or [0]) for point in points)


def scaling_curve(scaling: Scaling | None, time: PredictedTime) -> list[Chart]:
    """`time` is the prediction, whose interval is drawn."""
    if scaling is None:
        return []
    points = {
        one.ranks: Point(
            one.ranks,
            one.efficiency,
            f"{counted(one.ranks, 'rank')}: {one.efficiency:.0%} efficiency, "
            f"{format_ns(one.step_ns)}, {format_ratio(one.throughput_factor)} the samples a second",
        )
        for one in scaling.curve
    }
    asked = points[scaling.ranks]
    low, high = (asked.y * time.predicted_ns / max(ns, 1) for ns in (time.high_ns, time.low_ns))
    asked = asked._replace(size_px=_LARGE_PX, interval=(low, high))
    x = Axis("ranks", min(points) / 1.2, max(points) * 1.2, is_log=True)
    x = x.with_ticks((2**power, f"{2**power:,}") for power in range(max(points).bit_length()))
    good = [Point(end, GOOD_EFFICIENCY) for end in (x.low, x.high)]
    recorded = points[scaling.baseline_ranks]._replace(size_px=_LARGE_PX)
    series = [
        Series("", "kernel", list(points.values()), line="solid"),
        Series(f"as recorded, {counted(recorded.x, 'rank')}", "muted", [recorded], "ring"),
        Series(f"predicted, {counted(asked.x, 'rank')}", "host_late", [asked]),
        Series(f"scaling ends at {GOOD_EFFICIENCY:.0%}", "muted", good, "", "dotted"),
    ]
    y = linear_axis("efficiency", 0, _top([*points.values(), asked, *good]), "{:.0%}".format)
    return [Chart("Scaling", "Beyond one node the curve is modelled and unchecked.", x, y, series)]


def roofline(
    rates: pl.DataFrame, bytes_per_s: float | None, peaks: Mapping[str, float], caption: str
) -> list[Chart]:
    """`rates` has name, flops_per_s, bytes_per_s, and time_ns, summed over the launches."""
    both = pl.col("flops_per_s", "bytes_per_s")
    count, rates = (
        rates.height,
        rates.filter(pl.all_horizontal(both > 0, both.is_finite().name.suffix("_"))),
    )
    if rates.is_empty() or not bytes_per_s:
        return []
    caption += " A point's time and size are those of all its launches."
    if count > rates.height:
        caption += f" It leaves out {count - rates.height:,} without counted FLOP or bytes."
    if rates.height > _MOST_DOTS:
        caption += f" These are the longest {_MOST_DOTS} of {rates.height:,}."
    rates = rates.with_columns(pl.col("time_ns").fill_null(0))
    rows = rates.sort("time_ns", descending=True, maintain_order=True).head(_MOST_DOTS).to_dicts()
    names = [
        f"{format_ns(row['time_ns'])}: {shortened(row['name'], _LONGEST_NAME)}" for row in rows
    ]
    points = []
    for name, row in zip(names, rows, strict=True):
        rate, intensity = row["flops_per_s"], row["flops_per_s"] / row["bytes_per_s"]
        text = f"{name}, {format_flops(rate)} at {_three_digits(intensity)} FLOP/B"
        size_px = 7 + 10 * math.sqrt(row["time_ns"] / max(rows[0]["time_ns"], 1))
        points.append(Point(intensity, rate, text, round(size_px)))
    across = [point.x for point in points] + [peak / bytes_per_s for peak in peaks.values()]
    x = log_axis("FLOP for each byte", min(across) / 3, max(across) * 3, _three_digits)
    series = []
    for (name, peak), line in zip((peaks or {"memory": math.inf}).items(), _LINES, strict=False):
        corners = x.low, min(peak / bytes_per_s, x.high), x.high
        roof = [Point(corner, min(corner * bytes_per_s, peak)) for corner in corners]
        series.append(Series(f"{name} peak", "muted", roof, "", line))
    up = [point.y for one in series for point in one.points] + [point.y for point in points]
    series += [
        Series(name, colour, [point], shape)
        for name, point, colour, shape in zip(names, points, _COLOURS, _SHAPES, strict=False)
    ]
    if others := points[len(_COLOURS) :]:
        series.append(Series("others", "queued_gap", sorted(others)))
    y = log_axis("", min(up) / 2, max(up) * 2, format_flops)
    return [Chart("Roofline", caption, x, y, series)]


def _three_digits(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


def energy_front(
    front: Sequence[tuple[str, int, float]], marked: Mapping[str, tuple[int, float]]
) -> list[Chart]:
    """`front` has each clock, with its best time and energy."""

    def point(name: str, time_ns: int, energy_j: float, size_px: float = 7) -> Point:
        text = f"{name}: {format_ns(time_ns)}, {format_joules(energy_j)}"
        return Point(time_ns, energy_j, text, size_px)

    best = sorted(point(f"{clock} MHz", time_ns, energy_j) for clock, time_ns, energy_j in front)
    series = [Series("best at each clock", "muted", best, line="solid")] if len(best) > 1 else []
    series += [
        Series(name, colour, [point(name, *figures, 11 if shape == "dot" else 16)], shape)
        for (name, figures), colour, shape in zip(marked.items(), _COLOURS, _SHAPES, strict=False)
    ]
    points = [point for one in series for point in one.points]
    x = linear_axis("time", *_around([point.x for point in points]), format_ns)
    y = linear_axis("energy", *_around([point.y for point in points]), format_joules)
    return [Chart("Time against energy", "Modelled. Down and left is better.", x, y, series)]


def _around(values: Sequence[float]) -> tuple[float, float]:
    margin = max(0.08 * (max(values) - min(values)), 0.03 * max(values))
    return max(min(values) - margin, 0), max(values) + margin


def rank_heat_map(ranks: pl.DataFrame, titles: Mapping[str, str]) -> list[Chart]:
    """Each figure's excess over its minimum, so that an unusual rank stands out."""
    figures = {name: ranks[name] for name in titles if ranks[name].max()}
    if ranks.height < 2 or not figures:
        return []
    excesses = {name: (column - column.min()).to_list() for name, column in figures.items()}
    most_ns = max(ns or 1 for excess in excesses.values() for ns in excess)
    most_ns = max(most_ns, _FAINT * max(max(column.drop_nulls()) for column in figures.values()))
    width, numbers = math.ceil(ranks.height / _MOST_CELLS), ranks["rank"].to_list()
    strips = []
    for name, excess in excesses.items():
        boxes = []
        for start in range(0, len(excess), width):
            end = min(start + width, len(excess))
            if known := [(excess[k], k) for k in range(start, end) if excess[k] is not None]:
                ns, k = max(known)
                text = f"rank {numbers[k]}, {titles[name]}: {format_ns(figures[name][k])}"
                boxes.append(Box(start, end, "host_late", text, strength=ns / most_ns))
        least, most = figures[name].drop_nulls().sort()[[0, -1]]
        spread = " to ".join(dict.fromkeys(map(format_ns, (least, most))))
        strips.append(Strip(titles[name], spread, boxes))
    x = Axis("rank", 0, ranks.height).with_ticks((k + 0.5, str(n)) for k, n in enumerate(numbers))
    caption = "The stronger the colour, the more a rank takes above the rank with the least."
    if width > 1:
        caption += f" A cell shows the highest of {width} ranks."
    return [Chart("Ranks", caption, x, strips=strips)]


def bars(
    title: str,
    rows: Sequence[tuple[str, int]],
    caption: str,
    *,
    are_differences: bool = False,
    whole_ns: int = 0,
) -> list[Chart]:
    """The largest times. If they are differences, slowdowns get a sign and another colour."""
    rows = sorted((row for row in rows if row[1]), key=lambda row: -abs(row[1]))
    if not rows:
        return []
    if len(rows) > _MOST_BARS:
        caption += f" These are the largest {_MOST_BARS} of {len(rows):,}."
    strips = []
    for name, ns in rows[:_MOST_BARS]:
        sign, colour = ("+", "host_late") if are_differences and ns > 0 else ("", "kernel")
        label = shortened(name, _LONGEST_NAME)
        figure = _with_share(ns, whole_ns) if whole_ns else sign + format_ns(ns)
        box = Box(min(ns, 0), max(ns, 0), colour, f"{label}: {figure}")
        strips.append(Strip(label, figure, [box]))
    ends = [0, *(ns for _, ns in rows[:_MOST_BARS])]
    return [Chart(title, caption, Axis("", min(ends), max(ends)), strips=strips)]
