"""compress: fp32 gradients are reduced in 16 bits, as under DDP's bf16_compress_hook."""

import re
from dataclasses import replace
from typing import Self

import numpy as np

from overlace.changes.base import Change, Explanation, Turn
from overlace.program.costing import messages
from overlace.program.costing.collectives import sized_collectives
from overlace.program.costing.scenario import Scenario
from overlace.program.edits.regrouping import gradient_reductions
from overlace.program.model import Program
from overlace.program.timeline import Timeline
from overlace.trace.arrays import NONE, Ints, filled, flags_at
from overlace.trace.frameworks.dialects import remedy
from overlace.trace.frameworks.operators import Phase
from overlace.units import SECOND, format_ns

_NARROW, _FP32 = re.compile(r"(?i)f16|fp16|half|bfloat|f8"), re.compile(r"(?i)f32|float(?!\d)")
_CAST_TRAFFIC = 3  # Each cast, down and up, moves 1.5 times the gradients' bytes.
_USUAL_MEMORY_BYTES_PER_S = 1e12


class Compress(Change):
    keyword = "compress"
    usage = "compress"
    requires = "Training converges with gradients that are summed in 16 bits."
    turn = Turn.KERNELS
    instead = ("bucket",)

    @classmethod
    def candidates(cls, program: Program) -> list[Self]:
        return [cls()] if len(_in_fp32(program)) else []

    def obstacle(self, program: Program) -> str | None:
        return None if len(_in_fp32(program)) else "no all-reduce is seen to carry fp32 gradients"

    def apply(self, program: Program, scenario: Scenario) -> Program:
        if not len(rows := _in_fp32(program)):
            return program
        ops, sized = program.ops, sized_collectives(program)
        own = np.isin(sized.rows, rows)
        # Where other ranks' files are absent, a steady wait for them looks like transfer.
        share = np.where(ops.match_id[rows] == NONE, scenario.pick(0.5, 0.5, 0.25), 0.5)
        saved_ns = share * messages.collective_transfer_ns(program, sized)[own]
        rate = sized.device.memory_bytes_per_s or _USUAL_MEMORY_BYTES_PER_S
        casts_ns = (
            _CAST_TRAFFIC * sized.bytes[own] * SECOND / rate + 2 * program.latencies.gap_ns[0, 0, 0]
        )
        alone_ns = np.maximum(ops.alone_ns[rows] - saved_ns + casts_ns, 1)
        table = program.collectives
        halved = np.unique(ops.collective[rows])
        table = table.updated(halved, bytes=table.bytes[halved] // 2)  # NONE stays NONE.
        return replace(program, ops=ops.updated(rows, alone_ns=alone_ns), collectives=table)

    def explain(self, timeline: Timeline) -> Explanation:
        program = timeline.program
        ops = flags_at(_in_fp32(program), len(program.ops)) & program.in_focus(program.ops.step)
        time_ns = (timeline.op_end_ns - timeline.op_start_ns)[ops].sum() / program.repetitions
        return Explanation(
            title="Reduce gradients in 16 bits",
            why=f"Reducing gradients takes {format_ns(time_ns)}{program.scope.per}, in fp32.",
            how=remedy(
                program.dialect,
                "Cast the gradients to bf16 for the all-reduce, and back.",
                pytorch="On the DDP model, call register_comm_hook(None, bf16_compress_hook), from "
                "torch.distributed.algorithms.ddp_comm_hooks.default_hooks. Before Ampere, use "
                "fp16_compress_hook.",
            ),
            ops=ops,
        )


def _in_fp32(program: Program) -> Ints:
    """By the kernels' names. Where those have no type, as in RCCL, by the optimizer's kernels."""
    if not (found := gradient_reductions(program)):
        return filled(0)
    ops = program.ops
    for names in (ops.name[found.rows], ops.name[ops.is_kernel & (ops.phase == Phase.OPTIMIZER)]):
        text = " ".join(program.op_names[name] for name in np.unique(names))
        if _NARROW.search(text):
            break
        if _FP32.search(text):
            return found.rows
    return filled(0)
