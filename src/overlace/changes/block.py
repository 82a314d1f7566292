"""block=REGEX:N: matching kernels use N threads a block, with the same total of threads."""

from dataclasses import replace
from typing import Self

import numpy as np

from overlace.changes.base import Explanation, PatternCountChange
from overlace.costs.kernels.block_size import (
    advise_block_size,
    least_time_ratio,
    may_tie_its_block,
)
from overlace.costs.kernels.launch_checks import refusal
from overlace.errors import OverlaceError
from overlace.program.costing.counted import hottest_counted, launches_of
from overlace.program.costing.launch_shapes import (
    USUAL_THREADS,
    has_shape,
    hot_kernels,
    kernel_pattern,
    no_shape_reason,
    reshaped,
    sm_counts,
    warp_sizes,
)
from overlace.program.costing.rescaling import rescaled_kernels_ns
from overlace.program.costing.scenario import Scenario
from overlace.program.edits.patterns import escaped, matching_ops
from overlace.program.model import Program
from overlace.program.timeline import Timeline
from overlace.trace.arrays import NONE, Flags, at
from overlace.trace.frameworks.dialects import remedy
from overlace.trace.frameworks.names import kernel_label
from overlace.units import counted, format_share

_LEAST_BLOCKS_PER_SM = 2


class Block(PatternCountChange):
    keyword = "block"
    usage = "block=REGEX:N, as in block=stencil:128"
    requires = "The kernel works with any block size, and its shared memory grows with the block."
    instead = ("grid",)

    def _matches(self, program: Program) -> Flags:
        return matching_ops(program, self.pattern, program.ops.is_kernel) & has_shape(program)

    @classmethod
    def candidates(cls, program: Program) -> list[Self]:
        changes = []
        for op in hottest_counted(program):
            gpu = program.gpus[program.op_gpu[op]]
            launch = launches_of(program, np.array([op]))
            advice = advise_block_size(gpu.device, launch, gpu.clocks)
            best = int(advice.threads_per_block[0])
            change = cls(escaped(kernel_label(program.op_names[program.ops.name[op]])), best)
            if advice.is_advised[0] and not change._refusal(program):
                changes.append(change)
        ops, sms = program.ops, sm_counts(program)
        # With fewer threads than this, it is the grid that leaves the GPU empty.
        threads = ops.blocks * ops.threads_per_block // (_LEAST_BLOCKS_PER_SM * sms.clip(1))
        is_enough = threads >= 2 * np.maximum(ops.threads_per_block, warp_sizes(program) // 2)
        for label, rows in hot_kernels(program, _has_small_blocks(program) & is_enough).items():
            best = min(USUAL_THREADS, 1 << int(np.log2(np.median(threads[rows]))))
            if not (change := cls(kernel_pattern(program, label), best))._refusal(program):
                changes.append(change)
        return list(dict.fromkeys(changes))

    def obstacle(self, program: Program) -> str | None:
        if not (matches := self._matches(program)).any():
            return no_shape_reason(program, self.pattern)
        if (program.ops.threads_per_block[matches] == self.count).all():
            return f"those kernels have {counted(self.count, 'thread')} a block already"
        if not self._regrouped(program).any() and not self._refusal(program):
            return f"those kernels have fewer than {self.count} threads in all"
        return None

    def _regrouped(self, program: Program) -> Flags:
        """A launch with fewer threads than the new block has nothing to regroup."""
        ops = program.ops
        return self._matches(program) & (ops.blocks * 1.0 * ops.threads_per_block >= self.count)

    def _refusal(self, program: Program) -> str | None:
        rows = self._matches(program)
        names = [kernel_label(program.op_names[name]) for name in program.ops.name[rows]]
        resized = launches_of(program, rows).with_block_size(self.count)
        return refusal(program.gpus[0].device, resized, names)

    def apply(self, program: Program, scenario: Scenario) -> Program:
        if problem := self._refusal(program):
            raise OverlaceError(f"{self.spelling}: {problem}")
        ops, matches = program.ops, self._regrouped(program)
        for index, gpu in enumerate(program.gpus):
            if (rows := matches & (program.op_gpu == index)).any():
                growth = self.count / ops.threads_per_block[rows]
                before_ns = ops.alone_ns[rows].astype(np.float64)
                after_ns = rescaled_kernels_ns(program, rows, gpu, gpu, scenario, self.count)
                least = least_time_ratio(
                    gpu.device, launches_of(program, rows), gpu.clocks, before_ns
                )
                ops = ops.updated(
                    rows,
                    alone_ns=np.maximum(after_ns, np.round(before_ns * least)),
                    blocks=np.ceil(ops.blocks[rows] / growth - 1e-9),
                    threads_per_block=self.count,
                    shared_bytes=np.ceil(np.maximum(ops.shared_bytes[rows], 0) * growth),
                )
        if (are_small := matches & _has_small_blocks(program)).any():
            return reshaped(program, are_small, ops, scenario)
        return replace(program, ops=ops)

    def explain(self, timeline: Timeline) -> Explanation:
        program, rows = timeline.program, self._matches(timeline.program)
        threads = int(np.median(program.ops.threads_per_block[rows]))
        why = f"Going by its counters, blocks of {threads} threads use the SMs less well."
        if _has_small_blocks(program)[rows].any():
            limits = program.gpus[program.op_gpu[rows.argmax()]].device.limits
            share = format_share(limits.blocks_per_sm * threads, limits.threads_per_sm)
            why = (
                f"An SM holds {limits.blocks_per_sm} blocks, so blocks of "
                f"{counted(threads, 'thread')} fill at most {share} of it."
            )
        how = f"Change the block size in its launch{self._in_2d(program, int(rows.argmax()))}, "
        how += "and scale the grid to match."
        if may_tie_its_block(launches_of(program, rows)).any():
            how += (
                " Its threads share memory, so first make its tiles and indexing follow blockDim."
            )
        return Explanation(
            title=f"Launch {self.pattern} with {self.count} threads a block",
            why=why,
            how=remedy(
                program.dialect,
                how,
                openacc=f"Give the loop `gang vector vector_length({self.count})`.",
                openmp=f"Use `teams distribute parallel for thread_limit({self.count})`.",
                kokkos="Use Kokkos::AUTO as the team size, or larger tiles in an MDRangePolicy.",
                opencl="Change the local work size, and keep the global one.",
                sycl="Change the nd_range's local range, and keep the global one.",
            ),
            ops=rows,
        )

    def _in_2d(self, program: Program, op: int) -> str:
        """A block of two dimensions stays one: wide as `kernel` advises, or square without counts."""
        square = 1 << (self.count.bit_length() - 1) // 2
        height = square if program.ops.counts[op] == NONE else 2
        is_2d = at(program.grids.block_y, program.ops.grid[[op]], 1)[0] > 1
        return f" to {self.count // height}x{height}" if is_2d and not self.count % height else ""


def _has_small_blocks(program: Program) -> Flags:
    """Flag kernels without counts whose blocks are too small for an SM to hold enough threads."""
    ops, limits = program.ops, [gpu.device.limits for gpu in program.gpus]
    filling = np.array([n.threads_per_sm // n.blocks_per_sm for n in limits])[program.op_gpu]
    is_small = (ops.threads_per_block < warp_sizes(program)) | (
        2 * ops.threads_per_block <= filling
    )
    return is_small & (ops.threads_per_block > 0) & (ops.counts == NONE) & (sm_counts(program) > 0)
