"""Collectives that a workload describes, and their modelled times."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from overlace.costs.collectives import Cost, collective_ns, gpus_per_node, network_rate
from overlace.errors import OverlaceError
from overlace.hardware.device import Device
from overlace.lifting.recorded import distinct_rows
from overlace.program.costing.collectives import COLLECTIVE_LAUNCH
from overlace.program.model import Program
from overlace.program.tables import Collectives
from overlace.trace.arrays import Ints
from overlace.trace.frameworks.operators import Category
from overlace.workloads.file import WorkloadOp


def _table(specs: Sequence[WorkloadOp], device: Device) -> pl.DataFrame:
    rows = [
        (each.kind, each.bytes, each.ranks, each.ranks_per_node or gpus_per_node(device))
        for spec in specs
        if (each := spec.collective)
    ]
    return pl.DataFrame(rows, ["kind", "bytes", "members", "ranks_per_node"], orient="row")


def collective_costs(specs: Sequence[WorkloadOp], device: Device) -> Cost:
    """Each of `specs` is a collective."""
    kind, size, ranks, per_node = (column.to_numpy() for column in _table(specs, device))
    for figure, is_needed in (
        ("gpus", ranks > 0),
        ("network_bytes_per_s", ranks > per_node),
    ):
        if figure not in device.node and is_needed.any():
            raise OverlaceError(
                f'operation "{specs[int(is_needed.argmax())].name}" needs a device file that gives '
                f"node.{figure}, since the links of {device.name} are unknown (docs/devices.md)."
            )
    return collective_ns(kind, size, ranks, per_node, device)


def collective_notes(specs: Sequence[WorkloadOp], device: Device) -> list[str]:
    table = _table(specs, device)
    if not (table["members"] > table["ranks_per_node"]).any():
        return []
    return [
        f"Collectives beyond one node are modelled and unchecked, with a network of "
        f"{network_rate(device) * 8e-9:g} Gb/s for each GPU."
    ]


def with_collectives(program: Program, rows: Ints, specs: list[WorkloadOp]) -> Program:
    """A stated duration or grid outranks the model's."""
    device, ops = program.gpus[0].device, program.ops
    table = _table(specs, device).with_columns(name=pl.col("kind"), group=pl.lit(None, pl.String))
    collective, first = distinct_rows(table)
    ops = ops.updated(
        rows,
        collective=collective,
        category=Category.COMMUNICATION,
        bytes=table["bytes"].to_numpy(),
    )
    is_shapeless = [spec.grid is None and spec.block is None for spec in specs]
    ops = ops.updated(rows[is_shapeless], **COLLECTIVE_LAUNCH)
    if untimed := [spec for spec in specs if spec.duration_us is None]:
        cost = collective_costs(untimed, device)
        ops = ops.updated(
            rows[[spec.duration_us is None for spec in specs]],
            alone_ns=np.round(cost.time_ns),
            less_ns=cost.time_ns * (1 - 1 / cost.doubt),
            more_ns=cost.time_ns * (cost.doubt - 1),
        )
        program = replace(program, notes=(*program.notes, *collective_notes(untimed, device)))
    return replace(program, ops=ops, collectives=Collectives.from_frame(table[first]))
