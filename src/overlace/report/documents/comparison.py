"""The document of `compare`. Its first screen fits 80 columns by 40 lines."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import cache, partial

import polars as pl

from overlace.comparing.result import Comparison
from overlace.comparing.verdict import format_count, inner_ranges
from overlace.notes import Note
from overlace.program.scope import SPAN
from overlace.report.chart import Chart
from overlace.report.document import (
    Block,
    Choice,
    Choices,
    Column,
    Document,
    Figure,
    Limits,
    Notes,
    Paragraph,
    Row,
    Table,
    View,
    as_limited,
    text_table,
)
from overlace.report.documents.prediction import predicted_choice
from overlace.report.html import charts
from overlace.report.html.step_chart import StepRun, step_times
from overlace.report.words import IDLE_CAUSES, with_interval
from overlace.result import Shown
from overlace.units import format_ns, format_share

_TIME_WORDS = {
    "compute": "kernels",
    "copy": "exposed copies",
    "communication": "exposed communication",
    **{cause: f"idle: {words}" for cause, words in IDLE_CAUSES.items()},
}
_CHANGE_COLUMNS = {"difference_ns": "change", "share": "share"}
_ROWS_AND_NOTES = ((6, 3), (5, 2), (4, 2), (3, 2), (3, 1), (2, 1), (1, 1), (1, 0))
_WORTH_A_ROW = 0.03  # Of the difference, or of the noise where that is larger.
_WORTH_BOTH_STEPS = 0.01  # Of the step, between the changes of its median and its mean.


def document(result: Comparison) -> Document:
    notes = [note for note in result.notes if _without_side(note) not in result.verdict]
    verdict = [
        Paragraph(result.verdict, style="verdict"),
        Paragraph(gate_sentence(result), style="failure" if result.failed else "strong"),
    ]
    opening = Document(
        command="compare",
        title=f"{result.before_source} → {result.after_source}",
        subtitles=[" + ".join(result.changes)] if result.changes else [],
        blocks=[*verdict, Notes(notes)],
        timelines=cache(result.timelines),
    )
    if result.outcome is None:
        return opening
    before_ns, after_ns = result.before_ns, result.after_ns
    if result.statistic:  # The verdict is about the median or the mean step.
        before_ns, after_ns = result.before_step_ns or 0, result.after_step_ns or 0
    choices = [
        Choice(
            title="After, as recorded",
            scene="after",
            before_ns=round(before_ns * result.samples_factor),
            times_ns=(after_ns,) * 3,
            outcome=format_ns(after_ns),
        )
    ]
    if time := result.predicted_step if result.statistic else result.predicted_time(SPAN):
        # Both gains count from the recorded time, and not from its simulation.
        time = time._replace(baseline_ns=before_ns)
        choices.append(
            predicted_choice(
                f"Predicted: {opening.subtitles[0]}", time, result.requires, result.samples_factor
            )
        )
    per = "" if result.samples_factor == 1 else " per sample"
    noise = f"noise ±{format_ns(result.noise_ns)}" if result.noise_ns else ""
    return replace(
        opening,
        blocks=[
            *verdict,
            Choices("Show below the first run", choices, views=View.PAGE),
            _totals(result),
            _kinds(result),
            *_explanations(result),
            Notes(notes, hint="--json has every row"),
        ],
        first_limits=[Limits(*counts) for counts in _ROWS_AND_NOTES],
        full_limits=Limits(rows=10),
        figures=[
            Figure("Before", format_ns(before_ns), _subject(result)),
            Figure("After", format_ns(after_ns), _subject(result)),
            Figure(f"Change{per}", _percent(result.relative_change), noise),
        ],
        charts=lambda: _charts(result, opening.timelines()),
        lost_steps=next((steps.lost for steps in result.step_summaries[:1] if steps), None),
        stated_ns={"recorded": before_ns, "after": after_ns}
        | ({"predicted": time.predicted_ns} if time else {}),
    )


def _without_side(note: str) -> str:
    """The verdict may quote a run's note, without saying "Before" or "After"."""
    return note.values["note"] if isinstance(note, Note) and note.code == "side" else note


def gate_sentence(result: Comparison) -> str:
    """The result of --fail-above."""
    if result.fail_above is None:
        return ""
    change = f"the {_subject(result)} changed by {_percent(result.relative_change)}"
    change += "" if result.samples_factor == 1 else " per sample"
    limit = f"the limit of {100 * result.fail_above:g}%"
    if result.failed:
        is_unsure = result.noise_ns is not None and not result.is_beyond_noise
        doubt = f" More {result.noun}s could show it to be noise." if is_unsure else ""
        return f"Failed: {change}, which is above {limit}.{doubt}"
    if result.relative_change > result.fail_above:
        return f"Passed: {change}, above {limit} but inside the noise."
    return f"Passed: {change}, which is within {limit}."


def _subject(result: Comparison) -> str:
    return f"mean {result.noun}" if result.statistic == "mean" else result.noun


def _percent(fraction: float) -> str:
    return f"+{format_share(fraction, 1)}" if fraction > 0 else format_share(fraction, 1)


