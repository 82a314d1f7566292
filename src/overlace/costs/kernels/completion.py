"""Estimates of the counts that a launch lacks, from those that it has."""

from dataclasses import replace

import numpy as np

from overlace.costs.kernels.counts import Launches
from overlace.trace.arrays import Floats

_USUAL_THREADS_PER_BLOCK = 256
_FILLING_BLOCKS = 2**14  # A launch of unknown shape is taken to fill any device.
# Typical of the CUDA samples and Rodinia.
_FLOPS_PER_INSTRUCTION = 1.6
_INSTRUCTIONS_PER_INTEGER = 2.3
_MIN_INSTRUCTIONS_PER_WARP = 12
_INSTRUCTIONS_PER_LOAD = 30
_BRANCH_SHARE = 0.05
_WRITE_SHARE = 0.33
_BYTES_PER_REQUEST = 128
_TYPICAL_INSTRUCTIONS, _TYPICAL_BYTES = 300, 16  # Of one thread.


def with_estimated_counts(given: Launches, warp_size: int) -> Launches:
    """Fill in every unknown, except registers, shared bytes and the block's dimensions."""
    threads = np.where(
        given.threads_per_block > 0, given.threads_per_block, _USUAL_THREADS_PER_BLOCK
    )
    blocks = np.where(given.blocks > 0, given.blocks, _FILLING_BLOCKS)
    warps_per_block = np.ceil(threads / warp_size)
    warps = blocks * warps_per_block
    lane_share = np.clip(
        _first_known(given.active_lane_share, threads / warps_per_block / warp_size),
        1 / warp_size,
        1,
    )
    fp32 = _first_known(given.fp32_instructions, given.fp32_flops / _FLOPS_PER_INSTRUCTION, 0)
    fp64 = _first_known(given.fp64_instructions, given.fp64_flops / _FLOPS_PER_INSTRUCTION, 0)
    fp16_flops, integer = (
        _first_known(given.fp16_flops, 0),
        _first_known(given.integer_instructions, 0),
    )
    special = _first_known(given.special_instructions, 0)
    arithmetic = (fp32 + fp64 + fp16_flops / 2 + integer + special) / (warp_size * lane_share)
    # Integer work is mostly addressing, which comes with loads, stores and branches.
    overhead = (_INSTRUCTIONS_PER_INTEGER - 1) * integer / (warp_size * lane_share)
    instructions = _first_known(
        given.warp_instructions,
        given.instructions_per_warp * warps,
        arithmetic + overhead + _MIN_INSTRUCTIONS_PER_WARP * warps,
    )
    requested_bytes = (
        given.load_requests + _first_known(given.store_requests, 0)
    ) * _BYTES_PER_REQUEST
    dram_bytes = _first_known(given.dram_bytes, given.l2_bytes, given.l1_bytes, requested_bytes, 0)
    l2_bytes = _first_known(given.l2_bytes, dram_bytes)
    l1_bytes = _first_known(given.l1_bytes, l2_bytes)
    dram_write_bytes = np.minimum(
        _first_known(given.dram_write_bytes, _WRITE_SHARE * dram_bytes), dram_bytes
    )
    l2_write_bytes = np.minimum(_first_known(given.l2_write_bytes, dram_write_bytes), l2_bytes)
    # Wide loads move more in one request, so bytes alone would overstate the requests.
    loads = np.minimum(l1_bytes / _BYTES_PER_REQUEST, instructions / _INSTRUCTIONS_PER_LOAD)
    atomic_requests = _first_known(given.atomic_requests, 0)
    atomic_sectors = _first_known(given.atomic_sectors, atomic_requests)
    return replace(
        given,
        blocks=blocks,
        threads_per_block=threads,
        warp_instructions=instructions,
        instructions_per_warp=instructions / warps,
        branch_instructions=_first_known(given.branch_instructions, _BRANCH_SHARE * instructions),
        tensor_instructions=_first_known(given.tensor_instructions, 0),
        load_requests=_first_known(given.load_requests, loads),
        store_requests=_first_known(given.store_requests, 0),
        shared_transactions=_first_known(given.shared_transactions, 0),
        async_requests=_first_known(given.async_requests, 0),
        shared_conflicts=_first_known(given.shared_conflicts, 0),
        shared_atomics=_first_known(given.shared_atomics, 0),
        barriers=_first_known(given.barriers, 0),
        l1_wavefronts=_first_known(given.l1_wavefronts, 0),
        l1_lines=_first_known(given.l1_lines, 0),
        l2_requests=_first_known(given.l2_requests, 0),
        atomic_requests=atomic_requests,
        atomic_sectors=atomic_sectors,
        # No miss means that the sectors were in L2 already, and says nothing of their number.
        atomic_addresses=np.where(
            given.atomic_addresses > 0, given.atomic_addresses, atomic_sectors
        ),
        active_lane_share=lane_share,
        fp32_instructions=fp32,
        fp64_instructions=fp64,
        integer_instructions=integer,
        special_instructions=special,
        fp16_flops=fp16_flops,
        fp32_flops=_first_known(given.fp32_flops, fp32 * _FLOPS_PER_INSTRUCTION),
        fp64_flops=_first_known(given.fp64_flops, fp64 * _FLOPS_PER_INSTRUCTION),
        tensor_flops=_first_known(given.tensor_flops, 0),
        l1_bytes=l1_bytes,
        l2_bytes=l2_bytes,
        l2_write_bytes=l2_write_bytes,
        dram_bytes=dram_bytes,
        dram_write_bytes=dram_write_bytes,
    )


def with_typical_counts(launches: Launches) -> Launches:
    """Give launches without any counts those of an ordinary kernel, to compare shapes by."""
    rows = ~launches.has_counts
    threads = launches.blocks[rows] * launches.threads_per_block[rows].astype(np.float64)
    return launches.updated(
        rows,
        warp_instructions=threads * _TYPICAL_INSTRUCTIONS / 32,
        dram_bytes=threads * _TYPICAL_BYTES,
    )


def unknown_share(launches: Launches) -> Floats:
    """The share of the four most important counts that each launch lacks."""
    essentials = (
        np.fmax(launches.warp_instructions, launches.instructions_per_warp),
        launches.shared_transactions,
        launches.l2_bytes,
        launches.dram_bytes,
    )
    return np.isnan(essentials).mean(axis=0)


def _first_known(values: Floats, *fallbacks: Floats | float) -> Floats:
    for fallback in fallbacks:
        values = np.where(np.isnan(values), fallback, values)
    return values
