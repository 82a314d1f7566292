"""The document of `kernel`."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from overlace.costs.ptx.signatures import instance_of
from overlace.kernel_tuning.remedies import NAMES
from overlace.kernel_tuning.result import KernelReport
from overlace.report.chart import Chart
from overlace.report.document import (
    Block,
    Column,
    Document,
    Facts,
    Figure,
    Gap,
    Limits,
    Notes,
    Paragraph,
    Row,
    Table,
    View,
    as_limited,
)
from overlace.report.documents.kernel_facts import best_shape, cause, facts
from overlace.report.html import charts
from overlace.report.words import shortened, with_interval
from overlace.trace.frameworks.kernel_labels import distinct_labels, readable_label
from overlace.trace.frameworks.names import kernel_label
from overlace.units import SECOND, format_ns, format_ratio, format_share

_LONGEST_LABEL = 60
_MOST_SHAPES = 3  # Of one kernel, that get a row each.
_UNLIKE = 1.5  # A gap of this ratio between launches' times parts them.
_EXPLAINED_ON_A_PAGE = 3
_OCCUPANCY_LIMITS = {
    "warps": "warp slots",
    "blocks": "block slots",
    "shared_memory": "shared memory",
}


def document(result: KernelReport) -> Document:
    subtitles = [result.origin, result.device]
    if result.clock_mhz:
        clocks_mhz = filter(None, (result.clock_mhz, result.memory_clock_mhz))
        subtitles.append(f"{':'.join(f'{mhz:.0f}' for mhz in clocks_mhz)} MHz")
    kernels = _for_display(_typical_launches(result.kernels), result)
    return Document(
        command="kernel",
        title=result.source,
        subtitles=subtitles,
        blocks=list(_blocks(result, kernels)),
        first_limits=[Limits(rows=10)],
        figures=list(_figures(kernels.row(0, named=True))),
        charts=partial(_charts, result, kernels),
    )


def _typical_launches(launches: pl.DataFrame) -> pl.DataFrame:
    """One real launch for each kind, those with the most time in all first. Nothing is averaged."""
    time_ns, shape = pl.col("sum_ns") / pl.col("count"), ("name", "blocks", "threads_per_block")
    is_unlike = (time_ns > _UNLIKE * time_ns.shift()).fill_null(False)
    # A kernel that runs at many sizes would crowd out the rest, so its limiter parts it instead.
    has_many = pl.struct(*shape, "band").n_unique().over("name") > _MOST_SHAPES
    is_pooled = has_many & pl.col("measured_bound").is_not_null()
    own = pl.format("{} {}", pl.col("blocks").fill_null(0), "band")
    kind = ("name", "threads_per_block", "kind")
    return (
        launches.with_columns(one_ns=pl.coalesce("measured_ns", "predicted_ns", 0).cast(pl.Float64))
        .sort("one_ns", maintain_order=True)
        .with_columns(sum_ns=pl.col("one_ns") * pl.col("count"))
        .with_columns(band=is_unlike.cum_sum().over(shape))
        .with_columns(kind=pl.when(is_pooled).then("measured_bound").otherwise(own))
        .with_columns(
            pl.col("count", "sum_ns").sum().over(kind),
            shortest_ns=pl.col("measured_ns").min().over(kind),
            longest_ns=pl.col("measured_ns").max().over(kind),
        )
        .filter((pl.int_range(pl.len()) == pl.len() // 2).over(kind))
        .sort("sum_ns", descending=True, maintain_order=True)
    )


def _for_display(kernels: pl.DataFrame, result: KernelReport) -> pl.DataFrame:
    is_partial = pl.col("is_partial").fill_null(False)
    # Without all counts, there is no ground for an interval or a power.
    is_whole = ~is_partial & pl.col("predicted_ns").is_not_null()
    is_changed = pl.lit(result.what_if is not None)
    time_ns = pl.when(is_changed).then("predicted_ns").otherwise("measured_ns")
    time_ns = time_ns.fill_null(pl.when(is_whole).then("predicted_ns"))
    # Where the file holds a time, the model's stands beside it only if it can be believed.
    is_shown = is_changed | pl.col("measured_ns").is_null() | (pl.col("basis") == "shapes")
    is_shown |= is_whole & (pl.col("basis") == "counts") & pl.col("measured_bound").is_null()
    is_counted = pl.col("measured_dram_bytes").is_null()
    first_finding = pl.col("findings").list.first().struct
    has_runs = pl.col("count").max() > 1
    # Without the registers, a real launch's modelled occupancy is only an upper bound.
    has_fit = (pl.col("registers").fill_null(0) > 0) | pl.col("measured_ns").is_null()
    has_fit |= pl.col("theoretical_occupancy").is_not_null()
    names = kernels["name"].unique(maintain_order=True).to_list()
    return kernels.with_columns(pl.when(has_fit).then(pl.col("occupancy", "waves"))).with_columns(
        pl.when(is_whole).then(pl.col("low_ns", "high_ns", "power_w")),
        label=pl.col("name").replace(_labels(names)),
        function=pl.col("name").replace_strict(
            {
                name: kernel_label(name)
                for name in names
                if readable_label(name) != kernel_label(name)
            },
            default=None,
            return_dtype=pl.String,
        ),
        is_changed=is_changed,
        time_ns=time_ns,
        shown_ns=pl.when(is_shown).then("predicted_ns"),
        flops_per_s=pl.when(is_counted).then("flops").otherwise("measured_flops")
        * SECOND
        / time_ns,
        bytes_per_s=pl.coalesce("measured_dram_bytes", "dram_bytes") * SECOND / time_ns,
        runs=pl.when(has_runs).then("count"),
        time_share=pl.when(pl.col("measured_ns").is_not_null()).then(
            (pl.col("sum_ns") / pl.col("sum_ns").sum()).fill_nan(None)
        ),
        counts=pl.when(is_partial & is_shown).then(pl.lit("partial")),
        bound_by=pl.coalesce("measured_bound", "bound").replace(NAMES),
        fix=first_finding["kind"].str.replace_all("_", " "),
        max_speedup=first_finding["max_speedup"],
        shown_occupancy=pl.coalesce(pl.when(~is_changed).then("achieved_occupancy"), "occupancy"),
        limited_by=pl.when(pl.col("occupancy") < 1).then(
            pl.col("occupancy_limit").replace(_OCCUPANCY_LIMITS)
        ),
        better_block=pl.when(pl.col("best_block_ns").is_not_null()).then("best_block"),
    )


def _labels(names: list[str]) -> dict[str, str]:
    """Those of `analyze`, but the instances of the user's own templates get their arguments."""
    labels = distinct_labels(names, list(map(readable_label, names)))
    is_shared = pl.Series(labels).is_duplicated()
    return {
        name: instance_of(name) if shared and label == kernel_label(name) else label
        for name, label, shared in zip(names, labels, is_shared, strict=True)
    }


