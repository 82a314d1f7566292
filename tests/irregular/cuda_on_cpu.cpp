// Runs CUDA's threads as fibers, in orders that CUDA allows and careless code does not expect:
// blocks are shuffled, a warp runs as far ahead as it can, and children start as late as they may.
#include "cuda_on_cpu.h"

#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <map>
#include <vector>

Index threadIdx, blockIdx, blockDim;
on_cpu::Counts on_cpu::counts;

namespace {

const int MOST_THREADS = 1024, WARP = 32, MOST_PENDING = 2048, RUBBISH = 0x5b, MARGIN_BYTES = 64;
const size_t STACK_BYTES = 64 * 1024 + 320; // Uneven, so that stacks spread over the cache's sets.

struct Grid {
    on_cpu::Launch launch;
    void *closure;
    std::vector<Grid *> forgotten, tails;
};

// It runs one thread after another, and is only left when a thread must wait.
struct Fiber {
    void *place[5];
    Fiber *next;
};

struct Meeting {
    int alive, arrived;
    Fiber *waiting;
};

struct Warp : Meeting {
    unsigned round, present[2]; // Two, as a lane may post again before the last has read.
    unsigned long long bits[2][WARP];
};

Fiber host, *current, *idle, *ready;
Grid *grid;
Meeting block;
Warp warps[MOST_THREADS / WARP];
int started, first_thread, backwards, pending;
cudaError_t host_error, thread_errors[MOST_THREADS];
const char *first_fault;
std::map<void *, size_t> allocated_bytes;
unsigned long long random_state = 1;

unsigned random_below(unsigned end) {
    random_state = random_state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (random_state >> 33) % end;
}

template <class T> void shuffle(std::vector<T> &items) {
    for (size_t count = items.size(); count > 1; count--) std::swap(items[count - 1], items[random_below(count)]);
}

void push(Fiber *&list, Fiber *fiber) { fiber->next = std::exchange(list, fiber); }
Fiber *pop(Fiber *&list) { return std::exchange(list, list->next); }

void serve();

// The builtin may not stand in the function that holds its setjmp.
[[gnu::noinline]] void resume(Fiber *fiber) { __builtin_longjmp((current = fiber)->place, 1); }

// Unlike swapcontext, these jumps leave the signal mask alone, and so make no system call.
void switch_away() {
    Fiber *own = current;
    bool starts_thread = !ready && started < grid->launch.threads;
    if (__builtin_setjmp(own->place)) return;
    if (starts_thread && !idle) {
        static ucontext_t context;
        getcontext(&context);
        context.uc_stack = {};
        context.uc_stack.ss_sp = malloc(STACK_BYTES), context.uc_stack.ss_size = STACK_BYTES;
        makecontext(&context, serve, 0);
        current = new Fiber;
        setcontext(&context);
    }
    resume(ready ? pop(ready) : starts_thread ? pop(idle) : &host);
}

bool opens(Meeting &meeting) {
    if (meeting.arrived < meeting.alive) return false;
    while (meeting.waiting) push(ready, pop(meeting.waiting));
    meeting.arrived = 0;
    return true;
}

void meet(Meeting &meeting) {
    meeting.arrived++;
    if (opens(meeting)) return;
    Index own = threadIdx;
    push(meeting.waiting, current);
    switch_away();
    threadIdx = own;
}

void serve() {
    for (;;) {
        for (int threads = grid->launch.threads; started < threads && !ready;) {
            int thread = first_thread + started++;
            if (thread >= threads) thread -= threads;
            threadIdx.x = thread = backwards ? threads - 1 - thread : thread;
            thread_errors[thread] = cudaSuccess;
            grid->launch.run_thread(grid->closure);
            Warp &warp = warps[thread / WARP];
            warp.alive--, block.alive--;
            if (warp.arrived) on_cpu::fault("a lane left while its warp waited in a shuffle"), opens(warp);
            if (block.arrived) on_cpu::fault("a thread left while its block waited at a barrier"), opens(block);
        }
        push(idle, current);
        switch_away();
    }
}

void run_block(unsigned index) {
    const on_cpu::Launch &launch = grid->launch;
    int warp_count = (launch.threads + WARP - 1) / WARP;
    blockIdx.x = index, blockDim.x = launch.threads;
    if (launch.shared_begin) memset(launch.shared_begin, RUBBISH, launch.shared_end - launch.shared_begin);
    block = {launch.threads, 0, nullptr};
    for (int warp = 0; warp < warp_count; warp++) {
        int left = launch.threads - warp * WARP;
        (Meeting &)warps[warp] = {left < WARP ? left : WARP, 0, nullptr};
        warps[warp].present[0] = warps[warp].present[1] = 0;
    }
    started = 0, first_thread = random_below(warp_count) * WARP, backwards = random_below(2);
    current = &host;
    switch_away();
    current = nullptr;
    if (block.alive) on_cpu::fault("threads wait for each other for ever");
}

void run(Grid *own) {
    std::vector<unsigned> order(own->launch.blocks);
    for (size_t index = 0; index < order.size(); index++) order[index] = index;
    shuffle(order);
    grid = own;
    for (unsigned index : order) run_block(index);
    shuffle(own->forgotten);
    for (Grid *child : own->forgotten) run(child), pending--;
    for (Grid *child : own->tails) run(child), pending--;
    free(own->closure);
    delete own;
}

cudaError_t &last_error() { return current ? thread_errors[threadIdx.x] : host_error; }

} // namespace

