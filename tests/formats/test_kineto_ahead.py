"""The worker that decodes a trace while the command starts changes no result and no message."""

import os
import subprocess
from unittest import mock

import pytest

import overlace
from examples.synthetic_training import PATH
from overlace.formats.kineto import ahead, reader
from overlace.trace.tables import TABLES


@pytest.fixture(autouse=True)
def any_size_is_read_ahead(monkeypatch):
    monkeypatch.setattr(ahead, "LEAST_BYTES", 0)


def assert_same(trace, expected):
    assert (trace.notes, trace.devices) == (expected.notes, expected.devices)
    assert all(getattr(trace, name).equals(getattr(expected, name)) for name in TABLES)


@pytest.mark.parametrize("kept_share", [1, 0.6], ids=["whole", "cut short"])
def test_the_worker_reads_the_same_tables_and_notes(tmp_path, kept_share):
    data = PATH.read_bytes()
    (path := tmp_path / "-trace.gz").write_bytes(data[: round(len(data) * kept_share)])
    with ahead.reading_ahead([path]), mock.patch.object(reader, "gathered") as gathered_here:
        trace = overlace.load(path)

    gathered_here.assert_not_called()
    assert bool(trace.notes) == (kept_share < 1)
    assert_same(trace, overlace.load(path))


@pytest.mark.parametrize("worker", ['"$@" | head -c -30', 'echo cheers; "$@"'])
def test_the_file_is_read_here_if_the_worker_breaks_off_or_prints(monkeypatch, worker):
    start = subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda command, **how: start(["sh", "-c", worker, "", *command], **how)
    )
    with ahead.reading_ahead([PATH]):
        trace = overlace.load(PATH)

    assert_same(trace, overlace.load(PATH))


def test_a_refused_file_gets_its_usual_error(tmp_path):
    (path := tmp_path / "trace.json").write_text('{"schemaVersion": 1, "traceEv')
    with (
        pytest.raises(overlace.OverlaceError, match="traceEvents"),
        ahead.reading_ahead([path]),
    ):
        overlace.load(path)


def test_no_worker_outlives_an_interruption(monkeypatch):
    workers, start = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **how: workers.append(start(*a, **how)) or workers[0]
    )
    with pytest.raises(KeyboardInterrupt), ahead.reading_ahead([PATH]):
        raise KeyboardInterrupt

    with pytest.raises(ProcessLookupError):
        os.kill(workers[0].pid, 0)
