"""The 64-bit Mersenne Twister, and the distributions that CNTK draws from it."""

from libc.math cimport exp, fabs, log, sqrt

import numpy as np

cdef double TWO_TO_64 = 18446744073709551616.0

# The 128-layer ziggurat under exp(-x²/2): where its tail starts, and the area of a layer.
cdef double TAIL = 3.4426198558966521
cdef double AREA = 0.009912563035336
cdef double[129] edges
cdef double[129] heights


cdef inline double bell(double x) noexcept nogil:
    return exp(-x * x / 2)


cdef void build_ziggurat() noexcept:
    cdef int layer
    edges[0], edges[1], edges[128] = AREA / bell(TAIL), TAIL, 0
    for layer in range(1, 127):
        edges[layer + 1] = sqrt(-2 * log(AREA / edges[layer] + bell(edges[layer])))
    for layer in range(129):
        heights[layer] = bell(edges[layer])


build_ziggurat()


cdef inline double unit(Twister twister) noexcept nogil:
    return twister.next() / TWO_TO_64


cdef double gaussian(Twister twister) noexcept nogil:
    cdef uint64_t bits
    cdef int layer
    cdef double sign, x
    while True:
        bits = twister.next()
        sign = 1 if bits & 1 else -1
        layer = (bits >> 1) & 127
        x = edges[layer] * (((bits & ~<uint64_t>2048) >> 8) * (256 / TWO_TO_64))
        if x < edges[layer + 1]:
            return sign * x
        while layer == 0:
            x = -log(1 - unit(twister)) / TAIL
            if -2 * log(1 - unit(twister)) > x * x:
                return sign * (TAIL + x)
        if heights[layer] + unit(twister) * (heights[layer + 1] - heights[layer]) < bell(x):
            return sign * x


cdef class Twister:
    """mt19937_64, seeded with one integer."""

    def __init__(self, seed):
        self.engine.seed(seed % 2**64)

    def uniform(self, Py_ssize_t count, double low, double high):
        """`count` float64 values in [low, high), one draw each."""
        values = np.empty(count)
        cdef double[::1] out = values
        cdef Py_ssize_t i
        with nogil:
            for i in range(count):
                out[i] = unit(self) * (high - low) + low
        return values

    def normal(self, Py_ssize_t count, double limit=float("inf")):
        """`count` standard normal float64 values; one beyond `limit` is drawn again."""
        values = np.empty(count)
        cdef double[::1] out = values
        cdef Py_ssize_t i
        with nogil:
            for i in range(count):
                out[i] = gaussian(self)
                while fabs(out[i]) > limit:
                    out[i] = gaussian(self)
        return values
