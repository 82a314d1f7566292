"""The tables of a Program, as numpy columns.

A column that points into another table holds its row numbers, or NONE. Its type names that table,
as in `Annotated[Ints, "calls"]`, so that `edits.renumbering` finds it. Three targets are no tables:
"graphs" and "matches" are ids that rows share, and "work" is the work axis (see `Calls`).
"""

from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Annotated, Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from overlace.program.caching import cached_by_columns
from overlace.trace.arrays import (
    NONE,
    Columns,
    Flags,
    Floats,
    Ints,
    filled,
    ints,
    starts_group,
)
from overlace.trace.frameworks.kernel_traits import Role
from overlace.trace.frameworks.operators import Category
from overlace.trace.tables import Kind

Texts = NDArray[np.object_]  # Only in tables of few rows. None where the trace does not say.

PAGEABLE, PINNED = 0, 1  # A copy whose host memory is not known has NONE.


class Engine(IntEnum):
    """The kinds of operation between which latencies differ."""

    KERNEL = 0
    COPY = 1
    MEMSET = 2
    GRAPH = 3


_ENGINE_OF_KIND = np.full(len(Kind), Engine.COPY, dtype=np.int64)
_ENGINE_OF_KIND[[Kind.KERNEL, Kind.MEMSET, Kind.GRAPH]] = Engine.KERNEL, Engine.MEMSET, Engine.GRAPH


def engine_of(kind: Ints) -> Ints:
    return _ENGINE_OF_KIND[kind]


@cached_by_columns
def _dense(order: Floats) -> Ints:
    return np.unique(order, return_inverse=True)[1]


class RangeKind(IntEnum):
    ANNOTATION = 0
    OPERATOR = 1
    PYTHON = 2
    STEP = 3


class MigrationKind(IntEnum):
    """In the order of the trace's table of migrations."""

    H2D = 0
    D2H = 1
    D2D = 2
    GPU_FAULT = 3
    CPU_FAULT = 4


class Origin(IntEnum):
    """How an edge is known."""

    STATED = 0
    INFERRED = 1
    DEFAULT_STREAM = 2


@dataclass(frozen=True, slots=True, kw_only=True)
class Table(Columns):
    @classmethod
    def blank(cls, count: int = 0) -> Self:
        """Rows of which nothing is known yet: times are 0, flags false, and other numbers NONE."""
        none, zeros = filled(count), filled(count, 0)
        by_type: dict[Any, Any] = {Flags: zeros > 0, Texts: np.full(count, None)}
        columns: dict[str, Any] = {
            f.name: by_type.get(f.type, zeros if f.name.endswith("_ns") else none)
            for f in fields(cls)
        }
        return cls(**columns)

    @classmethod
    def from_frame(cls, frame: pl.DataFrame, **columns: Any) -> Self:
        """Take each column that is not given from the frame's column of its name."""
        for f in fields(cls):
            if f.name not in columns:
                column = frame[f.name]
                columns[f.name] = np.array(column, object) if f.type == Texts else ints(column)
        return cls(**columns)


@dataclass(frozen=True, slots=True, kw_only=True)
class Streams(Table):
    gpu: Annotated[Ints, "gpus"]
    process: Ints
    label: Ints  # Its number in the trace.
    kind: Ints  # As in the trace's table of streams. The edges already hold what it implies.
    priority: Ints  # The smaller goes first.


@dataclass(frozen=True, slots=True, kw_only=True)
class Threads(Table):
    rank: Ints
    process: Ints
    label: Ints


@dataclass(frozen=True, slots=True, kw_only=True)
class Grids(Table):
    """The distinct launch shapes, as recorded. Changes edit only an operation's totals."""

    grid_x: Ints
    grid_y: Ints
    grid_z: Ints
    block_x: Ints
    block_y: Ints
    block_z: Ints


