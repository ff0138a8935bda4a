// Devices, contexts, errors, and the controls that tests have.
#include <cstdarg>
#include <cstdio>

#include "machine.h"

std::recursive_mutex lock;
size_t memory_limit = size_t(4) << 30;

static int device_count = 2;
static bool initialised;
static CUctx_st contexts[MOST_DEVICES];
static thread_local std::vector<CUcontext> stack;
static std::string complaints;
static std::map<std::string, long> tallies, failing;

CUresult complain(CUresult code, const char* format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    complaints.append(text).append("\n");
    return code;
}

void tally(const char* what) { tallies[what]++; }

CUresult called(const char* name) { return ++tallies[name] == failing[name] ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS; }

CUcontext current_context() { return stack.empty() ? nullptr : stack.back(); }

CUresult ready() {
    if (!initialised) return complain(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not been called");
    if (!current_context() || !current_context()->retained)
        return complain(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
    return current_context()->fault;
}

static CUresult check_device(CUdevice device) {
    if (!initialised) return complain(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not been called");
    return device >= 0 && device < device_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

extern "C" const char* stand_in_complaints() {
    LOCK;
    static std::string taken;
    taken = std::move(complaints);
    complaints.clear();
    for (auto& context : contexts) context.fault = CUDA_SUCCESS;
    return taken.c_str();
}

extern "C" long stand_in_tally(const char* what) {
    LOCK;
    return tallies[what];
}

extern "C" void stand_in_fail(const char* name, int call) { failing[name] = tallies[name] + call; }
extern "C" size_t stand_in_memory_used(int device) { return contexts[device].used; }
extern "C" size_t stand_in_set_memory_limit(size_t bytes) { return std::exchange(memory_limit, bytes); }
extern "C" int stand_in_set_device_count(int count) { return std::exchange(device_count, count); }

CUresult cuInit(unsigned flags) {
    LOCK;
    CHECK(called(__func__));
    REQUIRE(flags == 0);
    initialised |= device_count > 0;
    return device_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int* version) {
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
    LOCK;
    *count = device_count;
    return initialised ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
    LOCK;
    *device = ordinal;
    return check_device(ordinal);
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
    LOCK;
    snprintf(name, length, "Stand-in %d", device);
    return check_device(device);
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
    LOCK;
    *bytes = memory_limit;
    return check_device(device);
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
    LOCK;
    // Few multiprocessors, so that small tests reach the loops that stride over a grid.
    static const std::map<int, int> known = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 2},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, SHARED_BYTES},
        {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
        {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
    };
    REQUIRE(known.count(attribute));
    *value = known.at(attribute);
    return check_device(device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
    LOCK;
    CHECK(check_device(device));
    *context = &contexts[device];
    contexts[device].device = device;
    contexts[device].retained++;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    LOCK;
    CHECK(called(__func__));
    REQUIRE(context >= contexts && context < contexts + MOST_DEVICES);
    stack.push_back(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
    LOCK;
    if (stack.empty()) return complain(CUDA_ERROR_INVALID_CONTEXT, "there is no context to pop");
    if (context) *context = stack.back();
    stack.pop_back();
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    if (!stack.empty()) stack.pop_back();
    return context ? cuCtxPushCurrent(context) : CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
#define NAMED(code) {code, #code}
    static const std::map<int, const char*> names = {
        NAMED(CUDA_SUCCESS),
        NAMED(CUDA_ERROR_INVALID_VALUE),
        NAMED(CUDA_ERROR_OUT_OF_MEMORY),
        NAMED(CUDA_ERROR_NOT_INITIALIZED),
        NAMED(CUDA_ERROR_NO_DEVICE),
        NAMED(CUDA_ERROR_INVALID_DEVICE),
        NAMED(CUDA_ERROR_INVALID_IMAGE),
        NAMED(CUDA_ERROR_INVALID_CONTEXT),
        NAMED(CUDA_ERROR_INVALID_HANDLE),
        NAMED(CUDA_ERROR_ILLEGAL_STATE),
        NAMED(CUDA_ERROR_NOT_FOUND),
        NAMED(CUDA_ERROR_ILLEGAL_ADDRESS),
        NAMED(CUDA_ERROR_MISALIGNED_ADDRESS),
        NAMED(CUDA_ERROR_LAUNCH_FAILED),
        NAMED(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED),
        NAMED(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED),
        NAMED(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT),
        NAMED(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD),
        NAMED(CUDA_ERROR_UNKNOWN),
    };
    *name = names.count(error) ? names.at(error) : nullptr;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
