"""async: the host stops synchronising, except to read results.

async=avoidable leaves the waits of timers and libraries too. async=scalars goes further than that:
flags and other scalars stay on the GPU. async=all waits for no download at all.
"""

from dataclasses import dataclass, replace
from typing import Literal, Self, get_args

import numpy as np

from overlace.changes.base import Change, Explanation, Turn
from overlace.program.costing.scenario import Scenario
from overlace.program.edits import host_waits, host_work, wait_purposes
from overlace.program.model import Program
from overlace.program.places import work_of
from overlace.program.tables import PAGEABLE
from overlace.program.timeline import Timeline
from overlace.trace.arrays import NONE, Flags, at, flags_at, max_by, one_of
from overlace.trace.frameworks.apis import api_of
from overlace.trace.frameworks.call_kinds import COPIES, CallKind, call_kind
from overlace.trace.frameworks.dialects import Dialect, remedy
from overlace.trace.tables import Kind
from overlace.units import counted, format_bytes

Extent = Literal["avoidable", "scalars", "all"]
_SMALL_UPLOAD_BYTES = 4096  # Such a tensor is a constant or an index, and no batch of data.


@dataclass(frozen=True)
class Asynchronous(Change):
    keyword = "async"
    usage = "async, async=avoidable, async=scalars or async=all"
    requires = (
        "The host does not rely on the waits to act on a result at once, read managed or mapped "
        "memory, reuse an upload's buffer, or pass device memory to MPI."
    )
    turn = Turn.SYNCHRONISATIONS
    has_scenarios = False
    excludes = ("async",)
    instead = ("async=scalars", "async=all", "graph")

    extent: Extent | None = None

    @classmethod
    def parse(cls, argument: str | None) -> Self:
        if argument is None:
            return cls()
        for extent in get_args(Extent):
            if argument.lower() == extent:
                return cls(extent)
        raise cls.misspelt(argument)

    @classmethod
    def candidates(cls, program: Program) -> list[Self]:
        """Whether the host reads a large download at once is not in the trace: `all` is a ceiling."""
        in_focus = program.in_focus(program.calls.step)
        forms = cls(), cls("avoidable"), cls("scalars"), cls("all")
        plain, avoidable, scalars, every = (form._released(program) & in_focus for form in forms)
        offered = [forms[0] if (plain == avoidable).all() else forms[1]]
        if (scalars != avoidable).any():
            offered.append(forms[2])
        return [*offered, forms[3]] if (every & ~plain & ~scalars).any() else offered

    @property
    def is_ceiling(self) -> bool:
        return self.extent == "all"

    def _released(self, program: Program) -> Flags:
        """Flag the calls that no longer block."""
        calls = program.calls
        is_sync = host_waits.synchronisations(program)
        is_copy = one_of(calls.kind, COPIES) & flags_at(program.waits.call, len(calls))
        is_copy &= ~host_work.launching_calls(program, program.ops.pinning == PAGEABLE)
        # A thread's last wait stays, unless it launches more afterwards.
        is_work = is_sync | host_work.launching_calls(program)
        last = max_by(calls.thread[is_work], np.flatnonzero(is_work), len(program.threads), NONE)
        released = (is_sync | is_copy) & ~flags_at(last, len(calls))
        if self.extent == "all":
            return released
        released &= ~host_waits.delivering_calls(program)
        if self.extent is None:
            return released
        released &= ~(wait_purposes.timing_waits(program) | wait_purposes.library_waits(program))
        if self.extent == "scalars":
            released |= wait_purposes.waits_for(program, wait_purposes.scalar_reads(program))
        return released & ~flags_at(last, len(calls))

    def _unread(self, program: Program, released: Flags) -> Flags:
        """Flag the downloads that are no longer made."""
        if self.extent != "scalars":
            return np.zeros(len(program.ops), dtype=np.bool_)
        return wait_purposes.scalar_reads(program) & at(released, program.ops.call, False)

    def obstacle(self, program: Program) -> str | None:
        if not program.has_host_calls:
            return "the trace has no host calls"
        in_focus = program.in_focus(program.calls.step)
        if (self._released(program) & in_focus).any():
            return None
        if (Asynchronous()._released(program) & in_focus).any():
            is_timed = (wait_purposes.timing_waits(program) & in_focus).any()
            return "the waits only time the work" if is_timed else "the waits are inside a library"
        if (host_waits.delivering_calls(program) & in_focus).any():
            return "the host synchronises only to read results back"
        return "there is no synchronisation to remove"

    def apply(self, program: Program, scenario: Scenario) -> Program:
        released = self._released(program)
        if not (released & program.in_focus(program.calls.step)).any():
            return program
        unread = self._unread(program, released)
        copies = released & one_of(program.calls.kind, COPIES)
        program = host_waits.as_stream_order(program, released)
        program = host_work.with_costs(program, copies, program.calls.cost_ns[copies])
        program = replace(program, calls=program.calls.updated(copies, kind=CallKind.COPY_ASYNC))
        program = host_work.without_calls(program, released & ~copies)
        if not unread.any():
            return program
        unread = flags_at(np.flatnonzero(unread), len(program.ops))  # Joins may have been added.
        return host_work.without_ops(program, unread, with_operators=True)

    def explain(self, timeline: Timeline) -> Explanation:
        program = timeline.program
        per, count = program.scope.per, program.repetitions
        if self.is_ceiling:
            downloads = (program.ops.kind == Kind.D2H) & program.in_focus(program.ops.step)
            title = f"not waiting for {counted(max(downloads.sum() / count, 1), 'download')}{per}"
            is_pytorch = program.dialect is Dialect.PYTORCH
            return Explanation(title=f"{title}, as in .item()" if is_pytorch else title)
        in_focus = program.in_focus(program.calls.step)
        released = self._released(program) & in_focus
        if (reads := self._unread(program, released)).any():
            return _explain_reads(program, reads, released)
        uploads = released & wait_purposes.upload_waits(program)
        if 2 * uploads.sum() >= released.sum() > 0:
            return _explain_uploads(program, uploads, released)
        name = program.call_names[np.bincount(program.calls.name[released], minlength=1).argmax()]
        title, how = _removal(program, name)
        if needed := (host_waits.delivering_calls(program) & in_focus & ~released).sum():
            how += (
                f" Keep {counted(max(needed / count, 1), 'synchronisation')}{per}, to read results."
            )
        return Explanation(
            title=title,
            why=(
                f"The host makes {counted(max(released.sum() / count, 1), 'blocking call')}{per}, "
                "and the GPU then idles until the next launch."
            ),
            how=how + (f" {_upload_remedy(program)}" if uploads.any() else ""),
            calls=released,
        )


