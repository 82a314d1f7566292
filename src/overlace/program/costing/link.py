"""How fast copies cross the link between the host and a GPU, fitted to the trace where it can be."""

from dataclasses import dataclass

import numpy as np

from overlace.program.model import USUAL_DUPLEX_RATE, Program
from overlace.program.tables import PAGEABLE, PINNED
from overlace.program.timeline import Timeline
from overlace.trace.arrays import one_of
from overlace.trace.tables import Kind
from overlace.units import SECOND, format_bytes

_LARGE_BYTES = 1 << 20  # From here on, a copy's time is its size over the link's rate.
_SMALL_BYTES = 1 << 16
_ENOUGH_COPIES = 3
USUAL_LATENCY_NS = 1500
_PCIE_BYTES_PER_NS = (12.35, 25.0, 50.0)  # What generations 3, 4 and 5 reach over 16 lanes.
_PCIE_SPREAD = 1.1  # Some hosts reach this much more on the same generation.


@dataclass(frozen=True, slots=True, kw_only=True)
class LinkRate:
    """In bytes per nanosecond."""

    best: float
    likely: float
    worst: float
    assumption: str | None = None


def pinned_rate(program: Program, gpu: int, kind: Kind) -> LinkRate:
    """What this trace's own pinned copies reach, or else the GPU's usual link."""
    ops, device = program.ops, program.gpus[gpu].device
    rate = ops.bytes / np.maximum(ops.alone_ns, 1)
    large = (program.op_gpu == gpu) & (ops.bytes >= _LARGE_BYTES)
    large &= one_of(ops.kind, (Kind.H2D, Kind.D2H)) & ~ops.is_removed
    pinned = large & (ops.pinning == PINNED)
    for examples in (pinned & (ops.kind == kind), pinned):
        if examples.any():
            seen = float(np.median(rate[examples]))
            return LinkRate(best=1.05 * seen, likely=seen, worst=0.9 * seen)

    # A GPU may sit in a slot of half the lanes, but its link is as fast as any copy that crossed it.
    proven = float(np.quantile(rate[large], 0.9)) if large.any() else 0.0
    usual = device.copies.get(f"{kind.name.lower()}_pinned_bytes_per_s", device.link_bytes_per_s)
    link, headroom, basis = usual / SECOND, 1.08, "this GPU's usual link"
    if device.architecture is None and device.compute_capability is None:
        link = min(
            (pcie for pcie in _PCIE_BYTES_PER_NS if _PCIE_SPREAD * pcie > proven),
            default=proven,
        )
        headroom, basis = (
            2.0,
            "the slowest PCIe link that fits the trace, which lacks the GPU's kind",
        )
    link = max(link, proven)
    assumption = (
        f"Pinned copies are assumed to reach {format_bytes(link * SECOND)}/s, as on {basis}."
    )
    return LinkRate(
        best=headroom * link,
        likely=link,
        worst=max(link / 2, proven),
        assumption=assumption if large.any() else None,
    )


def duplex_rate(recorded: Timeline, gpu: int) -> float:
    """How fast a copy runs beside one the other way, if the trace has copies with and without."""
    program = recorded.program
    ops, on_gpu = program.ops, program.op_gpu == gpu
    lost_ns = beside_ns = 0.0
    for kind, other in ((Kind.H2D, Kind.D2H), (Kind.D2H, Kind.H2D)):
        rows = on_gpu & (ops.kind == kind) & (ops.pinning == PINNED) & (ops.bytes >= _LARGE_BYTES)
        time_ns, size_bytes = ops.recorded_ns[rows], ops.bytes[rows]
        against = recorded.busy(on_gpu & (ops.kind == other))
        overlap_ns = against.overlap(recorded.op_start_ns[rows], recorded.op_end_ns[rows])
        is_alone = overlap_ns < 0.05 * time_ns
        if is_alone.any():
            ns_per_byte = np.median(time_ns[is_alone] / size_bytes[is_alone])
            lost_ns += (time_ns - size_bytes * ns_per_byte)[~is_alone].sum()
            beside_ns += overlap_ns[~is_alone].sum()
    return float(np.clip(1 - lost_ns / beside_ns, 0.5, 1)) if beside_ns else USUAL_DUPLEX_RATE


def copy_latency_ns(program: Program, gpu: int, kind: Kind) -> float:
    """The time of a pinned copy of no bytes: the intercept, if the trace has copies of many sizes."""
    ops = program.ops
    rows = (program.op_gpu == gpu) & (ops.kind == kind) & (ops.pinning != PAGEABLE)
    rows &= (ops.bytes > 0) & ~ops.is_removed
    small = rows & (ops.bytes <= _SMALL_BYTES)
    if small.sum() < _ENOUGH_COPIES:
        curve = program.gpus[gpu].device.copy_curve(kind.name.lower())
        return curve.latency_ns if curve else USUAL_LATENCY_NS
    rest_ns = ops.alone_ns[small] - ops.bytes[small] / pinned_rate(program, gpu, kind).likely
    return max(float(np.median(rest_ns)), 0)
