"""Tells a program which of its operations do not depend on each other."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from overlace.errors import OverlaceError, no_match
from overlace.program.edits.patterns import matching_names
from overlace.program.model import Program
from overlace.program.tables import Known, Needs, RangeKind
from overlace.trace.arrays import NONE, Flags, Ints, at, filled, flags_at, max_by, starts_group
from overlace.trace.frameworks.names import kernel_label, range_family


def with_traced(program: Program, before: Ints, after: Ints, covered: Ints) -> Program:
    """Take the dependencies that an execution trace gives for the trace's activities, or NONE."""
    activity = program.ops.activity
    count = np.r_[activity, before, after, covered].max() + 1
    op = max_by(activity, np.arange(len(activity)), count, NONE)
    rows = np.flatnonzero(flags_at(at(op, covered), len(activity)))
    needs = Needs(before=at(op, before), after=at(op, after))
    return replace(
        program,
        known=Known(
            op=rows, is_traced=rows != NONE, is_stated=rows == NONE, branch=filled(len(rows))
        ),
        needs=needs.take((needs.before != NONE) & (needs.after != NONE)),
    )


def with_independent(program: Program, patterns: Sequence[str]) -> Program:
    """Each outermost matching range is a branch that keeps its order, as is each other match."""
    ops = program.ops
    matches = [_matches(program, pattern) for pattern in patterns]
    is_named, is_branch = (np.any(flags, axis=0) for flags in zip(*matches, strict=True))
    branch = outermost_around(program, is_branch)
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
    owner = np.where(branch == NONE, -1 - np.arange(len(ops)), branch)
    before, after = program.needs.before, program.needs.after
    is_refuted = is_stated[after] & (run[before] == run[after]) & (owner[before] != owner[after])
    if is_refuted.any():
        program = program.noted(
            f"The execution trace shows {is_refuted.sum():,} dependencies between operations that "
            "--independent matches. They are kept."
        )
    if not (is_stated & ~starts_group(run) & starts_group(owner)).any():
        program = program.noted(
            "--independent frees no GPU work: no two matches follow each other in a stream. Other "
            "work between them keeps their order, and so do the launches of one range."
        )
    return replace(
        program,
        known=Known(
            op=known, is_traced=is_traced[known], is_stated=is_stated[known], branch=branch[known]
        ),
        needs=program.needs.extended(chains),
        independent=(*program.independent, *patterns),
    )


def mismatches(program: Program, patterns: Sequence[str]) -> dict[str, str]:
    """The error for each pattern that names nothing in the program."""
    errors = {}
    for pattern in patterns:
        try:
            _matches(program, pattern)
        except OverlaceError as error:
            errors[pattern] = str(error)
    return errors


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


def outermost_around(program: Program, among: Flags) -> Ints:
    """The outermost of the flagged ranges around each operation's launch."""
    ranges, call = program.ranges, program.ops.call
    rows = np.flatnonzero(among & (ranges.end_call > ranges.begin_call))
    rows = rows[
        np.lexsort((ranges.begin_work_ns[rows], -ranges.end_call[rows], ranges.begin_call[rows]))
    ]
    rows = rows[starts_group(np.maximum.accumulate(ranges.end_call[rows]))]
    found = at(rows, np.searchsorted(ranges.begin_call[rows], call) - 1)
    return np.where(call <= at(ranges.end_call, found), found, NONE)
