"""overlace.export"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from overlace.api.load import load
from overlace.api.outputs import refuse_to_overwrite
from overlace.api.parts import Source
from overlace.errors import OverlaceError, suggestion
from overlace.formats.otf2_library import library
from overlace.formats.writers.otf2 import is_own_archive, write_otf2
from overlace.formats.writers.parquet import write_parquet
from overlace.formats.writers.perfetto import write_perfetto
from overlace.formats.writers.tau import is_own_profile, write_tau
from overlace.report.export_report import Export

WRITERS = {
    "perfetto": write_perfetto,
    "otf2": write_otf2,
    "tau": write_tau,
    "parquet": write_parquet,
}
_IS_OWN_FOLDER: dict[str, Callable[[Path], bool]] = {
    "otf2": is_own_archive,
    "tau": lambda folder: all(map(is_own_profile, folder.iterdir())),
}


def export(*sources: Source, to: str, output: str | os.PathLike[str]) -> Export:
    """Convert a trace to a "perfetto" or "parquet" file, or to an "otf2" or "tau" folder.

    It replaces a file, or a folder that holds only an earlier export.

    >>> import tempfile
    >>> folder = tempfile.TemporaryDirectory()
    >>> source = "examples/synthetic_training.json.gz"
    >>> result = overlace.export(source, to="parquet", output=f"{folder.name}/trace.parquet")
    >>> overlace.load(result).activities.equals(overlace.load(source).activities)
    True
    >>> folder.cleanup()
    """
    if (name := str(to).lower()) not in WRITERS:
        raise OverlaceError(
            f'Cannot export to "{to}".{suggestion(name, WRITERS)} '
            f"The formats are {', '.join(WRITERS)}."
        )
    if name == "otf2":
        library()  # Says that it is missing before a long read.
    path = Path(output)
    try:
        _require_free(path, name, sources)
    except OSError as error:
        raise OverlaceError(f"Cannot write {path}: {error.strerror or error}.") from error
    trace = load(*sources)
    counts = trace.activities.height, trace.calls.height, trace.ranges.height
    if not any(counts) and (name in ("perfetto", "otf2") or trace.kernel_totals.is_empty()):
        remedy = (
            "Export it to tau or parquet." if trace.kernel_totals.height else "Record it again."
        )
        raise OverlaceError(f"{trace.source} holds no timeline to export. {remedy}")
    notes = [*trace.notes, *WRITERS[name](trace, path)]
    if path.is_file() and path.resolve().parent in _paths(sources):
        notes.append(f"{path} lies in its source's folder, where it would be read as another rank.")
    files = [file for file in (path, *path.rglob("*")) if file.is_file()]
    return Export(
        path=os.fspath(output),
        format=name,
        size_bytes=sum(file.stat().st_size for file in files),
        activity_count=counts[0],
        call_count=counts[1],
        range_count=counts[2],
        notes=notes,
    )


def _paths(sources: Sequence[Source]) -> list[Path]:
    return [Path(s).resolve() for s in sources if isinstance(s, str | os.PathLike)]


def _require_free(path: Path, name: str, sources: Sequence[Source]) -> None:
    if not path.absolute().parent.is_dir():
        raise OverlaceError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if not path.exists():
        return
    refuse_to_overwrite(path, sources)
    target = path.resolve()
    for source in _paths(sources):
        anchors = [source] if source.suffix == ".otf2" else source.glob("*.otf2")
        parts = (anchor.with_suffix(suffix) for anchor in anchors for suffix in (".def", ""))
        if source.is_relative_to(target) or any(map(target.is_relative_to, parts)):
            raise OverlaceError(
                f"{path} holds an input, and would be overwritten. Choose another name."
            )
    if name not in _IS_OWN_FOLDER:
        if not path.is_file():
            raise OverlaceError(f"{path} is not a file, and a {name} export is one. Name a file.")
    elif not path.is_dir() or target == Path.cwd():
        raise OverlaceError(f"{path} cannot become the folder of this export. Name a new folder.")
    elif any(path.iterdir()) and not _IS_OWN_FOLDER[name](path):
        raise OverlaceError(
            f"{path} holds files that are not an earlier {name} export. Name a new folder."
        )
