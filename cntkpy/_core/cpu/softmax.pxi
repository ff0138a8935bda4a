# Kernels that work along the last axis of contiguous scores. Options: that axis's length, then one flag.

cdef enum:
    LEAST_SOFTMAX_WORK = 8192
    LIFT = REAL_BITS * 5 // 4

ctypedef void (*LineKernel)(const Call* call, Py_ssize_t line, Py_ssize_t width) noexcept nogil


cdef inline real* line_of(const Call* call, int operand, Py_ssize_t line, Py_ssize_t width) noexcept nogil:
    return <real*>call.operands[operand].data + line * width


cdef inline vec label_loss(vec label, vec surprise) noexcept nogil:
    """A class masked by a score of minus infinity costs nothing unless it is the label."""
    return when(ne(label, zero), label * surprise, zero)


cdef inline vec whole_loss(vec loss, vec mass, vec log_sum) noexcept nogil:
    """Summed this way, labels whose mass is 1 lose no precision to large scores."""
    return when(eq(mass, one), loss, loss + (one - mass) * log_sum)


include "short_lines.pxi"


cdef struct LineJob:
    const Call* call
    LineKernel kernel
    LinesKernel short_kernel  # or NULL
    Py_ssize_t lines


cdef void lines_share(void* argument, Share* share) noexcept nogil:
    cdef LineJob* job = <LineJob*>argument
    cdef Py_ssize_t line = share_start(share, job.lines), stop = share_stop(share, job.lines)
    cdef Lines lines
    lines.width = job.call.options[0]
    while job.short_kernel != NULL and lines.width < min(<Py_ssize_t>LANES, 2 * (stop - line)):
        lines.first, lines.count = line, min(<Py_ssize_t>LANES, stop - line)
        take_lines(job.call, &lines)
        job.short_kernel(job.call, &lines)
        line += lines.count
    for line in range(line, stop):
        job.kernel(job.call, line, lines.width)


cdef int each_line(
    const Call* call, Team* team, LineKernel kernel, LinesKernel short_kernel, Py_ssize_t lines
) noexcept nogil:
    cdef LineJob job = LineJob(call, kernel, short_kernel, lines)
    cdef Py_ssize_t overhead = 16 if short_kernel != NULL and call.options[0] < LANES else 64
    team.run(team, lines_share, &job, shares_for(team, lines * (call.options[0] + overhead), LEAST_SOFTMAX_WORK))
    return 0


cdef inline vec load_scores(const real* scores, Py_ssize_t left) noexcept nogil:
    return load(scores) if left >= LANES else when(first_lanes(left), load_first(scores, left), splat(-INFINITY))


cdef inline vec larger_of_two(const real* scores) noexcept nogil:
    return larger(load(scores), load(scores + LANES))


cdef inline real highest_score(const real* scores, Py_ssize_t width) noexcept nogil:
    cdef vec top = splat(-INFINITY)
    cdef Py_ssize_t i = 0
    while i + 4 * LANES <= width:
        top = larger(top, larger(larger_of_two(scores + i), larger_of_two(scores + i + 2 * LANES)))
        i += 4 * LANES
    while i < width:
        top = larger(top, load_scores(scores + i, width - i))
        i += LANES
    return across(larger, top)


cdef inline vec lifted_exponential(vec x) noexcept nogil:
    """exp(x) * 2**LIFT, for x up to 0. That is never subnormal, and so takes fewer steps."""
    cdef vec n
    cdef vec p = reduced_exponential(at_least(x, splat(-115 if REAL_BITS == 32 else -760)), &n)
    cdef vec scale = power_of_two(n + splat(LIFT))
    return scale * p + scale


cdef inline real sum_exponentials(real* target, const real* scores, real top, Py_ssize_t width) noexcept nogil:
    """The sum of exp(scores - top). Unless `target` is NULL, it gets the terms, and they and the sum are lifted."""
    cdef double total = 0
    cdef vec terms, partial = zero
    cdef Py_ssize_t i = 0, stop, whole = width - <size_t>width % LANES
    while i < whole:
        total += across(plus, partial) if i else 0
        partial, stop = zero, min(whole, i + FOLDS_BEFORE_FLUSH * LANES)
        while i < stop:
            # There is time to fetch the next line.
            prefetch(scores + width + i)
            terms = lifted_exponential(load(scores + i) - splat(top))
            if target != NULL:
                store(target + i, terms)
            partial = partial + terms
            i += LANES
    if i < width:
        terms = lifted_exponential(load_scores(scores + i, width - i) - splat(top))
        if target != NULL:
            store_first(target + i, terms, width - i)
        partial = partial + terms
    return <real>((total + across(plus, partial)) * (1 if target != NULL else 0.5**LIFT))


