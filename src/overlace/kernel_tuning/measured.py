"""The diagnosis of each launch from what the profiler measured. In its table, null is unknown."""

from typing import Any

import polars as pl

from overlace.formats.counters.table import CounterFile
from overlace.kernel_tuning.findings import Launch
from overlace.kernel_tuning.readings import UNITS, readings

_MAIN_STALL = 0.05
_AS_READ = (
    "achieved_occupancy",
    "theoretical_occupancy",
    "sectors_per_request",
    "uncoalesced_share",
    "bank_conflict_share",
    "l1_hit_share",
    "l2_hit_share",
    "measured_flops",
    "measured_dram_bytes",
)
_FINDING = {
    "kind": pl.String,
    "evidence": pl.String,
    "advice": pl.String,
    "max_speedup": pl.Float64,
}
MEASURED = pl.Schema(
    {
        "measured_bound": pl.String(),
        "throughputs": pl.Struct(dict.fromkeys(UNITS, pl.Float64)),
        "stalls": pl.List(pl.Struct({"reason": pl.String, "share": pl.Float64})),
        "findings": pl.List(pl.Struct(_FINDING)),
        **dict.fromkeys(_AS_READ, pl.Float64()),
    }
)


def measured_columns(counters: CounterFile | None, height: int) -> pl.DataFrame:
    """A row for each launch. Without counters, all is null."""
    if counters is None:
        return pl.DataFrame(schema=MEASURED).clear(height)
    launches = map(Launch, readings(counters).iter_rows(named=True))
    return pl.DataFrame(list(map(_diagnosis, launches)), schema=MEASURED)


def _diagnosis(launch: Launch) -> dict[str, Any]:
    stalls = [{"reason": k, "share": v} for k, v in launch.stalls.items() if v >= _MAIN_STALL]
    return {
        "measured_bound": launch.bound,
        "throughputs": {unit: launch.readings[unit] for unit in UNITS} if launch.loads else None,
        "stalls": stalls or None,
        "findings": [finding._asdict() for finding in launch.findings()],
        **{name: launch.readings[name] for name in _AS_READ},
    }
