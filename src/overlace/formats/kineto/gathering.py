"""Decodes Kineto's events and gathers them in lists, by category.

It imports neither polars nor numpy, so that a worker can run it while those are loading.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from overlace.formats.base import Source
from overlace.formats.json_trace.events import EventStream
from overlace.formats.kineto import begin_end as kineto_pairs
from overlace.formats.kineto.lanes import Lanes, Numbering
from overlace.formats.kineto.schema import NULL, Args, Event

RANGE_KINDS = {
    "cpu_op": "operator",
    "operator": "operator",
    "user_annotation": "annotation",
    "python_function": "python",
}
ACTIVITY_KINDS = {
    "kernel": "kernel",
    "gpu_memcpy": "d2d",  # Unless its name says otherwise.
    "memcpy": "d2d",
    "gpu_memset": "memset",
    "memset": "memset",
    "gpu_graph": "graph",
}
SEPARATOR = b"\0"  # Which JSON cannot hold.

_LOOKS_LIKE_A_TRACE = re.compile(
    r'\s*(\{.*"(traceEvents|schemaVersion)"\s*:|\[\s*\{.*"ph"\s*:)', re.DOTALL
)
_NO_ARGS = Args()
_MEMORY = "[memory]"  # The name of an instant event, used here as its category too.
_HOST = -1  # As a "Device Id".
_RARE_PHASES = kineto_pairs.PHASES | {"M", "i", "I"}
# Such as cuda_runtime, xpu_driver and privateuse1_runtime. MTIA's and Glow's are not plain calls.
_CALL_CATEGORY = re.compile(r"runtime|(?!mtia|glow)[a-z0-9]+_(?:runtime|driver)")
_TABLE_OF = (
    dict.fromkeys(ACTIVITY_KINDS, "activities")
    | dict.fromkeys(RANGE_KINDS, "ranges")
    | {"cuda_sync": "syncs", "xpu_sync": "waits", _MEMORY: "allocations"}
)
_WHOLE_NUMBERS = {
    "activities": (
        "process",
        "correlation",
        "device",
        "stream",
        "bytes",
        "registers",
        "shared_bytes",
        "members",
        "sm_first",
        "sm_count",
        "elements_in",
        "elements_out",
    ),
    "ranges": (),
    "allocations": (
        "memory_device",
        "memory_bytes",
        "address",
        "allocated_bytes",
        "reserved_bytes",
    ),
    "calls": ("correlation",),
    "waits": ("correlation",),
    "syncs": ("correlation", "device", "stream", "event_stream", "event_correlation"),
}
_TEXTS = {"activities": ("collective", "group", "dtype")}
_RANKS = ("rank", "exported_rank")
_ROWS_AT_ONCE = 20_000  # Each polars call has a cost of its own, so rows are gathered first.


class Rows(NamedTuple):
    """Some events of one category, as a list for each column."""

    category: str
    whole_numbers: dict[str, list[Any]]
    texts: dict[str, list[Any]]
    labels: list[int]  # Each event's place in its category's `Ending.labels`.
    starts_us: bytes  # Separated by commas.
    durations_us: list[Any]


class Ending(NamedTuple):
    """What is known only once the whole file is read."""

    # What a category's events repeat: a name, pid and tid, and the JSON of their inputs or grid.
    labels: dict[str, list[tuple[Any, ...]]]
    lanes: Lanes
    header: dict[str, msgspec.Raw]
    notes: tuple[str, ...]


def recognises(source: Source) -> bool:
    return _LOOKS_LIKE_A_TRACE.match(source.head_text) is not None


def gathered(source: Source) -> Iterator[Rows | Ending]:
    stream, sorter = EventStream(source, Event), _Sorter()
    for batch in stream.batches():
        sorter.add(batch)
        batch.clear()  # The next one then reuses memory that is still in the cache.
        yield from (c.take() for c in sorter.categories.values() if len(c) >= _ROWS_AT_ONCE)
    sorter.add(list(kineto_pairs.completed(sorter.begins_and_ends)))
    yield from (category.take() for category in sorter.categories.values() if len(category))
    labels = {name: list(category.label_ids) for name, category in sorter.categories.items()}
    yield Ending(labels, sorter.lanes, stream.header, stream.damage.notes())


def table_of(category: str) -> str:
    """The table that a category's events go to, or "" for none."""
    return "calls" if _CALL_CATEGORY.fullmatch(category) else _TABLE_OF.get(category, "")


