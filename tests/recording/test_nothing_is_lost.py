import json
import os
import signal
import subprocess
import sys
import time

import pytest

import overlace
from overlace import OverlaceError


def recorder(folder, *command, flags=()):
    words = [sys.executable, "-m", "overlace", "record", "-o", folder, *flags, "--", *command]
    pipe = subprocess.PIPE
    return subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=pipe, text=True)


def test_input_output_and_status_pass_through(scenes, tmp_path):
    running = recorder(tmp_path, "sh", "-c", f'cat; echo complaint >&2; "{scenes}" relay 7')

    out, err = running.communicate("typed\n")

    assert (running.returncode, out) == (7, "typed\n4 1\n")
    assert err.startswith("complaint\noverlace: Recorded 6 operations.")
    assert "The program exited with status 7." in overlace.load(tmp_path).notes


@pytest.mark.parametrize("method", ["callback", "event", "sync"])
def test_after_kill_9_all_but_the_last_second_opens(scenes, tmp_path, method):
    with recorder(tmp_path, scenes, "linger", flags=["--method", method]) as running:
        program = int(running.stdout.readline())
        time.sleep(1 if method == "event" else 0.2)
        os.kill(program, signal.SIGKILL)

    trace = overlace.load(tmp_path)
    assert running.returncode == -signal.SIGKILL
    assert trace.activities.height == 20
    assert any("signal 9" in note for note in trace.notes)


def test_a_signal_to_the_recorder_reaches_the_program(tmp_path):
    script = "trap 'echo caught; exit 5' TERM; echo ready; while :; do sleep 0.02; done"
    with recorder(tmp_path / "out", "sh", "-c", script) as running:
        running.stdout.readline()
        running.terminate()
        assert running.stdout.read() == "caught\n"
    assert running.returncode == 5


def test_a_killed_recorder_takes_the_program_with_it_and_leaves_the_recording(scenes, tmp_path):
    with recorder(tmp_path, scenes, "linger", flags=["--method", "sync"]) as running:
        running.stdout.readline()
        running.kill()
        assert running.stdout.read() == ""

    trace = overlace.load(tmp_path)
    assert trace.activities.height == 20
    assert any("has no end" in note for note in trace.notes)


def test_a_full_disk_stops_the_recording_and_not_the_program(scenes, tmp_path):
    running = recorder(tmp_path / "out", scenes, "cramped")
    out, err = running.communicate()

    assert (running.returncode, out) == (0, "done\n")
    assert "stopped early" in err
    trace = overlace.load(tmp_path / "out")
    assert 1000 < trace.activities.height < 3000
    (dropped,) = (note for note in trace.notes if "dropped" in note)
    assert int(dropped.split()[0].replace(",", "")) >= 3000 - trace.activities.height


def test_a_recording_is_replaced_only_with_force_and_only_by_a_good_one(scenes, tmp_path):
    overlace.record(scenes, "relay", output=tmp_path)

    with pytest.raises(OverlaceError, match="--force"):
        overlace.record(scenes, "gated", output=tmp_path)
    with pytest.raises(OverlaceError, match="no GPU work"):
        overlace.record("true", output=tmp_path, force=True)
    assert overlace.load(tmp_path).activities.height == 6
    overlace.record(scenes, "gated", output=tmp_path, force=True)
    assert overlace.load(tmp_path).activities.height == 1
    assert [entry.name for entry in tmp_path.iterdir()] == ["rank-0"]


def test_force_leaves_a_folder_that_is_no_recording_alone(scenes, tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")

    with pytest.raises(OverlaceError, match="not a recording"):
        overlace.record(scenes, "relay", output=tmp_path, force=True)


def test_neither_the_environment_nor_the_arguments_are_stored(scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")

    overlace.record(scenes, "relay", "0", "--password=hunter2", output=tmp_path)

    assert not any(b"hunter2" in file.read_bytes() for file in tmp_path.glob("*/*"))


def test_a_program_without_gpu_work_is_no_success(scenes, tmp_path):
    running = recorder(tmp_path / "out", "true")

    assert "no CUDA or OpenCL call" in running.communicate()[1]
    assert running.returncode == 2
    assert not (tmp_path / "out").exists()
    with pytest.raises(OverlaceError, match="launched no kernel"):
        overlace.record(scenes, "nothing", output=tmp_path / "out")
    assert overlace.record("false", output=tmp_path / "out").status == 1


@pytest.mark.parametrize(
    ("command", "options", "remedy"),
    [
        ("no-such-program", {}, "no such program"),
        ("true", {"method": "events"}, 'Did you mean "event"'),
        ("true", {"counters": "--kill=yes"}, "metric names"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, command, options, remedy):
    with pytest.raises(OverlaceError, match=remedy):
        overlace.record(command, output=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_missing_compiler_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)

    with pytest.raises(OverlaceError, match="needs a C compiler"):
        overlace.record("/bin/true", output=tmp_path / "out")


def test_a_newer_format_is_refused(scenes, tmp_path):
    overlace.record(scenes, "relay", output=tmp_path)
    run = tmp_path / "rank-0" / "run.json"
    run.write_text(json.dumps(json.loads(run.read_text()) | {"format": 2}))

    with pytest.raises(OverlaceError, match="Upgrade overlace"):
        overlace.load(tmp_path)


def test_a_file_cut_anywhere_opens_with_what_is_whole(scenes, tmp_path):
    overlace.record(scenes, "relay", output=tmp_path)
    (events,) = tmp_path.glob("*/*.events")
    whole = events.read_bytes().rstrip(b"\0") + bytes(96)

    counts = []
    for size in [*range(0, len(whole), 331), len(whole)]:
        events.write_bytes(whole[:size])
        counts.append(overlace.load(tmp_path).activities.height)

    assert counts == sorted(counts)
    assert (counts[0], counts[-1]) == (0, 6)


def test_a_node_without_polars_can_record(scenes, tmp_path):
    code = "import sys; sys.modules['polars'] = None; from overlace.cli import main; main()"

    subprocess.run(
        [sys.executable, "-c", code, "record", "-o", tmp_path, scenes, "relay"], check=True
    )

    assert overlace.load(tmp_path).activities.height == 6
