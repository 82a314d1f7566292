"""Finds the parts, and holds them to their time limits."""

import importlib
import pkgutil
from collections.abc import Mapping

from benchmarks.campaign import parts
from benchmarks.campaign.part import Part

MOST_FOR_A_PART_S = 240
MOST_FOR_ALL_PARTS_S = 900
_BROKEN_PART_BUDGET_S = 10


def find_parts() -> dict[str, Part]:
    """Return each part under the name of its module."""
    names = (f"{parts.__name__}.{module.name}" for module in pkgutil.iter_modules(parts.__path__))
    return {name: _part_of(name) for name in sorted(names)}


def _part_of(module: str) -> Part:
    try:
        return importlib.import_module(module).PART
    except Exception as error:
        # Its own process meets the same error and records it, while the other parts go on.
        name = module.rpartition(".")[2]
        return Part(name, f"cannot be imported: {error!r}", _BROKEN_PART_BUDGET_S, lambda _: None)


def chosen_parts(found: Mapping[str, Part], names: list[str]) -> dict[str, Part]:
    """Return the named parts in the order given, or all that run unasked."""
    module_of = {part.name: module for module, part in found.items()}
    if unknown := [name for name in names if name not in module_of]:
        raise ValueError(f"No part is named {unknown[0]}. The parts are {', '.join(module_of)}.")
    names = names or [part.name for part in found.values() if not part.is_on_request]
    return {module_of[name]: found[module_of[name]] for name in names}


def budget_problems(found: Mapping[str, Part]) -> list[str]:
    problems = [
        f"{part.name} may take {part.budget_s:g} s, and the limit is {MOST_FOR_A_PART_S} s."
        for part in found.values()
        if part.budget_s > MOST_FOR_A_PART_S
    ]
    total_s = sum(part.budget_s for part in found.values() if not part.is_on_request)
    if total_s >= MOST_FOR_ALL_PARTS_S:
        problems.append(f"All parts may take {total_s:g} s, not under {MOST_FOR_ALL_PARTS_S} s.")
    return problems
