"""What counting a kernel from source lacks or assumes. Kernels with the same remark share a note."""

import math
from collections.abc import Iterable, Iterator, Mapping

from overlace.costs.ptx.values import DATA, STRUCTURE, Unknown
from overlace.costs.ptx.walk import WalkResult

_MOST_NAMED = 3


def merged(remarks: Iterable[tuple[str, str]]) -> list[str]:
    """`remarks` are pairs of a kernel's name and a clause about it."""
    kernels: dict[str, dict[str, None]] = {}
    for name, clause in remarks:
        kernels.setdefault(clause, {})[name] = None
    notes = []
    for clause, names in kernels.items():
        more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        notes.append(f"{', '.join([*names][:_MOST_NAMED])}{more}: {clause}")
    return notes


def reasons_for_no_time(walked: WalkResult, trips: Mapping[int | None, int]) -> Iterator[str]:
    loops = {
        location.line: unknown
        for location, unknown in sorted(walked.unknown_loops.items())
        if location.line not in trips and None not in trips
    }
    by_arguments = {line: on for line, on in loops.items() if not on & (DATA | STRUCTURE)}
    if by_arguments:
        # Addresses and guards would ask for their arguments next.
        needed = walked.unknown_addresses.union(*loops.values(), *walked.guessed_branches.values())
        yield f"no time yet, as a loop's length depends on an argument. Give {flags_for(needed)}."
    for line in sorted(loops.keys() - by_arguments.keys()):
        yield (
            f"no time yet, as the loop in line {line} depends on "
            f"{' and '.join(sorted(loops[line]))}. Give --trips {line}=N."
        )
    if walked.counts is None and not loops:
        yield (
            "no time, as the loops run too long to follow and show no pattern. Try a smaller case "
            "or one --entry, or count with Nsight Compute."
        )


def assumptions(walked: WalkResult, trips: Mapping[int | None, int]) -> Iterator[str]:
    guessed = walked.guessed_branches
    if flags := flags_for(frozenset().union(*guessed.values())):
        yield f"where a branch tests an argument, every thread takes the longer side. Give {flags}."
    if lines := sorted(line for line, on in guessed.items() if on & (DATA | STRUCTURE)):
        yield (
            f"every thread is assumed to take the longer branch at line "
            f"{', '.join(map(str, lines))}, which depends on data."
        )
    if walked.unknown_addresses >= DATA:
        yield (
            "addresses that depend on data are assumed to miss every cache, one sector for each "
            "thread, and to have no bank conflicts."
        )
    if walked.unknown_addresses - DATA:
        flags = flags_for(walked.unknown_addresses)
        remedy = f" Give {flags} to have their addresses worked out." if flags else ""
        yield f"some accesses are assumed to be coalesced and never repeated.{remedy}"
    if walked.has_calls:
        yield "the work of functions that were not inlined is not counted."
    loop_lines = {location.line for location in walked.unknown_loops}
    if unused := sorted(line for line in trips if line is not None and line not in loop_lines):
        yield f"no loop in line {', '.join(map(str, unused))} needs --trips, so it is not used."


def doubt(
    walked: WalkResult | None, spilled_bytes: int, dram_bytes: float, l2_bytes: float | None
) -> tuple[float, float]:
    """The factors by which the time may be shorter and longer than its counts allow.

    They are judgements: too few kernels have been measured beside their source to fit them.
    """
    if not walked:
        return 1, 1
    distinct_bytes = sum(buffer.distinct_bytes for buffer in walked.reads)
    once_bytes = (walked.counts or {}).get("dram_bytes", dram_bytes)
    factors = (
        (True, 1.15, 1.15),  # The assembler's instructions are not quite those of the PTX.
        (walked.guessed_branches, 1.4, 1),
        (walked.unknown_addresses >= DATA, 3, 1),
        (walked.unknown_addresses - DATA, 1.5, 2),
        (walked.has_calls or walked.has_local_arrays or spilled_bytes, 1, 2),
        (0 < distinct_bytes < (l2_bytes or 0), 1.3, 1),  # An earlier kernel may have left it in L2.
        (dram_bytes > 1.5 * once_bytes, 1, 1.5),  # Blocks drift apart, and then share less.
    )
    return (
        math.prod(down for applies, down, _ in factors if applies),
        math.prod(up for applies, _, up in factors if applies),
    )


def flags_for(unknown: Unknown) -> str:
    value = "VALUE" if "N" in unknown else "N"
    return " ".join(f"--arg {name}={value}" for name in sorted(unknown - DATA - STRUCTURE))
