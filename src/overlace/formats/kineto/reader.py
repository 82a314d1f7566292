"""Reads the JSON that PyTorch's profiler (Kineto) writes, of every era, for any maker's GPU."""

from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

import msgspec
import polars as pl

from overlace.errors import OverlaceError
from overlace.formats.base import Format, Source
from overlace.formats.exports.facts import KEY, decoded_facts, restored
from overlace.formats.kineto import ahead, events
from overlace.formats.kineto import merged_ranks as kineto_ranks
from overlace.formats.kineto.gathering import Ending, gathered, recognises
from overlace.formats.kineto.merged_ranks import Tables
from overlace.formats.limits import MOST_RANKS, MOST_TIME_NS
from overlace.formats.tidy import conform, is_zero_untimed, tidy
from overlace.trace.ranks.merging import merged
from overlace.trace.tables import (
    ACTIVITIES,
    ALLOCATIONS,
    CALLS,
    RANGES,
    DeviceInfo,
    Trace,
    unread_work,
)

_OPERATOR_NAME = r"::|Backward\d*$"


def read(source: Source) -> Trace:
    parts, (_, lanes, header, notes) = _tables(source)
    if not parts and notes:
        raise OverlaceError(f"{source.path} has no whole event. {' '.join(notes)} Record it again.")
    unread = unread_work(lanes.unread(_lanes_of(parts, "calls"), _lanes_of(parts, "activities")))
    if not parts and not unread and "schemaVersion" not in header:
        raise OverlaceError(
            f"{source.path} is a Chrome trace without any of the events that PyTorch's profiler "
            "writes. Give the profiler's own output instead: Nsight Systems' SQLite export, "
            "rocprofv3's database or CSV files, or torch.profiler's export_chrome_trace."
        )
    job = _header_value(header, "distributedInfo", _Distributed) or _Distributed()
    rank = job.rank
    if not 0 <= rank < MOST_RANKS or (job.world_size or 0) > MOST_RANKS:
        raise OverlaceError(
            f"{source.path} says that it is rank {rank:,} of {job.world_size or 'a job'}, and the "
            f'limit is {MOST_RANKS:,} ranks. Correct its "distributedInfo".'
        )
    base_ns = _base_ns(header)
    start = pl.col("start_ns")
    # Once the base is added, the 0 that marks an unmeasured time could not be recognised.
    if base_ns and is_zero_untimed(parts.values()):
        start = pl.when(start != 0).then(start)

    parts = {
        name: rows.with_columns(start + base_ns, pl.col("end_ns") + base_ns)
        for name, rows in parts.items()
    }
    blank = Trace(
        source=source.path.name,
        profiler=_header_value(header, "profiler", str) or "PyTorch profiler",
        job_ranks=job.world_size,
        notes=notes,
    )
    if KEY in header:  # An export of ours, which has none of PyTorch's quirks.
        exported = _with_events(replace(blank, profiler=KEY, job_ranks=None), parts, rank)
        return restored(exported, decoded_facts(header[KEY], source.path), source.path)
    ranks = kineto_ranks.by_rank(parts, lanes, is_job=(job.world_size or 0) > 1)
    if len(ranks) < 2:
        ranks = {rank if "distributedInfo" in header else next(iter(ranks), rank): parts}
    listings = _listed_gpus(header, len(ranks))
    traces = []
    for (rank, tables), gpus in zip(ranks.items(), listings, strict=True):
        trace = replace(blank, devices=tuple(gpu.described(rank) for gpu in gpus))
        traces.append(_without_quirks(_with_events(trace, tables, rank), base_ns))
    # Merge tools leave each machine's clock as it was, so ranks are aligned as their files would be.
    whole = merged([tidy(trace) for trace in traces], blank.source) if traces[1:] else traces[0]
    return replace(whole, unread=unread)


def _tables(source: Source) -> tuple[Tables, Ending]:
    with suppress(ahead.NotReadError):
        return events.tables(ahead.received(source.path))
    return events.tables(gathered(source))


def _lanes_of(tables: Tables, name: str) -> set[int]:
    return set(tables[name]["lane"].unique()) if name in tables else set()


def _with_events(trace: Trace, tables: Tables, rank: int) -> Trace:
    def table(name: str) -> pl.DataFrame:
        if name not in tables:
            return pl.DataFrame()
        return tables.pop(name).with_columns(rank=pl.col("exported_rank").fill_null(rank))

    calls = conform(_with_sync_records(table("calls"), table("syncs")), CALLS)
    calls, ranges = _with_host_waits(calls, table("waits")), conform(table("ranges"), RANGES)
    activities = conform(_with_process(table("activities"), calls, ranges), ACTIVITIES)
    names = {"start_ns": "time_ns", "memory_device": "device", "memory_bytes": "bytes"}
    allocations = conform(table("allocations").rename(names, strict=False), ALLOCATIONS)
    return replace(
        trace, activities=activities, calls=calls, ranges=ranges, allocations=allocations
    )


def _without_quirks(trace: Trace, base_ns: int) -> Trace:
    is_whole_microseconds = ((trace.activities["start_ns"] - base_ns) % 1000 == 0).all()
    # Intel's counters come as a second kernel beside the one that they measure.
    is_counters = pl.col("name").str.starts_with("metrics: ") & pl.col("correlation").is_null()
    return replace(
        trace,
        activities=_with_grids_in_blocks(trace.activities.remove(is_counters), trace.calls),
        ranges=_with_annotations_told_apart(trace.ranges),
        allocations=_with_devices_as_traced(trace),
        time_resolution_ns=1000 if is_whole_microseconds else 1,
    )


