"""What one process launched, in the form in which steps are sought."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from overlace.trace.arrays import (
    NONE,
    Flags,
    Ints,
    distinct,
    ints,
    numbered,
    one_of,
    rows_in,
    starts_group,
    taken,
)
from overlace.trace.frameworks.call_kinds import LAUNCHES, SYNCS, CallKind
from overlace.trace.frameworks.host_ranges import ONCE_A_PASS, OPTIMIZER_STEP
from overlace.trace.frameworks.kernel_traits import sampling_kernels
from overlace.trace.launches import Linked
from overlace.trace.tables import Kind

_TIMES = ("start_ns", "end_ns")
_SIDE_THREAD = 0.2  # Of the launches of the busiest thread.
_SCALAR_BYTES = 1024  # A smaller copy carries a scalar or a shape, and no batch.


@dataclass(frozen=True, slots=True, kw_only=True)
class Work:
    """Operations in launch order. A loop over them is the n + 1 `bounds` of its n repetitions."""

    issue_ns: Ints
    issued_ns: Ints  # When the launch returned.
    thread: Ints
    name: Ints
    token: Ints  # Equal for the same kernel or copy on the same stream.
    end_ns: Ints  # When it and all before it were over.
    duration_ns: Ints
    is_kernel: Flags
    crosses_to_host: Flags
    follows_sync: Flags
    sync_ns: Ints
    pass_end_ns: Ints  # When the optimizer had stepped, or else the next token was picked.
    whole_step_ns: Ints  # When the host did what it does once an iteration, and not in each layer.
    last_launch_ns: int  # Also of one whose work the recording lacks.
    has_operators: bool
    queued_count: int  # Operations from before the recording, which are not among these.

    def __len__(self) -> int:
        return len(self.token)

    def bounds(self, ranges: pl.DataFrame) -> Ints:
        """The positions at which each of these ranges begins, and at which the last ends."""
        edges_ns: Ints = np.r_[ints(ranges["start_ns"]), ranges["end_ns"][-1]]
        return np.searchsorted(self.issue_ns, edges_ns)

    def launch_times_ns(self, bounds: Ints) -> Ints:
        """When each repetition was launched. Those within one graph count once."""
        times_ns = self.issue_ns[bounds[:-1]]
        return times_ns[starts_group(times_ns)]

    def happens_in_most(self, sorted_ns: Ints, bounds: Ints) -> bool:
        counts = np.diff(np.searchsorted(sorted_ns, self.launch_times_ns(bounds)))
        return 2 * int((counts > 0).sum()) > len(counts)

    def syncs_with_host(self, bounds: Ints) -> bool:
        syncs_ns = np.sort(np.r_[self.sync_ns, self.issue_ns[self.crosses_to_host]])
        return self.happens_in_most(syncs_ns, bounds)


def counts_inside(ranges: pl.DataFrame, sorted_ns: Ints) -> Ints:
    first, end = (np.searchsorted(sorted_ns, ranges[c]) for c in ("start_ns", "end_ns"))
    return end - first


def work_of(linked: Linked, process: int) -> Work:
    trace = linked.trace
    is_own = ints(trace.activities["process"]) == process
    rows = np.flatnonzero((linked.launch != NONE) & is_own)
    queued_count = int(is_own.sum()) - len(rows)
    thread = ints(trace.calls["thread"])[linked.launch[rows]]
    rows = rows[~_is_on_side_thread(thread, ints(trace.activities["stream"])[rows])]
    rows = rows[np.argsort(linked.issue_ns[rows], kind="stable")]
    launched = trace.activities.select("name", "device", "stream", "kind", "bytes", *_TIMES)
    launched = taken(launched, rows)
    launches = trace.calls.select("thread", "kind", *_TIMES)[linked.launch[rows]]
    issue_ns, (name, work_names) = ints(launches["start_ns"]), numbered(launched["name"])
    streams = distinct(launched.select("device", "stream"))
    kinds = pl.DataFrame({"kind": name * streams.height + rows_in(streams, launched)})
    crosses_to_host = one_of(ints(launched["kind"]), (Kind.H2D, Kind.D2H))
    calls = trace.calls.select("process", "kind", "start_ns").filter(process=process)
    syncs = calls.filter(one_of(ints(calls["kind"]), SYNCS))
    launches_ns = ints(calls["start_ns"])[one_of(ints(calls["kind"]), LAUNCHES)]
    sync_ns = np.sort(ints(syncs["start_ns"]))
    ranges = trace.ranges.select("process", "kind", "name", "start_ns", "end_ns")
    ranges = ranges.filter(pl.col("kind") != "python", process=process)
    has_operators = bool((trace.ranges["kind"] == "operator").any())
    names = ranges["name"].unique()

    def named(pattern: str) -> pl.DataFrame:
        return ranges.filter(
            pl.col("name").is_in(names.filter(names.str.contains(pattern)).to_list())
        )

    # A framework's operators copy scalars and wait for their stream anywhere, also within a layer.
    is_data = crosses_to_host & ((ints(launched["bytes"]) > _SCALAR_BYTES) | (not has_operators))
    own_syncs = syncs.filter(kind=CallKind.SYNC_DEVICE) if has_operators else syncs
    token_ns = issue_ns[:0] if has_operators else issue_ns[_picks_a_token(name, work_names)] + 1
    optimizer_ns = np.sort(ints(named(OPTIMIZER_STEP)["end_ns"]))
    whole_step_ns = np.r_[
        token_ns,
        issue_ns[is_data | (ints(launches["kind"]) == CallKind.GRAPH_LAUNCH)],
        ints(own_syncs["start_ns"]),
        ints(named(ONCE_A_PASS)["start_ns"]),
    ]
    return Work(
        issue_ns=issue_ns,
        issued_ns=ints(launches["end_ns"]),
        thread=ints(launches["thread"]),
        name=name,
        # The same work on another stream is a chunk of one step, not the next step.
        token=rows_in(kinds.unique(maintain_order=True), kinds),
        end_ns=np.maximum.accumulate(ints(launched["end_ns"])),
        duration_ns=ints(launched["end_ns"] - launched["start_ns"]),
        crosses_to_host=crosses_to_host,
        is_kernel=ints(launched["kind"]) == Kind.KERNEL,
        follows_sync=np.diff(np.searchsorted(sync_ns, issue_ns), prepend=0) > 0,
        sync_ns=sync_ns,
        pass_end_ns=optimizer_ns if len(optimizer_ns) else token_ns,
        whole_step_ns=np.sort(whole_step_ns),
        last_launch_ns=int(launches_ns.max(initial=0)),
        has_operators=has_operators,
        queued_count=queued_count,
    )


def _picks_a_token(name: Ints, names: tuple[str, ...]) -> Flags:
    """Sampling may take several kernels, of which the commonest runs in every step."""
    counts = np.bincount(name, minlength=len(names))
    samples = map(names.index, sorted(sampling_kernels(names)))
    is_commonest: Flags = name == max(samples, key=counts.__getitem__, default=NONE)
    return is_commonest


def _is_on_side_thread(thread: Ints, stream: Ints) -> Flags:
    """A loader's threads launch a little, on their own streams and at their own pace."""
    _, group, counts = np.unique(thread, return_inverse=True, return_counts=True)
    is_side: Flags = (counts < _SIDE_THREAD * counts.max(initial=0))[group]
    is_side &= ~np.isin(stream, stream[~is_side & starts_group(stream, thread)])
    return is_side & (is_side.sum() < _SIDE_THREAD * len(thread))
