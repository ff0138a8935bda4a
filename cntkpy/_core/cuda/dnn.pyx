"""Convolution by cuDNN, with channels last. Only implicit products are asked for: they repeat bit for bit."""

from cntkpy._core.cuda cimport api as cuda
from cntkpy._core.cuda.driver cimport find

from functools import cache

from cntkpy._core.cuda import libraries
from cntkpy._core.cuda.libraries import GpuError

cdef cuda.Dnn dnn


@cache
def is_installed():
    """Whether there is a cuDNN 9 for the CUDA in use."""
    try:
        library = libraries.open_library("cudnn")
    except GpuError:
        return False
    find(library, "cudnnGetVersion", &dnn.cudnnGetVersion)
    find(library, "cudnnGetCudartVersion", &dnn.cudnnGetCudartVersion)
    if dnn.cudnnGetVersion() // 10000 != 9 or dnn.cudnnGetCudartVersion() // 1000 != libraries.compiler_version()[0]:
        return False
    find(library, "cudnnGetErrorString", &dnn.cudnnGetErrorString)
    find(library, "cudnnCreate", &dnn.cudnnCreate)
    find(library, "cudnnSetStream", &dnn.cudnnSetStream)
    find(library, "cudnnCreateTensorDescriptor", &dnn.cudnnCreateTensorDescriptor)
    find(library, "cudnnCreateFilterDescriptor", &dnn.cudnnCreateFilterDescriptor)
    find(library, "cudnnCreateConvolutionDescriptor", &dnn.cudnnCreateConvolutionDescriptor)
    find(library, "cudnnSetTensor4dDescriptor", &dnn.cudnnSetTensor4dDescriptor)
    find(library, "cudnnSetFilter4dDescriptor", &dnn.cudnnSetFilter4dDescriptor)
    find(library, "cudnnSetConvolution2dDescriptor", &dnn.cudnnSetConvolution2dDescriptor)
    find(library, "cudnnSetConvolutionGroupCount", &dnn.cudnnSetConvolutionGroupCount)
    find(library, "cudnnSetConvolutionMathType", &dnn.cudnnSetConvolutionMathType)
    find(library, "cudnnGetConvolutionForwardWorkspaceSize", &dnn.cudnnGetConvolutionForwardWorkspaceSize)
    find(library, "cudnnGetConvolutionBackwardFilterWorkspaceSize", &dnn.cudnnGetConvolutionBackwardFilterWorkspaceSize)
    find(library, "cudnnConvolutionForward", &dnn.cudnnConvolutionForward)
    find(library, "cudnnConvolutionBackwardFilter", &dnn.cudnnConvolutionBackwardFilter)
    return True


cdef int check_dnn(int status, const char* call) except -1 nogil:
    if status == cuda.CUDNN_STATUS_SUCCESS:
        return 0
    with gil:
        kind = MemoryError if status == cuda.CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED else GpuError
        raise kind(f"{call.decode()} failed on the GPU: {dnn.cudnnGetErrorString(status).decode()} ({status})")


cdef int start_convolver(Convolver* convolver) except -1:
    cdef Convolver new
    check_dnn(dnn.cudnnCreateTensorDescriptor(&new.image), "cudnnCreateTensorDescriptor")
    check_dnn(dnn.cudnnCreateTensorDescriptor(&new.result), "cudnnCreateTensorDescriptor")
    check_dnn(dnn.cudnnCreateFilterDescriptor(&new.weights), "cudnnCreateFilterDescriptor")
    check_dnn(dnn.cudnnCreateConvolutionDescriptor(&new.windows), "cudnnCreateConvolutionDescriptor")
    check_dnn(dnn.cudnnCreate(&new.handle), "cudnnCreate")
    convolver[0] = new
    return 0


cdef int describe(const Convolver* c, const Convolution* job, bint tf32, size_t* workspace) noexcept nogil:
    """Set the descriptors, and find the size of the workspace. Returns the first status that is a failure."""
    cdef int layout = cuda.CUDNN_TENSOR_NHWC
    cdef int real = cuda.CUDNN_DATA_FLOAT if job.itemsize == 4 else cuda.CUDNN_DATA_DOUBLE
    cdef int math = cuda.CUDNN_FMA_MATH if job.itemsize == 4 and not tf32 else cuda.CUDNN_DEFAULT_MATH
    cdef Axis y = job.down, x = job.across
    cdef int status = (
        dnn.cudnnSetTensor4dDescriptor(c.image, layout, real, job.samples, job.channels, y.extent, x.extent)
        or dnn.cudnnSetTensor4dDescriptor(c.result, layout, real, job.samples, job.outputs, y.count, x.count)
        or dnn.cudnnSetFilter4dDescriptor(
            c.weights, real, layout, job.outputs, job.channels // job.groups, y.size, x.size
        )
        or dnn.cudnnSetConvolution2dDescriptor(
            c.windows, y.padding, x.padding, y.stride, x.stride, y.dilation, x.dilation, cuda.CUDNN_CROSS_CORRELATION,
            real,
        )
        or dnn.cudnnSetConvolutionGroupCount(c.windows, job.groups)
        or dnn.cudnnSetConvolutionMathType(c.windows, math)
    )
    if job.is_gradient:
        return status or dnn.cudnnGetConvolutionBackwardFilterWorkspaceSize(
            c.handle, c.image, c.result, c.windows, c.weights, cuda.CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, workspace
        )
    return status or dnn.cudnnGetConvolutionForwardWorkspaceSize(
        c.handle, c.image, c.weights, c.windows, c.result, cuda.CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
        workspace,
    )


cdef int convolve(const Convolver* c, const Convolution* job, size_t workspace, void* stream) noexcept nogil:
    """The job that was last described."""
    cdef float[2] floats = [1, job.accumulates]
    cdef double[2] doubles = [1, job.accumulates]
    cdef char* alpha = <char*>floats if job.itemsize == 4 else <char*>doubles
    cdef char* beta = alpha + job.itemsize
    cdef int status = dnn.cudnnSetStream(c.handle, stream)
    if job.is_gradient:
        return status or dnn.cudnnConvolutionBackwardFilter(
            c.handle, alpha, c.image, <void*>job.image, c.result, <void*>job.result, c.windows,
            cuda.CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, <void*>job.workspace, workspace, beta, c.weights,
            <void*>job.weights,
        )
    return status or dnn.cudnnConvolutionForward(
        c.handle, alpha, c.image, <void*>job.image, c.weights, <void*>job.weights, c.windows,
        cuda.CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, <void*>job.workspace, workspace, beta, c.result,
        <void*>job.result,
    )
