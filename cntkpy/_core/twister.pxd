from libc.stdint cimport uint64_t
from libcpp.random cimport mt19937_64


cdef class Twister:
    cdef mt19937_64 engine

    cdef inline uint64_t next(self) noexcept nogil:
        return self.engine()
