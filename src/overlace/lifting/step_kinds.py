"""Sorts steps into kinds, such as prefill and decode, or the phases of a solver, and names them."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl

from overlace.lifting.ranges import UNNAMED_STEP
from overlace.program.model import Program
from overlace.program.tables import RangeKind
from overlace.program.timeline import Timeline
from overlace.trace.arrays import (
    NONE,
    Flags,
    Floats,
    Ints,
    argmax_by,
    at,
    max_by,
    numbered,
    starts_group,
    sum_by,
)
from overlace.trace.frameworks.host_ranges import (
    CHORE_RANGE,
    TRAINING_RANGE,
    generates_tokens,
)
from overlace.trace.frameworks.kernel_labels import readable_label
from overlace.trace.frameworks.kernel_traits import (
    is_product,
    sampling_kernels,
    training_kernels,
)
from overlace.trace.frameworks.names import PROFILER_STEP, kernel_label, range_family
from overlace.trace.frameworks.operators import Phase
from overlace.trace.frameworks.servers import SERVER_STEP_KINDS
from overlace.trace.tables import Kind

_MOST_KINDS = 8
_MOST_KINDS_IN_PHASES = 32
_FEWEST_STEPS = 3  # Of a kind that nothing names. Fewer are warm-up or outliers.
_FEWEST_IN_PHASE = 8
_MOST_PHASES = 4
_MOST_MIXES = 256  # Distinct sets of kernels that are compared. Rarer ones join the main kind.
_OWN_SHARE = 0.25  # Of a kind's time or launches, in kernels that another kind lacks.
_PHASE_RATIO = 1.25  # Between the step times of phases that run the same kernels.
_PREFILL_RATIO = 4
_AS_LONG = 0.9  # Kernels this near the longest could be the longest in another run.
_SAMPLED_STEPS = 16
_COPY_NAMES = {Kind.H2D: "upload", Kind.D2H: "download"}

Kinds = tuple[Ints, list[str]]  # Each step's kind, and the kinds' names.


def with_kinds(timeline: Timeline, *, are_apart: bool) -> Program:
    """Refine the kinds, which until now are the names of the steps' own ranges."""
    program = timeline.program
    steps, counts = program.steps, np.bincount(program.steps.kind)
    if are_apart or len(steps) < 2 or set(program.step_kinds) & set(SERVER_STEP_KINDS):
        return program
    is_chore = np.array([bool(re.search(CHORE_RANGE, name)) for name in program.step_kinds])
    main = int(np.argmax(counts * ~is_chore))
    kind, names = np.zeros_like(steps.kind), [program.step_kinds[main]]
    finders: tuple[Callable[[], Kinds | None], ...] = (
        lambda: _by_own_range(program, np.where(is_chore[steps.kind], main, steps.kind)),
        lambda: _training_and_evaluation(program),
        lambda: _prefill_and_decode(program),
        lambda: _named(program, _phases_by_full_names(program)),
        lambda: _named(program, _by_kernels(program, _kernel_family)),
        lambda: _named(program, _by_phase(timeline)),
    )
    for find in finders:
        # Processes that each do one thing, as the stages of a pipeline do, share one step.
        if (found := find()) and (starts_group(found[0]) & ~starts_group(steps.process)).any():
            kind, names = found
            break
    return replace(program, steps=replace(steps, kind=kind), step_kinds=tuple(names))


def with_longest_kind_first(timeline: Timeline) -> Program:
    program, steps = timeline.program, timeline.program.steps
    if len(program.step_kinds) < 2:
        return program
    used = np.unique(steps.kind)
    total_ns = sum_by(steps.kind, timeline.step_times_ns * steps.is_steady, len(program.step_kinds))
    order = used[np.argsort(-total_ns[used], kind="stable")]
    kind = np.argsort(order)[np.searchsorted(used, steps.kind)]
    names = tuple(program.step_kinds[k] for k in order)
    return replace(program, steps=replace(steps, kind=kind), step_kinds=names)


