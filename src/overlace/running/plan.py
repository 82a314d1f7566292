"""A plan in the user's own program."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from overlace.errors import OverlaceError, suggestion
from overlace.running.frameworks import Framework, find_framework
from overlace.running.order import OrderedOp, kernels_of, launch_order


class Plan:
    """An order of launches on streams, as `overlace schedule --plan` writes it.

    >>> plan = overlace.Plan.load("examples/four_kernels.toml")
    >>> len(plan.names)
    4
    >>> plan.run({name: my_launchers[name] for name in plan.names})  # doctest: +SKIP
    """

    def __init__(self, ops: Sequence[OrderedOp]) -> None:
        self._order = launch_order(ops)
        self._names = [op.name for op in ops]
        self._kernels = kernels_of(self._names)
        self._streams: dict[tuple[str, int], list[Any]] = {}

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Plan":
        # Here, so that the rest works on a GPU node that lacks the readers' libraries.
        from overlace.workloads.file import read_workload

        ops = read_workload(Path(path)).ops
        try:
            return cls(ops)
        except OverlaceError as error:
            raise OverlaceError(f"{path}: {error}") from None

    @property
    def names(self) -> list[str]:
        """The operations, in launch order."""
        return [self._names[step.op] for step in self._order.steps]

    @property
    def kernels(self) -> dict[str, int]:
        """The distinct operations, each with its number of launches."""
        return dict(Counter(kernel for kernel, _ in self._kernels))

    def run_kernels(
        self, callables: Mapping[str, Callable[[int], Any]], *, framework: str | None = None
    ) -> dict[str, Any]:
        """As `run`, with a function for each of `kernels`. It gets which launch it is, from 0."""
        _check(callables, self.kernels)
        return self._run([partial(callables[k], number) for k, number in self._kernels], framework)

    def run(
        self, callables: Mapping[str, Callable[[], Any]], *, framework: str | None = None
    ) -> dict[str, Any]:
        """Call each operation's function with its stream current, and return what each returned.

        The work starts after what the current stream holds, and that stream then waits for it.
        The host never waits, so a CUDA graph can capture the call. `framework` is "torch" or
        "cupy", and is needed only if the program imports both.
        """
        _check(callables, dict.fromkeys(self._names))
        return self._run([callables[name] for name in self._names], framework)

    def _run(self, launchers: Sequence[Callable[[], Any]], framework: str | None) -> dict[str, Any]:
        gpu = find_framework(framework)
        key = (gpu.name, gpu.current_device())
        if key not in self._streams:
            self._streams[key] = [gpu.new_stream(priority) for priority in self._order.priorities]
        streams, origin = self._streams[key], gpu.current_stream()
        fork = _recorded(gpu, origin)
        for stream in streams:
            stream.wait_event(fork)
        done: dict[int, Any] = {}
        results = {}
        try:
            for step in self._order.steps:
                stream, name = streams[step.stream], self._names[step.op]
                for op in step.waits:
                    stream.wait_event(done[op])
                with gpu.using(stream):
                    results[name] = launchers[step.op]()
                if step.is_awaited:
                    done[step.op] = _recorded(gpu, stream)
        finally:  # A capture cannot end while a stream is left forked.
            for stream in streams:
                origin.wait_event(_recorded(gpu, stream))
        return results


def _check(callables: Mapping[str, object], known: Mapping[str, object]) -> None:
    missing = [name for name in known if name not in callables]
    for name, function in callables.items():
        if name not in known:
            hint = suggestion(str(name), missing) or suggestion(str(name), known)
            raise OverlaceError(f'The plan has no operation "{name}".{hint}')
        if not callable(function):
            raise OverlaceError(
                f'"{name}" needs a function to call, not a value of type {type(function).__name__}.'
            )
    if missing:
        more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise OverlaceError(f'No function is given for operation "{missing[0]}"{more}.')


def _recorded(gpu: Framework, stream: Any) -> Any:
    event = gpu.new_event()
    event.record(stream)
    return event
