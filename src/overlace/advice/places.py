"""Finds the place in the user's code that a piece of advice is about."""

from collections import Counter

import numpy as np
import polars as pl

from overlace.changes.base import Explanation
from overlace.program.edits import host_work
from overlace.program.model import Program
from overlace.program.places import call_places
from overlace.program.tables import RangeKind
from overlace.trace.arrays import Flags, Ints
from overlace.trace.frameworks.host_ranges import short_range_name
from overlace.trace.frameworks.kernel_labels import readable_label
from overlace.trace.frameworks.names import PROFILER_STEP, is_user_frame
from overlace.trace.frameworks.source_lines import kernel_line

_COVERED = 0.85  # Of the calls or ranges that the advice is about.
_MOST_NAMED = 2
_FEW_KERNELS = 4
_MOST_SAMPLED = 20_000  # Calls. More would name the same places.
_LONGEST_NAME = 48


def place_of(program: Program, explanation: Explanation) -> str | None:
    """Source lines if the trace has them, or else ranges, operators, or the calls and their work."""
    if explanation.ranges is not None and len(explanation.ranges):
        rows = explanation.ranges
        name = short_range_name(program.range_families[program.ranges.name[rows[0]]])
        around = _holder(program, _ranges_held(program, rows), len(rows))
        return around or (name if is_user_frame(name) else f'the range "{name}"')
    calls, ops = explanation.calls, explanation.ops
    if calls is None and ops is not None:
        calls = host_work.launching_calls(program, ops)
    if calls is not None and calls.any() and program.has_host_calls:
        return _place_of_calls(program, calls)
    if ops is None and calls is not None:
        ops = np.isin(program.ops.call, np.flatnonzero(calls))
    if ops is None or not ops.any():
        return None
    labels = pl.Series([kernel_line(name) or readable_label(name) for name in program.op_names])
    return _listed(labels.gather(program.ops.name[ops]))


def _place_of_calls(program: Program, concerned: Flags) -> str:
    rows = np.flatnonzero(concerned)
    if len(rows) > _MOST_SAMPLED:
        rows = np.sort(np.random.default_rng(0).choice(rows, _MOST_SAMPLED, replace=False))
    places = call_places(program, rows)
    commonest = places["line"].drop_nulls().value_counts(sort=True)["count"][:_MOST_NAMED]
    if commonest.sum() >= _COVERED * len(rows):
        return _listed(places["line"])
    launches = host_work.launching_calls(program, program.ops.is_kernel)
    in_focus = launches & program.in_focus(program.calls.step)
    is_everywhere = (in_focus & concerned).sum() >= _COVERED * max(in_focus.sum(), 1)
    holder, of_all = (
        _holder(program, _calls_held(program, calls), int(calls.sum()))
        for calls in (concerned, in_focus)
    )
    # What holds the whole step does not help to find a few of its calls.
    if holder and (is_everywhere or holder != of_all):
        return holder
    if is_everywhere and places["kernel"].n_unique() > _FEW_KERNELS:
        return f"all over the {program.scope.noun}"
    for column in ("line", "operator"):
        if 2 * places[column].count() > len(rows):
            return _listed(places[column])
    if is_everywhere or 2 * launches[rows].sum() > len(rows):
        launched = places.filter(launches[rows])
        if launched["line"].count():
            return _longest(launched, "line")
        return f"the launches of {_longest(launched, 'kernel')}"
    kernels = _longest(places, "kernel")
    return f"the {_listed(places['call'])} calls{f' after {kernels}' if kernels else ''}"


def _longest(places: pl.DataFrame, column: str) -> str:
    times = places.group_by(column).agg(pl.sum("kernel_ns"))
    return _listed(times.sort("kernel_ns", column, descending=[True, False])[column])


def _listed(names: pl.Series) -> str:
    """The commonest names. Of equally common ones, the first."""
    common = [name for name, _ in Counter(names.drop_nulls()).most_common()]
    shown = [n if len(n) <= 2 * _LONGEST_NAME else f"{n[:_LONGEST_NAME]}…" for n in common]
    if len(shown) <= _MOST_NAMED:
        return " and ".join(shown)
    return f"{', '.join(shown[:_MOST_NAMED])} and {len(shown) - _MOST_NAMED:,} more"


def _holder(program: Program, held: Ints, total: int) -> str | None:
    """The shortest of the user's Python frames, or else annotations, that holds most of the total."""
    ranges = program.ranges
    work_ns, families = ranges.end_work_ns - ranges.begin_work_ns, program.range_families
    for kind in (RangeKind.PYTHON, RangeKind.ANNOTATION):
        rows = (ranges.kind == kind) & (held > 0)
        counts = np.bincount(ranges.name[rows], weights=held[rows])
        sizes_ns = np.bincount(ranges.name[rows], weights=work_ns[rows])
        count_of, size_ns_of = Counter[str](), Counter[str]()
        for number in np.flatnonzero(counts):
            if name := _place_name(kind, families[number]):
                count_of[name] += counts[number]
                size_ns_of[name] += sizes_ns[number]
        if holding := [name for name, count in count_of.items() if count >= _COVERED * total]:
            return min(holding, key=size_ns_of.__getitem__)
    return None


def _place_name(kind: RangeKind, name: str) -> str | None:
    if kind == RangeKind.PYTHON:
        return name if is_user_frame(name) else None
    return None if name == PROFILER_STEP else f'the range "{name}"'


def _calls_held(program: Program, concerned: Flags) -> Ints:
    """Counted by order of issue, so that a range holds the calls that a helper thread makes for it."""
    calls, ranges = program.calls, program.ranges
    process = np.unique(program.threads.process, return_inverse=True)[1][calls.thread]
    order = process * (calls.order.max() + 1) + calls.order
    issued_by = np.searchsorted(np.sort(order[concerned]), order, "right")
    held: Ints = issued_by[ranges.end_call] - issued_by[ranges.begin_call]
    return held


def _ranges_held(program: Program, concerned: Ints) -> Ints:
    ranges = program.ranges
    first = np.searchsorted(np.sort(ranges.begin_work_ns[concerned]), ranges.begin_work_ns)
    end = np.searchsorted(np.sort(ranges.end_work_ns[concerned]), ranges.end_work_ns, "right")
    held = np.maximum(end - first, 0)
    # The advice already names the annotation, so look for the Python frame around it.
    held[ranges.kind == RangeKind.ANNOTATION] = 0
    return held
