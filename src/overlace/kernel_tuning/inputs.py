"""Reads counters, a workload, CUDA source or a trace into one table of launches."""

import os
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl

from overlace.costs.kernels.clocks import Clocks, measured_clocks, parse_clocks
from overlace.costs.kernels.counts import COUNTS, SHAPE, Launches
from overlace.costs.kernels.metric_names import counts_from_metrics
from overlace.costs.ptx.counts import SourceOptions, count_source, is_cuda_source
from overlace.errors import OverlaceError
from overlace.formats.base import Source
from overlace.formats.counters.reader import is_counter_file, read_counters
from overlace.formats.counters.table import LAUNCHES, CounterFile, as_launches
from overlace.formats.detect import is_trace
from overlace.formats.recording.power_and_counters import recorded_counters
from overlace.hardware.catalog import describe_device, find_device
from overlace.hardware.counted import counted_devices
from overlace.hardware.device import Device
from overlace.trace.arrays import Flags, Floats, flags_at
from overlace.trace.tables import Trace
from overlace.units import US
from overlace.workloads.file import WorkloadOp, is_workload, name_of, read_workload
from overlace.workloads.times import counts_of

_CLOCK_STEP = 0.08  # Measured clocks within this ratio's logarithm count as one setting.

KernelSource = str | os.PathLike[str] | Trace | Mapping[str, Any]


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class KernelInputs:
    source: str
    origin: str  # What wrote it.
    kind: Literal["counters", "workload", "source", "timeline"]
    device: Device
    measured_on: Device | None = None  # The source's own GPU, where `device` is another.
    clocks: Clocks | None = None  # Those that the source measured or states, on its own GPU.
    rows: pl.DataFrame  # With the columns of formats.counters.table.LAUNCHES.
    launches: Launches
    notes: list[str] = field(default_factory=list)
    shaped: dict[int, WorkloadOp] = field(default_factory=dict)  # Those that describe themselves.
    counters: CounterFile | None = None
    relaunch: Callable[[SourceOptions], Launches] | None = None  # Counts source at another shape.
    doubt: Floats = field(default_factory=lambda: np.ones(2))  # Widens the interval, down and up.

    @property
    def is_other_device(self) -> bool:
        return self.measured_on is not None

    @property
    def setting(self) -> tuple[Device, Clocks | None]:
        """Where the source's times were measured."""
        return self.measured_on or self.device, self.clocks

    @property
    def measured_ns(self) -> Floats:
        measured_ns = self.rows["duration_ns"].cast(pl.Float64).to_numpy()
        return np.where(measured_ns > 0, measured_ns, np.nan)

    def without_shaped(self) -> "KernelInputs":
        """The kernels whose time can only come from counts."""
        return self._only(~flags_at(np.array(list(self.shaped), dtype=np.int64), self.rows.height))

    def by_clocks(self) -> list[tuple[Flags, "KernelInputs"]]:
        """A report's launches need not all have run at one clock. The longest part is first."""
        mhz = pl.col("clock_mhz")
        step_of = ((mhz / mhz.median()).log() / _CLOCK_STEP).round().cast(pl.Int64, strict=False)
        steps = self.rows.select(step_of.fill_null(0)).to_series()
        if self.counters is None or steps.n_unique() == 1:
            return [(np.ones(self.rows.height, dtype=bool), self)]
        parts = []
        for step in steps.unique().sort():
            part = self._only(rows := (steps == step).to_numpy())
            clocks = measured_clocks(self.setting[0], *_median_mhz(part.rows))
            parts.append((rows, replace(part, clocks=clocks or self.clocks)))
        return sorted(parts, key=lambda part: -np.nansum(part[1].measured_ns))

    def _only(self, kept: Flags) -> "KernelInputs":
        rows, launches = self.rows.filter(kept), self.launches.take(kept)
        return replace(self, rows=rows, launches=launches, shaped={}, counters=None)


def read_inputs(
    source: KernelSource, device: str | os.PathLike[str] | None, options: SourceOptions
) -> KernelInputs:
    """--grid and --block fill in the launch shapes that the source lacks."""
    inputs = _read(source, None if device is None else find_device(os.fspath(device)), options)
    if inputs.kind == "source":
        return inputs
    _refuse_unused_flags(inputs, options)
    launches = inputs.launches
    if grid := options.grid:
        launches = launches.updated(launches.blocks == 0, blocks=np.prod(grid))
    if block := options.block:
        launches = launches.updated(
            launches.threads_per_block == 0,
            threads_per_block=np.prod(block),
            block_x=block[0],
            block_y=block[1],
        )
    return replace(inputs, launches=launches)


