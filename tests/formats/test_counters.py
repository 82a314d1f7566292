import csv
import gzip
import io
import os

import pytest

from overlace import OverlaceError
from overlace.formats.counters.reader import read_counters
from overlace.formats.detect import read_trace
from tests.shared_data import shared

DETAILS = """\
==PROF== Connected to process 7 (/bin/app)
loss, accuracy: 0.5, "unclosed
"ID","Process ID","Kernel Name","Block Size","Grid Size","CC","Metric Name","Metric Unit","Metric Value"
"0","7","scale(float*, int)","(16, 8, 1)","(1024, 1, 1)","8.6","Duration","usecond","1,024.50"
"0","7","scale(float*, int)","(16, 8, 1)","(1024, 1, 1)","8.6","Executed Instructions","inst","12,345"
"0","7","scale(float*, int)","(16, 8, 1)","(1024, 1, 1)","8.6","dram__bytes_read.sum","Mbyte","2.25"
"1","7","scale(float*, int)","(16, 8, 1)","(1024, 1, 1)","8.6","Duration","ns","900"
"1","7","scale(float*, int)","(16, 8, 1)","(1024, 1, 1)","8.6","dram__bytes_read.sum","byte","n/a"
"""
RAW = """\
"ID","Process ID","Kernel Name","gpu__time_duration.sum","smsp__inst_executed.sum"
"","","","ms","inst"
"0","7","scale","1.50","1,024"
"""


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "counts.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_counters(path)

    return read


def resaved(text, separator, marks):
    """As a spreadsheet saves it, with these marks for thousands and for decimals."""
    saved = io.StringIO()
    writer = csv.writer(saved, delimiter=separator)
    for row in csv.reader(line for line in text.splitlines() if line.startswith('"')):
        spelling = str.maketrans({",": marks[0], ".": marks[1]})
        writer.writerow(cell.translate(spelling) if cell[:1].isdigit() else cell for cell in row)
    return saved.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        DETAILS,
        DETAILS.replace("\n", "\r\n").encode("utf-16"),
        DETAILS.encode("utf-8-sig"),
        gzip.compress(DETAILS.encode(), mtime=0),
        DETAILS.replace("scale", "\x1b[32mscale\x1b[0m"),
        resaved(DETAILS, ",", ("", ".")),
        resaved(DETAILS, ";", (".", ",")),
        resaved(DETAILS, ",", (".", ",")),
        resaved(DETAILS, "\t", ("\N{NARROW NO-BREAK SPACE}", ",")),
        resaved(DETAILS, ";", ("'", ".")),
    ],
    ids=[
        "clean",
        "powershell",
        "bom",
        "gzip",
        "colour",
        "excel",
        "german",
        "german-ncu",
        "french",
        "swiss",
    ],
)
def test_a_details_page_reads_the_same_however_it_was_saved(read, content):
    counters = read(content)

    assert counters.launches.select(
        "name", "blocks", "threads_per_block", "duration_ns"
    ).rows() == [
        ("scale(float*, int)", 1024, 128, 1_024_500),
        ("scale(float*, int)", 1024, 128, 900),
    ]
    assert counters.metrics["smsp__inst_executed.sum"].to_list() == [12_345, None]
    assert counters.metrics["dram__bytes_read.sum"].to_list() == [2_250_000, None]
    assert counters.device.compute_capability == (8, 6)


@pytest.mark.parametrize("cell", ["nan", "inf", "n/a"])
def test_a_compute_capability_that_is_no_number_is_unknown(read, cell):
    assert read(DETAILS.replace("8.6", cell)).device.compute_capability is None


def test_two_runs_in_one_file_keep_their_own_units(read):
    counters = read(RAW + RAW.replace('"ms"', '"us"'))

    assert counters.launches["duration_ns"].to_list() == [1_500_000, 1_500]


