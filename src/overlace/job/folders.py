"""Finds the traces in a folder, or below it, where profilers put them."""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from overlace.errors import OverlaceError
from overlace.formats.counters.reader import is_counter_file
from overlace.formats.detect import is_trace
from overlace.formats.execution_trace import is_execution_trace
from overlace.formats.exports.own_traces import own_trace
from overlace.formats.file_names import in_order, pattern_of, process_of
from overlace.formats.limits import MOST_RANKS
from overlace.formats.packed.archives import ARCHIVE_SUFFIX, is_archive
from overlace.formats.packed.compression import SUFFIX
from overlace.formats.recording.reader import is_recording

_MOST_LEVELS = 6  # JAX writes LOGS/plugins/profile/DATE/HOST.xplane.pb, and an archive adds some.
_MOST_FOLDERS = 200  # So that a wrong folder is refused at once.
# A run's second form, and the file that is read in its place.
_SECOND_FORMS = {
    r"(.+)\.trace\.json": r"\1.xplane.pb",
    r"(.+)\.(?:nsys-rep|qdrep)": r"\1.sqlite",
    r"(.*results)\.json": r"\1.db",
}
# The files that are read in place of a process's CSV tables, the best first.
_FULLER_FORMS = {"rocprofv3": ("{}_results.db", "{}_results.json"), "nsys stats": ("{}.sqlite",)}
_JAX_LINK = "perfetto_trace.json"
_PACKING = re.compile(f"(?:{ARCHIVE_SUFFIX}|{SUFFIX})+$")
_COPY = re.compile(r"(?i)\(\d+\)|\bcopy\b")  # As browsers and file managers name one.


def traces_in(folder: Path) -> list[Path]:
    """The traces and recordings of the nearest level that has any, or else its archives.

    Exports and archives count last, since they may be made from traces that lie deeper.
    """
    level, derived = [folder], list[Path]()
    for _ in range(_MOST_LEVELS + 1):
        traces = {parent: _directly_in(parent) for parent in level[:_MOST_FOLDERS]}
        if any(not own_trace(path) for paths in traces.values() for path in paths):
            traces |= {parent: _directly_in(parent) for parent in level[_MOST_FOLDERS:]}
            ours = [path for path in derived if own_trace(path)]
            return [*(path for paths in traces.values() for path in paths), *ours]
        entries = [entry for parent in traces for entry in _entries(parent)]
        derived = derived or [p for paths in traces.values() for p in paths] or _archives(entries)
        level = [e for e in entries if e.is_dir() and e.name[0] != "." and e.name != "__MACOSX"]
    if derived:
        return derived
    files = (entry for entry in _entries(folder) if entry.is_file() and not is_archive(entry))
    remedy = (
        f"It has kernels' counters: try `overlace kernel {counters}`."
        if (counters := next(filter(is_counter_file, files), None))
        else "Give one of its files to learn why, or record with `overlace record`."
    )
    raise OverlaceError(f"The folder {folder} holds no trace that overlace reads. {remedy}")


def too_many_ranks(name: str) -> OverlaceError:
    return OverlaceError(
        f"{name} has over {MOST_RANKS:,} ranks, which is the limit. Give some of them."
    )


def _entries(folder: Path) -> list[Path]:
    try:
        entries = [entry for entry in folder.iterdir() if not entry.name.startswith("._")]
    except OSError as error:
        raise OverlaceError(f"Cannot read {folder}: {error.strerror or error}.") from error
    if len(entries) > 8 * MOST_RANKS:
        raise too_many_ranks(str(folder))
    return sorted(entries, key=lambda entry: in_order(entry.name))


def _archives(entries: Sequence[Path]) -> list[Path]:
    """The name must say so too, since a checkpoint or a spreadsheet is a zip file as well."""
    return [e for e in entries if re.search(f"{ARCHIVE_SUFFIX}$", e.name) and is_archive(e)]


def _directly_in(folder: Path) -> list[Path]:
    if is_recording(folder):
        return [folder]
    files = [entry for entry in _entries(folder) if entry.is_file()]
    traces = traces_among(files)
    # A rank may be packed where the others are not, but a packed copy of one is not read.
    stems = {file.name.partition(".")[0] for file in traces}
    patterns = set(map(pattern_of, stems))
    return traces + [
        archive
        for archive in _archives(files)
        if (stem := archive.name.partition(".")[0]) not in stems and pattern_of(stem) in patterns
    ]


def traces_among(files: Sequence[Path]) -> list[Path]:
    """A file that is named like a trace counts too: it may be a rank's damaged one."""
    patterns: set[str] = set()
    for file in files:
        is_new = pattern_of(file.name) not in patterns and not is_archive(file)
        if is_new and is_trace(file) and not is_counter_file(file):
            patterns.add(pattern_of(file.name))
    alike = (file for file in files if pattern_of(file.name) in patterns)
    return [file for file in alike if not is_archive(file) and not is_execution_trace(file)]


def copies_among(files: Mapping[str, Path]) -> dict[str, str]:
    """Each copy's name, and its original's. Files that are numbered alike are ranks or runs."""
    readable = {name: path for name, path in files.items() if os.access(path, os.R_OK)}
    sizes = {name: path.stat().st_size for name, path in readable.items() if path.is_file()}
    counts, originals, copies = Counter(sizes.values()), dict[bytes, str](), {}
    for name in sorted(sizes, key=lambda name: (len(name), name)):
        if sizes[name] and counts[sizes[name]] > 1:
            with files[name].open("rb") as file:
                first = originals.setdefault(hashlib.file_digest(file, "sha256").digest(), name)
            if first != name and (pattern_of(first) != pattern_of(name) or _COPY.search(name)):
                copies[name] = first
    return copies


def in_one_form(files: Sequence[Path]) -> tuple[list[Path], list[str]]:
    """Leave out the second form of a run that is there in two, and say so."""
    forms: dict[Path, list[Path]] = defaultdict(list)
    for file in sorted(files, key=lambda file: len(file.name)):
        forms[file.parent / _PACKING.sub("", file.name)].append(file)
    planes = {plain.parent: plain for plain in forms if plain.name.endswith(".xplane.pb")}
    twins: dict[Path, Path] = {}
    for plain, packings in forms.items():
        preferred = [
            plain.with_name(named.expand(name))
            for form, name in _SECOND_FORMS.items()
            if (named := re.fullmatch(form, plain.name))
        ]
        if family := process_of(plain):
            preferred += [
                plain.with_name(name.format(family[2])) for name in _FULLER_FORMS[family[0]]
            ]
        if plain.name == _JAX_LINK and plain.parent in planes:
            preferred.append(planes[plain.parent])
        read = next((forms[name] for name in preferred if name in forms), packings)[0]
        twins |= {file: read for file in packings if file != read}
    likewise = f" Likewise {len(twins) - 1:,} more." if len(twins) > 1 else ""
    notes = [f"Read {read.name} in place of {file.name}.{likewise}" for file, read in twins.items()]
    return [file for file in files if file not in twins], notes[:1]
