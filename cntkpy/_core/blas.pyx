"""The one place that calls BLAS."""

from libc.limits cimport INT_MAX
from libc.string cimport memcpy
from scipy.linalg.cython_blas cimport dgemm, sgemm

from cntkpy._core.abi cimport ceil_div
from cntkpy._core.pool cimport rest_workers

# A call cannot be interrupted, so a product is cut into slabs of about this many multiplications.
cdef double SLAB_WORK = 1e11
cdef Py_ssize_t LEAST_SLAB_ROWS = 256
cdef Py_ssize_t LEAST_SLAB_DEPTH = 1024


cdef inline bint usable(Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    """BLAS wants one unit stride, and 32-bit sizes."""
    return (column == 1 and columns <= row <= INT_MAX) or (row == 1 and rows <= column <= INT_MAX)


cdef void multiply_slab(const Gemm* g, Py_ssize_t start, int rows, Py_ssize_t itemsize) noexcept nogil:
    # BLAS is column-major, so it is asked for the transpose: c' = b' a'.
    cdef int n = g.n, k = g.k, ldc = g.c_row
    cdef int lda = g.a_row if g.a_column == 1 else g.a_column
    cdef int ldb = g.b_row if g.b_column == 1 else g.b_column
    cdef char a_form = b"N" if g.a_column == 1 else b"T"
    cdef char b_form = b"N" if g.b_column == 1 else b"T"
    cdef double alpha = g.alpha, beta = 0 if g.d == NULL else g.beta
    cdef float alpha32 = alpha, beta32 = beta
    cdef char* a = g.a + start * g.a_row * itemsize
    cdef char* c = g.c + start * g.c_row * itemsize
    cdef Py_ssize_t row
    if g.d != NULL and g.d != g.c:
        for row in range(rows):
            memcpy(c + row * g.c_row * itemsize, g.d + (start + row) * g.d_row * itemsize, g.n * itemsize)
    if itemsize == 4:
        sgemm(&b_form, &a_form, &n, &rows, &k, &alpha32, <float*>g.b, &ldb, <float*>a, &lda, &beta32, <float*>c, &ldc)
    else:
        dgemm(&b_form, &a_form, &n, &rows, &k, &alpha, <double*>g.b, &ldb, <double*>a, &lda, &beta, <double*>c, &ldc)


cdef bint multiply(Team* team, const Gemm* g, Py_ssize_t itemsize) noexcept nogil:
    """Compute the product, or return False if BLAS cannot take its layout."""
    cdef Py_ssize_t layer, layers, slab, slabs, start
    cdef Gemm part = g[0]
    if not (usable(g.m, g.k, g.a_row, g.a_column) and usable(g.k, g.n, g.b_row, g.b_column)):
        return False
    if not g.n <= g.c_row <= INT_MAX or max(g.m, g.k) > INT_MAX:
        return False
    rest_workers()
    # BLAS works through the terms in layers anyway, but would pack b again for each cut between rows.
    slabs = <Py_ssize_t>(<double>g.m * g.n * g.k / SLAB_WORK) + 1
    layers = max(1, min(slabs, g.k // LEAST_SLAB_DEPTH))
    slabs = min(max(1, slabs // layers), ceil_div(g.m, LEAST_SLAB_ROWS))
    for layer in range(layers):
        part.k = g.k * (layer + 1) // layers - g.k * layer // layers
        for slab in range(slabs):
            if team.interrupted(team):
                return True
            start = g.m * slab // slabs
            multiply_slab(&part, start, g.m * (slab + 1) // slabs - start, itemsize)
        part.a += part.k * g.a_column * itemsize
        part.b += part.k * g.b_row * itemsize
        part.d, part.beta = g.c, 1
    return True
