"""Holds the shipped constants to their scores on the measurements that they were fitted to."""

import pytest

from benchmarks.accuracy.rows import kernels
from benchmarks.accuracy.scores import summary
from tests.shared_data import shared


@pytest.mark.parametrize(
    ("score", "mean", "median"),
    [
        (kernels.from_counts, 11, 7),
        (kernels.at_other_clocks, 2.7, 1.4),
        (kernels.on_another_gpu, 35, 8.5),
        (kernels.power, 9, 6),
    ],
)
def test_errors_stay_small_and_ranges_hold(score, mean, median):
    shared("truth")

    figures = summary(score(is_shipped=True).cases)

    assert figures["mean"] < mean
    assert figures["median"] < median
    assert figures.get("inside", 80) > 78
