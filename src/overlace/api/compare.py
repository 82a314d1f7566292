"""overlace.compare"""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from overlace.changes.spelling import parse_changes
from overlace.comparing.comparing import comparison_of
from overlace.comparing.result import Comparison
from overlace.comparing.sides import Side
from overlace.errors import OverlaceError
from overlace.job.job import read_job
from overlace.job.parts import Source
from overlace.job.predicting import prediction_of
from overlace.job.rank_summary import ReadOptions
from overlace.report.outputs import check_outputs

_PERCENTAGE = re.compile(r"\s*\+?(\d{1,9}(?:\.\d*)?|\.\d+)\s*(%?)\s*")


def compare(
    before: Source,
    after: Source,
    *,
    changes: Sequence[str] | str = (),
    range: str | None = None,
    communication: str | None = None,
    fail_above: str | float | None = None,
    cluster: str | None = None,
    html: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Say whether the step changed between two runs, and what accounts for the difference.

    `changes` are predicted from `before` alone, beside what happened. With `fail_above`, as in
    "5%", `failed` says whether the mean or the median step is slower by more than that, and noise
    does not excuse it.

    >>> result = overlace.compare(
    ...     "examples/synthetic_training.json.gz",
    ...     "examples/synthetic_regression.json.gz",
    ...     fail_above="5%",
    ... )
    >>> result.outcome, result.failed
    ('slower', True)
    """
    limit = None if fail_above is None else _fraction(fail_above)
    parsed = parse_changes([changes] if isinstance(changes, str) else changes or ())
    check_outputs([before, after], html=html)
    options = ReadOptions(
        range=range,
        communication=communication,
        by="operator",
        explains=True,
        simulates=False,
        named_ranks=tuple(c.shown_rank for c in parsed if c.shown_rank is not None),
        keeps_timeline=html is not None,
        keeps_study=True,
    )
    old = _read(before, "Before", replace(options, simulates=bool(parsed)), cluster)
    prediction = prediction_of([old.job], parsed) if parsed else None
    result = comparison_of(old, _read(after, "After", options, cluster), limit, prediction)
    return result.with_page(result.timelines, html)


def _fraction(percentage: str | float) -> float:
    match = _PERCENTAGE.fullmatch(str(percentage))
    if not match:
        raise OverlaceError(f'"{percentage}" is not a percentage. Give --fail-above one like 5%.')
    percent = float(match[1])
    if not match[2] and 0 < percent < 1:
        raise OverlaceError(
            f"--fail-above {percentage} is ambiguous. Write {percent:g}% or {100 * percent:g}%."
        )
    return percent / 100


def _read(source: Source, name: str, options: ReadOptions, cluster: str | None) -> Side:
    try:
        return Side(read_job([source], options, cluster))
    except OverlaceError as error:
        raise OverlaceError(f"{name}: {error}") from error
