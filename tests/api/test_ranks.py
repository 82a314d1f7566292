import json
import os
import re
import signal
import sys
from dataclasses import replace

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import overlace
from examples.pretend_gpu import PretendGpu
from examples.synthetic_job import GRADIENT_BYTES, TRANSFER_US, write_job
from overlace import OverlaceError
from overlace.job import workers
from overlace.job.parts import Part
from overlace.report.documents.rank_tables import RankTables
from overlace.trace.tables import ACTIVITIES, CALLS, MESSAGES, Trace, conform
from overlace.units import format_ns
from tests.shared_data import shared

CLOCKS_US = {1: 25_000.0, 3: -3.6e8}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return write_job(tmp_path_factory.mktemp("job"), 4, slowness={2: 1.5}, clocks_us=CLOCKS_US)


@pytest.fixture(scope="module")
def analysis(job):
    return overlace.analyze(job)


def test_the_straggler_is_named_and_its_cost_measured(analysis):
    assert analysis.straggler.rank == 2
    assert analysis.straggler.caused_wait_ns == pytest.approx(2.15e6, rel=0.03)
    assert "kernels" in analysis.straggler.cause
    assert analysis.verdict.startswith("Rank 2 is the straggler")
    compute = analysis.spread.filter(figure="compute").row(0, named=True)
    assert (compute["max_rank"], compute["max_ns"]) == (
        2,
        pytest.approx(1.5 * compute["median_ns"], rel=0.01),
    )


def test_a_collective_is_split_into_waiting_and_transfer(analysis):
    (row,) = analysis.collectives.rows(named=True)

    assert (row["name"], row["members"], row["count"], row["matched_count"]) == (
        "all_reduce",
        4,
        8,
        8,
    )
    assert row["step_transfer_ns"] == pytest.approx(TRANSFER_US * 1000, rel=1e-3)
    assert row["transfer_ns"] + row["wait_ns"] == pytest.approx(row["sum_ns"], abs=2)
    assert row["bus_bytes_per_s"] == pytest.approx(
        GRADIENT_BYTES * 1.5 / (TRANSFER_US * 1e-6), rel=1e-3
    )


def test_clocks_are_aligned_and_the_job_replays(job, analysis):
    assert analysis.ranks["clock_offset_ns"].to_list() == [0, -25_000_000, 0, 360_000_000_000]
    assert analysis.replay.error < 0.002
    ends_ns = overlace.load(job).activities.drop_nulls("collective")["end_ns"].sort().to_numpy()
    assert (ends_ns[3::4] - ends_ns[::4] < 10).all()


def test_the_replayed_step_is_held_against_the_recorded_one(analysis):
    assert analysis.replay.recorded_step_ns == pytest.approx(analysis.steps.median_ns, rel=0.002)
    assert analysis.replay.simulated_step_ns == analysis.baseline_step_ns


def test_a_ceiling_says_what_mending_the_straggler_can_gain(analysis, tmp_path):
    (ceiling,) = [one for one in analysis.ceilings if one.change.startswith("rank")]
    even = overlace.analyze(write_job(tmp_path, 4))

    assert ceiling.change == "rank=2:2"
    assert ceiling.predicted_step_ns == pytest.approx(even.steps.median_ns, rel=0.01)
    assert not any(one.change.startswith("rank") for one in even.ceilings)


@pytest.mark.parametrize(("change", "drawn"), [("rank=1:2", 1), ("speed=.*:2", 2)])
def test_a_prediction_draws_the_changed_rank_or_else_the_straggler(job, tmp_path, change, drawn):
    overlace.predict(job, changes=change, html=tmp_path / "page.html")

    labels = re.findall(r"Recorded, rank (\d)", (tmp_path / "page.html").read_text())
    assert set(labels) == {str(drawn)}


def test_a_faster_rank_gains_nothing_while_a_slower_one_holds_the_collective(job, tmp_path):
    faster = overlace.predict(job, changes="rank=0:2")
    mended = overlace.predict(job, changes="rank=2:1.5")

    assert faster.predicted_step_ns == pytest.approx(faster.baseline_step_ns, rel=0.002)
    even = overlace.analyze(write_job(tmp_path, 4), advice=False)
    assert mended.predicted_step_ns == pytest.approx(even.steps.median_ns, rel=0.005)
    assert even.straggler is None


def test_faster_kernels_shorten_the_waiting_but_not_the_transfer(job, tmp_path):
    prediction = overlace.predict(job, changes="speed=.*:2")

    halved = write_job(tmp_path, 4, slowness={0: 0.5, 1: 0.5, 2: 0.75, 3: 0.5})
    happened = overlace.analyze(halved, advice=False)
    assert prediction.predicted_step_ns == pytest.approx(happened.steps.median_ns, rel=0.005)


