"""What another grid or block size does to a kernel that has no hardware counts.

A launch works at the pace of its SMs, their resident warps and those warps' lanes. An SM gains from
more warps until it is saturated, which takes few if they compute and many if they wait for memory.
"""

from dataclasses import replace

import numpy as np

from overlace.costs.kernels import sharing
from overlace.program.costing.footprints import footprints
from overlace.program.costing.paging import PASSES, faulted_bytes, streaming_ns
from overlace.program.costing.scenario import Scenario
from overlace.program.edits.patterns import escaped, matching_names, matching_ops
from overlace.program.model import Program
from overlace.program.tables import Operations
from overlace.trace.arrays import NONE, Flags, Floats, Ints, at, max_by, sum_by
from overlace.trace.frameworks.dialects import Dialect
from overlace.trace.frameworks.library_kernels import LIBRARY_KERNEL, WAITING_KERNEL
from overlace.trace.frameworks.names import kernel_label
from overlace.trace.frameworks.operators import is_pytorch_operator
from overlace.trace.tables import Kind
from overlace.units import US, counted

USUAL_THREADS = 256
_FIXED_NS = 2 * US  # Of a kernel's time, whatever its shape.
# A GPU starts about one block a cycle, so a million empty blocks take 0.6 ms.
_BLOCK_NS = 0.6
_COMPUTING_WARPS, _USUAL_WARPS, _STREAMING_WARPS = 4, 12, 32  # That saturate an SM.
# A warp that waits for each load moves about 0.8 bytes a nanosecond, and one that unrolls more.
_STREAMING_BYTES_PER_NS, _MOST_BYTES_PER_NS = 0.1, 4.0
_HOT = 0.05  # Of the kernels' time.
_MOST_HOT = 3
_LONG_ENOUGH_NS = 30 * US  # A shorter kernel is mostly its launch, and often has little to share.


def sm_counts(program: Program) -> Ints:
    """The SMs that each operation may use, or NONE."""
    all_sms = np.array([gpu.device.sm_count or NONE for gpu in program.gpus])[program.op_gpu]
    return np.where(program.ops.sm_count == NONE, all_sms, program.ops.sm_count)


def warp_sizes(program: Program) -> Ints:
    return np.array([gpu.device.limits.warp_size for gpu in program.gpus])[program.op_gpu]


def has_shape(program: Program) -> Flags:
    """Flag the kernels whose time follows their launch shape. A collective's follows its link."""
    ops = program.ops
    return (ops.blocks > 0) & (ops.threads_per_block > 0) & ~ops.is_collective


def no_shape_reason(program: Program, pattern: str) -> str:
    if program.ops.is_collective[matching_ops(program, pattern, program.ops.is_kernel)].all():
        return "those kernels communicate, and their links set their time"
    return "the trace lacks those kernels' grid and block sizes"


def hot_kernels(program: Program, among: Flags) -> dict[str, Flags]:
    """The flagged launches that take much time and whose shape the user chooses, by kernel."""
    ops = program.ops
    work_ns = (ops.alone_ns - ops.page_wait_ns) * (ops.is_kernel & program.in_focus(ops.step))
    rows = among & (work_ns > _LONG_ENOUGH_NS) & has_shape(program) & (sm_counts(program) > 0)
    by_name_ns = sum_by(ops.name[rows], work_ns[rows], len(program.op_names))
    found: dict[str, Flags] = {}
    for name in np.argsort(-by_name_ns, kind="stable")[:_MOST_HOT]:
        if by_name_ns[name] > _HOT * work_ns.sum():
            launches = rows & (ops.name == name)
            if _is_users(program, int(launches.argmax())):
                found.setdefault(kernel_label(program.op_names[name]), launches)
    return found


def _is_users(program: Program, op: int) -> bool:
    name, operator = program.op_names[program.ops.name[op]], program.ops.operator[op]
    if LIBRARY_KERNEL.search(name) or WAITING_KERNEL.search(kernel_label(name)):
        return False
    if program.dialect is Dialect.PYTORCH:
        # An extension's kernel is C++, and is launched outside PyTorch's own operators.
        inside = "" if operator == NONE else program.range_names[program.ranges.name[operator]]
        return "(" in name and not is_pytorch_operator(inside)
    return program.dialect not in (Dialect.JAX, Dialect.TENSORFLOW)


def kernel_pattern(program: Program, label: str) -> str:
    """The kernel's label, as a whole word if other kernels' names hold it too."""
    names = program.op_names
    picked = {kernel_label(names[n]) for n in np.flatnonzero(matching_names(escaped(label), names))}
    return escaped(label) if picked == {label} else rf"(^|\W){escaped(label)}(\W|$)"


