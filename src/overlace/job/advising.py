"""Adds advice to a job's analysis, and the timelines that its page shows."""

from dataclasses import replace
from functools import partial

from overlace.advice.calibration import calibrate
from overlace.advice.forecast import Forecaster
from overlace.advice.ranking import rank
from overlace.changes.spelling import parse_changes
from overlace.job.combining import combined
from overlace.job.job import Job
from overlace.job.results import Analysis
from overlace.notes import code_of
from overlace.result import Shown
from overlace.trace.tables import COUNTER_PASSES


def analysis_of(job: Job, unprofiled_step_ns: int | None) -> Analysis:
    """With advice, if the job was read with its programs."""
    result = combined(job)
    result = replace(result, _timelines=partial(job.recorded, result.lead_rank))
    if not (job.options.simulates and job.working) or COUNTER_PASSES in map(code_of, result.notes):
        return result
    if any(rank.losses.bars_advice for rank in job.ranks):
        withheld = "No advice is given, as a gain depends on the times of the missing kernels."
        return replace(result, notes=[withheld, *result.notes])
    forecaster, replay = calibrate(job.replayable(job.simulated), job.overhead, unprofiled_step_ns)
    straggler = result.straggler.rank if result.straggler else None
    ranking, baseline = rank(forecaster, straggler), forecaster.baseline
    result = replace(
        result,
        replay=replay,
        baseline_ns=baseline.span_ns,
        baseline_step_ns=baseline.step_ns,
        unprofiled_baseline_ns=forecaster.unprofiled.baseline_ns[forecaster.scope],
        _profiled_baseline_ns=forecaster.baseline_ns[forecaster.scope],
        advice=ranking.advice,
        not_advised=ranking.not_advised,
        ceilings=ranking.ceilings,
        notes=list(dict.fromkeys([*baseline.program.notes, *result.notes, *ranking.notes])),
    )
    return replace(result, _timelines=partial(_timelines, result, forecaster.unprofiled))


def _timelines(result: Analysis, forecaster: Forecaster) -> list[Shown]:
    titles = {one.change: one.title for ones in (result.advice, result.ceilings) for one in ones}
    predicted = (
        Shown(
            key=change,
            label=f"Predicted: {title}",
            timeline=forecaster.likely(parse_changes([change])),
            rank=result.lead_rank,
        )
        for change, title in titles.items()
    )
    return [*result.timelines(), *predicted]
