"""Runs many candidates through the simulator at once, each on a GPU of its own.

Packing a Program costs far more than simulating a small one. So a problem is packed once, and a
candidate is a permutation of those records.
"""

import numpy as np

from overlace.program.tables import PAGEABLE
from overlace.scheduling.problem import Candidates, Problem
from overlace.simulator import layout
from overlace.simulator.packing import Packed, pack
from overlace.simulator.simulate import run_packed
from overlace.trace.arrays import NONE, Ints
from overlace.units import US

_OPS_AT_ONCE = 1024  # More would no longer fit the processor's cache.


class Batches:
    def __init__(self, problem: Problem) -> None:
        self._single = pack(problem.program)
        self.size = max(_OPS_AT_ONCE // len(problem), 1)
        ops, specs = problem.program.ops, problem.workload.ops
        self._blocks_the_host = ops.pinning == PAGEABLE
        self._launch_cost_ns = cost_ns = problem.program.latencies.launch_cost_ns
        self._issue_ns = np.array(
            [NONE if s.issue_us is None else round(cost_ns + s.issue_us * US) for s in specs]
        )
        self._has_priority = np.array([s.priority is not None for s in specs])
        self._priority = np.array([s.priority or 0 for s in specs])

    def times_ns(self, candidates: Candidates) -> tuple[Ints, Ints]:
        """When each operation starts and ends, by candidate and operation."""
        world, row = self._world(candidates)
        ops = run_packed(world).ops
        return ops["start_ns"][row], ops["end_ns"][row]

    def _world(self, candidates: Candidates) -> tuple[layout.World, Ints]:
        single, (gpus, count) = self._single, candidates.order.shape
        gpu, streams = np.arange(gpus), len(single.slots)
        launched = candidates.order.ravel()
        call_gpu = np.repeat(gpu, count)
        call_stream = candidates.stream[call_gpu, launched] + call_gpu * streams
        call = np.argsort(call_stream, kind="stable")
        op, row = launched[call], np.empty_like(candidates.order)
        row[call_gpu, op] = np.arange(gpus * count)

        ops = single.ops.take(op)
        ops["stream"], ops["call"], ops["order"] = call_stream[call], call, call
        ops["edge"] += call_gpu * len(single.edges)
        ops["edge_end"] += call_gpu * len(single.edges)
        sizes = np.r_[np.full(gpus, count), np.bincount(call_stream, minlength=gpus * streams)]
        actors = np.zeros(len(sizes), layout.ACTOR)
        actors["row_end"] = np.r_[np.cumsum(sizes[:gpus]), np.cumsum(sizes[gpus:])]
        actors["row"], actors["last_op"] = actors["row_end"] - sizes, NONE
        world = _side_by_side(single, gpus)._replace(
            actors=actors,
            ops=ops,
            shapes=single.shapes.take(op),
            calls=self._calls(candidates.order),
            edges=row[:, single.edges].ravel(),
            waits=row[call_gpu, launched],
        )
        stated = self._has_priority[launched]
        world.slots["priority"][call_stream[stated]] = self._priority[launched[stated]]
        return world, row

    def _calls(self, order: Ints) -> Packed:
        """A launch follows the one before by its cost, or comes at its issue time."""
        issue_ns = self._issue_ns[order]
        costs_ns = np.cumsum((issue_ns == NONE) * self._launch_cost_ns, axis=1)
        waited_ns = np.maximum.accumulate(np.maximum(issue_ns - costs_ns, 0), axis=1)
        calls = np.zeros(order.size, layout.CALL)
        calls["before_submit_ns"] = np.diff(costs_ns + waited_ns, axis=1, prepend=0).ravel()
        calls["wait"] = calls["own_wait"] = np.arange(order.size)
        calls["wait_end"] = calls["wait"] + self._blocks_the_host[order.ravel()]
        calls["queue_op"] = calls["after"] = calls["waiter"] = NONE
        calls["arrives_at"] = calls["awaits"] = NONE
        calls["submit_ns"] = calls["end_ns"] = layout.UNKNOWN
        return calls


def _side_by_side(single: layout.World, count: int) -> layout.World:
    """This many idle copies of a world's one GPU, each with a host thread."""
    gpu, streams = np.arange(count), len(single.slots)
    states, slots = single.states.copy(), np.zeros(count * streams, layout.SLOT)
    states["thread_count"] = count
    slots["context"] = slots["gpu"] = np.repeat(gpu, streams)
    contexts, gpus = single.contexts.repeat(count), single.gpus.repeat(count)
    contexts["gpu"] = gpus["first_context"] = gpus["owner"] = gpu
    gpus["end_context"] = gpu + 1
    timers = single.timers.repeat(count)
    timers["tie"] = np.arange(len(timers))
    return single._replace(
        states=states,
        slots=slots,
        contexts=contexts,
        gpus=gpus,
        engines=single.engines.repeat(count, axis=0),
        kernels=single.kernels.repeat(count, axis=0),
        copies=single.copies.repeat(count, axis=0),
        free=single.free.repeat(count, axis=0),
        held=single.held.repeat(count, axis=0),
        timers=timers,
        heap=single.heap.repeat(count),
    )
