import pytest
from pytest import approx

import overlace
from examples.pretend_gpu import PretendGpu
from overlace.analysis.study import study
from overlace.changes.spelling import apply_all, parse_changes
from overlace.simulator.simulate import simulate, without_contention
from overlace.units import US
from tests.shared_data import shared

SMALL = {"grid": [1, 1, 1], "block": [64, 1, 1]}


def pair(name):
    return overlace.load(shared(f"truth/before_after/{name}"))


def launches(gpu, count, name="work", **shape):
    for k in range(count):
        gpu.think(10)
        gpu.launch(f"{name}{k % 7}", 2, **shape)


@pytest.mark.parametrize("per_step", [2, 7, 28])
def test_a_graphs_gain_does_not_depend_on_what_is_taken_for_a_step(saved, per_step):
    gpu = PretendGpu()
    for step in range(280 // per_step):
        with gpu.range(f"ProfilerStep#{step}"):
            launches(gpu, per_step)

    result = overlace.predict(saved(gpu), changes="graph")

    assert result.predicted_step_ns == approx(per_step * 2.3 * US, rel=0.05)


def test_a_graph_keeps_the_loops_own_wait_and_host_code(saved):
    gpu = PretendGpu()
    for _ in range(8):
        launches(gpu, 7)
        gpu.synchronize()
        gpu.think(300)

    result = overlace.predict(saved(gpu), changes="graph")

    assert result.predicted_step_ns == approx((310 + 6 + 3 + 7 * 2.3 + 2) * US, rel=0.01)


def two_phases(growth=0):
    gpu = PretendGpu()
    for step in range(6):
        with gpu.range(f"ProfilerStep#{step}"):
            with gpu.range("attention"):
                launches(gpu, 20, "scores", grid=[100 + growth * step, 1, 1], block=[64, 1, 1])
            with gpu.range("mlp"):
                launches(gpu, 40, "dense", **SMALL)
            gpu.synchronize()
    return gpu


def test_a_graph_of_a_range_leaves_the_other_launches(saved):
    result = overlace.predict(saved(two_phases()), changes="graph=mlp")

    eager_us, replay_us = 20 * 15, 10 + 2 * 15 + 6 + 3
    assert result.predicted_step_ns == approx((eager_us + replay_us + 40 * 2.3) * US, rel=0.01)


def test_where_shapes_grow_only_a_range_without_them_is_advised(saved):
    result = overlace.analyze(saved(two_phases(growth=4)))
    graphs = [advice for advice in result.advice if advice.change.startswith("graph")]

    assert graphs[0].title.startswith("Launch mlp as a CUDA graph")
    assert "shapes grow" in next(n.why for n in result.not_advised if n.change == "graph")
    assert "shapes grow" in overlace.predict(saved(two_phases(growth=4)), changes="graph").notes[0]


def test_graphs_match_published_runs():
    tiny = overlace.predict(pair("h100_tiny_eager.json.gz"), changes="graph")
    callables = overlace.predict(
        pair("rtx5080_callables_before.json.gz"), changes="graph=forward_pass|backward_pass"
    )

    assert tiny.baseline_step_ns / tiny.predicted_step_ns == approx(637.5 / 139.2, rel=0.1)
    assert callables.predicted_step_ns == approx(1311 * US, rel=0.1)


def test_work_on_the_default_stream_stops_ordering_other_streams(saved):
    gpu = PretendGpu()
    for stream in range(13, 18):
        gpu._held_until[0, stream] = max(gpu._ends[0, 7], default=0) + 3
        gpu.launch("long", 1000, stream, **SMALL)
        gpu._held_until[0, 7] = gpu._ends[0, stream][-1] + 3
        gpu.launch("flag", 2, 7, **SMALL)

    result = overlace.predict(saved(gpu), changes="default_stream")

    assert result.baseline_ns == approx(5040 * US, rel=0.01)
    assert result.predicted_ns == approx(1040 * US, rel=0.02)
    assert result.high_ns > 1.2 * result.predicted_ns


def test_each_thread_gets_a_default_stream_of_its_own(saved):
    gpu = PretendGpu()
    for thread in range(4):
        gpu.thread = thread + 1
        gpu.launch("long", 1000, **SMALL)
    gpu.synchronize()

    result = overlace.predict(saved(gpu), changes="default_stream")

    assert result.predicted_ns == approx(1015 * US, rel=0.02)


def test_the_default_stream_is_advised_only_where_it_orders_others():
    legacy = overlace.analyze(pair("gtx1650ti_legacy_stream.sqlite"))
    per_thread = overlace.predict(
        pair("gtx1650ti_per_thread_stream.sqlite"), changes="default_stream"
    )

    advice = next(a for a in legacy.advice if a.change == "default_stream")
    assert advice.predicted_ns == approx(67_073_174, rel=0.02)
    assert "no stream or thread waits" in per_thread.obstacles[0].why


def test_in_turn_a_kernel_takes_as_long_as_where_it_ran_alone(saved):
    gpu = PretendGpu()
    gpu.launch("work", 1000, 13, **SMALL)
    gpu.synchronize()
    gpu.launch("work", 1800, 13, **SMALL)
    gpu.launch("work", 1800, 14, **SMALL)

    assert overlace.predict(saved(gpu), changes="serial").predicted_ns == approx(3e6, rel=0.01)


def test_streams_spread_the_kernels_of_a_trace_without_round_trips(saved):
    gpu = PretendGpu()
    for k in range(4):
        gpu.launch(f"work{k}", 1000, **SMALL)
    trace = saved(gpu)

    assert overlace.predict(trace, changes="streams=4").predicted_ns == approx(1015e3, rel=0.02)
    assert not any("streams" in advice.change for advice in overlace.analyze(trace).advice)


def test_a_removed_operator_takes_its_wait_and_its_caller_with_it(saved):
    def run(*, reads):
        gpu = PretendGpu()
        for step in range(6):
            with gpu.range(f"ProfilerStep#{step}"):
                gpu.think(20)
                with gpu.range("aten::mm", "cpu_op"):
                    gpu.launch("gemm", 15)
                if reads:
                    gpu.think(20)
                    with gpu.range("aten::item", "cpu_op"):
                        gpu.copy("d2h", 4, pinned=True)
                        gpu.synchronize(7)
        return saved(gpu)

    result = overlace.predict(run(reads=True), changes="remove=DtoH")

    assert result.predicted_step_ns == overlace.predict(run(reads=False)).baseline_step_ns


def test_a_wait_for_room_shrinks_with_the_kernel_that_fills_the_gpu(saved):
    gpu = PretendGpu()
    gpu.launch("filling", 10_000, 13, grid=[324, 1, 1], block=[1024, 1, 1])
    gpu._held_until[0, 14] = gpu._ends[0, 13][-1] - 5000
    gpu.launch("waiting", 100, 14, **SMALL)
    program = without_contention(study(overlace.load(saved(gpu))).timeline)

    faster = simulate(apply_all(program, parse_changes(["speed=filling:10"])))

    assert faster.span_ns < 1100 * US


@pytest.mark.parametrize(
    "name", ["rtx2080ti_cosched_whole", "rtx2080ti_cosched_sliced", "rtx3080_de_flag_sync"]
)
def test_concurrent_kernels_replay_closely(name):
    recorded = study(pair(f"{name}.sqlite")).timeline

    assert simulate(without_contention(recorded)).step_ns == approx(recorded.step_ns, rel=0.03)