def _by_own_range(program: Program, kind: Ints) -> Kinds | None:
    is_few = len(np.unique(kind)) <= min(_MOST_KINDS, len(kind) // 2)
    if not is_few or (kind == kind[0]).all():
        return None
    used, kind = np.unique(kind, return_inverse=True)
    names = [program.step_kinds[k] for k in used]
    if UNNAMED_STEP in names:
        unnamed, passes = names.index(UNNAMED_STEP), _training_and_evaluation(program)
        if passes and np.array_equal(passes[0] == 1, kind == unnamed):
            names[unnamed] = passes[1][1]
        elif (found := _named(program, kind)) and found[1][unnamed] not in names:
            names[unnamed] = found[1][unnamed]
    return kind, names


def _training_and_evaluation(program: Program) -> Kinds | None:
    ops, steps = program.ops, program.steps
    marks = pl.Series(program.range_names, dtype=pl.String).str.contains(TRAINING_RANGE).to_numpy()
    trains = at(program.operators.phase, program.op_signature, Phase.FORWARD) > Phase.FORWARD
    if not trains.any() and not marks.any():
        trains = (
            pl.Series(program.op_names)
            .is_in(training_kernels(program.op_names))
            .to_numpy()[ops.name]
        )
    row = ops.range
    while marks.any() and (row != NONE).any():
        trains |= at(marks, at(program.ranges.name, row), False)
        row = at(program.ranges.parent, row)
    evaluates = (sum_by(ops.step, trains, len(steps)) == 0) & steps.is_steady
    launches = sum_by(ops.step, np.ones(len(ops)), len(steps))
    if min(evaluates.sum(), (~evaluates & steps.is_steady).sum()) < 2:
        return None
    # Steps that are as long as the rest train too, outside the ranges that say so.
    if np.median(launches[evaluates]) > (1 - _OWN_SHARE) * np.median(launches[~evaluates]):
        return None
    return evaluates.astype(np.int64), ["training", "evaluation"]


def _prefill_and_decode(program: Program) -> Kinds | None:
    """Where steps generate tokens, those that read a prompt launch far more blocks."""
    if not (generates_tokens(program.range_names) or sampling_kernels(program.op_names)):
        return None
    ops, steps = program.ops, program.steps
    blocks = sum_by(ops.step, np.maximum(ops.blocks, 0), len(steps))
    is_prefill = blocks > _PREFILL_RATIO * np.median(blocks)
    # One alone may be warm-up, which gets its blocks from more launches and not from larger ones.
    launches = sum_by(ops.step, ops.is_kernel, len(steps))
    if is_prefill.sum() == 1:
        is_prefill &= launches <= (1 + _OWN_SHARE) * np.median(launches)
    return (is_prefill.astype(np.int64), ["decode", "prefill"]) if is_prefill.any() else None


@cache
def _kernel_family(name: str) -> str:
    """A library picks another tile size as a shape grows, and that is the same work."""
    return "product" if is_product(name) else re.sub(r"\d+", "", kernel_label(name))


def _is_telling(program: Program) -> Flags:
    """Copies and a loader's streams come and go as a pipeline fills and drains. Flag the rest."""
    ops, count = program.ops, len(program.steps)
    has_kernels = sum_by(ops.step, ops.is_kernel, count) > 0
    is_telling = ops.is_kernel | ~at(has_kernels, ops.step, True)
    time_ns, stint = ops.recorded_ns * is_telling, np.cumsum(starts_group(ops.stream, ops.step)) - 1
    stream_ns = sum_by(stint, time_ns, len(ops))[stint]
    is_busy: Flags = stream_ns >= _OWN_SHARE * at(max_by(ops.step, stream_ns, count), ops.step)
    return is_telling & is_busy


def _phases_by_full_names(program: Program) -> Ints | None:
    """In a program's own kernels, a number is a source line or a variant, and no tile size."""
    if (program.op_signature != NONE).any():
        return None
    kind = _by_kernels(program, lambda name: "product" if is_product(name) else name)
    return kind if kind is not None and _are_phases(kind) else None


def _are_phases(kind: Ints) -> bool:
    return bool(len(kind) >= _FEWEST_IN_PHASE * starts_group(kind).sum())


def _by_kernels(program: Program, family_of: Callable[[str], str]) -> Ints | None:
    """Steps differ in kind where much of one is in kernels that the other lacks."""
    ops, steps = program.ops, program.steps
    family, families = numbered(pl.Series([family_of(name) for name in program.op_names]))
    table = pl.DataFrame({"step": ops.step, "family": family[ops.name], "ns": ops.recorded_ns})
    table = table.filter(_is_telling(program) & at(steps.is_steady, ops.step, False))
    table = table.group_by("step", "family").agg(pl.col("ns").sum(), launches=pl.len())
    step, family = table["step"].to_numpy(), table["family"].to_numpy()
    # Steps with the same set of kernels have the same sum of random numbers.
    keys = np.random.default_rng(0).integers(2**40, size=len(families))
    _, first, mix, counts = np.unique(
        sum_by(step, keys[family], len(steps)),
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    commonest = np.lexsort((first, -counts))
    commonest = commonest[steps.is_steady[first[commonest]]][:_MOST_MIXES]
    if len(commonest) < 2:
        return None
    place = np.full(len(counts), len(commonest))
    place[commonest] = np.arange(len(commonest))
    shares = np.zeros((len(commonest) + 1, 2, len(families)))
    for k, column in enumerate(("ns", "launches")):
        np.add.at(shares[:, k], (place[mix[step]], family), table[column].to_numpy())
    shares = shares[:-1] / np.maximum(shares[:-1].sum(axis=2, keepdims=True), 1)

    models: list[int] = []
    kind_of_mix = np.zeros(len(commonest) + 1, dtype=np.int64)
    for row, own in enumerate(shares):
        distance = np.maximum(_lacked(own, shares[models]), _lacked(shares[models], own))
        if distance.min(initial=1) >= _OWN_SHARE:
            kind_of_mix[row] = len(models)
            models.append(row)
        else:
            kind_of_mix[row] = distance.argmin()
    return _without_passing_kinds(kind_of_mix[place[mix]], shares[models], steps.process)


def _lacked(shares: Floats, others: Floats) -> Floats:
    """The share of some steps' time, or of their launches, in kernels that others lack."""
    lacked: Floats = (shares * (others[..., 1:, :] == 0)).sum(axis=-1).max(axis=-1)
    return lacked


def _without_passing_kinds(kind: Ints, shares: Floats, process: Ints) -> Ints | None:
    """Warm-up and rare extra work, such as logging, belong to the kind that they are most like."""
    counts, is_first = np.bincount(kind), starts_group(process)
    run = np.cumsum(starts_group(kind, process)) - 1
    run_counts = np.bincount(kind[starts_group(run)])
    leading_counts = np.bincount(kind[np.isin(run, run[is_first])], minlength=len(counts))
    is_warm_up = (leading_counts == counts) & (
        counts <= np.clip(len(kind) // 20, _FEWEST_STEPS, _FEWEST_IN_PHASE - 1) * is_first.sum()
    )
    is_kind: Flags = (counts >= _FEWEST_STEPS) & ~is_warm_up
    for k in np.flatnonzero(is_kind & (2 * run_counts > counts)):
        holds_whole = _lacked(shares, shares[k]) == 0
        is_kind[k] = not (holds_whole & (counts >= counts[k]) & (np.arange(len(counts)) != k)).any()
    kept = np.flatnonzero(is_kind)
    if not 1 < len(kept) <= (_MOST_KINDS_IN_PHASES if _are_phases(kind) else _MOST_KINDS):
        return None
    nearest = [(_lacked(own, shares[kept]) + _lacked(shares[kept], own)).argmin() for own in shares]
    return np.array(nearest, dtype=np.int64)[kind]


def _by_phase(timeline: Timeline) -> Ints | None:
    """Runs of the same kernels differ in kind where their streams or sizes and their times do."""
    ops, steps = timeline.program.ops, timeline.program.steps
    if len(np.unique(steps.process)) > 1:
        return None
    sizes = sum_by(ops.step, (ops.blocks + ops.bytes + 3) * (ops.stream + 1), len(steps))
    around = _outermost_around(timeline.program)
    run = np.cumsum(starts_group(sizes, around)) - 1
    counts, time_ns = np.bincount(run), timeline.step_times_ns
    long = np.flatnonzero(2 * counts >= _FEWEST_IN_PHASE)
    # Half as many steps will do where one phase has twice another's operations.
    launches = sum_by(at(run, ops.step), np.ones(len(ops)), len(counts))[long] / counts[long]
    if len(long) > _MOST_PHASES or launches.max(initial=0) < 2 * launches.min(initial=np.inf):
        long = np.flatnonzero(counts >= _FEWEST_IN_PHASE)
    if not 1 < len(long) <= _MOST_PHASES or counts[long].sum() < 0.8 * len(steps):
        return None
    usual_ns = np.array([np.median(time_ns[run == k]) for k in long])
    if len(long) > 2 and (np.diff(usual_ns) > 0).all() and (around == around[0]).all():
        return None  # Shapes that grow in stages.
    ratios = usual_ns[:, None] / np.maximum(usual_ns, 1)
    first_alike = np.argmax((ratios < _PHASE_RATIO) & (ratios > 1 / _PHASE_RATIO), axis=1)
    kind_of_run = np.unique(first_alike, return_inverse=True)[1]
    return kind_of_run[np.minimum(np.searchsorted(long, run), len(long) - 1)]


def _outermost_around(program: Program) -> Ints:
    """For each step, the name of the outermost annotation that holds several steps, but not all."""
    ranges, count = program.ranges, len(program.steps)
    row = at(program.ops.range, argmax_by(program.ops.step, program.ops.recorded_ns, count))
    around = np.full(count, NONE)
    while (row != NONE).any():
        _, group, sizes = np.unique(row, return_inverse=True, return_counts=True)
        is_phase = (sizes[group] >= _FEWEST_IN_PHASE) & (sizes[group] < count) & (row != NONE)
        around, row = np.where(is_phase, ranges.name[row], around), at(ranges.parent, row)
    return around


def _named(program: Program, kind: Ints | None) -> Kinds | None:
    """Name each kind for an annotation that only it has, or else for the kernel that marks it out."""
    if kind is None:
        return None
    ops, count = program.ops, int(kind.max()) + 1
    longest = argmax_by(ops.step, ops.recorded_ns, len(kind))
    seen = [_annotations_around(program, longest[kind == k]) for k in range(count)]
    label, labels = numbered(pl.Series([readable_label(name) for name in program.op_names]))
    cell = np.where(ops.step == NONE, NONE, kind[ops.step] * len(labels) + label[ops.name])
    total_ns = sum_by(cell, ops.recorded_ns * _is_telling(program), count * len(labels)).reshape(
        count, -1
    )
    mean_ns = total_ns / np.bincount(kind)[:, None]
    names = []
    for k in range(count):
        others = np.arange(count) != k
        own = [n for n in seen[k] if not any(n in seen[j] for j in np.flatnonzero(others))]
        # A kernel that most steps of another kind run too does not mark it out.
        is_own = 4 * mean_ns[others].max(axis=0, initial=0) < mean_ns[k]
        own_ns = mean_ns[k] * (is_own if is_own.any() else 1)
        marker = min(np.flatnonzero(own_ns >= _AS_LONG * own_ns.max()), key=labels.__getitem__)
        names.append(
            own[0]
            if own
            else _COPY_NAMES.get(ops.kind[np.argmax(label[ops.name] == marker)], labels[marker])
        )
    if len(set(names)) < count:
        first_steps = np.unique(kind, return_index=True)[1]
        names = [f"phase {place + 1}" for place in np.argsort(np.argsort(first_steps))]
    return kind, names


def _annotations_around(program: Program, op_rows: Ints) -> list[str]:
    """The annotations around most of these operations, the outermost first."""
    ranges, found = program.ranges, Counter[str]()
    op_rows = op_rows[op_rows != NONE]
    sampled = op_rows[:: 1 + len(op_rows) // _SAMPLED_STEPS]
    for row in program.ops.range[sampled].tolist():
        names: list[str] = []
        while row != NONE:
            name = program.range_names[ranges.name[row]]
            if ranges.kind[row] == RangeKind.ANNOTATION and "::" not in name:
                names = [range_family(name), name, *names]
            row = ranges.parent[row]
        found.update(dict.fromkeys(names, 1))
    return [n for n, times in found.items() if 2 * times > len(sampled) and n != PROFILER_STEP]
