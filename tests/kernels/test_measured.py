"""The diagnosis from what a report measured, against the right readings of published reports."""

import csv
import io
from functools import cache

import pytest
from rich.console import Console

import overlace
from overlace.report.documents import document_of
from overlace.report.terminal import draw
from tests.shared_data import shared

TEXT = """\
[7] app@127.0.0.1
  flip(float *, int) (256, 256, 1)x(32, 8, 1), Context 1, Stream 7, Device 0, CC 8.6
    Section: GPU Speed Of Light Throughput
    ----------------------- ----------- ------------
    Metric Name             Metric Unit Metric Value
    ----------------------- ----------- ------------
    Memory Throughput                 %        90.00
    DRAM Throughput                   %        50.00
    Duration                         ms {time:>12}
    L1/TEX Cache Throughput           %        90.00
    Compute (SM) Throughput           %        20.00
    ----------------------- ----------- ------------

    OPT   This kernel has uncoalesced shared accesses resulting in a total of 900 excessive
          wavefronts (90% of the total 1000 wavefronts).
"""
SECTORS = "l1tex__average_t_sectors_per_request_pipe_lsu_mem_global_op_ld.ratio"


@cache
def report(name):
    return overlace.kernel(shared(f"truth/ncu_reports/{name}.csv"))


def screen(result):
    console = Console(file=io.StringIO(), width=200)
    draw(console, document_of(result))
    return console.file.getvalue()


@pytest.mark.parametrize(
    ("name", "bound", "fix", "said"),
    [
        ("gtx1660s_dot_atomics", "atomics", "atomics", ("2.17 ms", "L2 6%", "DRAM 1%")),
        ("rtx3070_scan_barriers", "barrier", "barrier", ("DRAM 53%", "barriers 58%")),
        ("gh200_kokkos", "l1", "l1", ("L1 99.9%", "46% achieved")),
        ("gtx1650_basic_set", "latency", "latency", ("100% achieved", "3.36 ms to 248 ms")),
        ("v100_threads_in_grid_column", "latency", "registers", ("4,096 blocks", "12.8")),
        ("gtx1660s_vec_add", "dram", "dram", ("DRAM 92%", "up to 1.09x")),
        ("gtx1660s_gemm_naive", "l1", "l1", ("the global memory queue 73%",)),
    ],
)
def test_a_published_report_gets_its_right_reading(name, bound, fix, said):
    first, text = report(name).kernels.row(0, named=True), screen(report(name))

    assert (first["measured_bound"], first["findings"][0]["kind"]) == (bound, fix)
    assert [words for words in said if words not in text] == []
    assert "at least" not in text and "ncu --metrics" not in text


def test_a_ceiling_holds_the_gain_that_the_fix_really_gave():
    naive, fixed = report("gtx1660s_dot_atomics").kernels.to_dicts()

    assert (
        1 < naive["findings"][0]["max_speedup"] / (naive["measured_ns"] / fixed["measured_ns"]) < 3
    )


def test_the_roofline_shows_the_measured_rate():
    roofline = document_of(report("gtx1660s_gemm_naive")).charts()[0]

    assert roofline.series[-1].points[0].y == pytest.approx(2 * 1024**3 / 4.79e-3, rel=0.01)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_printed_text_is_diagnosed_and_unlike_launches_stay_apart(tmp_path, encoding):
    path = tmp_path / "ncu.txt"
    text = "".join(TEXT.format(time=time) for time in ("1.50", "1.52", "9.00"))
    path.write_text(text, encoding, newline="\r\n")
    result = overlace.kernel(path)
    first = result.kernels.row(0, named=True)

    assert (first["measured_ns"], first["blocks"], first["measured_bound"]) == (1.5e6, 65536, "l1")
    # Without its conflicts, DRAM is the next to fill.
    assert [(f["kind"], f["max_speedup"]) for f in first["findings"]] == [("bank_conflicts", 2)]
    assert "9.00 ms" in screen(result) and "1.52 ms" in screen(result)


def launch(tmp_path, block="32, 32, 1", grid="4096, 64, 1", **metrics):
    """The result for a raw page of one launch on an A100."""
    cells = {"ID": 0, "Kernel Name": "k", "Block Size": f"({block})", "Grid Size": f"({grid})"}
    cells |= {"CC": "8.0", "device__attribute_display_name": "NVIDIA A100-SXM4-40GB"}
    cells |= {"gpu__time_duration.sum": 5e6, "launch__registers_per_thread": 40, **metrics}
    units = ["ns" if "duration" in name else "" for name in cells]
    with (path := tmp_path / "raw.csv").open("w") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([cells, units, cells.values()])
    return overlace.kernel(path)


