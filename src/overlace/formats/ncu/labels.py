"""The metrics behind a details page's labels, and those that only its rules' messages state."""

import re
from collections.abc import Iterator

_ELAPSED, _ACTIVE = ".avg.pct_of_peak_sustained_elapsed", ".avg.pct_of_peak_sustained_active"
# Each metric, with its labels in all versions. A share of the peak ends in "%".
_LABELS = {
    "gpu__time_duration.sum": ("duration",),
    "gpc__cycles_elapsed.max": ("elapsed cycles",),
    "sm__cycles_active.avg": ("sm active cycles",),
    "gpc__cycles_elapsed.avg.per_second": ("sm frequency",),
    "dram__cycles_elapsed.avg.per_second": ("dram frequency", "memory frequency"),
    "dram__bytes.sum.per_second": ("memory throughput",),
    "smsp__inst_executed.sum": ("executed instructions",),
    "smsp__inst_issued.sum": ("issued instructions",),
    "smsp__inst_executed_op_branch.sum": ("branch instructions",),
    "smsp__thread_inst_executed_per_inst_executed.ratio": ("avg. active threads per warp",),
    "smsp__thread_inst_executed_pred_on_per_inst_executed.ratio": (
        "avg. not predicated off threads per warp",
    ),
    "smsp__average_warp_latency_per_inst_issued.ratio": ("warp cycles per issued instruction",),
    "launch__block_size": ("block size",),
    "launch__grid_size": ("grid size",),
    "launch__registers_per_thread": ("registers per thread",),
    "launch__shared_mem_per_block_static": ("static shared memory per block",),
    "launch__shared_mem_per_block_dynamic": ("dynamic shared memory per block",),
    "launch__sm_count": ("# sms",),
    "launch__waves_per_multiprocessor": ("waves per sm",),
    "launch__occupancy_limit_blocks": ("block limit sm",),
    "launch__occupancy_limit_registers": ("block limit registers",),
    "launch__occupancy_limit_shared_mem": ("block limit shared mem",),
    f"gpu__compute_memory_throughput{_ELAPSED}": ("memory throughput%", "memory [%]%"),
    f"gpu__compute_memory_access_throughput{_ELAPSED}": ("mem busy%",),
    f"gpu__compute_memory_request_throughput{_ELAPSED}": ("max bandwidth%",),
    f"gpu__dram_throughput{_ELAPSED}": ("dram throughput%", "sol dram%", "sol fb%"),
    f"l1tex__throughput{_ACTIVE}": ("l1/tex cache throughput%", "sol l1/tex cache%", "sol tex%"),
    f"lts__throughput{_ELAPSED}": ("l2 cache throughput%", "sol l2 cache%", "sol l2%"),
    f"sm__throughput{_ELAPSED}": ("compute (sm) throughput%", "compute (sm) [%]%", "sm [%]%"),
    f"sm__inst_issued{_ACTIVE}": ("issue slots busy%",),
    f"sm__warps_active{_ACTIVE}": ("achieved occupancy%",),
    "sm__maximum_warps_per_active_cycle_pct": ("theoretical occupancy%",),
    "l1tex__t_sector_hit_rate.pct": ("l1/tex hit rate%", "l1 hit rate%"),
    "lts__t_sector_hit_rate.pct": ("l2 hit rate%",),
}
_METRIC_BY_LABEL = {label: metric for metric, labels in _LABELS.items() for label in labels}

_NUMBER = r"(\d+(?:\.\d+)?)"
_STALLS = {
    "barrier": "waiting for sibling warps",
    "branch_resolving": "waiting for a branch target",
    "drain": "after EXIT",
    "gmma": "waiting on a WARPGROUP",
    "imc_miss": "waiting for an immediate constant",
    "lg_throttle": "waiting for the (?:L1 instruction queue for local|local/global)",
    "long_scoreboard": "waiting for a scoreboard dependency on a L1TEX",
    "math_pipe_throttle": "waiting for (?:the execution pipe|a math execution)",
    "membar": "waiting on a memory barrier",
    "mio_throttle": "waiting for the MIO",
    "no_instruction": "waiting to be selected to fetch",
    "short_scoreboard": "waiting for a scoreboard dependency on an? MIO",
    "tex_throttle": "waiting for the L1 instruction queue for texture",
    "wait": "(?:waiting )?on a fixed latency",
}
_PIPES = {"alu": "ALU", "fma": "FMA", "fp64": "FP64", "tensor": r"Tensor(?: \(\w+\))?"}
_MESSAGES = {
    **{
        f"smsp__average_warps_issue_stalled_{reason}_per_issue_active.ratio": (
            f"spends {_NUMBER} cycles being stalled {words}"
        )
        for reason, words in _STALLS.items()
    },
    **{
        f"sm__pipe_{pipe}_cycles_active{_ACTIVE}": (
            rf"(?:{words}|Shared(?=.{{0,500}}dominated by its {words})) "
            rf"is the highest-utilized pipeline \({_NUMBER}%"
        )
        for pipe, words in _PIPES.items()
    },
    "rule__uncoalesced_global.pct": rf"excessive sectors \({_NUMBER}% of",
    "rule__uncoalesced_shared.pct": rf"excessive wavefronts \({_NUMBER}% of",
}


def metric_of(label: str, unit: str | None) -> str:
    if both := re.fullmatch(r".*[(\[](\w+__[\w.]+)[)\]]", label):  # --print-metric-name label-name
        return both[1]
    if "__" in label:
        return label.lower()
    # One label can stand for a rate and for its share of the peak.
    mark = "%" if unit == "%" else ""
    return _METRIC_BY_LABEL.get(label.lower() + mark, f"{label} (%)" if mark else label)


def stated_metrics(message: str) -> Iterator[tuple[str, float]]:
    for metric, pattern in _MESSAGES.items():
        if found := re.search(pattern, message):
            yield metric, float(found[1])