void on_cpu::fault(const char *what) {
    if (!first_fault) first_fault = what;
    host_error = cudaErrorLaunchFailure;
}

void on_cpu::submit(const Launch &launch, const void *closure, size_t bytes) {
    if (launch.blocks < 1 || launch.threads < 1 || launch.threads > MOST_THREADS) {
        last_error() = cudaErrorInvalidConfiguration;
    } else if (pending == MOST_PENDING) {
        last_error() = cudaErrorLaunchPendingCountExceeded;
    } else {
        Grid *child = new Grid{launch, memcpy(malloc(bytes), closure, bytes), {}, {}};
        if (!current) return run(child);
        if (!launch.stream) fault("a child's stream is neither fire-and-forget nor tail");
        (launch.stream == cudaStreamTailLaunch ? grid->tails : grid->forgotten).push_back(child);
        pending++;
    }
}

unsigned long long on_cpu::shuffle_down(unsigned mask, unsigned long long bits, int apart) {
    Warp &warp = warps[threadIdx.x / WARP];
    if (!warp.arrived) warp.present[++warp.round % 2] = 0;
    int lane = threadIdx.x % WARP, side = warp.round % 2;
    warp.bits[side][lane] = bits, warp.present[side] |= 1u << lane;
    meet(warp);
    if (warp.present[side] != mask) fault("a shuffle's mask is not the lanes that take part");
    return lane + apart < WARP ? warp.bits[side][lane + apart] : bits;
}

extern "C" {

void __syncthreads() {
    if (block.alive != grid->launch.threads) on_cpu::fault("a thread left before its block's barrier");
    meet(block);
}

cudaError_t cudaGetLastError() {
    cudaError_t &error = last_error();
    return std::exchange(error, cudaSuccess);
}

const char *cudaGetErrorString(cudaError_t) {
    return first_fault ? std::exchange(first_fault, nullptr) : "a launch was refused";
}

cudaError_t cudaMalloc(void **array, size_t bytes) {
    *array = memset(malloc(bytes + MARGIN_BYTES), RUBBISH, bytes + MARGIN_BYTES);
    allocated_bytes[*array] = bytes, on_cpu::counts.allocations++;
    return cudaSuccess;
}

cudaError_t cudaFree(void *array) {
    if (!array) return cudaSuccess;
    const char *margin = (char *)array + allocated_bytes.at(array);
    for (int place = 0; place < MARGIN_BYTES; place++)
        if (margin[place] != RUBBISH) on_cpu::fault("a kernel wrote beyond an array");
    allocated_bytes.erase(array), free(array), on_cpu::counts.frees++;
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *array, int byte, size_t bytes, cudaStream_t stream) {
    on_cpu::counts.default_stream_uses += !stream;
    memset(array, byte, bytes);
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    on_cpu::counts.default_stream_uses += !stream;
    on_cpu::counts.waits++;
    return cudaSuccess;
}

cudaError_t cudaMemcpy(void *into, const void *from, size_t bytes, cudaMemcpyKind kind) {
    cudaMemcpyAsync(into, from, bytes, kind, nullptr);
    return cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemcpyAsync(void *into, const void *from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
    on_cpu::counts.default_stream_uses += !stream;
    memcpy(into, from, bytes);
    return cudaSuccess;
}
}
