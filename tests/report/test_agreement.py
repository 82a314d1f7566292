"""A page says what the screen says, and its picture fits its figures."""

import pytest

import overlace
from examples.pretend_gpu import PretendGpu
from examples.synthetic_job import write_job
from overlace.units import format_ns
from tests.analysis.test_losses import kernels, lose, training
from tests.shared_data import shared

EXAMPLE = "examples/synthetic_training.json.gz"


def table(page, title):
    found = next(table for table in page.tables if table.title == title)
    return [dict(zip(found.header, (text for text, _ in row), strict=True)) for row in found.rows]


def figures(page):
    return {figure.label: figure for figure in page.figures}


def names_by_lane(scene):
    lanes = {}
    for row in scene["rows"]:
        if not row["isFolded"]:
            lanes.setdefault(row["label"], set()).update(scene["texts"][n] for n in row["name"])
    return lanes


def test_partial_counts_give_no_time_range_or_power_as_if_they_were_whole():
    page = overlace.kernel(shared("traces/ncu/cc75_details_page.csv")).page()

    assert "measured at 21.1 ms" in page.verdict
    assert "Predicted" not in figures(page)
    assert figures(page)["Bound by"].value == "DRAM"
    assert figures(page)["Occupancy"].aside == ""
    assert not {"low", "high", "power", "better block"} & set(table(page, "Kernels")[0])


def test_the_host_is_named_as_the_bound_only_where_the_verdict_blames_it():
    stalled = overlace.analyze(shared("traces/kineto/a100_negative_queue.json.gz")).page()

    assert figures(stalled)["Bound by"].value == "unexplained stalls"
    assert figures(overlace.analyze(EXAMPLE).page())["Bound by"].value == "host"


def test_a_kernel_is_one_row_however_often_it_ran():
    page = overlace.kernel(shared("traces/ncu/b200_raw_page.csv")).page()

    assert [row["runs"] for row in table(page, "Kernels")] == ["32", "32"]


def test_gains_count_from_the_unprofiled_step():
    plain, unprofiled = (
        overlace.predict(EXAMPLE, changes="graph", unprofiled_step=step).page().scenes[0]
        for step in (None, "5ms")
    )

    assert (plain["baseline"], plain["stated"]) == (None, None)
    assert unprofiled["baseline"] == pytest.approx(5e6, rel=0.01)
    assert unprofiled["stated"] == unprofiled["baseline"]


def test_advice_and_predict_round_a_gain_alike():
    (predicted,) = overlace.predict(EXAMPLE, changes="graph").page().choices

    advised = next(c for c in overlace.analyze(EXAMPLE).page().choices if c.scene == "graph")

    assert advised.gain == predicted.gain


def test_programs_that_share_a_gpu_are_not_set_against_one_of_them(capsys):
    result = overlace.predict("examples/one_stream.toml", EXAMPLE, share_gpu=True)
    result.show()
    page = result.page()

    assert [scene["length"] for scene in page.scenes] == [result.predicted_ns]
    assert "synthetic_training.json.gz is slowed most" in page.verdict
    assert "no change" not in page.verdict + capsys.readouterr().out


def test_deep_python_stacks_crowd_out_neither_operators_nor_the_frames_that_matter(saved):
    gpu = PretendGpu()

    def wrapped(depth):
        with gpu.range(f"app.py({depth}): wrapper", "python_function"):
            gpu.think(1)
            if depth:
                wrapped(depth - 1)
                return
            for name in ("encode", "decode"):
                with gpu.range(f"app.py(9): {name}", "python_function"):
                    with gpu.range("aten::mm", "cpu_op"):
                        gpu.launch(name, 1)
                    gpu.think(100)

    gpu.launch("first", 1)
    wrapped(7)
    lanes = names_by_lane(overlace.analyze(saved(gpu), advice=False).page().scenes[0])

    assert lanes["Host"] == {"aten::mm"}
    assert lanes["Python"] == {"app.py(0): wrapper", "app.py(9): encode", "app.py(9): decode"}


def test_the_critical_path_ends_with_the_devices_work(saved):
    gpu = PretendGpu()
    gpu.launch("only", 1000)
    gpu.think(5000)
    gpu.synchronize()

    (scene,) = overlace.analyze(saved(gpu), advice=False).page().scenes

    path = next(row for row in scene["rows"] if row["label"] == "Critical path")
    assert path["start"][-1] + path["time"][-1] == scene["length"]


def test_tables_add_up_the_gpus_as_the_json_does_and_say_so(saved, capsys):
    gpu = PretendGpu()
    for name in ("add<float>(float*)", "add<int>(int*)"):
        for device in (0, 1):
            gpu.launch(name, 100, device=device)
        gpu.think(1000)
    result = overlace.analyze(saved(gpu), advice=False)
    result.show(full=True)
    page, idle = result.page(), format_ns(result.devices["idle_ns"].sum())

    assert [row["time"] for row in table(page, "Kernels")] == ["400 µs"]
    assert table(page, "Why the GPU is idle")[0]["time"] == idle
    lines = capsys.readouterr().out.splitlines()
    assert next(line for line in lines if line.startswith("the host launches")).endswith(idle)
    assert any(line.startswith("Kernel, on 2 GPUs") for line in lines)


