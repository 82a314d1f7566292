"""batch=F: F times as many samples a step. Its gain is stated per sample."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from overlace.changes.base import Change, Explanation, Turn
from overlace.program.costing.batch import time_ratios
from overlace.program.costing.scenario import Scenario
from overlace.program.edits import samples
from overlace.program.edits.allocations import with_activations_scaled
from overlace.program.model import Program
from overlace.program.timeline import Timeline
from overlace.trace.arrays import NONE, Floats, Ints, flags_at, one_of
from overlace.trace.frameworks.dialects import remedy
from overlace.trace.frameworks.kernel_traits import HEAVY, Role
from overlace.trace.frameworks.operators import Category
from overlace.trace.frameworks.servers import SERVER_STEP_KINDS
from overlace.trace.tables import Kind
from overlace.units import format_ns

_LEAST_FACTOR, _MOST_FACTOR = 1e-3, 1e4
_ADVISED_FACTORS = (4.0, 2.0)
_UNCHECKED = "The trace does not show all activations, so their fit in memory could not be checked."


@dataclass(frozen=True)
class Batch(Change):
    keyword = "batch"
    usage = "batch=F, as in batch=2 or batch=0.5"
    syntax = r"(\d+\.?\d*|\.\d+)"
    syntax_in_words = ": it needs a factor from 0.001 to 10000"
    requires = (
        "The batch fits in memory, and the loader keeps up. In training, check convergence "
        "and retune the learning rate; in inference, a larger batch delays each answer."
    )
    turn = Turn.KERNELS

    factor: float

    @classmethod
    def parse(cls, argument: str | None) -> Self:
        change = super().parse(argument)
        if not _LEAST_FACTOR <= change.factor <= _MOST_FACTOR:
            raise cls.misspelt(argument, cls.syntax_in_words)
        return change

    @classmethod
    def candidates(cls, program: Program) -> list[Self]:
        return list(map(cls, _ADVISED_FACTORS)) if _runs_a_network(program) else []

    def obstacle(self, program: Program) -> str | None:
        if program.dialect.is_array_library or program.stated_works or _runs_a_network(program):
            return None
        return "no kernel is a neural network's, so nothing says which work follows the samples"

    def objection(self, program: Program) -> str | None:
        if set(program.step_kinds) & set(SERVER_STEP_KINDS):
            return "a server's batch follows the requests that it gets"
        ops = program.ops
        if 4 * (ops.stall_ns.sum() + program.calls.stall_ns.sum()) > ops.alone_ns.sum():
            return "the unexplained stalls may be work that grows with the batch"
        return None

    def apply(self, program: Program, scenario: Scenario) -> Program:
        if self.factor == 1 or self.obstacle(program):
            return program
        if self.factor > 1 and not (program.stated_works or _shows_activations(program)):
            program = program.noted(_UNCHECKED)
        program = _with_ops_scaled(program, self.factor, scenario)
        # Unmarked host work may be for each sample or for each step.
        with_unmarked = scenario != (Scenario.BEST if self.factor > 1 else Scenario.WORST)
        program = samples.with_loading_scaled(program, self.factor, with_unmarked=with_unmarked)
        program = with_activations_scaled(program, self.factor)
        # An unexplained stall is most likely work that the trace lacks.
        stall_ns = np.round(program.ops.stall_ns * (self.factor if with_unmarked else 1))
        program = replace(program, ops=replace(program.ops, stall_ns=stall_ns.astype(np.int64)))
        return replace(program, samples_factor=program.samples_factor * self.factor)

    def explain(self, timeline: Timeline) -> Explanation:
        program, factor = timeline.program, f"{self.factor:g}"
        count = program.repetitions if len(program.steps) else len(program.gpus)
        in_focus = program.in_focus(program.ops.step)
        before_ns, after_ns = (
            format_ns(one.ops.alone_ns[in_focus].sum() / count)
            for one in (program, _with_ops_scaled(program, self.factor, Scenario.LIKELY))
        )
        how = remedy(
            program.dialect,
            f"Multiply the batch size by {factor}.",
            pytorch=f"Multiply the batch size by {factor}: `DataLoader(..., batch_size={factor} * n)`.",
            tensorflow=f"Multiply the batch size by {factor}: `dataset.batch({factor} * n)`.",
        )
        return Explanation(
            title=f"Run {factor} times the batch",
            why=(
                f"With {factor} times the samples, the GPU's work goes from {before_ns} to "
                f"{after_ns}{program.scope.per}, and the host launches no more kernels."
            ),
            how=how if _shows_activations(program) else f"{how} {_UNCHECKED}",
        )


def _runs_a_network(program: Program) -> bool:
    """Products alone may be linear algebra, and a lone filter may be image processing."""
    ops = program.ops
    has = flags_at(ops.category[ops.is_kernel], len(Category))
    if has[Category.ATTENTION] or (has[list(HEAVY)].any() and has[Category.NORMALISATION]):
        return True
    has_layers = has[Category.CONVOLUTION] or ops.has_role(Role.SOFTMAX).any()
    has_layers = has_layers or samples.trains(program)
    return bool(program.dialect.is_array_library and has[list(HEAVY)].any() and has_layers)


def _shows_activations(program: Program) -> bool:
    """A graph's replay allocates nothing, and the driver's events lack an allocator's totals."""
    events, ops = program.allocations, program.ops
    in_graphs = (ops.graph != NONE) | (ops.kind == Kind.GRAPH)
    is_eager = 2 * ops.alone_ns[in_graphs].sum() < ops.alone_ns.sum()
    return bool(is_eager and (events.is_activation & (events.allocated_bytes != NONE)).any())


def _with_ops_scaled(program: Program, factor: float, scenario: Scenario) -> Program:
    ops, rows = program.ops, samples.sample_ops(program)
    growth = np.ones(len(ops))
    growth[rows] = time_ratios(program, rows, factor, scenario)

    def scaled(column: Ints, by: Floats | float) -> Ints:
        return np.where(rows & (column > 0), np.ceil(column * by), column).astype(np.int64)

    collectives = program.collectives
    grows = flags_at(ops.collective[rows], len(collectives)) & (collectives.bytes > 0)
    collectives = collectives.updated(grows, bytes=np.ceil(collectives.bytes[grows] * factor))
    # The driver stages a pageable copy at a fixed rate.
    is_transfer = rows & one_of(ops.kind, (Kind.H2D, Kind.D2H))
    calls = program.calls
    stages = flags_at(ops.call[is_transfer], len(calls))
    calls = calls.updated(
        stages,
        staging_ns=calls.staging_ns[stages] * factor,
        return_ns=calls.return_ns[stages] * factor,
    )
    ops = replace(
        ops,
        alone_ns=scaled(ops.alone_ns, growth),
        page_wait_ns=scaled(ops.page_wait_ns, growth),
        operand_bytes=scaled(ops.operand_bytes, growth),  # The weights among them do not grow.
        flops=scaled(ops.flops, factor),
        bytes=scaled(ops.bytes, factor),
        blocks=np.where(ops.is_collective, ops.blocks, scaled(ops.blocks, factor)),
    )
    return replace(program, ops=ops, calls=calls, collectives=collectives)