@pytest.mark.parametrize(
    ("shape", "metrics", "is_advised"),
    [
        ({}, {SECTORS: 4}, True),
        ({}, {}, False),
        ({}, {SECTORS: 32}, False),
        ({}, {SECTORS: 4, "smsp__warp_issue_stalled_barrier_per_warp_active.pct": 40}, False),
        ({}, {SECTORS: 4, "launch__shared_mem_per_block_static": 4096}, False),
        ({"block": "1024, 1, 1", "grid": "1, 1, 1"}, {}, False),
    ],
)
def test_unseen_code_is_advised_a_block_only_where_nothing_speaks_against_it(
    tmp_path, shape, metrics, is_advised
):
    assert launch(tmp_path, **shape, **metrics).kernels["best_block_ns"].count() == is_advised


def test_a_file_without_throughputs_is_sent_to_the_full_set(tmp_path):
    result = launch(tmp_path, **{"smsp__inst_executed.sum": 1e6})

    assert "5.00 ms measured" in screen(result)
    assert "ncu --set full" in screen(result) and "ncu --metrics" not in screen(result)


def test_bank_conflicts_come_first_where_they_fill_turings_l1(tmp_path):
    share, stage = ".pct_of_peak_sustained_elapsed", "l1tex__data_pipe_lsu_wavefronts"
    metrics = {f"l1tex__throughput.avg{share}": 90, f"{stage}.avg{share}": 45}
    metrics |= {f"{stage}_mem_shared.sum{share}": 45, f"{stage}_mem_shared.sum": 1000}
    metrics |= {"derived__memory_l1_wavefronts_shared_excessive": 750}
    first = launch(tmp_path, **metrics).kernels["findings"][0][0]

    assert (first["kind"], first["max_speedup"]) == ("bank_conflicts", 4)


def test_occupancy_far_under_the_possible_is_a_finding(tmp_path):
    metrics = {"sm__warps_active.avg.pct_of_peak_sustained_active": 40}
    metrics |= {"sm__maximum_warps_per_active_cycle_pct": 80, "launch__waves_per_multiprocessor": 9}
    first = launch(tmp_path, **metrics).kernels["findings"][0][0]

    assert (first["kind"], first["max_speedup"]) == ("short_warps", 2)


def test_the_load_of_one_active_sm_does_not_cap_the_gain_of_more_blocks(tmp_path):
    metrics = {"sm__inst_issued.avg.pct_of_peak_sustained_active": 20}
    metrics |= {"sm__throughput.avg.pct_of_peak_sustained_elapsed": 0.2}
    metrics |= {"launch__waves_per_multiprocessor": 0.01}
    first = launch(tmp_path, grid="1, 1, 1", **metrics).kernels["findings"][0][0]

    assert (first["kind"], first["max_speedup"]) == ("grid", 100)


def test_a_failed_profile_is_called_one(tmp_path):
    failed = launch(tmp_path, "0, 0, 0", "0, 0, 0", **{"gpu__time_duration.sum": "nan"})

    assert [note[:20] for note in failed.notes] == ["Nothing was measured"]


def test_a_page_names_each_kernel_that_it_explains():
    html = report("gtx1660s_dot_atomics").page().html

    assert "<h2>dot_prod_naive</h2>" in html and "<h2>dot_prod</h2>" in html


def test_nvprofs_levels_name_the_limiter():
    result = overlace.kernel(shared("truth/streams/metrics/cmp_cmp_46000_s1.csv"))

    assert result.kernels["measured_bound"][0] == "fp32"


def test_a_fix_quotes_the_throughput_that_the_screen_lists(tmp_path):
    # L1's 90% is of its SM's active cycles, which makes 89% of the whole time.
    cycles = """\
    Elapsed Cycles                cycle      1000000
    SM Active Cycles              cycle       990000
    Duration """
    text = TEXT.format(time="1.00").partition("    OPT")[0].replace("    Duration ", cycles)
    (path := tmp_path / "ncu.txt").write_text(text)

    shown = screen(overlace.kernel(path, device="a100"))

    assert "L1 90%" in shown and "L1 at 90% of peak" in shown
