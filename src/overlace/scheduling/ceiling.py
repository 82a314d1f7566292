"""What a step could gain if the kernels that leave room on the GPU were independent."""

import shlex
from collections import Counter
from dataclasses import dataclass

import numpy as np

from overlace.program.costing.footprints import footprints
from overlace.program.edits.independence import with_independent
from overlace.program.edits.patterns import escaped
from overlace.scheduling.moves import Moved, Mover
from overlace.trace.arrays import NONE, Flags, flags_at, starts_group, sum_by
from overlace.trace.frameworks.names import kernel_label

_MOST_OF_THE_GAIN = 0.9
_LONGEST_PART = 32  # Libraries' kernels have names of hundreds of characters.


@dataclass(frozen=True, slots=True, kw_only=True)
class Ceiling:
    independent: str  # The pattern,
    flag: str  # and the same for a shell.
    predicted_ns: int
    graph_ns: int | None = None  # If that plan is also captured in a graph.


def flag_for(pattern: str) -> str:
    return f"--independent {shlex.quote(pattern)}"


def best_pattern(mover: Mover, *, in_graph: bool = False) -> tuple[str, Moved] | None:
    """A short pattern that brings most of the gain, with the plan that the flag leads to."""
    program, ops = mover.step.program, mover.step.program.ops
    prints = footprints(program)
    has_room = prints.is_known & (prints.waves == 1) & (prints.load * ops.blocks < 1)
    # A pattern cannot tell one launch of a kernel from another.
    votes = sum_by(ops.name, np.where(has_room, 1, -1) * ops.is_kernel, len(program.op_names))
    is_roomy = ops.is_kernel & ~ops.is_collective & (ops.graph == NONE) & (votes[ops.name] >= 0)
    run = np.cumsum(starts_group(ops.stream, is_roomy)) - 1
    is_roomy &= np.bincount(run)[run] > 1

    def parts_of(among: Flags) -> list[str]:
        took_ns = Counter[str]()
        for name, time_ns in enumerate(sum_by(ops.name[among], ops.alone_ns[among], len(votes))):
            if time_ns and (text := program.op_names[name]):
                label = kernel_label(text)
                took_ns[escaped((label if label and label in text else text)[:_LONGEST_PART])] += (
                    time_ns
                )
        return [part for part, _ in took_ns.most_common()]

    def planned(parts: list[str]) -> tuple[str, Moved]:
        pattern = "|".join(parts)
        return pattern, mover.best(with_independent(mover.step.whole, [pattern]), in_graph=in_graph)

    if not (parts := parts_of(is_roomy)) or not (widest := planned(parts))[1].moves:
        return None
    parts, count = parts_of(flags_at(run[widest[1].lane != NONE], len(ops))[run]), 2
    while count < 2 * len(parts):
        found = planned(parts[:count])
        if found[1].gain_ns >= _MOST_OF_THE_GAIN * widest[1].gain_ns:
            return found
        count *= 2
    return widest
