"""Turns the arguments of `nested` into a loop over checked arrays."""

import os
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import scipy.sparse

from overlace.errors import OverlaceError
from overlace.formats.base import reading
from overlace.formats.graphs.direction import mirrored, reciprocal_share
from overlace.formats.graphs.reader import GraphFile, read_graph, read_vector
from overlace.irregular.algorithms import check_algorithm, problem_of
from overlace.irregular.loop import NestedLoop, is_on_device
from overlace.irregular.problem import Problem, columns_of, real_vector_for, weights_of
from overlace.units import format_share

_MAX_BYTES = 1 << 20
_STRAY_SHARE = 0.01  # An undirected list may repeat a few edges in reverse.


def read_problem(
    algorithm: str | os.PathLike[str] | NestedLoop,
    graph: Any,
    source: int | None,
    vector: Any,
    directed: bool | None = None,
) -> Problem:
    if isinstance(algorithm, NestedLoop):
        if not (graph is None and source is None and vector is None and directed is None):
            raise OverlaceError(
                "A NestedLoop brings its own arrays. Give it no graph, source, vector or direction."
            )
        return Problem(loop=algorithm)
    if not isinstance(algorithm, str | os.PathLike):
        raise OverlaceError(
            "The algorithm comes first: its name, a TOML file or a NestedLoop, not "
            f"{type(algorithm).__name__}."
        )
    is_file = os.fspath(algorithm).lower().endswith(".toml")
    has_direction = is_file or check_algorithm(os.fspath(algorithm)) != "colouring"
    if is_file and source is not None:
        raise OverlaceError(f"The loop in {algorithm} takes no --source. Leave it out.")
    if isinstance(vector, str | os.PathLike):
        vector = read_vector(Path(vector))
    if isinstance(graph, str | os.PathLike):
        read = read_graph(Path(graph), directed)
        matrix, name, notes = read.matrix, Path(graph).name, tuple(read.notes)
        if has_direction and matrix.nnz and matrix.shape[0] == matrix.shape[1]:
            notes = (_how_read(read, Path(graph), is_asked=directed is not None), *notes)
    else:
        matrix, name, notes = _checked_csr(graph), "matrix", ()
        if directed is False:
            on_device = is_on_device(matrix.data)
            matrix = type(matrix)(mirrored(matrix.get() if on_device else matrix))
            notes = ("Read as undirected, as asked.",)
    if is_file:
        problem = problem_in_file(Path(algorithm), matrix, vector)
    else:
        problem = problem_of(os.fspath(algorithm), matrix, source, vector)
    return replace(problem, source=name, notes=(*notes, *problem.notes))


def _how_read(graph: GraphFile, path: Path, *, is_asked: bool) -> str:
    """Refuses an edge list that could as well be undirected."""
    if graph.is_directed is not None:
        kind = "directed" if graph.is_directed else "undirected"
        return f"Read as {kind}, as {'asked' if is_asked else 'its header says'}."
    share = reciprocal_share(graph.matrix)
    if share == 1:
        return "Read as listed, which is in both directions."
    if share < _STRAY_SHARE:
        raise OverlaceError(
            f"{path} lists {'hardly any' if share else 'no'} edge in both directions, and no header "
            "settles whether it is directed. Add --undirected to follow each edge both ways, or "
            "--directed to follow it only as listed."
        )
    return (
        f"Read as directed, since {format_share(share, 1)} of the edges are also listed in "
        "reverse. --undirected adds the rest."
    )


def _checked_csr(graph: Any) -> Any:
    if isinstance(graph, np.ndarray) and graph.ndim == 2:
        if graph.dtype.kind not in "biufc":
            raise OverlaceError(f"The matrix holds {graph.dtype}. Convert it to numbers.")
        graph = scipy.sparse.csr_array(graph.astype("f4") if graph.dtype == "f2" else graph)
    if not hasattr(graph, "tocsr") or len(graph.shape) != 2:
        raise OverlaceError(
            f"A graph is a file's path, or a matrix of SciPy or CuPy, not {type(graph).__name__}."
        )
    matrix, count = graph.tocsr(), graph.shape[1]
    if len(matrix.indptr) != matrix.shape[0] + 1 or not (
        int(matrix.indptr[-1]) <= len(matrix.indices) == len(matrix.data)
    ):
        raise OverlaceError("The matrix's indptr, indices and data do not fit each other.")
    if count >= 2**31:
        raise OverlaceError(f"The matrix has {count:,} columns, and the limit is {2**31 - 1:,}.")
    for column in (
        map(int, (matrix.indices.min(), matrix.indices.max())) if len(matrix.indices) else ()
    ):
        if not 0 <= column < count:
            raise OverlaceError(
                f"Column {column:,} is out of range: the matrix has {count:,} columns."
            )
    return matrix


class _LoopFile(msgspec.Struct, forbid_unknown_fields=True):
    body: str
    combine: str = "sum"
    result: str = "float64"
    when: str | None = None
    finish: str | None = None


def problem_in_file(path: Path, matrix: Any, vector: Any) -> Problem:
    """Its code can name columns, weights and x, and writes results."""
    with reading(path) as source:
        if len(source.head) >= _MAX_BYTES:
            raise OverlaceError(f"{path} is too large for a loop: the limit is 1 MiB.")
        try:
            described = msgspec.convert(tomllib.loads(source.head_text), _LoopFile)
        except (tomllib.TOMLDecodeError, msgspec.ValidationError, RecursionError) as error:
            raise OverlaceError(
                f"{path} does not describe a loop: {error}. It needs the text body, and may have "
                f"{', '.join(_LoopFile.__struct_fields__[1:])}."
            ) from error

    def restart(vector: Any = None) -> dict[str, Any]:
        return {"x": real_vector_for(vector, matrix, "float64")}

    arrays = {"columns": columns_of(matrix), "weights": weights_of(matrix), **restart(vector)}
    fields = msgspec.structs.asdict(described)
    try:
        loop = NestedLoop(
            name=path.stem,
            offsets=matrix.indptr,
            arrays=arrays,
            writes=("results",),
            file=(str(path), source.head_text),
            **fields,
        )
    except OverlaceError as error:
        raise OverlaceError(f"{path}: {error}") from error
    return Problem(loop=loop, restart=restart)
