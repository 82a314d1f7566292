"""Prices kernels by ratio: a measured time, scaled by the operator model's after over its before."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from math import gcd, sqrt
from typing import Any, NamedTuple

import numpy as np

from overlace.costs.operators import (
    COUNTERS,
    ELEMENT_BYTES,
    Attention,
    Convolution,
    Costs,
    Matmul,
    MemoryPass,
    OperatorWork,
    costs_of,
    operator_work,
)
from overlace.hardware.device import PRECISIONS, Device
from overlace.program.caching import cached_by_columns
from overlace.program.costing.scenario import Scenario
from overlace.program.model import Program
from overlace.program.places import named_ranges
from overlace.program.tables import Texts
from overlace.trace.arrays import NONE, Flags, Floats, Ints, at, starts_group, sum_by
from overlace.trace.frameworks.heavy_operators import PORTABLE_ATTENTION
from overlace.trace.frameworks.kernel_traits import Role, Traits, traits_of
from overlace.trace.frameworks.operators import Category, Phase

_GUESS_DOUBT = 0.25  # Of a ratio's logarithm, where a name and a grid stand in for shapes.
_WEIGHT_GRADIENT = "NT"  # How a linear layer's weight gradient transposes its operands.
_SKINNY_TILE = 32  # A library picks so narrow a tile only for a product that is no wider.


class Works(NamedTuple):
    """The distinct work of some operations. Each kernel of an operator has its whole work."""

    works: list[OperatorWork]
    gpu: Ints  # For each work,
    is_guessed: Flags  # and whether it comes from a name, a grid and a time.
    of_op: Ints  # For each operation, its place in `works`.


class _Key(NamedTuple):
    """What decides an operation's work: columns, or the numbers of one row."""

    signature: Any
    stated: Any
    flops: Any
    name: Any
    category: Any
    precision: Any
    blocks: Any
    half_octaves: Any  # Its time, as twice its rounded binary logarithm.
    gpu: Any


class Ratio(NamedTuple):
    likely: Floats  # NaN where a device lacks a rate.
    doubt: Floats  # The interval reaches a factor of exp(doubt) to either side.

    def under(self, scenario: Scenario) -> Floats:
        return self.likely * np.exp(scenario.pick(-1, 0, 1) * self.doubt)


def cost_ratio(
    program: Program,
    rows: Flags | Ints,
    *,
    precision: str | None = None,
    device: Device | None = None,
    size: float = 1,
    edit: Callable[[OperatorWork], OperatorWork] | None = None,
) -> Ratio:
    """For each of the operations `rows`, its time after a change over its time now.

    `size` multiplies the samples, and `edit` makes any other change to the work.
    """
    found = works_of(program, rows)
    changed = [work.scaled(size) for work in found.works] if size != 1 else found.works
    changed = [replace(work, precision=precision) for work in changed] if precision else changed
    changed = list(map(edit, changed)) if edit else changed
    devices = [gpu.device for gpu in program.gpus]
    before = _costs(found.works, found.gpu, devices)
    after = _costs(changed, found.gpu, [device or own for own in devices])
    ratio = after.time_ns / before.time_ns
    # The two errors are alike as far as the two runs are, and cancel that far.
    is_moved = np.array([device not in (None, own) for own in devices])[found.gpu]
    unlike = np.where(is_moved, 0.7, 0.7 * np.minimum(abs(np.log(ratio)), 1))
    doubt = np.hypot(np.hypot(before.doubt, after.doubt), _GUESS_DOUBT * found.is_guessed)
    return Ratio(ratio[found.of_op], (unlike * doubt)[found.of_op])


