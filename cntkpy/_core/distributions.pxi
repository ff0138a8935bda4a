# The uniform and the normal distribution, as CNTK draws them from the Mersenne Twister.

from libc.math cimport exp, log, sqrt
from libc.stdint cimport int32_t, uint64_t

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


cdef inline double as_unit(uint64_t word) noexcept nogil:
    """word / 2**64. It goes by signed halves, which every vector unit can convert."""
    cdef double high = <int32_t>((word >> 32) ^ 0x80000000ULL), low = <int32_t>(word ^ 0x80000000ULL)
    return ((high + 2147483648.0) + (low + 2147483648.0) / 4294967296.0) / 4294967296.0


cdef inline double unit(TwisterState* state) noexcept nogil:
    return as_unit(next_bits(state))


cdef double gaussian(TwisterState* state) noexcept nogil:
    cdef uint64_t word
    cdef int layer
    cdef double sign, x
    while True:
        word = next_bits(state)
        sign = 1 if word & 1 else -1
        layer = (word >> 1) & 127
        x = edges[layer] * (((word & ~<uint64_t>2048) >> 8) * (256 / 18446744073709551616.0))
        if x < edges[layer + 1]:
            return sign * x
        while layer == 0:
            x = -log(1 - unit(state)) / TAIL
            if -2 * log(1 - unit(state)) > x * x:
                return sign * (TAIL + x)
        if heights[layer] + unit(state) * (heights[layer + 1] - heights[layer]) < bell(x):
            return sign * x
