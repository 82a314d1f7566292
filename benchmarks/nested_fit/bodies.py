"""Scores the pricing of a loop's body on this machine's OpenCL device, beside a body-blind model.

The body is priced from one strategy's run, so only the other strategies' times are scored. No model
was fitted to these bodies or graphs. Times are minima, as the machine may be busy.
"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

from benchmarks.published import DATA
from overlace import NestedLoop
from overlace.backends.executors import Executor, open_executor
from overlace.formats.graphs.reader import read_graph
from overlace.irregular.choosing import ONCE, Option, rank
from overlace.irregular.execution import DeviceArrays
from overlace.irregular.model import default_model
from overlace.irregular.sizes import Sizes
from overlace.irregular.strategies import FLAT
from overlace.irregular.trials import Trial, priced, runners_of, search

BODIES = {
    "one": "return 1;",
    "gather": "return x[columns[item]];",
    "softplus": "return log(1 + exp(x[columns[item]] - x[task]));",
    "polynomial": """
        double y = 0, at = x[columns[item]];
        for (int k = 0; k < 200; k++) y = y * at + k;
        return y;""",
    "search": """
        int low = offsets[columns[item]], high = offsets[columns[item] + 1];
        while (low < high) {
            int middle = (low + high) / 2;
            if (columns[middle] < task) low = middle + 1; else high = middle;
        }
        return low;""",
    "triangles": """
        int a = offsets[task], b = offsets[columns[item]], found = 0;
        while (a < offsets[task + 1] && b < offsets[columns[item] + 1]) {
            int left = columns[a], right = columns[b];
            found += left == right; a += left <= right; b += right <= left;
        }
        return found;""",
}
GRAPHS = ("as20graph.txt.gz", "polblogs.mtx.gz", "PGPgiantcompo.mtx.gz", "astro-ph.mtx.gz")
MODELS = ("blind", "blind, scaled to the run", "priced")
_RUNS = 6


def loop_on(path: Path, body: str) -> NestedLoop:
    matrix = read_graph(path).matrix.sorted_indices()
    x = np.random.default_rng(0).random(matrix.shape[1])
    arrays = {"columns": matrix.indices.astype(np.int32), "x": x}
    return NestedLoop(offsets=matrix.indptr, body=body, arrays=arrays)


def scores_of(loop: NestedLoop, executor: Executor) -> list[tuple[list[float], float]]:
    """For each of MODELS: the factors by which it is off, and its choice's time over the best."""
    model = default_model(executor.is_cpu)
    speed = executor.properties().figures["sm_count"] / model.compute_units
    ranking = partial(rank, model, Sizes.of(loop.host_offsets), speed=speed, is_cpu=executor.is_cpu)
    blind = ranking(FLAT)
    on_device = DeviceArrays(loop, executor)
    runners = runners_of(on_device, blind)
    distinct = list(dict.fromkeys(runners.values()))
    rounds_ns = [[runner.run() for runner in distinct] for _ in range(_RUNS)]
    least_ns = dict(zip(distinct, np.min(rounds_ns, axis=0).tolist(), strict=True))
    times_ns = {option.strategy: least_ns[runner] for option, runner in runners.items()}
    first = Trial(blind[0], runners[blind[0]], times_ns[blind[0].strategy])
    scale = first.measured_ns / blind[0].predicted_ns
    scaled = [replace(option, predicted_ns=option.predicted_ns * scale) for option in blind]
    scored = {option.strategy for option in blind if runners[option] is not first.runner}

    def try_out(option: Option) -> Trial:
        runner = runners_of(on_device, [option])[option]
        return Trial(option, runner, min(runner.run() for _ in range(_RUNS)))

    found = search(ranking, list(FLAT), ONCE, first, try_out)[0]
    models = (blind, first), (scaled, first), (priced(ranking, list(FLAT), ONCE, first)[1], found)
    scores = []
    for options, chosen in models:
        ratios = [o.predicted_ns / times_ns[o.strategy] for o in options if o.strategy in scored]
        over_best = times_ns[chosen.option.strategy] / min(times_ns.values())
        scores.append(([max(ratio, 1 / ratio) for ratio in ratios], over_best))
    return scores


def main(paths: list[Path]) -> None:
    executor = open_executor("opencl")
    rows = {
        name: [scores_of(loop_on(path, body), executor) for path in paths]
        for name, body in BODIES.items()
    }
    rows["all"] = [case for cases in rows.values() for case in cases]
    print(f"{executor.device}. Factor of error (median, worst), and the choice over the best:")
    print(" " * 12 + "".join(f"{name:>27}" for name in MODELS))
    for name, cases in rows.items():
        print(f"{name:12}", end="")
        for scores in zip(*cases, strict=True):
            errors = [error for factors, _ in scores for error in factors]
            choice = geometric_mean(over_best for _, over_best in scores)
            print(f"{median(errors):13.2f}{max(errors):8.1f}{choice:6.2f}", end="")
        print()


if __name__ == "__main__":
    main([*map(Path, sys.argv[1:])] or [DATA / "truth/matrices" / name for name in GRAPHS])
