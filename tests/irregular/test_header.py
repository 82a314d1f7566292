"""An emitted header plans for graphs other than the one that it was emitted for."""

import ctypes
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from overlace.irregular.algorithms import problem_of
from overlace.irregular.header import header_source
from overlace.irregular.loop import NestedLoop
from overlace.irregular.strategies import STRATEGIES, Group
from tests.irregular import cases, cuda_on_cpu

EMITTED_FOR = cases.AWKWARD["self-loops"]
GRAPHS = [
    *(cases.AWKWARD[name] for name in ("no vertices", "no edges", "empty rows", "one huge row")),
    cases.matrix_with(np.tile([2, 0, 400, 7, 30, 1, 4, 70, 0, 0], 5), 50),
]
BAD_OFFSETS = [np.int32([1, 2]), np.int32([0, 5, 4]), np.int64([0, 2**32 + 1])]
CUDA_INVALID_VALUE, CL_INVALID_VALUE = 1, -30

# Each entry plans, runs twice, and tells what the host did during the runs.
CUDA_ENTRY = """
extern "C" int NAME(void *offsets, int bytes, int count, overlace_NAME::Arguments *given, int *did) {
    cudaStream_t stream = (cudaStream_t)64;
    overlace_NAME::Plan first;
    if (int error = bytes == 4 ? first.create((int *)offsets, count, stream)
                               : first.create((size_t *)offsets, count, stream)) return error;
    overlace_NAME::Plan plan = std::move(first);
    on_cpu::Counts before = on_cpu::counts;
    for (int run = 0; run < 2; run++)
        if (int error = plan.run(given[run], stream)) return error;
    did[0] = on_cpu::counts.allocations - before.allocations;
    did[1] = on_cpu::counts.waits - before.waits;
    int error = plan.wait(stream);
    plan.destroy();
    did[2] = on_cpu::counts.allocations - on_cpu::counts.frees;
    did[3] = on_cpu::counts.default_stream_uses - before.default_stream_uses;
    return error ? error : cudaGetLastError();
}
"""
OPENCL_ENTRY = """
int NAME(cl_command_queue queue, cl_mem offsets, int bytes, int count, overlace_NAME_arguments *given) {
    static overlace_NAME_plan plan;
    int error = (plan.program ? overlace_NAME_update : overlace_NAME_create)(
        &plan, queue, offsets, bytes, count);
    for (int run = 0; run < 2 && !error; run++) error = overlace_NAME_run(&plan, queue, &given[run]);
    return error;
}
"""


def sums(graph, scale=3):
    return NestedLoop(
        offsets=graph.indptr,
        body='return scale * (columns[item] + task); // "Odd" \\ text ??/ é.',
        result="int64",
        arrays={"scale": np.int8(scale), "columns": graph.indices.astype(np.int32)},
    )


def check_sums(graph, values, scale=3):
    rows = cases.rows_of(graph)
    expected = scale * np.bincount(rows, graph.indices + rows, graph.shape[0])
    np.testing.assert_array_equal(values, expected)


def sssp(graph):
    return problem_of("sssp", graph, None, None).loop


def colouring(graph):
    return problem_of("colouring", graph, None, None).loop


def source_of(entry, dialect, name, loop, strategy, groups=None):
    groups = groups or cases.forced_groups(strategy)
    header = header_source(replace(loop, name=name), strategy, groups, dialect)
    return header + entry.replace("NAME", name)


def arguments_of(runs, address_of):
    """An array of the header's structs, from each run's values."""
    fields = [
        (name, ctypes.c_void_p if value.ndim else np.ctypeslib.as_ctypes_type(value.dtype))
        for name, value in runs[0].items()
    ]
    struct = type("Arguments", (ctypes.Structure,), {"_fields_": fields})
    rows = [tuple(address_of(v) if v.ndim else v.item() for v in run.values()) for run in runs]
    return (struct * len(runs))(*rows)


def values_of(loop):
    return {name: value.copy() for name, value in loop.bound.items() if name != "offsets"}


@pytest.fixture(scope="module")
def cuda():
    """Many loops in one library, one of them in two translation units, among a user's macros."""
    loops = [(f"sums_{name}", sums(EMITTED_FOR), name) for name in STRATEGIES]
    loops += [
        ("one_group", sums(EMITTED_FOR), "child", (Group(0, 1),)),
        ("sssp", sssp(EMITTED_FOR), "grouped"),
        ("colouring", colouring(EMITTED_FOR), "bins"),
    ]
    sources = [source_of(CUDA_ENTRY, "cuda", *loop) for loop in loops]
    other = cuda_on_cpu.build(sources[-1].replace("int colouring(", "int again("), "-c", "-fPIC")
    whole = ["#define BLOCK 7", *sources, "static_assert(BLOCK == 7); int THREAD, LOOP, i64;"]
    return cuda_on_cpu.load(cuda_on_cpu.build("\n".join(whole), "-shared", "-fPIC", str(other)))


