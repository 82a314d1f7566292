import re
import shlex

import numpy as np
import pytest

import overlace
from examples import synthetic_branches
from examples.pretend_gpu import PretendGpu
from overlace.job.parts import parts_of
from overlace.job.sources import studied
from overlace.program.tables import Edges
from overlace.report.html.scenes import scenes_of
from overlace.scheduling.branches import Branches
from overlace.scheduling.moves import Moved, Mover
from overlace.scheduling.one_step import typical_step
from overlace.scheduling.snippets import moves_of
from overlace.workloads.file import read_workload

SMALL = {"grid": [16, 1, 1], "block": [128, 1, 1]}


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    return synthetic_branches.run().save(tmp_path_factory.mktemp("heads") / "trace.json")


def steps_of(path, launch):
    gpu = PretendGpu()
    for step in range(5):
        with gpu.range(f"ProfilerStep#{step}"):
            launch(gpu)
    return gpu.save(path / "trace.json")


def test_the_plan_is_one_move_that_a_changed_program_confirms(heads, tmp_path):
    changed = synthetic_branches.run(head_streams=(7, 8, 9)).save(tmp_path / "changed.json")

    result = overlace.schedule(heads, independent="head", plan=tmp_path / "plan.toml")

    (move,) = result.moves
    assert (move.names, move.within) == (["aten::linear", "aten::softmax"], ["head"])
    assert (len(result.order), move.streams) == (8, 2)
    assert move.gain_ns == result.given_ns - result.predicted_ns
    assert result.given_ns == pytest.approx(result.recorded_ns, rel=0.005)
    assert result.predicted_ns == pytest.approx(overlace.schedule(changed).recorded_ns, rel=0.05)
    assert result.is_worth_it
    compile(move.snippet, "snippet", "exec")
    plan = read_workload(tmp_path / "plan.toml").ops
    assert len(plan[-1].after) == 3
    assert [op.stream for op in plan] == result.streams
    span_ns = overlace.predict(tmp_path / "plan.toml").predicted_ns
    assert span_ns + result.outside_ns == pytest.approx(result.predicted_ns, rel=0.005)
    timelines = result.timelines()
    assert result.step > 0
    assert [scene["step"] for scene in scenes_of(timelines, {}, 0)[0]] == [result.step] * 2


def test_a_workload_waits_for_a_steps_pageable_copies_only_once(tmp_path):
    def launch(gpu):
        gpu.think(400)
        for _ in range(2):
            gpu.launch("work", 500, **SMALL)
            gpu.copy("d2h", 10**6, pinned=False)
            gpu.think(100)

    trace = steps_of(tmp_path, launch)

    result = overlace.schedule(trace, method="symbiotic")

    recorded_ns = overlace.schedule(trace).recorded_ns
    assert result.given_ns == pytest.approx(recorded_ns, rel=0.01)
    assert result.lower_bound_ns <= result.predicted_ns
    assert result.low_ns <= result.predicted_ns <= result.high_ns
    with pytest.raises(overlace.OverlaceError, match="cannot be met"):
        overlace.schedule(trace, method="symbiotic", deadline=recorded_ns - result.outside_ns // 2)


def test_a_snippet_forks_after_the_last_need_and_joins_before_the_first_use(tmp_path):
    def launch(gpu):
        for name in ("early", "late", "left", "right", "use", "again", "again"):
            gpu.launch(name, 500, **SMALL)
        gpu.synchronize()

    study = studied(parts_of([steps_of(tmp_path, launch)]).parts[0], None)
    step = typical_step(study.timeline, study.is_chosen)
    row = np.flatnonzero(step.is_work)
    before, after = row[[[0, 1, 0, 1, 2, 3, 3, 3, 4, 5], [1, 2, 3, 3, 4, 4, 5, 6, 5, 6]]]
    mover, branches = Mover(step, 1, None), Branches(step.program, Edges.of(before, after))
    lane = np.where(branches.of_op == branches.of_op[row[3]], 0, -1)

    (move,) = moves_of(mover, Moved(branches, lane, mover.given, [(branches.is_free, 1)]))

    assert re.findall(r'"(\w+)"', move.snippet) == ["late", "right", "use"]


def test_the_ceilings_flag_gives_the_ceiling_and_names_stay_text(tmp_path):
    def launch(gpu):
        for name in ("it's $(a", "b\n*/ [\\", "it's $(a", "b\n*/ [\\"):
            gpu.launch(name, 500, **SMALL)
        gpu.synchronize()

    trace = steps_of(tmp_path, launch)
    plain = overlace.schedule(trace)
    flag, pattern = shlex.split(plain.ceiling.flag)

    result = overlace.schedule(trace, independent=[pattern])

    assert (flag, plain.moves, plain.predicted_ns) == ("--independent", [], plain.given_ns)
    assert result.predicted_ns == plain.ceiling.predicted_ns < 0.4 * plain.given_ns
    assert all(len(move.snippet.splitlines()) == 8 for move in result.moves)
    assert len(set(overlace.schedule(trace, independent=[pattern], streams=2).streams)) == 2


def test_a_host_bound_step_gains_only_in_a_graph(tmp_path):
    def launch(gpu):
        for _ in range(20):
            gpu.think(30)
            gpu.launch("tiny", 20, **SMALL)

    result = overlace.schedule(steps_of(tmp_path, launch), independent="tiny")

    assert (result.moves, result.is_worth_it, result.bound_by) == ([], False, "the host")
    assert result.graph_ns < 20 * 20_000 < result.given_ns


def test_a_short_span_gets_no_graph_and_no_host_that_the_trace_lacks(tmp_path):
    gpu = PretendGpu()
    for _ in range(4):
        gpu.think(300)
        gpu.launch("tiny", 20, **SMALL)
    with_calls = overlace.schedule(gpu.save(tmp_path / "calls.json"))
    gpu.events = [event for event in gpu.events if event["cat"] == "kernel"]
    without = overlace.schedule(gpu.save(tmp_path / "kernels.json"))

    assert (with_calls.bound_by, with_calls.graph_ns) == ("the host", None)
    assert (without.host_ns, without.bound_by) == (0, "the critical path")


def test_a_head_start_of_the_host_is_not_taken_for_a_pace(tmp_path):
    def launch(gpu):
        for _ in range(8):
            gpu.think(95)
            gpu.launch("part", 200, **SMALL)
        gpu.launch("join", 10, **SMALL)

    result = overlace.schedule(steps_of(tmp_path, launch), independent="part")

    assert 8 * 100_000 < result.predicted_ns < 0.7 * result.given_ns


def test_a_host_wait_covers_the_work_that_moved(tmp_path):
    def launch(gpu):
        for duration in (300, 900):
            with gpu.range(f"nn.Module: Head_{duration}", "python_function"):
                gpu.launch("part", duration, **SMALL)
        gpu.synchronize(7)
        gpu.think(500)
        gpu.launch("reader", 100, **SMALL)
        gpu.synchronize(7)

    result = overlace.schedule(steps_of(tmp_path, launch), independent="part")

    assert 1_500_000 < result.predicted_ns < 1_600_000
    assert result.moves[0].within == ["Head"]


def test_a_step_saves_energy_at_a_lower_clock(heads, tmp_path):
    result = overlace.schedule(heads, objective="energy", plan=tmp_path / "plan.toml")

    assert result.energy_j < result.given_energy_j
    assert result.predicted_ns > result.given_ns
    assert read_workload(tmp_path / "plan.toml").clock == result.clock
