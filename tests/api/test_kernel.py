import csv
import io
import json
import re
import shlex
from pathlib import Path

import polars as pl
import pytest
from rich.console import Console
from typer.testing import CliRunner

import overlace
from overlace import OverlaceError
from overlace.cli import app
from overlace.costs.kernels.metric_table import ncu_metrics
from overlace.report.documents import document_of
from overlace.report.terminal import draw
from tests.shared_data import shared

ROOT = Path(__file__).parents[2]
NVPROF = "truth/streams/metrics/mem_mem_300000_s1.csv"
COPY = {"inst_executed": 8e6, "dram_read_bytes": 1e9, "dram_write_bytes": 1e9}
FROM_COUNTS = ("predicted_ns", "low_ns", "high_ns", "counted_ns", "basis")
_TIMED = re.compile(r"(?i)duration|throughput|cycles|utiliz|ipc|stall|achieved|sm_eff")


def workload(**op):
    usual = {"name": "copy", "grid": 65536, "block": 256, "counters": COPY}
    return {"device": "a100", "op": [usual | op]}


def first(source, **flags):
    return overlace.kernel(source, **flags).kernels.row(0, named=True)


def screen(result):
    console = Console(file=io.StringIO(), width=80)
    draw(console, document_of(result))
    return console.file.getvalue()


def test_a_copy_takes_about_its_bytes_over_the_bandwidth():
    row = first(workload(duration_us=5))

    assert 1 < row["predicted_ns"] / (2e9 / 1555) < 1.4
    assert row["low_ns"] < row["predicted_ns"] < row["high_ns"]
    assert (row["bound"], row["measured_ns"], row["occupancy"]) == ("dram", 5000, 1)
    assert row["shares"]["dram"] > 0.7 > row["shares"]["issue"]


def test_clocks_and_devices_move_the_time():
    usual_ns = first(workload())["predicted_ns"]
    slow_ns = first(workload(), clock="1410:600")["predicted_ns"]

    assert slow_ns > 1.7 * usual_ns > 2.5 * first(workload(), device="h100")["predicted_ns"]
    assert first(workload() | {"clock": "1410:600"})["predicted_ns"] == slow_ns


def test_another_block_size_keeps_the_threads():
    row = first(workload(), block=32)

    assert (row["blocks"], row["occupancy"], row["occupancy_limit"]) == (8 * 65536, 0.5, "blocks")
    assert row["baseline_ns"] == first(workload())["predicted_ns"]


@pytest.mark.parametrize(
    "file", ["traces/ncu/cc75_details_page.csv", "traces/ncu/details_page_2022.csv", NVPROF]
)
def test_times_rates_cycles_and_utilisations_do_not_enter_a_prediction(file, tmp_path):
    rows = list(csv.reader(shared(file).read_text().splitlines()))
    header = next(row for row in rows if "Metric Name" in row)
    name, value = (
        header.index("Metric Name"),
        header.index("Avg" if file == NVPROF else "Metric Value"),
    )
    timed = [row for row in rows if len(row) > value and _TIMED.search(row[name])]
    timed = [row for row in timed if "cycles_elapsed.avg.per_second" not in row[name]]  # Clocks.
    for row in timed:
        row[value] = "77"
    with (changed := tmp_path / "changed.csv").open("w", newline="") as written:
        csv.writer(written).writerows(rows)

    device = "t4" if "2022" in file else None  # That file names no GPU.
    before, after = (overlace.kernel(f, device=device).kernels for f in (shared(file), changed))

    assert len(timed) > 10 and before["predicted_ns"].null_count() == 0
    assert after.select(FROM_COUNTS).equals(before.select(FROM_COUNTS))


def report(name):
    return shared(f"truth/ncu_reports/{name}.csv")


