"""Makes a trace's forecaster: measures the replay's error, and takes the profiler's cost out."""

from dataclasses import dataclass, replace
from functools import partial

from overlace.advice.forecast import Forecaster
from overlace.analysis.overhead import Overhead
from overlace.errors import OverlaceError
from overlace.lifting.profiler_cost import profiler_cost
from overlace.lifting.recorder_cost import without_recorder
from overlace.program.edits import host_work
from overlace.program.edits.loader_pace import waits_for_workers, with_loader_pace
from overlace.program.model import Program
from overlace.program.timeline import Timeline
from overlace.simulator.simulate import simulate, without_contention
from overlace.trace.arrays import Ints
from overlace.trace.intervals import Intervals
from overlace.units import MS, US, format_ns, format_share

_FASTEST_HOST = 0.02
_BISECTIONS = 12
_CLOSE_ENOUGH = 1.02
_AT_THE_FLOOR = 1.002  # Any more slack would look like a gain for later changes.
_IMPOSSIBLE = 0.7  # Kernels run a little faster without a profiler, but not by this much.
_POOR_REPLAY = 0.05
_LEAST_REPLAY_ERROR_NS = {"span": 20 * US, "step": 2 * US}  # A step is the median of many.
_NOTABLE_PROFILER = 0.03  # Of dispatch time. Less cannot cause a gain large enough to advise.
# The profiler may cost this much more than estimated, and tracing a launch this long. Neither is
# taken out, since a trace does not show them. They widen intervals.
_ESTIMATE_ERROR = 0.25
_PER_TRACED_LAUNCH_NS = 1 * US
_MOST_DOUBT = 0.5


@dataclass(frozen=True, slots=True, kw_only=True)
class Replay:
    recorded_ns: int
    simulated_ns: int
    unexplained_ns: int
    recorded_step_ns: int | None
    simulated_step_ns: int | None

    @property
    def error(self) -> float:
        return abs(self.simulated_ns - self.recorded_ns) / max(self.recorded_ns, 1)

    @property
    def step_error(self) -> float:
        recorded_ns = self.recorded_step_ns or 0
        return abs((self.simulated_step_ns or 0) - recorded_ns) / max(recorded_ns, 1)


@dataclass(frozen=True, slots=True, kw_only=True)
class Replayable:
    """A program whose times are free of contention, and the recorded times to check its replay by."""

    program: Program
    extent_ns: tuple[int, int]
    step_times_ns: Ints
    unexplained: Intervals


def replayable(recorded: Timeline) -> Replayable:
    program = recorded.program
    return Replayable(
        program=program if program.knows_dependencies else without_contention(recorded),
        extent_ns=recorded.extent_ns,
        step_times_ns=recorded.step_paces_ns,
        unexplained=recorded.unexplained,
    )


def calibrate(
    recorded: Replayable, overhead: Overhead, unprofiled_step_ns: int | None
) -> tuple[Forecaster, Replay | None]:
    if recorded.program.knows_dependencies and unprofiled_step_ns is None:
        return Forecaster(recorded.program, 0.0, 0.0, is_described=True), None
    program = recorded.program
    simulated = simulate(program)
    replay = Replay(
        recorded_ns=recorded.extent_ns[1] - recorded.extent_ns[0],
        simulated_ns=simulated.span_ns,
        unexplained_ns=recorded.unexplained.total,
        recorded_step_ns=program.steps.typical_ns(recorded.step_times_ns),
        simulated_step_ns=simulated.step_ns,
    )
    if note := _poor_replay_note(replay):
        program = program.noted(note)
    error = max(replay.error, replay.step_error)
    program = without_recorder(program, replay.recorded_ns)
    if unprofiled_step_ns is not None:
        program = _with_unprofiled_step(program, unprofiled_step_ns)
        return _paced(Forecaster(program, error, 0.0)), replay
    share = overhead.host_share
    if not (unprofiled_program := _without_profiler_cost(program)):
        doubt = min(share + _launch_tracing_share(program), _MOST_DOUBT)
        return _paced(Forecaster(program, error, doubt, replayed=simulated)), replay
    doubt = _ESTIMATE_ERROR * share / (1 - share) + _launch_tracing_share(unprofiled_program)
    unprofiled = _paced(Forecaster(unprofiled_program, error, min(doubt, _MOST_DOUBT)))
    profiled = Forecaster(program, error, 0.0, without_profiler=unprofiled, replayed=simulated)
    return _paced(profiled), replay


