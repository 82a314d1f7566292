"""overlace.kernel"""

import os
from collections.abc import Sequence

from overlace.kernel_tuning.flags import Assignments, Folders, Shape, source_options
from overlace.kernel_tuning.inputs import KernelSource, read_inputs
from overlace.kernel_tuning.predicting import kernel_report
from overlace.kernel_tuning.result import KernelReport
from overlace.report.outputs import check_outputs


def kernel(
    source: KernelSource,
    *,
    device: str | os.PathLike[str] | None = None,
    clock: str | float | Sequence[float] | None = None,
    block: Shape | None = None,
    grid: Shape | None = None,
    entry: str | None = None,
    args: Assignments | None = None,
    trips: Assignments | None = None,
    defines: Assignments | None = None,
    include_dirs: Folders | None = None,
    shared_bytes: int | None = None,
    html: str | os.PathLike[str] | None = None,
) -> KernelReport:
    """Say what limits each kernel, and predict its time, power and best block size.

    `block`, `clock` and `device` scale the measured time where there is one. A prediction from
    counts reads no measured time. `entry`, `args`, `trips`, `defines`, `include_dirs` and
    `shared_bytes` are for CUDA source or PTX.

    >>> counters = {"inst_executed": 8e6, "dram_read_bytes": 1e9, "dram_write_bytes": 1e9}
    >>> copy = {"name": "copy", "grid": 65536, "block": 256, "counters": counters}
    >>> result = overlace.kernel({"op": [copy]}, device="a100")
    >>> result.kernels.select("name", "bound", "blocks_per_sm").row(0)
    ('copy', 'dram', 8)
    """
    options = source_options(grid, block, shared_bytes, entry, defines, args, trips, include_dirs)
    check_outputs([source], html=html)
    inputs = read_inputs(source, device, options)
    return kernel_report(inputs, options, clock).with_page(list, html)
