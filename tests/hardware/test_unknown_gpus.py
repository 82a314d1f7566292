"""A GPU that is not built in gets the rates that its trace states or shows, and no others."""

from dataclasses import replace

import pytest
from pytest import approx

import overlace
from examples.pretend_gpu import PretendGpu
from overlace.errors import OverlaceError
from overlace.trace.tables import DeviceInfo
from tests.shared_data import shared

SHAPE = {"grid": [4096, 1, 1], "block": [256, 1, 1]}
PRODUCT = "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n"
UNKNOWN = {"name": "NVIDIA X1", "compute_capability": (9, 0), "sm_count": 132}
STATED = {**UNKNOWN, "clock_mhz": 1980.0, "memory_bytes_per_s": 3352e9}
DEVICE_FILE = """format = 1
name = "My X1"
architecture = "sm_90"
[spec]
sm_count = 132
clock_mhz = 1980
memory_bytes_per_s = 3352e9
tdp_w = 500
peak_flops.fp16 = 494.7e12
"""


@pytest.fixture
def recorded(tmp_path):
    def trace(gpu, **stated):
        gpu.synchronize()
        loaded = overlace.load(gpu.save(tmp_path / "trace.json"))
        return replace(loaded, devices=(DeviceInfo(index=0, **stated),))

    return trace


@pytest.fixture
def device_file(tmp_path):
    path = tmp_path / "x1.toml"
    path.write_text(DEVICE_FILE)
    return path


def kernels(name="work"):
    gpu = PretendGpu()
    for _ in range(4):
        gpu.launch(name, 1000, **SHAPE)
    return gpu


def products(duration_us):
    """Each has 1.1 TFLOP."""
    gpu = PretendGpu()
    inputs = {"Input Dims": [[8192, 8192]] * 2, "Input type": ["c10::BFloat16"] * 2}
    for _ in range(4):
        with gpu.range("aten::mm", "cpu_op", **inputs):
            gpu.launch("product", duration_us, **SHAPE)
    return gpu


def slowdown(trace, *changes):
    result = overlace.predict(trace, changes=changes)
    return result.predicted_ns / result.baseline_ns


@pytest.mark.parametrize("gpu", [kernels, lambda: kernels(PRODUCT), lambda: products(1500)])
def test_an_h100_computes_as_fast_as_an_h800(recorded, gpu):
    assert slowdown(recorded(gpu(), name="NVIDIA H800"), "device=h100") == 1


def test_products_without_shapes_follow_the_tensor_peak(recorded):
    assert slowdown(recorded(kernels(PRODUCT), name="NVIDIA H800"), "device=h20") > 4


@pytest.mark.parametrize("change", ["device=h100", "clock=1200", "block=work:64"])
def test_a_change_that_needs_unknown_rates_is_refused_with_the_remedy(recorded, change):
    with pytest.raises(OverlaceError, match=r"NVIDIA X1.*clock_mhz.*calibrate.*recorded_on="):
        slowdown(recorded(kernels(), **UNKNOWN), change)


def test_the_shared_gb300_is_not_slower_than_an_h100():
    with pytest.raises(OverlaceError, match="NVIDIA GB300 that are unknown"):
        overlace.predict(shared("cases/made/gb300.json"), changes=["device=h100"])


def test_other_changes_work_and_have_no_energy(recorded):
    result = overlace.predict(recorded(kernels(), **UNKNOWN), changes=["speed=work:2"]).to_dict()

    assert result["predicted_ns"] == approx(2e6, rel=0.01)
    assert (result["baseline_energy_j"], result["energy_j"]) == (None, None)


def test_stated_rates_move_plain_kernels_but_give_no_tensor_peak(recorded):
    assert slowdown(recorded(kernels(), **STATED), "device=h100") == approx(1, rel=0.03)
    with_products = recorded(kernels(PRODUCT), **STATED)
    assert slowdown(with_products, "clock=990") == approx(1.8, rel=0.05)
    with pytest.raises(OverlaceError, match=r"unknown: peak_flops\.bf16\."):
        slowdown(with_products, "device=h100")


