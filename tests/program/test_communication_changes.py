"""Each change to communication, against a run in which it was made."""

import pytest

from examples.pretend_gpu import PretendGpu
from examples.synthetic_job import write_job
from overlace.advice.calibration import calibrate
from overlace.changes.spelling import known_changes, parse_changes
from overlace.errors import OverlaceError
from overlace.job.job import read_job
from overlace.job.rank_summary import ReadOptions
from tests.shared_data import shared

ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"
BACKWARD = "autograd::engine::evaluate_function: MmBackward0"
LAYERS, MB = 12, 1 << 20


def reduce(gpu, time_us, size):
    stated = {"Collective name": "allreduce", "Group size": 8, "dtype": "Float"}
    gpu.launch(
        ALL_REDUCE, time_us, **stated, **{"In msg nelems": size // 4, "Out msg nelems": size // 4}
    )


def training(path, *, in_layer=lambda gpu: None, after_backward=lambda gpu: None):
    gpu = PretendGpu()
    for step in range(4):
        with gpu.range(f"ProfilerStep#{step}"):
            for _ in range(LAYERS):
                with gpu.range("aten::mm", "cpu_op"):
                    gpu.launch("ampere_sgemm_128x64_nn", 500)
                in_layer(gpu)
            for _ in range(LAYERS):
                with gpu.range(BACKWARD, "cpu_op"):
                    with gpu.range("aten::mm", "cpu_op"):
                        gpu.launch("ampere_sgemm_128x64_nt", 1000)
                    in_layer(gpu)
            after_backward(gpu)
            with gpu.range("Optimizer.step#SGD.step"):
                gpu.launch("multi_tensor_apply_kernel<float>", 100)
            gpu.synchronize()
    return forecaster_of(gpu.save(path / "trace.json"))


def each_gradient(time_us, size):
    return lambda gpu: [reduce(gpu, time_us, size) for _ in range(LAYERS)]


def forecaster_of(source):
    job = read_job([source], ReadOptions(), None)
    return calibrate(job.replayable(job.working), job.overhead, None)[0]


def saved_us(run, change):
    return (run.baseline.step_ns - run.likely(parse_changes([change])).step_ns) / 1000


def obstacle(run, change):
    return parse_changes([change])[0].obstacle(run.program)


@pytest.mark.parametrize(
    "spelling",
    ["network", "network=0", "network=-2", "network=nan", "network=400G", "network=0Gb/s",
     "network=99999TB/s", "bucket=", "bucket=25", "bucket=0MB", "straggler=x"],
)  # fmt: skip
def test_a_senseless_value_is_refused(spelling):
    with pytest.raises(OverlaceError, match="Cannot read the change"):
        parse_changes([spelling])


def test_a_faster_network_halves_transfers_and_leaves_latency(tmp_path):
    large = training(tmp_path, after_backward=each_gradient(800, 20 * MB))
    assert LAYERS * 330 < saved_us(large, "network=2") < LAYERS * 400
    assert "fits one node" in obstacle(large, "network=400Gb/s")

    small = training(tmp_path, after_backward=each_gradient(80, 8))
    assert saved_us(small, "network=2") < 5
    assert saved_us(small, "coalesce") == pytest.approx((LAYERS - 1) * 80, rel=0.1)


def test_a_rate_is_in_bits_or_bytes_and_follows_ranks_in_either_order(tmp_path):
    trace = training(tmp_path, after_backward=each_gradient(800, 20 * MB))
    slow = saved_us(trace, "ranks=64 + network=8Gb/s")

    assert slow == saved_us(trace, "network=1GB/s + ranks=64")
    assert slow < saved_us(trace, "ranks=64 + network=400Gb/s")


def test_gradients_after_the_backward_pass_are_hidden_or_halved(tmp_path):
    trace = training(tmp_path, after_backward=each_gradient(800, 20 * MB))
    tried = {name for name, kind in known_changes().items() if kind.candidates(trace.program)}

    assert tried >= {"bucket", "compress", "network"}
    assert 0.6 * LAYERS * 800 < saved_us(trace, "bucket") < LAYERS * 800
    assert saved_us(trace, "bucket=1GB") < 0.2 * LAYERS * 800
    assert 0.35 * LAYERS * 800 < saved_us(trace, "compress") < 0.5 * LAYERS * 800


def test_tensor_parallel_all_reduces_are_overlapped_and_never_regrouped(tmp_path):
    trace = training(tmp_path, in_layer=lambda gpu: reduce(gpu, 400, 20 * MB))

    assert "tensor parallelism" in obstacle(trace, "bucket")
    assert saved_us(trace, "coalesce") == 0
    assert 0.5 * 2 * LAYERS * 400 < saved_us(trace, "nonblocking") < 2 * LAYERS * 400


def test_evening_out_a_straggler_gives_the_even_job(tmp_path):
    slow = forecaster_of(write_job(tmp_path / "slow", 3, steps=4, slowness={2: 1.3}))
    even = forecaster_of(write_job(tmp_path / "even", 3, steps=4)).baseline.step_ns
    (change,) = known_changes()["straggler"].straggler_candidates(2)

    assert slow.likely([change]).step_ns == pytest.approx(even, rel=0.02)
    assert "nearly all are slower" in change.explain(slow.baseline).why
    assert saved_us(slow, "network=2") == pytest.approx(500, rel=0.15)
    alone = slow.likely(parse_changes(["ranks=1"]))
    assert alone.span_ns == pytest.approx(4 * alone.step_ns, rel=0.02)


def mpi_job(path):
    gpu = PretendGpu()
    for step in range(4):
        with gpu.range(f"ProfilerStep#{step}"):
            gpu.call("MPI_Sendrecv", 1000)
            gpu.launch("stencil", 2000)
            gpu.synchronize()
            gpu.call("MPI_Barrier", 300)
    return forecaster_of(gpu.save(path / "mpi.json"))


def test_mpi_messages_shrink_or_hide_and_barriers_stay(tmp_path):
    trace = mpi_job(tmp_path)

    assert saved_us(trace, "network=2") == pytest.approx(500, rel=0.03)
    assert saved_us(trace, "nonblocking") == pytest.approx(1000, rel=0.03)


def test_a_straggling_host_is_traced_to_its_range(tmp_path):
    for rank in range(3):
        gpu = PretendGpu()
        for step in range(4):
            with gpu.range(f"ProfilerStep#{step}"):
                with gpu.range("log"):
                    gpu.think(3000 if rank == 1 else 10)
                gpu.launch("solve", 2000)
                reduce(gpu, 500 if rank == 1 else 3490, 20 * MB)
                gpu.synchronize()
        gpu.save(tmp_path / f"rank{rank}.json")
    run = forecaster_of(tmp_path)

    assert saved_us(run, "straggler=1") == pytest.approx(2990, rel=0.03)
    assert 'in "log"' in parse_changes(["straggler=1"])[0].explain(run.baseline).why
    assert "no longer" in obstacle(run, "straggler=0")


def test_prefetch_hides_all_gathers_on_their_own_stream(tmp_path):
    def gather(gpu):
        gpu.wait(20, for_stream=7)
        gpu.launch("ncclDevKernel_AllGather_RING_LL", 400, stream=20)
        gpu.wait(7, for_stream=20)

    run = training(tmp_path, in_layer=gather)

    assert 0.5 * 2 * LAYERS * 400 < saved_us(run, "nonblocking") < 2 * LAYERS * 400
    assert "forward_prefetch" in parse_changes(["nonblocking"])[0].explain(run.baseline).how


def test_ddp_changed_nothing_in_a_host_bound_run():
    run = forecaster_of(shared("truth/before_after/h100_ddp_manual.json.gz"))

    assert run.likely(parse_changes(["bucket"])).step_ns == pytest.approx(1_259_000, rel=0.1)
