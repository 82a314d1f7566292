import sys
from pathlib import Path

import pytest

import overlace
from overlace import OverlaceError
from overlace.backends import nvcc
from overlace.costs.ptx.blocks import parse_kernels
from overlace.costs.ptx.counts import SourceOptions, count_source
from overlace.costs.ptx.stated_block import stated_block
from overlace.formats.base import Source
from overlace.hardware.catalog import find_device

MATMUL = Path(__file__).parents[2] / "examples/matmul.cu"
INDEX = "int i = blockIdx.x * blockDim.x + threadIdx.x;"
SPARSE = f"""__global__ void spmv(const int* rows, const int* columns, const float* x, float* y) {{
    {INDEX} float sum = 0;
    for (int k = rows[i]; k < rows[i + 1]; ++k) sum += x[columns[k]];
    y[i] = sum;
}}"""
THREADS = 1000 * 128


@pytest.fixture
def saved_source(tmp_path):
    def save(code):
        (path := tmp_path / "kernel.cu").write_text(code)
        return path

    return save


def count_all(path, **given):
    usual = {"grid": (1000, 1, 1), "block": (128, 1, 1), "shared_bytes": None, "entry": None}
    options = SourceOptions(**usual | {"defines": [], "arguments": {}, "trips": {}} | given)
    return count_source(Source(path), find_device("a100"), options)


def count(path, **given):
    (kernel,) = count_all(path, **given)
    return kernel