def _header_value(header: dict[str, msgspec.Raw], key: str, expected: Any) -> Any:
    """Return a header's value, or None: a bad key there is no reason to refuse the events."""
    try:
        return msgspec.json.decode(header[key], type=expected, strict=False)
    except (KeyError, msgspec.DecodeError):
        return None


def _base_ns(header: dict[str, msgspec.Raw]) -> int:
    """A tool that saved the file again may have written it as 1.7e18."""
    base_ns = _header_value(header, "baseTimeNanoseconds", Decimal)
    return int(base_ns) if base_ns and base_ns.is_finite() and 0 <= base_ns <= MOST_TIME_NS else 0


class _Distributed(msgspec.Struct):
    rank: int = 0
    world_size: int | None = None


class _Properties(msgspec.Struct, rename="camel"):
    id: int = 0
    rank: int | None = None
    name: str = ""
    total_global_mem: int | None = None
    compute_major: int | None = None
    compute_minor: int = 0
    num_sms: int | None = None
    # The spellings of 2021.
    major: int | None = None
    minor: int = 0
    multi_processor_count: int | None = None

    def described(self, rank: int) -> DeviceInfo:
        major = self.compute_major or self.major
        return DeviceInfo(
            rank=rank if self.rank is None else self.rank,
            index=self.id,
            name=self.name or None,
            compute_capability=(major, self.compute_minor or self.minor) if major else None,
            sm_count=self.num_sms or self.multi_processor_count,
            memory_bytes=self.total_global_mem,
        )


def _listed_gpus(header: dict[str, msgspec.Raw], ranks: int) -> list[list[_Properties]]:
    """Each rank's list. A merge tool keeps one file's list, or concatenates them all."""
    key = "deviceProperties" if "deviceProperties" in header else "computeProperties"
    gpus = _header_value(header, key, list[_Properties]) or []
    if ranks == 1:
        return [gpus]
    lists: list[dict[int, _Properties]] = [{}]
    for gpu in gpus:
        if gpu.id in lists[-1]:
            lists.append({})
        lists[-1][gpu.id] = gpu
    if len(lists) != ranks:
        lists = [{gpu.id: gpu for gpu in reversed(gpus)}] * ranks
    return [[listed[index] for index in sorted(listed)] for listed in lists]


def _with_sync_records(calls: pl.DataFrame, syncs: pl.DataFrame) -> pl.DataFrame:
    if calls.is_empty() or syncs.is_empty():
        return calls
    details = syncs.select("correlation", "device", "stream", "event_stream", "event_correlation")
    details = details.unique("correlation", keep="first", maintain_order=True)
    return calls.join(details, on="correlation", how="left", maintain_order="left")


def _with_host_waits(calls: pl.DataFrame, waits: pl.DataFrame) -> pl.DataFrame:
    """Intel's synchronisation records name a thread but no process. Barriers are the device's."""
    if waits.is_empty():
        return calls
    threads = calls.select("thread", "process").unique("thread", keep="first")
    on_host = waits.filter(pl.col("name").str.ends_with("Synchronize")).drop("process")
    new = on_host.join(threads, "thread").join(calls, ["name", "correlation"], "anti")
    return pl.concat([calls, conform(new, CALLS)])


def _with_process(
    activities: pl.DataFrame, calls: pl.DataFrame, ranges: pl.DataFrame
) -> pl.DataFrame:
    """A device event's `pid` is its GPU, so its process is that of its launch."""
    processes = (ranges if calls.is_empty() else calls)["process"]
    if activities.is_empty() or processes.is_empty():
        return activities
    if activities["process"].has_nulls() and calls["process"].n_unique() > 1:
        launchers = kineto_ranks.launchers(activities, calls, "process")
        activities = activities.with_columns(pl.col("process").fill_null(launchers))
    return activities.with_columns(pl.col("process").fill_null(processes.mode().min()))


def _with_grids_in_blocks(activities: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """hipExtModuleLaunchKernel gives its grid in threads."""
    if (correlations := calls.filter(name="hipExtModuleLaunchKernel")["correlation"]).is_empty():
        return activities
    is_in_threads = pl.col("correlation").is_in(correlations.implode()) & pl.all_horizontal(
        pl.col(f"grid_{axis}") % pl.col(f"block_{axis}") == 0 for axis in "xyz"
    )
    return activities.with_columns(
        pl.when(is_in_threads).then(pl.col(grid) // pl.col(block)).otherwise(grid)
        for grid, block in ((f"grid_{axis}", f"block_{axis}") for axis in "xyz")
    )


def _with_devices_as_traced(trace: Trace) -> pl.DataFrame:
    """PyTorch's allocator numbers GPUs as HIP does, and ROCm's tracer counts the CPUs first."""
    if trace.allocations.is_empty() or not trace.calls["name"].str.starts_with("hip").any():
        return trace.allocations
    of_hip, traced = (
        t["device"].drop_nulls().unique().sort() for t in (trace.allocations, trace.activities)
    )
    if len(of_hip) != len(traced):
        return trace.allocations
    return trace.allocations.with_columns(pl.col("device").replace(of_hip, traced))


def _with_annotations_told_apart(ranges: pl.DataFrame) -> pl.DataFrame:
    """Until 2022 the user's annotations were written as operators."""
    if (ranges["kind"] == "annotation").any():
        return ranges
    is_annotation = (pl.col("kind") == "operator") & ~pl.col("name").str.contains(_OPERATOR_NAME)
    annotation = pl.lit("annotation", dtype=RANGES["kind"])
    return ranges.with_columns(kind=pl.when(is_annotation).then(annotation).otherwise("kind"))


FORMAT = Format(description="PyTorch profiler JSON", recognises=recognises, read=read)
