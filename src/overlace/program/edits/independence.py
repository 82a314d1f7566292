"""Tells a program which of its operations do not depend on each other."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from overlace.errors import no_match
from overlace.program.edits.patterns import matching_names
from overlace.program.model import Program
from overlace.program.tables import Known, Needs, RangeKind
from overlace.trace.arrays import NONE, Flags, Ints, at, filled, flags_at, max_by, starts_group
from overlace.trace.frameworks.names import kernel_label, range_family


def with_traced(program: Program, before: Ints, after: Ints, is_covered: Flags) -> Program:
    """Take the dependencies that an execution trace gives for the trace's activities."""
    activity = program.ops.activity
    op = max_by(activity, np.arange(len(activity)), len(is_covered), NONE)
    rows = np.flatnonzero(at(is_covered, activity, False))
    needs = Needs(before=op[before], after=op[after])
    return replace(
        program,
        known=Known(op=rows, is_traced=rows != NONE, branch=filled(len(rows))),
        needs=needs.take((needs.before != NONE) & (needs.after != NONE)),
    )


def with_independent(program: Program, patterns: Sequence[str]) -> Program:
    """Each outermost matching range is a branch that keeps its order, as is each other match."""
    ops = program.ops
    matches = [_matches(program, pattern) for pattern in patterns]
    is_named, is_branch = (np.any(flags, axis=0) for flags in zip(*matches, strict=True))
    branch = _outermost_around(program, is_branch)
    is_stated = is_named | (branch != NONE)
    rows = np.flatnonzero(branch != NONE)
    rows = rows[np.argsort(branch[rows], kind="stable")]
    follows = ~starts_group(branch[rows], ops.stream[rows])
    chains = Needs(before=np.roll(rows, 1)[follows], after=rows[follows])
    # The user's word is needed only for a run of matches that the execution trace does not cover.
    run = np.cumsum(starts_group(ops.stream, is_stated)) - 1
    is_traced = flags_at(program.known.op[program.known.is_traced], len(ops))
    is_traced &= ~flags_at(run[is_stated & ~is_traced], len(ops))[run]
    known = np.flatnonzero(is_stated | is_traced)
    return replace(
        program,
        known=Known(op=known, is_traced=is_traced[known], branch=branch[known]),
        needs=program.needs.extended(chains),
    )


def _matches(program: Program, pattern: str) -> tuple[Flags, Flags]:
    """Flag the operations, and the ranges, that the pattern names."""
    ops, ranges, count = program.ops, program.ranges, len(program.op_names)
    is_match = matching_names(pattern, (*program.op_names, *program.range_names))
    is_named, is_branch = is_match[ops.name], is_match[count + ranges.name]
    # A pattern such as "." means every launch.
    is_branch &= (ranges.kind != RangeKind.STEP) & ~is_match.all()
    if not is_named.any() and not is_branch.any():
        annotations = np.unique(ranges.name[ranges.kind == RangeKind.ANNOTATION])
        names = [range_family(program.range_names[name]) for name in annotations]
        names += [*map(kernel_label, program.op_names), *program.range_families]
        raise no_match(pattern, "kernel, operator, module or range", dict.fromkeys(names))
    return is_named, is_branch


def _outermost_around(program: Program, among: Flags) -> Ints:
    """The outermost of the flagged ranges around each operation's launch."""
    ranges, call = program.ranges, program.ops.call
    rows = np.flatnonzero(among & (ranges.end_call > ranges.begin_call))
    rows = rows[
        np.lexsort((ranges.begin_work_ns[rows], -ranges.end_call[rows], ranges.begin_call[rows]))
    ]
    rows = rows[starts_group(np.maximum.accumulate(ranges.end_call[rows]))]
    found = at(rows, np.searchsorted(ranges.begin_call[rows], call) - 1)
    return np.where(call <= at(ranges.end_call, found), found, NONE)
