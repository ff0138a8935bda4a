# Reduction of an elementwise program's value into a result that lacks some axes.
#
# Of the two axes of a block, one is kept and one is folded. A tile is the run of results along the kept one.
# Its partial results are vectors, moved into doubles before their rounding errors add up.

from libc.math cimport exp, fabs, log1p


cdef enum Fold:
    SUM, MAXIMUM, MINIMUM, PRODUCT, LOG_SUM

cdef enum:
    FOLDS_BEFORE_FLUSH = 64
    LEAST_REDUCE_WORK = 65536
    MOST_PARTS = 16
    PARTS_SIZE = 32768
    # Where the tile's memory starts in a thread's scratch, after the registers.
    TILE_SCRATCH = MAX_SLOTS * (BLOCK_BYTES + 64)

cdef struct ReduceJob:
    const Call* call
    Fold fold
    bint folds_columns
    Py_ssize_t steps, x, y  # if the program's last step is left out, the fold multiplies the slots x and y itself
    Py_ssize_t kept_axes  # these come first; the others before the block's two are folded
    Py_ssize_t tile_size, tiles_per_line, tiles
    Py_ssize_t chunk_size, chunks_per_line, chunks
    double* parts  # when threads split the chunks and not the tiles: all the results from each
    Py_ssize_t part_size
    Space space


cdef inline double identity(Fold fold) noexcept nogil:
    return 0 if fold == SUM else 1 if fold == PRODUCT else INFINITY if fold == MINIMUM else -INFINITY


cdef inline double fold_doubles(Fold fold, double x, double y) noexcept nogil:
    if fold == SUM:
        return x + y
    if fold == PRODUCT:
        return x * y
    if fold == MINIMUM:
        return x if x < y or x != x else y
    cdef double top = x if x > y or x != x else y
    return top if fold == MAXIMUM else top + log1p(1 if x == y else exp(-fabs(x - y)))


cdef struct Terms:
    # What is folded: x, or else x * y.
    Slot x, y
    bint is_product


cdef inline vec term_at(Terms terms, Py_ssize_t row, Py_ssize_t i, int lanes=LANES) noexcept nogil:
    cdef vec value = load_up_to(terms.x.data + row * terms.x.row_stride + i * terms.x.advance, lanes)
    if terms.is_product:
        return value * load_up_to(terms.y.data + row * terms.y.row_stride + i * terms.y.advance, lanes)
    return value


cdef inline vec four_terms(
    Combine combine, Terms terms, Py_ssize_t row, Py_ssize_t i, int down, int along
) noexcept nogil:
    return combine(
        combine(term_at(terms, row, i), term_at(terms, row + down, i + along)),
        combine(term_at(terms, row + 2 * down, i + 2 * along), term_at(terms, row + 3 * down, i + 3 * along)),
    )


cdef inline void fold_rows(Combine combine, vec* partial, Terms terms, Block block) noexcept nogil:
    cdef Py_ssize_t row = 0, i, whole = block.columns // LANES, rest = block.columns % LANES
    while row + 4 <= block.rows:
        for i in range(whole):
            partial[i] = combine(partial[i], four_terms(combine, terms, row, i, 1, 0))
        row += 4
    for row in range(row, block.rows):
        for i in range(whole):
            partial[i] = combine(partial[i], term_at(terms, row, i))
    for row in range(block.rows if rest else 0):
        partial[whole] = combine(partial[whole], term_at(terms, row, whole, rest))


cdef inline void fold_columns(Combine combine, vec neutral, vec* partial, Terms terms, Block block) noexcept nogil:
    """The quarters of a row are read side by side, since memory serves several streams faster than one."""
    cdef Py_ssize_t row, i, whole = block.columns // LANES, rest = block.columns % LANES, quarter = whole // 4
    cdef vec total
    for row in range(block.rows):
        total = neutral
        for i in range(quarter):
            total = combine(total, four_terms(combine, terms, row, i, 0, quarter))
        for i in range(4 * quarter, whole):
            total = combine(total, term_at(terms, row, i))
        if rest:
            total = combine(total, when(first_lanes(rest), term_at(terms, row, whole, rest), neutral))
        partial[row] = combine(partial[row], total)


