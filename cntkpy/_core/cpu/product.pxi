# Matrix products. Large ones go to BLAS; the rest are tiled here, with the right operand in panels.
#
# A panel is a few vectors' worth of columns, stored row after row. A packed matrix is its panels in order.
# Panels are as equal as can be and their number is a multiple of the threads, which each keep the same ones.

cdef enum:
    MOST_DEPTH = 2048 // TILE_VECTORS
    MOST_TRANSPOSED_DEPTH = 256
    BAND_TILES = 8
    LEAST_TURNING_BYTES = 65536
    NEAR_BYTES = 2 << 20  # beyond this, a and c are fetched ahead
    GROUP_BYTES = 393216  # the panels in use at one time: well within L2
    LEAST_PRODUCT_WORK = 150000
    PARTIAL_BYTES = SCRATCH_BYTES // 2  # the end of the caller's scratch, which panels leave free
    LEAST_BLAS_SIDE = 256

cdef struct ProductJob:
    Gemm gemm
    bint packed
    bint by_rows
    Py_ssize_t vectors
    Py_ssize_t panels


cdef inline void choose_panels(ProductJob* job, Py_ssize_t threads) noexcept nogil:
    job.vectors = ceil_div(job.gemm.n, LANES)
    job.panels = ceil_div(job.vectors, TILE_VECTORS)
    if job.panels > threads:
        job.panels = ceil_div(job.panels, threads) * threads


cdef inline Py_ssize_t panel_start(const ProductJob* job, Py_ssize_t panel) noexcept nogil:
    """The panel's first column."""
    return panel * job.vectors // job.panels * LANES


cdef void pack_panel(
    real* target, const Gemm* g, Py_ssize_t first_row, Py_ssize_t depth, Py_ssize_t column, Py_ssize_t width
) noexcept nogil:
    cdef Py_ssize_t row, columns = min(width, g.n - column)
    for row in range(depth if columns < width else 0):
        store(target + (row + 1) * width - LANES, zero)
    copy_matrix(
        target, width, <real*>g.b + first_row * g.b_row + column * g.b_column, g.b_row, g.b_column, depth, columns
    )


cdef void pack_band(
    real* target, const real* a, Py_ssize_t stride, Py_ssize_t depth, Py_ssize_t rows, Py_ssize_t first
) noexcept nogil:
    """Copy the rows of some tiles from a transposed a, using whole cache lines of it. The last tile must be full."""
    cdef Py_ssize_t starts[BAND_TILES + 1]
    cdef const real* line
    cdef Py_ssize_t i, tile, tiles = ceil_div(rows, TILE_ROWS), count = min(<Py_ssize_t>BAND_TILES, tiles - first)
    for tile in range(count + 1):
        starts[tile] = rows * (first + tile) // tiles
    for i in range(depth):
        line = a + i * stride
        prefetch_matrix(line + 16 * stride + starts[0], 0, 1, (BAND_TILES + 2) * TILE_ROWS)
        for tile in range(count):
            memcpy(target + (tile * (depth + 2) + i) * TILE_ROWS, line + starts[tile], TILE_ROWS * sizeof(real))