def run_cuda(entry, offsets, *loops):
    runs, did = [values_of(loop) for loop in loops], (ctypes.c_int * 4)()
    arguments = arguments_of(runs, lambda array: array.ctypes.data)
    error = entry(offsets.ctypes, offsets.itemsize, len(offsets) - 1, arguments, did)
    allocations, waits, leaks, default_stream_uses = did
    assert (allocations, leaks, default_stream_uses) == (0, 0, 0)
    return error, waits, [run[loops[0].written[0]] for run in runs]


@pytest.mark.parametrize("name", [*(f"sums_{name}" for name in STRATEGIES), "one_group"])
def test_cuda_runs_on_any_graph_without_allocating_or_waiting(cuda, name):
    more_children_than_may_be_pending = cases.matrix_with(np.full(2300, 4), 9)
    graphs = [*GRAPHS, more_children_than_may_be_pending] if name == "sums_child" else GRAPHS
    for index, graph in enumerate(graphs):
        offsets = graph.indptr.astype(np.int32 if index % 2 else np.int64)

        error, waits, values = run_cuda(cuda[name], offsets, sums(graph), sums(graph, -5))

        assert (error, waits) == (0, 0)
        check_sums(graph, values[0])
        check_sums(graph, values[1], -5)


def test_cuda_repeats_its_passes_anew_in_each_run(cuda):
    for graph in GRAPHS:
        for name, loop in [("sssp", sssp(graph)), ("again", colouring(graph))]:
            error, _, values = run_cuda(cuda[name], loop.host_offsets, loop, loop)

            assert not error
            for found in values:
                if name == "sssp":
                    np.testing.assert_allclose(found, cases.shortest_lengths(graph, 0), 1e-12)
                else:
                    cases.check_colouring(graph, found)


@pytest.mark.parametrize("offsets", BAD_OFFSETS)
def test_cuda_refuses_bad_offsets(cuda, offsets):
    assert run_cuda(cuda["sums_bins"], offsets, sums(EMITTED_FOR))[0] == CUDA_INVALID_VALUE


def test_cuda_refuses_a_forgotten_array(cuda):
    loop = sums(EMITTED_FOR)
    arguments = arguments_of([values_of(loop)], lambda array: None)

    error = cuda["sums_bins"](loop.host_offsets.ctypes, 4, loop.task_count, arguments, None)

    assert error == CUDA_INVALID_VALUE


def test_opencl_runs_two_loops_on_any_graph_from_c_and_cpp(tmp_path):
    cl = pytest.importorskip("pyopencl")
    first = source_of(OPENCL_ENTRY, "opencl", "sums", sums(EMITTED_FOR), "merge_path")
    second = source_of(OPENCL_ENTRY, "opencl", "sssp", sssp(EMITTED_FOR), "bins")
    (tmp_path / "one.c").write_text(first + second)
    (tmp_path / "two.cpp").write_text(first + second)
    strict = "-Wall -Wextra -pedantic -Werror -fPIC"
    build = f"cc -std=c99 {strict} -c one.c && c++ {strict} -shared one.o two.cpp -lOpenCL"
    subprocess.run(build, shell=True, cwd=tmp_path, check=True)
    library = ctypes.CDLL(str(tmp_path / "a.out"))
    queue = cl.CommandQueue(cl.create_some_context(interactive=False))

    def run(name, offsets, loop):
        runs, buffers = [values_of(loop), values_of(loop)], {}

        def upload(array):
            flags, padded = cl.mem_flags.COPY_HOST_PTR, array.tobytes() + b"\0"
            buffers[id(array)] = cl.Buffer(queue.context, flags, hostbuf=padded)
            return buffers[id(array)].int_ptr

        handles = map(ctypes.c_void_p, (queue.int_ptr, upload(offsets)))
        arguments = arguments_of(runs, upload)
        error = library[name](*handles, offsets.itemsize, len(offsets) - 1, arguments)
        if (values := runs[1][loop.written[0]]).size:
            cl.enqueue_copy(queue, values, buffers[id(values)])
        return error, values

    for offsets in BAD_OFFSETS:
        assert run("sums", offsets, sums(EMITTED_FOR))[0] == CL_INVALID_VALUE
    for graph in GRAPHS:
        error, values = run("sums", graph.indptr.astype(np.int64), sums(graph))
        assert not error
        check_sums(graph, values)
        error, values = run("sssp", graph.indptr.astype(np.int32), sssp(graph))
        assert not error
        np.testing.assert_allclose(values, cases.shortest_lengths(graph, 0), 1e-12)