def test_a_jobs_figures_are_those_of_the_verdicts_rank(tmp_path):
    result = overlace.analyze(write_job(tmp_path / "job", 9, slowness={8: 2}), advice=False)
    page = result.page()

    assert figures(page)["GPU idle"].aside == "on rank 8"
    assert next(c for c in page.charts if c.title == "GPU time").strips[-1].label == "rank 8, GPU 0"


def test_a_small_replay_error_does_not_hide_unexplained_stalls(capsys):
    result = overlace.predict(shared("traces/kineto/two_ranks/sampled_rank-0.json.gz"))
    result.show()

    aside = figures(result.page())["Replay error"].aside
    assert aside.endswith("% unexplained")
    assert aside in capsys.readouterr().out


def test_ceilings_alone_do_not_pass_for_advice(saved):
    gpu = PretendGpu()
    gpu.launch("only", 1000)

    page = overlace.analyze(saved(gpu)).page()

    assert page.choices
    assert page.choices_lead.startswith("No change")


@pytest.mark.parametrize(
    "make",
    [
        lambda: overlace.predict(EXAMPLE, changes="graph"),
        lambda: overlace.compare(EXAMPLE, "examples/synthetic_regression.json.gz"),
    ],
)
def test_a_page_shows_the_span_that_the_screen_shows(make, capsys):
    result = make()
    result.show()

    on_screen = next(line for line in capsys.readouterr().out.splitlines() if line[:4] == "Span")
    totals = next(table for table in result.page().tables if table.title == "Before and after")

    assert " ".join(cell.text for cell in totals.rows[-1]).split() == on_screen.split()


def test_a_run_that_cannot_be_compared_says_so_once(capsys):
    result = overlace.compare(shared("traces/kineto/cpu_only.json.gz"), EXAMPLE)
    result.show()

    assert capsys.readouterr().out.count("no device work") == 1
    assert result.page().notes == []


def test_a_devices_large_figures_have_units(capsys):
    overlace.devices("a100").show()

    printed = capsys.readouterr().out
    assert "312 TFLOP/s" in printed
    assert "e+" not in printed


def test_one_kind_of_step_is_not_set_against_the_mean_of_all_kinds(saved, capsys):
    gpu = PretendGpu()
    for step in range(24):
        name, time_us = ("decode", 500) if step % 4 else ("prefill", 8000)
        with gpu.range(f"ProfilerStep#{step}"):
            for layer in range(4):
                gpu.launch(f"{name}_{layer}", time_us)
            gpu.synchronize()
    result = overlace.analyze(saved(gpu))

    result.show()

    recorded, *predicted = result.page().scenes
    assert predicted
    assert all(one["length"] < (recorded["baseline"] or recorded["length"]) for one in predicted)
    mean = f"mean step of {format_ns(result.unprofiled_baseline_ns)}"
    assert mean in " ".join(capsys.readouterr().out.split())


def test_a_step_that_lacks_kernels_is_not_called_warm_up(saved):
    gpu = training()
    path = saved(lose(gpu, kernels(gpu, 3)))

    for result in (overlace.analyze(path, advice=False), overlace.compare(path, path)):
        remarks = {one["name"]: one["remark"] for one in result.page().scenes[0]["others"]}
        assert remarks["step@3"] == "left out of the median: lacks kernels"


def test_a_chosen_step_does_not_get_anothers_number():
    page = overlace.analyze(EXAMPLE, range="step@7", advice=False).page()

    assert page.scenes[0]["name"] == "the step"


def test_a_traces_kernels_have_the_labels_of_analyze_and_no_guessed_occupancy(saved):
    gpu, shape = PretendGpu(), {"grid": [4096, 1, 1], "block": [128, 1, 1]}
    gpu.launch("ampere_sgemm_128x64_tn", 900, **shape)
    gpu.launch("stencil", 100, **shape, **{"registers per thread": 128})

    page = overlace.kernel(saved(gpu)).page()

    rows = [(r["Kernel"], r["function"], r["occupancy"]) for r in table(page, "Kernels")]
    assert rows == [("matmul fp32 128x64 TN", "ampere_sgemm_128x64_tn", ""), ("stencil", "", "25%")]
    assert "Occupancy" not in figures(page)
    assert any("occupancy is unknown" in note for note in page.notes)


def test_a_prediction_is_not_repeated_for_a_profiler_that_costs_next_to_nothing(saved):
    gpu = PretendGpu()
    for step in range(6):
        with gpu.range(f"ProfilerStep#{step}"):
            for _ in range(30):
                with gpu.range("aten::view", "cpu_op"):
                    gpu.think(3)
                gpu.think(3)
            gpu.launch("stencil", 9000)
            gpu.synchronize()

    result = overlace.predict(saved(gpu), changes="speed=.*:1.1")

    assert format_ns(result.unprofiled_baseline_ns) != format_ns(result.baseline_step_ns)
    assert "Without the profiler" not in result.page().verdict