def _totals(result: Comparison) -> Table:
    counts = result.before_step_count, result.after_step_count
    steady = " and ".join(f"{count:,}" for count in dict.fromkeys(counts))
    totals = []
    for statistic, before_ns, after_ns in (
        ("median", result.before_median_step_ns, result.after_median_step_ns),
        ("mean", result.before_mean_step_ns, result.after_mean_step_ns),
    ):
        if (
            before_ns is None
            or after_ns is None
            or (result.kinds and statistic != result.statistic)
        ):
            continue
        name = f"{statistic} of {steady} {result.noun}s" if max(counts) > 1 else result.noun
        name = name.capitalize()
        if statistic == result.statistic:
            totals.append((name, before_ns, after_ns, result.predicted_step))
        elif abs(after_ns / max(before_ns, 1) - 1 - result.relative_change) > _WORTH_BOTH_STEPS:
            totals.append((name, before_ns, after_ns, None))
    name = f"Span, unequal {result.noun} counts" if totals and counts[0] != counts[1] else "Span"
    totals.append((name, result.before_ns, result.after_ns, result.predicted_time(SPAN)))
    rows = [
        (
            name,
            format_ns(before_ns),
            format_ns(after_ns),
            _percent((after_ns - before_ns) / max(before_ns, 1)),
            with_interval(*predicted[1:]) if predicted else None,
        )
        for name, before_ns, after_ns, predicted in totals
    ]
    table = text_table(["", "before", "after", "change", "predicted"], rows)
    return replace(table, title="Before and after", has_trace_names=False)


def _kinds(result: Comparison) -> Table:
    def change(row: Row) -> str:
        if row["outcome"] is None:
            return "gone" if row["before_count"] else "new"
        return _percent(row["relative_change"]) + (" (noise)" if row["outcome"] == "same" else "")

    columns: dict[str, Column | str] = {
        "name": "Kind",
        "before_count": Column("count", partial(_both_sides, "count", format_count)),
        "before_ns": "before",
        "after_ns": "after",
        "after_count": Column("change", change),
    }
    # Where spans are compared, a kind without a match may well have run, only in no step of its own.
    kinds = [asdict(kind) for kind in result.kinds if result.statistic or kind.outcome]
    return Table("Kinds of step", kinds, columns, length=as_limited)


def _gpu_times(result: Comparison) -> pl.DataFrame:
    parts = pl.concat([result.parts.filter(pl.col("name") != "idle"), result.idle])
    return parts.with_columns(pl.col("name").replace(_TIME_WORDS))


def _explanations(result: Comparison) -> Iterator[Block]:
    size_ns = pl.col("difference_ns").abs()
    is_large = size_ns > _WORTH_A_ROW * max(abs(result.difference_ns), result.noise_ns or 0)

    def table(title: str, rows: pl.DataFrame, name: str, notable: pl.Expr = is_large) -> Table:
        rows = rows.sort(size_ns, descending=True, maintain_order=True)
        columns = {"name": name, "before_ns": "before", "after_ns": "after", **_CHANGE_COLUMNS}
        return Table(title, rows, columns, notable=notable, length=as_limited)

    gpu_times = table("GPU time", _gpu_times(result), "GPU time")
    yield replace(gpu_times, length=lambda rows: rows + 2, has_trace_names=False)
    launches = result.kernels.with_columns(
        launches=pl.max_horizontal("before_count", "after_count"),
        each_ns=pl.max_horizontal("before_launch_ns", "after_launch_ns"),
    )
    columns: dict[str, Column | str] = {
        "label": "Kernel",
        "status": "status",
        "launches": Column("launches", partial(_both_sides, "count", format_count)),
        "each_ns": Column("each", partial(_both_sides, "launch_ns", format_ns)),
    }
    kernels = table("Kernels", launches, "", is_large & (pl.col("status") != "same"))
    yield replace(kernels, columns={**columns, **_CHANGE_COLUMNS})
    # The noise of operators and ranges is unknown, so a screen splits only a real difference.
    is_large &= result.outcome != "same"
    if result.are_operators_comparable:
        yield table("Operators", result.operators, "Operator (device + idle)", is_large)
    inner = inner_ranges(result.ranges)
    has_shared_names = ((inner["before_host_ns"] > 0) & (inner["after_host_ns"] > 0)).any()
    is_large &= pl.col("name").is_in(inner["name"].implode()) & has_shared_names
    yield table("Ranges", result.ranges, "Range (device + idle)", is_large)
    yield Paragraph(_kernel_counts(result))


def _both_sides(key: str, spell: Callable[[float], str], row: Row) -> str:
    sides = [side for side in ("before", "after") if row[f"{side}_count"]]
    return " → ".join(dict.fromkeys(spell(row[f"{side}_{key}"]) for side in sides))


def _kernel_counts(result: Comparison) -> str:
    counts = dict(result.kernels["status"].value_counts().rows())
    words = {status: status for status in ("new", "gone", "slower", "faster")}
    words |= {"more": "launched more", "fewer": "launched less"}
    words["same"] = "inside the noise" if result.noise_ns else "unchanged"
    parts = [f"{counts[status]:,} {word}" for status, word in words.items() if status in counts]
    return f"Kernels: {', '.join(parts)}." if parts else ""


def _charts(result: Comparison, timelines: list[Shown]) -> list[Chart]:
    differences = partial(charts.bars, caption="After minus before.", are_differences=True)
    sides = zip(("before", "after"), result.step_summaries, timelines, strict=False)
    runs = [StepRun(name, steps, shown.timeline) for name, steps, shown in sides if steps]
    return [
        *step_times(runs),
        *differences(
            "Where the difference lies", _gpu_times(result)["name", "difference_ns"].rows()
        ),
        *differences("Kernels that differ most", result.kernels["label", "difference_ns"].rows()),
    ]