def works_of(program: Program, rows: Flags | Ints) -> Works:
    """The work as it is now: `flops` and `precision` say what earlier changes made of it."""
    ops, run = program.ops, counted_runs(program)
    rows = np.flatnonzero(rows) if rows.dtype == np.bool_ else rows
    is_live = (run != NONE) & ~ops.is_removed
    run_flops = sum_by(run[is_live], ops.flops[is_live], len(program.ranges))
    stated, precision = ops.stated_work[rows], ops.precision[rows]
    signature = np.where(stated != NONE, NONE, at(program.ranges.signature, run[rows]))
    is_guessed = (signature == NONE) & (stated == NONE)
    half_octaves = np.round(2 * np.log2(np.maximum(ops.alone_ns[rows], 1))).astype(np.int64)
    columns = _Key(
        signature=signature,
        stated=stated,
        flops=np.where(stated != NONE, ops.flops[rows], at(run_flops, run[rows], 0)),
        name=ops.name[rows],
        category=ops.category[rows],
        precision=np.where(precision == NONE, PRECISIONS.index("fp32"), precision),
        blocks=ops.blocks[rows] * is_guessed,
        half_octaves=half_octaves * is_guessed,
        gpu=program.streams.gpu[ops.stream[rows]],
    )
    first, of_op = _distinct_rows(columns)
    table = program.operators
    works = _works(
        tuple(zip(*(column[first].tolist() for column in columns), strict=True)),
        tuple(gpu.device for gpu in program.gpus),
        program.stated_works,
        program.op_names,
        program.range_names,
        *(table.name, table.phase, table.shapes, table.dtypes, table.scalars),
    )
    return Works(list(works), columns.gpu[first], is_guessed[first], of_op)


def _distinct_rows(columns: Sequence[Ints]) -> tuple[Ints, Ints]:
    """The first row of each group of equal rows, and each row's group."""
    order = np.lexsort([column for column in columns if (column != column[:1]).any()] or columns)
    opens = starts_group(*(column[order] for column in columns))
    group = np.empty_like(order)
    group[order] = np.cumsum(opens) - 1
    return order[opens], group


@cached_by_columns
def _works(
    keys: tuple[tuple[int, ...], ...],
    devices: tuple[Device, ...],
    stated_works: tuple[OperatorWork, ...],
    op_names: tuple[str, ...],
    range_names: tuple[str, ...],
    operator_name: Ints,
    operator_phase: Ints,
    *operator_inputs: Texts,
) -> list[OperatorWork]:
    works, guessed = list[OperatorWork](), dict[int, _Key]()
    for key in map(_Key._make, keys):
        kernel, precision, row = op_names[key.name], PRECISIONS[key.precision], key.signature
        if row == key.stated == NONE:
            guessed[len(works)] = key
            works.append(_typical(kernel, Category(key.category), precision, key.blocks))
            continue
        if row == NONE:
            work = stated_works[key.stated]
        else:
            inputs = (column[row] for column in operator_inputs)
            recorded = operator_work(range_names[operator_name[row]], *inputs)
            assert recorded, "only an operator whose work is known gives its kernels FLOPs"
            work = _as_run_by(kernel, recorded, operator_phase[row] == Phase.BACKWARD)
        size = max(key.flops, 1) / work.flops if work.flops else 1
        work = work if abs(size - 1) < 0.01 else work.scaled(size)
        works.append(replace(work, precision=precision))
    time_ns = 2 ** (np.array([key.half_octaves for key in guessed.values()]) / 2)
    gpu = np.array([key.gpu for key in guessed.values()], np.int64)
    sized = _lasting([works[k] for k in guessed], time_ns, gpu, devices)
    for k, work in zip(guessed, sized, strict=True):
        works[k] = work
    return works


def _costs(works: list[OperatorWork], gpu: Ints, devices: Sequence[Device]) -> Costs:
    table = np.empty((2, len(works)))
    for device in set(devices):
        rows = np.flatnonzero(np.array([own == device for own in devices])[gpu])
        table[:, rows] = _priced(tuple(works[k] for k in rows), device)
    return Costs(*table)


@lru_cache(maxsize=64)  # Each scenario of each change prices the same works again.
def _priced(works: tuple[OperatorWork, ...], device: Device) -> Costs:
    return costs_of(works, device)


def counted_runs(program: Program) -> Ints:
    """For each operation with shapes, the range of the operator whose shapes they are."""
    ranges, run = program.ranges, np.where(program.ops.has_shapes, program.ops.operator, NONE)
    is_counted = named_ranges(program, COUNTERS.get)
    rows = np.flatnonzero(run != NONE)
    while len(rows := rows[~at(is_counted, run[rows], True)]):
        run[rows] = ranges.parent[run[rows]]
    return run


