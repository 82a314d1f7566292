import gzip
import json
from pathlib import Path

import pytest

import overlace

EXAMPLE = Path("examples/synthetic_training.json.gz")


class Profiler:
    """Like PyTorch's, it exports only once."""

    is_saved = False

    def export_chrome_trace(self, path):
        if self.is_saved:
            raise RuntimeError("Trace is already saved.")
        Path(path).write_bytes(gzip.decompress(EXAMPLE.read_bytes()))
        self.is_saved = True


def test_a_finished_profiler_is_a_source_any_number_of_times():
    profiler = Profiler()

    assert overlace.analyze(profiler).advice == overlace.analyze(EXAMPLE).advice
    assert overlace.predict(profiler).source == "torch.profiler"


def test_a_profiler_that_was_exported_already_says_what_to_pass():
    profiler = Profiler()
    profiler.is_saved = True

    with pytest.raises(overlace.OverlaceError, match=r"already saved.*pass that file"):
        overlace.analyze(profiler)


def test_a_running_profiler_says_when_to_pass_it():
    class Running:
        results = None

        def export_chrome_trace(self, path):
            self.results.save(path)

    with pytest.raises(overlace.OverlaceError, match=r"no finished recording.*`with` block"):
        overlace.analyze(Running())


def test_a_schedule_that_stopped_in_its_warm_up_is_named():
    class Scheduled:
        record_steps = True

        def export_chrome_trace(self, path):
            step = {"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#10", "ts": 1}
            events = [step | {"dur": 9, "pid": 1, "tid": 1}]
            Path(path).write_text(json.dumps({"schemaVersion": 1, "traceEvents": events}))

    with pytest.raises(overlace.OverlaceError, match="repeat=1"):
        overlace.analyze(Scheduled())
