"""The keys of a Kineto event that are read."""

from typing import Any

import msgspec
from msgspec import Raw, field

NULL = Raw(b"null")

Label = int | float | str | None  # Of a process or a thread.


class Args(msgspec.Struct, gc=False, frozen=True):
    """Typed loosely, as any event may use these keys for something else."""

    correlation: Any = None
    device: Any = None
    stream: Any = None
    bytes: Any = None
    grid: Raw = NULL
    block: Raw = NULL
    registers: Any = field(default=None, name="registers per thread")
    shared_bytes: Any = field(default=None, name="shared memory")
    collective: Any = field(default=None, name="Collective name")
    group: Any = field(default=None, name="Process Group Name")
    members: Any = field(default=None, name="Group size")
    elements_in: Any = field(default=None, name="In msg nelems")
    elements_out: Any = field(default=None, name="Out msg nelems")
    dtype: Any = None
    event_stream: Any = field(default=None, name="wait_on_stream")
    event_correlation: Any = field(default=None, name="wait_on_cuda_event_record_corr_id")
    shapes: Raw = field(default=NULL, name="Input Dims")
    dtypes: Raw = field(default=NULL, name="Input type")
    scalars: Raw = field(default=NULL, name="Concrete Inputs")
    # Of a "[memory]" event.
    memory_device: Any = field(default=None, name="Device Id")
    memory_bytes: Any = field(default=None, name="Bytes")
    address: Any = field(default=None, name="Addr")
    allocated_bytes: Any = field(default=None, name="Total Allocated")
    reserved_bytes: Any = field(default=None, name="Total Reserved")
    rank: Any = None  # Where a tool merged several ranks' files.
    title: Raw = field(default=NULL, name="name")  # This and the next describe a process.
    labels: Raw = NULL
    # Only in files that overlace wrote, which can hold several ranks and processes.
    exported_rank: Any = field(default=None, name="overlace rank")
    process: Any = field(default=None, name="overlace process")
    sm_first: Any = field(default=None, name="overlace first SM")
    sm_count: Any = field(default=None, name="overlace SMs")


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str | None = None
    name: str | None = None
    pid: Label = None
    tid: Label = None
    ts: Raw = NULL  # Kept as digits: a float cannot hold its nanoseconds.
    dur: float | str | None = None
    args: Args | None = None
