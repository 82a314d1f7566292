"""grid=REGEX:BLOCKS: matching kernels spread the same work over this many blocks."""

from typing import Self

import numpy as np

from overlace.changes.base import Explanation, PatternCountChange, Turn
from overlace.program.costing.footprints import filling_the_gpu
from overlace.program.costing.launch_shapes import (
    USUAL_THREADS,
    has_shape,
    kernel_pattern,
    narrow_kernels,
    no_shape_reason,
    reshaped,
    shape_in_words,
    sm_counts,
    warp_sizes,
)
from overlace.program.costing.scenario import Scenario
from overlace.program.edits.patterns import matching_ops
from overlace.program.model import Program
from overlace.program.timeline import Timeline
from overlace.trace.arrays import NONE, Flags, Ints
from overlace.trace.frameworks.dialects import remedy
from overlace.trace.frameworks.names import kernel_label
from overlace.units import counted, format_ns


class Grid(PatternCountChange):
    keyword = "grid"
    usage = "grid=REGEX:BLOCKS, as in grid=add:1024"
    syntax = r"(.+):([1-9]\d{0,8})"
    syntax_in_words = ": it needs a pattern, and must end in a whole number from 1 to 999999999"
    requires = "The kernel's work has enough independent parts for all those threads."
    turn = Turn.KERNELS
    instead = excludes = ("block",)

    @classmethod
    def candidates(cls, program: Program) -> list[Self]:
        """Enough blocks to fill every SM once."""
        changes = []
        for label, rows in narrow_kernels(program).items():
            op = int((program.ops.alone_ns * rows).argmax())
            limits = program.gpus[program.op_gpu[op]].device.limits
            per_sm = min(limits.threads_per_sm // _new_threads(program)[op], limits.blocks_per_sm)
            blocks = int(sm_counts(program)[op] * max(per_sm, 1))
            changes.append(cls(kernel_pattern(program, label), blocks))
        return changes

    def _matches(self, program: Program) -> Flags:
        return matching_ops(program, self.pattern, program.ops.is_kernel) & has_shape(program)

    def _changed(self, program: Program) -> Flags:
        ops = program.ops
        differs = (ops.blocks != self.count) | (ops.threads_per_block != _new_threads(program))
        return self._matches(program) & differs

    def obstacle(self, program: Program) -> str | None:
        if not self._matches(program).any():
            return no_shape_reason(program, self.pattern)
        if not self._changed(program).any():
            return f"those kernels have {counted(self.count, 'block')} already"
        return None

    def apply(self, program: Program, scenario: Scenario) -> Program:
        if not (rows := self._changed(program)).any():
            return program
        if (sm_counts(program)[rows] == NONE).any():
            program = filling_the_gpu(program, rows)
        ops, threads = program.ops, _new_threads(program)[rows]
        # Counts describe the old launch, and would be scaled with the threads.
        after = ops.updated(rows, blocks=self.count, threads_per_block=threads, counts=NONE)
        if (threads != ops.threads_per_block[rows]).any():
            program = program.noted(f"Blocks of under a warp grow to {USUAL_THREADS} threads.")
        return reshaped(program, rows, after, scenario)

    def explain(self, timeline: Timeline) -> Explanation:
        program, rows = timeline.program, self._changed(timeline.program)
        ops = program.ops
        time_ns = (ops.alone_ns - ops.page_wait_ns) * (rows & program.in_focus(ops.step))
        op = int(time_ns.argmax())
        label, threads = kernel_label(program.op_names[ops.name[op]]), _new_threads(program)[op]
        shape = shape_in_words(ops.blocks[op], ops.threads_per_block[op])
        return Explanation(
            title=f"Spread {label} over the whole GPU",
            why=(
                f"The kernel works for {format_ns(time_ns.sum() / program.repetitions)}"
                f"{program.scope.per} on {shape}, and the GPU has {sm_counts(program)[op]} SMs."
            ),
            how=_how(program, shape_in_words(self.count, threads)),
            ops=rows,
        )


def _new_threads(program: Program) -> Ints:
    threads = program.ops.threads_per_block
    return np.where(threads < warp_sizes(program), USUAL_THREADS, threads)


def _how(program: Program, shape: str) -> str:
    return remedy(
        program.dialect,
        f"Launch {shape}, and loop over the data with the grid's stride.",
        openacc=(
            "Mark the loop `acc parallel loop`, with collapse and reduction clauses as needed. "
            "-Minfo=accel says what kept it sequential."
        ),
        openmp="Use `target teams distribute parallel for`, with collapse for nested loops.",
        kokkos="Give the parallel_for more iterations: an MDRangePolicy, or a larger league.",
        raja="Map the loop to blocks and threads with cuda_exec or hip_exec.",
        opencl=f"Raise the global size to {shape}, and loop with get_global_size as the stride.",
        sycl=f"Use a parallel_for over all the data, or an nd_range of {shape}.",
        numba=f"Launch {shape}, and loop from cuda.grid(1) in steps of cuda.gridsize(1).",
        julia=f"Give @cuda {shape}, and loop over the data with the grid's stride.",
    )
