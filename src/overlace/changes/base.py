"""What every change provides."""

import math
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from enum import IntEnum, auto
from typing import Any, ClassVar, Self

from overlace.errors import OverlaceError
from overlace.program.costing.scenario import Scenario
from overlace.program.model import Program
from overlace.program.timeline import Timeline
from overlace.trace.arrays import Flags, Ints

_LEAST_FACTOR, _MOST_FACTOR = 1e-3, 1e6


@dataclass(frozen=True, slots=True, kw_only=True)
class Explanation:
    title: str
    why: str = ""
    how: str = ""
    # The calls, operations or ranges that it is about, to find the place in the user's code.
    calls: Flags | None = None
    ops: Flags | None = None
    ranges: Ints | None = None


class Turn(IntEnum):
    """When a change is applied in a combination. Each turn clears the way for the later ones."""

    PRECISION = auto()  # It adds casts, which later changes capture or fuse.
    BLOCKING_CALLS = auto()  # Allocations and pageable copies, which synchronise as a side effect.
    SYNCHRONISATIONS = auto()
    SCHEDULING = auto()
    KERNELS = auto()
    COMPILATION = auto()  # It fuses what the changes to kernels leave.
    CAPTURE = auto()


@dataclass(frozen=True)
class Change(ABC):
    """A pure function from Program to Program. Its fields, joined by colons, are its argument."""

    keyword: ClassVar[str]
    usage: ClassVar[str]
    syntax: ClassVar[str] = ""  # Of what follows `=`: a regex with a group for each field.
    syntax_in_words: ClassVar[str] = ""  # For the error, where `usage` does not say enough.
    requires: ClassVar[str] = ""  # What must be true of the code, which no trace can show.
    has_scenarios: ClassVar[bool] = True  # False: `apply` ignores its scenario.
    has_own_interval: ClassVar[bool] = False  # Exact, or fitted on data of its own: no margin.
    shares_the_gpu: ClassVar[bool] = False  # It changes what runs at the same time.
    is_swept: ClassVar[bool] = False  # Its candidates are points on a curve, and one is advised.
    is_about_energy: ClassVar[bool] = False  # Its prediction shows joules beside the times.
    turn: ClassVar[Turn] = Turn.SCHEDULING
    enables_others: ClassVar[bool] = False  # It may pay in a pair where neither pays alone.
    instead: ClassVar[tuple[str, ...]] = ()  # Keywords or spellings to suggest if it cannot act.
    excludes: ClassVar[tuple[str, ...]] = ()  # Keywords that it is never combined with in advice.
    ranks_before: ClassVar[tuple[str, ...]] = ()  # Keywords that it beats at about the same gain.

    @abstractmethod
    def apply(self, program: Program, scenario: Scenario) -> Program: ...

    def obstacle(self, program: Program) -> str | None:
        """Why the change does not apply to this program, if it does not."""
        return None

    def requirement(self, program: Program) -> str:
        """`requires`, less what this program is known to meet."""
        return self.requires

    def only_adds_work(self, program: Program) -> bool:
        """Then a step that seems to gain only began later, as can happen among very few."""
        return False

    @property
    def copies(self) -> int:
        """How many operations it makes of each of `copied_ops`."""
        return 1

    def copied_ops(self, program: Program) -> int:
        return len(program.ops)

    @property
    def shown_rank(self) -> int | None:
        """The rank whose timeline shows the change best, if it matters which."""
        return None

    @property
    def input_files(self) -> list[str]:
        """The paths that it may read, which no output may overwrite."""
        return []

    # Advice. A change without candidates is only predicted, and needs none of these.

    @classmethod
    def candidates(cls, program: Program) -> list[Self]:
        """The forms of this change that advice should try."""
        return []

    @classmethod
    def straggler_candidates(cls, rank: int) -> list[Self]:
        """More forms to try, in a job whose other ranks wait for this one."""
        return []

    def missing_repetition(self, program: Program) -> str | None:
        """Why its one-off cost is not repaid, in a trace that holds the whole run."""
        return None

    def objection(self, program: Program) -> str | None:
        """Why advice to make it could not be followed, although it can be predicted."""
        return None

    @property
    def is_ceiling(self) -> bool:
        """Nobody has a recipe for "twice as fast", so such a change is shown apart from advice."""
        return False

    def explain(self, timeline: Timeline) -> Explanation:
        """Describe the unchanged timeline, with figures for its program's scope."""
        return Explanation(title=self.spelling)

    # Spelling.

    @classmethod
    def parse(cls, argument: str | None) -> Self:
        """Build the change from what follows `=`. Raise `cls.misspelt(...)` if that is wrong."""
        return cls._from_texts(*cls.match(cls.syntax, argument, cls.syntax_in_words).groups())

    @classmethod
    def _from_texts(cls, *texts: str) -> Self:
        types: list[Any] = [field.type for field in fields(cls)]
        return cls(*(convert(text) for convert, text in zip(types, texts, strict=False)))

    @property
    def argument(self) -> str | None:
        values = (getattr(self, field.name) for field in fields(self) if field.compare)
        parts = (f"{v:.12g}" if isinstance(v, float) else str(v) for v in values if v is not None)
        return ":".join(filter(None, parts)) or None

    @property
    def spelling(self) -> str:
        return self.keyword if self.argument is None else f"{self.keyword}={self.argument}"

    @classmethod
    def misspelt(cls, argument: str | None, problem: str = "") -> OverlaceError:
        given = cls.keyword if argument is None else f"{cls.keyword}={argument}"
        return OverlaceError(f'Cannot read the change "{given}"{problem}. Write {cls.usage}.')

    @classmethod
    def match(cls, syntax: str, argument: str | None, problem: str = "") -> re.Match[str]:
        if argument == "" or not (parts := re.fullmatch(syntax, argument or "")):
            raise cls.misspelt(argument, problem)
        return parts


class SpeedChange(Change):
    """WHAT:F makes something F times as fast. Its `syntax` is that of WHAT, up to the last colon."""

    is_ceiling = True
    has_own_interval = True
    has_scenarios = False

    @classmethod
    def parse(cls, argument: str | None) -> Self:
        what, _, number = (argument or "").rpartition(":")
        try:
            factor = float(number)
        except ValueError:
            factor = math.nan
        if not _LEAST_FACTOR <= factor <= _MOST_FACTOR:
            raise cls.misspelt(argument, ": it must end in a factor from 0.001 to 1000000")
        if not re.fullmatch(cls.syntax, what):
            raise cls.misspelt(argument)
        return cls._from_texts(what, number)


@dataclass(frozen=True)
class PatternChange(Change):
    syntax = r"(?s)(.+)"

    pattern: str


@dataclass(frozen=True)
class CountChange(Change):
    syntax = r"([1-9]\d{0,3})"
    syntax_in_words = ": it needs a whole number from 1 to 9999"

    count: int


@dataclass(frozen=True)
class PatternCountChange(PatternChange):
    syntax = r"(.+):([1-9]\d{0,5})"
    syntax_in_words = ": it needs a pattern, and must end in a whole number from 1 to 999999"

    count: int


def times_as_fast(factor: float) -> str:
    return "twice as fast" if factor == 2 else f"{factor:g} times as fast"
