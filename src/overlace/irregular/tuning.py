"""Times subtasks of many sizes in each launch shape on this device, and fits a model to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from overlace import progress
from overlace.backends.base import UnavailableError
from overlace.backends.executors import Executor, why_no_children
from overlace.errors import missing_extra
from overlace.irregular.algorithms import problem_of
from overlace.irregular.choosing import Costs
from overlace.irregular.execution import DeviceArrays, Runner, median_times_ns
from overlace.irregular.forest import Components, fit_forest, predict_forest
from overlace.irregular.model import SHAPES, TABLE_SIZES, Model, Shape, default_model, rounded
from overlace.irregular.sizes import FACTORS, Floats, Sizes
from overlace.irregular.strategies import BLOCK, SPLIT, Group, strategies_of
from overlace.irregular.synthetic import matrix_with, random_sizes
from overlace.units import MS

_FACTORS = (
    "size",
    "lanes",
    "subtasks",
    "steps of a lane",
    "busy lanes",
    "skipped",
    "batched",
    "merged",
)
_SIZES = (0, 1, 2, 4, 8, 16, 32, 64, 256, 1024, 4096, 65536)
_COLUMNS = 1 << 16
_CPU_ITEMS, _GPU_ITEMS = 1 << 20, 1 << 24
_INPUTS = 48
_TIMING_NS = 12 * MS
_TASK = "Measuring the device"


@dataclass(frozen=True, slots=True)
class _Case:
    shape: str
    size: int
    count: int
    is_skipped: bool = False

    @property
    def factors(self) -> list[float]:
        lanes = int(self.shape) if self.shape.isdecimal() else BLOCK
        steps = -(-self.size // lanes)
        kinds = self.is_skipped, self.shape == "batch", self.shape == "merge_path"
        return [self.size, lanes, self.count, steps, self.size / max(steps * lanes, 1), *kinds]


def tune(executor: Executor, effort: float = 1.0) -> Model:
    """`effort` scales how much is measured."""
    if not find_spec("sklearn"):  # Said before the measurements, which take a while.
        raise UnavailableError(missing_extra("--tune needs scikit-learn", "tune"))
    items = max(int((_CPU_ITEMS if executor.is_cpu else _GPU_ITEMS) * effort), 4096)
    model = _from_subtasks(executor, items, int(_TIMING_NS * effort))
    random, inputs = np.random.default_rng(0), []
    strategies = strategies_of(executor.name, can_link_children=not why_no_children(executor))
    measured_ns = np.zeros((len(strategies), max(round(_INPUTS * effort), 6)))
    for number in range(measured_ns.shape[1]):
        progress.report(_TASK, 0.5 + 0.5 * number / measured_ns.shape[1])
        total, mean = 4 * items * 512 ** -random.random(), 2 * 100 ** random.random()
        sizes = random_sizes(int(total) + 1, mean, (None, 2.5, 1.5, 1.05)[number % 4], number)
        on_device = _spmv_on_device(executor, sizes, len(sizes))
        inputs.append(Sizes.of(on_device.loop.host_offsets))
        options = map(Costs(model, inputs[-1]).option, strategies)
        runners = [Runner(on_device, option.strategy, option.groups) for option in options]
        measured_ns[:, number] = median_times_ns(runners, int(_TIMING_NS * effort))
    progress.report(_TASK, 1)
    return with_corrections(
        model, inputs, dict(zip(strategies, measured_ns, strict=True)), least_leaf=2
    )


def _spmv_on_device(executor: Executor, sizes: ArrayLike, columns: int) -> DeviceArrays:
    loop = problem_of("spmv", matrix_with(np.asarray(sizes, np.int64), columns), None, None).loop
    return DeviceArrays(replace(loop, when="!skips", arrays={**loop.arrays, "skips": 0}), executor)


def _time_ns(executor: Executor, case: _Case, budget_ns: int) -> int:
    on_device = _spmv_on_device(executor, np.full(case.count, case.size), _COLUMNS)
    on_device.replace({"skips": int(case.is_skipped)})
    is_team = case.shape.isdecimal()
    groups = (Group(0, int(case.shape)),) if is_team else ()
    runner = Runner(on_device, "bins" if is_team else case.shape, groups)
    return median_times_ns([runner], budget_ns)[0]


def _full_device_case(shape: str, size: int, items: int) -> _Case:
    """Enough subtasks to fill the device. Their size is capped, so that there are enough of them."""
    lanes = int(shape) if shape.isdecimal() else 1
    size = min(
        size, _SIZES[-1] if lanes >= BLOCK or shape == "merge_path" else 256 * min(lanes, 16)
    )
    return _Case(shape, size, max(items // max(size, lanes, 2), 2))


def _from_subtasks(executor: Executor, items: int, budget_ns: int) -> Model:
    full_cases = dict.fromkeys(
        _full_device_case(shape, size, items) for shape in SHAPES for size in _SIZES
    )
    cases = [
        *full_cases,
        *(replace(c, is_skipped=True) for c in full_cases if c.size in (0, 16, 256)),
    ]
    cases += [_Case(shape, size, 1) for shape in SHAPES for size in (items // 4, items)]
    fixed_ns = {shape: _time_ns(executor, _Case(shape, 1, 1), budget_ns) for shape in SHAPES}
    logs = []
    for number, case in enumerate(cases):
        progress.report(_TASK, 0.5 * number / len(cases))
        work_ns = _time_ns(executor, case, budget_ns) - fixed_ns[case.shape]
        logs.append(
            np.log(max(work_ns, fixed_ns[case.shape] / 10) / case.count / _work_units(case))
        )

    factors = np.array([case.factors for case in cases])
    components = Components.fit(_FACTORS, factors)
    trees, importance = fit_forest(
        components.features(factors), np.array(logs), trees=60, least_leaf=1
    )

    def table(shape: str, *, is_skipped: bool = False, is_alone: bool = False) -> list[float]:
        """Beyond what was measured, each further item costs what the last did."""
        times_ns = []
        for size in TABLE_SIZES.astype(np.int64).tolist():
            nearest = _Case(shape, items, 1) if is_alone else _full_device_case(shape, size, items)
            nearest = replace(nearest, is_skipped=is_skipped)
            each_ns = np.exp(
                predict_forest(trees, components.features(np.array(nearest.factors))[0])
            )
            times_ns.append(each_ns * _work_units(replace(nearest, size=size)))
        return rounded(np.array(times_ns))

    default = default_model(False)
    shares = components.importance_of_factors(importance).round(3).tolist()
    return Model(
        origin=f"measured on {executor.device}",
        compute_units=int(executor.properties().figures["sm_count"]),
        shapes={
            shape: Shape(
                fixed_ns=fixed_ns[shape],
                crowded_ns=table(shape),
                skipped_ns=table(shape, is_skipped=True),
                alone_ns=table(shape, is_alone=True),
            )
            for shape in SHAPES
        },
        further_launch_ns=max(fixed_ns[str(SPLIT)] - fixed_ns[str(BLOCK)], fixed_ns["1"] / 5)
        if not executor.is_cpu
        else fixed_ns["1"] / 2,
        child_latency_ns=default.child_latency_ns,
        child_launch_ns=default.child_launch_ns,
        subtask_importance=dict(zip(_FACTORS, shares, strict=True)),
    )


def _work_units(case: _Case) -> int:
    """What a subtask's time is taken to grow with, so that the forest need only learn the rate."""
    if not case.shape.isdecimal():
        return case.size + 1
    return (0 if case.is_skipped else case.size) + (int(case.shape) if case.count > 1 else 0) + 1


