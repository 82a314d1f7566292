"""overlace.analyze"""

import os
from dataclasses import replace

import numpy as np

from overlace.advice.calibration import calibrate
from overlace.advice.ranking import rank
from overlace.analysis import attribution
from overlace.api.combining import combined
from overlace.api.job import Job, read_job
from overlace.api.parts import Source
from overlace.api.reducing import Wanted
from overlace.report.results import Analysis
from overlace.units import duration_ns

# Advice takes some fifty simulations.
_MOST_ADVISED_CALLS = 200_000
_MOST_ADVISED_RANKS = 32


def analyze(
    *sources: Source,
    range: str | None = None,
    by: str | None = None,
    unprofiled_step: str | int | None = None,
    counters: str | os.PathLike[str] | None = None,
    advice: bool = True,
    cluster: str | None = None,
) -> Analysis:
    """Explain where a trace's time went, and rank the changes that would shorten it.

    `range` is a step's or annotation's name, `NAME@K`, or `START:END`. `by` is kernel, operator,
    range, module or source. `unprofiled_step` is a step's time without the profiler, as "12ms" or
    in nanoseconds. `counters` is a file from ncu or nvprof --metrics. With `advice=False`
    nothing is simulated. `cluster` is a Dask scheduler's address, or "local", to read ranks on.

    >>> result = overlace.analyze("examples/synthetic_training.json.gz")
    >>> result.devices["bound"][0]
    'host'
    """
    if by is not None:
        attribution.check_grouping(by)
    unprofiled_step_ns = duration_ns(unprofiled_step)
    wanted = Wanted(
        range=range,
        counters=counters,
        by=by,
        explains=True,
        simulates=advice,
        is_profiler_known=unprofiled_step_ns is not None and advice,
    )
    job = read_job(sources, wanted, cluster)
    result = combined(job)
    return _advised(result, job, unprofiled_step_ns) if advice and job.working else result


def _advised(result: Analysis, job: Job, unprofiled_step_ns: int | None) -> Analysis:
    places, notes = _simulated(job, result), []
    if len(places) < len(job.working):
        notes.append(
            f"Advice simulates {len(places):,} of the {len(job.working):,} ranks, from the one that "
            "holds the others up most to the one that does least. `overlace predict` simulates all."
        )
    forecaster, replay = calibrate(job.replayable(places), job.overhead, unprofiled_step_ns)
    ranking, baseline = rank(forecaster), forecaster.baseline
    return replace(
        result,
        replay=replay,
        baseline_ns=baseline.span_ns,
        baseline_step_ns=baseline.step_ns,
        advice=ranking.advice,
        not_advised=ranking.not_advised,
        ceilings=ranking.ceilings,
        notes=list(dict.fromkeys([*baseline.program.notes, *result.notes, *notes, *ranking.notes])),
    )


def _simulated(job: Job, result: Analysis) -> list[int]:
    """All ranks, or as many as the time allows."""
    working = job.working
    calls = sum(len(own.program.calls) for rank in job.ranks if (own := rank.replayable))
    count = min(max(_MOST_ADVISED_CALLS * len(working) // max(calls, 1), 2), _MOST_ADVISED_RANKS)
    if count >= len(working):
        return working
    caused_ns = result.ranks["caused_wait_ns"].fill_null(0).to_numpy()[working]
    by_blame = np.array(working)[np.argsort(-caused_ns, kind="stable")]
    return sorted(by_blame[np.linspace(0, len(working) - 1, count).round().astype(int)].tolist())
