"""Runs kernels and copies on OpenCL queues, through pyopencl. A queue stands for a stream."""

import importlib
import os
import re
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import numpy as np

from overlace.backends.base import (
    Array,
    Copy,
    DeviceProperties,
    Launch,
    Order,
    Timing,
    UnavailableError,
    check_argument_count,
    host_buffers_for,
    read_source,
    wrong_argument,
)
from overlace.backends.nvrtc import compile_error
from overlace.backends.opencl_devices import avoid_unwritable_caches, first_device, properties_of
from overlace.errors import OverlaceError, missing_extra, suggestion

_STANDARD_ERROR = 2
_NUMPY_TYPES = {"float": "float32", "double": "float64"} | {
    f"{sign}{name}": f"{sign}int{bits}"
    for sign in ("", "u")
    for name, bits in (("char", 8), ("short", 16), ("int", 32), ("long", 64))
}


class OpenClBackend:
    name = "opencl"

    def __init__(self) -> None:
        avoid_unwritable_caches()
        try:
            self._cl = cl = importlib.import_module("pyopencl")
        except ImportError as error:
            raise UnavailableError(
                missing_extra("Running on OpenCL needs pyopencl", "opencl")
            ) from error
        self._device = first_device(cl)
        self.device: str = self._device.name.strip()
        self.is_cpu = bool(self._device.type & cl.device_type.CPU)
        self.memory_bytes: int = self._device.global_mem_size
        self.host_buffers: dict[str, Array] = {}
        with self._explained(f"opening {self.device}"):
            self._context = cl.Context([self._device])
        self._buffers: dict[str, Any] = {}
        self._issuers: list[Callable[..., Any]] = []
        self._queues: list[Any] = []

    def load(self, buffers: Mapping[str, Array], work: Sequence[Launch | Copy]) -> None:
        flags = self._cl.mem_flags.READ_WRITE
        for name, like in buffers.items():
            with self._explained(f'allocating buffer "{name}"'):
                self._buffers[name] = self._cl.Buffer(self._context, flags, like.nbytes)
        self.host_buffers |= host_buffers_for(buffers, work, self._pinned)
        units = dict.fromkeys((op.source, op.defines) for op in work if isinstance(op, Launch))
        programs = {unit: self._build(*unit) for unit in units}
        with self._explained("loading the kernels"):
            self._issuers = [
                self._launcher(op, programs[op.source, op.defines])
                if isinstance(op, Launch)
                else self._copier(op)
                for op in work
            ]

    def write(self, buffer: str, contents: Array) -> None:
        with self._explained(f'writing buffer "{buffer}"'):
            self._cl.enqueue_copy(self._queue(0), self._buffers[buffer], contents).wait()

    def read(self, buffer: str, into: Array) -> None:
        with self._explained(f'reading buffer "{buffer}"'):
            self._cl.enqueue_copy(self._queue(0), into, self._buffers[buffer])

    def run(self, order: Order) -> int:
        profiles, _ = self._run(order)
        return max(profile.end for profile in profiles) - min(profile.start for profile in profiles)

    def run_behind_first(self, order: Order) -> Timing:
        profiles, calls_ns = self._run(order)
        return Timing(
            calls_ns=sum(calls_ns[1:]),
            device_ns=max(profile.end for profile in profiles) - profiles[0].end,
            last_step_ns=profiles[-1].end - profiles[-1].start,
        )

    def round_trip_ns(self, op: int) -> int:
        with self._explained("running a kernel"):
            queue = self._queue(0)
            began_ns = time.perf_counter_ns()
            self._issuers[op](queue, wait_for=[])
            queue.finish()
            return time.perf_counter_ns() - began_ns

    def properties(self) -> DeviceProperties:
        with self._explained(f"asking about {self.device}"):
            return properties_of(self._cl, self._device)

    def energy_counter(self) -> Callable[[], int] | None:
        return None

    def close(self) -> None:
        for held in (self._issuers, self._buffers, self._queues, self.host_buffers):
            held.clear()

    @contextmanager
    def _explained(self, doing: str) -> Iterator[None]:
        try:
            yield
        except self._cl.Error as error:
            raise OverlaceError(f"OpenCL failed while {doing}: {error}.") from error

    def _run(self, order: Order) -> tuple[list[Any], list[int]]:
        """Each step's timestamps on the device, and its call's time on the host."""
        done: dict[int, Any] = {}
        events, calls_ns = [], []
        with self._explained("running the plan"):
            queues = [self._queue(number) for number in range(len(order.priorities))]
            try:
                for step in order.steps:
                    waits = [done[op] for op in step.waits]
                    began_ns = time.perf_counter_ns()
                    done[step.op] = self._issuers[step.op](queues[step.stream], wait_for=waits)
                    calls_ns.append(time.perf_counter_ns() - began_ns)
                    events.append(done[step.op])
                    queues[step.stream].flush()  # Or the driver may hold it back, and so reorder.
            finally:
                for queue in queues:
                    queue.finish()
            return [event.profile for event in events], calls_ns

    def _pinned(self, like: Array) -> Array:
        """OpenCL has no call for it, but drivers pin what they allocate on the host and map."""
        cl = self._cl
        with self._explained("allocating pinned memory"):
            buffer = cl.Buffer(self._context, cl.mem_flags.ALLOC_HOST_PTR, like.nbytes)
            access = cl.map_flags.READ | cl.map_flags.WRITE
            queue = self._queue(0)
            return cl.enqueue_map_buffer(queue, buffer, access, 0, like.shape, like.dtype)[0]

    def _queue(self, number: int) -> Any:
        timed = self._cl.command_queue_properties.PROFILING_ENABLE
        while len(self._queues) <= number:
            self._queues.append(self._cl.CommandQueue(self._context, properties=timed))
        return self._queues[number]

    def _build(self, source: Path, defines: Sequence[str]) -> Any:
        shown_name = source.name.replace("\\", "_").replace('"', "_")
        text = f'#line 1 "{shown_name}"\n{read_source(source)}'
        with _includable(source.absolute().parent) as included:
            options = ["-cl-kernel-arg-info", "-I", included, *(f"-D{macro}" for macro in defines)]
            return self._compile(text, str(source), options)

    def _compile(self, text: str, what: str, options: list[str]) -> Any:
        cl = self._cl
        try:
            with warnings.catch_warnings(), _without_standard_error():
                warnings.simplefilter("ignore")
                return cl.Program(self._context, text).build(options, cache_dir=False)
        except cl.Error as error:
            # pyopencl wraps the compiler's log in lines of its own.
            log = str(error).partition("Build on ")[2].partition("\n")[2] or str(error)
            remedy = "This PoCL is older than the CPU. Install your system's pocl-opencl-icd."
            hints = [remedy] if "unknown target CPU" in log else []
            raise compile_error(what, log.partition("(options:")[0], hints) from error

    def _launcher(self, launch: Launch, program: Any) -> Callable[..., Any]:
        cl, entries = self._cl, program.kernel_names.split(";")
        if launch.entry not in entries:
            raise OverlaceError(
                f'{launch.source} has no kernel "{launch.entry}".{suggestion(launch.entry, entries)}'
            )
        kernel = cl.Kernel(program, launch.entry)
        # OpenCL passes dynamic shared memory as one more parameter.
        local = [cl.LocalMemory(launch.dynamic_shared_bytes)] if launch.dynamic_shared_bytes else []
        self._check_arguments(launch, kernel, kernel.num_args - len(local))
        values = [self._buffers[arg] if isinstance(arg, str) else arg.typed for arg in launch.args]
        for index, value in enumerate(values + local):
            kernel.set_arg(index, value)
        threads = tuple(n * m for n, m in zip(launch.grid, launch.block, strict=True))
        return lambda queue, wait_for: cl.enqueue_nd_range_kernel(
            queue, kernel, threads, launch.block, wait_for=wait_for
        )

    def _check_arguments(self, launch: Launch, kernel: Any, parameter_count: int) -> None:
        """The driver checks only sizes, and would take a number for an address."""
        check_argument_count(launch, parameter_count)
        for index, arg in enumerate(launch.args):
            declared = kernel.get_arg_info(index, self._cl.kernel_arg_info.TYPE_NAME)
            if isinstance(arg, str):
                fits = declared.endswith("*")
            else:
                wanted = _NUMPY_TYPES.get(declared, arg.type)  # A typedef tells nothing.
                fits = not declared.endswith("*") and wanted.lstrip("u") == arg.type.lstrip("u")
            if not fits:
                raise wrong_argument(launch, index, f"{declared} there")

    def _copier(self, copy: Copy) -> Callable[..., Any]:
        cl, buffer = self._cl, self._buffers[copy.buffer]
        if not copy.bytes:  # OpenCL refuses an empty copy.
            return cl.enqueue_marker
        if copy.from_buffer is not None:
            origin = self._buffers[copy.from_buffer]
            return partial(cl.enqueue_copy, dest=buffer, src=origin, byte_count=copy.bytes)
        if copy.kind == "memset":
            zero = np.uint8(0)
            return partial(
                cl.enqueue_fill_buffer, mem=buffer, pattern=zero, offset=0, size=copy.bytes
            )
        host = self.host_buffers[copy.buffer].view(np.uint8)[: copy.bytes]
        target, origin = (buffer, host) if copy.kind == "h2d" else (host, buffer)
        return partial(cl.enqueue_copy, dest=target, src=origin, is_blocking=not copy.is_pinned)


@contextmanager
def _includable(folder: Path) -> Iterator[str]:
    """PoCL splits its options at spaces, quoted or not, so such a folder goes by another name."""
    if not re.search(r"[\s\"']", str(folder)):
        yield str(folder)
    elif os.name == "nt":  # Where making a link takes privileges.
        yield f'"{folder}"'
    else:
        with TemporaryDirectory() as scratch:
            link = Path(scratch) / "source"
            link.symlink_to(folder)
            yield str(link)


@contextmanager
def _without_standard_error() -> Iterator[None]:
    """Compilers built on clang print their count of errors there, beside the log."""
    saved = os.dup(_STANDARD_ERROR)
    try:
        with TemporaryFile() as sink:
            os.dup2(sink.fileno(), _STANDARD_ERROR)
            yield
    finally:
        os.dup2(saved, _STANDARD_ERROR)
        os.close(saved)
