# Choosing elements by positions that users give, or get, as real numbers. Operands are contiguous.

from libc.stdint cimport INT64_MAX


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


cdef struct Ranked:
    int64_t order  # the score, as an integer that sorts the same way
    int64_t position


cdef inline Ranked ranked(real score, Py_ssize_t position) noexcept nogil:
    """NaN ranks highest, and -0 with 0."""
    cdef double value = <double>score + 0.0 if score == score else NAN
    cdef int64_t order
    memcpy(&order, &value, sizeof(order))
    return Ranked(order ^ ((order >> 63) & INT64_MAX), position)


cdef inline bint is_lower(Ranked a, Ranked b) noexcept nogil:
    return (a.order < b.order) | ((a.order == b.order) & (a.position > b.position))


cdef inline void sift_down(Ranked* heap, Py_ssize_t count, Py_ssize_t place, Ranked item) noexcept nogil:
    """Put an item at or below `place` in a heap whose root is the lowest."""
    cdef Py_ssize_t child
    while 2 * place + 1 < count:
        child = 2 * place + 1
        child += is_lower(heap[min(child + 1, count - 1)], heap[child])
        if not is_lower(heap[child], item):
            break
        heap[place], place = heap[child], child
    heap[place] = item


cdef inline real least_of_top(const real* scores, Py_ssize_t width, Py_ssize_t count) noexcept nogil:
    """A score that at least `count` reach, and not many more: that of the `count`th among the highest of each lane."""
    cdef vec[2] tops, reached
    cdef vec part
    cdef Py_ssize_t i = 0, j
    tops[0] = tops[1] = splat(-INFINITY)
    reached[0] = reached[1] = zero
    while i + 2 * LANES <= width:
        for j in range(2):
            part = load(scores + i + j * LANES)
            tops[j] = when(lt(tops[j], part), part, tops[j])
        i += 2 * LANES
    for i in range(2 * LANES):
        for j in range(2):
            reached[j] = reached[j] + truth(le(tops[j], splat((<real*>tops)[i])))
    for j in range(2):
        tops[j] = when(le(splat(count), reached[j]), tops[j], splat(-INFINITY))
    return across(larger, larger(tops[0], tops[1]))


cdef void top_k_line(real* result, const real* scores, Py_ssize_t width, Ranked* heap, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, start = 0, missing = count
    cdef real least = least_of_top(scores, width, count)
    cdef uint32_t candidates
    while start < width:
        candidates = ~lanes_below(load_up_to(scores + start, width - start), splat(least))
        candidates &= (1U << min(width - start, <Py_ssize_t>LANES)) - 1
        while candidates:
            i = start + lowest_set(candidates)
            candidates &= candidates - 1
            if missing:
                missing -= 1
                sift_down(heap, count, missing, ranked(scores[i], i))
            elif is_lower(heap[0], ranked(scores[i], i)):
                sift_down(heap, count, 0, ranked(scores[i], i))
                least = scores[heap[0].position] if scores[heap[0].position] > least else least
        start += LANES
    for i in range(count - 1, -1, -1):
        result[i] = <real>heap[0].position
        sift_down(heap, i, 0, heap[i])


cdef void top_k_share(void* argument, Share* share) noexcept nogil:
    cdef const Call* call = <Call*>argument
    cdef Py_ssize_t line, width = call.options[0], count = call.options[1], lines = elements(&call.operands[1]) // width
    cdef Ranked* heap = <Ranked*>(share.scratch if share.count > 1 else call.operands[2].data)
    for line in range(share_start(share, lines), share_stop(share, lines)):
        top_k_line(line_of(call, 0, line, count), line_of(call, 1, line, width), width, heap, count)


cdef int top_k_kernel(const Call* call, Team* team) noexcept nogil:
    """The positions of each line's k highest scores, highest first.

    Operands: result, scores, room for k Ranked. Options: the width; k.
    """
    cdef Py_ssize_t shares = shares_for(team, elements(&call.operands[1]) + 32 * elements(&call.operands[0]), 4096)
    team.run(team, top_k_share, <void*>call, shares if call.options[1] * sizeof(Ranked) <= SCRATCH_BYTES else 1)
    return 0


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
