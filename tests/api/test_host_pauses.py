"""Pauses of the host and lost steps that no range names."""

from contextlib import nullcontext
from pathlib import Path

import pytest

import overlace
from examples.pretend_gpu import PretendGpu

ADD = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>>"


def verdict_of(gpu: PretendGpu, folder: Path) -> str:
    return overlace.analyze(gpu.save(folder / "trace.json")).verdict


@pytest.mark.parametrize(
    ("kernel", "size", "is_loader"), [(ADD, 10**6, True), (ADD, 8, False), ("add", 10**6, False)]
)
def test_a_pause_before_each_batch_is_pytorchs_loader(
    tmp_path: Path, kernel: str, size: int, is_loader: bool
) -> None:
    gpu = PretendGpu()
    for _ in range(6):
        gpu.think(9000)
        gpu.call("cudaEventRecord", 2)
        with gpu.range("iteration"):
            gpu.copy("h2d", size, pinned=True)
            gpu.launch(kernel, 1000)
            gpu.synchronize()
    assert ('"DataLoader"' in verdict_of(gpu, tmp_path)) == is_loader


@pytest.mark.parametrize("is_lost", [True, False])
def test_steps_without_a_thread_are_lost_unless_they_are_faster(
    tmp_path: Path, is_lost: bool
) -> None:
    gpu = PretendGpu()
    main = gpu.thread
    for step in range(10):
        with gpu.range("iteration"):
            gpu.launch("forward", 500)
            gpu.thread = main + 1
            for _ in range(2 if step < 6 else 0):
                gpu.launch("backward", 500)
            gpu.thread = main
            gpu.think(1500 if is_lost and step >= 6 else 0)
            gpu.synchronize()
    assert ("leave out 4 of the 10 steps" in verdict_of(gpu, tmp_path)) == is_lost


def test_a_pause_before_a_generated_kernel_is_its_compilation(tmp_path: Path) -> None:
    gpu = PretendGpu()
    gpu.launch(ADD, 100)
    gpu.think(150_000)
    gpu.launch("fused_mul_add", 100)
    assert "JIT compilation of 1 kernel takes 150 ms" in verdict_of(gpu, tmp_path)


def test_named_warm_up_is_set_aside_and_the_benchmarks_range_is_no_cause(tmp_path: Path) -> None:
    gpu = PretendGpu()
    for name, steps in (("warmup", 3), ("measurement", 8)):
        with gpu.range(name):
            for _ in range(steps):
                with gpu.range("step"):
                    gpu.launch("a", 10)
                    gpu.launch("b", 10)
                    gpu.synchronize()
                gpu.think(200)
    verdict = verdict_of(gpu, tmp_path)
    assert "warm-up: 3 steps" in verdict
    assert "measurement" not in verdict


def test_idle_time_goes_to_the_function_that_launches_nothing(tmp_path: Path) -> None:
    gpu = PretendGpu()
    with gpu.range("ProfilerStep#1"):
        with gpu.range("images.py(5): preprocess", "python_function"):
            for name in ("resize", "crop", "normalize"):
                with gpu.range(f"images.py(9): {name}", "python_function"):
                    gpu.think(3000)
        gpu.launch(ADD, 1000)
        gpu.synchronize()
    assert "preprocess" in verdict_of(gpu, tmp_path)


@pytest.mark.parametrize("how", ["generated", "loaded", "dynamo"])
def test_a_larger_batch_does_not_compile_for_longer(tmp_path: Path, how: str) -> None:
    gpu = PretendGpu()
    with gpu.range("ProfilerStep#1"):
        with gpu.range("aten::scaled_dot_product_attention", "cpu_op"):
            gpu.launch("flash_fwd_kernel", 1000)
        with gpu.range("compile (dynamo_timed)" if how == "dynamo" else "model"):
            gpu.think(150_000)
        if how == "loaded":
            gpu.call("cuModuleLoadData", 100)
        gpu.launch("fused_mul_add" if how == "generated" else ADD, 1000)
        gpu.synchronize()
    result = overlace.predict(gpu.save(tmp_path / "trace.json"), changes="batch=4")
    assert 152e6 < result.predicted_step_ns < 160e6


def test_a_graph_does_not_save_a_kernels_loading(tmp_path: Path) -> None:
    gpu = PretendGpu()
    gpu.copy("h2d", 1000, pinned=True)
    for gpu.launch_cost in (150, 5, 5, 5, 5, 5, 5, 5):
        gpu.launch("add", 2)
    result = overlace.predict(gpu.save(tmp_path / "trace.json"), changes="graph")
    assert 150_000 < result.predicted_ns <= result.baseline_ns


@pytest.mark.parametrize(
    ("loader", "step_ms"), [("_MultiProcessingDataLoaderIter", 10), ("", 10), ("DataLoader", 7)]
)
def test_faster_kernels_wait_longer_for_a_loaders_workers(
    tmp_path: Path, loader: str, step_ms: int
) -> None:
    gpu = PretendGpu()
    for _ in range(8):
        with gpu.range(loader) if loader else nullcontext():
            gpu.think(4000)
        with gpu.range("iteration"):
            gpu.copy("h2d", 10**5, pinned=True)
            gpu.launch(ADD, 6000)
            gpu.synchronize()
    path = gpu.save(tmp_path / "trace.json")
    faster, both = (
        overlace.predict(path, changes=f"speed=.:2{more}").predicted_step_ns
        for more in ("", " + overlap=DataLoader:4")
    )
    assert faster == pytest.approx(step_ms * 1e6, rel=0.01)
    assert both == pytest.approx(3e6, rel=0.02)
    advice = overlace.analyze(path).advice
    assert any("idle for nearly all of that" in one.why for one in advice)
