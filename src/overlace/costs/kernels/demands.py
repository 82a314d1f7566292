"""How long a launch needs each resource, and how those times combine into its duration."""

from dataclasses import dataclass

import numpy as np

from overlace.costs.kernels.counts import Launches
from overlace.costs.kernels.rates import Rates
from overlace.hardware.occupancy import Occupancy, occupancy
from overlace.trace.arrays import Floats

RESOURCES = ("issue", "fp32", "fp64", "special", "tensor", "shared", "l1", "l2", "dram", "atomics")
_SECTORS_PER_LINE = 4
_PLAIN_REGISTERS = 32
# The usual order is low to make up for L1's replays, which a count of wavefronts includes.
_COUNTED_OVERLAP = 1.6
_HIDDEN_ASYNC_SHARE = 0.75  # A pipeline of four stages waits for one of them.
_TINY = 1e-9


@dataclass(frozen=True, slots=True, kw_only=True)
class Demands:
    busy_ns: dict[str, Floats]  # By resource, on the SM that gets the most blocks.
    latency_ns: Floats  # The launch's time if no resource were ever contended.
    dispatch_ns: Floats  # The time to start its blocks.
    sm_overlap: Floats  # The order of the norm over an SM's times.


def norm(order: float | Floats, *parts: Floats) -> Floats:
    """The p-norm. Order 1 adds the times; a higher order overlaps them, and tends to the largest."""
    return sum((part + _TINY) ** order for part in parts) ** (1 / order)


def combined_ns(rates: Rates, demands: Demands) -> Floats:
    """The time without the launch's fixed cost."""
    on_chip = [ns for resource, ns in demands.busy_ns.items() if resource != "dram"]
    sm_ns = norm(demands.sm_overlap, *on_chip, demands.latency_ns, demands.dispatch_ns)
    return norm(rates.timing["dram_overlap"], sm_ns, demands.busy_ns["dram"])


def occupancy_of(rates: Rates, launches: Launches) -> Occupancy:
    return occupancy(
        rates.device.limits,
        threads_per_block=launches.threads_per_block,
        registers_per_thread=launches.registers,
        shared_bytes_per_block=launches.shared_bytes,
    )


def demands_of(rates: Rates, work: Launches, fit: Occupancy, *, has_tail: bool = True) -> Demands:
    """`work` must have every count. Without the tail, an SM may get a fraction of a block."""
    timing = rates.timing
    rounded_up = np.ceil if has_tail else np.asarray
    blocks_on_sm = rounded_up(work.blocks / rates.sms)
    share_on_sm = blocks_on_sm / work.blocks
    ns_per_cycle = share_on_sm / rates.cycles_per_ns  # Turns all SMs' cycles into this SM's time.
    imbalance = share_on_sm * rates.sms

    def pipe_ns(flops: Floats, precision: str) -> Floats:
        return imbalance * rates.peak_ns(flops, precision) / rates.efficiency(precision)

    # An inactive lane still takes its slot in a pipeline, and an add takes a whole FMA's slot.
    slots_per_thread = 1 / work.active_lane_share
    tensor_flops = np.where(
        work.tensor_flops > 0,
        work.tensor_flops,
        work.tensor_instructions * timing["tensor_flops_per_instruction"],
    )
    issue_cycles = np.maximum(
        work.warp_instructions / timing["instructions_per_cycle"],
        work.integer_instructions * slots_per_thread / timing["integer_lanes"],
    )
    l2_load_bytes = (
        work.l2_bytes
        + timing["l2_miss_cost"] * work.dram_bytes
        + timing["l2_write_cost"] * work.l2_write_bytes
    )
    shared_cycles, l1_cycles = _shared_and_l1_cycles(rates, work)
    l2_cycles = np.maximum(
        l2_load_bytes / timing["l2_bytes_per_cycle"],
        work.l2_requests / timing["l2_requests_per_cycle"],
    )
    write_share = work.dram_write_bytes / (work.dram_bytes + _TINY)
    turnaround = 1 + timing["dram_turnaround_cost"] * 4 * write_share * (1 - write_share)
    turnaround += timing["dram_write_cost"] * write_share**2
    busy_ns = {
        "issue": issue_cycles * ns_per_cycle,
        "fp32": pipe_ns(
            (2 * work.fp32_instructions + work.fp16_flops / 2) * slots_per_thread, "fp32"
        ),
        "fp64": pipe_ns(2 * work.fp64_instructions * slots_per_thread, "fp64"),
        "special": work.special_instructions
        * slots_per_thread
        / timing["special_lanes"]
        * ns_per_cycle,
        "tensor": pipe_ns(tensor_flops, "fp16"),
        "shared": shared_cycles * ns_per_cycle,
        "l1": l1_cycles * ns_per_cycle,
        "l2": np.maximum(
            l2_cycles / (rates.sms * rates.l2_cycles_per_ns),
            work.l2_bytes / timing["l2_port_bytes_per_cycle"] * ns_per_cycle,
        ),
        "dram": work.dram_bytes * turnaround / rates.bytes_per_ns,
        "atomics": atomics_ns(rates, work.atomic_sectors, work.atomic_addresses),
    }
    resident = np.maximum(fit.blocks_per_sm, 1)
    # A block keeps its slots until its last warp ends, which matters most where blocks are few.
    drain = 1 + timing["block_drain_cost"] / resident
    warp_ns = _warp_ns(rates, work, (work.blocks * fit.warps_per_block).astype(np.float64))
    return Demands(
        busy_ns=busy_ns,
        latency_ns=rounded_up(blocks_on_sm / resident) * drain * warp_ns,
        dispatch_ns=blocks_on_sm * timing["block_start_cycles"] / rates.cycles_per_ns,
        sm_overlap=timing["sm_overlap"] * np.where(work.is_from_ncu, _COUNTED_OVERLAP, 1),
    )


