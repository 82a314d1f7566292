import json
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import pytest
from rich.console import Console

import overlace
from benchmarks.speed.schedule import seeded_workload
from overlace import OverlaceError, progress
from overlace.costs.kernels.counts import COUNTS, Launches
from overlace.program.costing.counted import launches_of, with_counts
from overlace.report.documents import document_of
from overlace.report.terminal import draw
from overlace.scheduling.from_traces import counters_by_op
from overlace.units import format_ns
from overlace.workloads.file import read_workload
from overlace.workloads.lifting import workload_program

EXAMPLES = Path(__file__).parents[2] / "examples"
MIXED = seeded_workload(1, 5)


def kernel(name, duration_us=1000, **keys):
    return {"name": name, "grid": 108, "block": 1024, "duration_us": duration_us, **keys}


def on_a100(*ops):
    return {"device": "a100", "op": list(ops)}


def compute_and_memory():
    compute, memory = {"flop_count_sp": 17e9}, {"dram_read_bytes": 1.3e9}
    return on_a100(
        kernel("sums", counters=compute),
        kernel("products", counters=compute),
        kernel("reads", counters=memory),
        kernel("scans", counters=memory),
    )


def test_symbiotic_pairs_compute_with_memory_and_says_so():
    result = overlace.schedule(compute_and_memory(), method="symbiotic")

    assert [set(r.kernels) for r in result.rounds] == [{"sums", "reads"}, {"products", "scans"}]
    assert "sums uses mostly compute and reads mostly memory" in result.rounds[0].why
    assert result.is_worth_it


def test_a_round_starts_with_its_largest_user_of_shared_memory():
    workload = on_a100(kernel("small", shared_bytes=1024), kernel("large", shared_bytes=40_000))

    assert overlace.schedule(workload, method="symbiotic").order == ["large", "small"]


def test_a_chain_is_not_worth_reordering_and_meets_its_bound():
    result = overlace.schedule(on_a100(kernel("a", stream=4), kernel("b", after="a", stream=4)))

    assert (result.order, result.streams) == (["a", "b"], [4, 4])
    assert result.predicted_ns == result.lower_bound_ns == result.serial_ns == 2_001_500
    assert not result.is_worth_it
    assert "not worth it" in result.verdict


def test_the_upload_that_unlocks_the_long_kernel_goes_first():
    uploads = [{"name": name, "kind": "h2d", "duration_us": 1000} for name in ("up_a", "up_b")]
    workload = on_a100(*uploads, kernel("a", 10, after="up_a"), kernel("b", 1000, after="up_b"))

    result = overlace.schedule(workload, budget=100)

    assert result.order[0] == "up_b"
    assert result.predicted_ns < 2_100_000 < 3_000_000 < result.given_ns


def test_waiting_for_a_late_launch_is_not_taken_for_a_gain():
    workload = on_a100(kernel("early", issue_us=0), kernel("late", issue_us=5000))

    assert overlace.schedule(workload).order == ["early", "late"]


def test_a_repeated_name_keeps_its_meaning_in_any_order(tmp_path):
    workload = on_a100(kernel("x", 5), kernel("a", after="x"), kernel("x"), kernel("b", after="x"))

    overlace.schedule(workload, budget=50, plan=tmp_path / "plan.toml")

    after = {op.name: op.after for op in read_workload(tmp_path / "plan.toml").ops}
    assert after == {"x": [], "a": ["x"], "x#2": [], "b": ["x#2"]}


def test_a_plan_keeps_every_key_and_finds_its_sources(tmp_path):
    source = EXAMPLES / "four_kernels.toml"
    overlace.schedule(source, method="symbiotic", plan=tmp_path / "plan.toml")

    given, plan = read_workload(source), read_workload(tmp_path / "plan.toml")

    def keys(workload):
        return {op.name: msgspec.structs.replace(op, stream=None, source=[]) for op in workload.ops}

    assert (keys(plan), plan.buffers) == (keys(given), given.buffers)
    assert (tmp_path / plan.ops[0].sources[0]).samefile(EXAMPLES / "four_kernels.cu")


def test_the_stream_limit_holds():
    assert len(set(overlace.schedule(MIXED, streams=2, budget=100).streams)) == 2


def test_equal_seeds_give_equal_results_and_the_budget_is_kept():
    workload = seeded_workload(0, 30, has_dependencies=True)

    one, again, other = (overlace.schedule(workload, budget=120, seed=s) for s in (1, 1, 2))

    assert one.to_dict() == again.to_dict()
    assert one.order != other.order
    assert one.simulations == 120


