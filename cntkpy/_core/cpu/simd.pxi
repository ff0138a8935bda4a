# simd.h as Cython sees it. A vector is declared as a number, which gives it the arithmetic operators.

cdef extern from "cpu/simd.h" nogil:
    ctypedef double real
    ctypedef double other_real
    ctypedef double vec
    ctypedef int bits
    enum:
        REAL_BITS
        LANES
        TILE_VECTORS
    const vec zero
    const vec one
    vec splat(double)
    real lane(vec, int)
    void prefetch(const void*)
    void prefetch_far(const void*)
    void prefetch_to_write(const void*)
    bint turns_back(const void*)
    bits lt(vec, vec)
    bits le(vec, vec)
    bits eq(vec, vec)
    bits ne(vec, vec)
    bits first_lanes(int)
    unsigned lanes_below(vec, vec)
    int lowest_set "__builtin_ctz"(unsigned)
    vec when(bits, vec, vec)
    vec truth(bits)
    vec load(const real*)
    vec load_first(const real*, int)
    void store(real*, vec)
    void store_past_caches(real*, vec)
    void finish_stores_past_caches()
    void store_first(real*, vec, int)
    vec zip_low(vec, vec)
    vec zip_high(vec, vec)
    vec swap_lanes(vec, int)
    vec at_most(vec, vec)
    vec at_least(vec, vec)
    vec magnitude(vec)
    vec with_sign_of(vec, vec)
    vec nearest_whole(vec)
    vec power_of_two(vec)
    vec exponent_of(vec)
    vec times_power_of_two(vec, vec)
    vec root(vec)
    vec round_down(vec)
    vec each_sin(vec)
    vec each_cos(vec)
    vec each_tan(vec)
    vec each_pow(vec, vec)

ctypedef vec (*Combine)(vec, vec) noexcept nogil


cdef inline vec load_up_to(const real* source, Py_ssize_t count) noexcept nogil:
    return load(source) if count >= LANES else load_first(source, count)


cdef inline void store_up_to(real* target, vec value, Py_ssize_t count) noexcept nogil:
    if count >= LANES:
        store(target, value)
    else:
        store_first(target, value, count)


cdef inline void prefetch_matrix(
    const real* data, Py_ssize_t stride, int rows, Py_ssize_t columns, bint to_write=False
) noexcept nogil:
    cdef Py_ssize_t row, column = 0
    while column < columns:
        for row in range(rows):
            if to_write:
                prefetch_to_write(data + row * stride + column)
            else:
                prefetch_far(data + row * stride + column)
        column += 64 // sizeof(real)


cdef inline void copy_reals(real* target, const real* source, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i = 0
    while i + LANES <= count:
        store(target + i, load(source + i))
        i += LANES
    if i < count:
        store_first(target + i, load_first(source + i, count - i), count - i)


cdef inline void copy_past_caches(real* target, const real* source, Py_ssize_t count) noexcept nogil:
    """Whole cache lines are written without being read first, which saves a third of a copy's traffic."""
    cdef Py_ssize_t i = min(count, <Py_ssize_t>(-<size_t>target % 64 // sizeof(real)))
    cdef Py_ssize_t stop = count - (count - i) % (64 // sizeof(real))
    copy_reals(target, source, i)
    while i < stop:
        store_past_caches(target + i, load(source + i))
        i += LANES
    copy_reals(target + stop, source + stop, count - stop)


cdef inline void add_scaled(real* target, const real* source, real scale, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i = 0
    while i < count:
        store_up_to(
            target + i, load_up_to(target + i, count - i) + splat(scale) * load_up_to(source + i, count - i), count - i
        )
        i += LANES


cdef inline real across(Combine combine, vec value) noexcept nogil:
    """All the lanes combined."""
    if LANES > 8:
        value = combine(value, swap_lanes(value, 8))
    if LANES > 4:
        value = combine(value, swap_lanes(value, 4))
    if LANES > 2:
        value = combine(value, swap_lanes(value, 2))
    return lane(combine(value, swap_lanes(value, 1)), 0)


cdef inline void zip_halves(vec* target, const vec* source) noexcept nogil:
    cdef int i
    for i in range(LANES // 2):
        target[2 * i] = zip_low(source[i], source[i + LANES // 2])
        target[2 * i + 1] = zip_high(source[i], source[i + LANES // 2])


cdef inline void transpose_square(
    real* target, Py_ssize_t target_row, const real* source, Py_ssize_t source_row
) noexcept nogil:
    """LANES by LANES elements. Zipping the two halves of the rows log2(LANES) times transposes them."""
    cdef vec a[LANES]
    cdef vec b[LANES]
    cdef int i
    for i in range(LANES):
        a[i] = load(source + i * source_row)
    zip_halves(b, a)
    if LANES > 2:
        zip_halves(a, b)
    if LANES > 4:
        zip_halves(b, a)
    if LANES > 8:
        zip_halves(a, b)
    for i in range(LANES):
        store(target + i * target_row, a[i] if LANES == 4 or LANES == 16 else b[i])


cdef void copy_matrix(
    real* target, Py_ssize_t target_row, const real* source, Py_ssize_t source_row, Py_ssize_t source_column,
    Py_ssize_t rows, Py_ssize_t columns,
) noexcept nogil:
    """Copy a matrix of any strides into one whose columns are adjacent."""
    cdef Py_ssize_t row, column, whole_rows = 0, whole_columns = 0
    if source_column == 1:
        for row in range(rows):
            copy_reals(target + row * target_row, source + row * source_row, columns)
        return
    if source_row == 1 and rows >= LANES and columns >= LANES:
        # The last square in each direction overlaps the one before it.
        whole_rows, whole_columns = ceil_div(rows, LANES), ceil_div(columns, LANES)
        for column in range(whole_columns):
            for row in range(whole_rows):
                transpose_square(
                    target + min(row * LANES, rows - LANES) * target_row + min(column * LANES, columns - LANES),
                    target_row,
                    source + min(column * LANES, columns - LANES) * source_column + min(row * LANES, rows - LANES),
                    source_column,
                )
        return
    # With these strides spelt out, the compiler shuffles whole vectors.
    if columns == target_row == 2 and source_row == 1:
        for row in range(rows):
            target[2 * row], target[2 * row + 1] = source[row], source[row + source_column]
        return
    if source_column == 2:
        for row in range(rows):
            for column in range(columns):
                target[row * target_row + column] = source[row * source_row + 2 * column]
        return
    if columns < min(rows, 8):
        for column in range(columns):
            for row in range(rows):
                target[row * target_row + column] = source[row * source_row + column * source_column]
        return
    for row in range(rows):
        for column in range(columns):
            target[row * target_row + column] = source[row * source_row + column * source_column]
