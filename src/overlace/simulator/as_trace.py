"""Turns a timeline into a Trace, so that a prediction can be analysed and viewed like a recording."""

from dataclasses import fields
from typing import Any

import numpy as np
import polars as pl

from overlace.program.model import Program
from overlace.program.tables import PINNED, RangeKind, Table
from overlace.program.timeline import Timeline
from overlace.simulator.restating import kernel_names, narrowed_ops, operator_inputs
from overlace.trace.arrays import NONE, Flags, Ints, at, gathered
from overlace.trace.frameworks.call_kinds import CallKind
from overlace.trace.repair.implied_calls import IMPLIED_LAUNCH
from overlace.trace.tables import TABLES, DeviceInfo, Trace, conform


def as_trace(timeline: Timeline, source: str = "prediction") -> Trace:
    program = timeline.program
    narrowed = narrowed_ops(program)
    names, inputs = kernel_names(program, narrowed), operator_inputs(program, narrowed)
    frames = {
        "activities": _activities(timeline, names).sort("start_ns", "end_ns", maintain_order=True),
        "calls": _calls(timeline).sort("start_ns", maintain_order=True),
        "ranges": _ranges(timeline, inputs).sort("start_ns", maintain_order=True),
        "streams": _streams(program),
        "messages": _messages(program),
        "allocations": _allocations(timeline).sort("time_ns", maintain_order=True),
        "migrations": _migrations(timeline).sort("start_ns", maintain_order=True),
    }
    tables: dict[str, Any] = {name: conform(frame, TABLES[name]) for name, frame in frames.items()}
    devices = tuple(
        DeviceInfo(
            rank=gpu.rank,
            index=gpu.index,
            name=gpu.device.name,
            compute_capability=gpu.device.compute_capability,
            sm_count=gpu.device.sm_count if gpu.device.knows("sm_count") else None,
            memory_bytes=gpu.device.memory_bytes,
        )
        for gpu in program.gpus
    )
    return Trace(source=source, profiler="overlace prediction", devices=devices, **tables)


def _nullable(values: Ints) -> pl.Series:
    return pl.Series(values).replace(NONE, None)


def _frame(table: Table, *names: str) -> pl.DataFrame:
    """These columns of a table, or all of them, with null for NONE."""
    columns = {name: getattr(table, name) for name in names or (f.name for f in fields(table))}
    return pl.DataFrame(
        {
            name: pl.Series(c.tolist(), dtype=pl.String) if c.dtype == object else _nullable(c)
            for name, c in columns.items()
        }
    )


def _rows(frame: pl.DataFrame, rows: Ints) -> pl.DataFrame:
    return frame.select(pl.all().gather(_nullable(rows)))


def _texts(texts: tuple[str, ...], rows: Ints) -> pl.Series:
    return gathered(pl.Series(texts, dtype=pl.String), rows)


def _kinds(table: str, kind: Ints) -> pl.Series:
    enum = TABLES[table]["kind"]
    assert isinstance(enum, pl.Enum)
    return gathered(enum.categories, kind)


def _of_calls(program: Program, call: Ints) -> dict[str, Ints]:
    threads = program.threads.take(program.calls.thread[call])
    return {"rank": threads.rank, "process": threads.process, "thread": threads.label}


def _of_streams(program: Program, stream: Ints) -> dict[str, Any]:
    streams = program.streams.take(stream)
    return {
        "rank": np.array([gpu.rank for gpu in program.gpus])[streams.gpu],
        "process": streams.process,
        "device": _devices(program, streams.gpu),
        "stream": streams.label,
    }


def _devices(program: Program, gpu: Ints) -> pl.Series:
    return gathered(pl.Series([placed.index for placed in program.gpus]), gpu)


