"""optimizer: a per-tensor or foreach optimizer becomes the fused one."""

from typing import Self

import numpy as np

from overlace.changes.base import Change, Explanation, Turn
from overlace.program.costing.scenario import Scenario
from overlace.program.edits import fusion, host_work
from overlace.program.model import Program
from overlace.program.places import named_ranges
from overlace.program.timeline import Timeline
from overlace.trace.arrays import NONE, Flags, Floats, Ints, at, flags_at, min_by, starts_group
from overlace.trace.frameworks.dialects import Dialect
from overlace.trace.frameworks.kernel_traits import Role, traits_of
from overlace.trace.frameworks.operators import Category, Phase
from overlace.trace.frameworks.optimizers import (
    LERP_KERNEL,
    ROOT_KERNEL,
    has_fused_form,
    optimizer_of,
)
from overlace.trace.intervals import Intervals
from overlace.units import US, counted, format_ns

# How often a step reads or writes a tensor of the parameters' size: unfused, and fused.
_ADAM_PASSES, _MOMENTUM_PASSES = (18, 7), (8, 5)
_SHORTEST_KERNEL_NS = 1.5 * US
# The fused Adam computes in fp64, which is slow on consumer GPUs. Old versions of it also take two
# powers for each element. One block works through a whole chunk.
_FP64_FLOPS, _OLD_FP64_FLOPS, _CHUNK_ELEMENTS = 30, 200, 65_536


class Optimizer(Change):
    keyword = "optimizer"
    usage = "optimizer"
    requires = (
        "The optimizer is Adam, AdamW or SGD, with dense floating-point parameters on the GPU."
    )
    turn = Turn.KERNELS
    instead = ("compile", "graph")

    @classmethod
    def candidates(cls, program: Program) -> list[Self]:
        is_training = _names(program) or (program.ops.phase == Phase.OPTIMIZER).any()
        return [cls()] if is_training and program.dialect is Dialect.PYTORCH else []

    def obstacle(self, program: Program) -> str | None:
        if program.dialect is not Dialect.PYTORCH:
            return "fused=True needs a PyTorch program"
        if (_updates(program) != NONE).any():
            return None
        ops = program.ops
        is_compiled = ops.has_role(Role.COMPILED) & (ops.phase == Phase.OPTIMIZER)
        if (ops.has_role(Role.FUSED_OPTIMIZER) | is_compiled).any():
            return "the optimizer is fused already"
        if others := [name for name in _names(program) if not has_fused_form(name)]:
            return f"{others[0]} has no fused form; try torch.compile on its step"
        if _names(program):
            return "the optimizer's step has no kernels in a row to fuse"
        return "the trace has no optimizer step"

    def apply(self, program: Program, scenario: Scenario) -> Program:
        run = _updates(program)
        if program.dialect is not Dialect.PYTORCH or (run == NONE).all():
            return program
        ops, calls, last = program.ops, program.calls, fusion.last_of(run)
        # The host still collects the tensors, ahead of the first launch. Two calls on lists of them
        # follow, in place of a foreach optimizer's eight, or of eight for each tensor.
        is_foreach = ops.has_role(Role.FOREACH)[run != NONE].any()
        kept = scenario.pick(0.1, 0.25, 0.6) if is_foreach else scenario.pick(0.01, 0.03, 0.1)
        first = min_by(run, np.arange(len(ops)), len(last))
        begin, end = (ops.call[rows[ops.call[first] != NONE]] for rows in (first, last))
        between = Intervals.union(calls.end_work_ns[begin], calls.begin_work_ns[end])
        fused_ns = _fused_ns(program, run, scenario)
        program = host_work.scaled(program, between, kept)
        return fusion.merged(program, run, fused_ns, Role.FUSED_OPTIMIZER)

    def explain(self, timeline: Timeline) -> Explanation:
        program = timeline.program
        ops, count, run = program.ops, program.repetitions, _updates(program)
        updates = (run != NONE) & program.in_focus(ops.step)
        guess = "AdamW" if _is_adam(program, run) else "SGD"
        name = next(filter(has_fused_form, _names(program)), guess)
        return Explanation(
            title="Use the fused optimizer",
            why=(
                f"The optimizer launches {counted(updates.sum() / count, 'kernel')}"
                f"{program.scope.per}, which take {format_ns(ops.alone_ns[updates].sum() / count)}. "
                "The fused one passes over the parameters once."
            ),
            how=f"Pass fused=True, as in torch.optim.{name}(model.parameters(), fused=True).",
            calls=host_work.launching_calls(program, updates),
        )