cdef inline void reduce_tile(
    Combine combine, Fold fold, const ReduceJob* job, Share* share, real** tile_origins, Py_ssize_t position,
    Py_ssize_t size, Py_ssize_t start, Py_ssize_t stop, double* totals, bint is_product=False,
) noexcept nogil:
    """totals[:size] = chunks `start` to `stop` folded, for the tile at `position` along the kept axis."""
    cdef const Call* call = job.call
    cdef const Space* space = &job.space
    cdef Py_ssize_t length = space.shape[space.rank - (1 if job.folds_columns else 2)]
    cdef Py_ssize_t vectors = size if job.folds_columns else ceil_div(size, LANES)
    cdef Py_ssize_t chunk, offset, i, pending = 0
    cdef vec* partial = <vec*>(share.scratch + TILE_SCRATCH)
    cdef vec neutral = splat(identity(fold))
    cdef real* origins[MAX_OPERANDS]
    cdef Slot slots[MAX_SLOTS]
    cdef Block block
    for i in range(size):
        totals[i] = identity(fold)
    for chunk in range(start, stop):
        for i in range(0 if pending else vectors):
            partial[i] = neutral
        memcpy(origins, tile_origins, call.count * sizeof(real*))
        locate(origins, space, job.kept_axes, space.rank - 2, chunk // job.chunks_per_line, call.count)
        offset = chunk % job.chunks_per_line * job.chunk_size
        if job.folds_columns:
            block.rows, block.columns = size, min(job.chunk_size, length - offset)
            run_block(call, space, origins, position, offset, block, slots, share.scratch, job.steps)
            fold_columns(combine, neutral, partial, Terms(slots[job.x], slots[job.y], is_product), block)
            pending += ceil_div(block.columns, 4 * BLOCK_SIZE)
        else:
            block.rows, block.columns = min(job.chunk_size, length - offset), size
            run_block(call, space, origins, offset, position, block, slots, share.scratch, job.steps)
            fold_rows(combine, partial, Terms(slots[job.x], slots[job.y], is_product), block)
            pending += block.rows
        if pending >= FOLDS_BEFORE_FLUSH or chunk == stop - 1:
            pending = 0
            if job.folds_columns:
                for i in range(size):
                    totals[i] = fold_doubles(fold, totals[i], across(combine, partial[i]))
            else:
                for i in range(size):
                    totals[i] = fold_doubles(fold, totals[i], (<real*>partial)[i])
            if share.team.interrupted(share.team):
                return


cdef void finish_tile(const ReduceJob* job, real* result, Py_ssize_t size, const double* totals) noexcept nogil:
    cdef Py_ssize_t i, stride = job.space.strides[job.space.rank - (2 if job.folds_columns else 1)][0]
    cdef double alpha = job.call.alpha, beta = job.call.beta
    for i in range(size):
        result[i * stride] = <real>(alpha * totals[i] + beta * result[i * stride] if beta else alpha * totals[i])


cdef void reduce_share(void* argument, Share* share) noexcept nogil:
    cdef ReduceJob* job = <ReduceJob*>argument
    cdef const Space* space = &job.space
    cdef Py_ssize_t kept = space.rank - (2 if job.folds_columns else 1)
    cdef Py_ssize_t tile, i, position, size, first = 0, last = job.tiles, start = 0, stop = job.chunks
    cdef double* totals = <double*>(share.scratch + TILE_SCRATCH + BLOCK_BYTES)
    cdef real* origins[MAX_OPERANDS]
    if job.parts == NULL:
        first, last = share_start(share, job.tiles), share_stop(share, job.tiles)
    else:
        start, stop = share_start(share, job.chunks), share_stop(share, job.chunks)
    for tile in range(first, last):
        for i in range(job.call.count):
            origins[i] = <real*>job.call.operands[i].data
        locate(origins, space, 0, job.kept_axes, tile // job.tiles_per_line, job.call.count)
        position = tile % job.tiles_per_line * job.tile_size
        size = min(job.tile_size, space.shape[kept] - position)
        if job.parts != NULL:
            totals = job.parts + share.index * job.part_size + position
        if job.steps < job.call.options[STEP_COUNT]:
            reduce_tile(plus, SUM, job, share, origins, position, size, start, stop, totals, True)
        elif job.fold == SUM:
            reduce_tile(plus, SUM, job, share, origins, position, size, start, stop, totals)
        elif job.fold == MAXIMUM:
            reduce_tile(larger, MAXIMUM, job, share, origins, position, size, start, stop, totals)
        elif job.fold == MINIMUM:
            reduce_tile(smaller, MINIMUM, job, share, origins, position, size, start, stop, totals)
        elif job.fold == PRODUCT:
            reduce_tile(times, PRODUCT, job, share, origins, position, size, start, stop, totals)
        else:
            reduce_tile(log_add, LOG_SUM, job, share, origins, position, size, start, stop, totals)
        if share.team.stopped:
            return
        if job.parts == NULL:
            finish_tile(job, origins[0] + position * space.strides[kept][0], size, totals)


cdef void arrange_axes(ReduceJob* job, Py_ssize_t count) noexcept nogil:
    """Order the axes: kept, folded, then the innermost axis with the innermost one of the other sort before it."""
    cdef Space* space = &job.space
    cdef Py_ssize_t axis
    if space.rank == 0:
        insert_unit_axis(space, 0, count)
    job.folds_columns = space.strides[space.rank - 1][0] == 0
    axis = space.rank - 2
    while axis >= 0 and (space.strides[axis][0] == 0) == job.folds_columns:
        axis -= 1
    if axis < 0:
        insert_unit_axis(space, space.rank - 1, count)
    else:
        move_axis(space, axis, space.rank - 2, count)
    job.kept_axes = 0
    for axis in range(space.rank - 2):
        if space.strides[axis][0]:
            move_axis(space, axis, job.kept_axes, count)
            job.kept_axes += 1


cdef inline void choose_terms(ReduceJob* job, const int64_t* program) noexcept nogil:
    job.steps, job.x, job.y = program[STEP_COUNT], program[FOLDED_SLOT], program[FOLDED_SLOT]
    cdef const int64_t* last = program + HEADER_LENGTH + (job.steps - 1) * STEP_LENGTH
    if job.fold == SUM and job.steps and last[1] == job.x and last[0] in (OPCODE_SQR, OPCODE_ELEMENTWISE_PRODUCT):
        job.steps, job.x, job.y = job.steps - 1, last[2], last[3]


cdef int reduce_kernel(const Call* call, Team* team) noexcept nogil:
    """result = beta * result + alpha * fold(program). Operands: the result, then inputs. Options: the program."""
    cdef ReduceJob job
    cdef Space* space = &job.space
    cdef double size = survey(space, call)
    cdef Py_ssize_t shares = shares_for(team, size * (call.options[STEP_COUNT] + call.count), LEAST_REDUCE_WORK)
    cdef Py_ssize_t axis, i, part, kept, folded
    if call.operands[0].rows * call.operands[0].size == 0:
        return 0
    job.call, job.fold, job.parts = call, <Fold>call.options[FOLD], <double*>NULL
    choose_terms(&job, call.options)
    arrange_axes(&job, call.count)
    cdef Block block = block_for(space)
    kept, folded = space.shape[space.rank - 1], space.shape[space.rank - 2]
    job.tile_size, job.chunk_size = block.columns, block.rows
    if job.folds_columns:
        kept, folded = folded, kept
        job.tile_size, job.chunk_size = block.rows, block.columns
    if job.steps == 0 and space.strides[space.rank - 1][job.x] == space.strides[space.rank - 1][job.y] == 1:
        # No register is used, so a block may have more rows.
        if not job.folds_columns:
            job.chunk_size = max(1, min(<Py_ssize_t>FOLDS_BEFORE_FLUSH, ceil_div(folded, shares)))
        elif job.chunk_size < BLOCK_SIZE:
            job.tile_size = BLOCK_VECTORS
        else:
            job.chunk_size = 16 * BLOCK_SIZE
    job.tiles = job.tiles_per_line = ceil_div(kept, job.tile_size)
    job.chunks = job.chunks_per_line = ceil_div(folded, job.chunk_size)
    for axis in range(space.rank - 2):
        if axis < job.kept_axes:
            job.tiles *= space.shape[axis]
        else:
            job.chunks *= space.shape[axis]
    # Threads that split the chunks keep to the rows that they wrote, and those are still in their caches.
    job.part_size = ceil_div(kept, 16) * 16
    cdef bint by_chunks = job.tiles == job.tiles_per_line and not job.folds_columns and folded >= 32 * shares
    by_chunks &= shares <= MOST_PARTS and shares * job.part_size <= PARTS_SIZE
    if shares == 1 or not (job.tiles == 1 or by_chunks):
        team.run(team, reduce_share, &job, min(shares, job.tiles))
        return 0
    shares = min(shares, MOST_PARTS)
    job.parts = <double*>(team.scratch + SCRATCH_BYTES) - PARTS_SIZE
    team.run(team, reduce_share, &job, shares)
    for part in range(1, shares):
        for i in range(kept):
            job.parts[i] = fold_doubles(job.fold, job.parts[i], job.parts[part * job.part_size + i])
    if not team.stopped:
        finish_tile(&job, <real*>call.operands[0].data, kept, job.parts)
    return 0


register("reduce", reduce_kernel)
