"""Says where in the user's code a call was made, as exactly as the trace allows."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import polars as pl

from overlace.program.model import Program
from overlace.program.tables import RangeKind
from overlace.trace.arrays import NONE, Flags, Floats, Ints, at, gathered, max_by, one_of
from overlace.trace.frameworks.call_kinds import ALLOCATIONS
from overlace.trace.frameworks.kernel_labels import readable_label
from overlace.trace.frameworks.names import PROFILER_STEP, module_family
from overlace.trace.frameworks.operators import is_pytorch_operator
from overlace.trace.frameworks.source_lines import kernel_line, source_line
from overlace.trace.nesting import Nesting
from overlace.trace.tables import Kind

_AUTOGRAD_WRAPPER = "autograd::engine::evaluate_function: "
_COPIES = {int(Kind.H2D): "for an upload", int(Kind.D2H): "for a download"}


def named_ranges(program: Program, test: Callable[[str], object]) -> Flags:
    return _passing(program.range_names, test)[program.ranges.name]


@lru_cache(maxsize=32)  # Every change that advice tries asks the same few questions.
def _passing(names: tuple[str, ...], test: Callable[[str], object]) -> Flags:
    return np.array([bool(test(name)) for name in names], dtype=np.bool_)


def called_operators(program: Program) -> Flags:
    """Flag the PyTorch operators that no other one called: `aten::to`, and not its `aten::copy_`."""
    is_operator = named_ranges(program, is_pytorch_operator)
    return is_operator & ~at(is_operator, program.ranges.parent, False)


def call_places(program: Program, rows: Ints) -> pl.DataFrame:
    """For each of these calls: its source `line`, `operator` and `range`, the kind of `work` that it
    launched or else follows, and the last `kernel` up to it, with its time.
    Each is null where there is none.
    """
    ranges, names = program.ranges, program.range_names
    call_ns = (program.calls.begin_work_ns + program.calls.end_work_ns)[rows] / 2

    def around(among: Flags, texts: Sequence[str | None]) -> pl.Series:
        name = at(ranges.name, _innermost(program, among, call_ns))
        return gathered(pl.Series(texts, dtype=pl.String), name)

    def text(op: Ints, text_of: Callable[[str], str | None]) -> pl.Series:
        texts = pl.Series(map(text_of, program.op_names), dtype=pl.String)
        return gathered(texts, at(program.ops.name, op))

    work, kernel = work_of(program)[rows], work_of(program, program.ops.is_kernel)[rows]
    is_about_work = ~one_of(program.calls.kind[rows], ALLOCATIONS)
    lines = around(named_ranges(program, source_line), [source_line(name) for name in names])
    return pl.DataFrame(
        {
            "line": lines.fill_null(text(work, kernel_line)),
            "operator": around(called_operators(program), names),
            "range": around(_annotations(program), program.range_families),
            "call": gathered(pl.Series(program.call_names), program.calls.name[rows]),
            "work": np.where(is_about_work, at(program.ops.kind, work), NONE),
            "kernel": text(kernel, lambda name: kernel_line(name) or readable_label(name)),
            "kernel_ns": at(program.ops.alone_ns, kernel, 0),
        }
    )


def modules_around(program: Program, rows: Ints) -> pl.Series:
    """The family of the innermost PyTorch module around each of these calls, or null."""
    call_ns = (program.calls.begin_work_ns + program.calls.end_work_ns)[rows] / 2
    module = _innermost(program, named_ranges(program, module_family), call_ns)
    families = pl.Series(map(module_family, program.range_names), dtype=pl.String)
    return gathered(families, at(program.ranges.name, module))


def work_of(program: Program, among: Flags | bool = True) -> Ints:
    """For each call, the operation that it launched, or else the one launched last before it."""
    calls = program.calls
    call = np.where(among, program.ops.call, NONE)
    launched = max_by(call, np.arange(len(program.ops)), len(calls), NONE)
    launch = np.maximum.accumulate(np.where(launched == NONE, NONE, np.arange(len(calls))))
    return np.where(at(calls.thread, launch) == calls.thread, at(launched, launch), NONE)


def allocation_owners(program: Program, rows: Ints) -> pl.Series:
    """The outermost operator that made each of these allocations, else its range, else its call."""
    ranges, events = program.ranges, program.allocations.take(rows)
    is_operator = ranges.kind == RangeKind.OPERATOR
    is_outermost = is_operator & ~at(is_operator, ranges.parent, False)
    # Inside a call, since a range may begin where the call ends.
    work_ns = events.work_ns - 0.5 * (events.before_return_ns > 0)
    operator, annotation = (
        at(ranges.name, _innermost(program, among, work_ns))
        for among in (is_outermost, _annotations(program))
    )
    names = [name.removeprefix(_AUTOGRAD_WRAPPER) for name in program.range_families]
    names += [*program.call_names, "outside operators"]
    is_drivers = one_of(program.calls.kind[events.call], ALLOCATIONS)
    is_drivers &= events.allocated_bytes == NONE
    call = len(program.range_names) + program.calls.name[events.call]
    owner = np.select(
        [operator != NONE, annotation != NONE, is_drivers],
        [operator, annotation, call],
        len(names) - 1,
    )
    return gathered(pl.Series(names, dtype=pl.String), owner)


def _annotations(program: Program) -> Flags:
    is_annotation: Flags = program.ranges.kind == RangeKind.ANNOTATION
    return is_annotation & ~named_ranges(
        program, lambda name: name.startswith(PROFILER_STEP) or is_pytorch_operator(name)
    )


def _innermost(program: Program, among: Flags, work_ns: Floats) -> Ints:
    """Threads do not share the work axis, so it serves as one thread."""
    ranges = program.ranges.take(among)
    nesting = Nesting(
        np.zeros(len(ranges), np.int64), 2 * ranges.begin_work_ns, 2 * ranges.end_work_ns + 1
    )
    inner = nesting.innermost(np.zeros(len(work_ns), np.int64), (2 * work_ns).astype(np.int64))
    return at(np.flatnonzero(among), inner)


def wait_places(program: Program, rows: Ints) -> pl.Series:
    """Where each of these blocking calls is, in words."""
    copy = pl.col("work").replace_strict(_COPIES, default=None, return_dtype=pl.String)
    call = _joined("call", copy, pl.format("after {}", "kernel"))
    where = pl.coalesce(
        pl.format("{} at {}", pl.coalesce("operator", "call"), "line"),
        _joined(pl.coalesce("operator", call), pl.format('in "{}"', "range")),
    )
    return call_places(program, rows).select(where=where).to_series()


def _joined(*parts: pl.Expr | str) -> pl.Expr:
    return pl.concat_str(parts, separator=" ", ignore_nulls=True)
