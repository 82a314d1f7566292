"""serial: everything runs on one stream."""

from dataclasses import replace

import numpy as np
import polars as pl

from overlace.changes.base import Change
from overlace.program.costing.scenario import Scenario
from overlace.program.edits.restructuring import in_one_order, sorted_into_streams
from overlace.program.model import Program
from overlace.program.tables import Operations
from overlace.trace.arrays import Ints, min_by

_NEARLY_ALONE = 0.125  # Of a kernel's time, this share may be its rivals'.
_MOST_THRASHING = 2  # Kernels that evict each other's data take longer together than in turn.
# The model of contention knows neither caches nor clocks, so the time alone may be off by this.
_BEST_FACTOR, _WORST_FACTOR = 2 / 3, 1.25


class Serial(Change):
    keyword = "serial"
    usage = "serial"

    def obstacle(self, program: Program) -> str | None:
        streams = program.streams
        if len(set(zip(streams.gpu.tolist(), streams.process.tolist(), strict=True))) < len(
            streams
        ):
            return None
        return "everything already runs on one stream"

    def apply(self, program: Program, scenario: Scenario) -> Program:
        streams, ops = program.streams, program.ops
        owners = np.stack([streams.gpu, streams.process])
        _, first, owner = np.unique(owners, axis=1, return_index=True, return_inverse=True)
        place = in_one_order(program)
        # The streams' backlogs from before the trace ran at the same time, so count one.
        first_place = min_by(owner[ops.stream], place, len(first))[owner[ops.stream]]
        backlog_ns = np.where(place == first_place, ops.backlog_ns, 0)
        ops = replace(
            ops,
            stream=first[owner][ops.stream],
            backlog_ns=backlog_ns,
            alone_ns=_apart_ns(ops, scenario),
            rivals_ns=0 * ops.rivals_ns,
        )
        return sorted_into_streams(replace(program, ops=ops), place)


def _apart_ns(ops: Operations, scenario: Scenario) -> Ints:
    """How long kernels that were recorded side by side take in turn.

    Launches of the same kernel and shape that ran alone tell that better than a model does.
    """
    recorded_ns = np.maximum(ops.recorded_ns, 1)
    fair_share = 1 - ops.rivals_ns / recorded_ns
    is_crowded = ops.is_kernel & (fair_share < 1 - _NEARLY_ALONE)
    columns = {"name": ops.name, "grid": ops.grid, "alone": ops.alone_ns, "recorded": recorded_ns}
    twins = pl.DataFrame(columns | {"is_example": ops.is_kernel & ~is_crowded}).select(
        pl.when("is_example").then(pl.col("alone", "recorded")).median().over("name", "grid")
    )
    # A twin that took longer, or far less than a fair share, did other work.
    share = twins["recorded"].to_numpy() / recorded_ns
    has_twin = is_crowded & (share > fair_share / _MOST_THRASHING) & (share < 1 + _NEARLY_ALONE)
    factor = scenario.pick(
        np.maximum(fair_share, _BEST_FACTOR),
        np.ones(len(ops)),
        np.clip(recorded_ns / np.maximum(ops.alone_ns, 1), 1, _WORST_FACTOR),
    )
    modelled_ns = ops.alone_ns * np.where(is_crowded, factor, 1)
    return np.where(has_twin, twins["alone"].to_numpy(), modelled_ns).astype(np.int64)
