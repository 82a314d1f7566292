"""double_buffer: the next step's uploads run beside this step's kernels."""

from dataclasses import replace
from typing import Self

import numpy as np

from overlace.changes.base import Change, Explanation, Turn
from overlace.changes.pin import Pin
from overlace.program.costing.scenario import Scenario
from overlace.program.edits import host_work, restructuring, transfers
from overlace.program.edits.transfers import Transfers
from overlace.program.model import Program
from overlace.program.tables import PAGEABLE, Edges
from overlace.program.timeline import Timeline
from overlace.trace.arrays import NONE, Flags, Ints, at, flags_at, max_by, starts_group, sum_by
from overlace.trace.frameworks.apis import api_of
from overlace.trace.frameworks.dialects import remedy
from overlace.trace.tables import Kind
from overlace.units import format_bytes, format_ns

_BATCH_SHARE = 0.1  # Of the usual batch's bytes. Uploads of less are the step's own business.
_MOST_BATCHES_A_STEP = 4
_WORTH_HIDING = 0.02  # The least share of device time in the uploads, and in the kernels.


class DoubleBuffer(Change):
    keyword = "double_buffer"
    usage = "double_buffer"
    requires = "The next batch does not depend on this one's results, and two fit the device."
    turn = Turn.BLOCKING_CALLS
    enables_others = True
    shares_the_gpu = True
    instead = ("pipeline=8:4", "pin")
    excludes = ("pipeline",)

    @classmethod
    def candidates(cls, program: Program) -> list[Self]:
        ops, (uploads, previous) = program.ops, _batches(program)
        early = uploads.take(previous != NONE)
        # What pinning gains by itself is left out, as `pin` is the simpler way to that.
        in_focus_ns = Pin().pinned_ns(program, flags_at(early.op, len(ops)))
        in_focus_ns = in_focus_ns * program.in_focus(ops.step)
        hidden_ns = min(in_focus_ns[early.op].sum(), in_focus_ns[transfers.computes(program)].sum())
        if hidden_ns <= _WORTH_HIDING * in_focus_ns.sum():
            return []
        # Uploads all through a step are its own exchanges, and no batches.
        gaps = np.unique(early.gap[program.in_focus(ops.step[early.op])])
        most_gaps = _MOST_BATCHES_A_STEP * program.repetitions * len(program.gpus)
        if len(program.steps) and len(gaps) > most_gaps:
            return []
        # What the device sent earlier, such as a solver's state, cannot go early. Equal sizes in
        # and out are taken for batches only where their author has pinned them.
        downloaded = ops.bytes[(ops.kind == Kind.D2H) & ~ops.is_removed]
        comes_back = early.bytes[np.isin(early.bytes, downloaded)].sum() > early.bytes.sum() / 2
        is_plain = program.dialect.has_directives or (ops.pinning[early.op] == PAGEABLE).any()
        return [] if comes_back and is_plain else [cls()]

    def obstacle(self, program: Program) -> str | None:
        uploads, previous = _batches(program)
        if not len(uploads):
            return "no array is uploaded"
        if (previous == NONE).all():
            return "the data is uploaded in one batch, so there is no next one to upload early"
        return None

    def apply(self, program: Program, scenario: Scenario) -> Program:
        uploads, previous = _batches(program)
        if (previous == NONE).all():
            return program
        program = Pin().pinned(program, flags_at(uploads.op, len(program.ops)), scenario)
        early, ahead = uploads.op[previous != NONE], uploads.op[previous[previous != NONE]]
        ops, behind = program.ops.take(early), program.ops.call[ahead]
        cost_ns = np.minimum(program.calls.cost_ns[ops.call], program.latencies.launch_cost_ns)
        cost_ns += restructuring.call_cost_ns(program) * scenario.pick(0, 1, 2)  # For the events.

        program = transfers.without_copies(program, early)
        place = restructuring.issue_places(program)
        _, first, owner = np.unique(
            uploads.owner[previous != NONE], return_index=True, return_inverse=True
        )
        program, streams = restructuring.with_streams(program, ops.stream[first])
        added = replace(ops, stream=streams[owner])
        rows = len(program.ops) + np.arange(len(added))
        # A batch's buffer is free once the stream that uses it has reached the batch before.
        # Its kernels still follow the join that is left where the upload was.
        edges = program.edges.extended(Edges.of(np.r_[ahead, rows], np.r_[rows, early]))
        program = restructuring.with_launched_ops(
            replace(program, edges=edges), added, behind, cost_ns
        )
        return restructuring.sorted_into_streams(program, np.r_[place, rows])

    def explain(self, timeline: Timeline) -> Explanation:
        program = timeline.program
        ops, count, api = program.ops, program.repetitions, api_of(program.call_names)
        uploads = flags_at(_batches(program)[0].op, len(ops)) & program.in_focus(ops.step)
        exposed_ns = timeline.busy(uploads).total
        exposed_ns -= (timeline.busy(uploads) & timeline.busy(transfers.computes(program))).total
        return Explanation(
            title="Upload the next batch beside this one's kernels",
            why=(
                f"Uploads of {format_bytes(ops.bytes[uploads].sum() / count)}{program.scope.per} "
                f"run for {format_ns(exposed_ns / count)} with no kernel beside them."
            ),
            how=remedy(
                program.dialect,
                f"Use two device buffers in turn. Before launching a batch's kernels, upload the "
                f"next from pinned memory ({api.async_copy}) on a second {api.stream}, and make "
                "its kernels wait for an event.",
                openacc="Use two buffers in turn: `acc update device(next) async(2)` before this "
                "batch's kernels, and `acc wait(2) async(1)` before the next one's.",
                openmp="Use two buffers in turn: `omp target update to(next) nowait depend(out: "
                "next)`, with `depend(in: ...)` on the kernels.",
                kokkos="Use two Views in turn, and deep_copy the next from SharedHostPinnedSpace "
                "on a second execution space instance.",
                pytorch="With pin_memory=True, send the next batch with .to(device, non_blocking="
                "True) under a second torch.cuda.Stream. Call wait_stream and record_stream "
                "before using it.",
                jax="Call jax.device_put on the next batch before running this one.",
                tensorflow="End the dataset with tf.data.experimental.prefetch_to_device.",
                cupy="Use two arrays in turn, and .set() the next from cupyx.empty_pinned memory "
                "on a second, non-blocking stream.",
                numba="Use two device arrays in turn, and copy_to_device the next from a "
                "cuda.pinned_array on a second stream.",
            ),
            calls=host_work.launching_calls(program, uploads),
        )


