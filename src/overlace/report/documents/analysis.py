"""The document of `analyze`. Its first screen fits 80 columns by 40 lines."""

import shlex
from collections.abc import Iterator
from functools import cache, partial

import polars as pl

from overlace.advice.ranking import Advice, Ceiling
from overlace.analysis.breakdown import busiest_device, exposed_parts
from overlace.analysis.verdict import (
    NOT_THE_HOSTS_FAULT,
    idles_in_exchanges,
    main_idle_cause,
    pacing_part,
)
from overlace.job.results import Analysis
from overlace.report.chart import Chart
from overlace.report.document import (
    Block,
    Choice,
    Choices,
    Document,
    Figure,
    Limits,
    Notes,
    Paragraph,
    Table,
    View,
)
from overlace.report.documents.analysis_tables import AnalysisTables
from overlace.report.documents.idle_owners import idle_owner_tables
from overlace.report.documents.kernel_tables import category_chart, hides_its_kernels
from overlace.report.documents.model_figures import shaped
from overlace.report.documents.rank_tables import RANK_FIGURES
from overlace.report.html import charts
from overlace.report.html.step_chart import StepRun, step_times
from overlace.report.words import IDLE_CAUSES, PARTS, replay_figure, replay_words, with_interval
from overlace.result import Shown
from overlace.trace.frameworks.library_kernels import LIBRARY_KERNEL
from overlace.trace.frameworks.names import kernel_label
from overlace.units import counted, format_ns, format_share

_HOT = 0.15  # Of the kernels' time.
_NO_GAIN = "no gain beyond the error"
_Brief = partial(Limits, explained_choices=1, is_brief=True)
_LESS_AND_LESS = (
    Limits(rows=5, notes=2, choices=4, explained_choices=3),
    Limits(rows=4, notes=1, choices=4, explained_choices=2),
    Limits(rows=4, notes=1, choices=4, explained_choices=1),
    _Brief(rows=4, notes=1, choices=4),
    _Brief(rows=3, notes=1, choices=3),
    _Brief(rows=3, notes=0, choices=3),
    _Brief(rows=3, notes=0, choices=3, has_minor_facts=False),
    _Brief(rows=2, notes=0, choices=3, has_minor_facts=False),
    _Brief(rows=2, notes=0, choices=2, has_minor_facts=False),
    _Brief(rows=1, notes=0, choices=1, has_minor_facts=False),
    _Brief(rows=1, notes=0, choices=1, has_minor_facts=False, explained_choices=0),
)


def document(result: Analysis) -> Document:
    gpus = result.devices.group_by("name", maintain_order=True).len().rows()
    subtitles = [result.profiler, *(name if n == 1 else f"{n} x {name}" for name, n in gpus)]
    scenarios: list[Advice | Ceiling] = [*result.advice, *result.ceilings]
    stated_ns = {scenario.change: scenario.unprofiled_ns for scenario in scenarios}
    if result.steps:
        subtitles.append(counted(result.steps.count_of_all_kinds, result.scope.noun))
        stated_ns["recorded"] = result.steps.typical_ns
    timelines = cache(result.timelines)
    return Document(
        command="analyze",
        title=result.source,
        subtitles=subtitles,
        blocks=list(_blocks(result)),
        first_limits=_LESS_AND_LESS,
        full_limits=Limits(rows=20),
        figures=[] if result.devices.is_empty() else list(_figures(result)),
        charts=lambda: _charts(result, timelines()),
        page_tables=lambda: idle_owner_tables(result, timelines()),
        timelines=timelines,
        stated_ns=stated_ns,
        # A timeline shows one kind of step, which the mean of all kinds is no yardstick for.
        baseline_ns=0 if _is_over_kinds(result) else _baseline_ns(result),
        lost_steps=result.steps.lost if result.steps else None,
    )


def _blocks(result: Analysis) -> Iterator[Block]:
    yield Paragraph(result.verdict, style="verdict")
    yield from AnalysisTables(result).blocks()
    if result.baseline_ns is not None:
        yield _choices(result)
    ceilings = "; ".join(f"{c.title}, {format_ns(c.unprofiled_ns)}" for c in result.ceilings)
    yield Paragraph(ceilings, "Ceilings", views=View.SCREENS)
    yield from _not_advised(result)
    notes = [note for note in result.notes if note not in result.verdict]
    hint = "" if result.devices.is_empty() else "--full shows more"
    yield Notes(notes, replay_words(result.replay), hint)


