"""prefetch: managed memory is moved ahead of its kernels, and back, not by page faults."""

from dataclasses import replace
from typing import Self

import numpy as np

from overlace.changes.base import Change, Explanation, Turn
from overlace.program.costing import paging
from overlace.program.costing.link import pinned_rate
from overlace.program.costing.scenario import Scenario
from overlace.program.edits import host_work
from overlace.program.model import Program
from overlace.program.tables import MigrationKind, Migrations
from overlace.program.timeline import Timeline
from overlace.trace.arrays import NONE, Flags, Floats, Ints, filled, flags_at, sum_by
from overlace.trace.frameworks.dialects import Dialect, remedy
from overlace.trace.frameworks.managed_memory import MANAGED_ALLOCATION, PREFETCH
from overlace.trace.intervals import Intervals
from overlace.trace.tables import Kind
from overlace.units import US, format_bytes, format_ns

_LARGE_BYTES = 1 << 18  # From here on, a migration's time is its size over the link's rate.
_MAPPING_BYTES_PER_NS = 16  # The driver unmaps and maps pages no faster, whatever the link.
_FAULTING_BYTES_PER_NS = 4  # What faults usually reach, for a trace that does not show them.
_LEAST_UNRECORDED_NS = 300 * US  # The first fault alone takes about this long.


class Prefetch(Change):
    keyword = "prefetch"
    usage = "prefetch"
    requires = "The code knows which ranges each kernel touches, and they fit the GPU's memory."
    turn = Turn.BLOCKING_CALLS
    instead = ("pin", "resident")

    @classmethod
    def candidates(cls, program: Program) -> list[Self]:
        return [cls()] if len(program.migrations) or paging.hides_its_migrations(program) else []

    def obstacle(self, program: Program) -> str | None:
        ops, migrations = program.ops, program.migrations
        if (_waits_ns(program, Scenario.LIKELY) * program.in_focus(ops.step)).any():
            return None
        if _oversubscribed(program).any():
            return "the managed memory exceeds the GPU's, so kernels evict each other's pages"
        if _goes_back_and_forth(program):
            return None
        if paging.calls_named(program, PREFETCH).any():
            return "the kernels' managed memory is prefetched already"
        if len(migrations) or paging.calls_named(program, MANAGED_ALLOCATION).any():
            return f"no kernel of the {program.scope.noun} waits for pages"
        return "the trace shows no managed memory"

    def apply(self, program: Program, scenario: Scenario) -> Program:
        if self.obstacle(program):
            return program
        return _with_downloads_prefetched(_with_uploads_prefetched(program, scenario), scenario)

    def explain(self, timeline: Timeline) -> Explanation:
        program = timeline.program
        ops, count, per = program.ops, program.repetitions, program.scope.per
        wait_ns = _waits_ns(program, Scenario.LIKELY) * program.in_focus(ops.step)
        why, how = [], _how(program.dialect)
        if paging.hides_its_migrations(program):
            why.append("The first kernels to touch managed memory probably wait for page faults.")
        elif wait_ns.any():
            size_bytes = paging.faulted_bytes(program)[wait_ns > 0].sum() / count
            bring = f", which bring {format_bytes(size_bytes)}" if size_bytes else ""
            why.append(f"Kernels wait {format_ns(wait_ns.sum() / count)}{per} for faults{bring}.")
        if _goes_back_and_forth(program):
            why.append("The host faults pages back between kernels.")
            how += " Better still, move the host's loop over that data into a kernel."
        return Explanation(
            title="Prefetch managed memory", why=" ".join(why), how=how, ops=wait_ns > 0
        )


def _goes_back_and_forth(program: Program) -> bool:
    calls, call = program.calls, program.migrations.call[paging.faulted_by_host(program)]
    call = call[call != NONE]
    last_kernel = program.op_order[program.ops.is_kernel].max(initial=-1)
    return bool((program.in_focus(calls.step[call]) & (calls.order[call] <= last_kernel)).any())


def _how(dialect: Dialect) -> str:
    when = "to the GPU before the kernel, and to the host before the host reads it"
    return remedy(
        dialect,
        f"Call cudaMemPrefetchAsync on each array: {when}.",
        hip=f"Call hipMemPrefetchAsync on each array: {when}.",
        openacc=f"Use data regions without -gpu=managed, or cudaMemPrefetchAsync each array {when}.",
        openmp=f"Use `target data map` on separate memory, or prefetch each array {when}.",
        kokkos="Keep the Views in device memory, not SharedSpace, and deep_copy to their mirrors.",
        pytorch="Use the default allocator if the tensors fit, or else cudaMemPrefetchAsync them.",
        jax="Turn off TF_FORCE_UNIFIED_MEMORY if the arrays fit the GPU.",
        cupy=f"Call cupy.cuda.runtime.memPrefetchAsync on each array: {when}.",
        numba="Use cuda.to_device and copy_to_host instead of cuda.managed_array.",
    )


def _oversubscribed(program: Program) -> Flags:
    return flags_at(program.migrations.op[paging.with_cause(program, "eviction")], len(program.ops))


