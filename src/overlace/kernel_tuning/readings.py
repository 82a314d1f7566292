"""The one table of the metrics that contain the measured time: throughputs, occupancy and stalls.

The model reads none of these. Shares are from 0 to 1, and null is what the file did not measure.
"""

import re

import polars as pl

from overlace.costs.kernels.metric_names import counts_from_metrics
from overlace.formats.counters.table import CounterFile
from overlace.units import SECOND

_ELAPSED, _ACTIVE = ".avg.pct_of_peak_sustained_elapsed", ".avg.pct_of_peak_sustained_active"
_SHARED_WAVEFRONTS = "l1tex__data_pipe_lsu_wavefronts_mem_shared"
_SCHEDULERS_PER_SM = 4
_SECTOR_BYTES = 32
_MOST_SECTORS = 16  # That a warp needs for a coalesced request, at 16 bytes a thread.

# For each unit, the metrics of its throughput. `compute` and `memory` are the busiest of a side.
UNITS = {
    "dram": ("gpu__dram_throughput", "dram__throughput", "dram__cycles_active", "dram_utilization"),
    "l2": ("lts__throughput", "l2_utilization"),
    "l1": ("l1tex__throughput", "tex_utilization"),
    "shared": (f"{_SHARED_WAVEFRONTS}.sum.pct_of_peak_sustained_elapsed", "shared_utilization"),
    "load_store": ("sm__inst_executed_pipe_lsu", "ldst_fu_utilization"),
    "atomics": ("lts__d_atomic_input_cycles_active",),
    "issue": (
        "sm__issue_active",
        "sm__inst_issued",
        "smsp__issue_active",
        "issue_slot_utilization",
    ),
    "integer": ("sm__pipe_alu_cycles_active", "sm__inst_executed_pipe_alu"),
    "fp16": ("sm__inst_executed_pipe_fp16", "half_precision_fu_utilization"),
    "fp32": (
        "sm__pipe_fma_cycles_active",
        "sm__inst_executed_pipe_fma",
        "single_precision_fu_utilization",
    ),
    "fp64": (
        "sm__pipe_fp64_cycles_active",
        "sm__inst_executed_pipe_fp64",
        "double_precision_fu_utilization",
    ),
    "special": ("sm__inst_executed_pipe_xu", "special_fu_utilization"),
    "tensor": (
        "sm__pipe_tensor_cycles_active",
        "sm__pipe_tensor_op_hmma_cycles_active",
        "tensor_precision_fu_utilization",
    ),
    "compute": ("sm__throughput", "sm__instruction_throughput"),
    "memory": ("gpu__compute_memory_throughput",),
}
# Other shares, with their metrics.
_SHARES = {
    "achieved_occupancy": ("sm__warps_active", "achieved_occupancy"),
    "theoretical_occupancy": ("sm__maximum_warps_per_active_cycle_pct",),
    "busiest_slice_atomics": (
        "lts__d_atomic_input_cycles_active.max.pct_of_peak_sustained_elapsed",
    ),
    "l1_data": ("l1tex__data_pipe_lsu_wavefronts",),
    "shared_atomics": (f"{_SHARED_WAVEFRONTS}_op_atom.sum.pct_of_peak_sustained_elapsed",),
    "l1_hit_share": ("l1tex__t_sector_hit_rate.pct", "tex_cache_hit_rate"),
    "l2_hit_share": ("lts__t_sector_hit_rate.pct", "l2_tex_hit_rate"),
}
_STALL = re.compile(
    r"smsp__average_warps?_(?:latency_)?issue_stalled_(\w+?)(?:_per_issue_active)?\.ratio"
    r"|smsp__warp_issue_stalled_(\w+)_per_warp_active\.pct|stall_(\w+)"
)
_NVPROF_STALLS = {
    "inst_fetch": "no_instruction",
    "exec_dependency": "wait",
    "memory_dependency": "long_scoreboard",
    "texture": "tex_throttle",
    "sync": "barrier",
    "constant_memory_dependency": "imc_miss",
    "pipe_busy": "math_pipe_throttle",
    "memory_throttle": "lg_throttle",
}


