from libcpp.vector cimport vector

from cntkpy._core.cuda.api cimport (
    Blas, CUcontext, CUevent, CUgraphExec, CUresult, CUstream, Driver, cublasHandle_t, cublasStatus_t,
)


cdef class Context:
    cdef readonly int index
    cdef const Driver* driver
    cdef const Blas* blas
    cdef CUcontext handle
    cdef CUstream stream, upload_stream, capture_stream
    cdef CUevent junction
    cdef cublasHandle_t blas_handle
    cdef object lock
    cdef dict functions
    cdef vector[CUgraphExec] retired  # graphs to destroy

    cdef int enter(self) except -1
    cdef int leave(self) except -1
    cdef CUevent new_event(self) except NULL
    cdef int follow(self, CUstream later, CUstream earlier) except -1 nogil
    cdef int wait(self) except -1
    cdef int start_blas(self) except -1


cdef int find(library, str name, void* entry) except -1
cdef int check(CUresult status, const char* call) except -1 nogil
cdef int check_blas(cublasStatus_t status, const char* call) except -1 nogil
