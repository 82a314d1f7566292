"""Writes a loop's kernels for one strategy, as CUDA or OpenCL source."""

import re
import textwrap
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import jinja2
import numpy as np

from overlace.errors import OverlaceError
from overlace.irregular.loop import RESULTS, NestedLoop, blank_comments
from overlace.irregular.number_types import C_TYPES, held_as, identity_of, parse_result
from overlace.irregular.strategies import BLOCK, MERGE_STEPS, SCOPES

_PARTS = {
    "thread": ("by_thread",),
    "warp": ("by_team",),
    "block": ("by_team",),
    "batch": ("search", "by_batch"),
    "bins": ("by_thread", "by_team"),
    "merge_path": ("search", "merge_path"),
    **dict.fromkeys(SCOPES, ("by_team", "children", "parent_of_scopes")),
    **dict.fromkeys(("aggregate_grid", "grouped"), ("by_team", "children", "parent_of_groups")),
}
_COMBINATIONS = {
    "sum": "a + b",
    "min": "b < a ? b : a",
    "max": "b > a ? b : a",
    "or": "a | b",
    "none": "a",
}
# CUDA's and OpenCL's spellings. Each becomes a call to a function of atomics.j2.
_ATOMIC = re.compile(
    r"\b(?:atomic(Add|Sub|Min|Max|Or|And|Xor|Exch|CAS)"
    r"|atom(?:ic)?_(add|sub|min|max|or|and|xor|xchg|cmpxchg|inc|dec))\b(?=\s*\()"
)
_OPENCL_OPERATIONS = {"exch": "xchg", "cas": "cmpxchg"}
_FLOAT_FUNCTION = re.compile(
    r"\b(?:__)?(r?sqrt|cbrt|fabs|fmin|fmax|fmod|fma|exp2?|expm1|log(?:2|10|1p)?|pow|a?(?:sin|cos|tan)h?|atan2"
    r"|floor|ceil|round|rint|trunc|hypot|erfc?|copysign)f(?=\s*\()"
)
_INDEX = r"\[(?:[^][]|\[(?:[^][]|\[[^][]*\])*\])*\]"


@cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["prefixed"] = "loop_{}".format
    return environment


def safe_name(loop: NestedLoop) -> str:
    """The loop's name as it may stand in a comment."""
    return re.sub(r"[^\w.-]", "_", loop.name, flags=re.ASCII)


def row_shapes(loop: NestedLoop) -> dict[str, tuple[int, ...]]:
    """Of the arrays that the code indexes as a[i][j]."""
    return {
        name: value.shape[1:]
        for name, value in loop.declared.items()
        if value.ndim > 1 and re.search(rf"\b{name}\s*{_INDEX}\s*\[", loop.code)
    }


def halves_of(loop: NestedLoop) -> list[str]:
    """The float16 arrays, which a header reads in place."""
    names = [name for name, v in loop.declared.items() if v.ndim and v.dtype.name == "float16"]
    for name in names:
        if name in loop.written or re.search(rf"(?<![\w.]){name}\b(?!\s*\[)", loop.code):
            raise OverlaceError(
                f'A header can only read float16, as {name}[i]. Make "{name}" float32 to emit it.'
            )
    return names


