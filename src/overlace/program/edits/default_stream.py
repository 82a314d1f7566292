"""The legacy default stream waits for all blocking streams, and they wait for it."""

import numpy as np

from overlace.program.tables import Edges, Origin
from overlace.trace.arrays import NONE, Ints, SortedGroups, running_max, starts_group
from overlace.trace.pairing import equal_pairs


def default_stream_edges(stream: Ints, order: Ints, pairs: list[tuple[int, int]]) -> Edges:
    """For operations sorted by stream, and each pair of a default and a blocking stream."""
    launched = SortedGroups(stream, running_max(order, stream))
    defaults, blockings = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
    op, pair = equal_pairs(stream, blockings)
    default = defaults[pair]
    ahead = np.where(order[op] == NONE, NONE, launched.last_up_to(default, order[op] - 1))
    behind = launched.first_after(default, running_max(order, stream)[op])
    # A stream's order does the rest: only its first after, and its last before, needs an edge.
    is_first, is_last = starts_group(pair, ahead), np.roll(starts_group(pair, behind), -1)
    return Edges.of(
        np.r_[op[is_last], ahead[is_first]],
        np.r_[behind[is_last], op[is_first]],
        Origin.DEFAULT_STREAM,
    )
