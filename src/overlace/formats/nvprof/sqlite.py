"""Reads the SQLite file that `nvprof -o` writes (.nvvp, .prof). It holds one process."""

import polars as pl

from overlace.formats import cupti
from overlace.formats.base import Format, Source
from overlace.formats.nvprof.call_ids import DRIVER_CALLS, RUNTIME_CALLS
from overlace.formats.sqlite import Database, has_table, looked_up, open_database
from overlace.formats.tidy import conformed
from overlace.notes import Note
from overlace.trace.frameworks import nvtx
from overlace.trace.tables import COUNTER_PASSES, DeviceInfo, Trace, unread_work

_STRINGS = "StringTable"
_KERNELS = (cupti.TABLE_PREFIX + "CONCURRENT_KERNEL", cupti.TABLE_PREFIX + "KERNEL")
_COPIES = (cupti.TABLE_PREFIX + "MEMCPY", cupti.TABLE_PREFIX + "MEMCPY2")  # The 2 is peer to peer.
_MEMSETS = cupti.TABLE_PREFIX + "MEMSET"
_RUNTIME = cupti.TABLE_PREFIX + "RUNTIME"
_DRIVER = cupti.TABLE_PREFIX + "DRIVER"
_SYNCS = cupti.TABLE_PREFIX + "SYNCHRONIZATION"
_EVENTS = cupti.TABLE_PREFIX + "CUDA_EVENT"
_MARKERS = cupti.TABLE_PREFIX + "MARKER"
_DEVICES = cupti.TABLE_PREFIX + "DEVICE"
_CONTEXTS = cupti.TABLE_PREFIX + "CONTEXT"
_STREAMS = cupti.TABLE_PREFIX + "STREAM"
_UNIFIED_MEMORY = cupti.TABLE_PREFIX + "UNIFIED_MEMORY_COUNTER"
_LIFETIMES = cupti.TABLE_PREFIX + "MEMORY"  # With --track-memory-allocations.
_ALLOCATIONS = cupti.TABLE_PREFIX + "MEMORY2"  # Since CUDA 11.2, a row for each call.
_COUNTERS = (cupti.TABLE_PREFIX + "METRIC", cupti.TABLE_PREFIX + "EVENT")
_CHILD_KERNELS = cupti.TABLE_PREFIX + "CDP_KERNEL"  # Launched by other kernels.

_PLACE = {"context": "contextId", "stream": "streamId", "correlation": "correlationId"}
_DEVICE_WORK = cupti.TIMES | _PLACE | {"device": "deviceId"}
_GPU = {
    "index": "id",
    "name": "name",
    "major": "computeCapabilityMajor",
    "minor": "computeCapabilityMinor",
    "sm_count": "numMultiprocessors",
    "memory_bytes": "globalMemorySize",
    "memory_kb_per_s": "globalMemoryBandwidth",
    "clock_khz": "coreClockRate",
    "copy_engines": "numMemcpyEngines",
}

_MEMORY_KINDS = dict(enumerate(cupti.MEMORY_KINDS, start=1))
# By counter kind. The others mark thrashing, throttling and remote mapping.
_MIGRATION_KINDS = {1: "h2d", 2: "d2h", 3: "cpu_fault", 4: "gpu_fault", 8: "d2d"}
_RELEASE = 2
_MARKER_START, _MARKER_END = 2, 4  # Bits of a marker's flags.

_SERIALISED_NOTE = (
    "nvprof ran kernels one at a time, as it does for --metrics, --events and "
    "--concurrent-kernels off. Record without these to see kernels overlap."
)
_COUNTER_PASSES_NOTE = Note(
    COUNTER_PASSES,
    "nvprof ran kernels one at a time to collect counters. For overlap, idle time and advice, "
    "record without --metrics and --events.",
)


