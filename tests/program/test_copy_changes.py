"""Changes to copies are predicted from a run on the pretend GPU, and checked by making them there."""

from contextlib import nullcontext

import pytest
from pytest import approx

import overlace
from examples.pretend_gpu import PretendGpu
from overlace.units import MS, US

MB = 10**6  # A pinned copy of 25 MB takes 1 ms.


def loop(body, count=6, *, marks_steps=False):
    gpu = PretendGpu()
    for step in range(count):
        with gpu.range(f"ProfilerStep#{step}") if marks_steps else nullcontext():
            body(gpu, step)
    gpu.synchronize()
    return gpu


@pytest.fixture
def predicted(saved):
    return lambda gpu, change: overlace.predict(saved(gpu), changes=[change])


@pytest.fixture
def advised(saved):
    return lambda gpu: [a.change.partition("=")[0] for a in overlace.analyze(saved(gpu)).advice]


def jacobi(count, *, is_resident=False, marks_steps=False):
    def step(gpu, number):
        if number == 0 or not is_resident:
            gpu.copy("h2d", 40 * MB, pinned=False)
            if not marks_steps:  # In PyTorch, what never comes back counts as a batch.
                gpu.copy("h2d", 16 * MB, pinned=False)  # Coefficients.
        gpu.launch("relax", 2000)
        gpu.copy("d2h", 8, pinned=False)  # The residual.
        if number == count - 1 or not is_resident:
            gpu.copy("d2h", 40 * MB, pinned=False)

    return loop(step, count, marks_steps=marks_steps)


@pytest.mark.parametrize(("count", "marks_steps"), [(2, False), (6, False), (3, True)])
def test_resident_keeps_the_first_upload_the_last_download_and_the_residuals(
    predicted, count, marks_steps
):
    result = predicted(jacobi(count, marks_steps=marks_steps), "resident")

    assert result.predicted_ns == approx(
        jacobi(count, is_resident=True, marks_steps=marks_steps).span_ns, rel=0.01
    )
    if marks_steps:
        assert result.predicted_step_ns == approx(2 * MS, rel=0.02)


def test_resident_is_advised_before_a_pipeline(advised):
    advice = advised(jacobi(6))

    assert advice[0] == "resident" and "pipeline" in advice and "double_buffer" not in advice


def test_a_directives_allocations_and_packing_go_with_its_maps(predicted):
    def step(gpu, _):
        gpu.call("cuMemAlloc", 300)
        gpu.think(4000)  # The runtime copies the array into its own pinned buffer.
        gpu.copy("h2d", 25 * MB, pinned=True)
        gpu.launch("main_48_gpu", 1000)
        gpu.copy("d2h", 25 * MB, pinned=True)
        gpu.synchronize(7)
        gpu.think(4000)
        gpu.call("cuMemFree", 300)

    assert predicted(loop(step), "resident").predicted_ns == approx((6 + 2) * MS, rel=0.02)


def test_a_loaders_batches_are_never_resident(predicted, advised):
    def step(gpu, _):
        with gpu.range("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"):
            gpu.think(20)
        gpu.copy("h2d", 25 * MB, pinned=True)
        gpu.launch("autoencoder", 2000)
        gpu.copy("d2h", 25 * MB, pinned=True)
        gpu.synchronize(7)

    gpu = loop(step, marks_steps=True)
    result = predicted(gpu, "resident")

    assert result.predicted_ns == result.baseline_ns and "fresh data" in " ".join(result.notes)
    assert "resident" not in advised(gpu) and "double_buffer" in advised(gpu)


def chunks(*, pinned):
    def chunk(gpu, number):
        gpu.copy("h2d", 25 * MB, pinned=pinned, stream=number + 1)
        gpu.launch("stencil", 20, stream=number + 1)
        gpu.copy("d2h", 25 * MB, pinned=pinned, stream=number + 1)

    return loop(chunk, 4)


def test_chunks_on_several_streams_are_not_one_array(predicted):
    result = predicted(chunks(pinned=False), "resident")

    assert result.predicted_ns == result.baseline_ns


