// Modules and launches. An image is the path of a library that the host's compiler made from a kernel's source.
#include <dlfcn.h>

#include "machine.h"

static std::set<CUmodule> modules;
static std::set<CUfunction> functions;
static unsigned most_blocks = INT32_MAX;

extern "C" unsigned stand_in_set_most_blocks(unsigned count) { return std::exchange(most_blocks, count); }

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    ENTER;
    CHECK(refuse_during_capture(__func__));
    void* library = dlopen((const char*)image, RTLD_NOW | RTLD_LOCAL);
    if (!library) return complain(CUDA_ERROR_INVALID_IMAGE, "%s", dlerror());
    auto bounds = (char**)dlsym(library, "stand_in_bounds");
    Dl_info info;
    dladdr(bounds, &info);
    *module = new CUmod_st{current_context(), library, bounds[0], bounds[1], (char*)info.dli_fbase, bounds[0]};
    modules.insert(*module);
    if (size_t(bounds[1] - bounds[0]) <= SHARED_BYTES + 16) return CUDA_SUCCESS;
    return complain(CUDA_ERROR_INVALID_IMAGE, "a module declares %td bytes of shared memory", bounds[1] - bounds[0]);
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    ENTER;
    REQUIRE(modules.count(module));
    auto describe = (void (*)(Signature*))dlsym(module->library, ("stand_in_describe_" + std::string(name)).c_str());
    if (!describe) return complain(CUDA_ERROR_NOT_FOUND, "the module has no kernel %s", name);
    CUfunction& kept = module->functions[name];
    if (!kept) {
        functions.insert(kept = new CUfunc_st{name, module});
        describe(&kept->signature);
    }
    *function = kept;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(
    CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
    unsigned block_z, unsigned shared_bytes, CUstream stream, void** parameters, void** extra
) {
    ENTER;
    CHECK(find_stream(&stream));
    REQUIRE(functions.count(function) && function->module->context == current_context());
    const Signature& signature = function->signature;
    Size grid{grid_x, grid_y, grid_z}, block{block_x, block_y, block_z};
    if (!grid.count() || grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535 || !block.count() || block.z > 64 ||
        block.count() > uint64_t(signature.most_threads) || shared_bytes > SHARED_BYTES)
        return complain(
            CUDA_ERROR_INVALID_VALUE, "%s was launched with (%u, %u, %u) blocks of (%u, %u, %u) and %u shared bytes",
            function->name.c_str(), grid.x, grid.y, grid.z, block.x, block.y, block.z, shared_bytes
        );
    grid.x = std::min(grid.x, most_blocks);
    std::vector<size_t> offsets;
    size_t size = 0;
    for (int i = 0; i < signature.count; i++) {
        offsets.push_back((size + signature.alignments[i] - 1) / signature.alignments[i] * signature.alignments[i]);
        size = offsets.back() + signature.sizes[i];
    }
    REQUIRE(size <= 4096 && !extra && (parameters || !size));
    std::string bytes(size, 0);
    for (int i = 0; i < signature.count; i++) memcpy(&bytes[offsets[i]], parameters[i], signature.sizes[i]);
    return enqueue(stream, "kernels", [=]() mutable {
        std::vector<void*> arguments;
        for (size_t offset : offsets) arguments.push_back(&bytes[offset]);
        run_grid(function, grid, block, shared_bytes, arguments.data());
    });
}
