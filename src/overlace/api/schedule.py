"""overlace.schedule"""

import math
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, get_args

from overlace.errors import OverlaceError, suggestion
from overlace.job.as_workload import work_of
from overlace.job.parts import Source
from overlace.job.sources import patterns_of
from overlace.report.outputs import check_outputs
from overlace.running.emit import write_cuda
from overlace.running.run import run_plan
from overlace.scheduling.goal import Goal, Objective, watts
from overlace.scheduling.methods import Method
from overlace.scheduling.planning import best_plan
from overlace.scheduling.result import Schedule
from overlace.scheduling.step_schedule import schedule_step
from overlace.scheduling.summary import schedule_of, timelines_of
from overlace.units import duration_ns
from overlace.workloads.file import Workload, rebased
from overlace.workloads.plan_file import write_plan

_Path = str | os.PathLike[str]


def schedule(
    *sources: Source,
    method: str = "search",
    objective: str = "time",
    deadline: str | int | None = None,
    power_cap: str | float | None = None,
    streams: int | None = None,
    budget: int | None = None,
    seed: int = 0,
    range: str | None = None,
    counters: _Path | None = None,
    device: _Path | None = None,
    independent: str | Sequence[str] | None = None,
    dependencies: _Path | None = None,
    plan: _Path | None = None,
    emit: _Path | None = None,
    run: bool = False,
    backend: str | None = None,
    html: _Path | None = None,
) -> Schedule:
    """Find the launch order, streams and clocks that serve an objective best.

    A source is a workload, or the trace of a program that is to share a GPU with the others.
    `budget` counts simulations, `power_cap` is in watts, and `streams` is the most to use. `plan`
    writes a workload file, `emit` writes CUDA C++, and only `run` executes any kernel's source.
    `device` says which GPU the traces ran on, where that is not built in. `independent` (patterns)
    and `dependencies` (a PyTorch execution trace) say what may move in a trace.

    >>> result = overlace.schedule("examples/four_kernels.toml")
    >>> result.lower_bound_ns <= result.predicted_ns < result.serial_ns
    True
    """
    chosen_method: Method = _choice("method", method, get_args(Method))
    goal = Goal(
        objective=_choice("objective", objective, get_args(Objective)),
        deadline_ns=duration_ns(deadline),
        power_cap_w=watts(power_cap),
    )
    for flag, number, least in (("streams", streams, 1), ("budget", budget, 1), ("seed", seed, 0)):
        if number is not None and (not isinstance(number, int) or number < least):
            raise OverlaceError(f"--{flag} is {number!r}. Give a whole number from {least} up.")
    if backend is not None and not run:
        raise OverlaceError("--backend says where --run runs the plan. Add --run.")
    outputs = {"plan": plan, "emit": emit, "html": html}
    check_outputs([*sources, counters, device, dependencies], **outputs)
    device = None if device is None else os.fspath(device)
    work = work_of(sources, range, counters, device, patterns_of(independent), dependencies)
    check_outputs([work.folder / s for op in work.workload.ops for s in op.sources], **outputs)
    step = work.step
    if step and method == "search" and not run and step.stream_count <= (streams or math.inf):
        result, best, timelines = schedule_step(work, step, goal, streams=streams, budget=budget)
        _write(best, work.folder, plan, emit)
        return result.with_page(timelines, html)
    planned = best_plan(work, goal, method=chosen_method, streams=streams, budget=budget, seed=seed)
    best = planned.chosen.plan
    _write(best, work.folder, plan, emit)
    result = schedule_of(work, planned, goal, run_plan(best, work.folder, backend) if run else None)
    return result.with_page(partial(timelines_of, planned), html)


def _write(best: Workload, folder: Path, plan: _Path | None, emit: _Path | None) -> None:
    if plan is not None:
        write_plan(rebased(best, folder, Path(plan).parent), Path(plan))
    if emit is not None:
        write_cuda(best, folder, Path(emit))


def _choice(flag: str, given: str, known: tuple[str, ...]) -> Any:
    if given not in known:
        raise OverlaceError(
            f'There is no {flag} "{given}".{suggestion(str(given), known)} Give one of: '
            f"{', '.join(known)}."
        )
    return given