def _read(source: Source) -> Trace:
    with open_database(source) as database:
        database.expect(
            (_STRINGS, *_KERNELS, *_COPIES, _MEMSETS, _RUNTIME, _DRIVER, _SYNCS, _EVENTS, _MARKERS)
        )
        strings = database.read(_STRINGS, {"id": "_id_"}, {"value": "value"})
        activities = _activities(database, strings)
        contexts = _contexts(database, activities)
        runtime = _calls(database, _RUNTIME, RUNTIME_CALLS, "runtime call")
        calls = pl.concat([runtime, _calls(database, _DRIVER, DRIVER_CALLS, "driver call")])
        ranges = _ranges(database, strings)
        # Only host records name the process.
        pid = pl.concat([calls["process"].head(1), ranges["process"].head(1)]).first()
        process = pl.lit(pid or 0, pl.Int64).alias("process")
        calls = _with_awaited(calls.with_columns(process), database, contexts, process)
        unified, children = map(database.row_count, (_UNIFIED_MEMORY, _CHILD_KERNELS))
        notes = (_SERIALISED_NOTE,) if database.row_count(_KERNELS[1]) else ()
        if any(map(database.row_count, _COUNTERS)):
            notes = (_COUNTER_PASSES_NOTE,)
        tables = {"activities": activities, "streams": _streams(database, contexts)}
        if any(map(database.row_count, (_ALLOCATIONS, _LIFETIMES))):
            tables["allocations"] = _allocations(database)
        if unified:
            tables["migrations"] = _migrations(database)
        return Trace(
            source=source.path.name,
            profiler="nvprof",
            **conformed(**{name: rows.with_columns(process) for name, rows in tables.items()}),
            **conformed(calls=calls, ranges=ranges),
            devices=_devices(database, strings, activities),
            unread=unread_work({_CHILD_KERNELS: children}),
            notes=notes,
        )


def _activities(database: Database, strings: pl.DataFrame) -> pl.DataFrame:
    columns = _DEVICE_WORK | cupti.GEOMETRY | {"name": "name"}
    kernels = pl.concat(database.read(table, columns) for table in _KERNELS)
    return cupti.activities(
        kernels.with_columns(looked_up("name", strings)),
        pl.concat(database.read(table, _DEVICE_WORK | cupti.COPY) for table in _COPIES),
        database.read(_MEMSETS, _DEVICE_WORK | {"bytes": "bytes", "memory": "memoryKind"}),
        _MEMORY_KINDS,
    )


def _allocations(database: Database) -> pl.DataFrame:
    columns = cupti.ALLOCATION | {"device": "deviceId", "memory": "memoryKind"}
    rows = database.read(_ALLOCATIONS, columns | {"time_ns": "timestamp"})
    if rows.is_empty():
        # A lifetime's start or end is 0 if it lies outside the capture.
        lifetimes = database.read(_LIFETIMES, columns | cupti.TIMES)
        ends = lifetimes.with_columns(time_ns="end_ns", operation=pl.lit(_RELEASE, pl.Int64))
        rows = pl.concat([lifetimes.with_columns(time_ns="start_ns"), ends]).remove(time_ns=0)
    return cupti.device_allocations(rows, _MEMORY_KINDS, pl.col("operation") == _RELEASE)


def _migrations(database: Database) -> pl.DataFrame:
    """`value` is a transfer's bytes, a GPU's count of faults, or a CPU's program counter."""
    ids = {"kind": "counterKind", "source": "srcId", "target": "dstId"}
    rows = database.read(_UNIFIED_MEMORY, cupti.TIMES | ids | {"value": "value", "flags": "flags"})
    kind = pl.col("kind")
    is_transfer = kind.is_in(["h2d", "d2h", "d2d"])
    return (
        rows.with_columns(cupti.decoded("kind", _MIGRATION_KINDS))
        .drop_nulls("kind")
        .with_columns(
            device=pl.when(kind.is_in(["h2d", "d2d"]))
            .then("target")
            .when(kind != "cpu_fault")
            .then("source"),
            bytes=pl.when(is_transfer).then("value"),
            cause=pl.when(is_transfer).then("flags"),
            count=pl.when(kind="gpu_fault").then("value"),
        )
        .with_columns(cupti.migration_columns())
    )