@pytest.mark.parametrize("duration_us", [600, 6000])
def test_operators_with_shapes_show_the_rate(recorded, duration_us):
    result = overlace.predict(recorded(products(duration_us), **UNKNOWN), changes=["device=h100"])

    # 4 x 1.1 TFLOP at the sustained 75% of 989 TFLOP/s, however fast the unknown GPU was.
    assert result.predicted_ns == approx(5.9e6, rel=0.01)


def test_a_device_file_says_what_the_trace_ran_on(recorded, device_file):
    trace, described = recorded(products(3000), **UNKNOWN), f"recorded_on={device_file}"

    assert slowdown(trace, described) == 1
    # The H100 has twice the peak but only 1.4 times the watts, so it sustains less of it.
    assert slowdown(trace, described, "device=h100") == approx(0.58, rel=0.05)
    with pytest.raises(OverlaceError, match="ran on 132 SMs"):
        slowdown(trace, "recorded_on=a100")


def test_a_device_file_gets_no_tensor_peak_that_it_does_not_state(recorded, device_file):
    device_file.write_text(DEVICE_FILE.replace("peak_flops.fp16", "#"))

    with pytest.raises(OverlaceError, match=r"My X1 that are unknown: peak_flops\.bf16"):
        slowdown(recorded(products(1500), name="NVIDIA H800"), f"device={device_file}")


@pytest.mark.parametrize("pinned", [True, False])
def test_copies_over_nvlink_c2c_slow_down_on_pcie(recorded, pinned):
    gpu = PretendGpu(pinned_bytes_per_us=335_000, pageable_bytes_per_us=150_000)
    gpu.copy("h2d", 10**9, pinned=pinned)

    result = overlace.predict(recorded(gpu, name="NVIDIA GH200 480GB"), changes=["device=h100"])

    assert result.predicted_ns == approx(20e6, rel=0.01)


def test_a_schedule_is_for_time_alone_and_its_plan_opens(recorded, tmp_path):
    trace, plan = recorded(kernels(), **UNKNOWN), tmp_path / "plan.toml"

    result = overlace.schedule(trace, budget=4, deadline="1s", plan=plan, html=tmp_path / "p.html")
    result.show()

    assert result.device == "NVIDIA X1"
    assert (result.clock, result.energy_j, result.peak_power_w, result.front) == (*[None] * 3, [])
    reopened = overlace.predict(plan)
    assert reopened.predicted_ns == pytest.approx(result.predicted_ns, rel=0.01)
    assert reopened.energy_j is None


@pytest.mark.parametrize("goal", [{"objective": "energy"}, {"power_cap": 450}])
def test_a_schedule_for_power_needs_a_device_file(recorded, device_file, goal):
    trace = recorded(kernels(), **STATED)

    with pytest.raises(OverlaceError, match="unknown: tdp_w"):
        overlace.schedule(trace, budget=4, **goal)
    assert 0 < overlace.schedule(trace, budget=4, device=device_file, **goal).peak_power_w <= 500


def test_a_schedule_keeps_the_clock_that_the_trace_states(recorded):
    trace = recorded(kernels(), name="Tesla V100-SXM2-16GB", clock_mhz=1380.0)

    assert overlace.schedule(trace, budget=4).clock == "1380:877"


def test_kernel_gives_occupancy_and_no_peaks(recorded, tmp_path):
    result = overlace.kernel(recorded(kernels(), **UNKNOWN), html=tmp_path / "k.html")
    result.show()

    assert (result.clock_mhz, result.peak_bytes_per_s) == (None, None)
    assert set(result.peak_flops.values()) == {None}
    assert result.kernels["blocks_per_sm"].to_list() == [8]


def test_counts_give_no_time_without_rates():
    op = {"name": "k", "grid": 4096, "block": 256, "counters": {"inst_executed": 8e6}}
    workload = {"device": "sm_90:114", "op": [op]}

    result = overlace.kernel(workload)

    assert result.kernels.select("predicted_ns", "power_w").row(0) == (None, None)
    assert any("clock_mhz" in note for note in result.notes)
    with pytest.raises(OverlaceError, match="needs duration_us, or a device file"):
        overlace.predict(workload)
    timed = overlace.predict({**workload, "op": [op | {"duration_us": 5}]})
    assert timed.predicted_ns == 5000
