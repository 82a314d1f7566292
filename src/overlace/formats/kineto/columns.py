"""Turns the gathered events of one category into columns, with little work for each event."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import msgspec
import polars as pl

from overlace.formats.kineto.gathering import (
    ACTIVITY_KINDS,
    RANGE_KINDS,
    SEPARATOR,
    Rows,
    has_inputs,
    table_of,
)
from overlace.formats.kineto.lanes import Lanes
from overlace.trace.tables import ACTIVITIES, RANGES

# Intel's letters are M for pageable memory, H for pinned, D for the device's and S for shared.
_COPY_DIRECTIONS = {
    "h2d": r"Hto[DA]|HostToDevice|\b[MH]2[DS]\b",
    "d2h": r"[DA]toH|DeviceToHost|\b[DS]2[MH]\b",
    "p2p": "PtoP|P2P",
    "h2h": r"HtoH|HostToHost|\b[MH]2[MH]\b",
}
_INPUTS = ("shapes", "dtypes", "scalars")
_SIDES = msgspec.json.Decoder(tuple[Any, Any, Any])


def row_frame(rows: Rows) -> pl.DataFrame:
    """Each event's own figures, and in "label" its row in `label_frame`."""
    frame = pl.DataFrame(
        {name: _integers(values) for name, values in rows.whole_numbers.items()}
        | {name: _column(values, pl.String()) for name, values in rows.texts.items()}
        | {"label": pl.Series(rows.labels, dtype=pl.UInt32), "start_ns": _exact_ns(rows.starts_us)}
    )
    duration_us = pl.lit(pl.Series(rows.durations_us, dtype=pl.Float64, strict=False))
    duration_ns = (duration_us * 1000).round().cast(pl.Int64, strict=False)
    return frame.with_columns(end_ns=pl.col("start_ns") + duration_ns)


def label_frame(category: str, values: list[tuple[Any, ...]], lanes: Lanes) -> pl.DataFrame:
    """What events repeat is converted once for each value."""
    table = table_of(category)
    names, pids, tids, *joined = zip(*values, strict=True)
    name = pl.Series(names, dtype=pl.String)
    lane = pl.Series([lanes.ids[pid] for pid in pids], dtype=pl.UInt32)
    pid = _integers(lanes.numbers(list(lanes.ids))).gather(lane)
    tid = _integers(lanes.numbers(tids))
    labels = pl.DataFrame({"name": name, "lane": lane})
    if table == "activities":
        grids, blocks = _split(joined[0], _sides)
        kind, pinned = _kind_and_pinning(ACTIVITY_KINDS[category])
        return labels.with_columns(
            **_axes("grid", grids),
            **_axes("block", blocks),
            kind=kind.cast(ACTIVITIES["kind"]),
            pinned=pinned,
            pid=pid,
            tid=tid,
        )
    if table != "syncs":
        labels = labels.with_columns(process=pid, thread=tid)
    if table == "ranges":
        labels = labels.with_columns(kind=pl.lit(RANGE_KINDS[category], RANGES["kind"]))
    if has_inputs(category):
        inputs = zip(_INPUTS, _split(joined[0], _unindented), strict=True)
        return labels.with_columns(pl.Series(n, texts, pl.String) for n, texts in inputs)
    return labels.with_columns(pid=pid) if table == "calls" else labels


def _kind_and_pinning(usual_kind: str) -> tuple[pl.Expr, pl.Expr]:
    """A copy's are in its name, such as "Memcpy HtoD (Pageable -> Device)"."""
    kind, says = pl.lit(usual_kind), pl.col("name").str.contains
    if usual_kind != "d2d":
        return kind, pl.lit(None, dtype=pl.Boolean)
    for direction, pattern in _COPY_DIRECTIONS.items():
        kind = pl.when(says(pattern)).then(pl.lit(direction)).otherwise(kind)
    is_pageable = says(r"Pageable|\b(?:M2[DS]|[DS]2M)\b")
    return kind, pl.when(is_pageable).then(False).when(says(r"Pinned|\(HOST -|> HOST\)")).then(True)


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
    values = list(map(cache(convert), SEPARATOR.join(joined).split(SEPARATOR)))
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
