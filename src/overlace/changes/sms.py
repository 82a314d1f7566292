"""sms=REGEX:N: matching kernels are limited to N SMs, as with MPS or green contexts."""

from dataclasses import replace

import numpy as np

from overlace.changes.base import PatternCountChange
from overlace.costs.kernels.demands import RESOURCES
from overlace.costs.kernels.rates import rates_at
from overlace.errors import OverlaceError
from overlace.hardware.unknown import unknown_figures
from overlace.program.costing.footprints import filling_the_gpu, footprints
from overlace.program.costing.scenario import Scenario
from overlace.program.edits.patterns import matching_ops
from overlace.program.model import Program
from overlace.trace.arrays import NONE, Flags, Floats

_SMS_THAT_SATURATE_MEMORY = 0.4  # Assumed, as a share of all.


class Sms(PatternCountChange):
    keyword = "sms"
    usage = "sms=REGEX:N, as in sms=nccl:16"
    shares_the_gpu = True

    def apply(self, program: Program, scenario: Scenario) -> Program:
        rows = matching_ops(program, self.pattern, program.ops.is_kernel)
        program = filling_the_gpu(program, rows)
        ops, gpu = program.ops, program.op_gpu
        sms_by_gpu = np.nan_to_num([rates_at(g.device).sms for g in program.gpus]).astype(int)
        sm_counts = sms_by_gpu[gpu[rows]]
        if not (most := sm_counts.min()):
            device = program.gpus[gpu[rows][sm_counts.argmin()]].device
            raise unknown_figures(self.spelling, device, ["sm_count"])
        if self.count > most:
            raise OverlaceError(
                f"{self.spelling} asks for {self.count} SMs, and the GPU has {most}."
            )
        # Each partition takes the SMs after those of earlier ones, while any are left.
        others = ~rows & (ops.sm_count != NONE)
        first = np.minimum(
            (ops.sm_first + ops.sm_count)[others].max(initial=0), sm_counts - self.count
        )
        confined = replace(program, ops=ops.updated(rows, sm_first=first, sm_count=self.count))
        slower = (footprints(confined).blocks_in_a_row / footprints(program).blocks_in_a_row)[rows]
        slower = np.where(ops.counts[rows] == NONE, slower, _by_demands(program, rows, slower))
        # A part of the SMs can draw more than its share of the memory's bandwidth.
        alone_ns = ops.alone_ns[rows] * slower ** scenario.pick(0.7, 1, 1)
        return replace(confined, ops=confined.ops.updated(rows, alone_ns=np.round(alone_ns)))


def _by_demands(program: Program, rows: Flags, slower: Floats) -> Floats:
    """With counters: a memory-bound kernel slows less, as a part of the SMs can saturate memory."""
    if not len(program.demands):
        return slower
    demands = program.demands[program.ops.counts[rows]]
    is_shared = np.isin(RESOURCES, ("l2", "dram", "atomics"))
    on_sms, in_memory = demands[:, ~is_shared].max(axis=1), demands[:, is_shared].max(axis=1)
    # What no resource explains is latency, which fewer SMs hide less of.
    latency = 1 - demands.max(axis=1)
    share = np.max([on_sms, in_memory * _SMS_THAT_SATURATE_MEMORY, latency], axis=0)
    return np.clip(share * slower, 1, np.maximum(slower, 1))
