"""Compiles CUDA source with NVRTC, which needs no GPU and no driver."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from overlace.backends import toolkit
from overlace.backends.base import UnavailableError
from overlace.errors import OverlaceError, install_command, missing_extra

_MAX_MESSAGE_LINES = 30
_FIRST_WITH_CACHE = (12, 9)
_OLDEST_OF_CUDA_12 = 50  # Maxwell.
_MISSING_HEADER = re.compile(r'(?:cannot|could not) open source file "([^"]+)"')
# A part of CUDA's headers, by one of its files, and the names that are included from it.
_CUDA_HEADERS = {
    "cuda_runtime.h": r"cuda(_runtime|_runtime_api|_fp\d+|_bf16)?\.h|cooperative_groups.*|mma\.h",
    "crt/host_defines.h": r"crt/.*",
    "cuda/std/version": r"(cuda|cub|nv|thrust)/.*",
}


class CompileError(OverlaceError):
    """The compiler refused the source. The message holds the start of its log."""

    log = ""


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

    def parameter_bytes(self, symbol: str) -> list[int]:
        """The size of each of a kernel's parameters. Drivers before 550 cannot tell."""
        declared = self.ptx.partition(f".entry {symbol}(")[2].partition(")")[0]
        sizes = re.findall(r"\.param\b[^,]*?\.[a-z](\d+)\s[^,\[]*(?:\[(\d+)\])?", declared)
        return [int(bits) // 8 * int(length or 1) for bits, length in sizes]


def nvrtc_version() -> tuple[int, int]:
    return _nvrtc().nvrtcVersion()[1:]


def nearest_architecture(
    compute_capability: tuple[int, int] | None, known: Sequence[int] = ()
) -> str:
    """For code that is only read: the newest that is no newer than the GPU, or else the oldest.

    `known` are those of another compiler than NVRTC.
    """
    known = known or _checked(_nvrtc().nvrtcGetSupportedArchs())
    major, minor = compute_capability or (0, 0)
    return f"sm_{max((a for a in known if a <= 10 * major + minor), default=min(known))}"


def runnable_architecture(gpu: str, compute_capability: tuple[int, int]) -> str:
    """For code that is run. A cubin loads only within its own major architecture."""
    known = _checked(_nvrtc().nvrtcGetSupportedArchs())
    major, minor = compute_capability
    exact = 10 * major + minor
    # Not the nearest: code for a Jetson's architecture, such as sm_101, runs on no other.
    for architecture in (exact, 10 * major):
        if architecture in known:
            return f"sm_{architecture}"
    if exact > min(known):
        remedy = f"Install a newer NVRTC: {install_command('cuda')} --upgrade"
    elif exact >= _OLDEST_OF_CUDA_12:
        remedy = f"CUDA 12 can. Install it with: {install_command('cuda12')}"
    else:
        remedy = "Use --backend opencl."
    raise UnavailableError(f"{_nvrtc_name()} cannot compile for {gpu} (sm_{exact}). {remedy}")


def compile_cuda(
    text: str,
    path: Path,
    architecture: str,
    *,
    defines: Sequence[str] = (),
    include_dirs: Sequence[Path] = (),
    instances: Sequence[str] = (),
    is_relocatable: bool = False,
    what: str | None = None,
) -> Compiled:
    """`instances` name templates to instantiate, as in "scale<float>". Headers lie beside `path`."""
    nvrtc = _nvrtc()
    folders = toolkit.header_folders()
    options = [
        f"--gpu-architecture={architecture}",
        "--ptxas-options=-v",
        "--generate-line-info",
        "--device-as-default-execution-space",
        *(["--relocatable-device-code=true"] if is_relocatable else []),
        # A cached result has no register counts in its log.
        *(["--no-cache"] if nvrtc_version() >= _FIRST_WITH_CACHE else []),
        *(
            f"--include-path={folder}"
            for folder in (path.absolute().parent, *include_dirs, *folders)
        ),
        *(f"--define-macro={define}" for define in defines),
    ]
    program = _checked(nvrtc.nvrtcCreateProgram(text.encode(), path.name.encode(), 0, [], []))
    try:
        for instance in instances:
            _checked(nvrtc.nvrtcAddNameExpression(program, instance.encode()))
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        log = _text(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        if status == nvrtc.nvrtcResult.NVRTC_ERROR_COMPILATION:
            raise _refusal(what or str(path), text, log, folders)
        if status:
            raise OverlaceError(
                f"{_nvrtc_name()} failed with {status.name}, which is no fault of the source: {log}"
            )
        return Compiled(
            ptx=_text(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX),
            cubin=_bytes(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN),
            kernels=kernels_in_log(log),
            symbols={
                name: _checked(nvrtc.nvrtcGetLoweredName(program, name.encode())).decode()
                for name in instances
            },
        )
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def link_with_children(relocatable: bytes, architecture: str) -> bytes:
    """Link a cubin to the device runtime, which dynamic parallelism needs."""
    try:
        linker = toolkit.bindings_of("nvJitLink")
        runtime = toolkit.device_runtime()
        handle = linker.create(1, [f"-arch={architecture}"])
    except Exception as error:  # Its type depends on what is missing, and on the version.
        raise UnavailableError(_cannot_link(str(error).partition("\n")[0])) from error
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
        message = log.decode(errors="replace").strip("\0 \n") or str(error)
        if re.search(r"Undefined reference to '(?!_*cuda)", message):
            raise CompileError(f"The kernels do not link: {message}") from error
        raise UnavailableError(_cannot_link(f"{runtime}: {message}")) from error
    finally:
        linker.destroy(handle)


@cache
def why_children_do_not_link(architecture: str) -> str | None:
    """Why this installation cannot link launches from the device, or None if it can."""
    source = "__global__ void child() {} __global__ void parent() { child<<<1, 1>>>(); }"
    compiled = compile_cuda(source, Path("children.cu"), architecture, is_relocatable=True)
    try:
        link_with_children(compiled.cubin, architecture)
    except UnavailableError as error:
        return str(error)
    return None


def _cannot_link(cause: str) -> str:
    major, _ = nvrtc_version()
    # CUDA 12's wheels hold libcudadevrt from 12.9 on.
    wheels = "12.9" if major == 12 else major
    return (
        f"Launches from the device need nvJitLink and libcudadevrt of CUDA {major} ({cause}). "
        f"Set CUDA_HOME to such a toolkit, or run: "
        f"pip install 'cuda-toolkit[nvrtc,nvjitlink,cudart]=={wheels}.*'"
    )


def _nvrtc() -> Any:
    try:
        nvrtc = toolkit.bindings_of("nvrtc")
        nvrtc.nvrtcVersion()  # Loads the library.
    except (ImportError, OSError, RuntimeError) as error:
        raise UnavailableError(
            toolkit.missing_cuda("Compiling CUDA source needs NVRTC, but no GPU")
        ) from error
    return nvrtc


def _nvrtc_name() -> str:
    return "NVRTC {}.{}".format(*nvrtc_version())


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


def _refusal(what: str, text: str, log: str, folders: list[Path]) -> OverlaceError:
    missing = _MISSING_HEADER.search(log)
    for file, names in _CUDA_HEADERS.items():
        is_installed = any((folder / file).exists() for folder in folders)
        if missing and re.fullmatch(names, missing[1]) and not is_installed:
            extra = toolkit.EXTRAS.get(nvrtc_version()[0], "cuda")
            return UnavailableError(
                missing_extra(f"CUDA's header {missing[1]} is not installed", extra)
            )
    hints = []
    if log.startswith("Command-line error"):
        return OverlaceError(f"NVRTC refuses a definition for {what}. {log.splitlines()[0]}")
    if re.search(r"#\s*include\s*.(cub/cub\.cuh|cub/device/|thrust/)", text):
        hints.append(
            "NVRTC cannot compile Thrust's and CUB's host code. Include only the headers that the "
            "kernels use, such as <cub/block/block_reduce.cuh>."
        )
    if (
        ("<<<" in text and "cudaStreamFireAndForget" not in text)
        or re.search(r"\bmain\s*\(", text)
        or missing
    ):
        hints.append(
            "NVRTC compiles device code only, without the system's headers. Put host code and "
            "its #include lines between #ifndef __CUDACC_RTC__ and #endif."
        )
    return compile_error(what, log, hints)


def compile_error(what: str, log: str, hints: Sequence[str] = ()) -> CompileError:
    lines = [line for line in log.splitlines() if line.strip()][:_MAX_MESSAGE_LINES]
    error = CompileError("\n".join([f"{what} does not compile:", *lines, *hints]))
    error.log = log
    return error


def kernels_in_log(log: str) -> list[CompiledKernel]:
    def figure(report: str, pattern: str) -> int:
        return int(match[1]) if (match := re.search(pattern, report)) else 0

    return [
        CompiledKernel(
            symbol=report.partition("'")[0],
            registers=figure(report, r"Used (\d+) registers"),
            static_shared_bytes=figure(report, r"(\d+) bytes smem"),
            spilled_bytes=figure(report, r"(\d+) bytes spill stores"),
        )
        for report in log.split("Compiling entry function '")[1:]
    ]
