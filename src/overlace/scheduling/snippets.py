"""States a move in the user's terms, with code in the trace's dialect."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from overlace.program.edits.restructuring import in_one_order
from overlace.scheduling.branches import Branches
from overlace.scheduling.moves import Moved, Mover
from overlace.trace.arrays import NONE, Flags, Ints, starts_group
from overlace.trace.frameworks.apis import HIP, OPENCL, SYCL, api_of
from overlace.trace.frameworks.dialects import Dialect
from overlace.units import counted, listed

_NAMED = 3
_NAME_CHARACTERS = 60

# Each has lines that are set up once, and then those of a fork, the moved work and the join.
_PYTORCH = """\
sides = [torch.cuda.Stream() for _ in range({count})]  # Once.
main = torch.cuda.current_stream()
fork = main.record_event()  # {fork}
side = sides[{turn}]; side.wait_event(fork){others}
with torch.cuda.stream(side):
    y = ...  # {work}
x.record_stream(side); y.record_stream(main)  # Each input x and result y.
main.wait_stream(side)  # {join}"""
_CUPY = """\
sides = [cupy.cuda.Stream(non_blocking=True) for _ in range({count})]  # Once.
main = cupy.cuda.get_current_stream()
fork = main.record()  # {fork}
side = sides[{turn}]; side.wait_event(fork){others}
with side:
    y = ...  # {work} Keep its inputs alive until the join.
main.wait_event(side.record())  # {join}"""
_RUNTIME = """\
// Once: create sides[{count}] with {api}StreamNonBlocking, and the two events.
{api}Stream_t side = sides[{turn}];
{api}EventRecord(fork, stream);  // {fork}
{api}StreamWaitEvent(side, fork, 0);{others}
kernel<<<grid, block, 0, side>>>(...);  // {work}
{api}EventRecord(join, side);
{api}StreamWaitEvent(stream, join, 0);  // {join}"""
_OPENCL = """\
cl_command_queue side = sides[{turn}];  // Create {count} once.
clEnqueueMarkerWithWaitList(queue, 0, NULL, &fork);  // {fork}
clEnqueueNDRangeKernel(side, ..., 1, &fork, &join);  // {work}
clFlush(queue); clFlush(side);{others}
clEnqueueBarrierWithWaitList(queue, 1, &join, NULL);  // {join}"""
_SYCL = """\
sycl::queue& side = sides[{turn}];  // Create {count} once.
sycl::event fork = queue.ext_oneapi_submit_barrier();  // {fork}
sycl::event join = side.parallel_for(range, fork, ...);  // {work}{others}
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
    """Each snippet is safe whether or not the later moves are made."""
    moves, carried_ns, stays = [], 0, np.ones(len(moved.lane), np.bool_)
    for branches, gain_ns in moved.moves:
        is_moved = branches[moved.branches.of_op] & (moved.lane != NONE)
        carried_ns += gain_ns  # A later move may have taken this one's place.
        if is_moved.any():
            stays &= ~is_moved
            moves.append(_move(mover, moved, is_moved, stays, carried_ns))
            carried_ns = 0
    return moves


def _move(mover: Mover, moved: Moved, is_moved: Flags, stays: Flags, gain_ns: int) -> Move:
    program, branches, needs = mover.step.program, moved.branches, moved.branches.needs
    rows, took_ns = np.flatnonzero(is_moved).tolist(), Counter[str]()
    for row in rows:
        took_ns[mover.labels[row]] += int(program.ops.alone_ns[row])
    names = [name for name, _ in took_ns.most_common()]
    within = _commonest(mover.within[row] for row in rows)
    heads = branches.heads[is_moved[branches.heads]]
    forks, joins = _forks_and_joins(branches, is_moved, stays)
    is_beside = is_moved[needs.after] & (moved.lane[needs.before] != moved.lane[needs.after])
    others = [f"sides[{k}]" for k in np.unique(moved.lane[needs.before[is_beside]]) if k != NONE]
    lanes, api = np.unique(moved.lane[is_moved]).tolist(), api_of(program.call_names)
    count, first = len(lanes), f"{lanes[0]} + " * (lanes[0] > 0)
    by_dialect = {Dialect.PYTORCH: _PYTORCH, Dialect.CUPY: _CUPY}
    template = by_dialect.get(program.dialect) or {OPENCL: _OPENCL, SYCL: _SYCL}.get(api, _RUNTIME)
    comment = "#" if program.dialect in by_dialect else "//"
    snippet = template.format(
        api="hip" if api is HIP else "cuda",
        count=moved.lane.max() + 1,
        turn=lanes[0] if count == 1 else f"{first}k % {count}",
        fork=f"Right after all that it needs{_places(mover, forks)}.",
        others=f"\n{comment} It also needs work on {listed(others)}: wait for that too."
        if others
        else "",
        work=f"{_quoted(names)}.",
        join=f"Before its data is used{_places(mover, joins)}.",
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


def _forks_and_joins(branches: Branches, is_moved: Flags, stays: Flags) -> tuple[Ints, Ints]:
    """Of the work that stays: the last that each branch needs, and the first that needs it."""
    needs = branches.needs
    into = needs.take(stays[needs.before] & is_moved[needs.after])
    out = needs.take(is_moved[needs.before] & stays[needs.after])

    def first_of_each(rows: Ints, branch: Ints, rank: Ints) -> Ints:
        order = np.lexsort((rank, branch))
        return rows[order[starts_group(branch[order])]]

    return (
        first_of_each(into.before, branches.of_op[into.after], -branches.place[into.before]),
        first_of_each(out.after, branches.of_op[out.before], branches.place[out.after]),
    )


def _places(mover: Mover, rows: Ints) -> str:
    names = _commonest(mover.labels[row] for row in rows)
    within = {mover.within[row] for row in rows}
    place = f" in {_quoted(_commonest(within))}" if len(within) == 1 and all(within) else ""
    if len(set(rows.tolist())) == 1 and mover.labels.count(names[0]) > 1:
        order = in_one_order(mover.step.program)
        place += f", launch {np.sum(order[mover.step.is_work] <= order[rows[0]])}"
    return f": {_quoted(names)}{place}" if names else ""


def _commonest(names: Iterable[str | None]) -> list[str]:
    return [name for name, _ in Counter(filter(None, names)).most_common()]


def _quoted(names: list[str]) -> str:
    """On one line and in quotes, so that a name can neither end nor extend a comment."""
    shown = [json.dumps(name[:_NAME_CHARACTERS]) for name in names[:_NAMED]]
    return listed([*shown, f"{len(names) - _NAMED} more"] if len(names) > _NAMED else shown)