def test_an_interrupted_search_returns_its_best_so_far():
    def interrupt(task, share_done):
        if task.startswith("Searching") and share_done > 0.15:
            raise KeyboardInterrupt

    with progress.reported_to(interrupt):
        result = overlace.schedule(MIXED, budget=2000)

    assert result.was_interrupted
    assert 300 < result.simulations < 500
    assert result.predicted_ns < result.given_ns
    assert result.notes[0].startswith("Interrupted")


@pytest.mark.parametrize("method", ["search", "symbiotic", "exhaustive"])
def test_energy_is_saved_at_lower_clocks_and_the_plan_holds_them(method, tmp_path):
    fast = overlace.schedule(MIXED, method=method, budget=60)
    frugal = overlace.schedule(
        MIXED, method=method, budget=60, objective="energy", plan=tmp_path / "plan.toml"
    )

    assert frugal.energy_j < fast.energy_j
    assert frugal.predicted_ns > fast.predicted_ns
    assert read_workload(tmp_path / "plan.toml").clock == frugal.clock != fast.clock
    assert overlace.predict(tmp_path / "plan.toml").predicted_ns == frugal.predicted_ns
    assert (np.diff([point.predicted_ns for point in frugal.front]) > 0).all()
    assert (np.diff([point.energy_j for point in frugal.front]) < 0).all()
    assert frugal.front[-1].energy_j == frugal.energy_j


def test_a_deadline_and_edp_each_choose_from_the_front():
    frugal = overlace.schedule(MIXED, method="symbiotic", objective="energy")
    second = frugal.front[1]

    timely = overlace.schedule(
        MIXED, method="symbiotic", objective="energy", deadline=second.predicted_ns
    )
    balanced = overlace.schedule(MIXED, method="symbiotic", objective="edp")

    assert timely.clock == second.clock != frugal.clock
    assert balanced.clock == min(frugal.front, key=lambda p: p.predicted_ns * p.energy_j).clock


def test_a_deadline_that_cannot_be_met_gives_the_best_time():
    with pytest.raises(OverlaceError, match=r"500 µs cannot be met.*best time found is 1.00 ms"):
        overlace.schedule(on_a100(kernel("only")), deadline="0.5ms")


def test_a_power_cap_costs_time_and_bounds_the_mean_power_too():
    free = overlace.schedule(compute_and_memory(), budget=60)
    cap_w = 0.8 * free.peak_power_w

    capped = overlace.schedule(compute_and_memory(), budget=60, power_cap=f"{cap_w}W")

    assert capped.energy_j / capped.predicted_ns * 1e9 <= capped.peak_power_w <= cap_w
    assert capped.predicted_ns > free.predicted_ns


def test_programs_that_share_a_gpu_each_keep_their_order(tmp_path):
    trace, path = EXAMPLES / "synthetic_training.json.gz", tmp_path / "plan.json"
    alone = overlace.schedule(trace, range="step@-1", budget=10)

    both = overlace.schedule(trace, trace, range="step@-1", budget=40, plan=path)

    for prefix in ("1/", "2/"):
        assert [name[2:] for name in both.order if name.startswith(prefix)] == alone.order
    assert alone.predicted_ns - alone.outside_ns < both.predicted_ns < both.serial_ns
    assert overlace.predict(path).predicted_ns == both.predicted_ns


def test_a_wait_on_the_host_is_a_dependency_of_a_trace(tmp_path):
    """A pageable copy blocks the host, so the kernel on the other stream is launched after it."""
    upload = {"name": "upload", "kind": "h2d", "pinned": False, "bytes": 10**7, "stream": 1}
    trace = overlace.load(on_a100(upload, kernel("reader", stream=2)))

    overlace.schedule(trace, plan=tmp_path / "plan.toml")

    first, second = read_workload(tmp_path / "plan.toml").ops
    assert (first.kind, second.name, second.after) == ("h2d", "reader", [first.name])


def test_every_count_survives_the_way_into_a_plan():
    counts = {name: 0.5 if name.endswith("share") else 1000 + k for k, name in enumerate(COUNTS)}
    launches = Launches.of(blocks=108, threads_per_block=1024, **counts)
    program = workload_program(read_workload(on_a100(kernel("k"))))

    (counters,) = counters_by_op(with_counts(program, launches, np.array([0])))

    again = workload_program(read_workload(on_a100(kernel("k", counters=counters))))
    assert {name: getattr(launches_of(again, np.array([0])), name)[0] for name in COUNTS} == counts


