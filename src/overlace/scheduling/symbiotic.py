"""Greedy rounds of kernels that complement each other.

The idea is Li, Narayana and El-Ghazawi's (doi:10.1145/2597917.2597925): launch together what fits
together and needs different resources. The score is ours. Later kernels run only beside a kernel's
tail, which is its last wave, so the score looks at tails and at how long they last. Each kernel is
chosen once, and no order is simulated.
"""

import heapq
from dataclasses import dataclass
from graphlib import TopologicalSorter

import numpy as np

from overlace.costs.kernels.demands import RESOURCES
from overlace.costs.kernels.sharing import INTERFERENCE, slowdown
from overlace.program.costing.footprints import footprints
from overlace.scheduling.problem import USUAL_STREAMS, Problem
from overlace.trace.arrays import NONE, Flags, Floats, Ints
from overlace.units import format_share

_CAPACITIES = ("shared memory", "registers", "warp slots", "block slots")
_SHARED_MEMORY = 0
_WINDOW = 32  # Each kernel is chosen from this many of the most urgent.
# Fitted on seeds 1000 to 1799 of benchmarks/speed/schedule.py, which reports on others.
_WEIGHTS = {
    "urgency": 1.0,
    "dependants": 1.15,
    "tail": -0.55,
    "room_in_tail": 0.65,
    "size": -0.55,
    "speedup": 1.05,
    "clash": -0.8,
    "best_follower": 0.65,
}
_ROUNDING = 1e-9


@dataclass(frozen=True, slots=True, kw_only=True)
class Round:
    kernels: list[str]
    why: str


@dataclass(frozen=True, slots=True, kw_only=True)
class _Profiles:
    room: Floats  # For each operation, the share of each of _CAPACITIES that a wave takes.
    load: Floats  # Of a wave, as in `sharing`.
    tail_room: Floats
    tail_load: Floats
    tail_ns: Floats
    alone_ns: Floats
    waves: Ints
    use: Floats  # The utilisation of each of RESOURCES, or 0 without counts.
    is_counted: Flags
    urgency_ns: Floats  # The longest chain of work that starts with it.


def symbiotic_order(problem: Problem) -> tuple[Ints, list[Round]]:
    """Copies and memsets are launched as soon as what they depend on has been."""
    profiles, is_kernel = _profiles(problem), problem.program.ops.is_kernel
    sorter = TopologicalSorter(dict(enumerate(problem.predecessors)))
    sorter.prepare()
    waiting: list[tuple[bool, float, float, int]] = []
    order: list[int] = []
    rounds: list[list[int]] = []
    # Rough times, as if no kernel slowed another. `now_ns` is when the last one placed its tail.
    now_ns, (ready_ns, end_ns) = 0.0, np.zeros((2, len(problem)))
    running, most_running = np.empty(0, np.int64), min(problem.stream_limit, USUAL_STREAMS)
    while sorter.is_active():
        for op in sorter.get_ready():
            ready_ns[op] = end_ns[problem.predecessors[op]].max(initial=0)
            keys = -profiles.urgency_ns[op], -profiles.room[op, _SHARED_MEMORY]
            heapq.heappush(waiting, (is_kernel[op], *keys, op))
        if not waiting[0][0]:
            op = heapq.heappop(waiting)[-1]
            end_ns[op] = ready_ns[op] + profiles.alone_ns[op]
        else:
            window = [heapq.heappop(waiting) for _ in range(min(len(waiting), _WINDOW))]
            ready, left_ns = np.array([entry[-1] for entry in window]), end_ns[running] - now_ns
            fits = _fitting(profiles, profiles.tail_room[running].sum(axis=0), ready)
            fits *= (ready_ns[ready] <= now_ns) & (len(running) < most_running)
            best = _scores(profiles, ready, fits, running, left_ns).argmax() if window[1:] else 0
            op = window.pop(best)[-1]
            for entry in window:
                heapq.heappush(waiting, entry)
            wait_ns = _wait_for_room_ns(profiles, op, running, left_ns, most_running)
            wait_ns = max(wait_ns, ready_ns[op] - now_ns)
            starts_at_once = fits[best] > 0 if profiles.waves[op] > 1 else wait_ns == 0
            if not (rounds and starts_at_once and profiles.waves[rounds[-1][-1]] == 1):
                rounds.append([])
            rounds[-1].append(op)
            now_ns += max(wait_ns, profiles.alone_ns[op] - profiles.tail_ns[op])
            end_ns[op] = now_ns + profiles.tail_ns[op]
            running = np.append(running[end_ns[running] > now_ns], op)
        order.append(op)
        sorter.done(op)
    names = [[problem.workload.ops[op].name for op in members] for members in rounds]
    return np.array(order), [
        Round(kernels=kernels, why=_why(profiles, members, kernels))
        for members, kernels in zip(rounds, names, strict=True)
    ]


