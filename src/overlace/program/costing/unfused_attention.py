"""Finds attention that is written as product, softmax, product, and works out its shapes."""

from collections import Counter
from dataclasses import dataclass, replace
from math import sqrt

import numpy as np
import polars as pl

from overlace.costs.operators import (
    ELEMENT_BYTES,
    Attention,
    Matmul,
    operator_work,
    sustained_bytes_per_s,
)
from overlace.program.model import Program
from overlace.trace.arrays import NONE, Flags, Ints, at, one_of, starts_group
from overlace.trace.frameworks.kernel_traits import Role, traits_of
from overlace.trace.frameworks.operators import Category
from overlace.trace.frameworks.softmax import (
    BATCHED_PRODUCTS,
    Part,
    most_row_length,
    part_of,
    row_count,
)
from overlace.trace.tables import Kind
from overlace.units import SECOND

_LIGHT = (Category.ELEMENTWISE, Category.REDUCTION, Category.LAYOUT, Category.OTHER)
_MOST_BETWEEN = 48  # Operations between the products. A hand-written backward pass has about 20.
_MOST_EXPERTS = 64  # A softmax over so few, with no sign of a batched product, may be a router's.
_MOST_SPLITS = 7  # Split-K also lays blocks along z, but seldom more than this.
_UNLIKE_TIMES = 5  # The two products have the same FLOPs, so their times differ by less.
_USUAL_HEAD_DIM = 64


@dataclass(frozen=True, slots=True, kw_only=True)
class Unfused:
    """All the runs of one pass of one size of attention."""

    first: Ints  # The row of each run's first product,
    last: Ints  # and that of its last.
    projection: int  # The row of the product after its first run, or else that run's last.
    work: Attention  # Its precision is the recorded one.
    is_guessed: bool  # Its shapes come from names and grids.
    is_masked: bool


def unfused_attention(program: Program) -> list[Unfused]:
    """Removed kernels count too, so that the pattern outlasts changes that fuse its softmax."""
    ops = program.ops
    part = np.array([part_of(name) for name in program.op_names], dtype=np.int64)[ops.name]
    if not (part & (Part.SOFTMAX | Part.EXP)).any():
        return []
    is_product = (ops.category == Category.MATMUL) & ~ops.has_role(Role.HELPER)
    products = np.flatnonzero(is_product)
    is_foreign = ~one_of(ops.category, (*_LIGHT, Category.MATMUL)) | (ops.kind == Kind.D2H)
    part[is_foreign | starts_group(ops.stream)] |= Part.CHOICE
    if len(products) < 2:
        return []
    parts = np.bitwise_or.reduceat(np.where(is_product, 0, part), products)[:-1]
    first, second = products[:-1], products[1:]
    is_open = (parts & Part.CHOICE == 0) & (second - first <= _MOST_BETWEEN)
    is_open &= (ops.stream[first] == ops.stream[second]) & ~ops.is_removed[first]

    def holding(wanted: Part) -> Flags:
        holds: Flags = is_open & (parts & wanted == wanted)
        return holds

    def kinds(gaps: Flags, marks: Part) -> list[tuple[Ints, int]]:
        """Group the gaps that are alike. Also give one's kernel that passes over the scores."""
        if not gaps.any():
            return []
        gap, marked = np.flatnonzero(gaps), np.flatnonzero(part & marks)
        marker = marked[np.searchsorted(marked, first[gap])]
        columns = ops.name, ops.grid, program.op_signature
        keys = pl.DataFrame(
            [c[rows] for c in columns for rows in (first[gap], second[gap], marker)]
        )
        kind = np.unique(keys.hash_rows().to_numpy(), return_inverse=True)[1]
        groups = np.split(np.argsort(kind, kind="stable"), np.cumsum(np.bincount(kind))[:-1])
        return [(gap[group], int(marker[group[0]])) for group in groups]

    found, by_size = [], {}
    is_backward = holding(Part.SOFTMAX_BACKWARD) | (
        holding(Part.NEG | Part.SUM) & ~holding(Part.EXP) & ~holding(Part.SOFTMAX)
    )
    is_forward = (holding(Part.SOFTMAX) | holding(Part.EXP | Part.SUM)) & ~is_backward
    for gap, marker in kinds(is_forward, Part.SOFTMAX | Part.EXP):
        one, other = int(first[gap[0]]), int(second[gap[0]])
        if work := _work(program, one, marker, other):
            unfused = Unfused(
                first=first[gap],
                last=second[gap],
                projection=int(products[min(gap[0] + 2, len(parts))]),
                work=work.scaled(program.samples_factor),
                is_guessed=_shapes(program, one) is None,
                is_masked=bool(parts[gap[0]] & Part.MASK),
            )
            found.append(unfused)
            by_size[_size(program, one, marker)] = unfused
    # The gradient of the scores has their size. One more product comes before, and one after.
    for gap, marker in kinds(is_backward, Part.SOFTMAX_BACKWARD | Part.NEG):
        if forward := by_size.get(_size(program, int(first[gap[0]]), marker)):
            outer = products[np.maximum(gap - 1, 0)], products[np.minimum(gap + 2, len(parts))]
            begin, end = (
                np.where(_is_twin(program, rows, inner), rows, inner)
                for rows, inner in zip(outer, (first[gap], second[gap]), strict=True)
            )
            work = replace(forward.work, is_backward=True)
            found.append(replace(forward, first=begin, last=end, work=work))
    return found


