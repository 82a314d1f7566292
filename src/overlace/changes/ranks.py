"""ranks=N: the job runs data-parallel on N GPUs, each with the same work as now.

ranks=N:PER_NODE[:SIZE]: also gives the GPUs in a node, and the gradients' size.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from overlace.changes.base import Change
from overlace.changes.straggler import Straggler
from overlace.costs.collectives import collective_ns, gpus_per_node, network_rate
from overlace.errors import OverlaceError
from overlace.hardware.device import Device
from overlace.program.costing import parallelism
from overlace.program.costing.collectives import Sized, sized_collectives
from overlace.program.costing.gradients import backward_passes, gradient_bytes
from overlace.program.costing.scenario import Scenario
from overlace.program.edits import gradients, host_work, samples
from overlace.program.model import Program
from overlace.trace.arrays import Floats, Ints
from overlace.trace.frameworks.operators import Phase
from overlace.units import counted, format_bytes, parse_bytes

_MOST_RANKS, _MOST_PER_NODE, _MOST_BYTES = 10_000_000, 1024, 1 << 44
_SHARDING = ("all_gather", "reduce_scatter")
_SHORTEST_KERNEL_NS = 3000
_MOST_EXCESS = 3  # What a collective takes beyond this many times its cost is waiting.


@dataclass(frozen=True)
class Ranks(Change):
    keyword = "ranks"
    usage = "ranks=N, ranks=N:PER_NODE or ranks=N:PER_NODE:SIZE, as in ranks=64:8:1.5GB"
    requires = (
        "Each rank keeps its batch, and the loader and the storage keep up. In training, the "
        "global batch grows with the ranks: check convergence and retune the learning rate."
    )

    count: int
    per_node: int | None = None
    size: str | None = None  # Of the gradients, where a trace of one GPU does not show it.

    @classmethod
    def parse(cls, argument: str | None) -> Self:
        wanted = f": it needs 1 to {_MOST_RANKS:,} whole ranks, and 1 to {_MOST_PER_NODE} in a node"
        syntax = r"([1-9]\d{0,8})(?::([1-9]\d{0,8})(?::(.+))?)?"
        count, per_node, size = cls.match(syntax, argument, wanted).groups()
        if int(count) > _MOST_RANKS or int(per_node or 1) > _MOST_PER_NODE:
            raise cls.misspelt(argument, wanted)
        if size and not 1 <= (parse_bytes(size) or 0) <= _MOST_BYTES:
            raise cls.misspelt(
                argument, ": the gradients' size needs a unit, and is at most 16 TiB"
            )
        return cls(int(count), int(per_node) if per_node else None, size)

    def only_adds_work(self, program: Program) -> bool:
        return not (program.ops.is_collective & ~program.ops.is_removed).any()

    def apply(self, program: Program, scenario: Scenario) -> Program:
        if why := parallelism.other_parallelism(program):
            raise OverlaceError(
                f"{self.spelling} models data parallelism, as in DDP and FSDP, and cannot "
                f"predict this job: {why}."
            )
        before = parallelism.recorded_ranks(program)
        collectives = program.ops.is_collective & ~program.ops.is_removed
        if before > 1 and collectives.any():
            changed = self._repriced(program, before, scenario)
        elif self.count == 1:
            changed = program
        elif samples.trains(program) or self.size:
            alone = host_work.without_ops(program, collectives, with_operators=True)
            changed, before = self._with_gradients_reduced(alone, scenario), 1
        else:
            changed = program.noted(
                "The trace has no backward pass, so the ranks exchange nothing. If it does train, "
                f"give the gradients' size, as in ranks={self.count}:8:500MB."
            )
        if self.count > before and (passes := backward_passes(changed)):
            lag = parallelism.slowest_of(self.count) - parallelism.slowest_of(before)
            lag_ns = lag * parallelism.step_spread_ns(program)
            last = np.array([rows[-1] for rows in passes])
            stall_ns = changed.ops.stall_ns[last] + round(lag_ns * scenario.pick(0.3, 1, 2))
            changed = replace(changed, ops=changed.ops.updated(last, stall_ns=stall_ns))
        return replace(changed, ranks=self.count, ranks_per_node=self._per_node(program))

    def _per_node(self, program: Program) -> int:
        return self.per_node or gpus_per_node(program.gpus[0].device)

    def _repriced(self, program: Program, before: int, scenario: Scenario) -> Program:
        sized, count = sized_collectives(program), self.count
        if not program.ranks and (program.collectives.members < 1).all() and len(program.gpus) == 1:
            program = program.noted(
                f"The trace does not say how many ranks ran, so they are taken to be {before}."
            )
        if self.size:
            program = program.noted("The recorded collectives outrank the given gradients' size.")
        # Hybrid sharding keeps its groups of shards, and adds replicas of them.
        is_shard = (np.isin(sized.kind, _SHARDING) & (sized.members < before)) | (sized.members < 2)
        members = np.ceil(sized.members * count / before).astype(np.int64)
        members = np.where(is_shard, np.minimum(sized.members, count), members)
        if (scatters := sized.kind == "reduce_scatter").any():
            program = _with_shards(program, sized.members[scatters].max() / members[scatters].max())
        if count == 1:
            return _alone(program)
        alone_ns = self._collective_times_ns(program, sized, members, scenario)
        keys = np.c_[program.ops.collective[sized.rows], members, sized.bytes]
        distinct, collective = np.unique(keys, axis=0, return_inverse=True)
        table = program.collectives
        added = replace(table.take(distinct[:, 0]), members=distinct[:, 1], bytes=distinct[:, 2])
        ops = program.ops.updated(
            sized.rows, alone_ns=np.round(alone_ns), collective=len(table) + collective.ravel()
        )
        gpus = (replace(g, device=replace(g.device, node=sized.device.node)) for g in program.gpus)
        program = replace(program, ops=ops, collectives=table.extended(added), gpus=tuple(gpus))
        return self._with_links_noted(program, sized.device, sized.is_rate_measured)

    def _collective_times_ns(
        self, program: Program, sized: Sized, members: Ints, scenario: Scenario
    ) -> Floats:
        old, shape = sized.cost, (sized.kind, sized.bytes, members, self.per_node)
        new = collective_ns(*shape, sized.device)
        ratio = np.maximum(new.time_ns, 1) / np.maximum(old.time_ns, 1)
        own_ns = np.minimum(sized.unhindered_ns, _MOST_EXCESS * old.time_ns)
        # Fewer ranks use fewer links of a mesh, which slows only a collective that fills them.
        most_ns = np.maximum(own_ns, collective_ns(*shape, program.gpus[0].device).time_ns)
        is_fewer = members < sized.members
        after_ns = np.minimum(own_ns * ratio, np.where(is_fewer, most_ns, np.inf))
        # The ratio is in doubt as far as it differs from 1.
        doubt = np.maximum(old.doubt, new.doubt) ** np.minimum(2 * np.abs(np.log(ratio)), 1)
        lag = [parallelism.slowest_of(max(int(m.max()), 2)) for m in (members, sized.members)]
        waiting_ns = (program.ops.alone_ns[sized.rows] - own_ns) * min(lag[0] / lag[1], 1)
        times_ns: Floats = after_ns * doubt ** scenario.pick(-1, 0, 1) + waiting_ns
        return times_ns

    def _with_gradients_reduced(self, program: Program, scenario: Scenario) -> Program:
        if not backward_passes(program):
            program = gradients.with_backward_assumed(program)
        given = parse_bytes(self.size or "")
        found = (given, f"your {self.spelling}") if given else gradient_bytes(program)
        device = program.gpus[program.op_gpu[0]].device
        if not found:
            raise OverlaceError(
                f"{self.spelling} needs the gradients' size, which neither shapes nor an "
                "optimizer's kernels show. Give it, as in "
                f"ranks={self.count}:{self._per_node(program)}:500MB: usually 4 "
                "bytes for each parameter. Or record with record_shapes=True."
            )
        size_bytes, source = found
        program = program.noted(
            f"Each rank all-reduces {format_bytes(size_bytes)} of gradients, a size taken from "
            f"{source}, in DDP's buckets beside the backward pass."
        )
        if "kernels" in source:  # A block may hold less than a whole chunk.
            size_bytes = round(size_bytes * scenario.pick(0.6, 1, 1.3))

        def time_ns(bucket_bytes: Ints) -> Floats:
            cost = collective_ns("all_reduce", bucket_bytes, self.count, self.per_node, device)
            return cost.time_ns * cost.doubt ** scenario.pick(-1, 0, 1)

        # With gradient_as_bucket_view=True, DDP makes one of its two copies.
        program = gradients.with_bucket_copies(program, size_bytes, scenario.pick(1, 2, 2))
        program = gradients.with_buckets(program, size_bytes, self.count, time_ns)
        return self._with_links_noted(program, device, is_measured=False)

    def _with_links_noted(self, program: Program, device: Device, is_measured: bool) -> Program:
        per_node = self._per_node(program)
        links = (
            "the rate that the trace's collectives reached" if is_measured else "their usual rate"
        )
        program = program.noted(
            f"A node is taken to hold {counted(per_node, 'GPU')}, whose links have {links}."
        )
        if self.count <= per_node:
            return program
        return program.noted(
            f"Links between nodes are taken to carry {8 * network_rate(device) / 1e9:,.0f} Gb/s for "
            "each GPU, without congestion. Add network=RATE for another rate. Beyond one "
            "node, the prediction and its interval are modelled and unchecked."
        )


def _alone(program: Program) -> Program:
    """One rank has no straggler: every recorded rank stands for it at the median's pace."""
    program = even = host_work.without_ops(program, program.ops.is_collective, with_operators=True)
    for rank in sorted({gpu.rank for gpu in program.gpus}):
        even = Straggler(rank).apply(even, Scenario.LIKELY)
    return replace(even, notes=program.notes)


def _with_shards(program: Program, growth: float) -> Program:
    """A sharded optimizer updates only its rank's share of the parameters."""
    ops = program.ops
    rows = ops.is_kernel & ~ops.is_collective & (ops.phase == Phase.OPTIMIZER)
    fixed_ns = np.minimum(ops.alone_ns[rows], _SHORTEST_KERNEL_NS)
    alone_ns = fixed_ns + np.round((ops.alone_ns[rows] - fixed_ns) * growth)
    return replace(program, ops=ops.updated(rows, alone_ns=alone_ns))
