"""The peak of memory, its owners, and what changes make of it."""

import pytest

import overlace
from examples.pretend_gpu import PretendGpu
from overlace.analysis.memory import HELD_BEFORE, Owner
from overlace.report.html import charts
from tests.shared_data import shared

GB = 10**9


def training(path, activation_bytes=2 * GB, has_memory_events=True):
    """Host-bound steps, with 3 GB held before, activations, and 1 GB each of gradients and scratch."""
    gpu, allocated = PretendGpu(), [3 * GB]

    def operator(name, kernel, *events):
        with gpu.range(name, "cpu_op"):
            for address, size in events if has_memory_events else ():
                gpu.think(1)
                allocated[0] += size
                args = {"Addr": address, "Bytes": size, "Total Allocated": allocated[0]}
                args |= {"Device Type": 1, "Device Id": 0}
                where = {"pid": 4242, "tid": gpu.thread, "ts": gpu.now}
                gpu.events.append({"ph": "i", "name": "[memory]", "args": args} | where)
            gpu.think(200)
            gpu.launch(kernel, 10)

    for step in range(4):
        with gpu.range(f"ProfilerStep#{step}"):
            operator("aten::linear", "ampere_sgemm_128x64_tn", (16, activation_bytes))
            backward = "autograd::engine::evaluate_function: AddmmBackward0"
            operator(backward, "ampere_sgemm_128x64_nt", (32, GB), (16, -activation_bytes))
            with gpu.range("Optimizer.step#SGD.step"):
                gpu.think(5)
                events = (48, GB), (48, -GB), (32, -GB)
                operator("aten::_foreach_add_", "multi_tensor_apply_kernel", *events)
    return gpu.save(path / "training.json")


def test_a_trace_without_memory_events_has_no_memory(tmp_path):
    trace = training(tmp_path, has_memory_events=False)
    result = overlace.analyze(trace)
    assert result.to_dict()["memory"] is None
    assert "could not be checked" in next(a for a in result.advice if "batch" in a.change).how
    assert overlace.predict(trace, changes="batch=2").peak_bytes is None


def test_the_owners_are_those_whose_allocations_are_live_at_the_peak(tmp_path):
    memory = overlace.analyze(training(tmp_path), advice=False).memory
    assert memory.peak_bytes == 6 * GB
    assert memory.owners == [
        Owner(name=HELD_BEFORE, bytes=3 * GB, count=None),
        Owner(name="aten::linear", bytes=2 * GB, count=1),
        Owner(name="AddmmBackward0", bytes=GB, count=1),
    ]
    assert max(point.y for point in charts.memory_curve(memory)[0].series[0].points) == 6 * GB


def test_of_several_ranks_the_fullest_is_reported(tmp_path):
    for rank, size in enumerate((2 * GB, 5 * GB)):
        training(tmp_path, size).rename(tmp_path / f"rank{rank}.json")
    memory = overlace.analyze(tmp_path, advice=False).memory
    assert (memory.rank, memory.peak_bytes) == (1, 9 * GB)


@pytest.mark.parametrize(("factor", "peak_gb"), [(4, 12), (0.25, 5)])
def test_only_activations_follow_the_batch(tmp_path, factor, peak_gb):
    result = overlace.predict(training(tmp_path), changes=f"batch={factor}")
    assert (result.baseline_peak_bytes, result.peak_bytes) == (6 * GB, peak_gb * GB)
    assert not result.exceeds_memory


def test_a_prediction_beyond_the_capacity_says_so_first(tmp_path, capsys):
    result = overlace.predict(training(tmp_path), changes="batch=32")
    result.show()
    assert result.exceeds_memory and result.notes[0].startswith("It does not fit")
    assert capsys.readouterr().out.splitlines()[2].startswith("It does not fit")


def test_a_smaller_gpu_can_lack_the_memory(tmp_path):
    assert overlace.predict(training(tmp_path, 20 * GB), changes="device=t4").exceeds_memory


@pytest.mark.parametrize(("size_gb", "advised"), [(12, ["batch=2"]), (25, [])])
def test_advice_stays_within_the_memory(tmp_path, size_gb, advised):
    result = overlace.analyze(training(tmp_path, size_gb * GB))
    assert [advice.change for advice in result.advice if "batch" in advice.change] == advised
    assert [e.reason for e in result.not_advised if e.change == "batch=4"] == ["memory"]


def test_the_peak_of_a_real_trace_is_its_allocators():
    trace = overlace.load(shared("truth/before_after/mi300_bert.json.gz"))
    memory = overlace.analyze(trace, advice=False).memory
    assert memory.peak_bytes == trace.allocations["allocated_bytes"].max()
    assert sum(owner.bytes for owner in memory.owners) == memory.peak_bytes
