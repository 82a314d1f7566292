import gzip
import sqlite3
from contextlib import closing

import pytest

from overlace import progress
from overlace.errors import OverlaceError
from overlace.formats import sqlite
from overlace.formats.base import Source
from overlace.formats.detect import read_trace
from tests.formats.sqlite_files import nsys_export, nsys_work


def export_of_kernels(path, count):
    return nsys_export(
        path, kernel=[nsys_work(10 * at + 10, demangledName=1) for at in range(count)]
    )


@pytest.mark.parametrize("name", ["a b.sqlite", "what?mode=rw", "run#1.db", "100%25.sqlite", "é"])
def test_any_file_name_is_read(tmp_path, name):
    assert read_trace(export_of_kernels(tmp_path / name, 2)).activities.height == 2


def test_a_database_in_wal_mode_gets_no_files_beside_it(tmp_path):
    path = export_of_kernels(tmp_path / "t.sqlite", 1)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode=WAL")
    content = path.read_bytes()
    seen = set()

    with progress.reported_to(lambda *_: seen.update(tmp_path.iterdir())):
        read_trace(path)

    assert seen == set(tmp_path.iterdir()) == {path}
    assert path.read_bytes() == content


def test_a_read_only_folder_is_no_obstacle(tmp_path):
    path = export_of_kernels(tmp_path / "t.sqlite", 1)
    path.chmod(0o444)
    tmp_path.chmod(0o555)
    try:
        assert read_trace(path).activities.height == 1
    finally:
        tmp_path.chmod(0o755)


@pytest.mark.parametrize("kept_bytes", [20, 100, 5000, -4096, -1])
def test_a_cut_file_is_refused(tmp_path, kept_bytes):
    path = export_of_kernels(tmp_path / "t.sqlite", 500)
    path.write_bytes(path.read_bytes()[:kept_bytes])

    with pytest.raises(OverlaceError, match=r"t\.sqlite is a damaged or incomplete SQLite file"):
        read_trace(path)


def test_a_damaged_page_is_refused(tmp_path):
    path = export_of_kernels(tmp_path / "t.sqlite", 500)
    path.write_bytes(path.read_bytes()[:-4096] + b"\xff" * 4096)

    with pytest.raises(OverlaceError, match="damaged or incomplete"):
        read_trace(path)


def test_a_gzipped_file_opens(tmp_path):
    packed = tmp_path / "my run.gz"
    packed.write_bytes(gzip.compress(export_of_kernels(tmp_path / "t", 1).read_bytes()))

    assert read_trace(packed).activities.height == 1


def test_a_name_that_is_not_utf_8_is_still_read(tmp_path):
    path = nsys_export(tmp_path / "t", {1: b"sc\xffle"}, kernel=[nsys_work(demangledName=1)])

    assert read_trace(path).activities["name"].to_list() == ["sc\ufffdle"]


def test_progress_rises_batch_by_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "BATCH_ROWS", 3)
    path = export_of_kernels(tmp_path / "t.sqlite", 9)
    reports = []

    with progress.reported_to(lambda *report: reports.append(report)):
        trace = read_trace(path)

    assert trace.activities["start_ns"].to_list() == list(range(10, 100, 10))
    assert reports == [("Reading t.sqlite", share) for share in (0.1, 0.4, 0.7, 1.0)]


@pytest.mark.parametrize(
    "definition",
    [
        "CREATE TABLE t (k INTEGER PRIMARY KEY, n, s)",
        "CREATE TABLE t (k PRIMARY KEY, n, s) WITHOUT ROWID",
        "CREATE TABLE t (k, n, s, rowid DEFAULT 5)",
    ],
)
def test_a_table_of_many_batches_keeps_every_cell(tmp_path, monkeypatch, definition):
    monkeypatch.setattr(sqlite, "BATCH_ROWS", 2)
    cells = [(None, None), (None, ""), (-(2**63), "a,b"), (2**63 - 1, "-"), ("7 ns", 3), (2.9, "é")]
    keys = [-(2**63), -1, 0, 4, 2**40, 2**63 - 1]
    with closing(sqlite3.connect(tmp_path / "t")) as connection, connection:
        connection.execute(definition)
        rows = [(key, *row) for key, row in zip(keys, cells, strict=True)]
        connection.executemany("INSERT INTO t (k, n, s) VALUES (?, ?, ?)", rows)

    with sqlite.open_database(Source(tmp_path / "t")) as database:
        table = database.read("t", {"n": "n", "k": "k"}, {"s": "s"})
        only_nulls_first = database.read("t", {"n": "n"})

    assert table["k"].to_list() == keys
    assert table["n"].to_list() == [None, None, -(2**63), 2**63 - 1, 7, 2]
    assert table["s"].to_list() == [None, "", "a,b", "-", "3", "é"]
    assert only_nulls_first["n"].equals(table["n"])
