"""The pages of `kernel` and `schedule`."""

import polars as pl

from overlace.report.html import charts
from overlace.report.html.page import Choice, Figure, Page
from overlace.report.html.scenes import scenes_of
from overlace.report.html.tables import table_of
from overlace.report.kernel_report import KernelReport
from overlace.report.schedule_report import Schedule
from overlace.report.terminal import with_range
from overlace.trace.names import kernel_label
from overlace.units import SECOND, counted, format_joules, format_ns, format_share

_KERNEL_COLUMNS = {
    "label": "kernel",
    "bound": "bound by",
    "occupancy_limit": "occupancy limit",
    "count": "launches",
    "predicted_ns": "predicted",
    "low_ns": "low",
    "high_ns": "high",
    "measured_ns": "measured",
    "occupancy": "occupancy",
    "waves": "waves",
    "threads_per_block": "block",
    "best_block": "best block",
    "best_block_ns": "with it",
    "power_w": "power",
}


def kernel_page(result: KernelReport) -> Page:
    time_ns = pl.coalesce("predicted_ns", "measured_ns")
    kernels = result.kernels.with_columns(
        label=pl.col("name").replace(
            {name: kernel_label(name) for name in result.kernels["name"].unique()}
        ),
        occupancy_limit=pl.col("occupancy_limit").str.replace("_", " "),
        weight=(time_ns * pl.col("count").fill_null(1)).fill_null(0),
    ).sort("weight", descending=True, maintain_order=True)
    top = kernels.row(0, named=True)
    points = kernels.select(
        "weight",
        name="label",
        flops_per_s=pl.col("flops") / time_ns * SECOND,
        bytes_per_s=pl.col("dram_bytes") / time_ns * SECOND,
    )
    figures = [Figure("Kernels", f"{kernels.height:,}")]
    verdict = f"No time is predicted for {counted(kernels.height, 'kernel')}: the notes say what is missing."
    shares = []
    if top["predicted_ns"] is not None:
        times = with_range(top["predicted_ns"], top["low_ns"], top["high_ns"])
        verdict = f"{top['label']} takes {times}, and is bound by {top['bound']}."
        if kernels.height > 1:
            share = format_share(top["weight"], kernels["weight"].to_numpy().sum())
            verdict += f" It is {share} of all kernel time."
        if top["best_block"] != top["threads_per_block"] and top["best_block_ns"]:
            better = format_ns(top["best_block_ns"])
            verdict += f" With {top['best_block']:,} threads a block it would take {better}."
        figures += [
            Figure("Longest", format_ns(top["predicted_ns"])),
            Figure("Bound by", top["bound"]),
        ]
        shares = [
            (name, round(share * top["predicted_ns"]))
            for name, share in top["shares"].items()
            if share
        ]
    if top["occupancy"] is not None:
        figures.append(
            Figure(
                "Occupancy",
                format_share(top["occupancy"], 1),
                f"limited by {top['occupancy_limit']}",
            )
        )
    return Page(
        command="kernel",
        title=result.source,
        subtitle=f"{result.origin} · {result.device} · {result.clock_mhz:.0f} MHz",
        verdict=verdict,
        figures=figures,
        charts=[
            *charts.roofline(
                points, result.peak_bytes_per_s, result.peak_flops, "At the predicted times."
            ),
            *charts.bars(
                f"What limits {top['label']}", "How long each resource alone would take.", shares
            ),
        ],
        tables=table_of("Kernels", kernels, _KERNEL_COLUMNS),
        notes=[
            *result.notes,
            *[f"Collect all counts with: {result.ncu_command}"] * bool(result.ncu_command),
        ],
    )


def schedule_page(result: Schedule) -> Page:
    scenes, left_out = scenes_of(result.timelines())
    given_ns, planned_ns = max(result.given_ns, 1), max(result.predicted_ns, 1)
    figures = [
        Figure("Plan", format_ns(planned_ns), format_joules(result.energy_j)),
        Figure("As given", format_ns(given_ns), format_joules(result.given_energy_j)),
        Figure("Serial", format_ns(result.serial_ns), format_joules(result.serial_energy_j)),
        Figure("Lower bound", format_ns(result.lower_bound_ns), result.bound_by),
        Figure("Percentile", f"{result.percentile:g}", "100 is best"),
    ]
    if result.run:
        figures.append(Figure("Measured", format_ns(result.run.measured_ns), result.run.device))
    plan = Choice(
        title=f"The plan, on {counted(len(set(result.streams)), 'stream')}",
        scene="plan",
        outcome=with_range(planned_ns, result.low_ns, result.high_ns),
        gain=f"{given_ns / planned_ns:.2f}x",
        bar=(planned_ns / given_ns, result.low_ns / given_ns, result.high_ns / given_ns),
        details=[
            ("Clocks", f"{result.clock} MHz. overlace never sets them."),
            *(
                (f"Round {k}", f"{', '.join(r.kernels)}. {r.why}")
                for k, r in enumerate(result.rounds[:8], 1)
            ),
        ],
    )
    front = pl.DataFrame(result.front)
    launches = pl.DataFrame({"name": result.order, "stream": result.streams}).with_row_index(
        "place", 1
    )
    marked = {
        "plan": (result.predicted_ns, result.energy_j),
        "as given": (result.given_ns, result.given_energy_j),
        "serial": (result.serial_ns, result.serial_energy_j),
    }
    return Page(
        command="schedule",
        title=result.source,
        subtitle=f"{result.device} · {result.method} for {result.objective}",
        verdict=result.verdict,
        figures=figures,
        choices_title="Plan",
        choices=[plan],
        scenes=scenes,
        charts=charts.energy_front(front, marked),
        tables=[
            *table_of(
                "Launch order", launches, {"name": "launch", "place": "place", "stream": "stream"}
            ),
            *table_of(
                "Front",
                front,
                {
                    "clock": "MHz",
                    "predicted_ns": "time",
                    "energy_j": "energy",
                    "peak_power_w": "peak",
                },
            ),
        ],
        notes=result.notes,
        left_out=left_out,
    )
