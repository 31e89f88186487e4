// Runs a grid on one host thread. Each CUDA thread is a fiber, which yields at barriers and shuffles.
//
// A warp runs as far as it can before the next one starts, and every other block takes its warps and lanes
// in reverse. So a kernel that lacks a barrier reads what has not been written yet.

#include <setjmp.h>
#include <ucontext.h>

#include <vector>

struct Coordinates { unsigned x; };
extern "C" { Coordinates threadIdx, blockIdx, blockDim, gridDim; }

namespace {
enum State { UNSTARTED, READY, AT_SHUFFLE, AT_BARRIER, DONE };
struct Fiber {
    std::vector<char> stack = std::vector<char>(1 << 16);
    jmp_buf context;
    State state;
    unsigned long long offered, received;
    int lane_mask;
};
std::vector<Fiber> fibers;
jmp_buf scheduler;
void (*kernel)(const void*);
const void* arguments;

void yield(State state) {
    fibers[threadIdx.x].state = state;
    if (!_setjmp(fibers[threadIdx.x].context)) _longjmp(scheduler, 1);
}

void start() {
    kernel(arguments);
    yield(DONE);
}

void resume(unsigned thread) {
    threadIdx.x = thread;
    if (_setjmp(scheduler)) return;
    Fiber& fiber = fibers[threadIdx.x];
    if (fiber.state != UNSTARTED) _longjmp(fiber.context, 1);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = fiber.stack.data(), context.uc_stack.ss_size = fiber.stack.size();
    makecontext(&context, start, 0);
    setcontext(&context);
}

unsigned in_turn(unsigned index, unsigned count) { return blockIdx.x % 2 ? count - 1 - index : index; }

// Where the warp stopped, or READY if its threads stopped in different ways.
State run_warp(unsigned first) {
    while (true) {
        for (unsigned lane = 0; lane < 32; lane++) resume(first + in_turn(lane, 32));
        for (unsigned lane = 0; lane < 32; lane++)
            if (fibers[first + lane].state != fibers[first].state) return READY;
        if (fibers[first].state != AT_SHUFFLE) return fibers[first].state;
        for (unsigned t = first; t < first + 32; t++) fibers[t].received = fibers[t ^ fibers[t].lane_mask].offered;
    }
}

bool run_block() {
    for (unsigned thread = 0; thread < blockDim.x; thread++) fibers[thread].state = UNSTARTED;
    for (unsigned warps = blockDim.x / 32;;) {
        const State state = run_warp(32 * in_turn(0, warps));
        for (unsigned warp = 1; warp < warps; warp++)
            if (run_warp(32 * in_turn(warp, warps)) != state) return false;
        if (state != AT_BARRIER) return state == DONE;
    }
}
}  // namespace

extern "C" {
void __syncthreads() { yield(AT_BARRIER); }

unsigned long long exchange_in_warp(unsigned long long bits, int lane_mask) {
    fibers[threadIdx.x].offered = bits, fibers[threadIdx.x].lane_mask = lane_mask;
    yield(AT_SHUFFLE);
    return fibers[threadIdx.x].received;
}

// False if threads diverged at a barrier or shuffle. A kernel that has neither needs no fibers.
bool launch(void (*function)(const void*), const void* slots, unsigned blocks, unsigned threads, bool cooperates) {
    kernel = function, arguments = slots, gridDim.x = blocks, blockDim.x = threads;
    if (cooperates && fibers.size() < threads) fibers.resize(threads);
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        if (cooperates && !run_block()) return false;
        for (threadIdx.x = 0; !cooperates && threadIdx.x < threads; threadIdx.x++) kernel(arguments);
    }
    return true;
}
}
