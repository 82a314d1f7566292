"""The stand-in for a GPU must catch the mistakes that the other tests trust it to."""

import numpy as np
import pytest

from tests.irregular.cuda_on_cpu import CudaOnCpu, KernelFaultError

CARELESS = """
__global__ void leaves(int *out) { if (threadIdx.x != 40) __syncthreads(); }
__global__ void half_shuffles(int *out) { if (threadIdx.x % 2) __shfl_down_sync(~0u, 1, 1); }
__global__ void overruns(int *out) { out[64] = 0; }
__global__ void lacks_barrier(int *out) {
    __shared__ int first;
    if (threadIdx.x == 0) first = 1;
    if (threadIdx.x == 63) out[blockIdx.x] = first;
}
__global__ void note(int *out, int who) { out[++out[0]] = who; }
__global__ void family(int *out) {
    note<<<1, 1, 0, cudaStreamTailLaunch>>>(out, 3);
    note<<<1, 1, 0, cudaStreamFireAndForget>>>(out, 2);
    note(out, 1);
}
"""


def test_the_fibers_expose_careless_kernels():
    def run(kernel, blocks, threads):
        cpu, out = CudaOnCpu(), np.zeros(64, np.int32)
        array = cpu.array(out)
        cpu.launch(cpu.compile(CARELESS, "", with_children=True)(kernel), blocks, threads, [array])
        return cpu.download(array, out).tolist()

    for kernel, what in {
        "leaves": "barrier",
        "half_shuffles": "shuffle",
        "overruns": "outside",
    }.items():
        with pytest.raises(KernelFaultError, match=what):
            run(kernel, 1, 64)
    assert len(set(run("lacks_barrier", 64, 64))) == 2
    assert run("family", 2, 1)[:7] == [6, 1, 1, 2, 2, 3, 3]
