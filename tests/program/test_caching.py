import weakref

import numpy as np

from overlace.program.caching import cached_by_columns


@cached_by_columns
def total(first, second, factor):
    return (first + second) * factor


def test_a_result_is_reused_only_for_the_same_columns_and_values():
    first, second = np.arange(3), np.arange(3)

    assert total(first, second, 2) is total(first, second, 2)
    assert total(first, second, 3).tolist() == [0, 6, 12]
    # A new array often takes the address of one that was just freed.
    assert [total(first, np.full(3, n), 1)[0] for n in range(50)] == list(range(50))


def test_a_result_is_freed_with_any_of_its_columns():
    first, second = np.arange(3), np.arange(3)
    result = weakref.ref(total(first, second, 2))
    assert result() is not None

    del second

    assert result() is None
