"""overlace.predict"""

import os
from collections.abc import Sequence
from pathlib import Path

from overlace.changes.spelling import known_changes, parse_changes
from overlace.errors import OverlaceError
from overlace.job.job import read_job
from overlace.job.parts import Source
from overlace.job.predicting import prediction_of
from overlace.job.rank_summary import ReadOptions
from overlace.job.results import Prediction
from overlace.job.sources import patterns_of
from overlace.program.model import Sharing
from overlace.report.outputs import check_outputs
from overlace.units import duration_ns


def predict(
    *sources: Source,
    changes: Sequence[str] | str = (),
    range: str | None = None,
    unprofiled_step: str | int | None = None,
    counters: str | os.PathLike[str] | None = None,
    communication: str | None = None,
    independent: Sequence[str] | str = (),
    dependencies: str | os.PathLike[str] | None = None,
    share_gpu: bool = False,
    mps: bool = False,
    save: str | os.PathLike[str] | None = None,
    cluster: str | None = None,
    html: str | os.PathLike[str] | None = None,
) -> Prediction:
    """Predict the span and the step after the changes, which are applied in order.

    With `share_gpu` the sources are programs that take turns on one GPU, and with `mps` they run
    on it at once. `save` writes the predicted timeline as a trace that `analyze` and Perfetto open.
    `independent` and `dependencies` say what may run side by side, as for `analyze`.

    >>> result = overlace.predict("examples/synthetic_training.json.gz", changes=["graph"])
    >>> result.low_step_ns < result.predicted_step_ns < result.baseline_step_ns
    True
    """
    _refuse_changes_among(sources)
    parsed = parse_changes([changes] if isinstance(changes, str) else changes or ())
    unprofiled_step_ns = duration_ns(unprofiled_step)
    sharing = _sharing(len(sources), share_gpu, mps)
    named_files = [file for change in parsed for file in change.input_files]
    check_outputs([*sources, counters, dependencies, *named_files], save=save, html=html)
    options = ReadOptions(
        range=range,
        counters=counters,
        communication=communication,
        independent=patterns_of(independent),
        dependencies=dependencies,
        keeps_timeline=html is not None,
        named_ranks=tuple(c.shown_rank for c in parsed if c.shown_rank is not None),
        simulates_all=save is not None or sharing is not None,
    )
    groups = [[source] for source in sources] if sharing else [sources]
    jobs = [read_job(group, options, cluster) for group in groups]
    result = prediction_of(jobs, parsed, unprofiled_step_ns, sharing, save)
    return result.with_page(result.timelines, html)


def _refuse_changes_among(sources: Sequence[Source]) -> None:
    """Such a source would pass for a rank's missing file, and the prediction would be of no change."""
    for path in (Path(source) for source in sources if isinstance(source, str | os.PathLike)):
        if str(path).partition("=")[0] in known_changes() and not os.path.lexists(path):
            raise OverlaceError(f"{path} is a change, not a file. Put --change before it.")


def _sharing(source_count: int, share_gpu: bool, mps: bool) -> Sharing | None:
    if (share_gpu or mps) and source_count < 2:
        raise OverlaceError(
            "Sharing a GPU takes two or more programs. Give one file twice for two copies."
        )
    return Sharing.MPS if mps else Sharing.TIME_SLICES if share_gpu else None
