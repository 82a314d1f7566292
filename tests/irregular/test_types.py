"""Atomics, vectors, number types and compile errors, against NumPy."""

from itertools import product

import numpy as np
import pytest
import scipy.sparse

import overlace
from overlace.errors import OverlaceError
from overlace.irregular.compile_errors import check_compiles
from overlace.irregular.execution import DeviceArrays, Runner
from overlace.irregular.loop import NestedLoop
from overlace.irregular.number_types import parse_result
from tests.irregular.cases import forced_groups
from tests.irregular.test_correctness import IS_LONG, PLACES, executor, random_sizes, results

SIZES = random_sizes(2)
OFFSETS, ITEMS = np.r_[0, np.cumsum(SIZES)], int(SIZES.sum())
TASKS = np.repeat(np.arange(len(SIZES)), SIZES)
BACKENDS = ["opencl", "fibers"]


def run(where, loop, strategy):
    """Twice, as nothing may accumulate."""
    placed = DeviceArrays(loop, executor(where))
    runner = Runner(placed, strategy, forced_groups(strategy))
    runner.run(), runner.run()
    return placed


@pytest.mark.parametrize("where", BACKENDS)
def test_atomics_on_every_type(where):
    values = np.random.default_rng(0).integers(-99, 99, ITEMS)
    functions = {"atomicAdd": np.add, "atomic_sub": np.subtract, "atomicMin": np.minimum}
    functions["atom_max"] = np.maximum
    bitwise = {"atomicOr": np.bitwise_or, "atomicAnd": np.bitwise_and, "atomic_xor": np.bitwise_xor}
    arrays, lines, expected = {}, ["atomic_inc(&tickets[atomicAdd(taken, 1)]);"], {}
    for name in ("i4", "u4", "i8", "u8", "f4", "f8"):
        arrays[name], expected[name] = np.full(9, 5, name), np.array([5] * 7 + [3, 3], name)
        calls = functions if name[0] == "f" else functions | bitwise
        for at, (call, function) in enumerate(calls.items()):
            lines.append(f"{call}(&{name}[{at}], values[item]);")
            function.at(expected[name], np.full(ITEMS, at), values.astype(name))
        lines.append(f"if (atomicExch({name} + 7, 3) == 5) atomicAdd(&taken[1], 1);")
        lines.append(f"if (atomicCAS(&{name}[8], 5, 3) == 5) atomicAdd(&taken[1], 1);")
    arrays |= {"tickets": np.zeros(ITEMS, "i4"), "taken": np.zeros(2, "i4")}
    body, writes = "\n".join(lines), tuple(arrays)
    arrays["values"] = values
    loop = NestedLoop(offsets=OFFSETS, body=body, combine="none", arrays=arrays, writes=writes)

    placed = run(where, loop, "thread")

    for name, wanted in expected.items():
        np.testing.assert_array_equal(placed.output(name), wanted, name, strict=True)
    assert placed.output("taken").tolist() == [ITEMS, 12]
    assert (placed.output("tickets") == 1).all()
    if where == "fibers":
        check_compiles(loop, "cuda")


@pytest.mark.parametrize("where", BACKENDS)
def test_arrays_and_numbers_of_every_type(where):
    arrays, lines = {}, []
    for dtype in map(np.dtype, "?bBhHiIqQefdFD"):
        name = dtype.name
        grid = (np.arange(-3, 3) * (1 + 2j if dtype.kind == "c" else 1)).reshape(2, 3)
        arrays[f"in_{name}"] = grid.astype(dtype.newbyteorder(">")).T
        arrays[f"by_{name}"] = dtype.type(2j if dtype.kind == "c" else 2)
        arrays[f"out_{name}"] = np.zeros((3, 2), dtype)
        factors = f"in_{name}[task][item % 2]", f"by_{name}"
        value = "cmul({}, {})" if dtype.kind == "c" else "{} * {}"
        lines.append(f"out_{name}[item] = {value.format(*factors)};")
    body, writes = "\n".join(lines), tuple(arrays)[2::3]
    loop = NestedLoop(offsets=[0, 2, 4, 6], body=body, combine="none", arrays=arrays, writes=writes)

    placed = run(where, loop, "thread")

    for name in writes:
        expected = arrays[f"in{name[3:]}"] * arrays[f"by{name[3:]}"]
        np.testing.assert_array_equal(placed.output(name), expected, name, strict=True)
    if where == "fibers":
        check_compiles(loop, "cuda")
    with pytest.raises(OverlaceError, match="cannot hold these values"):
        placed.replace({"by_int8": 300})


