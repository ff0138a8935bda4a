from libc.stdint cimport uint64_t

from cntkpy._core.cuda.launcher cimport Gpu
from cntkpy._core.cuda.memory cimport Block
from cntkpy._core.storage cimport Storage


cdef class Copy:
    cdef Gpu gpu
    cdef Block block
    cdef uint64_t version
    cdef bint is_filled

    cdef int refresh(self, Storage storage) except -1
    cdef void mark_written(self, Storage storage) noexcept


cdef Copy copy_on(Gpu gpu, Storage storage)
