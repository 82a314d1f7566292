import sys
from pathlib import Path

import polars as pl
import pytest

import overlace
from tests.recording.collected import PROGRAMS, run

TOOLS = Path(sys.prefix, "bin")


def inside_ranges(trace, calls):
    """Each call with the range that its thread was in."""
    ranges = trace.ranges.select(
        "process", "thread", range="name", from_ns="start_ns", to_ns="end_ns"
    )
    return calls.join(ranges, on=["process", "thread"]).filter(
        pl.col("start_ns") >= pl.col("from_ns"), pl.col("end_ns") <= pl.col("to_ns")
    )


@pytest.mark.parametrize("is_under_mpirun", [True, False])
def test_two_ranks_make_one_recording(tmp_path, is_under_mpirun):
    ranks = [TOOLS / "mpirun", "-n", 2]
    recorder = [TOOLS / "overlace", "record", "-o", tmp_path / "run", "--"]
    launch = ranks + recorder if is_under_mpirun else recorder + ranks
    run(*launch, sys.executable, PROGRAMS / "mpi_kernels.py")
    trace = overlace.load(tmp_path / "run")

    kernels = trace.activities.filter(kind="kernel").select("process", "correlation", kernel="name")
    launches = inside_ranges(trace, trace.calls.join(kernels, on=["process", "correlation"]))
    assert launches.sort("rank", "start_ns").select("rank", "kernel", "range").rows() == [
        (0, "advance", "compute"),
        (0, "twice", "scale"),
        (1, "advance", "compute"),
        (1, "advance", "compute"),
        (1, "twice", "scale"),
    ]
    sums = trace.calls.join(trace.messages, on=["rank", "process", "correlation"])
    sums = inside_ranges(trace, sums).sort("rank")
    assert sums.select("rank", "name", "range", "bytes", "members").rows() == [
        (rank, "MPI_Allreduce", "exchange", 4, 2) for rank in range(2)
    ]
    assert sums["start_ns"].max() <= sums["end_ns"].min()