def _activities(timeline: Timeline, name: pl.Series) -> pl.DataFrame:
    program, ops = timeline.program, timeline.program.ops
    axes = _rows(_frame(program.grids), ops.grid)
    for shape, total in (("grid", ops.blocks), ("block", ops.threads_per_block)):
        # A shape that a change altered, or that no trace gave, is written as one-dimensional.
        x, y, z = (pl.col(f"{shape}_{axis}") for axis in "xyz")
        size = pl.lit(_nullable(total))
        is_unchanged = (x * y * z == size).fill_null(False)
        axes = axes.with_columns(
            pl.when(is_unchanged).then(axis).otherwise(flat)
            for axis, flat in ((x, size), (y, size * 0 + 1), (z, size * 0 + 1))
        )
    collectives = _rows(_frame(program.collectives), ops.collective)
    # The nodes of a graph share a correlation even if it was launched before the recording.
    unlaunched = np.where(ops.graph == NONE, NONE, len(program.calls) + ops.graph)
    frame = _frame(ops, "registers", "shared_bytes", "sm_count").with_columns(
        *axes,
        *collectives.select("group", "members", collective="name"),
        **_of_streams(program, ops.stream),
        kind=_kinds("activities", ops.kind),
        name=name.zip_with(
            pl.Series(ops.pinning != PINNED), name.str.replace("Pageable", "Pinned")
        ),
        start_ns=timeline.op_start_ns,
        end_ns=timeline.op_end_ns,
        correlation=_nullable(np.where(ops.call == NONE, unlaunched, ops.call)),
        bytes=collectives["bytes"].fill_null(_nullable(ops.bytes)),
        pinned=_nullable(ops.pinning),
        sm_first=_nullable(np.where(ops.sm_count == NONE, NONE, ops.sm_first)),
    )
    return frame.filter(~ops.is_removed)


def _is_real(program: Program) -> Flags:
    """Flag the calls that a profiler would record: none that lifting or a change put in or dropped."""
    is_named = np.array([name != IMPLIED_LAUNCH for name in program.call_names], dtype=np.bool_)
    is_real = (program.calls.kind < CallKind.SYNC_IMPLIED) & program.has_host_calls
    return is_real & at(is_named, program.calls.name, False)


def _calls(timeline: Timeline) -> pl.DataFrame:
    program = timeline.program
    call = np.flatnonzero(_is_real(program))
    return pl.DataFrame(_of_calls(program, call)).with_columns(
        name=_texts(program.call_names, program.calls.name[call]),
        start_ns=timeline.call_start_ns[call],
        end_ns=timeline.call_end_ns[call],
        correlation=call,
    )


def _ranges(timeline: Timeline, inputs: pl.DataFrame) -> pl.DataFrame:
    program = timeline.program
    rows = np.flatnonzero(program.ranges.kind != RangeKind.STEP)
    ranges = program.ranges.take(rows)
    start_ns, end_ns = timeline.range_times_ns(rows)
    return (
        inputs[rows]
        .with_columns(
            **_of_calls(program, ranges.begin_call),
            name=_texts(program.range_names, ranges.name),
            kind=_kinds("ranges", ranges.kind),
            start_ns=start_ns,
            end_ns=end_ns,
        )
        .filter(end_ns > start_ns)
    )


def _streams(program: Program) -> pl.DataFrame:
    stream = np.flatnonzero((program.streams.kind != NONE) | (program.streams.priority != 0))
    return pl.DataFrame(_of_streams(program, stream)).with_columns(
        kind=_kinds("streams", program.streams.kind[stream]),
        priority=program.streams.priority[stream],
    )


def _messages(program: Program) -> pl.DataFrame:
    messages = program.messages
    frame = _frame(messages).rename({"call": "correlation", "done_call": "done_correlation"})
    return frame.with_columns(
        **_of_calls(program, messages.call), kind=_kinds("messages", messages.kind)
    )


def _allocations(timeline: Timeline) -> pl.DataFrame:
    program, allocations = timeline.program, timeline.program.allocations
    call = allocations.call
    is_in_call = (allocations.work_ns == program.calls.end_work_ns[call]) & _is_real(program)[call]
    return _frame(allocations, "address", "allocated_bytes", "reserved_bytes").with_columns(
        pl.col("address").reinterpret(signed=False),
        **_of_calls(program, call),
        device=_devices(program, allocations.gpu),
        time_ns=timeline.allocation_times_ns,
        bytes=allocations.bytes,
        correlation=_nullable(np.where(is_in_call, call, NONE)),
    )


def _migrations(timeline: Timeline) -> pl.DataFrame:
    program, migrations = timeline.program, timeline.program.migrations
    start_ns = timeline.migration_starts_ns
    owners = _of_streams(program, program.ops.stream[migrations.op])
    return _frame(migrations, "bytes", "count").with_columns(
        **owners | {"device": _devices(program, migrations.gpu)},
        kind=_kinds("migrations", migrations.kind),
        start_ns=start_ns,
        end_ns=start_ns + migrations.duration_ns,
        cause=_texts(program.migration_causes, migrations.cause),
    )
