"""How a recorded job divides its work, and how much its ranks' steps differ."""

from statistics import NormalDist

import numpy as np

from overlace.program.costing.collectives import sized_collectives
from overlace.program.model import Program
from overlace.trace.arrays import at, latest_flagged, one_of, sum_by
from overlace.trace.frameworks.kernel_traits import HEAVY
from overlace.trace.frameworks.operators import Phase

_PRODUCTS_A_REDUCTION = 16  # A layer that is split over GPUs reduces after far fewer.
_FEWEST_STEPS = 3
_USUAL_SPREAD = 0.01  # Of a step, where the trace has too few to tell. Assumed.
_DEVIATIONS_A_MAD = 1.4826


def recorded_ranks(program: Program) -> int:
    """How many ranks the job has, whether or not their files are here."""
    members = sized_collectives(program).members if program.ops.is_collective.any() else [1]
    return program.ranks or max(int(np.max(members, initial=1)), len(np.unique(program.op_gpu)))


def other_parallelism(program: Program) -> str | None:
    """What shows that the job is not only data-parallel, in words that name its kind."""
    ops = program.ops
    is_live = ops.is_collective & ~ops.is_removed
    kinds = " ".join(program.collectives.kind[np.unique(ops.collective[is_live])]).lower()
    if "all_to_all" in kinds:
        return "its all-to-alls show expert parallelism, or sharded embeddings"
    if "send" in kinds or "recv" in kinds:
        return "its sends and receives show pipeline or expert parallelism, or sharded embeddings"
    if _reduces_within_layers(program):
        return "the reductions inside its forward pass show tensor parallelism"
    if is_live.any():
        return None
    if len(program.messages) or any(name.startswith("gloo:") for name in program.range_names):
        return "its ranks exchange data on the host, by MPI or Gloo, and may divide one problem"
    gpus_of_a_process = np.unique(np.c_[program.op_process, program.op_gpu][ops.is_kernel], axis=0)
    if len(gpus_of_a_process) > len(set(gpus_of_a_process[:, 0])):
        return "one process spreads over several GPUs, as in pipeline parallelism or DataParallel"
    return None


def _reduces_within_layers(program: Program) -> bool:
    ops = program.ops
    reduces = np.isin(program.collectives.kind, ("all_reduce", "reduce_scatter"))
    if not ops.phase.any():  # RCCL's kernels do not name their kind. In training, they may gather.
        reduces = ~np.isin(program.collectives.kind, ("all_gather", "broadcast"))
    reduces = at(reduces, ops.collective, False) & ~ops.is_removed
    rows = np.flatnonzero(reduces | one_of(ops.category, HEAVY) | (ops.phase > Phase.FORWARD))
    rows = rows[np.lexsort((program.op_order[rows], program.op_gpu[rows]))]
    reduces, is_forward = reduces[rows], ops.phase[rows] == Phase.FORWARD
    before, from_end = latest_flagged(~reduces), latest_flagged(~reduces[::-1])[::-1]
    is_amid = at(is_forward, before, False) & at(is_forward[::-1], from_end, False)
    places = len(np.unique(before[reduces & is_amid]))
    # A step may well reduce its metrics in one place.
    is_often = _PRODUCTS_A_REDUCTION * places >= (is_forward & ~reduces).sum()
    return bool(is_often and places > max(len(program.steps), len(program.gpus)))


def slowest_of(ranks: int) -> float:
    """How many standard deviations the slowest of so many lies above their mean, after Blom."""
    return NormalDist().inv_cdf((ranks - 0.375) / (ranks + 0.25))


def step_spread_ns(program: Program) -> float:
    """The standard deviation of a step's own work, over all recorded ranks and steps."""
    ops, steps = program.ops, program.steps
    computes = ops.is_kernel & ~ops.is_collective
    if not steps.is_timed.any():
        return _USUAL_SPREAD * float(ops.alone_ns[computes].sum()) / len(program.gpus)
    kernels_ns = sum_by(ops.step[computes] + 1, ops.alone_ns[computes], len(steps) + 1)[1:]
    ranges = program.ranges.take(steps.range)
    work_ns = np.maximum(kernels_ns, ranges.end_work_ns - ranges.begin_work_ns)[steps.is_timed]
    if len(work_ns) < _FEWEST_STEPS:
        return _USUAL_SPREAD * float(work_ns.mean())
    return _DEVIATIONS_A_MAD * float(np.median(np.abs(work_ns - np.median(work_ns))))
