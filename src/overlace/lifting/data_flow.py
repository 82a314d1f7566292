"""Joins an execution trace to a profile, to give the true dependencies between its activities.

The two are aligned by the names of their outermost operators. Ids would join only the steps that
both files hold, and older profiles have none.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import polars as pl

from overlace.errors import OverlaceError
from overlace.formats.execution_trace import open_execution_trace
from overlace.lifting.tensor_uses import Operator, operators_of
from overlace.notes import Note
from overlace.trace.arrays import NONE, Flags, Ints, at, ints, rows_in
from overlace.trace.frameworks.operator_effects import OPERATOR
from overlace.trace.launches import STREAM, THREAD
from overlace.trace.nesting import Nesting
from overlace.trace.tables import Trace

_SURE_MATCH = 64  # Fewer operators in a row could be alike by chance.
_MOST_PLACES = 100
_MOST_BORDER_PAIRS = 10_000

_Pairs = list[tuple[int, int]]


@dataclass(frozen=True, slots=True, kw_only=True)
class DataFlow:
    """Pairs of rows of a trace's activities: `after` may start only when `before` has ended."""

    before: Ints
    after: Ints
    covered: Flags  # Whose dependencies are all known. The rest must keep their recorded order.
    notes: tuple[str, ...]


def data_flow(trace: Trace, path: Path) -> DataFlow:
    """`trace` is one rank's profile, and `path` the execution trace of the same process."""
    file = open_execution_trace(path)
    ranges = trace.ranges.filter(pl.col("name").str.contains(OPERATOR), kind="operator")
    if ranges.is_empty():
        raise OverlaceError(
            f"{trace.source} has no PyTorch operators to join {path.name} to. Record it with "
            "torch.profiler, with both the CPU and the CUDA activity."
        )
    if file.process is not None:
        recorded_in = ranges["process"][0]
        if (ranges := ranges.filter(process=file.process)).is_empty():
            raise OverlaceError(
                f"{path} is of process {file.process}, and {trace.source} of process "
                f"{recorded_in}. Give the execution trace of the same run and rank."
            )
    operators = operators_of(file.nodes())
    kinds, launched = _profiled(trace, ranges)
    # Only the kinds that launch are aligned: the observer also sees the data loader's threads.
    wanted = dict.fromkeys(kinds[k] for k in launched)
    letter = {kind: chr(k) for k, kind in enumerate(wanted)}
    profiled = [k for k, kind in enumerate(kinds) if kind in letter]
    observed = [k for k, o in enumerate(operators) if (o.name, o.has_inner) in letter]
    stretches = _alike(
        "".join(letter[kinds[k]] for k in profiled),
        "".join(letter[operators[k].name, operators[k].has_inner] for k in observed),
    )
    if launched and not stretches:
        raise OverlaceError(
            f"The operators in {path} are not those in {trace.source}. Record both in one run, "
            "with at least one whole step in each."
        )
    joined = [
        [{observed[b + k]: launched.get(profiled[a + k], []) for k in range(count)} for b in places]
        for a, places, count in stretches
    ]
    return _flow(trace.activities, operators, joined, path.name)


def _profiled(
    trace: Trace, ranges: pl.DataFrame
) -> tuple[list[tuple[str, bool]], dict[int, list[int]]]:
    """Each outermost operator's name and whether it calls others, and the activities of each."""
    ranges = ranges.sort("start_ns", "end_ns", descending=[False, True], maintain_order=True)
    threads = ranges.select(THREAD).unique()
    thread, start, end = rows_in(threads, ranges), ints(ranges["start_ns"]), ints(ranges["end_ns"])
    reach = pl.col("end_ns").cum_max().shift().over(THREAD)
    is_outer = ranges.select((pl.col("end_ns") > reach).fill_null(True)).to_series().to_numpy()
    outer = np.flatnonzero(is_outer)
    nesting = Nesting(thread[outer], start[outer], end[outer])
    has_inner = np.zeros(len(outer) + 1, dtype=np.bool_)
    has_inner[nesting.innermost(thread[~is_outer], start[~is_outer])] = True
    key = ("process", "correlation")
    calls = trace.calls.drop_nulls("correlation").unique(key, keep="first", maintain_order=True)
    call = rows_in(calls.select(key), trace.activities)
    issue_ns = at(ints(calls["start_ns"]), call)
    owner = nesting.innermost(at(rows_in(threads, calls), call), issue_ns)
    launched = defaultdict(list)
    for row in np.lexsort((ints(trace.activities["start_ns"]), issue_ns)).tolist():
        if call[row] != NONE and owner[row] != NONE:
            launched[int(owner[row])].append(row)
    return list(zip(ranges["name"].gather(outer), has_inner[:-1].tolist(), strict=True)), launched


