"""Chooses a loop's strategy, runs it where there is a device, and builds the result."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from overlace.backends.base import UnavailableError
from overlace.backends.executors import Executor, open_executor, why_no_children
from overlace.errors import OverlaceError
from overlace.files import mark, replacing
from overlace.formats.graphs.reader import read_vector
from overlace.irregular.choosing import AS_SPMV, ONCE, Body, Option, Passes, rank
from overlace.irregular.compile_errors import check_compiles
from overlace.irregular.emitting import write_program
from overlace.irregular.execution import DeviceArrays, Runner
from overlace.irregular.loop import NestedLoop, is_on_device, on_host
from overlace.irregular.model import Model, default_model, keep_model, read_model, tuned_path
from overlace.irregular.pricing import Price, is_spmv, price_from_code
from overlace.irregular.problem import Problem
from overlace.irregular.result import Component, Factor, Nested, SizeRange, StrategyTime
from overlace.irregular.sizes import Sizes, busy_lane_share
from overlace.irregular.strategies import WITH_CHILDREN, Group, strategies_of
from overlace.irregular.trials import Trial, priced, runners_of, search, timed

_SHOWN_SIZES = (0, 1, *(4**power for power in range(1, 16)))


@dataclass(frozen=True, slots=True)
class Target:
    """Where a loop runs, and in which language its kernels are generated."""

    executor: Executor | None  # None: there is no device, so nothing runs.
    dialect: str
    strategies: list[str]
    notes: list[str]


def open_target(
    backend: str | None, loop: NestedLoop, strategy: str | None, *, needs_device: bool
) -> Target:
    if not backend and (strategy in WITH_CHILDREN or any(map(is_on_device, loop.bound.values()))):
        backend = "cuda"
    executor, notes = None, []
    try:
        executor = open_executor(backend)
    except UnavailableError as error:
        if needs_device:
            raise
        notes.append(f"Nothing ran. {' '.join(str(error).split())}")
    dialect = executor.name if executor else backend or "cuda"
    if strategy in WITH_CHILDREN and dialect != "cuda":
        raise OverlaceError(f"{strategy} launches from the device, which needs --backend cuda.")
    if no_children := why_no_children(executor):
        if strategy in WITH_CHILDREN:
            raise OverlaceError(no_children)
        notes.append(f"Strategies with child launches were left out. {no_children}")
    strategies = strategies_of(dialect, can_link_children=not no_children)
    return Target(executor, dialect, strategies, notes)


def solve(
    problem: Problem,
    target: Target,
    strategy: str | None,
    *,
    tune: bool,
    output: str | os.PathLike[str] | None,
    emit: str | os.PathLike[str] | None,
) -> Nested:
    """Without a `strategy`, the fastest is chosen. With "all", every one is timed for that."""
    loop, executor, passes = problem.loop, target.executor, problem.passes
    model, speed, notes = _find_model(executor, tune)
    price = Price(AS_SPMV) if executor else _price_without_device(problem, target.dialect)
    began_ns = time.perf_counter_ns()
    sizes = Sizes.of(loop.host_offsets)

    def ranking(strategies: Sequence[str], passes: Passes, body: Body) -> list[Option]:
        body = AS_SPMV if is_spmv(loop) else body  # A slow run of that is the device's doing.
        is_cpu = bool(executor and executor.is_cpu)
        return rank(model, sizes, strategies, passes, body, speed=speed, is_cpu=is_cpu)

    options = ranking(target.strategies, passes, price.body)
    chosen = next((option for option in options if option.strategy == strategy), options[0])
    choice_ns = time.perf_counter_ns() - began_ns

    measured_ns: dict[str, int] = {}
    predicted_ns: dict[str, int] = {} if price.obstacle else _predictions_ns(options)
    run, values, runner, setup_ns, files = None, None, None, None, []
    if executor:
        began_ns = time.perf_counter_ns()
        on_device = DeviceArrays(loop, executor)
        runners = runners_of(on_device, options if strategy == "all" else [chosen])
        setup_ns = time.perf_counter_ns() - began_ns
        trials = timed(runners)
        if strategy is None:
            trials = search(
                ranking,
                target.strategies,
                passes,
                trials[0],
                lambda option: timed(runners_of(on_device, [option]))[0],
            )
        _, options = priced(ranking, target.strategies, passes, trials[0])
        chosen, runner = trials[0].option, trials[0].runner
        # The run sets the others' scale, and so would match itself. It keeps the time that was
        # predicted before it, unless that knew nothing of the body.
        is_modelled = is_spmv(loop) or passes is not ONCE
        options, measured_ns = _with_trials(options, trials)
        others = [option for option in options if option.launches != chosen.launches]
        predicted_ns = (predicted_ns if is_modelled else {}) | _predictions_ns(others)
        run = partial(_run, problem, on_device, runner)
        values, priced_by = run(), "run"
    else:
        priced_by = "model" if price.body is AS_SPMV else "code"
        notes += _notes_on_price(problem, price, model, chosen)
    has_times = not price.obstacle
    strategies = [
        StrategyTime(
            strategy=option.strategy,
            predicted_ns=predicted_ns.get(option.strategy),
            measured_ns=measured_ns.get(option.strategy),
            groups=_groups(sizes, option.groups),
        )
        for option in options
    ]
    if output is not None:
        _write_values(on_host(values), Path(output))
        files.append(os.fspath(output))
    if emit is not None:
        written = write_program(loop, chosen.strategy, chosen.groups, target.dialect, Path(emit))
        files += [str(Path(emit, file)) for file in written]
    return Nested(
        algorithm=loop.name,
        source=problem.source,
        backend=target.dialect,
        device=executor.device if executor else None,
        model=model.origin,
        strategy=chosen.strategy,
        priced_by=priced_by if has_times else None,
        body_cost=float(f"{price.body.crowded:.2g}") if has_times and not executor else None,
        predicted_ns=predicted_ns.get(chosen.strategy),
        measured_ns=measured_ns.get(chosen.strategy),
        predicted_passes=problem.passes.count,
        passes=runner.passes if runner else None,
        choice_ns=choice_ns if executor else None,
        setup_ns=setup_ns,
        sizes=sizes.summary,
        distribution=_size_ranges(sizes, _SHOWN_SIZES),
        busy_lane_share=round(busy_lane_share(loop.host_offsets), 4),
        groups=_groups(sizes, chosen.groups),
        strategies=strategies,
        factors=_factors(model, sizes),
        subtask_factors=_by_importance([(n, None, i) for n, i in model.subtask_importance.items()]),
        components=_components(model),
        files=files,
        notes=[*target.notes, *problem.notes, *notes],
        _values=values,
        _run=run,
        _written=on_device.outputs if executor else dict,
    )


def _predictions_ns(options: Sequence[Option]) -> dict[str, int]:
    return {option.strategy: round(option.predicted_ns) for option in options}


def _price_without_device(problem: Problem, dialect: str) -> Price:
    loop = problem.loop
    check_compiles(loop, dialect)
    if is_spmv(loop):
        return Price(AS_SPMV)
    price = price_from_code(loop)
    if loop.repeats and problem.passes is ONCE and not price.obstacle:
        return replace(price, obstacle="the number of passes depends on the data.")
    return price


def _notes_on_price(problem: Problem, price: Price, model: Model, chosen: Option) -> list[str]:
    if price.obstacle:
        return [f"No time is given, and the order is an estimate: {price.obstacle}"]
    notes = []
    if price.body is not AS_SPMV:
        skips = problem.loop.when and problem.passes is ONCE
        notes.append(
            "Assumed: each branch takes its longer side, and loads cost what spmv's do"
            + (", and no subtask is skipped." if skips else ".")
        )
    if chosen.strategy not in model.corrections:
        notes.append(
            f"The model has no measurement of {chosen.strategy}: its time is derived from the others'."
        )
    return notes


def _with_trials(
    options: Sequence[Option], trials: Sequence[Trial]
) -> tuple[list[Option], dict[str, int]]:
    """Best first, by the measured time where there is one, and with the groups that ran."""
    ran = {trial.option.strategy: trial.option.groups for trial in reversed(trials)}
    chosen = trials[0].option.strategy
    options = [replace(o, groups=ran.get(o.strategy, o.groups)) for o in options]
    by_launches = {trial.option.launches: trial.measured_ns for trial in trials}
    measured_ns = {
        o.strategy: by_launches[o.launches] for o in options if o.launches in by_launches
    }
    options.sort(key=lambda o: (measured_ns.get(o.strategy, o.predicted_ns), o.strategy != chosen))
    return options, measured_ns


def _find_model(executor: Executor | None, tune: bool) -> tuple[Model, float, list[str]]:
    """The tuned or default model, the ratio of the device's compute units to its, and notes."""
    if executor is None:
        return default_model(False), 1.0, []
    units = int(executor.properties().figures["sm_count"])
    path = tuned_path(executor.name, executor.device, units)
    notes = []
    if executor.is_cpu:
        notes.append("The device is a CPU, so these are CPU times, and say nothing of a GPU.")
    if tune:
        from overlace.irregular.tuning import tune as measure

        model = measure(executor)
        return model, 1.0, [*notes, keep_model(model, path)]
    if os.access(path, os.R_OK):
        return read_model(path), 1.0, notes
    model = default_model(executor.is_cpu)
    notes.append("The model is the default one. --tune fits one to this device.")
    return model, units / model.compute_units, notes


