"""Launch shapes and counts from CUDA source or PTX."""

import math
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from overlace.backends.nvrtc import CompiledKernel
from overlace.costs.ptx import signatures
from overlace.costs.ptx.blocks import Dim3, PtxKernel, SourceLocation, parse_kernels
from overlace.costs.ptx.caches import refetched_bytes
from overlace.costs.ptx.compiling import PTX_TARGET, Compiler
from overlace.costs.ptx.notes import assumptions, doubt, flags_for, merged, reasons_for_no_time
from overlace.costs.ptx.stated_block import stated_block
from overlace.costs.ptx.ties import block_tie
from overlace.costs.ptx.values import STRUCTURE, Unknown
from overlace.costs.ptx.walk import WalkResult, walk
from overlace.errors import OverlaceError, suggestion
from overlace.formats.base import Source
from overlace.hardware.device import Device
from overlace.hardware.occupancy import occupancy

_USUAL_BLOCK = 256
_MAX_STEPS, _MAX_STEPS_OF_FILE = 500_000, 5_000_000  # The first takes a few seconds.
_MATRIX_SIDE = re.compile(r"(?i)[nmwh]|n[xy]|ld\w?|\w*(width|height|rows|cols|columns)\w?")
_TRAFFIC = (
    "Counts come from the PTX of a sample of blocks. Assumed: L1 serves a block's repeated reads, "
    "L2 starts empty and serves those of blocks that run at once, and pointers do not overlap."
)


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceOptions:
    grid: Dim3 | None
    block: Dim3 | None
    shared_bytes: int | None  # Dynamic.
    entry: str | None
    defines: Sequence[str]
    arguments: Mapping[str, int]
    trips: Mapping[int | None, int]  # By line. None: for every other loop that needs it.
    include_dirs: Sequence[Path] = ()
    # Copies made with `replace` share it, so that another launch of the file compiles nothing.
    compilers: dict[object, Compiler] = field(default_factory=dict, compare=False, repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceKernel:
    name: str
    columns: dict[str, float]  # For `Launches.of`.
    notes: list[str]  # About the whole file, the same for each of its kernels.
    block_tie: str | None  # Why the block's shape cannot change. None: it can.
    doubt: tuple[float, float]  # Factors by which assumptions widen the interval, down and up.


@dataclass(slots=True, kw_only=True)
class _Kernel:
    compiled: CompiledKernel
    ptx: PtxKernel
    parameters: list[signatures.Parameter]
    block: Dim3
    tie: str | None
    obstacle: str | None = None  # Why it is not counted.
    walked: WalkResult | None = None
    remarks: list[str] = field(default_factory=list)


def is_cuda_source(source: Source) -> bool:
    text = source.head_text
    is_document = source.head.startswith(b"SQLite") or text.lstrip()[:1] in "{["
    return source.path.suffix in (".cu", ".cuh", ".ptx") or (
        not is_document and bool(re.search(r"\b__global__\s", text) or PTX_TARGET.search(text))
    )


def count_source(source: Source, device: Device, options: SourceOptions) -> list[SourceKernel]:
    path, text = source.path, _text_of(source)
    compiler = Compiler(
        path=path,
        compute_capability=device.compute_capability,
        entry=options.entry,
        defines=options.defines,
        include_dirs=options.include_dirs,
    )
    key = path, device.compute_capability, options.entry, *options.defines
    compiler = options.compilers.setdefault(key, compiler)
    compiled = compiler.compile(text)
    chosen = signatures.chosen_kernels(compiled, options.entry, path)
    is_ptx = compiler.is_ptx(text)
    parsed = parse_kernels(compiled.ptx, [k.symbol for k in chosen], has_source=not is_ptx)
    kernels = [_kernel(k, parsed[k.symbol], path, text, options) for k in chosen]
    _check_flags(kernels, path, options)
    max_steps = min(_MAX_STEPS, _MAX_STEPS_OF_FILE // len(kernels))
    for kernel in kernels:
        _follow(kernel, options, max_steps)
        if sides := _guessed_sides(kernel, options):
            _follow(kernel, replace(options, arguments={**options.arguments, **sides}), max_steps)
    # --trips counts the source's trips, so the loops that it sets must not be unrolled.
    looping = {k.compiled.symbol: k for k in kernels if k.walked and k.walked.unknown_loops}
    if options.trips and looping and not is_ptx:
        own = {symbol: k for symbol, k in looping.items() if _is_in(k.ptx, path)}
        loops = {loop for k in own.values() if k.walked for loop in k.walked.unknown_loops}
        rolled = compiler.compile(_without_unrolling(text, loops)).ptx if own else ""
        for symbol, ptx in parse_kernels(rolled, own, has_source=True).items():
            own[symbol].ptx = ptx
            _follow(own[symbol], options, max_steps)
        for symbol in looping.keys() - own.keys():
            looping[symbol].remarks.append("in a header, --trips counts trips after unrolling.")
    columns = [_columns(kernel, device, options) for kernel in kernels]
    notes = list(_notes(kernels, path, options))
    if any("warp_instructions" in counted for counted in columns):
        notes.append(_TRAFFIC)
    if compiler.note:
        notes.append(compiler.note)
    if compiler.architecture != device.architecture:
        notes.append(
            f"The code cannot be compiled for {device.name}, so registers and instructions are "
            f"those of {compiler.architecture}."
        )
    return [
        SourceKernel(
            name=signatures.demangled(k.compiled.symbol),
            columns=c,
            notes=notes,
            block_tie=k.tie,
            doubt=doubt(
                k.walked, k.compiled.spilled_bytes, c.get("dram_bytes", 0), device.l2_bytes
            ),
        )
        for k, c in zip(kernels, columns, strict=True)
    ]


def _text_of(source: Source) -> str:
    with source.open() as file:
        return re.sub(r"\r\n?", "\n", file.read().decode(source.encoding, errors="replace"))


def _is_in(ptx: PtxKernel, path: Path) -> bool:
    return Path(ptx.file or path).name == path.name


def _kernel(
    compiled: CompiledKernel, ptx: PtxKernel, path: Path, text: str, options: SourceOptions
) -> _Kernel:
    program = text
    if ptx.file and not _is_in(ptx, path) and Path(ptx.file).is_file():
        text = _text_of(Source(Path(ptx.file)))
        program += f"\n{text}"
    block, remarks = options.block or ptx.required_block, []
    if not block and (stated := stated_block(compiled.symbol, ptx, program, options.defines)):
        block, shape = stated[0], "x".join(map(str, stated[0])).removesuffix("x1")
        remarks = [f"--block {shape.removesuffix('x1')} is taken from {stated[1]}."]
    usual = ptx.required_block or (min(ptx.max_threads or _USUAL_BLOCK, _USUAL_BLOCK), 1, 1)
    kernel = _Kernel(
        compiled=compiled,
        ptx=ptx,
        parameters=signatures.parameters_of(compiled.symbol, ptx, text),
        block=block or usual,
        tie=block_tie(ptx, block),
        remarks=remarks,
    )
    threads = math.prod(kernel.block)
    if ptx.required_block and kernel.block != usual:
        kernel.block, kernel.obstacle = usual, f"--block does not suit, as {kernel.tie}."
    elif ptx.max_threads and threads > ptx.max_threads:
        kernel.block = usual
        kernel.obstacle = (
            f"a block cannot have {threads:,} threads, as the limit in its __launch_bounds__ is "
            f"{ptx.max_threads:,}."
        )
    elif not block:
        remarks.append(f"without --block, a block is assumed to have {threads} threads.")
        if kernel.tie or "%tid.y" in ptx.operands:
            kernel.obstacle = (
                "a time needs the launch's own block. Give --block, as in 256 or 16x16."
            )
    return kernel


def _check_flags(kernels: list[_Kernel], path: Path, options: SourceOptions) -> None:
    known = dict.fromkeys(p.name for k in kernels for p in k.parameters if not p.is_pointer)
    for name in options.arguments.keys() - known.keys():
        raise OverlaceError(
            f'No kernel in {path} has a number called "{name}" among its parameters.'
            f"{suggestion(name, known)} The numbers are: {', '.join(known) or 'none'}."
        )
    if options.block and all(kernel.obstacle for kernel in kernels):
        name = signatures.function_of(kernels[0].compiled.symbol)
        raise OverlaceError(f'Kernel "{name}": {kernels[0].obstacle}')


def _follow(kernel: _Kernel, options: SourceOptions, max_steps: int) -> None:
    if options.grid is None or kernel.obstacle:
        return
    arguments: dict[str, int | Unknown | None] = {}
    for (symbol, kind), (name, is_pointer) in zip(
        kernel.ptx.parameters.items(), kernel.parameters, strict=True
    ):
        unknown = frozenset({name}) if is_pointer is False else None
        given = None if is_pointer else options.arguments.get(name, unknown)
        arguments[symbol] = STRUCTURE if kind == "b8" else given

    def trips_at(line: int) -> int:
        return options.trips.get(line, options.trips.get(None, 1))

    try:
        kernel.walked = walk(kernel.ptx, options.grid, kernel.block, arguments, trips_at, max_steps)
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        # PTX grows with each release, and one strange instruction must not lose the other kernels.
        kernel.walked = None
        kernel.obstacle = f"no time, as the PTX cannot be followed ({error}). Use Nsight Compute."


def _guessed_sides(kernel: _Kernel, options: SourceOptions) -> dict[str, int]:
    """Without a matrix's width, walking down a column would pass for coalesced."""
    walked, (blocks_x, blocks_y, _) = kernel.walked, options.grid or (1, 1, 1)
    if not walked or walked.unknown_loops or blocks_y == 1:
        return {}
    names = sorted(filter(_MATRIX_SIDE.fullmatch, walked.unknown_addresses))
    side = max(blocks_x * kernel.block[0], blocks_y * kernel.block[1])
    if names:
        kernel.remarks.append(
            f"the matrix is taken to be {side:,} wide and high, like the launch. "
            f"Give {flags_for(frozenset(names))}."
        )
    return dict.fromkeys(names, side)


def _without_unrolling(text: str, loops: Iterable[SourceLocation]) -> str:
    lines = text.split("\n")
    for line, column in sorted(loops, reverse=True):
        code = lines[line - 1] if 0 < line <= len(lines) else ""
        if re.match(r"(for|while|do)\b", code[column - 1 :]):
            lines[line - 1] = f'{code[: column - 1]}_Pragma("unroll 1") {code[column - 1 :]}'
            lines[line - 2] = re.sub(r"^\s*#\s*pragma\s+unroll.*", "", lines[line - 2])
    return "\n".join(lines)


def _columns(kernel: _Kernel, device: Device, options: SourceOptions) -> dict[str, float]:
    dynamic_bytes = options.shared_bytes or 0
    columns: dict[str, float] = {
        "threads_per_block": math.prod(kernel.block),
        "block_x": kernel.block[0],
        "block_y": kernel.block[1],
        "registers": kernel.compiled.registers,
        "shared_bytes": kernel.compiled.static_shared_bytes + dynamic_bytes,
    }
    if options.grid:
        columns["blocks"] = math.prod(options.grid)
    if kernel.walked and not any(reasons_for_no_time(kernel.walked, options.trips)):
        columns |= kernel.walked.counts or {}
    if "dram_bytes" in columns and kernel.walked and options.grid:
        fit = occupancy(
            device.limits,
            threads_per_block=columns["threads_per_block"],
            registers_per_thread=columns["registers"],
            shared_bytes_per_block=columns["shared_bytes"],
        )
        resident = fit.blocks_per_sm.item() * (device.sm_count or 1)
        columns["dram_bytes"] += refetched_bytes(
            kernel.walked.reads, options.grid, resident, device.l2_bytes or math.inf
        )
    return columns


def _notes(kernels: list[_Kernel], path: Path, options: SourceOptions) -> Iterator[str]:
    if len(kernels) > 1:
        example = shlex.quote(signatures.instance_of(kernels[0].compiled.symbol))
        alike = " All get the same launch, which may not be their own." if options.grid else ""
        yield (
            f"{path.name} has {len(kernels):,} kernels: "
            f"{signatures.listing([kernel.compiled for kernel in kernels])}.{alike} "
            f"Choose one, as in --entry {example}."
        )
    if options.grid is None:
        yield "A time needs the launch's size. Give --grid, as in --grid 4096 or --grid 64x64."
    yield from merged(
        (signatures.label_of(kernel.compiled.symbol), remark)
        for kernel in kernels
        for remark in _remarks(kernel, options)
    )


def _remarks(kernel: _Kernel, options: SourceOptions) -> Iterator[str]:
    if kernel.obstacle:
        yield kernel.obstacle
    if walked := kernel.walked:
        yield from [*reasons_for_no_time(walked, options.trips)] or assumptions(
            walked, options.trips
        )
    yield from kernel.remarks
    size_bytes = kernel.compiled.static_shared_bytes + (options.shared_bytes or 0)
    is_guessed = not walked or walked.guessed_branches or walked.unknown_loops
    if kernel.ptx.uses_dynamic_shared and options.shared_bytes is None:
        yield "dynamic shared memory is taken as empty. Give --shared-bytes."
    elif walked and not is_guessed and walked.shared_reach_bytes > size_bytes:
        yield "this launch runs past the end of its shared memory. Check --block and --shared-bytes."
    if spilled := kernel.compiled.spilled_bytes:
        yield f"a thread spills {spilled:,} bytes, whose traffic is not counted."
