import pytest

from tests.formats.fuzz import SAMPLES, read, read_mutation

SEEDS = range(2)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
def test_a_mutated_sample_gives_a_result_or_a_message(sample):
    assert read(sample) is not None
    for seed in SEEDS:
        read_mutation(sample, seed)
