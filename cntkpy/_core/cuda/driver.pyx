"""The tables of NVIDIA's functions, filled at run time, and the context and streams of one GPU."""

from cntkpy._core.cuda cimport api as cuda

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

from cntkpy._core.cores import usable_cores
from cntkpy._core.cuda import libraries
from cntkpy._core.cuda.libraries import GpuError

cdef Driver driver
cdef Blas blas

# The names are those of CNTK's GPUProperties, whose memory is in MiB.
Properties = NamedTuple(
    "Properties",
    [
        ("device_id", int),
        ("name", str),
        ("version_major", int),
        ("version_minor", int),
        ("total_memory", int),
        ("multiprocessors", int),
    ],
)


cdef int find(library, str name, void* entry) except -1:
    if not hasattr(library, name):
        raise GpuError(f"NVIDIA's libraries are too old: they lack {name}")
    (<size_t*>entry)[0] = ctypes.cast(getattr(library, name), ctypes.c_void_p).value
    return 0


cdef int load_driver() except -1:
    library = libraries.open_library("cuda")
    find(library, "cuInit", &driver.cuInit)
    find(library, "cuDriverGetVersion", &driver.cuDriverGetVersion)
    find(library, "cuGetErrorName", &driver.cuGetErrorName)
    find(library, "cuDeviceGetCount", &driver.cuDeviceGetCount)
    find(library, "cuDeviceGet", &driver.cuDeviceGet)
    find(library, "cuDeviceGetName", &driver.cuDeviceGetName)
    find(library, "cuDeviceGetAttribute", &driver.cuDeviceGetAttribute)
    find(library, "cuDeviceTotalMem_v2", &driver.cuDeviceTotalMem_v2)
    find(library, "cuDevicePrimaryCtxRetain", &driver.cuDevicePrimaryCtxRetain)
    find(library, "cuCtxPushCurrent_v2", &driver.cuCtxPushCurrent_v2)
    find(library, "cuCtxPopCurrent_v2", &driver.cuCtxPopCurrent_v2)
    find(library, "cuMemAlloc_v2", &driver.cuMemAlloc_v2)
    find(library, "cuMemFree_v2", &driver.cuMemFree_v2)
    find(library, "cuMemHostAlloc", &driver.cuMemHostAlloc)
    find(library, "cuMemcpyHtoDAsync_v2", &driver.cuMemcpyHtoDAsync_v2)
    find(library, "cuMemcpyDtoHAsync_v2", &driver.cuMemcpyDtoHAsync_v2)
    find(library, "cuMemcpyDtoDAsync_v2", &driver.cuMemcpyDtoDAsync_v2)
    find(library, "cuMemsetD8Async", &driver.cuMemsetD8Async)
    find(library, "cuStreamCreate", &driver.cuStreamCreate)
    find(library, "cuStreamSynchronize", &driver.cuStreamSynchronize)
    find(library, "cuStreamWaitEvent", &driver.cuStreamWaitEvent)
    find(library, "cuEventCreate", &driver.cuEventCreate)
    find(library, "cuEventRecord", &driver.cuEventRecord)
    find(library, "cuEventSynchronize", &driver.cuEventSynchronize)
    find(library, "cuModuleLoadData", &driver.cuModuleLoadData)
    find(library, "cuModuleGetFunction", &driver.cuModuleGetFunction)
    find(library, "cuLaunchKernel", &driver.cuLaunchKernel)
    find(library, "cuStreamBeginCapture_v2", &driver.cuStreamBeginCapture_v2)
    find(library, "cuStreamEndCapture", &driver.cuStreamEndCapture)
    find(library, "cuGraphInstantiateWithFlags", &driver.cuGraphInstantiateWithFlags)
    find(library, "cuGraphLaunch", &driver.cuGraphLaunch)
    find(library, "cuGraphDestroy", &driver.cuGraphDestroy)
    find(library, "cuGraphExecDestroy", &driver.cuGraphExecDestroy)
    return 0


cdef int load_blas() except -1:
    library = libraries.open_library("cublas")
    find(library, "cublasCreate_v2", &blas.cublasCreate_v2)
    find(library, "cublasSetStream_v2", &blas.cublasSetStream_v2)
    find(library, "cublasSetWorkspace_v2", &blas.cublasSetWorkspace_v2)
    find(library, "cublasSetMathMode", &blas.cublasSetMathMode)
    find(library, "cublasGetStatusName", &blas.cublasGetStatusName)
    find(library, "cublasSgemm_v2", &blas.cublasSgemm_v2)
    find(library, "cublasDgemm_v2", &blas.cublasDgemm_v2)
    find(library, "cublasSgemmStridedBatched", &blas.cublasSgemmStridedBatched)
    find(library, "cublasDgemmStridedBatched", &blas.cublasDgemmStridedBatched)
    return 0


cdef int check(CUresult status, const char* call) except -1 nogil:
    cdef const char* name = NULL
    if status == cuda.CUDA_SUCCESS:
        return 0
    if driver.cuGetErrorName(status, &name) != cuda.CUDA_SUCCESS:
        name = "an unknown error"
    with gil:
        kind = MemoryError if status == cuda.CUDA_ERROR_OUT_OF_MEMORY else GpuError
        raise kind(f"{call.decode()} failed on the GPU: {name.decode()} ({status})")


cdef int check_blas(cublasStatus_t status, const char* call) except -1 nogil:
    if status == cuda.CUBLAS_STATUS_SUCCESS:
        return 0
    with gil:
        kind = MemoryError if status == cuda.CUBLAS_STATUS_ALLOC_FAILED else GpuError
        raise kind(f"{call.decode()} failed on the GPU: {blas.cublasGetStatusName(status).decode()} ({status})")


