# The inner loop of matrix products: up to six rows by TILE_VECTORS vectors of the result, held in registers.

cdef enum:
    TILE_ROWS = 6

cdef struct Tile:
    # c = alpha * a @ b + beta * d. The rows of b can be read in whole vectors; d may be NULL.
    const real* a
    const real* b
    real* c
    const real* d
    Py_ssize_t a_row, a_column, b_row, c_row, d_row, depth
    real alpha, beta
    int last_lanes  # the columns in the last vector


cdef inline void accumulate(vec* sums, real a, const vec* b, int vectors) noexcept nogil:
    cdef int v
    for v in range(vectors):
        sums[v] = sums[v] + splat(a) * b[v]


cdef inline void write_row(const Tile* t, int row, const vec* sums, int vectors) noexcept nogil:
    cdef int v
    cdef vec value
    cdef real* c = t.c + row * t.c_row
    cdef const real* d = t.d + row * t.d_row
    for v in range(vectors):
        value = splat(t.alpha) * sums[v]
        if v < vectors - 1:
            store(c + v * LANES, value if t.d == NULL else value + splat(t.beta) * load(d + v * LANES))
        else:
            if t.d != NULL:
                value = value + splat(t.beta) * load_first(d + v * LANES, t.last_lanes)
            store_first(c + v * LANES, value, t.last_lanes)


cdef inline void multiply_tile(const Tile* tile, int rows, int vectors) noexcept nogil:
    # The rows are spelt out, because only a short loop is sure to be unrolled into registers.
    cdef Tile t = tile[0]
    cdef vec[4] s0, s1, s2, s3, s4, s5, b
    cdef const real* a = t.a
    cdef const real* source = t.b
    cdef Py_ssize_t _
    cdef int v
    for v in range(vectors):
        s0[v] = s1[v] = s2[v] = s3[v] = s4[v] = s5[v] = zero
    for _ in range(t.depth):
        for v in range(vectors):
            b[v] = load(source + v * LANES)
        accumulate(s0, a[0], b, vectors)
        if rows > 1:
            accumulate(s1, a[t.a_row], b, vectors)
        if rows > 2:
            accumulate(s2, a[2 * t.a_row], b, vectors)
        if rows > 3:
            accumulate(s3, a[3 * t.a_row], b, vectors)
        if rows > 4:
            accumulate(s4, a[4 * t.a_row], b, vectors)
        if rows > 5:
            accumulate(s5, a[5 * t.a_row], b, vectors)
        a += t.a_column
        source += t.b_row
    write_row(&t, 0, s0, vectors)
    if rows > 1:
        write_row(&t, 1, s1, vectors)
    if rows > 2:
        write_row(&t, 2, s2, vectors)
    if rows > 3:
        write_row(&t, 3, s3, vectors)
    if rows > 4:
        write_row(&t, 4, s4, vectors)
    if rows > 5:
        write_row(&t, 5, s5, vectors)


cdef inline void multiply_rows(const Tile* tile, int rows, int vectors) noexcept nogil:
    if rows == 6:
        multiply_tile(tile, 6, vectors)
    elif rows == 5:
        multiply_tile(tile, 5, vectors)
    elif rows == 4:
        multiply_tile(tile, 4, vectors)
    elif rows == 3:
        multiply_tile(tile, 3, vectors)
    elif rows == 2:
        multiply_tile(tile, 2, vectors)
    else:
        multiply_tile(tile, 1, vectors)


cdef void run_tile(const Tile* tile, int rows, int vectors) noexcept nogil:
    if TILE_VECTORS == 4 and vectors == 4:
        multiply_rows(tile, rows, 4)
    elif TILE_VECTORS == 4 and vectors == 3:
        multiply_rows(tile, rows, 3)
    elif vectors == 2:
        multiply_rows(tile, rows, 2)
    else:
        multiply_rows(tile, rows, 1)
