"""pin, pin=h2d, pin=d2h: pageable copies use pinned memory."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from overlace.changes.base import Change, Explanation, Turn
from overlace.program.costing.link import copy_latency_ns, pinned_rate
from overlace.program.costing.scenario import Scenario
from overlace.program.edits import host_work, transfers
from overlace.program.edits.transfers import SCALAR_BYTES
from overlace.program.model import Program
from overlace.program.tables import PAGEABLE, PINNED, Waits
from overlace.program.timeline import Timeline
from overlace.trace.arrays import NONE, Flags, Ints, at, max_by, min_by, one_of
from overlace.trace.frameworks.apis import api_of
from overlace.trace.frameworks.call_kinds import CallKind
from overlace.trace.frameworks.dialects import Dialect, remedy
from overlace.trace.tables import Kind
from overlace.units import SECOND, counted, format_bytes, format_ns

_DIRECTIONS = {None: (Kind.H2D, Kind.D2H), "h2d": (Kind.H2D,), "d2h": (Kind.D2H,)}
_PINNING_NS_PER_BYTE = (0.3, 0.6)


@dataclass(frozen=True)
class Pin(Change):
    keyword = "pin"
    usage = "pin, pin=h2d or pin=d2h"
    requires = "The buffers are reused, as pinning one takes longer than copying it."
    turn = Turn.BLOCKING_CALLS
    enables_others = True
    instead = ("resident", "double_buffer", "pipeline=8:4")

    direction: str | None = None

    @classmethod
    def parse(cls, argument: str | None) -> Self:
        direction = argument and argument.lower()
        if direction not in _DIRECTIONS:
            raise cls.misspelt(argument)
        return cls(direction)

    @classmethod
    def candidates(cls, program: Program) -> list[Self]:
        # JAX and TensorFlow stage their copies themselves, and give users no pinned arrays.
        return [] if program.dialect in (Dialect.JAX, Dialect.TENSORFLOW) else [cls()]

    def _copies(self, program: Program) -> Flags:
        ops = program.ops
        crosses = one_of(ops.kind, _DIRECTIONS[self.direction]) & ~ops.is_removed
        return crosses & (ops.pinning == PAGEABLE)

    def obstacle(self, program: Program) -> str | None:
        ops, copies = program.ops, self._copies(program)
        if copies.any():
            return None
        if (one_of(ops.kind, _DIRECTIONS[self.direction]) & (ops.pinning == NONE)).any():
            return "the trace does not say which copies are pageable"
        return "no copy uses pageable memory"

    def apply(self, program: Program, scenario: Scenario) -> Program:
        return self.pinned(program, ~program.ops.is_removed, scenario)

    def pinned_ns(self, program: Program, among: Flags) -> Ints:
        """Each operation's likely time, once the flagged copies are pinned."""
        if not (self._copies(program) & among).any():
            return program.ops.alone_ns
        return self.pinned(program, among, Scenario.LIKELY).ops.alone_ns

    def pinned(self, program: Program, among: Flags, scenario: Scenario) -> Program:
        ops, copies = program.ops, self._copies(program) & among
        alone_ns, gpu = ops.alone_ns.copy(), program.op_gpu
        for gpu_row in np.unique(gpu[copies]):
            for kind in _DIRECTIONS[self.direction]:
                rows = copies & (gpu == gpu_row) & (ops.kind == kind) & (ops.bytes != NONE)
                if rows.any():
                    rate = pinned_rate(program, gpu_row, kind)
                    bytes_per_ns = scenario.pick(rate.best, rate.likely, rate.worst)
                    pinned_ns = (
                        copy_latency_ns(program, gpu_row, kind) + ops.bytes[rows] / bytes_per_ns
                    )
                    alone_ns[rows] = np.minimum(alone_ns[rows], pinned_ns)
                    program = program.noted(rate.assumption) if rate.assumption else program
        ops = replace(ops.updated(copies, pinning=PINNED), alone_ns=alone_ns)
        return _without_staging(replace(program, ops=ops), copies)

    def explain(self, timeline: Timeline) -> Explanation:
        program = timeline.program
        ops, copies, count, per = program.ops, self._copies(program), 1, ""
        if (in_steps := copies & program.in_focus(ops.step)).any():
            copies, count, per = in_steps, program.repetitions, program.scope.per
        size_bytes, time_ns = np.maximum(ops.bytes[copies], 0).sum(), ops.alone_ns[copies].sum()
        allocator = api_of(program.call_names).pinned_allocator
        return Explanation(
            title="Pin the host buffers",
            why=(
                f"{counted(copies.sum() / count, 'pageable copy', 'pageable copies')}"
                f"{per}: {format_bytes(size_bytes / count)} in "
                f"{format_ns(time_ns / count)} at "
                f"{format_bytes(size_bytes / max(time_ns, 1) * SECOND)}/s, blocking the host."
                f"{pinning_cost(program, copies)}"
            ),
            how=remedy(
                program.dialect,
                f"Allocate the buffers with {allocator}.",
                openacc="Compile with -gpu=mem:separate:pinnedalloc (-gpu=pinned in older NVHPC).",
                openmp=f"Allocate the arrays with {allocator}, or with omp_alloc and an allocator "
                "that has the `pinned` trait.",
                kokkos="Put the host Views in Kokkos::SharedHostPinnedSpace.",
                pytorch="Give the DataLoader pin_memory=True, and create other host tensors once, "
                "with pin_memory=True."
                if host_work.data_loader_ranges(program).any()
                else "Create the host tensors once, with pin_memory=True.",
                cupy="Create the host arrays with cupyx.empty_pinned.",
                numba="Create the host arrays with cuda.pinned_array.",
                julia="Call CUDA.pin on the host arrays.",
            ),
            calls=host_work.launching_calls(program, copies),
        )