def _run(problem: Problem, on_device: DeviceArrays, runner: Runner, **inputs: Any) -> Any:
    if isinstance(inputs.get("vector"), str | os.PathLike):
        inputs["vector"] = read_vector(Path(inputs["vector"]))
    on_device.replace(problem.arrays_for(inputs))
    runner.run()
    return problem.decode(on_device.output(problem.loop.written[0]))


def _write_values(values: Any, path: Path) -> None:
    """The shortest text that reads back as the same number, and whole numbers without a point."""
    with replacing(path) as temporary, temporary.open("w") as file:
        for part in np.array_split(values, len(values) // 65536 + 1):
            numbers = (part.astype(np.int8) if part.dtype.kind == "b" else part).tolist()
            rows = numbers if part.ndim == 1 else (" ".join(map(str, row)) for row in numbers)
            lines = "".join(f"{row}\n" for row in rows).replace(".0 ", " ")
            file.write(lines.replace(".0\n", "\n").replace("(", "").replace(")", ""))
    mark(path)


def _size_ranges(
    sizes: Sizes, least_sizes: Sequence[int], lanes: Sequence[int] | None = None
) -> list[SizeRange]:
    member = np.searchsorted(least_sizes, sizes.size, side="right") - 1
    return [
        SizeRange(
            least_size=int(sizes.size[rows][0]),
            most_size=int(sizes.size[rows][-1]),
            subtasks=int(sizes.count[rows].sum()),
            items=int(sizes.size[rows] @ sizes.count[rows]),
            lanes=lanes[index] if lanes else None,
        )
        for index in range(len(least_sizes))
        if (rows := (member == index) & (sizes.count > 0)).any()
    ]


def _groups(sizes: Sizes, groups: Sequence[Group]) -> list[SizeRange]:
    return _size_ranges(sizes, [g.least_size for g in groups], [g.lanes for g in groups])


def _by_importance(rows: Sequence[tuple[str, float | None, float]]) -> list[Factor]:
    ranked = sorted(rows, key=lambda row: -row[2])
    return [Factor(name=name, value=value, importance=share) for name, value, share in ranked]


def _factors(model: Model, sizes: Sizes) -> list[Factor]:
    names = model.components.factors if model.components else []
    return _by_importance(
        list(zip(names, sizes.summary.factors.tolist(), model.importance, strict=False))
    )


def _components(model: Model) -> list[Component]:
    if not (fitted := model.components):
        return []
    return [
        Component(
            variance_share=share, factors=[fitted.factors[k] for k in np.argsort(-np.abs(axis))[:2]]
        )
        for share, axis in zip(fitted.variance_shares, fitted.axes, strict=True)
    ]