def _contexts(database: Database, activities: pl.DataFrame) -> pl.DataFrame:
    """Return each context's device. A capture that starts late has no records of their creation."""
    recorded = database.read(_CONTEXTS, {"context": "contextId", "device": "deviceId"})
    used = activities.select("context", "device").unique()
    return pl.concat([recorded, used]).unique("context", keep="first")


def _calls(database: Database, table: str, names: dict[int, str], unlisted: str) -> pl.DataFrame:
    ids = {"process": "processId", "thread": "threadId", "correlation": "correlationId"}
    return database.read(table, cupti.TIMES | ids | {"name": "cbid"}).with_columns(
        pl.col("thread") % 2**32,  # Stored with a sign here, and without in markers.
        name=cupti.decoded("name", names).fill_null(pl.format(unlisted + " {}", "name")),
    )


def _with_awaited(
    calls: pl.DataFrame, database: Database, contexts: pl.DataFrame, process: pl.Expr
) -> pl.DataFrame:
    syncs = database.read(_SYNCS, _PLACE | {"event": "cudaEventId"}).join(
        contexts, "context", "left"
    )
    records = database.read(_EVENTS, _PLACE | {"event": "eventId"})
    absent = (process, pl.lit(None, pl.Int64).alias("recording"))
    return cupti.with_awaited(calls, syncs.with_columns(absent), records.with_columns(absent))


def _ranges(database: Database, strings: pl.DataFrame) -> pl.DataFrame:
    """A range is two markers with one id, of which the first has the name."""
    columns = {"id": "id", "flags": "flags", "time_ns": "timestamp", "name": "name"}
    markers = database.read(_MARKERS, columns, blobs={"owner": "objectId"})
    starts = markers.filter(pl.col("flags") & _MARKER_START != 0).rename({"time_ns": "start_ns"})
    ends = markers.filter(pl.col("flags") & _MARKER_END != 0).select("id", end_ns="time_ns")
    return (
        starts.join(ends.unique("id", keep="first"), "id", maintain_order="left")
        .with_columns(looked_up("name", strings), process=_owner_id(0), thread=_owner_id(4))
        .with_columns(nvtx.range_columns(pl.col("name")))
    )


def _owner_id(offset_bytes: int) -> pl.Expr:
    field = pl.col("owner").bin.slice(offset_bytes, 4)
    return field.bin.reinterpret(dtype=pl.UInt32, endianness="little").cast(pl.Int64)


def _streams(database: Database, contexts: pl.DataFrame) -> pl.DataFrame:
    return (
        database.read(_STREAMS, _PLACE | {"priority": "priority", "kind": "flag"})
        .with_columns(cupti.signed_32("priority"), cupti.decoded("kind", cupti.STREAM_KINDS))
        .join(contexts, "context", maintain_order="left")
        .unique(["device", "stream"], keep="first")
        .sort("device", "stream")
    )


def _devices(
    database: Database, strings: pl.DataFrame, activities: pl.DataFrame
) -> tuple[DeviceInfo, ...]:
    used = (
        database.read(_DEVICES, _GPU)
        .filter(pl.col("index").is_in(activities["device"].unique().implode()))
        .unique("index", keep="first")
        .sort("index")
        .with_columns(
            looked_up("name", strings),
            memory_bytes_per_s=pl.col("memory_kb_per_s") * 1000,
            clock_hz=pl.col("clock_khz") * 1000,
        )
    )
    return tuple(map(cupti.device_info, used.iter_rows(named=True)))


FORMAT = Format(
    description="nvprof's SQLite files",
    recognises=lambda source: has_table(source, _STRINGS),
    read=_read,
)
