"""A comparison in a few sentences, and what limits it."""

from typing import Any

import polars as pl

from overlace.analysis.comparison import Headline, Run
from overlace.analysis.differences import Differences
from overlace.trace.names import PROFILER_STEP, is_communication
from overlace.units import format_ns, format_share

_PARTS = {
    "compute": "kernel time",
    "copy": "copy time that no kernel hides",
    "communication": "communication that no kernel hides",
    "idle": "idle time",
}
_CAUSES = {
    "host_late": "waiting for the host to launch",
    "blocking_call": "around blocking calls",
    "other_stream": "waiting for another stream",
    "queued_gap": "in gaps between queued work",
    "unexplained": "in unexplained stalls",
}
_NOTABLE = 0.05  # Of the step.
_SECOND_CAUSE = 0.2  # Of the first.
_LONGEST_NAME = 48


def comparison_verdict(before: Run, after: Run, headline: Headline, found: Differences) -> str:
    least_ns = _NOTABLE * headline.before_ns if headline.outcome == "same" else 0
    least_ns = max(least_ns, _SECOND_CAUSE * max(found.parts["difference_ns"].abs(), default=0))
    moved = found.parts.filter(pl.col("difference_ns").abs() > least_ns)
    if headline.outcome == "same" and moved.height < 2:
        moved = moved.clear()  # One part alone moved no more surely than the whole.
    reasons = (_reason(part, found) for part in moved.head(2).iter_rows(named=True))
    return " ".join([_outcome(headline), *_span_against_step(before, after, headline), *reasons])


def _span_against_step(before: Run, after: Run, headline: Headline) -> list[str]:
    """A lone step also holds the host's time around the work, which can hide what the GPU did."""
    change = after.span_ns / max(before.span_ns, 1) - 1
    are_lone = all(run.steps and run.steps.count == 1 for run in (before, after))
    if not are_lone or abs(change - headline.relative_change) < _NOTABLE:
        return []
    return [
        f"The GPU's work alone went from {format_ns(before.span_ns)} to {format_ns(after.span_ns)}."
    ]


def _outcome(headline: Headline) -> str:
    before_ns, after_ns, noise_ns = headline.before_ns, headline.after_ns, headline.noise_ns
    subject = "mean step" if headline.statistic == "mean" else headline.measure
    times = f"{format_ns(before_ns)} to {format_ns(after_ns)}"
    size = format_share(abs(headline.difference_ns), before_ns)
    noise = f"the noise of ±{format_share(noise_ns or 0, before_ns)}"
    if headline.outcome == "same":
        doubt = f"inside {noise}" if noise_ns else "too little to tell from one sample"
        return f"No measurable change: the {subject} went from {times}, and {size} is {doubt}."
    if after_ns >= 1.5 * before_ns:
        change = f"takes {after_ns / max(before_ns, 1):.2f}x as long"
    elif before_ns >= 1.5 * after_ns:
        change = f"is {before_ns / max(after_ns, 1):.2f}x as fast"
    else:
        change = f"is {size} {'longer' if after_ns > before_ns else 'shorter'}"
    doubt = f"beyond {noise}" if noise_ns else "from one sample, so the noise is unknown"
    return f"The {subject} {change}: {times}, {doubt}."


