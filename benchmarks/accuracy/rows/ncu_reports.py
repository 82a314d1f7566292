"""One kernel's time from the counts in a Nsight Compute report, at the report's clocks."""

from collections.abc import Iterable
from pathlib import Path

import polars as pl

import overlace
from benchmarks.accuracy.scores import PUBLISHED, Case, Row, Scored
from benchmarks.published import DATA

PLACE = 5

_KERNELS_PER_FILE = 4


def rows() -> list[Row]:
    return [
        Row(
            prediction="A kernel's time, from a report's counts (in-sample)",
            data="truth/ncu_reports",
            gpus="GTX 1660 Super, T4, RTX 3070, A100",
            origin=PUBLISHED,
            naive="roofline",
            score=lambda: score(sorted((DATA / "truth/ncu_reports").glob("*_*.csv"))),
        )
    ]


def score(reports: Iterable[Path]) -> Scored:
    """So that no file dominates, each gives the median launch of its first few kernels."""
    cases, unscored = [], []
    for path in reports:
        kernels = overlace.kernel(path).kernels.drop_nulls(["counted_ns", "measured_ns"])
        kernels = kernels.remove(pl.col("is_partial"))
        if kernels.is_empty():
            unscored.append(f"`{path.stem}` lacks the counts of instructions or DRAM bytes")
        for launches in kernels.partition_by("name")[:_KERNELS_PER_FILE]:
            launch = launches.sort("measured_ns").row(launches.height // 2, named=True)
            cases.append(
                Case(
                    name=f"{path.stem}: {launch['name']}",
                    program=path.stem,
                    measured=launch["measured_ns"],
                    predicted=launch["counted_ns"],
                    naive=launch["roofline_ns"],
                    low=launch["low_ns"],
                    high=launch["high_ns"],
                )
            )
    return Scored(cases=cases, unscored=unscored)
