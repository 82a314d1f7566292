"""The names on a timeline, and the other spellings by which the page's tables call them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from overlace.program.model import Program
from overlace.report.terminal import printable
from overlace.trace.arrays import NONE, Ints
from overlace.trace.frameworks.kernel_labels import distinct_labels, readable_label
from overlace.trace.frameworks.names import abbreviated_kernel, kernel_label, module_family
from overlace.trace.frameworks.source_lines import kernel_line

_LONGEST_NAME = 300


@dataclass
class Texts:
    """A scene stores each text once, and its events refer to it by number."""

    numbers: dict[str, int] = field(default_factory=dict)

    def number(self, text: str) -> int:
        return self.numbers.setdefault(_as_shown(text), len(self.numbers))

    def of(self, texts: Sequence[str], rows: Ints) -> Ints:
        used, place = np.unique(rows, return_inverse=True)
        numbers = [NONE if row == NONE else self.number(texts[row]) for row in used]
        return np.array(numbers, dtype=np.int64)[place]

    def spellings(self, program: Program) -> dict[str, list[int]]:
        """The texts that each spelling stands for, where a search would not find it in them."""
        found: dict[str, list[int]] = {}

        def add(name: str, spellings: Iterable[str | None]) -> None:
            if (shown := _as_shown(name)) in self.numbers:
                for spelling in dict.fromkeys(_as_shown(one) for one in spellings if one):
                    if spelling not in shown:
                        found.setdefault(spelling.lower(), []).append(self.numbers[shown])

        for name in program.op_names:
            label = readable_label(name)
            # A table tags the label if another function had it first.
            tagged = distinct_labels(["", name], [label, label])[1]
            add(name, (abbreviated_kernel(label), tagged, kernel_label(name), kernel_line(name)))
        ops = program.ops
        pairs = np.stack([ops.name[ops.is_collective], ops.collective[ops.is_collective]], 1)
        for op, collective in np.unique(pairs, axis=0).tolist():
            add(program.op_names[op], [f"{program.collectives.kind[collective]} on the device"])
        for name, family in zip(program.range_names, program.range_families, strict=True):
            add(name, (family, module_family(name)))
        return found


def _as_shown(text: str) -> str:
    return printable(text[:_LONGEST_NAME])
