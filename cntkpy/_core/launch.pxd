cimport numpy as cnp

from cntkpy._core.abi cimport MAX_RANK, Call, Tensor


cdef struct Geometry:
    # Room for what a Tensor points to.
    Py_ssize_t shape[MAX_RANK]
    Py_ssize_t strides[MAX_RANK]


cdef inline bint is_remote(cnp.ndarray array) noexcept:
    """Whether it is a `Remote` (cuda/arrays.pyx), whose elements are on a GPU."""
    return not cnp.PyArray_CheckExact(array)


cdef cnp.ndarray real_array(source)
cdef cnp.ndarray moved(cnp.ndarray array, device)
cdef cnp.ndarray beside(cnp.ndarray result, cnp.ndarray array)
cdef cnp.ndarray empty_beside(cnp.ndarray other, shape, dtype)
cdef tuple shape_of(cnp.ndarray array)
cdef void describe(Tensor* tensor, Geometry* geometry, cnp.ndarray array, int rank) noexcept
cdef bint may_overlap(cnp.ndarray a, cnp.ndarray b) noexcept
cdef int check_result(str operation, cnp.ndarray result) except -1
cdef int launch(
    str kernel, Py_ssize_t itemsize, const Call* call, double work, cnp.ndarray result, int options, int numbers
) except -1
cdef int apply_scalar_op(
    str name, double beta, cnp.ndarray result, tuple inputs, double alpha, str reduction
) except -1
