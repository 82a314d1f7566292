"""Which operation a stream waited for, where a trace does not say which event was awaited."""

from dataclasses import dataclass, replace

import numpy as np

from overlace.program.model import Program
from overlace.program.tables import Edges, Origin
from overlace.program.timeline import Timeline
from overlace.trace.arrays import NONE, Ints, SortedGroups, argmax_by, at, running_max
from overlace.trace.frameworks.call_kinds import CallKind
from overlace.trace.pairing import equal_pair_count, equal_pairs, pairs_in_ranges
from overlace.units import US

JUST_BEFORE_NS = 30 * US  # An operation that waited for another starts this soon after it.
_MOST_STREAMS = 32


@dataclass(frozen=True, slots=True, kw_only=True)
class Producers:
    """The operations of a timeline, sorted by stream."""

    stream: Ints
    process: Ints
    order: Ints
    end_ns: Ints

    def of(self, after: Ints, by_order: Ints, by_ns: Ints) -> tuple[Ints, Ints]:
        """Pair rows of `after` with each other stream's last operation by that order and time."""
        row, stream = self._streams(self.process[after], by_order, by_ns)
        launched, ended = (
            SortedGroups(self.stream, running_max(values, self.stream)).last_up_to(stream, by[row])
            for values, by in ((self.order, by_order), (self.end_ns, by_ns))
        )
        op = np.minimum(launched, ended)
        fits = (op != NONE) & (stream != self.stream[after[row]])
        return row[fits], op[fits]

    def _streams(self, process: Ints, by_order: Ints, by_ns: Ints) -> tuple[Ints, Ints]:
        """All of the process's streams, or if there are many, those that were active last."""
        streams, first = np.unique(self.stream, return_index=True)
        if equal_pair_count(process, self.process[first]) <= _MOST_STREAMS * len(process):
            row, place = equal_pairs(process, self.process[first])
            return row, streams[place]
        processes, owner = np.unique(self.process, return_inverse=True)
        asking, count, keys = np.searchsorted(processes, process), streams[-1] + 1, []
        for values, by in ((self.order, by_order), (self.end_ns, by_ns)):
            ranked = np.lexsort((values, owner))
            end = SortedGroups(owner[ranked], values[ranked]).last_up_to(asking, by) + 1
            earliest = np.searchsorted(owner[ranked], asking)
            row, place = pairs_in_ranges(np.maximum(end - _MOST_STREAMS // 2, earliest), end)
            keys.append(row * count + self.stream[ranked[place]])
        pairs = np.unique(np.concatenate(keys))
        return pairs // count, pairs % count


def last_event_record(kind: Ints, process: Ints, order: Ints, calls: Ints) -> Ints:
    """The order of the process's last event record before each of these calls, or else its own."""
    owner = np.unique(process, return_inverse=True)[1]
    records = np.flatnonzero(kind == CallKind.EVENT_RECORD)
    records = records[np.lexsort((order[records], owner[records]))]
    last = SortedGroups(owner[records], order[records]).last_up_to(owner[calls], order[calls])
    return np.where(last == NONE, order[calls], at(order[records], last))


def with_other_producers(baseline: Timeline) -> list[Program]:
    """Programs with other inferred waits that would give the same timeline.

    One has every wait that the times allow, and one the fewest that explain the late starts.
    """
    program = baseline.program
    ops, calls, edges = program.ops, program.calls, program.edges
    inferred = edges.take(edges.is_inferred)
    waiting = np.unique(inferred.after[ops.call[inferred.after] != NONE])
    if not len(waiting):
        return []
    order = calls.dense_order
    ready_ns = baseline.op_ready_ns - ops.stall_ns - program.latencies.cross_stream_ns
    row, op = Producers(
        stream=ops.stream,
        process=program.op_process,
        order=at(order, ops.call),
        end_ns=baseline.op_end_ns,
    ).of(
        waiting,
        last_event_record(calls.kind, program.call_process, order, ops.call[waiting]),
        ready_ns[waiting],
    )
    others = Edges.of(op, waiting[row], Origin.INFERRED)
    others = others.take(~np.isin(_keys(others, len(ops)), _keys(edges, len(ops))))

    fitting = inferred.extended(others)
    slack_ns = ready_ns[fitting.after] - baseline.op_end_ns[fitting.before]
    was_held = np.isin(fitting.after, fitting.after[slack_ns <= 0])
    may_hold = np.flatnonzero(was_held & (slack_ns < JUST_BEFORE_NS))
    earliest = argmax_by(fitting.after[may_hold], slack_ns[may_hold], len(ops))
    least = np.sort(may_hold[earliest[earliest != NONE]])

    edge_sets = [edges.extended(others)] if len(others) else []
    if len(least) and not np.array_equal(least, np.arange(len(inferred))):
        edge_sets.append(edges.take(~edges.is_inferred).extended(fitting.take(least)))
    return [replace(program, edges=edge_set) for edge_set in edge_sets]


def _keys(edges: Edges, op_count: int) -> Ints:
    return edges.after * op_count + edges.before