def _waits_ns(program: Program, scenario: Scenario) -> Ints:
    """What each kernel would no longer wait for."""
    ops = program.ops
    if paging.hides_its_migrations(program):
        wait_ns = paging.unrecorded_waits_ns(program, scenario.pick(0.99, 0.7, 0.0))
        return wait_ns * (wait_ns > _LEAST_UNRECORDED_NS)
    wait_ns = np.minimum(ops.page_wait_ns, ops.alone_ns) * ~_oversubscribed(program)
    if scenario is Scenario.WORST:
        return np.minimum(wait_ns, paging.page_waits_ns(program, at_least=True))
    return wait_ns


def _bytes_per_ns(program: Program, kind: MigrationKind, scenario: Scenario) -> Floats:
    """A prefetch's rate on each GPU, from the link's rate in the trace's large migrations."""
    migrations, rates = program.migrations, []
    is_large = (migrations.kind == kind) & (migrations.bytes >= _LARGE_BYTES)
    for gpu in range(len(program.gpus)):
        large = migrations.take(is_large & (program.op_gpu[migrations.op] == gpu))
        link = pinned_rate(program, gpu, Kind[kind.name]).likely
        if len(large):
            link = float(np.median(large.bytes / large.duration_ns.clip(1)))
        likely = min(0.9 * link, _MAPPING_BYTES_PER_NS)
        rates.append(scenario.pick(link, likely, 0.6 * likely))
    return np.array(rates)


def _with_uploads_prefetched(program: Program, scenario: Scenario) -> Program:
    """Each kernel's faults become one transfer, which its stream makes just ahead of it."""
    ops, migrations, wait_ns = program.ops, program.migrations, _waits_ns(program, scenario)
    rows, size_bytes = np.flatnonzero(wait_ns), paging.faulted_bytes(program)
    if paging.hides_its_migrations(program):
        size_bytes = wait_ns * _FAULTING_BYTES_PER_NS // scenario.pick(2, 1, 1)
        program = program.noted(
            "The trace has no page migrations, so the kernels' waits for pages are guessed. "
            "nsys profile --cuda-um-gpu-page-faults=true records them."
        )
    gpu = program.op_gpu[rows]
    moving_ns = size_bytes[rows] / _bytes_per_ns(program, MigrationKind.H2D, scenario)[gpu]
    time_ns = (moving_ns + _latency_ns(scenario)).astype(np.int64)
    causes = tuple(dict.fromkeys([*program.migration_causes, "user"]))
    prefetches = replace(
        Migrations.blank(len(rows)),
        op=rows,
        offset_ns=-time_ns,
        duration_ns=time_ns,
        gpu=gpu,
        kind=filled(len(rows), MigrationKind.H2D),
        bytes=size_bytes[rows],
        count=filled(len(rows), 1),
        cause=filled(len(rows), causes.index("user")),
    )
    is_gone = paging.faulted_by_kernels(program) & (wait_ns[migrations.op] > 0)
    ops = ops.updated(
        rows,
        alone_ns=(ops.alone_ns - wait_ns)[rows],
        page_wait_ns=0,
        stall_ns=ops.stall_ns[rows] + time_ns,
    )
    migrations = migrations.take(~is_gone).extended(prefetches)
    return replace(program, ops=ops, migrations=migrations, migration_causes=causes)


def _latency_ns(scenario: Scenario) -> int:
    return scenario.pick(10, 30, 150) * US


def _with_downloads_prefetched(program: Program, scenario: Scenario) -> Program:
    """Host code saves its faults, and waits for one transfer. Its own work on the data stays.

    So does its place in the span: a last download would otherwise seem to save that work too.
    """
    ops, calls, migrations = program.ops, program.calls, program.migrations
    rows = paging.faulted_by_host(program)
    # The driver adds neighbouring pages to the one that faulted, in a transfer of their own.
    is_fault = ~paging.with_cause(program, "prefetch")
    fault_ns = migrations.duration_ns + is_fault * scenario.pick(60, 25, 10) * US
    rate = _bytes_per_ns(program, MigrationKind.D2H, scenario)[program.op_gpu[migrations.op]]
    moving_ns = migrations.bytes / rate

    def saved_ns(group: Ints, time_ns: Ints) -> Ints:
        """For each stretch of host code, which takes `time_ns`."""
        before_ns, after_ns = (sum_by(group, ns, len(time_ns)) for ns in (fault_ns, moving_ns))
        return (np.minimum(before_ns, time_ns) - after_ns - _latency_ns(scenario)).clip(0)

    # Host code after the last call shows only in its faults, which move closer to their operation.
    after_op_ns = migrations.offset_ns - ops.recorded_ns[migrations.op]
    last_op = int(program.op_order.argmax())
    is_last = rows & (migrations.call == NONE) & (after_op_ns > 0) & (migrations.op == last_op)
    tail_ns = after_op_ns[is_last].max(initial=1, keepdims=True)
    earlier_ns = after_op_ns / tail_ns * saved_ns(np.where(is_last, 0, NONE), tail_ns)
    migrations = migrations.updated(is_last, offset_ns=(migrations.offset_ns - earlier_ns)[is_last])

    cut_ns = saved_ns(np.where(rows, migrations.call, NONE), calls.think_ns)
    cut = Intervals.union(calls.begin_work_ns - cut_ns, calls.begin_work_ns)
    return host_work.scaled(replace(program, migrations=migrations), cut, 0)
