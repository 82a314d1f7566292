"""Which steps lack device work, and the sentences that say so ahead of every figure."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from overlace.notes import Note
from overlace.trace.arrays import NONE, Flags, Ints, flags_at, ints, sum_by
from overlace.trace.frameworks.call_kinds import CallKind
from overlace.trace.launches import Linked
from overlace.trace.steps import BY_PROFILER, FoundSteps
from overlace.trace.tables import Trace
from overlace.units import counted, listed

STEPS_LEFT_OUT, CUT_STEPS_LEFT_OUT = "steps_left_out", "cut_steps_left_out"  # Notes' codes.

_LEFT_OUT = "The figures leave out {lost:,} of the {count:,} steps."
_MOST_NAMED = 3
_FEW_LAUNCHES = 0.7  # Of those in the steps that have as many operators.
_AS_LONG = 0.8
_TOO_MANY_FOR_ADVICE = 0.05  # Of the launches.


@dataclass(frozen=True, slots=True, kw_only=True)
class Losses:
    sentences: list[str] = field(default_factory=list)  # These open the verdict.
    notes: list[str] = field(default_factory=list)
    steps: tuple[int, ...] = ()  # Those that are left out.
    unread: str | None = None  # Of the whole file, and not of one of its ranks.
    # So many kernels are missing from every step that no gain can be predicted.
    bars_advice: bool = False

    @property
    def opening(self) -> list[str]:
        return [*filter(None, [self.unread]), *self.sentences]


def faulty_launches(linked: Linked, lost: pl.DataFrame, impossible: pl.DataFrame) -> pl.DataFrame:
    """The `process` and `start_ns` of each launch whose work is lost, or has an impossible `fault`."""
    lost = lost.join(impossible, on="call", how="anti", maintain_order="left")
    rows = pl.concat([impossible.with_columns(is_at_edge=False), lost], how="diagonal")
    return rows.hstack(linked.trace.calls.select("process", "start_ns")[rows["call"]])


def with_lost_steps(
    linked: Linked, steps: FoundSteps, faulty: pl.DataFrame
) -> tuple[FoundSteps, Losses]:
    """Leave out steps with faulty launches or none, provided that their process has intact steps."""
    trace, count = linked.trace, steps.windows.height
    if faulty.height:
        faulty = faulty.join(trace.calls, ["process", "start_ns"], "semi", maintain_order="left")
    faulty = faulty.with_columns(
        step=steps.step_at(ints(faulty["process"]), ints(faulty["start_ns"]))
    )
    if steps.are_apart:
        faulty = faulty.filter(pl.col("step") != NONE)
    is_short = _lacks_launches(linked, steps) | _lacks_a_thread(linked, steps)
    is_faulty = flags_at(ints(faulty["step"]), count) | is_short
    process = ints(steps.windows["process"])
    is_lost = is_faulty & np.isin(process, process[~is_faulty])
    steps = replace(steps, lost=tuple(np.flatnonzero(is_lost).tolist()))

    missing = faulty.filter(pl.col("fault").is_null())
    inside = missing.filter(~pl.col("is_at_edge"))
    # A recording may begin or end within a step. More than that is a loss.
    cut_count = missing.filter(pl.col("step") != NONE)["step"].n_unique()
    is_cut = inside.is_empty() and cut_count <= 2 * len(np.unique(process)) and not is_short.any()
    sentences = [] if is_cut else [_missing_sentence(missing.height, int(is_short.sum()))]
    sentences += _impossible_sentences(faulty["fault"].drop_nulls().to_list())
    still_counted = inside.filter(~pl.col("step").is_in(steps.lost))
    notes: list[str] = []
    if sentences and steps.lost:
        sentences.append(Note(STEPS_LEFT_OUT, _LEFT_OUT, lost=len(steps.lost), count=count))
    elif steps.lost:
        text = f"The recording begins or ends within a step. {_LEFT_OUT}"
        notes.append(Note(CUT_STEPS_LEFT_OUT, text, lost=len(steps.lost), count=count))
    elif still_counted.height:
        sentences.append(
            "The time for which later work or the host waited for them counts as kernel time. "
            "They may also have filled some of the idle time."
        )
    if count:
        still_counted = still_counted.filter(pl.col("step") != NONE)
    return steps, Losses(
        sentences=sentences,
        unread=unread_sentence(trace),
        notes=notes,
        steps=steps.lost,
        bars_advice=still_counted.height > _TOO_MANY_FOR_ADVICE * trace.activities.height,
    )


def _lacks_launches(linked: Linked, steps: FoundSteps) -> Flags:
    """A dropped buffer takes launches with their kernels, but leaves a profiler step's operators."""
    if steps.found_by != BY_PROFILER:
        return np.zeros(steps.windows.height, dtype=np.bool_)

    def per_step(events: pl.DataFrame) -> Ints:
        step = steps.step_at(ints(events["process"]), ints(events["start_ns"]))
        return sum_by(step, np.ones_like(step), steps.windows.height)

    is_launch = pl.col("kind").is_between(CallKind.LAUNCH, CallKind.COPY)
    ranges = linked.trace.ranges.select("process", "start_ns", "kind")
    counts = steps.windows.select("process").with_columns(
        launches=per_step(linked.trace.calls.filter(is_launch)),
        operators=per_step(ranges.filter(kind="operator")),
    )
    launches, operators = pl.col("launches"), pl.col("operators")
    is_empty = launches == 0
    is_beside_empty = (is_empty.shift() | is_empty.shift(-1)).over("process").fill_null(False)
    usual = launches.filter(~is_empty).median().over("process", "operators")
    share = pl.when(is_beside_empty).then(1.0).otherwise(_FEW_LAUNCHES)
    is_short = ((operators > 0) & (launches < share * usual)).fill_null(False)
    return counts.select(is_empty | is_short).to_series().to_numpy()


