"""Says in a few sentences what an expert would say first."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from overlace.analysis.attribution import NO_OWNER, attribution_table
from overlace.analysis.breakdown import busiest_device, exposed_parts, kinds_of_work
from overlace.analysis.compilation import jit_note
from overlace.analysis.host_load import host_busy_ns
from overlace.analysis.idle import Gaps
from overlace.analysis.launch_shapes import narrow_launch_sentence
from overlace.analysis.losses import unread_sentence
from overlace.analysis.overhead import Overhead, idle_shares
from overlace.analysis.paging import host_faulting, pages_outweigh_copies, paging_sentences
from overlace.analysis.step_summary import StepSummary
from overlace.analysis.study import Study
from overlace.lifting.warm_up import in_named_warm_up
from overlace.notes import Note, code_of
from overlace.program.edits import host_work
from overlace.program.scope import Scope
from overlace.program.tables import RangeKind
from overlace.trace.arrays import NONE, at, flags_at
from overlace.trace.frameworks.call_kinds import CallKind
from overlace.trace.frameworks.host_ranges import short_range_name
from overlace.trace.frameworks.names import PROFILER_STEP
from overlace.trace.intervals import Intervals
from overlace.trace.tables import COUNTER_PASSES
from overlace.units import SECOND, counted, format_bytes, format_ns, format_share, listed

PROFILER_OVERHEAD = "profiler_overhead"  # A note's code.

_NOTABLE_IDLE = 0.15
_NOTABLE_OVERHEAD = 0.15
_NOTABLE_STACKS = 0.05
_NOTABLE_PROFILER_IDLE = 0.05
_NOTABLE_PATH = 0.25
_NEARLY_AS_LONG = 0.8
_LONG_PAUSE = 0.1  # Of the step.
_NOTABLE_OUTSIDE = 0.1  # Of the span.
_MUCH = 0.4
_MOST = 0.5
_NEARLY_ALL = 0.9
_BOUNDS = {"compute": "kernels", "copy": "copies", "communication": "communication"}
NOT_THE_HOSTS_FAULT = {
    "unexplained": ", mostly in stalls that nothing in the trace explains",
    "other_stream": ", mostly waiting for another stream",
    "queued_gap": ", mostly between kernels that were already queued",
}


def verdict(
    study: Study,
    gaps: Gaps,
    devices: pl.DataFrame,
    idle: pl.DataFrame,
    path: pl.DataFrame,
    exposed: pl.DataFrame,
    steps: StepSummary | None,
    overhead: Overhead | None,
) -> str:
    scope = study.program.scope
    overhead_note = profiler_sentence(overhead) if overhead else None
    device = busiest_device(devices, scope)
    exposed_ns = exposed_parts(device, scope)
    whole_ns = sum(exposed_ns.values())
    sentences = [_length(study, steps), *paging_sentences(study), *filter(None, [jit_note(study)])]
    if not whole_ns:
        return "The device work takes no measurable time."
    if COUNTER_PASSES in map(code_of, study.trace.notes):
        return (
            f"The kernels take {format_ns(exposed_ns['compute'])}{scope.per}. The time between them "
            "is the profiler's, which collected counters, and says nothing about the program."
        )
    bound = pacing_part(device, idle, path, scope)
    if both := _both_bound(study, exposed_ns, idle, path, overhead):
        sentences.append(both)
    elif bound in _BOUNDS:
        share = format_share(exposed_ns[bound], whole_ns)
        takes = "which takes" if bound == "communication" else "which take"
        which = _main_copies(study) if bound == "copy" else ""
        if bound == "communication":
            which = _main_exchange(exposed.filter(on="device"), scope)
        sentences.append(f"It is bound by {_BOUNDS[bound]}, {takes} {share} of it{which}.")
    if (both or device["bound"] == "compute") and (narrow := narrow_launch_sentence(study)):
        sentences.append(narrow)
    if exposed_ns["idle"] > _NOTABLE_IDLE * whole_ns and idles_in_exchanges(exposed, idle, scope):
        which = _main_exchange(exposed.filter(on="host"), scope, "waiter")
        lead = "It is bound by communication: the" if bound == "host" and not both else "The"
        sentences.append(
            f"{lead} GPU is idle for {format_share(exposed_ns['idle'], whole_ns)} of it, mostly "
            f"while the host communicates{which}."
        )
    elif (bound == "host" and not both) or exposed_ns["idle"] > _NOTABLE_IDLE * whole_ns:
        share = format_share(exposed_ns["idle"], whole_ns)
        reason, is_hosts_fault = _idle_reason(study, gaps, idle, scope)
        profiler, long_work = (
            idle_shares(study, gaps) if is_hosts_fault and overhead_note else (0, 0)
        )
        if profiler > max(_MUCH, long_work):
            reason = f", and {'nearly all' if profiler > _NEARLY_ALL else 'much'} of that is the profiler"
        is_host_bound = bound == "host" and is_hosts_fault and not both
        lead = "It is bound by the host: the" if is_host_bound else "The"
        sentences.append(f"{lead} GPU is idle for {share} of it{reason}.")
        if overhead_note and profiler > max(_NOTABLE_PROFILER_IDLE, long_work):
            sentences.append(overhead_note)
    if bound != "communication" and exposed_ns["communication"] > _NOTABLE_IDLE * whole_ns:
        share = format_share(exposed_ns["communication"], whole_ns)
        sentences.append(f"Exposed communication takes {share} of the {scope.noun}.")
    return " ".join([*sentences, *_set_aside(study, steps), *_outside(study, steps)])


def idles_in_exchanges(exposed: pl.DataFrame, idle: pl.DataFrame, scope: Scope) -> bool:
    """Whether the host is in MPI or Gloo for most of the GPU's idle time."""
    on_host_ns = float(exposed.filter(on="host")[scope.time_column].sum())
    return on_host_ns > _MOST * float(idle[scope.time_column].sum())


