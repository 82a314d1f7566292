"""Schedules one recorded step. The host keeps its order and its time, and work changes streams."""

import math
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np
from msgspec import structs

from overlace.advice.margins import MARGINS, RUN_TO_RUN
from overlace.costs.kernels.clocks import Clocks, clock_steps, usual_clocks
from overlace.hardware.unknown import unknown_figures
from overlace.program.costing.energy import missing_for_energy
from overlace.program.costing.scenario import Scenario
from overlace.program.edits import restructuring
from overlace.program.edits.gpus import at_clocks
from overlace.program.model import Program
from overlace.program.tables import Edges
from overlace.result import Shown
from overlace.scheduling.bounds import lower_bounds_ns
from overlace.scheduling.clocks import FrontPoint, pareto_front
from overlace.scheduling.from_traces import as_workload
from overlace.scheduling.goal import Figures, Goal
from overlace.scheduling.moves import Moved, Mover
from overlace.scheduling.one_step import OneStep, Timed
from overlace.scheduling.outlook import outlook_of, why_nothing_moves
from overlace.scheduling.planning import check_limits
from overlace.scheduling.problem import USUAL_STREAMS, Problem, Work
from overlace.scheduling.result import Schedule
from overlace.scheduling.scoring import figures_over
from overlace.scheduling.snippets import moves_of
from overlace.scheduling.summary import power_notes, verdict_of
from overlace.trace.arrays import NONE
from overlace.workloads.file import Workload

_ASSUMED = "The gains are simulated, with an assumed cost to the host for each event."


@dataclass(frozen=True, slots=True)
class _Option:
    clocks: Clocks | None  # None: as recorded.
    moved: Moved
    timed: Timed
    figures: Figures


def schedule_step(
    work: Work, step: OneStep, goal: Goal, *, streams: int | None, budget: int | None
) -> tuple[Schedule, Workload, partial[list[Shown]]]:
    """The result, the plan as a workload, and what makes the timelines of a page."""
    program, device = step.program, step.program.gpus[0].device
    if goal.needs_power and (missing := missing_for_energy(device)):
        raise unknown_figures("A plan for energy or power", device, missing)
    mover = Mover(step, max((streams or USUAL_STREAMS) - step.stream_count, 0), budget)
    moved = mover.best(step.whole)
    unmoved = Moved(moved.branches, np.full_like(moved.lane, NONE), mover.given)
    usual = program.gpus[0].clocks or usual_clocks(device)
    tries_clocks = goal.chooses_clocks and usual is not None and not missing_for_energy(device)
    others = clock_steps(device) if tries_clocks else []
    all_clocks = [None, *(c for c in others if usual and c.core_mhz != usual.core_mhz)]
    plans = [unmoved, moved] if moved.moves else [unmoved]
    options = [_option(step, plan, clocks) for clocks in all_clocks for plan in plans]
    given, chosen = options[0], min(options, key=lambda option: goal.rank(option.figures))
    clocks, time_ns = chosen.clocks or usual, chosen.figures.predicted_ns
    plan = _as_workload(work, step, chosen)
    bounds_ns = {**lower_bounds_ns(Problem(work.workload, 1)), "the host": mover.given.host_ns}
    bound_ns, bound_by = max((ns, cause) for cause, ns in bounds_ns.items())
    bound_ns = min(bound_ns, *(option.figures.predicted_ns for option in options))
    check_limits(chosen.figures, clocks, goal, bound_ns)
    low_ns, high_ns = _interval_ns(step, chosen, given.timed.time_ns)
    is_worth_it, verdict = verdict_of(chosen.figures, given.figures, goal, high_ns / time_ns - 1)
    ceiling, graph_ns, outlook = outlook_of(mover, chosen.moved)
    if not goal.chooses_clocks and not moved.moves:
        verdict = why_nothing_moves(mover, moved, ceiling, streams)
    serial = step.timed(_on_one_stream(program))
    points = [
        FrontPoint(clock=str(option.clocks or usual), **asdict(option.figures))
        for option in options
        if tries_clocks and not goal.excess_w(option.figures)
    ]
    has_energy, notes = chosen.figures.energy_j is not None, [*work.notes]
    if chosen.moved.moves:
        notes += [_ASSUMED, *chosen.timed.timeline.program.notes]
    if goal.chooses_clocks or not has_energy:
        notes += power_notes(program, device, has_tried_clocks=tries_clocks, has_energy=has_energy)
    if mover.was_interrupted:
        notes.insert(0, "Interrupted: this is the best plan so far.")
    result = Schedule(
        source=work.name,
        device=device.name,
        method="search",
        objective=goal.objective,
        order=[op.name for op in plan.ops],
        streams=[int(op.stream or 0) for op in plan.ops],
        clock=str(clocks) if clocks else f"{device.clock_mhz:g}" if device.clock_mhz else None,
        **asdict(chosen.figures),
        low_ns=low_ns,
        high_ns=high_ns,
        given_ns=given.figures.predicted_ns,
        given_energy_j=given.figures.energy_j,
        serial_ns=serial.time_ns,
        serial_energy_j=figures_over(serial.timeline, serial.time_ns).energy_j,
        lower_bound_ns=bound_ns,
        bound_by=bound_by,
        is_worth_it=is_worth_it,
        verdict=verdict,
        front=pareto_front(points),
        simulations=mover.simulations + len(options),
        was_interrupted=mover.was_interrupted,
        notes=list(dict.fromkeys(notes)),
        outside_ns=chosen.timed.outside_ns,
        scope=step.scope.noun,
        step=step.number,
        recorded_ns=step.recorded_ns,
        host_ns=mover.given.host_ns,
        moves=moves_of(mover, chosen.moved),
        ceiling=ceiling,
        graph_ns=graph_ns,
        outlook=outlook,
    )
    return result, plan, partial(_timelines, given.timed, chosen.timed, step.number or 0)


