"""The Trace: what happened, as columnar tables with integer nanoseconds.

Null stands for what a file does not say. A correlation is unique only within its process.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from enum import IntEnum
from typing import Any

import polars as pl

# A note's code: kernels were run again for counters, so the gaps between them are the profiler's.
COUNTER_PASSES = "counter_passes"


class Kind(IntEnum):
    """What a device activity is. The `kind` column holds these names in lower case."""

    KERNEL = 0
    H2D = 1
    D2H = 2
    D2D = 3
    P2P = 4
    H2H = 5
    MEMSET = 6
    GRAPH = 7  # A graph that was recorded whole, without its nodes.


COPY_KINDS = (Kind.H2D, Kind.D2H, Kind.D2D, Kind.P2P, Kind.H2H)


def _table(**columns: pl.DataType | type[pl.DataType]) -> pl.Schema:
    return pl.Schema({"rank": pl.Int32, **columns})


ACTIVITIES = _table(
    process=pl.Int64,
    device=pl.Int32,
    stream=pl.Int64,
    kind=pl.Enum([kind.name.lower() for kind in Kind]),
    name=pl.String,
    start_ns=pl.Int64,
    end_ns=pl.Int64,
    correlation=pl.Int64,
    bytes=pl.Int64,
    pinned=pl.Boolean,  # Whether a copy's host memory is pinned.
    grid_x=pl.Int64,
    grid_y=pl.Int64,
    grid_z=pl.Int64,
    block_x=pl.Int32,
    block_y=pl.Int32,
    block_z=pl.Int32,
    registers=pl.Int32,  # Per thread.
    shared_bytes=pl.Int32,  # Per block, static and dynamic together.
    collective=pl.String,  # Its name, where the profiler marks a kernel as one.
    group=pl.String,  # A collective's process group. Its `bytes` are the whole buffer's.
    members=pl.Int32,
    # The SMs that a kernel is confined to, as by a green context, numbered consecutively.
    sm_first=pl.Int32,
    sm_count=pl.Int32,
)

CALLS = _table(
    process=pl.Int64,
    thread=pl.Int64,
    name=pl.String,  # Without suffixes such as _v7000 or _ptsz.
    start_ns=pl.Int64,
    end_ns=pl.Int64,
    correlation=pl.Int64,
    # The rest comes from synchronisation records, which most traces lack.
    device=pl.Int32,
    stream=pl.Int64,  # The stream that is synchronised, or made to wait.
    event_stream=pl.Int64,  # Where the awaited event was recorded,
    event_correlation=pl.Int64,  # and by which call.
    is_blocking=pl.Boolean,  # Set where an argument decides it, not the call's name.
)

RANGES = _table(
    process=pl.Int64,
    thread=pl.Int64,
    kind=pl.Enum(["annotation", "operator", "python"]),
    name=pl.String,
    start_ns=pl.Int64,
    end_ns=pl.Int64,
    # An operator's inputs, each column a JSON list with one entry per input.
    shapes=pl.String,
    dtypes=pl.String,
    scalars=pl.String,
)

STREAMS = _table(
    process=pl.Int64,
    device=pl.Int32,
    stream=pl.Int64,
    kind=pl.Enum(["legacy", "blocking", "non_blocking"]),
    priority=pl.Int32,
)

# The launches that a call or its work waits for, as in an OpenCL event wait list.
DEPENDENCIES = _table(
    process=pl.Int64,
    correlation=pl.Int64,
    after_correlation=pl.Int64,  # The call that launched the awaited work.
)

# What MPI calls sent and received, in the order in which each process posted them.
MESSAGES = _table(
    process=pl.Int64,
    kind=pl.Enum(["send", "receive", "collective"]),
    correlation=pl.Int64,  # The call that began it,
    done_correlation=pl.Int64,  # and the one that completed it.
    communicator=pl.Int64,
    members=pl.Int32,  # Of a collective.
    peer=pl.Int32,  # The other end's rank in the job.
    tag=pl.Int32,
    bytes=pl.Int64,
)

# Device or managed memory that was allocated or released.
ALLOCATIONS = _table(
    process=pl.Int64,
    thread=pl.Int64,
    device=pl.Int32,
    time_ns=pl.Int64,
    bytes=pl.Int64,  # Negative for a release.
    address=pl.UInt64,
    correlation=pl.Int64,  # Of the call, such as cudaMalloc.
    # A framework's allocator after this event: in use, and taken from the driver.
    allocated_bytes=pl.Int64,
    reserved_bytes=pl.Int64,
)

# Unified memory: pages that moved between host and device, and page faults.
MIGRATIONS = _table(
    process=pl.Int64,
    device=pl.Int32,  # Null for a CPU fault.
    kind=pl.Enum(["h2d", "d2h", "d2d", "gpu_fault", "cpu_fault"]),
    start_ns=pl.Int64,
    end_ns=pl.Int64,  # A CPU fault has no duration, so it ends as it starts.
    bytes=pl.Int64,  # Null for a fault.
    count=pl.Int64,  # How many faults the row stands for. 1 for a transfer.
    cause=pl.String,  # Of a transfer: user, coherence, prefetch, eviction and so on.
)

POWER = _table(
    device=pl.Int32,
    time_ns=pl.Int64,
    power_w=pl.Float64,
    energy_j=pl.Float64,  # The device's counter. Only differences mean anything.
)

# Hardware counts, one row for each kernel launch and metric.
COUNTERS = _table(
    process=pl.Int64,
    correlation=pl.Int64,
    name=pl.String,  # The kernel's, as a graph's nodes share a correlation.
    metric=pl.String,
    value=pl.Float64,
)

# A summary without a timeline: one row for each kernel's name.
KERNEL_TOTALS = _table(
    name=pl.String,
    count=pl.Int64,
    total_ns=pl.Int64,
    min_ns=pl.Int64,
    median_ns=pl.Int64,
    max_ns=pl.Int64,
)

_NEVER_NULL = ("rank", "process", "thread")


def conform(frame: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """Give a reader's frame exactly the columns of a table. Those it lacks become null."""
    if frame.is_empty():
        return schema.to_frame()
    missing = [name for name in schema if name not in frame.columns]
    frame = frame.with_columns(pl.lit(None).alias(name) for name in missing)
    columns = (pl.col(name).cast(dtype) for name, dtype in schema.items())
    return frame.select(columns).with_columns(
        pl.col(name).fill_null(0) for name in _NEVER_NULL if name in schema
    )