def test_a_report_is_predicted_on_its_own_gpu_at_its_clocks_without_its_duration(tmp_path):
    header, *rows = csv.reader(report("gtx1660s_vec_add").read_text().splitlines())
    at = header.index("gpu__time_duration.sum")
    with (changed := tmp_path / "untimed.csv").open("w", newline="") as written:
        csv.writer(written).writerows(row[:at] + row[at + 1 :] for row in (header, *rows))

    result, untimed = overlace.kernel(report("gtx1660s_vec_add")), overlace.kernel(changed)

    assert (result.clock_mhz, result.memory_clock_mhz, result.what_if) == (1466, 6750, None)
    assert result.peak_bytes_per_s == pytest.approx(2 * 6750e6 * 192 / 8, rel=1e-3)
    assert result.peak_flops["fp64"] == pytest.approx(result.peak_flops["fp32"] / 32, rel=0.01)
    assert result.kernels["model_agrees"][0] and untimed.kernels["model_agrees"][0] is None
    assert untimed.kernels.select(FROM_COUNTS).equals(result.kernels.select(FROM_COUNTS))


def test_a_what_if_scales_a_time_that_has_no_counts():
    path = report("gh200_kokkos")  # L1 is 99.9% busy, at 1530 MHz.
    plain, slower, resized = first(path), first(path, clock=765), first(path, block=256)

    assert (plain["basis"], plain["counted_ns"]) == ("measured", None)
    assert plain["predicted_ns"] == slower["baseline_ns"] == plain["measured_ns"]
    assert slower["predicted_ns"] == pytest.approx(2 * plain["measured_ns"], rel=0.02)
    assert resized["low_ns"] >= 0.99 * plain["measured_ns"]


def test_a_kernel_bound_by_dram_follows_the_memory_clock():
    path = report("gtx1660s_vec_add")
    core, memory = first(path, clock=1200), first(path, clock="1466:3375")

    assert core["predicted_ns"] < 1.08 * core["measured_ns"] < memory["low_ns"] / 1.5


def test_more_sms_do_not_speed_up_contended_atomics():
    row = first(report("gtx1660s_dot_atomics"), device="h100")

    assert row["predicted_ns"] > 0.6 * row["measured_ns"]


def test_a_model_that_the_measurement_contradicts_shows_no_utilisation(tmp_path):
    header, units, row = csv.reader(report("gtx1660s_vec_add").read_text().splitlines())
    row[header.index("gpu__time_duration.sum")] = "9000"
    with (changed := tmp_path / "fast.csv").open("w", newline="") as written:
        csv.writer(written).writerows([header, units, row])

    found = first(changed)

    assert found["model_agrees"] is False
    assert {*found["shares"].values(), found["roofline_ns"], found["power_w"]} == {None}


def test_each_launch_is_scaled_from_its_own_clock():
    path = report("gtx1650_basic_set")
    kernels = overlace.kernel(path, clock=1400).kernels.filter(pl.col("measured_ns") > 1e6)
    is_slower = kernels["predicted_ns"] > kernels["measured_ns"]
    clock_mhz = kernels["measured_clock_mhz"]

    assert is_slower.filter(clock_mhz > 1500).all() and not is_slower.filter(clock_mhz < 1300).any()
    assert clock_mhz.min() < 1300 < 1500 < clock_mhz.max()


def test_advice_is_what_block_then_predicts_from_a_measured_time():
    source = workload(
        block=32,
        counters={"inst_executed": 1e7, "dram_read_bytes": 1e6},
        grid=500_000,
        duration_us=400,
    )
    advised = first(source, clock=1200)
    tried = first(source, clock=1200, block=advised["best_block"])

    assert tried["predicted_ns"] == advised["best_block_ns"] < advised["predicted_ns"]


def test_occupancy_and_waves_agree_with_nsight_computes_own():
    raw = first(shared("traces/ncu/b200_raw_page.csv"))
    details = first(shared("traces/ncu/cc75_details_page.csv"))

    assert (raw["blocks_per_sm"], raw["occupancy"], raw["occupancy_limit"]) == (
        12,
        0.75,
        "registers",
    )
    assert (details["blocks_per_sm"], details["waves"]) == (4, pytest.approx(6.4))


