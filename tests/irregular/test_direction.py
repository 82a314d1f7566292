"""Which way the edges of a file or a matrix are followed."""

import numpy as np
import pytest
import scipy.sparse

import overlace
from overlace.errors import OverlaceError
from overlace.formats.graphs.reader import read_graph
from overlace.irregular.inputs import read_problem
from tests.irregular.graphs import graph

ONCE = "1 2\n2 3\n"
SNAP = "# Directed graph (each unordered pair of nodes is saved once): a.txt\n# Nodes: 3\n"
PATTERN = "%%MatrixMarket matrix coordinate pattern "
CLIQUE = "".join(f"{a} {b}\n" for a in range(1, 5) for b in range(1, a))
ONE_STRAY = "".join(f"{a} {a + 1}\n" for a in range(300)) + "8 7\n"


@pytest.fixture
def file(tmp_path):
    def write(text):
        (path := tmp_path / "graph.txt").write_text(text)
        return path

    return write


@pytest.mark.parametrize(
    ("text", "directed", "entries", "note"),
    [
        (ONCE, True, 2, "as directed, as asked"),
        (ONCE, False, 4, "as undirected, as asked"),
        ("# 2 hops\n# Undirected graph: a.txt\n" + ONCE, None, 4, "undirected, as its header"),
        ("# directed: false\n" + ONCE, None, 4, "undirected, as its header"),
        ("% sym unweighted\n% 2 3 3\n" + ONCE, None, 4, "undirected, as its header"),
        ("% sym unweighted\n" + ONCE, True, 2, "as directed, as asked"),
        ("% asym unweighted\n" + ONCE, None, 2, "as directed, as its header"),
        ("% bip unweighted\n1 1\n1 2\n2 1\n", None, 6, "undirected, as its header"),
        (SNAP + "1 2\n3 2\n", None, 2, "as directed, as its header"),
        (SNAP + "1 2\n2 1\n", None, 2, "as directed, as its header"),
        ("1 2\n2 1\n2 2\n", None, 3, "both directions"),
        ("1 2\n2 1\n2 3\n", None, 3, "directed, since 67%"),
        (PATTERN + "symmetric\n3 3 2\n2 1\n3 2\n", None, 4, "undirected, as its header"),
        (PATTERN + "symmetric\n3 3 2\n2 1\n3 2\n", True, 2, "as directed, as asked"),
        (PATTERN + "general\n3 3 2\n" + ONCE, None, 2, "as directed, as its header"),
        (PATTERN + "general\n3 3 2\n" + ONCE, False, 4, "undirected, as asked"),
    ],
)
def test_a_flag_outranks_the_header_and_that_the_edges(file, text, directed, entries, note):
    problem = read_problem("bfs", file(text), None, None, directed)

    assert problem.loop.offsets[-1] == entries
    assert note in problem.notes[0]


@pytest.mark.parametrize(
    "text", [ONCE, SNAP + ONCE, ONCE + "2 2\n1 2\n", ONCE + "# directed\n", ONE_STRAY], ids=len
)
def test_an_open_direction_is_refused_only_where_it_matters(file, text):
    for algorithm in "bfs", "sssp", "spmv":
        with pytest.raises(OverlaceError, match=r"--undirected.*--directed"):
            read_problem(algorithm, file(text), None, None)
    assert not read_problem("colouring", file(text), None, None).notes


def test_mirroring_keeps_weights_and_parallel_edges_and_doubles_nothing(file):
    text = "0 0 7\n0 1 2\n1 0 2\n1 2 3\n1 2 3\n0 2 0\n2 0 5\n"

    found = read_graph(file(text), directed=False).matrix.tocoo()

    once = [(0, 1, 2), (1, 2, 3), (1, 2, 3), (0, 2, 0), (0, 2, 5)]
    both = [(0, 0, 7), *once, *((b, a, weight) for a, b, weight in once)]
    assert sorted(zip(found.row, found.col, found.data, strict=True)) == sorted(both)


def test_a_matrix_is_taken_as_it_is_unless_called_undirected():
    matrix = scipy.sparse.csr_matrix(np.float32([[1, 2], [0, 0]]))

    for directed, weights in (None, [1, 2]), (False, [1, 2, 2]):
        found = read_problem("spmv", matrix, None, None, directed).loop.arrays["weights"]
        assert (found.tolist(), found.dtype) == (weights, np.float32)
    with pytest.raises(OverlaceError, match="--undirected needs a square matrix"):
        overlace.nested("spmv", np.ones((2, 3)), undirected=True)
    with pytest.raises(OverlaceError, match="contradict"):
        overlace.nested("spmv", matrix, directed=True, undirected=True)


@pytest.mark.parametrize(
    "counts", ["4 6\n", "4 4 6\n", "4\n", "4\n6\n", "9 6\n", "Roads\n4.0 6e0\n", "4\t99\n"]
)
def test_a_line_of_counts_is_no_edge(file, counts):
    read = read_graph(file(counts + CLIQUE))

    assert (read.matrix.shape, read.matrix.nnz) == ((4, 4), 6)
    assert "counts" in read.notes[0]


def test_a_first_edge_is_not_taken_for_counts(file):
    assert read_graph(file("4 5\n" + CLIQUE)).matrix.nnz == 7
    with pytest.raises(OverlaceError, match="may be an edge, or the counts"):
        read_graph(file("4 3\n3 2\n2 1\n1 0\n"))


def test_a_search_reaches_all_of_a_connected_graph_listed_once(file):
    pytest.importorskip("pyopencl")
    whole = graph("as20graph")
    once = scipy.sparse.triu(whole)
    path = file("".join(f"{a} {b}\n" for a, b in zip(once.row, once.col, strict=True)))

    depths = overlace.nested("bfs", path, directed=False, backend="opencl").values

    assert np.isfinite(depths).all()
    assert np.array_equal(depths, scipy.sparse.csgraph.dijkstra(whole, indices=0))
