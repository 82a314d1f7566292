"""Builds the Program that a workload describes."""

from dataclasses import replace

import numpy as np

from overlace.errors import OverlaceError, suggestion
from overlace.hardware.catalog import find_device
from overlace.hardware.device import Device
from overlace.lifting.latencies import usual_latencies
from overlace.program.edits import host_work
from overlace.program.edits.default_stream import default_stream_edges
from overlace.program.edits.ordering import topological_order
from overlace.program.model import USUAL_DUPLEX_RATE, Gpu, Program
from overlace.program.tables import PAGEABLE, PINNED, Edges, Operations, Streams, Threads, Waits
from overlace.trace.arrays import NONE, Ints, filled
from overlace.trace.frameworks.call_kinds import CallKind
from overlace.trace.tables import Kind
from overlace.workloads.file import Workload, WorkloadOp
from overlace.workloads.times import check_fits, with_times

DEFAULT_STREAM = "default"

_CALL_NAMES = ("cudaLaunchKernel", "cudaMemcpyAsync", "cudaMemsetAsync", "cudaDeviceSynchronize")


def workload_program(workload: Workload) -> Program:
    if workload.device is None:
        raise OverlaceError('it names no device. Add a line such as device = "a100".')
    device, specs = find_device(workload.device), workload.ops
    for spec in specs:
        check_fits(spec, device)
    stream, streams, default_stream = _streams(specs)
    before, after = _dependencies(specs)
    _refuse_cycles(specs, stream, before, after)
    by_stream = np.argsort(stream, kind="stable")
    row = np.argsort(by_stream)
    ops, op_names = _operations(specs, stream)
    ops = ops.take(by_stream)
    edges = Edges.of(row[before], row[after])
    if default_stream is not None:
        pairs = [
            (default_stream, other) for other in range(len(streams)) if other != default_stream
        ]
        edges = edges.extended(default_stream_edges(ops.stream, ops.call, pairs))
    program = _with_host(device, specs, ops, op_names, streams, edges)
    return with_times(program, [specs[i] for i in by_stream], workload.clock)


def _streams(specs: list[WorkloadOp]) -> tuple[Ints, Streams, int | None]:
    """An operation without a stream gets one of its own."""
    highest = max((s.stream for s in specs if isinstance(s.stream, int)), default=0)
    named = [highest + 2 + k if s.stream is None else s.stream for k, s in enumerate(specs)]
    labels, stream = np.unique(
        [highest + 1 if n == DEFAULT_STREAM else n for n in named], return_inverse=True
    )
    priority = filled(len(labels), 0)
    for spec, its_stream in zip(specs, stream, strict=True):
        if spec.priority is not None:
            priority[its_stream] = spec.priority
    default = int(stream[named.index(DEFAULT_STREAM)]) if DEFAULT_STREAM in named else None
    labels = np.where(labels > highest, highest + np.cumsum(labels > highest), labels)
    zeros = filled(len(labels), 0)
    streams = Streams(gpu=zeros, process=zeros, label=labels, kind=zeros + NONE, priority=priority)
    return stream, streams, default


def _dependencies(specs: list[WorkloadOp]) -> tuple[Ints, Ints]:
    """A name that several operations have means the latest before, or else the first after."""
    first = {spec.name: k for k, spec in reversed(list(enumerate(specs)))}
    latest: dict[str, int] = {}
    pairs = []
    for k, spec in enumerate(specs):
        for name in spec.after:
            if name not in first:
                raise OverlaceError(
                    f'operation "{spec.name}" comes after "{name}", which does not exist.'
                    f"{suggestion(name, first)}"
                )
            pairs.append((latest.get(name, first[name]), k))
        latest[spec.name] = k
    before, after = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
    return before, after


