"""The figures that advice, a prediction and a comparison all state about some changes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Generic, TypeVar

from overlace.advice.forecast import Forecast, Forecaster, PredictedTime
from overlace.analysis.memory import Memory, outgrows, peak_of
from overlace.changes.base import Change
from overlace.program.scope import SPAN, STEP, Scope
from overlace.program.timeline import Timeline
from overlace.units import format_bytes

# A comparison without changes predicts nothing, so its figures can be None.
_Ns = TypeVar("_Ns", bound=int | None)
_Ratio = TypeVar("_Ratio", bound=float | None)


@dataclass(frozen=True, slots=True, kw_only=True)
class PredictedKind:
    """One kind of step, under the same profiler."""

    name: str
    count: int  # Of its steady steps in a process.
    baseline_ns: int
    predicted_ns: int
    low_ns: int
    high_ns: int
    speedup: float


@dataclass(frozen=True, kw_only=True, eq=False)
class Estimate(Generic[_Ns, _Ratio]):
    """Simulated times before and after the changes, with the interval from low to high."""

    # The span and the step of a run under the same profiler.
    baseline_ns: _Ns
    predicted_ns: _Ns
    low_ns: _Ns
    high_ns: _Ns
    baseline_step_ns: int | None = None
    predicted_step_ns: int | None = None
    low_step_ns: int | None = None
    high_step_ns: int | None = None
    predicted_kinds: list[PredictedKind] = field(default_factory=list)  # Where there are several.
    _scope: Scope = field(default=SPAN, repr=False)
    _moved_out_ns: int = field(default=0, repr=False)
    # The times are of a step with this many times the samples. Each speed-up is per sample.
    samples_factor: float = 1.0
    # Of the fullest GPU, where the trace has memory events.
    baseline_peak_bytes: int | None = None
    peak_bytes: int | None = None
    capacity_bytes: int | None = None
    exceeds_memory: bool = False
    # The rest are of the mean step over all kinds, or of the span where there are no steps.
    speedup: _Ratio
    unprofiled_baseline_ns: _Ns
    unprofiled_ns: _Ns
    unprofiled_low_ns: _Ns
    unprofiled_high_ns: _Ns
    unprofiled_speedup: _Ratio

    @property
    def step_scope(self) -> Scope:
        """STEP, in the words that fit the trace."""
        return STEP if self._scope == SPAN else self._scope

    @property
    def unprofiled_words(self) -> str:
        """What the unprofiled figures describe, as the start of a sentence."""
        if self.predicted_kinds:
            return f"Over all kinds and without the profiler, the {self._scope.over_kinds.noun}"
        if self._moved_out_ns:
            return "With the host's work that only moves ahead of it, the span"
        return f"Without the profiler, the {self._scope.noun}"

    @property
    def memory_sentence(self) -> str:
        """Empty unless the peak changes, or no longer fits."""
        before, after = self.baseline_peak_bytes, self.peak_bytes
        if before is None or after is None:
            return ""
        peak, capacity = format_bytes(after), format_bytes(self.capacity_bytes or 0)
        if self.exceeds_memory:
            return f"It does not fit in the GPU's memory: the peak would be {peak} of {capacity}."
        if format_bytes(before) == peak:
            return ""
        of_capacity = f" of {capacity}" if self.capacity_bytes else ""
        return f"Peak memory goes from {format_bytes(before)} to about {peak}{of_capacity}."

    def for_same_samples(self, times_ns: tuple[int, int, int]) -> tuple[int, int, int]:
        """A likely, low and high time, for as many samples as the baseline has."""
        return PredictedTime(0, *times_ns).per_sample(self.samples_factor)[1:]

    def predicted_time(self, scope: Scope) -> PredictedTime | None:
        """The baseline, prediction, low and high of the scope. None where it was not predicted."""
        times_ns = [getattr(self, name) for name in _field_names(scope)]
        return None if None in times_ns else PredictedTime(*times_ns)


def _field_names(scope: Scope) -> list[str]:
    return [name.replace("_ns", f"_{scope.prefix}ns") for name in PredictedTime._fields]


def _figures(
    scope: Scope,
    judged: Scope,
    profiled: dict[Scope, PredictedTime],
    unprofiled: PredictedTime,
    samples_factor: float = 1.0,
) -> dict[str, Any]:
    return {
        **dict(zip(_field_names(SPAN), profiled[SPAN], strict=True)),
        **dict(zip(_field_names(scope), profiled[scope], strict=True)),
        "_scope": scope,
        "samples_factor": samples_factor,
        "speedup": profiled[judged].per_sample(samples_factor).speedup,
        "unprofiled_baseline_ns": unprofiled.baseline_ns,
        "unprofiled_ns": unprofiled.predicted_ns,
        "unprofiled_low_ns": unprofiled.low_ns,
        "unprofiled_high_ns": unprofiled.high_ns,
        "unprofiled_speedup": unprofiled.per_sample(samples_factor).speedup,
    }


def _memory_figures(before: Memory | None, after: Memory | None) -> dict[str, Any]:
    if before is None or after is None:
        return {}
    return {
        "baseline_peak_bytes": before.peak_bytes,
        "peak_bytes": after.peak_bytes,
        "capacity_bytes": after.capacity_bytes,
        "exceeds_memory": outgrows(before, after),
    }


NOT_PREDICTED: dict[str, Any] = {f.name: None for f in fields(Estimate) if f.type in (_Ns, _Ratio)}
_NO_TIME = PredictedTime(0, 0, 0, 0)
NO_DEVICE_WORK = _figures(SPAN, SPAN, {SPAN: _NO_TIME}, _NO_TIME)


def judged_time(forecaster: Forecaster, forecast: Forecast, scope: Scope) -> PredictedTime:
    """The forecast for a scope, with the work that only moved ahead of the span."""
    baseline_ns, *after_ns = forecast.times[scope]
    moved_ns = forecaster.moved_out_ns(forecast.timeline) if scope == SPAN else 0
    return PredictedTime(baseline_ns, *(time_ns + moved_ns for time_ns in after_ns))


def _predicted_kinds(forecast: Forecast) -> list[PredictedKind]:
    program = forecast.timeline.program
    process_count = len(set(program.steps.process.tolist()))
    return [
        PredictedKind(
            name=program.step_kind_name(kind),
            count=max(round(count / process_count), 1),
            **forecast.times[STEP.of_kind(place)]._asdict(),
            speedup=forecast.times[STEP.of_kind(place)].per_sample(program.samples_factor).speedup,
        )
        for place, (kind, count) in enumerate(program.steps.kind_counts.items())
    ]


def estimate(
    forecaster: Forecaster,
    changes: Sequence[Change],
    scope: Scope,
    unprofiled: Forecast | None = None,
) -> tuple[dict[str, Any], Timeline]:
    """Return the fields of an Estimate, for the span and `scope`, and the predicted timeline.

    `unprofiled` is the forecast without the profiler, if it was made already.
    """
    unprofiled = unprofiled or forecaster.unprofiled.forecast(changes)
    profiled = forecaster.profiled(changes, unprofiled)
    judged = SPAN if scope == SPAN else forecaster.scope
    time = judged_time(forecaster.unprofiled, unprofiled, judged)
    figures = _figures(
        scope, judged, profiled.times, time, profiled.timeline.program.samples_factor
    )
    figures |= _memory_figures(forecaster.memory, peak_of(profiled.timeline))
    figures["_moved_out_ns"] = time.predicted_ns - unprofiled.times[judged].predicted_ns
    if judged != scope:
        figures["predicted_kinds"] = _predicted_kinds(profiled)
    return figures, profiled.timeline
