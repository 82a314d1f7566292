"""ranks=N: data parallelism on another number of GPUs."""

from pathlib import Path

import pytest

import overlace
from examples.pretend_gpu import PretendGpu
from overlace.changes.spelling import apply_all, parse_changes
from overlace.errors import OverlaceError
from overlace.job.job import read_job
from overlace.job.rank_summary import ReadOptions
from overlace.program.costing.gradients import gradient_bytes
from overlace.program.model import Program
from overlace.simulator.simulate import simulate

ADAM = "void at::native::multi_tensor_apply_kernel<FusedAdamMathFunctor<float, 4>>()"
GEMM = "ampere_sgemm_128x64_nn"


def _collective(gpu: PretendGpu, kind: str) -> None:
    facts = {"Collective name": kind, "dtype": "Float", "Group size": 4}
    sizes = {"In msg nelems": 25_000_000, "Out msg nelems": 25_000_000}
    gpu.launch(f"ncclDevKernel_{kind}", 800, **facts, **sizes)  # type: ignore[arg-type]


def _trace(
    folder: Path,
    *,
    forward: str = "",
    backward: str = "",
    trains: bool = True,
    shapes: bool = False,
    updates: bool = True,
    slower_us: float = 0,
) -> Path:
    """Four layers. Each has 25 million parameters, and may run a collective in either pass."""
    gpu = PretendGpu()
    for step in range(6):
        with gpu.range(f"ProfilerStep#{step}"):
            for _ in range(4):
                inputs = {"Input Dims": [[32, 5000], [5000, 5000]], "Input type": ["float"] * 2}
                with gpu.range("aten::linear", "cpu_op", **(inputs if shapes else {})):
                    gpu.launch(GEMM, 1000 + slower_us * (step % 3))
                if forward:
                    _collective(gpu, forward)
            for _ in range(4 * trains):
                with gpu.range("autograd::engine::evaluate_function: MmBackward0", "cpu_op"):
                    gpu.launch(GEMM, 2000)
                inputs = {"Input Dims": [[5000, 5000]], "Input type": ["float"]} if shapes else {}
                with gpu.range("torch::autograd::AccumulateGrad", "cpu_op", **inputs):
                    gpu.think(2)
                if backward:
                    _collective(gpu, backward)
            if trains and updates:
                with gpu.range("Optimizer.step#Adam.step"):
                    gpu.think(5)
                    with gpu.range("aten::_fused_adam_", "cpu_op"):
                        gpu.launch(ADAM, 2000, grid=[1526, 1, 1], block=[512, 1, 1])
            gpu.synchronize()
    return gpu.save(folder / "trace.json")


def _program(path: Path, *changes: str) -> Program:
    job = read_job([path], ReadOptions(), None)
    return apply_all(job.replayable(job.working).program, parse_changes(changes))


def _steps_ns(path: Path, *changes: str) -> list[int]:
    program = _program(path)
    return [simulate(apply_all(program, parse_changes([c]))).measure_ns for c in changes]


@pytest.mark.parametrize("shapes", [True, False])
def test_the_gradients_size_shows_in_shapes_or_the_optimizers_grid(
    tmp_path: Path, shapes: bool
) -> None:
    found = gradient_bytes(_program(_trace(tmp_path, shapes=shapes)))
    assert found and found[0] == pytest.approx(400e6, rel=0.001)


def test_only_the_last_bucket_is_exposed(tmp_path: Path) -> None:
    path = _trace(tmp_path, shapes=True)
    alone, eight = _program(path), _program(path, "ranks=8")
    ops = eight.ops
    buckets_ns = ops.alone_ns[ops.is_collective & (ops.step == 2)]
    copies_ns = (ops.alone_ns[~ops.is_collective].sum() - alone.ops.alone_ns.sum()) / 6
    added_ns = simulate(eight).measure_ns - simulate(alone).measure_ns - copies_ns
    assert len(buckets_ns) == 4
    assert buckets_ns[-1] <= added_ns < 0.6 * buckets_ns.sum()


def test_an_unknown_size_is_asked_for(tmp_path: Path) -> None:
    path = _trace(tmp_path, updates=False)
    with pytest.raises(OverlaceError, match="ranks=4:8:500MB"):
        _program(path, "ranks=4")
    small_ns, large_ns = _steps_ns(path, "ranks=4:8:1MB", "ranks=4:8:4GB")
    assert large_ns > 2 * small_ns