def test_a_last_row_that_is_cut_off_is_left_out_with_a_note(read):
    counters = read(RAW + '"1","7","scale","2.50","1,0')

    assert counters.launches.height == 1
    assert "cut off in line 4" in counters.notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (RAW.replace("1.50", "2").replace("1,024", "1.024"), "line 3: '1.024'.*thousands"),
        (RAW.replace("1,024", "1,02"), "'1,02'.*'1.50'.*opposite ways"),
        (RAW.replace("1,024", "1,0,24"), "'1,0,24' is not a number"),
        (RAW.replace('"ms"', '""'), "has no known unit"),
        (RAW.splitlines()[0], "no kernel"),
        ("==ERROR== ERR_NVGPUCTRPERM - no permission\n", "ncu said: ERR_NVGPUCTRPERM"),
        ("==PROF== Connected to process 7\n  scale (1, 1, 1)\n", "again with --csv"),
        ("name,time\nscale,3\n", "holds no kernel counters"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused_with_its_cause(read, content, message):
    with pytest.raises(OverlaceError, match=message):
        read(content)


def test_nvprof_events_and_metrics_of_one_kernel_are_joined(read):
    counters = read(
        '==9== Event result:\n"Device","Kernel","Invocations","Event Name","Min","Max","Avg","Total"\n'
        '"Tesla K80 (0)","k(int)",4,"warps_launched",8,8,8,32\n==9== Metric result:\n'
        '"Device","Kernel","Invocations","Metric Name","Metric Description","Min","Max","Avg"\n'
        '"Tesla K80 (0)","k(int)",4,"dram_read_throughput","Reads",1.0KB/s,3.0KB/s,2.0KB/s\n'
        '"Tesla K80 (0)","k(int)",4,"dram_utilization","Use","Low (1)","Low (1)","Low (1)"\n'
    )

    assert counters.metrics.to_dicts() == [
        {"warps_launched": 8, "dram_read_throughput": 2048, "dram_utilization": 1}
    ]
    assert (counters.device.name, counters.launches["launch_count"][0]) == ("Tesla K80", 4)


def test_nvprof_with_a_row_for_each_launch(read):
    counters = read(
        '"Device","Context","Stream","Kernel","inst_executed"\n,,,,\n'
        '"Tesla K80 (0)","1","7","k(int)",10\n"Tesla K80 (0)","1","7","k(int)",30\n'
    )

    assert counters.metrics["inst_executed"].to_list() == [10, 30]


@pytest.mark.parametrize(
    ("file", "launches", "first"),
    [
        ("b200_raw_page", 64, (1, 1776, 128, 40, 8704, 14_976)),
        ("cc75_details_page", 1, (1, 1024, 256, 32, 0, 21_058_944)),
        ("cc80_summary", 2, (100, 216, 1024, None, None, None)),
        ("details_page_2022", 2, (1, None, None, None, None, 7_488)),
    ],
)
def test_each_published_layout(file, launches, first):
    read = read_counters(shared(f"traces/ncu/{file}.csv")).launches
    shape = ("launch_count", "blocks", "threads_per_block", "registers", "shared_bytes")

    assert (read.height, read.select(*shape, "duration_ns").row(0)) == (launches, first)


def test_counters_given_as_a_trace_point_to_the_commands_that_take_them(tmp_path):
    (path := tmp_path / "counts.csv").write_text(RAW)

    with pytest.raises(OverlaceError, match=r"overlace kernel .*--counters"):
        read_trace(path)


@pytest.fixture
def report_read_by(tmp_path, monkeypatch):
    def read(script):
        (report := tmp_path / "run.ncu-rep").write_bytes(b"NVR\0" + bytes(40))
        monkeypatch.setenv("PATH", str(tmp_path))
        if script:
            (ncu := tmp_path / "ncu").write_text(f"#!/bin/sh\n{script}\n")
            ncu.chmod(0o755)
        return read_counters(report)

    return read


@pytest.mark.skipif(os.name != "posix", reason="the stand-in for ncu is a shell script")
def test_a_report_is_read_through_ncu(report_read_by):
    counters = report_read_by(f"[ $1 = --import ] && [ -f $2 ] && echo '{RAW}'")

    assert (counters.source, counters.launches["duration_ns"][0]) == ("run.ncu-rep", 1_500_000)


@pytest.mark.parametrize(
    ("script", "cause"), [(None, "not on PATH"), ("echo too new; exit 1", "too new")]
)
def test_a_report_that_ncu_cannot_read_gets_the_command(report_read_by, script, cause):
    with pytest.raises(OverlaceError, match=rf"(?s){cause}.*ncu --import .*run.ncu-rep --csv"):
        report_read_by(script)


def test_a_header_of_thousands_of_metrics_is_read_whole(read):
    titles = ",".join(f"unit__{'long_' * 200}{at}.sum" for at in range(140))
    counters = read(f"ID,Kernel Name,{titles},launch__grid_size\n0,k,{'1,' * 140}64\n")

    assert counters.launches["blocks"].to_list() == [64]
