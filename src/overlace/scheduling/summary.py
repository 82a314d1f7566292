"""Builds the result of `schedule`: the plan's figures, whether it is worth adopting, and notes."""

import math
from collections.abc import Iterator
from dataclasses import asdict, replace

import numpy as np

from overlace.advice.forecast import Forecaster
from overlace.advice.margins import MARGINS
from overlace.costs.power import is_power_fitted
from overlace.hardware.device import Device
from overlace.hardware.unknown import HOW_TO_DESCRIBE
from overlace.program.model import Program
from overlace.program.scope import SPAN
from overlace.result import Shown
from overlace.running.run import PlanRun
from overlace.scheduling.clocks import FrontPoint, clock_interval, clocks_of, pareto_front
from overlace.scheduling.goal import Figures, Goal
from overlace.scheduling.planning import Planned
from overlace.scheduling.problem import Work
from overlace.scheduling.result import Measured, Schedule
from overlace.scheduling.scoring import start_ns
from overlace.simulator.simulate import simulate
from overlace.trace.arrays import NONE
from overlace.units import counted, format_ns, format_share
from overlace.workloads.lifting import workload_program

_QUANTITIES = {"time": "time", "energy": "energy", "edp": "energy times time"}


def schedule_of(work: Work, planned: Planned, goal: Goal, run: PlanRun | None) -> Schedule:
    chosen, solver = planned.chosen, planned.chosen.solver
    program = workload_program(chosen.plan)
    ops, device = program.ops, program.gpus[0].device
    span = Forecaster(program, 0.0, 0.0, is_described=True).forecast([]).times[SPAN]
    clocks, front = clocks_of(solver.problem), _front(planned, goal)
    low, high = clock_interval(work.workload, clocks) if front and clocks else (1.0, 1.0)
    named_device = work.recorded_on or device
    usual_clock = f"{named_device.clock_mhz:g}" if named_device.clock_mhz else None
    delay_ns = _start_delay_ns(planned)
    error = 1 - math.exp(-MARGINS["described"])
    is_worth_it, verdict = verdict_of(chosen.figures, planned.given.figures, goal, error, delay_ns)
    notes = list(_notes(work, planned, program, run, delay_ns, has_tried_clocks=bool(front)))
    outside_ns = solver.outside_ns
    return Schedule(
        source=work.name,
        device=device.name if device.is_builtin else named_device.name,
        method=solver.method,
        objective=goal.objective,
        order=[op.name for op in chosen.plan.ops],
        streams=program.streams.label[ops.stream[np.argsort(ops.call)]].tolist(),
        clock=str(clocks) if clocks else usual_clock,
        **asdict(chosen.figures),
        low_ns=round(span.low_ns * low) + outside_ns,
        high_ns=round(span.high_ns * high) + outside_ns,
        given_ns=planned.given.figures.predicted_ns,
        given_energy_j=planned.given.figures.energy_j,
        serial_ns=planned.serial.figures.predicted_ns,
        serial_energy_j=planned.serial.figures.energy_j,
        lower_bound_ns=planned.lower_bound_ns,
        bound_by=planned.bound_by,
        percentile=solver.percentile(chosen.candidate, chosen.figures.predicted_ns - outside_ns),
        orders_compared=len(solver.survey.costs),
        compared_all_orders=solver.survey.is_complete,
        is_worth_it=is_worth_it,
        verdict=verdict,
        rounds=solver.greedy[1] if solver.method == "symbiotic" else [],
        front=front,
        simulations=planned.simulations,
        was_interrupted=planned.was_interrupted,
        measured_ns=run.measured_ns if run else None,
        run=Measured(**{k: v for k, v in asdict(run).items() if k != "notes"}) if run else None,
        outside_ns=outside_ns if work.step else None,
        notes=list(dict.fromkeys(notes)),
    )


