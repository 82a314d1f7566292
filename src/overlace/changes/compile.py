"""compile, compile=RANGE: the model, or the code in matching ranges, runs under torch.compile."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from overlace.changes.base import Change, Explanation, Turn
from overlace.program.costing.scenario import Scenario
from overlace.program.costing.strided_kernels import vectorised_share
from overlace.program.edits import capture, compiled_host, fusion, host_work
from overlace.program.edits.patterns import matching_ranges
from overlace.program.model import Program
from overlace.program.places import named_ranges
from overlace.program.timeline import Timeline
from overlace.trace.arrays import (
    NONE,
    Flags,
    Floats,
    Ints,
    argmax_by,
    at,
    latest_flagged,
    one_of,
    starts_group,
)
from overlace.trace.frameworks.dialects import Dialect
from overlace.trace.frameworks.kernel_traits import Role
from overlace.trace.frameworks.operators import Phase
from overlace.trace.frameworks.optimizers import ACCUMULATION_RANGE
from overlace.trace.frameworks.servers import is_server
from overlace.units import US, counted, format_ns, format_share

_SHORTEST_KERNEL_NS = 1.5 * US
_MOST_FUSED = 32  # Inductor fuses up to 64 nodes, and an operator makes about two.


@dataclass(frozen=True)
class Compile(Change):
    keyword = "compile"
    usage = "compile or compile=RANGE, as in compile=forward"
    syntax = r"(?s)(.*)"
    requires = (
        "The code compiles with few graph breaks, and its shapes repeat or are marked dynamic. "
        "Results may differ by rounding."
    )
    turn = Turn.COMPILATION
    instead = ("compile", "graph", "optimizer", "fuse")

    pattern: str = ""

    @classmethod
    def candidates(cls, program: Program) -> list[Self]:
        return [cls()] if program.dialect is Dialect.PYTORCH else []

    def obstacle(self, program: Program) -> str | None:
        return self._obstacle(program, self._eager(program, self._ranges(program)))

    def _obstacle(self, program: Program, eager: Flags) -> str | None:
        if program.dialect is not Dialect.PYTORCH:
            return "torch.compile needs a PyTorch program"
        ops = program.ops
        is_meant = ops.is_kernel & (program.in_focus(ops.step) | bool(self.pattern))
        left = (eager & is_meant).sum()
        compiled = (ops.has_role(Role.COMPILED) & is_meant).sum()
        # What is left beside a compiled model is its loss, and the operators that Inductor calls.
        if compiled > left and not self.pattern:
            share = format_share(compiled, compiled + left)
            return f"{share} of the kernels that could be fused are compiled already"
        if not left:
            where = "the matching ranges" if self.pattern else f"the {program.scope.noun}"
            return f"there are no eager elementwise kernels or reductions in {where}"
        return None

    def apply(self, program: Program, scenario: Scenario) -> Program:
        ranges = self._ranges(program)
        eager = self._eager(program, ranges)
        if self._obstacle(program, eager):
            return program
        run = _chains(program, eager, scenario)
        think_ns = compiled_host.think_ns(program, run, ranges, scenario)
        fused_ns = _fused_ns(program, run, scenario)
        if not any(program.operators.shapes):
            # The tensors' sizes are unknown, and may vary, which slows the kernels and the guards.
            doubt = scenario.pick(1, 1, 1.2)
            fused_ns *= doubt
            is_compiled = think_ns != program.calls.think_ns
            think_ns = np.where(is_compiled, think_ns * doubt, think_ns).astype(np.int64)
        program = fusion.merged(program, run, fused_ns, Role.COMPILED)
        program = host_work.with_think(program, think_ns)
        return program.noted("The one-off time to compile is not counted.")

    def explain(self, timeline: Timeline) -> Explanation:
        program = timeline.program
        ops, count = program.ops, program.repetitions
        eager = self._eager(program, self._ranges(program)) & program.in_focus(ops.step)
        run = _chains(program, eager, Scenario.LIKELY)
        how = "Write model = torch.compile(model)."
        if is_server(program.op_names, program.range_names):
            how = "Drop vLLM's enforce_eager, or pass SGLang --enable-torch-compile."
        elif capture.growing_ops(program).any():
            how = "Write model.forward = torch.compile(model.forward, dynamic=True): shapes grow."
        return Explanation(
            title=f"Compile {self.pattern or 'the model'} with torch.compile",
            why=(
                f"{counted(eager.sum() / count, 'elementwise kernel')} and reductions take "
                f"{format_ns(ops.alone_ns[eager].sum() / count)}{program.scope.per}. They fuse into "
                f"about {max(round((run.max() + 1) / count), 1):,}, with less Python between them."
            ),
            how=how,
            calls=host_work.launching_calls(program, eager),
        )

    def _ranges(self, program: Program) -> Flags | None:
        return matching_ranges(program, self.pattern) if self.pattern else None

    def _eager(self, program: Program, ranges: Flags | None) -> Flags:
        accumulating = named_ranges(program, ACCUMULATION_RANGE.search)
        stays = host_work.calls_in_ranges(program, accumulating)
        stays |= compiled_host.left_out(program, ranges)
        return fusion.fusable(program) & ~at(stays, program.ops.call, bool(self.pattern))


def _chains(program: Program, eager: Flags, scenario: Scenario) -> Ints:
    """Number the kernels that become one."""
    ops = program.ops
    run = fusion.runs(program, eager, starts_group(ops.phase), least=1)
    rows = np.flatnonzero(run != NONE)
    first = latest_flagged(starts_group(run[rows]))
    reduces = one_of(ops.category[rows], fusion.REDUCING)
    earlier: Ints = np.cumsum(reduces) - reduces
    earlier -= earlier[first]
    # Reductions along the same rows share a kernel, as in a softmax. A backward pass reduces along
    # rows and along the batch by turns.
    most = np.where(ops.phase[rows] == Phase.BACKWARD, 1, scenario.pick(4, 2, 1))
    opens = reduces & (earlier > 0) & (earlier % most == 0)
    opens |= (np.arange(len(rows)) - first) % _MOST_FUSED == 0
    run[rows] = np.cumsum(opens) - 1

    # Copies in a row are of different tensors, such as a product's input, weight and bias.
    is_copy = ops.has_role(Role.COPY | Role.CAST)[rows]
    in_a_row = np.cumsum(opens | ~is_copy | starts_group(is_copy)) - 1
    is_apart = np.ones(len(rows), dtype=np.bool_)
    is_apart[argmax_by(in_a_row, ops.alone_ns[rows], in_a_row.max(initial=NONE) + 1)] = False
    run[rows[is_apart]] = opens.sum() + np.arange(is_apart.sum())
    return run


def _fused_ns(program: Program, run: Ints, scenario: Scenario) -> Floats:
    """A chain moves what its largest kernel does, and the other kernels' tensors from outside it.

    In training that is about one tensor of a kernel's three: an activation that the forward pass
    saves and the backward pass reads. In inference it is only the odd residual or mask.
    """
    ops = program.ops
    # Generated code is vectorised. Eager's strided kernels take up to twice as long as that.
    share = vectorised_share(program, without_shapes=scenario.pick(0.45, 0.6, 1))
    moving_ns = np.maximum(ops.alone_ns - _SHORTEST_KERNEL_NS, 0)
    passes_ns = np.round(ops.alone_ns - moving_ns * (1 - share)).astype(np.int64)
    _, longest_ns = fusion.total_and_longest(run, passes_ns)
    # A copy or a fill only passes a tensor on, and brings in no other.
    brings_in = ~ops.has_role(Role.COPY | Role.CAST | Role.FILL | Role.CONCATENATION)
    total_ns, first_ns = fusion.total_and_longest(run, passes_ns * brings_in)
    is_training = (ops.phase == Phase.BACKWARD).any()
    outside = scenario.pick(0.1, 1 / 3, 0.6) if is_training else scenario.pick(0, 0.1, 0.4)
    return longest_ns + outside * (total_ns - first_ns).astype(np.float64)
