"""resident: data that is copied in and out at every step stays on the device."""

from dataclasses import replace
from typing import Self

import numpy as np

from overlace.changes.base import Change, Explanation, Turn
from overlace.program.costing.scenario import Scenario
from overlace.program.edits import host_waits, host_work, transfers
from overlace.program.edits.transfers import Transfers
from overlace.program.model import Program
from overlace.program.tables import RangeKind
from overlace.program.timeline import Timeline
from overlace.trace.arrays import NEVER, NONE, Flags, Ints, flags_at, max_by, min_by, one_of, sum_by
from overlace.trace.frameworks.call_kinds import ALLOCATIONS, CallKind
from overlace.trace.frameworks.dialects import remedy
from overlace.trace.intervals import Intervals
from overlace.units import MS, counted, format_bytes, format_ns

_PACKING_BYTES_PER_NS = 3  # One core's pass over a buffer, as into a runtime's pinned one.
_FASTEST_REFILL_BYTES_PER_NS = 10
_RESULT_SHARE = 0.1  # A download below this share of the largest upload is a result to be read.
_ROUND_TRIP_SHARE = 0.25  # Of the saved bytes. The rest may be fresh data, whatever its sizes.


class Resident(Change):
    keyword = "resident"
    usage = "resident"
    requires = (
        "Each step works on the same data, the host neither reads nor changes it in between, and "
        "it fits the device."
    )
    turn = Turn.BLOCKING_CALLS
    enables_others = True
    instead = ("double_buffer", "pipeline=8:4", "pin")
    ranks_before = ("pipeline", "pin", "double_buffer")
    excludes = ("pipeline", "double_buffer")

    @classmethod
    def candidates(cls, program: Program) -> list[Self]:
        copies = transfers.transfers(program)
        round_trips, needless = _needless(program, copies)
        # A directive maps its arrays anew at each construct, whether or not they changed.
        if program.dialect.has_directives:
            return [cls()] if needless.any() else []
        # Round trips on several streams are chunks, and those on streams of their own are offloads.
        stream = program.ops.stream[copies.op]
        lowest, highest = (
            pick(copies.owner[round_trips], stream[round_trips], len(copies))[copies.owner]
            for pick in (min_by, max_by)
        )
        is_plain = (lowest == highest) & transfers.streams_that_compute(program)[stream]
        plain_bytes = copies.bytes[round_trips & is_plain].sum()
        return [cls()] if plain_bytes > _ROUND_TRIP_SHARE * copies.bytes[needless].sum() else []

    def obstacle(self, program: Program) -> str | None:
        copies = transfers.transfers(program)
        if _needless(program, copies)[1].any():
            return None
        if not len(copies):
            return "no array is copied between the host and the device"
        if len(np.unique(copies.gap[copies.is_upload])) > copies.owner.max() + 1:
            return "the later uploads bring fresh data, such as batches, chunks or messages"
        return "no array is uploaded more than once"

    def objection(self, program: Program) -> str | None:
        copies = transfers.transfers(program)
        if (_needless(program, copies)[0] & _are_worked_on(program, copies)).any():
            return "the host works long between a download and the upload, probably on that data"
        return None

    def apply(self, program: Program, scenario: Scenario) -> Program:
        copies = transfers.transfers(program)
        round_trips, needless = _needless(program, copies)
        if not needless.any():
            return program
        if scenario == Scenario.WORST and round_trips.any() and not program.dialect.has_directives:
            needless = round_trips
        gone = flags_at(copies.op[needless], len(program.ops))
        # The first upload and the last download move out of the loop.
        is_outside = ~needless & flags_at(copies.buffer[needless], len(copies))[copies.buffer]
        is_outside &= np.where(
            copies.is_upload,
            copies.gap == copies.gap[np.minimum(copies.first(copies.is_upload), len(copies) - 1)],
            transfers.next_download(copies) == NEVER,
        )
        program = replace(program, ops=program.ops.updated(copies.op[is_outside], step=NONE))
        program = _without_handling(program, gone, scenario)
        return transfers.without_copies(program, copies.op[needless])

    def explain(self, timeline: Timeline) -> Explanation:
        program = timeline.program
        ops, count, copies = program.ops, program.repetitions, transfers.transfers(program)
        needless = flags_at(copies.op[_needless(program, copies)[1]], len(ops))
        if (needless & program.in_focus(ops.step)).any():
            needless &= program.in_focus(ops.step)
        return Explanation(
            title="Keep the data on the device",
            why=(
                f"The same sizes cross the link again and again: "
                f"{counted(max(needless.sum() / count, 1), 'copy', 'copies')}{program.scope.per} "
                f"move {format_bytes(ops.bytes[needless].sum() / count)} in "
                f"{format_ns(ops.alone_ns[needless].sum() / count)}."
            ),
            how=remedy(
                program.dialect,
                "Allocate and upload once before the loop, swap device pointers between steps, and "
                "download once after it.",
                openacc="Put `acc data copy(...)` around the loop, and mark the arrays `present`. "
                "Use `acc update self` only where the host reads them.",
                openmp="Put `omp target enter data map(to: ...)` before the loop and `omp target "
                "exit data map(from: ...)` after it. Use `target update` only where the host reads.",
                kokkos="Move the deep_copy calls to and from the host mirrors out of the loop.",
                pytorch="Keep the tensors on the device: drop the .cpu() or .numpy(), and the "
                ".to(device) that follows.",
                jax="Call jax.device_put once, and keep the arrays out of NumPy inside the loop.",
                tensorflow="Keep the data in a tf.Variable, and drop the .numpy() in the loop.",
                cupy="Call cupy.asarray once before the loop, and .get() once after it.",
                numba="Pass arrays from cuda.to_device: kernels copy NumPy arrays in and out.",
                julia="Make the CuArrays once before the loop, and call Array() once after it.",
            ),
            calls=host_work.launching_calls(program, needless),
        )


