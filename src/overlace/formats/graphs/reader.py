"""Reads a graph or a vector from a file, by its content. SciPy is imported only on reading."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from overlace.errors import OverlaceError
from overlace.formats.base import HEAD_BYTES, Source, reading
from overlace.formats.graphs.direction import header_of, mirrored, stated_direction
from overlace.formats.graphs.edge_list import read_edge_list
from overlace.formats.graphs.matrix_market import is_matrix_market, is_symmetric, read_matrix_market
from overlace.formats.limits import check_graph_size
from overlace.formats.packed.archives import one_file
from overlace.formats.text.number_lines import Numbers, field_blocks

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_COLUMN_NAME = re.compile(r'"?(?!(?:nan?|n/a|null|none|inf|infinity)\b)[a-z_]', re.IGNORECASE)


@dataclass(frozen=True)
class GraphFile:
    matrix: "csr_array"  # int32 indices, sorted in each row; float64 or complex128 data.
    vertex_ids: NDArray[np.int64] | None  # An edge list's ids in row order, ascending.
    notes: list[str]
    is_directed: bool | None = None  # As asked, or else as the header states.


def read_graph(path: Path, directed: bool | None = None) -> GraphFile:
    """Read a Matrix Market file or an edge list, plain, compressed or in an archive.

    `directed` outranks the header. An undirected graph gets both directions of each edge.
    """
    with one_file(path, _main_matrix) as file:
        if _is_blank(file):
            return GraphFile(*read_edge_list(Source(file)), directed)
        with reading(file) as source:
            if is_matrix_market(source):
                matrix, notes = read_matrix_market(source, mirror=not directed)
                if is_symmetric(source):
                    return GraphFile(matrix, None, notes, bool(directed))
                ids = None
                stated: bool | None = True
            else:
                matrix, ids, notes = read_edge_list(source)
                stated = stated_direction(header_of(source.head_text), matrix)
    directed = stated if directed is None else directed
    return GraphFile(mirrored(matrix) if directed is False else matrix, ids, notes, directed)


def _main_matrix(files: Sequence[Path]) -> list[Path]:
    """SuiteSparse packs NAME/NAME.mtx with its vectors, and KONECT out.NAME with its labels."""
    return [f for f in files if f.stem == f.parent.name or f.name.startswith("out.")] or [
        f for f in files if is_matrix_market(Source(f))
    ]


def read_vector(path: Path) -> NDArray[np.float64]:
    """Read one value a line, a Matrix Market row or column, or a .npy file. NaN is refused."""
    with one_file(path, list) as file:
        if _is_blank(file):
            return np.empty(0)
        with reading(file) as source:
            if source.head.startswith(np.lib.format.MAGIC_PREFIX):
                return _read_npy(source)
            if not is_matrix_market(source):
                return _read_values(source)
            matrix, _ = read_matrix_market(source, finite=False)
            _check_vector(file, matrix.shape, matrix.dtype)
            return matrix.toarray().ravel()


def _is_blank(path: Path) -> bool:
    """An empty file is an empty graph or vector, whereas `reading` would refuse it."""
    source = Source(path)
    try:
        return len(source.head) < HEAD_BYTES and not source.head.strip()
    except (OSError, EOFError):
        return False  # Reading it says why.


def _check_vector(path: Path, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> None:
    if sum(size != 1 for size in shape) > 1 or min(shape, default=0) < 0:
        raise OverlaceError(f"{path} has the shape {shape}. Give one row or one column.")
    if dtype.kind not in "biuf":
        raise OverlaceError(f"{path} holds values of type {dtype.name}. Give real numbers.")


def _read_npy(source: Source) -> NDArray[np.float64]:
    npy = np.lib.format
    try:
        with source.open() as file:
            is_first_version = npy.read_magic(file) == (1, 0)
            read_header = (
                npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            )
            shape, _, dtype = read_header(file)
            _check_vector(source.path, shape, dtype)
            check_graph_size(source.path, max(shape, default=1), 0)
            file.seek(0)
            values = np.load(file, allow_pickle=False).astype(np.float64).ravel()
    except (ValueError, TypeError, SyntaxError, TokenError) as error:
        raise OverlaceError(f"{source.path} is a damaged .npy file. Save it again.") from error
    if (is_nan := np.isnan(values)).any():
        raise OverlaceError(
            f"{source.path} has NaN at index {is_nan.argmax()}. Give a number there."
        )
    return values


def _read_values(source: Source) -> NDArray[np.float64]:
    numbers = Numbers(source.path)
    parts = [np.empty(0)]
    start_line = 2 if _COLUMN_NAME.match(source.head_text) else 1
    for block in field_blocks(source, start_line, " ", 1):
        numbers.refuse_column(block, 1, "is a second value, and a vector has one a line.")
        parts.append(numbers.real(block, 0, finite=False).to_numpy())
        check_graph_size(source.path, sum(map(len, parts)), 0)
    numbers.check_decimal_mark()
    return np.concatenate(parts)
