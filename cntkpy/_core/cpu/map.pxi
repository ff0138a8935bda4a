# Elementwise programs with broadcasting.

cdef enum:
    LEAST_MAP_WORK = 40000  # elements times steps and operands, for one thread
    TRANSPOSED_COLUMNS = 256
    LEAST_UNCACHED_BYTES = 32 << 20

cdef struct MapJob:
    const Call* call
    Block block
    bint collects  # it only copies, from elements that are not adjacent, and needs no register
    Space space


cdef inline void collect_block(
    const Space* space, real** origins, Py_ssize_t row, Py_ssize_t column, Block block
) noexcept nogil:
    cdef const Py_ssize_t* down = space.strides[space.rank - 2]
    cdef Py_ssize_t along = space.strides[space.rank - 1][1]
    cdef const real* source = origins[1] + row * down[1] + column * along
    copy_matrix(origins[0] + row * down[0] + column, down[0], source, down[1], along, block.rows, block.columns)


cdef inline void next_plane(real** origins, const Space* space, Py_ssize_t* positions, Py_ssize_t count) noexcept nogil:
    """Move on by one along the axes before a block's two."""
    cdef Py_ssize_t axis, i, step
    for axis in range(space.rank - 3, -1, -1):
        step = 1 if positions[axis] + 1 < space.shape[axis] else -positions[axis]
        positions[axis] += step
        for i in range(count):
            origins[i] += step * space.strides[axis][i]
        if step == 1:
            return


cdef void map_share(void* argument, Share* share) noexcept nogil:
    cdef MapJob* job = <MapJob*>argument
    cdef const Call* call = job.call
    cdef const Space* space = &job.space
    cdef Py_ssize_t rows = space.shape[space.rank - 2], columns = space.shape[space.rank - 1]
    cdef Py_ssize_t i, line, stop, row, column, first = 0, last = columns, lines = 1, blocks = 0
    cdef real* origins[MAX_OPERANDS]
    cdef Py_ssize_t positions[MAX_AXES]
    cdef Slot slots[MAX_SLOTS]
    cdef Block block
    for i in range(space.rank - 1):
        lines *= space.shape[i]
    line, stop = share_start(share, lines), share_stop(share, lines)
    if lines < 4 * share.count and lines % share.count:
        line, stop = 0, lines
        first = share_start(share, ceil_div(columns, 16)) * 16
        last = min(columns, share_stop(share, ceil_div(columns, 16)) * 16)
    for i in range(call.count):
        origins[i] = <real*>call.operands[i].data
    locate(origins, space, 0, space.rank - 2, line // rows, call.count, positions)
    row = line % rows
    while line < stop:
        while row < rows and line < stop:
            block.rows = min(job.block.rows, rows - row, stop - line)
            column = first
            while column < last:
                block.columns = min(job.block.columns, last - column)
                if job.collects:
                    collect_block(space, origins, row, column, block)
                else:
                    run_block(call, space, origins, row, column, block, slots, share.scratch, call.options[STEP_COUNT])
                column += block.columns
                blocks += 1
                if blocks % BLOCKS_BETWEEN_POLLS == 0 and share.team.interrupted(share.team):
                    return
            row += block.rows
            line += block.rows
        next_plane(origins, space, positions, call.count)
        row = 0
    if space.uncached:
        finish_stores_past_caches()


cdef int map_kernel(const Call* call, Team* team) noexcept nogil:
    """Operands: results, then inputs. Options: the program. A result may be the very same view as an input."""
    cdef MapJob job
    cdef Space* space = &job.space
    cdef Py_ssize_t i, last
    cdef bint transposed = False
    cdef double size = survey(space, call)
    if size == 0:
        return 0
    while space.rank < 2:
        insert_unit_axis(space, 0, call.count)
    last = space.rank - 1
    for i in range(last):
        if space.strides[i][0] == 1:
            move_axis(space, i, last, call.count)
            break
    for i in range(call.count):
        transposed |= space.strides[last - 1][i] == 1 and space.strides[last][i] > 1
    job.call, job.block = call, block_for(space)
    job.collects = is_copy(call) and space.strides[last][0] == 1 and space.strides[last][1] not in (0, 1)
    cdef bint is_huge = size * sizeof(real) >= LEAST_UNCACHED_BYTES
    if is_huge and space.shape[last] >= BLOCK_SIZE // 4 and not (transposed or job.collects):
        for i in range(call.options[RESULT_COUNT]):
            space.uncached |= <uint32_t>(space.strides[last][i] == 1 and not is_input(call, i)) << i
    if job.collects:
        job.block.columns = min(space.shape[last], <Py_ssize_t>TRANSPOSED_COLUMNS)
        job.block.rows = TRANSPOSED_COLUMNS // job.block.columns * 16
    elif transposed and space.shape[last] > 2 * LANES:
        job.block.columns, job.block.rows = 2 * LANES, BLOCK_VECTORS // 2
    elif call.options[STEP_COUNT] == 1 and not space.uncached and streams(space, call.count):
        job.block.columns = min(space.shape[last], 16 * BLOCK_SIZE)
        job.block.rows = min(16 * BLOCK_SIZE // job.block.columns, <Py_ssize_t>BLOCK_VECTORS)
    team.run(team, map_share, &job, shares_for(team, size * (call.options[STEP_COUNT] + call.count), LEAST_MAP_WORK))
    return 0


cdef inline bint is_copy(const Call* call) noexcept nogil:
    return call.count == 2 and call.options[STEP_COUNT] == 1 and call.options[HEADER_LENGTH] == OPCODE_COPY


cdef inline bint is_input(const Call* call, Py_ssize_t result) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(call.options[RESULT_COUNT], call.count):
        if call.operands[i].data == call.operands[result].data:
            return True
    return False


cdef inline bint streams(const Space* space, Py_ssize_t count) noexcept nogil:
    """Whether no operand needs more than one vector of a register for each row, so that rows may be of any length."""
    cdef Py_ssize_t i, along
    for i in range(count):
        along = space.strides[space.rank - 1][i]
        if along != 1 and (i == 0 or along):
            return False
    return True


register("map", map_kernel)