def _refuse_unused_flags(inputs: KernelInputs, options: SourceOptions) -> None:
    for flag, is_given in (
        ("--entry", options.entry is not None),
        ("--arg", bool(options.arguments)),
        ("--trips", bool(options.trips)),
        ("-D", bool(options.defines)),
        ("-I", bool(options.include_dirs)),
        ("--shared-bytes", options.shared_bytes is not None),
    ):
        if is_given:
            raise OverlaceError(
                f"{flag} is for CUDA source, which {inputs.source} is not. Leave it out."
            )
    if options.grid and inputs.launches.blocks.all():
        raise OverlaceError(
            f"{inputs.source} gives each kernel's grid, and its counts hold only for that grid. "
            "Leave out --grid."
        )


def _read(source: KernelSource, device: Device | None, options: SourceOptions) -> KernelInputs:
    if isinstance(source, Mapping):
        return _from_workload(source, device)
    if isinstance(source, Trace):
        return _from_timeline(source, device)
    if not isinstance(source, str | os.PathLike):
        raise OverlaceError(
            f"A source is a path, a Trace or a workload's dict, not {type(source).__name__}."
        )
    path = Path(source)
    if not path.is_dir():
        if is_counter_file(path):
            return _from_counters(read_counters(path), device)
        if path.suffix != ".toml" and is_cuda_source(Source(path)):
            return _from_cuda(path, device, options)
        if is_workload(path):
            return _from_workload(path, device)
        if not is_trace(path) and Source(path).head.strip():
            raise OverlaceError(
                f"{path} is not a file that `overlace kernel` reads. It reads Nsight Compute's CSV "
                "and reports, the CSV of nvprof --metrics, workload files, CUDA source and traces."
            )
    from overlace.job.loading import load_trace  # The simulator takes long to import.

    return _from_timeline(load_trace(path), device)


def _launches(rows: pl.DataFrame, counts: Mapping[str, Any]) -> Launches:
    return Launches.of(**{name: rows[name].to_numpy() for name in SHAPE}, **counts)


def _no_device_error(name: str) -> OverlaceError:
    return OverlaceError(
        f"{name} does not say which GPU it is for. Give one, as in --device a100; "
        "`overlace devices` lists them."
    )


def _median_mhz(rows: pl.DataFrame) -> tuple[float | None, float | None]:
    core_mhz, memory_mhz = rows.select("clock_mhz", "memory_clock_mhz").median().row(0)
    return core_mhz, memory_mhz


def _from_counters(counters: CounterFile, device: Device | None) -> KernelInputs:
    counts, _ = counts_from_metrics({c.name: c.to_numpy() for c in counters.metrics})
    measured_mhz = _median_mhz(counters.launches)
    measured_on = counted_devices(measured_mhz, counters.attribute, **asdict(counters.device))
    notes = list(counters.notes)
    if not (counters.device.name or counters.device.compute_capability):
        if device:
            measured_on = [device]
        elif counters.launches["duration_ns"].count():
            notes.append("The file does not say which GPU it is for. Name it with --device.")
        else:
            raise _no_device_error(counters.source)
    if device is None and not counters.device.name and measured_on[0].is_builtin:
        major, minor = counters.device.compute_capability or (0, 0)
        sms = f" and {counters.device.sm_count} SMs"
        notes.append(
            f"The file gives compute capability {major}.{minor}{sms}, but no name, so the GPU is "
            f"taken to be: {measured_on[0].name}. Give --device for another."
        )
    other = _other_device(device, measured_on)
    # --device may name the report's own GPU, whose figures the report knows better.
    if device is None or (counters.device.name and device.is_builtin and not other):
        device = measured_on[0]
    return KernelInputs(
        source=counters.source,
        origin=counters.profiler,
        kind="counters",
        device=device,
        measured_on=other,
        clocks=measured_clocks(other or device, *measured_mhz),
        counters=counters,
        rows=counters.launches,
        launches=_launches(counters.launches, counts),
        notes=notes,
    )


def _other_device(device: Device | None, measured_on: list[Device]) -> Device | None:
    """The source's GPU, unless `device` may be that one."""
    if not device or any(device.key == d.key or device.name == d.name for d in measured_on):
        return None
    return next(iter(measured_on), None)