def _profiles(problem: Problem) -> _Profiles:
    program = problem.program
    ops, footprint, limits = program.ops, footprints(program), program.gpus[0].device.limits
    blocks, capacity = np.maximum(ops.blocks, 1), footprint.per_sm * footprint.sm_count
    wave, tail = np.minimum(blocks, capacity), blocks - (footprint.waves - 1) * capacity
    per_block = np.column_stack(
        [
            footprint.shared_bytes / limits.shared_bytes_per_sm,
            footprint.registers / limits.registers_per_sm,
            footprint.warps / limits.warps_per_sm,
            np.full(len(ops), 1 / limits.blocks_per_sm),
        ]
    )
    use, is_counted = np.zeros((len(ops), len(RESOURCES))), ops.counts != NONE
    use[is_counted] = program.demands[ops.counts[is_counted]]
    alone_ns = np.maximum(ops.alone_ns, 1).astype(np.float64)
    return _Profiles(
        room=per_block * (wave / footprint.sm_count)[:, None],
        load=footprint.load * wave,
        tail_room=per_block * (tail / footprint.sm_count)[:, None],
        tail_load=footprint.load * tail,
        tail_ns=np.rint(alone_ns * slowdown(footprint.load * tail) / footprint.blocks_in_a_row),
        alone_ns=alone_ns,
        waves=footprint.waves,
        use=use,
        is_counted=is_counted,
        urgency_ns=problem.chain_ns(ops.alone_ns).astype(np.float64),
    )


def _fitting(profiles: _Profiles, taken: Floats, ops: Ints) -> Floats:
    """The share of each operation's wave that fits beside what is taken."""
    free = 1 - taken[..., None, :] + _ROUNDING
    share = (free / np.maximum(profiles.room[ops], _ROUNDING)).min(axis=-1)
    return np.minimum(share, 1) * (share > np.sqrt(_ROUNDING))


def _clash(profiles: _Profiles, some: Ints, others: Ints) -> Floats:
    """For each pair, how far both need the same resource."""
    both = (profiles.use[some, None] * profiles.use[others]).max(axis=2)
    are_counted = profiles.is_counted[some, None] & profiles.is_counted[others]
    return np.where(are_counted, both, INTERFERENCE)


def _scores(
    profiles: _Profiles, ready: Ints, fits: Floats, running: Ints, left_ns: Floats
) -> Floats:
    """How well each ready kernel goes beside the running tails, and before the other ready ones."""
    load, tail_load = profiles.load[ready], profiles.tail_load[running, None]
    clash = _clash(profiles, running, ready)
    among_running = _clash(profiles, running, running) * (1 - np.eye(len(running)))
    felt = tail_load + among_running @ tail_load
    # A pace is a kernel's progress beside others, over its progress alone.
    pace = fits * slowdown(load) / slowdown(fits * load + (clash * tail_load).sum(axis=0))
    lost = slowdown(tail_load) * (1 / slowdown(felt) - 1 / slowdown(felt + clash * fits * load))
    urgency_ns, alone_ns = profiles.urgency_ns[ready], profiles.alone_ns[ready]
    tail_ns, scale_ns = profiles.tail_ns[ready], urgency_ns.max()
    terms_ns = {
        "urgency": urgency_ns,
        "dependants": urgency_ns - alone_ns,
        "tail": tail_ns,
        "room_in_tail": tail_ns * (1 - profiles.tail_room[ready].max(axis=1)),
        "size": scale_ns * profiles.room[ready].max(axis=1),
        "speedup": scale_ns * (pace - lost.sum(axis=0)) * (len(running) > 0),
        "clash": (clash * np.minimum(left_ns[:, None], alone_ns)).sum(axis=0),
        "best_follower": _saved_in_tails_ns(profiles, ready).max(axis=1),
    }
    return np.sum([_WEIGHTS[name] * term for name, term in terms_ns.items()], axis=0)


def _saved_in_tails_ns(profiles: _Profiles, ready: Ints) -> Floats:
    """For each pair, the time saved by running the second beside the tail of the first."""
    load, tail_load = profiles.load[ready], profiles.tail_load[ready, None]
    clash = _clash(profiles, ready, ready)
    fits = _fitting(profiles, profiles.tail_room[ready], ready) * (1 - np.eye(len(ready)))
    first = slowdown(tail_load) / slowdown(tail_load + clash * fits * load)
    second = fits * slowdown(load) / slowdown(fits * load + clash * tail_load)
    second_ns = profiles.alone_ns[ready] / np.maximum(second, _ROUNDING)
    return (first + second - 1) * np.minimum(profiles.tail_ns[ready, None] / first, second_ns)


def _wait_for_room_ns(
    profiles: _Profiles, op: int, running: Ints, left_ns: Floats, most_running: int
) -> float:
    """Until enough running kernels have ended that its whole tail fits, and a stream is free."""
    waits_ns = np.append(left_ns, 0)
    remains = left_ns > waits_ns[:, None]
    taken = remains @ profiles.tail_room[running] + profiles.tail_room[op]
    fits = (taken.max(axis=1) < 1 + _ROUNDING) & (remains.sum(axis=1) < most_running)
    return float(waits_ns[fits].min(initial=waits_ns.max()))


def _why(profiles: _Profiles, members: list[int], names: list[str]) -> str:
    single_wave = [op for op in members if profiles.waves[op] == 1]
    room, waves = profiles.room[single_wave].sum(axis=0), int(profiles.waves[members[-1]])
    taken = f"{format_share(room.max(), 1)} of the {_CAPACITIES[room.argmax()]}"
    if len(members) == 1:
        size = f"fills the GPU for {waves} waves" if waves > 1 else f"takes {taken}"
        return f"It {size}."
    why = f"They fit together, in {taken}"
    if waves > 1:
        why = f"{names[-1]} fills what is left after {taken}"
    use = profiles.use[members]
    compute = use[:, : RESOURCES.index("shared")].max(axis=1)
    compute_excess = compute - use[:, RESOURCES.index("dram")]
    if compute_excess.max() > 0 > compute_excess.min():
        on_compute, on_memory = names[compute_excess.argmax()], names[compute_excess.argmin()]
        why += f"; {on_compute} uses mostly compute and {on_memory} mostly memory"
    return f"{why}."
