"""From a problem and a goal to the plan that serves it best, clocks included."""

from dataclasses import dataclass, replace

from overlace import progress
from overlace.costs.kernels.clocks import Clocks
from overlace.errors import OverlaceError
from overlace.hardware.unknown import unknown_figures
from overlace.program.costing.energy import missing_for_energy
from overlace.scheduling.bounds import lower_bounds_ns
from overlace.scheduling.clocks import at_other_clocks, clocks_of
from overlace.scheduling.goal import Figures, Goal
from overlace.scheduling.methods import Method, Solver, refuse_too_many_orders
from overlace.scheduling.problem import USUAL_STREAMS, Candidates, Problem, Work
from overlace.scheduling.scoring import figures_of
from overlace.scheduling.search import usual_budget
from overlace.units import format_ns
from overlace.workloads.file import Workload


@dataclass(frozen=True, slots=True)
class Option:
    solver: Solver  # Its problem has this option's clocks.
    candidate: Candidates | None  # None: the order and streams as given.
    plan: Workload
    figures: Figures


@dataclass(frozen=True, slots=True, kw_only=True)
class Planned:
    chosen: Option
    given: Option
    serial: Option
    options: list[Option]  # All that competed.
    lower_bound_ns: int
    bound_by: str
    simulations: int
    was_interrupted: bool


def best_plan(
    work: Work, goal: Goal, *, method: Method, streams: int | None, budget: int | None, seed: int
) -> Planned:
    """Without a limit in `streams`, the given plan competes however many streams it uses."""
    problem = Problem(work.workload, min(streams or USUAL_STREAMS, len(work.workload.ops)))
    device = work.recorded_on or problem.program.gpus[0].device
    if goal.needs_power and (missing := missing_for_energy(device)):
        raise unknown_figures("A plan for energy or power", device, missing)
    if method == "exhaustive":
        refuse_too_many_orders(problem)
    budget = budget or usual_budget(len(problem))
    outside_ns = work.step.timed(work.step.program).outside_ns if work.step else 0
    solver = Solver(problem, method, goal.power_cap_w, seed, outside_ns)
    given, serial = _option(solver, None), _option(solver, problem.serial())
    runs = [solver.solve(-(-budget // 2) if goal.chooses_clocks else budget)]
    options = [_option(solver, runs[0].best)]
    if method != "symbiotic":
        # The first of equal options wins, so those that ask least of the user come first.
        options.insert(0, serial)
        if streams is None or problem.given().stream.max() < problem.stream_limit:
            options.insert(0, given)
    if goal.chooses_clocks:
        if goal.power_cap_w is not None and method != "symbiotic":
            # The cap may force a cautious order here, and allow the fastest at a lower clock.
            runs.append(Solver(problem, method, None, seed).solve(-(-budget // 4)))
        options += _at_other_clocks(solver, [run.best for run in runs], goal)
        leader = _best(options, goal)
        left = budget - sum(run.simulations for run in runs) if method == "search" else budget
        if left > 0 and not any(run.was_interrupted for run in runs):
            start = runs[0].best if leader.candidate is None else leader.candidate
            runs.append(leader.solver.solve(left, start))
            options.append(_option(leader.solver, runs[-1].best))
    chosen = _best(options, goal)
    bound_ns, bound_by = min(_lower_bound(problem), _lower_bound(chosen.solver.problem))
    bound_ns += outside_ns
    other = ", or try --method search" if method == "symbiotic" else ""
    check_limits(chosen.figures, clocks_of(chosen.solver.problem), goal, bound_ns, other)
    return Planned(
        chosen=chosen,
        given=given,
        serial=serial,
        options=options,
        lower_bound_ns=bound_ns,
        bound_by=bound_by,
        simulations=sum(run.simulations for run in runs),
        was_interrupted=any(run.was_interrupted for run in runs),
    )


def _option(solver: Solver, candidate: Candidates | None) -> Option:
    plan = solver.problem.given_plan() if candidate is None else solver.problem.plan(candidate)
    return Option(solver, candidate, plan, figures_of(plan, solver.outside_ns))


def _best(options: list[Option], goal: Goal) -> Option:
    return min(options, key=lambda option: goal.rank(option.figures))


def _at_other_clocks(solver: Solver, orders: list[Candidates], goal: Goal) -> list[Option]:
    options, others = [], at_other_clocks(solver.problem)
    for done, problem in enumerate(others, 1):
        other = replace(solver, problem=problem)
        tried = [other.solve(1).best] if solver.method == "symbiotic" else orders
        options += [_option(other, order) for order in tried]
        if solver.method != "symbiotic" and goal.excess_w(options[-1].figures):
            options.append(_option(other, problem.serial()))
        progress.report("Trying clocks", done / len(others))
    return options


def _lower_bound(problem: Problem) -> tuple[int, str]:
    return max((time_ns, cause) for cause, time_ns in lower_bounds_ns(problem).items())


def check_limits(
    figures: Figures, clocks: Clocks | None, goal: Goal, bound_ns: int, other: str = ""
) -> None:
    if goal.excess_w(figures):
        raise OverlaceError(
            f"No plan was found that stays under {goal.power_cap_w:g} W. The lowest peak is "
            f"{figures.peak_power_w:.1f} W, at {clocks} MHz. Raise --power-cap{other}."
        )
    if goal.deadline_ns is not None and goal.lateness_ns(figures):
        capped = "" if goal.power_cap_w is None else f" under {goal.power_cap_w:g} W"
        raise OverlaceError(
            f"The deadline of {format_ns(goal.deadline_ns)} cannot be met. The best time found"
            f"{capped} is {format_ns(figures.predicted_ns)} ({figures.predicted_ns}ns), and no "
            f"plan can beat {format_ns(bound_ns)}."
        )
