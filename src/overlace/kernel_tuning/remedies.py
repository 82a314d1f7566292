"""The words of a measured diagnosis: what each limiter and stall is, and what to do about it."""

from overlace.units import format_share


def format_load(share: float) -> str:
    """Whole percent, but a unit at 99.9% is not said to be at 100%."""
    return format_share(share, 1) if share > 0.99 else f"{share:.0%}"


NAMES = {
    "issue": "issue slots",
    "integer": "integer and logic",
    "fp16": "FP16",
    "fp32": "FP32",
    "fp64": "FP64",
    "special": "special functions",
    "tensor": "tensor cores",
    "shared": "shared memory",
    "load_store": "load/store units",
    "l1": "L1",
    "l2": "L2",
    "dram": "DRAM",
    "compute": "SM",
    "barrier": "barriers",
    "grid": "too small a grid",
    "link": "the link's rate",
    "link_latency": "the link's latency",
}

# By a finding's kind.
REMEDIES = {
    "dram": "Beyond that, only fewer bytes help: fuse it with its neighbours, use narrower types, or "
    "reuse data on chip.",
    "l2": "Reuse data in shared memory or registers, so that fewer requests reach L2.",
    "l1": "Issue fewer loads and stores: reuse values in registers (several outputs a thread), and "
    "load 16 bytes at a time.",
    "shared": "Keep more in registers (several outputs a thread), read 16 bytes at a time, or "
    "exchange by warp shuffles.",
    "issue": "Execute fewer instructions: unroll, hoist index arithmetic, and use vector loads.",
    "integer": "Cut index arithmetic: use 32-bit indices, hoist it out of loops, and avoid / and %.",
    "fp16": "Use half2 throughout, or tensor cores for products.",
    "fp32": "Beyond that, only less arithmetic helps, or tensor cores for products.",
    "fp64": "Use float where it is precise enough. Look for literals such as 1.0, and for pow or "
    "sqrt on doubles.",
    "special": "Use fewer divisions, roots, transcendentals and conversions between int and float.",
    "tensor": "Beyond that, only a narrower type or less arithmetic helps.",
    "compute": "Find the busiest pipeline with ncu --set full.",
    "memory": "Find the busiest part of the memory system with ncu --set full.",
    "latency": "Its warps wait, for memory, barriers or each other. ncu --set full says for which.",
    "launch": "Fuse it with its neighbours, give it more work, or launch it in a CUDA graph.",
    "atomics": "Reduce within each warp and block first, then issue one atomic a block, or spread "
    "them over copies.",
    "shared_atomics": "Combine within a warp first, or give each warp its own copy.",
    "coalescing": "Make neighbouring threads touch neighbouring, aligned addresses: threadIdx.x on "
    "the last index, a struct of arrays, or a shared tile.",
    "bank_conflicts": "Pad the tile's rows, as in [32][33], or swizzle its index.",
    "local_memory": "Index per-thread arrays by constants only, and if registers spill, allow more "
    "with __launch_bounds__.",
    "divergence": "Give a warp's 32 threads the same path, and loops of like length.",
    "partial_warps": "Use a multiple of 32 threads a block.",
    "grid": "Split the work over more blocks, batch several launches, or run others beside it.",
    "tail": "Size the grid to whole waves, or use more and smaller blocks.",
    "imbalance": "Even out the work of the blocks, or use more and smaller ones.",
    "short_warps": "Its warps end early or unevenly: give each thread more work, as in a "
    "grid-stride loop, and leave none idle.",
    "unsaturated": "Keep it fed: several elements a thread, wide loads, and loads before uses.",
    "registers": "Cap them with __launch_bounds__, if that spills none.",
    "shared_size": "Use a smaller tile, or more threads for each.",
    "block_size": "Use 128 to 256 threads a block, if the code allows it.",
}

# By Nsight Compute's name for a stall: what the warps wait for, and the remedy.
STALLS = {
    "long_scoreboard": (
        "global memory",
        "Keep more loads in flight: several elements a thread, wide loads, and loads before uses.",
    ),
    "short_scoreboard": (
        "shared memory or special functions",
        "Keep reused values in registers, and put independent work between a load and its use.",
    ),
    "barrier": (
        "barriers",
        "Use fewer __syncthreads(), with more work a thread, warp shuffles or smaller blocks, and "
        "let no warp work alone before one.",
    ),
    "membar": ("memory fences", "Use fewer fences, or ones of a narrower scope."),
    "lg_throttle": ("the global memory queue", "Issue fewer and wider loads and stores."),
    "mio_throttle": (
        "the shared memory and special function queue",
        "Issue fewer and wider shared loads, and fewer special functions.",
    ),
    "tex_throttle": (
        "the texture queue",
        "Issue fewer texture fetches, and less FP64, which shares that queue on some GPUs.",
    ),
    "math_pipe_throttle": ("a busy pipeline", "Move arithmetic to another pipeline or type."),
    "wait": ("dependent instructions", "Unroll, with independent accumulators."),
    "no_instruction": (
        "instruction fetches",
        "Unroll and inline less, so that the loop fits its cache.",
    ),
    "branch_resolving": ("branches", "Unroll short loops, and replace branches by selects."),
    "imc_miss": ("constants", "Read one constant address a warp, or give each thread more work."),
    "drain": ("stores to finish", "Coalesce the last stores, or give each thread more work."),
    "gmma": ("tensor core instructions", "Overlap them with other warps' loads and epilogues."),
    "sleeping": ("sleep", "Shorten the waits in __nanosleep or on a lock."),
}
