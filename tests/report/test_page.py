"""The report's timeline and controls, in the real browsers of conftest.py."""

import gzip
import json
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect

import overlace
from examples.pretend_gpu import PretendGpu
from examples.synthetic_job import write_job
from overlace import OverlaceError
from overlace.report.html import scenes
from overlace.units import format_ns
from tests.shared_data import shared

EXAMPLE = "examples/synthetic_training.json.gz"
HOSTILE = "</script><img src=x onerror=alert(1)><!--[bold]\x1b[31m%{x}<b>"


@pytest.fixture(scope="module")
def analysis():
    return overlace.analyze(EXAMPLE)


def search(page, query):
    page.locator("#search").fill(query)
    return page.locator("#matches").inner_text()


def point_at(page, lane, name):
    """Put the mouse on the last event of this name in the step. Return its x, and where it is."""
    x, left, y = page.evaluate(
        """([label, wanted]) => {
        timeline.canvas.scrollIntoView();
        const { row, scene, top } = timeline.lanes.find(lane => lane.label === label);
        const index = row.name.findLastIndex((name, index) =>
            scene.texts[name] === wanted && row.start[index] + row.time[index] <= scene.length);
        const box = timeline.canvas.getBoundingClientRect();
        return [timeline.x(row.start[index] + row.time[index] / 2), box.x, box.y + top + 8];
    }""",
        [lane, name],
    )
    page.mouse.move(left + x, y)
    return x, left + x, y


def in_view_ns(page):
    return page.evaluate("timeline.to - timeline.from")


def picture(page):
    return page.locator("#timeline").evaluate("canvas => canvas.toDataURL()")


def test_choosing_advice_puts_its_timeline_under_the_recorded_one(opened, analysis):
    page = opened(analysis)
    expect(page.locator("#verdict")).to_have_text(analysis.verdict)
    first = picture(page)

    page.get_by_text("Launch each step as a CUDA graph", exact=True).click()

    graph = next(advice for advice in analysis.advice if advice.change == "graph")
    lengths_ns = page.evaluate("timeline.scenes.map(scene => scene.length)")
    assert lengths_ns == pytest.approx(
        [analysis.steps.median_ns, graph.predicted_step_ns], rel=0.02
    )
    assert picture(page) != first
    expect(page.locator(".explanation:visible code")).to_have_text("--change graph")


def test_the_mouse_zooms_pans_and_names_the_launching_call(opened, analysis):
    page = opened(analysis)
    x, page_x, y = point_at(page, "Stream 7", "adam_kernel")
    expect(page.locator("#details")).to_contain_text("adam_kernel")
    expect(page.locator("#details")).to_contain_text("Launched by cudaLaunchKernel")
    expect(page.locator("#details")).to_contain_text("On the critical path")
    whole, under = page.locator("#visible").inner_text(), page.evaluate(f"timeline.timeAt({x})")

    page.keyboard.down("Control")
    page.mouse.wheel(0, -200)
    page.keyboard.up("Control")

    expect(page.locator("#visible")).not_to_have_text(whole)
    assert page.evaluate(f"timeline.timeAt({x})") == pytest.approx(under, rel=0.002)
    page.mouse.down()
    page.mouse.move(page_x + 50, y)
    page.mouse.up()
    assert page.evaluate(f"timeline.timeAt({x + 50})") == pytest.approx(under, rel=0.002)

    # The plain wheel scrolls the page, also over a zoomed timeline.
    zoomed_ns, scrolled = in_view_ns(page), page.evaluate("scrollY")
    page.mouse.wheel(0, -100)
    page.wait_for_function("before => scrollY < before", arg=scrolled)
    assert in_view_ns(page) == zoomed_ns


def test_a_finger_scrolls_the_page_and_two_zoom_the_timeline(opened, analysis, chromium_only):
    page = opened(analysis, width=400)
    _, _, y = point_at(page, "Stream 7", "adam_kernel")
    whole_ns, scrolled = in_view_ns(page), page.evaluate("scrollY")
    screen = page.context.new_cdp_session(page)

    def touch(*moments):
        for kind, fingers in zip(("Start", "Move", "Move", "End"), (*moments, []), strict=True):
            points = [{"id": k, "x": x, "y": y + down} for k, (x, down) in enumerate(fingers)]
            screen.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})

    touch(*([(220 - apart, 0), (220 + apart, 0)] for apart in (40, 80, 120)))
    zoomed_ns = in_view_ns(page)
    assert zoomed_ns == pytest.approx(whole_ns / 3, rel=0.05)
    touch(*([(220, down)] for down in (0, 40, 80)))
    page.wait_for_function("before => scrollY < before", arg=scrolled)
    assert in_view_ns(page) == pytest.approx(zoomed_ns)