def _paced(forecaster: Forecaster) -> Forecaster:
    if not len(waits_for_workers(forecaster.program)):
        return forecaster
    program = with_loader_pace(forecaster.baseline)
    return replace(
        forecaster, program=program, replayed=replace(forecaster.baseline, program=program)
    )


def _poor_replay_note(replay: Replay) -> str | None:
    errors = {
        "step": (replay.step_error, replay.recorded_step_ns or 0),
        "span": (replay.error, replay.recorded_ns),
    }
    for noun, (error, recorded_ns) in errors.items():
        if error > _POOR_REPLAY and error * recorded_ns > _LEAST_REPLAY_ERROR_NS[noun]:
            off = format_share(error, 1)
            return f"The replay differs from the recorded {noun} by {off}, so predictions are unreliable."
    return None


def _without_profiler_cost(program: Program) -> Program | None:
    """None where the profiler costs too little to matter."""
    if not (work := profiler_cost(program).work):
        return None
    focus = host_work.work_in_focus(program)
    dispatch = focus - host_work.silent_work(program, 1 * MS)
    if (work & focus).total < _NOTABLE_PROFILER * dispatch.total:
        return None
    return host_work.scaled(program, work, 0)


def _launch_tracing_share(program: Program) -> float:
    """How much of the host's work tracing the launches may be, unless a recording states it."""
    is_traced = program.has_host_calls and not program.knows_dependencies
    if not is_traced or program.recorder_per_call_ns is not None:
        return 0.0
    launches = host_work.launching_calls(program) & program.in_focus(program.calls.step)
    work_ns = host_work.work_in_focus(program).total
    return int(launches.sum()) * _PER_TRACED_LAUNCH_NS / max(work_ns, 1)


def _with_unprofiled_step(program: Program, step_ns: int) -> Program:
    """Speed the host up until the step takes what the user timed without the profiler."""
    if not len(program.steps):
        raise OverlaceError(
            "--unprofiled-step needs steps, and none were found. Name one with --range, or mark "
            "them with profiler.step() or an NVTX range."
        )

    profiled_ns = simulate(program).measure_ns
    if step_ns * _CLOSE_ENOUGH >= profiled_ns:
        note = f"The step takes {format_ns(profiled_ns)} under the profiler, so the profiler adds nothing."
        return program.noted(note)
    # The profiler slows what it records, so blame long untraced host code only as a last resort.
    everything = host_work.all_work(program)
    dispatch = everything - host_work.silent_work(program, 1 * MS)
    for work in filter(None, (profiler_cost(program).work, dispatch, everything)):
        with_host = partial(host_work.scaled, program, work)
        if (floor_ns := simulate(with_host(_FASTEST_HOST)).measure_ns) <= step_ns:
            break
    if step_ns < _IMPOSSIBLE * floor_ns:
        raise OverlaceError(
            f"--unprofiled-step is {format_ns(step_ns)}, but the recorded GPU work allows no step below "
            f"{format_ns(floor_ns)}. Check its unit, and synchronise before you stop the clock."
        )
    if floor_ns * _CLOSE_ENOUGH >= profiled_ns:
        return program.noted("The step is bound by the GPU, so the profiler does not lengthen it.")
    # Speed the host up no more than needed: below the floor, every factor gives the same step.
    target_ns = max(step_ns, floor_ns * _AT_THE_FLOOR)
    low, high = _FASTEST_HOST, 1.0
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (
            (middle, high) if simulate(with_host(middle)).measure_ns <= target_ns else (low, middle)
        )
    focus = host_work.work_in_focus(program)
    note = (
        f"Predictions are for a run without the profiler, whose cost is estimated at "
        f"{format_share((1 - low) * (work & focus).total, focus.total)} of the host's time."
    )
    if step_ns < floor_ns:
        note += f" The recorded GPU work allows no step below {format_ns(floor_ns)}."
    return with_host(low).noted(note)