def with_corrections(
    model: Model, inputs: Sequence[Sizes], measured_ns: Mapping[str, Floats], *, least_leaf: int
) -> Model:
    """Fit forests to the tables' errors on whole inputs. `measured_ns` is NaN where unmeasured."""
    factors = np.array([sizes.summary.factors for sizes in inputs])
    components = Components.fit(FACTORS, factors)
    features, costs = components.features(factors), [Costs(model, sizes) for sizes in inputs]
    corrections, importance = {}, np.zeros(features.shape[1])
    logs = np.log(np.array(list(measured_ns.values())))
    behind_best = dict(zip(measured_ns, logs - np.nanmin(logs, axis=0), strict=True))
    for strategy, times_ns in measured_ns.items():
        known = ~np.isnan(times_ns)
        tabled_ns = np.array([cost.option(strategy).predicted_ns for cost in costs])
        options = {"trees": 24, "least_leaf": least_leaf, "most_leaves": 128}
        misses = np.log(times_ns / tabled_ns)[known]
        corrections[strategy] = fit_forest(features[known], misses, **options)[0]
        importance += fit_forest(features[known], behind_best[strategy][known], **options)[1]
    importance = components.importance_of_factors(importance)
    return msgspec.structs.replace(
        model,
        corrections=corrections,
        components=components,
        importance=np.round(importance / (importance.sum() or 1), 3).tolist(),
    )
