"""alloc: allocations inside steps come from a memory pool."""

from dataclasses import replace
from typing import Self

import numpy as np

from overlace.changes.base import Change, Explanation, Turn
from overlace.program.costing.scenario import Scenario
from overlace.program.edits import host_waits, host_work
from overlace.program.model import Program
from overlace.program.timeline import Timeline
from overlace.trace.arrays import NONE, Flags, at, one_of
from overlace.trace.frameworks.apis import api_of, is_for_host_memory
from overlace.trace.frameworks.call_kinds import ALLOCATIONS, CallKind
from overlace.trace.frameworks.dialects import remedy
from overlace.units import US, counted, format_ns


class Alloc(Change):
    keyword = "alloc"
    usage = "alloc"
    requires = "There is enough memory to keep the buffers allocated."
    turn = Turn.BLOCKING_CALLS
    enables_others = True
    instead = ("async",)

    @classmethod
    def candidates(cls, program: Program) -> list[Self]:
        return [cls()] if _allocates_in_work(program).any() else []

    def obstacle(self, program: Program) -> str | None:
        if (_pooled(program) & program.in_focus(program.calls.step)).any():
            return None
        if _allocates_in_work(program).any() and host_work.runs_once(program):
            return "each buffer is allocated once, so there is nothing to reuse"
        return f"the {program.scope.noun} has no allocations"

    def apply(self, program: Program, scenario: Scenario) -> Program:
        pooled = _pooled(program)
        if not (pooled & program.in_focus(program.calls.step)).any():
            return program
        program = host_waits.as_stream_order(program, pooled)
        cost_ns = np.minimum(program.calls.cost_ns[pooled], int(scenario.pick(0, 2, 10) * US))
        program = host_work.with_costs(program, pooled, cost_ns)
        return replace(program, calls=program.calls.updated(pooled, kind=CallKind.OTHER))

    def explain(self, timeline: Timeline) -> Explanation:
        program = timeline.program
        calls, count = program.calls, program.repetitions
        pooled = _pooled(program) & program.in_focus(calls.step)
        time_ns = (timeline.call_end_ns - timeline.call_start_ns)[pooled]
        by_name_ns = np.bincount(calls.name[pooled], weights=time_ns, minlength=1)
        name = program.call_names[by_name_ns.argmax()]
        return Explanation(
            title="Reuse buffers instead of reallocating them",
            why=(
                f"The host spends {format_ns(time_ns.sum() / count)}{program.scope.per} in "
                f"{counted(max(pooled.sum() / count, 1), 'call')} to allocate or free, mostly {name}."
            ),
            how=_how(program, name),
            calls=pooled,
        )


def _how(program: Program, call_name: str) -> str:
    if is_for_host_memory(call_name):
        return "Allocate pinned host buffers once, and reuse them."
    pool = api_of(program.call_names).pool_allocator
    return remedy(
        program.dialect,
        f"Allocate once before the loop{f', or use {pool}' if pool else ''}.",
        openacc="Put `acc data create(...)` around the loop, and mark the arrays `present`.",
        openmp="Put `omp target data map(alloc: ...)` around the loop.",
        kokkos="Create the Views once, before the loop, or take scratch from a Kokkos::MemoryPool.",
        pytorch="Avoid empty_cache between steps, and warm up with the real shapes.",
        jax="Leave XLA_PYTHON_CLIENT_ALLOCATOR unset, and donate buffers with donate_argnums.",
        tensorflow="Turn memory growth off, and warm up with the real shapes.",
        cupy="Keep CuPy's memory pool on, avoid free_all_blocks in the loop, and pass out=.",
        numba="Create the arrays once with cuda.device_array, and pass those to the kernels.",
        julia="Create the arrays once, and update them in place with `.=`.",
    )


def _pooled(program: Program) -> Flags:
    """In work that runs once, a pool can only hand out what was freed before."""
    calls, inside = program.calls, _allocates_in_work(program)
    if not host_work.runs_once(program):
        return inside
    # Frees before the first kernel do not count: libraries start up with cudaFree(0).
    launches = host_work.launching_calls(program, program.ops.is_kernel)
    inside &= calls.order > calls.order[launches].min(initial=np.inf)
    for_host = np.array([is_for_host_memory(name) for name in program.call_names], dtype=np.bool_)
    pooled = np.zeros(len(calls), dtype=np.bool_)
    for memory in (at(for_host, calls.name, False), at(~for_host, calls.name, False)):
        frees, takes = (
            inside & memory & (calls.kind == k) for k in (CallKind.FREE, CallKind.ALLOC)
        )
        takes &= calls.order > calls.order[frees].min(initial=np.inf)
        pooled |= takes | (frees & (calls.order < calls.order[takes].max(initial=-1)))
    return pooled


def _allocates_in_work(program: Program) -> Flags:
    calls = program.calls
    inside = calls.step != NONE if len(program.steps) else host_work.amid_launches(program)
    return one_of(calls.kind, ALLOCATIONS) & inside
