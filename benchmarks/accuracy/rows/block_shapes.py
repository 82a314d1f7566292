"""Advice on block shapes: the error is how much slower the chosen shape is than the best."""

from collections import defaultdict
from functools import cache

import numpy as np

from benchmarks.accuracy.scores import PUBLISHED, Case, Row, Scored
from benchmarks.kernel_fit.measurements import Rows, column, counts_of, read_rows
from benchmarks.published import DATA
from overlace.costs.kernels.block_size import advise_block_size
from overlace.costs.kernels.completion import with_typical_counts
from overlace.costs.kernels.counts import Launches
from overlace.hardware.catalog import find_device
from overlace.hardware.occupancy import occupancy

PLACE = 6

_UNKNOWN_GRID_THREADS = 2**22


def rows() -> list[Row]:
    return [
        Row(
            prediction="Advised block shape, over the best",
            data="truth/blocksize",
            gpus="RTX 2080 Ti, 3090 and A4000, A100",
            origin=PUBLISHED,
            naive="highest occupancy",
            score=score,
            is_quick=False,
        )
    ]


def score(every: int = 1) -> Scored:
    sweeps = list(_sweeps().items())[::every]
    return Scored(cases=[_case(*key, shapes) for key, shapes in sweeps])


@cache
def _sweeps() -> dict[tuple[str, str, str], Rows]:
    """Each program's runs in every block shape, by GPU and its other parameters."""
    grouped = defaultdict(list)
    for path in sorted((DATA / "truth/blocksize").glob("*.csv")):
        for row in read_rows(path):
            grouped[path.name.partition("_")[0], row["gpu"], row["sweep"]].append(row)
    return grouped


def _case(program: str, gpu: str, name: str, runs: Rows) -> Case:
    """The mean over starts from each shape of 256 threads, with nothing known of the others.

    Where several shapes have the highest occupancy, the baseline gets their mean time.
    """
    device, time_ns = find_device(gpu), column(runs, "time_ns")
    x, y = column(runs, "block_x"), column(runs, "block_y")
    blocks = column(runs, "grid_x") * column(runs, "grid_y")
    launches = Launches.of(
        blocks=np.where(np.isnan(blocks), _UNKNOWN_GRID_THREADS / (x * y), blocks),
        threads_per_block=x * y,
        block_x=x,
        block_y=y,
        registers=column(runs, "registers"),
        shared_bytes=column(runs, "shared_bytes"),
        **counts_of(runs),
    )
    shapes = list(zip(launches.block_x.tolist(), launches.block_y.tolist(), strict=True))
    distance = np.abs(np.log(x * y / 256))
    starts = np.flatnonzero(distance == distance.min())
    advice = advise_block_size(device, with_typical_counts(launches.take(starts)), None, shapes)
    chosen = [
        shapes.index((advice.block_x[k], advice.block_y[k])) if advice.is_advised[k] else start
        for k, start in enumerate(starts)
    ]
    share = occupancy(
        device.limits,
        threads_per_block=launches.threads_per_block,
        registers_per_thread=launches.registers,
        shared_bytes_per_block=launches.shared_bytes,
    ).warp_share
    return Case(
        name=f"{gpu}: {name}",
        program=program,
        measured=float(time_ns.min()),
        predicted=float(time_ns[chosen].mean()),
        naive=float(time_ns[share == share.max()].mean()),
    )
