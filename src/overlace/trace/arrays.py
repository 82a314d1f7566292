"""Small tools for tables that are held as parallel numpy arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

NONE = -1  # In a column of row numbers: no row.
LONG_AGO = -(2**61)
NEVER = 2**61

_FEW_GROUPS, _FEW_ROWS = 64, 1000
_SLOTS_PER_ROW = 8  # A table of all possible keys is quicker than a search, up to this size.


@dataclass(frozen=True, slots=True, kw_only=True)
class Columns:
    """A table whose fields are arrays of one length. Nobody writes into them."""

    def __len__(self) -> int:
        return len(getattr(self, next(iter(self.__dataclass_fields__))))

    def take(self, rows: Ints | Flags) -> Self:
        places = np.flatnonzero(rows) if np.asarray(rows).dtype == np.bool_ else rows
        return type(self)(**{n: getattr(self, n)[places] for n in self.__dataclass_fields__})

    def extended(self, other: Self) -> Self:
        return concatenated([self, other])

    def updated(self, rows: Ints | Flags, **values: Any) -> Self:
        """Return a copy in which the named columns have new values in these rows."""
        columns = {name: getattr(self, name).copy() for name in values}
        for name, value in values.items():
            columns[name][rows] = value
        return replace(self, **columns)

    def compacted(self) -> Self:
        """Most traces leave many columns with one value throughout. Keep that value once."""
        columns = {name: getattr(self, name) for name in self.__dataclass_fields__}
        for name, column in columns.items():
            if len(column) > _FEW_ROWS and column[0] == column[-1] and (column == column[0]).all():
                columns[name] = np.broadcast_to(column[0], len(column))
        return type(self)(**columns)


Table = TypeVar("Table", bound=Columns)


def concatenated(tables: Sequence[Table]) -> Table:
    names = tables[0].__dataclass_fields__
    return type(tables[0])(**{n: np.concatenate([getattr(t, n) for t in tables]) for n in names})


def ints(column: pl.Series, missing: int = NONE) -> Ints:
    physical = column.to_physical()
    if physical.dtype.is_integer() and not physical.has_nulls():  # Each polars call costs 0.1 ms.
        return physical.to_numpy().astype(np.int64, copy=False)
    if physical.null_count() == len(physical):
        return constant(len(physical), missing)
    return physical.cast(pl.Int64).fill_null(missing).to_numpy()


def filled(count: int, value: int = NONE) -> Ints:
    return np.full(count, value, dtype=np.int64)


def constant(count: int, value: int = NONE) -> Ints:
    """A read-only column that takes no memory."""
    return np.broadcast_to(np.int64(value), count)


def flags_at(rows: Ints, count: int) -> Flags:
    flags = np.zeros(count, dtype=np.bool_)
    flags[rows[rows != NONE]] = True
    return flags


def one_of(column: Ints, values: Iterable[int]) -> Flags:
    """`np.isin` for a few values, at a fifth of its cost."""
    flags = np.zeros(len(column), dtype=np.bool_)
    for value in values:
        flags |= column == int(value)
    return flags


def at(values: NDArray[Any], rows: Ints, missing: Any = NONE) -> NDArray[Any]:
    """Return `values[rows]`, with `missing` where a row is NONE."""
    if not len(values):
        return np.full(len(rows), missing, dtype=values.dtype)
    return np.where(rows == NONE, missing, values[rows])


def gathered(column: pl.Series, rows: Ints) -> pl.Series:
    """Return `column[rows]`, with null where a row is NONE."""
    places = pl.Series(rows)
    return column.gather(places.set(places == NONE, None) if NONE in rows else places)


def taken(frame: pl.DataFrame, rows: Ints) -> pl.DataFrame:
    """Return `frame[rows]`, without a copy where those are all its rows in their order."""
    is_whole = len(rows) == frame.height and (rows[1:] > rows[:-1]).all()
    return frame if is_whole else frame[rows]


def distinct(frame: pl.DataFrame) -> pl.DataFrame:
    """The distinct rows, in order, of integer columns that seldom change from row to row."""
    changes = np.flatnonzero(starts_group(*(ints(column, LONG_AGO) for column in frame)))
    return frame[changes].unique(maintain_order=True)


def starts_group(*keys: NDArray[Any]) -> Flags:
    """Flag each row in which any key differs from the row before."""
    first = np.zeros(len(keys[0]), dtype=np.bool_)
    first[:1] = True
    for key in keys:
        first[1:] |= key[1:] != key[:-1]
    return first


def previous_in_group(group: Ints) -> Ints:
    return np.where(starts_group(group), NONE, np.arange(len(group)) - 1)


def latest_flagged(flags: Flags) -> Ints:
    """For each row, the last flagged row up to and including it."""
    return np.maximum.accumulate(np.where(flags, np.arange(len(flags)), NONE))


def running_max(values: NDArray[Any], group: Ints) -> NDArray[Any]:
    """The largest value so far in each row's group."""
    first = np.flatnonzero(starts_group(group))
    if len(first) <= _FEW_GROUPS and len(set(group[first].tolist())) == len(first):
        return np.concatenate([np.maximum.accumulate(part) for part in np.split(values, first[1:])])
    frame = pl.DataFrame({"value": values, "group": group})
    return frame.select(pl.col("value").cum_max().over("group")).to_series().to_numpy()


