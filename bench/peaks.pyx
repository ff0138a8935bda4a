# cython: language_level=3
"""Loops that reach this processor's peak rates. `floors` builds them for it; they share nothing with cntkpy."""

cdef extern from *:
    """
    #if defined(__AVX512F__)
    typedef float lanes __attribute__((vector_size(64)));
    #elif defined(__AVX__)
    typedef float lanes __attribute__((vector_size(32)));
    #else
    typedef float lanes __attribute__((vector_size(16)));
    #endif
    #define remember() __asm__ volatile("" ::: "memory")
    """
    ctypedef float lanes
    void remember() nogil

cdef enum:
    CHAINS = 12


def multiply_and_add(float[::1] values, Py_ssize_t repeats):
    """Gives the number of operations done, all in registers."""
    cdef lanes* vectors = <lanes*>&values[0]
    cdef lanes[CHAINS] sums
    cdef lanes factor = vectors[CHAINS]
    cdef Py_ssize_t _repeat, chain
    with nogil:
        for chain in range(CHAINS):
            sums[chain] = vectors[chain]
        for _repeat in range(repeats):
            for chain in range(CHAINS):
                sums[chain] = sums[chain] * factor + factor
        for chain in range(CHAINS):
            vectors[chain] = sums[chain]
    return repeats * CHAINS * 2 * (sizeof(lanes) // sizeof(float))


def read(float[::1] values, Py_ssize_t repeats):
    """Gives the number of bytes read. Several streams keep more requests to memory in flight than one."""
    cdef lanes* vectors = <lanes*>&values[0]
    cdef lanes[8] sums
    cdef Py_ssize_t _repeat, i, chain, quarter = values.nbytes // sizeof(lanes) // 8 * 2
    with nogil:
        for chain in range(8):
            sums[chain] = vectors[chain]
        for _repeat in range(repeats):
            for i in range(0, quarter, 2):
                for chain in range(8):
                    sums[chain] += vectors[(chain >> 1) * quarter + i + (chain & 1)]
        for chain in range(8):
            vectors[chain] = sums[chain]
    return repeats * quarter * 4 * sizeof(lanes)


def update(float[::1] values, Py_ssize_t repeats):
    """Gives the number of bytes read and written."""
    cdef lanes* vectors = <lanes*>&values[0]
    cdef Py_ssize_t _repeat, i, count = values.nbytes // sizeof(lanes)
    with nogil:
        for _repeat in range(repeats):
            for i in range(count):
                vectors[i] += vectors[i]
            remember()
    return repeats * count * 2 * sizeof(lanes)