cdef void multiply_group(
    const ProductJob* job, Share* share, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t first_panel,
    Py_ssize_t panels, Py_ssize_t inner, Py_ssize_t depth, bint backwards,
) noexcept nogil:
    """Rows `start` to `stop` of the result in the given panels, over `depth` terms from the term `inner`."""
    cdef const Gemm* g = &job.gemm
    cdef Py_ssize_t columns[65]
    cdef Py_ssize_t strides[64]
    cdef const real* sources[64]
    cdef bint is_shared = job.packed and share.count > 1
    cdef bint is_far = is_shared or g.m * (g.n + g.k) * sizeof(real) > NEAR_BYTES
    cdef Py_ssize_t i, p, number, width, row, next_row = start, tiles = ceil_div(stop - start, TILE_ROWS)
    cdef Py_ssize_t part = ceil_div(depth, panels)
    cdef real* spare = <real*>share.scratch
    cdef Tile tile
    for p in range(panels + 1):
        columns[p] = panel_start(job, first_panel + p)
    for p in range(panels):
        strides[p] = width = columns[p + 1] - columns[p]
        if job.packed:
            sources[p] = <real*>g.b + columns[p] * g.k + inner * width
        elif g.b_column == 1 and columns[p + 1] <= g.n and (tiles <= 2 or g.b_row == width):
            sources[p], strides[p] = <real*>g.b + inner * g.b_row + columns[p], g.b_row
        else:
            pack_panel(spare, g, inner, depth, columns[p], width)
            sources[p] = spare
            spare += depth * width
    if is_shared and g.a_column == 1:
        prefetch_matrix(<real*>g.a + start * g.a_row + inner, g.a_row, min(stop - start, <Py_ssize_t>TILE_ROWS), depth)
    tile.depth, tile.c_row, tile.alpha = depth, g.c_row, <real>g.alpha
    tile.d_row, tile.beta = (g.c_row if inner else g.d_row), <real>(1 if inner else g.beta)
    # Sharing the rows out evenly leaves no tile with just one, which would be far slower than its share.
    for number in range(tiles):
        row, next_row = next_row, start + (stop - start) * (number + 1) // tiles
        tile.a, tile.a_row, tile.a_column = <real*>g.a + row * g.a_row + inner * g.a_column, g.a_row, g.a_column
        if g.a_row == 1 and g.a_column > 2 * LANES and panels > 1 and tiles >= TILE_ROWS:
            if number % BAND_TILES == 0:
                pack_band(spare, <real*>g.a + start + inner * g.a_column, g.a_column, depth, stop - start, number)
            tile.a, tile.a_column = spare + number % BAND_TILES * (depth + 2) * TILE_ROWS, TILE_ROWS
        for i in range(panels):
            p = panels - 1 - i if backwards else i
            tile.b, tile.b_row = sources[p], strides[p]
            tile.c = <real*>g.c + row * g.c_row + columns[p]
            tile.d = tile.c if inner else <real*>NULL if g.d == NULL else <real*>g.d + row * g.d_row + columns[p]
            tile.last_lanes = min(<Py_ssize_t>LANES, g.n - columns[p + 1] + LANES)
            if is_far:
                prefetch_matrix(tile.c, g.c_row, next_row - row, columns[p + 1] - columns[p], True)
            if is_far and tile.d != NULL and tile.d != tile.c:
                prefetch_matrix(tile.d, tile.d_row, next_row - row, columns[p + 1] - columns[p])
            if is_far and tile.a_column == 1 and next_row < stop:
                prefetch_matrix(tile.a + (next_row - row) * g.a_row + p * part, g.a_row, TILE_ROWS, part)
            run_tile(&tile, next_row - row, (columns[p + 1] - columns[p]) // LANES)
        if number % 256 == 255 and share.team.interrupted(share.team):
            return


cdef void product_share(void* argument, Share* share) noexcept nogil:
    cdef const ProductJob* job = <ProductJob*>argument
    cdef const Gemm* g = &job.gemm
    cdef Py_ssize_t start = 0, stop = g.m, panel = 0, last = job.panels, first, inner, count
    # A transposed a is copied for each group, so its groups are wider and less deep.
    cdef Py_ssize_t deepest = MOST_TRANSPOSED_DEPTH if g.a_row == 1 and g.m > 1 else MOST_DEPTH
    cdef Py_ssize_t depth = g.k if g.k <= deepest else ceil_div(g.k, ceil_div(g.k, deepest))
    cdef Py_ssize_t group = min(64, GROUP_BYTES // (max(depth, 1) * TILE_VECTORS * LANES * <Py_ssize_t>sizeof(real)))
    if job.by_rows:
        start, stop = share_start(share, g.m), share_stop(share, g.m)
    else:
        panel, last = share_start(share, job.panels), share_stop(share, job.panels)
    cdef bint backwards = g.k * g.n * sizeof(real) > LEAST_TURNING_BYTES and turns_back(g.b)
    while panel < last:
        count = min(group, last - panel)
        first, inner = (last - count if backwards else panel), 0
        while True:
            multiply_group(job, share, start, stop, first, count, inner, min(depth, g.k - inner), backwards)
            inner += depth
            if share.team.interrupted(share.team):
                return
            if inner >= g.k:
                break
        panel, last = (panel, last - count) if backwards else (panel + count, last)


cdef inline real* partial_product(const Gemm* g, Share* share, Py_ssize_t index) noexcept nogil:
    return <real*>(share.team.scratch + SCRATCH_BYTES - PARTIAL_BYTES) + (index - 1) * g.m * g.n


cdef void depth_share(void* argument, Share* share) noexcept nogil:
    """The terms from this thread's rows of b. All threads but the first leave theirs to `add_partials`."""
    cdef ProductJob job = (<ProductJob*>argument)[0]
    cdef Gemm* g = &job.gemm
    cdef Py_ssize_t start = share_start(share, g.k)
    cdef Share whole = Share(share.team, 0, 1, share.scratch)
    g.k = share_stop(share, g.k) - start
    g.a += start * g.a_column * sizeof(real)
    g.b += start * g.b_row * sizeof(real)
    if share.index:
        g.c, g.c_row, g.d = <char*>partial_product(g, share, share.index), g.n, <char*>NULL
    product_share(&job, &whole)


cdef void add_partials(void* argument, Share* share) noexcept nogil:
    cdef const Gemm* g = &(<ProductJob*>argument).gemm
    cdef Py_ssize_t row, index
    for row in range(share_start(share, g.m), share_stop(share, g.m)):
        for index in range(1, share.count):
            add_scaled(<real*>g.c + row * g.c_row, partial_product(g, share, index) + row * g.n, 1, g.n)


cdef inline bint suits_blas(const Gemm* g, const Team* team) noexcept nogil:
    """The tiles outrun BLAS for longest with wide vectors and few threads, as each thread reads all of one operand."""
    cdef double least = 2.0**33 if sizeof(vec) >= 32 and team.threads <= 4 else 2.0**30
    return team.threads == team.owners and min(g.m, g.n, g.k) >= LEAST_BLAS_SIDE and <double>g.m * g.n * g.k >= least


cdef void multiply(const Gemm* g, bint packed, Team* team) noexcept nogil:
    cdef ProductJob job
    cdef Py_ssize_t shares
    if g.m == 0 or g.n == 0:
        return
    if not packed and suits_blas(g, team) and team.blas(team, g, sizeof(real)):
        return
    if not packed and multiply_by_dots(g, team, LEAST_PRODUCT_WORK):
        return
    job.gemm, job.packed = g[0], packed
    if not packed and g.n == g.c_row == g.a_row == 1 and g.m > 1 and (g.d == NULL or g.d_row == 1):
        # A column is better computed as the row that is its transpose.
        job.gemm.m, job.gemm.n, job.gemm.a, job.gemm.b, job.gemm.a_column = 1, g.m, g.b, g.a, g.b_row
        job.gemm.b_row, job.gemm.b_column = g.a_column, 1
        g = &job.gemm
    choose_panels(&job, team.owners if packed else team.threads)
    # Few rows cost nearly as much as a whole tile, since reading b bounds them. Writing c bounds few terms.
    shares = shares_for(team, <double>max(g.m, TILE_ROWS) * job.vectors * LANES * max(g.k, 8), LEAST_PRODUCT_WORK)
    if shares > 1 and not packed and g.b_column == 1 and g.k >= 4 * shares * max(g.m, 32) and g.k * g.n >= 65536:
        # Weights are updated, and used by the backward pass, row by row: no row has to move to another core.
        if (shares - 1) * g.m * g.n * sizeof(real) <= PARTIAL_BYTES:
            job.by_rows = False
            team.run(team, depth_share, &job, shares)
            team.run(team, add_partials, &job, shares)
            return
    # A transposed a marks a weight's gradient, whose rows should stay with the threads that go on to update them.
    cdef bint prefers_rows = g.m > g.n or job.panels < shares or (g.a_row == 1 and g.m >= 64 * shares)
    job.by_rows = shares > 1 and g.m >= TILE_ROWS * shares and prefers_rows
    team.run(team, product_share, &job, shares if job.by_rows else min(shares, job.panels))


cdef int product_kernel(const Call* call, Team* team) noexcept nogil:
    """c = alpha * a @ b + (d, or else beta * c), in each row or summed over the rows.

    Operands: c, a, b and perhaps d, all of rank 2. The columns of c and d are adjacent.
    Options: whether b is packed; whether to sum over the rows.
    """
    cdef const Tensor* c = &call.operands[0]
    cdef const Tensor* a = &call.operands[1]
    cdef const Tensor* b = &call.operands[2]
    cdef const Tensor* d = &call.operands[3] if call.count > 3 else &call.operands[0] if call.beta else <Tensor*>NULL
    cdef bint summed = call.options[1]
    cdef Py_ssize_t row, rows = a.rows if summed else c.rows, d_step = 0
    cdef Gemm g
    g.m, g.n, g.k, g.alpha, g.beta = c.shape[0], c.shape[1], a.shape[1], call.alpha, 1 if call.count > 3 else call.beta
    g.a, g.a_row, g.a_column = a.data, a.strides[0], a.strides[1]
    g.b, g.b_row, g.b_column = b.data, b.strides[0], b.strides[1]
    g.c, g.c_row, g.d, g.d_row = c.data, c.strides[0], <char*>NULL, 0
    if d != NULL:
        g.d, g.d_row, d_step = d.data, (0 if d.shape[0] == 1 else d.strides[0]), d.row_stride
    # Where the strides allow, all the rows make one product.
    if summed:
        if g.k == 1:
            g.a_column, g.b_row = a.row_stride, b.row_stride
        if rows == 0 or (a.row_stride == g.k * g.a_column and b.row_stride == g.k * g.b_row):
            g.k, rows = g.k * rows, 1
    elif b.row_stride == 0 and rows != 1:
        if g.m == 1:
            g.a_row, g.c_row, g.d_row = a.row_stride, c.row_stride, d_step
        if a.row_stride == g.m * g.a_row and c.row_stride == g.m * g.c_row and d_step == g.m * g.d_row:
            g.m, rows = g.m * rows, 1
    for row in range(rows):
        multiply(&g, call.options[0], team)
        if rows > 1 and team.interrupted(team):
            break
        g.a += a.row_stride * sizeof(real)
        g.b += b.row_stride * sizeof(real)
        if summed:
            g.d, g.d_row, g.beta = g.c, g.c_row, 1
        else:
            g.c += c.row_stride * sizeof(real)
            g.d += d_step * sizeof(real)
    return 0


cdef void pack_share(void* argument, Share* share) noexcept nogil:
    cdef const ProductJob* job = <ProductJob*>argument
    cdef const Gemm* g = &job.gemm
    cdef Py_ssize_t panel, column
    for panel in range(share_start(share, job.panels), share_stop(share, job.panels)):
        column = panel_start(job, panel)
        pack_panel(<real*>g.c + column * g.k, g, 0, g.k, column, panel_start(job, panel + 1) - column)


cdef int pack_kernel(const Call* call, Team* team) noexcept nogil:
    """Operands: the packed matrix, with room for its width rounded up to 16; a matrix."""
    cdef const Tensor* b = &call.operands[1]
    cdef ProductJob job
    job.gemm.k, job.gemm.n, job.gemm.c = b.shape[0], b.shape[1], call.operands[0].data
    job.gemm.b, job.gemm.b_row, job.gemm.b_column = b.data, b.strides[0], b.strides[1]
    choose_panels(&job, team.owners)
    team.run(team, pack_share, &job, shares_for(team, b.size * TILE_ROWS, LEAST_PRODUCT_WORK))
    return 0


register("product", product_kernel)
register("pack", pack_kernel)