@dataclass(frozen=True, slots=True, kw_only=True)
class Collectives(Table):
    """The distinct collectives on the device. MPI's are among the messages."""

    kind: Texts  # Such as "all_reduce", or else the kernel's function.
    name: Texts  # The profiler's own, where it marks collectives.
    group: Texts
    members: Ints
    ranks_per_node: Ints  # Only a workload states it.
    bytes: Ints  # Of the whole buffer.


@dataclass(frozen=True, slots=True, kw_only=True)
class Operators(Table):
    """The distinct signatures of operators. Each run of one is a range, which has its parent."""

    name: Annotated[Ints, "range_names"]
    category: Ints  # A `Category`.
    phase: Ints  # A `Phase`.
    # JSON lists with one entry for each input.
    shapes: Texts
    dtypes: Texts
    scalars: Texts


@dataclass(frozen=True, slots=True, kw_only=True)
class Operations(Table):
    """Device work, sorted by stream and in each stream's order."""

    stream: Annotated[Ints, "streams"]
    kind: Ints
    name: Annotated[Ints, "op_names"]
    call: Annotated[Ints, "calls"]  # NONE for work that was queued before the recording.
    graph: Annotated[Ints, "graphs"]  # Shared by the nodes of one graph launch.
    alone_ns: Ints  # How long it runs with the GPU to itself.
    recorded_ns: Ints
    # The part of `recorded_ns` that other kernels took, if all that ran at once got equal shares.
    rivals_ns: Ints
    page_wait_ns: Ints  # The part of `alone_ns` in which a kernel waits for unified memory.
    # How much shorter or longer `alone_ns` may be, where a model gave it and no measurement.
    less_ns: Ints
    more_ns: Ints
    stall_ns: Ints  # A wait before it that nothing in the trace explains.
    backlog_ns: Ints  # Unrecorded work from before the recording, ahead of it in its stream.
    is_removed: Flags  # Such an operation takes no time, and only passes its dependencies on.
    bytes: Ints
    pinning: Ints
    blocks: Ints
    threads_per_block: Ints
    grid: Annotated[Ints, "grids"]
    registers: Ints
    shared_bytes: Ints
    # It was seen to start when its GPU had no free SM, as under a priority that the trace lacks.
    needs_no_room: Flags
    saturates_early: Flags  # A few of its warps load an SM fully, as the replay showed.
    sm_first: Ints
    sm_count: Ints  # NONE: it may use all.
    collective: Annotated[Ints, "collectives"]
    # Shared by the collectives, on different GPUs, that wait for each other.
    match_id: Annotated[Ints, "matches"]
    counts: Annotated[Ints, "launches"]  # Where it has hardware counts. Also its row in `demands`.
    # From its operator's shapes, and NONE without them.
    flops: Ints
    operand_bytes: Ints
    stated_work: Annotated[Ints, "stated_works"]  # Takes the place of its operator's shapes.
    # By its operator, or else by its name.
    precision: Ints  # Among a device's `PRECISIONS`. NONE where neither says.
    category: Ints  # A `Category`.
    role: Ints  # `Role` flags.
    phase: Ints  # A `Phase`.
    step: Annotated[Ints, "steps"]
    # The innermost annotation, and the innermost operator, around its launch.
    range: Annotated[Ints, "ranges"]
    operator: Annotated[Ints, "ranges"]
    activity: Ints  # Its row in the trace.

    @classmethod
    def blank(cls, count: int = 0) -> Self:
        blank, zeros = super(Operations, cls).blank(count), filled(count, 0)
        other = filled(count, Category.OTHER)
        return replace(blank, sm_first=zeros, category=other, role=zeros, phase=zeros)

    @property
    def has_shapes(self) -> Flags:
        return self.flops != NONE

    def has_role(self, roles: Role) -> Flags:
        """Flag those that have any of the roles."""
        return self.role & int(roles) > 0

    @property
    def is_collective(self) -> Flags:
        return self.collective != NONE

    @property
    def is_join(self) -> Flags:
        """A join does no work: a change added it to collect dependencies."""
        return self.is_removed & (self.recorded_ns == NONE)

    @property
    def is_kernel(self) -> Flags:
        return (self.kind == Kind.KERNEL) & ~self.is_removed


