from libc.stdint cimport int64_t

from cntkpy._core.cuda cimport api as cuda


cdef struct Axis:
    int64_t extent, size, padding, stride, dilation, count

cdef struct Convolution:
    # The values of a "convolve" action. With `is_gradient`, the weights are written and the result is read.
    int64_t itemsize, is_gradient, accumulates, samples, channels, outputs, groups
    int64_t image, weights, result, workspace
    Axis down, across

cdef struct Convolver:
    cuda.cudnnHandle_t handle
    cuda.cudnnTensorDescriptor_t image, result
    cuda.cudnnFilterDescriptor_t weights
    cuda.cudnnConvolutionDescriptor_t windows


cdef int start_convolver(Convolver* convolver) except -1
cdef int describe(const Convolver* convolver, const Convolution* job, bint tf32, size_t* workspace) noexcept nogil
cdef int convolve(const Convolver* convolver, const Convolution* job, size_t workspace, void* stream) noexcept nogil
cdef int check_dnn(int status, const char* call) except -1 nogil
