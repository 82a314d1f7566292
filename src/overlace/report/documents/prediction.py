"""The document of `predict`."""

import math
from collections.abc import Iterator
from dataclasses import asdict, replace

from overlace.advice.forecast import PredictedTime
from overlace.advice.scaling import GOOD_EFFICIENCY, Scaling
from overlace.job.results import Prediction
from overlace.program.scope import SPAN, Scope
from overlace.report.document import (
    Block,
    Choice,
    Choices,
    Document,
    Figure,
    Gap,
    Notes,
    Paragraph,
    Table,
    View,
    text_table,
)
from overlace.report.documents.step_kinds import predicted_kinds_table
from overlace.report.html import charts
from overlace.report.words import replay_figure, replay_words, with_interval
from overlace.result import Shown
from overlace.units import counted, format_bytes, format_joules, format_ns, format_ratio

_PROGRAM_COLUMNS = {
    "source": "Program",
    "alone_ns": "alone",
    "time_sliced_ns": "time slices",
    "mps_ns": "MPS",
    "slowdown": "slowdown",
}


def document(result: Prediction) -> Document:
    changes = " + ".join(result.changes) or ("on one GPU" if result.programs else "unchanged")
    heading = Document(command="predict", title=result.source, subtitles=[changes])
    if not result.baseline_ns:
        verdict = Paragraph(" ".join(result.notes), style="verdict", views=View.PAGE)
        return replace(heading, blocks=[verdict, Notes(result.notes, views=View.SCREENS)])
    # The first is the one that the verdict and the figures are about.
    times = {
        scope: time for scope in (result.step_scope, SPAN) if (time := result.predicted_time(scope))
    }
    main = next(iter(times.values()))

    def timelines() -> list[Shown]:
        shown = result.timelines()
        # One program's recording is no yardstick for all of them.
        return [replace(shown[-1], label="Predicted, together")] if result.programs else shown

    return replace(
        heading,
        blocks=list(_blocks(result, times)),
        figures=list(_figures(result, times)),
        charts=lambda: charts.scaling_curve(result.scaling, main),
        timelines=timelines,
        stated_ns={"recorded": main.baseline_ns, "predicted": main.predicted_ns},
        baseline_ns=main.baseline_ns,
    )


def predicted_choice(
    title: str, time: PredictedTime, requirements: list[str], samples_factor: float
) -> Choice:
    if samples_factor != 1:
        title, time = f"{title} (time for as many samples as now)", time.per_sample(samples_factor)
    return Choice(
        title=title,
        scene="predicted",
        before_ns=time.baseline_ns,
        times_ns=time[1:],
        outcome=with_interval(*time[1:]),
        details=[Paragraph(requirement, "Requires") for requirement in requirements],
    )


def _blocks(result: Prediction, times: dict[Scope, PredictedTime]) -> Iterator[Block]:
    scope, main = next(iter(times.items()))
    choice = predicted_choice(
        " + ".join(result.changes), main, result.requires, result.samples_factor
    )
    memory = result.memory_sentence
    if result.exceeds_memory:
        yield Paragraph(memory, style="verdict")
    obstacles = [obstacle.sentence for obstacle in result.obstacles]
    yield from (Paragraph(sentence, style="verdict") for sentence in obstacles)
    if result.programs and not result.changes:
        yield Paragraph(f"Together the programs take {choice.outcome}.", style="verdict")
        unprofiled_views = View.PAGE
    else:
        verdict = f"The {scope.noun} of {_becomes(main, result.samples_factor)}"
        yield Paragraph(
            verdict, style="verdict", views=View.PAGE
        )  # On a screen, the table says it.
        yield _times_table(result, times)
        yield predicted_kinds_table(result)
        unprofiled_views = View.ALL
    if result.scaling:
        yield Paragraph(_throughput(result.scaling), style="verdict")
        yield Paragraph(_end_of_scaling(result.scaling))
    if result.programs:
        worst = max(result.programs, key=lambda program: program.slowdown)
        slowed = f"{worst.source} is slowed most: {format_ratio(worst.slowdown)} as long as alone."
        yield Paragraph(slowed, style="verdict", views=View.PAGE)
    yield Paragraph(_unprofiled(result, main), style="strong", views=unprofiled_views)
    if not result.exceeds_memory:
        yield Paragraph(memory)
    yield Gap()
    yield Table("Programs", list(map(asdict, result.programs)), _PROGRAM_COLUMNS)
    if result.changes:
        yield Choices("Change", [replace(choice, is_for_time=not result.scaling)], views=View.PAGE)
    yield from (replace(requirement, views=View.SCREENS) for requirement in choice.details)
    yield Notes(
        [note for note in result.notes if note not in (*obstacles, memory)],
        replay_words(result.replay),
    )


