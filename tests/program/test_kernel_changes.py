"""Counts joined to programs, and the changes that go through the kernel model."""

import pytest
from pytest import approx

import overlace
from examples.pretend_gpu import PretendGpu

THREADS = 1 << 24
STREAMING = {
    "inst_executed": THREADS / 32 * 12,
    "dram__bytes_read.sum": 16 * THREADS,
    "dram__bytes_write.sum": 8 * THREADS,
}
COMPUTING = {
    "inst_executed": THREADS / 32 * 400,
    "flop_count_sp": THREADS * 780,
    "inst_fp_32": THREADS * 390,
    "dram__bytes_read.sum": 4096,
    "dram__bytes_write.sum": 4096,
}


def op(name, counters, block=256, threads=THREADS, **more):
    return {"name": name, "grid": threads // block, "block": block, "counters": counters} | more


def predict(*ops, changes=(), **top):
    return overlace.predict({"device": "a100", "op": list(ops)} | top, changes=changes)


def slowdown(counters, change):
    result = predict(op("k", counters), changes=[change])
    return result.predicted_ns / result.baseline_ns


def test_a_kernel_with_counts_alone_takes_the_models_time_and_range():
    workload = {"device": "a100", "op": [op("k", STREAMING | {"ipc": 1.5})]}
    result, modelled = (
        overlace.predict(workload),
        overlace.kernel(workload).kernels.row(0, named=True),
    )

    assert result.predicted_ns == approx(modelled["predicted_ns"], abs=1)
    assert result.low_ns <= modelled["low_ns"] and result.high_ns >= modelled["high_ns"]
    assert any("Ignored" in note and "ipc" in note for note in result.notes)


def test_each_kernel_follows_the_clock_of_what_bounds_it():
    assert slowdown(COMPUTING, "clock=705") == approx(2, rel=0.05)
    assert slowdown(STREAMING, "clock=1100") < 1.1
    assert slowdown(STREAMING, "clock=1410:608") == approx(2, rel=0.15)


def test_a_measured_time_is_scaled_from_the_clocks_that_it_was_taken_at():
    timed = op("k", COMPUTING, duration_us=3000)

    assert predict(timed, clock="705:1215", changes=["clock=705:1215"]).predicted_ns == 3_000_000
    assert predict(timed, clock="705:1215", changes=["clock=1410"]).predicted_ns == approx(
        1_500_000, rel=0.05
    )


def test_a_lower_clock_saves_energy_where_memory_is_the_limit():
    result = predict(op("k", STREAMING), changes=["clock=1100"])

    assert 50 < result.baseline_energy_j / result.baseline_ns * 1e9 < 400
    assert result.energy_j < result.baseline_energy_j


def test_another_gpu_is_surer_with_counts_than_without():
    counted, bare = (
        predict(op("k", c, duration_us=300), changes=["device=h100"]) for c in (STREAMING, {})
    )

    assert counted.predicted_ns == approx(300_000 * 1555 / 3352, rel=0.2)
    assert counted.high_ns / counted.low_ns < bare.high_ns / bare.low_ns


def test_tiny_blocks_are_a_loss_and_oversized_ones_an_error():
    assert slowdown(STREAMING, "block=k:32") > 1.1
    with pytest.raises(overlace.OverlaceError, match="1,024"):
        slowdown(STREAMING, "block=k:2048")


def test_kernels_that_need_different_resources_get_along_better():
    def overlap_gain(first, second):
        ops = [
            op(n, c, threads=108 * 1024, duration_us=us)
            for n, (c, us) in zip("ab", (first, second), strict=True)
        ]
        return (first[1] + second[1]) * 1000 / predict(*ops).predicted_ns

    memory, arithmetic = (STREAMING, 290), (COMPUTING, 750)

    assert overlap_gain(memory, arithmetic) > 1.1 * overlap_gain(arithmetic, arithmetic)


@pytest.fixture
def trace_and_counters(saved, tmp_path):
    gpu = PretendGpu()
    for _ in range(5):
        gpu.launch(
            "void triad<double>(double*, double const*)",
            900,
            grid=[THREADS // 32, 1, 1],
            block=[32, 1, 1],
        )
        gpu.launch("other(int)", 100, grid=[1, 1, 1], block=[32, 1, 1])
        gpu.synchronize()
    launch = (
        f'"0","1","a","triad<double>(double *)","(32, 1, 1)","({THREADS // 32}, 1, 1)","8.0","s"'
    )
    header = '"ID","Process ID","Process Name","Kernel Name","Block Size","Grid Size","CC","Section Name",'
    metrics = {
        name.replace("inst_executed", "smsp__inst_executed.sum"): value
        for name, value in STREAMING.items()
    }
    rows = [f'{launch},"{name}","","{value:.0f}"' for name, value in metrics.items()]
    (path := tmp_path / "counts.csv").write_text(
        "\n".join([header + '"Metric Name","Metric Unit","Metric Value"', *rows])
    )
    return saved(gpu), path


def test_counters_tell_how_far_a_hot_kernel_is_from_its_limit(trace_and_counters):
    trace, counters = trace_and_counters
    result = overlace.analyze(trace, counters=counters)

    assert any("triad at its dram limit" in ceiling.title for ceiling in result.ceilings)
    tried = {entry.change: entry.speedup for entry in (*result.advice, *result.not_advised)}
    assert tried["block=triad:128"] > 1
    assert any("90% of kernel time" in note for note in result.notes)


def test_counters_of_another_program_are_refused(trace_and_counters):
    with pytest.raises(overlace.OverlaceError, match="has the name and launch shape"):
        overlace.predict("examples/synthetic_training.json.gz", counters=trace_and_counters[1])


def test_a_partition_costs_a_memory_bound_kernel_little_and_stays_under_the_power_limit():
    ops = [op(name, COMPUTING) for name in "abcdef"]
    shared = predict(*ops, changes=[f"sms={name}:18" for name in "abcdef"])

    assert slowdown(STREAMING, "sms=k:54") < 1.2 < 1.8 < slowdown(COMPUTING, "sms=k:54")
    assert 200 < shared.energy_j / shared.predicted_ns * 1e9 <= 400.001


def test_a_larger_block_invents_no_threads():
    tiny = op("k", {}, block=32, threads=32, duration_us=1000)

    assert predict(tiny, changes=["block=k:1024"]).predicted_ns == 1_000_000
