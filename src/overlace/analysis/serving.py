"""The requests and tokens of an inference server's steps."""

from typing import Any

import numpy as np

from overlace.analysis.study import Study
from overlace.program.tables import RangeKind
from overlace.trace.arrays import NONE, Flags, Ints, at, filled, max_by
from overlace.trace.frameworks.servers import Batch, batch_marked_by
from overlace.units import SECOND


def step_batches(study: Study) -> list[Batch | None]:
    """Each step's batch. Of several annotations in one step, the one that says most counts."""
    program, ranges = study.program, study.program.ranges
    named = {k: b for k, name in enumerate(program.range_names) if (b := batch_marked_by(name))}
    names = sorted(named, key=lambda name: _detail(named[name]))
    place = filled(len(program.range_names))
    place[names] = np.arange(len(names))
    marks: Ints = np.where(ranges.kind == RangeKind.ANNOTATION, place[ranges.name], NONE)
    best = filled(len(program.steps))
    row = study.around_launches(marks != NONE) if names else filled(0)
    while (row != NONE).any():
        best = np.maximum(best, max_by(program.ops.step, at(marks, row), len(best), NONE))
        row = at(ranges.parent, row)
    return [None if k == NONE else named[names[k]] for k in best.tolist()]


def _detail(batch: Batch) -> int:
    parts = batch.prefill, batch.decode
    return sum((part.count is not None) + (part.pairs is not None) for part in parts)


def throughput(batches: list[Batch | None], time_ns: Ints, among: Flags) -> dict[str, Any]:
    """Means over the flagged steps. Tensor-parallel ranks share a batch, so none are added up."""
    table = [
        (batch.requests, batch.prefill.count, batch.decode.count, time_ns[step])
        for step in np.flatnonzero(among)
        if (batch := batches[step])
    ]
    if not table:
        return {}
    requests, prefill, decode, mean_ns = np.array(table, dtype=np.float64).mean(axis=0)
    figures = {
        "requests": requests,
        "prefill_tokens": prefill,
        "decode_tokens": decode,
        "tokens_per_s": (prefill + decode) * SECOND / max(mean_ns, 1),
    }
    return {key: round(float(value), 2) for key, value in figures.items() if not np.isnan(value)}