def _reason(part: dict[str, Any], found: Differences) -> str:
    change_ns = part["difference_ns"]

    def most_of(table: pl.DataFrame) -> dict[str, Any] | None:
        leading = table.filter(pl.col("difference_ns") / change_ns > 0.5)
        return leading.row(0, named=True) if leading.height else None

    detail = ""
    if part["name"] == "idle":
        if cause := most_of(found.idle):
            detail = f", mostly {_CAUSES[cause['name']]}"
        idle_change = pl.col("after_idle_ns") - pl.col("before_idle_ns")
        kept = inner_ranges(found.ranges).filter(
            pl.col("before_host_ns") > 0, pl.col("after_host_ns") > 0
        )
        innermost_first = kept.sort(pl.col("before_host_ns") + pl.col("after_host_ns"), "name")
        if place := most_of(innermost_first.with_columns(difference_ns=idle_change)):
            detail += f'{"" if detail else ", mostly"} in "{_short(place["name"])}"'
    elif part["name"] == "compute":
        # Where kernels replace each other, one that came or went is only half of the cause.
        computing = found.kernels.filter([not is_communication(n) for n in found.kernels["name"]])
        kernel = most_of(computing.filter(pl.col("status") != "same"))
        is_swap = {"new", "gone"} <= set(computing["status"])
        device_change = pl.col("after_device_ns") - pl.col("before_device_ns")
        operator = most_of(found.operators.with_columns(difference_ns=device_change))
        if kernel and not (is_swap and kernel["status"] in ("new", "gone")):
            detail = f", mostly as {_short(kernel['label'])} {_what_happened(kernel)}"
        elif operator and found.are_operators_comparable:
            detail = f", mostly in {_short(operator['name'])}"
    direction = "rose" if change_ns > 0 else "fell"
    return (
        f"{_PARTS[part['name']].capitalize()} {direction} by {format_ns(abs(change_ns))}{detail}."
    )


def _what_happened(kernel: dict[str, Any]) -> str:
    if kernel["status"] in ("new", "gone"):
        return f"is {kernel['status']}"
    if kernel["status"] in ("more", "fewer"):
        old, new = format_count(kernel["before_count"]), format_count(kernel["after_count"])
        return f"went from {old} to {new} launches"
    old, new = format_ns(kernel["before_launch_ns"]), format_ns(kernel["after_launch_ns"])
    return f"went from {old} to {new} a launch"


def format_count(count: float) -> str:
    return f"{count:,.2f}".rstrip("0").rstrip(".")


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def inner_ranges(ranges: pl.DataFrame) -> pl.DataFrame:
    """Without the profiler's range around each step, which only repeats the whole."""
    return ranges.filter(~pl.col("name").str.starts_with(PROFILER_STEP))


def prediction_sentence(headline: Headline, predicted_ns: int, low_ns: int, high_ns: int) -> str:
    lead = f"The prediction was {format_ns(predicted_ns)}"
    if low_ns <= headline.after_ns <= high_ns:
        return f"{lead}, and its range holds the result."
    side = "above" if headline.after_ns > high_ns else "below"
    miss_ns = max(headline.after_ns - high_ns, low_ns - headline.after_ns)
    excuse = ", which is inside the noise" if miss_ns <= (headline.noise_ns or 0) else ""
    return f"{lead}, and the result is {format_ns(miss_ns)} {side} its range{excuse}."


def caveats(before: Run, after: Run, headline: Headline, found: Differences) -> list[str]:
    notes = []
    if not (before.steps and after.steps):
        which = "Neither run has" if before.steps is after.steps else "Only one run has"
        notes.append(f"{which} steps, so whole spans are compared. They must hold the same work.")
    elif before.steps.found_by != after.steps.found_by:
        notes.append(
            f"Steps were found by {before.steps.found_by} before, and by {after.steps.found_by} "
            "after. If they hold different work, name a range with --range."
        )
    elif "repeating" in before.steps.found_by and before.steps.count != after.steps.count:
        notes.append(
            f"The runs repeat {before.steps.count:,} and {after.steps.count:,} times. If these "
            "are chunks of one job and not steps, go by the span."
        )
    if headline.per_step and headline.noise_ns is None:
        notes.append("A run has too few steady steps to show the noise. Record six or more.")
    old, new = (_gpus(run) for run in (before, after))
    if old != new:
        notes.append(f"The GPUs differ: {old} before, {new} after.")
    if max(run.used_devices.height for run in (before, after)) > 1:
        notes.append("The tables hold means over the GPUs.")
    if found.operators.height > 1 and not found.are_operators_comparable:
        notes.append(
            "Most device time belongs to different operators in the two runs, or to none, as "
            "under a CUDA graph. Go by the kernels."
        )
    return notes


def _gpus(run: Run) -> str:
    counts = run.used_devices.group_by("name").len().sort("name").rows()
    return " and ".join(name if count == 1 else f"{count} x {name}" for name, count in counts)