def _removal(program: Program, call_name: str) -> tuple[str, str]:
    """The title and the remedy for waits that the user wrote, or that a directive implies."""
    api, dialect = api_of(program.call_names), program.dialect
    is_copy = call_kind(call_name) in COPIES
    title = remedy(
        dialect,
        f"Make the {call_name} calls asynchronous" if is_copy else f"Remove the {call_name} calls",
        openacc="Stop waiting after each directive",
        openmp="Stop waiting after each target region",
        kokkos="Remove the fences between kernels",
    )
    return title, remedy(
        dialect,
        f"Drop the waits, as a {api.stream} keeps its own order. Use events between "
        f"{api.stream}s, and {api.async_copy} for copies.",
        openacc="Add `async(1)` to the directives, and `acc wait(1)` where the host needs a result.",
        openmp="Add `nowait` with `depend` clauses, and `taskwait` where the host needs a result.",
        kokkos="Drop Kokkos::fence, and give deep_copy an execution space as its first argument.",
        raja="Use an asynchronous policy, such as cuda_exec_async.",
        pytorch="Drop the synchronize() calls, and use wait_stream between streams.",
        jax="Drop block_until_ready inside the loop.",
        cupy="Drop the synchronize() calls, and use wait_event between streams.",
        numba="Drop cuda.synchronize(), and pass device arrays and a stream to kernels and copies.",
        julia="Drop CUDA.@sync and synchronize() inside the loop.",
    )


def _upload_remedy(program: Program) -> str:
    return remedy(
        program.dialect,
        "Create small arrays on the GPU, once, and upload the others from pinned memory.",
        pytorch="Create constants and indices on the GPU, once. Upload other tensors from pinned "
        "memory, with .to(device, non_blocking=True).",
    )


def _explain_uploads(program: Program, uploads: Flags, released: Flags) -> Explanation:
    size_bytes = int(np.median(program.ops.bytes[work_of(program)[uploads]]))
    size = f" of {format_bytes(size_bytes)}" if size_bytes > 0 else ""
    count = counted(max(uploads.sum() / program.repetitions, 1), "upload")
    inside = remedy(program.dialect, "the library", pytorch="aten::to")
    rest = " Drop the synchronize() calls too." if (released & ~uploads).any() else ""
    is_small = 0 < size_bytes <= _SMALL_UPLOAD_BYTES
    return Explanation(
        title="Create small tensors on the GPU" if is_small else "Upload without blocking",
        why=f"For {count}{size}{program.scope.per}, {inside} waits until the GPU has run dry.",
        how=_upload_remedy(program) + rest,
        calls=released,
    )


def _explain_reads(program: Program, reads: Flags, released: Flags) -> Explanation:
    count = counted(max(reads.sum() / program.repetitions, 1), "value")
    size = format_bytes(int(np.median(program.ops.bytes[reads])))
    how = remedy(
        program.dialect,
        "Keep the value on the GPU, where kernels can read it, and download it every N iterations.",
        openacc="Compute the reduction, or `update self`, only every N iterations.",
        openmp="Compute the reduction, or `target update from`, only every N iterations.",
        kokkos="Reduce into a device View, and deep_copy it only every N iterations.",
        pytorch="Keep the value as a tensor: sum it there, branch with torch.where, and call "
        ".item() only every N iterations.",
        jax="Keep the value as an array, branch with lax.cond, and fetch it every N iterations.",
        cupy="Keep the value as an array, and call float() or .get() only every N iterations.",
    )
    waits = wait_purposes.waits_for(program, reads)
    if (others := released & ~waits).any():
        name = program.call_names[np.bincount(program.calls.name[others]).argmax()]
        are_uploads = 2 * (others & wait_purposes.upload_waits(program)).sum() >= others.sum()
        how += f" {_upload_remedy(program) if are_uploads else _removal(program, name)[1]}"
    return Explanation(
        title="Read scalars back less often",
        why=f"The host waits for {count} of {size}{program.scope.per}, and the GPU runs dry.",
        how=how,
        calls=waits & host_waits.synchronisations(program) if waits.sum() > reads.sum() else waits,
    )
