"""What --independent and --dependencies let `streams` and `overlap` know."""

import random
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

import overlace
from examples.pretend_gpu import PretendGpu
from overlace.analysis.study import study
from overlace.changes.spelling import apply_all, parse_changes
from overlace.errors import OverlaceError
from overlace.job.sources import with_dependencies
from overlace.program.costing.scenario import Scenario
from overlace.program.edits.dependencies import kept_dependencies
from overlace.program.edits.independence import with_independent, with_traced
from overlace.simulator.simulate import simulate
from overlace.units import US
from tests.shared_data import shared, trace_of

SMALL = {"grid": [1, 1, 1], "block": [32, 1, 1]}


def branches(*, waits=False, name="branch"):
    """A stem, three branches of two kernels, and a head: 8 ms in all."""
    gpu = PretendGpu()
    gpu.launch("stem", 1000, **SMALL)
    for k in range(3):
        with gpu.range(f"{name}{k}"):
            gpu.launch("conv", 1000, **SMALL)
            gpu.launch("relu", 1000, **SMALL)
        if waits:
            gpu.synchronize()
    gpu.launch("head", 1000, **SMALL)
    gpu.synchronize()
    return gpu


def program_of(path):
    return study(overlace.load(path)).program


def traced(program, pairs):
    before, after = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
    return with_traced(program, before, after, program.ops.activity)


def changed(program, changes):
    return apply_all(program, parse_changes([changes]), Scenario.LIKELY)


@pytest.mark.parametrize(
    ("independent", "ms"),
    [(r"branch\d", 4), (["conv", "relu"], 3), (".", 1), ("branch[01]", 6), ("conv", 8)],
)
def test_ranges_keep_their_order_inside_and_kernels_are_each_free(saved, independent, ms):
    result = overlace.predict(saved(branches()), changes="streams=8", independent=independent)

    assert result.predicted_ns == approx(ms * 1000 * US, abs=100 * US)
    assert not result.requires
    assert any("frees no GPU work" in note for note in result.notes) == (ms == 8)


@pytest.mark.parametrize(("pattern", "is_assumed"), [("job", False), ("work", True)])
def test_round_trips_are_assumed_independent_only_where_nothing_says(saved, pattern, is_assumed):
    gpu = PretendGpu()
    for _ in range(3):
        with gpu.range("job"):
            gpu.copy("h2d", 1000, pinned=True)
            gpu.launch("work", 1000, **SMALL)
            gpu.copy("d2h", 1000, pinned=True)
    result = overlace.predict(saved(gpu), changes="streams=3", independent=pattern)

    assert result.predicted_ns < 1100 * US and bool(result.requires) == is_assumed


def test_a_host_wait_still_orders(saved):
    result = overlace.predict(
        saved(branches(waits=True)), changes="streams=3", independent="branch"
    )

    assert result.predicted_ns == result.baseline_ns and result.obstacles


def test_advice_names_the_branches_and_no_figure_changes(saved):
    path = saved(branches())
    plain, told = (overlace.analyze(path, independent=i).to_dict() for i in ((), "branch"))

    best = next(one for one in told["advice"] if one["change"] == "streams=3")
    assert best["requires"] == ""
    assert '"branch1", "branch2" can run beside "branch0"' in best["why"]
    assert all(plain[key] == told[key] for key in ("devices", "kernels", "idle", "replay"))


@pytest.mark.parametrize(
    ("pattern", "problem"), [("brunch", '"branch'), ("(", "not a regular"), ("", "needs a pattern")]
)
def test_a_useless_pattern_is_one_error(saved, pattern, problem):
    with pytest.raises(OverlaceError, match=problem):
        overlace.analyze(saved(branches()), independent=[pattern])


def test_one_rank_may_lack_a_match_but_an_execution_trace_is_for_one_rank(tmp_path):
    ranks = [
        branches(name=n).save(tmp_path / f"rank{k}.json") for k, n in enumerate(("branch", "b"))
    ]

    assert len(overlace.analyze(*ranks, independent="branch", advice=False).ranks) == 2
    with pytest.raises(OverlaceError, match="one process"):
        overlace.analyze(*ranks, dependencies=tmp_path / "et.json")


def test_no_output_replaces_the_execution_trace(saved):
    path, other = saved(branches()), saved(branches())
    with pytest.raises(OverlaceError, match="input"):
        overlace.predict(path, dependencies=other, save=other)


