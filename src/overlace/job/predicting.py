"""Predicts a job after some changes, or several programs on one GPU."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from overlace.advice.calibration import calibrate
from overlace.advice.estimate import NO_DEVICE_WORK, estimate
from overlace.advice.obstacles import conditions
from overlace.advice.scaling import scaling_of
from overlace.advice.sharing import sharing_forecaster, tenants
from overlace.analysis.ranks import waits_by_rank
from overlace.analysis.verdict import profiler_sentence
from overlace.changes.base import Change
from overlace.errors import OverlaceError
from overlace.formats.writers.perfetto import write_perfetto
from overlace.job.combining import notes_of
from overlace.job.job import Job
from overlace.job.results import Prediction
from overlace.program.costing.energy import energy_j
from overlace.program.model import Sharing
from overlace.program.scope import SPAN
from overlace.program.timeline import Timeline
from overlace.result import Shown
from overlace.simulator.as_trace import as_trace
from overlace.trace.ranks.matching import with_waits
from overlace.trace.rebasing import shifted


def prediction_of(
    jobs: Sequence[Job],
    changes: Sequence[Change],
    unprofiled_step_ns: int | None = None,
    sharing: Sharing | None = None,
    save: str | os.PathLike[str] | None = None,
) -> Prediction:
    spellings = [change.spelling for change in changes]
    if empty := next((job for job in jobs if not job.working), None):
        if save is not None:  # An older prediction at that path must not pass for this one.
            raise OverlaceError(
                f"{empty.name} has no device work, so there is no prediction to save."
            )
        return Prediction(
            source=empty.name, changes=spellings, notes=notes_of(empty), **NO_DEVICE_WORK
        )
    names = [job.name for job in jobs]
    alone, replays = zip(
        *(
            calibrate(job.replayable(job.simulated), job.overhead, unprofiled_step_ns)
            for job in jobs
        ),
        strict=True,
    )
    forecaster = sharing_forecaster(names, alone, sharing) if sharing else alone[0]
    # Programs that share a GPU each have a step of their own.
    figures, timeline = estimate(forecaster, changes, SPAN if sharing else forecaster.program.scope)
    saving: list[str] = []
    if save is not None:
        predicted = as_trace(timeline, names[0])
        saving += write_perfetto(shifted(predicted, jobs[0].origin_ns), Path(save))
    obstacles, requires = conditions(forecaster, changes)
    on_profiler = profiler_sentence(jobs[0].overhead) if unprofiled_step_ns is None else None
    notes = [
        *(obstacle.sentence for obstacle in obstacles),
        *(
            f"{change.spelling} is not advised: {why}."
            for change in changes
            if (why := change.objection(forecaster.program))
        ),
        *timeline.program.notes,
        *(note for job in jobs for note in notes_of(job)),
        on_profiler,
        *saving,
    ]
    result = Prediction(
        source=" and ".join(names),
        changes=spellings,
        programs=tenants(names, alone, timeline) if sharing else [],
        **figures,
        replay=None if sharing else replays[0],
        baseline_energy_j=jobs[0].of_all_ranks(energy_j(forecaster.baseline)),
        energy_j=jobs[0].of_all_ranks(energy_j(timeline)),
        scaling=None if sharing else scaling_of(forecaster, changes, timeline),
        obstacles=obstacles,
        requires=requires,
        _shows_energy=any(change.is_about_energy for change in changes),
        notes=[note for note in dict.fromkeys(notes) if note],
        _timelines=partial(_timelines, jobs[0], changes, timeline, sharing),
    )
    if result.exceeds_memory:
        return replace(result, notes=[result.memory_sentence, *result.notes])
    return result


def _timelines(
    job: Job, changes: Sequence[Change], timeline: Timeline, sharing: Sharing | None
) -> list[Shown]:
    changed = [change.shown_rank for change in changes if change.shown_rank is not None]
    rank = changed[0] if changed else _most_waited_for(job)
    predicted = Shown(key="predicted", label="Predicted", timeline=timeline, rank=rank)
    return [replace(shown, by_step=sharing is None) for shown in (*job.recorded(rank), predicted)]


def _most_waited_for(job: Job) -> int:
    waits = waits_by_rank(with_waits(job.exchanges), SPAN)
    caused_ns = dict(waits.select("rank", "caused_wait_ns").drop_nulls().rows())
    return max((rank.rank for rank in job.simulated), key=lambda rank: caused_ns.get(rank, 0))
