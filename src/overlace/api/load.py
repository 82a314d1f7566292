"""overlace.load, and what the other functions share in reading their sources."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from overlace.analysis.study import study_of_program
from overlace.errors import OverlaceError
from overlace.formats.counters import is_counter_file
from overlace.formats.detect import is_trace, read_trace
from overlace.formats.recording import is_recording, read_recording
from overlace.program.model import Program
from overlace.program.workload import workload_program
from overlace.program.workload_file import is_workload, name_of, read_workload
from overlace.trace.merging import merged
from overlace.trace.tables import Trace
from overlace.units import parse_duration_ns

Source = str | os.PathLike[str] | Trace | Mapping[str, Any]

NO_DEVICE_WORK = (
    "The trace holds no device work. Record it with `overlace record`, with "
    "activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA] in torch.profiler, or with nsys "
    "profile --trace=cuda,nvtx, and let the GPU finish before the recording stops."
)


def load(*sources: Source) -> Trace:
    """Read a trace file, a folder of them, or several, as the ranks of one job.

    A workload gives its simulated timeline.

    >>> trace = overlace.load("examples/synthetic_training.json.gz")
    >>> trace.activities.filter(kind="kernel").height > 0
    True
    """
    if not sources:
        raise OverlaceError("Give a trace to read.")
    trace = merged([trace for source in sources for trace in _traces(source)])
    if len(sources) == 1 and isinstance(sources[0], str | os.PathLike):
        trace = replace(trace, source=Path(sources[0]).absolute().name or trace.source)
    return trace


def _traces(source: Source) -> list[Trace]:
    if isinstance(source, Trace):
        return [source]
    if described := workload_of(source):
        return [study_of_program(*described).trace]
    if not isinstance(source, str | os.PathLike):
        raise OverlaceError(
            f"A source is a path, a Trace or a workload's dict, not {type(source).__name__}."
        )
    if is_recording(Path(source)):
        return read_recording(Path(source))
    return [read_trace(path) for path in _files(Path(source))]


def workload_of(source: Source) -> tuple[Program, str] | None:
    """The program that a source describes, and the source's name, if it is a workload."""
    given = Path(source) if isinstance(source, str | os.PathLike) else source
    if not isinstance(given, Mapping) and not (isinstance(given, Path) and is_workload(given)):
        return None
    workload = read_workload(given)
    try:
        return workload_program(workload), name_of(given)
    except OverlaceError as error:
        raise OverlaceError(
            f"{given if isinstance(given, Path) else 'Workload'}: {error}"
        ) from None


def _files(path: Path) -> list[Path]:
    if is_recording(path):
        return sorted(path.rglob("*"))
    if not path.is_dir():
        return [path]
    files = [entry for entry in path.iterdir() if entry.is_file() and is_trace(entry)]
    files = [file for file in files if not is_counter_file(file)]
    if not files:
        raise OverlaceError(f"The folder {path} holds no trace that overlace reads.")
    return sorted(files, key=lambda f: re.sub(r"\d+", lambda n: n[0].zfill(20), f.name))


def refuse_to_overwrite(output: Path, sources: Sequence[Source]) -> None:
    inputs = (f for s in sources if isinstance(s, str | os.PathLike) for f in _files(Path(s)))
    if output.exists() and any(file.exists() and output.samefile(file) for file in inputs):
        raise OverlaceError(f"{output} is an input, and would be overwritten. Choose another name.")


def duration_ns(time: str | int | None) -> int | None:
    """A time as a flag spells it, or a number of nanoseconds."""
    if time is None:
        return None
    time_ns = time if isinstance(time, int) else parse_duration_ns(str(time))
    if time_ns <= 0:
        raise OverlaceError(f"The time {time} must be above zero.")
    return time_ns