def test_pinned_copies_of_several_streams_overlap(saved):
    gpu = chunks(pinned=False)
    gpu.think(1000)
    gpu.copy("h2d", 25 * MB, pinned=True)  # It shows the link's rate.

    result = overlace.predict(saved(gpu), changes=["pin"])

    # The first upload, three beside a download at 85% of the rate, a download, and the last upload.
    assert result.predicted_ns == approx((1 + 3 / 0.85 + 1 + 1 + 1) * MS, rel=0.02)


def batches(count, upload_mb, *, marks_steps=False, kernels=1):
    def batch(gpu, _):
        gpu.copy("h2d", upload_mb * MB, pinned=True)
        for _ in range(kernels):
            gpu.launch("gemm", 3000 / kernels)
        gpu.copy("h2d", 10_000, pinned=False)  # A library's own arguments.
        gpu.launch("norm", 5)
        gpu.copy("d2h", 8, pinned=False)

    return loop(batch, count, marks_steps=marks_steps)


@pytest.mark.parametrize(
    ("count", "upload_mb", "marks_steps", "span_ms"),
    [
        (2, 50, False, 2 + 2 * 3),
        (6, 50, False, 2 + 6 * 3),
        (6, 50, True, 2 + 6 * 3),
        (6, 100, False, 6 * 4 + 3),
    ],
)
def test_double_buffering_hides_the_shorter_of_uploads_and_kernels(
    predicted, count, upload_mb, marks_steps, span_ms
):
    result = predicted(batches(count, upload_mb, marks_steps=marks_steps), "double_buffer")

    assert result.predicted_ns == approx(span_ms * MS, rel=0.02)


def test_one_batch_has_no_next_one(predicted):
    result = predicted(batches(1, 50), "double_buffer")

    assert result.predicted_ns == result.baseline_ns and "one batch" in " ".join(result.notes)


def test_a_pipeline_cuts_the_large_upload_and_not_a_librarys(predicted):
    assert predicted(batches(1, 50), "pipeline=4:4").predicted_ns == approx(3500 * US, rel=0.03)


def test_a_pipeline_needs_no_upload(predicted):
    def step(gpu, _):
        gpu.launch("render", 2000)
        gpu.copy("d2h", 50 * MB, pinned=True)

    assert predicted(loop(step, 1), "pipeline=4:4").predicted_ns == approx(2500 * US, rel=0.02)


def test_a_pipeline_does_not_shorten_the_steps_inside_one_run(predicted):
    gpu = PretendGpu()
    gpu.copy("h2d", 25 * MB, pinned=True)
    for step in range(12):
        with gpu.range(f"ProfilerStep#{step}"):
            gpu.launch("relax", 2000)
    gpu.synchronize()

    assert predicted(gpu, "pipeline=4:1").predicted_step_ns == approx(2 * MS, rel=0.03)


def test_host_code_between_an_upload_and_its_kernel_stays_in_the_span(predicted):
    gpu = PretendGpu()
    gpu.copy("h2d", 25 * MB, pinned=True)
    gpu.think(50_000)
    gpu.launch("gemm", 1000)
    gpu.synchronize()

    assert predicted(gpu, "pipeline=4:2").predicted_ns > 50 * MS


@pytest.mark.parametrize("kernel", ["assign", "kmeans_235_gpu"])
def test_data_that_the_host_works_on_is_not_advised_to_stay(saved, kernel):
    def step(gpu, _):
        gpu.copy("h2d", 8 * MB, pinned=True)  # Labels.
        gpu.copy("h2d", 50 * MB, pinned=True)  # Points.
        gpu.launch(kernel, 200)
        gpu.copy("d2h", 8 * MB, pinned=True)
        gpu.synchronize(7)
        gpu.think(60_000)

    advice = [a for a in overlace.analyze(saved(loop(step))).advice if a.change == "resident"]

    assert len(advice) == kernel.endswith("_gpu")  # A directive's points can stay.
    assert all(a.predicted_step_ns > 40 * MS for a in advice)