def _main_exchange(exposed: pl.DataFrame, scope: Scope, by: str = "name") -> str:
    time = pl.col(scope.time_column)
    names = exposed.group_by(by).agg(time.sum()).sort(-time, by)[by]
    return "".join(f", {'above all ' if len(names) > 1 else ''}in {name}" for name in names[:1])


def pacing_part(
    device: Mapping[str, Any], idle: pl.DataFrame, path: pl.DataFrame, scope: Scope
) -> str:
    """The GPU's largest part, unless its kernels only keep up with the host's launches."""
    keeps_up = device["bound"] == "compute" and _path_share(path, "host", scope) > _MOST
    is_hosts_fault = main_idle_cause(idle, scope) not in NOT_THE_HOSTS_FAULT
    return "host" if keeps_up and is_hosts_fault else str(device["bound"])


def _path_share(path: pl.DataFrame, part: str, scope: Scope) -> float:
    path_ns: dict[str, int] = dict(path["part", scope.time_column].drop_nulls().rows())
    return path_ns.get(part, 0) / max(sum(path_ns.values()), 1)


def _both_bound(
    study: Study,
    exposed_ns: dict[str, int],
    idle: pl.DataFrame,
    path: pl.DataFrame,
    overhead: Overhead | None,
) -> str | None:
    """Where the host and the kernels take about as long as each other."""
    scope, whole_ns = study.program.scope, sum(exposed_ns.values())
    if (kernels_ns := exposed_ns["compute"]) < _MUCH * whole_ns:
        return None
    on_path = {part: _path_share(path, part, scope) > _NOTABLE_PATH for part in ("host", "compute")}
    # Time in a wait that the trace lacks looks like host work, but it delays no launch.
    host_ns = host_busy_ns(study, np.inf if on_path["host"] else _LONG_PAUSE * whole_ns)
    host_ns = min(host_ns, whole_ns) * (1 - (overhead.host_share if overhead else 0))
    said = (
        f"It is bound by kernels and by the host: the kernels take {format_ns(kernels_ns)}, and "
        f"the host's own work {format_ns(host_ns)}"
    )
    if min(kernels_ns, host_ns) >= _NEARLY_AS_LONG * whole_ns:
        return f"{said}, so speeding up only one gains little."
    if kernels_ns >= _NEARLY_AS_LONG * whole_ns and _path_share(path, "host", scope) > _MOST:
        return f"{said}."
    are_alike = min(kernels_ns, host_ns) > _NEARLY_AS_LONG * max(kernels_ns, host_ns)
    take_turns = exposed_ns["idle"] > _NOTABLE_PATH * whole_ns and all(on_path.values())
    is_hosts_fault = main_idle_cause(idle, scope) not in NOT_THE_HOSTS_FAULT
    return f"{said}." if are_alike and take_turns and is_hosts_fault else None


