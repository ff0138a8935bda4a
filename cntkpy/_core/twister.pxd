from libc.stdint cimport uint64_t


cdef enum:
    TWISTER_WORDS = 312
    TWISTER_SHIFT = 156

cdef struct TwisterState:
    # Plain words, unlike the standard library's engine, so that a plan can keep them in a Storage.
    uint64_t drawn
    uint64_t words[TWISTER_WORDS]


cdef inline uint64_t _mixed(uint64_t high, uint64_t low, uint64_t far) noexcept nogil:
    cdef uint64_t joined = (high & 0xFFFFFFFF80000000ULL) | (low & 0x7FFFFFFFULL)
    return far ^ (joined >> 1) ^ (-(joined & 1) & 0xB5026F5AA96619E9ULL)


cdef inline void twist(TwisterState* state) noexcept nogil:
    cdef uint64_t* words = state.words
    cdef Py_ssize_t i
    for i in range(TWISTER_SHIFT):
        words[i] = _mixed(words[i], words[i + 1], words[i + TWISTER_SHIFT])
    for i in range(TWISTER_SHIFT, TWISTER_WORDS - 1):
        words[i] = _mixed(words[i], words[i + 1], words[i - TWISTER_SHIFT])
    words[TWISTER_WORDS - 1] = _mixed(words[TWISTER_WORDS - 1], words[0], words[TWISTER_SHIFT - 1])


cdef inline uint64_t tempered(uint64_t word) noexcept nogil:
    word ^= (word >> 29) & 0x5555555555555555ULL
    word ^= (word << 17) & 0x71D67FFFEDA60000ULL
    word ^= (word << 37) & 0xFFF7EEE000000000ULL
    return word ^ (word >> 43)


cdef inline const uint64_t* next_words(TwisterState* state, Py_ssize_t* count) noexcept nogil:
    """Take up to `count` words, not yet tempered, and set `count` to how many there are."""
    cdef Py_ssize_t position = state.drawn % <uint64_t>TWISTER_WORDS
    if position == 0:
        twist(state)
    count[0] = min(count[0], TWISTER_WORDS - position)
    state.drawn += count[0]
    return state.words + position


cdef inline uint64_t next_bits(TwisterState* state) noexcept nogil:
    cdef Py_ssize_t count = 1
    return tempered(next_words(state, &count)[0])


cdef class Twister:
    cdef TwisterState engine

    cdef inline uint64_t next(self) noexcept nogil:
        return next_bits(&self.engine)
