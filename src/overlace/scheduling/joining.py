"""Makes one workload of several programs that are to share a GPU."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, zip_longest

from msgspec.structs import replace

from overlace.errors import OverlaceError
from overlace.workloads.file import Workload, WorkloadBuffer, WorkloadOp


def joined(workloads: Sequence[Workload]) -> Workload:
    """The programs take turns to launch, each on its own streams, and on the first one's GPU."""
    if len({workload.clock for workload in workloads}) > 1:
        raise OverlaceError("The sources were timed at different clocks. Give all the same clock.")
    op_uses = Counter(name for w in workloads for name in {op.name for op in w.ops})
    buffer_uses = Counter(name for w in workloads for name in w.buffers)
    shared = {name for uses in (op_uses, buffer_uses) for name, count in uses.items() if count > 1}
    streams: dict[tuple[int, int | str], int] = {}
    buffers: dict[str, WorkloadBuffer] = {}
    programs = []
    for number, workload in enumerate(workloads, 1):
        names = {name: f"{number}/{name}" for name in shared}
        names |= {
            op.name: f"{number}/{op.name}"
            for op in workload.ops
            if op.name.rpartition("#")[0] in shared
        }
        ops = [_renamed(op, names) for op in workload.ops]
        for op in ops:
            if op.stream is not None:
                op.stream = streams.setdefault((number, op.stream), len(streams) + 1)
        programs.append(ops)
        buffers |= {names.get(name, name): table for name, table in workload.buffers.items()}
    in_turns = [op for turn in zip_longest(*programs) for op in turn if op is not None]
    if all(op.issue_us is not None for op in in_turns):
        due_us = {
            id(op): time_us
            for ops in programs
            for op, time_us in zip(
                ops, accumulate((o.issue_us or 0 for o in ops), max), strict=True
            )
        }
        in_turns.sort(key=lambda op: due_us[id(op)])
    return replace(workloads[0], ops=in_turns, buffers=buffers)


def _renamed(op: WorkloadOp, names: dict[str, str]) -> WorkloadOp:
    return replace(
        op,
        name=names.get(op.name, op.name),
        entry=op.entry or (op.name if op.sources else None),
        after=[names.get(name, name) for name in op.after],
        args=[names.get(arg, arg) if isinstance(arg, str) else arg for arg in op.args],
        buffer=op.buffer and names.get(op.buffer, op.buffer),
        from_buffer=op.from_buffer and names.get(op.from_buffer, op.from_buffer),
    )
