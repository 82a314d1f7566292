"""Awkward inputs, groups that use every launch shape, and answers that owe nothing to overlace."""

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import dijkstra

from overlace.irregular.strategies import BLOCK, SCOPES, SPLIT, UNIFORM_LANES, WARP, Group
from overlace.irregular.synthetic import matrix_with

EVERY_SHAPE = tuple(map(Group, (0, 3, 6, 20, 60, 300), (1, 4, 16, WARP, BLOCK, SPLIT)))


def forced_groups(strategy, lanes=WARP):
    """A model keeps small inputs in the parent, so these make sure that children run."""
    if strategy in UNIFORM_LANES:
        return (Group(0, UNIFORM_LANES[strategy]),)
    if strategy in SCOPES or strategy == "aggregate_grid":
        return (Group(0, 1), Group(4, lanes))
    return EVERY_SHAPE if strategy in ("bins", "grouped") else ()


def _rows(*rows):
    columns = np.array([column for row in rows for column in row], np.int32)
    offsets = np.cumsum([0, *map(len, rows)])
    weights = np.arange(len(columns), 0.0, -1) % 7
    return scipy.sparse.csr_array((weights, columns, offsets), (len(rows), len(rows)))


AWKWARD = {
    "no vertices": _rows(),
    "no edges": _rows([], [], []),
    "empty rows": _rows([299], *[[]] * 298, [7, 150], *[[]] * 20),
    "one huge row": matrix_with(np.r_[1, 20_000, np.zeros(98, int)], 100),
    "self-loops": _rows([0, 1], [1], [2, 2, 2, 2, 2]),
    "duplicates": _rows([1, 2, 1, 1, 2], [3, 3], [3, 0, 3], []),
    "unreachable": _rows([1], [0], [3, 0], [2], []),
    "more colours than one pass sees": _rows(*[range(66)] * 66),
}


def with_weights(matrix, weights):
    return scipy.sparse.csr_array((weights, matrix.indices, matrix.indptr), matrix.shape)


def rows_of(matrix):
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def shortest_lengths(matrix, source, *, unweighted=False):
    """Of parallel edges, SciPy is given only the lightest, since it may add them up."""
    if not matrix.shape[0]:
        return np.zeros(0)
    order = np.argsort(matrix.data, kind="stable")
    rows, columns = rows_of(matrix)[order], matrix.indices[order]
    _, first = np.unique(rows * matrix.shape[0] + columns, return_index=True)
    ends = rows[first].astype(np.int32), columns[first].astype(np.int32)
    simple = scipy.sparse.csr_array((matrix.data[order][first], ends), matrix.shape)
    return dijkstra(simple, indices=source, unweighted=unweighted)


def check_colouring(matrix, colours):
    """Proper, and within Welsh and Powell's bound for colouring from the largest degree down."""
    rows, columns = rows_of(matrix), matrix.indices
    assert (colours >= 0).all()
    assert ((colours[rows] != colours[columns]) | (rows == columns)).all()
    pattern = with_weights(matrix, np.ones(len(columns)))
    degrees = np.sort(np.diff((pattern + pattern.T).indptr))[::-1]
    bound = np.minimum(degrees + 1, np.arange(len(degrees)) + 1).max(initial=0)
    assert colours.max(initial=-1) < bound
