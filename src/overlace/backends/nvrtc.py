"""Compiles CUDA source with NVRTC, which needs no GPU and no driver."""

import importlib
import importlib.util
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from overlace.errors import OverlaceError, missing_extra

_MOST_MESSAGE_LINES = 30


class CompileError(OverlaceError):
    """The compiler refused the source. The message holds its own."""


@dataclass(frozen=True, slots=True, kw_only=True)
class CompiledKernel:
    symbol: str
    registers: int
    static_shared_bytes: int
    spilled_bytes: int  # Of one thread.


@dataclass(frozen=True, slots=True, kw_only=True)
class Compiled:
    ptx: str  # With the source's line numbers.
    cubin: bytes
    kernels: list[CompiledKernel]
    symbols: dict[str, str]  # Of the instances that were asked for.


def nearest_architecture(compute_capability: tuple[int, int] | None) -> str:
    """The newest architecture that NVRTC knows and the device can run, or else its oldest."""
    known = _checked(_nvrtc().nvrtcGetSupportedArchs())
    major, minor = compute_capability or (0, 0)
    return f"sm_{max((a for a in known if a <= 10 * major + minor), default=min(known))}"


def compile_cuda(
    text: str,
    path: Path,
    architecture: str,
    *,
    defines: Sequence[str] = (),
    instances: Sequence[str] = (),
    is_relocatable: bool = False,
    what: str | None = None,
) -> Compiled:
    """`instances` name templates to instantiate, as in "scale<float>". Headers lie beside `path`."""
    nvrtc = _nvrtc()
    options = [
        f"--gpu-architecture={architecture}",
        "--ptxas-options=-v",
        "--generate-line-info",
        "--device-as-default-execution-space",
        *["--relocatable-device-code=true"] * is_relocatable,
        "--no-cache",  # A cached result has no register counts in its log.
        *(f"--include-path={folder}" for folder in (path.absolute().parent, *_header_folders())),
        *(f"--define-macro={define}" for define in defines),
    ]
    program = _checked(nvrtc.nvrtcCreateProgram(text.encode(), path.name.encode(), 0, [], []))
    try:
        for instance in instances:
            _checked(nvrtc.nvrtcAddNameExpression(program, instance.encode()))
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        log = _text(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        if status:
            raise CompileError(_complaint(what or str(path), text, log))
        return Compiled(
            ptx=_text(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX),
            cubin=_bytes(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN),
            kernels=_kernels(log),
            symbols={
                name: _checked(nvrtc.nvrtcGetLoweredName(program, name.encode())).decode()
                for name in instances
            },
        )
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def link_with_children(relocatable: bytes, architecture: str) -> bytes:
    """Link a cubin to the runtime that launches from the device take."""
    try:
        linker = importlib.import_module("cuda.bindings.nvjitlink")
        runtime = importlib.import_module("cuda.pathfinder").find_static_lib("cudadevrt")
        handle = linker.create(1, [f"-arch={architecture}"])
    except (ImportError, RuntimeError) as error:
        raise OverlaceError(
            missing_extra("Launches from the device take nvJitLink with libcudadevrt", "cuda")
        ) from error
    try:
        linker.add_data(handle, linker.InputType.CUBIN, relocatable, len(relocatable), "kernels")
        linker.add_file(handle, linker.InputType.LIBRARY, str(runtime))
        linker.complete(handle)
        linked = bytearray(linker.get_linked_cubin_size(handle))
        linker.get_linked_cubin(handle, linked)
        return bytes(linked)
    except linker.nvJitLinkError as error:
        log = bytearray(linker.get_error_log_size(handle))
        linker.get_error_log(handle, log)
        raise CompileError(f"The kernels do not link: {log.decode(errors='replace')}") from error
    finally:
        linker.destroy(handle)


def _nvrtc() -> Any:
    try:
        nvrtc = importlib.import_module("cuda.bindings.nvrtc")
        nvrtc.nvrtcVersion()  # Loads the library.
    except (ImportError, RuntimeError) as error:
        raise OverlaceError(
            missing_extra("Compiling CUDA source takes NVRTC, which needs no GPU", "cuda")
        ) from error
    return nvrtc


def _header_folders() -> list[Path]:
    wheels = importlib.util.find_spec("nvidia")
    roots = (wheels.submodule_search_locations if wheels else None) or ()
    patterns = ("cu[0-9]*/include", "cu[0-9]*/include/cccl")
    return [found for root in roots for p in patterns for found in sorted(Path(root).glob(p))]


def _checked(returned: tuple[Any, ...]) -> Any:
    if returned[0]:
        raise OverlaceError(f"NVRTC failed with {returned[0].name}.")
    return returned[-1]


def _bytes(program: Any, get_size: Any, get_bytes: Any) -> bytes:
    buffer = bytearray(_checked(get_size(program)))
    _checked(get_bytes(program, buffer))
    return bytes(buffer)


def _text(program: Any, get_size: Any, get_bytes: Any) -> str:
    return _bytes(program, get_size, get_bytes).decode(errors="replace").rstrip("\0 \n")


def _complaint(what: str, text: str, log: str) -> str:
    lines = [line for line in log.splitlines() if line.strip()][:_MOST_MESSAGE_LINES]
    if (
        ("<<<" in text and "cudaStreamFireAndForget" not in text)
        or re.search(r"\bmain\s*\(", text)
        or "could not open source file" in log
    ):
        lines.append(
            "NVRTC compiles device code only, without the system's headers. Put host code and "
            "its #include lines between #ifndef __CUDACC_RTC__ and #endif."
        )
    return "\n".join([f"{what} does not compile:", *lines])


def _kernels(log: str) -> list[CompiledKernel]:
    def figure(report: str, pattern: str) -> int:
        return int(found[1]) if (found := re.search(pattern, report)) else 0

    return [
        CompiledKernel(
            symbol=report.partition("'")[0],
            registers=figure(report, r"Used (\d+) registers"),
            static_shared_bytes=figure(report, r"(\d+) bytes smem"),
            spilled_bytes=figure(report, r"(\d+) bytes spill stores"),
        )
        for report in log.split("Compiling entry function '")[1:]
    ]
