"""The marks that charts are made of, and their axes. A colour is the name of one in page.css."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

Spell = Callable[[float], str]
Shape = Literal["", "dot", "ring", "square", "diamond", "triangle"]
Line = Literal["", "solid", "dashed", "dotted", "dash-dotted", "steps"]

HEADROOM = 1.06  # An axis's end over its highest value.
_LETTER = 2.7  # Percent of an axis, on a phone.
_LABEL_LETTERS = 5
_MOST_TICKS = 6
_STRETCHES = 150  # Of an axis, into which a long series is cut to thin it.
_IDLE_ZEROS = re.compile(r"\.0+\b|(?<=\.\d)0(?= )")


class Axis(NamedTuple):
    title: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]] = ()
    is_log: bool = False

    def percent(self, value: float) -> float:
        """How far along it a value lies. One that is off the scale lies at its end."""
        scale = math.log if self.is_log else float
        along = scale(min(max(value, self.low), self.high)) - scale(self.low)
        return round(100 * along / (scale(self.high) - scale(self.low)), 2)

    def with_ticks(
        self, ticks: Iterable[tuple[float, str]], letters: int = _LABEL_LETTERS
    ) -> "Axis":
        """Those of them that lie on it and leave each other room."""
        kept: list[tuple[float, str]] = []
        for value, label in ticks:
            room = self.percent(value) - self.percent(kept[-1][0]) if kept else 100
            if room >= _LETTER * (letters + 1) and self.low <= value <= self.high:
                kept.append((value, label))
        return self._replace(ticks=kept)


def linear_axis(title: str, low: float, high: float, spell: Spell, least_step: float = 0) -> Axis:
    high = high if high > low else low + 1
    least_step = max(least_step, (high - low) / _MOST_TICKS)
    power = 10.0 ** math.floor(math.log10(least_step))
    step = next(n * power for n in (1, 2, 5, 10) if n * power >= least_step)
    values = (n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1))
    return Axis(title, low, high).with_ticks((v, _label(v, spell)) for v in values)


def log_axis(title: str, low: float, high: float, spell: Spell) -> Axis:
    digits = (1,) if high > 500 * low else (1, 3) if high > 50 * low else (1, 2, 5)
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    values = (digit * 10.0**power for power in powers for digit in digits)
    return Axis(title, low, high, is_log=True).with_ticks((v, _label(v, spell)) for v in values)


def _label(value: float, spell: Spell) -> str:
    return _IDLE_ZEROS.sub("", spell(value)) if value else "0"


class Point(NamedTuple):
    x: float
    y: float
    text: str = ""  # Its tooltip. Without one it is only a corner of a line.
    size_px: float = 7
    interval: tuple[float, float] | None = None  # Of y.


class Series(NamedTuple):
    name: str  # For the legend, which leaves out a series without one.
    colour: str
    points: Sequence[Point]
    shape: Shape = "dot"
    line: Line = ""


def thinned(points: Sequence[Point], x: Axis) -> list[Point]:
    """Each stretch's lowest, highest and last point, so that peaks survive."""
    if len(points) <= 3 * _STRETCHES:
        return list(points)
    kept = []
    for _, group in groupby(points, lambda point: int(x.percent(point.x) * _STRETCHES / 100)):
        stretch = list(group)
        heights = [point.y for point in stretch]
        places = {heights.index(min(heights)), heights.index(max(heights)), len(stretch) - 1}
        kept += [stretch[place] for place in sorted(places)]
    return kept


class Box(NamedTuple):
    """A bar, a part of a stacked bar, or a cell of a heat map."""

    start: float
    end: float
    colour: str
    text: str
    name: str = ""  # For the legend.
    strength: float = 1  # Of its colour.


class Strip(NamedTuple):
    """A row of boxes, under its label and its figure."""

    label: str
    figure: str
    boxes: Sequence[Box]


class Chart(NamedTuple):
    """It has either strips, or series and a y axis."""

    title: str
    caption: str
    x: Axis
    y: Axis | None = None
    series: Sequence[Series] = ()
    strips: Sequence[Strip] = ()
