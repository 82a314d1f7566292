"""Chips differ in their metrics' names, as `ncu --query-metrics --chips` lists them."""

import os
import re

import numpy as np
import pytest

from overlace.costs.kernels.metric_names import counts_from_metrics
from overlace.costs.kernels.metric_table import ncu_request
from overlace.formats.counters.reader import read_counters


def counted(metrics):
    counts, _ = counts_from_metrics({name: np.array([value]) for name, value in metrics.items()})
    return {count: values[0] for count, values in counts.items()}


@pytest.mark.parametrize(
    ("dram", "expected"),
    [
        (["dram__bytes_read.sum", "dram__bytes_write.sum"], (64, 32)),
        (["dram__bytes_op_read.sum", "dram__bytes_op_write.sum"], (64, 32)),
        ([], (None, None)),
    ],
    ids=["hopper", "consumer blackwell", "tegra"],
)
def test_the_request_holds_whatever_a_chip_calls_its_dram_counters(dram, expected):
    on_chip = ["lts__t_bytes.sum", "lts__t_bytes.sum.per_second", *dram]
    (request,) = (word for word in ncu_request() if "dram" in word)

    matched = [name for name in on_chip if re.search(request.removeprefix("regex:"), name)]
    counts = counted(dict.fromkeys(matched, 32))

    assert matched == ["lts__t_bytes.sum", *dram]
    assert (counts.get("dram_bytes"), counts.get("dram_write_bytes")) == expected


@pytest.mark.parametrize(
    "paths",
    [
        ["fp16_dst_fp16", "fp16_bf16_tf32_dst_fp32"],
        ["fp16_dst_fp16", "fp16_dst_fp32", "bf16_dst_fp32"],
        ["fp16", "bf16_dst_fp32"],
    ],
    ids=["turing", "ampere", "hopper"],
)
def test_tensor_flops_add_up_a_chips_half_precision_paths(paths):
    metrics = {f"sm__ops_path_tensor_src_{path}.sum": 100 for path in paths}

    assert counted(metrics) == {"tensor_flops": 100 * len(paths)}


def test_the_full_sets_arithmetic_per_cycle_gives_counts_whatever_the_time(tmp_path):
    (tmp_path / "full.csv").write_text(
        '"ID","Kernel Name","gpu__time_duration.sum","smsp__cycles_elapsed.avg.per_second",'
        '"smsp__sass_thread_inst_executed_op_dfma_pred_on.sum.per_cycle_elapsed",'
        '"lts__t_sectors_srcunit_tex_op_write.sum"\n'
        '"","","us","Ghz","inst/cycle","sector"\n'
        '"0","fast","10.00","1.50","40.00","3"\n'
        '"1","slow","50.00","1.20","10.00","3"\n'
    )

    metrics = read_counters(tmp_path / "full.csv").metrics
    counts, _ = counts_from_metrics({column.name: column.to_numpy() for column in metrics})

    assert counts["fp64_instructions"].tolist() == [600_000, 600_000]
    assert counts["l2_write_bytes"].tolist() == [96, 96]


@pytest.mark.skipif(os.name != "posix", reason="the stand-in for ncu is a shell script")
def test_a_reports_opcodes_give_the_pipes_counts(tmp_path, monkeypatch):
    head = '"ID","Kernel Name","sass__inst_executed_per_opcode"'
    (ncu := tmp_path / "ncu").write_text(
        f"""#!/bin/sh
        case "$*" in *instances*) cell="9 (BAR: 5; EXIT: 4)";; *) cell=9;; esac
        printf '{head}\\n"","",""\\n"0","k","%s"\\n' "$cell"
        """
    )
    ncu.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "run.ncu-rep").write_bytes(b"NVR\0" + bytes(40))

    metrics = read_counters(tmp_path / "run.ncu-rep").metrics

    assert counted(metrics.row(0, named=True)) == {"barriers": 5, "tensor_instructions": 0}
