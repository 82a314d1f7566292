"""A worker's task: reads one part of a job, and keeps a summary and a program for each rank."""

import hashlib
import os
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import polars as pl

from overlace.advice.calibration import Replayable, replayable
from overlace.analysis.caveats import caveats
from overlace.analysis.losses import Losses
from overlace.analysis.overhead import Overhead, estimate_overhead
from overlace.analysis.study import Study
from overlace.analysis.study import study as study_trace
from overlace.errors import OverlaceError
from overlace.job.explaining import explained, step_table, without_timeline
from overlace.job.heap import trim_heap
from overlace.job.parts import Part
from overlace.job.results import Analysis
from overlace.job.sources import studied, with_communication, with_counts, with_dependencies
from overlace.program.edits.independence import mismatches
from overlace.program.timeline import Timeline
from overlace.trace.arrays import NONE, Ints, at, filled, ints, max_by, rows_in
from overlace.trace.frameworks.call_kinds import CallKind
from overlace.trace.ranks.exchanges import ON_HOST
from overlace.trace.ranks.merging import Clocked, by_rank, clocked, ranks_of
from overlace.trace.tables import ACTIVITIES, CALLS, Trace

_NO_PART = Part("")  # A worker does not send its input back.


@dataclass(frozen=True, slots=True, kw_only=True)
class ReadOptions:
    range: str | None = None
    counters: str | os.PathLike[str] | None = None
    communication: str | None = None
    independent: tuple[str, ...] = ()
    dependencies: str | os.PathLike[str] | None = None
    by: str | None = None
    explains: bool = False
    simulates: bool = True
    advises: bool = False  # That takes many simulations, so fewer ranks are in them.
    # Of a large job only some ranks are simulated. These two ask for more.
    named_ranks: tuple[int, ...] = ()
    simulates_all: bool = False
    is_profiler_known: bool = False  # The user has timed a step without it.
    keeps_timeline: bool = False  # For a page.
    keeps_study: bool = False  # It holds every event, so it never leaves a worker.


@dataclass(frozen=True, slots=True, kw_only=True)
class Work:
    """What tells ranks apart without their programs."""

    signature: bytes = b""  # The same for ranks that run the same kernels on the same model of GPU.
    calls: int = 0
    compute_ns: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class RankSummary:
    """One rank. It has an `overhead` if it has device work, and a `replayable` if it is simulated."""

    rank: int
    job_ranks: int | None
    analysis: Analysis
    clocked: Clocked  # Its exchanges have rows of the program, or NONE, and a `weight` in a step.
    replayable: Replayable | None = None
    overhead: Overhead | None = None
    work: Work = Work()
    losses: Losses = field(default_factory=Losses)
    steps: pl.DataFrame = field(default_factory=pl.DataFrame)
    unmatched: dict[str, str] = field(default_factory=dict)  # Errors, by --independent's pattern.
    origin_ns: int = 0
    part: Part = _NO_PART
    timeline: Timeline | None = None
    study: Study | None = None

    def as_rank(self, rank: int) -> Self:
        recorded = self.replayable
        if recorded:
            program = recorded.program
            threads = replace(program.threads, rank=np.full(len(program.threads), rank))
            gpus = tuple(replace(gpu, rank=rank) for gpu in program.gpus)
            recorded = replace(recorded, program=replace(program, threads=threads, gpus=gpus))
        devices = self.analysis.devices.with_columns(rank=pl.lit(rank, pl.Int64))
        exchanges = self.clocked.exchanges.with_columns(rank=pl.lit(rank, pl.Int32))
        memory = self.analysis.memory and replace(self.analysis.memory, rank=rank)
        return replace(
            self,
            rank=rank,
            replayable=recorded,
            analysis=replace(self.analysis, devices=devices, memory=memory),
            clocked=replace(self.clocked, exchanges=exchanges),
        )


def summarise_part(part: Part, options: ReadOptions) -> list[RankSummary] | str:
    """Its ranks, or why it cannot be read. One bad file must not end the reading of a job."""
    try:
        with part.opened() as opened:
            if opened.workload is not None:
                if options.communication is not None:
                    raise OverlaceError("A workload has no collectives. Leave --communication out.")
                return [_summary(studied(opened, options.range), options)]
            traces = by_rank(with_communication(opened.read(), options.communication))
            check_one_rank(len(traces), options)
            # Each trace is handed over, so that its tables go as soon as they are replaced.
            return [
                _summary(
                    traces.pop(0)
                    if traces[0].activities.is_empty()
                    else study_trace(traces.pop(0), options.range),
                    options,
                )
                for _ in range(len(traces))
            ]
    except OverlaceError as error:
        return str(error)


