"""Takes the wait for a full launch queue out of the calls that it slowed."""

import numpy as np

from overlace.lifting.recorded import Recorded
from overlace.trace.arrays import NONE, Flags, Ints, at, latest_flagged, one_of
from overlace.trace.frameworks.call_kinds import CallKind
from overlace.units import US

_USUAL_DEPTH = 1024
_LEAST_DEPTH = 64
_NEARLY_FULL = 0.6
_CLEARLY_DEEPER = 1.1
_LEAST_BLOCKED_CALLS = 3
_UNBLOCKED_COST_NS = 10 * US


def without_queue_waits(recorded: Recorded, is_blocking_call: Flags) -> tuple[Ints, int]:
    """Return each call's duration had the queue never been full, and the queue's depth."""
    ops, calls, first_op = recorded.ops, recorded.calls, recorded.first_op
    duration_ns = calls.end_ns - calls.start_ns
    launches = (first_op != NONE) & ~is_blocking_call
    stream = at(ops.stream, first_op)
    last_ended = recorded.ended.last_up_to(stream, calls.end_ns)
    last_ended = np.where(last_ended == NONE, np.searchsorted(ops.stream, stream) - 1, last_ended)
    queued = np.where(launches, first_op - last_ended, 0)
    deepest = int(queued.max(initial=0))
    never_full = duration_ns, max(_USUAL_DEPTH, deepest + 1)
    if deepest < _LEAST_DEPTH:
        return never_full

    # Calls with no recorded work, such as event records, take a slot in the same queue.
    enqueues = ~is_blocking_call & (calls.kind >= CallKind.EVENT_RECORD)
    enqueues &= (calls.kind <= CallKind.COPY_ASYNC) & ~one_of(
        calls.kind, (CallKind.LOAD, CallKind.ALLOC, CallKind.FREE)
    )
    is_full = enqueues & (at(queued, latest_flagged(launches), 0) >= _NEARLY_FULL * deepest)
    usual_ns = _usual_ns(recorded.call_names[0], duration_ns, is_full)
    waited_ns = np.where(is_full, np.maximum(duration_ns - usual_ns, 0), 0)
    blocked = launches & (waited_ns > usual_ns)
    if blocked.sum() < _LEAST_BLOCKED_CALLS or 2 * waited_ns.sum() < usual_ns[is_full].sum():
        return never_full
    # Calls can be slow for other reasons, such as a lock that another thread holds.
    depth = int(np.median(queued[blocked]))
    if (launches & ~blocked & (queued > _CLEARLY_DEEPER * depth)).sum() > blocked.sum():
        return never_full
    return duration_ns - waited_ns, depth


def _usual_ns(name: Ints, duration_ns: Ints, is_full: Flags) -> Ints:
    usual_ns = np.zeros_like(duration_ns)
    for full_name in np.unique(name[is_full]):
        has_name = name == full_name
        unblocked_ns = duration_ns[has_name & ~is_full]
        usual_ns[has_name] = (
            np.median(unblocked_ns)
            if len(unblocked_ns) >= _LEAST_BLOCKED_CALLS
            else min(np.median(duration_ns[has_name]), _UNBLOCKED_COST_NS)
        )
    return usual_ns
