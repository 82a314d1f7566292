"""Gives ranges their operators' signatures, and kernels their share of an operator's work."""

from dataclasses import replace

import numpy as np
import polars as pl

from overlace.costs.operators import operator_work
from overlace.hardware.device import PRECISIONS
from overlace.lifting.recorded import distinct_rows
from overlace.program.tables import Operations, Operators, RangeKind, Ranges
from overlace.trace.arrays import NONE, Ints, at, filled, ints, sum_by
from overlace.trace.frameworks.operators import Category, Phase, operator_category, phase_marked_by


def lift_operators(
    ranges: Ranges, names: tuple[str, ...], recorded: pl.DataFrame, row: Ints
) -> tuple[Ranges, Operators]:
    """`row` is each range's row among the trace's `recorded` ranges, which hold the inputs."""
    has_shapes = at(recorded["shapes"].is_not_null().to_numpy(), row, False)
    rows = np.flatnonzero((ranges.kind == RangeKind.OPERATOR) | has_shapes)
    if not len(rows):
        return ranges, Operators.blank()
    inputs = recorded.select("shapes", "dtypes", "scalars")
    keys = pl.DataFrame({"name": ranges.name[rows], "phase": _phases(ranges, names)[rows]})
    signature = filled(len(ranges))
    signature[rows], first = distinct_rows(keys.with_columns(inputs.hash_rows().gather(row[rows])))
    distinct = keys[first].hstack(inputs[row[rows[first]]])
    category = np.array([operator_category(names[name]) for name in distinct["name"]])
    category[ints(distinct["phase"]) == Phase.OPTIMIZER] = Category.OPTIMIZER
    return replace(ranges, signature=signature), Operators.from_frame(distinct, category=category)


def _phases(ranges: Ranges, names: tuple[str, ...]) -> Ints:
    """A range has the phase that its name marks, or else that of its parent."""
    marked = np.array([phase_marked_by(name) or Phase.FORWARD for name in names], dtype=np.int64)
    phase, ancestor = marked[ranges.name], ranges.parent.copy()
    rows = np.arange(len(ranges) if marked.any() else 0)
    # Each pass doubles how far up a range has looked, since Python's frames nest deeply.
    while len(rows := rows[(phase[rows] == Phase.FORWARD) & (ancestor[rows] != NONE)]):
        phase[rows], ancestor[rows] = phase[ancestor[rows]], ancestor[ancestor[rows]]
    return phase


def with_operator_work(
    ops: Operations, counted: Ints, ranges: Ranges, operators: Operators, names: tuple[str, ...]
) -> Operations:
    """`counted` is the range, around each launch, of an operator whose work follows from shapes."""
    signature = at(ranges.signature, counted)
    rows = np.flatnonzero((signature != NONE) & ops.is_kernel)
    table = np.tile([0.0, 0.0, NONE], (len(operators), 1))
    for k in np.unique(signature[rows]).tolist():
        inputs = operators.shapes[k], operators.dtypes[k], operators.scalars[k]
        if work := operator_work(names[operators.name[k]], *inputs):
            table[k] = work.flops, work.bytes, PRECISIONS.index(work.precision)
    rows = rows[table[signature[rows], 2] != NONE]
    flops, operand_bytes, precision = table[signature[rows]].T
    total_ns = sum_by(counted[rows], ops.alone_ns[rows], len(ranges))[counted[rows]]
    share = ops.alone_ns[rows] / np.maximum(total_ns, 1)
    return ops.updated(
        rows, flops=flops * share, operand_bytes=operand_bytes * share, precision=precision
    )
