"""An Executor that runs generated CUDA on the CPU.

It checks logic, barriers, shuffles and the order of child launches. Threads take turns only where
they wait, so it cannot show a missing atomic or fence.
"""

import ctypes
import os
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from overlace.backends.base import DeviceProperties

_HERE = Path(__file__).parent
_FOLDER = tempfile.TemporaryDirectory(prefix="cuda_on_cpu")
_MARGIN_BYTES, _RUBBISH = 64, 0x5B


class KernelFaultError(Exception):
    """A kernel did what CUDA leaves undefined."""


def as_cpp(source: str) -> str:
    return re.sub(r"(\w+)<<<(.*?)>>>", r"on_cpu::launcher(\1, \2)", source, flags=re.DOTALL)


def _gxx(source: str, *flags: str) -> Path:
    output = Path(tempfile.mkdtemp(dir=_FOLDER.name), "built")
    # Control-flow protection refuses a jump to another stack. CUDA code may read a float as an int.
    options = [
        "-std=c++17",
        "-pipe",
        "-fno-plt",
        "-fno-semantic-interposition",
        "-fcf-protection=none",
        "-fno-strict-aliasing",
        f"-I{_HERE}",
    ]
    command = ["g++", *options, "-x", "c++", "-", "-x", "none", "-o", output, *flags]
    built = subprocess.run(command, input=source, capture_output=True, text=True, timeout=120)
    assert built.returncode == 0, built.stderr
    return output


@cache
def _runtime() -> str:
    return str(_gxx('#include "cuda_on_cpu.cpp"', "-O2", "-shared", "-fPIC"))


def build(source: str, *flags: str) -> Path:
    """A program, or with -shared a library."""
    return _gxx(f'#include "cuda_on_cpu.h"\n{as_cpp(source)}', "-Og", _runtime(), *flags)


def load(library: str | Path) -> ctypes.CDLL:
    # A CUDA build of PyTorch loads the real runtime globally, whose functions would replace ours.
    return ctypes.CDLL(str(library), os.RTLD_DEEPBIND)


@cache
def _library(source: str) -> ctypes.CDLL:
    entries = [
        f'extern "C" void host_{name}(int blocks, int threads, void **args, int *sizes) '
        f"{{ on_cpu::launch_packed({name}, blocks, threads, args, sizes); }}"
        for name in re.findall(r"^(?:KERNEL|__global__ void) (\w+)\(", source, re.MULTILINE)
    ]
    flags = ("-shared", "-fPIC", "-fno-exceptions", "-nostdlib")
    return load(build("\n".join([source, *entries]), *flags))


class _Array:
    """Between margins that show a write out of bounds, and spoil a read."""

    def __init__(self, size_bytes: int) -> None:
        self._all = np.full(size_bytes + 2 * _MARGIN_BYTES, _RUBBISH, np.uint8)
        self.bytes = self._all[_MARGIN_BYTES:-_MARGIN_BYTES]
        self.pointer = np.uint64(self._all.ctypes.data + _MARGIN_BYTES)

    def is_overrun(self) -> bool:
        margins = self._all[:_MARGIN_BYTES].tobytes() + self._all[-_MARGIN_BYTES:].tobytes()
        return margins.count(_RUBBISH) != len(margins)


class CudaOnCpu:
    name = "cuda"
    device = "CUDA's threads as fibers on a CPU"
    is_cpu = True

    def __init__(self) -> None:
        self._runtime = load(_runtime())
        self._runtime.cudaGetErrorString.restype = ctypes.c_char_p

    def compile(self, source, what, *, with_children):
        assert with_children or "<<<" not in source, f"{what} would not link"
        library = _library(source)
        return lambda name: getattr(library, f"host_{name}")

    def array(self, contents):
        array = _Array(contents.nbytes)
        self.upload(array, contents)
        return array

    def upload(self, array, contents):
        array.bytes[:] = contents.view(np.uint8)

    def download(self, array, into):
        into.view(np.uint8)[:] = array.bytes
        return into

    def launch(self, kernel, blocks, threads, args):
        values = [(arg.pointer if isinstance(arg, _Array) else arg).tobytes() for arg in args]
        sizes = (ctypes.c_int * (len(values) + 1))(*map(len, values))
        kernel(blocks, threads, (ctypes.c_char_p * len(values))(*values), sizes)
        if error := self._runtime.cudaGetLastError():
            raise KernelFaultError(self._runtime.cudaGetErrorString(error).decode())
        if any(arg.is_overrun() for arg in args if isinstance(arg, _Array)):
            raise KernelFaultError("a kernel wrote outside an array")

    def finish(self):
        """A launch is over when it returns."""

    def properties(self):
        return DeviceProperties(
            name=self.device,
            architecture="sm_90",
            figures={"sm_count": 1},
            largest_buffer_bytes=2**31,
            has_fp64=True,
        )
