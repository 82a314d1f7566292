"""The description of a nested loop, from which every strategy's code is generated."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from overlace.errors import OverlaceError, suggestion
from overlace.irregular.number_types import C_TYPES as C_TYPES
from overlace.irregular.number_types import held_as, parse_result

COMBINES = ("sum", "min", "max", "or", "none")
RESULTS = "results"
MAX_STEPS = 2_000_000_000  # Subtasks and items together, as the kernels count in 32 bits.

_RESERVED = ("offsets", "task", "item", "result", "pass", "state", "i64", "u64")
# Words of C, CUDA or OpenCL that someone might well call an array, and the generated code's own.
_KEYWORDS = re.compile(
    r"auto|bool|break|case|class|const|constant|continue|default|delete|do|double|else|extern|"
    r"false|float|for|generic|global|half|if|inline|kernel|local|new|operator|pipe|private|public|"
    r"register|restrict|return|signed|sizeof|static|struct|switch|template|this|true|union|"
    r"unsigned|void|volatile|while|char|short|int|long|result_t|another_pass|"
    r"complex64|complex128|number_t|part_t|make_result|PARTS|"
    r"BLOCK|FUNCTION|GLOBAL|GROUP|IDENTITY|INFINITY|KERNEL|LOOP|OVERLOADED|SHARED|THREAD"
)
_ATOMIC = r"\batom(?:ic[A-Z_]|_)\w+\s*"
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


@dataclass(frozen=True, kw_only=True, eq=False)
class NestedLoop:
    """For each `task`, for each `item` from offsets[task] up to offsets[task + 1], run `body`.

    `body` is C that returns the item's value, unless `combine` is "none". The values of a subtask
    combine into `results[task]`, or into `result` for the C statements of `finish`. `arrays` holds
    what the code names: numpy or CuPy arrays, and numbers. docs/irregular-loops.md has the rules.

    >>> import numpy as np
    >>> loop = overlace.NestedLoop(
    ...     offsets=[0, 3, 3, 4], body="return cost[item];", combine="min",
    ...     arrays={"cost": np.array([5.0, 2.0, 7.0, 1.0])},
    ... )
    >>> overlace.nested(loop).values.tolist()
    [2.0, inf, 1.0]
    """

    offsets: Any
    body: str
    combine: str = "sum"
    arrays: Mapping[str, Any] = field(default_factory=dict)
    result: Any = "float64"  # The NumPy type in which values combine, or a vector: "float32x3".
    when: str | None = None  # A condition on `task`. Subtasks that fail it are skipped.
    finish: str | None = None
    writes: tuple[str, ...] = ()  # The arrays that the code changes. A run returns the first.
    repeats: bool = False  # Passes go on for as long as one calls another_pass().
    name: str = "loop"
    file: tuple[str, str] | None = field(default=None, repr=False)  # A TOML file's path and text.

    def __post_init__(self) -> None:
        number, count = parse_result(self.result)
        object.__setattr__(self, "result", f"{number}x{count}" if count else number.name)
        self._check_code()
        if self.combine not in COMBINES:
            raise OverlaceError(
                f'Cannot combine by "{self.combine}".{suggestion(str(self.combine), COMBINES)} '
                f"Choose from {', '.join(COMBINES)}."
            )
        if number.kind not in {"or": "biu", "min": "biuf", "max": "biuf"}.get(
            self.combine, "biufc"
        ):
            wanted = "bool or an integer type" if self.combine == "or" else "real"
            raise OverlaceError(
                f'To combine by "{self.combine}", the result must be {wanted}, not {number}.'
            )
        for name in self.arrays:
            if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or name in _RESERVED:
                raise OverlaceError(
                    f'An array cannot be called "{name}". Use a C name other than {", ".join(_RESERVED)}.'
                )
            if _KEYWORDS.fullmatch(name):
                raise OverlaceError(
                    f'An array cannot be called "{name}", a keyword in the kernels. Rename it.'
                )
        if isinstance(self.writes, str):
            object.__setattr__(self, "writes", (self.writes,))
        if not self.writes and re.search(rf"\b{RESULTS}\b", without_comments(self.finish or "")):
            object.__setattr__(self, "writes", (RESULTS,))
        if not self.writes and not self.stores_results:
            raise OverlaceError(
                "The loop has no result. Name the arrays that it changes in writes."
            )
        for name in self.written:
            if name not in self.bound or not self.bound[name].ndim:
                raise OverlaceError(f'The loop writes "{name}", which is not one of its arrays.')
        if self.stores_results and self.bound[RESULTS].size != self.task_count * (count or 1):
            raise OverlaceError(
                f'"{RESULTS}" takes a {"vector" if count else "value"} for each of the '
                f"{self.task_count:,} subtasks, and has {self.bound[RESULTS].size:,} numbers. "
                "Rename the array, or leave it out."
            )
        if self.stores_results and (number.kind == "c") != (self.bound[RESULTS].dtype.kind == "c"):
            raise OverlaceError(f'"{RESULTS}" cannot take {number}. Give both the same type.')

    def _check_code(self) -> None:
        for name in ("body", "when", "finish"):
            code = getattr(self, name)
            if code is None and name != "body":
                continue
            if not isinstance(code, str) or not (bare := without_comments(code)):
                raise OverlaceError(f"The loop's {name} must be C code in a string, not {code!r}.")
            if not self.repeats and re.search(r"\banother_pass\b", bare):
                raise OverlaceError(
                    f"The loop's {name} calls another_pass(), which needs repeats=True."
                )
            self._check_braces(name)
        if re.search(rf"{_ATOMIC}\(", without_comments(self.when or "")):
            raise OverlaceError("The loop's when runs many times a subtask. Move its atomic out.")
        body = without_comments(self.body).rstrip(";")
        if self.stores_results and re.search(rf"{_ATOMIC}\([^,\[]*\b{RESULTS}\b", body):
            raise OverlaceError(
                f"The body changes {RESULTS}, which the combined values would overwrite. "
                'Combine by "none".'
            )
        gives = r"\b(return|result)\b" if self.components else r"\breturn\b"
        if self.combine != "none" and ";" in body and not re.search(gives, body):
            raise OverlaceError(
                'The body returns no value. End it with a return, or combine by "none".'
            )

    def _check_braces(self, name: str) -> None:
        """A compiler would notice only later, in the generated code."""
        opened: list[int] = []
        for index, line in enumerate(blank_comments(getattr(self, name).strip()).split("\n")):
            for brace in re.findall(r"""'.'|"[^"]*"|[{}]""", line):
                if brace == "{":
                    opened.append(index)
                elif brace == "}" and not opened:
                    raise OverlaceError(f"{self.place_of(name, index)}: this }} closes nothing.")
                elif brace == "}":
                    opened.pop()
        if opened:
            raise OverlaceError(f"{self.place_of(name, opened[-1])}: this {{ is never closed.")

    def place_of(self, name: str, index: int) -> str:
        """Where a line of the body, when or finish stands. `index` skips leading blank lines."""
        place, (path, text) = f"{name}, line {index + 1}", self.file or ("", "")
        key = rf"""^[ \t]*["']?{name}["']?[ \t]*=[ \t]*(\"\"\"\\?\s*|'''\s*)?"""
        if not (start := re.search(key, text, re.MULTILINE)):
            return place
        line = text.count("\n", 0, start.end()) + 1 + (index if start[1] else 0)
        return f"{path}:{line}: {place}"

    @property
    def components(self) -> int | None:
        """How many numbers a vector has, if the values that combine are vectors."""
        return None if self.combine == "none" else parse_result(self.result)[1]

    @property
    def code(self) -> str:
        return "\n".join(without_comments(c or "") for c in (self.body, self.when, self.finish))

    @property
    def stores_results(self) -> bool:
        return self.finish is None and self.combine != "none"

    @cached_property
    def written(self) -> tuple[str, ...]:
        # The compiler refuses any other write, unless a cast hides it. So those arrays are reset too.
        casts = re.findall(r"(?:\((?!\s*const\b)[\w\s]+\*\s*\)|\*\s*>)[\s(&]*(\w+)", self.code)
        hidden = [name for name in casts if np.ndim(self.arrays.get(name, 0))]
        return tuple(dict.fromkeys([RESULTS] * self.stores_results + [*self.writes, *hidden]))

    @cached_property
    def host_offsets(self) -> NDArray[np.int32]:
        offsets = on_host(self.offsets)
        if offsets.ndim != 1 or not len(offsets) or offsets.dtype.kind not in "iu":
            raise OverlaceError(
                "offsets must be whole numbers: one for each subtask, and one more."
            )
        if int(offsets[-1]) + len(offsets) > MAX_STEPS:
            raise OverlaceError(
                f"The loop has {int(offsets[-1]) + len(offsets) - 1:,} subtasks and items, and the "
                f"limit is {MAX_STEPS:,}. Split it."
            )
        if offsets[0] != 0 or (offsets[1:] < offsets[:-1]).any():
            raise OverlaceError("offsets must start at 0, and never fall.")
        return np.ascontiguousarray(offsets, dtype=np.int32)

    @property
    def task_count(self) -> int:
        return len(self.host_offsets) - 1

    @cached_property
    def declared(self) -> dict[str, Any]:
        """The arrays in the user's types and shapes, with the results."""
        arrays = {name: as_array(name, value) for name, value in self.arrays.items()}
        if RESULTS in self.written and RESULTS not in arrays:
            number, count = parse_result(self.result)
            shape = (self.task_count, count) if count else self.task_count
            arrays[RESULTS] = library_of(self.offsets).zeros(shape, number)
        return arrays

    @cached_property
    def bound(self) -> dict[str, Any]:
        """Every array and number that the code can name, in the order of its parameters."""
        offsets = self.host_offsets
        if is_on_device(self.offsets):
            offsets = self.offsets.astype(np.int32, copy=False)
        return {"offsets": offsets} | {name: typed(name, v) for name, v in self.declared.items()}


def blank_comments(code: str) -> str:
    """Every line keeps its number."""
    return _COMMENT.sub(lambda comment: " " + "\n" * comment[0].count("\n"), code)


def without_comments(code: str) -> str:
    return blank_comments(code).strip()


def is_on_device(array: object) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def library_of(array: object) -> Any:
    return sys.modules[type(array).__module__.partition(".")[0]] if is_on_device(array) else np


def on_host(array: Any) -> NDArray[Any]:
    return np.asarray(array.get() if is_on_device(array) else array)


def as_array(name: str, value: Any) -> Any:
    if isinstance(value, int) and abs(value) < 2**31:
        value = np.int32(value)
    try:
        return value if is_on_device(value) else np.asarray(value)
    except ValueError as error:
        raise OverlaceError(f'"{name}" has rows of different lengths. Flatten it.') from error


def typed(name: str, value: Any) -> Any:
    """A flat array, row by row, or a numpy number, as a device holds it."""
    array = as_array(name, value)
    dtype = held_as(array.dtype, f'"{name}"')
    if array.ndim:
        return library_of(array).ascontiguousarray(array, dtype).ravel()
    # OpenCL passes no bool to a kernel.
    return on_host(array).astype(np.int32 if dtype.kind == "b" else dtype)[()]
