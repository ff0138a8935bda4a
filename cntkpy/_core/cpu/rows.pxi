# Moving whole items by index. Operands are contiguous; an item is a sample, or a row of a table.

cdef enum:
    LEAST_COPY_WORK = 16384  # elements, for one thread

cdef enum Scatter:
    SUM_FOUND, SUM_MISSING, REPLACE


cdef inline Py_ssize_t elements(const Tensor* tensor) noexcept nogil:
    return tensor.rows * tensor.size


cdef inline void column_range(Share* share, Py_ssize_t width, Py_ssize_t* start, Py_ssize_t* count) noexcept nogil:
    """This thread's columns, in whole cache lines."""
    start[0] = min(width, share_start(share, ceil_div(width, 16)) * 16)
    count[0] = min(width, share_stop(share, ceil_div(width, 16)) * 16) - start[0]


cdef void clear_share(void* argument, Share* share) noexcept nogil:
    cdef const Tensor* table = <Tensor*>argument
    cdef Py_ssize_t start = share_start(share, elements(table))
    memset(<real*>table.data + start, 0, (share_stop(share, elements(table)) - start) * sizeof(real))


cdef void clear(const Tensor* table, Team* team) noexcept nogil:
    team.run(team, clear_share, <void*>table, shares_for(team, elements(table), 2 * LEAST_COPY_WORK))


cdef void gather_share(void* argument, Share* share) noexcept nogil:
    cdef const Call* call = <Call*>argument
    cdef const int64_t* index = <int64_t*>call.operands[2].data
    cdef Py_ssize_t i, count = elements(&call.operands[2]), width = call.options[0] // sizeof(real)
    cdef real* target
    for i in range(share_start(share, count), share_stop(share, count)):
        target = <real*>call.operands[0].data + i * width
        if index[i] >= 0:
            copy_reals(target, <real*>call.operands[1].data + index[i] * width, width)
        elif call.count > 3:
            copy_reals(target, <real*>call.operands[3].data + (-1 - index[i]) * width, width)
        else:
            memset(target, 0, width * sizeof(real))


cdef int gather_kernel(const Call* call, Team* team) noexcept nogil:
    """result[i] = source[index[i]]; for a negative index, fallback[-1 - index[i]], or zeros without a fallback.

    Operands: result, source, index and perhaps fallback. Options: the bytes of an item.
    """
    cdef double work = elements(&call.operands[2]) * (call.options[0] // sizeof(real) + LANES)
    team.run(team, gather_share, <void*>call, shares_for(team, work, LEAST_COPY_WORK))
    return 0


cdef void scatter_share(void* argument, Share* share) noexcept nogil:
    # Indices repeat, so threads split the columns: no atomics, and the same sum on every run.
    cdef const Call* call = <Call*>argument
    cdef const int64_t* index = <int64_t*>call.operands[2].data
    cdef real* table = <real*>call.operands[0].data
    cdef const real* items = <real*>call.operands[1].data
    cdef Py_ssize_t i, row, start, count, width = call.options[0]
    cdef Scatter mode = <Scatter>call.options[1]
    column_range(share, width, &start, &count)
    for i in range(elements(&call.operands[2])):
        row = -1 - index[i] if mode == SUM_MISSING else index[i]
        if row >= 0 and mode == REPLACE:
            copy_reals(table + row * width + start, items + i * width + start, count)
        elif row >= 0:
            add_scaled(table + row * width + start, items + i * width + start, 1, count)


cdef int scatter_kernel(const Call* call, Team* team) noexcept nogil:
    """The reverse of gather. Operands: table, items, index. Options: the elements of an item; a Scatter."""
    cdef Py_ssize_t shares = shares_for(team, elements(&call.operands[1]), LEAST_COPY_WORK)
    if call.options[1] != REPLACE:
        clear(&call.operands[0], team)
    team.run(team, scatter_share, <void*>call, min(shares, ceil_div(call.options[0], 32)))
    return 0


cdef int cast_kernel(const Call* call, Team* team) noexcept nogil:
    """Operands: the result, and a tensor of the other precision."""
    cdef real* target = <real*>call.operands[0].data
    cdef const other_real* source = <other_real*>call.operands[1].data
    cdef Py_ssize_t i
    for i in range(elements(&call.operands[0])):
        target[i] = <real>source[i]
    return 0


register("gather", gather_kernel)
register("scatter", scatter_kernel)
register("cast", cast_kernel)
