"""The kernel model's constants, each with its lower and upper bound.

Rates are per SM and core cycle. docs/method.md outlines the model.
"""

CONSTANTS: dict[str, tuple[float, float]] = {
    "timing.launch_ns": (100, 1e5),  # What an empty kernel takes.
    "timing.block_start_cycles": (1, 1e4),  # Between two blocks' starts on one SM.
    "timing.instructions_per_cycle": (0.25, 16),  # Warp instructions, sustained.
    "timing.integer_lanes": (4, 1024),
    "timing.special_lanes": (1, 256),
    "timing.fp32_efficiency": (0.1, 1.2),  # The share of the peak that a kernel can reach.
    "timing.fp64_efficiency": (0.1, 1.2),
    "timing.tensor_efficiency": (0.1, 1.2),
    "timing.tensor_flops_per_instruction": (64, 1e7),
    "timing.shared_transactions_per_cycle": (0.1, 4),
    "timing.l1_bytes_per_cycle": (8, 1024),
    "timing.l1_requests_per_cycle": (0.05, 4),
    "timing.lsu_instructions_per_cycle": (0.05, 4),  # On global, local and shared memory together.
    "timing.l2_requests_per_cycle": (0.02, 8),  # L2's slices over the SMs: each looks up one tag.
    "timing.atomic_cycles": (0.5, 1000),  # Of L2, between two atomics on one line.
    "timing.l2_port_bytes_per_cycle": (4, 512),  # What one SM can draw when the others are idle.
    "timing.l2_bytes_per_cycle": (2, 256),  # Each SM's share when all draw at once.
    "timing.l2_clock_coupling": (0.02, 1.2),  # L2's clock follows the core's to this power.
    "timing.l2_miss_cost": (0.01, 8),  # Extra L2 time for a byte from DRAM, over that for a hit.
    "timing.l2_write_cost": (0.01, 8),  # The same for a byte that is written.
    "timing.l2_kept_share": (0.001, 4),  # DRAM traffic that L2 absorbs, over its size.
    "timing.dram_efficiency": (0.2, 1),  # For reads alone.
    "timing.dram_turnaround_cost": (0.001, 1),  # Extra time when half the bytes are writes.
    "timing.dram_write_cost": (0.001, 1),  # Extra time when all of them are.
    "timing.dram_stall_mhz": (1, 2000),  # The memory clock at which fixed delays halve the rate.
    "timing.instruction_latency_cycles": (1, 100),  # Between one warp's instructions.
    "timing.shared_latency_cycles": (0.5, 200),  # What a transaction adds to that.
    "timing.branch_latency_cycles": (0.5, 300),  # What a branch adds to it.
    "timing.barrier_cycles": (0.5, 1000),  # What a barrier adds, if its warps arrive together.
    "timing.l1_latency_cycles": (5, 500),
    "timing.l2_latency_cycles": (30, 2000),
    "timing.dram_latency_ns": (20, 2000),  # On top of L2's, at the usual memory clock.
    "timing.loads_in_flight": (1, 32),  # Of one warp.
    "timing.block_drain_cost": (0.001, 8),  # Extra latency where a block has its SM to itself.
    "timing.sm_overlap": (1, 16),  # Orders of p-norms: 1 adds the times, and more overlaps them.
    "timing.dram_overlap": (1, 32),
    "timing.overclock_yield": (0.1, 1.2),  # The share of a clock above the usual that is delivered.
    # The 80th percentile of the error, as the logarithm of predicted over measured time.
    "timing.count_error": (0.01, 3),
    "timing.clock_error": (0.001, 1),  # Per unit of change in the logarithm of a clock.
    "timing.device_error": (0.01, 3),
    # Shares of the power limit, at the usual clocks.
    "power.idle_share": (0.001, 1),  # Whatever the clocks.
    "power.core_clock_share": (0.001, 1),
    "power.memory_clock_share": (0.001, 1),
    "power.active_share": (0.001, 1),  # With a block on every SM.
    "power.instruction_share": (0.001, 2),  # This and the rest: at the resource's full rate.
    "power.fp32_share": (0.001, 2),
    "power.fp64_share": (0.001, 2),
    "power.tensor_share": (0.001, 2),
    "power.shared_share": (0.001, 2),
    "power.l1_share": (0.001, 2),
    "power.l2_share": (0.001, 2),
    "power.dram_share": (0.001, 2),
    "power.voltage_knee": (0.1, 1.5),  # The share of the usual clock above which voltage rises.
    "power.voltage_slope": (0.001, 5),  # Relative voltage gained per usual clock above the knee.
    "power.low_state_voltage": (0.3, 1.2),  # Relative voltage in the memory's power-saving states.
    "power.loop_gap_ns": (100, 1e6),  # The idle time between launches that are each waited for.
    "power.overclocked_limit": (1, 2),  # The power limit above the usual clock, over the usual one.
}
