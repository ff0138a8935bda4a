# The interpreter of fused elementwise programs. It works a block at a time, so that temporaries stay in L1.
#
# A program is a list of int64: a header, then (opcode, target, x, y, z) for each step. Those four number slots:
# first the call's operands, then registers.

cdef enum:
    RESULT_COUNT, STEP_COUNT, REGISTER_COUNT, FOLD, FOLDED_SLOT, HEADER_LENGTH

cdef enum:
    STEP_LENGTH = 5
    MAX_SLOTS = MAX_OPERANDS + MAX_REGISTERS
    MAX_AXES = MAX_RANK + 3
    BLOCK_BYTES = 4096
    BLOCKS_BETWEEN_POLLS = 1024

cdef enum:
    BLOCK_SIZE = BLOCK_BYTES * 8 // REAL_BITS
    BLOCK_VECTORS = BLOCK_SIZE // LANES

cdef struct Slot:
    real* data
    Py_ssize_t row_stride
    Py_ssize_t advance  # LANES, or 0 when one vector stands for the whole row

cdef struct Block:
    Py_ssize_t rows
    Py_ssize_t columns

cdef struct Space:
    # The index space of a call, outermost axis first; a block spans the last two axes.
    Py_ssize_t rank
    uint32_t uncached  # a bit for each result that is written past the caches
    Py_ssize_t shape[MAX_AXES]
    Py_ssize_t strides[MAX_AXES][MAX_OPERANDS]

ctypedef vec (*Formula)(vec, vec, vec) noexcept nogil
ctypedef void (*Loop)(const Slot*, const Slot*, const Slot*, const Slot*, Block) noexcept nogil


