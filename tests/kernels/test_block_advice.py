"""Advice equals what --block predicts, passes no limit, and respects what the code ties."""

import numpy as np
import pytest

import overlace
from benchmarks.accuracy.rows import block_shapes
from benchmarks.accuracy.scores import summary
from overlace.costs.kernels.block_size import advise_block_size
from overlace.costs.kernels.counts import Launches
from overlace.hardware.catalog import find_device
from tests.shared_data import shared

A100 = find_device("a100")
TILE = """__global__ void transpose(const float* in, float* out) {
    __shared__ float tile[32][32];
    int x = blockIdx.x * 32, y = blockIdx.y * 32;
    tile[threadIdx.y][threadIdx.x] = in[(y + threadIdx.y) * 4096 + x + threadIdx.x];
    __syncthreads();
    out[(x + threadIdx.y) * 4096 + y + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}"""
NO_THREAD_INDEX = "__global__ void scale(float* a) { a[blockIdx.x] *= 2; }"
FREE = """__global__ void scale(float* a) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    a[y * 4096 + x] *= 2;
}"""


def from_source(tmp_path, code, grid, block):
    (path := tmp_path / "kernel.cu").write_text(code)
    return overlace.kernel(path, device="a100", grid=grid, block=block).kernels.row(0, named=True)


def random_ops(count):
    random = np.random.default_rng(5)
    for index in range(count):
        blocks = int(2 ** random.uniform(3, 20))
        block = [int(random.choice([4, 16, 32, 64])), int(random.choice([1, 1, 2, 16]))]
        warps = blocks * -(-block[0] * block[1] // 32)
        yield {
            "name": f"k{index}",
            "grid": blocks,
            "block": block,
            "registers": int(random.choice([16, 40, 64])),
            "shared_bytes": int(random.choice([0, 0, 16])) * block[0] * block[1],
            "counters": {
                "inst_executed": warps * 2 ** random.uniform(4, 11),
                "dram_read_bytes": warps * 2 ** random.uniform(4, 11),
                "dram_write_bytes": 0,
            },
        }


@pytest.mark.parametrize(
    ("code", "grid", "block"), [(TILE, "128x128", "32x32"), (NO_THREAD_INDEX, 2**20, 1)]
)
def test_code_that_ties_its_shape_gets_the_reason_and_no_other(tmp_path, code, grid, block):
    row = from_source(tmp_path, code, grid, block)

    assert (row["best_block"], row["best_block_ns"]) == (row["threads_per_block"], None)
    assert "ties the block's shape" in row["block_tie"]


@pytest.mark.parametrize(("grid", "block"), [(3 * 2**16, 8), ("2048x1024", "2x4")])
def test_advice_on_source_names_a_launch_that_keeps_the_work_and_the_time(tmp_path, grid, block):
    row = from_source(tmp_path, FREE, grid, block)

    after = from_source(
        tmp_path, FREE, row["best_grid"], (row["best_block_x"], row["best_block_y"])
    )

    assert after["flops"] == row["flops"]
    assert after["predicted_ns"] == pytest.approx(row["best_block_ns"], abs=1)
    assert row["roofline_ns"] <= row["best_block_ns"] < row["predicted_ns"] / 2
    assert after["best_block_ns"] is None


def test_any_advice_equals_the_prediction_stays_under_the_roof_and_says_what_it_needs():
    ops = list(random_ops(200))
    kernels = overlace.kernel({"device": "a100", "op": ops}).kernels
    advised = kernels.drop_nulls("best_block_ns")

    assert 40 < advised.height < 180
    assert (advised["best_block_ns"] >= advised["roofline_ns"]).all()
    assert advised["block_tie"].str.contains("blockDim").all()
    tiled = kernels.filter(kernels["shared_bytes"] > 0)
    assert tiled["block_tie"].str.contains("may tie").all()
    assert tiled.height and tiled["best_block_ns"].count() == 0
    for (threads,), rows in advised.group_by("best_block"):
        chosen = [op for op in ops if op["name"] in rows["name"]]
        after = overlace.kernel({"device": "a100", "op": chosen}, block=threads).kernels
        assert after["predicted_ns"].to_list() == pytest.approx(list(rows["best_block_ns"]), abs=1)


def test_no_gain_passes_a_measured_throughput():
    tiny = Launches.of(blocks=[4e6] * 3, threads_per_block=8, warp_instructions=8e7, dram_bytes=2e8)

    advice = advise_block_size(A100, tiny, busiest_share=np.array([np.nan, 0.6, 0.95]))

    assert advice.time_ratio[0] < 0.5
    assert advice.time_ratio[1:].tolist() == [0.6, 0.95]
    assert advice.is_advised.tolist() == [True, True, False]


def test_a_wider_block_is_not_advised_on_trust_to_a_busy_or_scattering_kernel():
    square = {"blocks": 4e5, "threads_per_block": 256, "block_x": 16, "block_y": 16}
    requests = {"warp_instructions": 1e9, "load_requests": 3e6, "store_requests": 3e6}
    launches = Launches.of(**square, **requests, l1_bytes=6e6 * np.array([128, 128, 320]))

    advice = advise_block_size(A100, launches, busiest_share=np.array([0.5, 0.89, 0.5]))

    assert advice.is_advised.tolist() == [True, False, False]


def test_a_shape_that_the_device_would_refuse_is_never_advised():
    launches = Launches.of(blocks=4e6, threads_per_block=8, registers=128, dram_bytes=2e8)

    assert not advise_block_size(A100, launches, candidates=[(1024, 1)]).is_advised[0]
    assert advise_block_size(A100, launches, candidates=[(1024, 1), (96, 1)]).block_x[0] == 96


def test_advice_on_a_program_equals_its_prediction_and_stays_under_the_roof():
    op = {"name": "k", "grid": 2**20, "block": 8, "duration_us": 1000}
    op["counters"] = {"inst_executed": 2e7, "dram_read_bytes": 2e8}
    workload = {"device": "a100", "op": [op]}

    (advice,) = (one for one in overlace.analyze(workload).advice if "block" in one.change)
    predicted = overlace.predict(workload, changes=advice.change)

    assert advice.speedup == pytest.approx(predicted.speedup)
    assert 2e8 / 1555 <= predicted.predicted_ns < 5e5


def test_advised_shapes_beat_the_highest_occupancy_on_measured_sweeps():
    shared("truth")

    figures = summary(block_shapes.score(every=11).cases)

    assert figures["mean"] < 0.8 * figures["naive_mean"]
