"""Finds the changes that have nothing to act on, and a change that would in their place."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from overlace.advice.forecast import Forecaster
from overlace.advice.ranking import rank
from overlace.advice.search import LEAST_GAIN
from overlace.changes.base import Change
from overlace.changes.spelling import communication_last, known_changes, parse_changes
from overlace.program.costing.scenario import Scenario
from overlace.program.model import Program


@dataclass(frozen=True, slots=True, kw_only=True)
class Obstacle:
    change: str
    why: str
    instead: str | None  # A related change that gains, or else the best advice.

    @property
    def sentence(self) -> str:
        instead = f' Try --change "{self.instead}".' if self.instead else ""
        return f"{self.change} finds nothing to act on: {self.why}.{instead}"


def conditions(
    forecaster: Forecaster, changes: Sequence[Change]
) -> tuple[list[Obstacle], list[str]]:
    """What stands in each change's way, and what each of the others requires."""
    program, blocked, requires = forecaster.program, {}, []
    for change in communication_last(changes):
        if why := change.obstacle(program):
            blocked[change] = why
        elif requirement := change.requirement(program):
            requires.append(requirement)
        program = change.apply(program, Scenario.LIKELY)
    is_futile = bool(blocked) and set(blocked) == set(changes)
    obstacles = [
        Obstacle(
            change=change.spelling,
            why=why,
            instead=_instead(forecaster, change) if is_futile else None,
        )
        for change, why in blocked.items()
    ]
    return obstacles, list(dict.fromkeys(requires))


def _instead(forecaster: Forecaster, change: Change) -> str | None:
    program, scope = forecaster.program, forecaster.scope
    for other in _related(change, program):
        if not other.obstacle(program):
            after_ns = forecaster.likely([other]).times_ns[scope]
            if after_ns < (1 - LEAST_GAIN) * forecaster.baseline_ns[scope]:
                return other.spelling
    return next((advice.change for advice in rank(forecaster, None).advice), None)


def _related(change: Change, program: Program) -> Iterator[Change]:
    for spelling in change.instead:
        kind = known_changes().get(spelling)
        yield from kind.candidates(program) if kind else parse_changes([spelling])
