import io
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from rich.console import Console

import overlace
from benchmarks.nested_fit.bodies import BODIES
from overlace import NestedLoop, OverlaceError
from overlace.backends.base import UnavailableError
from overlace.irregular import pricing
from overlace.irregular.choosing import ONCE, Body, rank
from overlace.irregular.model import default_model
from overlace.irregular.sizes import Sizes
from overlace.irregular.strategies import FLAT
from overlace.irregular.synthetic import matrix_with, random_sizes
from overlace.irregular.trials import Trial, priced, search
from overlace.report.documents import document_of
from overlace.report.terminal import draw

MATRIX = matrix_with(random_sizes(40_000, 8, 2.5, seed=1), 1000)
REPEATED = "double y = 0; for (int k = 0; k < trips; k++) y = y * x[task] + 1; return y;"


def loop_of(body, trips=0, **fields):
    arrays = {"columns": MATRIX.indices, "x": np.full(MATRIX.shape[0], 0.5), "trips": trips}
    return NestedLoop(offsets=MATRIX.indptr, body=body, arrays=arrays, **fields)


def screen_of(result):
    screen = io.StringIO()
    draw(Console(file=screen, width=200), document_of(result))
    return screen.getvalue()


@pytest.fixture
def no_device(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyopencl", None)
    monkeypatch.setitem(sys.modules, "cuda.core", None)


def test_without_a_device_the_time_follows_the_compiled_body(no_device):
    light, heavy, heavier = (
        overlace.nested(loop)
        for loop in (loop_of("return 1;"), loop_of(REPEATED, 1000), loop_of(REPEATED, 10_000))
    )

    assert light.body_cost < 1
    assert heavier.body_cost == pytest.approx(10 * heavy.body_cost, rel=0.1)
    assert heavier.predicted_ns > 3 * heavy.predicted_ns > 6 * light.predicted_ns
    assert "on the model's GPU" in screen_of(heavy)


@pytest.mark.parametrize(
    ("loop", "cause"),
    [
        (loop_of(BODIES["triangles"]), "length depends on the data"),
        (loop_of(REPEATED.replace("< trips", "< trips && y < 2"), 999), "length depends"),
        (loop_of("if (pass < 3) another_pass(); return 1;", repeats=True), "number of passes"),
    ],
)
def test_work_that_depends_on_data_gets_no_time(no_device, loop, cause):
    result = overlace.nested(loop)

    assert {result.to_dict()["predicted_ns"], *(s.predicted_ns for s in result.strategies)} == {
        None
    }
    assert cause in screen_of(result)
    assert "µs" not in screen_of(result)


def test_without_a_compiler_only_spmv_gets_a_time(no_device, monkeypatch):
    def missing(*_):
        raise UnavailableError("NVRTC is missing.")

    monkeypatch.setattr(pricing, "compile_cuda", missing)

    assert overlace.nested("spmv", MATRIX).predicted_ns > 0
    assert "NVRTC is missing" in screen_of(overlace.nested(loop_of("return 1;")))


def test_a_slow_run_reveals_a_heavy_body_and_a_balanced_strategy_is_tried():
    sizes = Sizes.of(np.r_[0, np.cumsum(np.r_[np.full(10_000, 3), 30])])
    ranking = partial(rank, default_model(False), sizes)
    truth_ns = {o.strategy: o.predicted_ns for o in ranking(FLAT, ONCE, Body(500, 500))}

    def try_out(option):
        return Trial(option, SimpleNamespace(passes=1), truth_ns[option.strategy])

    first = try_out(ranking(["thread"])[0])
    best = search(ranking, list(FLAT), ONCE, first, try_out)[0]

    assert priced(ranking, list(FLAT), ONCE, first)[0] == pytest.approx(500, rel=0.15)
    assert best.measured_ns < min(first.measured_ns / 2, 1.25 * min(truth_ns.values()))


def test_on_a_device_a_measurement_replaces_the_prediction():
    result = overlace.nested(loop_of(REPEATED, 40), strategy="thread", backend="opencl")

    assert (result.priced_by, result.predicted_ns) == ("run", None)
    assert (
        min(row.measured_ns or row.predicted_ns for row in result.strategies)
        > result.measured_ns / 4
    )
    assert "Predicted" not in screen_of(result)
    assert result.values == pytest.approx(2.0 * np.diff(MATRIX.indptr))


def test_only_tuning_needs_scikit_learn(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)

    assert rank(default_model(True), Sizes.of(MATRIX.indptr), FLAT)[0].predicted_ns > 0
    with pytest.raises(OverlaceError, match=r"pip install .*\[tune\]"):
        overlace.nested("spmv", MATRIX, tune=True, backend="opencl")