def atomics_ns(rates: Rates, sectors: Floats, addresses: Floats | float) -> Floats:
    """A line lives in one slice of L2, which applies its atomics in turn while the others idle."""
    slices = rates.timing["l2_requests_per_cycle"] * rates.sms
    busy_slices = np.clip(addresses / _SECTORS_PER_LINE, 1, np.maximum(slices, 1))
    return sectors * rates.timing["atomic_cycles"] / busy_slices / rates.l2_cycles_per_ns


def _shared_and_l1_cycles(rates: Rates, work: Launches) -> tuple[Floats, Floats]:
    timing = rates.timing
    requests = work.load_requests + work.store_requests + work.atomic_requests
    # An atomic both reads and writes its banks. Its conflicts are among the transactions.
    accesses = work.shared_transactions + work.shared_atomics
    shared = accesses / timing["shared_transactions_per_cycle"]
    passes = np.maximum.reduce([requests, work.l1_wavefronts, work.l1_lines])
    l1 = np.maximum(
        work.l1_bytes / timing["l1_bytes_per_cycle"], passes / timing["l1_requests_per_cycle"]
    )
    if (rates.device.compute_capability or (0, 0)) <= (7, 0):
        return shared, l1
    # One pipe serves both, so their times add. The busier of the two gets the sum.
    instructions = requests + np.maximum(work.shared_transactions - work.shared_conflicts, 0)
    both = np.maximum(shared + l1, instructions / timing["lsu_instructions_per_cycle"])
    return np.where(shared > l1, both, shared), np.where(shared > l1, l1, both)


def _warp_ns(rates: Rates, work: Launches, warps: Floats) -> Floats:
    """How long one warp takes on an empty device."""
    timing = rates.timing
    unawaited = np.minimum(work.async_requests, work.load_requests) * _HIDDEN_ASYNC_SHARE
    loads = (work.load_requests - unawaited) / warps
    # A compiler spends registers on independent work, which hides one warp's own latencies.
    independent = np.maximum(work.registers / _PLAIN_REGISTERS, 1)
    in_flight = timing["loads_in_flight"] * independent
    waits = np.minimum(loads, 1) + np.maximum(loads - 1, 0) / in_flight
    l2_reads = work.l2_bytes - work.l2_write_bytes
    reads = np.maximum(work.l1_bytes - work.l2_write_bytes, l2_reads) + _TINY
    dram_share = np.minimum((work.dram_bytes - work.dram_write_bytes) / reads, 1)
    # A warp waits for the slowest of the loads that it has in flight.
    batch = loads / (waits + _TINY)
    reaches_l2, reaches_dram = (
        1 - (1 - share) ** batch for share in (l2_reads / reads, dram_share)
    )
    cycles = (
        work.warp_instructions
        / warps
        * (1 + (timing["instruction_latency_cycles"] - 1) / independent)
        + work.branch_instructions / warps * timing["branch_latency_cycles"]
        + work.shared_transactions / warps * timing["shared_latency_cycles"] / independent
        + work.barriers / warps * timing["barrier_cycles"]
        + waits * (1 - reaches_l2) * timing["l1_latency_cycles"]
    )
    # Part of DRAM's latency is fixed in nanoseconds, and part in its own cycles.
    dram_ns = timing["dram_latency_ns"] / np.sqrt(rates.memory_speed)
    l2_ns = timing["l2_latency_cycles"] / rates.l2_cycles_per_ns
    return cycles / rates.cycles_per_ns + waits * (reaches_l2 * l2_ns + reaches_dram * dram_ns)
