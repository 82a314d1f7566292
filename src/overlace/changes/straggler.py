"""straggler=R: rank R's device and host work take as long as the median other rank's."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from overlace.changes.base import Change, Explanation
from overlace.errors import no_match
from overlace.program.costing.scenario import Scenario
from overlace.program.edits import host_work
from overlace.program.edits.matched_collectives import with_collectives_noted
from overlace.program.model import Program
from overlace.program.tables import RangeKind
from overlace.program.timeline import Timeline
from overlace.trace.arrays import NONE, Flags, Floats, Ints
from overlace.trace.frameworks.host_ranges import short_range_name
from overlace.trace.frameworks.names import function_name
from overlace.units import format_ns, format_ratio

_NOTABLY = 1.03
_MOST = 0.8  # Of a difference.


@dataclass(frozen=True, slots=True)
class _Totals:
    """By name, for one step: what the rank has, and what the median other rank has."""

    own: Floats
    usual: Floats
    usual_sum: float

    @property
    def excess(self) -> float:
        return max(float(self.own.sum()) - self.usual_sum, 0)

    @property
    def ratio(self) -> float:
        return 1 + self.excess / max(self.usual_sum, 1)


@dataclass(frozen=True)
class Straggler(Change):
    keyword = "straggler"
    usage = "straggler=R, as in straggler=3"
    syntax = r"(\d{1,9})"
    requires = "The rank's extra time can be removed. Work that moves to other ranks gains less."
    has_scenarios = False
    has_own_interval = True
    instead = ("bucket", "nonblocking")

    rank: int

    @classmethod
    def straggler_candidates(cls, rank: int) -> list[Self]:
        return [cls(rank)]

    @property
    def shown_rank(self) -> int:
        return self.rank

    def obstacle(self, program: Program) -> str | None:
        ranks = sorted({gpu.rank for gpu in program.gpus})
        if self.rank not in ranks:
            raise no_match(str(self.rank), "rank", map(str, ranks))
        if len(ranks) == 1:
            return "there is no other rank's file to compare it with"
        if max(self._device(program).ratio, self._host(program).ratio) < _NOTABLY:
            return f"rank {self.rank} works no longer than the others"
        return None

    def apply(self, program: Program, scenario: Scenario) -> Program:
        if self.obstacle(program):
            return program
        ops, on_rank = program.ops, _op_ranks(program) == self.rank
        slow = on_rank & ~ops.is_collective
        ops = ops.updated(slow, alone_ns=np.round(ops.alone_ns[slow] / self._device(program).ratio))
        host, ranges = self._host(program), self._slow_ranges(program)
        calls = program.threads.rank[program.calls.thread] == self.rank
        work = host_work.work_of_calls(program, calls, with_think=True)
        work &= host_work.work_in_focus(program)
        if len(ranges):
            work &= host_work.work_of_ranges(program, ranges)
        left = max(1 - host.excess * self._steps(program) / max(work.total, 1), 0)
        return with_collectives_noted(
            host_work.scaled(replace(program, ops=ops), work, left), on_rank
        )

    def explain(self, timeline: Timeline) -> Explanation:
        program, title = timeline.program, f"Even out rank {self.rank}, which the others wait for"
        device, host, per = self._device(program), self._host(program), program.scope.per
        idle_ns = timeline.measure_ns - device.own.sum()
        if device.excess < min(host.excess, idle_ns):
            why = f"Its host code takes {format_ns(host.excess)} longer{per} than the median rank's"
            if len(ranges := self._slow_ranges(program)):
                name = short_range_name(program.range_families[program.ranges.name[ranges[0]]])
                why += f', mostly in "{name}"'
            how = (
                "Move what only this rank does, such as logging or checkpoints, off the step. "
                "Compare its input, CPU affinity and NUMA node with the others'."
            )
            return Explanation(title=title, why=f"{why}.", how=how, ranges=ranges)
        extra_ns, counts = device.own - device.usual, self._device(program, counts=True)
        name_id = int(extra_ns.argmax())
        slower_ns = device.own[device.own > _NOTABLY * device.usual].sum()
        how = "Give each rank as much work: balance batches by length, or layers and experts."
        if counts.ratio > _NOTABLY:
            differs = (
                f"It runs {counts.own.sum():,.0f} operations, and they {counts.usual_sum:,.0f}"
            )
        elif slower_ns > _MOST * device.own.sum() and extra_ns.max() < _MOST * device.excess:
            differs = "It runs the same kernels, and nearly all are slower"
            how = f"Check its GPU's clocks, power limit and other processes. If those match: {how}"
        else:
            differs = (
                f"{function_name(program.op_names[name_id])} differs most, with "
                f"{format_ns(device.own[name_id])} against {format_ns(device.usual[name_id])}"
            )
        why = (
            f"Its device work takes {format_ns(device.own.sum())}{per}, "
            f"{format_ratio(device.ratio)} the median rank's. {differs}."
        )
        ops = (program.ops.name == name_id) & (_op_ranks(program) == self.rank)
        return Explanation(title=title, why=why, how=how, ops=ops)

    def _device(self, program: Program, *, counts: bool = False) -> _Totals:
        ops = program.ops
        rows = program.in_focus(ops.step) & ~ops.is_collective & ~ops.is_removed
        amounts = np.ones_like(ops.alone_ns) if counts else ops.alone_ns
        return self._totals(program, rows, _op_ranks(program), ops.name, amounts)

    def _host(self, program: Program) -> _Totals:
        calls = program.calls
        work_ns = calls.cost_ns + np.roll(calls.think_ns, -1)
        ranks = program.threads.rank[calls.thread]
        return self._totals(program, program.in_focus(calls.step), ranks, 0 * ranks, work_ns)

    def _slow_ranges(self, program: Program) -> Ints:
        """The rank's runs of the shortest range that holds most of its extra host time."""
        ranges = program.ranges
        ranks = program.threads.rank[program.calls.thread[ranges.begin_call]]
        family = np.unique(program.range_families, return_inverse=True)[1][ranges.name]
        rows = (ranges.kind != RangeKind.STEP) & ~np.isin(
            ranges.name, ranges.name[program.steps.range]
        )
        rows &= program.in_focus(program.calls.step[ranges.end_call])
        work = self._totals(program, rows, ranks, family, ranges.end_work_ns - ranges.begin_work_ns)
        holds = work.own - work.usual > _MOST * max(self._host(program).excess, 1)
        slowest = np.where(holds, work.own, np.inf).argmin() if holds.any() else NONE
        return np.flatnonzero(rows & (family == slowest) & (ranks == self.rank))

    def _totals(
        self, program: Program, rows: Flags, ranks: Ints, names: Ints, amounts: Ints
    ) -> _Totals:
        size = int(names.max(initial=0)) + 1

        present = sorted({gpu.rank for gpu in program.gpus})
        rows = rows & np.isin(ranks, present)
        keys = np.searchsorted(present, ranks[rows]) * size + names[rows]
        sums = np.bincount(keys, amounts[rows], len(present) * size).reshape(-1, size)
        totals = sums / np.array([[float(self._steps(program, rank))] for rank in present])
        others = np.delete(totals, own := present.index(self.rank), axis=0)
        return _Totals(totals[own], np.median(others, axis=0), float(np.median(others.sum(1))))

    def _steps(self, program: Program, rank: int | None = None) -> int:
        threads, steps = program.threads, program.steps
        processes = threads.process[threads.rank == (self.rank if rank is None else rank)]
        return max(int((steps.is_steady & np.isin(steps.process, processes)).sum()), 1)


def _op_ranks(program: Program) -> Ints:
    return np.array([gpu.rank for gpu in program.gpus])[program.op_gpu]