@pytest.mark.parametrize(
    "file",
    [
        *(f"traces/ncu/{n}.csv" for n in ("b200_raw_page", "cc75_details_page", "cc80_summary")),
        NVPROF,
        "traces/kineto/h100_bert_small.json.gz",
    ],
)
def test_a_published_file_gives_a_screen_and_json_without_nan(file):
    result = overlace.kernel(shared(file))
    printed = CliRunner().invoke(app, ["kernel", str(shared(file)), "--json"]).stdout
    lines = [line for line in screen(result).splitlines() if line != result.ncu_command]

    assert json.loads(printed) == result.to_dict()
    assert max(map(len, lines)) <= 80 and len(lines) <= 40
    assert not re.search(r"\b(nan|inf|None)\b", "\n".join(lines))


def test_the_printed_command_collects_all_that_is_missing():
    sparse = overlace.kernel(workload(counters={"inst_executed": 8e6, "ipc": 2}))
    words = shlex.split(sparse.ncu_command)[2].split(",")
    patterns = [word.removeprefix("regex:") for word in words]
    asked = [name for name in ncu_metrics() if any(re.fullmatch(p, name) for p in patterns)]

    assert "dram_bytes" in sparse.missing_counts and sparse.kernels["is_partial"][0]
    assert sparse.ncu_command in screen(sparse) and "only: ipc." in sparse.notes[0]
    assert overlace.kernel(workload(counters=dict.fromkeys(asked, 1e7))).ncu_command is None


def test_a_kernel_without_counts_has_an_occupancy_but_no_time():
    row = first(workload(counters={}, duration_us=5, registers=64))

    assert (row["predicted_ns"], row["bound"], row["power_w"]) == (None, None, None)
    assert row["occupancy"] == 0.5


def test_flags_supply_the_shape_that_nvprof_lacks():
    assert first(shared(NVPROF))["waves"] is None
    assert first(shared(NVPROF), grid=96, block="16x16")["waves"] == pytest.approx(2)


def test_counts_that_contradict_the_launch_shape_get_a_note():
    result = overlace.kernel(workload(counters={"inst_executed": 100}))

    assert "fewer instructions than its launch shape has warps" in result.notes[0]


def test_a_name_stays_text():
    assert r"[bold]k\x1b[2J" in screen(overlace.kernel(workload(name="[bold]k\x1b[2J")))


@pytest.mark.parametrize(
    ("source", "flags", "message"),
    [
        (workload(), {"block": 2048}, '"copy" needs 2,048 threads a block.* 1,024'),
        (workload(registers=128), {"block": 1024}, '"copy" needs 131,072 registers.* 65,536'),
        (workload(shared_bytes=100_000), {"device": "t4"}, "100,000 bytes of shared.* 65,536"),
        (workload(), {"block": 0}, "not a shape for --block"),
        (workload(), {"block": "-4"}, "not a shape for --block"),
        (workload(), {"grid": 4}, "Leave out --grid"),
        (workload(), {"trips": 4}, "--trips is for CUDA source"),
        (workload(), {"include_dirs": [ROOT]}, "-I is for CUDA source"),
        (workload(), {"clock": "fast"}, "not a clock setting"),
        (workload(kind="h2d", bytes=4), {}, "has no kernel"),
        ({"op": workload()["op"]}, {}, "--device"),
        (ROOT / "examples/matmul.cuu", {}, 'Did you mean "matmul.cu"'),
        (ROOT / "LICENSE", {}, "not a file that `overlace kernel` reads"),
    ],
)
def test_bad_input_names_the_cause(source, flags, message):
    with pytest.raises(OverlaceError, match=message):
        overlace.kernel(source, **flags)