def timelines_of(planned: Planned) -> list[Shown]:
    options = ("given", "As given", planned.given), ("plan", "The plan", planned.chosen)
    return [
        Shown(key=key, label=label, timeline=simulate(workload_program(option.plan)))
        for key, label, option in options
    ]


def _front(planned: Planned, goal: Goal) -> list[FrontPoint]:
    points = [
        FrontPoint(clock=str(clocks_of(option.solver.problem)), **asdict(option.figures))
        for option in planned.options
        if option.figures.energy_j is not None and not goal.excess_w(option.figures)
    ]
    return pareto_front(points) if goal.chooses_clocks else []


def _start_delay_ns(planned: Planned) -> int:
    """How much later the plan starts than the given order, because it waits for an issue time."""
    if not any(op.issue_us for op in planned.chosen.plan.ops):
        return 0
    return max(start_ns(planned.chosen.plan) - start_ns(planned.given.plan), 0)


def verdict_of(
    figures: Figures, given: Figures, goal: Goal, error: float, delay_ns: int = 0
) -> tuple[bool, str]:
    """Whether the plan gains more than the model's error, and a sentence that says why."""
    before = goal.value(given)
    after = goal.value(replace(figures, predicted_ns=figures.predicted_ns + delay_ns))
    quantity = _QUANTITIES[goal.objective]
    takes = f"The plan takes {format_ns(figures.predicted_ns)}"
    if not goal.allows(given):
        limit = "power cap" if goal.excess_w(given) else "deadline"
        return True, f"{takes}, and keeps the {limit}, which the given order breaks."
    saving = f"{format_share(before - after, before)} of the given order's {quantity}"
    if before - after > error * before:
        return True, f"{takes}, and saves {saving}."
    what = "Reordering is" if goal.objective == "time" else "Reordering and new clocks are"
    if after > before:
        return False, f"{what} not worth it: this plan is worse than the given order."
    if after == before:
        return False, f"{what} not worth it: nothing that was tried beats the given order."
    return False, (
        f"{what} not worth it: the plan saves {saving}, which is within the model's error of "
        f"{format_share(error, 1)}."
    )


def _notes(
    work: Work,
    planned: Planned,
    program: Program,
    run: PlanRun | None,
    delay_ns: int,
    *,
    has_tried_clocks: bool,
) -> Iterator[str]:
    if planned.was_interrupted:
        done = counted(planned.simulations, "simulation")
        yield f"Interrupted after {done}: this is the best plan so far."
    if run:
        yield from (f"The plan ran through {run.backend}.", *run.notes)
        if (outside_ns := planned.chosen.solver.outside_ns) > 0:
            yield f"The run leaves out the step's {format_ns(outside_ns)} around its operations."
    yield from (*work.notes, *program.notes)
    if work.recorded_on:
        start = "" if work.step else ", from its first operation on"
        yield (
            f"Each trace gives one typical step, or else its span{start}. "
            "Launches keep their recorded times, even where the host's waits would change."
        )
    if delay_ns:
        yield f"The plan starts {format_ns(delay_ns)} later than the given order, to keep an issue time."
    yield from power_notes(
        program,
        work.recorded_on or program.gpus[0].device,
        has_tried_clocks=has_tried_clocks,
        has_energy=planned.chosen.figures.energy_j is not None,
    )


def power_notes(
    program: Program, device: Device, *, has_tried_clocks: bool, has_energy: bool
) -> Iterator[str]:
    ops = program.ops
    if has_tried_clocks and (ops.is_kernel & (ops.counts == NONE)).any():
        yield "Kernels without counters get typical power, and a typical response to clocks."
    if has_tried_clocks and not is_power_fitted(device):
        yield f"The power constants of {device.name} are assumed, and not measured."
    if not has_energy:
        yield (
            f"The power of {device.name} is unknown, and so is the energy. "
            f"{HOW_TO_DESCRIBE} Give it its tdp_w, and name it with --device, or in the workload."
        )
