"""Reads the folder that `overlace record` writes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from overlace.errors import OverlaceError
from overlace.formats.recording_events import OUT_OF_ORDER, devices_of, tables_of
from overlace.formats.recording_extras import with_counters, with_power
from overlace.formats.recording_layout import (
    RUN_FILE,
    SET_ASIDE,
    EventFile,
    Type,
    event_files,
    rank_folders,
    read_facts,
)
from overlace.formats.recording_losses import endings, idle_ranks, losses, named_ranks, unwritten
from overlace.formats.tidy import tidy
from overlace.trace.rebasing import shifted
from overlace.trace.tables import TABLES, DeviceInfo, Trace, conform

# Each collector counts its own calls from 1, and so does a process again after exec.
_CORRELATIONS_APART = 1 << 40
_CORRELATIONS = r"^(\w+_)?correlation$"
_METHOD_NOTES = {
    "sync": "The sync method ran one operation at a time, and timed each on the host, with its "
    "launch and the wait for it.",
}


def is_recording(path: Path) -> bool:
    return path.is_dir() and bool(rank_folders(path))


def read_recording(path: Path) -> list[Trace]:
    """Return a trace for each folder of a rank, on the clock of its machine's epoch."""
    folders = rank_folders(path)
    files = [event_files(folder) for folder in folders]
    # The epoch's clock can be set at any time, so one reading serves all of a machine's files.
    epochs_ns = {
        header["machine"]: header["opened_epoch_ns"] - header["opened_ns"]
        for header in (file.header for own in files for file in own)
    }
    name = path.resolve().name
    try:
        traces = [_read_rank(name, *pair, epochs_ns) for pair in zip(folders, files, strict=True)]
    except (pl.exceptions.InvalidOperationError, OverflowError) as error:
        raise OverlaceError(
            f"{path} is damaged: it holds a number out of range. Copy or record it again."
        ) from error
    notes = _of_all_ranks(path, folders, traces)
    return [replace(traces[0], notes=(*notes, *traces[0].notes)), *traces[1:]]


def _of_all_ranks(path: Path, folders: list[Path], traces: list[Trace]) -> list[str]:
    runs = [read_facts(folder / RUN_FILE) for folder in folders]
    by_rank = {run.get("rank", 0): folder for run, folder in zip(runs, folders, strict=True)}
    ranks, notes = _whole(path, runs[0].get("ranks", 1)), []
    if folders != [path] and (missing := sorted(set(range(ranks)) - by_rank.keys())):
        notes.append(f"The recording lacks {named_ranks(missing)} of its {ranks:,} ranks.")
    if rank_folders(path / SET_ASIDE):
        notes.append(f"The older recording that this one was to replace is in {path / SET_ASIDE}.")
    calling = {rank for trace in traces for rank in trace.calls["rank"].unique()}
    working = {rank for trace in traces for rank in trace.activities["rank"].unique()}
    idle = idle_ranks(calling if ranks == 1 else set(by_rank), working)
    return [*notes, *endings(by_rank), *unwritten(folders), *idle]


def _whole(path: Path, number: object) -> int:
    if not isinstance(number, int) or not 0 <= number < 1 << 24:
        raise OverlaceError(f"{path} is damaged: its {RUN_FILE} gives {number!r} as a rank.")
    return number


def _read_rank(
    name: str, folder: Path, files: Sequence[EventFile], epochs_ns: dict[int, int]
) -> Trace:
    run = read_facts(folder / RUN_FILE)
    own_rank = _whole(folder, run.get("rank", 0))
    # A recorder that was started above mpirun holds all ranks, which its processes name.
    stated = {f.header["process"]: f.header["rank"] for f in sorted(files, key=_knows_its_rank)}
    last_ns = max((_last_ns(file) for file in files), default=0)
    parts: dict[str, list[pl.DataFrame]] = {table: [s.to_frame()] for table, s in TABLES.items()}
    devices, files_so_far = dict[tuple[int, int], DeviceInfo](), dict[int, int]()
    for file in sorted(files, key=lambda file: file.header["opened_ns"]):
        process = file.header["process"]
        rank = own_rank if run.get("ranks", 1) != 1 else max(stated[process], 0)
        files_so_far[process] = position = files_so_far.get(process, -1) + 1
        for table, rows in tables_of(file, last_ns).items():
            parts[table].append(
                conform(rows.with_columns(rank=rank, process=process), TABLES[table]).with_columns(
                    pl.col(_CORRELATIONS) + position * _CORRELATIONS_APART
                )
            )
        devices |= {(rank, device.index): device for device in devices_of(file, rank)}

    notes = [*losses(files), _METHOD_NOTES.get(str(run.get("method")))]
    if any((file.of_type(Type.STREAM)["kind"] == OUT_OF_ORDER).any() for file in files):
        notes.append("Out-of-order queues are simulated in the order in which their work ran.")
    sampled = sum(file.header["overhead_calls"] for file in files)
    overhead_ns = sum(file.header["overhead_ns"] for file in files)
    tables = {table: pl.concat(frames) for table, frames in parts.items()}
    trace = tidy(
        Trace(
            source=name,
            profiler=f"overlace record ({run.get('method', 'callback')})",
            devices=tuple(devices.values()),
            states_waits=True,
            overhead_per_call_ns=max(round(overhead_ns / sampled), 0) if sampled > 0 else None,
            notes=tuple(note for note in notes if note),
            **tables,  # type: ignore[arg-type]
        )
    )
    trace = with_counters(with_power(trace, folder), folder)
    return shifted(trace, epochs_ns[files[0].header["machine"]]) if files else trace


def _knows_its_rank(file: EventFile) -> bool:
    return file.collector == "mpi"


def _last_ns(file: EventFile) -> int:
    is_on_host = (file.types == Type.CALL) | (file.types == Type.RANGE_END)
    begun_ns = file.of_type(Type.RANGE_BEGIN)["start_ns"].max(initial=0)
    return int(file.records["end_ns"][is_on_host].max(initial=begun_ns))
