"""The three ways to choose an order and streams, at fixed clocks."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Literal

import numpy as np

from overlace import progress
from overlace.errors import OverlaceError
from overlace.scheduling import orders
from overlace.scheduling.problem import Candidates, Problem
from overlace.scheduling.scoring import Scorer
from overlace.scheduling.search import SearchResult, search
from overlace.scheduling.symbiotic import Round, symbiotic_order
from overlace.trace.arrays import Floats, Ints

Method = Literal["search", "symbiotic", "exhaustive"]

MAX_ORDERS = 362_880  # Those of 9 independent operations.
_MAX_SURVEYED = 5_040  # Those of 7.
_SAMPLED_OPS = 100_000  # In all orders of a sample together.
_ORDERS_AT_ONCE = 8_192
_BUDGET_PER_ROUND = 200  # Of simplifying, which comes on top of the budget.
_MOST_TRIED = 32
_RANDOM_STARTS = 0.1  # Of the budget.


@dataclass(frozen=True, slots=True, kw_only=True)
class Survey:
    """Launch orders, each with the streams that `with_streams` gives it, and their costs."""

    orders: Ints
    costs: Floats
    is_complete: bool


def refuse_too_many_orders(problem: Problem) -> None:
    if not orders.has_at_most(problem, MAX_ORDERS):
        raise OverlaceError(
            f"exhaustive takes at most {MAX_ORDERS:,} launch orders, as 9 independent operations "
            f"have, and {orders.MAX_ENUMERATED_OPS} operations. These {len(problem):,} operations "
            "are too many. Use --method search."
        )


@dataclass(frozen=True)
class Solver:
    problem: Problem
    method: Method
    power_cap_w: float | None
    seed: int
    outside_ns: int = 0  # The part of a recorded step that its workload cannot state.

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.problem, self.power_cap_w)

    @cached_property
    def greedy(self) -> tuple[Ints, list[Round]]:
        return symbiotic_order(self.problem)

    @cached_property
    def _surveys_all(self) -> bool:
        return self.method == "exhaustive" or orders.has_at_most(self.problem, _MAX_SURVEYED)

    @cached_property
    def survey(self) -> Survey:
        problem, costs = self.problem, []
        if self._surveys_all:
            surveyed = orders.all_orders(problem)
        else:
            count = min(max(_SAMPLED_OPS // len(problem), 20), 1_000)
            surveyed = orders.random_orders(problem, count, np.random.default_rng([self.seed, 0]))
        for first in range(0, len(surveyed), _ORDERS_AT_ONCE):
            part = surveyed[first : first + _ORDERS_AT_ONCE]
            costs.append(self.scorer.costs(orders.with_streams(problem, part)))
            progress.report("Simulating launch orders", (first + len(part)) / len(surveyed))
        return Survey(orders=surveyed, costs=np.concatenate(costs), is_complete=self._surveys_all)

    def percentile(self, candidate: Candidates | None, span_ns: int) -> float:
        """The percentage of surveyed orders that are no better. The given plan's cost is its span."""
        cost = span_ns if candidate is None else self.scorer.costs(candidate)[0]
        return round(100 * float((self.survey.costs >= cost).mean()), 2)

    def solve(self, budget: int, known: Candidates | None = None) -> SearchResult:
        problem = self.problem
        if self.method == "symbiotic":
            return SearchResult(
                best=orders.with_streams(problem, self.greedy[0][None]), simulations=1
            )
        if self.method == "exhaustive":
            best = self.survey.orders[[self.survey.costs.argmin()]]
            return SearchResult(
                best=orders.with_streams(problem, best), simulations=len(self.survey.costs)
            )
        starts = self._starts(budget)
        starts = known.extended(starts) if known else starts
        starts = starts.take(np.arange(min(len(starts), budget)))
        found = search(problem, self.scorer.costs, starts, budget=budget, seed=self.seed)
        return replace(found, best=self._simplest(found.best, budget))

    def _simplest(self, best: Candidates, budget: int) -> Candidates:
        """A plan as good with fewer streams, or with launches put back into the given order."""
        cost = self.scorer.costs(best)[0]
        for _ in range(budget // _BUDGET_PER_ROUND):
            (order,), (stream,) = best.order, best.stream
            merged = [
                np.where(stream == b, a, stream) for a, b in combinations(np.unique(stream), 2)
            ]
            tried = [(np.sort(order), stream)] * bool((np.diff(order) < 0).any())
            tried += [(order, other) for other in merged[:_MOST_TRIED]]
            for k in np.flatnonzero(np.diff(order) < 0)[:_MOST_TRIED]:
                tried.append((np.r_[order[:k], order[k + 1], order[k], order[k + 2 :]], stream))
            if not tried:
                break
            orders_tried, streams_tried = map(np.array, zip(*tried, strict=True))
            simpler = Candidates(order=orders_tried, stream=streams_tried)
            if not len(as_good := np.flatnonzero(self.scorer.costs(simpler) <= cost)):
                break
            best = simpler.take(as_good[:1])
        return best

    def _starts(self, budget: int) -> Candidates:
        """The search's starting points, best first. A sampled survey is not among them, or the
        percentile would compare the plan with its own starting points.
        """
        problem, survey = self.problem, self.survey
        alone_ns = problem.program.ops.alone_ns
        chosen = [
            survey.orders[np.argsort(survey.costs, kind="stable")[: int(survey.is_complete)]],
            self.greedy[0][None],
            orders.order_by(problem, -problem.chain_ns(alone_ns))[None],
            np.arange(len(problem))[None],
        ]
        count = min(int(budget * _RANDOM_STARTS), _SAMPLED_OPS // len(problem))
        drawn = orders.random_orders(problem, count, np.random.default_rng([self.seed, 1]))
        starts = orders.with_streams(problem, np.vstack([*chosen, drawn]))
        first = np.arange(len(starts)) < len(starts) - count
        plain = problem.serial()
        if (given := problem.given()).stream.max() < problem.stream_limit:
            plain = plain.extended(given)
        return starts.take(first).extended(plain).extended(starts.take(~first))