def test_a_gap_names_the_line_operator_and_range_that_hold_most_of_it(opened, saved):
    gpu = PretendGpu()
    gpu.launch("first", 1)
    with gpu.range("prepare"), gpu.range("app.py(7): collate", "python_function"):
        for operator, time_us in (("aten::sort", 2500), ("aten::stack", 7500)):
            with gpu.range(operator, "cpu_op"):
                gpu.think(time_us)
    gpu.launch("second", 1)
    page = opened(overlace.analyze(saved(gpu), advice=False))

    point_at(page, "Idle", "the host launches late")

    assert page.locator("#details div").all_inner_texts()[2:] == [
        "Line: app.py(7): collate",
        "Operator: aten::stack (75% of the gap)",
        "Range: prepare",
    ]


def test_back_leaves_the_timeline_as_the_controls_say(opened, analysis, browser):
    page = opened(analysis)
    page.get_by_role("radio").nth(2).check()
    page.get_by_label("Host lanes").uncheck()
    page.locator("#step").select_option(index=0)
    search(page, "gelu_k")

    if browser.browser_type.name == "chromium":
        page.goto("about:blank")
        page.go_back()
    else:  # Playwright hangs on Back in Firefox, where a reload also restores the controls.
        page.reload()

    expect(page.locator("#matches")).to_contain_text("Matches: 24 ")
    expect(page.get_by_role("radio").nth(2)).to_be_checked()
    expect(page.locator(".explanation").nth(2)).to_be_visible()
    expect(page.locator("#headings")).to_contain_text(analysis.advice[2].title)
    chosen = page.locator("#step :checked").text_content().removesuffix(" · typical")
    expect(page.locator("#headings p").first).to_contain_text(chosen)
    assert not page.evaluate("timeline.lanes.some(lane => lane.row.thread)")


def test_arrow_keys_keep_their_time_across_sparse_lanes(opened, analysis):
    page = opened(analysis)
    search(page, "gelu_k")
    for _ in range(9):
        page.keyboard.press("Enter")
    before = page.locator("#details").inner_text()

    page.locator("#timeline").focus()
    for key in ["ArrowUp"] * 4 + ["ArrowDown"] * 7 + ["ArrowUp"] * 3:
        page.keyboard.press(key)

    assert page.locator("#details").inner_text() == before
    assert page.evaluate("timeline.from <= timeline.place && timeline.place <= timeline.to")


def test_steps_left_out_of_the_median_are_marked_and_can_be_shown(opened, analysis):
    page = opened(analysis)
    options = page.locator("#step option").all_text_contents()
    assert len(options) == analysis.steps.count + 1
    assert [o.split()[0] for o in options if "left out of the median: warm-up" in o] == [
        f"step@{k}" for k in range(analysis.steps.warmup_count)
    ]

    page.locator("#step").select_option(index=0)

    expect(page.locator("#headings p").first).to_contain_text(
        f"step@0 · {format_ns(analysis.steps.times_ns[0])} · left out of the median"
    )
    assert page.evaluate("timeline.lanes[0].row.kind[0]") == "left_out"


def test_a_search_counts_and_reaches_what_the_file_has_in_each_step(opened):
    path = shared("traces/kineto/a100_nccl_training.json.gz")
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    names = [event.get("name", "") for event in events]
    page = opened(overlace.analyze(path, advice=False))

    for query, count in (
        ('"aten::empty"', names.count("aten::empty")),
        ("aten::empty", sum("aten::empty" in name for name in names)),
    ):
        assert search(page, query).startswith(f"Matches: {count // 3} ")
    page.get_by_label("Host lanes").uncheck()
    page.locator("#search").press("Shift+Enter")

    expect(page.locator("#matches")).to_contain_text("At 585 of 585")
    expect(page.locator("#details")).to_contain_text("aten::empty")


