// Device memory is one range of addresses, which the host can touch only while queued work runs.
#include <sys/mman.h>

#include <cstdlib>

#include "machine.h"

// As on a card, an allocation is aligned to 256 bytes and no better.
constexpr size_t PAGE = 1 << 16, PAGES = 1 << 18, OFFSET = 256;

static char* const base =
    (char*)mmap(nullptr, PAGE * PAGES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
static Allocation* owners[PAGES];
static size_t next_page, pages_used;
static std::map<const char*, Allocation, std::greater<>> pinned;

static size_t pages_for(size_t bytes) { return (OFFSET + bytes) / PAGE + 1; }

void expose_memory(bool exposed) {
    static int depth;
    if (exposed ? depth++ == 0 : --depth == 0)
        mprotect(base, pages_used * PAGE, exposed ? PROT_READ | PROT_WRITE : PROT_NONE);
}

Allocation* allocation_at(const void* address, size_t size) {
    auto start = (const char*)address;
    Allocation* found = nullptr;
    if (size_t(start - base) < PAGE * PAGES)
        found = owners[(start - base) / PAGE];
    else if (auto entry = pinned.lower_bound(start); entry != pinned.end())
        found = &entry->second;
    return found && size <= found->size && size_t(start - found->start) <= found->size - size ? found : nullptr;
}

static Allocation poisoned(char* start, size_t size, int device) {
    memset(start, 0xFF, size);  // NaN as a real number, and -1 as an index
    return {start, size, device, (Trace*)calloc(size / 4 + 1, sizeof(Trace))};
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
    ENTER;
    CHECK(refuse_during_capture(__func__));
    REQUIRE(bytes > 0);
    CUcontext context = current_context();
    if (bytes > memory_limit || context->used + bytes > memory_limit) return CUDA_ERROR_OUT_OF_MEMORY;
    // Addresses are reused as late as possible, so that a stale pointer faults.
    size_t pages = pages_for(bytes), run = 0;
    for (size_t tried = 0; run < pages; tried++, next_page++) {
        if (tried > 2 * PAGES) return CUDA_ERROR_OUT_OF_MEMORY;
        if (next_page == PAGES) next_page = run = 0;
        run = owners[next_page] ? 0 : run + 1;
    }
    pages_used = std::max(pages_used, next_page);
    char* first = base + (next_page - pages) * PAGE;
    mprotect(first, pages * PAGE, PROT_READ | PROT_WRITE);
    std::fill_n(owners + next_page - pages, pages, new Allocation(poisoned(first + OFFSET, bytes, context->device)));
    mprotect(first, pages * PAGE, PROT_NONE);
    context->used += bytes;
    *address = CUdeviceptr(first + OFFSET);
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    ENTER;
    CHECK(refuse_during_capture(__func__));
    Allocation* found = allocation_at((char*)address, 1);
    REQUIRE(found && found->start == (char*)address && found->device == current_context()->device);
    CUresult result = wait_for_device();
    size_t pages = pages_for(found->size);
    std::fill_n(owners + (found->start - base) / PAGE, pages, nullptr);
    madvise(found->start - OFFSET, pages * PAGE, MADV_DONTNEED);
    current_context()->used -= found->size;
    free(found->traces);
    delete found;
    return result;
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned flags) {
    ENTER;
    CHECK(refuse_during_capture(__func__));
    REQUIRE(bytes > 0 && flags < 8);
    if (posix_memalign(address, 256, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
    pinned[(char*)*address] = poisoned((char*)*address, bytes, -1);
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost(void** address, size_t bytes) { return cuMemHostAlloc(address, bytes, 0); }

enum Side { HOST, DEVICE };

static CUresult check_side(const void* address, size_t bytes, Side side) {
    bool on_device = size_t((const char*)address - base) < PAGE * PAGES;
    if (!address || (side == HOST && on_device) || (side == DEVICE && !on_device))
        return complain(CUDA_ERROR_INVALID_VALUE, "%p is not %s memory", address, side == HOST ? "host" : "device");
    if ((on_device || allocation_at(address, 1)) && !allocation_at(address, bytes))
        return complain(CUDA_ERROR_INVALID_VALUE, "%zu bytes at %p are not within an allocation", bytes, address);
    return CUDA_SUCCESS;
}

// Work may run long after it was queued: in a graph, even after its memory was freed.
static Work on_live_memory(std::vector<const void*> addresses, size_t bytes, Work work) {
    return [=, context = current_context()] {
        for (auto address : addresses)
            if (!allocation_at(address, bytes))
                context->fault = complain(CUDA_ERROR_ILLEGAL_ADDRESS, "%p was freed while in use", address);
        if (!context->fault) work();
    };
}

static CUresult copy(
    const char* name, Side to, void* target, Side from, const void* source, size_t bytes, CUstream stream
) {
    ENTER_AS(name);
    CHECK(find_stream(&stream));
    if (!bytes) return CUDA_SUCCESS;
    CHECK(check_side(target, bytes, to));
    CHECK(check_side(source, bytes, from));
    REQUIRE((char*)target + bytes <= source || (const char*)source + bytes <= target);
    Allocation *reads = allocation_at(source, bytes), *writes = allocation_at(target, bytes);
    const char* kind = to == HOST ? "downloads" : from == HOST ? "uploads" : "copies";
    if (stream->capture && !(reads && writes)) {
        stream->capture->spoilt = true;
        return complain(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a copy of pageable memory was captured");
    }
    Work work = [=] { memcpy(target, source, bytes); };
    // Pageable memory is read at once, and written before the call returns.
    if (!reads) work = [=, staged = std::string((const char*)source, bytes)] { staged.copy((char*)target, bytes); };
    CHECK(enqueue(stream, kind, on_live_memory({writes ? target : source, reads ? source : target}, bytes, work)));
    return writes ? CUDA_SUCCESS : wait_for(stream);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void* source, size_t bytes, CUstream stream) {
    return copy(__func__, DEVICE, (void*)target, HOST, source, bytes, stream);
}

CUresult cuMemcpyDtoHAsync(void* target, CUdeviceptr source, size_t bytes, CUstream stream) {
    return copy(__func__, HOST, target, DEVICE, (void*)source, bytes, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream) {
    return copy(__func__, DEVICE, (void*)target, DEVICE, (void*)source, bytes, stream);
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t count, CUstream stream) {
    ENTER;
    CHECK(find_stream(&stream));
    if (!count) return CUDA_SUCCESS;
    CHECK(check_side((void*)address, count, DEVICE));
    Work work = [=] { memset((void*)address, value, count); };
    return enqueue(stream, "fills", on_live_memory({(void*)address}, count, work));
}
