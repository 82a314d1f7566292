// An ordinary CUDA program for `overlace record`: two timed loops of kernels, and a step with every
// kind of operation. Built with -shared, it runs under PyTorch's profiler too.
#include <cuda_runtime.h>

#include <chrono>
#include <cstdio>
#include <vector>

#define CHECK(call) \
  if (int status = static_cast<int>(call)) return status

constexpr int kRepeats = 7;
constexpr int kSteps = 20;
constexpr size_t kBytes = 4 << 20;

// Counts the SM's cycles, as the global timer may tick only once a microsecond.
__device__ void spin(long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;) continue;
}
__global__ void tiny() {}
__global__ void long_kernel(long long cycles) { spin(cycles); }
__global__ void produce(long long cycles) { spin(cycles); }
__global__ void consume(long long cycles) { spin(cycles); }
__global__ void graph_node(long long cycles) { spin(cycles); }

template <typename Launch>
int print_loop(const char* name, int count, Launch launch) {
  printf("\"%s\":[", name);
  for (int repeat = -1; repeat < kRepeats; ++repeat) {  // The first only warms up.
    auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < count; ++i) launch();
    CHECK(cudaDeviceSynchronize());
    std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    if (repeat >= 0) printf("%s%.1f", repeat ? "," : "", time.count() / count);
  }
  printf("]");
  return cudaGetLastError();
}

static int cycles_in_100_us(long long* cycles) {
  int clock_khz = 0;
  CHECK(cudaDeviceGetAttribute(&clock_khz, cudaDevAttrClockRate, 0));
  *cycles = clock_khz / 10;
  return 0;
}

extern "C" int run_steps() {
  long long cycles;
  void *device, *pinned;
  std::vector<char> pageable(kBytes);
  cudaStream_t first, second;
  cudaEvent_t produced;
  cudaGraph_t graph;
  cudaGraphExec_t runnable;
  CHECK(cycles_in_100_us(&cycles));
  CHECK(cudaMalloc(&device, kBytes));
  CHECK(cudaMallocHost(&pinned, kBytes));
  CHECK(cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking));
  CHECK(cudaStreamCreate(&second));
  CHECK(cudaEventCreateWithFlags(&produced, cudaEventDisableTiming));
  CHECK(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
  for (int node = 0; node < 3; ++node) graph_node<<<1, 32, 0, first>>>(cycles);
  CHECK(cudaStreamEndCapture(first, &graph));
  CHECK(cudaGraphInstantiateWithFlags(&runnable, graph, 0));
  for (int step = 0; step < kSteps; ++step) {
    CHECK(cudaMemsetAsync(device, 0, kBytes, first));
    CHECK(cudaMemcpyAsync(device, pinned, kBytes, cudaMemcpyHostToDevice, first));
    produce<<<1, 32, 0, first>>>(cycles);
    CHECK(cudaEventRecord(produced, first));
    CHECK(cudaStreamWaitEvent(second, produced));
    consume<<<1, 32, 0, second>>>(cycles);
    CHECK(cudaGraphLaunch(runnable, first));
    CHECK(cudaMemcpy(pageable.data(), device, kBytes, cudaMemcpyDeviceToHost));
    CHECK(cudaStreamSynchronize(first));
  }
  return cudaDeviceSynchronize();
}

static int run_loops() {
  long long cycles;
  CHECK(cycles_in_100_us(&cycles));
  printf("{");
  CHECK(print_loop("tiny", 10000, [] { tiny<<<1, 32>>>(); }));
  printf(",");
  CHECK(print_loop("100us", 400, [=] { long_kernel<<<1, 32>>>(cycles); }));
  printf("}\n");
  return 0;
}

// With an argument it runs the loops, and prints each repeat's nanoseconds per kernel.
int main(int count, char**) {
  int status = count > 1 ? run_loops() : run_steps();
  if (status) fprintf(stderr, "%s\n", cudaGetErrorName(static_cast<cudaError_t>(status)));
  return status != 0;
}
