"""The Program: what was asked of the GPU, free of when it happened to run.

It holds no recorded start time, and no time spent blocked. The simulator works those out, which
is why a changed program predicts something.
"""

from dataclasses import dataclass, field, replace
from enum import Enum, auto

import numpy as np

from overlace.costs.kernels.clocks import Clocks
from overlace.costs.kernels.counts import Launches
from overlace.costs.operators.work import OperatorWork
from overlace.hardware.device import Device
from overlace.program.scope import Scope, scope_for
from overlace.program.tables import (
    Allocations,
    Calls,
    Collectives,
    Edges,
    Grids,
    Known,
    Messages,
    Migrations,
    Needs,
    Operations,
    Operators,
    Ranges,
    RemovedLaunches,
    Steps,
    Streams,
    Threads,
    Waits,
)
from overlace.trace.arrays import (
    NEVER,
    NONE,
    Flags,
    Floats,
    Ints,
    at,
    filled,
    flags_at,
    min_by,
    one_of,
    starts_group,
)
from overlace.trace.frameworks.apis import HIP, OPENCL, api_of
from overlace.trace.frameworks.call_kinds import ALLOCATIONS, CallKind
from overlace.trace.frameworks.dialects import Dialect, dialect_of
from overlace.trace.frameworks.names import shared_families
from overlace.trace.frameworks.operators import is_pytorch_operator
from overlace.units import MS, US

USUAL_DUPLEX_RATE = 0.85
USUAL_QUEUES = 8
USUAL_CALL_NS = 5 * US  # For a kind of call that the trace has no example of.
_FIRST_LAUNCH_NS = 1 * MS
# Less will do for a kernel that has not run before, if usual launches are so many times quicker.
_LAZY_LOAD_NS, _LAZY_LOAD_LAUNCHES = 100 * US, 10


class Sharing(Enum):
    """How several processes share a GPU's SMs."""

    AS_RECORDED = auto()  # Their durations already hold what they cost each other.
    TIME_SLICES = auto()
    MPS = auto()


@dataclass(frozen=True, slots=True, kw_only=True)
class Gpu:
    rank: int
    index: int
    device: Device
    duplex_rate: float = USUAL_DUPLEX_RATE  # A copy's pace while one runs the other way.
    queues: int = USUAL_QUEUES  # CUDA_DEVICE_MAX_CONNECTIONS.
    clocks: Clocks | None = None  # None: its usual ones.
    sharing: Sharing = Sharing.AS_RECORDED


@dataclass(frozen=True, slots=True, kw_only=True)
class Latencies:
    """The machine's constants, each estimated once for a trace."""

    launch_ns: Ints  # By engine: from a call's submitting work to its start on an idle stream.
    gap_ns: Ints  # By engine before, engine after, and whether both are nodes of one graph.
    cross_stream_ns: int
    queue_depth: int  # How many operations a stream holds before a launch blocks.
    launch_cost_ns: int  # The host's usual time in a launch call.


