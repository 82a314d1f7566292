"""Patterns on the names of kernels and ranges, as changes spell them."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from overlace.errors import OverlaceError, no_match
from overlace.program.edits.pattern_syntax import respelt
from overlace.program.model import Program
from overlace.program.tables import RangeKind
from overlace.trace.arrays import Flags, Ints
from overlace.trace.frameworks.kernel_labels import is_labelled, readable_label
from overlace.trace.frameworks.names import kernel_label, outlined_loop, range_family


def matching_names(pattern: str, names: Sequence[str]) -> Flags:
    """Flag names that hold the pattern, as a regular expression or letter for letter."""
    # A directive's kernel also goes by its label, which is no part of its name.
    labels = [loop[2] if (loop := outlined_loop(name)) else name for name in names]
    is_match = _holding(pattern, names)
    if labels != list(names):
        is_match |= _holding(pattern, labels)
    if is_match.any():
        return is_match
    # Readable labels come last, or "mul" would pick every "matmul".
    is_shown = np.array([is_labelled(name, pattern) for name in names], dtype=np.bool_)
    return is_shown if is_shown.any() else _holding(pattern, list(map(readable_label, names)))


def _holding(pattern: str, names: Sequence[str]) -> Flags:
    is_literal = np.array([pattern in name for name in names], dtype=np.bool_)
    try:
        is_match = pl.Series(names, dtype=pl.String).str.contains(respelt(pattern))
    except (ValueError, pl.exceptions.ComputeError) as error:
        if is_literal.any():
            return is_literal
        problem = str(error).rpartition("error: ")[2].partition("\n")[0].rstrip(".")
        raise OverlaceError(
            f'"{pattern}" is not a regular expression that overlace reads: {problem}.'
        ) from error
    return is_literal | is_match.to_numpy()


def _by_weight(name: Ints, weight: Ints, names: Sequence[str]) -> list[str]:
    totals = np.bincount(name, weights=weight + 1, minlength=len(names))
    return [names[i] for i in np.argsort(-totals, kind="stable") if totals[i]]


def matching_ops(program: Program, pattern: str, among: Flags, noun: str = "kernel") -> Flags:
    ops = program.ops
    matches = among & matching_names(pattern, program.op_names)[ops.name]
    if not matches.any():
        known = _by_weight(ops.name[among], ops.alone_ns[among], program.op_names)
        raise no_match(pattern, noun, map(kernel_label, known))
    return matches


def matching_ranges(program: Program, pattern: str) -> Flags:
    ranges = program.ranges
    matches = (ranges.kind != RangeKind.STEP) & matching_names(pattern, program.range_names)[
        ranges.name
    ]
    if not matches.any():
        known: list[str] = []
        for kind in (RangeKind.ANNOTATION, RangeKind.OPERATOR):
            of_kind = ranges.take(ranges.kind == kind)
            known += _by_weight(
                of_kind.name, of_kind.end_work_ns - of_kind.begin_work_ns, program.range_names
            )
        raise no_match(pattern, "range", map(range_family, known))
    return matches


def escaped(text: str) -> str:
    """Escape only what must be, so that the pattern stays easy to read."""
    return re.sub(r"[.^$*+?{}\[\]\\|()]", r"\\\g<0>", text)


def _picked(pattern: str, names: Sequence[str]) -> Flags:
    try:
        return matching_names(pattern, names)
    except OverlaceError:
        return np.zeros(len(names), dtype=np.bool_)


def pattern_for(wanted: Sequence[str], short: str, names: Sequence[str]) -> str:
    """A pattern that picks the wanted names and no others: `short`, where that will do."""
    numbered = dict.fromkeys(re.sub(r"\d+", r"\\d+", escaped(name)) for name in wanted)
    for pattern in (
        short.partition(" + ")[0] or "^$",
        f"^{escaped(short)}",
        "|".join(f"^{n}$" for n in numbered),
    ):
        if {names[i] for i in np.flatnonzero(_picked(pattern, names)).tolist()} == set(wanted):
            return pattern
    return "|".join(f"^{escaped(name)}$" for name in wanted)
