"""A loop that is compiled and laid out once, and run many times."""

import time
from collections.abc import Mapping
from statistics import median
from typing import Any

import numpy as np

from overlace.backends.executors import Executor
from overlace.errors import OverlaceError, suggestion
from overlace.irregular.compile_errors import pointing_at_code
from overlace.irregular.generating import kernel_source, result_dtype
from overlace.irregular.loop import NestedLoop, is_on_device, on_host, typed
from overlace.irregular.strategies import BLOCK, WITH_CHILDREN, Group, Layout, lay_out
from overlace.units import MS

_TIMING_NS = 100 * MS
_MAX_TIMED_RUNS = 25


class DeviceArrays:
    """A loop's arrays on a device. All of its strategies share them."""

    def __init__(self, loop: NestedLoop, executor: Executor) -> None:
        self.loop, self.executor = loop, executor
        self._given = dict(loop.bound)
        self.arrays = {name: self._upload(name) for name in self._given}
        self.state = executor.array(np.zeros(2, np.int32))

    def replace(self, arrays: Mapping[str, Any]) -> None:
        for name, value in arrays.items():
            if name not in self.loop.arrays:
                known = list(self.loop.arrays)
                raise OverlaceError(f'The loop has no array "{name}".{suggestion(name, known)}')
            old, new = self._given[name], typed(name, value)
            if new.shape != old.shape:
                raise OverlaceError(f'"{name}" has {new.size:,} values, and the plan {old.size:,}.')
            if new.dtype.kind == "c" and old.dtype.kind != "c":
                raise OverlaceError(f'The plan was built for {old.dtype} in "{name}", not complex.')
            converted = new.astype(old.dtype, copy=False)
            if old.dtype.kind in "biu" and converted is not new and (converted != new).any():
                raise OverlaceError(
                    f'The plan was built for {old.dtype} in "{name}", which cannot hold these values.'
                )
            self._given[name] = converted
            self.arrays[name] = self._upload(name)

    def reset(self) -> None:
        """Give the written arrays their first values again."""
        for name in self.loop.written:
            if is_on_device(self.arrays[name]):
                self.arrays[name][...] = self._given[name]
            else:
                self.executor.upload(self.arrays[name], self._given[name])
        self.executor.upload(self.state, np.zeros(2, np.int32))

    def output(self, name: str) -> Any:
        """In the type and shape that the user gave."""
        array, like = self.arrays[name], self.loop.declared[name]
        if is_on_device(array):
            array = array.copy()
        else:
            array = self.executor.download(array, np.empty_like(self._given[name]))
        return array.astype(like.dtype.name, copy=False).reshape(like.shape)

    def outputs(self) -> dict[str, Any]:
        return {name: self.output(name) for name in self.loop.written}

    def _upload(self, name: str) -> Any:
        value = self._given[name]
        if not value.ndim:
            return value
        if is_on_device(value) and self.executor.name == "cuda":
            return value.copy() if name in self.loop.written else value
        self._given[name] = on_host(value)
        return self.executor.array(self._given[name])


class Runner:
    def __init__(self, on_device: DeviceArrays, strategy: str, groups: tuple[Group, ...]) -> None:
        self._on_device = on_device
        loop, executor = on_device.loop, on_device.executor
        layout = lay_out(strategy, groups, loop.host_offsets)
        source = kernel_source(loop, strategy, executor.name)
        if "cl_khr_fp64" in source and not executor.properties().has_fp64:
            raise OverlaceError(
                f"{executor.device} has no float64. Use float32 for the result, arrays and numbers."
            )
        with pointing_at_code(loop, source):
            kernel_named = executor.compile(
                source, f'The loop "{loop.name}"', with_children=strategy in WITH_CHILDREN
            )
        scratch = {
            name: executor.array(values) for name, values in scratch_of(loop, layout).items()
        }
        self._launches = [
            (
                kernel_named(launch.kernel),
                launch.blocks,
                [scratch[arg] if isinstance(arg, str) else np.int32(arg) for arg in launch.args],
            )
            for launch in layout.launches
            if launch.blocks
        ]
        self.passes = 0

    def launch_pass(self, number: int) -> None:
        """Launch one pass, and return without waiting for it."""
        on_device = self._on_device
        shared = [*on_device.arrays.values(), on_device.state, np.int32(number)]
        for kernel, blocks, args in self._launches:
            on_device.executor.launch(kernel, blocks, BLOCK, [*args, *shared])

    def run(self) -> int:
        """Return the host's time from the first launch until all is done."""
        on_device, executor = self._on_device, self._on_device.executor
        on_device.reset()
        state = np.zeros(2, np.int32)
        executor.finish()
        began_ns, self.passes = time.perf_counter_ns(), 0
        while self.passes < max(state[0], 1) and not state[1]:
            self.launch_pass(self.passes)
            self.passes += 1
            if on_device.loop.repeats:
                executor.download(on_device.state, state)
        executor.finish()
        time_ns = time.perf_counter_ns() - began_ns
        if error := executor.download(on_device.state, state)[1]:
            raise OverlaceError(f"A launch from the device failed with CUDA's error {error}.")
        return time_ns


def scratch_of(loop: NestedLoop, layout: Layout) -> dict[str, Any]:
    partials = np.zeros(layout.partials * (loop.components or 1), result_dtype(loop))
    return {**layout.tables, "partials": partials}


def result_bytes(loop: NestedLoop) -> int:
    return np.dtype(result_dtype(loop)).itemsize * (loop.components or 1)


def median_times_ns(runners: list[Runner], budget_ns: int = _TIMING_NS) -> list[int]:
    """Time each after a first run, in turns, so that a brief disturbance affects all alike."""
    for runner in runners:
        runner.run()
    times_ns: list[list[int]] = [[] for _ in runners]
    for _ in range(_MAX_TIMED_RUNS):
        for runner, samples_ns in zip(runners, times_ns, strict=True):
            if sum(samples_ns) < budget_ns:
                samples_ns.append(runner.run())
    return [round(median(samples_ns)) for samples_ns in times_ns]