class _Metrics:
    def __init__(self, table: pl.DataFrame) -> None:
        self.names = set(table.columns)

    def first(self, *names: str) -> pl.Expr:
        return pl.coalesce(*(n for n in names if n in self.names), pl.lit(None, pl.Float64))

    def total(self, *names: str) -> pl.Expr:
        return pl.when(self.first(*names).is_not_null()).then(
            pl.sum_horizontal(map(self.first, names))
        )

    def share(self, *names: str) -> pl.Expr:
        spelled = (name + ending for name in names for ending in ("", _ELAPSED, _ACTIVE))
        return pl.coalesce(self.first(name) / _full_scale(name) for name in spelled)


def _full_scale(metric: str) -> int:
    """nvprof gives its occupancy as a share, and most utilisations as a level of ten."""
    if metric.endswith("_utilization") and not metric.startswith("issue"):
        return 10
    return 1 if metric == "achieved_occupancy" else 100


def readings(counters: CounterFile) -> pl.DataFrame:
    """A row for each launch. `stalls` is a struct of each reason's share of the warps' cycles."""
    metrics = _Metrics(counters.metrics)
    counts, _ = counts_from_metrics({c.name: c.to_numpy() for c in counters.metrics})
    table = counters.launches.hstack(counters.metrics.drop(counters.launches.columns, strict=False))
    table = table.with_columns(
        pl.Series(f":{name}", counts[name], nan_to_null=True) for name in counts
    )
    metrics.names |= {f":{name}" for name in counts}
    per_s, sm_count = SECOND / pl.col("duration_ns"), pl.lit(counters.device.sm_count, pl.Float64)
    cycles = pl.coalesce(
        metrics.first(
            "gpc__cycles_elapsed.max", "sm__cycles_elapsed.avg", "sm__cycles_elapsed.max"
        ),
        pl.col("clock_mhz") * 1e6 / per_s,
    )
    dram_bytes = pl.coalesce(
        metrics.first(":dram_bytes"), metrics.first("dram__bytes.sum.per_second") / per_s
    )
    shares = {name: metrics.share(*names) for name, names in (UNITS | _SHARES).items()}
    # A report of a few counts has no throughputs, but its time gives these two.
    peak_bytes_per_s = pl.lit(counters.device.memory_bytes_per_s, pl.Float64)
    shares["dram"] = shares["dram"].fill_null(dram_bytes * per_s / peak_bytes_per_s)
    slots = cycles * sm_count * _SCHEDULERS_PER_SM
    shares["issue"] = shares["issue"].fill_null(metrics.first(":warp_instructions") / slots)
    sides = (f"gpu__compute_memory_{side}_throughput" for side in ("access", "request"))
    shares["memory"] = shares["memory"].fill_null(pl.max_horizontal(map(metrics.share, sides)))
    flops = metrics.total(*(f":{kind}_flops" for kind in ("fp16", "fp32", "fp64", "tensor")))
    lacks_flops = (shares["tensor"].fill_null(0) > 0.1) & (
        metrics.first(":tensor_flops").fill_null(0) == 0
    )
    active = metrics.first("sm__cycles_active.avg") / cycles
    lanes = metrics.first(
        "smsp__thread_inst_executed_pred_on_per_inst_executed.ratio",
        "smsp__thread_inst_executed_per_inst_executed.ratio",
    )
    found = table.select(
        "duration_ns",
        "blocks",
        "threads_per_block",
        "registers",
        **shares,
        **_accesses(metrics, dram_bytes),
        sm_count=sm_count,
        cycles=cycles,
        active=active.fill_null(metrics.share("sm_efficiency")).clip(0, 1),
        waves=metrics.first("launch__waves_per_multiprocessor"),
        lanes=(lanes / 32).fill_null(metrics.share("warp_execution_efficiency")),
        blocks_by_registers=metrics.first("launch__occupancy_limit_registers"),
        blocks_by_shared=metrics.first("launch__occupancy_limit_shared_mem"),
        blocks_by_slots=metrics.first("launch__occupancy_limit_blocks"),
        measured_dram_bytes=dram_bytes,
        measured_flops=pl.when(~lacks_flops).then(flops),
    )
    floats = pl.col(pl.Float64)
    found = found.with_columns(pl.when(floats.is_finite() & (floats >= 0)).then(floats))
    return found.with_columns(_stalls(counters.metrics, metrics))


