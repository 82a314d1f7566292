"""A Chrome trace's lanes (its `pid`s): which rank each belongs to, and whether it is a device."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from overlace.formats.kineto.schema import Event, Label

# A job's parallel axes, from the outermost to the innermost in its numbering of ranks.
_AXES = ("node", "dp", "pp", "tp", "ep", "cp", "rank")
_PLACE_IN_JOB = re.compile(
    rf"(?i)(?<![a-z])({'|'.join(_AXES)})(?:[ _-]?rank)?[ _:=#\[-]{{0,3}}(\d{{1,9}})-?"
)
_DEVICE_LABEL = re.compile(
    r"(?i)(?<![a-z])(?:(?:[ghintx]pu|mlu|mtia|device)[ :_]?\d|npu$)|/device:|Ascend Hardware"
)
_DEVICE_CATEGORY = re.compile(r"(?i)^(?:gpu|device)_|^mtia_ccp|kernel|memcpy|memset")
# These lie on a device's lane too, but mark or measure its work.
_NO_WORK = re.compile(
    r"annotation|counter|profiler|overhead|insight|correlation|_(?:sync|runtime)$"
    r"|^(?:trace|cuda_event)$"
)

Place = tuple[int | None, ...]  # A number for each of the axes.
Key = TypeVar("Key")


class Numbering(dict[Key, int]):
    """Gives each new key the next number. Unlike a defaultdict with a counter, it can be pickled."""

    def __missing__(self, key: Key) -> int:
        return self.setdefault(key, len(self))


@dataclass
class Lanes:
    """Lanes are numbered as they appear, since ids of several ranks can hold the same number."""

    ids: Numbering[Label] = field(default_factory=Numbering)
    _numbers: dict[Label, int] = field(default_factory=dict)
    _titles: defaultdict[int, set[str]] = field(default_factory=lambda: defaultdict(set))
    _unknown: Counter[tuple[str, int, bool]] = field(default_factory=Counter)

    def numbers(self, labels: Sequence[Label]) -> list[int]:
        """Number processes, threads and streams, labelled as in "stream 7" or "[TP01] 5001"."""
        for label in sorted(set(labels) - self._numbers.keys(), key=str):
            digits = re.search(r"-?\d{1,18}", _PLACE_IN_JOB.sub(" ", str(label)))
            number = int(digits[0]) if digits else -1 - len(self._numbers)
            # Some versions write a thread's id as signed in one event and unsigned in the next.
            self._numbers[label] = number % 2**32 if digits and number < 0 else number
        return list(map(self._numbers.__getitem__, labels))

    def add_metadata(self, event: Event) -> None:
        if event.name in ("process_name", "process_labels") and event.args:
            titles = (bytes(title) for title in (event.args.title, event.args.labels))
            self._titles[self.ids[event.pid]].update(
                title.strip(b'"').decode(errors="replace") for title in titles if title != b"null"
            )

    def add_unknown(self, category: str, events: list[Event]) -> None:
        if not _NO_WORK.search(category.lower()):
            self._unknown.update(
                (category, self.ids[e.pid], e.args is not None and e.args.stream is not None)
                for e in events
            )

    def places(self) -> dict[int, Place]:
        """The place in a job that a lane's id names, or else that its titles agree on."""
        places = {}
        for label, lane in self.ids.items():
            if place := _place({str(label)}) or _place(self._titles[lane]):
                places[lane] = place
        return places

    def unread(self, hosts: set[int], devices: set[int]) -> Counter[str]:
        """Count the events of unknown categories that are work on a device."""
        titled = {
            lane: title
            for label, lane in self.ids.items()
            for title in sorted({str(label), *self._titles[lane]})
            if _DEVICE_LABEL.search(title) and "CPU" not in self._titles[lane]
        }
        counts = Counter[str]()
        for (category, lane, has_stream), events in self._unknown.items():
            is_work = has_stream or lane in devices or lane in titled
            if lane not in hosts and (is_work or _DEVICE_CATEGORY.search(category)):
                counts[category or titled.get(lane, "uncategorised")] += events
        return counts


def ranks_of_places(places: set[Place]) -> dict[Place, int]:
    """A place's rank is its number on an axis where all differ, or else its position in order."""
    for axis in ("rank", "tp", "dp", "pp", "ep", "cp"):
        numbers = {p: n for p in places if (n := p[_AXES.index(axis)]) is not None}
        if len(set(numbers.values())) == len(places):
            return numbers
    ordered = sorted(places, key=lambda place: [-1 if n is None else n for n in place])
    return {place: rank for rank, place in enumerate(ordered)}


def _place(texts: set[str]) -> Place | None:
    named = {(axis.lower(), int(n)) for text in texts for axis, n in _PLACE_IN_JOB.findall(text)}
    numbers = dict(named)
    if len(numbers) < len(named) or not numbers.keys() - {"node"}:
        return None
    return tuple(map(numbers.get, _AXES))
