"""Sets of time intervals."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from overlace.trace.arrays import LONG_AGO, NEVER, Flags, Ints, at
from overlace.trace.pairing import pairs_in_ranges


@dataclass(frozen=True)
class Intervals:
    """Half-open intervals that are sorted and disjoint. Build them with `union`."""

    starts: Ints
    ends: Ints

    @classmethod
    def union(cls, starts: Ints, ends: Ints) -> "Intervals":
        if not (has_length := ends > starts).all():
            starts, ends = starts[has_length], ends[has_length]
        if (starts[1:] > ends[:-1]).all():
            return cls(starts, ends)
        order = np.argsort(starts, kind="stable")
        starts, reach = starts[order], np.maximum.accumulate(ends[order])
        is_edge = np.ones(len(starts) + 1, dtype=np.bool_)
        is_edge[1:-1] = starts[1:] > reach[:-1]
        return cls(starts[is_edge[:-1]], reach[is_edge[1:]])

    @classmethod
    def one(cls, start: int, end: int) -> "Intervals":
        return cls.union(np.array([start]), np.array([end]))

    def __len__(self) -> int:
        return len(self.starts)

    def __or__(self, other: "Intervals") -> "Intervals":
        return Intervals.union(
            np.append(self.starts, other.starts), np.append(self.ends, other.ends)
        )

    def __invert__(self) -> "Intervals":
        return Intervals.union(np.append(LONG_AGO, self.ends), np.append(self.starts, NEVER))

    def __and__(self, other: "Intervals") -> "Intervals":
        few, many = sorted((self, other), key=len)
        one, another = pairs_in_ranges(
            np.searchsorted(many.ends, few.starts, side="right"),
            np.searchsorted(many.starts, few.ends),
        )
        return Intervals.union(
            np.maximum(few.starts[one], many.starts[another]),
            np.minimum(few.ends[one], many.ends[another]),
        )

    def __sub__(self, other: "Intervals") -> "Intervals":
        return self & ~other

    @property
    def total(self) -> int:
        return int((self.ends - self.starts).sum())

    @cached_property
    def _total_before(self) -> Ints:
        lengths = self.ends - self.starts
        return np.cumsum(lengths) - lengths

    def covered_before(self, times: Ints) -> Ints:
        """How much of the set lies before each time."""
        if not len(self):
            return np.zeros_like(times)
        row = np.maximum(np.searchsorted(self.starts, times, side="right") - 1, 0)
        inside = np.clip(times, self.starts[row], self.ends[row]) - self.starts[row]
        return self._total_before[row] + inside

    def overlap(self, starts: Ints, ends: Ints) -> Ints:
        """How much of the set lies inside each given interval."""
        return np.maximum(self.covered_before(ends) - self.covered_before(starts), 0)

    def contains(self, times: Ints) -> Flags:
        row = np.searchsorted(self.starts, times, side="right") - 1
        return times < at(self.ends, row, LONG_AGO)
