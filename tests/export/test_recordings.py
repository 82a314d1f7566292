"""A real recording of two MPI ranks goes through each format."""

import sys
from pathlib import Path

import pytest

import overlace
from tests.export.test_round_trips import assert_same, reopened
from tests.recording.collected import PROGRAMS, run

TOOLS = Path(sys.prefix, "bin")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "run"
    ranks = [TOOLS / "mpirun", "-n", 2, sys.executable, PROGRAMS / "mpi_kernels.py"]
    run(TOOLS / "overlace", "record", "-o", folder, "--", *ranks)
    return overlace.load(folder)


@pytest.mark.parametrize("to", ["parquet", "perfetto", "otf2"])
def test_a_recording_comes_back(recorded, to, tmp_path):
    assert recorded.messages.height

    assert_same(reopened(recorded, to, tmp_path / "out"), recorded)
