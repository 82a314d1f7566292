import overlace
from tests.scheduling.test_schedule import kernel, on_a100


def test_a_long_tail_starts_early_so_that_other_work_runs_beside_it():
    # Each of the even kernel's 20 waves is full. The other's second wave is one block.
    even, ragged = kernel("even", 1100, grid=216 * 20), kernel("ragged", 1000, grid=217)

    result = overlace.schedule(on_a100(even, ragged), method="symbiotic")

    assert result.order == ["ragged", "even"]
    assert result.predicted_ns < result.given_ns
