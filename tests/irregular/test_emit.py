"""The emitted programs build without overlace, and print the right values."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import overlace
from overlace.errors import OverlaceError
from overlace.irregular.algorithms import problem_of
from overlace.irregular.emitting import write_program
from overlace.irregular.loop import NestedLoop
from tests.irregular import cases, cuda_on_cpu

GRAPH = cases.matrix_with(np.tile([2, 0, 400, 7, 30, 1, 4, 70, 0, 0], 30), 300)
SSSP = problem_of("sssp", GRAPH, 0, None).loop
FEATURES = NestedLoop(
    offsets=[0, 2, 3],
    body="return x[item][1] * __expf(__ldg(&offsets[0]) * 1.0f);",
    arrays={"x": np.float16([[9, 0.5], [9, 0.75], [9, -3.5]])},
)


def output_of(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_opencl_builds_with_make_and_repeats_its_passes(tmp_path):
    folder = tmp_path / "new" / "folder"
    write_program(SSSP, "thread", cases.forced_groups("thread"), "opencl", folder)

    output_of(["make", "CFLAGS=-Wall -Wextra -pedantic -Werror"], folder)

    printed = np.array(output_of(["./loop"], folder).split(), float)
    np.testing.assert_allclose(printed, cases.shortest_lengths(GRAPH, 0), 1e-12)


def test_cuda_prints_whole_numbers_exactly_when_run_on_the_cpu(tmp_path):
    loop = NestedLoop(
        name="odd */ name",
        offsets=GRAPH.indptr,
        body="return {columns[item] * scale, 1};",
        result="int64x2",
        arrays={"columns": GRAPH.indices, "scale": -(2**44) - 1},
    )
    write_program(loop, "grouped", cases.EVERY_SHAPE, "cuda", tmp_path)
    name = "overlace_odd_name.cuh"
    header, main = ((tmp_path / file).read_text() for file in (name, "main.cu"))

    program = cuda_on_cpu.build(main.replace(f'#include "{name}"', header))

    rows = np.split(GRAPH.indices, GRAPH.indptr[1:-1])
    expected = [f"{int(row.sum()) * (-(2**44) - 1)} {len(row)}" for row in rows]
    assert output_of([program], tmp_path).splitlines() == expected


def test_a_header_reads_float16_in_place_and_refuses_another_row_length(tmp_path):
    write_program(FEATURES, "thread", cases.forced_groups("thread"), "opencl", tmp_path)
    output_of(["make", "CFLAGS=-Wall -Wextra -pedantic -Werror"], tmp_path)

    assert output_of(["./loop"], tmp_path).split() == ["1.25", "-3.5"]
    assert (tmp_path / "data.bin").read_bytes()[12:24] == FEATURES.arrays["x"].tobytes()

    main = tmp_path / "main.c"
    main.write_text(main.read_text().replace("x_length1 = 2", "x_length1 = 3"))
    output_of(["make", "-B"], tmp_path)
    refusal = subprocess.run(["./loop"], cwd=tmp_path, capture_output=True, text=True).stderr
    assert "error -30" in refusal
    with pytest.raises(OverlaceError, match='Make "results" float32'):
        write_program(replace(FEATURES, result="float16"), "batch", (), "opencl", tmp_path)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_cuda_with_children_builds_with_make(tmp_path):
    write_program(replace(FEATURES, repeats=True), "grouped", cases.EVERY_SHAPE, "cuda", tmp_path)

    output_of(["make", "ARCH=sm_90"], tmp_path)

    assert b"parent_of_groups" in (tmp_path / "loop").read_bytes()


@pytest.mark.parametrize("name", ["Makefile", "main.c", "data.bin", "overlace_sssp.h"])
def test_only_its_own_files_are_overwritten(tmp_path, name):
    for strategy in ("batch", "merge_path"):
        overlace.nested("sssp", GRAPH, strategy=strategy, backend="opencl", emit=tmp_path / "ours")
    (tmp_path / name).write_text("mine")

    with pytest.raises(OverlaceError, match=f"{name}: it is not an earlier emitted loop"):
        overlace.nested("sssp", GRAPH, backend="opencl", emit=tmp_path)

    assert "merge_path" in (tmp_path / "ours/overlace_sssp.h").read_text()
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted([name, "ours"])
    assert (tmp_path / name).read_text() == "mine"