cdef inline void scale_line(real* target, real scale, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t i = 0
    while i + LANES <= width:
        store(target + i, load(target + i) * splat(scale))
        i += LANES
    store_first(target + i, load_first(target + i, width - i) * splat(scale), width - i)


cdef void softmax_line(const Call* call, Py_ssize_t line, Py_ssize_t width) noexcept nogil:
    cdef real* target = line_of(call, 0, line, width)
    cdef const real* scores = line_of(call, 1, line, width)
    cdef real top = highest_score(scores, width)
    cdef vec shift
    cdef Py_ssize_t i = 0
    if not call.options[1]:
        scale_line(target, 1 / sum_exponentials(target, scores, top, width), width)
        return
    shift = ln(splat(sum_exponentials(NULL, scores, top, width)))
    while i < width:
        store_up_to(target + i, (load_up_to(scores + i, width - i) - splat(top)) - shift, width - i)
        i += LANES


cdef int softmax_kernel(const Call* call, Team* team) noexcept nogil:
    """Operands: result, scores. The flag asks for the logarithm."""
    return each_line(call, team, softmax_line, softmax_lines, elements(&call.operands[1]) // call.options[0])


cdef void cross_entropy_line(const Call* call, Py_ssize_t line, Py_ssize_t width) noexcept nogil:
    cdef const real* scores = line_of(call, 1, line, width)
    cdef real top = highest_score(scores, width), loss = 0, mass = 0
    cdef vec labels, total = zero, masses = zero, shift = ln(splat(sum_exponentials(NULL, scores, top, width)))
    cdef const SparseRow* row
    cdef Py_ssize_t i = 0
    if call.options[1]:
        row = &sparse_rows(&call.operands[2])[line]
        for i in range(row.count):
            loss += (<real*>row.values)[i] * (lane(shift, 0) - (scores[row.indices[i]] - top))
            mass += (<real*>row.values)[i]
    else:
        while i < width:
            labels = load_up_to(line_of(call, 2, line, width) + i, width - i)
            total = total + label_loss(labels, shift - (load_up_to(scores + i, width - i) - splat(top)))
            masses = masses + labels
            i += LANES
        loss, mass = across(plus, total), across(plus, masses)
    line_of(call, 0, line, 1)[0] = lane(whole_loss(splat(loss), splat(mass), splat(top) + shift), 0)


cdef int cross_entropy_kernel(const Call* call, Team* team) noexcept nogil:
    """loss = log_sum_exp(scores) - sum(labels * scores). Operands: loss, scores, labels. Flag: sparse labels."""
    cdef LinesKernel short_kernel = <LinesKernel>NULL if call.options[1] else cross_entropy_lines
    return each_line(call, team, cross_entropy_line, short_kernel, elements(&call.operands[0]))


cdef void cross_entropy_gradient_line(const Call* call, Py_ssize_t line, Py_ssize_t width) noexcept nogil:
    cdef real* target = line_of(call, 0, line, width)
    cdef const real* scores = line_of(call, 1, line, width)
    cdef real dy = line_of(call, 3, line, 1)[0]
    scale_line(target, dy / sum_exponentials(target, scores, highest_score(scores, width), width), width)
    if call.options[1]:
        add_sparse_row(target, &sparse_rows(&call.operands[2])[line], -dy)
    else:
        add_scaled(target, line_of(call, 2, line, width), -dy, width)


cdef int cross_entropy_gradient_kernel(const Call* call, Team* team) noexcept nogil:
    """result = dy * (softmax(scores) - labels). Operands: result, scores, labels, dy."""
    cdef LinesKernel short_kernel = <LinesKernel>NULL if call.options[1] else cross_entropy_gradient_lines
    return each_line(call, team, cross_entropy_gradient_line, short_kernel, elements(&call.operands[3]))


cdef void argmax_line(const Call* call, Py_ssize_t line, Py_ssize_t width) noexcept nogil:
    cdef const real* scores
    cdef const SparseRow* row
    cdef real top
    cdef Py_ssize_t best = 0
    if call.options[1]:
        row = &sparse_rows(&call.operands[1])[line]
        if row.count == 1 and (<real*>row.values)[0] > 0:
            line_of(call, 0, line, 1)[0] = <real>row.indices[0]
            return
        scores = line_of(call, 2, 0, 0)
        memset(<real*>scores, 0, width * sizeof(real))
        add_sparse_row(<real*>scores, row, 1)
    else:
        scores = line_of(call, 1, line, width)
    top = highest_score(scores, width)
    while best + LANES < width and across(plus, truth(eq(load(scores + best), splat(top)))) == 0 and top == top:
        best += LANES
    while scores[best] != top and scores[best] == scores[best]:
        best += 1
    line_of(call, 0, line, 1)[0] = <real>best


cdef int argmax_kernel(const Call* call, Team* team) noexcept nogil:
    """The position of the first maximum or NaN. Operands: result, scores; for sparse ones, room for a dense line."""
    cdef Py_ssize_t line
    if not call.options[1]:
        return each_line(call, team, argmax_line, <LinesKernel>NULL, elements(&call.operands[0]))
    for line in range(elements(&call.operands[0])):
        argmax_line(call, line, call.options[0])
    return 0


register("softmax", softmax_kernel)
register("cross_entropy", cross_entropy_kernel)
register("cross_entropy_gradient", cross_entropy_gradient_kernel)
register("argmax", argmax_kernel)