def _baseline_ns(result: Analysis) -> int:
    return result.unprofiled_baseline_ns or 0


def _is_over_kinds(result: Analysis) -> bool:
    return result.gain_scope != result.scope


def _is_estimated(result: Analysis) -> bool:
    """Whether advice starts from a time that prints differently from the one under the profiler."""
    return format_ns(result.profiled_baseline_ns) != format_ns(_baseline_ns(result))


def _baseline_words(result: Analysis) -> str:
    before = format_ns(_baseline_ns(result))
    return f"about {before} without the profiler" if _is_estimated(result) else before


def _choices(result: Analysis) -> Choices:
    before_ns, baseline = (
        _baseline_ns(result),
        f"{result.gain_scope.noun} of {_baseline_words(result)}",
    )
    choices = [_advice(advice, before_ns) for advice in result.advice]
    choices += [_ceiling(ceiling, before_ns) for ceiling in result.ceilings]
    lead = []
    if not result.advice:
        lead.append("No change that overlace can simulate gains more than its error.")
        lead += filter(None, [_next_step(result)])
    if choices and _is_over_kinds(result):
        lead.append(f"Gains count from a {baseline}, over all kinds.")
    elif choices and _is_estimated(result):
        lead.append(f"Gains count from a {baseline}.")
    return Choices("Advice", choices, f"{baseline} becomes", " ".join(lead))


def _next_step(result: Analysis) -> str | None:
    """Where kernels take the time, and only their own code can do better."""
    if result.devices.is_empty():
        return None
    if busiest_device(result.devices, result.scope)["bound"] != "compute":
        return None
    if hides_its_kernels(result):
        return "Next, record the graphs' kernels, with nsys profile --cuda-graph-trace=node."
    time = pl.col(result.scope.time_column)
    hot = result.kernels.filter(time > _HOT * time.sum(), ~pl.col("is_communication"))
    for name, label in hot.sort(time, descending=True)["name", "label"].rows():
        if label == kernel_label(name) and not LIBRARY_KERNEL.search(name):
            if result.devices["name"].str.contains("AMD|Radeon|Instinct|gfx").any():
                return f"Next, find what limits {label} with rocprof-compute."
            return (
                f"Next, record {label} with `ncu --set full`: `overlace kernel` reads the report, "
                "and says what limits it."
            )
    by = "operator" if "PyTorch" in result.profiler else "range"
    return f"Next, see which code launches the most kernel time, with --by {by}."


def _advice(advice: Advice, before_ns: int) -> Choice:
    times_ns = advice.unprofiled_ns, advice.unprofiled_low_ns, advice.unprofiled_high_ns
    title = advice.title
    if advice.is_for_span:
        before_ns = advice.baseline_ns
        times_ns = advice.predicted_ns, advice.low_ns, advice.high_ns
        title += f", for the span of {format_ns(before_ns)}"
    if advice.samples_factor != 1:
        times_ns = advice.for_same_samples(times_ns)
        title += ", for equal samples"
    curve = (f"{p.change.partition('=')[2]} {format_ns(p.unprofiled_ns)}" for p in advice.curve)
    details = {
        "": advice.why,
        "Curve": ", ".join(curve),
        "How": advice.how,
        "Where": advice.where,
        "Requires": advice.requires,
    }
    hows = {part: how for part, how in advice._hows.items() if part != advice.change}
    return Choice(
        title=title,
        scene=advice.change,
        before_ns=before_ns,
        times_ns=times_ns,
        outcome=with_interval(*times_ns),
        details=[Paragraph(text, label) for label, text in details.items() if text],
        command=f"--change {shlex.quote(advice.change)}",
        parts={
            part: Paragraph(how.partition(". ")[0].rstrip(".") + ".", _keyword(part))
            for part, how in hows.items()
        },
    )


def _ceiling(ceiling: Ceiling, before_ns: int) -> Choice:
    return Choice(
        title=f"Ceiling: {ceiling.title}",
        scene=ceiling.change,
        before_ns=before_ns,
        times_ns=(ceiling.unprofiled_ns,) * 3,
        outcome=format_ns(ceiling.unprofiled_ns),
        details=[Paragraph("A ceiling is the most that could be gained. It comes with no recipe.")],
        command=f"--change {shlex.quote(ceiling.change)}",
        views=View.PAGE,
    )