@dataclass(frozen=True, slots=True, kw_only=True)
class Program:
    gpus: tuple[Gpu, ...]
    streams: Streams
    threads: Threads
    ops: Operations
    edges: Edges
    calls: Calls
    waits: Waits
    latencies: Latencies
    op_names: tuple[str, ...]
    call_names: tuple[str, ...]
    ranges: Ranges = field(default_factory=Ranges.blank)
    range_names: tuple[str, ...] = ()
    operators: Operators = field(default_factory=Operators.blank)
    stated_works: tuple[OperatorWork, ...] = ()  # Shapes that a workload file or a change gave.
    steps: Steps = field(default_factory=Steps.blank)
    step_kinds: tuple[str, ...] = ()  # Such as "decode" and "prefill". The longest comes first.
    # The steps repeat, but nothing shows each to be a whole iteration and not a layer of one.
    repeats_may_be_layers: bool = False
    known: Known = field(default_factory=Known.blank)
    needs: Needs = field(default_factory=Needs.blank)
    independent: tuple[str, ...] = ()  # The user's patterns.
    grids: Grids = field(default_factory=Grids.blank)
    collectives: Collectives = field(default_factory=Collectives.blank)
    removed_launches: RemovedLaunches = field(default_factory=RemovedLaunches.blank)
    messages: Messages = field(default_factory=Messages.blank)
    allocations: Allocations = field(default_factory=Allocations.blank)
    migrations: Migrations = field(default_factory=Migrations.blank)
    migration_causes: tuple[str, ...] = ()
    launches: Launches = field(default_factory=lambda: Launches.of(blocks=[]))
    # By row and resource: the share of it that a kernel uses when it runs alone.
    demands: Floats = field(default_factory=lambda: np.zeros((0, 1)))
    has_host_calls: bool = True
    recorder_per_call_ns: int | None = None  # Where the recording states its own cost.
    knows_dependencies: bool = False  # Only a workload file states them all.
    samples_factor: float = 1.0  # The samples in a step, over those in a recorded step.
    ranks: int | None = None  # How many the job has, where the trace or a change says so.
    ranks_per_node: int | None = None  # None: as many as is usual for the GPU.
    notes: tuple[str, ...] = ()  # What the changes made so far assumed.

    def noted(self, note: str) -> "Program":
        return self if note in self.notes else replace(self, notes=(*self.notes, note))

    @property
    def scope(self) -> Scope:
        return scope_for(has_steps=len(self.steps) > 0, may_be_layers=self.repeats_may_be_layers)

    def step_kind_name(self, kind: int) -> str:
        return self.step_kinds[kind] if 0 <= kind < len(self.step_kinds) else self.scope.noun

    @property
    def gain_scope(self) -> Scope:
        """What a change is judged by. Each kind of step counts by its time."""
        return self.scope.over_kinds if len(self.steps.kind_counts) > 1 else self.scope

    @property
    def op_order(self) -> Floats:
        """Each operation's place in the order of issue; -1 if it was queued from the start."""
        return at(self.calls.order, self.ops.call, -1.0)

    @property
    def op_gpu(self) -> Ints:
        return self.streams.gpu[self.ops.stream]

    @property
    def op_process(self) -> Ints:
        return self.streams.process[self.ops.stream]

    @property
    def op_signature(self) -> Ints:
        """For each operation, the row in `operators` of the operator that launched it."""
        return at(self.ranges.signature, self.ops.operator)

    @property
    def releases(self) -> Ints:
        """For each row of `allocations`, the row that releases its memory, or NONE."""
        events = self.allocations
        keys = events.address, events.gpu, self.call_process[events.call]
        rows = np.lexsort(keys)
        is_pair = ~starts_group(*(key[rows] for key in keys))[1:]
        is_pair &= (events.bytes[rows[:-1]] > 0) & (events.bytes[rows[1:]] < 0)
        release = filled(len(events))
        release[rows[:-1][is_pair]] = rows[1:][is_pair]
        return release

    @property
    def states_dependencies(self) -> bool:
        """A workload with copies and no `after` at all relies on the order of its streams."""
        return self.knows_dependencies and (len(self.edges) > 0 or bool(self.ops.is_kernel.all()))

    @property
    def range_families(self) -> list[str]:
        """For each of `range_names`, the name that it shares with those that differ by a number."""
        return shared_families(self.range_names)

    @property
    def first_launches(self) -> Flags:
        """Flag launches so slow that they must have loaded their code."""
        calls = self.calls
        launches = (calls.kind == CallKind.LAUNCH) & flags_at(self.ops.call, len(calls))
        time_ns = (calls.cost_ns + calls.return_ns) * launches
        is_slow = time_ns > _LAZY_LOAD_NS
        if is_slow.any():
            is_slow &= time_ns > _LAZY_LOAD_LAUNCHES * np.median(time_ns[launches])
            is_slow &= flags_at(self.ops.call[self.first_runs], len(calls))
        return is_slow | (time_ns > _FIRST_LAUNCH_NS)

    @property
    def first_runs(self) -> Flags:
        """Flag the operation that is launched first under each name, on each GPU."""
        key = self.op_gpu.astype(np.int64) * len(self.op_names) + self.ops.name
        call = np.where(self.ops.call == NONE, NEVER, self.ops.call.astype(np.int64))
        is_first: Flags = call == min_by(key, call, int(key.max(initial=0)) + 1)[key]
        return is_first & (call != NEVER)

    @property
    def dialect(self) -> Dialect:
        return dialect_of(self.op_names, self.range_names, self.call_names)

    @property
    def is_whole_run(self) -> bool:
        """A framework's operators, or a missing set-up phase, suggest a part of a longer run."""
        if self.dialect.is_array_library or self.uses_pytorch:
            return False
        order, launches = self.calls.order, self.ops.call[self.ops.is_kernel]
        sets_up = one_of(self.calls.kind, (*ALLOCATIONS, CallKind.LOAD))
        return bool((order[sets_up] <= at(order, launches, np.inf).min(initial=np.inf)).any())

    @property
    def uses_hip(self) -> bool:
        return api_of(self.call_names) is HIP

    @property
    def uses_pytorch(self) -> bool:
        return any(map(is_pytorch_operator, self.range_names))

    @property
    def uses_opencl(self) -> bool:
        return api_of(self.call_names) is OPENCL

    @property
    def call_process(self) -> Ints:
        return self.threads.process[self.calls.thread]

    def in_focus(self, step: Ints) -> Flags:
        """Flag what belongs to a steady step, or everything where there are no steps."""
        return at(self.steps.is_steady, step, not len(self.steps))

    @property
    def repetitions(self) -> int:
        """How many steady steps `in_focus` covers."""
        return max(int(self.steps.is_steady.sum()), 1)
