import re
import struct

import pytest

import overlace
from overlace.formats.detect import read_trace
from overlace.trace.tables import DeviceInfo
from tests.formats.activity_totals import assert_published_totals
from tests.formats.sqlite_files import nvprof_file
from tests.shared_data import shared

EPOCH_NS = 1_600_000_000_000_000_001  # Beyond what a float holds.
PUBLISHED = [
    "gtx1080_unified_memory.prof",
    "rtx2080ti_sliced_kernels.prof",
    "titanx_one_kernel.nvvp",
]


def published(name):
    return read_trace(shared(f"traces/nvprof/{name}"))


@pytest.fixture
def read(tmp_path):
    strings = {1: "_Z5scalePf", 2: "step", 3: "aten::mm, seq = 1, sizes = [[2, 3]]"}
    return lambda **tables: read_trace(nvprof_file(tmp_path / "t.nvvp", strings, **tables))


def work(at, **columns):
    times = {"start": EPOCH_NS + at, "end": EPOCH_NS + at + 1}
    return times | {"deviceId": 1, "contextId": 4, "streamId": 7, "correlationId": at} | columns


def call(at, cbid):
    return work(at, cbid=cbid, processId=5, threadId=-2)


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_files_have_the_expected_totals_and_a_call_for_all_work(name):
    trace = published(name)

    assert_published_totals(trace, f"nvprof/{name}")
    launched = trace.activities.join(trace.calls, ["process", "correlation"])
    assert launched.height == trace.activities.height
    assert set(launched["name_right"]) <= {"cudaLaunchKernel", "cudaMemcpy", "cudaMemset"}


def test_a_published_file_describes_its_gpu_streams_and_copies():
    trace = published("gtx1080_unified_memory.prof")

    assert trace.devices == (
        DeviceInfo(
            index=0,
            name="GeForce GTX 1080",
            compute_capability=(6, 1),
            sm_count=20,
            memory_bytes=8512602112,
            memory_bytes_per_s=320.32e9,
            clock_mhz=1860.0,
            copy_engines=2,
        ),
    )
    assert trace.streams.filter(kind="legacy").select("process", "stream").rows() == [(14105, 7)]
    assert set(trace.activities.filter(kind="h2d")["pinned"]) == {True}
    assert set(trace.activities.filter(kind="d2h")["pinned"]) == {False}
    synchronised = trace.calls.filter(name="cudaDeviceSynchronize").select("device", "stream")
    assert synchronised.rows() == [(0, None)] * 64
    assert (trace.migrations.height, trace.notes) == (929, ())


def test_a_file_without_activity_is_an_empty_trace(read):
    trace = read()

    assert (trace.profiler, trace.activities.height, trace.calls.height) == ("nvprof", 0, 0)


def test_both_kernel_tables_and_both_copy_tables_are_read(read):
    trace = read(
        concurrent_kernel=[work(1, name=1)],
        kernel=[work(2, name=1)],
        memcpy=[work(3, copyKind=1, srcKind=1, dstKind=3)],
        memcpy2=[work(4, copyKind=10, srcKind=3, dstKind=3)],
        memset=[work(5, memoryKind=3)],
    )

    assert trace.activities.select("kind", "name", "start_ns").rows() == [
        ("kernel", "scale(float*)", EPOCH_NS + 1),
        ("kernel", "scale(float*)", EPOCH_NS + 2),
        ("h2d", "Memcpy HtoD (Pageable -> Device)", EPOCH_NS + 3),
        ("p2p", "Memcpy PtoP (Device -> Device)", EPOCH_NS + 4),
        ("memset", "Memset (Device)", EPOCH_NS + 5),
    ]
    assert "one at a time" in trace.notes[0]


def test_the_runtime_and_the_driver_number_their_calls_separately(read):
    calls = read(
        runtime=[call(1, 214), call(2, 126), call(3, 5)], driver=[call(4, 126), call(5, 4)]
    ).calls

    assert calls["name"].to_list() == [
        "cudaLaunchKernel",
        "cudaThreadSynchronize",
        "runtime call 5",
        "cuStreamSynchronize",
        "driver call 4",
    ]


def test_a_stream_waits_for_the_latest_recording_of_an_event(read):
    calls = read(
        runtime=[call(3, 147)],
        context=[{"contextId": 4, "deviceId": 1}],
        cuda_event=[work(at, streamId=10 * at, eventId=9) for at in (1, 2, 4)],
        synchronization=[work(3, cudaEventId=9)],
    ).calls

    awaited = calls.select("name", "device", "stream", "event_stream", "event_correlation")
    assert awaited.rows() == [("cudaStreamWaitEvent", 1, 7, 20, 2)]


def test_markers_pair_up_into_ranges_on_the_thread_of_the_calls(read):
    def marker(at, flags, key, name=0):
        owner = struct.pack("<iii", 5, -2, 0)
        return {"timestamp": at, "flags": flags, "id": key, "name": name, "objectId": owner}

    trace = read(
        runtime=[call(1, 211)],
        marker=[
            marker(10, 2, key=1, name=2),
            marker(20, 2, key=2, name=3),
            marker(25, 1, key=3, name=2),
            marker(30, 4, key=2),
            marker(40, 4, key=1),
        ],
    )

    assert trace.ranges.select("kind", "name", "start_ns", "end_ns", "shapes").rows() == [
        ("annotation", "step", 10, 40, None),
        ("operator", "aten::mm", 20, 30, "[[2,3]]"),
    ]
    assert set(trace.ranges.select("process", "thread").rows()) == {(5, 2**32 - 2)}
    assert trace.calls["thread"].to_list() == [2**32 - 2]


def test_the_gaps_of_a_run_that_collected_counters_are_not_blamed_on_the_host(read, capsys):
    kernels = [work(k * 10**9, name=1) for k in range(3)]
    result = overlace.analyze(read(kernel=kernels, metric=[{"id": 1, "correlationId": 0}]))
    result.show()

    assert "the profiler's" in result.verdict and not result.advice and not result.ceilings
    assert not re.search("bound by|launches late|Critical path", capsys.readouterr().out)