def _batches(program: Program) -> tuple[Transfers, Ints]:
    """The uploads of batches, each with the last row of the batch before it, or NONE.

    A batch is the uploads between two kernels, so it does not matter whether steps were found.
    """
    copies = transfers.transfers(program)
    is_input: Flags = copies.is_upload & ~transfers.incidental_copies(program)[copies.op]
    uploads = copies.take(is_input)
    batch = np.cumsum(starts_group(uploads.gap)) - 1
    size_bytes = sum_by(batch, uploads.bytes, len(uploads))[batch]
    # The largest batch may be the set-up's, so the second largest is the measure.
    largest_bytes = max_by(uploads.owner, size_bytes, len(uploads), 0)[uploads.owner]
    largest = max_by(uploads.owner, np.where(size_bytes == largest_bytes, batch, NONE), len(batch))
    others_bytes = np.where(batch == largest[uploads.owner], 0, size_bytes)
    usual_bytes = max_by(uploads.owner, others_bytes, len(uploads), 0)[uploads.owner]
    is_batch = size_bytes >= _BATCH_SHARE * usual_bytes
    # A framework uploads a loader's batch once a step. Other uploads depend on the step itself.
    if (is_loaded := transfers.are_loaded_batches(program, copies)[is_input]).any():
        is_batch = is_loaded
    uploads = uploads.take(is_batch)
    opens = np.maximum.accumulate(np.where(starts_group(uploads.gap), np.arange(len(uploads)), 0))
    previous = opens - 1
    return uploads, np.where(at(uploads.owner, previous) == uploads.owner, previous, NONE)