def _needless(program: Program, copies: Transfers) -> tuple[Flags, Flags]:
    """Flag the copies of data that goes out and comes back, and all that resident data saves."""
    rows, is_upload = np.arange(len(copies)), copies.is_upload
    is_fresh = transfers.are_loaded_batches(program, copies) | _are_messages(program, copies)
    returns = copies.has_come_back & ~is_fresh
    makes_trips = flags_at(copies.buffer[returns], len(copies))[copies.buffer]

    # Inputs that never come back, such as coefficients. Two of one size may be different arrays.
    first_gap = min_by(copies.buffer[is_upload], copies.gap[is_upload], len(copies))[copies.buffer]
    repeats = is_upload & ~makes_trips & ~is_fresh & (copies.gap > first_gap)
    if not returns.any():
        repeats &= copies.gap_counts(is_upload) > 2
        repeats &= ~transfers.incidental_copies(program)[copies.op]
    if not program.dialect.has_directives:
        repeats &= transfers.streams_that_compute(program)[program.ops.stream[copies.op]]
        repeats &= not program.dialect.is_array_library
        repeats &= ~_are_refilled(program, copies, repeats)
    uploads = returns | repeats

    # A download goes if the next step uploads again. The last one stays.
    following = transfers.next_download(copies)
    uploads_before = np.r_[0, np.cumsum(uploads)]
    is_repeated = uploads_before[np.minimum(following, len(copies))] > uploads_before[rows]
    last_return = max_by(copies.buffer[returns], rows[returns], len(copies))[copies.buffer]
    largest_bytes = max_by(copies.owner[uploads], copies.bytes[uploads], len(copies), 0)
    is_output = (copies.bytes >= _RESULT_SHARE * largest_bytes[copies.owner]) & (following != NEVER)
    is_output &= not program.dialect.is_array_library
    downloads = ~is_upload & is_repeated & np.where(makes_trips, rows < last_return, is_output)
    needless = uploads | downloads
    # A directive's other arrays can stay while the host works on one of them.
    if (
        program.dialect.has_directives
        and (rest := needless & ~_are_worked_on(program, copies)).any()
    ):
        needless = rest
    return needless & makes_trips, needless


