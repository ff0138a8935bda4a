# Kernels on sparse rows. Dense operands are contiguous.

cdef enum:
    LEAST_SPARSE_WORK = 16384


cdef inline const SparseRow* sparse_rows(const Tensor* tensor) noexcept nogil:
    return <SparseRow*>tensor.data


cdef Py_ssize_t entry_count(const Tensor* tensor) noexcept nogil:
    cdef Py_ssize_t i, total = 0
    for i in range(elements(tensor)):
        total += sparse_rows(tensor)[i].count
    return total


cdef inline void prefetch_reals(const real* start, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t line
    for line in range(min(8, ceil_div(count * sizeof(real), 64))):
        prefetch(<char*>start + line * 64)


cdef int sparse_rows_kernel(const Call* call, Team* team) noexcept nogil:
    """Check CSR arrays and describe their rows. Operands: result, indptr, indices, values. Options: the width.

    The fault is an index outside the width, or an offset that does not fit the arrays.
    """
    cdef SparseRow* result = <SparseRow*>call.operands[0].data
    cdef const int64_t* offsets = <int64_t*>call.operands[1].data
    cdef const int32_t* indices = <int32_t*>call.operands[2].data
    cdef Py_ssize_t i, rows = elements(&call.operands[0])
    cdef Py_ssize_t entries = min(elements(&call.operands[2]), elements(&call.operands[3]))
    cdef uint32_t highest = 0
    team.fault = elements(&call.operands[1])
    if team.fault != rows + 1:
        return 1
    for i in range(rows + 1):
        if not (offsets[i - 1] if i else 0) <= offsets[i] <= entries:
            team.fault = offsets[i]
            return 1
    for i in range(rows):
        result[i].indices, result[i].count = indices + offsets[i], offsets[i + 1] - offsets[i]
        result[i].values = <real*>call.operands[3].data + offsets[i]
    for i in range(offsets[0], offsets[rows]):
        highest = max(highest, <uint32_t>indices[i])
    team.fault = <int32_t>highest
    return offsets[rows] > offsets[0] and highest >= call.options[0]


cdef inline void add_sparse_row(real* target, const SparseRow* row, real scale) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(row.count):
        target[row.indices[j]] += scale * (<real*>row.values)[j]


cdef int densify_kernel(const Call* call, Team* team) noexcept nogil:
    """Operands: result, sparse rows. Options: the width."""
    cdef real* target = <real*>call.operands[0].data
    cdef Py_ssize_t i, width = call.options[0]
    for i in range(elements(&call.operands[1])):
        memset(target + i * width, 0, width * sizeof(real))
        add_sparse_row(target + i * width, &sparse_rows(&call.operands[1])[i], 1)
    return 0


cdef void sparse_product_share(void* argument, Share* share) noexcept nogil:
    cdef const Call* call = <Call*>argument
    cdef const real* table = <real*>call.operands[2].data
    cdef Py_ssize_t i, j, rows = elements(&call.operands[1]), width = call.operands[2].shape[1]
    cdef Py_ssize_t stop = share_stop(share, rows)
    cdef const SparseRow* row
    cdef real* target
    for i in range(share_start(share, rows), stop):
        row, target = &sparse_rows(&call.operands[1])[i], <real*>call.operands[0].data + i * width
        memset(target, 0, width * sizeof(real))
        for j in range(row.count):
            if i + 1 < stop and j < row[1].count:
                prefetch_reals(table + row[1].indices[j] * width, width)
            add_scaled(target, table + row.indices[j] * width, (<real*>row.values)[j], width)
        if i % 1024 == 1023 and share.team.interrupted(share.team):
            return


cdef int sparse_product_kernel(const Call* call, Team* team) noexcept nogil:
    """result = x @ table. Operands: result, sparse x, table."""
    cdef double work = <double>entry_count(&call.operands[1]) * call.operands[2].shape[1]
    team.run(team, sparse_product_share, <void*>call, shares_for(team, work, LEAST_SPARSE_WORK))
    return 0


cdef void sparse_gradient_share(void* argument, Share* share) noexcept nogil:
    cdef const Call* call = <Call*>argument
    cdef real* table = <real*>call.operands[0].data
    cdef const int64_t* places = <int64_t*>call.operands[4].data if call.count > 3 else <int64_t*>NULL
    cdef Py_ssize_t i, j, start, count, place, width = call.options[0], rows = elements(&call.operands[1])
    cdef const SparseRow* row
    cdef const real* source
    column_range(share, width, &start, &count)
    for i in range(rows):
        row, source = &sparse_rows(&call.operands[1])[i], <real*>call.operands[2].data + i * width + start
        for j in range(row.count):
            if places == NULL and i + 1 < rows and j < row[1].count:
                prefetch_reals(table + row[1].indices[j] * width + start, count)
            place = row.indices[j] if places == NULL else places[row.indices[j]]
            add_scaled(table + place * width + start, source, (<real*>row.values)[j], count)
        if i % 1024 == 1023 and share.team.interrupted(share.team):
            return


cdef int sparse_gradient_kernel(const Call* call, Team* team) noexcept nogil:
    """table = x.T @ dy. Options: the width of dy; whether to add to the table.

    Operands: table, sparse x, dy. With two more, the list that `distinct` made and room for one int64 per column
    of x, the table holds only the listed rows.
    """
    cdef Py_ssize_t i, width = call.options[0]
    cdef const int64_t* listed
    cdef double work = <double>entry_count(&call.operands[1]) * width
    if call.count > 3:
        listed = <int64_t*>call.operands[3].data
        for i in range(elements(&call.operands[3])):
            if listed[i] >= 0:
                (<int64_t*>call.operands[4].data)[listed[i]] = i
    if not call.options[1]:
        clear(&call.operands[0], team)
    team.run(
        team, sparse_gradient_share, <void*>call, min(shares_for(team, work, LEAST_SPARSE_WORK), ceil_div(width, 32))
    )
    return 0


cdef int distinct_kernel(const Call* call, Team* team) noexcept nogil:
    """List the columns in use, then -1. Operands: the list, sparse tensors, room for one int64 per column."""
    cdef int64_t* listed = <int64_t*>call.operands[0].data
    # Never cleared: a place counts only if the list agrees with it.
    cdef int64_t* places = <int64_t*>call.operands[call.count - 1].data
    cdef Py_ssize_t operand, i, j, column, found = 0
    cdef const SparseRow* row
    for operand in range(1, call.count - 1):
        for i in range(elements(&call.operands[operand])):
            row = &sparse_rows(&call.operands[operand])[i]
            for j in range(row.count):
                column = row.indices[j]
                if not (0 <= places[column] < found and listed[places[column]] == column):
                    listed[found], places[column] = column, found
                    found += 1
    for i in range(found, elements(&call.operands[0])):
        listed[i] = -1
    return 0


register("sparse_rows", sparse_rows_kernel)
register("densify", densify_kernel)
register("sparse_product", sparse_product_kernel)
register("sparse_gradient", sparse_gradient_kernel)
register("distinct", distinct_kernel)
