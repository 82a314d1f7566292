"""From what a user names to something to study: a trace, the ranks of a job, or a workload."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from overlace.analysis.study import Study, study, study_of_program
from overlace.api.load import Source, load, workload_of
from overlace.errors import OverlaceError
from overlace.formats.counters import read_counters
from overlace.formats.recording_extras import recorded_counters
from overlace.program.counter_matching import with_counter_file
from overlace.trace.tables import Trace


def studied_sources(
    sources: Sequence[Source],
    wanted_range: str | None,
    counters: str | os.PathLike[str] | None = None,
) -> Study | Trace:
    """Return the bare trace where it has no device work to study."""
    counted = None if counters is None else read_counters(Path(counters))
    studied = _studied(sources, wanted_range)
    if not isinstance(studied, Study):
        return studied
    if counted is None and not (counted := recorded_counters(studied.trace)):
        return studied
    try:
        program = with_counter_file(studied.program, counted)
    except OverlaceError:
        if counters is not None:
            raise
        return studied  # The recording's own counters are other ones than the model uses.
    trace = replace(studied.trace, notes=tuple(dict.fromkeys(studied.trace.notes + program.notes)))
    return replace(studied, trace=trace, timeline=replace(studied.timeline, program=program))


def _studied(sources: Sequence[Source], wanted_range: str | None) -> Study | Trace:
    if len(sources) == 1 and (described := workload_of(sources[0])):
        if wanted_range is not None:
            raise OverlaceError("A workload has no ranges. Leave --range out.")
        return study_of_program(*described)
    trace = load(*sources)
    return trace if trace.activities.is_empty() else study(trace, wanted_range)
