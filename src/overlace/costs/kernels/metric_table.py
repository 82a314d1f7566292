"""The one table from nvprof's and Nsight Compute's metric names to our counts.

It lists plain counts only. Throughputs, cycles, utilisations and stall shares contain the measured
time, so a model that read them would predict nothing.
"""

import re
from collections.abc import Iterable, Mapping

Sum = Mapping[str, float]  # Metrics, each with its weight.

_SECTOR_BYTES = 32
# Each has a value for every opcode that ran, which the reader names METRIC.OPCODE.
OPCODE_METRICS = _PER_WARP, _PER_THREAD = (
    "sass__inst_executed_per_opcode",
    "sass__thread_inst_executed_true_per_opcode",
)
_LOADS, _STORES = ("global_op_ld", "local_op_ld"), ("global_op_st", "local_op_st")
_ATOMICS = ("global_op_atom", "global_op_red")
_L2_ATOMICS = ("atom_dot_alu", "atom_dot_cas", "red")
# No chip has all of these, and those that one chip has do not overlap.
_HALF_PRECISION_PATHS = (
    "fp16",
    "fp16_dst_fp16",
    "fp16_dst_fp32",
    "bf16_dst_fp32",
    "fp16_bf16_tf32_dst_fp32",
)
# The operations that take as long as one FP16 instruction of Ampere's.
_OTHER_PATHS = {"tf32_dst_fp32": 2048, "int8": 8192, "fp8_sparsity_off": 8192}


def _operations(**weights: float) -> Sum:
    return {f"smsp__sass_thread_inst_executed_op_{op}_pred_on.sum": w for op, w in weights.items()}


def _sectors(*names: str) -> Sum:
    return dict.fromkeys(names, _SECTOR_BYTES)


def _opcodes(*names: str, metric: str = _PER_THREAD) -> Sum:
    return {f"{metric}.{name}": 1 for name in names}


def _in_l1(counter: str, *kinds: str) -> Sum:
    return {f"l1tex__t_{counter}_pipe_lsu_mem_{kind}.sum": 1 for kind in kinds}


def _each(*names: str) -> tuple[Sum, ...]:
    return tuple({name: 1} for name in names)


