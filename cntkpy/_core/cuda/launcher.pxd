from cntkpy._core.abi cimport Call, Team
from cntkpy._core.cuda.api cimport Blas, CUdeviceptr, CUstream, Driver, cublasHandle_t
from cntkpy._core.cuda.dnn cimport Convolver
from cntkpy._core.cuda.memory cimport Block, Memory


ctypedef int (*Check)(int status, const char* call) except -1 nogil

cdef struct Queue:
    # A team whose kernels are programs.
    Team team
    const Driver* driver
    const Blas* blas
    cublasHandle_t blas_handle
    const Convolver* convolver
    CUstream stream
    CUdeviceptr scratch, faults
    bint measures  # nothing is launched; only `scratch_bytes` is found
    bint waits  # for each instruction to finish, so that it can be timed
    Py_ssize_t scratch_bytes, launches
    int status
    const char* failed_call
    Check check  # of the library that failed


cdef class Gpu(Memory):
    cdef readonly object device
    cdef Block blas_workspace
    cdef CUstream blas_stream
    cdef int blas_math
    cdef Convolver convolver

    cdef int open_queue(self, Queue* queue, CUstream stream, bint multiplies) except -1


cdef int run_program(const Call* call, Team* team) noexcept nogil
cdef int check_queue(const Queue* queue) except -1
cdef double refused_value(unsigned long long fault) noexcept nogil
cdef bint uses_tf32() noexcept
cpdef Gpu gpu_at(int index)