RESULTS = {
    ("sum", "int8x3"): ("opencl", "merge_path"),
    ("sum", "complex64"): ("fibers", "batch"),
    ("min", "float16x70"): ("fibers", "merge_path"),
    ("max", "int16x2"): ("fibers", "grouped"),
    ("min", "bool"): ("opencl", "warp"),
}


@pytest.mark.parametrize(
    ("kind", "place"), list(product(RESULTS, PLACES) if IS_LONG else RESULTS.items()), ids="-".join
)
def test_results_of_any_type_and_length_visit_each_item_once(kind, place):
    (combine, result), (dtype, count) = kind, parse_result(kind[1])
    shape = (count,) if count else ()
    values = np.random.default_rng(0).integers(-99, 99, (ITEMS, *shape))
    values = (values * (1 + 2j) if dtype.kind == "c" else values).astype(dtype)
    value = f"for (int k = 0; k < {count}; k++) result[k] = values[item][k];"
    loop = NestedLoop(
        offsets=OFFSETS,
        # The cast hides a write to an array that is not in writes.
        body=f"atomicAdd((int *)&seen[item], 1); {value if count else 'return values[item];'}",
        when="task != 5",
        combine=combine,
        result=result,
        arrays={"values": values, "seen": np.zeros(ITEMS, "i4")},
    )
    function, identity = {
        "sum": (np.add, 0),
        "min": (np.minimum, np.inf),
        "max": (np.maximum, -(2**15)),
    }[combine]
    expected = np.full((len(SIZES), *shape), identity, dtype)
    function.at(expected, TASKS, values)
    expected[5] = 0

    placed = run(place[0], loop, place[1])

    np.testing.assert_array_equal(placed.output("results"), expected, strict=True)
    np.testing.assert_array_equal(placed.output("seen"), TASKS != 5)


def test_a_vector_in_braces_reaches_finish_and_a_nan_wins():
    loop = NestedLoop(
        offsets=[0, 3, 5],
        body="{x[item], -x[item]}",
        combine="max",
        result=np.dtype((np.float32, 2)),
        finish="span[task] = result[0] + result[1]",
        arrays={"x": [3.0, 1.0, 7.0, np.nan, 1.0], "span": np.zeros(2)},
        writes="span",
    )

    values = results("fibers", loop, "thread", forced_groups("thread"))

    np.testing.assert_array_equal(values, [6, np.nan])


def test_every_written_array_of_the_latest_run_can_be_read():
    loop = NestedLoop(
        offsets=[0, 3, 4],
        body="atomicAdd(&histogram[bin[item]], 1); return 1;",
        arrays={"bin": [0, 1, 1, 1], "histogram": np.zeros(2, "u4")},
        writes="histogram",
    )
    plan = overlace.nested(loop, strategy="thread", backend="opencl")

    plan.run(bin=[0, 0, 0, 0])

    written = {name: values.tolist() for name, values in plan.written.items()}
    assert written == {"results": [3, 1], "histogram": [4, 0]}


def test_a_compile_error_names_the_line_in_the_file(tmp_path):
    path = tmp_path / "loop.toml"
    path.write_text(
        'when = "taks > 0"\nbody = """\n/* Two\nlines. */\natomicAdd(&x[0], 1);\nreturn 1;"""\n'
    )

    for backend in ("opencl", "cuda"):
        with pytest.raises(OverlaceError) as raised:
            overlace.nested(path, scipy.sparse.eye_array(2), backend=backend)

        lines = str(raised.value).splitlines()
        assert lines[1].startswith(f"{path}:1: when, line 1: ")
        assert 'Did you mean "task"' in lines[3]
        assert lines[4].startswith(f"{path}:5: body, line 3: ")
        assert lines[5:] == [
            "    atomicAdd(&x[0], 1);",
            'The code changes "x", which is not in writes.',
        ]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"arrays": {"x": np.ones(2, np.longdouble)}}, "which a device cannot"),
        ({"result": "float3"}, 'written as "float32x3"'),
        ({"result": "float32x0"}, "1 to 256 numbers"),
        ({"result": complex, "combine": "max"}, "must be real"),
        ({"body": "atomicAdd(&results[0], 1)"}, "would overwrite"),
        ({"when": "atomic_inc(count) < 9"}, "runs many times"),
        ({"body": "\nint a;\nif (item) {\nreturn 1;"}, "body, line 2: this { is never closed"),
    ],
)
def test_a_bad_type_or_code_names_its_cause(fields, cause):
    with pytest.raises(OverlaceError, match=cause):
        NestedLoop(**{"offsets": [0, 2], "body": "1"} | fields)
