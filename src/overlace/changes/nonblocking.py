"""nonblocking: each collective or MPI message runs beside the work up to the next one."""

from dataclasses import replace
from typing import Self

import numpy as np

from overlace.changes.base import Change, Explanation
from overlace.program.costing import messages
from overlace.program.costing.collectives import sized_collectives
from overlace.program.costing.scenario import Scenario
from overlace.program.edits import restructuring
from overlace.program.edits.matched_collectives import first_dependents, with_shorter_messages
from overlace.program.edits.regrouping import gradient_reductions
from overlace.program.model import Program
from overlace.program.tables import Edges
from overlace.program.timeline import Timeline
from overlace.trace.arrays import (
    NONE,
    Floats,
    Ints,
    SortedGroups,
    at,
    filled,
    flags_at,
    running_max,
    starts_group,
    sum_by,
)
from overlace.trace.frameworks.call_kinds import CallKind
from overlace.units import US, counted, format_ns

# A shorter collective is mostly latency, which splitting the work would pay twice.
_WORTH_HIDING_NS = 100 * US
_SHARDED = (
    "For FSDP, prefetch the next layer: set forward_prefetch=True and backward_prefetch="
    "BACKWARD_PRE, or in FSDP2 call set_modules_to_forward_prefetch and "
    "set_modules_to_backward_prefetch. It holds one more layer's weights. For activations: "
)
_SPLIT = (
    "Split the batch in two, and compute one half while the other's collective runs on a second "
    "stream (async_op=True in PyTorch)."
)
_MPI = (
    "Start it with MPI_Isend, MPI_Irecv or MPI_Iallreduce, launch the kernels that do not need "
    "its data, such as a stencil's interior, and only then call MPI_Wait. Poll with MPI_Test "
    "unless MPI has a progress thread."
)


class Nonblocking(Change):
    keyword = "nonblocking"
    usage = "nonblocking"
    requires = (
        "The work beside each transfer does not need its data: it is another layer's, another "
        "micro-batch's, or the interior of a domain."
    )
    shares_the_gpu = True
    instead = ("bucket", "coalesce")

    @classmethod
    def candidates(cls, program: Program) -> list[Self]:
        return [] if cls().obstacle(program) else [cls()]

    def obstacle(self, program: Program) -> str | None:
        if len(_postponed(program)[0]) or _hidden_ns(program, 1).any():
            return None
        return "no long collective or MPI message holds up kernels that could run beside it"

    def apply(self, program: Program, scenario: Scenario) -> Program:
        program = with_shorter_messages(program, _hidden_ns(program, scenario.pick(1, 0.8, 0.4)))
        rows, waiter, later = _postponed(program)
        if not len(rows):
            return program
        ops, edges, sized = program.ops, program.edges, sized_collectives(program)
        # A wait for an absent rank cannot be hidden, and neither can the first half's transfer.
        own = np.isin(sized.rows, rows)
        hidden_ns = messages.unhindered_ns(program, sized)[own] * scenario.pick(1, 0.85, 0.5)
        left_ns = np.maximum(ops.alone_ns[rows] - hidden_ns - _cover_ns(program, rows, waiter), 0)
        left_ns = sum_by(waiter, left_ns, len(ops))
        ops = replace(ops, stall_ns=ops.stall_ns + left_ns).updated(rows, alone_ns=hidden_ns)
        is_moved, waits = flags_at(rows, len(ops)), flags_at(waiter, len(ops))
        edges = edges.take(~(is_moved[edges.before] & waits[edges.after]))
        inline = rows[ops.stream[rows] == ops.stream[waiter]]
        # One that leaves a stream still waits for the work ahead of it there.
        ahead = np.maximum.accumulate(
            np.where(flags_at(inline, len(ops)), NONE, np.arange(len(ops)))
        )
        producer = np.where(
            at(ops.stream, ahead[inline]) == ops.stream[inline], ahead[inline], NONE
        )
        edges = edges.extended(Edges.of(np.r_[rows, producer], np.r_[later, inline]))
        old, lane = np.unique(ops.stream[inline], return_inverse=True)
        program, new = restructuring.with_streams(program, old)
        ops = ops.updated(inline, stream=new[lane], needs_no_room=True)
        program = replace(program, ops=ops, edges=edges)
        return restructuring.sorted_into_streams(program, np.arange(len(ops)))

    def explain(self, timeline: Timeline) -> Explanation:
        program, count = timeline.program, timeline.program.repetitions
        title, per = "Overlap communication with computing", program.scope.per
        ops = flags_at(_postponed(program)[0], len(program.ops)) & program.in_focus(
            program.ops.step
        )
        if not ops.any():
            calls = (_hidden_ns(program, 1) > 0) & program.in_focus(program.calls.step)
            time_ns = (timeline.call_end_ns - timeline.call_start_ns)[calls].sum() / count
            why = f"The host spends {format_ns(time_ns)}{per} in MPI before it launches more work."
            return Explanation(title=title, why=why, how=_MPI, calls=calls)
        time_ns = (timeline.op_end_ns - timeline.op_start_ns)[ops].sum() / count
        kinds = set(program.collectives.kind[program.ops.collective[ops]])
        number = counted(max(ops.sum() / count, 1), "collective")
        return Explanation(
            title=title,
            why=f"Kernels wait for {number}{per}, of {format_ns(time_ns)} in all.",
            how=_SHARDED + _SPLIT if "all_gather" in kinds and program.uses_pytorch else _SPLIT,
            ops=ops,
        )


