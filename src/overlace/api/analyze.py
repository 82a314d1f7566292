"""overlace.analyze"""

import os
from dataclasses import replace

from overlace.advice.calibration import calibrate
from overlace.advice.ranking import rank
from overlace.analysis import attribution
from overlace.analysis.breakdown import device_table
from overlace.analysis.critical_path import critical_path, critical_path_table
from overlace.analysis.energy import RESOLUTION_NOTE
from overlace.analysis.idle import find_gaps, idle_table
from overlace.analysis.kernel_table import kernel_table
from overlace.analysis.no_overlap import no_overlap_table
from overlace.analysis.overhead import estimate_overhead
from overlace.analysis.range_table import range_table
from overlace.analysis.rates import rate_table
from overlace.analysis.step_summary import summarise_steps
from overlace.analysis.study import Study
from overlace.analysis.verdict import profiler_sentence, verdict
from overlace.api.load import NO_DEVICE_WORK, Source, duration_ns
from overlace.api.sources import studied_sources
from overlace.report.results import Analysis

_NOTABLE_IDLE = 0.05


def analyze(
    *sources: Source,
    range: str | None = None,
    by: str | None = None,
    unprofiled_step: str | int | None = None,
    counters: str | os.PathLike[str] | None = None,
    advice: bool = True,
) -> Analysis:
    """Explain where a trace's time went, and rank the changes that would shorten it.

    `range` is a step's or annotation's name, `NAME@K`, or `START:END`. `by` is kernel, operator,
    range, module or source. `unprofiled_step` is a step's time without the profiler, as "12ms" or
    in nanoseconds. `counters` is a file from ncu or nvprof --metrics. With `advice=False`
    nothing is simulated.

    >>> result = overlace.analyze("examples/synthetic_training.json.gz")
    >>> result.devices["bound"][0]
    'host'
    """
    if by is not None:
        attribution.check_grouping(by)
    unprofiled_step_ns = duration_ns(unprofiled_step)
    studied = studied_sources(sources, range, counters)
    if not isinstance(studied, Study):
        return Analysis(
            source=studied.source,
            profiler=studied.profiler,
            verdict=NO_DEVICE_WORK,
            notes=[NO_DEVICE_WORK, *studied.notes],
        )
    result = _explained(studied, by, is_profiler_known=unprofiled_step_ns is not None and advice)
    return _advised(result, studied, unprofiled_step_ns) if advice else result


def _explained(studied: Study, by: str | None, *, is_profiler_known: bool) -> Analysis:
    gaps, path = find_gaps(studied), critical_path(studied.timeline)
    devices, idle = device_table(studied), idle_table(studied, gaps)
    steps, overhead = summarise_steps(studied, gaps), estimate_overhead(studied.program)
    # Where the GPU never waits for the host, the profiler's cost changes nothing.
    waits_for_host = sum(devices["idle_ns"]) > _NOTABLE_IDLE * sum(devices["span_ns"])
    inflation = profiler_sentence(overhead) if waits_for_host and not is_profiler_known else None
    notes = [*studied.notes, inflation, RESOLUTION_NOTE if devices["energy_j"].count() else None]
    owners = None
    if by is not None:
        owners = attribution.attribution_table(studied, attribution.owned_time(studied, gaps, by))
        notes.insert(0, attribution.missing_owners_note(owners, by))
    return Analysis(
        source=studied.trace.source,
        profiler=studied.trace.profiler,
        verdict=verdict(
            studied, gaps, devices, idle, steps, None if is_profiler_known else overhead
        ),
        devices=devices,
        steps=steps,
        kernels=kernel_table(studied, path.ops),
        ranges=range_table(studied, gaps),
        idle=idle,
        critical_path=critical_path_table(studied, path),
        no_overlap=no_overlap_table(studied),
        rates=rate_table(studied),
        by=by,
        attribution=owners,
        profiler_overhead=overhead,
        notes=[note for note in notes if note],
    )


def _advised(result: Analysis, studied: Study, unprofiled_step_ns: int | None) -> Analysis:
    assert result.profiler_overhead
    forecaster, replay = calibrate(studied.timeline, result.profiler_overhead, unprofiled_step_ns)
    ranking, baseline = rank(forecaster), forecaster.baseline
    return replace(
        result,
        replay=replay,
        baseline_ns=baseline.span_ns,
        baseline_step_ns=baseline.step_ns,
        advice=ranking.advice,
        not_advised=ranking.not_advised,
        ceilings=ranking.ceilings,
        notes=list(dict.fromkeys([*baseline.program.notes, *result.notes, *ranking.notes])),
    )
