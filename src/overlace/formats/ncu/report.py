"""Reads an Nsight Compute report, whose format is closed, by having ncu print it as CSV."""

import csv
import re
from dataclasses import replace

import polars as pl

from overlace.errors import OverlaceError
from overlace.formats.base import Source
from overlace.formats.counters.table import CounterFile
from overlace.formats.ncu.pages import is_ncu_csv, read_ncu_csv
from overlace.formats.vendor_export import Exporter

_MAGIC = b"NVR\0"
_ZSTANDARD_MAGIC = b"\x28\xb5\x2f\xfd"  # Says nothing of what is inside.
_AS_CSV = ("--csv", "--page", "raw", "--print-units", "base")
_NCU = Exporter(
    tool="ncu",
    product="Nsight Compute",
    report_suffix=".ncu-rep",
    export_suffix=".csv",
    arguments=lambda report, _: ["--import", str(report), *_AS_CSV],
    is_export=lambda export: is_ncu_csv(Source(export)),
    prints_export=True,
)
# An export of their own, since with every metric the flag would list each line of code too.
_PER_OPCODE = "^sass__(inst_executed|thread_inst_executed_true)_per_opcode$"
_OPCODES = ("--print-metric-instances", "details", "--metrics", f"regex:{_PER_OPCODE}")
_NCU_OPCODES = replace(_NCU, arguments=lambda *paths: [*_NCU.arguments(*paths), *_OPCODES])


def is_ncu_report(source: Source) -> bool:
    is_compressed = source.head.startswith(_ZSTANDARD_MAGIC) and source.path.suffix == ".ncu-repz"
    return source.head.startswith(_MAGIC) or is_compressed


def read_ncu_report(source: Source) -> CounterFile:
    with _NCU.exported(source) as export:
        counters = read_ncu_csv(export)
    metrics = counters.metrics
    if any(re.match(_PER_OPCODE, name) for name in metrics.columns):
        opcodes = _opcode_counts(source)
        metrics = metrics.hstack(opcodes) if opcodes.height == metrics.height else metrics
    return replace(counters, source=source.path.name, metrics=metrics)


def _opcode_counts(source: Source) -> pl.DataFrame:
    """A column METRIC.OPCODE for each opcode in cells like "96 (IMAD: 64; EXIT: 32)"."""
    try:
        with _NCU_OPCODES.exported(source) as export:
            lines = export.path.read_text(encoding="utf-8", errors="replace").splitlines()
    except (OverlaceError, OSError):  # An older ncu lacks the flag. The other counts still hold.
        return pl.DataFrame()
    rows = csv.DictReader(line for line in lines if line.startswith('"'))
    launches = [
        {
            f"{metric}.{opcode}": float(re.sub(r"\D", "", count))
            for metric, cell in row.items()
            if re.match(_PER_OPCODE, metric or "")
            for opcode, count in re.findall(r"(\w+): (\d[^;)]*)", cell or "")
        }
        for row in rows
        if row.get("ID")
    ]
    return pl.DataFrame(launches, infer_schema_length=None)