def max_by(group: Ints, values: NDArray[Any], count: int, empty: int = LONG_AGO) -> NDArray[Any]:
    """The largest value in each of `count` groups. Rows in group NONE are left out."""
    result = np.full(count + 1, empty, dtype=values.dtype)
    np.maximum.at(result, group, values)
    return result[:count]


def min_by(group: Ints, values: NDArray[Any], count: int, empty: int = NEVER) -> NDArray[Any]:
    return -max_by(group, -values, count, -empty)


def sum_by(group: Ints, values: NDArray[Any], count: int) -> Ints:
    result = np.zeros(count + 1, dtype=np.int64)
    np.add.at(result, group, values.astype(np.int64, copy=False))
    return result[:count]


def argmax_by(group: Ints, values: NDArray[Any], count: int) -> Ints:
    """The row that holds each group's largest value, or NONE for an empty group."""
    is_largest = values == at(max_by(group, values, count), group, NEVER)
    return max_by(group[is_largest], np.flatnonzero(is_largest), count, NONE)


def numbered(column: pl.Series) -> tuple[Ints, tuple[str, ...]]:
    """Number a column's texts in order of first appearance. Return the numbers and the texts."""
    texts = column.drop_nulls().unique(maintain_order=True)
    return ints(column.cast(pl.Enum(texts))), tuple(texts)


def rows_in(keys: pl.DataFrame, frame: pl.DataFrame) -> Ints:
    """For each row of `frame`, the last row of `keys` that equals it in all the columns of `keys`."""
    if packed := _packed(keys, frame):
        key, wanted = packed
        if (count := key.max(initial=0) + 1) > _SLOTS_PER_ROW * (len(key) + len(wanted)):
            by_key = np.argsort(key, kind="stable")
            rows = by_key[np.searchsorted(key[by_key], wanted, side="right") - 1]
            return np.where((key[rows] == wanted) & (wanted != NONE), rows, NONE)
        row = max_by(key, np.arange(len(key)), count + 1, NONE)  # The last slot stays empty.
        return row[np.minimum(wanted, count)]
    last = keys.with_row_index("key_row").unique(keys.columns, keep="last")
    joined = frame.select(keys.columns).join(last, keys.columns, "left", maintain_order="left")
    return ints(joined["key_row"])


def _packed(keys: pl.DataFrame, frame: pl.DataFrame) -> tuple[Ints, Ints] | None:
    """Each row of both as one number, or NONE if it can match nothing. Only integers fit."""
    numbers, count = (filled(keys.height, 0), filled(frame.height, 0)), 1
    misses = np.zeros(keys.height, np.bool_), np.zeros(frame.height, np.bool_)
    for key in keys:
        if not key.dtype.is_signed_integer():
            return None
        low, high = key.min(), key.max()
        if not (isinstance(low, int) and isinstance(high, int)):
            return filled(0), filled(frame.height)
        stride, count = count, count * (high - low + 1)
        if count > NEVER or low < LONG_AGO:
            return None
        for column, number, miss in zip((key, frame[key.name]), numbers, misses, strict=True):
            values = ints(column, low - 1)
            miss |= (values < low) | (values > high)
            if high > low:
                number += (values - low) * stride
    for number, miss in zip(numbers, misses, strict=True):
        number[miss] = NONE
    return numbers


def nearest(
    rows: pl.DataFrame,
    others: pl.DataFrame,
    by: Sequence[str],
    *,
    after: bool,
    to: str = "start_ns",
) -> pl.DataFrame:
    """Join the row of `others` whose `at_ns` comes next after each row's time, or last before it."""
    return rows.join_asof(
        others.sort("at_ns", maintain_order=True),
        left_on=to,
        right_on="at_ns",
        by=by,
        strategy="forward" if after else "backward",
        check_sortedness=False,
    ).drop("at_ns")


class SortedGroups:
    """Binary search within groups, over rows that are sorted by group and then by value."""

    def __init__(self, group: Ints, value: Ints) -> None:
        self._group = group
        self._low = int(value.min()) - 1 if len(value) else 0
        self._width = int(value.max()) + 2 - self._low if len(value) else 1
        self._keys = self._key(group, value)

    def _key(self, group: Ints | int, value: Ints) -> Ints:
        return group * self._width + np.clip(value - self._low, 0, self._width - 1)

    def last_up_to(self, group: Ints | int, value: Ints) -> Ints:
        rows = np.searchsorted(self._keys, self._key(group, value), side="right") - 1
        return np.where(at(self._group, rows, -2) == group, rows, NONE)

    def first_after(self, group: Ints | int, value: Ints) -> Ints:
        rows = np.searchsorted(self._keys, self._key(group, value), side="right")
        rows[rows == len(self._keys)] = NONE
        return np.where(at(self._group, rows, -2) == group, rows, NONE)