def test_with_one_ranks_file_collectives_keep_their_time(job):
    prediction = overlace.predict(job / "rank0.json", changes="speed=.*:2")

    assert prediction.baseline_step_ns - prediction.predicted_step_ns == pytest.approx(
        2.15e6, rel=0.02
    )
    assert any("Collectives keep their time" in note for note in prediction.notes)


@settings(max_examples=5)
@given(st.floats(-5e8, 5e8), st.floats(-4e-5, 4e-5), st.integers(0, 3))
def test_neither_clocks_nor_a_late_start_change_the_split(tmp_path_factory, clock_us, drift, lost):
    folder = tmp_path_factory.mktemp("late")
    write_job(folder, 2, steps=12, slowness={0: 1.5}, clocks_us={1: clock_us}, drifts={1: drift})
    document = json.loads((folder / "rank1.json").read_text())
    del document["traceEvents"][: lost * len(document["traceEvents"]) // 12]
    (folder / "rank1.json").write_text(json.dumps(document))

    result = overlace.analyze(folder, advice=False)

    assert result.straggler.rank == 0
    assert result.ranks["waiting_ns"].to_list() == [0, pytest.approx(2.15e6, rel=0.03)]


@pytest.mark.parametrize("content", [None, b"", b"\x00garbage"])
def test_a_missing_or_unreadable_rank_is_named_and_the_others_are_analysed(tmp_path, content):
    write_job(tmp_path, 3)
    (tmp_path / "notes.txt").write_text("not a rank")
    (tmp_path / "rank2.json").unlink() if content is None else (
        tmp_path / "rank2.json"
    ).write_bytes(content)

    result = overlace.analyze(tmp_path, advice=False)

    assert result.devices["rank"].to_list() == [0, 1]
    assert "lack rank 2" in result.notes[0]
    assert any("rank2.json" in note for note in result.notes) == (content is not None)
    assert "lack rank 2" in overlace.load(tmp_path).notes[0]


def test_sampled_ranks_match_only_the_collectives_that_both_files_have():
    result = overlace.analyze(shared("traces/kineto/two_ranks"))

    assert result.collectives.select("count", "matched_count").row(0) == (10, 5)
    assert result.replay.error < 0.01


def halo_job(compute_us, clock_us=0):
    """Two ranks compute, swap halos with Irecv, Isend and Waitall, and compute again."""
    rows, now_us = [([], [], []), ([], [], [])], [0, 0]
    for step in range(6):
        sent_us = [now_us[rank] + compute_us[rank] + 30 for rank in (0, 1)]
        for rank, (activities, calls, messages) in enumerate(rows):
            at_us, first, done_us = now_us[rank], 10 * step, max(sent_us) + 100
            activities.append(("stencil", at_us + 10, at_us + 10 + compute_us[rank], first))
            calls += [
                ("cudaLaunchKernel", at_us, at_us + 5, first),
                ("cudaDeviceSynchronize", at_us + 6, sent_us[rank] - 15, first + 1),
                ("MPI_Irecv", sent_us[rank] - 10, sent_us[rank] - 8, first + 2),
                ("MPI_Isend", sent_us[rank], sent_us[rank] + 2, first + 3),
                ("MPI_Waitall", sent_us[rank] + 5, done_us, first + 4),
            ]
            messages += [("receive", first + 2, first + 4), ("send", first + 3, first + 4)]
            now_us[rank] = done_us + 10
    traces = []
    for rank, (activities, calls, messages) in enumerate(rows):
        times = (pl.col("start_ns", "end_ns") + clock_us * rank) * 1000
        work, called = (
            pl.DataFrame(
                table, ["name", "start_ns", "end_ns", "correlation"], orient="row"
            ).with_columns(times, rank=rank)
            for table in (activities, calls)
        )
        sent = pl.DataFrame(messages, ["kind", "correlation", "done_correlation"], orient="row")
        traces.append(
            Trace(
                source=f"rank{rank}",
                profiler="test",
                activities=conform(
                    work.with_columns(kind=pl.lit("kernel"), device=0, stream=1), ACTIVITIES
                ),
                calls=conform(called, CALLS),
                messages=conform(
                    sent.with_columns(rank=rank, peer=1 - rank, tag=0, communicator=0), MESSAGES
                ),
            )
        )
    return traces


def test_mpi_messages_hold_up_their_receivers():
    slow = halo_job([1000, 3000])

    assert overlace.analyze(*slow).straggler.rank == 1
    for change, compute_us in (
        ("rank=0:2", [500, 3000]),
        ("rank=1:2", [1000, 1500]),
        ("rank=1:6", [1000, 500]),
    ):
        happened_ns = overlace.analyze(*halo_job(compute_us), advice=False).steps.median_ns
        assert overlace.predict(*slow, changes=change).predicted_step_ns == pytest.approx(
            happened_ns, rel=0.03
        )


def test_a_faster_rank_does_not_lengthen_the_span_by_starting_earlier():
    def with_start_up(trace):
        building = {"name": ["cuModuleLoad"], "start_ns": -(10**9), "end_ns": -1000}
        building = conform(pl.DataFrame(building | {"rank": trace.calls["rank"][0]}), CALLS)
        return replace(trace, calls=pl.concat([building, trace.calls]))

    faster = overlace.predict(*map(with_start_up, halo_job([1000, 3000])), changes="rank=1:2")

    assert faster.predicted_ns == pytest.approx(faster.baseline_ns / 2, rel=0.1)


def test_a_faster_collective_does_not_explain_less_kernel_time(job, tmp_path):
    verdict = overlace.compare(job, write_job(tmp_path, 4)).verdict

    assert "Kernel time fell" in verdict
    assert "nccl" not in verdict


def test_the_screen_of_several_gpus_in_one_process_shows_the_jsons_sum(capsys):
    result = overlace.analyze(shared("traces/xla/mi300_jax_conv.xplane.pb"), advice=False)
    result.show()

    screen, longest = capsys.readouterr().out, result.kernels.row(0, named=True)
    assert re.search(rf"{longest['label']} +{format_ns(longest['step_ns'])}", screen)
    assert "Kernel, on 8 GPUs" in screen


def test_no_message_arrives_before_it_was_sent():
    calls = overlace.load(*halo_job([1000, 3000], clock_us=-7_000_000)).calls

    for rank in (0, 1):
        sent = calls.filter(rank=rank, name="MPI_Isend")["start_ns"]
        assert (sent <= calls.filter(rank=1 - rank, name="MPI_Waitall")["end_ns"]).all()


def test_one_file_of_many_ranks_gives_what_their_folder_does(job, analysis):
    together = overlace.analyze(replace(overlace.load(job), notes=()))

    assert together.straggler == analysis.straggler
    assert together.replay == analysis.replay


def dies_once(part):
    """Stands for a worker that the kernel kills for its memory."""
    marker = part.paths[0].with_name("died")
    if not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return part.name


def test_local_processes_give_the_same_result_also_when_one_is_killed(
    job, analysis, monkeypatch, tmp_path
):
    import cloudpickle

    monkeypatch.setattr(workers, "_is_worth_processes", lambda parts: True)
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    parts = [Part(name, (tmp_path / name,)) for name in "abc"]

    assert workers.map_parts(dies_once, parts, None) == ["a", "b", "c"]
    assert overlace.analyze(job).to_dict() == analysis.to_dict()


def test_a_cluster_gives_the_same_result_also_when_a_worker_is_killed(job, analysis, tmp_path):
    import distributed

    marker = tmp_path / "died"

    class Killer(distributed.WorkerPlugin):
        def transition(self, key, start, finish, **details):
            if finish == "executing" and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)

    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        client.register_plugin(Killer())
        result = overlace.analyze(job, cluster=cluster.scheduler_address)

    assert marker.exists()
    assert result.to_dict() == analysis.to_dict()


