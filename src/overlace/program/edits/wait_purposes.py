"""Tells what each of the host's waits is for, and so whether its author can do without it."""

import numpy as np

from overlace.program.edits import host_waits, host_work
from overlace.program.model import Program
from overlace.program.places import called_operators, named_ranges, work_of
from overlace.program.tables import RangeKind
from overlace.trace.arrays import NONE, Flags, Ints, at, flags_at, max_by, min_by, one_of
from overlace.trace.frameworks.call_kinds import COPIES, CallKind
from overlace.trace.frameworks.kernel_traits import Role, traits_of
from overlace.trace.frameworks.waiting_ranges import HARNESS_RANGE, READS_A_VALUE
from overlace.trace.tables import Kind

_LARGEST_SCALAR_BYTES = 16
_LEAST_READS = 3  # Fewer are a run's results, and no habit of its loop.


def timing_waits(program: Program) -> Flags:
    """Flag the synchronisations of a profiler or a stopwatch. They are not the program's own."""
    calls, is_sync = program.calls, host_waits.synchronisations(program)
    before, _ = _neighbours(program, calls.kind != CallKind.OTHER)
    # Few profilers list cudaEventElapsedTime, but all show its start and stop events.
    records = np.cumsum(calls.kind == CallKind.EVENT_RECORD)
    last_sync = _neighbours(program, is_sync)[0]
    is_timing = (
        (calls.kind != CallKind.SYNC_STREAM)
        & (at(calls.kind, before) == CallKind.EVENT_RECORD)
        & (records - at(records, last_sync, 0) >= 2)
    )
    is_timing |= host_work.calls_in_ranges(program, named_ranges(program, HARNESS_RANGE.search))
    if program.dialect.is_array_library:
        is_timing |= (calls.kind == CallKind.SYNC_DEVICE) & _is_at_a_boundary(program)
    return is_sync & is_timing


def _is_at_a_boundary(program: Program) -> Flags:
    """Between steps, or at the end of a marked phase. An array library needs no wait there."""
    calls, launches = program.calls, host_work.launching_calls(program)
    is_device_sync = calls.kind == CallKind.SYNC_DEVICE
    before, after = _neighbours(program, launches | is_device_sync)
    # One stops a clock, and the next starts it again.
    is_found = at(is_device_sync, before, False) | at(is_device_sync, after, False)
    ranges = program.ranges
    is_phase = (ranges.kind == RangeKind.ANNOTATION) & (
        host_work.count_in_ranges(program, launches) > 0
    )
    ends = ranges.end_call[is_phase]
    is_found |= flags_at(
        np.where((launches | is_device_sync)[ends], ends, before[ends]), len(calls)
    )
    if not (count := len(program.steps)):
        return is_found
    step, order = np.where(launches, calls.step, NONE), calls.dense_order
    first, last = (at(end(step, order, count), calls.step) for end in (min_by, max_by))
    return is_found | (order < first) | (order > last)


def upload_waits(program: Program) -> Flags:
    """Flag the waits with which an array library ends an upload, as inside `aten::to`."""
    if not program.dialect.is_array_library:
        return np.zeros(len(program.calls), dtype=np.bool_)
    uploads = host_work.launching_calls(program, program.ops.kind == Kind.H2D)
    kind = program.calls.kind
    # On ROCm the copy is itself the wait.
    blocks = uploads & (kind == CallKind.COPY)
    return blocks | (_syncs_behind(program, uploads) & (kind == CallKind.SYNC_STREAM))


def library_waits(program: Program) -> Flags:
    """Flag the calls inside operators. Their caller can only keep an upload from waiting."""
    inside = host_work.calls_in_ranges(program, called_operators(program))
    return inside & ~upload_waits(program)


def scalar_reads(program: Program) -> Flags:
    """Flag the downloads of a flag, a loss or a residual that the host waits for again and again."""
    ops, calls = program.ops, program.calls
    is_read = (ops.kind == Kind.D2H) & (ops.bytes > 0) & (ops.bytes <= _LARGEST_SCALAR_BYTES)
    reads = host_work.launching_calls(program, is_read) & one_of(calls.kind, COPIES)
    if reads.sum() < _LEAST_READS:
        return np.zeros_like(is_read)
    syncs = _syncs_behind(program, reads)
    before, after = _neighbours(program, calls.kind != CallKind.OTHER)
    reads &= flags_at(program.waits.call, len(calls)) | flags_at(before[syncs], len(calls))
    # MPI sends the value on, and some operators need it for the shape of their result.
    is_message = calls.kind == CallKind.MESSAGE
    reads &= ~at(is_message | (syncs & at(is_message, after, False)), after, False)
    needs_it = called_operators(program) & ~named_ranges(program, READS_A_VALUE.fullmatch)
    reads &= ~host_work.calls_in_ranges(program, needs_it)
    if program.dialect.is_array_library:
        name_before = at(ops.name, np.roll(work_of(program), 1))
        for name in set(name_before[reads].tolist()) - {NONE}:
            if Role.SIZES_ITS_RESULT in traits_of(program.op_names[name]).role:
                reads &= name_before != name
    return at(reads, ops.call, False) & (reads.sum() >= _LEAST_READS)


def waits_for(program: Program, reads: Flags) -> Flags:
    """Flag the calls of these downloads, and the synchronisation right behind each."""
    copies = host_work.launching_calls(program, reads)
    return copies | _syncs_behind(program, copies)


def _syncs_behind(program: Program, copies: Flags) -> Flags:
    before, _ = _neighbours(program, program.calls.kind != CallKind.OTHER)
    return host_waits.synchronisations(program) & at(copies, before, False)


def _neighbours(program: Program, among: Flags) -> tuple[Ints, Ints]:
    """For each call, the nearest flagged call before it and after it on its thread."""
    thread, rows = program.calls.thread, np.flatnonzero(among)
    flagged_so_far = np.cumsum(among)
    padded = np.r_[NONE, rows, NONE]
    before, after = padded[flagged_so_far - among], padded[flagged_so_far + 1]
    return (
        np.where(at(thread, before) == thread, before, NONE),
        np.where(at(thread, after) == thread, after, NONE),
    )