def _length(study: Study, steps: StepSummary | None) -> str:
    if steps is None:
        return f"The device work spans {format_ns(study.timeline.span_ns)}."
    noun, median = steps.scope.noun, format_ns(steps.median_ns)
    if len(steps.kinds) > 1 and steps.kinds[0].share < _NEARLY_ALL:
        noun = f'{noun} of the kind "{steps.kinds[0].name}"'
    if steps.may_be_layers:
        noun += ", which may be a layer or a whole step,"
    if steps.is_uneven and steps.outlier_count:
        return (
            f"A {noun} takes {format_ns(steps.mean_ns)} on average: most take {median}, but "
            f"{steps.outlier_count} are far slower, and count here."
        )
    if steps.drift and steps.typical_ns < _NEARLY_ALL * steps.mean_ns:
        return f"A {noun} takes {format_ns(steps.mean_ns)} on average, and {median} at the median."
    if format_ns(steps.p10_ns) == format_ns(steps.p90_ns):
        return f"{'The' if steps.count == 1 else 'A'} {noun} takes {median}."
    spread = f"{format_ns(steps.p10_ns)} to {format_ns(steps.p90_ns)}"
    return f"A {noun} takes {format_ns(steps.typical_ns)} (most take {spread})."


def _main_copies(study: Study) -> str:
    if pages_outweigh_copies(study):
        return ", above all page migrations"
    ops, timeline = study.program.ops, study.timeline
    rows = kinds_of_work(ops)["copy"] & study.program.in_focus(ops.step)
    time_ns = np.where(rows, timeline.op_end_ns - timeline.op_start_ns, 0)
    name = int(np.bincount(ops.name, weights=time_ns).argmax())
    sized = rows & (ops.name == name) & (ops.bytes > 0)
    if not time_ns[sized].any():
        return f", above all {study.program.op_names[name]}"
    rate = format_bytes(ops.bytes[sized].sum() / time_ns[sized].sum() * SECOND)
    return f", above all {study.program.op_names[name]} at {rate}/s"


def _set_aside(study: Study, steps: StepSummary | None) -> list[str]:
    if steps is None:
        return []
    signs = f" ({', '.join(steps.warmup_signs)})" if steps.warmup_signs else ""
    span_ns = study.timeline.span_ns
    if steps.before_ns > _MOST * span_ns:
        share = format_share(steps.before_ns, span_ns)
        return [f"Set aside as start-up{signs}: {share} of the {format_ns(span_ns)} span."]
    if steps.warmup_count:
        return [f"Set aside as warm-up: {counted(steps.warmup_count, steps.scope.noun)}{signs}."]
    return []


def _outside(study: Study, steps: StepSummary | None) -> list[str]:
    """Device work that belongs to no step, and so to no figure of the first screen."""
    if steps is None:
        return []
    ops, span_ns = study.program.ops, study.timeline.span_ns
    is_outside = study.is_chosen & (ops.step == NONE)
    is_warm_up = is_outside & at(in_named_warm_up(study.timeline), ops.call, False)
    warm_up_ns = study.timeline.busy(is_warm_up).total
    parts = [
        f"{format_ns(time_ns)} of {_BOUNDS[part]} ({format_share(time_ns, span_ns)})"
        for part, rows in kinds_of_work(ops).items()
        if (time_ns := study.timeline.busy(rows & is_outside & ~is_warm_up).total)
        > _NOTABLE_OUTSIDE * span_ns
    ]
    if warm_up_ns > _NOTABLE_OUTSIDE * span_ns:
        parts.append(f"{format_ns(warm_up_ns)} of warm-up ({format_share(warm_up_ns, span_ns)})")
    lead = f"Outside the {steps.scope.noun}s, the {format_ns(span_ns)} span holds"
    return [f"{lead} {listed(parts)}."] if parts else []