def test_a_cluster_that_cannot_be_used_is_named(job, monkeypatch):
    with pytest.raises(OverlaceError, match="Cannot reach a Dask scheduler"):
        overlace.analyze(job, cluster="nonsense://")
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(OverlaceError, match=r"overlace\[cluster\]"):
        overlace.analyze(job, cluster="local")


@pytest.mark.parametrize("count", [1, 2, 4])
def test_bus_bandwidth_is_a_lower_bound_while_a_rank_is_absent(job, count):
    result = overlace.analyze(*sorted(job.glob("rank*.json"))[:count], advice=False)

    assert result.collectives["bus_is_lower_bound"].to_list() == [count < 4]
    assert ("at least" in RankTables(result).collectives_line()) == (count < 4)


@pytest.mark.parametrize(("size", "transfer_us"), [(8192, 8 * 12), (2**24, 8 * 12 + 2000)])
def test_the_long_tail_of_a_small_collective_is_waiting(tmp_path, size, transfer_us):
    stated = {"Collective name": "all_to_all", "Group size": 2, "dtype": "Byte"}
    stated |= {"In msg nelems": size, "Out msg nelems": size}
    for rank in range(2):
        gpu = PretendGpu()
        for turn in range(8):
            gpu.launch("ncclDevKernel_SendRecv", 12 + 2000 * (turn == 5), **stated)
            gpu.synchronize()
        gpu.save(tmp_path / f"rank{rank}.json")

    (row,) = overlace.analyze(tmp_path, advice=False).collectives.to_dicts()

    assert row["transfer_ns"] == transfer_us * 1000
    assert row["transfer_ns"] + row["wait_ns"] == row["sum_ns"]
