"""What CUDA, HIP, OpenCL and SYCL call the things that advice speaks of."""

import re
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Api:
    call_pattern: str  # Matches the start of its calls' names.
    stream: str
    async_copy: str
    pinned_allocator: str
    pool_allocator: str | None = None
    graph: str
    graph_capture: str
    graph_launch: str
    # OpenCL and SYCL wait for one queue at a time, so a predicted trace borrows CUDA's name.
    device_sync: str = "cudaDeviceSynchronize"
    pytorch_graph: str | None = None  # None: PyTorch does not run on it.


_TORCH_GRAPH = 'torch.cuda.graph or torch.compile(mode="reduce-overhead")'

CUDA = Api(
    call_pattern="cu",
    stream="stream",
    async_copy="cudaMemcpyAsync",
    pinned_allocator="cudaMallocHost",
    pool_allocator="cudaMallocAsync",
    graph="CUDA graph",
    graph_capture="cudaStreamBeginCapture",
    graph_launch="cudaGraphLaunch",
    pytorch_graph=_TORCH_GRAPH,
)
HIP = Api(
    call_pattern="hip",
    stream="stream",
    async_copy="hipMemcpyAsync",
    pinned_allocator="hipHostMalloc",
    pool_allocator="hipMallocAsync",
    graph="HIP graph",
    graph_capture="hipStreamBeginCapture",
    graph_launch="hipGraphLaunch",
    device_sync="hipDeviceSynchronize",
    pytorch_graph=_TORCH_GRAPH,
)
OPENCL = Api(
    call_pattern="clEnqueue",
    stream="queue",
    async_copy="non-blocking transfers",
    pinned_allocator="CL_MEM_ALLOC_HOST_PTR",
    graph="command buffer",
    graph_capture="cl_khr_command_buffer, if your driver has that extension",
    graph_launch="clEnqueueCommandBufferKHR",
)
SYCL = Api(
    call_pattern="(ur|ze|pi)[A-Z]",  # Unified Runtime, Level Zero, or the older plugin interface.
    stream="queue",
    async_copy="queue::memcpy",
    pinned_allocator="sycl::malloc_host",
    graph="SYCL graph",
    graph_capture="command_graph::begin_recording",
    graph_launch="urCommandBufferEnqueueExp",
    pytorch_graph="torch.xpu.graph",
)


def api_of(call_names: Sequence[str]) -> Api:
    """CUDA, unless the calls show another."""
    others = (OPENCL, SYCL, HIP)
    return next((a for a in others if any(re.match(a.call_pattern, n) for n in call_names)), CUDA)


def is_for_host_memory(allocating_call: str) -> bool:
    return "Host" in allocating_call
