"""Joins the traces of several ranks into one."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

import polars as pl

from overlace.trace.tables import TABLES, Trace

_PROCESSES_APART = 10**8  # Above any process id, so that a renumbered one stays readable.


def merged(traces: Sequence[Trace]) -> Trace:
    """Keep the ranks that the files name, if those differ. Otherwise number them in order."""
    if len(traces) == 1:
        return traces[0]
    ranks = [set(pl.concat([getattr(t, n)["rank"] for n in TABLES]).unique()) for t in traces]
    are_distinct = sum(map(len, ranks)) == len(set().union(*ranks))
    parts = [_renumbered(t, k, None if are_distinct else k) for k, t in enumerate(traces)]
    tables = {name: pl.concat([getattr(part, name) for part in parts]) for name in TABLES}
    tables["activities"] = tables["activities"].sort("start_ns", "end_ns", maintain_order=True)
    overheads_ns = [t.overhead_per_call_ns for t in traces if t.overhead_per_call_ns is not None]
    note = "Each rank is simulated by itself, on its own file's clock."
    return Trace(
        source=f"{traces[0].source} and {len(traces) - 1} more",
        profiler=" and ".join(dict.fromkeys(trace.profiler for trace in traces)),
        devices=tuple(device for part in parts for device in part.devices),
        states_waits=all(trace.states_waits for trace in traces),
        overhead_per_call_ns=round(median(overheads_ns)) if overheads_ns else None,
        time_resolution_ns=max(trace.time_resolution_ns for trace in traces),
        notes=(*dict.fromkeys(n for trace in traces for n in trace.notes), note),
        **tables,
    )


def _renumbered(trace: Trace, position: int, rank: int | None) -> Trace:
    """Processes on different machines can have the same id."""
    columns = [pl.col("^process$") + position * _PROCESSES_APART]
    devices = trace.devices
    if rank is not None:
        columns.append(pl.lit(rank, dtype=pl.Int32).alias("rank"))
        devices = tuple(replace(device, rank=rank) for device in devices)
    tables = {name: getattr(trace, name).with_columns(columns) for name in TABLES}
    return replace(trace, devices=devices, **tables)
