"""Splits each call's duration into its own cost, the driver's, and time blocked."""

from dataclasses import dataclass

import numpy as np

from overlace.lifting.blocking import SYNC_COST_NS, WAITING_KINDS, released_ns
from overlace.lifting.latencies import QUEUED_GAP_NS
from overlace.lifting.recorded import Recorded
from overlace.program.tables import Waits
from overlace.trace.arrays import NEVER, Flags, Ints, at, flags_at, one_of
from overlace.trace.frameworks.call_kinds import CallKind
from overlace.units import MS

STALL_NS = 1 * MS
_SLOWEST_STAGING_BYTES_PER_NS = 0.5


@dataclass(frozen=True, slots=True, kw_only=True)
class CallTimes:
    cost_ns: Ints
    staging_ns: Ints
    return_ns: Ints
    stall_ns: Ints
    submit_ns: Ints  # When, in the recording, its work went to the device.


def split_call_times(
    recorded: Recorded,
    waits: Waits,
    is_blocking_call: Flags,
    is_queued: Flags,
    unqueued_ns: Ints,
    latency_ns: Ints,
    launch_cost_ns: int,
) -> CallTimes:
    """`is_queued` and `latency_ns` have a row for each operation.

    `unqueued_ns` is each call's duration without its wait for a full launch queue.
    """
    ops, calls, first_op = recorded.ops, recorded.calls, recorded.first_op
    free_ns = released_ns(recorded, waits.take(~waits.is_for_own_work))
    free_ns = np.clip(free_ns, calls.start_ns, calls.end_ns)
    due_ns = at(ops.start_ns - latency_ns, first_op, NEVER)
    queues_at_once = at(is_queued, first_op, False)
    due_ns = np.where(queues_at_once, np.minimum(due_ns, free_ns + launch_cost_ns), due_ns)
    submits_early = is_blocking_call | (due_ns < calls.end_ns - QUEUED_GAP_NS)
    submit_ns = np.where(submits_early, np.clip(due_ns, free_ns, calls.end_ns), calls.end_ns)

    # Staging cannot account for more than this. The rest shows up as a stall.
    most_staging_ns = STALL_NS + at(ops.bytes, first_op, 0) / _SLOWEST_STAGING_BYTES_PER_NS
    is_overlong = is_blocking_call & (submit_ns - free_ns > most_staging_ns)
    submit_ns = np.where(is_overlong, free_ns + launch_cost_ns, submit_ns)

    before_ns = np.minimum(submit_ns - free_ns, unqueued_ns)
    own_work_ns = released_ns(recorded, waits.take(waits.is_for_own_work))
    return_ns = calls.end_ns - np.clip(own_work_ns, submit_ns, calls.end_ns)
    stall_ns = np.where(is_blocking_call & (return_ns > most_staging_ns), return_ns, 0)

    is_sync = one_of(calls.kind, WAITING_KINDS)
    is_sync |= (calls.kind == CallKind.QUERY) & flags_at(waits.call, len(calls))
    stall_ns = np.where(is_sync & (before_ns > STALL_NS), before_ns - SYNC_COST_NS, stall_ns)
    # An MPI call's time is the network's and the other ranks', which faster host code leaves alone.
    is_staged = is_blocking_call | (calls.kind == CallKind.MESSAGE)
    cost_ns = np.select(
        [is_sync, is_staged, calls.kind == CallKind.HANDOFF],
        [np.minimum(before_ns, SYNC_COST_NS), np.minimum(before_ns, launch_cost_ns), 0],
        before_ns,
    )
    # A thread starts at its recorded time, however fast the host code becomes.
    staging_ns = np.where(calls.kind == CallKind.THREAD_BEGIN, calls.start_ns, 0)
    return CallTimes(
        cost_ns=cost_ns,
        staging_ns=np.where(is_staged, before_ns - cost_ns, staging_ns),
        return_ns=np.where(stall_ns > 0, 0, return_ns),
        stall_ns=stall_ns,
        submit_ns=submit_ns,
    )
