"""Prices a loop's body from the run itself, and tries another strategy where that promises a gain.

No sample is as representative as the run, which is timed anyway and resets what it writes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from scipy.optimize import brentq

from overlace.irregular.choosing import Body, Option, Passes
from overlace.irregular.execution import DeviceArrays, Runner, median_times_ns

Ranking = Callable[[Sequence[str], Passes, Body], list[Option]]

# The work and the launches may be this much slower than the model's, with no fault of the body.
_WORK_ERROR, _LAUNCH_ERROR = 1.0, 3.0
_MOST_COST = 1e9
_MOST_TRIALS = 3


@dataclass(frozen=True, slots=True)
class Trial:
    option: Option
    runner: Runner
    measured_ns: int


def runners_of(on_device: DeviceArrays, options: Sequence[Option]) -> dict[Option, Runner]:
    """Strategies that make the same launches share one."""
    distinct = {option.launches: option for option in reversed(options)}
    runners = {key: Runner(on_device, o.strategy, o.groups) for key, o in distinct.items()}
    return {option: runners[option.launches] for option in options}


def timed(runners: dict[Option, Runner]) -> list[Trial]:
    """Fastest first."""
    distinct = list(dict.fromkeys(runners.values()))
    times_ns = dict(zip(distinct, median_times_ns(distinct), strict=True))
    trials = (Trial(option, runner, times_ns[runner]) for option, runner in runners.items())
    return sorted(trials, key=lambda trial: trial.measured_ns)


def priced(
    ranking: Ranking, strategies: Sequence[str], passes: Passes, trial: Trial
) -> tuple[float, list[Option]]:
    """The body's cost at which the model gives the trial's time, and all strategies at that cost."""
    strategy, count = trial.option.strategy, trial.runner.passes
    if count != passes.count:
        visits = passes.visits * count / passes.count  # As large a share is active in each pass.
        passes = Passes(count, visits)

    def time_ns(cost: float) -> float:
        return ranking([strategy], passes, Body(cost, cost))[0].predicted_ns

    cost, as_spmv_ns, launches_ns = 1.0, time_ns(1), time_ns(0)
    wanted_ns = (
        trial.measured_ns - _WORK_ERROR * (as_spmv_ns - launches_ns) - _LAUNCH_ERROR * launches_ns
    )
    if as_spmv_ns < wanted_ns < time_ns(_MOST_COST):
        cost = math.exp(
            brentq(
                lambda log: math.log(time_ns(math.exp(log)) / wanted_ns),
                0,
                math.log(_MOST_COST),
                xtol=0.02,
            )
        )
    options = ranking(strategies, passes, Body(cost, cost))
    scale = trial.measured_ns / next(o.predicted_ns for o in options if o.strategy == strategy)
    return cost, [replace(o, predicted_ns=o.predicted_ns * scale) for o in options]


def search(
    ranking: Ranking,
    strategies: Sequence[str],
    passes: Passes,
    first: Trial,
    try_out: Callable[[Option], Trial],
) -> list[Trial]:
    """Fastest first. A body that costs about what spmv's does needs no second trial."""
    trials = [first]
    while len(trials) < _MOST_TRIALS:
        cost, options = priced(ranking, strategies, passes, trials[0])
        rivals = (
            option
            for option in options
            if option.predicted_ns < _worth_a_trial(option, trials[0]) * trials[0].measured_ns
            and all(option.launches != trial.option.launches for trial in trials)
        )
        if cost == 1 or not (rival := next(rivals, None)):
            break
        trials = sorted([*trials, try_out(rival)], key=lambda trial: trial.measured_ns)
    return trials


def _worth_a_trial(option: Option, best: Trial) -> float:
    """Of the best time so far.

    The model takes all items to cost alike, so it misses the imbalance of a body whose cost follows
    the subtask. An even split is therefore tried wherever its overhead has ceased to matter. So are
    the groups that suit the body, whose predicted time is the best trial's by construction.
    """
    return 1.1 if option.strategy in ("merge_path", best.option.strategy) else 0.8
