"""Holds one model's measurements against the targets. Each ratio is of queued times."""

from statistics import geometric_mean
from typing import Any

_UNIFORM = ("aggregate_warp", "aggregate_block", "aggregate_grid")
_GROUPED_TARGET, _LIBRARY_TARGET = 1.3, 1.0
_HOST_BOUND_SHARE = 0.8


def summarise(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Graphs on which a strategy failed are left out."""
    chosen, grouped, library, host_bound = [], [], [], 0
    by_scope: dict[str, list[float]] = {name: [] for name in _UNIFORM}
    for row in rows:
        times_ns = {name: own["queued_ns"] for name, own in row["strategies"].items()}
        if not {row["chosen"], "grouped", *_UNIFORM} <= times_ns.keys():
            continue
        chosen.append(times_ns[row["chosen"]] / min(times_ns.values()))
        if not row["is_skewed"]:
            continue
        grouped.append(min(times_ns[name] for name in _UNIFORM) / times_ns["grouped"])
        for name, ratios in by_scope.items():
            ratios.append(times_ns[name] / times_ns["grouped"])
        # Where its caller cannot keep the GPU busy, beating it would say nothing of cuSPARSE.
        if (other := row["library"]) and other["calls_ns"] > _HOST_BOUND_SHARE * other["queued_ns"]:
            host_bound += 1
        elif other:
            library.append(other["queued_ns"] / times_ns[row["chosen"]])
    return {
        "chosen_time_over_best": _ratios(chosen),
        "grouped_speedup_over_best_uniform": _ratios(grouped, _GROUPED_TARGET),
        "grouped_speedup_over": {name: _ratios(ratios) for name, ratios in by_scope.items()},
        "chosen_speedup_over_library": _ratios(library, _LIBRARY_TARGET),
        "graphs_where_library_was_host_bound": host_bound,
    }


def _ratios(ratios: list[float], target: float | None = None) -> dict[str, Any] | None:
    if not ratios:
        return None
    mean = geometric_mean(ratios)
    figures = {"geometric_mean": mean, "least": min(ratios), "most": max(ratios)}
    verdict = {"target": target, "is_met": mean > target} if target else {}
    return {"graphs": len(ratios), **{k: round(v, 3) for k, v in figures.items()}, **verdict}