def _as_run_by(kernel: str, work: OperatorWork, is_backward: bool) -> OperatorWork:
    """An operator's work, with what its kernel's name adds to its shapes."""
    traits = traits_of(kernel)
    if isinstance(work, Matmul):
        # A weight's gradient contracts over the samples, whose number is then no stride.
        alignment = max(work.alignment, gcd(work.m, work.n, 16) * is_backward)
        sums_samples = bool(is_backward) and traits.transposes == _WEIGHT_GRADIENT
        return replace(
            work, alignment=_named_alignment(traits) or alignment, sums_samples=sums_samples
        )
    if isinstance(work, Attention):
        return replace(work, is_portable=bool(PORTABLE_ATTENTION.search(kernel)))
    return work


def _named_alignment(traits: Traits) -> int | None:
    """Only where it falls short of the 16 bytes that the fastest kernels need."""
    element_bytes = ELEMENT_BYTES[traits.precision or "fp32"]
    is_short = Role.TENSOR_CORES in traits.role and (traits.alignment or 16) * element_bytes < 16
    return traits.alignment if is_short else None


def _typical(kernel: str, category: Category, precision: str, blocks: int) -> OperatorWork:
    """Work that such a kernel may be doing, in all but its length."""
    traits = traits_of(kernel)
    is_backward = Role.BACKWARD in traits.role
    if Role.HELPER in traits.role:
        category = Category.ELEMENTWISE
    if category == Category.MATMUL and Role.MATRIX_VECTOR in traits.role:
        return Matmul(m=1, n=4096, k=1024, precision=precision)
    if category == Category.MATMUL:
        narrow, wide = sorted(traits.tile or (128, 128))
        outputs = narrow * wide * (blocks if blocks > 0 else 1024)
        m = narrow if narrow <= _SKINNY_TILE else sqrt(outputs)
        alignment = _named_alignment(traits) or 16
        work = Matmul(m=m, n=outputs / m, k=1024, alignment=alignment, precision=precision)
        return replace(work, sums_samples=traits.transposes == _WEIGHT_GRADIENT)
    if category == Category.CONVOLUTION:
        sizes: dict[str, Any] = {
            "in_channels": 128,
            "out_channels": 128,
            "in_pixels": 784,
            "out_pixels": 784,
        }
        return Convolution(
            batch=32, **sizes, taps=9, gradients=int(is_backward), precision=precision
        )
    if category == Category.ATTENTION:
        sizes = {"heads": 16, "kv_heads": 16, "queries": 1024, "keys": 1024, "head_dim": 64}
        sizes["queries"] = 1 if Role.DECODE in traits.role else sizes["queries"]
        is_portable = bool(PORTABLE_ATTENTION.search(kernel))
        return Attention(
            batch=4, **sizes, is_backward=is_backward, is_portable=is_portable, precision=precision
        )
    is_reduction = category in (Category.REDUCTION, Category.NORMALISATION)
    return MemoryPass(elements=2**24, is_reduction=is_reduction, precision=precision)


def _lasting(
    works: list[OperatorWork], time_ns: Floats, gpu: Ints, devices: Sequence[Device]
) -> list[OperatorWork]:
    """Lengthen or shorten each work until the model gives it about the measured time."""

    def stretched(work: OperatorWork, factor: float) -> OperatorWork:
        return replace(work, k=work.k * factor) if isinstance(work, Matmul) else work.scaled(factor)

    once_ns = _costs(works, gpu, devices).time_ns
    slope_ns = (_costs([stretched(w, 8) for w in works], gpu, devices).time_ns - once_ns) / 7
    slope_ns = np.maximum(slope_ns, 0.05 * once_ns)
    # A kernel that is shorter than the model's fixed cost still does some work.
    factors = np.maximum(1 + (time_ns - once_ns) / slope_ns, 0.2 * time_ns / once_ns)
    return list(map(stretched, works, np.nan_to_num(factors, nan=1).tolist()))
