"""Turns the events of one category into columns, with little work for each event."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from itertools import count
from operator import attrgetter
from typing import Any

import msgspec
import polars as pl

from overlace.formats.kineto.lanes import Lanes
from overlace.formats.kineto.schema import NULL, Args, Event
from overlace.trace.tables import ACTIVITIES, RANGES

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

_NO_ARGS = Args()
# Intel's letters are M for pageable memory, H for pinned, D for the device's and S for shared.
_COPY_DIRECTIONS = {
    "h2d": r"Hto[DA]|HostToDevice|\b[MH]2[DS]\b",
    "d2h": r"[DA]toH|DeviceToHost|\b[DS]2[MH]\b",
    "p2p": "PtoP|P2P",
    "h2h": r"HtoH|HostToHost|\b[MH]2[MH]\b",
}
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
_INPUTS = ("shapes", "dtypes", "scalars")
_ROWS_AT_ONCE = 20_000  # Each polars call has a cost of its own, so rows are gathered first.
_SIDES = msgspec.json.Decoder(tuple[Any, Any, Any])
_SEPARATOR = b"\0"  # Which JSON cannot hold.


class Category:
    """One category's events. What they repeat, their labels, is converted once for each value."""

    def __init__(self, name: str, table: str) -> None:
        self._name, self._table = name, table
        self._has_inputs = RANGE_KINDS.get(name) in ("operator", "annotation")
        # A name, pid and tid, and for ranges and activities the JSON of their inputs or grid.
        self._label_ids: defaultdict[tuple[Any, ...], int] = defaultdict(count().__next__)
        self._pending: defaultdict[str, list[Any]] = defaultdict(list)
        self._frames: list[pl.DataFrame] = []

    def add(self, events: list[Event]) -> None:
        if len(self._pending["label"]) >= _ROWS_AT_ONCE:
            self._convert_pending()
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
        ids, join, pairs = self._label_ids, _SEPARATOR.join, zip(events, arguments, strict=True)
        if self._has_inputs:
            return [
                ids[e.name, e.pid, e.tid, join((a.shapes, a.dtypes, a.scalars))] for e, a in pairs
            ]
        if self._table == "activities":
            return [ids[e.name, e.pid, e.tid, join((a.grid, a.block))] for e, a in pairs]
        return [ids[e.name, e.pid, e.tid] for e in events]

    def _convert_pending(self) -> None:
        columns = self._pending
        frame = pl.DataFrame(
            {name: _integers(columns[name]) for name in (*_RANKS, *_WHOLE_NUMBERS[self._table])}
            | {name: _column(columns[name], pl.String()) for name in _TEXTS.get(self._table, ())}
            | {
                "label": pl.Series(columns["label"], dtype=pl.UInt32),
                "start_ns": _exact_ns(b",".join(columns["ts"])),
            }
        )
        duration_us = pl.lit(pl.Series(columns["dur"], dtype=pl.Float64, strict=False))
        duration_ns = (duration_us * 1000).round().cast(pl.Int64, strict=False)
        self._frames.append(frame.with_columns(end_ns=pl.col("start_ns") + duration_ns))
        columns.clear()

    def rows(self, first_label: int) -> pl.DataFrame:
        """Each event's own figures, and in "label" its row in `labels`, from `first_label` on."""
        self._convert_pending()
        rows = pl.concat(self._frames)
        self._frames.clear()
        return rows.with_columns(pl.col("label") + first_label)

    def labels(self, lanes: Lanes) -> pl.DataFrame:
        names, pids, tids, *joined = zip(*self._label_ids, strict=True)
        name = pl.Series(names, dtype=pl.String)
        lane = pl.Series([lanes.ids[pid] for pid in pids], dtype=pl.UInt32)
        pid = _integers(lanes.numbers(list(lanes.ids))).gather(lane)
        tid = _integers(lanes.numbers(tids))
        labels = pl.DataFrame({"name": name, "lane": lane})
        if self._table == "activities":
            grids, blocks = _split(joined[0], _sides)
            kind, pinned = _kind_and_pinning(ACTIVITY_KINDS[self._name])
            return labels.with_columns(
                **_axes("grid", grids),
                **_axes("block", blocks),
                kind=kind.cast(ACTIVITIES["kind"]),
                pinned=pinned,
                pid=pid,
                tid=tid,
            )
        if self._table != "syncs":
            labels = labels.with_columns(process=pid, thread=tid)
        if self._table == "ranges":
            labels = labels.with_columns(kind=pl.lit(RANGE_KINDS[self._name], RANGES["kind"]))
        if self._has_inputs:
            inputs = zip(_INPUTS, _split(joined[0], _unindented), strict=True)
            return labels.with_columns(pl.Series(n, texts, pl.String) for n, texts in inputs)
        return labels.with_columns(pid=pid) if self._table == "calls" else labels


def _kind_and_pinning(usual_kind: str) -> tuple[pl.Expr, pl.Expr]:
    """A copy's are in its name, such as "Memcpy HtoD (Pageable -> Device)"."""
    kind, says = pl.lit(usual_kind), pl.col("name").str.contains
    if usual_kind != "d2d":
        return kind, pl.lit(None, dtype=pl.Boolean)
    for direction, pattern in _COPY_DIRECTIONS.items():
        kind = pl.when(says(pattern)).then(pl.lit(direction)).otherwise(kind)
    is_pageable = says(r"Pageable|\b(?:M2[DS]|[DS]2M)\b")
    return kind, pl.when(is_pageable).then(False).when(says(r"Pinned|\(HOST -|> HOST\)")).then(True)


def _listed_starts(events: list[Event]) -> bytes:
    listed = b",".join([event.ts for event in events])
    if listed.count(b",") < len(events):
        return listed
    return b",".join([NULL if b"," in bytes(event.ts) else event.ts for event in events])


def _exact_ns(microseconds: bytes) -> pl.Series:
    digits = pl.lit(microseconds.replace(b'"', b"").decode("latin-1")).str.split(",").explode()
    nanoseconds = digits.cast(pl.Decimal(38, 3), strict=False).to_physical()
    return pl.select(nanoseconds.cast(pl.Int64, strict=False)).to_series()


def _integers(values: list[Any]) -> pl.Series:
    return _column(values, pl.Int64())


def _column(values: list[Any], dtype: pl.DataType) -> pl.Series:
    """A value of another type, such as a list or a number beyond 64 bits, becomes null."""
    try:
        return pl.Series(values, dtype=dtype)
    except (TypeError, OverflowError, pl.exceptions.PolarsError):
        texts = [str(v) if type(v) in (int, float, str) else None for v in values]
        whole = pl.Series(texts, dtype=pl.String)
        whole = whole.str.strip_suffix(".0") if dtype.is_integer() else whole
        return whole.cast(dtype, strict=False)


def _split(joined: Sequence[bytes], convert: Callable[[bytes], Any]) -> list[list[Any]]:
    """A column for each of the joined values."""
    values = list(map(cache(convert), _SEPARATOR.join(joined).split(_SEPARATOR)))
    width = len(values) // len(joined)
    return [values[k::width] for k in range(width)]


def _sides(text: bytes) -> tuple[Any, Any, Any]:
    try:
        return _SIDES.decode(text)
    except (msgspec.DecodeError, UnicodeError):
        return None, None, None


def _axes(name: str, shapes: list[Any]) -> dict[str, pl.Series]:
    return {f"{name}_{axis}": _integers([s[k] for s in shapes]) for k, axis in enumerate("xyz")}


def _unindented(text: bytes) -> str | None:
    return None if text == b"null" else msgspec.json.format(text, indent=0).decode(errors="replace")
