import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor

from benchmarks.nested_fit.published import fitted_model, matrices
from overlace import OverlaceError
from overlace.backends.executors import open_executor
from overlace.irregular.choosing import ONCE, Passes, rank
from overlace.irregular.forest import fit_forest, predict_forest
from overlace.irregular.model import default_model, read_model, write_model
from overlace.irregular.sizes import Sizes
from overlace.irregular.strategies import FLAT, STRATEGIES
from overlace.irregular.synthetic import random_sizes
from overlace.irregular.tuning import tune
from tests.shared_data import shared


def options_for(sizes, passes=ONCE):
    ranked = rank(default_model(False), Sizes.of(np.r_[0, np.cumsum(sizes)]), STRATEGIES, passes)
    return {option.strategy: option for option in ranked}


def test_plain_numbers_predict_what_the_fitted_forest_does():
    random = np.random.default_rng(0)
    features = random.integers(0, 20, (200, 4)) * 1.0
    targets = features[:, 0] * features[:, 1]
    trees, _ = fit_forest(features, targets, trees=5, least_leaf=2)
    own = RandomForestRegressor(5, min_samples_leaf=2, max_features=0.5, random_state=0)

    expected = own.fit(features, targets).predict(features)

    assert [predict_forest(trees, row) for row in features] == pytest.approx(expected, abs=1e-3)


def test_the_choice_beats_the_best_single_strategy_on_groups_that_it_never_saw():
    shared("truth/spmv")
    held = set(sorted({matrix.group for matrix in matrices()})[::4])
    model = fitted_model([matrix for matrix in matrices() if matrix.group not in held])

    times_ns = np.array(
        [
            (
                m.times_ns[rank(model, m.sizes, m.times_ns)[0].strategy],
                m.times_ns["merge_path"],
                min(m.times_ns.values()),
            )
            for m in matrices()
            if m.group in held
        ]
    )

    chosen, naive = np.exp(np.log(times_ns[:, :2] / times_ns[:, 2:]).mean(axis=0))
    assert chosen < 1.03 < naive


def test_even_small_subtasks_get_a_thread_and_one_huge_one_does_not():
    assert next(iter(options_for(np.full(100_000, 3)))) == "thread"
    skewed = options_for(np.r_[np.full(100_000, 3), 5_000_000])
    assert next(iter(skewed)) in ("merge_path", "bins")
    assert skewed["grouped"].groups[-1].lanes > 256


def test_each_pass_of_a_search_waits_for_its_longest_subtask():
    options = options_for(np.full(10_000, 1000), Passes(200, 1))

    assert next(iter(options.values())).groups[0].lanes >= 32
    assert options["thread"].predicted_ns > 2 * options["warp"].predicted_ns
    # Where no child would be launched, the plain kernel wins the tie.
    assert next(iter(options_for(np.full(1_000_000, 27), Passes(200, 1)))) == "thread"


def test_a_warp_is_near_the_best_on_long_even_rows_and_gains_nothing_on_a_tiny_input():
    options = options_for(np.full(1_000_000, 100))

    assert options["warp"].predicted_ns < 1.5 * next(iter(options.values())).predicted_ns
    assert next(iter(options_for(np.full(10, 3)))) == "thread"


def test_larger_subtasks_get_wider_shapes_and_grouping_never_loses_to_one_shape():
    options = options_for(random_sizes(20_000_000, 10, 1.1, seed=1))

    for strategy in ("bins", "grouped"):
        least_sizes, lanes = zip(
            *((g.least_size, g.lanes) for g in options[strategy].groups), strict=True
        )
        assert len(lanes) > 2
        assert (list(least_sizes), list(lanes)) == (sorted(set(least_sizes)), sorted(set(lanes)))
    assert options["grouped"].groups[0].lanes == 1
    assert options["grouped"].predicted_ns <= options["aggregate_grid"].predicted_ns


def test_a_tuned_model_is_stored_as_plain_numbers_and_read_back(tmp_path):
    model = tune(open_executor("opencl"), effort=0.01)
    write_model(model, tmp_path / "model.json")

    assert read_model(tmp_path / "model.json") == model
    assert set(model.corrections) == set(FLAT)
    assert sum(model.subtask_importance.values()) == pytest.approx(1, abs=0.02)
    (tmp_path / "model.json").write_text("{}")
    with pytest.raises(OverlaceError, match="--tune again"):
        read_model(tmp_path / "model.json")
