from contextlib import nullcontext

import pytest
from pytest import approx

import overlace
from examples.pretend_gpu import PretendGpu
from overlace.units import US

STEP_NS = (500 + 4 * 201 + 9) * US


def loop(name=None, count=12, extra=None):
    gpu = PretendGpu()
    gpu.copy("h2d", 1 << 20, pinned=True)
    gpu.launch("initialise", 300)
    gpu.synchronize()
    for step in range(count):
        with gpu.range(name.format(step)) if name else nullcontext():
            with gpu.range(f"read {step}") if name else nullcontext():
                gpu.think(500 + (extra or {}).get(step, 0))
            with gpu.range("solve") if name else nullcontext():
                for kernel in ("flux", "update", "flux", "norm"):
                    gpu.launch(kernel, 200)
            gpu.synchronize()
    return gpu


@pytest.mark.parametrize(
    ("name", "found_by"),
    [
        ("ProfilerStep#{}", "profiler steps"),
        ("iteration {}", 'the range "iteration"'),
        (None, "the repeating sequence of kernels"),
    ],
)
def test_steps_are_found_with_or_without_annotations(saved, name, found_by):
    steps = overlace.analyze(saved(loop(name)), advice=False).steps

    assert (steps.count, steps.median_ns, steps.found_by) == (12, STEP_NS, found_by)


def test_an_inner_loop_is_not_the_step_when_the_outer_one_adds_time(saved):
    gpu = PretendGpu()
    for _ in range(6):
        for _ in range(10):
            gpu.launch("multiply", 100)
            gpu.launch("normalise", 10)
        gpu.copy("d2h", 8, pinned=False)
        gpu.think(2000)

    assert overlace.analyze(saved(gpu), advice=False).steps.count == 6


def one_pass(gpu):
    gpu.launch("embed", 10)
    for _ in range(24):
        gpu.launch("attention", 50)
        gpu.launch("mlp", 70)
    gpu.launch("head", 10)


@pytest.mark.parametrize("reads_back", [False, True])
def test_passes_are_the_steps_and_not_their_layers(saved, reads_back):
    gpu = PretendGpu()
    with gpu.range("generate"):
        for _ in range(9):
            one_pass(gpu)
            if reads_back:
                gpu.copy("d2h", 4, pinned=False)

    assert overlace.analyze(saved(gpu), advice=False).steps.count == 9


def test_batches_are_the_steps_and_not_their_epochs(saved):
    gpu = PretendGpu()
    for epoch in range(2):
        with gpu.range(f"epoch {epoch}"):
            for batch in range(20):
                with gpu.range(f"batch {batch}"):
                    one_pass(gpu)
                    gpu.synchronize()

    assert overlace.analyze(saved(gpu), advice=False).steps.count == 40


def test_slow_steps_that_recur_count(saved):
    result = overlace.analyze(
        saved(loop("ProfilerStep#{}", extra={2: 9000, 5: 9000, 8: 9000, 11: 9000}))
    )

    assert (result.steps.median_ns, result.steps.is_uneven) == (STEP_NS, True)
    assert result.baseline_step_ns == approx(STEP_NS + 4 * 9000 * US / 11, abs=1)
    assert result.devices["bound"][0] == "host"
    assert result.advice[0].change == "overlap=read"


def test_the_layers_of_one_pass_are_not_steps(saved):
    gpu = PretendGpu()
    with gpu.range("generate"):
        one_pass(gpu)

    assert overlace.analyze(saved(gpu), advice=False).steps.count == 1


def test_warm_up_is_set_aside_and_an_outlier_gets_its_cause(saved):
    result = overlace.analyze(saved(loop("step {}", extra={0: 9000, 1: 3000, 7: 4000})))
    (outlier,) = result.steps.outliers

    assert (result.steps.warmup_count, result.steps.median_ns) == (2, STEP_NS)
    assert (outlier.index, outlier.cause) == (7, '4.00 ms more waiting for the host in "read"')
    assert result.ranges.filter(name="read")["step_idle_ns"].item() == 500 * US
    assert "warm-up: 2 steps" in result.verdict


def test_a_step_that_stalls_in_two_processes_is_one_outlier(saved):
    first, second = (loop("step {}", extra={4: 2000, 7: stall}) for stall in (4000, 5000))
    for event in second.events:  # Another process, on a stream of its own on the same GPU.
        args = event["args"]
        if "correlation" in args:
            args["correlation"] += 10_000
        if "device" in args:
            event["tid"] = args["stream"] = 8
        else:
            event["pid"] = event["tid"] = 5000
    first.events += second.events

    steps = overlace.analyze(saved(first), advice=False).steps

    assert (steps.count, steps.outlier_count) == (12, 2)
    assert [(step.index, step.time_ns) for step in steps.outliers] == [
        (7, STEP_NS + 5000 * US),
        (4, STEP_NS + 2000 * US),
    ]


@pytest.mark.parametrize(
    ("wanted", "kernel_count", "step_ns"),
    [
        ("step 3", 4, STEP_NS),
        ("step@-1", 4, STEP_NS),
        ("step", 48, STEP_NS),
        ("solve", 48, 811 * US),
        ("solve@2", 4, 811 * US),
        ("0:4.4ms", 13, STEP_NS),
    ],
)
def test_a_range_narrows_the_analysis(saved, wanted, kernel_count, step_ns):
    result = overlace.analyze(saved(loop("step {}")), range=wanted)

    assert result.devices["kernel_count"].sum() == kernel_count
    assert result.steps.median_ns == approx(step_ns, abs=3 * US)
    assert result.replay.simulated_ns == result.replay.recorded_ns


def test_a_range_around_steps_keeps_them(saved):
    gpu = PretendGpu()
    for phase, time_us in (("train", 900), ("validate", 300)):
        with gpu.range(phase):
            for _ in range(6):
                with gpu.range("step"):
                    gpu.launch("work", time_us)
                    gpu.synchronize()

    steps = overlace.analyze(saved(gpu), range="validate", advice=False).steps

    assert (steps.count, steps.median_ns) == (6, approx(310 * US, abs=3 * US))


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ("slove", 'Did you mean "solve"? The trace has "step", "read", "solve"'),
        ("solve@12", "occurs 12 times, numbered from 0 to 11"),
        ("read", "launches no device work"),
        ("1s:2s", "No device work starts in 1s:2s"),
        ("1:2", "Give a number and a unit"),
    ],
)
def test_a_wrong_range_gets_its_cause(saved, wanted, message):
    with pytest.raises(overlace.OverlaceError) as error:
        overlace.analyze(saved(loop("step {}")), range=wanted)
    assert message in str(error.value)


def test_a_short_phase_with_far_fewer_launches_is_a_kind(saved):
    gpu = PretendGpu()
    for step in range(15):
        with gpu.range(f"ProfilerStep#{step}"):
            for _ in range(2 if step < 5 else 8):
                gpu.launch("work", 100)
            gpu.synchronize()

    steps = overlace.analyze(saved(gpu), advice=False).steps

    assert steps.outlier_count == 0 and len(steps.kinds) == 2