def _blocks(result: KernelReport, kernels: pl.DataFrame) -> Iterator[Block]:
    yield Paragraph(_verdict(kernels, result.what_if), style="verdict", views=View.PAGE)
    yield _overview(kernels, is_source=result.origin == "CUDA source")
    is_diagnosed = kernels["measured_bound"].count() > 0
    for place, row in enumerate(kernels.iter_rows(named=True)):
        # A diagnosis is long, so the first screen has one where it has two predictions.
        views = View.FULL | (View.FIRST if place < (1 if is_diagnosed else 2) else View.FULL)
        if place < (_EXPLAINED_ON_A_PAGE if is_diagnosed else 1):
            views |= View.PAGE
        yield Facts(facts(row, result.what_if), _label(row), views=views)
    footnote = "--full explains every kernel." if is_diagnosed and kernels.height > 1 else ""
    yield from (Gap(), Notes(result.notes), Paragraph(footnote, style="dim", views=View.FIRST))
    if result.ncu_command:
        is_named = any("ncu --metrics" in note for note in result.notes)
        is_measured = is_diagnosed or result.origin == "Nsight Compute"
        views = View.ALL if is_named or not is_measured else View.FULL
        yield from (Gap(views=views), Paragraph("To collect the counts:", views=views))
        yield Paragraph(result.ncu_command, style="command", views=views)


