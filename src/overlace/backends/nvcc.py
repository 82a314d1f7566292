"""Compiles the device code of a whole CUDA program with nvcc. Nothing is linked or run.

nvcc hands its arguments to a shell, so none of them holds the user's text: the source and its macros
are written to a temporary folder, and the folders of headers are linked from there.
"""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from overlace.backends.base import UnavailableError
from overlace.backends.nvrtc import Compiled, CompileError, compile_error, kernels_in_log

_SOURCE, _MACROS, _HEADERS = "overlace_source", "overlace_macros.h", "overlace_headers"
_TIMEOUT_S = 600
# What only some programs need: the compiler's complaint, and the flag that answers it.
_FLAGS_ON_DEMAND = {
    r"separate compilation|Unresolved extern": "--relocatable-device-code=true",
    r"C\+\+20|std=c\+\+20|\"(concept|requires|consteval)\"": "--std=c++20",
    r"unsupported (GNU|clang) version": "--allow-unsupported-compiler",
}


def find_nvcc() -> str | None:
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    wheels = [wheel for root in sys.path for wheel in Path(root, "nvidia").glob("cu[0-9]*")]
    folders = os.pathsep.join(str(Path(root, "bin")) for root in (*toolkits, *wheels) if root)
    found = shutil.which("nvcc") or shutil.which("nvcc", path=folders)
    return found and str(Path(found).absolute())


@cache
def architectures(nvcc: str) -> list[int]:
    listed = _run([nvcc, "--list-gpu-code"], None).stdout
    if known := [int(number) for number in re.findall(r"\bsm_(\d+)\b", listed)]:
        return known
    raise UnavailableError(f"{nvcc} lists no GPU that it compiles for: {listed.strip()}")


def compile_with_nvcc(
    nvcc: str,
    text: str,
    path: Path,
    architecture: str,
    *,
    defines: Sequence[str] = (),
    include_dirs: Sequence[Path] = (),
    instance: str | None = None,
    is_ptx: bool = False,
) -> Compiled:
    """`instance` names a template to instantiate, as in "scale<float>"."""
    source = f"{_SOURCE}.{'ptx' if is_ptx else 'cu'}"
    folders = [folder.absolute() for folder in (path.parent, *include_dirs)]
    links = {f"{_HEADERS}{at}": folder for at, folder in enumerate(folders)}
    beside, *included = links
    command = [
        *(nvcc, source, "--cubin", "--keep", f"--gpu-architecture={architecture}"),
        *("--ptxas-options=-v", "--generate-line-info", "--disable-warnings"),
        *("--extended-lambda", "--expt-relaxed-constexpr", f"--pre-include={_MACROS}"),
        f"--compiler-options=-iquote,{beside},-idirafter,{beside}",
        *(f"--include-path={link}" for link in included),
    ]
    if instance:
        text += f'\n#line 1 "--entry"\n__device__ void* overlace_instance = (void*){instance};\n'
    macros = (d.replace("=", " ", 1) if "=" in d else f"{d} 1" for d in defines)
    with TemporaryDirectory(prefix="overlace-") as temporary:
        work = Path(temporary).resolve()
        (work / source).write_text(text, encoding="utf-8")
        (work / _MACROS).write_text("".join(f"#define {m}\n" for m in macros), encoding="utf-8")
        for link, folder in links.items():
            (work / link).symlink_to(folder)
        run = _run(command, work)
        if run.returncode and (
            flags := [
                flag for need, flag in _FLAGS_ON_DEMAND.items() if re.search(need, run.stdout)
            ]
        ):
            run = _run([*command, *flags], work)
        real = {source: path.name, _MACROS: "-D"} | {f"{n}/": f"{f}/" for n, f in links.items()}
        ours = re.compile(rf"(?:{re.escape(str(work))}/)?(?:\./)?({'|'.join(real)})")

        def with_real_names(output: str) -> str:
            return ours.sub(lambda match: real.get(match[1], match[0]), output)

        if run.returncode:
            raise _refusal(nvcc, path, with_real_names(run.stdout))
        ptx = with_real_names((work / f"{_SOURCE}.ptx").read_text("utf-8", errors="replace"))
    named = re.search(r"\boverlace_instance = ([\w$]+)", ptx)
    symbols = {instance: named[1]} if instance and named else {}
    return Compiled(ptx=ptx, cubin=b"", kernels=kernels_in_log(run.stdout), symbols=symbols)


def _run(command: list[str], folder: Path | None) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            cwd=folder,
            env=os.environ | {"LC_ALL": "C", "TMPDIR": "."},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT_S,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnavailableError(f"{command[0]} does not run: {error}") from error


def _refusal(nvcc: str, path: Path, log: str) -> CompileError | UnavailableError:
    if re.search(r"nvcc fatal|cc1plus'|: not found", log):
        return UnavailableError(f"{nvcc} does not work. It needs g++. {' '.join(log.split())}")
    return compile_error(str(path), log)
