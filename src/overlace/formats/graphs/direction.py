"""Whether a graph's edges go one way or both: what its header and edges say, and mirroring."""

import re
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from overlace.errors import OverlaceError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_COMMENT_LINES = re.compile(r"(?:[^\d#%\n]*[#%].*\n|[^\d\n]*\n)*")
_KONECT = re.compile(r"^\W*%\s*(sym|asym|bip)\b", re.MULTILINE)  # Network Repository's too.
_DIRECTED = re.compile(r"\b(un-?|non-?|not )?directed\b(\W*[:=]\W*(?:false|no|0)\b)?")
_SNAP_ONCE = "each unordered pair of nodes is saved once"


def header_of(text: str) -> str:
    """The comments and titles above the first edge, in lower case."""
    match = _COMMENT_LINES.match(re.sub(r"\r\n?", "\n", text))
    return match[0].lower() if match else ""


def is_bipartite(header: str) -> bool:
    return _KONECT.findall(header)[:1] == ["bip"]


def stated_direction(header: str, matrix: "csr_array") -> bool | None:
    """True for directed, and None where the header says neither or both."""
    if konect := _KONECT.search(header):
        return konect[1] == "asym"
    said = {bool(prefix) == bool(denial) for prefix, denial in _DIRECTED.findall(header)}
    if said == {True} and _SNAP_ONCE in header:
        # SNAP writes this above directed graphs, and people paste it above undirected ones.
        # Those keep to one triangle, which a directed graph seldom does.
        edges = matrix.tocoo()
        if (edges.row <= edges.col).all() or (edges.row >= edges.col).all():
            return None
    return said.pop() if len(said) == 1 else None


def reciprocal_share(matrix: "csr_array") -> float:
    """The share of edges whose reverse is listed too. Self-loops and repeats say nothing."""
    pattern = type(matrix)(
        (np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr), matrix.shape, copy=True
    )
    pattern.sum_duplicates()
    loops = int(pattern.diagonal().sum())
    edges = pattern.nnz - loops
    return float((pattern.multiply(pattern.T).nnz - loops) / edges) if edges else 1.0


def mirrored(matrix: "csr_array") -> "csr_array":
    """Add each edge's reverse, unless it is there with the same weight. Nothing is summed."""
    rows, columns = matrix.shape
    if rows != columns:
        raise OverlaceError(
            f"--undirected needs a square matrix, and this one has {rows:,} rows and "
            f"{columns:,} columns. Leave it out."
        )
    listed = matrix.tocoo()
    weight = np.unique(listed.data, return_inverse=True)[1]  # Polars has no complex numbers.
    edges = pl.DataFrame({"row": listed.row, "column": listed.col, "weight": weight})
    if not matrix.has_canonical_format:  # Each parallel edge needs a reverse of its own.
        edges = edges.with_columns(nth=pl.int_range(pl.len()).over(edges.columns))
    reverses = edges.with_columns(row="column", column="row").with_row_index()
    lacking = reverses.join(edges, on=edges.columns, how="anti")["index"].sort().to_numpy()
    return matrix_of_edges(
        np.r_[listed.row, listed.col[lacking]],
        np.r_[listed.col, listed.row[lacking]],
        np.r_[listed.data, listed.data[lacking]],
        rows,
    )


def matrix_of_edges(
    sources: NDArray[np.int32], targets: NDArray[np.int32], weights: NDArray[np.generic], count: int
) -> "csr_array":
    from scipy.sparse import csr_array

    # SciPy's conversion from coordinates would sum parallel edges. With each edge in a column of
    # its own nothing is summed, and the conversion is a stable counting sort by source.
    by_edge = (weights, sources, np.arange(len(sources) + 1, dtype=np.int32))
    by_source = csr_array(by_edge, shape=(len(sources), count)).tocsc()
    targets = targets[by_source.indices]
    matrix = csr_array((by_source.data, targets, by_source.indptr), shape=(count, count))
    matrix.sort_indices()
    return matrix
