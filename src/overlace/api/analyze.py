"""overlace.analyze"""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from overlace.analysis.attribution import check_grouping
from overlace.errors import OverlaceError
from overlace.job.advising import analysis_of
from overlace.job.job import read_job
from overlace.job.parts import Source
from overlace.job.rank_summary import ReadOptions
from overlace.job.results import Analysis
from overlace.job.sources import patterns_of
from overlace.report.outputs import check_outputs
from overlace.units import duration_ns

_DEMO = Path(__file__).with_name("synthetic_demo.json.gz")


def analyze(
    *sources: Source,
    range: str | None = None,
    by: str | None = None,
    unprofiled_step: str | int | None = None,
    counters: str | os.PathLike[str] | None = None,
    communication: str | None = None,
    independent: Sequence[str] | str = (),
    dependencies: str | os.PathLike[str] | None = None,
    advice: bool = True,
    cluster: str | None = None,
    html: str | os.PathLike[str] | None = None,
    demo: bool = False,
) -> Analysis:
    """Explain where a trace's time went, and rank the changes that would shorten it.

    `range` is a step's or annotation's name, `NAME@K`, or `START:END`. `by` is kernel, operator,
    range, module or source. `unprofiled_step` is a step's time without the profiler, as "12ms" or
    in nanoseconds. `counters` is a file from ncu or nvprof --metrics. With `advice=False`
    nothing is simulated. `cluster` is a Dask scheduler's address, or "local", to read ranks on.
    `independent` has patterns of work that does not depend on each other, and `dependencies` is a
    PyTorch execution trace of the same run.
    `html` names a report to write. A source can also be a finished `torch.profiler.profile`.

    >>> result = overlace.analyze("examples/synthetic_training.json.gz")
    >>> result.devices["bound"][0]
    'host'
    """
    if by is not None:
        check_grouping(by)
    unprofiled_step_ns = duration_ns(unprofiled_step)
    if demo and sources:
        raise OverlaceError("--demo brings its own trace. Give it no other.")
    if not demo and not sources:
        raise OverlaceError("Give a trace to read, or try --demo.")
    check_outputs([*sources, counters, dependencies], html=html)
    options = ReadOptions(
        range=range,
        counters=counters,
        communication=communication,
        independent=patterns_of(independent),
        dependencies=dependencies,
        by=by,
        explains=True,
        simulates=advice,
        advises=advice,
        is_profiler_known=unprofiled_step_ns is not None and advice,
        keeps_timeline=html is not None,
    )
    result = analysis_of(read_job(sources or [_DEMO], options, cluster), unprofiled_step_ns)
    if demo:
        result = replace(result, notes=["This trace is synthetic: no GPU ran it.", *result.notes])
    if unprofiled_step_ns is not None and not advice:
        unused = "--unprofiled-step corrects predictions, and --no-advice makes none."
        result = replace(result, notes=[unused, *result.notes])
    return result.with_page(result.timelines, html)
