import sys
import sysconfig
from pathlib import Path

import polars as pl
import pytest

import overlace
from overlace.recording.compiling import built_collector
from tests.recording.collected import PROGRAMS, STILL_OPEN_NS, collected, run

NVTX_HEADERS = Path(sysconfig.get_path("purelib"), "nvidia/cu13/include")


def ranges_of(folder, *command):
    library = built_collector("ranges")
    run(*command, OVERLACE_RECORDING=folder, NVTX_INJECTION64_PATH=library, OVERLACE_RANGES=library)
    return [tables["ranges"] for tables in collected(folder)]


def test_every_form_of_nvtx_range_is_recorded(tmp_path):
    program = tmp_path / "program"
    run("cc", f"-I{NVTX_HEADERS}", PROGRAMS / "nvtx_ranges.c", "-pthread", "-ldl", "-o", program)
    parent, child = ranges_of(tmp_path, program)

    named = parent.filter(pl.col("name") != "deep")
    assert named["name"].to_list() == [
        *("outer", "registered", "wide é世😀", "attributes"),
        *("handed over", "start w", "start ex", "kept w", "(unnamed)", "never ended"),
    ]
    assert named.sort("end_ns", maintain_order=True)["name"].to_list() == [
        *("registered", "attributes", "wide é世😀", "start w", "kept w", "start ex"),
        *("handed over", "(unnamed)", "outer", "never ended"),
    ]
    assert parent.filter(end_ns=STILL_OPEN_NS)["name"].to_list() == ["never ended"]
    threads = parent.filter(name="deep").partition_by("thread")
    assert [thread.height for thread in threads] == [100] * 4
    assert all(thread["end_ns"].is_sorted(descending=True) for thread in threads)
    assert child["name"].to_list() == ["registered"]


def test_python_ranges_hold_only_their_own_work(tmp_path):
    (ranges,) = ranges_of(tmp_path, sys.executable, PROGRAMS / "python_ranges.py")
    is_mark = pl.col("name").str.starts_with("in:")
    marks = ranges.filter(is_mark)
    assert marks.height == 32
    assert ranges["end_ns"].max() < STILL_OPEN_NS
    for name, thread, at_ns in marks.select("name", "thread", "start_ns").rows():
        around = ranges.filter(
            ~is_mark, pl.col("start_ns") <= at_ns, pl.col("end_ns") > at_ns, thread=thread
        )
        assert "in:" + ",".join(around["name"]) == name


def test_outside_a_recording_a_range_does_nothing():
    assert overlace.range("name")(len) is len
    with pytest.raises(KeyError), overlace.range("name"):
        raise KeyError


def test_a_range_imports_nothing_heavy_and_leaves_the_built_in_alone():
    program = (
        "import sys, overlace; overlace.range('a'); assert 'range' not in overlace.__all__; "
        "assert not {'numpy', 'polars', 'numba', 'rich'} & set(sys.modules)"
    )
    run(sys.executable, "-c", program)


def test_a_collector_that_cannot_be_loaded_does_not_stop_the_program(tmp_path):
    program = "import overlace\nwith overlace.range('a'): print('ran')"
    done = run(sys.executable, "-c", program, OVERLACE_RANGES=tmp_path / "gone.so")
    assert done.stdout == "ran\n"
    assert "cannot record this process's ranges" in done.stderr


def test_a_decorator_without_a_name_is_refused():
    with pytest.raises(overlace.OverlaceError, match=r'Write overlace\.range\("name"\)'):
        overlace.range(len)
