"""attention: attention written as product, softmax, product becomes one fused kernel."""

from dataclasses import replace
from typing import Self

import numpy as np

from overlace.changes.base import Change, Explanation, Turn
from overlace.costs import operators
from overlace.hardware.device import PRECISIONS
from overlace.program.costing.scenario import Scenario
from overlace.program.costing.unfused_attention import Unfused, unfused_attention
from overlace.program.edits import host_work
from overlace.program.edits.allocations import with_activations_scaled
from overlace.program.edits.stated_work import with_stated_work
from overlace.program.model import Program
from overlace.program.timeline import Timeline
from overlace.trace.arrays import NONE, Flags, Ints, flags_at, one_of
from overlace.trace.frameworks.dialects import Dialect, remedy
from overlace.trace.frameworks.kernel_traits import Role
from overlace.trace.frameworks.operators import Category
from overlace.trace.frameworks.softmax import AVERAGE, FUSED_KERNELS
from overlace.trace.intervals import Intervals
from overlace.trace.tables import Kind
from overlace.units import counted, format_ns, format_share

# The fused kernels have no TF32 mode, and FP8 linear layers leave attention in 16 bits.
_FUSED_PRECISIONS = {"fp16": "fp16", "bf16": "bf16", "fp8": "bf16"}
_SOON = 3  # Operations after a product: a memset and split-K's sum may come first.
_LARGER = 1.5  # Than an input, whose own size may be rounded up or guessed.


class Attention(Change):
    keyword = "attention"
    usage = "attention"
    requires = "Nothing else reads the attention weights. Results differ by rounding."
    turn = Turn.KERNELS
    enables_others = True
    instead = ("compile", "precision=bf16")
    ranks_before = ("fuse",)

    @classmethod
    def candidates(cls, program: Program) -> list[Self]:
        return [] if cls().obstacle(program) else [cls()]

    def obstacle(self, program: Program) -> str | None:
        if any(program.in_focus(program.ops.step[u.last]).any() for u in _fusable(program)):
            return None
        if (program.ops.category == Category.ATTENTION).any():
            return "its attention is already fused"
        return "no softmax lies between two batched products"

    def apply(self, program: Program, scenario: Scenario) -> Program:
        """The last product does the work of all, as only then are all inputs known."""
        if not (found := _fusable(program)):
            return program
        program = _without_scores(program, found)
        # The fused kernel reads strided heads, so the copies that line them up can go.
        gone = _replaced(program, found, with_copies=scenario != Scenario.WORST)
        works = [_fused_work(program, unfused, scenario) for unfused in found]
        rows = np.concatenate([unfused.last for unfused in found])
        of_row = np.repeat(np.arange(len(found)), [len(unfused.last) for unfused in found])
        names = [FUSED_KERNELS[work.precision != "fp32", work.is_backward] for work in works]
        op_names = (*program.op_names, *sorted(set(names) - set(program.op_names)))
        ops = program.ops.updated(
            rows,
            name=np.array([op_names.index(name) for name in names])[of_row],
            alone_ns=_fused_ns(program, found, works, scenario)[of_row],
            counts=NONE,
        )
        program = with_stated_work(
            replace(program, ops=ops, op_names=op_names), rows, works, of_row
        )
        if any(unfused.is_guessed for unfused in found):
            program = program.noted(
                "Attention's sizes come from kernel names and grids, with heads of 32 to 128. "
                "A PyTorch trace with record_shapes=True narrows the interval."
            )
        gone &= ~flags_at(rows, len(ops))
        return host_work.without_ops(program, gone, with_operators=scenario != Scenario.WORST)

    def explain(self, timeline: Timeline) -> Explanation:
        program = timeline.program
        ops, found, count = program.ops, _fusable(program), program.repetitions
        in_focus = program.in_focus(ops.step)
        replaced = _replaced(program, found, with_copies=True) & in_focus
        time_ns, all_ns = ops.alone_ns[replaced].sum(), ops.alone_ns[ops.is_kernel & in_focus].sum()
        how = remedy(
            program.dialect,
            "Call a fused attention kernel, such as cuDNN's or FlashAttention.",
            pytorch=(
                "Call F.scaled_dot_product_attention(q, k, v) on 4-D tensors, with its flash and "
                'efficient backends on. In Transformers, pass attn_implementation="sdpa".'
            ),
            jax='Call jax.nn.dot_product_attention(q, k, v, implementation="cudnn").',
        )
        if program.dialect is Dialect.PYTORCH and _averages_weights(program, found):
            how = (
                "Pass need_weights=False to nn.MultiheadAttention: by default it averages the "
                "attention weights over the heads, which rules out the fused kernel."
            )
        return Explanation(
            title="Use fused attention",
            why=(
                f"Product, softmax, product take {format_ns(time_ns / count)}{program.scope.per} "
                f"in {counted(replaced.sum() / count, 'kernel')}, "
                f"{format_share(time_ns, all_ns)} of kernel time."
            ),
            how=how,
            calls=host_work.launching_calls(program, replaced),
        )


