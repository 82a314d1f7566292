"""Laws that hold for any program, on random runs of the pretend GPU."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import overlace
from examples.pretend_gpu import PretendGpu
from overlace.analysis.study import study
from overlace.changes.spelling import apply_all, parse_changes
from overlace.program.tables import Edges
from overlace.simulator.simulate import simulate, without_contention

STREAM = st.integers(1, 3)
ACTIONS = st.lists(
    st.one_of(
        st.tuples(st.just("launch"), STREAM, st.integers(1, 900)),
        st.tuples(st.just("launch"), STREAM, st.integers(1, 30)),
        st.tuples(st.just("think"), STREAM, st.integers(1, 700)),
        st.tuples(st.just("copy"), STREAM, st.integers(1, 8)),
        st.tuples(st.just("sync"), STREAM, st.integers(0, 1)),
        st.tuples(st.just("wait"), STREAM, STREAM),
        st.tuples(st.just("switch thread"), STREAM, st.just(0)),
    ),
    max_size=25,
)
CHANGES = st.lists(
    st.sampled_from(
        [
            *("graph", "pin", "async", "async=all", "alloc", "host=3", "host=think:0.5"),
            *("speed=work:2", "fuse=work", "overlap=think", "remove=Memcpy|extra"),
            *("serial", "order=extra,work"),
        ]
    ),
    max_size=4,
    unique=True,
)


def recorded_timeline(actions):
    gpu = PretendGpu()
    main_thread = gpu.thread
    for step in range(2):
        with gpu.range(f"ProfilerStep#{step}"):
            gpu.launch("work", 5, 1)
            gpu.launch("extra", 5, 1)
            for action, stream, number in [("think", 1, 5), *actions]:
                act(gpu, action, stream, number)
            gpu.thread = main_thread
    gpu.synchronize()
    with tempfile.TemporaryDirectory() as folder:
        return study(overlace.load(gpu.save(Path(folder) / "run.json"))).timeline


def act(gpu, action, stream, number):
    if action == "launch":
        gpu.launch("work", number, stream)
    elif action == "think":
        with gpu.range("think"):
            gpu.think(number)
    elif action == "copy":
        gpu.copy(("h2d", "d2h")[number % 2], number << 18, pinned=number > 4, stream=stream)
    elif action == "sync":
        gpu.synchronize(stream if number else None)
    elif action == "wait":
        gpu.wait(stream, for_stream=number)
    else:
        gpu.thread ^= 1


@given(ACTIONS, CHANGES)
def test_order_and_dependencies_are_kept_and_work_is_conserved(actions, changes):
    program = apply_all(recorded_timeline(actions).program, parse_changes(changes))
    timeline = simulate(program)
    ops, calls, start, end = program.ops, program.calls, timeline.op_start_ns, timeline.op_end_ns
    same_stream, launched = ops.stream[1:] == ops.stream[:-1], ops.call >= 0
    same_thread = calls.thread[1:] == calls.thread[:-1]
    span_start, span_end = timeline.range_times_ns(np.arange(len(program.ranges)))

    assert timeline.program.notes == program.notes  # No cycle had to be broken.
    assert (end - start >= ops.alone_ns).all()
    assert (end - start == ops.alone_ns)[ops.is_kernel].all()
    assert (start[1:] >= end[:-1])[same_stream].all()
    assert (start[program.edges.after] >= end[program.edges.before]).all()
    assert (start[launched] >= timeline.call_start_ns[ops.call[launched]]).all()
    assert (timeline.call_end_ns[program.waits.call] >= end[program.waits.op]).all()
    assert (timeline.call_start_ns[1:] >= timeline.call_end_ns[:-1])[same_thread].all()
    assert (span_end >= span_start).all()
    assert (simulate(program).op_end_ns == end).all()


@given(ACTIONS)
def test_a_replay_is_close_to_its_recording(actions):
    recorded = recorded_timeline(actions)

    assert (
        abs(simulate(without_contention(recorded)).span_ns - recorded.span_ns)
        <= 0.02 * recorded.span_ns + 20_000
    )


@given(ACTIONS, st.sampled_from(["speed=.*:2", "host=2", "pin", "remove=extra"]))
def test_less_work_never_ends_later(actions, change):
    program = recorded_timeline(actions).program
    changed = apply_all(program, parse_changes([change]))

    assert simulate(changed).extent_ns[1] <= simulate(program).extent_ns[1] + 20_000


def test_a_cycle_of_waits_is_broken_and_reported():
    program = recorded_timeline([("launch", 2, 100)]).program
    first, other = 0, int(np.searchsorted(program.ops.stream, 1))
    cycle = Edges(
        before=np.array([first, other]),
        after=np.array([other, first]),
        origin=np.ones(2, int),
    )

    timeline = simulate(replace(program, edges=cycle))

    assert timeline.program.notes == ("Ignored 1 wait that formed a cycle.",)
    assert timeline.span_ns < 300_000
