"""Finds which profiler wrote a file of kernel counters, and reads it."""

import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from overlace.errors import OverlaceError
from overlace.formats.base import Clue, Format, Source, reading
from overlace.formats.counters.table import CounterFile
from overlace.formats.ncu.pages import is_ncu_csv, read_ncu_csv, read_ncu_text
from overlace.formats.ncu.report import is_ncu_report, read_ncu_report
from overlace.formats.ncu.text import is_ncu_text
from overlace.formats.nvprof.metrics import is_nvprof_metrics, read_nvprof_metrics
from overlace.formats.packed.archives import one_file

_NCU_LOG = re.compile(r'^"?==(PROF|ERROR|WARNING)== |^ +Section: .*\s+-{10}', re.MULTILINE)
_NCU_COMPLAINT = re.compile(r'^"?==(?:ERROR|WARNING)== (.*)', re.MULTILINE)
_NVPROF_TEXT = re.compile(r"^Invocations +(Metric|Event) Name ", re.MULTILINE)


def read_counters(path: Path) -> CounterFile:
    with one_file(path, _with_counters) as file, reading(file) as source:
        counters = (_reader_of(source) or _refuse_unknown)(source)
    if counters.launches.is_empty():
        raise OverlaceError(
            f"{path} has a header, but no kernel. Profile again, and let it finish."
        )
    return counters


def is_counter_file(path: Path) -> bool:
    """Whether a file holds counters. An unreadable one counts, so that reading it reports why."""
    try:
        with one_file(path, _with_counters) as file:
            return _reader_of(Source(file)) is not None
    except (OSError, EOFError):
        return True
    except OverlaceError:
        return False


def _with_counters(files: Sequence[Path]) -> list[Path]:
    return [file for file in files if is_counter_file(file)]


def _reader_of(source: Source) -> Callable[[Source], CounterFile] | None:
    if is_ncu_report(source):
        return read_ncu_report
    # Spares the large traces a search of their text.
    if source.head.startswith(b"SQLite") or re.match(r'\s*(\[\s*)?\{\s*"', source.head_text):
        return None
    if is_ncu_csv(source):
        return read_ncu_csv
    if is_nvprof_metrics(source):
        return read_nvprof_metrics
    if is_ncu_text(source):
        return read_ncu_text
    if _NCU_LOG.search(source.head_text) or _NVPROF_TEXT.search(source.head_text):
        return _refuse_log
    return None


def _refuse_log(source: Source) -> NoReturn:
    if complaint := _NCU_COMPLAINT.search(source.head_text):
        raise OverlaceError(f"{source.path} holds no counters. ncu said: {complaint[1].strip()}")
    raise OverlaceError(
        f"{source.path} is a profiler's log without a CSV table of counters. Run ncu or nvprof "
        "again with --csv."
    )


def _refuse_unknown(source: Source) -> NoReturn:
    raise OverlaceError(
        f"{source.path} holds no kernel counters that overlace reads. It reads Nsight Compute's "
        "CSV, text and reports, and the CSV of nvprof --metrics."
    )


def _refuse_as_timeline(source: Source) -> NoReturn:
    path = shlex.quote(str(source.path))
    recorder = (
        "nvprof -o trace.nvvp (which keeps host calls too) or --print-gpu-trace"
        if is_nvprof_metrics(source)
        else "nsys profile"
    )
    raise OverlaceError(
        f"{source.path} holds kernels' counters, and has no GPU timeline. See what limits each "
        f"kernel with `overlace kernel {path}`, or add the counters to a trace of the same program "
        f"with `--counters {path}`. Record that trace with {recorder}."
    )


FORMAT = Format(
    description="kernels' counters (with `overlace kernel` or --counters)",
    clue=Clue.HEADER,
    recognises=lambda source: _reader_of(source) is not None,
    read=_refuse_as_timeline,
)
