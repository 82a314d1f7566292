"""Notes on what a trace lacks or cannot explain, which qualify every figure."""

import re

import numpy as np

from overlace.analysis.losses import unread_sentence
from overlace.analysis.study import Study
from overlace.notes import Note
from overlace.program.costing.paging import hides_its_migrations
from overlace.program.model import Program
from overlace.program.timeline import Timeline
from overlace.trace.arrays import NONE, Flags, at, flags_at, one_of
from overlace.trace.frameworks.call_kinds import COPIES, FILLS, LAUNCHES
from overlace.units import counted, format_ns, format_share

_NOTABLE = 0.05  # Of the step or the span.


def caveats(study: Study) -> list[str]:
    """The most serious come first."""
    timeline, program, ops = study.timeline, study.program, study.program.ops
    is_first_run = flags_at(np.unique(ops.name, return_index=True)[1].astype(np.int64), len(ops))
    may_compile = is_first_run & ops.is_kernel & program.uses_opencl
    compiling_ns = int(ops.stall_ns[may_compile].sum())
    notes = [
        *study.losses.opening,
        _unexplained_stalls(study, compiling_ns),
        _slow_first_launches(timeline, is_first_run),
        *study.losses.notes,
        *study.trace.notes,
        *_assumptions(program),
    ]
    if compiling_ns > _NOTABLE * timeline.span_ns:
        text = "Kernels waited {time} before their first run, as when a driver compiles them."
        notes.append(Note("compiling", text, time=format_ns(compiling_ns)))
    return [note for note in notes if note]


def _assumptions(program: Program) -> list[str]:
    ops, calls, notes = program.ops, program.calls, list[str]()
    if count := (ops.call == NONE).sum():
        what = counted(count, "device activity was", "device activities were")
        text = "{what} launched before the recording: taken as queued from its start."
        notes.append(Note("queued_before_recording", text, what=what))
    is_fill = np.array([bool(re.search(FILLS, name)) for name in program.call_names], np.bool_)
    is_launch = one_of(calls.kind, (*LAUNCHES, *COPIES)) & ~at(is_fill, calls.name, False)
    if count := (is_launch & ~flags_at(ops.call, len(calls))).sum():
        text = (
            "{what} ran nothing, being captured for a graph, empty or lost: counted as host time."
        )
        notes.append(Note("empty_launches", text, what=counted(count, "launch", "launches")))
    if count := program.edges.is_inferred.sum():
        what = counted(count, "wait between streams is", "waits between streams are")
        text = "{what} inferred from timing. Predicted intervals allow for errors in this."
        notes.append(Note("inferred_waits", text, what=what))
    if hides_its_migrations(program):
        notes.append(
            "The program uses managed memory, and the trace has no page migrations, so kernels' "
            "times may include waits for pages."
        )
    if not len(program.steps) and not program.knows_dependencies:
        notes.append("No repeating step was found, so the figures describe the whole span.")
    return notes


def _slow_first_launches(timeline: Timeline, is_first_run: Flags) -> Note | None:
    program, calls = timeline.program, timeline.program.calls
    is_slow = program.first_launches & program.in_focus(calls.step)
    # A kernel that has run before has no code to load.
    is_slow &= flags_at(program.ops.call[is_first_run], len(calls))
    time_ns = (calls.cost_ns + calls.return_ns)[is_slow].sum()
    if time_ns <= _NOTABLE * timeline.measure_ns * program.repetitions:
        return None
    return Note(
        "first_launches",
        "{what} cost {time}, as a kernel's first launch does when it loads code. "
        "Record after a warm-up run.",
        what=counted(is_slow.sum(), "slow launch", "slow launches"),
        time=format_ns(time_ns),
    )


def _unexplained_stalls(study: Study, compiling_ns: int) -> Note | None:
    timeline = study.timeline
    time_ns = timeline.unexplained.total
    if time_ns - compiling_ns <= _NOTABLE * timeline.span_ns:
        return None
    text = (
        "The work that the figures leave out probably fills {time} of stalls, {share} of the span."
        if unread_sentence(study.trace)
        else "Nothing in the trace explains {time} of stalls, {share} of the span: events are "
        "missing, or another process used the GPU."
    )
    return Note(
        "unexplained_stalls",
        f"{text} Predictions keep these stalls.",
        time=format_ns(time_ns),
        share=format_share(time_ns, timeline.span_ns),
    )
