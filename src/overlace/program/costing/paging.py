"""How long kernels wait for unified memory's pages, and what they would take on resident data."""

import numpy as np

from overlace.program.model import Program
from overlace.program.tables import MigrationKind
from overlace.trace.arrays import Flags, Floats, Ints, running_max, starts_group, sum_by
from overlace.trace.frameworks.managed_memory import MANAGED_ALLOCATION, PREFETCH
from overlace.trace.tables import Kind
from overlace.units import SECOND, US

_FAULT_NS = 45 * US  # The driver's time for one batch of faults, without the transfer.
_FAULT_STORM_NS = 500 * US  # The most that it takes when all SMs fault at once.
PASSES = 1.5  # A kernel reads its data once, and writes about half of it.
_REACHED_BANDWIDTH = 0.9
_USUAL_BYTES_PER_S = 500e9  # Where the GPU's bandwidth is unknown.
_SHORTEST_KERNEL_NS = 2 * US
_LITTLE_BYTES = 1 << 20
_PASCAL = (6, 0)  # Older GPUs cannot fault: all pages move at each launch.


def streaming_ns(program: Program, data_bytes: Ints | Floats) -> Floats:
    """The least time in which each operation's GPU works through this much resident data."""
    peaks = np.array([gpu.device.memory_bytes_per_s or _USUAL_BYTES_PER_S for gpu in program.gpus])
    bytes_per_ns = _REACHED_BANDWIDTH * peaks[program.op_gpu] / SECOND
    return np.maximum(PASSES * data_bytes / bytes_per_ns, _SHORTEST_KERNEL_NS)


def faulted_by_kernels(program: Program) -> Flags:
    """Flag the migrations and faults that the kernel beside them waited for."""
    ops, migrations = program.ops, program.migrations
    is_inside = (migrations.offset_ns >= 0) & (
        migrations.offset_ns < ops.recorded_ns[migrations.op]
    )
    is_for_gpu = np.isin(
        migrations.kind, (MigrationKind.H2D, MigrationKind.D2D, MigrationKind.GPU_FAULT)
    )
    is_demanded = is_for_gpu & ~with_cause(program, "user")
    return (
        is_inside & ops.is_kernel[migrations.op] & (is_demanded | with_cause(program, "eviction"))
    )


def faulted_by_host(program: Program) -> Flags:
    """Flag the downloads that host code waited for."""
    is_demanded = ~with_cause(program, "user") & ~with_cause(program, "eviction")
    return is_demanded & (program.migrations.kind == MigrationKind.D2H)


def with_cause(program: Program, cause: str) -> Flags:
    """The cause "user" is a call such as cudaMemPrefetchAsync, and "prefetch" the driver's guess."""
    is_named = np.array([*(name == cause for name in program.migration_causes), False])
    return is_named[program.migrations.cause]


def faulted_bytes(program: Program) -> Ints:
    """For each operation, the bytes that came to the GPU because it touched them."""
    rows = faulted_by_kernels(program) & (program.migrations.kind != MigrationKind.D2H)
    faulted = program.migrations.take(rows)
    return sum_by(faulted.op, np.maximum(faulted.bytes, 0), len(program.ops))


def page_waits_ns(program: Program, *, at_least: bool = False) -> Ints:
    """Each kernel's recorded wait: its transfers, and the handling of the faults before each.

    A kernel on all SMs faults faster than the driver can serve, so it likely waits throughout a
    short gap between transfers. It waits `at_least` for one batch of faults in each.
    """
    ops, faulted = program.ops, program.migrations.take(faulted_by_kernels(program))
    faulted = faulted.take(np.lexsort((faulted.offset_ns, faulted.op)))
    op, start_ns = faulted.op, faulted.offset_ns
    end_ns = running_max(np.minimum(start_ns + faulted.duration_ns, ops.recorded_ns[op]), op)
    since_ns = np.where(starts_group(op), 0, np.roll(end_ns, 1))
    gap_ns = np.maximum(start_ns - since_ns, 0)
    sms = np.array([gpu.device.sm_count or 1 for gpu in program.gpus])[program.op_gpu[op]]
    is_storm = (ops.blocks[op] >= sms) & (gap_ns <= _FAULT_STORM_NS) & (not at_least)
    working_ns = np.where(is_storm, 0, np.maximum(gap_ns - _FAULT_NS, 0))
    wait_ns = sum_by(op, end_ns - since_ns - working_ns, len(ops))
    most_ns = ops.recorded_ns - streaming_ns(program, faulted_bytes(program)).astype(np.int64)
    return np.maximum(np.minimum(wait_ns, most_ns), 0)


def calls_named(program: Program, word: str) -> Flags:
    is_named = np.array([*(word in name for name in program.call_names), False])
    return is_named[program.calls.name]


def hides_its_migrations(program: Program) -> bool:
    """Its data are in managed memory that it does not prefetch, and the trace has no migrations."""
    if len(program.migrations) or not calls_named(program, MANAGED_ALLOCATION).any():
        return False
    # Runtimes such as OpenMP's keep a little managed memory of their own, and copy the user's data.
    uploaded_bytes = program.ops.bytes[program.ops.kind == Kind.H2D].sum()
    can_fault = all((g.device.compute_capability or _PASCAL) >= _PASCAL for g in program.gpus)
    return can_fault and uploaded_bytes < _LITTLE_BYTES and not calls_named(program, PREFETCH).any()


def unrecorded_waits_ns(program: Program, first_kernel_share: float) -> Ints:
    """A guess at the waits, for a program that hides its migrations.

    A kernel's first launch waited for as long as it outlasts its later ones. Without later ones,
    the first kernel after a managed allocation waited for this share of its time.
    """
    ops, calls, order = program.ops, program.calls, program.op_order
    wait_ns = np.zeros(len(ops), np.int64)
    allocations = np.flatnonzero(calls_named(program, MANAGED_ALLOCATION))
    allocated = np.sort(calls.order[allocations])
    rows = np.flatnonzero(ops.is_kernel & (order > allocated[0]))
    if not len(rows):
        return wait_ns
    rows = rows[np.argsort(order[rows], kind="stable")]
    opening = rows[starts_group(np.searchsorted(allocated, order[rows]))]
    # Faulting pages in takes no longer than the host took to fill them.
    filling_ns = calls.think_ns[
        (calls.order > allocated[0]) & (calls.order <= order[opening[-1]])
    ].sum()
    wait_ns[opening] = first_kernel_share * np.minimum(ops.alone_ns[opening], filling_ns)

    rows = rows[np.lexsort((ops.grid[rows], ops.name[rows]))]
    first = np.flatnonzero(starts_group(ops.name[rows], ops.grid[rows]))
    later_counts, first_ns = np.diff(np.r_[first, len(rows)]) - 1, ops.alone_ns[rows[first]]
    later_ns = (np.add.reduceat(ops.alone_ns[rows], first) - first_ns) // later_counts.clip(1)
    excess_ns = np.where(first_ns > 2 * later_ns, first_ns - later_ns, 0)
    wait_ns[rows[first[later_counts > 0]]] = excess_ns[later_counts > 0]
    return wait_ns
