"""Why work on different streams did not overlap."""

import numpy as np
import polars as pl

from overlace.analysis.idle import blocking_calls
from overlace.analysis.study import Study
from overlace.hardware.occupancy import Limiter
from overlace.program.costing.footprints import fit_beside, footprints
from overlace.program.edits import host_work
from overlace.program.model import Program
from overlace.program.tables import PAGEABLE, Origin
from overlace.program.timeline import Timeline
from overlace.trace.arrays import (
    LONG_AGO,
    NONE,
    Flags,
    Ints,
    argmax_by,
    at,
    filled,
    gathered,
    latest_flagged,
    running_max,
    starts_group,
    sum_by,
)
from overlace.trace.tables import Kind
from overlace.units import US

NO_OVERLAP = pl.Schema(
    {"cause": pl.String(), "limit": pl.String()}
    | dict.fromkeys(("count", "sum_ns", "step_ns"), pl.Int64())
)

_SLACK_NS = 1 * US
_WAITED_NS = 10 * US
_JUST_BEFORE_NS = 30 * US
_LIMITS = pl.Series([limiter.name.lower() for limiter in Limiter] + ["hardware_queues"])


def _waited_for_room_ns(timeline: Timeline) -> Ints:
    ops = timeline.program.ops
    return timeline.op_start_ns - timeline.op_ready_ns - ops.stall_ns - ops.backlog_ns


def queued_behind(timeline: Timeline) -> Ints:
    """For each operation, the one on another stream that held its SMs or copy engine, or NONE."""
    program = timeline.program
    ops, gpu = program.ops, program.op_gpu
    waited = (_waited_for_room_ns(timeline) > _WAITED_NS) & (ops.call != NONE)
    ahead = filled(len(ops))
    if not waited.any():
        return ahead
    rows = np.lexsort((timeline.op_start_ns, gpu))
    competes = ~ops.is_removed & (footprints(program).is_known | (ops.kind != Kind.KERNEL))
    for kind in (Kind.KERNEL, Kind.H2D, Kind.D2H):
        is_rival = (competes & (ops.kind == kind))[rows]
        ahead[rows[is_rival]] = at(rows, np.r_[NONE, latest_flagged(is_rival)[:-1]])[is_rival]
    held = (at(ops.stream, ahead) != ops.stream) & (at(gpu, ahead) == gpu)
    held &= at(timeline.op_end_ns, ahead, LONG_AGO) > timeline.op_start_ns - _JUST_BEFORE_NS
    return np.where(waited & held, ahead, NONE)


def no_overlap_table(study: Study) -> pl.DataFrame:
    """A case costs the shorter of the two pieces of work, which is the most that overlap could hide."""
    program, timeline = study.program, study.timeline
    ops, gpu = program.ops, program.op_gpu
    rows = np.flatnonzero(~ops.is_removed & study.is_chosen)
    rows = rows[np.lexsort((timeline.op_start_ns[rows], gpu[rows]))]
    start_ns, end_ns = timeline.op_start_ns[rows], timeline.op_end_ns[rows]
    opens = starts_group(ops.stream[rows])
    run = np.cumsum(opens) - 1
    run_ns = sum_by(run, end_ns - start_ns, run[-1] + 1)
    is_alone = start_ns >= np.roll(running_max(end_ns, gpu[rows]), 1) - _SLACK_NS

    waited_ns = _waited_for_room_ns(timeline)[rows]
    ahead = queued_behind(timeline)[rows]
    is_queued = ahead != NONE
    follows = opens & is_alone & ~starts_group(gpu[rows]) & ~is_queued & (ops.call[rows] != NONE)

    queued, late = rows[is_queued], rows[follows]
    is_kernel = ops.is_kernel[queued]
    queued_cause = np.where(is_kernel, "no_room", "copy_engine")
    cause = np.r_[queued_cause, _causes(study, late, np.roll(rows, 1)[follows])]
    limit = np.where(is_kernel, _limits(program, ahead[is_queued], queued), NONE)
    cost_ns = np.r_[
        np.minimum(waited_ns, end_ns - start_ns)[is_queued],
        np.minimum(run_ns[run], run_ns[run - 1])[follows],
    ]
    op = np.r_[queued, late]
    costs_ns = {scope.time_column: cost_ns * p.owns_op[op] for scope, p in study.periods.items()}
    limits = gathered(_LIMITS, np.r_[limit, filled(len(late))])
    return (
        pl.DataFrame({"cause": pl.Series(cause, dtype=pl.String), "limit": limits, **costs_ns})
        .group_by("cause", "limit")
        .agg(pl.all().sum(), count=pl.len())
        .with_columns(period.mean_ns(scope.time_column) for scope, period in study.periods.items())
        .select(NO_OVERLAP.names())
        .cast(NO_OVERLAP)
        .sort("sum_ns", "cause", "limit", descending=[True, False, False])
    )


def _limits(program: Program, resident: Ints, arriving: Ints) -> Ints:
    if not len(arriving):
        return arriving
    prints = footprints(program)
    limit = fit_beside(program, prints, resident, arriving)
    # Behind a kernel of many waves, even a block that fits must wait. Blame that kernel's limit.
    fits = (limit == NONE) & (prints.waves[resident] == 1)
    limit = np.where(
        (limit == NONE) | (prints.waves[resident] > 1), prints.limiter[resident], limit
    )
    lacks_queues = np.bincount(program.streams.gpu) > [gpu.queues for gpu in program.gpus]
    return np.where(fits & lacks_queues[program.op_gpu[arriving]], len(Limiter), limit)


def _causes(study: Study, op: Ints, previous: Ints) -> np.ndarray:
    program, timeline = study.program, study.timeline
    ops, edges, calls = program.ops, program.edges, program.calls
    edge = argmax_by(edges.after, timeline.op_end_ns[edges.before], len(ops))[op]
    awaited_ns = at(timeline.op_end_ns, at(edges.before, edge), LONG_AGO)
    is_held = awaited_ns > timeline.call_submit_ns[ops.call[op]]

    def host_was_in(blocking: Flags) -> Flags:
        """Whether such a call returned between the other work's start and this launch."""
        last = latest_flagged(blocking)[ops.call[op] - 1]
        same_thread = at(calls.thread, last) == calls.thread[ops.call[op]]
        returned_ns = at(timeline.call_end_ns, last, LONG_AGO)
        return same_thread & (returned_ns >= timeline.op_start_ns[previous])

    is_pageable = host_work.launching_calls(program, ops.pinning == PAGEABLE)
    return np.select(
        [
            is_held & (at(edges.origin, edge) == Origin.DEFAULT_STREAM),
            is_held,
            host_was_in(is_pageable),
            host_was_in(blocking_calls(program)),
        ],
        ["default_stream", "event_wait", "pageable_memory", "synchronisation"],
        "host_late",
    )