def kernel_source(loop: NestedLoop, strategy: str, dialect: str, halves: Sequence[str] = ()) -> str:
    """The arrays in `halves` are read as float16, and not from a float32 copy."""
    declarations = {name: _declaration(loop, name) for name in loop.bound}
    declarations |= dict.fromkeys(halves, "GLOBAL const half_bits *__restrict__ ")
    parameters = [(declaration, name) for name, declaration in declarations.items()]
    finish = _storing(loop) if loop.stores_results else loop.finish
    code, number = loop.code, np.dtype(result_dtype(loop))
    part = np.zeros(0, number).real.dtype
    types = " ".join([code, number.name, *(v.dtype.name for v in loop.bound.values())])
    combination = _COMBINATIONS[loop.combine]
    if part.kind == "f" and loop.combine in ("min", "max"):
        combination = f"b != b || {combination}"  # A NaN wins, as in NumPy.
    shaped = {
        name: (declarations[name].partition("*")[0], "".join(f"[{n}]" for n in shape))
        for name, shape in row_shapes(loop).items()
    }
    return (
        templates()
        .get_template("kernels.j2")
        .render(
            name=safe_name(loop),
            dialect=dialect,
            block=BLOCK,
            merge_steps=MERGE_STEPS,
            parts=_PARTS[strategy],
            parameters=[*parameters, ("GLOBAL int *", "state"), ("int ", "pass")],
            shaped=shaped,
            halves=halves,
            number_type=C_TYPES[number.name],
            part_type=C_TYPES[part.name],
            components=loop.components,
            part_count=(loop.components or 1) * (number.itemsize // part.itemsize),
            is_plain=not loop.components and number == part,
            identity=identity_of(loop.combine, part),
            combination=combination,
            has_finish=finish is not None,
            body=_portable(_statements(loop), loop, dialect, halves),
            finish=_portable(_terminated(finish), loop, dialect, halves) if finish else "",
            when=_portable(_bare(loop.when or "true"), loop, dialect, halves),
            code=code,
            atomics=sorted({_operation(call) for call in _ATOMIC.finditer(code)}),
            complex_types=[name for name in ("complex64", "complex128") if name in types],
            uses_doubles=bool(re.search("float64|complex128|double", types)),
        )
    )


def result_dtype(loop: NestedLoop) -> str:
    """Of one number in a result, as the device holds it."""
    if loop.combine == "none":
        return "int32"
    return held_as(parse_result(loop.result)[0], "The result").name


def _storing(loop: NestedLoop) -> str:
    if not (count := loop.components):
        return f"{RESULTS}[task] = result;"
    return f"for (int _k = 0; _k < {count}; _k++) {RESULTS}[(i64)task * {count} + _k] = result[_k];"


# These rewrite the user's code line for line, so that a compiler's error can be traced back.


def _bare(code: str) -> str:
    """A final comment would swallow an added semicolon."""
    return blank_comments(textwrap.dedent(code).strip()).rstrip().rstrip(";")


def _terminated(code: str) -> str:
    is_whole = blank_comments(code).rstrip().endswith((";", "}"))
    return textwrap.dedent(code).strip() if is_whole else f"{_bare(code)};"


def _statements(loop: NestedLoop) -> str:
    """A body may be a bare expression, and one without a value may leave by a bare return."""
    gives = r"\b(return|result)\b" if loop.components else r"\breturn\b"
    if loop.combine != "none" and not re.search(gives, _bare(loop.body)):
        body = f"return {_bare(loop.body)};"
    else:
        body = _terminated(loop.body)
    if not loop.components:
        return re.sub(r"\breturn(\s*);", r"return IDENTITY\1;", body)
    body = re.sub(r"\breturn(\s*)\{([^{}]*)\}", r"return\1 make_result(\2)", body)
    body = re.sub(
        r"\breturn(\s*)(make_[a-z]+\d|\([a-z]+\d\))(?=\s*\()", r"return\1 make_result", body
    )
    return re.sub(r"\breturn(\s*)(result)?;", r"return _result\1;", body)


def _operation(call: re.Match[str]) -> str:
    name = (call[1] or call[2]).lower()
    return _OPENCL_OPERATIONS.get(name, name)


def _portable(code: str, loop: NestedLoop, dialect: str, halves: Sequence[str]) -> str:
    """OpenCL has no sqrtf or long long, and its casts must name the address space."""
    for name in halves:
        code = re.sub(rf"(?<![\w.]){name}(?:\s*{_INDEX})+", r"load_half(&\g<0>)", code)
    if dialect == "opencl":
        code = _FLOAT_FUNCTION.sub(r"\1", code)
        code = re.sub(r"\blong +long\b", "long", code)
        cast = rf"\((?![\w ]*(?:GLOBAL|global))(?=[\w ]+\* *\)[ (&]*(?:{'|'.join(loop.bound)})\b)"
        code = re.sub(cast, "(GLOBAL ", code)
    return _ATOMIC.sub(lambda call: f"atomically_{_operation(call)}", code)


def _declaration(loop: NestedLoop, name: str) -> str:
    value = loop.bound[name]
    c_type = C_TYPES[value.dtype.name]
    if not value.ndim:
        return f"{c_type} "
    return f"GLOBAL {c_type} *" if name in loop.written else f"GLOBAL const {c_type} *__restrict__ "