def _fusable(program: Program) -> list[Unfused]:
    """No fused kernel computes in fp64."""
    return [u for u in unfused_attention(program) if u.work.precision != "fp64"]


def _averages_weights(program: Program, found: list[Unfused]) -> bool:
    """nn.MultiheadAttention takes that mean straight after its output projection."""
    ops = program.ops
    for unfused in found:
        after = slice(unfused.projection + 1, unfused.projection + 1 + _SOON)
        # It reads all the scores, so it is not much shorter than the passes that make them.
        pass_ns = ops.recorded_ns[unfused.first[0] + 1 : unfused.last[0]].max(initial=0)
        names = ops.name[after][5 * ops.recorded_ns[after] > pass_ns]
        if any(AVERAGE.search(program.op_names[name]) for name in names):
            return True
    return False


def _replaced(program: Program, found: list[Unfused], *, with_copies: bool) -> Flags:
    ops = program.ops
    none = np.zeros(0, dtype=np.int64)
    first, last = np.r_[none, *(u.first for u in found)], np.r_[none, *(u.last for u in found)]
    if with_copies:
        # A copy that follows a removed kernel may hold the work of a fused chain.
        is_copy = np.r_[ops.has_role(Role.COPY) & ~np.roll(ops.is_removed, 1), False]
        for _ in ("keys", "queries"):
            first = first - (is_copy[first - 1] & (ops.stream[first - 1] == ops.stream[first]))
        last = last + (is_copy[last + 1] & (np.roll(ops.stream, -1)[last] == ops.stream[last]))
    inside = Intervals.union(first, last + 1).contains(np.arange(len(ops)))
    return inside & one_of(ops.kind, (Kind.KERNEL, Kind.D2D, Kind.MEMSET)) & ~ops.is_removed


def _without_scores(program: Program, found: list[Unfused]) -> Program:
    """The fused kernel never stores the scores, which are larger than its inputs."""
    events, ops = program.allocations, program.ops
    if not len(events):
        return program
    is_scores = np.zeros(len(events), dtype=np.bool_)
    for unfused in found:
        work, first, last = unfused.work, ops.call[unfused.first], ops.call[unfused.last]
        element_bytes = operators.ELEMENT_BYTES[_precision(program, unfused.first[0])]
        input_bytes = work.batch * max(work.queries, work.keys) * work.head_dim * element_bytes
        # An output is allocated after the launch before its kernel's.
        is_inside = Intervals.union(first - 1, last).contains(events.call)
        is_scores |= is_inside & (events.bytes > _LARGER * input_bytes)
    is_scores |= flags_at(program.releases[is_scores], len(events))
    return with_activations_scaled(program, np.where(is_scores, 0.0, 1.0))


def _precision(program: Program, *products: int) -> str:
    """The first 16-bit precision that these have now, after any earlier change, or else fp32."""
    now = (PRECISIONS[k] for k in program.ops.precision[list(products)] if k != NONE)
    return next((_FUSED_PRECISIONS[name] for name in now if name in _FUSED_PRECISIONS), "fp32")


def _fused_work(program: Program, unfused: Unfused, scenario: Scenario) -> operators.Attention:
    work = unfused.work
    return replace(
        work,
        # PyTorch's math backend widens 16-bit inputs, which only the next product then shows.
        precision=_precision(program, unfused.first[0], unfused.projection),
        head_dim=work.head_dim * (scenario.pick(0.5, 1, 2) if unfused.is_guessed else 1),
        # A trace does not show whether a mask is causal, which lets the kernel skip half the scores.
        is_causal=unfused.is_masked and scenario == Scenario.BEST,
    )


def _fused_ns(
    program: Program, found: list[Unfused], works: list[operators.Attention], scenario: Scenario
) -> Ints:
    ops, gpu, times_ns = program.ops, program.op_gpu, []
    for unfused, work in zip(found, works, strict=True):
        (time_ns,), (doubt,) = operators.costs_of([work], program.gpus[gpu[unfused.last[0]]].device)
        if np.isnan(time_ns):  # An unknown GPU: the products' arithmetic is what remains.
            run = slice(unfused.first[0], unfused.last[0] + 1)
            time_ns, doubt = (
                ops.alone_ns[run][ops.category[run] == Category.MATMUL].sum(),
                np.log(2),
            )
        times_ns.append(round(time_ns * np.exp(scenario.pick(-1, 0, 1) * doubt)))
    return np.array(times_ns, dtype=np.int64)
