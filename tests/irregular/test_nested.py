import io
import json
import subprocess
import sys

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from rich.console import Console

import overlace
from overlace import NestedLoop, OverlaceError
from overlace.irregular.strategies import FLAT, STRATEGIES
from overlace.irregular.synthetic import random_sizes
from overlace.report.documents import document_of
from overlace.report.terminal import draw
from tests.shared_data import shared

PATH = scipy.sparse.csr_array(([2.0, 0.5], ([0, 1], [1, 2])), shape=(4, 4))


@pytest.fixture
def path_file(tmp_path):
    scipy.io.mmwrite(tmp_path / "path.mtx", PATH)
    return tmp_path / "path.mtx"


@pytest.fixture
def no_device(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyopencl", None)
    monkeypatch.setitem(sys.modules, "cuda.core", None)


def test_the_command_writes_one_value_a_line_and_explains_itself(path_file, tmp_path):
    command = [sys.executable, "-m", "overlace", "nested", "sssp", path_file, "--json"]

    printed = json.loads(subprocess.check_output([*command, "-o", tmp_path / "lengths"]))

    assert (tmp_path / "lengths").read_text() == "0\n2\n2.5\ninf\n"
    assert printed["strategy"] in STRATEGIES
    assert 0 < printed["predicted_ns"] != printed["measured_ns"]
    assert printed["measured_ns"] > 0
    assert sum(factor["importance"] for factor in printed["factors"]) == pytest.approx(1, abs=0.02)


def test_a_plan_runs_again_from_another_source():
    result = overlace.nested("bfs", PATH)

    assert result.values.tolist() == [0, 1, 2, np.inf]
    assert result.run(source=1).tolist() == [np.inf, 0, 1, np.inf]
    with pytest.raises(OverlaceError, match="another source only"):
        result.run(vector=[1, 2, 3, 4])


def test_a_complex_matrix_multiplies_as_in_scipy():
    matrix, vector = PATH * (1 + 2j), np.array([1, 1j, 3, 4])

    assert overlace.nested("spmv", matrix, vector=vector).values == pytest.approx(matrix @ vector)


def test_all_puts_a_measured_time_beside_each_prediction():
    result = overlace.nested("spmv", PATH, strategy="all", backend="opencl")

    assert {row.strategy for row in result.strategies if row.measured_ns} == set(FLAT)
    assert result.strategy == result.strategies[0].strategy


def test_a_loop_in_a_file_sees_the_matrix(path_file, tmp_path):
    (tmp_path / "heaviest.toml").write_text(
        'body = "weights[item] * x[columns[item]]"\ncombine = "max"'
    )

    result = overlace.nested(tmp_path / "heaviest.toml", path_file, vector=[1, 10, 100, 1000])

    assert result.values.tolist() == [20, 50, -np.inf, -np.inf]


def test_a_loop_has_comments_and_its_own_finish_and_keeps_its_types():
    plan = overlace.nested(
        NestedLoop(
            offsets=[0, 2, 3],
            body="item * scale // what we return",
            when="task > 0 // not the first",
            finish="results[task] = result + 1;",
            result=np.float32,
            arrays={"scale": 2},
        )
    )

    assert (plan.values.tolist(), plan.run(scale=3).tolist()) == ([0, 5], [0, 7])
    with pytest.raises(OverlaceError, match="cut to whole numbers"):
        plan.run(scale=0.5)


def test_a_real_plan_reads_another_vector_and_refuses_a_complex_one(tmp_path):
    plan = overlace.nested("spmv", PATH)
    (tmp_path / "x").write_text("1\n2\n4\n8\n")

    assert plan.run(vector=tmp_path / "x").tolist() == [4, 2, 0, 0]
    with pytest.raises(OverlaceError, match="is complex"):
        plan.run(vector=[1j] * 4)


def test_without_a_device_the_result_repeats_and_a_skewed_loop_fits_the_screen(no_device):
    loop = NestedLoop(offsets=np.r_[0, np.cumsum(random_sizes(20_000_000, 40, 1.05, 1))], body="1")
    result, screen = overlace.nested(loop, strategy="grouped"), io.StringIO()

    draw(Console(file=screen, width=80), document_of(result))

    assert result.to_dict() == overlace.nested(loop, strategy="grouped").to_dict()
    assert len(screen.getvalue().splitlines()) <= 40
    assert "in the parent" in screen.getvalue()
    assert "…" not in screen.getvalue()


def test_without_a_device_it_predicts_and_emits(no_device, tmp_path):
    result = overlace.nested("spmv", shared("truth/matrices/as20graph.txt.gz"), emit=tmp_path)

    assert (result.device, result.measured_ns, result.values) == (None, None, None)
    assert {row.strategy for row in result.strategies} == set(STRATEGIES)
    assert result.strategy != "thread"
    assert sum(part.items for part in result.distribution) == 26467
    assert (tmp_path / "overlace_spmv.cuh").exists()
    with pytest.raises(OverlaceError, match="pip install"):
        overlace.nested("spmv", PATH, output=tmp_path / "values")


@pytest.mark.parametrize(
    ("algorithm", "graph", "options", "cause"),
    [
        ("sssp", -PATH, {}, "negative weight, and the edge from vertex 0 to 1"),
        ("bfs", PATH[:3], {}, "square matrix"),
        ("colouring", PATH[:3], {}, "square matrix"),
        ("bfs", PATH, {"source": 4}, "out of range"),
        ("bfs", PATH, {"source": -1}, "out of range"),
        ("spmv", PATH, {"vector": [1, 2]}, "must hold 4 numbers"),
        ("spmv", PATH, {"source": 1}, "takes no --source"),
        ("spvm", PATH, {}, 'Did you mean "spmv"'),
        ("spmv", PATH, {"strategy": "mergepath"}, 'Did you mean "merge_path"'),
        ("spmv", PATH, {"strategy": "grouped", "backend": "opencl"}, "needs --backend cuda"),
        ("spmv", scipy.sparse.csr_array(([1.0], [7], [0, 1]), shape=(1, 2)), {}, "Column 7"),
        ("spmv", [1, 2], {}, "not list"),
        (PATH, None, {}, "algorithm comes first"),
        ("bfs", PATH, {"source": "1"}, "whole number"),
        ("spmv", PATH, {"vector": np.ones((2, 2))}, "one row or column"),
        ("spmv", PATH, {"vector": [[1], [2, 3]]}, "one flat list"),
        ("loop.toml", PATH, {"source": 1}, "takes no --source"),
    ],
)
def test_bad_input_names_its_cause(algorithm, graph, options, cause):
    with pytest.raises(OverlaceError, match=cause):
        overlace.nested(algorithm, graph, **options)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"offsets": [0, 2, 1]}, "never fall"),
        ({"offsets": [0, 2**31]}, "the limit is 2,000,000,000"),
        ({"arrays": {"x; y": np.ones(2)}}, "cannot be called"),
        ({"arrays": {"x": ["a", "b"]}}, "holds <U1"),
        ({"combine": "none"}, "no result"),
        ({"arrays": {"global": np.ones(2)}}, "a keyword"),
        ({"arrays": {"results": np.ones(0)}}, "a value for each of the 1 subtasks"),
        ({"body": "// nothing"}, "must be C code"),
        ({"body": "int twice = 2 * item; twice;"}, "returns no value"),
        ({"body": "another_pass(); return 1;"}, "repeats=True"),
        ({"body": "return missing[item];"}, "does not compile(?s:.*)missing"),
    ],
)
def test_a_bad_loop_names_its_cause(fields, cause):
    with pytest.raises(OverlaceError, match=cause):
        overlace.nested(NestedLoop(**{"offsets": [0, 2], "body": "1"} | fields))