def main_idle_cause(idle: pl.DataFrame, scope: Scope) -> str:
    by_cause: dict[str, int] = dict(idle.select("cause", scope.time_column).rows())
    return max(by_cause, key=by_cause.__getitem__, default="queued_gap")


def _idle_reason(study: Study, gaps: Gaps, idle: pl.DataFrame, scope: Scope) -> tuple[str, bool]:
    """Words that end the sentence on idle time, and whether the host is to blame."""
    idle_ns = max(sum(idle[scope.time_column]), 1)
    largest = main_idle_cause(idle, scope)
    if largest == "unexplained" and unread_sentence(study.trace):
        return ", mostly in stalls that are probably that work", False
    if largest in NOT_THE_HOSTS_FAULT:
        return NOT_THE_HOSTS_FAULT[largest], False

    def amount(part_ns: float) -> str:
        return "nearly all" if part_ns > _NEARLY_ALL * idle_ns else "mostly"

    if len(study.program.migrations):
        hosts_idle, count = _hosts_idle(study, gaps)
        if (paging_ns := (hosts_idle & host_faulting(study)[0]).total / count) > _MOST * idle_ns:
            return f", {amount(paging_ns)} while host code works through those pages", True
    call, call_ns = _idle_in_call(study, gaps)
    if call_ns > _MOST * idle_ns:
        return f", {amount(call_ns)} while the host is in {call}", True
    if largest == "blocking_call":
        return ", mostly because the host waits for it before launching more", True
    column = scope.column("idle_ns")
    step_range = study.steps_found_by and study.steps_found_by.values.get("name")
    for by in ("range", "source", "operator"):
        owners = attribution_table(study, gaps, by)
        owners = owners.filter(~pl.col("name").is_in([NO_OWNER, PROFILER_STEP]))
        owners = owners.group_by("name", maintain_order=True).agg(pl.col(column).sum())
        for name, owned_ns in owners.sort(column, descending=True).head(1).rows():
            if owned_ns > _MOST * idle_ns and name != step_range and not _spans_steps(study, name):
                return f', {amount(owned_ns)} while the host is in "{short_range_name(name)}"', True
    frame, frame_ns = _idle_in_frame(study, gaps)
    if frame_ns > _MOST * idle_ns:
        return f', {amount(frame_ns)} while the host is in "{short_range_name(frame)}"', True
    if study.trace.ranges.is_empty():
        between, between_ns = _idle_between_calls(study, gaps)
        where = f", {amount(between_ns)} {between}" if between_ns > _MOST * idle_ns else ""
        return f"{where}, in host code that the trace does not name (annotations would)", True
    stalls_ns = sum(idle.filter(cause="unexplained")[scope.time_column])
    if stalls_ns > _NOTABLE_PATH * idle_ns:
        return ", waiting for launches and in stalls that nothing in the trace explains", True
    return ", waiting for launches", True


def _spans_steps(study: Study, name: str) -> bool:
    """A range around most of the steps says nothing of where a step's time goes."""
    program, (start_ns, end_ns) = study.program, study.range_times_ns
    is_named = np.array([family == name for family in program.range_families], np.bool_)
    rows, steps = is_named[program.ranges.name], program.steps.range[program.steps.is_steady]
    starts_ns = np.sort(start_ns[steps])
    held = np.searchsorted(starts_ns, end_ns[rows]) - np.searchsorted(starts_ns, start_ns[rows])
    return bool(held.max(initial=0) > max(_MOST * len(steps), 1))