def test_exhaustive_refuses_ten_independent_kernels():
    with pytest.raises(OverlaceError, match=r"at most 362,880 launch orders.*--method search"):
        overlace.schedule(seeded_workload(0, 10), method="exhaustive")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "symbiotik"}, 'Did you mean "symbiotic"'),
        ({"objective": "speed"}, "time, energy, edp"),
        ({"deadline": "soon"}, "not a time"),
        ({"power_cap": "nan"}, "not a power cap"),
        ({"power_cap": 5, "budget": 10}, "lowest peak is"),
        ({"budget": 0}, "--budget is 0"),
        ({"streams": 1.5}, "--streams is 1.5"),
        ({"seed": -1}, "--seed is -1"),
        ({"backend": "cuda"}, "Add --run"),
        ({"plan": "no/such/folder/plan.toml"}, "no folder"),
        ({"plan": "same", "emit": "same"}, "--plan and --emit would both write same"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(OverlaceError, match=message):
        overlace.schedule(MIXED, **options)


def test_a_plan_does_not_overwrite_its_source(tmp_path):
    path = tmp_path / "work.json"
    path.write_text(json.dumps(on_a100(kernel("only"))))

    with pytest.raises(OverlaceError, match="would be overwritten"):
        overlace.schedule(path, plan=path)


def test_the_command_prints_what_the_function_returns_and_emits_cuda(tmp_path):
    source, emitted = EXAMPLES / "four_kernels.toml", tmp_path / "plan.cu"
    flags = ["--budget", "50", "--objective", "edp", "--json", "--emit", emitted]

    printed = subprocess.check_output(
        [sys.executable, "-m", "overlace", "schedule", source, *flags]
    )

    assert json.loads(printed) == overlace.schedule(source, budget=50, objective="edp").to_dict()
    assert "black_scholes" in emitted.read_text()


def test_a_plan_is_measured_only_under_run(tmp_path):
    pytest.importorskip("pyopencl")
    code = tmp_path / "fill.cl"
    code.write_text("kernel void fill(global int *out) { out[get_global_id(0)] = 7; }")
    source = {
        **on_a100(kernel("fill", grid=1, block=32, source=str(code), args=["out"])),
        "buffers": {"out": {"type": "int32", "length": 32}},
    }

    result = overlace.schedule(source, method="symbiotic", run=True, backend="opencl")

    assert result.measured_ns == result.run.measured_ns > 0
    draw(console := Console(record=True), document_of(result))
    assert format_ns(result.measured_ns) in console.export_text().partition("As given")[0]
    code.write_text("not a program")
    assert overlace.schedule(source, method="symbiotic").run is None


def test_a_power_cap_finds_the_fastest_order_at_a_lower_clock():
    work = on_a100(*(kernel(f"k{k}", grid=54, block=512) for k in range(4)))
    free = overlace.schedule(work, objective="edp", budget=200)

    for point in free.front:
        capped = overlace.schedule(work, power_cap=point.peak_power_w + 0.1, budget=200)
        assert capped.predicted_ns <= point.predicted_ns * 1.001


def test_a_plan_never_overwrites_a_kernels_source(tmp_path):
    source, work = tmp_path / "k.cu", tmp_path / "work.json"
    source.write_text("__global__ void k() {}")
    work.write_text(json.dumps(on_a100(kernel("k", source="k.cu"))))

    with pytest.raises(OverlaceError, match="would be overwritten"):
        overlace.schedule(work, plan=source)
    assert source.read_text() == "__global__ void k() {}"


def test_copies_without_any_after_keep_their_streams_order():
    copy = {"bytes": 10_000_000, "stream": 1}
    work = on_a100(
        {"name": "up", "kind": "h2d", **copy},
        kernel("sum", stream=1),
        {"name": "down", "kind": "d2h", **copy},
    )

    result = overlace.schedule(work, budget=100)

    assert result.order == ["up", "sum", "down"]
    assert result.predicted_ns >= 0.99 * result.given_ns


def test_waiting_for_an_issue_time_is_no_saving():
    work = on_a100(kernel("early", 100, stream=1), kernel("late", 1000, issue_us=5000, stream=2))

    result = overlace.schedule(work, method="symbiotic")

    assert result.order[0] == "late"
    assert not result.is_worth_it


def test_one_name_for_different_kernels_is_numbered():
    result = overlace.schedule(on_a100(kernel("k", 100), kernel("k", 900)), budget=20)

    assert sorted(result.order) == ["k", "k#2"]


def test_the_range_covers_what_a_new_clock_leaves_open():
    work = on_a100(kernel("k"))
    usual, slowed = (overlace.schedule(work, objective=goal) for goal in ("time", "energy"))
    predicted = overlace.predict(work, changes=[f"clock={slowed.clock}"])

    assert slowed.clock != usual.clock
    assert slowed.low_ns == pytest.approx(predicted.low_ns, rel=0.02)
    assert slowed.high_ns == pytest.approx(predicted.high_ns, rel=0.02)
