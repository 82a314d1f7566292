"""The choice of a strategy: the error is how much slower the chosen one is than the best."""

from functools import cache, partial

from sklearn.model_selection import GroupKFold

from benchmarks.accuracy.scores import PUBLISHED, Case, Row, Scored
from benchmarks.nested_fit.published import fitted_model, matrices
from overlace.irregular.choosing import rank

PLACE = 9
FOLDS = 5


def rows() -> list[Row]:
    row = partial(
        Row,
        prediction="Chosen strategy for spmv, over the best",
        gpus="V100 (unconfirmed)",
        origin=PUBLISHED,
        naive="always merge-path",
        is_quick=False,
    )
    return [
        row(data="truth/spmv", score=partial(score, 0)),
        row(data="truth/spmv, from 100,000 entries", score=partial(score, 100_000)),
    ]


def score(least_items: int) -> Scored:
    return Scored(cases=[case for items, case in _held_out() if items >= least_items])


@cache
def _held_out() -> list[tuple[int, Case]]:
    """Each is chosen among the strategies that were timed on it, by a model of other groups."""
    known, cases = matrices(), []
    for fitted, held in GroupKFold(FOLDS).split(known, groups=[m.group for m in known]):
        model = fitted_model([known[k] for k in fitted])
        for matrix in (known[k] for k in held):
            case = Case(
                name=matrix.name,
                program=matrix.group,
                measured=min(matrix.times_ns.values()),
                predicted=matrix.times_ns[rank(model, matrix.sizes, matrix.times_ns)[0].strategy],
                naive=matrix.times_ns["merge_path"],
            )
            cases.append((matrix.sizes.summary.items, case))
    return cases
