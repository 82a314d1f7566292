"""What the sizes and the order of uploads and downloads say about the data that they carry.

Profilers record no addresses for explicit copies, so a size stands for a buffer.
"""

from dataclasses import dataclass, replace

import numpy as np

from overlace.program.edits import host_waits, host_work
from overlace.program.model import Program
from overlace.program.places import named_ranges
from overlace.program.tables import Operations, RangeKind
from overlace.trace.arrays import (
    NEVER,
    NONE,
    Columns,
    Flags,
    Ints,
    SortedGroups,
    at,
    filled,
    flags_at,
    latest_flagged,
    max_by,
    min_by,
    one_of,
    starts_group,
    sum_by,
)
from overlace.trace.frameworks.host_ranges import reads_input
from overlace.trace.tables import Kind

SCALAR_BYTES = 256  # Up to here a copy is a flag, a counter or a norm, and no array.
_INCIDENTAL_BYTES = 64 << 10
_INCIDENTAL_SHARE = 0.01


@dataclass(frozen=True, slots=True, kw_only=True)
class Transfers(Columns):
    """The uploads and downloads of arrays, sorted by owner and in the order of issue."""

    op: Ints
    owner: Ints  # Numbers each pair of a process and a GPU.
    buffer: Ints  # Numbers each size on each stream. It is below the count of rows.
    gap: Ints  # Shared by an owner's transfers that have no kernel between them. It only grows.
    bytes: Ints
    is_upload: Flags

    def first(self, among: Flags) -> Ints:
        """For each row, the first flagged row of its buffer, or NEVER."""
        return min_by(self.buffer[among], np.flatnonzero(among), len(self))[self.buffer]

    def gap_counts(self, among: Flags) -> Ints:
        """For each row, in how many gaps its buffer has a flagged row."""
        rows = np.flatnonzero(among)
        rows = rows[np.argsort(self.buffer[rows], kind="stable")]
        is_new = starts_group(self.buffer[rows], self.gap[rows])
        return sum_by(self.buffer[rows], is_new, len(self))[self.buffer]

    @property
    def has_come_back(self) -> Flags:
        """Flag the uploads of what an earlier download may have brought."""
        return self.is_upload & (self.first(~self.is_upload) < np.arange(len(self)))


def computes(program: Program) -> Flags:
    return program.ops.is_kernel | ((program.ops.kind == Kind.GRAPH) & ~program.ops.is_removed)


def _crosses_the_link(program: Program) -> Flags:
    return one_of(program.ops.kind, (Kind.H2D, Kind.D2H)) & ~program.ops.is_removed


def transfers(program: Program) -> Transfers:
    ops = program.ops
    is_array = _crosses_the_link(program) & (ops.bytes > SCALAR_BYTES) & (ops.graph == NONE)
    rows = np.flatnonzero((is_array | computes(program)) & (ops.call != NONE) & is_array.any())
    process = np.unique(program.streams.process, return_inverse=True)[1]
    owner = (process * len(program.gpus) + program.streams.gpu)[ops.stream[rows]]
    by_issue = np.lexsort((program.calls.order[ops.call[rows]], owner))
    rows, owner = rows[by_issue], owner[by_issue]
    is_copy = is_array[rows]
    gap = np.cumsum(~is_copy | starts_group(owner))[is_copy]
    rows, owner = rows[is_copy], np.unique(owner[is_copy], return_inverse=True)[1]
    size = np.unique(ops.bytes[rows], return_inverse=True)[1]
    # Equal chunks on several streams are different data, but a directive's runtime picks any stream.
    lane = owner if program.dialect.has_directives else ops.stream[rows]
    buffer = np.unique(lane * len(rows) + size, return_inverse=True)[1]
    # So are the chunks that a change has cut from one row of a trace, or one copy of a workload.
    source = np.stack([owner, ops.activity[rows], ops.name[rows], ops.step[rows]])
    by_source, chunk = np.lexsort(source), np.empty_like(rows)
    chunk[by_source] = np.arange(len(rows)) - latest_flagged(starts_group(*source[:, by_source]))
    chunk *= (ops.activity[rows] != NONE) | program.knows_dependencies
    return Transfers(
        op=rows,
        owner=owner,
        buffer=np.unique(buffer * len(rows) + chunk, return_inverse=True)[1],
        gap=gap,
        bytes=ops.bytes[rows],
        is_upload=ops.kind[rows] == Kind.H2D,
    )


def are_loaded_batches(program: Program, copies: Transfers) -> Flags:
    """Flag the first uploads after each range that reads input, and all of their sizes."""
    ranges = program.ranges
    # A "read" that launches work is the program's own copy or kernel.
    launches = host_work.count_in_ranges(program, host_work.launching_calls(program))
    is_reader = (
        named_ranges(program, reads_input) & (ranges.kind == RangeKind.ANNOTATION) & (launches == 0)
    )
    is_reader &= np.bincount(ranges.name)[ranges.name] > 1
    loads = ranges.end_call[is_reader | host_work.data_loader_ranges(program)]
    uploads = np.flatnonzero(copies.is_upload)
    if not len(loads) or not len(uploads):
        return np.zeros(len(copies), dtype=np.bool_)
    order = program.calls.dense_order
    loads_before = np.searchsorted(np.sort(order[loads]), order[program.ops.call[copies.op]])
    is_first = starts_group(copies.owner[uploads], loads_before[uploads])
    gaps = copies.gap[uploads[is_first & (loads_before[uploads] > 0)]]
    buffers = copies.buffer[copies.is_upload & np.isin(copies.gap, gaps)]
    return copies.is_upload & flags_at(buffers, len(copies))[copies.buffer]