def test_the_names_in_the_tables_can_be_found(opened):
    page = opened(overlace.analyze(shared("traces/kineto/b200_eager.json.gz"), advice=False))
    titles = "Idle time by line|Idle time by operator|Kernel|Ranges|Operators' rates|Collectives"

    names, unknown = page.evaluate(
        """titles => {
        const tables = [...document.querySelectorAll(".scrolls")].filter(t => t.ariaLabel.match(titles));
        const names = tables.flatMap(t => [...t.querySelectorAll("td:first-child")].map(c => c.textContent));
        return [names, names.filter(name => !knownPart(timeline.scenes, name.toLowerCase()))];
    }""",
        titles,
    )

    assert len(names) > 50
    assert set(unknown) <= {"(none)"}
    assert search(page, names[0]).startswith("Matches: ")
    assert search(page, "addmm 640 888x2880").startswith("Matches for “addmm”: 108 ")
    assert search(page, "all_reduce on the device").startswith("Matches: 73 ")
    assert search(page, "zebra crossing") == "No match"


def test_a_search_leads_to_another_step_and_to_streams_without_a_lane(opened, saved):
    gpu = PretendGpu()
    for step in range(4):
        with gpu.range(f"ProfilerStep#{step}"):
            for stream in range(18):
                gpu.launch("common", 50, stream=stream)
            if step == 0:
                gpu.launch("once", 1, stream=99)
            gpu.synchronize()
    page = opened(overlace.analyze(saved(gpu), advice=False))

    assert search(page, "common").startswith("Matches: 18 ")
    assert search(page, "once").endswith("Enter goes to one in step@0.")
    page.keyboard.press("Enter")

    expect(page.locator("#details")).to_contain_text("once")


def test_it_works_from_the_keyboard(opened, analysis):
    page = opened(analysis)
    whole = page.locator("#visible").inner_text()

    page.keyboard.press("/")
    page.keyboard.type("GELU_k")
    expect(page.locator("#matches")).to_contain_text("Matches: 24 ")
    page.keyboard.press("Enter")
    expect(page.locator("#details")).to_contain_text("gelu")
    assert page.locator("#visible").inner_text() != whole

    page.locator("#timeline").press("0")
    expect(page.locator("#visible")).to_have_text(whole)
    page.keyboard.press("ArrowRight")
    expect(page.locator("#details")).to_be_visible()
    page.get_by_role("radio").first.press("ArrowDown")
    assert page.evaluate("timeline.scenes[1].key") == analysis.advice[1].change


def test_a_search_keeps_to_the_step_and_counts_each_moment_once(opened, analysis):
    page = opened(analysis)
    box, details = page.get_by_role("searchbox"), page.locator("#details")

    box.fill("a")  # Ranges, their operators, calls and kernels all match.
    covered_ns = page.evaluate("coveredBy(matchesIn(timeline.scenes[0], timeline.lanes))")
    assert covered_ns == pytest.approx(analysis.steps.median_ns, rel=0.02)
    box.fill("adam_kernel")
    box.press("Enter")
    expect(details).to_contain_text("310 µs, from 6.1")
    box.fill("adam_k")
    box.press("Shift+Enter")
    expect(details).to_contain_text("310 µs, from 2.0")

    before = page.evaluate("timeline.from")
    page.locator("#timeline").press("Shift+D")
    assert page.evaluate("timeline.from") > before
    page.get_by_label("Host lanes").uncheck()
    labels = page.evaluate("timeline.lanes.map(lane => lane.row.label)")
    assert labels == ["Steps", *["Stream 7", "Idle", "Critical path"] * 2]
    times = page.evaluate("[1.6e6, 999_800, 12].map(ns => formatTime(ns))")
    assert times == list(map(format_ns, (1.6e6, 999_800, 12)))


def test_tables_sort_by_value_and_not_by_text(opened, analysis):
    table = opened(analysis).get_by_role("region", name="Kernels")

    for _ in range(2):
        table.get_by_role("button", name="time").press("Enter")

    shown = table.locator("tbody td:first-child").all_inner_texts()
    assert shown == analysis.kernels.sort("step_ns")["label"].to_list()