def _from_workload(source: Path | Mapping[str, Any], device: Device | None) -> KernelInputs:
    workload, name = read_workload(source), name_of(source)
    ops = [op for op in workload.ops if op.kind == "kernel"]
    if not ops:
        raise OverlaceError(f"{name} has no kernel, only copies. `overlace predict` times those.")
    measured_on = [find_device(workload.device)] if workload.device else []
    if device is None and not measured_on:
        raise _no_device_error(name)
    counts, notes = counts_of(ops)
    rows = as_launches(pl.DataFrame(map(_row_of, ops), schema=LAUNCHES))
    return KernelInputs(
        source=name,
        origin="workload",
        kind="workload",
        device=device or measured_on[0],
        measured_on=_other_device(device, measured_on),
        clocks=None if workload.clock is None else parse_clocks(str(workload.clock)),
        rows=rows,
        launches=_launches(rows, counts),
        notes=notes,
        shaped={row: op for row, op in enumerate(ops) if op.has_shapes or op.collective},
    )


def _row_of(op: WorkloadOp) -> dict[str, Any]:
    block: Iterable[int | None] = op.block if isinstance(op.block, list) else [op.block]
    block_x, block_y = (*block, 1 if op.block else None)[:2]
    return {
        "name": op.name,
        "launch_count": 1,
        "blocks": min(op.blocks or 0, 2**52) or None,
        "threads_per_block": min(op.threads_per_block or 0, 2**52) or None,
        "block_x": block_x,
        "block_y": block_y,
        "registers": op.registers,
        "shared_bytes": op.shared_bytes,
        "duration_ns": None if op.duration_us is None else round(op.duration_us * US),
    }


def _from_cuda(path: Path, device: Device | None, options: SourceOptions) -> KernelInputs:
    if device is None:
        raise _no_device_error(str(path))
    try:
        kernels = count_source(Source(path), device, options)
    except (OSError, EOFError, zlib.error) as error:
        raise OverlaceError(f"Cannot read {path}: {error}.") from error
    table = pl.DataFrame(
        [{"name": kernel.name, "launch_count": 1, **kernel.columns} for kernel in kernels],
        infer_schema_length=None,
    )
    ties = pl.Series("block_tie", [kernel.block_tie for kernel in kernels], pl.String)
    rows = as_launches(table).with_columns(ties)
    return KernelInputs(
        source=path.name,
        origin="CUDA source",
        kind="source",
        device=device,
        rows=rows,
        launches=_launches(rows, {n: table[n].to_numpy() for n in COUNTS if n in table.columns}),
        notes=list(dict.fromkeys(note for kernel in kernels for note in kernel.notes)),
        relaunch=lambda other: _from_cuda(path, device, other).launches,
        doubt=np.array([kernel.doubt for kernel in kernels]).T,
    )


def _from_timeline(trace: Trace, device: Device | None) -> KernelInputs:
    kernels = trace.activities.filter(kind="kernel")
    if kernels.is_empty():
        holds = "no kernel" if trace.kernel_totals.is_empty() else "totals, and no launch's shape"
        raise OverlaceError(
            f"{trace.source} holds {holds}. Give a trace with kernels' launches, or the CSV of "
            "`ncu --set full --csv --page raw`."
        )
    if counters := recorded_counters(trace):
        return _from_counters(counters, device)
    measured_on = describe_device(
        **trace.device_info(kernels["rank"][0], kernels["device"][0]).figures
    )
    sides = {shape: [f"{shape}_{axis}" for axis in "xyz"] for shape in ("grid", "block")}
    blocks, threads = (
        pl.col(x).cast(pl.Int64) * pl.col(y) * pl.col(z) for x, y, z in sides.values()
    )
    launches = kernels.group_by(
        "name", *sides["grid"], *sides["block"], "registers", "shared_bytes", maintain_order=True
    ).agg(launch_count=pl.len(), duration_ns=(pl.col("end_ns") - pl.col("start_ns")).mean())
    rows = as_launches(launches.with_columns(blocks=blocks, threads_per_block=threads))
    return KernelInputs(
        source=trace.source,
        origin=trace.profiler,
        kind="timeline",
        device=device or measured_on,
        measured_on=_other_device(device, [measured_on]),
        rows=rows,
        launches=_launches(rows, {}),
    )
