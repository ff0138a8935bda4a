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
    # Where the tile's memory starts in a thread's scratch, after the registers.
    TILE_SCRATCH = MAX_SLOTS * (BLOCK_BYTES + 64)

cdef struct ReduceJob:
    const Call* call
    Fold fold
    bint folds_columns
    Py_ssize_t kept_axes  # these come first; the others before the block's two are folded
    Py_ssize_t tile_size, tiles_per_line, tiles
    Py_ssize_t chunk_size, chunks_per_line, chunks
    double* parts  # when threads split the chunks and not the tiles: BLOCK_SIZE results from each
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


cdef inline void fold_rows(Combine combine, vec* partial, const Slot* slot, Block block) noexcept nogil:
    cdef Py_ssize_t row, i, whole = block.columns // LANES, rest = block.columns % LANES
    cdef Py_ssize_t advance = slot.advance, stride = slot.row_stride
    cdef const real* data = slot.data
    cdef const real* p
    row = 0
    while row + 4 <= block.rows:
        for i in range(whole):
            p = data + i * advance
            partial[i] = combine(
                partial[i],
                combine(combine(load(p), load(p + stride)), combine(load(p + 2 * stride), load(p + 3 * stride))),
            )
        data += 4 * stride
        row += 4
    for row in range(row, block.rows):
        for i in range(whole):
            partial[i] = combine(partial[i], load(data + i * advance))
        data += stride
    for row in range(block.rows if rest else 0):
        partial[whole] = combine(partial[whole], load_first(slot.data + row * stride + whole * advance, rest))


cdef inline void fold_columns(Combine combine, vec neutral, vec* partial, const Slot* slot, Block block) noexcept nogil:
    cdef Py_ssize_t row, left, advance = slot.advance
    cdef const real* p
    cdef vec total
    for row in range(block.rows):
        p, left, total = slot.data + row * slot.row_stride, block.columns, neutral
        while left >= 4 * LANES:
            prefetch_matrix(p + BLOCK_SIZE, 0, 1, 4 * LANES)
            total = combine(
                total,
                combine(combine(load(p), load(p + advance)), combine(load(p + 2 * advance), load(p + 3 * advance))),
            )
            p += 4 * advance
            left -= 4 * LANES
        while left >= LANES:
            total = combine(total, load(p))
            p += advance
            left -= LANES
        if left:
            total = combine(total, when(first_lanes(left), load_first(p, left), neutral))
        partial[row] = combine(partial[row], total)


cdef inline void reduce_tile(
    Combine combine, Fold fold, const ReduceJob* job, Share* share, real** tile_origins, Py_ssize_t position,
    Py_ssize_t size, Py_ssize_t start, Py_ssize_t stop, double* totals,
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
            run_block(call, space, origins, position, offset, block, slots, share.scratch)
            fold_columns(combine, neutral, partial, &slots[call.options[FOLDED_SLOT]], block)
            pending += 1
        else:
            block.rows, block.columns = min(job.chunk_size, length - offset), size
            run_block(call, space, origins, offset, position, block, slots, share.scratch)
            fold_rows(combine, partial, &slots[call.options[FOLDED_SLOT]], block)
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
    cdef Py_ssize_t tile, i, position, size, first = 0, last = 1, start = 0, stop = job.chunks
    cdef double* totals = <double*>(share.scratch + TILE_SCRATCH + BLOCK_BYTES)
    cdef real* origins[MAX_OPERANDS]
    if job.parts == NULL:
        first, last = share_start(share, job.tiles), share_stop(share, job.tiles)
    else:
        start, stop = share_start(share, job.chunks), share_stop(share, job.chunks)
        totals = job.parts + share.index * BLOCK_SIZE
    for tile in range(first, last):
        for i in range(job.call.count):
            origins[i] = <real*>job.call.operands[i].data
        locate(origins, space, 0, job.kept_axes, tile // job.tiles_per_line, job.call.count)
        position = tile % job.tiles_per_line * job.tile_size
        size = min(job.tile_size, space.shape[kept] - position)
        if job.fold == SUM:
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
    arrange_axes(&job, call.count)
    cdef Block block = block_for(space)
    kept, folded = space.shape[space.rank - 1], space.shape[space.rank - 2]
    job.tile_size, job.chunk_size = block.columns, block.rows
    if job.folds_columns:
        kept, folded = folded, kept
        job.tile_size, job.chunk_size = block.rows, block.columns
    if call.options[STEP_COUNT] == 0 and space.strides[space.rank - 1][1] == 1:
        # No register is used, so a block may have more rows.
        if not job.folds_columns:
            job.chunk_size = FOLDS_BEFORE_FLUSH
        elif job.chunk_size < BLOCK_SIZE:
            job.tile_size = BLOCK_VECTORS
        else:
            job.chunk_size = 4 * BLOCK_SIZE
    job.tiles = job.tiles_per_line = ceil_div(kept, job.tile_size)
    job.chunks = job.chunks_per_line = ceil_div(folded, job.chunk_size)
    for axis in range(space.rank - 2):
        if axis < job.kept_axes:
            job.tiles *= space.shape[axis]
        else:
            job.chunks *= space.shape[axis]
    if job.tiles > 1 or shares == 1:
        team.run(team, reduce_share, &job, min(shares, job.tiles))
        return 0
    shares = min(shares, MOST_PARTS)
    job.parts = <double*>(team.scratch + SCRATCH_BYTES) - MOST_PARTS * BLOCK_SIZE
    team.run(team, reduce_share, &job, shares)
    for part in range(1, shares):
        for i in range(kept):
            job.parts[i] = fold_doubles(job.fold, job.parts[i], job.parts[part * BLOCK_SIZE + i])
    if not team.stopped:
        finish_tile(&job, <real*>call.operands[0].data, kept, job.parts)
    return 0


register("reduce", reduce_kernel)