def unread_work(counts: Mapping[str, int]) -> tuple[tuple[str, int], ...]:
    """A trace's `unread`: the kinds that occur, most common first."""
    return tuple(sorted(((k, n) for k, n in counts.items() if n), key=lambda p: (-p[1], p[0])))


@dataclass(frozen=True, slots=True, kw_only=True)
class DeviceInfo:
    """What a trace says about one GPU."""

    index: int
    rank: int = 0
    name: str | None = None
    compute_capability: tuple[int, int] | None = None
    sm_count: int | None = None
    memory_bytes: int | None = None
    memory_bytes_per_s: float | None = None
    clock_mhz: float | None = None
    copy_engines: int | None = None
    uuid: str | None = None

    @property
    def figures(self) -> dict[str, Any]:
        """The fields that describe the GPU's model, without those that identify this card."""
        return {k: v for k, v in asdict(self).items() if k not in ("index", "rank", "uuid")}


@dataclass(frozen=True, slots=True, kw_only=True)
class Trace:
    """One timeline, recorded or simulated.

    >>> trace = overlace.load("examples/synthetic_training.json.gz")
    >>> trace
    <Trace of 'synthetic_training.json.gz', with rows in activities=1,044, calls=1,058, ranges=1,080>
    >>> trace.ranges.filter(name="load_batch").height
    12
    """

    source: str  # The file's name, for messages.
    profiler: str
    activities: pl.DataFrame = field(default_factory=ACTIVITIES.to_frame)
    calls: pl.DataFrame = field(default_factory=CALLS.to_frame)
    ranges: pl.DataFrame = field(default_factory=RANGES.to_frame)
    streams: pl.DataFrame = field(default_factory=STREAMS.to_frame)
    dependencies: pl.DataFrame = field(default_factory=DEPENDENCIES.to_frame)
    messages: pl.DataFrame = field(default_factory=MESSAGES.to_frame)
    allocations: pl.DataFrame = field(default_factory=ALLOCATIONS.to_frame)
    migrations: pl.DataFrame = field(default_factory=MIGRATIONS.to_frame)
    power: pl.DataFrame = field(default_factory=POWER.to_frame)
    counters: pl.DataFrame = field(default_factory=COUNTERS.to_frame)
    kernel_totals: pl.DataFrame = field(default_factory=KERNEL_TOTALS.to_frame)
    devices: tuple[DeviceInfo, ...] = ()
    job_ranks: int | None = None  # How many the whole job has, where the file says.
    clock: int | None = None  # Equal for traces that are known to share one.
    states_waits: bool = False  # `dependencies` holds every wait for an event.
    overhead_per_call_ns: int | None = None  # The recorder's overhead, where it measured that.
    time_resolution_ns: int = 1  # How finely the file gives start times.
    unread: tuple[tuple[str, int], ...] = ()  # Device work outside `activities`: kind and count.
    notes: tuple[str, ...] = ()

    @property
    def tables(self) -> dict[str, Any]:
        """Each table, by its name."""
        parts = ((part.name, getattr(self, part.name)) for part in fields(self))
        return {name: table for name, table in parts if isinstance(table, pl.DataFrame)}

    def with_columns(self, *columns: pl.Expr) -> "Trace":
        """Change these columns in every table. A pattern selects only those that a table has."""
        changed = {
            n: table.with_columns(columns) for n, table in self.tables.items() if table.height
        }
        return replace(self, **changed)

    def __repr__(self) -> str:
        """The tables would fill a notebook's screen."""
        rows = (f"{name}={table.height:,}" for name, table in self.tables.items() if table.height)
        return f"<Trace of {self.source!r}, with rows in {', '.join(rows) or 'no table'}>"

    def device_info(self, rank: int, index: int) -> DeviceInfo:
        described = (info for info in self.devices if (info.rank, info.index) == (rank, index))
        # ROCm numbers its GPUs one way in the events and another in the list.
        alike = {
            replace(info, index=index, uuid=None) for info in self.devices if info.rank == rank
        }
        return next(
            described, alike.pop() if len(alike) == 1 else DeviceInfo(rank=rank, index=index)
        )


TABLES: dict[str, pl.Schema] = {
    n: t.schema for n, t in Trace(source="", profiler="").tables.items()
}
