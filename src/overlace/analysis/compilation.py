"""Counts the regions, graph breaks and recompiles of `torch.compile`."""

import re
from dataclasses import dataclass

import numpy as np

from overlace.analysis.study import Study
from overlace.notes import Note
from overlace.program.edits import host_work
from overlace.trace.arrays import NONE, Flags, Ints, at
from overlace.trace.frameworks import compiler_ranges
from overlace.units import counted, format_ns

_NOTABLE = 0.02  # Of the steady steps' time.
_NOTABLE_JIT = 0.1


@dataclass(frozen=True, slots=True, kw_only=True)
class Compilation:
    regions: int
    graph_breaks: int
    recompiles: int  # Since the program started: a region's name says how many came before.
    compiles: int  # During the recording, as is their time.
    compile_ns: int
    steady_compile_ns: int  # The part that lies in steady steps.


def compilation(study: Study) -> Compilation | None:
    names, ranges = study.program.range_names, study.program.ranges

    def named(pattern: re.Pattern[str]) -> Flags:
        return np.array([bool(pattern.match(name)) for name in names], np.bool_)[ranges.name]

    is_region, is_work = named(compiler_ranges.REGION), named(compiler_ranges.COMPILER_WORK)
    graphs = len(np.unique(ranges.name[named(compiler_ranges.GRAPH)]))
    if not (is_region.any() or is_work.any() or graphs):
        return None
    regions, graph_breaks, recompiles = _counts(study, is_region)
    work = np.flatnonzero(is_work)
    work = work[study.outermost_around(is_work, work) == NONE]
    start_ns, end_ns = (times[work] for times in study.range_times_ns)
    return Compilation(
        regions=regions or graphs,
        graph_breaks=graph_breaks,
        recompiles=recompiles,
        compiles=int(named(compiler_ranges.FRAME_COMPILE).sum()),
        compile_ns=int((end_ns - start_ns).sum()),
        steady_compile_ns=int((end_ns - start_ns)[_in_steady_steps(study, work)].sum()),
    )


def _counts(study: Study, is_region: Flags) -> tuple[int, int, int]:
    """The code after a graph break is a frame of its own, which the region before it calls."""
    program, rows = study.program, np.flatnonzero(is_region)
    caller, name = study.outermost_around(is_region, rows), program.ranges.name[rows]
    ids = {
        k: match.groups()
        for k in np.unique(name).tolist()
        if (match := compiler_ranges.REGION.match(program.range_names[k])) and match[1]
    }
    if not ids:  # Frames cannot be told apart, so count those of the call that has the most.
        breaks = int(np.unique(caller[caller != NONE], return_counts=True)[1].max(initial=0))
        return breaks + bool(len(rows)), breaks, 0
    latest = dict(sorted((frame, int(compiles)) for frame, compiles in ids.values()))
    resumed = {ids[k][0] for k in np.unique(name[caller != NONE]).tolist() if k in ids}
    return len(latest), len(resumed), sum(latest.values())


def _in_steady_steps(study: Study, rows: Ints) -> Flags:
    """Compiling delays the next call, and so that call's step."""
    program = study.program
    following = np.minimum(program.ranges.end_call[rows] + 1, len(program.calls) - 1)
    return at(program.steps.is_steady, program.calls.step[following], False)


def jit_note(study: Study) -> Note | None:
    """A long pause just before a generated kernel's first launch is its compilation."""
    program, timeline, calls = study.program, study.timeline, study.program.calls
    # The span begins with the first operation, and holds no pause before that.
    is_inside = program.in_focus(calls.step) & (timeline.call_start_ns > timeline.extent_ns[0])
    pauses_ns = calls.think_ns[host_work.jit_calls(program) & is_inside]
    if pauses_ns.sum() <= _NOTABLE_JIT * timeline.measure_ns * program.repetitions:
        return None
    return Note(
        "jit_compiling",
        "JIT compilation of {kernels} takes {time}, once: warm up, and record again.",
        kernels=counted(len(pauses_ns), "kernel"),
        time=format_ns(int(pauses_ns.sum())),
    )


def compiling_note(study: Study, compiled: Compilation | None) -> Note | None:
    steps = study.program.steps
    if not compiled:
        return None
    if len(steps):
        time_ns, whole_ns = compiled.steady_compile_ns, study.step.time_ns[steps.is_steady].sum()
    else:
        time_ns, whole_ns = compiled.compile_ns, study.timeline.span_ns
    if time_ns <= _NOTABLE * whole_ns:
        return None
    return Note(
        "torch_compiling",
        "torch.compile spends {time} compiling during the {where}. Record after warm-up; if it "
        "goes on, TORCH_LOGS=recompiles says why.",
        time=format_ns(time_ns),
        where="steps" if len(steps) else "recording",
    )