@cache
def device_count():
    """Starts the driver. Raises GpuError, saying what is missing."""
    cdef int count, version
    load_driver()
    check(driver.cuInit(0), "cuInit")
    check(driver.cuDriverGetVersion(&version), "cuDriverGetVersion")
    needed = libraries.compiler_version()[0]
    if version // 1000 < needed:
        raise GpuError(f"NVIDIA's driver is for CUDA {version // 1000}, but the installed compiler needs CUDA {needed}")
    check(driver.cuDeviceGetCount(&count), "cuDeviceGetCount")
    return count


cdef cuda.CUdevice device_at(int index) except? -1:
    cdef cuda.CUdevice device
    device_count()
    check(driver.cuDeviceGet(&device, index), "cuDeviceGet")
    return device


cdef int attribute(cuda.CUdevice device, cuda.CUdevice_attribute which) except? -1:
    cdef int value
    check(driver.cuDeviceGetAttribute(&value, which, device), "cuDeviceGetAttribute")
    return value


@cache
def properties(int index):
    """Raises GpuError for a GPU that cannot be used. This takes none of its memory."""
    cdef cuda.CUdevice device = device_at(index)
    cdef char name[256]
    cdef size_t size
    check(driver.cuDeviceGetName(name, sizeof(name), device), "cuDeviceGetName")
    check(driver.cuDeviceTotalMem_v2(&size, device), "cuDeviceTotalMem")
    major = attribute(device, cuda.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
    minor = attribute(device, cuda.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
    least = min(libraries.architectures())
    if 10 * major + minor < least:
        raise GpuError(f"its compute capability is {major}.{minor}, and the compiler needs {least // 10}.{least % 10}")
    multiprocessors = attribute(device, cuda.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
    return Properties(index, name.decode(errors="replace"), major, minor, size >> 20, multiprocessors)


cdef class Context:
    """A GPU's primary context, which PyTorch and CuPy share. All use of it comes between `enter` and `leave`."""

    def __init__(self, int index):
        self.index, self.driver, self.blas, self.lock, self.functions = index, &driver, &blas, threading.RLock(), {}
        cdef cuda.CUdevice device = device_at(index)
        check(driver.cuDevicePrimaryCtxRetain(&self.handle, device), "cuDevicePrimaryCtxRetain")
        self.enter()
        try:
            # A blocking stream keeps its order with the default one, on which other libraries work.
            check(driver.cuStreamCreate(&self.stream, cuda.CU_STREAM_DEFAULT), "cuStreamCreate")
            check(driver.cuStreamCreate(&self.upload_stream, cuda.CU_STREAM_NON_BLOCKING), "cuStreamCreate")
            check(driver.cuStreamCreate(&self.capture_stream, cuda.CU_STREAM_NON_BLOCKING), "cuStreamCreate")
            self.junction = self.new_event()
        finally:
            self.leave()

    cdef int enter(self) except -1:
        self.lock.acquire()
        cdef CUresult status = driver.cuCtxPushCurrent_v2(self.handle)
        if status != cuda.CUDA_SUCCESS:
            self.lock.release()
        return check(status, "cuCtxPushCurrent")

    cdef int leave(self) except -1:
        cdef CUcontext popped
        cdef CUgraphExec graph
        cdef CUresult status
        try:
            while not self.retired.empty():
                graph = self.retired.back()
                self.retired.pop_back()
                check(driver.cuGraphExecDestroy(graph), "cuGraphExecDestroy")
        finally:
            status = driver.cuCtxPopCurrent_v2(&popped)
            self.lock.release()
        return check(status, "cuCtxPopCurrent")

    def __enter__(self):
        self.enter()

    def __exit__(self, *error):
        self.leave()

    cdef CUevent new_event(self) except NULL:
        cdef CUevent event
        check(driver.cuEventCreate(&event, cuda.CU_EVENT_DISABLE_TIMING), "cuEventCreate")
        return event

    cdef int follow(self, CUstream later, CUstream earlier) except -1 nogil:
        """Have one stream wait for what the other holds now."""
        check(driver.cuEventRecord(self.junction, earlier), "cuEventRecord")
        return check(driver.cuStreamWaitEvent(later, self.junction, 0), "cuStreamWaitEvent")

    cdef int wait(self) except -1:
        with nogil:
            check(driver.cuStreamSynchronize(self.stream), "cuStreamSynchronize")
        return 0

    def synchronize(self):
        with self:
            self.wait()

    cdef int start_blas(self) except -1:
        cdef cublasHandle_t handle
        load_blas()
        check_blas(blas.cublasCreate_v2(&handle), "cublasCreate")
        self.blas_handle = handle
        return 0

    def load(self, kernels):
        """The functions of some pairs of a name and a source, which are compiled side by side if they are new."""
        cdef cuda.CUmodule module
        cdef cuda.CUfunction function
        missing = [kernel for kernel in dict.fromkeys(kernels) if kernel not in self.functions]
        if missing:
            card = properties(self.index)
            architectures = [10 * card.version_major + card.version_minor] * len(missing)
            with ThreadPoolExecutor(usable_cores()) as threads:
                images = list(threads.map(libraries.translate, [source for _, source in missing], architectures))
            with self:
                for (name, source), image in zip(missing, images):
                    check(driver.cuModuleLoadData(&module, <const char*>image), "cuModuleLoadData")
                    check(driver.cuModuleGetFunction(&function, module, name.encode()), "cuModuleGetFunction")
                    self.functions[name, source] = <size_t>function
        return {kernel: self.functions[kernel] for kernel in kernels}