def test_an_execution_trace_overrules_the_user(saved):
    chain = traced(program_of(saved(branches())), [(k, k + 1) for k in range(7)])
    program = with_independent(chain, ["branch"])

    assert len(changed(program, "streams=3").streams) == 1
    assert "2 dependencies" in program.notes[-1]


def test_an_upload_that_is_not_needed_yet_moves(saved):
    gpu = PretendGpu()
    gpu.copy("h2d", 25_000_000, pinned=True)
    for name in ("first", "second"):
        gpu.launch(name, 1000, grid=[9999, 1, 1], block=[256, 1, 1])
    program = changed(traced(program_of(saved(gpu)), [(0, 2), (1, 2)]), "streams=2")

    assert simulate(program).span_ns == approx(2000 * US, rel=0.02)


def test_host_work_between_a_download_and_its_upload_cannot_overlap(saved):
    gpu = PretendGpu()
    gpu.copy("d2h", 1000, pinned=False)
    with gpu.range("sort"):
        gpu.think(2000)
    gpu.copy("h2d", 1000, pinned=False)
    gpu.launch("work", 2000)
    program, (overlap,) = program_of(saved(gpu)), parse_changes(["overlap=sort"])

    assert overlap.obstacle(traced(program, [(0, 1)])) and not overlap.obstacle(traced(program, []))
    assert "result" in overlap.requirement(program)
    assert "result" not in overlap.requirement(with_independent(program, ["sort"]))


def assert_keeps(program, changes):
    kept = kept_dependencies(program, ~program.ops.is_removed)
    after = simulate(changed(program, changes))
    ops = after.program.ops
    row = {activity: k for k, activity in enumerate(ops.activity.tolist()) if not ops.is_removed[k]}
    for edges in (kept, program.needs):
        for a, b in program.ops.activity[np.c_[edges.before, edges.after]].tolist():
            if a in row and b in row:
                assert after.op_end_ns[row[a]] <= after.op_start_ns[row[b]]
    return after


@pytest.mark.parametrize("seed", range(6))
def test_no_prediction_breaks_a_known_dependency(saved, seed):
    rng, gpu = random.Random(seed), PretendGpu()
    for _ in range(40):
        with gpu.range(rng.choice(["branch", "branch", "other"])):
            for _ in range(rng.randint(1, 2)):
                gpu.launch(rng.choice(["a", "b"]), rng.randint(20, 400), **SMALL)
        if (luck := rng.random()) < 0.06:
            gpu.synchronize()
        elif luck < 0.15:
            gpu.copy("h2d", 1 << 20, pinned=luck < 0.12)
        elif luck < 0.25:
            gpu.wait(9, for_stream=7)
            gpu.launch("side", 300, 9, **SMALL)
            gpu.wait(7, for_stream=9)
    program = program_of(saved(gpu))
    if seed % 3:
        main = program.ops.activity[program.ops.stream == program.ops.stream[0]].tolist()
        program = traced(
            program,
            [(a, b) for k, b in enumerate(main) for a in main[:k][-6:] if rng.random() < 0.2],
        )
        program = replace(
            program,
            known=program.known.take(np.array([rng.random() < 0.9 for _ in program.known.op])),
        )
    if seed % 3 < 2:
        program = with_independent(program, ["branch"])

    assert len(assert_keeps(program, "streams=3").program.streams) > len(program.streams)
    for changes in ("streams=2 + streams=2", "speed=^a$:3 + streams=4", "streams=4 + graph"):
        assert_keeps(program, changes)
    assert_keeps(program, "remove=side + streams=3" if "side" in program.op_names else "streams=9")


def test_a_published_pair_is_joined_whole_or_in_part():
    trace = trace_of("cases/real/simple_add_trace.json.gz")
    path = shared("cases/real/simple_add_et.json.gz")
    whole, part = (with_dependencies(study(trace, r), (), path).program for r in (None, "1ms:"))

    assert 0 < len(part.known) < len(whole.known)
    assert_keeps(whole, "streams=4")


def test_a_need_against_the_streams_order_loses_no_dependency(saved):
    """Launches from two threads may reach a stream in the other order."""
    program = traced(program_of(saved(branches())), [(0, 2), (2, 1)])

    kept = kept_dependencies(program, ~program.ops.is_removed)

    assert {(0, 1), (1, 2)} <= set(zip(kept.before.tolist(), kept.after.tolist(), strict=True))