def _timelines(given: Timed, plan: Timed, step: int) -> list[Shown]:
    return [
        Shown(key="given", label="As given", timeline=given.timeline, first_step=step),
        Shown(key="plan", label="The plan", timeline=plan.timeline, first_step=step),
    ]


def _option(step: OneStep, moved: Moved, clocks: Clocks | None) -> _Option:
    timed = moved.timed
    if clocks is not None:
        timed = step.timed(at_clocks(timed.timeline.program, clocks, Scenario.LIKELY))
    return _Option(clocks, moved, timed, figures_over(timed.timeline, timed.time_ns))


def _as_workload(work: Work, step: OneStep, chosen: _Option) -> Workload:
    branches, lane, timeline = chosen.moved.branches, chosen.moved.lane, chosen.timed.timeline
    row = np.argsort(np.lexsort((branches.place, branches.streams(lane))))
    row = row if chosen.moved.moves else np.arange(len(lane))
    is_work = np.empty(len(row), np.bool_)
    is_work[row] = step.is_work
    needs = Edges.of(row[branches.needs.before], row[branches.needs.after])
    clock = str(chosen.clocks) if chosen.clocks else work.workload.clock
    plan = as_workload(timeline, is_work, needs)
    return structs.replace(plan, device=work.workload.device, clock=clock)


def _on_one_stream(program: Program) -> Program:
    is_work = ~program.ops.is_removed
    stream = program.ops.stream[is_work][0]
    serial = replace(program, ops=program.ops.updated(is_work, stream=stream))
    return restructuring.sorted_into_streams(
        serial, (restructuring.in_one_order(program) + 1) * is_work
    )


def _interval_ns(step: OneStep, chosen: _Option, given_ns: int) -> tuple[int, int]:
    """The replay's error, and that of work which was never recorded side by side."""
    times_ns = [chosen.timed.time_ns]
    if chosen.clocks is not None:
        program = chosen.moved.timed.timeline.program
        times_ns += [step.timed(at_clocks(program, chosen.clocks, s)).time_ns for s in Scenario]
    doubt_ns = math.expm1(MARGINS["described"]) * 2 * chosen.moved.gain_ns
    widening = 1 + RUN_TO_RUN + abs(given_ns / max(step.recorded_ns, 1) - 1)
    low_ns = max(min(times_ns) - doubt_ns, min(times_ns) / math.exp(MARGINS["described"]))
    return round(low_ns / widening), round((max(times_ns) + doubt_ns) * widening)