def _accesses(metrics: _Metrics, dram_bytes: pl.Expr) -> dict[str, pl.Expr]:
    def of_l1(what: str, space: str, *ops: str) -> pl.Expr:
        return metrics.total(*(f"l1tex__t_{what}_pipe_lsu_mem_{space}_op_{op}.sum" for op in ops))

    sectors = of_l1("sectors", "global", "ld", "st", "atom", "red")
    per_request = pl.coalesce(
        sectors / of_l1("requests", "global", "ld", "st", "atom", "red"),
        metrics.first("l1tex__average_t_sectors_per_request_pipe_lsu_mem_global_op_ld.ratio"),
    )
    excessive = metrics.first(
        "derived__memory_l2_theoretical_sectors_global_excessive",
        "derived__memory_l2_sectors_global_excessive",
    )
    used = "smsp__sass_average_data_bytes_per_sector_mem_global_op_ld"
    efficiency = pl.coalesce(
        metrics.first(f"{used}.ratio") / _SECTOR_BYTES,
        metrics.share(f"{used}.pct", "gld_efficiency"),
    )
    uncoalesced = pl.coalesce(
        metrics.share("rule__uncoalesced_global.pct"),
        excessive / sectors,
        # A load of one address by a whole warp uses little of its sector, and wastes nothing.
        pl.when(efficiency > 0, per_request.fill_null(_MOST_SECTORS) > 4).then(1 - efficiency),
        pl.when(per_request > _MOST_SECTORS).then(1 - _MOST_SECTORS / per_request),
    ).clip(0, 31 / 32)
    conflicts = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared"
    conflicted = pl.coalesce(
        # The hardware's own count includes waits for other clients, which no layout avoids.
        metrics.first("derived__memory_l1_wavefronts_shared_excessive", f"{conflicts}.sum"),
        metrics.total(f"{conflicts}_op_ld.sum", f"{conflicts}_op_st.sum"),
    )
    local = of_l1("sectors", "local", "ld", "st")
    return {
        "sectors_per_request": per_request,
        "uncoalesced_share": uncoalesced,
        "needed_dram_share": sectors * (1 - uncoalesced) * _SECTOR_BYTES / dram_bytes,
        "bank_conflict_share": pl.coalesce(
            metrics.share("rule__uncoalesced_shared.pct"),
            conflicted / metrics.first(":shared_transactions"),
            metrics.total("shared_ld_bank_conflict", "shared_st_bank_conflict")
            / metrics.first(":shared_transactions"),
        ).clip(0, 31 / 32),
        "local_share": (local / (local + sectors)).fill_null(
            metrics.share("local_memory_overhead")
        ),
        "atomic_sectors": of_l1("sectors", "global", "atom", "red"),
        "l2_slices": metrics.first("device__attribute_num_l2s_per_fbp")
        * metrics.first("device__attribute_num_fbps"),
    }


def _stalls(table: pl.DataFrame, metrics: _Metrics) -> pl.Series:
    per_instruction = metrics.first("smsp__average_warp_latency_per_inst_issued.ratio")
    matches = [match for match in map(_STALL.fullmatch, table.columns) if match]
    # Cycles need their total. A few reasons on their own say nothing of their share.
    in_cycles = [match[0] for match in matches if match[1] and "_latency_" not in match[0]]
    if len(in_cycles) > 10:
        per_instruction = per_instruction.fill_null(pl.sum_horizontal(in_cycles))
    shares = {"other": pl.lit(None, pl.Float64)}
    for match in matches:
        if match[0] in in_cycles:
            shares[match[1]] = (pl.col(match[0]) / per_instruction).fill_nan(None).clip(0, 1)
        elif not match[1]:
            shares[match[2] or _NVPROF_STALLS.get(match[3], match[3])] = pl.col(match[0]) / 100
    stalls = pl.struct(share.alias(reason) for reason, share in shares.items())
    return table.with_columns(stalls=stalls)["stalls"]
