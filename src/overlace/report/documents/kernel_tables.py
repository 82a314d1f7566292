"""Kernel time by category and by kernel, as `analyze` shows it."""

import polars as pl

from overlace.analysis.categories import UNFUSED
from overlace.job.results import Analysis
from overlace.report.chart import Chart
from overlace.report.document import Table, View
from overlace.report.html import charts
from overlace.trace.frameworks.kernel_labels import distinct_labels
from overlace.trace.frameworks.kernel_traits import Role, traits_of
from overlace.trace.frameworks.names import kernel_label
from overlace.units import format_share

_NOTABLE = 0.03  # Of the kernels' time.
_LEAST_KNOWN = 0.5  # Of the kernels' time. With less, categories say little.
_MOST_CATEGORIES = 5


def _categories(result: Analysis) -> pl.DataFrame:
    time = pl.col(result.scope.time_column)
    rows = result.categories.filter(time > 0).with_columns(share=time / time.sum())
    computing = rows.filter(pl.col("name") != "communication")
    known = computing.filter(pl.col("name") != "other")
    is_telling = sum(known["share"]) > _LEAST_KNOWN * sum(computing["share"])
    return rows.sort(time, descending=True, maintain_order=True) if is_telling else rows.clear()


def hides_its_kernels(result: Analysis) -> bool:
    """Whether most of the GPU's work is in graphs that were recorded without their nodes."""
    compute_ns = sum(result.devices["compute_ns"])
    return bool(sum(result.kernels["sum_ns"]) < _LEAST_KNOWN * compute_ns)


def categories_line(result: Analysis) -> str:
    """The largest categories. Transposes and unfused attention are named, as they can be avoided."""
    if hides_its_kernels(result):
        return "unknown: the trace has the graphs, and not their kernels"
    rows = _categories(result).filter(pl.col("share") > _NOTABLE).head(_MOST_CATEGORIES)
    parts = {
        name: f"{name} {format_share(share, 1)}" for name, share in rows["name", "share"].rows()
    }
    times = result.kernels["name", result.scope.time_column].fill_null(0).rows()
    transposes_ns = sum(ns for name, ns in times if Role.LAYOUT_TRANSPOSE in traits_of(name).role)
    if "layout" in parts and transposes_ns > _NOTABLE * (all_ns := sum(ns for _, ns in times)):
        parts["layout"] += f" (NCHW/NHWC transposes {format_share(transposes_ns, all_ns)})"
    line, time = ", ".join(parts.values()), result.scope.time_column
    unfused_ns, kernels_ns = result.categories.select(UNFUSED[time], time).sum().row(0)
    if line and unfused_ns > _NOTABLE * kernels_ns:
        line += f"; {format_share(unfused_ns, kernels_ns)} is unfused attention"
    return line


def category_table(result: Analysis, caption: str) -> Table:
    columns = {"name": "Category", result.scope.time_column: "time", "share": "share"}
    return Table(
        "Kernel time by category",
        _categories(result),
        columns,
        {"sum_ns": "in all"},
        caption,
        views=View.DETAILED,
    )


def category_chart(result: Analysis) -> list[Chart]:
    rows = _categories(result)["name", result.scope.time_column].drop_nulls().rows()
    if len(rows) < 2 or hides_its_kernels(result):
        return []
    caption = f"By category, in the {result.scope.noun}."
    return charts.bars("Kernel time", rows, caption, whole_ns=sum(ns for _, ns in rows))


def kernel_rows(result: Analysis) -> pl.DataFrame:
    """A template's instances are one row. `function` is its own name, where the label is another."""
    totals = "count", "step_ns", "sum_ns", "critical_ns"
    time, category = pl.col(result.scope.time_column), pl.col("category")
    functions = pl.Series(map(kernel_label, result.kernels["name"]), dtype=pl.String)
    rows = (
        result.kernels.with_columns(function=functions)
        .group_by("label", "function")
        .agg(
            category.first(),
            *(pl.when(pl.col(name).count() > 0).then(pl.col(name).sum()) for name in totals),
        )
        .with_columns(share=(time / time.sum()).fill_nan(None))
        .sort(time, "label", "function", descending=[True, False, False], nulls_last=True)
    )
    labels = distinct_labels(rows["function"].to_list(), rows["label"].to_list())
    return rows.with_columns(
        label=pl.Series(labels, dtype=pl.String),
        function=pl.when(pl.col("function") != pl.col("label")).then("function"),
        category=pl.when((category != "other").any()).then(category),
    )