def _throughput(scaling: Scaling) -> str:
    rate = f"{format_ratio(scaling.throughput_factor)} the samples a second"
    rate += f" of {counted(scaling.baseline_ranks, 'rank')}"
    if scaling.samples_per_s:
        rate += (
            f" ({scaling.baseline_samples_per_s:,.1f} to {scaling.samples_per_s:,.1f}, from a "
            f"recorded batch of {scaling.samples_per_step:,} a rank)"
        )
    ideal = scaling.ranks / scaling.baseline_ranks
    is_plain = math.isclose(scaling.throughput_factor, scaling.efficiency * ideal, rel_tol=0.01)
    against = "" if is_plain else ", against the other changes alone"
    return (
        f"On {counted(scaling.ranks, 'rank')} the job does {rate}: a scaling efficiency of "
        f"{scaling.efficiency:.0%}{against}."
    )


def _end_of_scaling(scaling: Scaling) -> str:
    beyond = [point for point in scaling.curve if point.ranks > scaling.scales_to_ranks]
    if not beyond:
        ranks = counted(scaling.scales_to_ranks, "rank")
        return f"In the model, the efficiency stays above {GOOD_EFFICIENCY:.0%} up to {ranks}."
    ranks = counted(beyond[0].ranks, "rank")
    return f"In the model, the efficiency is under {GOOD_EFFICIENCY:.0%} at {ranks}."


def _times_table(result: Prediction, times: dict[Scope, PredictedTime]) -> Table:
    rows = [
        (
            scope.noun.capitalize(),
            format_ns(t.baseline_ns),
            with_interval(*t[1:]),
            _outcome(t, result.samples_factor),
        )
        for scope, t in times.items()
        if scope == SPAN or not result.predicted_kinds  # Kinds of step have their own table.
    ]
    if result._shows_energy:
        before, after = format_joules(result.baseline_energy_j), format_joules(result.energy_j)
        rows.append(("Energy", before, after, "modelled"))
    table = text_table(["", "before", "after (low to high)", ""], rows)
    return replace(table, title="Before and after", is_compact=True)


def _unprofiled(result: Prediction, profiled: PredictedTime) -> str:
    """What the program itself gains, where that differs from the profiled run's gain."""
    time = PredictedTime(
        result.unprofiled_baseline_ns,
        result.unprofiled_ns,
        result.unprofiled_low_ns,
        result.unprofiled_high_ns,
    )
    if all(math.isclose(profiled[k], time[k], rel_tol=0.01) for k in (0, 1)):
        return ""
    if not result.changes:
        return f"{result.unprofiled_words} takes about {format_ns(time.baseline_ns)}."
    return f"{result.unprofiled_words} of about {_becomes(time, result.samples_factor)}"


def _becomes(time: PredictedTime, samples_factor: float) -> str:
    outcome = _outcome(time, samples_factor)
    mark = "," if ":" in outcome else ":"
    return f"{format_ns(time.baseline_ns)} becomes {with_interval(*time[1:])}{mark} {outcome}."


def _outcome(time: PredictedTime, samples_factor: float = 1) -> str:
    if samples_factor != 1:
        return f"{_outcome(time.per_sample(samples_factor))} per sample"
    before_ns, after_ns = time[:2]
    if not after_ns:
        return "no device work is left"
    if after_ns > 1.005 * before_ns:
        return f"a loss: {format_ratio(after_ns / max(before_ns, 1))} as long"
    return (
        "no change"
        if after_ns > 0.995 * before_ns
        else f"{format_ratio(before_ns / after_ns)} as fast"
    )


def _figures(result: Prediction, times: dict[Scope, PredictedTime]) -> Iterator[Figure]:
    scope, main = next(iter(times.items()))
    energy_aside = "over the span"
    if result.changes:
        yield Figure(f"{scope.noun.capitalize()} before", format_ns(main.baseline_ns))
        energy_aside += f", from {format_joules(result.baseline_energy_j)}"
    interval = f"{format_ns(main.low_ns)} to {format_ns(main.high_ns)}"
    yield Figure("Predicted", format_ns(main.predicted_ns), interval)
    if scaling := result.scaling:
        efficiency = f"{scaling.efficiency:.0%} scaling efficiency"
        yield Figure("Samples a second", format_ratio(scaling.throughput_factor), efficiency)
    yield Figure("Modelled energy", format_joules(result.energy_j), energy_aside)
    if result.peak_bytes and result.baseline_peak_bytes and result.memory_sentence:
        before = f"from {format_bytes(result.baseline_peak_bytes)}"
        yield Figure("Peak memory", format_bytes(result.peak_bytes), before)
    if result.replay:
        yield replay_figure(result.replay)
