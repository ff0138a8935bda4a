// What the parts of the stand-in share. One lock covers all of it.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

using Work = std::function<void()>;

constexpr int MOST_DEVICES = 8;
constexpr size_t SHARED_BYTES = 48 << 10;

struct Trace {  // who last touched four bytes: see threads.cpp
    uint64_t writer, reader;
};

struct Allocation {
    char* start;
    size_t size;
    int device;  // -1 for pinned host memory
    Trace* traces;
};

struct CUctx_st {
    int device, retained;
    size_t used;
    CUresult fault;  // once a kernel has faulted, every call fails
};

struct CUgraph_st {
    std::vector<Work> nodes;
    CUstreamCaptureMode mode;
    const void* thread;
    bool spoilt;
};

struct CUstream_st {
    CUcontext context;
    bool blocking;
    std::deque<Work> queue;
    uint64_t queued = 0, done = 0;
    CUgraph capture = nullptr;
};

struct Signature {  // the shim writes one for each kernel
    void (*call)(void** arguments);
    int count, most_threads;
    unsigned sizes[128], alignments[128];
};

struct CUmod_st {
    CUcontext context;
    void* library;
    char *shared, *shared_end, *start, *end;
    std::map<std::string, CUfunction> functions;
};

struct CUfunc_st {
    std::string name;
    CUmodule module;
    Signature signature;
};

struct Size {
    unsigned x, y, z;
    uint64_t count() const { return uint64_t(x) * y * z; }
};

extern std::recursive_mutex lock;
extern size_t memory_limit;

// Keeps the reason for the test to show, and returns the code.
CUresult complain(CUresult code, const char* format, ...) __attribute__((format(printf, 2, 3)));
void tally(const char* what);
CUresult called(const char* name);
CUcontext current_context();
CUresult ready();

#define CHECK(call) \
    if (CUresult failure = (call)) return failure
#define REQUIRE(condition) \
    if (!(condition)) return complain(CUDA_ERROR_INVALID_VALUE, "%s needs %s", __func__, #condition)
#define LOCK std::lock_guard<std::recursive_mutex> guard(lock)
#define ENTER_AS(name)   \
    LOCK;                \
    CHECK(called(name)); \
    CHECK(ready())
#define ENTER ENTER_AS(__func__)

Allocation* allocation_at(const void* address, size_t size);
void expose_memory(bool exposed);

CUresult find_stream(CUstream* stream);
CUresult enqueue(CUstream stream, const char* kind, Work work);
CUresult wait_for(CUstream stream);
CUresult wait_for_device();
CUresult refuse_during_capture(const char* call);

inline float shortened(float x) {  // to TF32's ten bits
    uint32_t bits;
    memcpy(&bits, &x, 4);
    bits = x == x ? (bits + 0x1000) & ~0x1FFFu : bits;
    memcpy(&x, &bits, 4);
    return x;
}

void run_grid(CUfunction function, Size grid, Size block, size_t shared_bytes, void** arguments);