@dataclass(frozen=True, slots=True, kw_only=True)
class Edges(Table):
    """An operation waits for another, beyond the order of its stream."""

    before: Annotated[Ints, "ops"]
    after: Annotated[Ints, "ops"]
    origin: Ints

    @classmethod
    def of(cls, before: Ints, after: Ints, origin: Origin | Ints = Origin.STATED) -> "Edges":
        edges = cls(before=before, after=after, origin=np.zeros_like(after) + origin)
        return edges.take((before != NONE) & (after != NONE))

    @property
    def is_inferred(self) -> Flags:
        return self.origin == Origin.INFERRED


@dataclass(frozen=True, slots=True, kw_only=True)
class Known(Table):
    """The operations whose data dependencies an execution trace or the user states."""

    op: Annotated[Ints, "ops"]
    is_traced: Flags
    is_stated: Flags  # By the user.
    branch: Annotated[Ints, "ranges"]  # The range around it that the user calls independent.


@dataclass(frozen=True, slots=True, kw_only=True)
class Needs(Table):
    """The data dependencies of known operations. The simulator obeys streams and edges, not these."""

    before: Annotated[Ints, "ops"]
    after: Annotated[Ints, "ops"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Calls(Table):
    """Host calls, sorted by thread and in each thread's order.

    The work axis lays all threads' host work end to end, without their waits. A call's cost
    runs from `begin_work_ns` to `end_work_ns`. Its think time, the host code since the call before,
    lies just ahead of that.
    """

    thread: Annotated[Ints, "threads"]
    kind: Ints
    name: Annotated[Ints, "call_names"]
    order: Floats  # The order of issue, across threads.
    begin_work_ns: Annotated[Ints, "work"]
    end_work_ns: Annotated[Ints, "work"]
    # The driver's time before and after it submits the work, which faster host code leaves alone.
    staging_ns: Ints
    return_ns: Ints
    stall_ns: Ints  # A wait in it that nothing in the trace explains.
    after: Annotated[Ints, "calls"]  # The call of another thread that it waits for.
    # A call that awaits a match returns once all the calls that arrive at it have begun.
    arrives_at: Annotated[Ints, "matches"]
    awaits: Annotated[Ints, "matches"]
    step: Annotated[Ints, "steps"]

    @property
    def dense_order(self) -> Ints:
        """`order` as whole numbers from 0. Inserted calls make `order` itself fractional."""
        return _dense(self.order)

    @property
    def cost_ns(self) -> Ints:
        return self.end_work_ns - self.begin_work_ns

    @property
    def think_ns(self) -> Ints:
        think_ns = self.begin_work_ns.copy()
        think_ns[1:] -= self.end_work_ns[:-1]
        think_ns[starts_group(self.thread)] = 0
        return think_ns


@dataclass(frozen=True, slots=True, kw_only=True)
class Waits(Table):
    """A call waits for an operation to end."""

    call: Annotated[Ints, "calls"]
    op: Annotated[Ints, "ops"]
    is_for_own_work: Flags  # It waits after it has submitted its work, not before.

    @classmethod
    def of(cls, call: Ints, op: Ints, is_for_own_work: bool = False) -> "Waits":
        waits = cls(call=call, op=op, is_for_own_work=np.full(len(op), is_for_own_work))
        return waits.take((call != NONE) & (op != NONE))


@dataclass(frozen=True, slots=True, kw_only=True)
class RemovedLaunches(Table):
    """The calls whose operations a change removed. The span still reaches from and to them."""

    call: Annotated[Ints, "calls"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Messages(Table):
    """MPI's sends, receives and collectives, with the columns of the trace's table."""

    call: Annotated[Ints, "calls"]  # The call that began it,
    done_call: Annotated[Ints, "calls"]  # and the one that completed it.
    kind: Ints
    communicator: Ints
    members: Ints
    peer: Ints
    tag: Ints
    bytes: Ints


@dataclass(frozen=True, slots=True, kw_only=True)
class Ranges(Table):
    """Ranges and steps, as stretches of the work axis. Each end names the last call before it."""

    kind: Ints
    name: Annotated[Ints, "range_names"]
    parent: Annotated[Ints, "ranges"]  # The innermost range around it on its thread. Never a step.
    signature: Annotated[Ints, "operators"]  # Of an operator, or an annotation that has inputs.
    begin_call: Annotated[Ints, "calls"]
    begin_work_ns: Annotated[Ints, "work"]
    end_call: Annotated[Ints, "calls"]
    end_work_ns: Annotated[Ints, "work"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Allocations(Table):
    """Device memory that was allocated or released, as points of the work axis, in recorded order."""

    call: Annotated[Ints, "calls"]  # The call that did it, or else the last one before it.
    work_ns: Annotated[Ints, "work"]
    before_return_ns: Ints  # Where it happened during its call.
    gpu: Annotated[Ints, "gpus"]
    bytes: Ints  # Negative for a release.
    address: Ints
    # The totals of a framework's allocator after it, as recorded.
    allocated_bytes: Ints
    reserved_bytes: Ints
    is_activation: Flags  # It grows with the batch, as parameters and their gradients do not.


@dataclass(frozen=True, slots=True, kw_only=True)
class Migrations(Table):
    """Unified memory's transfers and page faults."""

    # The operation that it ran beside. Else the next for an upload, and the last for the rest.
    op: Annotated[Ints, "ops"]
    offset_ns: Ints  # From that operation's start. Beyond its `recorded_ns`, it ran after it.
    duration_ns: Ints
    gpu: Annotated[Ints, "gpus"]
    # A download that host code faulted on moves with that code: the think time of this call.
    call: Annotated[Ints, "calls"]
    think_ns: Ints  # As recorded.
    before_call_ns: Ints
    kind: Ints  # A `MigrationKind`.
    bytes: Ints
    count: Ints
    cause: Annotated[Ints, "migration_causes"]

    @property
    def is_transfer(self) -> Flags:
        return self.kind <= MigrationKind.D2D


@dataclass(frozen=True, slots=True, kw_only=True)
class Steps(Table):
    process: Ints
    range: Annotated[Ints, "ranges"]
    kind: Annotated[Ints, "step_kinds"]
    is_steady: Flags  # Neither warm-up, nor short of kernels that the profiler lost.
    is_lone: Flags  # Timed from its own range, and not from the end of the step before.
    is_uneven: Flags  # Slow steps recur, so the mean stands for the step, and not the median.
    loader_pace_ns: Ints  # The least time to the next step that a loader's workers allow, or 0.

    @property
    def is_timed(self) -> Flags:
        """The main kind's steady steps, without a first step: none ends before it to time it from."""
        is_main = self.is_steady & (self.kind == self.kind[self.is_steady].min(initial=len(self)))
        is_timed: Flags = is_main & (self.is_lone | ~starts_group(self.process))
        return is_timed if is_timed.any() else is_main

    @property
    def kind_counts(self) -> dict[int, int]:
        """How many steady steps each kind has. The main kind, which takes the most time, is first."""
        kinds, counts = np.unique(self.kind[self.is_steady], return_counts=True)
        return dict(zip(kinds.tolist(), counts.tolist(), strict=True))

    def of_kind(self, kind: int) -> Self:
        """The same steps, of which only this kind's are steady."""
        return replace(self, is_steady=self.is_steady & (self.kind == kind))

    def typical_ns(self, times_ns: Ints) -> int | None:
        """The median steady step, or the mean where slow steps recur."""
        if not len(self):
            return None
        rows = self.is_timed
        return int((np.mean if self.is_uneven[rows].any() else np.median)(times_ns[rows]))
