"""The library's sparse product, which is the one to beat."""

import importlib
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Product:
    caller: str
    launch: Callable[[], Any]  # It need not wait for its result.
    to_host: Callable[[Any], Any]


def library_product(matrix: Any, vector: Any, *, on_gpu: bool) -> Product:
    """CuPy and PyTorch take a matrix only with each row's columns sorted and distinct."""
    if on_gpu and importlib.util.find_spec("cupy"):
        return _cupy(matrix, vector)
    if on_gpu or importlib.util.find_spec("torch"):
        return _torch(matrix, vector, on_gpu)
    return Product("SciPy, on the CPU", lambda: matrix @ vector, lambda values: values)


def _cupy(matrix: Any, vector: Any) -> Product:
    cupy, sparse, cusparse = map(
        importlib.import_module, ("cupy", "cupyx.scipy.sparse", "cupyx.cusparse")
    )
    parts = tuple(map(cupy.asarray, (matrix.data, matrix.indices, matrix.indptr)))
    rows, x = sparse.csr_matrix(parts, shape=matrix.shape), cupy.asarray(vector)
    y = cupy.zeros(matrix.shape[0], matrix.dtype)
    return Product("cuSPARSE through CuPy", lambda: cusparse.spmv(rows, x, y), cupy.asnumpy)


def _torch(matrix: Any, vector: Any, on_gpu: bool) -> Product:
    torch = importlib.import_module("torch")
    offsets, columns, weights, x = (
        torch.from_numpy(array).to("cuda" if on_gpu else "cpu")
        for array in (matrix.indptr, matrix.indices, matrix.data, vector)
    )
    rows = torch.sparse_csr_tensor(offsets, columns, weights, matrix.shape)
    y = x.new_zeros(matrix.shape[0])
    return Product(
        "cuSPARSE through PyTorch" if on_gpu else "PyTorch, on the CPU",
        lambda: torch.mv(rows, x, out=y),
        lambda values: values.cpu().numpy(),
    )