def _are_worked_on(program: Program, copies: Transfers) -> Flags:
    """Flag the buffers after whose downloads the host mostly works far longer than unpacking takes."""
    turns = np.flatnonzero(
        ~copies.is_upload[:-1] & copies.is_upload[1:] & (np.diff(copies.gap) == 0)
    )
    thought_ns = np.cumsum(program.calls.think_ns)[program.ops.call[copies.op]]
    thread = program.calls.thread[program.ops.call[copies.op]]
    think_ns = (thought_ns[turns + 1] - thought_ns[turns]) * (thread[turns + 1] == thread[turns])
    handled_bytes = copies.bytes[turns] + copies.bytes[turns + 1]
    is_long = think_ns > 1 * MS + 2 * handled_bytes / _PACKING_BYTES_PER_NS
    votes = sum_by(copies.gap[turns], np.where(is_long, 1, -1), copies.gap.max(initial=0) + 1)
    return (
        sum_by(copies.buffer, ~copies.is_upload * votes[copies.gap], len(copies))[copies.buffer] > 0
    )


def _stretches(program: Program) -> Ints:
    """Number the calls of a thread from one kernel's launch up to and including the next."""
    launches = host_work.launching_calls(program, transfers.computes(program))
    return np.cumsum(np.roll(launches, 1) | (program.calls.kind == CallKind.THREAD_BEGIN))


def _are_messages(program: Program, copies: Transfers) -> Flags:
    """Flag the buffers that mostly come back after MPI has sent or received as much, as halos do."""
    messages, count = program.messages, len(copies)
    is_message = program.calls.kind == CallKind.MESSAGE
    if not is_message.any():
        return np.zeros(count, dtype=np.bool_)
    # A reduction of a few numbers, as for a residual, carries no array.
    is_message[
        messages.call[(messages.bytes >= 0) & (messages.bytes <= transfers.SCALAR_BYTES)]
    ] = 0
    stretch = _stretches(program)
    follows = np.isin(stretch[program.ops.call[copies.op]], stretch[is_message])
    votes = sum_by(copies.buffer, copies.is_upload * np.where(follows, 1, -1), count)
    return votes[copies.buffer] >= 0


def _are_refilled(program: Program, copies: Transfers, uploads: Flags) -> Flags:
    """Flag the buffers before whose uploads the host mostly works long enough to write them anew."""
    if not uploads.any():
        return uploads
    stretch = _stretches(program)
    think_ns = sum_by(stretch, program.calls.think_ns, len(stretch) + 1)
    think_ns = think_ns[stretch[program.ops.call[copies.op]]]
    had_time = think_ns > 1 * MS + copies.bytes / _FASTEST_REFILL_BYTES_PER_NS
    votes = sum_by(copies.buffer, uploads * np.where(had_time, 1, -1), len(copies))
    return votes[copies.buffer] > 0


def _without_handling(program: Program, gone: Flags, scenario: Scenario) -> Program:
    """Beside each copy the host allocates, frees, packs and unpacks. That goes with the copy."""
    ops, calls, stretch = program.ops, program.calls, _stretches(program)
    count = len(calls) + 1
    moved_bytes = sum_by(stretch[ops.call[gone]], ops.bytes[gone], count)
    think_ns = np.maximum(sum_by(stretch, calls.think_ns, count), 1)
    passes = scenario.pick(2, 1, 0.5 if program.dialect.has_directives else 0)
    share = np.minimum(passes * moved_bytes / _PACKING_BYTES_PER_NS / think_ns, 1)
    saved_ns = (calls.think_ns * share[stretch]).astype(np.int64)
    packing = Intervals.union(calls.begin_work_ns - saved_ns, calls.begin_work_ns)
    # An annotation that launches nothing names other work, which stays.
    launches = host_work.count_in_ranges(program, host_work.launching_calls(program))
    is_other = (program.ranges.kind == RangeKind.ANNOTATION) & (launches == 0)
    packing -= host_work.work_of_ranges(program, is_other)
    allocations = one_of(calls.kind, ALLOCATIONS) & (moved_bytes[stretch] > 0)
    program = host_waits.as_stream_order(host_work.scaled(program, packing, 0), allocations)
    return host_work.without_calls(program, allocations)
