"""Reads changes as users spell them, and applies them in order."""

import importlib
import re
from collections.abc import Iterable, Sequence
from functools import cache

from overlace import changes
from overlace.changes.base import Change, Turn
from overlace.changes.limits import refuse_too_large, refuse_too_long
from overlace.errors import OverlaceError, suggestion
from overlace.program.costing.scenario import Scenario
from overlace.program.edits.loader_pace import at_loader_pace
from overlace.program.model import Program

# A plus inside a pattern is left alone, unless a word and spaces make it look like a join.
_PLUS = re.compile(r"(?<!\s)\s++\+\s++(?=\w+(?:=|\s|$))|(?<=[a-z\d])\+(?=[a-z]{3,}(?:=|\+|$))")


@cache
def known_changes() -> dict[str, type[Change]]:
    modules = (
        importlib.import_module(f"{changes.__name__}.{p.stem}") for p in changes.change_files()
    )
    kinds = {
        member.keyword: member
        for module in modules
        for member in vars(module).values()
        if isinstance(member, type) and issubclass(member, Change) and "keyword" in vars(member)
    }
    return dict(sorted(kinds.items()))


def parse_changes(spellings: Iterable[str]) -> list[Change]:
    parts = (part for text in spellings for part in re.split(_PLUS, text))
    return [_parse(part.strip()) for part in parts]


def _parse(text: str) -> Change:
    keyword, equals, argument = text.partition("=")
    known = known_changes()
    if (change := known.get(keyword.strip().lower())) is None:
        raise OverlaceError(
            f'Unknown change "{text}".{suggestion(keyword, known)} '
            f"The changes are {', '.join(known)}."
        )
    return change.parse(argument if equals else None)


def spelt(applied: Sequence[Change]) -> str:
    return " + ".join(change.spelling for change in applied)


def _compiled_last(applied: Sequence[Change]) -> list[Change]:
    """A compiler or a capture sees autocast's casts, in whichever order the two are named."""
    end = max((k for k, change in enumerate(applied) if change.turn is Turn.PRECISION), default=0)
    return [
        *sorted(applied[: end + 1], key=lambda c: c.turn >= Turn.COMPILATION),
        *applied[end + 1 :],
    ]


def communication_last(applied: Sequence[Change]) -> list[Change]:
    """Buckets and the network act on the collectives that all other changes leave or add."""
    return sorted(applied, key=lambda c: (c.keyword == "network", c.keyword == "bucket"))


def apply_all(
    program: Program, applied: Sequence[Change], scenario: Scenario = Scenario.LIKELY
) -> Program:
    refuse_too_large(program, applied)
    given = program
    for change in communication_last(_compiled_last(applied)):
        before, program = program, change.apply(program, scenario)
        refuse_too_long(change, before, program)
    # At best, the workers were only short of the CPU time that a change frees.
    return program if scenario is Scenario.BEST else at_loader_pace(given, program)
