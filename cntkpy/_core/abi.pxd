# What kernels and their callers share.

from libc.stdint cimport int32_t, int64_t


cdef enum:
    MAX_RANK = 64
    MAX_OPERANDS = 32
    MAX_REGISTERS = 48
    SCRATCH_BYTES = 1048576

cdef struct Tensor:
    # `rows` samples of `size` elements. Only `rows` varies between runs of a plan. Strides count elements.
    char* data
    Py_ssize_t rows
    Py_ssize_t row_stride
    Py_ssize_t size
    Py_ssize_t rank
    const Py_ssize_t* shape
    const Py_ssize_t* strides

cdef struct SparseRow:
    # The element of a sparse tensor. It points into CSR arrays, so moving sparse rows copies no entries.
    const int32_t* indices
    const void* values
    int64_t count

cdef struct Call:
    Tensor* operands  # results first
    Py_ssize_t count
    const int64_t* options
    double alpha
    double beta

cdef struct Gemm:
    # c = alpha * a @ b + beta * d. The columns of c and d are adjacent; d may be c, or NULL.
    Py_ssize_t m, n, k
    char* a
    char* b
    char* c
    char* d
    Py_ssize_t a_row, a_column, b_row, b_column, c_row, d_row
    double alpha, beta

cdef struct Team

cdef struct Share:
    Team* team
    Py_ssize_t index
    Py_ssize_t count
    char* scratch  # SCRATCH_BYTES, aligned to 64

ctypedef void (*Task)(void* job, Share* share) noexcept nogil

cdef struct Team:
    # The threads and services at the disposal of one caller.
    Py_ssize_t threads
    Py_ssize_t owners  # the threads for which weights are packed, even while each works alone
    char* scratch
    void (*run)(Team*, Task, void* job, Py_ssize_t shares) noexcept nogil
    bint (*interrupted)(Team*) noexcept nogil
    bint (*blas)(Team*, const Gemm*, Py_ssize_t itemsize) noexcept nogil
    double fault  # the value that made a kernel refuse its data
    bint interruptible
    int stopped
    double next_poll
    unsigned long owner
    Team* next_free

# Returns 0, or 1 after setting `fault`.
ctypedef int (*Kernel)(const Call*, Team*) noexcept nogil


cdef inline Py_ssize_t shares_for(Team* team, double work, double least) noexcept nogil:
    """The number of threads worth using when each should get at least `least` of `work`."""
    return team.threads if work >= least * team.threads else max(1, <Py_ssize_t>(work / least))


cdef inline Py_ssize_t share_start(Share* share, Py_ssize_t total) noexcept nogil:
    return total * share.index // share.count


cdef inline Py_ssize_t share_stop(Share* share, Py_ssize_t total) noexcept nogil:
    return total * (share.index + 1) // share.count


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b