def next_download(copies: Transfers) -> Ints:
    """For each row, the first download of its buffer in a later gap, or NEVER."""
    rows = np.flatnonzero(~copies.is_upload)
    rows = rows[np.argsort(copies.buffer[rows], kind="stable")]
    search = SortedGroups(copies.buffer[rows], copies.gap[rows])
    return at(rows, search.first_after(copies.buffer, copies.gap), NEVER)


def incidental_copies(program: Program) -> Flags:
    """Flag copies that are tiny beside their GPU's largest, such as a library's own arguments."""
    ops, crosses, gpu = program.ops, _crosses_the_link(program), program.op_gpu
    largest_bytes = max_by(gpu[crosses], ops.bytes[crosses], len(program.gpus), 0)[gpu]
    most_bytes = np.minimum(_INCIDENTAL_BYTES, _INCIDENTAL_SHARE * largest_bytes)
    return crosses & (ops.bytes >= 0) & (ops.bytes <= most_bytes)


def streams_that_compute(program: Program) -> Flags:
    return flags_at(program.ops.stream[computes(program)], len(program.streams))


def chunkable_runs(program: Program) -> Ints:
    """Number each thread's runs of uploads, kernels and downloads. Other operations get NONE.

    A run needs a kernel and a copy worth cutting, but it may lack its uploads or its downloads.
    """
    ops, streams = program.ops, program.streams
    rows = np.flatnonzero(~ops.is_removed & (ops.call != NONE))
    thread, stream = program.calls.thread[ops.call[rows]], ops.stream[rows]
    # In a trace, the streams that compute tell jobs apart. A stream of copies serves the only one.
    gpu, has_kernels = streams.gpu[stream], computes(program)[rows]
    worker = np.unique(thread * len(program.gpus) + gpu, return_inverse=True)[1]
    lowest, highest = (
        pick(worker[has_kernels], stream[has_kernels], len(rows))[worker]
        for pick in (min_by, max_by)
    )
    lane = np.where((lowest == highest) | program.knows_dependencies, -1 - gpu, stream)
    by_issue = np.lexsort((ops.call[rows], lane, thread))
    rows, thread, lane = rows[by_issue], thread[by_issue], lane[by_issue]

    kind, is_incidental = ops.kind[rows], incidental_copies(program)[rows]
    phase = np.select([kind == Kind.H2D, kind == Kind.D2H], [0, 2], 1)
    # An incidental upload, or a fill, takes the phase of what came before it, short of a download.
    is_neutral = (is_incidental & (phase == 0)) | (kind == Kind.MEMSET)
    is_neutral &= ~starts_group(thread, lane)
    before = np.maximum.accumulate(np.where(is_neutral, 0, np.arange(len(rows))))
    phase = np.where(is_neutral, phase[before] % 2, phase)
    opens = starts_group(thread, lane) | (phase < np.roll(phase, 1))
    if not program.knows_dependencies:
        opens |= _wait_for_others(program, rows, np.cumsum(opens) - 1)
    run = np.cumsum(opens) - 1

    def has(flags: Flags) -> Flags:
        return flags_at(run[flags], len(rows))

    is_whole = has(ops.is_kernel[rows]) & has(_crosses_the_link(program)[rows] & ~is_incidental)
    is_whole &= ~has(ops.is_collective[rows] | (ops.graph[rows] != NONE) | (kind == Kind.GRAPH))
    numbers = filled(len(ops))
    numbers[rows] = np.where(is_whole, np.cumsum(is_whole) - 1, NONE)[run]
    return numbers


def _wait_for_others(program: Program, rows: Ints, run: Ints) -> Flags:
    """Flag the rows that follow other work issued during their run, such as a backward pass."""
    ops, edges, order = program.ops, program.edges, program.op_order
    run_of = filled(len(ops))
    run_of[rows] = run
    follows = np.flatnonzero(~starts_group(ops.stream))
    before, after = np.r_[edges.before, follows - 1], np.r_[edges.after, follows]
    begins = at(min_by(run, order[rows], len(rows)), run_of[after], NEVER)
    cuts = (run_of[before] != run_of[after]) & (order[before] > begins)
    return flags_at(after[cuts], len(ops))[rows]


def as_joins(ops: Operations, rows: Flags | Ints) -> Operations:
    """These operations now only pass their dependencies on."""
    return ops.updated(
        rows, is_removed=True, alone_ns=0, recorded_ns=NONE, stall_ns=0, backlog_ns=0, call=NONE
    )


def without_copies(program: Program, rows: Ints) -> Program:
    """The copies become joins, and later work still follows what their calls waited for."""
    gone = flags_at(rows, len(program.ops))
    launches = host_work.launching_calls(program, gone) & ~host_work.launching_calls(program, ~gone)
    program = host_waits.as_stream_order(program, launches)
    ops = as_joins(program.ops, rows)
    calls = program.calls.updated(launches, stall_ns=0)
    return host_work.without_calls(replace(program, ops=ops, calls=calls), launches)