def test_a_narrow_window_shows_the_predicted_heading_and_its_gain(opened, analysis):
    page = opened(analysis, width=360)

    heading = page.locator("#headings p").last
    expect(heading).to_contain_text(analysis.advice[0].title)
    expect(heading).to_contain_text("ms shorter")
    assert heading.evaluate("""p => p.scrollWidth <= p.clientWidth && p.offsetHeight > 40
        && p.offsetTop + p.offsetHeight <= timeline.blocks[1].top""")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_it_follows_a_dark_theme(opened, analysis, chromium_only):
    page = opened(analysis)
    background, light = "getComputedStyle(document.body).backgroundColor", picture(page)

    page.emulate_media(color_scheme="dark")
    page.wait_for_function("() => timeline.theme.page === 'rgb(20, 23, 28)'")
    assert picture(page) != light
    page.get_by_role("button", name="Switch theme").click()
    assert page.evaluate(background) == "rgb(255, 255, 255)"
    assert picture(page) == light
    page.emulate_media(color_scheme="light")


@pytest.fixture
def hostile_trace(tmp_path):
    folder = write_job(tmp_path / "job", 1)
    text = (folder / "rank0.json").read_text()
    for name in ("gemm_0", "cudaDeviceSynchronize", "NVIDIA A100-SXM4-40GB"):
        text = text.replace(name, json.dumps(HOSTILE + name)[1:-1])
    (path := tmp_path / "<b onclick=x>.json").write_text(text)
    return path


def test_names_stay_text_on_the_page(opened, hostile_trace, tmp_path):
    for result in (
        overlace.analyze(hostile_trace),
        overlace.compare(tmp_path / "job", hostile_trace),
    ):
        page = opened(result)
        page.get_by_role("searchbox").fill("onerror")
        page.get_by_role("searchbox").press("Enter")

        expect(page.locator("#details")).to_contain_text("</script><img src=x")
        expect(page.get_by_role("region", name="Kernels")).to_contain_text("</script><img src=x")
        assert page.locator("img, [onclick]").count() == 0


def test_names_stay_text_in_a_terminal_and_a_notebook(hostile_trace, capsys):
    result = overlace.analyze(hostile_trace)

    result.show(full=True)

    printed = capsys.readouterr().out
    assert "[bold]\\x1b[31m" in printed
    assert "\x1b" not in printed
    assert "<img" not in result._repr_html_()
    assert "&lt;img" in result._repr_html_()


@pytest.mark.parametrize(
    ("make", "scene_count"),
    [
        (lambda tmp: overlace.analyze(write_job(tmp / "job", 3, slowness={1: 2})), 2),
        (lambda tmp: overlace.analyze("examples/one_stream.toml"), 2),
        (lambda tmp: overlace.analyze(shared("traces/kineto/cpu_only.json.gz")), 0),
        (lambda tmp: overlace.predict(EXAMPLE, changes="remove=.*"), 2),
        (lambda tmp: overlace.predict(EXAMPLE, EXAMPLE, share_gpu=True), 1),
        (lambda tmp: overlace.schedule("examples/four_kernels.toml"), 2),
    ],
)
def test_each_kind_of_page_draws(opened, tmp_path, make, scene_count):
    assert opened(make(tmp_path)).locator("#headings p").count() == scene_count


def test_a_page_says_what_it_left_out_and_a_search_still_counts_it(opened, monkeypatch):
    monkeypatch.setattr(scenes, "_MOST_EVENTS", 100)

    page = opened(overlace.analyze(EXAMPLE, advice=False))

    assert page.evaluate("DATA.scenes[0].rows.flatMap(row => row.start).length") == 100
    expect(page.locator("main")).to_contain_text("shortest events, which a search still counts")
    expect(page.locator("main")).to_contain_text("list of steps has 1 of 12")
    assert search(page, "gelu_k").startswith("Matches: 24 (")
    expect(page.locator("#matches")).to_contain_text("too short to be on this page")


def test_the_command_writes_the_page_but_never_over_its_input(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "overlace", "analyze", "--demo", "--html", tmp_path / "a.html"],
        check=True,
    )
    assert "synthetic: no GPU ran it" in (tmp_path / "a.html").read_text()

    trace = shutil.copy(EXAMPLE, tmp_path)
    with pytest.raises(OverlaceError, match="would be overwritten"):
        overlace.analyze(trace, html=trace)
