"""Reads the sources of `schedule`, workloads or traces, into one workload."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec import structs

from overlace.analysis.study import Study
from overlace.errors import OverlaceError
from overlace.hardware.catalog import find_device
from overlace.job.explaining import no_device_work
from overlace.job.loading import load_trace
from overlace.job.parts import Part, Source, parts_of
from overlace.job.sources import studied, with_counts, with_dependencies
from overlace.program.edits.gpus import recorded_on
from overlace.scheduling.from_traces import as_workload, counters_by_op
from overlace.scheduling.joining import joined
from overlace.scheduling.one_step import typical_step
from overlace.scheduling.problem import Work, in_stream_order, reorderable
from overlace.simulator.simulate import simulate
from overlace.trace.tables import Trace
from overlace.workloads.file import Workload, read_workload, rebased
from overlace.workloads.lifting import workload_program

MAX_OPS = 50_000


def work_of(
    sources: Sequence[Source],
    wanted_range: str | None,
    counters: str | os.PathLike[str] | None,
    device: str | None = None,
    independent: Sequence[str] = (),
    dependencies: str | os.PathLike[str] | None = None,
) -> Work:
    """`device` is the GPU that the traces ran on."""
    if not sources:
        raise OverlaceError(
            "Give a workload file, or the traces of programs that are to share a GPU."
        )
    if dependencies is not None and len(sources) > 1:
        raise OverlaceError("An execution trace belongs to one run. Give one trace with it.")
    parts = []
    for source in sources:
        part = parts_of([source]).parts[0]
        study = with_counts(_study(source, part, wanted_range, device), counters)
        study = with_dependencies(study, independent, dependencies)
        parts.append(
            _from_trace(study, device)
            if part.workload is None
            else _from_workload(part.workload, study, has_counter_file=counters is not None)
        )
    return _at_stated_clock(parts[0] if len(parts) == 1 else _joined(parts))


def _at_stated_clock(work: Work) -> Work:
    """A board may run at another clock than its built-in file has."""
    recorded = work.recorded_on
    if recorded is None or not recorded.is_builtin or recorded.clock_mhz is None:
        return work
    if recorded.clock_mhz == find_device(recorded.key).clock_mhz:
        return work
    return replace(work, workload=structs.replace(work.workload, clock=f"{recorded.clock_mhz:g}"))


def _joined(parts: list[Work]) -> Work:
    folder, name = parts[0].folder, " and ".join(part.name for part in parts)
    workload = joined(
        [parts[0].workload, *(rebased(p.workload, p.folder, folder) for p in parts[1:])]
    )
    _refuse_too_many(name, len(workload.ops))
    notes = [note for part in parts for note in part.notes]
    notes.append("The programs are taken to be launched from one thread, and to share the SMs.")
    if len(devices := {str(part.workload.device) for part in parts}) > 1:
        notes.append(
            f"They were timed on different GPUs ({', '.join(sorted(devices))}). Each keeps its "
            f"times, on {workload.device}."
        )
    _check_is_valid(name, workload)
    return replace(parts[0], name=name, workload=workload, notes=notes, step=None)


def _study(source: Source, part: Part, wanted_range: str | None, device: str | None) -> Study:
    study = studied(
        part if part.workload is not None else Part(part.name, given=load_trace(source)),
        wanted_range,
    )
    if isinstance(study, Trace):
        raise OverlaceError(f"{study.source}: {no_device_work(study)}")
    if device is not None:
        if part.workload is not None:
            raise OverlaceError("--device is for traces. A workload names its own device.")
        program = recorded_on(study.program, device)
        study = replace(study, timeline=replace(study.timeline, program=program))
    return study


def _from_workload(
    source: Path | Mapping[str, object], study: Study, has_counter_file: bool
) -> Work:
    _refuse_too_many(study.trace.source, len(study.program.ops))
    workload, notes = read_workload(source), list(study.trace.notes)
    if has_counter_file:
        counters = counters_by_op(study.program)
        for op, row in zip(workload.ops, np.argsort(study.program.ops.call), strict=True):
            op.counters = counters[row] or op.counters
    program = study.program
    if not program.states_dependencies:
        workload = in_stream_order(workload, program.ops.stream[np.argsort(program.ops.call)])
        notes.append("With copies and no `after`, each stream's order is kept. State `after`.")
    elif len(program.streams) < len(workload.ops):
        notes.append("Only `after` is kept as a dependency: the order of a stream may change.")
    return Work(
        name=study.trace.source,
        workload=reorderable(workload),
        folder=source.parent if isinstance(source, Path) else Path(),
        notes=notes,
    )


def _from_trace(study: Study, device: str | None) -> Work:
    name, gpus = study.trace.source, study.program.gpus
    if len(gpus) > 1:
        raise OverlaceError(f"{name} uses several GPUs, and a schedule is for one. Give one rank.")
    step = typical_step(study.timeline, study.is_chosen)
    _refuse_too_many(name, int(step.is_work.sum()))
    workload = as_workload(simulate(step.program), step.is_work, step.dependencies(step.whole))
    workload.device = device or workload.device
    _check_is_valid(name, workload)
    return Work(
        name=name,
        workload=reorderable(workload),
        folder=Path(),
        notes=list(study.trace.notes),
        step=step,
        recorded_on=gpus[0].device,
    )


def _check_is_valid(name: str, workload: Workload) -> None:
    try:
        workload_program(workload)
    except OverlaceError as error:
        raise OverlaceError(f"{name}: {error}") from None


def _refuse_too_many(name: str, op_count: int) -> None:
    if op_count > MAX_OPS:
        raise OverlaceError(
            f"{name}: {op_count:,} operations, and at most {MAX_OPS:,} can be scheduled. Take a "
            "part, with --range."
        )