def _overview(kernels: pl.DataFrame, *, is_source: bool) -> Table:
    caption = "The median launch of each kind. A gain is the most that the first fix could give."
    if kernels["counts"].count():
        caption += " With partial counts, a prediction is for the counted work alone."
    resources: dict[str, Column | str] = {"registers": "registers", "shared_bytes": "shared bytes"}
    gain = {"max_speedup": Column("gain up to", lambda row: format_ratio(row["max_speedup"]))}
    launch = {"blocks": "blocks", "shown_occupancy": "occupancy"}
    # A screen has room for two of the measured times, the predicted ones and the launch.
    is_crowded = kernels["measured_bound"].count() > 0 and kernels["shown_ns"].count() > 0
    return Table(
        "Kernels",
        kernels,
        {
            "label": "Kernel",
            "runs": "runs",
            "measured_ns": "measured",
            "time_share": "share",
            "shown_ns": "predicted",
            "counts": "counts",
            "bound_by": "bound",
            **({} if is_crowded else {**gain, **launch}),
            **(resources if is_source else {}),
        },
        {
            **gain,
            **launch,
            "function": "function",
            "fix": "first fix",
            "limited_by": "occupancy limit",
            "threads_per_block": "threads",
            "waves": "waves",
            "better_block": Column("better block", _better_block),
            "best_block_ns": "with it",
            "power_w": "power",
        },
        caption,
        length=as_limited,
        row_noun=("kernel", "kernels"),
        views=View.ALL if kernels.height > 1 else View.PAGE,
    )


def _better_block(row: Row) -> str:
    return best_shape(row) + (", if the code allows" if row["block_tie"] else "")


def _label(row: Row) -> str:
    return shortened(row["label"], _LONGEST_LABEL)


def _verdict(kernels: pl.DataFrame, what_if: str | None) -> str:
    top = kernels.row(0, named=True)
    bound = cause(top["measured_bound"] or top["bound"])
    bound = f", and is bound by {bound}." if bound else "."
    if top["measured_ns"]:
        verdict = f"{_label(top)} was measured at {format_ns(top['measured_ns'])}{bound}"
    elif top["measured_bound"]:
        verdict = f"{_label(top)} was not timed{bound}"
    elif top["predicted_ns"] is None:
        verdict = f"No time is predicted for {_label(top)}: the notes say what is missing."
    elif top["is_partial"]:
        verdict = (
            f"Counts are missing for {_label(top)}. Its counted work alone takes "
            f"{format_ns(top['predicted_ns'])}, and the real time can be far longer."
        )
    else:
        times = with_interval(top["predicted_ns"], top["low_ns"], top["high_ns"])
        verdict = f"{_label(top)} is predicted to take {times}{bound}"
    if kernels.height > 1 and top["sum_ns"]:
        share = format_share(top["sum_ns"], float(kernels["sum_ns"].sum()))
        verdict += f" It is {share} of all kernel time."
    if what_if and top["measured_ns"] and top["predicted_ns"]:
        verdict += f" With {what_if}, it is predicted to take {format_ns(top['predicted_ns'])}."
    return verdict


def _figures(top: Row) -> Iterator[Figure]:
    aside = "counted work alone" if top["counts"] else ""
    if top["measured_ns"]:
        yield Figure("Measured", format_ns(top["measured_ns"]))
    if top["shown_ns"] is not None:
        yield Figure("Predicted", format_ns(top["shown_ns"]), aside)
    if top["bound_by"]:
        yield Figure("Bound by", top["bound_by"], "" if top["measured_bound"] else aside)
    if top["max_speedup"]:
        yield Figure(
            "Gain up to", format_ratio(top["max_speedup"]), NAMES.get(top["fix"]) or top["fix"]
        )
    if top["shown_occupancy"] is not None:
        aside = f"limited by {top['limited_by']}" if top["limited_by"] else ""
        yield Figure("Occupancy", f"{top['shown_occupancy']:.0%}", aside)


def _charts(result: KernelReport, kernels: pl.DataFrame) -> list[Chart]:
    top = kernels.row(0, named=True)
    points = kernels.select("flops_per_s", "bytes_per_s", time_ns="sum_ns", name="label")
    peaks = {name: peak for name, peak in result.peak_flops.items() if peak}
    times = "measured" if top["measured_ns"] and not result.what_if else "predicted"
    if top["throughputs"] and top["measured_ns"]:
        shares, time_ns = top["throughputs"], top["measured_ns"]
        caption = f"How long each unit was measured to be busy, of {format_ns(time_ns)}."
    else:
        shares, time_ns = top["shares"] or {}, top["predicted_ns"] or 0
        resource = "counted resource" if top["is_partial"] else "resource"
        caption = f"How long each {resource} alone would take, by the model."
    alone_ns = [(NAMES.get(n, n), round(share * time_ns)) for n, share in shares.items() if share]
    return [
        *charts.roofline(points, result.peak_bytes_per_s, peaks, f"At the {times} times."),
        *charts.bars(f"What limits {_label(top)}", alone_ns, caption),
    ]
