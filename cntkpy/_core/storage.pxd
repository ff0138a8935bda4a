cimport numpy as cnp
from libc.stdint cimport uint64_t


cdef class Storage:
    cdef readonly cnp.ndarray array
    cdef readonly uint64_t version
    cdef Py_ssize_t counted


cpdef cnp.ndarray aligned_bytes(Py_ssize_t size)
