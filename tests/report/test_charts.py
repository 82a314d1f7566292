"""The page's charts and figures: what they say, and how they read in a browser."""

import json
import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

import overlace
from examples.synthetic_job import write_job
from overlace.report.chart import Point, linear_axis, log_axis, thinned
from overlace.report.html import charts
from overlace.report.html.step_chart import StepRun, step_times
from overlace.units import format_flops, format_ns, format_ratio
from tests.shared_data import shared

MARKUP = '"><img src=x onerror=alert(1)>{{7*7}}\x1b[31m'
# Labels that overlap each other, or leave the window.
CLASHES = """() => [...document.querySelectorAll("figure")].flatMap(figure => {
    const labels = [...figure.querySelectorAll(".tick span, .keys span, .caption > *")];
    const boxes = labels.map(label => label.getBoundingClientRect());
    const meet = (a, b) => a !== b && a.left < b.right && b.left < a.right
        && a.top < b.bottom && b.top < a.bottom;
    const clashes = a => a.left < 0 || a.right > innerWidth || boxes.some(b => meet(a, b));
    return labels.filter((_, k) => clashes(boxes[k])).map(label => label.textContent);
})"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = write_job(tmp_path_factory.mktemp("charts") / "job", 3, slowness={1: 2})
    for path in folder.glob("*.json"):
        path.write_text(path.read_text().replace("gemm_0", json.dumps(MARKUP)[1:-1]))
    return folder


@pytest.fixture(scope="module")
def results(job):
    return {
        "job": overlace.analyze(job, advice=False),
        "streams": overlace.analyze("examples/one_stream.toml"),
        "ranks": overlace.predict(job / "rank0.json", changes="ranks=16"),
        "compare": overlace.compare(job / "rank0.json", job / "rank1.json"),
        "energy": overlace.schedule("examples/four_kernels.toml", objective="energy", budget=50),
    }


@pytest.fixture(scope="module")
def bert():
    path = shared("traces/kineto/h100_bert_small.json.gz")
    return overlace.analyze(path, advice=False)


def chart(page, title):
    return next(chart for chart in page.charts if chart.title == title)


def labels(axis):
    return [label for _, label in axis.ticks]


def test_ticks_are_round_and_have_their_units():
    assert labels(linear_axis("", 0, 1.7e6, format_ns)) == ["0", "500 µs", "1 ms", "1.5 ms"]
    assert labels(linear_axis("", -0.4, 2.4, "{:.0f}".format, least_step=1)) == ["0", "1", "2"]
    assert labels(log_axis("", 3e10, 4e13, format_flops)) == [
        "100 GFLOP/s",
        "1 TFLOP/s",
        "10 TFLOP/s",
    ]
    assert labels(linear_axis("", 0, 0, format_ns, least_step=1)) == ["0", "1 ns"]


def test_points_that_coincide_get_axes_of_their_own_size():
    (front,) = charts.energy_front([], {"plan": (5000, 0.02), "serial": (5000, 0.02)})

    assert (front.y.low, front.y.high) == pytest.approx((0.02, 0.02), rel=0.05)
    assert "20 mJ" in labels(front.y)


def test_thinning_keeps_a_lone_peak_and_a_lone_dip():
    points = [Point(k, {12_345: 9, 7: 1}.get(k, 5)) for k in range(20_000)]

    kept = thinned(points, linear_axis("", 0, 20_000, str))

    assert len(kept) < 500
    assert {points[7], points[12_345], points[-1]} <= set(kept)


def test_one_slow_rank_in_a_thousand_shows_in_the_heat_map():
    ranks = pl.DataFrame(
        {"rank": np.arange(1000), "ns": np.where(np.arange(1000) == 777, 900, 500)}
    )

    (heat,) = charts.rank_heat_map(ranks, {"ns": "kernels"})

    assert [box.text for box in heat.strips[0].boxes if box.strength] == [
        "rank 777, kernels: 900 ns"
    ]


def test_the_steps_on_the_line_are_those_of_the_median(results):
    result = results["job"]
    first, second = result.steps.indices[:2]
    (shown,) = result.timelines()
    table = shown.timeline.program.steps
    cut = replace(table, is_steady=np.arange(len(table)) > second)
    timeline = replace(shown.timeline, program=replace(shown.timeline.program, steps=cut))

    def marked(run):
        series = step_times([run])[0].series[1:]
        return {one.name: [point.x for point in one.points] for one in series}

    assert marked(StepRun("", result.steps, shown.timeline)) == {
        "": result.steps.indices[1:],
        "first step": [first],
    }
    assert marked(StepRun("", replace(result.steps, lost=[second]), timeline)) == {
        "": result.steps.indices[2:],
        "warm-up": [first],
        "lacks kernels": [second],
    }


def test_the_page_names_the_lines_and_operators_that_keep_the_gpu_idle(bert):
    by_line, by_operator = bert.page().tables[:2]
    asked = overlace.analyze(
        shared("traces/kineto/h100_bert_small.json.gz"), advice=False, by="source"
    )

    assert (by_line.title, by_operator.title) == ("Idle time by line", "Idle time by operator")
    idle_ns = dict(
        asked.attribution.filter(pl.col("step_idle_ns") > 0)["name", "step_idle_ns"].rows()
    )
    assert {name.text: idle.number for name, idle, _ in by_line.rows} == idle_ns
    total_ns = sum(idle.number for _, idle, _ in by_operator.rows)
    assert total_ns == pytest.approx(sum(idle_ns.values()), rel=0.001)


@pytest.mark.parametrize(
    ("before", "after", "change", "opening"),
    [
        (
            "truth/changes/a100_blocking",
            "truth/changes/a100_non_blocking",
            "pin=d2h + async=all",
            "The span is 28% shorter",
        ),
        (
            "traces/kineto/rtx5080_graph_before",
            "traces/kineto/rtx5080_graph_after",
            "graph",
            "The step is 2.69x as fast",
        ),
    ],
)
def test_a_comparisons_gains_count_from_one_time(before, after, change, opening, capsys):
    result = overlace.compare(
        shared(f"{before}.json.gz"), shared(f"{after}.json.gz"), changes=change
    )
    data, page = result.to_dict(), result.page()
    key = "step_ns" if data["measure"] == "step" else "ns"

    assert page.verdict.startswith(opening)
    assert data["outcome"] == "faster"
    result.show()
    assert not re.search(r"(?m)^(down|up)load .* gone", capsys.readouterr().out)  # Both runs copy.
    for choice, side in zip(page.choices, ("after", "predicted"), strict=True):
        assert choice.outcome.startswith(format_ns(data[f"{side}_{key}"]))
        assert choice.gain == format_ratio(data[f"before_{key}"] / data[f"{side}_{key}"])


def test_an_energy_plan_leads_with_its_energy(opened, results):
    page = opened(results["energy"])

    expect(page.locator(".figures div").first).to_contain_text("Plan: energy")
    expect(page.locator(".figures dd").first).to_contain_text("J")
    assert page.locator(".gain").count() == 0


@pytest.mark.parametrize(
    ("name", "titles"),
    [
        ("job", ["Step times", "GPU time", "Kernel time", "Ranks"]),
        ("streams", ["GPU time", "Gain against streams"]),
        ("ranks", ["Scaling"]),
        ("compare", ["Step times", "Where the difference lies", "Kernels that differ most"]),
        ("energy", ["Time against energy"]),
    ],
)
def test_each_chart_is_legible_on_a_phone(opened, results, name, titles):
    page = opened(results[name], width=360)

    assert page.locator("figure:has([data-tip]) h2").all_inner_texts() == titles
    assert page.evaluate(CLASHES) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_shapes_and_line_numbers_stay_whole_on_a_phone(opened, bert):
    page = opened(bert, width=400)

    broken = page.evaluate(r"""() => [...document.querySelectorAll("td.text")]
        .flatMap(cell => [...cell.childNodes])
        .flatMap(text => [...text.textContent.matchAll(/\b\d+(x\d+)+\b|\(\d+\)/g)].map(number => {
            const range = new Range();
            range.setStart(text, number.index);
            range.setEnd(text, number.index + number[0].length);
            return range.getClientRects().length > 1;
        }))""")

    assert set(broken) == {False}
    assert page.evaluate(CLASHES) == []
    peak = chart(bert.page(), "GPU memory").series[1].points[0]
    assert peak.y == bert.memory.peak_bytes


def test_the_keyboard_reads_every_mark_from_one_tab_stop(opened, results):
    page = opened(results["job"])
    tip = page.locator("#tip")

    page.locator(".chart").first.focus()
    expect(tip).to_contain_text("step@1: ")
    page.keyboard.press("End")
    expect(tip).to_contain_text("(first step)")
    page.keyboard.press("Tab")
    expect(tip).to_contain_text("rank 0, GPU 0, kernels: ")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowRight")
    expect(tip).to_contain_text("rank 1, GPU 0, exposed communication: ")
    page.keyboard.press("Escape")
    expect(tip).to_be_empty()


def test_names_stay_text_in_a_chart(opened, results):
    page = opened(results["compare"])

    page.locator("[data-tip*=onerror]").hover()

    expect(page.locator("#tip")).to_contain_text(MARKUP.replace("\x1b", "\\x1b")[:40])
    assert page.locator("img").count() == 0


def test_a_roofline_of_several_measured_kernels_reads_in_the_dark(opened):
    result = overlace.kernel(shared("truth/ncu_reports/t4_image_filters.csv"))
    roofline = chart(result.page(), "Roofline")
    points = [point for one in roofline.series if one.shape for point in one.points]
    roof = max(one.points[-1].y for one in roofline.series if one.line)
    page = opened(result, width=400)

    page.get_by_role("button", name="Switch theme").click()
    page.locator(".plot .diamond").hover()

    assert len(points) == len(result.page().tables[0].rows) == 5
    assert all(p.y < min(roof, p.x * result.peak_bytes_per_s) for p in points)
    expect(page.locator("#tip")).to_have_text(points[2].text)
    expect(page.locator("#tip")).to_have_css("color", "rgb(231, 234, 238)")
    expect(page.locator("#tip")).to_have_css("background-color", "rgb(20, 23, 28)")
    assert page.evaluate(CLASHES) == []
