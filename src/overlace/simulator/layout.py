"""The records that the compiled core reads and writes."""

from typing import Annotated, Any, NamedTuple

import numpy as np

NONE = -1
UNKNOWN = 2**62  # A time that the simulation has not reached.

# What an operation competes for.
NOTHING, SMS, UPLOAD_ENGINE, DOWNLOAD_ENGINE = range(4)

# What a timer is for. At equal times, work ends before other work starts.
OP_ENDS, WAVE_ENDS, COPY_ENDS, OP_ARRIVES, SLICE_ENDS = range(5)

# A numpy array of the records below, or one such record.
Records = Any
Record = Any


def _record(integers: str, floats: str = "", rows: str = "", codes: str = "") -> np.dtype[np.void]:
    """Row numbers and small codes are narrow in the records of which there can be millions."""
    groups = (integers, np.int64), (floats, np.float64), (rows, np.int32), (codes, np.int8)
    return np.dtype([(name, kind) for names, kind in groups for name in names.split()], align=True)


# Its unmet dependencies are the edges from `edge` up to `edge_end`. `waiter` is the first actor
# that is parked until it ends. From `ready_ns` on, it waits only for room on the device.
OP = _record(
    "graph launch_latency_ns delay_ns alone_ns cross_stream_ns ready_ns start_ns end_ns",
    rows="stream call order edge edge_end match_id waiter",
    codes="engine is_removed uses needs_no_room",
)

# For each operation that uses SMs. A block takes `block_ns` on an empty SM, and adds `load` to it.
SHAPE = _record(
    "blocks per_sm warps registers shared_bytes sm_first sm_end is_immune demands", "block_ns load"
)

# Before it submits its work, a call passes the waits from `wait` up to `own_wait`. Those up to
# `wait_end` come afterwards. The launch queue has room for the work once `queue_op` has ended.
CALL = _record(
    "think_ns before_submit_ns after_submit_ns start_ns submit_ns end_ns",
    rows="wait own_wait wait_end queue_op after arrives_at awaits waiter",
)

# A host thread or a stream. Each goes through its rows in order, and parks where it must wait.
# `next` links the list that it is on. `last_op` is a stream's latest operation that took time.
ACTOR = _record(
    "row row_end phase time_ns next parked_on_op parked_on_call parked_on_match may_skip last_op "
    "free_ns"
)

# A stream's operation on the device. `left` is what remains of its resident blocks, as a share of
# one wave, or of its copy, in nanoseconds. `skips` counts the waves to follow without an event.
SLOT = _record(
    "context gpu priority op pending resident skips has_queue next is_waiting next_waiting",
    "left rate",
)

# The SMs as one process sees them, or as all do under MPS.
CONTEXT = _record(
    "gpu count time_ns is_running is_unexpanded kernel_limit free_queues first_queued last_queued"
)

GPU = _record(
    "count time_ns has_one_engine first_context end_context is_sliced owner slice_end_ns",
    "duplex_rate",
)

# One for each direction of each GPU's link.
ENGINE = _record("kept_for taken_ns running first_queued last_queued")

# `time_ns` is the latest arrival so far. `waiter` is the first parked thread, or waiting stream.
MATCH = _record("missing time_ns waiter")

TIMER = _record("time_ns kind tie place")

STATE = _record(
    "thread_count runnable timer_count broken_waits now_ns "
    "copy_turn_ns slice_ns switch_ns linger_ns",
    "sharpness interference",
)


class World(NamedTuple):
    """All that one simulation reads and writes, with each array's type and number of dimensions.

    The core calls it `w`.
    """

    states: Annotated[Records, STATE, 1]
    actors: Annotated[Records, ACTOR, 1]  # Threads, and then streams.
    ops: Annotated[Records, OP, 1]
    shapes: Annotated[Records, SHAPE, 1]
    calls: Annotated[Records, CALL, 1]
    edges: Annotated[Any, np.int64, 1]
    waits: Annotated[Any, np.int64, 1]
    matches: Annotated[Records, MATCH, 1]
    gap_ns: Annotated[Any, np.int64, 3]
    # By row and resource, each row scaled to a largest value of 1.
    demands: Annotated[Any, np.float64, 2]
    slots: Annotated[Records, SLOT, 1]
    contexts: Annotated[Records, CONTEXT, 1]
    gpus: Annotated[Records, GPU, 1]
    engines: Annotated[Records, ENGINE, 2]
    # By context: the streams with a kernel there, in the order of dispatch.
    kernels: Annotated[Any, np.int64, 2]
    copies: Annotated[Any, np.int64, 2]  # By GPU: the streams with a copy running there.
    # By context, resource (blocks, warps, registers, shared bytes) and SM.
    free: Annotated[Any, np.int64, 3]
    held: Annotated[Any, np.int64, 2]  # By stream and SM: resident blocks.
    room: Annotated[Any, np.int64, 1]  # By SM: scratch space.
    # One for each stream, then each context, each link and each GPU's slice.
    timers: Annotated[Records, TIMER, 1]
    heap: Annotated[Any, np.int64, 1]


ARRAYS = {name: hint.__metadata__ for name, hint in World.__annotations__.items()}
