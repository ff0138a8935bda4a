"""The 64-bit Mersenne Twister, and the distributions that CNTK draws from it."""

from libc.math cimport fabs

import numpy as np

include "distributions.pxi"


def ziggurat():
    """The right edges of its layers, and the heights of the bell there."""
    return edges, heights


cdef class Twister:
    """mt19937_64, seeded with one integer."""

    def __init__(self, seed):
        cdef uint64_t word = seed % 2**64
        cdef Py_ssize_t i
        self.engine.drawn = 0
        for i in range(TWISTER_WORDS):
            self.engine.words[i] = word
            word = 6364136223846793005ULL * (word ^ (word >> 62)) + i + 1

    def skip(self, Py_ssize_t count):
        """Pass over `count` draws."""
        cdef Py_ssize_t taken
        with nogil:
            while count > 0:
                taken = count
                next_words(&self.engine, &taken)
                count -= taken

    def state(self):
        """A copy of the TwisterState, as int64. Its first element counts the draws so far."""
        return np.frombuffer((<char*>&self.engine)[:sizeof(TwisterState)], np.int64)

    def uniform(self, Py_ssize_t count, double low, double high):
        """`count` float64 values in [low, high), one draw each."""
        values = np.empty(count)
        cdef double[::1] out = values
        cdef Py_ssize_t i
        with nogil:
            for i in range(count):
                out[i] = unit(&self.engine) * (high - low) + low
        return values

    def normal(self, Py_ssize_t count, double limit=float("inf")):
        """`count` standard normal float64 values; one beyond `limit` is drawn again."""
        values = np.empty(count)
        cdef double[::1] out = values
        cdef Py_ssize_t i
        with nogil:
            for i in range(count):
                out[i] = gaussian(&self.engine)
                while fabs(out[i]) > limit:
                    out[i] = gaussian(&self.engine)
        return values
