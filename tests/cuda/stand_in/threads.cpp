// Runs a grid, one block at a time, with a fibre for each thread that is waiting at a barrier or a shuffle.
//
// Kernels are compiled with -fsanitize=thread only to have each load and store call `check` below. Time is counted in
// epochs, of which each block and each barrier starts one. Two threads race if they touch the same four bytes, one of
// them writing, with no barrier of theirs between.
#undef _FORTIFY_SOURCE  // which forbids jumping between stacks

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>

#include "machine.h"

constexpr size_t STACK_BYTES = (64 << 10) + 320;
constexpr unsigned THREAD_BITS = 11, SEVERAL = 1024;

struct Fibre {
    jmp_buf place;
    bool started;
    alignas(64) char stack[STACK_BYTES];
};

struct Warp {
    unsigned alive, waiting, masks[32];
    uint64_t given[32], taken[32], epoch;
};

struct Place {
    Size thread, block, block_size, grid_size;
    char* shared;
} stand_in_place;

static Fibre fibres[1024], *fibre;
static std::vector<Fibre*> idle;
static Fibre* fibre_of[1024];
static Warp warps[32];
static jmp_buf scheduler;
static std::deque<unsigned> runnable;
static std::vector<unsigned> at_barrier;
static unsigned thread, alive, barrier_line, votes, counted_votes;
static uint64_t epoch, launch_epoch, block_epoch, barrier_epoch;
static bool fenced, backwards;
static CUfunction function;
static void** arguments;
alignas(16) static char dynamic_memory[SHARED_BYTES];
static Trace dynamic_traces[SHARED_BYTES / 4], static_traces[SHARED_BYTES / 4 + 8];
static Allocation dynamic_shared{dynamic_memory, 0, -1, dynamic_traces}, static_shared{nullptr, 0, -1, static_traces};

[[noreturn]] static void fault(CUresult code, const char* what, const void* address) {
    Size block = stand_in_place.block;
    function->module->context->fault = complain(
        code, "%s, thread %u of block (%u, %u, %u): %s (%p)", function->name.c_str(), thread, block.x, block.y, block.z,
        what, address
    );
    _longjmp(scheduler, 1);
}

static void pause_thread() {
    if (!_setjmp(fibre->place)) _longjmp(scheduler, 1);
}

static void release_barrier() {
    if (at_barrier.empty() || at_barrier.size() < alive) return;
    runnable.insert(runnable.end(), at_barrier.rbegin(), at_barrier.rend());
    at_barrier.clear();
    counted_votes = std::exchange(votes, 0);
    barrier_epoch = ++epoch;
}

static void release_lanes(Warp& warp, unsigned mask) {
    unsigned lanes = mask & warp.alive;
    if ((warp.waiting & lanes) != lanes) return;
    for (unsigned lane = 0; lane < 32; lane++) {
        if (!(mask >> lane & 1)) continue;
        warp.taken[lane] = lanes >> lane & 1 ? warp.given[lane] : ~uint64_t(0);
        if (!(lanes >> lane & 1)) continue;
        if (warp.masks[lane] != mask) fault(CUDA_ERROR_LAUNCH_FAILED, "lanes meet with different masks", nullptr);
        runnable.push_front(thread / 32 * 32 + lane);
    }
    warp.waiting &= ~lanes;
}

static void run_threads() {
    for (;;) {
        function->signature.call(arguments);
        Warp& warp = warps[thread / 32];
        alive--, warp.alive &= ~(1u << thread % 32);
        for (unsigned lane = 0; lane < 32 && warp.waiting; lane++)
            if (warp.waiting >> lane & 1) release_lanes(warp, warp.masks[lane]);
        release_barrier();
        idle.push_back(std::exchange(fibre_of[thread], nullptr));
        pause_thread();
    }
}

__attribute__((noinline)) static void resume_thread() {
    if (_setjmp(scheduler)) return;
    if (std::exchange(fibre->started, true)) _longjmp(fibre->place, 1);
    ucontext_t start;
    getcontext(&start);
    start.uc_stack = {fibre->stack, 0, STACK_BYTES};
    makecontext(&start, run_threads, 0);
    setcontext(&start);
}

static Size position(uint64_t index, Size size) {
    return {unsigned(index % size.x), unsigned(index / size.x % size.y), unsigned(index / size.x / size.y)};
}

static void run_block(CUcontext context) {
    unsigned count = alive = stand_in_place.block_size.count();
    block_epoch = barrier_epoch = ++epoch;
    for (Allocation* shared : {&static_shared, &dynamic_shared}) memset(shared->start, 0xFF, shared->size);
    for (unsigned i = 0; i < count; i += 32)
        warps[i / 32].waiting = 0, warps[i / 32].alive = count - i < 32 ? (1u << (count - i)) - 1 : ~0u;
    for (unsigned i = 0; i < count; i++) runnable.push_back(backwards ? count - 1 - i : i);
    while (!runnable.empty() && !context->fault) {
        thread = runnable.front();
        runnable.pop_front();
        if (!fibre_of[thread]) fibre_of[thread] = idle.back(), idle.pop_back();
        fibre = fibre_of[thread];
        stand_in_place.thread = position(thread, stand_in_place.block_size);
        resume_thread();
    }
    if (alive && !context->fault)
        context->fault = complain(CUDA_ERROR_LAUNCH_FAILED, "%s: threads wait for ever", function->name.c_str());
}

