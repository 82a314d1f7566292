"""Prices a loop's body from its compiled code, for a GPU that is not there to run it."""

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from overlace.backends.base import UnavailableError
from overlace.backends.nvrtc import CompileError, compile_cuda, nearest_architecture
from overlace.costs.ptx.blocks import PtxKernel, parse_kernels
from overlace.costs.ptx.values import DATA, Unknown
from overlace.costs.ptx.walk import WalkResult, walk
from overlace.irregular.choosing import AS_SPMV, Body
from overlace.irregular.generating import kernel_source
from overlace.irregular.loop import NestedLoop
from overlace.irregular.strategies import WARP

# The indices come from memory, so that a loop which depends on them counts as unknown.
_PROBES = """
KERNEL one_item(const int *tasks, const int *items, result_t *values, LOOP_PARAMETERS) {
    values[THREAD] = value_of(tasks[THREAD], items[THREAD], LOOP);
}
KERNEL one_task(const int *tasks, const int *items, result_t *values, LOOP_PARAMETERS) {
    if (is_active(tasks[THREAD], LOOP)) finish(tasks[THREAD], values[THREAD], LOOP);
}
"""
_PROBE_INDICES, _SPMV_ACCESSES, _SPMV_INSTRUCTIONS = 2, 3, 16  # The last with the probe's own.
_ASSUMED_TRIPS = 32  # Only for the order of the strategies.
_MAX_STEPS = 200_000
# In items of spmv on the default model's V100, which take 7 ps on the full GPU and 26 ns in a row.
# An SM starts 128 instructions a cycle, 32 of them in float64, or 16 special functions.
_ITEMS_PER = {"warp_instructions": 0.01, "fp64_instructions": 0.04, "special_instructions": 0.08}
_CHAINED_ITEMS_PER_INSTRUCTION = 0.1  # Each waits four cycles for the one before.
_ACCESSES_PER_ATOMIC = 4  # Assumed, as is the next.
_ITEMS_PER_TURN = 100  # Atomics on one address take a cycle each.


@dataclass(frozen=True, slots=True)
class Price:
    body: Body
    obstacle: str | None = None  # Why no time follows. The body then only orders the strategies.


def is_spmv(loop: NestedLoop) -> bool:
    """Whether it is the loop that the models were measured with."""
    code = loop.body, loop.when, loop.finish
    return code == ("return weights[item] * x[columns[item]];", None, None)


def price_from_code(loop: NestedLoop) -> Price:
    source = kernel_source(loop, "thread", "cuda") + _PROBES
    try:
        ptx = compile_cuda(source, Path("kernels.cu"), nearest_architecture(None)).ptx
    except UnavailableError as error:
        return Price(AS_SPMV, f"nothing here compiles the body. {' '.join(str(error).split())}")
    except CompileError:
        return Price(AS_SPMV, "the body is priced as CUDA, and does not compile as that.")
    kernels = parse_kernels(ptx, ("one_item", "one_task"), has_source=False).values()
    shares = 1, loop.task_count / max(int(loop.host_offsets[-1]), loop.task_count, 1)
    counts, obstacle = Counter[str](), None
    for kernel, share in zip(kernels, shares, strict=True):
        try:
            walked = _follow(kernel, loop)
        except ValueError:
            return Price(AS_SPMV, "the body jumps through a table, so its work cannot be counted.")
        obstacle = obstacle or _obstacle(kernel, walked)
        if walked.counts is None:
            heavy = _MAX_STEPS * _ITEMS_PER["warp_instructions"]
            return Price(Body(heavy, heavy), obstacle)
        own = _per_thread(walked.counts, loop.components or 1)
        counts.update({name: share * count for name, count in own.items()})
    return Price(_body(counts), obstacle)


def _follow(kernel: PtxKernel, loop: NestedLoop) -> WalkResult:
    def argument(value: np.generic) -> int | Unknown | None:
        return None if value.ndim else int(value.item()) if value.dtype.kind in "biu" else DATA

    given = [None, None, None, *map(argument, loop.bound.values()), None, DATA]
    arguments = dict(zip(kernel.parameters, given, strict=True))
    return walk(kernel, (1, 1, 1), (WARP, 1, 1), arguments, lambda _: _ASSUMED_TRIPS, _MAX_STEPS)


def _obstacle(kernel: PtxKernel, walked: WalkResult) -> str | None:
    breaks = any(
        block.branch.location.line in walked.guessed_branches
        and any(block.loops - kernel.blocks[successor].loops for successor in block.successors)
        for block in kernel.blocks
        if block.branch
    )
    if walked.unknown_loops or breaks:
        return "the code has a loop whose length depends on the data."
    if walked.has_calls:
        return "the code calls a function, such as pow, whose work cannot be counted."
    return "the code's loops are too long to count." if walked.counts is None else None


def _per_thread(counts: dict[str, float], components: int) -> dict[str, float]:
    """Beyond what the probe itself does."""
    accesses = counts["load_requests"] + counts["store_requests"] - _PROBE_INDICES - components
    has_fixed_address = not math.isnan(counts["atomic_addresses"])
    return {
        "accesses": max(accesses, 0) + (_ACCESSES_PER_ATOMIC - 1) * counts["atomic_requests"],
        "turns": counts["atomic_sectors"] / WARP if has_fixed_address else 0,
        "warp_instructions": max(counts["warp_instructions"] - _SPMV_INSTRUCTIONS, 0),
        "fp64_instructions": counts["fp64_instructions"] / WARP,
        "special_instructions": counts["special_instructions"] / WARP,
    }


def _body(counts: Counter[str]) -> Body:
    """A full GPU is as slow as its busiest unit, and a lone thread waits for each in turn."""
    memory = (counts["accesses"] + 1) / (_SPMV_ACCESSES + 1)  # The 1 is the loop around the body.
    arithmetic = max(counts[name] * items for name, items in _ITEMS_PER.items())
    return Body(
        max(memory, arithmetic, counts["turns"] * _ITEMS_PER_TURN),
        memory + counts["warp_instructions"] * _CHAINED_ITEMS_PER_INSTRUCTION,
    )
