"""Random sparse matrices with rows of chosen sizes."""

from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray


def random_sizes(items: int, mean: float, tail: float | None, seed: int) -> NDArray[np.int64]:
    """Sizes around a mean. `tail` is a power law's exponent, heavier as it nears 1; None is even."""
    random, count = np.random.default_rng(seed), max(round(items / mean), 1)
    weights = np.ones(count) if tail is None else random.pareto(tail, count) + 0.2
    return random.poisson(weights * items / weights.sum())


def matrix_with(sizes: NDArray[np.int64], columns: int, seed: int = 0) -> Any:
    """Columns are drawn evenly, and may repeat within a row."""
    random, offsets = np.random.default_rng(seed), np.r_[0, np.cumsum(sizes)].astype(np.int32)
    indices = random.integers(0, columns, offsets[-1], dtype=np.int32)
    return scipy.sparse.csr_array(
        (random.random(offsets[-1]), indices, offsets), (len(sizes), columns)
    )
