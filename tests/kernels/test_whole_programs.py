"""CUDA files as people write them. nvcc is slow, so one program stands for many styles."""

from dataclasses import replace

import pytest

import overlace
from overlace import OverlaceError
from overlace.backends import nvcc
from overlace.costs.ptx.counts import count_source
from overlace.costs.ptx.signatures import instance_of
from overlace.formats.base import Source
from overlace.hardware.catalog import find_device
from overlace.kernel_tuning.flags import source_options

needs_nvcc = pytest.mark.skipif(not nvcc.find_nvcc(), reason="needs nvcc")

PROGRAM = r"""#include <stdio.h>
#include <stdint.h>
#include "index.cuh"
#include "add.cuh"
static void report(const char* what) { printf("%s }\n", what); }

namespace demo {
template <int Padding>
__global__ void __launch_bounds__(1024) transpose(float* out, const float* in, uint32_t width) {
    __shared__ float tile[TILE][TILE + Padding];
    int x = blockIdx.x * TILE, y = blockIdx.y * TILE;
    tile[threadIdx.y][threadIdx.x] = in[(y + threadIdx.y) * width + x + threadIdx.x];
    __syncthreads();
    out[(x + threadIdx.y) * width + y + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}
}

template <class T, int Stride> __global__ void never_launched(T* x) { x[INDEX * Stride] *= 3; }

int main() {
    float *a, *b;
    cudaMalloc(&a, 1 << 22), cudaMalloc(&b, 1 << 22);
    demo::transpose<0><<<dim3(32, 32), dim3(TILE, TILE)>>>(a, b, 1024);
    demo::transpose<1><<<dim3(32, 32), dim3(TILE, TILE)>>>(a, b, 1024);
    report("done");
}
"""
PTX = """.version 7.0
.target sm_70
.address_size 64
.visible .entry fill(.param .u64 out, .param .u32 n) .reqntid 128 {
    .reg .b32 %r<6>; .reg .b64 address<4>; .reg .pred %p;
    ld.param.u64 address1, [out]; ld.param.u32 %r5, [n];
    mov.u32 %r1, %ctaid.x; mov.u32 %r2, %tid.x; mad.lo.s32 %r3, %r1, 128, %r2;
    setp.ge.u32 %p, %r3, %r5; @%p bra done;
    mul.wide.u32 address2, %r3, 4; add.s64 address3, address1, address2; st.global.u32 [address3], %r3;
done: ret;
}
"""


@pytest.fixture
def program(tmp_path):
    """nvcc would hand these names to a shell."""
    (folder := tmp_path / "my `echo` code").mkdir()
    (headers := tmp_path / "a,b $HOME").mkdir()
    (folder / "index.cuh").write_text("#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)\n")
    (headers / "add.cuh").write_text(
        "__global__ void add(float* x, long n) { if (INDEX < n) x[INDEX] += 1; }\n"
    )
    (path := folder / "it's.cu").write_text(PROGRAM, encoding="utf-16", newline="\r\n")
    return path, {"include_dirs": [headers], "defines": ["TILE=max_of(32,8)", "max_of(a,b)=a"]}


@needs_nvcc
def test_a_program_gives_its_launched_kernels_and_those_of_its_headers(program):
    path, flags = program
    options = source_options(
        "32x32", "32x32", None, None, flags["defines"], "width=1024", None, flags["include_dirs"]
    )
    before = set(path.parents[1].rglob("*"))

    def counts(options):
        kernels = count_source(Source(path), find_device("v100"), options)
        return {instance_of(kernel.name): kernel.columns for kernel in kernels}

    square = counts(options)
    flat = counts(replace(options, grid=(8, 1, 1), block=(128, 1, 1), arguments={"n": 1000}))

    warps = 1024 * 1024 / 32
    assert square["demo::transpose<0>"]["shared_transactions"] == pytest.approx(warps * (1 + 32))
    assert square["demo::transpose<1>"]["shared_transactions"] == pytest.approx(warps * (1 + 1))
    assert square["demo::transpose<1>"]["dram_bytes"] == pytest.approx(2 * 4 * 1024 * 1024)
    assert flat["add"]["fp32_flops"] == pytest.approx(1000)
    assert set(path.parents[1].rglob("*")) == before


@pytest.mark.parametrize("has_nvcc", [pytest.param(True, marks=needs_nvcc), False])
def test_an_entry_is_instantiated_and_a_missing_header_named(program, monkeypatch, has_nvcc):
    path, flags = program
    if not has_nvcc:
        monkeypatch.setattr(nvcc, "find_nvcc", lambda: None)

    result = overlace.kernel(
        path, device="a100", grid=8, block=128, entry="never_launched<double, 1>", **flags
    )

    assert result.kernels.select("flops", "dram_bytes").rows() == [(1024, 2 * 8 * 1024)]
    with pytest.raises(OverlaceError, match=r"(?s)it's\.cu.4\b.*holds add\.cuh with -I"):
        overlace.kernel(path, device="a100")


@needs_nvcc
def test_ptx_brings_its_required_block(tmp_path):
    (path := tmp_path / "fill.ptx").write_text(PTX)

    kernels = overlace.kernel(path, device="a100", grid=8, args={"arg1": 1000}).kernels

    assert kernels.select("name", "threads_per_block", "dram_bytes").row(0) == ("fill", 128, 4000)