cdef inline void sweep(
    Formula formula, const Slot* out, const Slot* x, const Slot* y, const Slot* z, Block block
) noexcept nogil:
    cdef Slot o = out[0], a = x[0], b = y[0], c = z[0]
    cdef Py_ssize_t row, _, whole = <size_t>block.columns // LANES
    cdef int rest = <size_t>block.columns % LANES
    cdef vec first, second
    cdef real* target
    cdef real* p
    cdef real* q
    cdef real* r
    for row in range(block.rows):
        target = o.data + row * o.row_stride
        p, q, r = a.data + row * a.row_stride, b.data + row * b.row_stride, c.data + row * c.row_stride
        # Two at a time overlap their long chains of arithmetic.
        for _ in range(whole // 2):
            first = formula(load(p), load(q), load(r))
            second = formula(load(p + a.advance), load(q + b.advance), load(r + c.advance))
            store(target, first)
            store(target + LANES, second)
            target += 2 * LANES
            p += 2 * a.advance
            q += 2 * b.advance
            r += 2 * c.advance
        if whole % 2:
            store(target, formula(load(p), load(q), load(r)))
            target += LANES
            p += a.advance
            q += b.advance
            r += c.advance
        if rest:
            store_first(target, formula(load_first(p, rest), load_first(q, rest), load_first(r, rest)), rest)


include "scalar_loops.pxi"


cdef inline void move_axis(Space* space, Py_ssize_t source, Py_ssize_t target, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, other, direction = 1 if target > source else -1
    while source != target:
        other = source + direction
        space.shape[source], space.shape[other] = space.shape[other], space.shape[source]
        for i in range(count):
            space.strides[source][i], space.strides[other][i] = space.strides[other][i], space.strides[source][i]
        source = other


cdef inline void insert_unit_axis(Space* space, Py_ssize_t position, Py_ssize_t count) noexcept nogil:
    space.shape[space.rank] = 1
    memset(space.strides[space.rank], 0, count * sizeof(Py_ssize_t))
    space.rank += 1
    move_axis(space, space.rank - 1, position, count)


cdef inline Py_ssize_t spread(const Space* space, Py_ssize_t axis, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, total = 0
    for i in range(count):
        total += max(space.strides[axis][i], -space.strides[axis][i])
    return total


cdef double survey(Space* space, const Call* call) noexcept nogil:
    """Broadcast the operands, which have one rank, into the fewest axes, in memory order. Returns the size."""
    cdef Py_ssize_t axis, i, size, own, position, rank = 0, count = call.count
    cdef double total = 1
    cdef const Tensor* operand
    cdef bint joined
    for axis in range(-1, call.operands[0].rank):
        size = 1
        for i in range(count):
            operand = &call.operands[i]
            own = operand.rows if axis < 0 else operand.shape[axis]
            space.strides[rank][i] = 0 if own == 1 else operand.row_stride if axis < 0 else operand.strides[axis]
            if own != 1:
                size = own
        if size != 1:
            total *= size
            space.shape[rank] = size
            position = rank
            while position and spread(space, position - 1, count) < spread(space, rank, count):
                position -= 1
            move_axis(space, rank, position, count)
            rank += 1
    space.rank, space.uncached = min(rank, 1), 0
    for axis in range(1, rank):
        joined = True
        for i in range(count):
            joined &= space.strides[space.rank - 1][i] == space.strides[axis][i] * space.shape[axis]
        if joined:
            space.shape[space.rank - 1] *= space.shape[axis]
        else:
            space.shape[space.rank] = space.shape[axis]
            space.rank += 1
        for i in range(count):
            space.strides[space.rank - 1][i] = space.strides[axis][i]
    return total


cdef inline Block block_for(const Space* space) noexcept nogil:
    """The largest block. Each of its rows fills whole vectors of a register."""
    cdef Block block
    block.columns = max(1, min(space.shape[space.rank - 1], BLOCK_SIZE))
    block.rows = BLOCK_VECTORS // ceil_div(block.columns, LANES)
    return block


cdef inline void locate(
    real** origins, const Space* space, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t index, Py_ssize_t count,
    Py_ssize_t* positions=NULL,
) noexcept nogil:
    """Move each origin to the element numbered `index` along the axes from `first` to `stop`."""
    cdef Py_ssize_t i, position
    for i in range(first, stop if positions != NULL else 0):
        positions[i] = 0
    while stop > first and index:
        stop -= 1
        position = index % space.shape[stop]
        index //= space.shape[stop]
        if positions != NULL:
            positions[stop] = position
        for i in range(count):
            origins[i] += position * space.strides[stop][i]


cdef void run_block(
    const Call* call, const Space* space, real** origins, Py_ssize_t row, Py_ssize_t column, Block block,
    Slot* slots, char* scratch, Py_ssize_t steps,
) noexcept nogil:
    """Run the first steps on the block at (row, column) from the origins. A reduction's result is left alone."""
    cdef const int64_t* program = call.options
    cdef const int64_t* step = program + HEADER_LENGTH
    cdef const Py_ssize_t* down = space.strides[space.rank - 2]
    cdef const Py_ssize_t* along = space.strides[space.rank - 1]
    cdef Py_ssize_t i, r, c, width = ceil_div(block.columns, LANES) * LANES
    cdef Py_ssize_t results = program[RESULT_COUNT]
    cdef bint scattered = False
    cdef real* corner
    cdef Slot* slot
    for i in range(program[FOLD] >= 0, call.count + program[REGISTER_COUNT]):
        slot = &slots[i]
        # The odd line keeps registers from sharing cache sets.
        slot.data, slot.row_stride, slot.advance = <real*>(scratch + i * (BLOCK_BYTES + 64)), width, LANES
        if i >= call.count:
            continue
        corner = origins[i] + row * down[i] + column * along[i]
        if space.uncached >> i & 1:
            scattered = True
        elif along[i] == 1 or block.columns == 1:
            slot.data, slot.row_stride = corner, down[i]
        elif i < results:
            scattered = True
        elif along[i] == 0:
            slot.row_stride, slot.advance = (LANES if down[i] else 0), 0
            for r in range(block.rows if down[i] else 1):
                store(slot.data + r * LANES, splat(corner[r * down[i]]))
        else:
            copy_matrix(slot.data, width, corner, down[i], along[i], block.rows, block.columns)
    for i in range(steps):
        scalar_loops[step[0]](&slots[step[1]], &slots[step[2]], &slots[step[3]], &slots[step[4]], block)
        step += STEP_LENGTH
    for i in range(results if scattered else 0):
        corner = origins[i] + row * down[i] + column * along[i]
        for r in range(block.rows):
            if space.uncached >> i & 1:
                copy_past_caches(corner + r * down[i], slots[i].data + r * width, block.columns)
            elif along[i] != 1:
                for c in range(block.columns):
                    corner[r * down[i] + c * along[i]] = slots[i].data[r * width + c]
