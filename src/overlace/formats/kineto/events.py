"""Joins Kineto's gathered events into tables."""

from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from overlace.formats.kineto.columns import label_frame, row_frame
from overlace.formats.kineto.gathering import Ending, Rows, table_of

_NO_STREAM = (-1, 2**32 - 1)
_ELEMENT_BYTES = {
    name: size
    for size, names in (
        (1, "Byte Char Bool Float8_e4m3fn Float8_e5m2"),
        (2, "Short Half BFloat16"),
        (4, "Int Float"),
        (8, "Long Double ComplexFloat"),
    )
    for name in names.split()
}


def tables(pieces: Iterator[Rows | Ending]) -> tuple[dict[str, pl.DataFrame], Ending]:
    """Each table that has rows, by name."""
    frames: defaultdict[str, list[pl.DataFrame]] = defaultdict(list)
    for piece in pieces:
        if isinstance(piece, Rows):
            frames[piece.category].append(row_frame(piece))
    assert isinstance(piece, Ending)
    rows: defaultdict[str, list[pl.DataFrame]] = defaultdict(list)
    labels: defaultdict[str, list[pl.DataFrame]] = defaultdict(list)
    for category in sorted(frames):
        table = table_of(category)
        label = pl.col("label") + sum(map(len, labels[table]))
        rows[table].append(pl.concat(frames.pop(category)).with_columns(label))
        labels[table].append(label_frame(category, piece.labels.pop(category), piece.lanes))
    return {name: _table(name, rows.pop(name), labels[name]) for name in labels}, piece


def _table(name: str, parts: list[pl.DataFrame], labels: list[pl.DataFrame]) -> pl.DataFrame:
    rows = pl.concat(parts, rechunk=True)
    rows = rows.hstack(pl.concat(labels, how="diagonal", rechunk=True)[rows.drop_in_place("label")])
    if name == "syncs":
        optional = ("stream", "event_stream", "event_correlation")
        return rows.with_columns(pl.when(~pl.col(n).is_in(_NO_STREAM)).then(n) for n in optional)
    if name != "activities":
        return rows
    element_bytes = pl.col("dtype").replace_strict(
        _ELEMENT_BYTES, default=None, return_dtype=pl.Int64
    )
    elements = pl.max_horizontal("elements_in", "elements_out")
    return rows.with_columns(
        pl.col("bytes").fill_null(elements * element_bytes),
        pl.col("device").fill_null(pl.col("pid")),
        pl.col("stream").fill_null(pl.col("tid")),
    ).drop("elements_in", "elements_out", "dtype", "tid")
