// Enough of CUDA to compile the generated code as C++. cuda_on_cpu.cpp runs its threads.
#pragma once
#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
// In one section, which is filled with rubbish before each block.
#define __shared__ static __attribute__((section("block_memory")))

enum cudaError_t {
    cudaSuccess,
    cudaErrorInvalidValue,
    cudaErrorMemoryAllocation,
    cudaErrorInvalidConfiguration = 9,
    cudaErrorLaunchPendingCountExceeded = 69,
    cudaErrorLaunchFailure = 719,
};
typedef struct CUstream_st *cudaStream_t;
#define cudaStreamFireAndForget ((cudaStream_t)4)
#define cudaStreamTailLaunch ((cudaStream_t)3)
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
struct float2 { float x, y; };
struct double2 { double x, y; };
struct Index { unsigned x; };
extern Index threadIdx, blockIdx, blockDim;

extern "C" {
void __syncthreads();
cudaError_t cudaGetLastError();
const char *cudaGetErrorString(cudaError_t);
cudaError_t cudaMalloc(void **array, std::size_t bytes);
cudaError_t cudaMemcpy(void *into, const void *from, std::size_t bytes, cudaMemcpyKind);
cudaError_t cudaMemcpyAsync(void *into, const void *from, std::size_t bytes, cudaMemcpyKind, cudaStream_t);
cudaError_t cudaMemsetAsync(void *array, int byte, std::size_t bytes, cudaStream_t);
cudaError_t cudaStreamSynchronize(cudaStream_t);
cudaError_t cudaFree(void *array);
extern char __start_block_memory[] __attribute__((weak, visibility("hidden")));
extern char __stop_block_memory[] __attribute__((weak, visibility("hidden")));
}

namespace on_cpu {

struct Launch {
    int blocks, threads;
    cudaStream_t stream;
    char *shared_begin, *shared_end;
    void (*run_thread)(const void *closure);
};

// What the host has done, for tests to read.
struct Counts { int allocations, frees, waits, default_stream_uses; };
extern "C" Counts counts;

void submit(const Launch &launch, const void *closure, std::size_t bytes);
unsigned long long shuffle_down(unsigned mask, unsigned long long bits, int apart);
void fault(const char *what);

template <class To, class From> To same_bits(From from) {
    To to{};
    __builtin_memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

// kernel<<<a, b>>>(c) is rewritten as launcher(kernel, a, b)(c).
template <class... P>
auto launcher(void (*kernel)(P...), int blocks, int threads, int = 0, cudaStream_t stream = nullptr) {
    return [=](P... args) {
        auto call = [=] { kernel(args...); };
        auto run_thread = [](const void *closure) { (*(const decltype(call) *)closure)(); };
        submit({blocks, threads, stream, __start_block_memory, __stop_block_memory, run_thread}, &call, sizeof call);
    };
}

template <class... P, std::size_t... I>
void unpack(void (*kernel)(P...), int blocks, int threads, void **args, const int *sizes, std::index_sequence<I...>) {
    if (sizes && (((sizes[I] != sizeof(P)) || ...) || sizes[sizeof...(P)])) fault("the arguments do not fit the kernel");
    else launcher(kernel, blocks, threads)(*(P *)args[I]...);
}

// As the driver launches. `sizes` ends in a zero.
template <class... P> void launch_packed(void (*kernel)(P...), int blocks, int threads, void **args, const int *sizes) {
    unpack(kernel, blocks, threads, args, sizes, std::index_sequence_for<P...>{});
}

} // namespace on_cpu

template <class... P>
cudaError_t cudaLaunchKernel(void (*kernel)(P...), int blocks, int threads, void **args, int, cudaStream_t stream) {
    on_cpu::counts.default_stream_uses += !stream;
    on_cpu::launch_packed(kernel, blocks, threads, args, nullptr);
    return cudaGetLastError();
}

template <class T> T __shfl_down_sync(unsigned mask, T value, int apart) {
    return on_cpu::same_bits<T>(on_cpu::shuffle_down(mask, on_cpu::same_bits<unsigned long long>(value), apart));
}

// Threads take turns only at barriers and shuffles, so these are atomic as they stand.
template <class T> T atomicAdd(T *place, std::common_type_t<T> value) { return std::exchange(*place, *place + value); }
template <class T> T atomicMin(T *place, std::common_type_t<T> value) {
    return std::exchange(*place, value < *place ? value : *place);
}
template <class T> T atomicMax(T *place, std::common_type_t<T> value) {
    return std::exchange(*place, value > *place ? value : *place);
}
template <class T> T atomicOr(T *place, std::common_type_t<T> value) { return std::exchange(*place, *place | value); }
template <class T> T atomicAnd(T *place, std::common_type_t<T> value) { return std::exchange(*place, *place & value); }
template <class T> T atomicXor(T *place, std::common_type_t<T> value) { return std::exchange(*place, *place ^ value); }
template <class T> T atomicExch(T *place, std::common_type_t<T> value) { return std::exchange(*place, value); }
template <class T> T atomicCAS(T *place, std::common_type_t<T> expected, std::common_type_t<T> value) {
    return std::exchange(*place, *place == expected ? value : *place);
}

inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline float __int_as_float(int bits) { return on_cpu::same_bits<float>(bits); }
inline int __float_as_int(float value) { return on_cpu::same_bits<int>(value); }
inline long long __double_as_longlong(double value) { return on_cpu::same_bits<long long>(value); }