def has_inputs(category: str) -> bool:
    return RANGE_KINDS.get(category) in ("operator", "annotation")


class _Sorter:
    def __init__(self) -> None:
        self.lanes = Lanes()
        self.begins_and_ends: list[Event] = []
        self.categories: dict[str, _Category] = {}

    def add(self, batch: list[Event]) -> None:
        by_category: defaultdict[str | None, list[Event]] = defaultdict(list)
        for event in batch:
            if event.ph == "X":
                by_category[event.cat].append(event)
            elif event.ph in _RARE_PHASES:
                self._add_rare(event, by_category)
        for spelling, events in by_category.items():
            category = (spelling or "").lower()
            if category not in self.categories and table_of(category):
                self.categories[category] = _Category(category)
            if category in self.categories:
                self.categories[category].add(events)
            else:
                self.lanes.add_unknown(spelling or "", events)

    def _add_rare(self, event: Event, by_category: defaultdict[str | None, list[Event]]) -> None:
        if event.ph == "M":
            self.lanes.add_metadata(event)
        elif event.ph in "iI":
            if event.name == _MEMORY and event.args and event.args.memory_device != _HOST:
                by_category[_MEMORY].append(event)
        else:
            event.ts = event.ts.copy()  # Or it would keep its whole batch's text in memory.
            self.begins_and_ends.append(event)


class _Category:
    """The events that wait to be taken, and the labels of all so far."""

    def __init__(self, name: str) -> None:
        self._name, self._table = name, table_of(name)
        self.label_ids = Numbering[tuple[Any, ...]]()
        self._pending: defaultdict[str, list[Any]] = defaultdict(list)

    def __len__(self) -> int:
        return len(self._pending["label"])

    def add(self, events: list[Event]) -> None:
        columns = self._pending
        arguments = [event.args or _NO_ARGS for event in events]
        columns["label"] += self._labelled(events, arguments)
        columns["ts"].append(_listed_starts(events))
        columns["dur"] += [event.dur for event in events]
        for name in (*_WHOLE_NUMBERS[self._table], *_TEXTS.get(self._table, ())):
            columns[name] += map(attrgetter(name), arguments)
        for name in _RANKS:  # A rank counts only if all events have one, so test the two ends.
            is_marked = any(getattr(arguments[k], name) is not None for k in (0, -1))
            columns[name] += map(attrgetter(name), arguments) if is_marked else [None] * len(events)

    def _labelled(self, events: list[Event], arguments: list[Args]) -> list[int]:
        ids, join, pairs = self.label_ids, SEPARATOR.join, zip(events, arguments, strict=True)
        if has_inputs(self._name):
            return [
                ids[e.name, e.pid, e.tid, join((a.shapes, a.dtypes, a.scalars))] for e, a in pairs
            ]
        if self._table == "activities":
            return [ids[e.name, e.pid, e.tid, join((a.grid, a.block))] for e, a in pairs]
        return [ids[e.name, e.pid, e.tid] for e in events]

    def take(self) -> Rows:
        columns, self._pending = self._pending, defaultdict(list)
        return Rows(
            category=self._name,
            whole_numbers={name: columns[name] for name in (*_RANKS, *_WHOLE_NUMBERS[self._table])},
            texts={name: columns[name] for name in _TEXTS.get(self._table, ())},
            labels=columns["label"],
            starts_us=b",".join(columns["ts"]),
            durations_us=columns["dur"],
        )


def _listed_starts(events: list[Event]) -> bytes:
    listed = b",".join([event.ts for event in events])
    if listed.count(b",") < len(events):
        return listed
    return b",".join([NULL if b"," in bytes(event.ts) else event.ts for event in events])
