cimport numpy as cnp


cdef class SharedArray:
    cdef cnp.ndarray array

    cdef cnp.ndarray dense(self)


cdef cnp.ndarray placed(source, device)