void run_grid(CUfunction launched, Size grid, Size block, size_t shared_bytes, void** given) {
    CUmodule module = launched->module;
    if (idle.size() < 1024) {  // at first, and after a fault
        idle.clear(), runnable.clear(), at_barrier.clear(), votes = 0;
        for (unsigned i = 0; i < 1024; i++)
            fibres[i].started = false, fibre_of[i] = nullptr, idle.push_back(fibres + i);
    }
    function = launched, arguments = given, fenced = false, launch_epoch = ++epoch;
    backwards = !backwards;  // results must not depend on the order of threads or blocks
    static_shared.start = module->shared, static_shared.size = module->shared_end - module->shared;
    dynamic_shared.size = shared_bytes;
    stand_in_place = {{}, {}, block, grid, dynamic_memory};
    for (uint64_t i = 0; i < grid.count() && !module->context->fault; i++) {
        stand_in_place.block = position(backwards ? grid.count() - 1 - i : i, grid);
        run_block(module->context);
    }
}

extern "C" int stand_in_barrier(unsigned line, int vote) {
    if (!at_barrier.empty() && line != barrier_line)
        fault(CUDA_ERROR_LAUNCH_FAILED, "threads wait at different barriers", nullptr);
    barrier_line = line, votes += vote != 0;
    at_barrier.push_back(thread);
    release_barrier();
    pause_thread();
    return counted_votes;
}

// Returns the value that the lane gave, or poison if it took no part. Lane 32 stands for a ballot.
extern "C" uint64_t stand_in_exchange(unsigned mask, uint64_t value, unsigned source) {
    Warp& warp = warps[thread / 32];
    unsigned lane = thread % 32, ballot = 0;
    if (!(mask >> lane & 1)) fault(CUDA_ERROR_LAUNCH_FAILED, "the lane is not in its own mask", nullptr);
    warp.given[lane] = value, warp.masks[lane] = mask, warp.waiting |= 1u << lane;
    release_lanes(warp, mask);
    pause_thread();
    if (source < 32) return mask >> source & 1 ? warp.taken[source] : ~uint64_t(0);
    for (lane = 0; lane < 32; lane++) ballot |= unsigned(warp.taken[lane] == 1) << lane;
    return ballot & mask;
}

extern "C" void stand_in_warp_barrier(unsigned mask) {
    Warp& warp = warps[thread / 32];
    uint64_t arrival = epoch;
    stand_in_exchange(mask, 0, 0);
    if (warp.epoch <= arrival) warp.epoch = ++epoch;
}

// After a fence, blocks may be passing results to each other on purpose.
extern "C" void stand_in_fence() { fenced = true; }

static bool races(uint64_t stamp, bool is_shared) {
    uint64_t when = stamp >> THREAD_BITS;
    unsigned other = stamp % (1 << THREAD_BITS);
    if (when < block_epoch) return when >= launch_epoch && !is_shared && !fenced;
    if (when < barrier_epoch || other == thread) return false;
    return other % SEVERAL / 32 != thread / 32 || when >= warps[thread / 32].epoch;
}

static void check(const char* address, size_t size, size_t alignment, bool write, bool atomic = false) {
    if (size_t(address - fibre->stack) < STACK_BYTES) return;
    if (size_t(address - (char*)&stand_in_place) < sizeof stand_in_place) return;
    if (size_t(address) % alignment) fault(CUDA_ERROR_MISALIGNED_ADDRESS, "a misaligned access", address);
    Allocation* found = nullptr;
    for (Allocation* shared : {&static_shared, &dynamic_shared})
        if (address >= shared->start && address + size <= shared->start + shared->size) found = shared;
    bool is_shared = found;
    if (!found) found = allocation_at(address, size);
    if (!found && !write && address >= function->module->start && address < function->module->end) return;
    if (!found) fault(CUDA_ERROR_ILLEGAL_ADDRESS, write ? "a store out of bounds" : "a load out of bounds", address);
    if (found->device >= 0 && found->device != function->module->context->device)
        fault(CUDA_ERROR_ILLEGAL_ADDRESS, "an access to another device's memory", address);
    uint64_t stamp = epoch << THREAD_BITS | thread;
    for (Trace *trace = found->traces + (address - found->start) / 4, *end = trace + size / 4; trace < end; trace++) {
        if (races(trace->writer, is_shared) || (write && !atomic && races(trace->reader, is_shared)))
            fault(CUDA_ERROR_LAUNCH_FAILED, is_shared ? "a race in shared memory" : "a race in global memory", address);
        if (atomic) continue;
        if (write)
            trace->writer = stamp;
        else if (races(trace->reader, is_shared))
            trace->reader |= SEVERAL;
        else
            trace->reader = stamp;
    }
}

#define ACCESSES(size)                                                                                  \
    void __tsan_read##size(char* address) { check(address, size, size, false); }                        \
    void __tsan_write##size(char* address) { check(address, size, size, true); }                        \
    void __tsan_unaligned_read##size(char* address) { check(address, size, std::min(size, 4), false); } \
    void __tsan_unaligned_write##size(char* address) { check(address, size, std::min(size, 4), true); }

extern "C" {
ACCESSES(1) ACCESSES(2) ACCESSES(4) ACCESSES(8) ACCESSES(16)
void __tsan_read_range(char* address, size_t size) { check(address, size, 1, false); }
void __tsan_write_range(char* address, size_t size) { check(address, size, 1, true); }
void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}
void stand_in_atomic(char* address, size_t size) { check(address, size, size, true, true); }
}
