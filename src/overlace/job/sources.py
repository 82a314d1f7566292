"""Turns one part of a job into a Study, with the counters and marks that the user adds."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import polars as pl

from overlace.analysis.study import Study, study, study_of_program
from overlace.errors import OverlaceError, no_match
from overlace.formats.counters.reader import read_counters
from overlace.formats.recording.power_and_counters import recorded_counters
from overlace.job.parts import Part
from overlace.lifting.counters import with_counter_file
from overlace.lifting.data_flow import data_flow
from overlace.program.edits.independence import with_independent, with_traced
from overlace.program.edits.patterns import matching_names
from overlace.trace.arrays import rows_in
from overlace.trace.frameworks.names import kernel_label
from overlace.trace.launches import STREAM
from overlace.trace.tables import Trace
from overlace.workloads.file import name_of, read_workload
from overlace.workloads.lifting import workload_program


def studied(part: Part, wanted_range: str | None) -> Study | Trace:
    """Return the bare trace where it has no device work to study."""
    if (given := part.workload) is None:
        trace = part.read()
        return trace if trace.activities.is_empty() else study(trace, wanted_range)
    workload = read_workload(given)
    try:
        program = workload_program(workload)
    except OverlaceError as error:
        raise OverlaceError(
            f"{given if isinstance(given, Path) else 'Workload'}: {error}"
        ) from None
    if wanted_range is not None:
        raise OverlaceError("A workload has no ranges. Leave --range out.")
    return study_of_program(program, name_of(given))


def with_communication(trace: Trace, pattern: str | None) -> Trace:
    """Mark the kernels that the user's pattern matches as collectives."""
    if pattern is None:
        return trace
    if not pattern:
        raise OverlaceError("--communication needs a pattern, as in my_all_reduce.")
    is_kernel = pl.col("kind") == "kernel"
    names = trace.activities.filter(is_kernel)["name"].unique(maintain_order=True).to_list()
    matching = list(compress(names, matching_names(pattern, names)))
    if not matching:  # No error: only some of a job's ranks, or one of two runs, may have them.
        note = f"--communication marked nothing. {no_match(pattern, 'kernel', map(kernel_label, names))}"
        return replace(trace, notes=(note, *trace.notes))
    marks = pl.when(is_kernel & pl.col("name").is_in(matching)).then("name")
    return replace(
        trace, activities=trace.activities.with_columns(pl.col("collective").fill_null(marks))
    )


def with_counts(recorded: Study, counters: str | os.PathLike[str] | None) -> Study:
    """Join a file of counters to the kernels, or else those that the recording has."""
    counted = (
        recorded_counters(recorded.trace) if counters is None else read_counters(Path(counters))
    )
    if counted is None:
        return recorded
    try:
        program = with_counter_file(recorded.program, counted)
    except OverlaceError:
        if counters is not None:
            raise
        return recorded  # The recording's counters are not those that the model uses.
    notes = tuple(dict.fromkeys(recorded.trace.notes + program.notes))
    trace = replace(recorded.trace, notes=notes)
    return replace(recorded, trace=trace, timeline=replace(recorded.timeline, program=program))


def patterns_of(independent: Sequence[str] | str | None) -> tuple[str, ...]:
    patterns = (independent,) if isinstance(independent, str) else tuple(independent or ())
    if not all(isinstance(pattern, str) and pattern for pattern in patterns):
        raise OverlaceError(r"--independent needs a pattern, as in 'branch\d'.")
    return patterns


def with_dependencies(
    recorded: Study, independent: Sequence[str], dependencies: str | os.PathLike[str] | None
) -> Study:
    """Tell the program what the user, or an execution trace, knows of its data dependencies."""
    program, notes = recorded.program, recorded.trace.notes
    if not independent and dependencies is None:
        return recorded
    if program.knows_dependencies:
        flag = "--independent" if independent else "--dependencies"
        raise OverlaceError(f"A workload states its dependencies with `after`. Leave {flag} out.")
    if dependencies is not None:
        whole = recorded.uncut or recorded.trace  # A few operators could match anywhere.
        flow, row = data_flow(whole, Path(dependencies)), np.arange(whole.activities.height)
        if recorded.uncut:
            keys = recorded.trace.activities.select(*STREAM, "start_ns", "end_ns")
            row = rows_in(
                keys.select(pl.when(pl.struct(pl.all()).is_first_distinct()).then(pl.all())),
                whole.activities,
            )
        program = with_traced(program, row[flow.before], row[flow.after], row[flow.covered])
        notes = (*flow.notes, *notes)
    if independent:
        program = with_independent(program, independent)
    trace = replace(recorded.trace, notes=tuple(dict.fromkeys(program.notes + notes)))
    return replace(recorded, trace=trace, timeline=replace(recorded.timeline, program=program))
