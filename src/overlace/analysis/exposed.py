"""The communication that no kernel hides, by collective and by the code that waits for it."""

import numpy as np
import polars as pl

from overlace.analysis.breakdown import work_by_kind
from overlace.analysis.idle import Gaps
from overlace.analysis.study import Study
from overlace.program.tables import RangeKind
from overlace.program.timeline import Timeline
from overlace.trace.arrays import (
    LONG_AGO,
    NONE,
    Ints,
    argmax_by,
    at,
    filled,
    gathered,
    starts_group,
)
from overlace.trace.frameworks.call_kinds import CallKind
from overlace.trace.frameworks.communication import COLLECTIVE_RANGE, HOST_EXCHANGE, operation_of
from overlace.trace.frameworks.kernel_labels import readable_label
from overlace.trace.frameworks.names import PROFILER_STEP
from overlace.trace.intervals import Intervals

EXPOSED_KEYS = ["name", "on", "waiter", "range"]
EXPOSED = pl.Schema(
    dict.fromkeys(EXPOSED_KEYS, pl.String())
    | dict.fromkeys(("count", "sum_ns", "step_ns"), pl.Int64())
)


def exposed_table(study: Study, gaps: Gaps) -> pl.DataFrame:
    """Rows on the device add up to its unhidden communication. Those on the host are idle time."""
    parts = [*_on_device(study), *_on_host(study, gaps)]
    if not parts:
        return EXPOSED.to_frame()
    return (
        pl.concat(parts, how="diagonal_relaxed")
        .filter(pl.col("sum_ns") + pl.col("step_ns") > 0)
        .group_by(EXPOSED_KEYS)
        .agg(pl.col("sum_ns", "step_ns").sum(), count=pl.len())
        .with_columns(period.mean_ns(scope.time_column) for scope, period in study.periods.items())
        .select(EXPOSED.names())
        .cast(EXPOSED)
        .sort(-pl.col("sum_ns"), *EXPOSED_KEYS)
    )


def _times_ns(
    study: Study, gpu: int, start_ns: Ints, end_ns: Ints, unhidden: Intervals
) -> dict[str, Ints]:
    """Each exchange's part of the unhidden time. Of several at once, the first to begin gets it."""
    order, own_from_ns = np.argsort(start_ns, kind="stable"), start_ns.copy()
    reach_ns = np.maximum.accumulate(end_ns[order])
    own_from_ns[order[1:]] = np.maximum(start_ns[order[1:]], reach_ns[:-1])
    return {
        scope.time_column: (unhidden & period.gpu_windows(gpu)[0]).overlap(own_from_ns, end_ns)
        for scope, period in study.periods.items()
    }


def _on_device(study: Study) -> list[pl.DataFrame]:
    timeline, program, ops = study.timeline, study.program, study.program.ops
    rows = np.flatnonzero(ops.is_collective & ~ops.is_removed)
    if not len(rows):
        return []
    op, call = (found[rows] for found in _waiters(timeline))
    labels = pl.Series(map(readable_label, program.op_names), dtype=pl.String)
    itself = gathered(labels, at(ops.name, op)).fill_null(
        gathered(pl.Series(program.call_names, dtype=pl.String), at(program.calls.name, call))
    )
    operator, around = _code_around(
        study, at(program.calls.thread, call), at(timeline.call_start_ns, call)
    )
    kinds = pl.Series(program.collectives.kind.tolist(), dtype=pl.String)
    owners = pl.DataFrame(
        {"name": kinds[ops.collective[rows]], "waiter": operator.fill_null(itself), "range": around}
    ).with_columns(on=pl.lit("device"))
    parts, gpus = [], program.op_gpu
    for gpu in np.unique(gpus[rows]):
        is_here = gpus[rows] == gpu
        work = work_by_kind(timeline, gpus == gpu, timeline.page_transfers(gpu))
        edges_ns = timeline.op_start_ns[rows[is_here]], timeline.op_end_ns[rows[is_here]]
        times_ns = _times_ns(study, gpu, *edges_ns, ~work["compute"])
        times_ns["sum_ns"] *= study.is_chosen[rows[is_here]]
        parts.append(owners.filter(is_here).with_columns(**times_ns))
    return parts


