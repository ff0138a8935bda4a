# Choosing elements by positions that users give, or get, as real numbers. Operands are contiguous.

cdef int one_hot_kernel(const Call* call, Team* team) noexcept nogil:
    """A sparse row for each position; it is empty if the position is outside the width.

    Operands: result, positions, then what the rows point into: 0, 1, 2, ... as int32, and the number 1.
    """
    cdef SparseRow* result = <SparseRow*>call.operands[0].data
    cdef const real* positions = <real*>call.operands[1].data
    cdef Py_ssize_t i
    cdef bint is_inside
    for i in range(elements(&call.operands[0])):
        is_inside = 0 <= <double>positions[i] < <double>call.operands[2].size
        result[i].indices = <int32_t*>call.operands[2].data + (<Py_ssize_t>positions[i] if is_inside else 0)
        result[i].values, result[i].count = call.operands[3].data, is_inside
    return 0


cdef bint has_stray_position(const Call* call, Team* team) noexcept nogil:
    cdef const real* positions = <real*>call.operands[2].data
    cdef Py_ssize_t i
    for i in range(elements(&call.operands[2])):
        if not -1 < <double>positions[i] < <double>call.options[0]:
            team.fault = positions[i]
            return True
    return False


cdef inline real sparse_element(const SparseRow* row, Py_ssize_t column) noexcept nogil:
    cdef real total = 0
    cdef Py_ssize_t j
    for j in range(row.count):
        if row.indices[j] == column:
            total += (<real*>row.values)[j]
    return total


cdef void take_share(void* argument, Share* share) noexcept nogil:
    cdef const Call* call = <Call*>argument
    cdef real* result = <real*>call.operands[0].data
    cdef const real* tables = <real*>call.operands[1].data
    cdef const real* positions = <real*>call.operands[2].data
    cdef Py_ssize_t height = call.options[0], width = call.options[1], count = elements(&call.operands[2])
    cdef Py_ssize_t i, table, per_table = call.options[2] or count
    cdef Py_ssize_t start = share_start(share, count), stop = share_stop(share, count)
    for table in range(start // per_table, ceil_div(stop, per_table)):
        for i in range(max(start, table * per_table), min(stop, (table + 1) * per_table)):
            if call.options[3]:
                result[i] = sparse_element(&sparse_rows(&call.operands[1])[table], <Py_ssize_t>positions[i])
            elif width == 1:
                result[i] = tables[table * height + <Py_ssize_t>positions[i]]
            else:
                copy_reals(result + i * width, tables + (table * height + <Py_ssize_t>positions[i]) * width, width)


cdef int take_kernel(const Call* call, Team* team) noexcept nogil:
    """From each table, the items at its positions. The fault is a position outside the table.

    Operands: result, tables, positions. Options: the items of a table; the elements of an item; the positions for
    each table, or 0 if there is one table; whether each table is a sparse row.
    """
    cdef double work = elements(&call.operands[2]) * (call.options[1] + 4)
    if has_stray_position(call, team):
        return 1
    if work > 0:
        team.run(team, take_share, <void*>call, shares_for(team, work, LEAST_COPY_WORK))
    return 0


cdef void put_share(void* argument, Share* share) noexcept nogil:
    cdef const Call* call = <Call*>argument
    cdef real* tables = <real*>call.operands[0].data
    cdef const real* items = <real*>call.operands[1].data
    cdef const real* positions = <real*>call.operands[2].data
    cdef Py_ssize_t height = call.options[0], width = call.options[1], rows = elements(&call.operands[0]) // width
    cdef Py_ssize_t i, table, row, per_table = call.options[2] or elements(&call.operands[2])
    # Positions repeat, so each thread owns some rows of the result: no atomics, and the same sum on every run.
    cdef Py_ssize_t start = share_start(share, rows), stop = share_stop(share, rows)
    memset(tables + start * width, 0, (stop - start) * width * sizeof(real))
    for table in range(start // height, ceil_div(stop, height)):
        for i in range(table * per_table, (table + 1) * per_table):
            row = table * height + <Py_ssize_t>positions[i]
            if start <= row < stop:
                add_scaled(tables + row * width, items + i * width, 1, width)


cdef int put_kernel(const Call* call, Team* team) noexcept nogil:
    """The reverse of take: zeros, with each item added at its position. Operands: tables, items, positions."""
    if has_stray_position(call, team):
        return 1
    team.run(team, put_share, <void*>call, shares_for(team, elements(&call.operands[0]), LEAST_COPY_WORK))
    return 0


cdef inline bint ranks_lower(const real* scores, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    """NaN ranks highest, and of equal scores the earlier."""
    if scores[a] < scores[b] or scores[a] > scores[b]:
        return scores[a] < scores[b]
    if (scores[a] != scores[a]) == (scores[b] != scores[b]):
        return a > b
    return scores[b] != scores[b]


cdef inline void sift_down(
    const real* scores, real* heap, Py_ssize_t count, Py_ssize_t place, Py_ssize_t position
) noexcept nogil:
    """Put a position at or below `place` in a heap whose root ranks lowest."""
    cdef Py_ssize_t child
    while 2 * place + 1 < count:
        child = 2 * place + 1
        if child + 1 < count and ranks_lower(scores, <Py_ssize_t>heap[child + 1], <Py_ssize_t>heap[child]):
            child += 1
        if not ranks_lower(scores, <Py_ssize_t>heap[child], position):
            break
        heap[place], place = heap[child], child
    heap[place] = <real>position


cdef void top_k_line(const Call* call, Py_ssize_t line, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t i, position, count = call.options[1], start = count
    cdef real* heap = line_of(call, 0, line, count)
    cdef const real* scores = line_of(call, 1, line, width)
    cdef vec lowest
    for i in range(count - 1, -1, -1):
        sift_down(scores, heap, count, i, i)
    while start < width:
        lowest = splat(scores[<Py_ssize_t>heap[0]])
        if across(plus, truth(le(load_scores(scores + start, width - start), lowest))) < LANES:
            for i in range(start, min(width, start + LANES)):
                if ranks_lower(scores, <Py_ssize_t>heap[0], i):
                    sift_down(scores, heap, count, 0, i)
        start += LANES
    for i in range(count - 1, 0, -1):
        position, heap[i] = <Py_ssize_t>heap[i], heap[0]
        sift_down(scores, heap, i, 0, position)


cdef int top_k_kernel(const Call* call, Team* team) noexcept nogil:
    """The positions of each line's k highest scores, highest first. Operands: result, scores. Options: the width; k."""
    return each_line(call, team, top_k_line, elements(&call.operands[1]) // call.options[0])


cdef int count_up_kernel(const Call* call, Team* team) noexcept nogil:
    """0, 1, 2, ... Operands: result."""
    cdef Py_ssize_t i
    for i in range(elements(&call.operands[0])):
        (<real*>call.operands[0].data)[i] = <real>i
    return 0


register("one_hot", one_hot_kernel)
register("take", take_kernel)
register("put", put_kernel)
register("top_k", top_k_kernel)
register("count_up", count_up_kernel)
