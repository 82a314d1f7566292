"""What is to be scheduled, and the workload that an order and its streams make of it."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from overlace.hardware.device import Device
from overlace.program.edits.ordering import topological_order
from overlace.program.model import Program
from overlace.scheduling.one_step import OneStep
from overlace.trace.arrays import Columns, Ints
from overlace.workloads.file import Workload, WorkloadOp
from overlace.workloads.lifting import DEFAULT_STREAM, workload_program

USUAL_STREAMS = 32  # CUDA has no more hardware queues, and PyTorch no more streams in a pool.


@dataclass(frozen=True, slots=True, kw_only=True)
class Work:
    """The user's sources, as one workload."""

    name: str
    workload: Workload
    folder: Path  # The base of the workload's relative paths.
    notes: list[str]
    recorded_on: Device | None = None  # The trace's GPU, with figures that a workload cannot hold.
    step: OneStep | None = None  # Where the only source is a trace.


@dataclass(frozen=True, slots=True, kw_only=True)
class Candidates(Columns):
    """A row for each way to launch the operations."""

    order: Ints  # Operations, in the order of their launches.
    stream: Ints  # By operation.


@dataclass(frozen=True)
class Problem:
    """Operations are numbered as in the workload, which lists each after those it depends on."""

    workload: Workload
    stream_limit: int

    def __len__(self) -> int:
        return len(self.workload.ops)

    @cached_property
    def predecessors(self) -> list[list[int]]:
        return _predecessors(self.workload.ops)

    @cached_property
    def successors(self) -> list[list[int]]:
        successors: list[list[int]] = [[] for _ in self.predecessors]
        for op, predecessors in enumerate(self.predecessors):
            for other in predecessors:
                successors[other].append(op)
        return successors

    @cached_property
    def edges(self) -> tuple[Ints, Ints]:
        """Each dependency's earlier and later operation, sorted by the later."""
        return _edges(self.predecessors)

    @cached_property
    def program(self) -> Program:
        """Consecutive operations share a stream, so that row k of the program is operation k."""
        count, streams = len(self), max(self.stream_limit, 2)
        ops = [replace(op, stream=k * streams // count) for k, op in enumerate(self.workload.ops)]
        return workload_program(replace(self.workload, ops=ops))

    def chain_ns(self, time_ns: Ints, between_ns: int = 0) -> Ints:
        """For each operation, the longest chain of dependencies that starts with it."""
        chain_ns = time_ns.tolist()
        for op in reversed(range(len(self))):
            chain_ns[op] += max((between_ns + chain_ns[k] for k in self.successors[op]), default=0)
        return np.array(chain_ns)

    def plan(self, candidate: Candidates) -> Workload:
        """Streams are numbered from 1, in the order of their first use."""
        (order,), (stream,) = candidate.order, candidate.stream
        numbers = {s: k for k, s in enumerate(dict.fromkeys(stream[order].tolist()), 1)}
        ops = [replace(self.workload.ops[k], stream=numbers[stream[k]]) for k in order]
        return replace(self.workload, ops=ops)

    @cached_property
    def given_streams(self) -> Ints:
        program = workload_program(self.workload)
        return program.streams.label[program.ops.stream[np.argsort(program.ops.call)]]

    def given_plan(self) -> Workload:
        """The workload as it came, with every stream spelled out."""
        ops = [
            op if op.stream == DEFAULT_STREAM else replace(op, stream=int(stream))
            for op, stream in zip(self.workload.ops, self.given_streams, strict=True)
        ]
        return replace(self.workload, ops=ops)

    def given(self) -> Candidates:
        stream = np.unique(self.given_streams, return_inverse=True)[1]
        return Candidates(order=np.arange(len(self))[None], stream=stream[None])

    def serial(self) -> Candidates:
        order = np.arange(len(self))[None]
        return Candidates(order=order, stream=np.zeros_like(order))


def reorderable(workload: Workload) -> Workload:
    """Sort the operations by dependency, and name them so that `after` holds in any order."""
    ops = workload.ops
    predecessors, names = _predecessors(ops), _unambiguous_names(ops)
    order = topological_order(np.arange(len(ops)), *_edges(predecessors))
    renamed = [_renamed(ops[k], names[k], [names[p] for p in predecessors[k]]) for k in order]
    return replace(workload, ops=renamed)


def in_stream_order(workload: Workload, streams: Ints) -> Workload:
    """The same work, with each operation waiting for the one before it on its stream."""
    names = _numbered_repeats(workload.ops, {op.name for op in workload.ops})
    last: dict[int, str] = {}
    ops = []
    for op, name, stream in zip(workload.ops, names, streams.tolist(), strict=True):
        ops.append(_renamed(op, name, [last[stream]] if stream in last else []))
        last[stream] = name
    return replace(workload, ops=ops)


def _renamed(op: WorkloadOp, name: str, after: list[str]) -> WorkloadOp:
    """A kernel's entry defaults to its name, so it must be stated once that changes."""
    entry = op.entry or (op.name if op.sources and name != op.name else None)
    return replace(op, name=name, entry=entry, after=after)


def _predecessors(ops: list[WorkloadOp]) -> list[list[int]]:
    """A name in `after` means the latest earlier operation of that name, or else the first later."""
    index_of = {op.name: k for k, op in reversed(list(enumerate(ops)))}
    predecessors = []
    for k, op in enumerate(ops):
        predecessors.append([index_of[name] for name in dict.fromkeys(op.after)])
        index_of[op.name] = k
    return predecessors


def _edges(predecessors: list[list[int]]) -> tuple[Ints, Ints]:
    pairs = [(other, op) for op, others in enumerate(predecessors) for other in others]
    before, after = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
    return before, after


def _unambiguous_names(ops: list[WorkloadOp]) -> list[str]:
    """Number the repeats of a name that `after` uses, or that stands for different operations."""
    first = {op.name: replace(op, stream=None) for op in reversed(ops)}
    differing = {op.name for op in ops if replace(op, stream=None) != first[op.name]}
    return _numbered_repeats(ops, differing | {name for op in ops for name in op.after})


def _numbered_repeats(ops: list[WorkloadOp], ambiguous: set[str]) -> list[str]:
    taken, repeats, names = {op.name for op in ops}, Counter[str](), []
    for op in ops:
        name = op.name
        repeats[name] += 1
        if repeats[name] > 1 and name in ambiguous:
            name = f"{name}#{repeats[name]}"
            while name in taken:
                name += "'"
            taken.add(name)
        names.append(name)
    return names