def _is_twin(program: Program, rows: Ints, inner: Ints) -> Flags:
    """Whether these products belong to the same attention. A frozen input needs no gradient."""
    ops, depth = program.ops, at(program.grids.grid_z, program.ops.grid)
    operator = at(program.ranges.name, ops.operator)
    is_twin: Flags = (ops.stream[rows] == ops.stream[inner]) & (abs(rows - inner) <= _MOST_BETWEEN)
    is_twin &= ops.phase[rows] == ops.phase[inner]
    is_twin &= operator[rows] == operator[inner]
    return is_twin & ((operator[rows] != NONE) | (depth[rows] == depth[inner]))


def _shapes(program: Program, row: int) -> Matmul | None:
    table, operator = program.operators, program.ops.operator[row]
    if operator == NONE or (k := program.ranges.signature[operator]) == NONE:
        return None
    inputs = table.shapes[k], table.dtypes[k], table.scalars[k]
    work = operator_work(program.range_names[table.name[k]], *inputs)
    return work if isinstance(work, Matmul) else None


def _grid(program: Program, row: int) -> tuple[int, int, int]:
    """The blocks, how many of them lie along z, and a block's threads, as recorded."""
    if (k := program.ops.grid[row]) == NONE:
        return 0, 0, 0
    g = program.grids
    blocks = g.grid_x[k] * g.grid_y[k] * g.grid_z[k]
    return int(blocks), int(g.grid_z[k]), int(g.block_x[k] * g.block_y[k] * g.block_z[k])


def _size(program: Program, product: int, marker: int) -> tuple[int, ...]:
    if shapes := _shapes(program, product):
        return shapes.batch, shapes.m, shapes.n
    return _grid(program, product)[1], _grid(program, marker)[0]


def _work(program: Program, first: int, marker: int, second: int) -> Attention | None:
    """None where the products around a softmax are not attention's."""
    scores, mix = _shapes(program, first), _shapes(program, second)
    if scores is None or mix is None:
        return _guessed_work(program, first, marker, second)
    fits = scores.batch == mix.batch and not Counter((scores.m, scores.n)) - Counter(
        (mix.m, mix.n, mix.k)
    )
    # A classifier or a router multiplies by weights, which no batch of matrices holds.
    if not fits or (scores.batch == 1 and scores.m != scores.n):
        return None
    head_dim = (scores.k + mix.m * mix.n * mix.k / (scores.m * scores.n)) / 2
    return _attention(scores.batch, scores.m, scores.n, head_dim, scores.precision)


def _guessed_work(program: Program, first: int, marker: int, second: int) -> Attention | None:
    ops, device = program.ops, program.gpus[program.op_gpu[first]].device
    product, softmax = (program.op_names[ops.name[row]] for row in (first, marker))
    (tiles, heads, _), (blocks, _, threads) = _grid(program, first), _grid(program, marker)
    operators = {at(program.ranges.name, ops.operator[[row]])[0] for row in (first, second)}
    names = [program.range_names[name] for name in operators if name != NONE]
    is_batched = heads > 1 and heads == _grid(program, second)[1]
    precision, tile = traits_of(product).precision or "fp32", traits_of(product).tile

    # Each of these is an upper bound on the number of scores.
    rows = row_count(softmax, blocks, threads, device.limits.warp_size) or 0
    pass_bytes = 2 * ELEMENT_BYTES[traits_of(softmax).precision or precision]
    by_time = ops.recorded_ns[marker] / SECOND * sustained_bytes_per_s(device) / pass_bytes
    by_grids = [
        rows * (most_row_length(softmax) or 0),
        tiles * tile[0] * tile[1] if tile and is_batched else 0,
    ]
    scores = min(filter(None, by_grids), default=float(np.nan_to_num(by_time)))
    keys = scores / rows if rows else sqrt(scores / (heads if is_batched else 64))

    if any(name.startswith("aten::") for name in names):
        is_attention = all(name in BATCHED_PRODUCTS for name in names)
    else:
        times_ns = ops.recorded_ns[[first, second]]
        is_alike = times_ns.max() <= _UNLIKE_TIMES * times_ns.min()
        # Self-attention has a row for each key, in each head.
        is_tall = keys > _MOST_EXPERTS and rows >= 2 * keys
        is_by_hand = Part.EXP in part_of(softmax)  # A loss that is written so also has a log.
        is_in_one_pass = all(column[first] == column[second] for column in (ops.step, ops.phase))
        is_attention = (is_batched and heads > _MOST_SPLITS) or (
            is_alike and is_in_one_pass and (is_tall or is_by_hand)
        )
    if not is_attention or keys < 1:
        return None
    count = heads if is_batched else max(scores / keys**2, 1)
    return _attention(count, max(scores / count / keys, 1), keys, _USUAL_HEAD_DIM, precision)


def _attention(
    heads: float, queries: float, keys: float, head_dim: float, precision: str
) -> Attention:
    return Attention(
        batch=heads,
        heads=1,
        kv_heads=1,
        queries=queries,
        keys=keys,
        head_dim=head_dim,
        precision=precision,
        is_portable=True,
    )
