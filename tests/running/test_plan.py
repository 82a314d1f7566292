import sys
from types import SimpleNamespace

import pytest

import overlace

PLAN = """
op = [
  { name = "left", stream = 1, priority = -1 },
  { name = "right", stream = 2 },
  { name = "total", stream = 2, after = ["left", "right"] },
]
"""


class Recorder:
    """Stands in for torch.cuda or cupy.cuda, and tracks the work that each stream is behind."""

    def __init__(self):
        self.current = [SimpleNamespace(behind={"earlier"})]
        self.origin = self.current[0]
        self.origin.wait_event = lambda event: self.origin.behind.update(event.behind)
        self.options, self.ran = [], {}
        recorder = self

        class Stream:
            def __init__(self, **options):
                self.behind = set()
                recorder.options.append(options)

            def wait_event(self, event):
                self.behind |= event.behind

            def __enter__(self):
                recorder.current.append(self)

            def __exit__(self, *_):
                recorder.current.pop()

        class Event:
            def __init__(self, disable_timing=False):
                pass

            def record(self, stream):
                self.behind = set(stream.behind)

        common = {"Stream": Stream, "Event": Event}
        self.torch = SimpleNamespace(
            **common,
            is_available=lambda: True,
            current_device=lambda: 0,
            current_stream=lambda: self.current[-1],
            stream=lambda stream: stream,
        )
        self.cupy = SimpleNamespace(
            **common,
            Device=lambda: SimpleNamespace(id=0),
            get_current_stream=lambda: self.current[-1],
        )

    def callables(self, *names):
        def launch(name):
            self.ran[name] = set(self.current[-1].behind)
            self.current[-1].behind.add(name)
            return name.upper()

        return {name: lambda name=name: launch(name) for name in names}


@pytest.fixture
def plan(tmp_path):
    (tmp_path / "plan.toml").write_text(PLAN)
    return overlace.Plan.load(tmp_path / "plan.toml")


@pytest.fixture(params=["torch", "cupy"])
def gpu(request, monkeypatch):
    recorder = Recorder()
    for name in ("torch", "cupy"):
        module = SimpleNamespace(cuda=getattr(recorder, name)) if name == request.param else None
        monkeypatch.setitem(sys.modules, name, module)
    return recorder


def test_work_forks_from_the_current_stream_keeps_its_dependencies_and_joins(plan, gpu):
    results = plan.run(gpu.callables("total", "right", "left"))

    assert list(gpu.ran.items()) == [
        ("left", {"earlier"}),
        ("right", {"earlier"}),
        ("total", {"earlier", "left", "right"}),
    ]
    assert gpu.origin.behind == {"earlier", "left", "right", "total"}
    assert results == {"left": "LEFT", "right": "RIGHT", "total": "TOTAL"}


def test_streams_are_made_once_with_their_priorities(plan, gpu):
    for _ in range(2):
        plan.run(gpu.callables(*plan.names))

    assert [options.get("priority", 0) for options in gpu.options] == [-1, 0]


def test_the_streams_are_joined_when_a_function_raises(plan, gpu):
    with pytest.raises(ZeroDivisionError):
        plan.run(gpu.callables("left", "right") | {"total": lambda: 1 / 0})

    assert gpu.origin.behind == {"earlier", "left", "right"}
    assert gpu.current == [gpu.origin]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"totl": print}, 'no operation "totl". Did you mean "total"'),
        ({}, 'No function is given for operation "total"'),
        ({"total": 3}, '"total" needs a function'),
    ],
)
def test_wrong_names_are_refused_before_anything_runs(plan, gpu, given, message):
    with pytest.raises(overlace.OverlaceError, match=message):
        plan.run(gpu.callables("left", "right") | given)

    assert not gpu.ran


@pytest.mark.parametrize(("module", "message"), [(None, "Neither"), (sys, "Both")])
def test_the_framework_is_never_guessed(plan, monkeypatch, module, message):
    monkeypatch.setitem(sys.modules, "torch", module)
    monkeypatch.setitem(sys.modules, "cupy", module)

    with pytest.raises(overlace.OverlaceError, match=message):
        plan.run(dict.fromkeys(plan.names, print))


def test_a_kernels_function_is_told_which_launch_it_is(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=Recorder().torch))
    (tmp_path / "plan.toml").write_text('op = [{name = "k#2"}, {name = "k"}, {name = "sum"}]')
    plan = overlace.Plan.load(tmp_path / "plan.toml")

    results = plan.run_kernels(dict.fromkeys(plan.kernels, str), framework="torch")

    assert plan.kernels == {"k": 2, "sum": 1}
    assert results == {"k#2": "1", "k": "0", "sum": "0"}