# For each count, the sums that give it. The first is the one to ask of Nsight Compute.
SOURCES: Mapping[str, tuple[Sum, ...]] = {
    "warp_instructions": _each("smsp__inst_executed.sum", "inst_executed"),
    "instructions_per_warp": _each("smsp__average_inst_executed_per_warp.ratio", "inst_per_warp"),
    "branch_instructions": _each("smsp__inst_executed_op_branch.sum", "cf_executed"),
    "tensor_instructions": (
        *_each(
            "smsp__inst_executed_pipe_tensor.sum",
            "smsp__inst_executed_pipe_tensor_op_hmma.sum",
            "smsp__inst_executed_pipe_tensor_subpipe_hmma.sum",
        ),
        {f"smsp__ops_path_tensor_src_{kind}.sum": 1 / ops for kind, ops in _OTHER_PATHS.items()},
        _opcodes("HMMA", "IMMA", "QMMA", "DMMA", metric=_PER_WARP),
    ),
    "load_requests": (
        _in_l1("requests", *_LOADS),
        *_each(
            "smsp__inst_executed_op_global_ld.sum",
            "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum",
            "smsp__sass_inst_executed_op_global_ld.sum",
            "sass__inst_executed_global_loads",
            "inst_executed_global_loads",
        ),
    ),
    "store_requests": (
        _in_l1("requests", *_STORES),
        *_each(
            "smsp__inst_executed_op_global_st.sum",
            "l1tex__t_requests_pipe_lsu_mem_global_op_st.sum",
            "smsp__sass_inst_executed_op_global_st.sum",
            "sass__inst_executed_global_stores",
            "inst_executed_global_stores",
        ),
    ),
    "async_requests": _each("smsp__inst_executed_op_ldgsts.sum"),
    "shared_conflicts": _each("l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum"),
    "l1_wavefronts": (
        {
            "l1tex__data_pipe_lsu_wavefronts.sum": 1,
            "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum": -1,
        },
        _in_l1("output_wavefronts", *_LOADS, *_STORES, *_ATOMICS),
        {"l1tex__t_output_wavefronts_pipe_lsu.sum": 1},
    ),
    "l1_lines": _each(
        "memory_l1_tag_requests_global", "memory_l1_sectors_global", "memory_l1_transactions_global"
    ),
    "l2_requests": _each("lts__t_requests.sum"),
    "atomic_requests": (
        _in_l1("requests", *_ATOMICS),
        {"inst_executed_global_atomics": 1, "inst_executed_global_reductions": 1},
        {"global_atom_requests": 1},
    ),
    "atomic_sectors": (
        _in_l1("sectors", *_ATOMICS),
        {"lts__t_sectors_op_atom.sum": 1, "lts__t_sectors_op_red.sum": 1},
        {"l2_atomic_transactions": 1},
    ),
    # The profiler empties the caches before a launch, so each sector misses once.
    "atomic_addresses": (
        {f"lts__t_sectors_srcunit_tex_op_{op}_lookup_miss.sum": 1 for op in _L2_ATOMICS},
        {"lts__t_sectors_srcunit_tex_op_red_lookup_miss.sum": 1},
    ),
    "shared_atomics": _each(
        "smsp__inst_executed_op_shared_atom.sum", "inst_executed_shared_atomics"
    ),
    "barriers": (_opcodes("BAR", metric=_PER_WARP),),
    "shared_transactions": (
        {"l1tex__data_pipe_lsu_wavefronts_mem_shared.sum": 1},
        {f"l1tex__data_pipe_lsu_wavefronts_mem_shared_op_{op}.sum": 1 for op in ("ld", "st")},
        {"shared_load_transactions": 1, "shared_store_transactions": 1},
    ),
    "active_lane_share": (
        {"smsp__thread_inst_executed_per_inst_executed.ratio": 1 / 32},
        {"warp_execution_efficiency": 1},
    ),
    "fp32_instructions": (
        _operations(fadd=1, fmul=1, ffma=1),
        _operations(fp32=1),
        {"inst_fp_32": 1},
        _opcodes("FADD", "FMUL", "FFMA"),
    ),
    "fp64_instructions": (
        _operations(fp64=1),
        _opcodes("DADD", "DMUL", "DFMA", "DSETP"),
        _operations(dadd=1, dmul=1, dfma=1),
        {"inst_fp_64": 1},
    ),
    "integer_instructions": (_operations(integer=1), {"inst_integer": 1}),
    "special_instructions": (
        {"smsp__inst_executed_pipe_xu.sum": 32},
        {"flop_count_sp_special": 1},
        _opcodes("MUFU", "I2F", "F2I", "F2F", "FRND", "POPC", "FLO", "BREV"),
    ),
    "fp16_flops": (_operations(hadd=1, hmul=1, hfma=2), {"flop_count_hp": 1}),
    "fp32_flops": (
        _operations(fadd=1, fmul=1, ffma=2),
        {"flop_count_sp": 1},
        {**_opcodes("FADD", "FMUL"), f"{_PER_THREAD}.FFMA": 2},
    ),
    "fp64_flops": (
        _operations(dadd=1, dmul=1, dfma=2),
        {"flop_count_dp": 1},
        {**_opcodes("DADD", "DMUL"), f"{_PER_THREAD}.DFMA": 2},
    ),
    "tensor_flops": (
        {f"smsp__ops_path_tensor_src_{kind}.sum": 1 for kind in _HALF_PRECISION_PATHS},
        {
            f"smsp__ops_path_tensor_op_{op}_src_{kind}_sparsity_off.sum": 1
            for op in ("hmma", "hgmma", "utchmma")
            for kind in _HALF_PRECISION_PATHS
        },
    ),
    "l1_bytes": (
        {"l1tex__t_bytes.sum": 1},
        _sectors("l1tex__t_sectors.sum"),
        _sectors(
            *_in_l1("sectors", *_LOADS, *_STORES), "l1tex__t_sectors_pipe_tex_mem_texture.sum"
        ),
        _sectors(*_in_l1("sectors", "global_op_ld", "global_op_st")),
        _sectors("tex_cache_transactions", "gst_transactions"),
        _sectors("gld_transactions", "gst_transactions"),
    ),
    "l2_bytes": (
        {"lts__t_bytes.sum": 1},
        _sectors("lts__t_sectors.sum"),
        _sectors("lts__t_sectors_op_read.sum", "lts__t_sectors_op_write.sum"),
        _sectors("l2_read_transactions", "l2_write_transactions"),
    ),
    "l2_write_bytes": (
        _sectors("lts__t_sectors_op_write.sum"),
        _sectors("lts__t_sectors_srcunit_tex_op_write.sum"),  # The SMs' part, in --set full.
        _sectors("l2_write_transactions"),
    ),
    "dram_bytes": (
        {"dram__bytes_read.sum": 1, "dram__bytes_write.sum": 1},
        {"dram__bytes_op_read.sum": 1, "dram__bytes_op_write.sum": 1},
        {"dram__bytes.sum": 1},
        _sectors("dram__sectors_read.sum", "dram__sectors_write.sum"),
        {"dram_read_bytes": 1, "dram_write_bytes": 1},
        _sectors("dram_read_transactions", "dram_write_transactions"),
    ),
    "dram_write_bytes": (
        {"dram__bytes_write.sum": 1},
        {"dram__bytes_op_write.sum": 1},
        _sectors("dram__sectors_write.sum"),
        {"dram_write_bytes": 1},
        _sectors("dram_write_transactions"),
    ),
}
# For each count, the one metric under which a workload file stores it, and its weight.
WORKLOAD_METRICS = {
    "warp_instructions": ("inst_executed", 1),
    "instructions_per_warp": ("inst_per_warp", 1),
    "branch_instructions": ("cf_executed", 1),
    "tensor_instructions": ("smsp__inst_executed_pipe_tensor.sum", 1),
    "load_requests": ("inst_executed_global_loads", 1),
    "store_requests": ("inst_executed_global_stores", 1),
    "shared_transactions": ("l1tex__data_pipe_lsu_wavefronts_mem_shared.sum", 1),
    "async_requests": ("smsp__inst_executed_op_ldgsts.sum", 1),
    "shared_conflicts": ("l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum", 1),
    "l1_wavefronts": ("l1tex__t_output_wavefronts_pipe_lsu.sum", 1),
    "l1_lines": ("memory_l1_tag_requests_global", 1),
    "l2_requests": ("lts__t_requests.sum", 1),
    "atomic_requests": ("global_atom_requests", 1),
    "atomic_sectors": ("l2_atomic_transactions", 1),
    "atomic_addresses": ("lts__t_sectors_srcunit_tex_op_red_lookup_miss.sum", 1),
    "shared_atomics": ("inst_executed_shared_atomics", 1),
    "barriers": (f"{_PER_WARP}.BAR", 1),
    "active_lane_share": ("warp_execution_efficiency", 1),
    "fp32_instructions": ("inst_fp_32", 1),
    "fp64_instructions": ("inst_fp_64", 1),
    "integer_instructions": ("inst_integer", 1),
    "special_instructions": ("flop_count_sp_special", 1),
    "fp16_flops": ("flop_count_hp", 1),
    "fp32_flops": ("flop_count_sp", 1),
    "fp64_flops": ("flop_count_dp", 1),
    "tensor_flops": ("smsp__ops_path_tensor_src_fp16.sum", 1),
    "l1_bytes": ("l1tex__t_bytes.sum", 1),
    "l2_bytes": ("lts__t_bytes.sum", 1),
    "l2_write_bytes": ("l2_write_transactions", 32),
    "dram_bytes": ("dram__bytes.sum", 1),
    "dram_write_bytes": ("dram_write_bytes", 1),
}
# Counts that nvprof gives only as one metric over another.
QUOTIENTS = {
    "load_requests": ("gld_transactions", "gld_transactions_per_request"),
    "store_requests": ("gst_transactions", "gst_transactions_per_request"),
}
_BYTES_MOVED = r"(lts__t_bytes|dram__bytes(_op)?_(read|write))\.sum"
# The model loses little without these, and not every GPU can count them.
OPTIONAL = (
    "branch_instructions",
    "instructions_per_warp",
    "tensor_flops",
    "fp16_flops",
    "active_lane_share",
    "barriers",
    "async_requests",
    "l1_lines",
)
# Worth collecting, but most kernels need none of them, so a file without them is not incomplete.
REFINING = (
    "store_requests",
    "shared_conflicts",
    "shared_atomics",
    "l1_wavefronts",
    "l2_requests",
    "atomic_requests",
    "atomic_sectors",
    "atomic_addresses",
)


def ncu_metrics(counts: Iterable[str] | None = None) -> list[str]:
    """Nsight Compute's usual names for these counts; by default, for all that are wanted."""
    if counts is None:
        counts = (count for count in SOURCES if count not in OPTIONAL)
    return list(dict.fromkeys(name for count in counts for name in SOURCES[count][0]))


def ncu_request() -> list[str]:
    """What to pass to `ncu --metrics`, on any chip since Turing.

    A name that the chip lacks is an error. Consumer Blackwell spells the DRAM counters with "_op",
    and Tegra has none, so they share a pattern with a counter that every chip has.
    """
    everywhere = [name for name in ncu_metrics() if not re.fullmatch(_BYTES_MOVED, name)]
    return [*everywhere, f"regex:^{_BYTES_MOVED}$"]
