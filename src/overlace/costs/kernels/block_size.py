"""Advice on a block's shape, and the time that a kernel takes with another."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from overlace.costs.kernels.clocks import Clocks
from overlace.costs.kernels.counts import Launches
from overlace.costs.kernels.model import predict_kernels
from overlace.costs.kernels.scaling import rescaled_ns
from overlace.hardware.device import Device
from overlace.hardware.occupancy import occupancy
from overlace.trace.arrays import Columns, Flags, Floats, Ints

Shape = tuple[int, int]  # A block's threads along x and y.

USUAL_SHAPES = tuple(
    (x, y)
    for y in (1, 2, 4, 8, 16, 32)
    for x in (16, 32, 64, 128, 256, 512, 1024)
    if 64 <= x * y <= 1024
)
GAIN_RATIO = 0.92  # A smaller gain is within the model's median error.
_EQUAL_RATIO = 1.02
_BEST_THREADS = (128, 256)
_BUSY_SHARE = 0.8  # A kernel measured at this share of a peak has little to gain from a shape.
_COALESCED_BYTES = 256  # A warp's request for consecutive doubles.


@dataclass(frozen=True, slots=True, kw_only=True)
class BlockAdvice(Columns):
    """One row for each launch: the best shape, which is worth a try only where it is advised."""

    is_advised: Flags
    block_x: Ints
    block_y: Ints
    time_ratio: Floats  # The time with this shape, over the time with the present one.

    @property
    def threads_per_block(self) -> Ints:
        return self.block_x * self.block_y


def advise_block_size(
    device: Device,
    launches: Launches,
    clocks: Clocks | None = None,
    candidates: Sequence[Shape] = USUAL_SHAPES,
    *,
    time_ns: Floats | None = None,
    busiest_share: Floats | None = None,
) -> BlockAdvice:
    """For code that allows any shape. The keywords are those of `block_time_ratio`."""
    x, y = fullest_shapes(device, launches, candidates)
    ratio = block_time_ratio(
        device, launches, x * y, clocks, time_ns=time_ns, busiest_share=busiest_share
    )
    least = least_time_ratio(device, launches, clocks, time_ns, busiest_share)
    is_advised = is_worth_trying(launches, x, y, ratio, least)
    if busiest_share is not None:
        is_advised &= (ratio < GAIN_RATIO) | ~(busiest_share > _BUSY_SHARE)
    return BlockAdvice(
        is_advised=is_advised,
        block_x=x,
        block_y=y,
        time_ratio=ratio,
    )


def fullest_shapes(
    device: Device, launches: Launches, candidates: Sequence[Shape]
) -> tuple[Ints, Ints]:
    """Each launch's candidate with the highest occupancy, or 0 by 0 where none can be launched.

    Ties go to whole warps along x, 128 to 256 threads, the smaller block, and then the wider one.
    """

    def preference(shape: Shape) -> tuple[bool, float, int, int]:
        (x, y), (fewest, most) = shape, _BEST_THREADS
        distance = max(fewest / (x * y), x * y / most, 1)
        return x % device.limits.warp_size != 0, distance, x * y, -x

    # The first column wins where no candidate has any occupancy.
    x, y = np.array([(0, 0), *sorted(candidates, key=preference)], dtype=np.int64).T
    shares = np.zeros((len(launches), len(x)))
    for threads in np.unique(x * y)[1:]:
        shares[:, x * y == threads] = occupancy(
            device.limits,
            threads_per_block=threads,
            registers_per_thread=launches.registers,
            shared_bytes_per_block=launches.with_block_size(threads).shared_bytes,
        ).warp_share[:, None]
    # A block keeps its dimensions, and has no more threads than the whole launch.
    shares[(launches.block_y > 1)[:, None] != (y > 1)] = 0
    all_threads = launches.blocks * 1.0 * launches.threads_per_block
    shares[(launches.blocks > 0)[:, None] & (all_threads[:, None] < x * y)] = 0
    best = shares.argmax(axis=1)
    return x[best], y[best]


def is_worth_trying(launches: Launches, x: Ints, y: Ints, ratio: Floats, least: Floats) -> Flags:
    """The model must predict a gain, unless the block has two dimensions.

    Counts do not show what such a block's shape does to its accesses, and measured sweeps favour
    the wide one. There it is enough that nothing is lost, and that the kernel has room to gain.
    But where accesses are scattered, x may run across rows, and a wider block scatters them more.
    """
    requests = launches.load_requests + launches.store_requests
    is_scattered = launches.l1_bytes > _COALESCED_BYTES * requests
    is_other = (x != launches.block_x) | (y != launches.block_y)
    is_wider = (y > 1) & is_other & (ratio < _EQUAL_RATIO) & (least < GAIN_RATIO) & ~is_scattered
    return (x > 0) & (launches.threads_per_block > 0) & ((ratio < GAIN_RATIO) | is_wider)


def may_tie_its_block(launches: Launches) -> Flags:
    """Whether a block's threads work together, which code often does for one shape only."""
    return (launches.shared_bytes > 0) | (launches.barriers > 0)


def block_time_ratio(
    device: Device,
    launches: Launches,
    threads_per_block: Ints | int,
    clocks: Clocks | None = None,
    *,
    time_ns: Floats | None = None,
    busiest_share: Floats | None = None,
) -> Floats:
    """The time of the same threads in blocks of this size, over `time_ns`.

    `time_ns` is the time with the present block, by default the model's. `busiest_share` is the
    highest measured throughput over its peak, and NaN where none was measured.
    """
    if time_ns is None:
        time_ns = predict_kernels(device, launches, clocks).time_ns
    before_ns, setting = np.where(time_ns > 0, time_ns, 1), (device, clocks)
    after_ns = rescaled_ns(
        before_ns, launches, before=setting, after=setting, threads_per_block=threads_per_block
    ).likely_ns
    least = least_time_ratio(device, launches, clocks, time_ns, busiest_share)
    return np.maximum(after_ns / before_ns, least)


def least_time_ratio(
    device: Device,
    launches: Launches,
    clocks: Clocks | None,
    time_ns: Floats | None,
    busiest_share: Floats | None = None,
) -> Floats:
    """No block takes a kernel past its roofline, or a measured throughput past its peak."""
    model = predict_kernels(device, launches, clocks)
    share = model.roofline_ns / np.maximum(model.time_ns if time_ns is None else time_ns, 1)
    share = np.fmax(share, np.nan if busiest_share is None else busiest_share)
    return np.nan_to_num(share).clip(0, 1)