def check_one_rank(ranks: int, options: ReadOptions) -> None:
    if ranks > 1 and options.dependencies is not None:
        raise OverlaceError(
            f"An execution trace describes one process, and this job has {ranks:,}. With "
            "--dependencies, give only the profile of the rank that wrote it."
        )


def _summary(study: Study | Trace, options: ReadOptions) -> RankSummary:
    trace = study if isinstance(study, Trace) else study.trace
    timing = clocked(trace)
    rank = next(iter(ranks_of(trace)), trace.devices[0].rank if trace.devices else 0)
    if isinstance(study, Trace):
        none = pl.lit(NONE, pl.Int64)
        exchanges = timing.exchanges.with_columns(op=none, done_op=none, weight=0.0)
        return RankSummary(
            rank=rank,
            job_ranks=trace.job_ranks,
            analysis=without_timeline(trace),
            clocked=replace(timing, exchanges=exchanges),
        )
    study = with_counts(study, options.counters)
    unmatched = mismatches(study.program, options.independent)  # Another rank may match them.
    independent = [pattern for pattern in options.independent if pattern not in unmatched]
    study = with_dependencies(study, independent, options.dependencies)
    first_ns, last_ns = (edge + study.origin_ns for edge in study.timeline.extent_ns)
    exchanges = _with_program_rows(timing.exchanges, study)
    if not options.keeps_study:  # The timeline has taken their place.
        trace = replace(study.trace, activities=ACTIVITIES.to_frame(), calls=CALLS.to_frame())
        study = replace(study, trace=trace, uncut=None)
    trim_heap()
    if options.explains:
        analysis = explained(study, options.by, options.is_profiler_known)
    else:
        analysis = Analysis(
            source=trace.source, profiler=trace.profiler, verdict="", notes=caveats(study)
        )
    trim_heap()
    return RankSummary(
        rank=rank,
        job_ranks=trace.job_ranks,
        analysis=analysis,
        clocked=replace(timing, extent_ns=(first_ns, last_ns), exchanges=exchanges),
        replayable=replayable(study.timeline) if options.simulates else None,
        overhead=analysis.profiler_overhead or estimate_overhead(study.program),
        work=_work(study, analysis),
        losses=study.losses,
        unmatched=unmatched,
        steps=step_table(study),
        origin_ns=study.origin_ns,
        timeline=study.timeline if options.keeps_timeline else None,
        study=study if options.keeps_study else None,
    )


def _work(study: Study, analysis: Analysis) -> Work:
    program, ops = study.program, study.program.ops
    names = {program.op_names[name] for name in np.unique(ops.name)}
    names |= {gpu.device.name for gpu in program.gpus}
    kernels_ns = int(ops.recorded_ns[ops.is_kernel & ~ops.is_collective].sum())
    return Work(
        signature=hashlib.sha256(ascii(sorted(names)).encode()).digest(),
        calls=len(program.calls),
        compute_ns=max(analysis.devices["compute_ns"], default=kernels_ns),
    )


def _with_program_rows(exchanges: pl.DataFrame, study: Study) -> pl.DataFrame:
    """Add each exchange's operation or calls, and put its times back on the file's clock."""
    program = study.program
    ops, calls = program.ops, program.calls
    op_of_activity = max_by(ops.activity, np.arange(len(ops)), study.trace.activities.height, NONE)
    mpi_calls = np.flatnonzero(calls.kind == CallKind.MESSAGE)
    starts = pl.DataFrame(
        {
            "process": program.call_process[mpi_calls],
            "start_ns": study.timeline.call_start_ns[mpi_calls],
        }
    ).select(pl.when(pl.struct(pl.all()).is_first_distinct()).then(pl.all()))
    lifted_call = at(mpi_calls, rows_in(starts, study.trace.calls)) if len(mpi_calls) else filled(0)
    on_host = ints(exchanges["device"]) == ON_HOST

    def look_up(of_calls: Ints, of_ops: Ints, call: Ints, op: Ints) -> Ints:
        on_device = at(of_ops, np.where(on_host, NONE, op))
        return np.where(on_host, at(of_calls, np.where(on_host, call, NONE)), on_device)

    row, done_row = (
        look_up(lifted_call, op_of_activity, rows, rows)
        for rows in (ints(exchanges["row"]), ints(exchanges["done_row"]))
    )
    step = look_up(calls.step, ops.step, done_row, row)
    step_count = study.step.count / max(len(np.unique(program.steps.process)), 1)
    return exchanges.with_columns(
        pl.col("start_ns", "waits_from_ns", "end_ns") + study.origin_ns,
        op=pl.Series(row, dtype=pl.Int64),
        done_op=pl.Series(done_row, dtype=pl.Int64),
        weight=pl.Series(study.step.includes(step) / max(step_count, 1), dtype=pl.Float64),
    )
