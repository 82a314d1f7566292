"""overlace.nested"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from overlace.errors import OverlaceError
from overlace.irregular import emitting
from overlace.irregular.inputs import read_problem
from overlace.irregular.loop import NestedLoop
from overlace.irregular.result import Nested
from overlace.irregular.solving import open_target, solve
from overlace.irregular.strategies import strategy_named
from overlace.report.outputs import check_output


def nested(
    algorithm: str | os.PathLike[str] | NestedLoop,
    graph: Any = None,
    *,
    strategy: str | None = None,
    backend: str | None = None,
    source: int | None = None,
    vector: Any = None,
    directed: bool | None = None,
    undirected: bool = False,
    output: str | os.PathLike[str] | None = None,
    emit: str | os.PathLike[str] | None = None,
    tune: bool = False,
) -> Nested:
    """Choose how to map a nested loop onto the device, generate its kernels, and run them.

    `algorithm` is spmv, bfs, sssp or colouring, with a file or a SciPy or CuPy matrix as `graph`;
    or it is a NestedLoop of your own. The result's `values` are the answer, and its `run` gives
    another from the same plan. `strategy="all"` times every strategy beside the chosen one.
    `undirected`, or `directed=False`, follows each edge both ways, and `directed` only as listed.

    >>> import scipy.sparse
    >>> result = overlace.nested("spmv", scipy.sparse.csr_array([[1.0, 2.0], [0.0, 3.0]]))
    >>> result.values.tolist(), result.run(vector=[1, 10]).tolist()
    ([3.0, 3.0], [21.0, 30.0])
    """
    if directed and undirected:
        raise OverlaceError("--directed and --undirected contradict each other. Give one.")
    wanted = None if strategy in (None, "auto") else strategy_named(str(strategy))
    inputs = (graph, vector)
    if output is not None:
        check_output(Path(output), "values", inputs)
    if emit is not None:
        _check_emitted(Path(emit), (emitting.MAKEFILE, emitting.DATA_FILE), inputs, output)
    problem = read_problem(algorithm, graph, source, vector, False if undirected else directed)
    target = open_target(backend, problem.loop, wanted, needs_device=tune or output is not None)
    if emit is not None:  # The source files' names depend on the backend.
        names = emitting.source_files(problem.loop, target.dialect)
        _check_emitted(Path(emit), names, inputs, output)
    return solve(problem, target, wanted, tune=tune, output=output, emit=emit)


def _check_emitted(
    folder: Path,
    names: Sequence[str],
    inputs: Sequence[object],
    output: str | os.PathLike[str] | None,
) -> None:
    paths = [folder / name for name in names]
    if output is not None and os.path.realpath(output) in map(os.path.realpath, [folder, *paths]):
        raise OverlaceError(f"--output and --emit would both write {output}. Give each its own.")
    if os.path.lexists(folder):
        for path in paths:
            kind = "loop_data" if path.name == emitting.DATA_FILE else "loop_source"
            check_output(path, kind, inputs)
