"""Gives all device time, and all idle time that the host caused, to one owner each."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from overlace.analysis.idle import Gaps, idle_in_ns
from overlace.analysis.study import Study
from overlace.errors import OverlaceError, suggestion
from overlace.notes import Note
from overlace.program.scope import in_both_scopes
from overlace.program.tables import RangeKind
from overlace.trace.arrays import NONE, Flags, Ints, at, filled, gathered, one_of, starts_group
from overlace.trace.frameworks.dialects import Dialect, remedy
from overlace.trace.frameworks.names import kernel_label, module_family
from overlace.trace.frameworks.source_lines import kernel_line, source_line
from overlace.trace.pairing import pairs_in_ranges

_TIMES = ("device_ns", "idle_ns")
ATTRIBUTION = pl.Schema(
    {"name": pl.String(), "shapes": pl.String()}
    | dict.fromkeys(("count", *in_both_scopes(*_TIMES)), pl.Int64())
)
NO_OWNER = "(none)"
MISSING_OWNERS = "no_owners"  # A note's code.

# For each grouping: the kinds of range that own time, and a row's name, or None to skip it.
_OWNERS: dict[str, tuple[list[RangeKind], Callable[[str], str | None]]] = {
    "operator": ([RangeKind.OPERATOR], str),
    "range": ([RangeKind.ANNOTATION], str),
    "module": ([RangeKind.PYTHON], module_family),
    "source": ([RangeKind.PYTHON, RangeKind.OPERATOR], source_line),
}
GROUPINGS = ("kernel", *_OWNERS)
_WITH_STACKS = "Record it with torch.profiler and with_stack=True."
_HOW_TO_RECORD_PYTORCH = {
    "operator": "Record it with torch.profiler and ProfilerActivity.CPU, or under emit_nvtx.",
    "range": "Mark ranges with torch.profiler.record_function or NVTX.",
    "module": _WITH_STACKS,
    "source": _WITH_STACKS,
}


def check_grouping(by: str) -> None:
    if by not in GROUPINGS:
        raise OverlaceError(
            f'Cannot group by "{by}".{suggestion(by, GROUPINGS)} Choose from {", ".join(GROUPINGS)}.'
        )


def missing_owners_note(table: pl.DataFrame, by: str, dialect: Dialect) -> Note | None:
    if (table["name"] != NO_OWNER).any() or by not in _OWNERS:
        return None
    marks = remedy(
        dialect,
        "Mark ranges with NVTX",
        hip="Mark ranges with ROCTx",
        kokkos="Load Kokkos Tools' NVTX connector, which marks each label and region",
        jax="Mark ranges with jax.profiler.TraceAnnotation",
        cupy="Mark ranges with cupyx.profiler.time_range",
    )
    how = f"{marks}." if by == "range" else f"{marks}, and use --by range."
    if dialect is Dialect.PYTORCH:
        how = _HOW_TO_RECORD_PYTORCH[by]
    elif dialect is Dialect.OPENACC and by in ("operator", "source"):
        how = "Record it with nsys profile --trace=cuda,openacc."
    text = "The trace does not say which {by} launched its work. {remedy}"
    return Note(MISSING_OWNERS, text, by=by, remedy=how)


def owned_time(study: Study, gaps: Gaps, by: str) -> pl.DataFrame:
    """A row for each operation and each piece of idle time, with its owner and when it began."""
    timeline, program = study.timeline, study.program
    gaps = gaps.take(gaps.is_hosts_fault)
    if by == "kernel":
        names = pl.Series([kernel_label(name) for name in program.op_names])
        # Idle time goes to the work that the GPU was waiting for.
        by_start = np.argsort(timeline.op_start_ns, kind="stable")
        following = np.searchsorted(timeline.op_start_ns[by_start], gaps.end_ns)
        name = np.r_[program.ops.name, np.r_[program.ops.name[by_start], NONE][following]]
        owners = pl.DataFrame({"name": gathered(names, name)}).with_columns(shapes=None)
    else:
        among, names = _owning_ranges(study, by)
        gaps = _cut_at(gaps, np.concatenate([times[among] for times in study.range_times_ns]))
        owner = np.r_[
            study.around_launches(among), study.enclosing(among, gaps.thread, gaps.start_ns)
        ]
        shapes = pl.Series(program.operators.shapes.tolist(), dtype=pl.String)
        shapes = gathered(shapes, at(program.ranges.signature, owner))
        names = gathered(names, at(program.ranges.name, owner))
        if by == "source":
            lines = pl.Series([kernel_line(name) for name in program.op_names], dtype=pl.String)
            names = names.fill_null(gathered(lines, np.r_[program.ops.name, filled(len(gaps))]))
        owners = pl.DataFrame({"name": names, "shapes": shapes if by == "operator" else None})
    no_ops, no_gaps = filled(len(program.ops), 0), filled(len(gaps), 0)
    times_ns = {}
    for scope, period in study.periods.items():
        device_ns = study.device_ns * (study.is_chosen & period.owns_op)
        times_ns[scope.column("device_ns")] = np.r_[device_ns, no_gaps]
        times_ns[scope.column("idle_ns")] = np.r_[no_ops, idle_in_ns(period, gaps)]
    return owners.with_columns(
        pl.col("name").fill_null(NO_OWNER),
        start_ns=np.r_[timeline.op_start_ns, gaps.start_ns],
        count=np.r_[study.is_chosen, no_gaps],
        **times_ns,
    )


def attribution_table(study: Study, gaps: Gaps, by: str) -> pl.DataFrame:
    weight_ns = pl.sum_horizontal(map(study.program.scope.column, _TIMES))
    return (
        owned_time(study, gaps, by)
        .drop("start_ns")
        .group_by("name", "shapes")
        .agg(pl.all().sum())
        .filter(pl.sum_horizontal(in_both_scopes(*_TIMES)) > 0)
        .with_columns(study.means_ns(*_TIMES))
        .cast(ATTRIBUTION)
        .sort(weight_ns, "device_ns", "name", "shapes", descending=[True, True, False, False])
    )


def _owning_ranges(study: Study, by: str) -> tuple[Flags, pl.Series]:
    kinds, name_of = _OWNERS[by]
    program, ranges = study.program, study.program.ranges
    given = program.range_families if by == "range" else program.range_names
    names = pl.Series([name_of(name) for name in given], dtype=pl.String)
    return one_of(ranges.kind, kinds) & names.is_not_null().to_numpy()[ranges.name], names


def _cut_at(gaps: Gaps, times_ns: Ints) -> Gaps:
    """Cut gaps wherever a range begins or ends, so that each piece lies in one."""
    times_ns = np.sort(times_ns)
    times_ns = np.r_[times_ns[starts_group(times_ns)], 0]
    first = np.searchsorted(times_ns[:-1], gaps.start_ns, side="right")
    last = np.searchsorted(times_ns[:-1], gaps.end_ns)
    row, cut = pairs_in_ranges(first, last + 1)
    pieces = gaps.take(row)
    return replace(
        pieces,
        start_ns=np.where(cut == first[row], pieces.start_ns, times_ns[cut - 1]),
        end_ns=np.where(cut == last[row], pieces.end_ns, times_ns[cut]),
    )
