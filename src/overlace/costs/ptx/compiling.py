"""From a file of CUDA or PTX to PTX and registers, with whichever compiler can do it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from overlace.backends import nvcc, nvrtc
from overlace.backends.base import UnavailableError
from overlace.backends.nvrtc import Compiled, CompileError
from overlace.costs.ptx.device_code import HOST_HEADER, device_code

PTX_TARGET = re.compile(r"^\s*\.target\s+sm_(\d+)([a-z]?)", re.MULTILINE)
_MISSING_HEADER = re.compile(r'open source file "(.+?)"|fatal error: (.+): No such file')
_NO_HOST_CODE = "the host code is left out, and a template may need --entry 'name<...>'."
_GET_NVCC = "Put nvcc on the PATH, or run: pip install 'cuda-toolkit[nvcc]==13.0.*'. It needs g++."


@dataclass(slots=True, kw_only=True)
class Compiler:
    path: Path
    compute_capability: tuple[int, int] | None
    entry: str | None
    defines: Sequence[str]
    include_dirs: Sequence[Path]
    architecture: str = field(default="", init=False)  # Of the last compilation.
    note: str | None = field(default=None, init=False)
    _results: dict[str, Compiled] = field(default_factory=dict, init=False)

    @property
    def _instance(self) -> str | None:
        return self.entry if self.entry and "<" in self.entry else None

    def is_ptx(self, text: str) -> bool:
        suffix = self.path.suffix
        return suffix == ".ptx" or (suffix != ".cu" and bool(PTX_TARGET.search(text)))

    def compile(self, text: str) -> Compiled:
        if text not in self._results:
            try:
                self._results[text] = self._compile(text)
            except CompileError as error:
                self._results[text] = self._without_header(text, error)
        return self._results[text]

    def _without_header(self, text: str, error: CompileError) -> Compiled:
        if not (missing := _MISSING_HEADER.search(str(error))):
            raise error
        header = missing[1] or missing[2]
        hint = f"Give the folder that holds {header} with -I DIR."
        if HOST_HEADER.fullmatch(header):
            try:
                compiled = self._compile(device_code(text, self.path, self.include_dirs))
            except CompileError as remaining:
                hint += f"\nWithout that header and the host code, {remaining}"
            else:
                self.note = f"{header} was not found, so {_NO_HOST_CODE} {hint}"
                if any("EmptyKernel" not in kernel.symbol for kernel in compiled.kernels):
                    return compiled
                hint += " Or name a template's instance, as in --entry 'scale<float>'."
        raise CompileError(f"{error}\n{hint}") from None

    def _compile(self, text: str) -> Compiled:
        """NVRTC is several times as fast as nvcc, but takes only device code."""
        is_ptx = self.is_ptx(text)
        no_nvcc = _GET_NVCC
        if program := nvcc.find_nvcc():
            if not is_ptx and not re.search(r"<<<|cub/cub\.cuh|thrust/", text):
                with suppress(CompileError, UnavailableError):
                    if (compiled := self._with_nvrtc(text)).kernels:
                        return compiled
            try:
                return self._with_nvcc(program, text, is_ptx)
            except UnavailableError as error:
                no_nvcc = str(error)
        if is_ptx:
            raise UnavailableError(f"The registers of PTX come from nvcc. {no_nvcc}")
        with suppress(CompileError):
            return self._with_nvrtc(text)
        self.note = f"Without nvcc, {_NO_HOST_CODE} {no_nvcc}"
        try:
            return self._with_nvrtc(device_code(text, self.path, self.include_dirs))
        except CompileError as error:
            raise CompileError(f"{error}\nnvcc compiles more than NVRTC. {no_nvcc}") from None

    def _with_nvrtc(self, text: str) -> Compiled:
        self.architecture = nvrtc.nearest_architecture(self.compute_capability)
        return nvrtc.compile_cuda(
            text,
            self.path,
            self.architecture,
            defines=self.defines,
            include_dirs=self.include_dirs,
            instances=[self._instance] if self._instance else [],
        )

    def _with_nvcc(self, program: str, text: str, is_ptx: bool) -> Compiled:
        known = nvcc.architectures(program)
        self.architecture = target = nvrtc.nearest_architecture(self.compute_capability, known)
        if is_ptx and (written_for := PTX_TARGET.search(text)):
            if written_for[2] or int(written_for[1]) > int(target.removeprefix("sm_")):
                self.architecture = f"sm_{written_for[1]}"
                target = self.architecture + written_for[2]
        elif target == "sm_90" and "wgmma" in text:
            target = "sm_90a"
        return nvcc.compile_with_nvcc(
            program,
            text,
            self.path,
            target,
            defines=self.defines,
            include_dirs=self.include_dirs,
            instance=None if is_ptx else self._instance,
            is_ptx=is_ptx,
        )
