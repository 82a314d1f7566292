import re
import shutil
import subprocess
from pathlib import Path

import pytest

from overlace import OverlaceError
from overlace.running.emit import emit_cuda
from overlace.workloads.file import read_workload, rebased

EXAMPLES = Path(__file__).parents[2] / "examples"
ODD_NAMES = ["a\n#error out\n", "*/ class \\", "??/", "$steps", "gemm<float>", "gemm(float)", "é"]
TEMPLATE = "template <int N> __global__ void wide(float4*, long long, double, float) {}"


def test_a_dependency_across_streams_becomes_an_event(tmp_path):
    ops = [{"name": "a"}, {"name": "b"}, {"name": "c", "after": "b"}]

    text = emit_cuda(read_workload({"op": ops}), tmp_path)

    assert text.partition("cudaStream_t stream;")[2].partition("return")[0].split() == [
        *("stream", "=", "streams_[0];", "//", '"a"', "work.launch_a(stream);"),
        *("stream", "=", "streams_[1];", "//", '"b"', "work.launch_b(stream);"),
        *("OVERLACE_TRY(cudaEventRecord(events_[1],", "stream));"),
        *("stream", "=", "streams_[2];", "//", '"c"'),
        *("OVERLACE_TRY(cudaStreamWaitEvent(stream,", "events_[1],", "0));"),
        "work.launch_c(stream);",
    ]


def test_a_kernel_has_one_function_that_is_told_its_launch(tmp_path):
    ops = [{"name": name} for name in ("gemm#3", "gemm", "gemm#2", "step#7")]

    text = emit_cuda(read_workload({"op": ops}), tmp_path)

    assert text.count("std::function<") == 2
    assert re.findall(r"work\.launch_(.*);", text) == [
        *(f"gemm(stream, {launch})" for launch in (2, 0, 1)),
        "step_7(stream)",
    ]


def test_a_path_that_would_end_its_include_is_refused(tmp_path):
    (tmp_path / 'a".cu').touch()
    op = {"name": "a", "source": 'a".cu', "grid": 1, "block": 1}

    with pytest.raises(OverlaceError, match="cannot include"):
        emit_cuda(read_workload({"op": [op]}), tmp_path)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc_compiles_the_example_with_copies_templates_and_odd_names(tmp_path):
    (tmp_path / "wide.cu").write_text(TEMPLATE)
    args = [ODD_NAMES[0], {"int64": -(2**63)}, {"float64": float("-inf")}, 1e-7]
    wide = {"name": "w", "entry": "wide<2>", "source": "wide.cu", "args": args, "after": ODD_NAMES}
    more = {
        "buffers": {name: {"type": "float32", "length": 4} for name in ODD_NAMES},
        "op": [
            *({"name": name} for name in ODD_NAMES),
            *({"name": f"{name}#2"} for name in ODD_NAMES[:3]),
            wide | {"grid": [2, 2], "block": 32, "shared_bytes": 64, "dynamic_shared_bytes": 64},
            *({"name": k, "kind": k, "buffer": "é"} for k in ("h2d", "d2h", "memset")),
            {"name": "across", "kind": "d2d", "buffer": "é", "from_buffer": "??/"},
            {"name": "nameless", "kind": "h2d", "bytes": 8},
        ],
    }
    workload = rebased(read_workload(EXAMPLES / "four_kernels.toml"), EXAMPLES, tmp_path)
    workload.ops += read_workload(more).ops
    workload.buffers |= read_workload(more).buffers
    (tmp_path / "plan.cu").write_text(emit_cuda(workload, tmp_path))

    built = subprocess.run(
        ["nvcc", "-c", "plan.cu"], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )

    assert built.returncode == 0, built.stderr