def _names(program: Program) -> list[str]:
    return list(filter(None, map(optimizer_of, program.range_names)))


def _updates(program: Program) -> Ints:
    """Number the run of elementwise kernels that ends each optimizer step. Clipping comes earlier."""
    ops = program.ops
    in_step = ops.phase == Phase.OPTIMIZER
    if _names(program):
        steps = named_ranges(program, lambda name: has_fused_form(optimizer_of(name)))
        in_step = at(host_work.calls_in_ranges(program, steps), ops.call, False)
    in_step &= ops.is_kernel & ~ops.has_role(Role.FILL)
    is_elementwise = [traits_of(name).category == Category.ELEMENTWISE for name in program.op_names]
    members = np.array(is_elementwise, bool)[ops.name] | ops.has_role(Role.FOREACH)
    members &= in_step & ~ops.has_role(Role.FUSED_OPTIMIZER | Role.COMPILED)
    run = fusion.runs(program, members)

    rows = np.flatnonzero(ops.is_kernel)
    ends_step = np.roll(starts_group(ops.stream[rows], ops.step[rows], in_step[rows]), -1)
    is_update = flags_at(run[rows[ends_step]], int(run.max(initial=NONE)) + 1)
    return np.where(at(is_update, run, False), at(np.cumsum(is_update) - 1, run), NONE)


def _kernel_names(program: Program, among: Flags) -> list[str]:
    return [program.op_names[name] for name in np.unique(program.ops.name[among]).tolist()]


def _is_adam(program: Program, run: Ints) -> bool:
    kernels = _kernel_names(program, run != NONE)
    return any("Adam" in name for name in _names(program)) or any(map(ROOT_KERNEL.search, kernels))


def _fused_ns(program: Program, run: Ints, scenario: Scenario) -> Floats:
    ops, kernels = program.ops, _kernel_names(program, run != NONE)
    moving_ns = np.maximum(ops.alone_ns - _SHORTEST_KERNEL_NS, 0).astype(np.int64)
    total_ns, _ = fusion.total_and_longest(run, moving_ns)
    is_adam = _is_adam(program, run)
    before, after = _ADAM_PASSES if is_adam else _MOMENTUM_PASSES if len(kernels) > 1 else (1, 1)
    # A kernel that holds more tensors in registers reaches less of the memory's rate.
    slowdown = scenario.pick(0.9, 1.2, 1.6) if after < before else 1
    fused_ns = _SHORTEST_KERNEL_NS + total_ns * slowdown * after / before

    device = program.gpus[program.op_gpu[run.argmax()]].device
    rate, flops_per_s = device.memory_bytes_per_s, device.peak_flops.get("fp64")
    if not (scenario == Scenario.WORST and is_adam and rate and flops_per_s and device.sm_count):
        return fused_ns
    elements = total_ns * 1e-9 * rate / (4 * before)
    on_one_sm = np.maximum(elements / device.sm_count, np.minimum(elements, _CHUNK_ELEMENTS))
    flops = _FP64_FLOPS if any(map(LERP_KERNEL.search, kernels)) else _OLD_FP64_FLOPS
    return np.maximum(fused_ns, 1e9 * on_one_sm * flops * device.sm_count / flops_per_s)
