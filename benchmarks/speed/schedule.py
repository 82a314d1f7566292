"""How good and how quick `schedule` is on seeded workloads. Every time and energy is simulated."""

import argparse
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np

import overlace
from overlace.hardware.catalog import find_device
from overlace.scheduling.orders import random_orders, with_streams
from overlace.scheduling.problem import USUAL_STREAMS, Problem
from overlace.scheduling.scoring import figures_of
from overlace.workloads.file import read_workload

_DEVICES = ("a100", "h100", "v100", "t4", "rtx3090")
_RANDOM_ORDERS = 10


def seeded_workload(seed: int, count: int, has_dependencies: bool = False) -> dict[str, Any]:
    """Kernels of mixed shapes, each of which leans on arithmetic or on memory to some degree."""
    random = np.random.default_rng(seed)
    name = _DEVICES[seed % len(_DEVICES)]
    device = find_device(name)
    ops = []
    for k in range(count):
        blocks_per_sm = np.exp(random.uniform(np.log(0.25), np.log(16)))
        time_s = np.exp(random.uniform(np.log(50e-6), np.log(2e-3)))
        use, lean = min(blocks_per_sm, 1) * random.uniform(0.3, 0.9), random.uniform(-1, 1)
        earlier = random.integers(max(k - 20, 0), k, random.integers(3)) if k else []
        ops.append(
            {
                "name": f"k{k}",
                "after": [f"k{other}" for other in sorted(set(earlier))] * has_dependencies,
                "grid": round(blocks_per_sm * device.sm_count),
                "block": random.choice([64, 128, 256, 512]),
                "registers": random.choice([24, 32, 48, 64, 96]),
                "shared_bytes": random.choice([0, 0, 4096, 16384, 32768, 49152]),
                "duration_us": round(time_s * 1e6, 1),
                "counters": {
                    "flop_count_sp": use * min(1 + lean, 1) * time_s * device.peak_flops["fp32"],
                    "dram_read_bytes": use * min(1 - lean, 1) * time_s * device.memory_bytes_per_s,
                },
            }
        )
    return {"device": name, "op": ops}


def _random_order(workload: dict[str, Any], seed: int) -> tuple[float, float]:
    """The mean time and energy."""
    problem = Problem(read_workload(workload), min(len(workload["op"]), USUAL_STREAMS))
    drawn = random_orders(problem, _RANDOM_ORDERS, np.random.default_rng(seed))
    plans = (problem.plan(with_streams(problem, order[None])) for order in drawn)
    return tuple(np.mean([(f.predicted_ns, f.energy_j) for f in map(figures_of, plans)], axis=0))


def _savings(result: overlace.Schedule, workload: dict[str, Any], seed: int) -> np.ndarray:
    others = [
        (result.serial_ns, result.serial_energy_j),
        (result.given_ns, result.given_energy_j),
        _random_order(workload, seed),
    ]
    return 1 - np.array([result.predicted_ns, result.energy_j]) / others


def _print_savings(savings: np.ndarray) -> None:
    for name, (time_saved, energy_saved) in zip(
        ("serial", "first-come", "random order"), savings, strict=True
    ):
        print(f"  against {name:13} time {-time_saved:+.1%}, energy {-energy_saved:+.1%}")


def _one_small(seed: int) -> tuple[float, float, list[list[float]]]:
    workload = seeded_workload(seed, 6 + seed % 3, has_dependencies=seed % 4 == 3)
    found, best, greedy = (
        overlace.schedule(workload, method=method)
        for method in ("search", "exhaustive", "symbiotic")
    )
    excess = found.predicted_ns / best.predicted_ns - 1
    row = excess, greedy.percentile, _savings(found, workload, seed).tolist()
    print(seed, row, file=sys.stderr)
    return row


def _small(first_seed: int, count: int, jobs: int) -> None:
    seeds = range(first_seed, first_seed + count)
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        excess, percentiles, savings = zip(*pool.map(_one_small, seeds), strict=True)
    print(f"{count} workloads of 6 to 8 kernels")
    print(
        f"  search within 1% of exhaustive: {(np.array(excess) <= 0.01).sum()}; "
        f"worst {max(excess):+.2%}, mean {np.mean(excess):+.2%}"
    )
    print(
        f"  symbiotic's percentile: median {np.median(percentiles):.0f}, mean "
        f"{np.mean(percentiles):.0f}, above 90 in {(np.array(percentiles) > 90).sum()}"
    )
    _print_savings(np.mean(savings, axis=0))


def _large(count: int) -> None:
    workload = seeded_workload(0, count, has_dependencies=True)
    began_s = time.perf_counter()
    result = overlace.schedule(workload)
    print(
        f"{count:,} kernels with dependencies: {time.perf_counter() - began_s:.1f} s for "
        f"{result.simulations:,} simulations; {result.predicted_ns / result.lower_bound_ns - 1:.0%} "
        f"above the lower bound ({result.bound_by})"
    )
    _print_savings(_savings(result, workload, 0))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=int, default=200, help="How many small workloads.")
    parser.add_argument(
        "--first-seed", type=int, default=0, help="Theirs. symbiotic was fitted on 1000 to 1799."
    )
    parser.add_argument("--large", type=int, nargs="*", default=[100, 1000], help="Their sizes.")
    parser.add_argument("--jobs", type=int, default=2, help="Processes for the small ones.")
    arguments = parser.parse_args()
    overlace.schedule(seeded_workload(0, 2))  # Loads the simulator.
    for size in arguments.large:
        _large(size)
    if arguments.small:
        _small(arguments.first_seed, arguments.small, arguments.jobs)
