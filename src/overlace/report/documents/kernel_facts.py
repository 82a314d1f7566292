"""What the document of `kernel` says of one kernel: what was measured, then what is modelled."""

from collections.abc import Iterator, Mapping

from overlace.kernel_tuning.remedies import NAMES, STALLS, format_load
from overlace.report.document import Row
from overlace.report.words import with_interval
from overlace.units import (
    counted,
    format_bytes,
    format_flops,
    format_ns,
    format_ratio,
    format_share,
)

_NOTABLE_SHARE = 0.02
_NO_GAIN = 0.92  # A ratio of times within the model's error.
_MOST_UNITS = 5
_MOST_FINDINGS = 3
_CAUSES = {
    "latency": "latency that its warps cannot hide",
    "launch": "the fixed cost of a launch",
    "atomics": "contended atomics",
    "compute": "the SMs' pipelines",
    "memory": "the memory system",
}


def facts(row: Row, what_if: str | None) -> dict[str, str | None]:
    findings = (row["findings"] or [])[:_MOST_FINDINGS]
    return {
        "Function": row["function"],
        "Time": _measured_time(row) if row["measured_ns"] else _predicted_time(row),
        "Bound by": cause(row["measured_bound"]) or _modelled_bound(row),
        "Busy": _throughputs(row),
        "Stalls": _stalls(row),
        "Memory": ", ".join(_accesses(row)),
        **{f"Fix {place}": _finding(finding) for place, finding in enumerate(findings, 1)},
        "What if": _what_if(row, what_if) if what_if else None,
        "Launch": _launch(row),
        "Occupancy": _occupancy(row),
        "Waves": _waves(row),
        "Roofline": _roofline(row),
        "Model": None if what_if else _model(row),
        "Block size": _block_size(row),
        "Power": f"{row['power_w']:.0f} W" if row["power_w"] else None,
    }


def cause(bound: str | None) -> str | None:
    return bound and (_CAUSES.get(bound) or NAMES.get(bound, bound))


def best_shape(row: Row) -> str:
    if row["best_block_y"] > 1:
        return f"{row['best_block_x']}x{row['best_block_y']}"
    return str(row["best_block"])


def _measured_time(row: Row) -> str:
    time = f"{format_ns(row['measured_ns'])} measured"
    if row["longest_ns"] > 1.2 * row["shortest_ns"]:
        ends = f"{format_ns(row['shortest_ns'])} to {format_ns(row['longest_ns'])}"
        return f"{time}, of {row['count']:,} launches from {ends}"
    return time


def _predicted_time(row: Row) -> str | None:
    if row["predicted_ns"] is None:
        return None
    time = _interval(row) + (", predicted" if row["measured_bound"] else "")
    if row["baseline_ns"] != row["predicted_ns"]:
        time += f"; {format_ns(row['baseline_ns'])} with its own block size"
    return time


def _interval(row: Row) -> str:
    if row["is_partial"]:
        return f"{format_ns(row['predicted_ns'])} for the counted work alone"
    return with_interval(row["predicted_ns"], row["low_ns"], row["high_ns"])


def _what_if(row: Row, what_if: str) -> str | None:
    if not row["measured_ns"]:
        return None
    if row["predicted_ns"] is None:
        return f"{what_if}: no time; the notes say why"
    if row["is_partial"]:
        return f"{what_if}: {_interval(row)}"
    gain = format_ratio(row["measured_ns"] / max(row["predicted_ns"], 1))
    doubt = ". The model disagrees with the measurement" if row["model_agrees"] is False else ""
    return f"{what_if}: {_interval(row)}, {gain} as fast{doubt}"


def _model(row: Row) -> str | None:
    if not row["measured_ns"] or row["predicted_ns"] is None or row["basis"] == "measured":
        return None
    if row["is_partial"]:
        is_telling = not row["throughputs"] and row["predicted_ns"] <= row["measured_ns"]
        return _interval(row) if is_telling else None
    if row["model_agrees"] is False:
        what = "utilisation" if row["low_ns"] <= row["measured_ns"] <= row["high_ns"] else "time"
        return (
            f"{format_ns(row['predicted_ns'])} from counts; it disagrees with the measured {what}"
        )
    return f"{_interval(row)} from counts"


def _ranked(shares: Mapping[str, float | None]) -> list[str]:
    notable = {name: share for name, share in shares.items() if share and share >= _NOTABLE_SHARE}
    return sorted(notable, key=lambda name: -notable[name])[:_MOST_UNITS]


def _throughputs(row: Row) -> str | None:
    shares = {
        name: share for name, share in (row["throughputs"] or {}).items() if share is not None
    }
    # A side's figure is its busiest unit's, so it says nothing new beside that unit.
    for side in shares.keys() & {"compute", "memory"}:
        units = (share for name, share in shares.items() if name not in ("compute", "memory"))
        if any(abs(share - shares[side]) < 0.01 for share in units):
            del shares[side]
    names = dict.fromkeys((*_ranked(shares), *(n for n in ("l2", "dram") if n in shares)))
    return ", ".join(f"{NAMES.get(name, name)} {format_load(shares[name])}" for name in names)