def _hosts_idle(study: Study, gaps: Gaps) -> tuple[Intervals, float]:
    """When the GPU waited for the host, in the steps or the span, and how many those are."""
    program = study.program
    idle = Intervals.union(gaps.start_ns[gaps.is_hosts_fault], gaps.end_ns[gaps.is_hosts_fault])
    windows, count = study.periods[program.scope].windows(program.threads.process)
    return idle & windows, count


def _idle_in_frame(study: Study, gaps: Gaps) -> tuple[str, float]:
    """The Python function that launches nothing and holds the most idle time, and that time."""
    program, ranges = study.program, study.program.ranges
    launches = host_work.count_in_ranges(program, host_work.launching_calls(program))
    # A thread that never launches only waits meanwhile.
    threads = program.calls.thread
    is_frame = np.isin(threads[ranges.begin_call], gaps.thread)
    rows = np.flatnonzero(is_frame & (ranges.kind == RangeKind.PYTHON) & (launches == 0))
    is_candidate = flags_at(rows, len(ranges))
    rows = rows[study.outermost_around(is_candidate, rows) == NONE]
    if not len(rows):
        return "", 0
    idle, count = _hosts_idle(study, gaps)
    overlap_ns = idle.overlap(*(times_ns[rows] for times_ns in study.range_times_ns))
    by_name_ns = np.bincount(ranges.name[rows], weights=overlap_ns)
    return program.range_names[by_name_ns.argmax()], float(by_name_ns.max()) / count


def _idle_between_calls(study: Study, gaps: Gaps) -> tuple[str, float]:
    """The two calls between which the host spent the most idle time, and that time in a step."""
    program, timeline = study.program, study.timeline
    calls, (idle, count) = program.calls, _hosts_idle(study, gaps)
    rows = np.flatnonzero(calls.kind < CallKind.SYNC_IMPLIED)
    same_thread = calls.thread[rows[:-1]] == calls.thread[rows[1:]]
    before, after = rows[:-1][same_thread], rows[1:][same_thread]
    if not (len(before) and program.has_host_calls):
        return "", 0
    pairs, pair = np.unique(
        calls.name[before] * len(program.call_names) + calls.name[after], return_inverse=True
    )
    until_ns = np.maximum(timeline.call_start_ns[after], timeline.call_end_ns[before])
    by_pair_ns = np.bincount(pair, idle.overlap(timeline.call_end_ns[before], until_ns))
    first, second = divmod(int(pairs[by_pair_ns.argmax()]), len(program.call_names))
    following = "the next" if first == second else program.call_names[second]
    words = f"between {program.call_names[first]} and {following}"
    return words, float(by_pair_ns.max()) / count


def _idle_in_call(study: Study, gaps: Gaps) -> tuple[str, float]:
    """The call in which the host spent the most idle time, and that time in a step."""
    program, timeline = study.program, study.timeline
    idle, count = _hosts_idle(study, gaps)
    real = program.calls.kind < CallKind.SYNC_IMPLIED
    overlap_ns = idle.overlap(timeline.call_start_ns[real], timeline.call_end_ns[real])
    by_name_ns = np.bincount(program.calls.name[real], weights=overlap_ns, minlength=1)
    name = program.call_names[by_name_ns.argmax()] if by_name_ns.any() else ""
    return name, float(by_name_ns.max()) / count


def profiler_sentence(overhead: Overhead) -> Note | None:
    # Stacks are easy to turn off, so less of their cost is worth a mention.
    if overhead.host_share < (_NOTABLE_STACKS if overhead.has_python_stacks else _NOTABLE_OVERHEAD):
        return None
    costs = []
    if overhead.per_operator_ns:
        costs.append(f"{format_ns(overhead.per_operator_ns)} an operator")
    if overhead.has_python_stacks:
        costs.append(f"{format_ns(overhead.per_python_call_ns)} a call for Python stacks")
    return Note(
        PROFILER_OVERHEAD,
        "The profiler takes about {share} of the host's time ({costs}). For exact gains, time a "
        "step without it, and give that to analyze or predict as --unprofiled-step.",
        share=format_share(overhead.host_share, 1),
        costs=", ".join(costs),
    )