def _waiters(timeline: Timeline) -> tuple[Ints, Ints]:
    """For each collective, the operation that waited for it and its launch, or else a host call.

    Work that was launched after its end did not wait. Behind another collective, it has that one's.
    """
    program = timeline.program
    ops, waits, count = program.ops, program.waits, len(program.ops)
    in_stream = np.flatnonzero(~starts_group(ops.stream))
    before, after = (
        np.r_[program.edges.before, in_stream - 1],
        np.r_[program.edges.after, in_stream],
    )
    waited = at(timeline.call_start_ns, ops.call[after], LONG_AGO) < timeline.op_end_ns[before]
    waited &= ops.is_collective[before]

    def first(rows: np.ndarray, awaited: Ints, waiting: Ints, time_ns: Ints) -> Ints:
        return at(waiting[rows], argmax_by(awaited[rows], -time_ns[waiting[rows]], count))

    op = first(waited & ~ops.is_collective[after], before, after, timeline.op_start_ns)
    behind = first(waited & ops.is_collective[after], before, after, timeline.op_start_ns)
    blocked = timeline.call_start_ns[waits.call] < timeline.op_end_ns[waits.op]
    call = first(blocked, waits.op, waits.call, timeline.call_end_ns)
    call = np.where(op == NONE, call, at(ops.call, op))
    last = np.where((op == NONE) & (call == NONE) & (behind != NONE), behind, np.arange(count))
    for _ in range(int(ops.is_collective.sum()).bit_length()):  # Each pass doubles the reach.
        last = last[last]
    return op[last], call[last]


def _on_host(study: Study, gaps: Gaps) -> list[pl.DataFrame]:
    """MPI's and Gloo's exchanges, while a GPU of their process waits for the host."""
    timeline, program = study.timeline, study.program
    calls, ranges, messages = program.calls, program.ranges, program.messages
    are_calls = bool((calls.kind == CallKind.MESSAGE).any())  # Else NVTX may mark them.
    names = program.call_names if are_calls else program.range_names
    is_exchange = np.array([bool(HOST_EXCHANGE.match(name)) for name in names], np.bool_)
    if not is_exchange.any():
        return []
    if are_calls:
        rows = np.flatnonzero(is_exchange[calls.name])
        start_ns, end_ns = timeline.call_start_ns[rows], timeline.call_end_ns[rows]
        # A wait is named for the exchange that it completes.
        began, is_done = np.arange(len(calls)), messages.done_call != NONE
        began[messages.done_call[is_done]] = messages.call[is_done]
        thread, waiter, name = calls.thread[rows], calls.name[rows], calls.name[began[rows]]
    else:
        rows = np.flatnonzero(is_exchange[ranges.name])
        start_ns, end_ns = timeline.range_times_ns(rows)
        thread, waiter = calls.thread[ranges.begin_call[rows]], ranges.name[rows]
        name = waiter
    operations = pl.Series(map(operation_of, names), dtype=pl.String)
    owners = pl.DataFrame({"name": operations[name], "waiter": pl.Series(names)[waiter]})
    owners = owners.with_columns(on=pl.lit("host"), range=_code_around(study, thread, start_ns)[1])
    parts, streams = [], program.streams
    for gpu in np.unique(gaps.gpu):
        is_here = np.isin(program.threads.process[thread], streams.process[streams.gpu == gpu])
        late = gaps.take((gaps.gpu == gpu) & gaps.is_hosts_fault)
        idle = Intervals.union(late.start_ns, late.end_ns)
        times_ns = _times_ns(study, gpu, start_ns[is_here], end_ns[is_here], idle)
        parts.append(owners.filter(is_here).with_columns(**times_ns))
    return parts


def _code_around(study: Study, thread: Ints, time_ns: Ints) -> tuple[pl.Series, pl.Series]:
    """The innermost operator and annotation around each moment, other than a collective's own."""
    program, ranges, is_known = study.program, study.program.ranges, thread != NONE
    families = program.range_families
    is_own = [COLLECTIVE_RANGE.match(n) or HOST_EXCHANGE.match(n) for n in families]
    tells = np.array([not own for own in is_own], np.bool_) & (np.array(families) != PROFILER_STEP)

    def innermost(kind: RangeKind) -> pl.Series:
        found, among = filled(len(thread)), (ranges.kind == kind) & tells[ranges.name]
        found[is_known] = study.enclosing(among, thread[is_known], time_ns[is_known])
        return gathered(pl.Series(families, dtype=pl.String), at(ranges.name, found))

    return innermost(RangeKind.OPERATOR), innermost(RangeKind.ANNOTATION)
