import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import overlace
from overlace.analysis.study import study
from overlace.program.tables import Origin
from overlace.recording.compiling import COLLECTORS

METHODS = ["callback", "event", "sync"]
EXAMPLE = Path(__file__).parents[2] / "examples" / "opencl_steps.py"


def in_launch_order(trace):
    calls = trace.calls.select("process", "correlation", "thread", call="name", call_ns="start_ns")
    return trace.activities.join(calls, on=["process", "correlation"]).sort("correlation")


@pytest.mark.parametrize("method", METHODS)
def test_every_method_gives_the_same_operations_and_dependencies(scenes, tmp_path, capfd, method):
    trace = overlace.load(overlace.record(scenes, "relay", output=tmp_path, method=method))

    assert capfd.readouterr().out == "4 1\n"
    ops = in_launch_order(trace)
    assert ops.select("kind", "name", "stream", "bytes", "grid_x", "block_x").rows() == [
        ("memset", "Memset", 1, 1024, None, None),
        ("h2d", "Memcpy HtoD", 1, 1024, None, None),
        ("kernel", "slow", 1, None, 4, 64),
        ("kernel", "twice", 2, None, 4, 64),
        ("d2d", "Memcpy DtoD", 3, 512, None, None),
        ("d2h", "Memcpy DtoH", 3, 1024, None, None),
    ]
    assert (ops["start_ns"] >= ops["call_ns"]).all()
    assert ops["start_ns"].is_sorted()
    names = dict(trace.calls.select("correlation", "name").rows())
    names |= dict(ops.select("correlation", "name").rows())
    assert [
        (names[waiting], names[awaited])
        for waiting, awaited in trace.dependencies.select("correlation", "after_correlation").rows()
    ] == [("twice", "slow"), ("Memcpy DtoD", "twice"), ("clWaitForEvents", "twice")]
    assert trace.calls.filter("is_blocking")["name"].to_list() == ["clEnqueueReadBuffer"]
    program = study(trace).program
    assert (program.edges.origin == Origin.STATED).sum() == 2


@pytest.mark.parametrize("method", METHODS)
def test_each_threads_launches_are_its_own(scenes, tmp_path, method):
    trace = overlace.load(overlace.record(scenes, "threads", output=tmp_path, method=method))

    by_thread = in_launch_order(trace).partition_by("thread")
    assert sorted(ops.height for ops in by_thread) == [50, 100, 150]
    for ops in by_thread:
        assert ops["stream"].n_unique() == 1
        assert ops["start_ns"].is_sorted()
        assert (ops["start_ns"] >= ops["call_ns"]).all()
    assert trace.overhead_per_call_ns > 0


def test_a_program_cannot_tell_that_its_queues_are_profiled(scenes, tmp_path, capfd):
    alone = subprocess.check_output([scenes, "curious"], text=True)

    recording = overlace.record(scenes, "curious", output=tmp_path)

    assert capfd.readouterr().out == alone
    assert [line.split()[-1] for line in alone.splitlines()] == ["-7", "-7", "0", "-7"]
    assert overlace.load(recording).activities.height == 4


def test_the_sync_method_does_not_hang_on_work_that_the_host_must_release(scenes, tmp_path):
    assert overlace.record(scenes, "gated", output=tmp_path, method="sync").operation_count == 1


def test_child_processes_are_followed(scenes, tmp_path):
    script = f'"{scenes}" gated; "{scenes}" threads'

    trace = overlace.load(overlace.record("sh", "-c", script, output=tmp_path))

    assert sorted(trace.activities["process"].value_counts()["count"]) == [1, 300]


def test_a_python_program_goes_from_record_to_analyze_to_predict(tmp_path):
    recording = overlace.record(sys.executable, EXAMPLE, output=tmp_path)

    result = overlace.analyze(recording, by="range")

    assert result.steps.count == 10
    assert dict(result.kernels.select("name", "count").rows()) == {"smooth": 10, "scale": 10}
    ranges = {row["name"]: row for row in result.ranges.iter_rows(named=True)}
    assert {name: row["count"] for name, row in ranges.items()} == dict.fromkeys(
        ["step", "prepare", "compute"], 10
    )
    activities = overlace.load(recording).activities
    total_ns = activities.select((pl.col("end_ns") - pl.col("start_ns")).sum()).item()
    assert (ranges["compute"]["device_ns"], ranges["prepare"]["device_ns"]) == (total_ns, 0)
    assert not any("cuda" in advice.how.lower() for advice in result.advice)
    faster = overlace.predict(recording, changes="host=prepare:1000")
    saved_ns = faster.baseline_ns - faster.predicted_ns
    assert saved_ns == pytest.approx(0.9 * ranges["prepare"]["host_ns"], rel=0.3)


def test_predictions_leave_out_the_waits_that_the_sync_method_added(scenes, tmp_path):
    recording = overlace.record(scenes, "many", output=tmp_path, method="sync")

    result = overlace.predict(recording)

    assert result.baseline_ns < result.replay.simulated_ns
    assert any("sync method added" in note for note in result.notes)


def test_the_layers_own_declarations_agree_with_khronos(scenes, tmp_path):
    source = tmp_path / "agree.c"
    source.write_text("""
        #include "opencl/api.h"
        #define OURS(name, value) ours_##name = value,
        enum { OPENCL_CONSTANTS(OURS) };
        #define CL_TARGET_OPENCL_VERSION 300
        #include <CL/cl_layer.h>
        #define SAME_VALUE(name, value) _Static_assert(name == ours_##name, #name);
        #define SAME_FUNCTION(slot, result, name, ...) \\
            _Static_assert(offsetof(cl_icd_dispatch, name) == slot * sizeof(void *), #name); \\
            _Static_assert(__builtin_types_compatible_p( \\
                __typeof__(((cl_icd_dispatch *)0)->name), result (*)(__VA_ARGS__)), #name);
        OPENCL_CONSTANTS(SAME_VALUE) CALLED_FUNCTIONS(SAME_FUNCTION) WRAPPED_FUNCTIONS(SAME_FUNCTION)
        _Static_assert(sizeof(cl_icd_dispatch) >= DISPATCH_SLOTS * sizeof(void *), "slots");
    """)

    compiled = subprocess.run(
        ["cc", "-fsyntax-only", f"-I{COLLECTORS}", source], capture_output=True, text=True
    )

    assert compiled.returncode == 0, compiled.stderr
