"""Runs a Program."""

from dataclasses import replace

import numpy as np

from overlace.notes import Note
from overlace.program.model import Program
from overlace.program.timeline import Timeline
from overlace.simulator.layout import World
from overlace.simulator.packing import pack
from overlace.trace.arrays import NONE, Ints, sum_by
from overlace.units import counted

_ROUNDS = 4
_SETTLED = 0.002
_MOST_SLOWDOWN = 16
_POOR_FIT = 0.03  # Of the span.
_TRIED_KERNELS = 2


def run_packed(world: World) -> World:
    # LLVM takes 40 MiB, which commands that never simulate should not pay.
    from overlace.simulator.machine_code import run

    run(world)
    return world


def simulate(program: Program) -> Timeline:
    world = run_packed(pack(program))
    if broken := int(world.states["broken_waits"][0]):
        note = Note("cycle", "Ignored {waits} that formed a cycle.", waits=counted(broken, "wait"))
        program = replace(program, notes=(*program.notes, note))
    ready_ns, start_ns = world.ops["ready_ns"].copy(), world.ops["start_ns"].copy()
    end_ns = world.ops["end_ns"].copy()
    calls = world.calls
    del world  # Memory peaks here, so free the operations' records before copying more.
    return Timeline(
        program=program,
        op_ready_ns=ready_ns,
        op_start_ns=start_ns,
        op_end_ns=end_ns,
        call_start_ns=calls["start_ns"].copy(),
        call_submit_ns=calls["submit_ns"].copy(),
        call_end_ns=calls["end_ns"].copy(),
    )


def without_contention(recorded: Timeline) -> Program:
    """Find how long work that was recorded beside other work would take alone.

    That is the time for which the simulation, with contention, gives the recorded duration.
    """
    program = recorded.program
    rows = np.flatnonzero(recorded.shares_its_gpu & (program.ops.alone_ns > 0))
    if not len(rows):
        return program
    fitted, error = _fitted(program, rows, recorded.span_ns)
    if error <= _POOR_FIT:
        return fitted
    # A kernel that keeps its pace in the room that a rival leaves slows that rival instead. Taken
    # for a usual one, it ends late, and the next on its stream queues behind the wrong kernel.
    ops = program.ops
    shared_ns = sum_by(ops.name, ops.rivals_ns * (ops.counts == NONE), len(program.op_names))
    for name in np.argsort(-shared_ns)[:_TRIED_KERNELS]:
        if shared_ns[name] > _POOR_FIT * recorded.span_ns:
            trial = replace(program, ops=replace(ops, saturates_early=ops.name == name))
            trial, trial_error = _fitted(trial, rows, recorded.span_ns)
            if trial_error < error / 2:
                return trial
    return fitted


def _fitted(program: Program, rows: Ints, span_ns: int) -> tuple[Program, float]:
    """Shorten these operations until they take their time. Also return the last span's error."""
    target_ns = program.ops.alone_ns[rows]
    for _ in range(_ROUNDS):
        timeline = simulate(program)
        took_ns = np.maximum((timeline.op_end_ns - timeline.op_start_ns)[rows], 1)
        alone_ns = program.ops.alone_ns[rows]
        better_ns = np.clip(
            np.round(alone_ns / took_ns * target_ns), target_ns / _MOST_SLOWDOWN, target_ns
        )
        if np.abs(better_ns - alone_ns).sum() <= _SETTLED * target_ns.sum():
            break
        program = replace(program, ops=program.ops.updated(rows, alone_ns=np.maximum(better_ns, 1)))
    return program, abs(timeline.span_ns / max(span_ns, 1) - 1)