@pytest.mark.parametrize("n", [64, 4096])
def test_a_tiled_product_has_the_textbook_counts(n):
    counts = count(
        MATMUL, grid=(n // 16, n // 16, 1), block=(16, 16, 1), defines=[f"N={n}"]
    ).columns

    assert counts["shared_bytes"] == 2 * 16 * 16 * 4
    assert counts["fp32_flops"] == pytest.approx(2 * n**3)
    # Each wave of 864 blocks fetches again what L2's 40 MiB have lost of B, which has 64 MiB.
    again = (1 - 40 / 64.25) * ((n / 16) ** 2 / 864 - 1) if n == 4096 else 0
    assert counts["dram_bytes"] == pytest.approx((3 + again) * 4 * n**2, rel=0.01)
    # For each tile, a warp stores twice, and reads 16 words of B singly and 16 of A in fours.
    assert counts["shared_transactions"] == pytest.approx((2 + 16 + 4) * n**3 / 16 / 32)
    assert counts["l2_bytes"] == pytest.approx(4 * (2 * n**3 / 16 + n**2))


def test_arguments_settle_nested_loops_that_the_compiler_unrolled(saved_source):
    path = saved_source(f"""__global__ void iterate(float* x, int n, int m) {{ {INDEX}
        for (; i < n; i += gridDim.x * blockDim.x) {{
            float v = x[i];
            for (int k = 0; k < m; ++k) v = v * v + 1;
            x[i] = v;
        }} }}""")

    counts = count(path, arguments={"n": 500 * THREADS, "m": 100_003}).columns

    assert counts["fp32_instructions"] == pytest.approx(500 * THREADS * 100_003)
    assert counts["dram_bytes"] == pytest.approx(2 * 4 * 500 * THREADS)


def test_a_triangle_of_loops_is_half_a_square(saved_source):
    path = saved_source(f"""__global__ void triangle(double* x, int n) {{ {INDEX} double v = x[i];
        for (int a = 0; a < n; ++a) for (int b = 0; b < a; ++b) v = v * v + 1;
        x[i] = v; }}""")

    counts = count(path, arguments={"n": 2000}).columns

    assert counts["fp64_instructions"] == pytest.approx(THREADS * 2000 * 1999 / 2, rel=0.01)


@pytest.mark.parametrize(("stride", "sectors", "conflicts"), [(1, 4, 1), (2, 8, 2), (32, 32, 32)])
def test_strides_cost_sectors_and_bank_conflicts(saved_source, stride, sectors, conflicts):
    path = saved_source(f"""__global__ void strided(float* x) {{ {INDEX}
        __shared__ volatile float tile[4096];
        tile[threadIdx.x * {stride}] = x[i * {stride}]; }}""")

    counts = count(path).columns

    assert counts["l1_bytes"] == pytest.approx(THREADS / 32 * sectors * 32)
    assert counts["l1_lines"] == counts["l2_requests"] == pytest.approx(THREADS / 32 * stride)
    assert counts["shared_transactions"] == pytest.approx(THREADS / 32 * conflicts)


def test_a_loop_over_data_asks_for_its_trips(saved_source):
    result = overlace.kernel(saved_source(SPARSE), device="a100", grid=1000, block=128)

    assert result.kernels.select("predicted_ns", "blocks_per_sm").row(0) == (None, 16)
    assert "--trips 3=N" in result.notes[0]


@pytest.mark.parametrize("trips", [{3: 7}, {None: 1001}])
def test_given_trips_are_those_of_the_source_and_not_of_the_unrolled_loop(saved_source, trips):
    kernel = count(saved_source(SPARSE), trips=trips)

    assert kernel.columns["fp32_flops"] == pytest.approx(THREADS * max(trips.values()))
    assert any("depend on data" in note for note in kernel.notes)


def test_a_guard_on_an_argument_is_assumed_to_pass_until_the_argument_is_given(saved_source):
    path = saved_source(f"__global__ void k(float* x, int n) {{ {INDEX} if (i < n) x[i] *= 3; }}")

    guessed, settled = count(path), count(path, arguments={"n": THREADS - 100})

    assert guessed.columns["fp32_flops"] == pytest.approx(THREADS)
    assert any("--arg n=N" in note for note in guessed.notes)
    assert settled.columns["fp32_flops"] == pytest.approx(THREADS - 100)


def test_a_template_is_instantiated_by_name(saved_source):
    path = saved_source(f"template <class T> __global__ void k(T* x) {{ {INDEX} x[i] *= 3; }}")

    assert count(path, entry="k<double>").columns["fp64_flops"] == pytest.approx(THREADS)


TIES = {
    f"{INDEX} if (i < n) x[i] = 1;": None,
    f"{INDEX} for (; i < n; i += gridDim.x * blockDim.x) x[i] += 1;": None,
    f"{INDEX} x[(blockIdx.y * blockDim.y + threadIdx.y) * n + i] = 1;": None,
    "x[(size_t)blockIdx.x * blockDim.x + threadIdx.x] = 1;": None,
    f"{INDEX} atomicAdd(x, x[i]);": None,
    "x[blockIdx.x * 128 + threadIdx.x] = 1;": "an index",
    "x[blockIdx.x * blockDim.x * 2 + threadIdx.x] = 1;": "an index",
    "x[threadIdx.x] = 1;": "an index",
    f"{INDEX} if (threadIdx.x == 0) x[i] = 1;": "an index",
    f"{INDEX} x[i] = blockIdx.x;": "an index",
    f"{INDEX} for (; i < n; i += gridDim.x * 128) x[i] += 1;": "an index",
    "x[blockIdx.x] = 1;": "never reads threadIdx,",
    "x[blockIdx.y * blockDim.y + threadIdx.y] += 1;": "never reads threadIdx.x",
    f"{INDEX} x[i] = __shfl_down_sync(~0u, x[i], 1);": "warp",
    f"{INDEX} x[i] = 1; __syncthreads(); x[i] += x[i ^ 64];": "barrier",
    f"{INDEX} __shared__ volatile float s[128]; s[threadIdx.x] = x[i];": "fixed size",
    f"{INDEX} extern __shared__ float d[]; d[threadIdx.x] = x[i];": "dynamic",
    f"{INDEX} x[i] = lane();": "not inlined",
}


def test_only_a_kernel_that_cannot_tell_its_block_is_free_to_change_it(saved_source):
    path = saved_source(
        "__device__ __noinline__ int lane() { return threadIdx.x; }"
        + "".join(f"__global__ void k{at}(float* x, int n) {{ {c} }}" for at, c in enumerate(TIES))
    )

    for kernel, (code, reason) in zip(count_all(path, grid=None), TIES.items(), strict=True):
        assert reason in (kernel.block_tie or "") if reason else kernel.block_tie is None, code


@pytest.mark.parametrize(
    ("kind", "target", "operations", "sectors"),
    [("float", "x", 32, 1), ("int", "x", 1, 1), ("float", "x + i", 4, THREADS / 8)],
)
def test_atomics_on_one_address_take_turns(saved_source, kind, target, operations, sectors):
    path = saved_source(
        f"__global__ void k({kind}* x) {{ {INDEX} __syncthreads(); atomicAdd({target}, 1); }}"
    )

    counts = count(path).columns

    assert counts["atomic_requests"] == counts["barriers"] == pytest.approx(THREADS / 32)
    assert counts["atomic_sectors"] == pytest.approx(THREADS / 32 * operations)
    assert counts["atomic_addresses"] == pytest.approx(sectors)


def test_a_kernel_that_cannot_be_counted_does_not_lose_the_others(saved_source):
    path = saved_source(f"""{SPARSE}
        __global__ void __launch_bounds__(64) small(float* x) {{ x[threadIdx.x] = 1; }}
        __global__ void fill(float* x) {{ {INDEX} x[i] = 1; }}""")

    result = overlace.kernel(path, device="a100", grid=1000, block=128)

    assert result.kernels["predicted_ns"].is_not_null().to_list() == [False, False, True]
    assert "3 kernels: spmv, small, fill" in result.notes[0]


def test_a_column_is_not_taken_for_coalesced_when_the_width_is_missing(saved_source):
    path = saved_source(f"""__global__ void k(float* x, int width) {{ {INDEX}
        x[i * width + blockIdx.y * blockDim.y + threadIdx.y] = 1; }}""")

    kernel = count(path, grid=(32, 128, 1), block=(32, 8, 1))

    assert kernel.columns["l1_bytes"] == pytest.approx(1024 * 1024 * 32)
    assert "--arg width=N" in kernel.notes[0]


def test_without_a_host_library_the_kernels_still_compile(saved_source, monkeypatch):
    monkeypatch.setattr(nvcc, "find_nvcc", lambda: None)
    path = saved_source(f"""#include <torch/extension.h>
        template <int By> __global__ void scale(float* x) {{ {INDEX} x[i] *= By; }}
        void run(torch::Tensor x) {{ scale<3><<<1000, 128>>>(x.data_ptr<float>()); }}""")

    assert count(path).columns["fp32_flops"] == pytest.approx(THREADS)


def test_a_block_too_large_for_the_tile_is_named():
    assert "past the end" in count(MATMUL, grid=(32, 32, 1), block=(32, 32, 1)).notes[0]


def test_a_sine_takes_its_fast_path_through_a_pointer_with_a_typedef(saved_source):
    path = saved_source(f"""typedef float* Array;
        extern "C" __global__ void k(Array x) {{ {INDEX} x[i] = sinf(x[i]); }}""")

    counts = count(path).columns

    assert counts["warp_instructions"] / (THREADS / 32) < 50
    assert counts["dram_bytes"] == pytest.approx(2 * 4 * THREADS)


@pytest.mark.parametrize(
    ("code", "flags", "message"),
    [
        ("__global__ void k() {\n  oops = 1; }", {}, r'kernel.cu\(2\): error: identifier "oops"'),
        (SPARSE, {"defines": "A\nB"}, "does not suit -D"),
        (SPARSE, {"include_dirs": "nowhere"}, "-I nowhere is not a folder"),
        (SPARSE, {"entry": "smpv"}, 'Did you mean "spmv"'),
        (SPARSE, {"args": {"n": 3}}, 'a number called "n"'),
        (SPARSE, {"trips": "3=0"}, "--trips"),
        (SPARSE, {"block": 2048, "grid": 1}, '"spmv" needs 2,048 threads a block.* 1,024'),
        ("__global__ void __launch_bounds__(64) k() {}", {"block": 128}, "__launch_bounds__ is 64"),
        ("__device__ int one() { return 1; }", {}, "no __global__ function"),
    ],
)
def test_bad_source_or_flags_name_the_cause(saved_source, monkeypatch, code, flags, message):
    monkeypatch.setattr(nvcc, "find_nvcc", lambda: None)  # It is slow to say the same.

    with pytest.raises(OverlaceError, match=message):
        overlace.kernel(saved_source(code), device="a100", **flags)


def test_without_a_compiler_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.nvrtc", None)
    monkeypatch.setattr(nvcc, "find_nvcc", lambda: None)

    with pytest.raises(OverlaceError, match=r"pip install 'overlace\[cuda\]'"):
        overlace.kernel(MATMUL, device="a100")


@pytest.mark.parametrize(("block", "share"), [(128, 0.5), (1024, 0.3), (1024, 0.8)])
def test_blocks_beyond_the_data_move_nothing(saved_source, block, share):
    path = saved_source(f"__global__ void k(float* x, int n) {{ {INDEX} if (i < n) x[i] += 1; }}")
    n = int(share * 1000 * block)

    counts = count(path, block=(block, 1, 1), arguments={"n": n}).columns

    assert counts["dram_bytes"] == pytest.approx(8 * n, rel=0.01)
    assert counts["fp32_flops"] == pytest.approx(n, rel=0.01)


def test_dividing_by_the_warp_size_is_a_shift(saved_source):
    code = "__global__ void k(int* x) { x[threadIdx.x / warpSize] = threadIdx.x % warpSize; }"

    assert count(saved_source(code)).columns["special_instructions"] == 0


@pytest.mark.parametrize(
    ("host", "block"),
    [
        ("#define B 64\nk<<<(n + B - 1) / B, B>>>(x);", (64, 1, 1)),
        ("const int T = 8; dim3 g(n, n), b(4 * T, T); k<<<g, b, 0, s>>>(x);", (32, 8, 1)),
        ("k<float> <<< dim3(1, 2), dim3(4, 4, 2) >>> (x); // k<<<1, 1>>>(x);", (4, 4, 2)),
        ("#define SIZE 64\nk<<<1, SIZE>>>(x);", (96, 1, 1)),
        ("k<<<1, 64>>>(x); k<<<1, 128>>>(x);", None),
        ("int b = 64; if (argc > 1) b = atoi(argv[1]); k<<<1, b>>>(x);", None),
        ("for (int b = 32; b < 999; b *= 2) k<<<1, b>>>(x);", None),
        ("int b = 64 << 1; k<<<1, b>>>(x);", None),
        ("dim3 b(16); b.y = 4; k<<<1, b>>>(x);", None),
        ("void f(int b) { k<<<1, b>>>(x); } int main() { int b = 32; f(2 * b); }", None),
    ],
)
def test_a_launch_states_its_block_only_through_constants(host, block):
    kernel = parse_kernels(".entry k() { ret; }", ["k"], has_source=False)["k"]

    assert stated_block("k", kernel, host, ["SIZE=96"]) == (block and (block, "its launch"))


def test_a_square_tile_states_the_block():
    counts = count(MATMUL, grid=(32, 32, 1), block=None, defines=["TILE=32"]).columns

    assert (counts["block_x"], counts["block_y"]) == (32, 32)
    assert counts["fp32_flops"] == pytest.approx(2 * 1024**3)


def test_a_guessed_block_is_not_advised_to_a_tied_kernel(saved_source):
    path = saved_source("__global__ void k(int* x) { x[blockIdx.x * 16 + threadIdx.x] = 1; }")

    result = overlace.kernel(path, device="a100", grid=100)

    assert result.kernels.select("best_block", "predicted_ns").row(0) == (None, None)
    assert any("Give --block" in note for note in result.notes)


@pytest.mark.parametrize(("stride", "lines"), [(16, 8), (4096, 32)])
def test_a_tensor_tile_is_read_by_its_stride(saved_source, stride, lines):
    path = saved_source("""#include <mma.h>
        using namespace nvcuda::wmma;
        __global__ void k(const half* a, half* out, int stride) {
            fragment<matrix_a, 16, 16, 16, half, row_major> tile;
            load_matrix_sync(tile, a, stride);
            *out = tile.x[0];
        }""")

    counts = count(path, grid=(1, 1, 1), block=(32, 1, 1), arguments={"stride": stride}).columns

    assert counts["l1_lines"] == lines + 1


@pytest.mark.parametrize(("words", "passes"), [(2**12, 1), (2**26, 40)])
def test_data_that_overflows_the_caches_is_fetched_on_every_pass(saved_source, words, passes):
    path = saved_source("""__global__ void k(const float* x, float* y, int n, int rounds) {
        for (int round = 0; round < rounds; round++)
            for (int i = threadIdx.x; i < n; i += 128) y[threadIdx.x] += x[i];
        }""")

    counts = count(path, grid=(2, 1, 1), arguments={"n": words, "rounds": 40}).columns

    assert passes * 0.3 < counts["dram_bytes"] / (4 * words) < passes * 1.1


def test_what_the_walk_assumes_widens_the_interval(saved_source):
    path = saved_source("""
        __global__ void plain(int* at, float* x) { x[threadIdx.x] = x[threadIdx.x] + 1; }
        __global__ void gather(int* at, float* x) { x[threadIdx.x] = x[at[threadIdx.x]] + 1; }
        __global__ void local(int* at, float* x) {
            float bins[64] = {};
            bins[at[0]] = 1;
            x[threadIdx.x] = bins[threadIdx.x % 64];
        }""")

    rows = overlace.kernel(path, device="a100", grid=1000, block=128).kernels.rows(named=True)

    down, up = (
        {row["name"].partition("(")[0]: row[end] / row["predicted_ns"] for row in rows}
        for end in ("low_ns", "high_ns")
    )
    assert down["gather"] < down["plain"] / 2
    assert up["local"] > up["plain"] * 1.5
