"""Reads a finished torch.profiler.profile, without importing PyTorch."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Protocol, runtime_checkable
from weakref import WeakKeyDictionary

from overlace.errors import OverlaceError
from overlace.formats.detect import read_trace
from overlace.trace.tables import Trace


@runtime_checkable
class Profiler(Protocol):
    def export_chrome_trace(self, path: str) -> object: ...


# PyTorch exports each recording only once. A profiler with a schedule makes a new one each cycle.
_exported: WeakKeyDictionary[object, Trace] = WeakKeyDictionary()


def trace_of_profiler(profiler: Profiler) -> Trace:
    recording = getattr(profiler, "profiler", None) or profiler
    if recording not in _exported:
        with tempfile.TemporaryDirectory(prefix="overlace-") as folder:
            path = Path(folder, "trace.json")
            try:
                profiler.export_chrome_trace(str(path))
            except (AssertionError, AttributeError, RuntimeError) as error:
                raise _unexported(str(error) or "it has not run") from error
            if not path.exists():
                raise _unexported("it wrote nothing")
            _exported[recording] = replace(read_trace(path), source="torch.profiler")
    return _exported[recording]


def _unexported(cause: str) -> OverlaceError:
    return OverlaceError(
        f"The profiler gives no trace: {cause.rstrip('.')}. Pass it after its `with` block has "
        "ended. If it was exported already, as by on_trace_ready, pass that file."
    )
