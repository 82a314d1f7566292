"""Ties allocations to calls, and page migrations to operations, so that they move with them."""

from dataclasses import replace

import numpy as np
import polars as pl

from overlace.lifting.ranges import anchored
from overlace.lifting.recorded import Recorded
from overlace.program.costing.paging import page_waits_ns
from overlace.program.edits.host_work import work_of_ranges
from overlace.program.model import Program
from overlace.program.tables import Allocations, MigrationKind, Migrations
from overlace.trace.arrays import (
    LONG_AGO,
    NEVER,
    NONE,
    Flags,
    Ints,
    SortedGroups,
    argmax_by,
    at,
    flags_at,
    ints,
    latest_flagged,
    numbered,
    rows_in,
    running_max,
)
from overlace.trace.frameworks.operators import Phase
from overlace.trace.launches import THREAD


def with_allocations(
    program: Program, recorded: Recorded, table: pl.DataFrame, last_ns: int
) -> Program:
    """The work axis ends at `last_ns`. A GPU that ran nothing is no part of the program."""
    if table.is_empty():
        return program
    table = table.sort("time_ns", maintain_order=True)
    table = table.with_columns(stream=_stream_on_device(recorded, table))
    table = table.filter(pl.col("stream") != NONE, pl.col("bytes").is_not_null())
    stream, calls = ints(table["stream"]), recorded.calls
    # A thread that launches nothing is not in the program, so the busiest one stands in for it.
    processes, process = np.unique(program.threads.process, return_inverse=True)
    busiest = argmax_by(process, np.bincount(calls.thread), len(processes))
    stand_in = rows_in(pl.DataFrame({"process": processes}), table)
    thread = rows_in(recorded.threads.select(THREAD), table)
    thread = np.where(thread == NONE, at(busiest, stand_in, 0), thread)
    time_ns = np.minimum(ints(table["time_ns"]), last_ns)
    call, work_ns = anchored(recorded, program.calls, thread, time_ns)
    stated = recorded.calls_by_correlation(table, "correlation")
    call = np.where(stated == NONE, call, stated)
    allocations = Allocations.from_frame(
        table,
        call=call,
        work_ns=at(program.calls.end_work_ns, stated, work_ns),
        before_return_ns=np.maximum(calls.end_ns[call] - time_ns, 0),
        gpu=program.streams.gpu[stream],
        address=ints(table["address"].reinterpret(signed=True)),
        is_activation=np.zeros(len(call), dtype=np.bool_),
    )
    program = replace(program, allocations=allocations)
    return replace(program, allocations=replace(allocations, is_activation=_activations(program)))


def _activations(program: Program) -> Flags:
    """Flag the allocations that hold activations, and their releases."""
    events, release = program.allocations, program.releases
    phase = at(program.operators.phase, program.ranges.signature)
    in_backward, in_optimizer = (
        work_of_ranges(program, phase == one).contains(events.work_ns)
        for one in (Phase.BACKWARD, Phase.OPTIMIZER)
    )
    is_gradient = in_backward & ~at(in_backward, release, False)  # It outlives the backward pass.
    # The driver's allocations do not say what they hold, but a model is set up before its steps.
    is_set_up = (events.allocated_bytes == NONE) & (program.calls.step[events.call] == NONE)
    is_set_up &= len(program.steps) > 0
    is_activation: Flags = (events.bytes > 0) & ~(is_gradient | in_optimizer | is_set_up)
    return is_activation | flags_at(release[is_activation], len(events))


def with_migrations(program: Program, recorded: Recorded, table: pl.DataFrame) -> Program:
    if table.is_empty():
        return program
    ops, start_ns = recorded.ops, ints(table["start_ns"])
    stream = _stream_on_device(recorded, table)
    op_gpu, gpu = program.op_gpu, at(program.streams.gpu, stream, 0)

    def latest(among: Flags) -> Ints:
        """Of the flagged operations that its GPU had started, the one that ends last."""
        rows = np.flatnonzero(among)
        rows = rows[np.lexsort((ops.start_ns[rows], op_gpu[rows]))]
        ends_last = latest_flagged(ops.end_ns[rows] == running_max(ops.end_ns[rows], op_gpu[rows]))
        started = SortedGroups(op_gpu[rows], ops.start_ns[rows]).last_up_to(gpu, start_ns)
        return at(rows[ends_last], started)

    # Only kernels fault on pages, so a running kernel outranks a copy beside it.
    kernel = latest(program.ops.is_kernel)
    is_running = at(ops.end_ns, kernel, LONG_AGO) > start_ns
    op = np.where(is_running, kernel, latest(~program.ops.is_removed))
    kind = ints(table["kind"])
    # An upload between operations is for the next one.
    by_start = np.lexsort((ops.start_ns, op_gpu))
    following = SortedGroups(op_gpu[by_start], ops.start_ns[by_start]).first_after(gpu, start_ns)
    is_ahead = ~is_running & (kind == MigrationKind.H2D) & (following != NONE)
    op = np.where(is_ahead, at(by_start, following), op)
    op = np.where(op == NONE, argmax_by(op_gpu, -ops.start_ns, len(program.gpus))[gpu], op)
    call = _call_after_host_code(program, recorded, op, start_ns)
    call = np.where(np.isin(kind, (MigrationKind.D2H, MigrationKind.CPU_FAULT)), call, NONE)
    cause, causes = numbered(table["cause"])
    migrations = Migrations.from_frame(
        table,
        op=op,
        offset_ns=start_ns - ops.start_ns[op],
        duration_ns=ints(table["end_ns"]) - start_ns,
        gpu=np.where(table["device"].is_null().to_numpy() | (stream == NONE), NONE, gpu),
        call=call,
        think_ns=at(program.calls.think_ns, call, 0),
        before_call_ns=at(recorded.calls.start_ns, call, start_ns) - start_ns,
        cause=cause,
    )
    program = replace(program, migrations=migrations, migration_causes=causes)
    wait_ns = np.minimum(page_waits_ns(program), program.ops.alone_ns)
    return replace(program, ops=replace(program.ops, page_wait_ns=wait_ns))


def _call_after_host_code(program: Program, recorded: Recorded, op: Ints, time_ns: Ints) -> Ints:
    """The next call of each operation's launching thread, or NONE if that thread is in a call."""
    calls = recorded.calls
    thread = at(calls.thread, recorded.ops.call[op])
    call = SortedGroups(calls.thread, calls.start_ns).first_after(thread, time_ns)
    is_thinking = at(calls.start_ns - program.calls.think_ns, call, NEVER) <= time_ns
    return np.where(is_thinking, call, NONE)


def _stream_on_device(recorded: Recorded, table: pl.DataFrame) -> Ints:
    """A stream of each row's process on its device, or on any device where the row names none."""

    def by(*keys: str) -> Ints:
        firsts = recorded.streams.with_row_index("first").unique(keys, keep="first")
        return at(ints(firsts["first"]), rows_in(firsts.select(keys), table))

    return np.where(table["device"].is_null().to_numpy(), by("process"), by("process", "device"))
