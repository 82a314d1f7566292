"""Finds the innermost of nested ranges around a moment."""

import numpy as np

from overlace.trace.arrays import (
    NONE,
    Flags,
    Ints,
    SortedGroups,
    argmax_by,
    at,
    filled,
    previous_in_group,
    running_max,
)

_RANGES_PER_MOMENT = 8


class Nesting:
    """Ranges on several threads. Results are row numbers in the arrays given."""

    def __init__(self, thread: Ints, start: Ints, end: Ints) -> None:
        self._rows = np.lexsort((-end, start, thread))
        thread, end = thread[self._rows], end[self._rows]
        self._end = np.append(end, np.iinfo(np.int64).max)  # A climb stops at NONE.
        self._search = SortedGroups(thread, start[self._rows])
        is_outermost = end > np.roll(running_max(end, thread), 1)
        self._parent = np.where(is_outermost, NONE, previous_in_group(thread))
        self._climb(self._parent, end)

    def _climb(self, candidate: Ints, reach: Ints) -> None:
        """Move each candidate outward, in place, until it lasts up to `reach`."""
        todo = np.flatnonzero(self._end[candidate] < reach)
        while len(todo):
            candidate[todo] = outer = self._parent[candidate[todo]]
            todo = todo[self._end[outer] < reach[todo]]

    def innermost(self, thread: Ints, time: Ints) -> Ints:
        candidate = self._search.last_up_to(thread, time)
        self._climb(candidate, time + 1)
        return at(self._rows, candidate)

    def parents(self) -> Ints:
        parent = np.empty_like(self._rows)
        parent[self._rows] = at(self._rows, self._parent)
        return parent


def enclosing(
    thread_process: Ints, ranges: tuple[Ints, Ints, Ints], among: Flags, thread: Ints, time: Ints
) -> Ints:
    """Return the innermost of the flagged (thread, start, end) ranges around each moment.

    A helper thread, such as PyTorch's autograd thread, works inside whatever range is open on the
    thread that holds most of the process's ranges.
    """
    rows = np.flatnonzero(among)
    if not (len(rows) and len(thread)):
        return filled(len(thread))
    range_thread, start, end = ranges
    process = np.unique(thread_process, return_inverse=True)[1]
    range_counts = np.bincount(range_thread[rows], minlength=len(process))
    main_thread = argmax_by(process, range_counts, len(process))[process]
    if _RANGES_PER_MOMENT * len(time) < len(rows):  # Most ranges hold none of them.
        moments = np.sort(time)
        rows = rows[np.searchsorted(moments, start[rows]) < np.searchsorted(moments, end[rows])]
    nesting = Nesting(range_thread[rows], start[rows], end[rows])
    inner = nesting.innermost(thread, time)
    outside = inner == NONE
    inner[outside] = nesting.innermost(at(main_thread, thread[outside]), time[outside])
    return at(rows, inner)
