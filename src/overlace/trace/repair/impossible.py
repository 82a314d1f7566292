"""Leaves out device activities whose times cannot be true, as after a profiler's bad timestamp."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import polars as pl

from overlace.trace.arrays import (
    NEVER,
    NONE,
    Columns,
    Flags,
    Ints,
    at,
    filled,
    flags_at,
    ints,
    min_by,
    numbered,
    starts_group,
)
from overlace.trace.frameworks.apis import CUDA
from overlace.trace.frameworks.call_kinds import CallKind
from overlace.trace.frameworks.names import kernel_label
from overlace.trace.launches import STREAM, Linked
from overlace.trace.tables import Kind
from overlace.units import MS, SECOND, US, format_ns

_SLACK_NS = 1 * MS  # Drift between the clocks is less than this from one event to the next.
_ODD_DURATION = 10  # Times that of the same kernel's median launch.
_LONG_OVERRUN_NS = 100 * MS
_LEAST_TIMED_NS = 5 * US  # A kernel that otherwise takes this long does not round to no time.
# If more of the work than this is out of order, blame the streams or clocks, and keep it.
_MOST_DISORDERED = 0.05


@dataclass(frozen=True, slots=True, kw_only=True)
class _Work(Columns):
    """The activities that have a launch, by stream and then in launch order."""

    row: Ints
    process: Ints  # Counted from 0.
    device: Ints
    stream: Ints
    name: Ints
    is_kernel: Flags
    is_ordered: Flags
    launch_ns: Ints
    launched_ns: Ints
    start_ns: Ints
    end_ns: Ints
    overrun_ns: Ints  # Past the end of the first synchronisation after its launch. 0 without one.
    syncs_device: Flags

    @property
    def duration_ns(self) -> Ints:
        return self.end_ns - self.start_ns

    @property
    def opens_stream(self) -> Flags:
        return starts_group(self.process, self.device, self.stream)


def without_impossible(linked: Linked) -> tuple[Linked, pl.DataFrame]:
    """Also returns the launch `call` and the `fault` of each dropped activity, the longest first."""
    work = _launched_work(linked)
    is_odd, is_untimed = _unusual_durations(work)
    is_early = _starts_early(work)
    is_overtaken = _is_overtaken(work, is_early, is_odd)
    is_long = is_odd | (work.overrun_ns > _LONG_OVERRUN_NS)
    is_certain = is_untimed | _outlasts_its_synchronisation(work, is_odd) | (is_overtaken & is_long)
    is_disordered = (is_early | is_overtaken) & ~is_certain
    are_few = is_disordered.sum() <= max(_MOST_DISORDERED * len(work), 1)
    rows = np.flatnonzero(is_certain | (is_disordered & are_few))
    if not len(rows):
        return linked, pl.DataFrame(schema={"call": pl.Int64, "fault": pl.String})
    rows = rows[np.lexsort((work.row[rows], -work.duration_ns[rows]))]
    dropped, activities = work.take(rows), linked.trace.activities
    names, durations_ns = activities["name"][dropped.row], dropped.duration_ns.tolist()
    faults = map(_described, names, durations_ns, is_early[rows], dropped.overrun_ns > 0)
    is_kept = ~flags_at(dropped.row, activities.height)
    trace = replace(linked.trace, activities=activities.filter(is_kept))
    return (
        Linked(trace=trace, launch=linked.launch[is_kept]),
        pl.DataFrame({"call": linked.launch[dropped.row], "fault": list(faults)}),
    )


def _launched_work(linked: Linked) -> _Work:
    activities, calls = linked.trace.activities, linked.trace.calls
    rows = np.flatnonzero(linked.launch != NONE)
    process, device, stream = (ints(activities[name]) for name in STREAM)
    launched_ns = ints(calls["end_ns"])[linked.launch[rows]]
    order = np.lexsort((launched_ns, stream[rows], device[rows], process[rows]))
    rows, launched_ns = rows[order], launched_ns[order]
    call, kind, end_ns = linked.launch[rows], ints(calls["kind"]), ints(activities["end_ns"])[rows]
    sync = _next_synchronisations(calls, process[rows], launched_ns)
    is_cuda = calls["name"].str.starts_with(CUDA.call_pattern).to_numpy()
    return _Work(
        row=rows,
        process=np.cumsum(starts_group(process[rows])) - 1,
        device=device[rows],
        stream=stream[rows],
        name=numbered(activities["name"])[0][rows],
        is_kernel=ints(activities["kind"])[rows] == Kind.KERNEL,
        # CUDA runs a stream in order. A graph's nodes, and HIP's and OpenCL's queues, may not be.
        is_ordered=(is_cuda & (kind != CallKind.GRAPH_LAUNCH))[call],
        launch_ns=ints(calls["start_ns"])[call],
        launched_ns=launched_ns,
        start_ns=ints(activities["start_ns"])[rows],
        end_ns=end_ns,
        overrun_ns=np.where(sync == NONE, 0, end_ns - ints(calls["end_ns"])[sync]),
        syncs_device=at(kind, sync) == CallKind.SYNC_DEVICE,
    )


def _next_synchronisations(calls: pl.DataFrame, process: Ints, time_ns: Ints) -> Ints:
    """For each moment in a process, the first synchronisation of a stream or device from then on."""
    kind, start_ns, owner = (ints(calls[name]) for name in ("kind", "start_ns", "process"))
    syncs = np.flatnonzero((kind == CallKind.SYNC_STREAM) | (kind == CallKind.SYNC_DEVICE))
    syncs, found = syncs[np.argsort(start_ns[syncs], kind="stable")], filled(len(process))
    for part in _of_each(process):
        own = syncs[owner[syncs] == process[part.start]]
        found[part] = np.append(own, NONE)[np.searchsorted(start_ns[own], time_ns[part])]
    return found


def _of_each(process: Ints) -> list[slice]:
    edges = [*np.flatnonzero(starts_group(process)), len(process)]
    return [slice(*pair) for pair in pairwise(edges)]


def _unusual_durations(work: _Work) -> tuple[Flags, Flags]:
    """Flag the work that takes far longer than its other launches, and kernels that take no time."""
    duration_ns, name, count = work.duration_ns, work.name, work.name.max(initial=0) + 1
    frame = pl.DataFrame({"name": name, "ns": duration_ns})
    usual_ns = ints(frame.select(pl.col("ns").quantile(0.5, "lower").over("name"))["ns"])
    least_ns = min_by(np.where(duration_ns > 0, name, NONE), duration_ns, count)[name]
    is_untimed = work.is_kernel & (duration_ns == 0) & (least_ns > _LEAST_TIMED_NS)
    return duration_ns > _ODD_DURATION * usual_ns, is_untimed & (least_ns != NEVER)


def _starts_early(work: _Work) -> Flags:
    delay_ns = work.start_ns - work.launch_ns
    is_early = ~work.opens_stream & (work.start_ns < np.roll(work.start_ns, 1) - _SLACK_NS)
    for part in _of_each(work.process):
        is_early[part] |= delay_ns[part] < min(float(np.median(delay_ns[part])), 0) - SECOND
    return is_early & (delay_ns < -_SLACK_NS)


def _is_overtaken(work: _Work, is_early: Flags, is_odd: Flags) -> Flags:
    """Whether the next launch on the same stream finished long before this one did."""
    next_launch_ns = np.roll(work.launch_ns, -1)
    return (
        (work.end_ns > np.roll(work.end_ns, -1) + _SLACK_NS)
        & (work.launched_ns <= next_launch_ns)
        & (work.launch_ns < next_launch_ns)
        & ~np.roll(is_early | work.opens_stream, -1)
        & (is_odd | (work.is_ordered & np.roll(work.is_ordered, -1)))
    )


def _outlasts_its_synchronisation(work: _Work, is_odd: Flags) -> Flags:
    def has_one(values: Ints) -> Flags:
        is_same = [np.ptp(values[part]) == 0 for part in _of_each(work.process)]
        return np.array(is_same, np.bool_)[work.process]

    overrun_ns, duration_ns = work.overrun_ns, work.duration_ns
    is_awaited = work.syncs_device & (is_odd | (overrun_ns > _LONG_OVERRUN_NS))
    # A stream synchronisation may be for an empty stream, so it needs more evidence.
    is_awaited |= has_one(work.stream) & is_odd
    is_mostly_after = (overrun_ns > _SLACK_NS) & (2 * overrun_ns > duration_ns)
    began_before = overrun_ns < duration_ns
    return has_one(work.device) & is_awaited & is_mostly_after & began_before


def _described(name: str, duration_ns: int, is_early: bool, outlasts_sync: bool) -> str:
    if not duration_ns:
        return f"{kernel_label(name)} takes no time"
    if is_early:
        return f"{kernel_label(name)} starts before its own launch"
    outlasted = "its own synchronisation" if outlasts_sync else "later work on its stream"
    return f"{kernel_label(name)}, recorded as {format_ns(duration_ns)} long, outlasts {outlasted}"
