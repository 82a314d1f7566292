"""The GPUs and streams that an Nsight Systems export describes."""

import polars as pl

from overlace.formats import cupti
from overlace.formats.nsys.green_contexts import GreenContexts
from overlace.formats.sqlite import Database
from overlace.trace.arrays import distinct
from overlace.trace.tables import DeviceInfo

_CONTEXT = {"process": "processId", "context": "contextId"}
_GPU = {
    "gpu": "id",
    "device": "cuDevice",
    "major": "computeMajor",
    "minor": "computeMinor",
    "sm_count": "smCount",
    "memory_bytes": "totalMemory",
    "memory_bytes_per_s": "memoryBandwidth",
    "clock_hz": "clockRate",
    "copy_engines": "asyncEngines",
}
RENUMBERED_NOTE = (
    "The processes number the GPUs differently (CUDA_VISIBLE_DEVICES), "
    "so GPUs have the numbers that Nsight Systems gives them."
)


def read_gpus(
    database: Database, activities: pl.DataFrame
) -> tuple[list[DeviceInfo], pl.DataFrame]:
    """The GPUs that did work, and each process and device's `new_id` if CUDA's numbers clash.

    An activity's device is CUDA's number within its process, not the id in the GPU table.
    """
    described = database.read("TARGET_INFO_GPU", _GPU, {"name": "name"})
    by_process = database.read(
        "TARGET_INFO_CUDA_DEVICE", {"process": "pid", "device": "cudaId", "gpu": "gpuId"}
    ).drop_nulls()
    by_machine = described.drop_nulls("device").select("device", machine_gpu="gpu")
    # Where the file maps nothing, a single GPU is the one used; otherwise the ids are assumed equal.
    unmapped = pl.lit(described["gpu"][0]) if described.height == 1 else pl.col("device")
    used = (
        distinct(activities.select("process", "device"))
        .drop_nulls("device")
        .join(by_process.unique(["process", "device"]), ["process", "device"], "left")
        .join(by_machine.unique("device", keep="first"), "device", "left")
    )
    pairs = used.select("device", "gpu").drop_nulls().unique()
    clash = pairs["device"].is_duplicated().any() or pairs["gpu"].is_duplicated().any()
    used = used.select("process", "device", gpu=pl.coalesce("gpu", "machine_gpu", unmapped))
    rows = (
        used.select("gpu", index="gpu" if clash else "device")
        .join(described, "gpu")
        .sort("index", "gpu")
        .unique("index", keep="first", maintain_order=True)
    )
    devices = [cupti.device_info(row) for row in rows.iter_rows(named=True)]
    return devices, used.rename({"gpu": "new_id"}) if clash else pl.DataFrame()


def read_streams(
    database: Database, activities: pl.DataFrame, green: GreenContexts
) -> pl.DataFrame:
    """A stream names only its context, so its device comes from other tables or from its work."""
    context = list(_CONTEXT)
    located = _CONTEXT | {"device": "deviceId"}
    null_streams = pl.concat(
        [
            database.read("TARGET_INFO_CUDA_CONTEXT_INFO", located | {"stream": "nullStreamId"}),
            database.read("TARGET_INFO_CUDA_NULL_STREAM", located | {"stream": "streamId"}),
        ]
    )
    devices = pl.concat([null_streams.select(*located), distinct(activities.select(*located))])
    created = database.read(
        "TARGET_INFO_CUDA_STREAM",
        _CONTEXT | {"stream": "streamId", "priority": "priority", "kind": "flag"},
    ).with_columns(cupti.signed_32("priority"), cupti.decoded("kind", cupti.STREAM_KINDS))
    legacy = null_streams.select(*context, "stream").with_columns(kind=pl.lit("legacy"))
    streams = green.with_streams_apart(pl.concat([created, legacy], how="diagonal"))
    # A green context's streams never wait for the legacy stream, not even its own null stream.
    in_green = streams.join(green.contexts, context, "semi", maintain_order="left")
    others = streams.join(green.contexts, context, "anti", maintain_order="left")
    return (
        pl.concat([others, in_green.with_columns(kind=pl.lit("non_blocking"))])
        .filter(cupti.known_id("stream").is_not_null())
        .join(devices.unique(context, keep="first"), context, maintain_order="left")
        .unique(["process", "device", "stream"], keep="first")
        .sort("process", "device", "stream")
    )
