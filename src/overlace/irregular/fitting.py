"""Teaches a model's forests where its tables err on whole inputs, and which factors matter."""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from overlace.irregular.choosing import Costs
from overlace.irregular.forest import Components, fit_forest
from overlace.irregular.model import Model
from overlace.irregular.sizes import FACTORS, Floats, Sizes


def with_corrections(
    model: Model, inputs: Sequence[Sizes], measured_ns: Mapping[str, Floats], *, least_leaf: int
) -> Model:
    """`measured_ns` has each strategy's time on each input, or NaN."""
    factors = np.array([sizes.summary.factors for sizes in inputs])
    components = Components.fit(FACTORS, factors)
    features, costs = components.features(factors), [Costs(model, sizes) for sizes in inputs]
    corrections, importance = {}, np.zeros(features.shape[1])
    logs = np.log(np.array(list(measured_ns.values())))
    behind_best = dict(zip(measured_ns, logs - np.nanmin(logs, axis=0), strict=True))
    for strategy, times_ns in measured_ns.items():
        known = ~np.isnan(times_ns)
        tabled_ns = np.array([cost.option(strategy).predicted_ns for cost in costs])
        options = {"trees": 24, "least_leaf": least_leaf, "most_leaves": 128}
        misses = np.log(times_ns / tabled_ns)[known]
        corrections[strategy] = fit_forest(features[known], misses, **options)[0]
        importance += fit_forest(features[known], behind_best[strategy][known], **options)[1]
    importance = components.importance_of_factors(importance)
    return msgspec.structs.replace(
        model,
        corrections=corrections,
        components=components,
        importance=np.round(importance / (importance.sum() or 1), 3).tolist(),
    )