def _lacks_a_thread(linked: Linked, steps: FoundSteps) -> Flags:
    """A thread's events end for good, though the others launch the same and steps last as long."""
    windows = steps.windows
    is_lost = np.zeros(windows.height, dtype=np.bool_)
    is_launch = pl.col("kind").is_between(CallKind.LAUNCH, CallKind.COPY)
    calls = linked.trace.calls.select("process", "thread", "start_ns", "kind").filter(is_launch)
    calls = calls.filter(pl.col("thread").n_unique().over("process") > 1)
    step = steps.step_at(ints(calls["process"]), ints(calls["start_ns"]))
    launches = sum_by(step, np.ones_like(step), windows.height)
    time_ns, owner = ints(windows["until_ns"] - windows["start_ns"]), ints(windows["process"])
    threads = calls.with_columns(step=step).filter(step != NONE).group_by("process", "thread")
    for process, _, own_steps in threads.agg("step").filter(pl.col("step").list.len() > 1).rows():
        own = np.bincount(own_steps, minlength=windows.height)
        last, rows = max(own_steps), np.flatnonzero(owner == process)
        before, after = rows[rows < last], rows[rows > last]
        if not (len(before) and len(after)):
            continue
        others, usual = launches - own, np.median(own[before])
        if (
            np.median(others[after]) == np.median(others[before]) > 0
            and np.median(others[before]) < _FEW_LAUNCHES * np.median(launches[before])
            and np.median(time_ns[after]) > _AS_LONG * np.median(time_ns[before])
        ):
            is_lost[after], is_lost[last] = True, own[last] < usual
    return is_lost


def _missing_sentence(launch_count: int, short_step_count: int) -> str:
    parts = []
    if launch_count:
        parts.append(f"{counted(launch_count, 'launch has', 'launches have')} no device work")
    if short_step_count:
        steps = counted(short_step_count, "step has", "steps have")
        parts.append(f"{steps} host work without the usual launches")
    return Note(
        "missing_kernels", "Kernels are missing from the trace: {what}.", what=listed(parts)
    )


def _impossible_sentences(faults: list[str]) -> list[str]:
    if not faults:
        return []
    text = "A kernel's time is impossible, and is not used: {fault}."
    if len(faults) > 1:
        text = "{count:,} kernels' times are impossible, and are not used. For example, {fault}."
    return [Note("impossible_times", text, count=len(faults), fault=faults[0])]


def unread_sentence(trace: Trace) -> str | None:
    if not trace.unread:
        return None
    kinds = sorted(trace.unread, key=lambda kind: -kind[1])
    parts = [f"{name} ({count:,})" for name, count in kinds[:_MOST_NAMED]]
    if others := kinds[_MOST_NAMED:]:
        parts.append(counted(len(others), "more kind"))
    text = "The trace holds device work that the figures leave out: {kinds}."
    if trace.activities.height:
        text += " The GPU may be busy with it where it seems idle."
    return Note("unread_work", text, kinds=listed(parts))