def _keyword(change: str) -> str:
    return change.partition("=")[0]


def _not_advised(result: Analysis) -> Iterator[Block]:
    entries = result.not_advised
    by_why: dict[str, dict[str, None]] = {_NO_GAIN: {}}
    named = {_keyword(part) for advice in result.advice for part in advice._hows}
    for entry in entries:
        if _keyword(entry.change) in named:
            continue
        named.add(_keyword(entry.change))  # One reason for each.
        why = _NO_GAIN if entry.reason in ("no_gain", "within_error") else entry.why
        by_why.setdefault(why, {})[_keyword(entry.change)] = None
    brief = [f"{', '.join(keywords)} ({why})" for why, keywords in by_why.items() if keywords]
    keywords = ", ".join(keyword for keywords in by_why.values() for keyword in keywords)
    bare = f"{keywords} (--full says why)"
    yield Paragraph("; ".join(brief), "Not advised", brief=bare, views=View.FIRST)
    whole = "; ".join(f"{entry.change} ({entry.why})" for entry in entries)
    yield Paragraph(whole, "Not advised", views=View.FULL)
    rows = [{"change": entry.change, "why": entry.why} for entry in entries]
    yield Table("Not advised", rows, {"change": "change", "why": "why"}, views=View.PAGE)


def _figures(result: Analysis) -> Iterator[Figure]:
    scope, devices, is_job = result.scope, result.devices, result.ranks.height > 1
    if result.steps:
        label = f"Mean {scope.noun}" if result.steps.is_uneven else scope.noun.capitalize()
        time = Figure(label, format_ns(result.steps.typical_ns), "over all ranks" if is_job else "")
    else:
        whose = "the longest GPU's" if devices.height > 1 else ""
        time = Figure("Span", format_ns(max(devices["span_ns"])), whose)
    yield time
    # The verdict is about this GPU.
    lead_devices = devices.filter(rank=result.lead_rank) if result.ranks.height else devices
    busiest = busiest_device(lead_devices, scope)
    where = f"on rank {result.lead_rank}" if is_job else ""
    bound = pacing_part(busiest, result.idle, result.critical_path, scope)
    bound = PARTS.get(bound, bound)
    if bound == "host" and idles_in_exchanges(result.exposed, result.idle, scope):
        bound = "communication"
    # The key says "host" for all idle time, whatever its cause.
    if bound == "host" and (cause := main_idle_cause(result.idle, scope)) in NOT_THE_HOSTS_FAULT:
        bound = IDLE_CAUSES[cause]
    yield Figure("Bound by", bound, where)
    parts_ns = exposed_parts(busiest, scope)
    yield Figure("GPU idle", format_share(parts_ns["idle"], sum(parts_ns.values())), where)
    if result.advice:
        before_ns = _baseline_ns(result)
        before = "" if format_ns(before_ns) == time.value else f"from {_baseline_words(result)}"
        before = "of the span" if result.advice[0].is_for_span else before
        yield Figure("Best advice", _advice(result.advice[0], before_ns).gain, before)
    if result.replay:
        yield replay_figure(result.replay)


def _charts(result: Analysis, timelines: list[Shown]) -> list[Chart]:
    rates = result.rates.drop_nulls("peak_bytes_per_s")
    operators = rates.with_columns(
        name=pl.Series([shaped(row["name"], row) for row in rates.to_dicts()], dtype=pl.String),
        time_ns="device_ns",
    )
    peaks = dict(rates.drop_nulls("peak_flops_per_s")["precision", "peak_flops_per_s"].rows())
    bytes_per_s = rates["peak_bytes_per_s"][0] if rates.height else None
    runs = [StepRun("", result.steps, one.timeline) for one in timelines[:1] if result.steps]
    return [
        *step_times(runs),
        *charts.breakdown(result.devices, result.scope, result.lead_rank),
        *category_chart(result),
        *charts.memory_curve(result.memory),
        *charts.rank_heat_map(result.ranks, RANK_FIGURES),
        *(c for advice in result.advice for c in charts.gain_curve(advice, _baseline_ns(result))),
        *charts.roofline(operators, bytes_per_s, peaks, "Operators, from their shapes."),
    ]
