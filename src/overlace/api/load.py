"""overlace.load"""

from dataclasses import replace

from overlace.api.parts import (
    Part,
    Source,
    notes_on_absence,
    numbered_ranks,
    parts_of,
    repeated_parts,
)
from overlace.api.sources import studied
from overlace.errors import OverlaceError
from overlace.trace.merging import as_rank, merged, ranks_of
from overlace.trace.tables import Trace


def load(*sources: Source) -> Trace:
    """Read a trace file, a folder of them, or several, as the ranks of one job on one clock.

    A workload gives its simulated timeline.

    >>> trace = overlace.load("examples/synthetic_training.json.gz")
    >>> trace.activities.filter(kind="kernel").height > 0
    True
    """
    found = parts_of(sources)
    read = [_read(part) for part in found.parts]
    if not any(isinstance(one, Trace) for one in read):
        raise next(one for one in read if isinstance(one, OverlaceError))
    stated = [ranks_of(t) if isinstance(t, Trace) else [] for t in read]
    sizes = [t.job_ranks if isinstance(t, Trace) else None for t in read]
    for place, why in repeated_parts(found.parts, stated, sizes).items():
        read[place] = OverlaceError(why)
    numbers = numbered_ranks(
        found.parts, [ranks_of(t) if isinstance(t, Trace) else [] for t in read]
    )
    traces, failures = [], []
    for part, one, number in zip(found.parts, read, numbers, strict=True):
        if isinstance(one, Trace):
            traces.append(one if number is None else as_rank(one, number))
        else:
            failures.append(part.left_out(number, str(one)))
    trace = merged(traces, found.name)
    working = trace.activities["rank"].unique().to_list()
    job_ranks = max(one.job_ranks or 0 for one in traces)
    present = [rank for one in traces for rank in ranks_of(one) or {d.rank for d in one.devices}]
    notes = (*notes_on_absence(present, working, job_ranks, failures), *found.notes, *trace.notes)
    return replace(trace, source=found.name, notes=tuple(dict.fromkeys(notes)))


def _read(part: Part) -> Trace | OverlaceError:
    try:
        if part.workload is None:
            return part.read()
        found = studied(part, None)
        return found if isinstance(found, Trace) else found.trace
    except OverlaceError as error:
        return error
