# Kernels that look along packed sequences.


cdef int fold_steps_kernel(const Call* call, Team* team) noexcept nogil:
    """Operands: a result for each sequence, samples, each sample's sequence. Options: the product, not the maximum."""
    cdef const int64_t* sequence = <int64_t*>call.operands[2].data
    cdef Py_ssize_t row, i, left, width = call.operands[0].size
    cdef real* total = <real*>call.operands[0].data
    cdef vec x, y
    for i in range(elements(&call.operands[0])):
        total[i] = 1 if call.options[0] else -INFINITY
    for row in range(call.operands[1].rows):
        total, i = line_of(call, 0, sequence[row], width), 0
        while i < width:
            left = width - i
            x, y = load_up_to(total + i, left), load_up_to(line_of(call, 1, row, width) + i, left)
            store_up_to(total + i, x * y if call.options[0] else larger(x, y), left)
            i += LANES
    return 0


register("fold_steps", fold_steps_kernel)
