"""Predicts each strategy's time for a loop's sizes, and groups subtasks by their best shape."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from overlace.irregular.forest import predict_forest
from overlace.irregular.model import TABLE_SIZES, Model, lookup
from overlace.irregular.sizes import Floats, Sizes, least_size_of
from overlace.irregular.strategies import (
    BLOCK,
    LANES,
    MAX_PENDING_LAUNCHES,
    MERGE_STEPS,
    SCOPES,
    UNIFORM_LANES,
    WARP,
    Group,
)

_OCTAVES_IN_PARENT = 8  # A subtask of 128 items or more never stays in the parent.
_SAME_KERNELS = dict.fromkeys(UNIFORM_LANES, "bins") | {"grouped": "aggregate_grid"}


@dataclass(frozen=True, slots=True)
class Passes:
    """How many passes a loop makes, and how often it visits each item in all of them together."""

    count: int = 1
    visits: float = 1.0


@dataclass(frozen=True, slots=True)
class Body:
    """What an item costs, in items of spmv, which is the loop that models are measured with."""

    crowded: float = 1.0  # On a full device.
    alone: float = 1.0  # For a thread that does one after another.


ONCE, AS_SPMV = Passes(), Body()


@dataclass(frozen=True, slots=True)
class Option:
    strategy: str
    groups: tuple[Group, ...]  # Empty for strategies that divide the items, not the subtasks.
    predicted_ns: float

    @property
    def launches(self) -> tuple[str, tuple[Group, ...]]:
        """Equal for strategies that make the same launches, such as `thread` and a single bin."""
        return _SAME_KERNELS.get(self.strategy, self.strategy), self.groups


def rank(
    model: Model,
    sizes: Sizes,
    strategies: Iterable[str],
    passes: Passes = ONCE,
    body: Body = AS_SPMV,
    *,
    speed: float = 1.0,
    is_cpu: bool = False,
) -> list[Option]:
    """Fastest first. `speed` is the device's compute units over the model's."""
    costs = Costs(model, sizes, passes, speed)
    with_body = Costs(model, sizes, passes, speed, body, is_cpu)
    log_corrections = {}
    if model.components:
        features = model.components.features(sizes.summary.factors)[0]
        log_corrections = {
            name: predict_forest(trees, features) for name, trees in model.corrections.items()
        }
    fixed_ns = model.shapes["1"].fixed_ns * passes.count
    options, known_ns = [], dict[object, float]()
    for option in map(costs.option, strategies):
        if option.strategy in log_corrections or not log_corrections:
            time_ns = option.predicted_ns * math.exp(log_corrections.get(option.strategy, 0.0))
        else:
            # An unmeasured strategy gets `thread`'s correction, and `merge_path`'s as far as its
            # reads coalesce.
            share, thread_log = _coalesced_share(sizes, option.groups), log_corrections["thread"]
            # Exactly 0 without coalescing, which keeps ties with `thread`.
            beyond = math.expm1(share * (log_corrections["merge_path"] - thread_log))
            time_ns = option.predicted_ns + (option.predicted_ns - fixed_ns) * beyond
            time_ns *= math.exp(thread_log)
        if body != AS_SPMV:  # The corrections are spmv's, so further work gets none.
            as_spmv_ns, option = option.predicted_ns, with_body.option(option.strategy)
            time_ns *= min(option.predicted_ns / as_spmv_ns, 1)
            time_ns += max(option.predicted_ns - as_spmv_ns, 0)
        time_ns = known_ns.setdefault(option.launches, time_ns)
        options.append(replace(option, predicted_ns=time_ns))
    return sorted(options, key=lambda option: option.predicted_ns)


def _coalesced_share(sizes: Sizes, groups: tuple[Group, ...]) -> float:
    """A mean over the work: 0 for a thread per subtask, and 1 for a warp or more per subtask."""
    if not groups:
        return 1.0
    member = np.searchsorted([group.least_size for group in groups], sizes.size, side="right") - 1
    together = np.log2([min(group.lanes, WARP) for group in groups]) / math.log2(WARP)
    steps = (sizes.size + 1) * sizes.count
    return float(together[member] @ steps / max(steps.sum(), 1))


def _per_item(table: list[float]) -> float:
    return float(table[-1] / TABLE_SIZES[-1])


class Costs:
    """Times from the model's tables alone. Groups begin and end at powers of two (octaves)."""

    def __init__(
        self,
        model: Model,
        sizes: Sizes,
        passes: Passes = ONCE,
        speed: float = 1.0,
        body: Body = AS_SPMV,
        is_cpu: bool = False,
    ) -> None:
        self._body, self._is_cpu = body, is_cpu
        self._model, self._sizes, self._passes, self._speed = model, sizes, passes, speed
        self._counts = sizes.by_octave(1.0)
        self._octaves = len(self._counts)
        largest = np.zeros(self._octaves)
        largest[sizes.octave] = sizes.size
        self._largest = np.maximum.accumulate(largest)
        self._active = min(passes.visits / passes.count, 1)  # A subtask's chance in one pass.
        self._all_skipped = ((1 - self._active) ** self._counts).tolist()
        self._crowded: dict[str, Floats] = {}
        self._alone: dict[str, list[float]] = {}

    def option(self, strategy: str) -> Option:
        model, all_octaves = self._model, (0, self._octaves)
        groups: tuple[Group, ...]
        if strategy in UNIFORM_LANES or strategy in model.shapes:
            lanes = UNIFORM_LANES.get(strategy)
            shape = str(lanes or strategy)
            time_ns = model.shapes[shape].fixed_ns + math.hypot(*self._work_ns(shape, *all_octaves))
            groups = (Group(0, lanes),) if lanes else ()
        elif strategy == "bins":
            time_ns, groups = self._bins()
        else:
            time_ns, groups = min(self._with_children(strategy), key=lambda pair: pair[0])
        return Option(strategy, groups, time_ns * self._passes.count)

    def _work_ns(self, shape: str, first: int, end: int) -> tuple[float, float]:
        """For a mean pass over these octaves: the time on a full device, and the longest subtask's."""
        tables, sizes, active = self._model.shapes[shape], self._sizes, self._active
        if shape not in self._crowded:
            each_ns = active * lookup(tables.crowded_ns, sizes.size)
            each_ns += (1 - active) * lookup(tables.skipped_ns, sizes.size)
            each_ns *= min(self._body.crowded, 1)
            each_ns += active * self._further_crowded_ns(shape)
            self._crowded[shape] = np.r_[0, np.cumsum(sizes.by_octave(each_ns))] / self._speed
            longest, summary = self._largest, sizes.summary
            if shape == "batch":
                longest = np.minimum(longest + (BLOCK - 1) * summary.mean, summary.items)
            chain_ns = lookup(tables.alone_ns, longest) * min(self._body.alone, 1)
            self._alone[shape] = (chain_ns + self._further_alone_ns(shape, longest)).tolist()
        # Each pass waits for the longest subtask that is active in it, however few those are.
        alone_ns = 0.0
        for octave in range(first, end):
            skipped = self._all_skipped[octave]
            alone_ns = skipped * alone_ns + (1 - skipped) * self._alone[shape][octave]
        return self._crowded[shape][end] - self._crowded[shape][first], alone_ns

    def _further_crowded_ns(self, shape: str) -> Floats:
        """What a heavier body adds to each size. On a GPU, a warp's idle lanes pay it too."""
        size, count = self._sizes.size, self._sizes.count
        slots = size
        if shape.isdecimal() and not self._is_cpu:
            lanes = min(int(shape), WARP)
            # A warp waits for its longest subtask: each pays when it is longer than the others.
            no_larger = np.cumsum(count) / max(count.sum(), 1)
            teams = WARP // lanes
            is_longest = np.diff(no_larger**teams, prepend=0) * count.sum() / np.maximum(count, 1)
            slots = np.ceil(size / lanes) * lanes * np.maximum(is_longest, 1)
        return max(self._body.crowded - 1, 0) * self._item_ns * slots

    def _further_alone_ns(self, shape: str, longest: Floats) -> Floats:
        """What a heavier body adds to the longest chain. On a CPU, one core runs a whole block."""
        lanes = int(shape) if shape.isdecimal() else BLOCK
        if shape == "merge_path":
            longest = np.full_like(longest, min(BLOCK * MERGE_STEPS, self._sizes.summary.items))
        if self._is_cpu:
            summary = self._sizes.summary
            others = max(BLOCK // lanes - 1, 0) * summary.mean
            steps = np.minimum(longest + others, summary.items) / max(lanes // BLOCK, 1)
            step_ns = self._item_ns * self._model.compute_units
        else:
            steps, step_ns = np.ceil(longest / lanes), _per_item(self._model.shapes["1"].alone_ns)
        return max(self._body.alone - 1, 0) * step_ns * steps

    @cached_property
    def _item_ns(self) -> float:
        return min(_per_item(shape.crowded_ns) for shape in self._model.shapes.values())

    def _bins(self) -> tuple[float, tuple[Group, ...]]:
        """The best split into ranges of size with ever more lanes, by dynamic programming."""
        further_ns = self._model.further_launch_ns
        best: dict[int, tuple[float, tuple[Group, ...]]] = {0: (0.0, ())}
        ends = [octave + 1 for octave in range(self._octaves) if self._counts[octave]] or [1]
        for lanes in LANES:
            for first, (before_ns, groups) in list(best.items()):
                for end in (end for end in ends if end > first):
                    time_ns = before_ns + math.hypot(*self._work_ns(str(lanes), first, end))
                    time_ns += further_ns * (bool(groups) + (lanes > BLOCK))
                    if end not in best or time_ns < best[end][0]:
                        best[end] = time_ns, (*groups, Group(least_size_of(first), lanes))
        time_ns, groups = best[ends[-1]]
        return self._model.shapes["1"].fixed_ns + time_ns, groups

    def _with_children(self, strategy: str) -> Iterator[tuple[float, tuple[Group, ...]]]:
        """Try each octave from which subtasks go to children, with each shape for the children."""
        model = self._model
        for threshold in range(1, min(self._octaves, _OCTAVES_IN_PARENT) + 1):
            # The parent's threads look at every subtask.
            crowded_ns, alone_ns = self._work_ns("1", 0, threshold)
            crowded_ns += self._counts[threshold:].sum() * model.shapes["1"].skipped_ns[0]
            parent_ns = model.shapes["1"].fixed_ns + math.hypot(crowded_ns, alone_ns)
            if threshold == self._octaves:
                yield parent_ns, (Group(0, 1),)
                continue
            for starts, lanes in self._splits(strategy, threshold):
                bounds = zip(lanes, starts, (*starts[1:], self._octaves), strict=True)
                parts = [
                    self._work_ns(str(group_lanes), first, end)
                    for group_lanes, first, end in bounds
                ]
                # Children run side by side, so only the longest of their tails counts.
                time_ns = math.hypot(sum(part[0] for part in parts), max(part[1] for part in parts))
                groups = (
                    Group(least_size_of(s), group_lanes)
                    for s, group_lanes in zip(starts, lanes, strict=True)
                )
                yield (
                    parent_ns + time_ns + self._launches_ns(strategy, threshold, lanes),
                    (Group(0, 1), *groups),
                )

    def _splits(
        self, strategy: str, threshold: int
    ) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
        """Where groups of children could begin, and their lanes."""
        if strategy != "grouped":
            least = 32 if strategy == "child" else 2
            yield from (((threshold,), (lanes,)) for lanes in LANES if least <= lanes <= BLOCK)
            return
        octaves = [octave for octave in range(threshold, self._octaves) if self._counts[octave]]
        costs_ns = {
            lanes: [math.hypot(*self._work_ns(str(lanes), o, o + 1)) for o in octaves]
            for lanes in LANES[1:]
        }
        for allowed in (c for n in range(1, len(LANES)) for c in combinations(LANES[1:], n)):
            choice = np.maximum.accumulate(
                np.argmin([costs_ns[lanes] for lanes in allowed], axis=0)
            )
            used, first = np.unique(choice, return_index=True)
            if len(used) == len(allowed):
                yield (threshold, *(octaves[k] for k in first[1:])), allowed

    def _launches_ns(self, strategy: str, threshold: int, lanes: tuple[int, ...]) -> float:
        model = self._model
        if strategy not in SCOPES:
            stages = 2 + (lanes[-1] > BLOCK)
            return stages * model.child_latency_ns + len(lanes) * model.child_launch_ns
        subtasks, scope = self._counts.sum(), SCOPES[strategy]
        share = self._counts[threshold:].sum() / subtasks * self._active
        launches = max(subtasks / scope, 1) * (1 - (1 - share) ** min(scope, subtasks))
        slices = math.ceil(launches / MAX_PENDING_LAUNCHES)
        waits_ns = slices * model.child_latency_ns + (slices - 1) * model.further_launch_ns
        return waits_ns + launches * model.child_launch_ns
