# The inner loop of matrix products: up to six rows by TILE_VECTORS vectors of the result, held in registers.

cdef enum:
    TILE_ROWS = 6
    NARROW_TILE_ROWS = 8  # a tile of one vector needs more rows to keep the multipliers busy

cdef enum Reading:
    STRIDED  # a[i, k] is at i * a_row + k * a_column
    INDEXED  # a[i, k] is at row_offsets[i] + term_offsets[k]
    LANEWISE  # as INDEXED, but a row of vectors starts there: each column has an `a` of its own

cdef struct Tile:
    # c = alpha * a @ b + beta * d. The rows of b can be read in whole vectors; d may be NULL.
    const real* a
    const real* b
    real* c
    const real* d
    Py_ssize_t a_row, a_column, b_row, c_row, d_row, depth
    real alpha, beta
    int last_lanes  # the columns in the last vector
    # The rest is not read by a STRIDED tile. The pointers to numbers may be NULL.
    const Py_ssize_t* row_offsets
    const Py_ssize_t* term_offsets
    const real* bias  # one row, added to each
    const real* gate  # laid out as c, which is zeroed where this is not positive
    bint rectified


cdef inline vec load_part(const Tile* t, const real* row, int v, int vectors) noexcept nogil:
    return load(row + v * LANES) if v < vectors - 1 else load_first(row + v * LANES, t.last_lanes)


cdef inline void accumulate(
    vec* sums, const Tile* t, const real* a, const vec* b, int vectors, Reading reading
) noexcept nogil:
    cdef int v
    for v in range(vectors):
        sums[v] = sums[v] + (load_part(t, a, v, vectors) if reading == LANEWISE else splat(a[0])) * b[v]


cdef inline void accumulate_term(vec* sums, const Tile* t, Py_ssize_t k, int vectors) noexcept nogil:
    cdef int v
    for v in range(vectors):
        sums[v] = sums[v] + splat(t.a[k * t.a_column]) * load(t.b + k * t.b_row + v * LANES)


cdef inline void write_row(const Tile* t, int row, vec* sums, int vectors, Reading reading) noexcept nogil:
    cdef int v
    cdef real* c = t.c + row * t.c_row
    if reading == STRIDED:
        for v in range(vectors):
            sums[v] = splat(t.alpha) * sums[v]
    if t.d != NULL:
        for v in range(vectors):
            sums[v] = sums[v] + splat(t.beta) * load_part(t, t.d + row * t.d_row, v, vectors)
    if reading != STRIDED and t.rectified:
        for v in range(vectors):
            sums[v] = when(lt(sums[v], zero), zero, sums[v])
    if reading != STRIDED and t.gate != NULL:
        for v in range(vectors):
            sums[v] = when(lt(zero, load_part(t, t.gate + row * t.c_row, v, vectors)), sums[v], zero)
    for v in range(vectors - 1):
        store(c + v * LANES, sums[v])
    store_first(c + (vectors - 1) * LANES, sums[vectors - 1], t.last_lanes)


cdef inline void multiply_tile(const Tile* tile, int rows, int vectors, Reading reading) noexcept nogil:
    # The rows are spelt out, because only a short loop is sure to be unrolled into registers.
    cdef Tile t = tile[0]
    cdef vec[4] s0, s1, s2, s3, s4, s5, s6, s7, b
    cdef Py_ssize_t[NARROW_TILE_ROWS] at
    cdef const real* a
    cdef const real* source = t.b
    cdef Py_ssize_t k, first = 0
    cdef int v
    for v in range(rows):
        at[v] = v * t.a_row if reading == STRIDED else t.row_offsets[v]
    for v in range(vectors):
        b[v] = zero if reading == STRIDED or t.bias == NULL else load_part(&t, t.bias, v, vectors)
        s0[v] = s1[v] = s2[v] = s3[v] = s4[v] = s5[v] = s6[v] = s7[v] = b[v]
    if reading == STRIDED and rows == 1 and vectors <= 2:
        # One chain of additions would leave the multipliers waiting, so there are four.
        while first + 4 <= t.depth:
            accumulate_term(s0, &t, first, vectors)
            accumulate_term(s1, &t, first + 1, vectors)
            accumulate_term(s2, &t, first + 2, vectors)
            accumulate_term(s3, &t, first + 3, vectors)
            first += 4
        for v in range(vectors):
            s0[v] = (s0[v] + s1[v]) + (s2[v] + s3[v])
        source += first * t.b_row
    for k in range(first, t.depth):
        a = t.a + (k * t.a_column if reading == STRIDED else t.term_offsets[k])
        for v in range(vectors):
            b[v] = load(source + v * LANES)
        accumulate(s0, &t, a + at[0], b, vectors, reading)
        if rows > 1:
            accumulate(s1, &t, a + at[1], b, vectors, reading)
        if rows > 2:
            accumulate(s2, &t, a + at[2], b, vectors, reading)
        if rows > 3:
            accumulate(s3, &t, a + at[3], b, vectors, reading)
        if rows > 4:
            accumulate(s4, &t, a + at[4], b, vectors, reading)
        if rows > 5:
            accumulate(s5, &t, a + at[5], b, vectors, reading)
        if rows > 6:
            accumulate(s6, &t, a + at[6], b, vectors, reading)
        if rows > 7:
            accumulate(s7, &t, a + at[7], b, vectors, reading)
        source += t.b_row
    write_row(&t, 0, s0, vectors, reading)
    if rows > 1:
        write_row(&t, 1, s1, vectors, reading)
    if rows > 2:
        write_row(&t, 2, s2, vectors, reading)
    if rows > 3:
        write_row(&t, 3, s3, vectors, reading)
    if rows > 4:
        write_row(&t, 4, s4, vectors, reading)
    if rows > 5:
        write_row(&t, 5, s5, vectors, reading)
    if rows > 6:
        write_row(&t, 6, s6, vectors, reading)
    if rows > 7:
        write_row(&t, 7, s7, vectors, reading)


cdef inline void multiply_rows(const Tile* tile, int rows, int vectors, Reading reading) noexcept nogil:
    if vectors == 1 and rows == 8:
        multiply_tile(tile, 8, vectors, reading)
    elif vectors == 1 and rows == 7:
        multiply_tile(tile, 7, vectors, reading)
    elif rows == 6:
        multiply_tile(tile, 6, vectors, reading)
    elif rows == 5:
        multiply_tile(tile, 5, vectors, reading)
    elif rows == 4:
        multiply_tile(tile, 4, vectors, reading)
    elif rows == 3:
        multiply_tile(tile, 3, vectors, reading)
    elif rows == 2:
        multiply_tile(tile, 2, vectors, reading)
    else:
        multiply_tile(tile, 1, vectors, reading)


cdef inline void multiply_vectors(const Tile* tile, int rows, int vectors, Reading reading) noexcept nogil:
    if TILE_VECTORS == 4 and vectors == 4:
        multiply_rows(tile, rows, 4, reading)
    elif TILE_VECTORS == 4 and vectors == 3:
        multiply_rows(tile, rows, 3, reading)
    elif vectors == 2:
        multiply_rows(tile, rows, 2, reading)
    else:
        multiply_rows(tile, rows, 1, reading)


cdef void run_tile(const Tile* tile, int rows, int vectors) noexcept nogil:
    multiply_vectors(tile, rows, vectors, STRIDED)