def test_recorded_collectives_are_repriced(tmp_path: Path) -> None:
    path = _trace(tmp_path, backward="allreduce")
    now, one, two, four, spread, million = _steps_ns(
        path, "host=1", "ranks=1", "ranks=2", "ranks=4", "ranks=4:1", "ranks=1000000"
    )
    assert one == pytest.approx(now - 4 * 800_000, rel=0.01)
    assert one < two < four == now < min(spread, million)
    assert len(_program(path, "ranks=1000000").ops) == len(_program(path).ops)


def test_a_sharded_optimizer_shrinks_with_the_ranks(tmp_path: Path) -> None:
    program = _program(_trace(tmp_path, forward="allgather", backward="reduce_scatter"), "ranks=8")
    adam_ns = program.ops.alone_ns[program.ops.name == program.op_names.index(ADAM)]
    assert adam_ns == pytest.approx(1_000_000, rel=0.01)


def test_uneven_steps_cost_more_on_more_ranks(tmp_path: Path) -> None:
    def lag_ns(slower_us: float) -> int:
        few, many = _steps_ns(_trace(tmp_path, slower_us=slower_us), "ranks=2", "ranks=8")
        return many - few

    assert lag_ns(200) > lag_ns(0) + 500_000


def test_inference_scales_perfectly(tmp_path: Path) -> None:
    result = overlace.predict(_trace(tmp_path, trains=False), changes="ranks=16")
    assert result.scaling and (result.scaling.throughput_factor, result.speedup) == (16, 1)


def test_samples_a_second_and_the_curve(tmp_path: Path) -> None:
    path, page = _trace(tmp_path, shapes=True), tmp_path / "page.html"
    result = overlace.predict(path, changes="ranks=64 + network=10Gb/s", html=page)
    scaling, step_ns = result.scaling, result.predicted_step_ns
    assert scaling and step_ns
    assert scaling.samples_per_s == pytest.approx(64 * 32 * 1e9 / step_ns)
    assert scaling.efficiency == pytest.approx(result.speedup, abs=0.01)
    assert scaling.scales_to_ranks == 8
    assert any("unchecked" in note for note in result.notes)
    assert "scaling ends" in page.read_text(encoding="utf-8")
    assert len(set(_steps_ns(path, "ranks=64 + network=10Gb/s", "network=10Gb/s + ranks=64"))) == 1


@pytest.mark.parametrize(
    ("collective", "name"),
    [("allreduce", "tensor"), ("send", "pipeline"), ("all_to_all", "expert")],
)
def test_other_parallelism_is_refused_by_name(tmp_path: Path, collective: str, name: str) -> None:
    with pytest.raises(OverlaceError, match=name):
        _program(_trace(tmp_path, forward=collective), "ranks=8")


@pytest.mark.parametrize("argument", ["0", "-2", "1.5", "8:0", "8:8:9", "8:8:0MB", "99999999", ""])
def test_senseless_numbers_are_refused(argument: str) -> None:
    with pytest.raises(OverlaceError, match="Cannot read"):
        parse_changes([f"ranks={argument}"])


def test_more_ranks_never_shorten_a_step(tmp_path):
    gpu = PretendGpu()
    for step, host_us in enumerate((0, 0, 30_000)):  # The slow host hides the last all-reduce.
        with gpu.range(f"ProfilerStep#{step}"):
            with gpu.range("autograd::engine::evaluate_function: MmBackward0", "cpu_op"):
                gpu.launch(GEMM, 5000)
            gpu.launch(ADAM, 100)
            gpu.think(host_us)
            gpu.launch("metric", 10)
    gpu.synchronize()
    gpu.save(path := tmp_path / "trace.json")

    result = overlace.predict(path, changes=["ranks=4:4:100MB"])

    assert result.predicted_step_ns >= result.baseline_step_ns
    assert max(point.efficiency for point in result.scaling.curve) <= 1


def test_a_change_in_the_place_of_a_file_is_refused(tmp_path):
    with pytest.raises(OverlaceError, match="Put --change before it"):
        overlace.predict(_trace(tmp_path), "ranks=4")
