# The kernels of softmax.pxi for lines shorter than a vector. Each lane takes a line, so nothing is summed across lanes.

cdef struct Lines:
    # Up to LANES lines. A vector holds one position of each.
    Py_ssize_t first, count, width
    vec shifted[LANES]  # the scores less the highest
    vec terms[LANES]  # their exponentials
    vec top, total

ctypedef void (*LinesKernel)(const Call* call, Lines* lines) noexcept nogil


cdef inline void load_lines(vec* target, const Call* call, int operand, const Lines* lines) noexcept nogil:
    cdef const real* source = line_of(call, operand, lines.first, lines.width)
    cdef Py_ssize_t i, line, width = lines.width, count = lines.count
    for i in range(width):
        target[i] = zero
        for line in range(count):
            (<real*>&target[i])[line] = source[line * width + i]


cdef inline void store_lines(const Call* call, const vec* source, const Lines* lines) noexcept nogil:
    cdef real* target = line_of(call, 0, lines.first, lines.width)
    copy_matrix(target, lines.width, <real*>source, 1, LANES, lines.count, lines.width)


cdef void take_lines(const Call* call, Lines* lines) noexcept nogil:
    cdef Py_ssize_t i
    load_lines(lines.shifted, call, 1, lines)
    lines.top, lines.total = lines.shifted[0], zero
    for i in range(1, lines.width):
        lines.top = larger(lines.top, lines.shifted[i])
    for i in range(lines.width):
        lines.shifted[i] = lines.shifted[i] - lines.top
        lines.terms[i] = exponential(lines.shifted[i])
        lines.total = lines.total + lines.terms[i]


cdef void softmax_lines(const Call* call, Lines* lines) noexcept nogil:
    cdef vec factor = ln(lines.total) if call.options[1] else one / lines.total
    cdef Py_ssize_t i
    for i in range(lines.width):
        lines.terms[i] = lines.shifted[i] - factor if call.options[1] else lines.terms[i] * factor
    store_lines(call, lines.terms, lines)


cdef void cross_entropy_lines(const Call* call, Lines* lines) noexcept nogil:
    cdef vec shift = ln(lines.total), loss = zero, mass = zero
    cdef Py_ssize_t i
    load_lines(lines.terms, call, 2, lines)
    for i in range(lines.width):
        loss, mass = loss + label_loss(lines.terms[i], shift - lines.shifted[i]), mass + lines.terms[i]
    store_first(line_of(call, 0, lines.first, 1), whole_loss(loss, mass, lines.top + shift), lines.count)


cdef void cross_entropy_gradient_lines(const Call* call, Lines* lines) noexcept nogil:
    cdef vec dy = load_first(line_of(call, 3, lines.first, 1), lines.count), factor = dy / lines.total
    cdef Py_ssize_t i
    load_lines(lines.shifted, call, 2, lines)
    for i in range(lines.width):
        lines.terms[i] = lines.terms[i] * factor - dy * lines.shifted[i]
    store_lines(call, lines.terms, lines)
