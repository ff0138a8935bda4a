from libc.stdint cimport int64_t


cdef inline int64_t last_at_most(const int64_t* rising, int64_t count, int64_t value) noexcept nogil:
    """The last i below `count` with rising[i] <= value. Shuffled values defeat branch prediction, so none is used."""
    cdef int64_t found = 0, half
    while count > 1:
        half = count >> 1
        found += half if rising[found + half] <= value else 0
        count -= half
    return found
