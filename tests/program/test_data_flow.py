"""Dependencies from a real execution trace, whose profile is given a kernel for each operator."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest

import overlace
from overlace import OverlaceError
from overlace.formats.execution_trace import Node
from overlace.lifting.data_flow import data_flow
from overlace.lifting.tensor_uses import operators_of
from tests.shared_data import shared, trace_of

FOLDER = Path(__file__).with_name("execution_trace")
OBSERVED = FOLDER / "observed.json.gz"
TEXT = gzip.decompress(OBSERVED.read_bytes()).decode()
PROFILE = json.loads(gzip.decompress((FOLDER / "profile.json.gz").read_bytes()))
VIEWS = (
    "_unsafe_view",
    "narrow",
    "flatten",
    "transpose",
    "t",
    "view",
    "slice",
    "select",
    "detach",
    "expand",
    "reshape",
)


@pytest.fixture(scope="module")
def profile(tmp_path_factory):
    """Three steps. A kernel's name is its operator's, and its record function's id."""
    events, end, launches = list(PROFILE["traceEvents"]), 0, {}
    for event in sorted(events, key=lambda event: event["ts"]):
        if event["name"].startswith("aten::") and event["ts"] >= end:
            outer, end = event, event["ts"] + event["dur"]
        if event["ts"] < end and (outer["name"][6:] not in VIEWS or "copy_" in event["name"]):
            launches[end] = outer
    for k, (end, event) in enumerate(launches.items(), 1):
        name = f"{event['name'][6:]} {event['args']['Record function id']}"
        args = {"correlation": k, "device": 0, "stream": 7}
        call = event | {"ts": event["ts"] + 0.1, "dur": 0.1, "args": args}
        events.append(call | {"cat": "cuda_runtime", "name": "cudaLaunchKernel"})
        events.append(call | {"cat": "kernel", "name": name, "ts": end, "pid": 0})
    path = tmp_path_factory.mktemp("profile") / "profile.json"
    path.write_text(json.dumps({"traceEvents": events}))
    return path


@pytest.fixture(scope="module")
def trace(profile):
    return overlace.load(profile)


def order_of(flow):
    """Whether the row's activity must end before the column's starts."""
    order = np.zeros((len(flow.covered),) * 2, dtype=bool)
    for after, before in sorted(zip(flow.after, flow.before, strict=True)):
        order[:, after] |= order[:, before]
        order[before, after] = True
    return order


def in_first_schema(text):
    """Schema 1.0.1 has other keys, and no strides."""
    document, nodes = json.loads(text), []
    for node in document["nodes"]:
        old = {"name": node["name"], "id": node["id"], "parent": node["ctrl_deps"]}
        for key in ("input", "output"):
            old |= {f"{key}s": node[f"{key}s"]["values"], f"{key}_types": node[f"{key}s"]["types"]}
        nodes.append(old | {attribute["name"]: attribute["value"] for attribute in node["attrs"]})
    return json.dumps(document | {"schema": "1.0.1", "nodes": nodes})


@pytest.mark.parametrize("has_strides", [True, False])
def test_no_true_dependency_is_lost_and_branches_are_free(trace, tmp_path, has_strides):
    (path := tmp_path / "observed.json").write_text(TEXT if has_strides else in_first_schema(TEXT))
    flow = data_flow(trace, path)
    order, step = order_of(flow), trace.activities.height // 3
    names, ids = zip(*(name.split() for name in trace.activities["name"][step:-step]), strict=True)
    row = {int(number): k for k, number in enumerate(ids)}
    true = [(row[a], row[b]) for a, b in PROFILE["dependencies"]]
    assert len(true) > 100
    assert trace.activities.filter(~flow.covered)["name"].to_list() == []
    assert not flow.notes
    for start in range(0, 3 * step, step):  # Only the second step was observed.
        within = order[start : start + step, start : start + step]
        assert [(names[a], names[b]) for a, b in true if not within[a, b]] == []
        assert order[start : start + step, start + step :].all()
        for branch in ("conv2d", "linear"):
            rows = [k for k, name in enumerate(names) if name == branch]
            assert len(rows) > 1
            assert not within[np.ix_(rows, rows)].any()
        assert within[names.index("sin_"), names.index("cos_")] != has_strides


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text[: text.rindex('"id": 1, ')].rpartition("{")[0].encode(),  # Not stopped.
        lambda text: text[:-400].encode(),
        lambda text: gzip.compress(text.encode(), 1)[:-20],
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("model::forward", 'the "model"').encode("utf-8-sig"),
    ],
)
def test_a_file_is_read_however_it_was_saved(trace, tmp_path, saved):
    (path := tmp_path / "observed.json").write_bytes(saved(TEXT))
    flow, whole = data_flow(trace, path), data_flow(trace, OBSERVED)
    assert (order_of(flow) == order_of(whole)).all()