def _alike(profiled: str, observed: str) -> list[tuple[int, list[int], int]]:
    """The long stretches that both have: where each begins in the two, and its length."""
    half = (min(len(profiled), len(observed)) + 1) // 2
    if not (least := min(_SURE_MATCH, half)):
        return []
    beginnings = {observed[k : k + least] for k in range(len(observed) - least + 1)}
    stretches, start = [], 0
    is_matched = np.zeros(len(observed), dtype=np.bool_)
    while start < len(profiled):
        if profiled[start : start + least] not in beginnings:
            start += 1
            continue
        rest = profiled[start : start + len(observed)]
        count = bisect_left(range(len(rest) + 1), True, key=lambda n: rest[:n] not in observed) - 1
        places = [observed.find(rest[:count])]
        while len(places) < _MOST_PLACES and (k := observed.find(rest[:count], places[-1] + 1)) > 0:
            places.append(k)
        stretches.append((start, places, count))
        is_matched[places[0] : places[0] + count] = True
        start += count
    is_same_program = is_matched.sum() >= half or 2 * sum(s[2] for s in stretches) > len(profiled)
    return stretches if is_same_program else []


def _flow(
    activities: pl.DataFrame,
    operators: list[Operator],
    stretches: list[list[dict[int, list[int]]]],
    file_name: str,
) -> DataFlow:
    """A stretch gives activities by their operator's position, for each place at which it fits.

    Any of those places may be the right one, so it gets the dependencies of all.
    """
    stream = rows_in(activities.select(STREAM).unique(), activities)
    covered = np.zeros(activities.height, dtype=np.bool_)
    pairs: _Pairs = []
    borders: _Pairs = []
    ends: dict[int, list[int]] = {}  # By stream, what nothing on it waits for yet.
    for places in stretches:
        for fits in zip(*(place.items() for place in places), strict=True):
            rows, fitting = fits[0][1], (operators[k] for k, _ in fits)
            is_known = all(o.is_known and (o.reads or o.writes) for o in fitting)
            covered[rows] = is_known and len({stream[row] for row in rows}) == 1
        within = sorted({pair for place in places for pair in _pairs(operators, place)})
        pairs += within
        # Nothing is known between stretches, so each stream finishes one before the next.
        along = [(a, b) for a, b in within if stream[a] == stream[b]]
        awaited, waiting = {a for a, _ in along}, {b for _, b in along}
        on_stream = defaultdict(list)
        for rows in places[0].values():
            for row in rows:
                on_stream[stream[row]].append(row)
        for lane, rows in on_stream.items():
            borders += _all_before(ends.get(lane, []), [r for r in rows if r not in waiting])
            ends[lane] = [row for row in rows if row not in awaited]
    before, after = np.array(pairs + borders, dtype=np.int64).reshape(-1, 2).T
    # An unknown operator's dependencies are guesses. Drop those that the recording refutes.
    is_held = ints(activities["end_ns"])[before] <= ints(activities["start_ns"])[after]
    keep = is_held | (stream[before] == stream[after]) | (covered[before] & covered[after])
    note = Note(
        "dependencies_covered",
        "{file} gives the dependencies of {count:,} of {total:,} GPU operations ({share:.0%}). The "
        "others keep their recorded order: they are collectives, custom kernels, or outside it.",
        file=file_name,
        count=int(covered.sum()),
        total=len(covered),
        share=100 * int(covered.sum()) // max(len(covered), 1) / 100,
    )
    notes = () if covered.all() else (note,)
    return DataFlow(before=before[keep], after=after[keep], covered=covered, notes=notes)


def _pairs(operators: list[Operator], launched: dict[int, list[int]]) -> Iterator[tuple[int, int]]:
    """An operator that launches nothing, such as one on the CPU, passes its dependencies on."""
    last: dict[int, set[int]] = {}
    for k in range(min(launched), max(launched) + 1):
        last[k] = {row for needed in operators[k].after for row in last.get(needed, ())}
        if rows := launched.get(k):
            yield from ((row, rows[0]) for row in last[k])
            yield from pairwise(rows)
            last[k] = {rows[-1]}


def _all_before(earlier: list[int], later: list[int]) -> _Pairs:
    if len(earlier) * len(later) <= _MOST_BORDER_PAIRS:
        return list(product(earlier, later))
    return [*product(earlier, later[:1]), *product(later[:1], later[1:])]
