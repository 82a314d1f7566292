"""Times the choice of a strategy, and sets that choice against every strategy on this device."""

import time
from statistics import geometric_mean

import overlace
from benchmarks.published import DATA
from overlace.formats.graphs.reader import read_graph
from overlace.irregular.algorithms import problem_of
from overlace.irregular.choosing import rank
from overlace.irregular.model import default_model
from overlace.irregular.sizes import Sizes
from overlace.irregular.strategies import STRATEGIES
from overlace.irregular.synthetic import matrix_with, random_sizes


def time_of_choice() -> None:
    sizes = random_sizes(10_000_000, 8, 1.3, seed=100)
    matrix = matrix_with(sizes, len(sizes))
    for algorithm in ("spmv", "bfs", "sssp"):
        began_s = time.perf_counter()
        problem = problem_of(algorithm, matrix, None, None)
        rank(default_model(False), Sizes.of(problem.loop.host_offsets), STRATEGIES, problem.passes)
        print(
            f"Choosing for {algorithm} on {matrix.nnz:,} edges: {time.perf_counter() - began_s:.2f} s"
        )


def quality_of_choice() -> None:
    """No model was fitted to any of these graphs."""
    graphs = {
        path.name: read_graph(path).matrix for path in sorted(DATA.glob("truth/matrices/*.gz"))
    }
    for name, mean, tail in (
        ("power law", 8, 1.1),
        ("few long rows", 100_000, 1.5),
        ("even", 32, None),
    ):
        sizes = random_sizes(2_000_000, mean, tail, seed=101)
        graphs[f"generated, {name}"] = matrix_with(sizes, max(len(sizes), 4096))
    over_best: dict[str, list[float]] = {}
    for name, matrix in graphs.items():
        result = overlace.nested("spmv", matrix, strategy="all", backend="opencl")
        times_ns = {row.strategy: row.measured_ns for row in result.strategies}
        chosen = overlace.nested("spmv", matrix, backend="opencl").strategy
        for strategy, time_ns in (times_ns | {"the choice": times_ns[chosen]}).items():
            over_best.setdefault(strategy, []).append(time_ns / min(times_ns.values()))
        print(f"{name:26}{chosen:12}{over_best['the choice'][-1]:.2f} of the best")
    print(f"{result.device}. {' '.join(result.notes)}")
    for strategy, ratios in over_best.items():
        print(f"{strategy:12}{geometric_mean(ratios):6.2f} as a mean, {max(ratios):6.2f} at worst")


if __name__ == "__main__":
    time_of_choice()
    quality_of_choice()