def test_a_part_of_a_step_is_covered_with_a_note(trace, tmp_path):
    (path := tmp_path / "observed.json").write_text(TEXT[: len(TEXT) * 2 // 3])
    flow = data_flow(trace, path)
    assert 0.3 < flow.covered.mean() < 0.9
    assert f"{flow.covered.sum()} of {len(flow.covered)}" in flow.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.replace('"pid": ', '"pid": 1', 1), "same run and rank"),
        (
            TEXT.replace("aten::linear", "aten::conv2d").replace("aten::mm", "aten::add"),
            "not those",
        ),
        (TEXT.replace('"values": [[', '"values": [', 1), "damaged"),
        (json.dumps(PROFILE), "not an execution trace"),
    ],
    ids=["process", "model", "damage", "profile"],
)
def test_a_wrong_file_is_refused(trace, tmp_path, text, message):
    (path := tmp_path / "observed.json").write_text(text)
    with pytest.raises(OverlaceError, match=message):
        data_flow(trace, path)


def test_an_execution_trace_is_no_rank(profile, trace, tmp_path):
    with pytest.raises(OverlaceError, match="--dependencies"):
        overlace.load(OBSERVED)
    (tmp_path / "run_1.json").write_bytes(profile.read_bytes())
    (tmp_path / "run_2.json").write_text(TEXT)
    loaded = overlace.load(tmp_path)
    assert (loaded.activities.height, loaded.notes) == (trace.activities.height, trace.notes)


def test_host_reads_and_unknown_operators_keep_their_order():
    def node(number, schema, given, returned=(), extra=()):
        def listed(storages):
            return [[0, abs(s), 0, 4, 4, "cuda:0" if s >= 0 else "cpu"] for s in storages]

        return Node(
            id=number,
            name=schema.partition("(")[0],
            op_schema=schema,
            inputs=[*listed(given), *extra],
            input_types=["Tensor(float)"] * len(given),
            outputs=listed(returned),
            output_types=["Tensor(float)"] * len(returned),
        )

    negate, item = "aten::neg(Tensor self) -> Tensor", "aten::equal(Tensor a, Tensor b) -> bool"
    copy = "aten::copy_(Tensor(a!) self, Tensor src, bool non_blocking=False) -> Tensor(a!)"
    steps = [
        (negate, [1], [2]),
        ("c10d::allreduce_(Tensor[] tensors) -> ()", [1]),
        (negate, [1], [3]),
        (negate, [0], [4]),  # A sparse tensor.
        (copy, [-5, 2], [-5], [True]),
        (item, [-6, -6]),
        (negate, [7], [8]),
        (copy, [-9, 8], [-9], [False]),
        (item, [10, 10]),
        (negate, [11], [12]),
    ]
    operators = operators_of(node(k, *step) for k, step in enumerate(steps, 2))
    assert [sorted(o.after) for o in operators] == [[], [0], [1], [], [0], [], [], [6], [7], [8]]
    assert [k for k, operator in enumerate(operators) if not operator.is_known] == [1, 3]


def test_a_published_pair_from_a_gpu():
    """Two random tensors are drawn in turn, and added twice."""
    trace = trace_of("cases/real/simple_add_trace.json.gz")
    flow = data_flow(trace, shared("cases/real/simple_add_et.json.gz"))
    assert flow.covered.all()
    assert np.argwhere(order_of(flow)).tolist() == [[0, 1], [0, 2], [0, 3], [1, 2], [1, 3]]
