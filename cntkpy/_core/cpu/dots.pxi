# Products with so few rows or columns that a tile would waste its lanes: each result is a dot product along k.

cdef enum:
    MOST_DOT_VECTORS = 3  # the thin side
    MOST_DOT_BYTES = 524288  # of the thin operand, which each thread copies

cdef struct DotJob:
    # Seen so that b is the thin operand, c's strides being any.
    Gemm gemm
    Py_ssize_t c_column, d_column


cdef inline void dot_rows(const DotJob* job, const real* thin, Py_ssize_t row, int rows) noexcept nogil:
    cdef const Gemm* g = &job.gemm
    cdef const real* a = <real*>g.a + row * g.a_row
    cdef vec[4] sums
    cdef vec b
    cdef real value
    cdef Py_ssize_t column, i
    cdef int r
    for column in range(g.n):
        for r in range(rows):
            sums[r] = zero
        i = 0
        while i < g.k:
            b = load_up_to(thin + column * g.k + i, g.k - i)
            for r in range(rows):
                sums[r] = sums[r] + load_up_to(a + r * g.a_row + i, g.k - i) * b
            i += LANES
        for r in range(rows):
            value = <real>g.alpha * across(plus, sums[r])
            if g.d != NULL:
                value += <real>g.beta * (<real*>g.d)[(row + r) * g.d_row + column * job.d_column]
            (<real*>g.c)[(row + r) * g.c_row + column * job.c_column] = value


cdef void dot_share(void* argument, Share* share) noexcept nogil:
    cdef const DotJob* job = <DotJob*>argument
    cdef const Gemm* g = &job.gemm
    cdef real* thin = <real*>share.scratch
    cdef Py_ssize_t row = share_start(share, g.m), stop = share_stop(share, g.m)
    copy_matrix(thin, g.k, <real*>g.b, g.b_column, g.b_row, g.n, g.k)
    while row + 4 <= stop:
        dot_rows(job, thin, row, 4)
        row += 4
        if row % 1024 < 4 and share.team.interrupted(share.team):
            return
    for row in range(row, stop):
        dot_rows(job, thin, row, 1)


cdef bint multiply_by_dots(const Gemm* g, Team* team, double least_work) noexcept nogil:
    """Compute the product, or return False if it is not of that kind."""
    cdef DotJob job
    job.gemm, job.c_column, job.d_column = g[0], 1, 1
    if g.m <= MOST_DOT_VECTORS and g.b_row == 1 and g.m < g.n:
        job.gemm.m, job.gemm.n, job.gemm.a, job.gemm.b = g.n, g.m, g.b, g.a
        job.gemm.a_row, job.gemm.a_column, job.gemm.b_row, job.gemm.b_column = g.b_column, 1, g.a_column, g.a_row
        job.gemm.c_row, job.c_column, job.gemm.d_row, job.d_column = 1, g.c_row, 1, g.d_row
    g = &job.gemm
    if g.n > MOST_DOT_VECTORS or g.a_column != 1 or g.k < 4 * LANES or g.k * g.n * sizeof(real) > MOST_DOT_BYTES:
        return False
    team.run(team, dot_share, &job, min(g.m, shares_for(team, <double>g.m * g.k * TILE_ROWS, least_work)))
    return True
