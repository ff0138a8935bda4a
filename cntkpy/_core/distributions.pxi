# The uniform and the normal distribution, as CNTK draws them from the Mersenne Twister.

from libc.math cimport exp, log, sqrt
from libc.stdint cimport int32_t, int64_t, uint64_t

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


cdef inline int layer_of(uint64_t word) noexcept nogil:
    return (word >> 1) & 127


cdef inline double sign_of(uint64_t word) noexcept nogil:
    return 2 * <int>(word & 1) - 1  # a branch here would be mispredicted half the time


cdef inline double share_of_layer(uint64_t word) noexcept nogil:
    return <int64_t>((word & ~<uint64_t>2048) >> 8) * (256 / 18446744073709551616.0)


cdef double gaussian_from(uint64_t word, TwisterState* state) noexcept nogil:
    """The number that starts with this draw. Most take no other."""
    cdef int layer
    cdef double x
    while True:
        layer, x = layer_of(word), edges[layer_of(word)] * share_of_layer(word)
        if x < edges[layer + 1]:
            return sign_of(word) * x
        while layer == 0:
            x = -log(1 - unit(state)) / TAIL
            if -2 * log(1 - unit(state)) > x * x:
                return sign_of(word) * (TAIL + x)
        if heights[layer] + unit(state) * (heights[layer + 1] - heights[layer]) < bell(x):
            return sign_of(word) * x
        word = next_bits(state)


cdef inline double gaussian(TwisterState* state) noexcept nogil:
    return gaussian_from(next_bits(state), state)
