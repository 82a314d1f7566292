"""States a move in the user's terms, with code in the trace's dialect."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from overlace.scheduling.moves import Moved, Mover
from overlace.trace.arrays import NONE, Flags
from overlace.trace.frameworks.apis import HIP, OPENCL, SYCL, api_of
from overlace.trace.frameworks.dialects import Dialect
from overlace.units import counted, listed

_NAMED = 3
_NAME_CHARACTERS = 60

# Each has lines that are set up once, and then those of a fork, the moved work and the join.
_PYTORCH = """\
sides = [torch.cuda.Stream() for _ in range({count})]  # Once.
main, side = torch.cuda.current_stream(), sides[{turn}]
side.wait_stream(main)  # {fork}
with torch.cuda.stream(side):
    y = ...  # {work}
x.record_stream(side); y.record_stream(main)  # Each input x and result y.
main.wait_stream(side)  # {join}"""
_CUPY = """\
sides = [cupy.cuda.Stream(non_blocking=True) for _ in range({count})]  # Once.
main, side = cupy.cuda.get_current_stream(), sides[{turn}]
side.wait_event(main.record())  # {fork}
with side:
    y = ...  # {work} Keep its inputs alive until the join.
main.wait_event(side.record())  # {join}"""
_RUNTIME = """\
// Once: create sides[{count}] with {api}StreamNonBlocking, and the two events.
{api}Stream_t side = sides[{turn}];
{api}EventRecord(fork, stream);  // {fork}
{api}StreamWaitEvent(side, fork, 0);
kernel<<<grid, block, 0, side>>>(...);  // {work}
{api}EventRecord(join, side);
{api}StreamWaitEvent(stream, join, 0);  // {join}"""
_OPENCL = """\
cl_command_queue side = sides[{turn}];  // Create {count} once.
clEnqueueMarkerWithWaitList(queue, 0, NULL, &fork);  // {fork}
clEnqueueNDRangeKernel(side, ..., 1, &fork, &join);  // {work}
clFlush(queue); clFlush(side);
clEnqueueBarrierWithWaitList(queue, 1, &join, NULL);  // {join}"""
_SYCL = """\
sycl::queue& side = sides[{turn}];  // Create {count} once.
sycl::event fork = queue.ext_oneapi_submit_barrier();  // {fork}
sycl::event join = side.parallel_for(range, fork, ...);  // {work}
queue.ext_oneapi_submit_barrier({{join}});  // {join}"""


@dataclass(frozen=True, slots=True, kw_only=True)
class Move:
    title: str
    names: list[str]  # Operators, or else kernels, the longest first.
    within: list[str]  # Ranges, modules or source lines.
    launches: int
    streams: int  # The new ones that it uses.
    gain_ns: int  # On top of the moves before it.
    snippet: str


def moves_of(mover: Mover, moved: Moved) -> list[Move]:
    moves, carried_ns = [], 0
    for branches, gain_ns in moved.moves:
        is_moved = branches[moved.branches.of_op] & (moved.lane != NONE)
        carried_ns += gain_ns  # A later move may have taken this one's place.
        if is_moved.any():
            moves.append(_move(mover, moved, is_moved, carried_ns))
            carried_ns = 0
    return moves


def _move(mover: Mover, moved: Moved, is_moved: Flags, gain_ns: int) -> Move:
    program, branches, needs = mover.step.program, moved.branches, moved.branches.needs
    rows, took_ns = np.flatnonzero(is_moved).tolist(), Counter[str]()
    for row in rows:
        took_ns[mover.labels[row]] += int(program.ops.alone_ns[row])
    names = [name for name, _ in took_ns.most_common()]
    within = _commonest(mover.within[row] for row in rows)
    heads = branches.heads[is_moved[branches.heads]]
    crosses = branches.of_op[needs.before] != branches.of_op[needs.after]
    forks = _commonest(mover.labels[k] for k in needs.before[crosses & is_moved[needs.after]])
    joins = _commonest(mover.labels[k] for k in needs.after[crosses & is_moved[needs.before]])
    lanes, api = np.unique(moved.lane[is_moved]).tolist(), api_of(program.call_names)
    count, first = len(lanes), f"{lanes[0]} + " * (lanes[0] > 0)
    by_dialect = {Dialect.PYTORCH: _PYTORCH, Dialect.CUPY: _CUPY}
    template = by_dialect.get(program.dialect) or {OPENCL: _OPENCL, SYCL: _SYCL}.get(api, _RUNTIME)
    snippet = template.format(
        api="hip" if api is HIP else "cuda",
        count=moved.lane.max() + 1,
        turn=lanes[0] if count == 1 else f"{first}k % {count}",
        fork=f"Right after {_quoted(forks[:1])}." if forks else "Ahead of all that it overlaps.",
        work=f"{_quoted(names)}.",
        join=f"Just before {_quoted(joins[:1])}." if joins else "Before its results are used.",
    )
    place = f" in {_quoted(within)}" if within else ""
    beside = _quoted(_commonest(mover.labels[head - 1] for head in heads))
    streams = f"another {api.stream}" if count == 1 else counted(count, f"more {api.stream}")
    return Move(
        title=f"Run {_quoted(names)}{place} on {streams}, beside {beside}",
        names=names,
        within=within,
        launches=len(rows),
        streams=count,
        gain_ns=gain_ns,
        snippet=snippet,
    )


def _commonest(names: Iterable[str | None]) -> list[str]:
    return [name for name, _ in Counter(filter(None, names)).most_common()]


def _quoted(names: list[str]) -> str:
    """On one line and in quotes, so that a name can neither end nor extend a comment."""
    shown = [json.dumps(name[:_NAME_CHARACTERS]) for name in names[:_NAMED]]
    return listed([*shown, f"{len(names) - _NAMED} more"] if len(names) > _NAMED else shown)
