"""Finds where one host thread waits for another, as for PyTorch's autograd thread."""

import numpy as np
import polars as pl

from overlace.trace.arrays import (
    LONG_AGO,
    NONE,
    Ints,
    SortedGroups,
    at,
    ints,
    min_by,
    rows_in,
    starts_group,
    taken,
)
from overlace.trace.frameworks.call_kinds import CallKind
from overlace.units import US

_SILENCE_NS = 200 * US


def with_handoffs(
    calls: pl.DataFrame, ranges: pl.DataFrame, steps: pl.DataFrame, threads: pl.DataFrame
) -> pl.DataFrame:
    """Keep these threads' calls, and add each thread's beginning, signals and hand-offs.

    The result is sorted by thread (`lane`), and has each call's `order` of issue and `after`.
    """
    lane = rows_in(threads, calls)
    calls = taken(calls.with_columns(lane=lane), np.flatnonzero(lane != NONE))
    process = ints(threads["process"].rank("dense")) - 1
    mark_thread, mark_ns = _marks(calls, (ranges, steps), threads)
    begin_ns = min_by(process[mark_thread], mark_ns, len(threads))[process] - 1
    every_thread = np.arange(len(threads))
    begins = _pseudo_calls(CallKind.THREAD_BEGIN, every_thread, begin_ns, begin_ns)
    parts = [begins]
    if len(np.unique(process)) < len(process):
        mark_thread, mark_ns = np.r_[every_thread, mark_thread], np.r_[begin_ns, mark_ns]
        parts += _handoffs(calls, process, mark_thread, mark_ns)
    added = pl.concat(parts, how="diagonal")
    added = added.with_columns(threads[ints(added["lane"])])

    calls = pl.concat([added, calls], how="diagonal")
    lane, start_ns, end_ns = (ints(calls[name]) for name in ("lane", "start_ns", "end_ns"))
    is_handoff = ints(calls["kind"]) == CallKind.HANDOFF
    rows = np.lexsort((end_ns, is_handoff, start_ns, lane))
    by_issue = np.lexsort((is_handoff[rows], np.where(is_handoff, end_ns, start_ns)[rows]))
    calls, is_handoff = taken(calls, rows), is_handoff[rows]
    order = np.empty_like(by_issue)
    order[by_issue] = np.arange(len(order))
    if "pair" not in calls.columns:
        return calls.with_columns(order=order, after=pl.lit(NONE))
    signals = calls.select(pl.when(pl.lit(~is_handoff)).then("pair"))
    after = rows_in(signals, calls.select(pl.when(pl.lit(is_handoff)).then("pair")))
    return calls.with_columns(order=order, after=after)


def _marks(
    calls: pl.DataFrame, range_tables: tuple[pl.DataFrame, ...], threads: pl.DataFrame
) -> tuple[Ints, Ints]:
    """The moments at which each thread is seen to be running."""
    lanes = [ints(calls["lane"]), *(rows_in(threads, table) for table in range_tables)]
    tables = (calls, *range_tables)
    thread = np.concatenate([np.tile(lane, 2) for lane in lanes])
    time_ns = np.concatenate([ints(t[edge]) for t in tables for edge in ("start_ns", "end_ns")])
    is_known = thread != NONE
    return (thread, time_ns) if is_known.all() else (thread[is_known], time_ns[is_known])


def _handoffs(
    calls: pl.DataFrame, process: Ints, mark_thread: Ints, mark_ns: Ints
) -> list[pl.DataFrame]:
    """A thread with no events while another makes calls waits for that thread's last event."""
    call_thread, start_ns, end_ns = (ints(calls[c]) for c in ("lane", "start_ns", "end_ns"))
    width = int(mark_ns.max()) + 2
    keys = np.sort(mark_thread * width + mark_ns + 1)
    mark_thread = keys // width
    mark_ns = keys - mark_thread * width - 1
    call_search = SortedGroups(call_thread, start_ns)

    is_silence = ~starts_group(mark_thread) & (mark_ns - np.roll(mark_ns, 1) > _SILENCE_NS)
    rows = np.flatnonzero(is_silence)
    thread, from_ns, until_ns = mark_thread[rows], mark_ns[rows - 1], mark_ns[rows]
    is_in_a_call = at(end_ns, call_search.last_up_to(thread, from_ns), LONG_AGO) > from_ns

    by_end = np.lexsort((end_ns, process[call_thread]))
    ended = SortedGroups(process[call_thread][by_end], end_ns[by_end])
    last_call = at(by_end, ended.last_up_to(process[thread], until_ns - 1))
    is_handoff = ~is_in_a_call & (at(end_ns, last_call, LONG_AGO) > from_ns)
    thread, from_ns, until_ns = thread[is_handoff], from_ns[is_handoff], until_ns[is_handoff]
    source = call_thread[last_call[is_handoff]]

    signal_ns = mark_ns[SortedGroups(mark_thread, mark_ns).last_up_to(source, until_ns - 1)]
    around = call_search.last_up_to(source, signal_ns)
    signal_ns = np.where(end_ns[around] > signal_ns, start_ns[around], signal_ns)
    pair = pl.Series("pair", np.arange(len(thread)))
    return [
        _pseudo_calls(CallKind.SIGNAL, source, signal_ns, signal_ns).with_columns(pair),
        _pseudo_calls(CallKind.HANDOFF, thread, from_ns, signal_ns).with_columns(pair),
    ]


def _pseudo_calls(kind: CallKind, thread: Ints, start_ns: Ints, end_ns: Ints) -> pl.DataFrame:
    frame = pl.DataFrame({"lane": thread, "start_ns": start_ns, "end_ns": end_ns})
    return frame.with_columns(kind=pl.lit(int(kind), dtype=pl.Int64))