def narrow_kernels(program: Program) -> dict[str, Flags]:
    """The user's hot kernels that leave most of the GPU empty, even with those beside them."""
    ops, sms = program.ops, sm_counts(program)
    warps = -(-ops.threads_per_block // warp_sizes(program))

    def is_narrow(blocks: Ints) -> Flags:
        return (2 * blocks <= sms) | (blocks * warps < _COMPUTING_WARPS * sms)

    def side_by_side(rows: Flags) -> int:
        streams = np.unique(ops.stream[rows])
        return int(np.bincount(program.streams.gpu[streams]).max())

    found = hot_kernels(program, is_narrow(ops.blocks)).items()
    return {k: rows for k, rows in found if is_narrow(ops.blocks * side_by_side(rows))[rows].any()}


def reshaped(program: Program, rows: Flags, after: Operations, scenario: Scenario) -> Program:
    """Time these kernels with the shapes in `after`. Their wait for pages likely stays."""
    ops = program.ops
    work_ns = np.maximum(ops.alone_ns - ops.page_wait_ns, 1)
    fixed_ns = np.minimum(work_ns, _FIXED_NS)
    warps = np.maximum(ops.blocks * -(-ops.threads_per_block // warp_sizes(program)), 1)
    known_bytes = _known_bytes(program)
    # Copies and allocations only hint at a kernel's data, and it cannot have read more than this.
    most_bytes = work_ns * 1.0 * warps * _MOST_BYTES_PER_NS
    hinted_bytes = _hinted_bytes(program)
    guessed_bytes = scenario.pick(0, hinted_bytes * (hinted_bytes < most_bytes), 2 * hinted_bytes)
    data_bytes = np.where(known_bytes > 0, known_bytes, np.minimum(guessed_bytes, most_bytes))
    lane_share = (ops.threads_per_block / warp_sizes(program)).clip(0, 1)
    is_streaming = data_bytes > _STREAMING_BYTES_PER_NS * np.sqrt(lane_share) * work_ns * warps

    def time_ratio(saturating_warps: int, lane_power: float) -> Floats:
        changed = replace(program, ops=after)
        return _pace(program, saturating_warps, lane_power) / _pace(
            changed, saturating_warps, lane_power
        )

    # One lane alone hits the cache where a warp goes to memory, so lanes can gain far less than 32x.
    likely = np.where(
        is_streaming, time_ratio(_STREAMING_WARPS, 0.5), time_ratio(_USUAL_WARPS, 0.75)
    )
    ends = np.array([time_ratio(_STREAMING_WARPS, 1), time_ratio(_COMPUTING_WARPS, 0.5), likely])
    # Spreading work can add a reduction, or find too little work to spread.
    worst = np.maximum(ends.max(axis=0), ends.max(axis=0) ** 0.8)
    # Blocks start while others work, so the longer of the two times hides most of the shorter.
    both_ns = (work_ns - fixed_ns).astype(np.float64)
    block_ns = np.minimum(_BLOCK_NS, both_ns / ops.blocks.clip(1))
    busy_ns = np.sqrt((both_ns**2 - (block_ns * ops.blocks) ** 2).clip(0))
    # Where starting them takes all the time, any amount of work may be hidden.
    busy_ns = np.maximum(busy_ns, both_ns * scenario.pick(0.05, 0.5, 1))
    time_ns = fixed_ns + busy_ns * scenario.pick(ends.min(axis=0), likely, worst)
    floor_ns = streaming_ns(program, data_bytes) * scenario.pick(0.6, 1, 1.5)
    time_ns = np.maximum(time_ns, np.minimum(floor_ns, fixed_ns + busy_ns))
    time_ns = fixed_ns + np.hypot(time_ns - fixed_ns, block_ns * after.blocks)
    # More SMs fault in larger batches, but also on the same pages, which costs the driver time.
    is_wider = np.minimum(after.blocks, sm_counts(program)) > ops.blocks
    wait_ns = (ops.page_wait_ns * np.where(is_wider, scenario.pick(0.7, 1, 2), 1))[rows].round()
    after = after.updated(rows, alone_ns=wait_ns + time_ns[rows].round(), page_wait_ns=wait_ns)
    return replace(program, ops=after)


def _pace(program: Program, saturating_warps: int, lane_power: float) -> Floats:
    prints, ops = footprints(program), program.ops
    blocks = np.maximum(ops.blocks, 1)
    used_sms = np.minimum(blocks, prints.sm_count)
    warps = np.minimum(blocks / used_sms, prints.per_sm) * prints.warps
    lanes = np.maximum(ops.threads_per_block, 1) / prints.warps
    pace: Floats = used_sms * warps / sharing.slowdown(warps / saturating_warps) * lanes**lane_power
    return pace


def _known_bytes(program: Program) -> Floats:
    """Each kernel's data, from its counts, its operator's shapes or the pages that it touched."""
    ops = program.ops
    dram_bytes = np.nan_to_num(at(program.launches.dram_bytes, ops.counts, 0.0))
    traffic: Floats = np.maximum(dram_bytes, np.where(ops.has_shapes, ops.operand_bytes, 0))
    touched = max_by(ops.name, faulted_bytes(program), len(program.op_names), 0)[ops.name]
    return np.where(traffic > 0, traffic / PASSES, touched)


def _hinted_bytes(program: Program) -> Ints:
    """Twice the largest buffer that is copied, filled or allocated on each operation's GPU."""
    ops, allocations, count = program.ops, program.allocations, len(program.gpus)
    moved = (ops.kind != Kind.KERNEL) & ~ops.is_removed
    largest = max_by(
        np.r_[program.op_gpu[moved], allocations.gpu],
        np.r_[ops.bytes[moved], allocations.bytes],
        count,
        0,
    )
    return 2 * largest[program.op_gpu]


def shape_in_words(blocks: int, threads: int) -> str:
    if blocks == threads == 1:
        return "one thread"
    return f"{counted(blocks, 'block')} of {counted(threads, 'thread')}"