def _refuse_cycles(specs: list[WorkloadOp], stream: Ints, before: Ints, after: Ints) -> None:
    by_stream = np.argsort(stream, kind="stable")
    follows = stream[by_stream][1:] == stream[by_stream][:-1]
    before, after = np.r_[before, by_stream[:-1][follows]], np.r_[after, by_stream[1:][follows]]
    stuck = np.ones(len(specs), dtype=np.bool_)
    stuck[topological_order(np.arange(len(specs)), before, after)] = False
    if stuck.any():
        cause = dict(
            zip(after[stuck[before]].tolist(), before[stuck[before]].tolist(), strict=True)
        )
        seen: dict[int, int] = {}
        op = int(np.argmax(stuck))
        while op not in seen:
            seen[op], op = len(seen), cause[op]
        names = " waits for ".join(f'"{specs[k].name}"' for k in [*list(seen)[seen[op] :][:10], op])
        raise OverlaceError(f"a cycle in after and stream order: {names}.")


def _operations(specs: list[WorkloadOp], stream: Ints) -> tuple[Operations, tuple[str, ...]]:
    def column(name: str) -> Ints:
        values = (getattr(spec, name) for spec in specs)
        return np.array([NONE if value is None else value for value in values], dtype=np.int64)

    names = {name: k for k, name in enumerate(dict.fromkeys(spec.name for spec in specs))}
    kind = np.array([Kind[spec.kind.upper()] for spec in specs], dtype=np.int64)
    pinning = np.where(column("pinned") == 0, PAGEABLE, PINNED)
    ops = replace(
        Operations.blank(len(specs)),
        stream=stream,
        kind=kind,
        name=np.array([names[spec.name] for spec in specs]),
        call=np.arange(len(specs)) + 1,
        bytes=column("bytes"),
        pinning=np.where(np.isin(kind, (Kind.H2D, Kind.D2H)), pinning, NONE),
        blocks=column("blocks"),
        threads_per_block=column("threads_per_block"),
        registers=column("registers"),
        shared_bytes=column("shared_bytes"),
    )
    return ops, tuple(names)


def _with_host(
    device: Device,
    specs: list[WorkloadOp],
    ops: Operations,
    op_names: tuple[str, ...],
    streams: Streams,
    edges: Edges,
) -> Program:
    """One thread launches everything in file order, and then waits for the device."""
    latencies, count = usual_latencies(device), len(specs)
    end_ns = filled(count + 2, 0)
    # A launch is over at its issue time, which the first one's cost precedes.
    for k, spec in enumerate(specs, 1):
        usual_ns = end_ns[k - 1] + latencies.launch_cost_ns
        issue_ns = (
            usual_ns if spec.issue_us is None else latencies.launch_cost_ns + spec.issue_us * 1000
        )
        end_ns[k] = max(round(issue_ns), end_ns[k - 1])
    end_ns[-1] = end_ns[-2]
    zeros, kind = filled(count + 2, 0), ops.kind[np.argsort(ops.call)]
    is_copy = ~np.isin(kind, (Kind.KERNEL, Kind.MEMSET))
    calls = replace(
        host_work.instants(
            CallKind.LAUNCH, zeros, end_ns, np.arange(count + 2.0), filled(count + 2)
        ),
        kind=np.r_[
            CallKind.THREAD_BEGIN,
            np.where(is_copy, CallKind.COPY_ASYNC, CallKind.LAUNCH),
            CallKind.SYNC_DEVICE,
        ],
        name=np.r_[NONE, is_copy + 2 * (kind == Kind.MEMSET), 3],
        begin_work_ns=np.maximum(end_ns - latencies.launch_cost_ns, np.r_[0, end_ns[:-1]]),
    )
    last_ops = np.searchsorted(ops.stream, np.arange(len(streams)), side="right") - 1
    blocking = np.flatnonzero(ops.pinning == PAGEABLE)
    waits = Waits.of(filled(len(last_ops), count + 1), last_ops).extended(
        Waits.of(ops.call[blocking], blocking, is_for_own_work=True)
    )
    duplex_rate = device.copies.get("duplex_share", USUAL_DUPLEX_RATE)
    return Program(
        gpus=(Gpu(rank=0, index=0, device=device, duplex_rate=duplex_rate),),
        streams=streams,
        threads=Threads(rank=zeros[:1], process=zeros[:1], label=zeros[:1]),
        ops=ops,
        edges=edges,
        calls=calls,
        waits=waits,
        latencies=latencies,
        op_names=op_names,
        call_names=_CALL_NAMES,
        knows_dependencies=True,
        notes=tuple(device.caveats),
    )