def pinning_cost(program: Program, among: Flags) -> str:
    """A sentence on what pinning costs, where the trace shows that no second copy repays it."""
    copies = transfers.transfers(program)
    rows = (among & (program.ops.pinning == PAGEABLE))[copies.op]
    uses = np.maximum(
        *(copies.gap_counts(rows & way) for way in (copies.is_upload, ~copies.is_upload))
    )
    is_whole_run = (
        program.calls.kind == CallKind.ALLOC
    ).any() and not program.dialect.is_array_library
    if not is_whole_run or not rows.any() or uses.max() > 1:
        return ""
    size_bytes = copies.bytes[rows].sum()
    low, high = (format_ns(size_bytes * ns) for ns in _PINNING_NS_PER_BYTE)
    return (
        f" Each buffer is copied only once, and pinning {format_bytes(size_bytes)} costs about "
        f"{low} to {high} outside the span."
    )


def _without_staging(program: Program, copies: Flags) -> Program:
    """An asynchronous copy now returns at once. Other calls return when the copy is done."""
    ops, calls = program.ops, program.calls
    launches = host_work.launching_calls(program, copies) & (calls.kind != CallKind.GRAPH_LAUNCH)
    cost_ns = np.minimum(calls.cost_ns[launches], 2 * program.latencies.launch_cost_ns)
    program = host_work.with_costs(program, launches, cost_ns)
    kind = at(calls.kind, ops.call)
    is_awaited = (kind == CallKind.COPY) | ((kind == CallKind.COPY_ASYNC) & _are_read_next(program))
    awaited = np.flatnonzero(copies & is_awaited)
    for_copies = Waits.of(ops.call[awaited], awaited, is_for_own_work=True)
    others = program.waits.take(~launches[program.waits.call])
    return replace(program, waits=others.extended(for_copies))


def _are_read_next(program: Program) -> Flags:
    """Flag the downloads whose call the host may rely on to block, so that it must now wait.

    A thread that spreads its work over streams means its downloads to overlap, unless they are
    only scalars.
    """
    ops, is_download = program.ops, program.ops.kind == Kind.D2H
    thread = at(program.calls.thread, ops.call)
    lane = thread * len(program.gpus) + program.op_gpu
    rows = (is_download | ops.is_kernel) & (thread != NONE)
    count = len(program.threads) * len(program.gpus)
    lowest, highest = (pick(lane[rows], ops.stream[rows], count) for pick in (min_by, max_by))
    has_one_stream = at(lowest == highest, np.where(rows, lane, NONE), False)
    return is_download & (has_one_stream | (ops.bytes <= SCALAR_BYTES))
