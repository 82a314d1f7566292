"""Estimates how much of the host's time the profiler itself took."""

from dataclasses import dataclass

import numpy as np

from overlace.program import host_work
from overlace.program.model import Program, SpanKind
from overlace.trace.arrays import Flags
from overlace.units import US

# Operators that only edit a tensor's description, and take about this long when nobody watches.
_CHEAP_OPERATORS = ("aten::view", "aten::as_strided", "aten::_unsafe_view", "aten::_reshape_alias")
_UNWATCHED_NS = 500
_LEAST_EXAMPLES = 10
# Assumed: a trace holds nothing to measure these by.
_PER_PYTHON_CALL_NS = 1 * US
_PER_API_CALL_NS = 1 * US
_MOST_SHARE = 0.8


@dataclass(frozen=True, slots=True, kw_only=True)
class Overhead:
    host_share: float  # Of the host's work in the steady step.
    cheap_operator_ns: int | None  # The median of operators that do next to nothing.
    has_python_stacks: bool
    per_call_ns: int | None = None  # As a recording states it. Predictions take it out.


def estimate_overhead(program: Program) -> Overhead:
    calls, spans = program.calls, program.spans
    is_cheap = np.array([name in _CHEAP_OPERATORS for name in program.span_names], dtype=np.bool_)
    cheap_ns = (spans.end_work_ns - spans.begin_work_ns)[is_cheap[spans.name]]
    cheap_operator_ns = int(np.median(cheap_ns)) if len(cheap_ns) >= _LEAST_EXAMPLES else None
    in_focus = program.in_focus(calls.step)

    def count(kind: SpanKind) -> int:
        return int((in_focus[spans.end_call] & (spans.kind == kind)).sum())

    launches: Flags = in_focus & host_work.launching_calls(program)
    overhead_ns = (
        count(SpanKind.OPERATOR) * max((cheap_operator_ns or 0) - _UNWATCHED_NS, 0)
        + count(SpanKind.PYTHON) * _PER_PYTHON_CALL_NS
        + launches.sum()
        * _PER_API_CALL_NS
        * (program.has_host_calls and not program.knows_dependencies)
        * (program.recorder_per_call_ns is None)
    )
    work_ns = (np.roll(calls.think_ns, -1) + calls.cost_ns)[in_focus].sum()
    return Overhead(
        host_share=round(min(float(overhead_ns / max(work_ns, 1)), _MOST_SHARE), 3),
        cheap_operator_ns=cheap_operator_ns,
        per_call_ns=program.recorder_per_call_ns,
        has_python_stacks=bool((spans.kind == SpanKind.PYTHON).any()),
    )