def _stalls(row: Row) -> str:
    return ", ".join(
        f"{STALLS.get(stall['reason'], [stall['reason'].replace('_', ' ')])[0]} {stall['share']:.0%}"
        for stall in (row["stalls"] or [])[:3]
    )


def _accesses(row: Row) -> Iterator[str]:
    if row["sectors_per_request"]:
        yield f"{row['sectors_per_request']:.1f} sectors a request"
    for key, words in (
        ("uncoalesced_share", "uncoalesced"),
        ("bank_conflict_share", "bank conflicts"),
        ("l1_hit_share", "L1 hits"),
        ("l2_hit_share", "L2 hits"),
    ):
        if row[key] is not None and (row[key] >= 0.005 or "hit" in key):
            yield f"{words} {row[key]:.0%}"


def _finding(finding: Row) -> str:
    gain = finding["max_speedup"]
    ceiling = f": up to {format_ratio(gain)}" if gain else ""
    return f"{finding['evidence']}{ceiling}. {finding['advice']}"


def _modelled_bound(row: Row) -> str | None:
    if row["bound"] is None:
        return None
    shares = {name: share for name, share in (row["shares"] or {}).items() if name != "latency"}
    busy = ", ".join(f"{NAMES.get(name, name)} {shares[name]:.0%}" for name in _ranked(shares))
    among = ", among what is counted" if row["is_partial"] else ""
    modelled = ", by the model" if row["measured_ns"] else ""
    busy = f". Busy: {busy}" if busy and not row["throughputs"] else ""
    return f"{cause(row['bound'])}{among}{modelled}{busy}"


def _launch(row: Row) -> str:
    parts = []
    if row["threads_per_block"]:
        blocks = counted(row["blocks"], "block") if row["blocks"] else "blocks"
        parts.append(f"{blocks} of {counted(row['threads_per_block'], 'thread')}")
    if row["registers"]:
        parts.append(counted(row["registers"], "register"))
    if row["shared_bytes"]:
        parts.append(f"{format_bytes(row['shared_bytes'])} shared")
    return ", ".join(parts)


def _occupancy(row: Row) -> str | None:
    achieved, modelled = row["achieved_occupancy"], row["occupancy"]
    # The file may know of limits that the model does not.
    possible = modelled if row["is_changed"] else row["theoretical_occupancy"] or modelled
    parts = [] if achieved is None else [f"{achieved:.0%} achieved"]
    parts += [] if possible is None else [f"{possible:.0%}"]
    shares = (" as measured; then at most " if row["is_changed"] else ", of ").join(parts)
    if modelled is None or abs(possible - modelled) > 0.01:
        return shares
    limit = f", limited by {row['limited_by']}" if row["limited_by"] else ""
    return f"{shares}: {counted(row['blocks_per_sm'], 'block')} on each SM{limit}"


def _waves(row: Row) -> str | None:
    if row["waves"] is None:
        return None
    if row["waves"] < 1:
        return f"the grid fills {format_share(row['waves'], 1)} of one"
    is_notable = (row["tail_share"] or 0) >= _NOTABLE_SHARE and not row["measured_bound"]
    tail = (
        f"; the last, partial one wastes {row['tail_share']:.0%} of the time" if is_notable else ""
    )
    return f"{row['waves']:,.1f}{tail}"


def _roofline(row: Row) -> str | None:
    flops, size = row["flops_per_s"], row["bytes_per_s"]
    if not size:
        return None
    rates = f"{format_bytes(size)}/s"
    if flops:
        intensity = f"{flops / size:,.{0 if flops > 100 * size else 2}f} FLOP a byte"
        rates = f"{format_flops(flops)} and {rates}, at {intensity}"
    rates += ", as predicted" if row["is_changed"] and row["measured_ns"] else ""
    # Without its arithmetic, a kernel's roof is unknown.
    if flops is None or not row["roofline_ns"] or row["roofline_ns"] > row["time_ns"]:
        return rates
    return f"{format_share(row['roofline_ns'], row['time_ns'])} of the roof: {rates}"


def _block_size(row: Row) -> str | None:
    tie = row["block_tie"] or ""
    if row["best_block_ns"] is not None:
        gain = format_ratio(row["time_ns"] / max(row["best_block_ns"], 1))
        grid = f"--grid {row['best_grid']} " if row["best_grid"] else ""
        flags, after = f"{grid}--block {best_shape(row)}", format_ns(row["best_block_ns"])
        advice = f"try {flags}: {after}, {gain} as fast"
        if row["best_block_ns"] > _NO_GAIN * row["time_ns"]:
            advice = (
                f"measure {flags}: wide blocks usually win, though the model sees no gain ({after})"
            )
        return f"{advice}. {tie}".removesuffix(". ")
    # Findings say what to do, which may be another block, and a bare time is no ground to keep one.
    if row["findings"] or (row["measured_ns"] and row["counted_ns"] is None):
        return None
    if tie:
        return f"keep {row['best_block']}. {tie}" if row["best_block"] else tie
    if row["predicted_ns"] is None or row["best_block"] is None or row["is_partial"]:
        return None
    return f"keep {row['best_block']}: no other gains more than the model's error"
