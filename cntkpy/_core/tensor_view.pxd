cimport numpy as cnp


cdef class SharedArray:
    cdef cnp.ndarray array

    cdef cnp.ndarray dense(self)
