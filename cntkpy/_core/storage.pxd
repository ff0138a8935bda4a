cimport numpy as cnp
from libc.stdint cimport uint64_t


cdef class Storage:
    cdef cnp.ndarray host
    cdef readonly uint64_t version
    cdef Py_ssize_t counted
    cdef dict copies  # by GPU
    cdef object newest  # the copy that the host lags behind, or None

    cdef int fetch(self) except -1
    cdef void set_newest(self, copy) noexcept


cpdef cnp.ndarray aligned_bytes(Py_ssize_t size)
cdef cnp.ndarray new_result(int rank, cnp.npy_intp* shape, int type_number)
cdef bint any_away() noexcept