def _postponed(program: Program) -> tuple[Ints, Ints, Ints]:
    """Collectives, the operation that waits for each, and the later one that would instead."""
    ops = program.ops
    if not ops.is_collective.any():
        return filled(0), filled(0), filled(0)
    sized, waiter = sized_collectives(program), first_dependents(program)
    is_long = messages.unhindered_ns(program, sized) > _WORTH_HIDING_NS
    rows = sized.rows[is_long & (sized.kind != "barrier") & (waiter[sized.rows] != NONE)]
    if gradients := gradient_reductions(program):  # `bucket` hides those.
        rows = np.setdiff1d(rows, gradients.rows)
    rows = rows[_cover_ns(program, rows, waiter[rows]) < ops.alone_ns[rows]]
    waiters, place = np.unique(waiter[rows], return_inverse=True)
    keys = (column[waiters] for column in (ops.stream, ops.step, ops.phase))
    later = np.where(np.roll(starts_group(*keys), -1), NONE, np.roll(waiters, -1))[place]
    rows, later = rows[later != NONE], later[later != NONE]
    return rows, waiter[rows], later


def _cover_ns(program: Program, rows: Ints, waiter: Ints) -> Ints:
    """The work that is launched after each collective, and runs ahead of what waits for it."""
    ops, order = program.ops, program.calls.dense_order
    issued = running_max(at(order, ops.call), ops.stream)
    first = SortedGroups(ops.stream, issued).first_after(ops.stream[waiter], issued[rows])
    done_ns = np.r_[0, np.cumsum(ops.alone_ns * ~ops.is_collective)]
    return np.where(first == NONE, 0, np.maximum(done_ns[waiter] - done_ns[first], 0))


def _hidden_ns(program: Program, share: float) -> Floats:
    """For each MPI call, the transfer that this share of the kernels up to the next would hide."""
    calls, ops = program.calls, program.ops
    transfer_ns = messages.call_transfer_ns(program)
    if not transfer_ns.any():
        return transfer_ns
    work_ns = sum_by(ops.call, ops.alone_ns * ops.is_kernel, len(calls))
    rows = np.flatnonzero((calls.kind == CallKind.MESSAGE) | (work_ns > 0))
    # A round is MPI calls, and the launches that follow them.
    is_message = calls.kind[rows] == CallKind.MESSAGE
    turn = filled(len(calls))
    turn[rows] = (
        np.cumsum(starts_group(calls.thread[rows]) | is_message & ~np.roll(is_message, 1)) - 1
    )
    cover_ns, moving_ns = (sum_by(turn, ns, len(rows)) for ns in (work_ns, transfer_ns))
    hidden: Floats = at(np.minimum(share * cover_ns / np.maximum(moving_ns, 1), 1), turn, 0)
    return transfer_ns * hidden
