import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from overlace.trace.arrays import NONE, rows_in
from overlace.trace.nesting import Nesting


@pytest.mark.parametrize("far", [3, 10**9, 2**63 - 1], ids=["dense", "sparse", "too wide to pack"])
@settings(max_examples=40)
@given(data=st.data())
def test_a_row_finds_the_last_equal_key_and_null_finds_none(far, data):
    cell = st.sampled_from([None, -far, -1, 0, far])
    keys, rows = (data.draw(st.lists(st.tuples(cell, cell), max_size=8)) for _ in range(2))
    schema = {"process": pl.Int64, "correlation": pl.Int64}

    found = rows_in(*(pl.DataFrame(table, schema, orient="row") for table in (keys, rows)))

    last = {key: row for row, key in enumerate(keys) if None not in key}
    assert found.tolist() == [last.get(row, NONE) for row in rows]


def test_the_innermost_range_is_the_last_to_begin_of_those_still_open():
    random = np.random.default_rng(0)
    thread, start = random.integers(3, size=200), random.permutation(1000)[:200]
    end, time = start + random.integers(1, 60, size=200), np.arange(1100)

    found = Nesting(thread, start, end).innermost(time % 3, time)

    is_open = (thread == time[:, None] % 3) & (start <= time[:, None]) & (time[:, None] < end)
    last = np.where(is_open, start, NONE).argmax(axis=1)
    assert found.tolist() == np.where(is_open.any(axis=1), last, NONE).tolist()
