"""What `overlace.kernel` returns."""

from dataclasses import dataclass

import polars as pl

from overlace.result import PagedResult


@dataclass(frozen=True, kw_only=True, eq=False)
class KernelReport(PagedResult):
    """Each kernel's time and limits. docs/reference.md describes each field.

    >>> copy = {"name": "copy", "grid": 65536, "block": 256}
    >>> copy["counters"] = {"inst_executed": 8e6, "dram_read_bytes": 1e9}
    >>> overlace.kernel({"op": [copy]}, device="a100").to_dict()["kernels"][0]["bound"]
    'dram'
    """

    source: str
    origin: str
    device: str
    what_if: str | None  # What was changed, as in "block 128, clock 1410".
    clock_mhz: float | None  # This and the peaks are None where they are unknown.
    memory_clock_mhz: float | None
    peak_bytes_per_s: float | None
    peak_flops: dict[str, float | None]  # By precision, at these clocks.
    kernels: pl.DataFrame
    missing_counts: list[str]
    ncu_command: str | None  # Collects all that the model wants, where something is missing.
    notes: list[str]
