"""When a program's operations and calls ran, in a recording or in a simulation."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from overlace.program.model import Program
from overlace.program.scope import SPAN, STEP, Scope
from overlace.program.tables import MigrationKind, Steps
from overlace.trace.arrays import (
    LONG_AGO,
    NEVER,
    NONE,
    Flags,
    Ints,
    SortedGroups,
    argmax_by,
    at,
    flags_at,
    max_by,
    min_by,
    one_of,
    running_max,
    starts_group,
    sum_by,
)
from overlace.trace.intervals import Intervals
from overlace.trace.pairing import pairs_in_ranges
from overlace.trace.tables import Kind

_MAPPING_NS = 500_000
_BARELY = 0.01
_MUCH_OVERLAP = 0.25  # Of a step's device time.
_HOST_BEHIND = 1.05
_MOST_AT_ONCE = 128  # No GPU runs more kernels at once, so more pairs would tell nothing new.


@dataclass(frozen=True, kw_only=True)
class Timeline:
    program: Program
    op_ready_ns: Ints  # When it waited for nothing but room on the device.
    op_start_ns: Ints
    op_end_ns: Ints
    call_start_ns: Ints
    call_submit_ns: Ints
    call_end_ns: Ints

    @cached_property
    def extent_ns(self) -> tuple[int, int]:
        """A removed operation keeps its place, or the host's time beside it would count as gained."""
        ops = self.program.ops
        if ops.is_removed.all():
            return 0, 0
        pages, ran = self.page_transfers(), ~ops.is_removed
        places_ns = self.call_end_ns[self.program.removed_launches.call]
        places_ns = np.maximum(
            places_ns + self.program.latencies.launch_ns[0], ops.backlog_ns.max()
        )
        first_ns = places_ns.min(initial=self.op_start_ns[ran].min())
        last_ns = places_ns.max(initial=self.op_end_ns[ran].max())
        return int(pages.starts.min(initial=first_ns)), int(pages.ends.max(initial=last_ns))

    @property
    def span_ns(self) -> int:
        first_ns, last_ns = self.extent_ns
        return last_ns - first_ns

    def busy(self, among: Flags | bool = True) -> Intervals:
        """When any of the flagged operations ran."""
        ran = among & ~self.program.ops.is_removed
        return Intervals.union(self.op_start_ns[ran], self.op_end_ns[ran])

    def running_at_start(self) -> tuple[Ints, Ints]:
        """Pairs of an operation and one on another stream of its GPU that ran as it started."""
        ops, start_ns = self.program.ops, self.op_start_ns
        gpu = self.program.op_gpu
        # Only an operation that starts before all earlier ones have ended can have company.
        by_start = np.lexsort((start_ns, gpu))
        reach_ns = np.roll(running_max(self.op_end_ns[by_start], gpu[by_start]), 1)
        crowded = by_start[(start_ns[by_start] < reach_ns) & ~starts_group(gpu[by_start])]
        # An operation stands for its stream until it ends, or the next one there starts.
        since_ns = running_max(start_ns, ops.stream)
        next_ns = np.where(np.roll(starts_group(ops.stream), -1), NEVER, np.roll(since_ns, -1))
        search = SortedGroups(gpu[crowded], start_ns[crowded])
        first = search.first_after(gpu, since_ns - 1)
        last = search.last_up_to(gpu, np.minimum(self.op_end_ns, next_ns) - 1)
        end = np.where(first == NONE, NONE, last + 1)
        if np.maximum(end - first, 0).sum() > _MOST_AT_ONCE * len(ops):
            end = np.minimum(end, first + _MOST_AT_ONCE)
        running, place = pairs_in_ranges(first, end)
        is_other = ops.stream[crowded[place]] != ops.stream[running]
        return crowded[place[is_other]], running[is_other]

    @property
    def shares_its_gpu(self) -> Flags:
        """Flag the kernels that ran beside a kernel, and the transfers beside a transfer."""
        ops, (arriving, running) = self.program.ops, self.running_at_start()
        transfers = one_of(ops.kind, (Kind.H2D, Kind.D2H))
        are_alike = (ops.is_kernel[arriving] & ops.is_kernel[running]) | (
            transfers[arriving] & transfers[running]
        )
        return flags_at(np.r_[arriving[are_alike], running[are_alike]], len(ops))

    @property
    def unexplained(self) -> Intervals:
        """The stalls inside the span that nothing in the trace explains."""
        ends_ns = np.r_[self.op_start_ns, self.call_end_ns]
        stalls_ns = np.r_[self.program.ops.stall_ns, self.program.calls.stall_ns]
        stalls = Intervals.union(ends_ns - stalls_ns, ends_ns) - self.page_transfers()
        return stalls & Intervals.one(*self.extent_ns)

    def range_times_ns(self, rows: Ints | Flags) -> tuple[Ints, Ints]:
        """When these ranges began and ended."""
        ranges = self.program.ranges
        return (
            self._host_time_ns(ranges.begin_call[rows], ranges.begin_work_ns[rows]),
            self._host_time_ns(ranges.end_call[rows], ranges.end_work_ns[rows]),
        )

    def _host_time_ns(self, call: Ints, work_ns: Ints) -> Ints:
        """When the host reached these points of the work axis, each behind its call."""
        return self.call_end_ns[call] + work_ns - self.program.calls.end_work_ns[call]

    @property
    def allocation_times_ns(self) -> Ints:
        allocations = self.program.allocations
        time_ns = self._host_time_ns(allocations.call, allocations.work_ns)
        return np.maximum(
            time_ns - allocations.before_return_ns, self.call_start_ns[allocations.call]
        )

    def memory_events(self, gpu: int) -> tuple[Ints, Ints, Ints]:
        """A GPU's rows of `allocations` by time, their times, and its allocated bytes after each."""
        rows = np.flatnonzero(self.program.allocations.gpu == gpu)
        events = self.program.allocations.take(rows)
        process = self.program.call_process[events.call]
        # A process keeps its recorded order, or a faster thread would release what is not yet there.
        time_ns = running_max(self.allocation_times_ns[rows], process)
        held_bytes, added_bytes = 0, events.bytes.copy()
        for owner in np.unique(process):
            is_owned = process == owner
            stated_bytes = events.allocated_bytes[is_owned]
            if (stated_bytes != NONE).all():  # Its totals also count the events that were lost.
                before_bytes = max(stated_bytes[0] - added_bytes[is_owned][0], 0)
                added_bytes[is_owned] = np.diff(stated_bytes, prepend=before_bytes)
            else:  # It held at least what it releases without having allocated it.
                before_bytes = max(-np.cumsum(added_bytes[is_owned]).min(), 0)
            held_bytes += before_bytes
        by_time = np.argsort(time_ns, kind="stable")
        return rows[by_time], time_ns[by_time], held_bytes + np.cumsum(added_bytes[by_time])

    def memory_curve(self, gpu: int) -> tuple[Ints, Ints]:
        """The moments at which a GPU's allocated memory changes, and its bytes after each."""
        return self.memory_events(gpu)[1:]

    @property
    def migration_starts_ns(self) -> Ints:
        """A migration keeps its relative place within its operation, or its distance from it."""
        op, offset_ns = self.program.migrations.op, self.program.migrations.offset_ns
        recorded_ns = self.program.ops.recorded_ns[op]
        within_ns = np.clip(offset_ns, 0, recorded_ns)
        stretch = (self.op_end_ns[op] - self.op_start_ns[op]) / np.maximum(recorded_ns, 1)
        moved_ns = np.round(within_ns * stretch).astype(np.int64)
        start_ns = self.op_start_ns[op] + moved_ns + offset_ns - within_ns
        # One that host code faulted on keeps its relative place within that code.
        rows = self.program.migrations.call != NONE
        by_host = self.program.migrations.take(rows)
        stretch = self.program.calls.think_ns[by_host.call] / np.maximum(by_host.think_ns, 1)
        start_ns[rows] = (
            self.call_start_ns[by_host.call] - (by_host.before_call_ns * stretch).round()
        )
        return start_ns

    def page_transfers(self, gpu: int | None = None) -> Intervals:
        """When unified memory's pages moved, to or from one GPU or any."""
        program, migrations = self.program, self.program.migrations
        if not len(migrations):
            return Intervals.one(0, 0)
        start_ns, op = self.migration_starts_ns, migrations.op
        end_ns = start_ns + migrations.duration_ns
        # A prefetch also keeps its stream busy between its transfers, while it maps the pages.
        mapped_ns = np.minimum(end_ns + _MAPPING_NS, self.op_start_ns[op])
        end_ns = np.where(
            migrations.kind == MigrationKind.H2D, np.maximum(end_ns, mapped_ns), end_ns
        )
        # What ran within an operation stays within it, however short a change makes it.
        is_within = migrations.offset_ns + migrations.duration_ns <= program.ops.recorded_ns[op]
        end_ns = np.where(is_within, np.minimum(end_ns, self.op_end_ns[op]), end_ns)
        rows = migrations.is_transfer & ~program.ops.is_removed[op]
        if gpu is not None:
            rows &= program.op_gpu[op] == gpu
        return Intervals.union(start_ns[rows], end_ns[rows])

    @property
    def page_wait_ns(self) -> Ints:
        return np.minimum(self.program.ops.page_wait_ns, self.op_end_ns - self.op_start_ns)

    def step_windows_ns(self) -> tuple[Ints, Ints]:
        """When each step began and ended, as the device sees it.

        A step runs from the end of the previous step's device work to the end of its own: its host
        range can be far shorter. A lone step runs from its range's start, or from the end of older
        work that it queued behind, until both its range and its device work are over.
        """
        program, steps = self.program, self.program.steps
        host_start_ns, host_end_ns = self.range_times_ns(steps.range)
        work_end_ns = max_by(program.ops.step, self.op_end_ns, len(steps))
        end_ns = np.where(work_end_ns == LONG_AGO, host_end_ns, work_end_ns)
        end_ns = running_max(end_ns, steps.process)
        start_ns = np.roll(end_ns, 1)
        from_range = steps.is_lone | starts_group(steps.process)
        start_ns[from_range] = np.maximum(
            host_start_ns[from_range], self._queued_until_ns(from_range)
        )
        end_ns = np.where(steps.is_lone, np.maximum(end_ns, host_end_ns), end_ns)
        return np.minimum(start_ns, end_ns), end_ns

    def _queued_until_ns(self, among: Flags) -> Ints:
        """For each of these steps, when the work ahead of its first operation was over."""
        ops, count = self.program.ops, len(among)
        rows = np.flatnonzero(np.append(among, False)[ops.step])
        step, backlog_ns, start_ns = ops.step[rows], ops.backlog_ns[rows], self.op_start_ns[rows]
        is_first = (rows == 0) | (ops.stream[rows - 1] != ops.stream[rows])
        opens = is_first | (ops.step[rows - 1] != step)
        ahead_ns = np.where(is_first, LONG_AGO, self.op_end_ns[rows - 1])
        ahead_ns = np.where(backlog_ns > 0, start_ns, ahead_ns)
        leads = opens & (start_ns == min_by(step[opens], start_ns[opens], count)[step])
        if backlog_ns.any():
            # A step that barely runs before a stream's unrecorded backlog is over begins only then.
            held = argmax_by(step, backlog_ns, count)
            is_early = start_ns < at(start_ns, held)[step]
            early_ns = sum_by(step, is_early * (self.op_end_ns[rows] - start_ns), count)
            leads[held[early_ns < _BARELY * at(backlog_ns, held, 0)]] = True
        return max_by(step[leads], ahead_ns[leads], count)[among]

    @property
    def step_times_ns(self) -> Ints:
        if not len(self.program.steps):
            return np.zeros(0, dtype=np.int64)
        start_ns, end_ns = self.step_windows_ns()
        return end_ns - start_ns

    @cached_property
    def step_paces_ns(self) -> Ints:
        """Each step's time, where steps that run side by side share theirs evenly.

        Such steps end in bursts, so the gaps between their ends say nothing of the throughput.
        """
        ops, steps, process = self.program.ops, self.program.steps, self.program.op_process
        if (count := len(steps)) < 2:
            return self.step_times_ns
        start_ns, end_ns = self.step_windows_ns()
        step, op_ns = np.where(ops.is_removed, NONE, ops.step), self.op_end_ns - self.op_start_ns
        early_ns = sum_by(step, np.clip(start_ns[step] - self.op_start_ns, 0, op_ns), count)
        overlaps = (early_ns > _MUCH_OVERLAP * sum_by(step, op_ns, count)) & ~steps.is_lone
        opens = ~overlaps | starts_group(steps.process, steps.kind, steps.is_steady)
        if opens.all():
            return end_ns - start_ns
        group = np.cumsum(opens) - 1
        # A group that follows no finished step begins with its own first operation.
        first_ns = np.minimum(min_by(step, self.op_start_ns, count), end_ns)
        begin_ns = np.where(overlaps | starts_group(steps.process), first_ns, start_ns)[opens]
        sizes = np.bincount(group)
        # Work from outside the steady steps that runs among them takes its part of the time.
        hidden_ns = self.busy(ops.is_kernel).overlap(self.op_start_ns, self.op_end_ns)
        op_ns = np.where(ops.is_kernel, op_ns, op_ns - hidden_ns)
        during = at(
            group, SortedGroups(steps.process, end_ns).first_after(process, self.op_start_ns)
        )
        during[self.op_start_ns < begin_ns[during]] = NONE
        others_ns = sum_by(during, op_ns * ~self.program.in_focus(ops.step), len(sizes))
        share = 1 - others_ns / np.maximum(sum_by(during, op_ns, len(sizes)), 1)
        pace_ns = (share * (end_ns[np.roll(opens, -1)] - begin_ns) / sizes).astype(np.int64)
        return np.where(sizes[group] > 1, pace_ns[group], end_ns - start_ns)

    @property
    def step_ns(self) -> int | None:
        return self.program.steps.typical_ns(self.step_paces_ns)

    def of_kind(self, kind: int) -> Self:
        """The same timeline, whose figures for a step describe this kind alone."""
        return replace(self, program=replace(self.program, steps=self.program.steps.of_kind(kind)))

    @cached_property
    def times_ns(self) -> dict[Scope, int]:
        """The span and the step. Where there are several kinds, also each and their mean."""
        times_ns, steps = {SPAN: self.span_ns}, self.program.steps
        if not (counts := steps.kind_counts):
            return times_ns
        each_ns = self.step_paces_ns
        typical_ns = [self._sustained_ns(steps.of_kind(kind), each_ns) for kind in counts]
        times_ns |= {STEP.of_kind(place): time_ns for place, time_ns in enumerate(typical_ns)}
        if len(counts) > 1:
            times_ns[STEP.over_kinds] = round(np.average(typical_ns, weights=[*counts.values()]))
        return times_ns

    def _sustained_ns(self, steps: Steps, each_ns: Ints) -> int:
        """The device outruns the host only while it works off the host's head start."""
        typical_ns, rows = steps.typical_ns(each_ns) or 0, steps.range[steps.is_timed]
        start_ns, end_ns = self.range_times_ns(rows)
        host_ns = int((end_ns - start_ns).min()) if len(rows) > 1 else 0
        return host_ns if host_ns > _HOST_BEHIND * typical_ns else typical_ns

    def time_ns(self, scope: Scope) -> int:
        return self.times_ns.get(scope, self.span_ns)

    @property
    def measure_ns(self) -> int:
        """The step, or the span where there are no steps."""
        return self.span_ns if (step_ns := self.step_ns) is None else step_ns
