# Attention of rows over their own sequences in a memory, which lies sequence after sequence.
# Operands: the result; a vector for each row; each row's sequence; each sequence's start and length; then as stated.
# Options: the work for a row. Scores and weights have a fixed width, and a sequence is read no further than that.

cdef struct Span:
    Py_ssize_t start, count


cdef inline Span span_of(const Call* call, Py_ssize_t row, Py_ssize_t width) noexcept nogil:
    cdef const int64_t* span = <int64_t*>call.operands[3].data + 2 * (<int64_t*>call.operands[2].data)[row]
    return Span(span[0], min(span[1], width))


cdef inline real* sample_of(const Call* call, int operand, Py_ssize_t row) noexcept nogil:
    return line_of(call, operand, row, call.operands[operand].size)


cdef inline vec activation_at(const real* query, const real* key, Py_ssize_t i, Py_ssize_t size) noexcept nogil:
    return hyperbolic_tangent(load_up_to(query + i, size - i) + load_up_to(key + i, size - i))


cdef inline void add_at(real* target, vec value, Py_ssize_t i, Py_ssize_t size) noexcept nogil:
    store_up_to(target + i, load_up_to(target + i, size - i) + value, size - i)


cdef void scores_line(const Call* call, Py_ssize_t row, Py_ssize_t work) noexcept nogil:
    """v . tanh(query + key) for each key. Further operands: keys, v."""
    cdef Py_ssize_t time, i, size = call.operands[1].size, width = call.operands[0].size
    cdef Span span = span_of(call, row, width)
    cdef real* scores = sample_of(call, 0, row)
    cdef const real* query = sample_of(call, 1, row)
    cdef const real* v = sample_of(call, 5, 0)
    cdef const real* key
    cdef vec total
    for time in range(span.count):
        key, total, i = sample_of(call, 4, span.start + time), zero, 0
        while i < size:
            total = total + load_up_to(v + i, size - i) * activation_at(query, key, i, size)
            i += LANES
        scores[time] = across(plus, total)
    for time in range(span.count, width):
        scores[time] = -1e30


cdef void query_gradient_line(const Call* call, Py_ssize_t row, Py_ssize_t work) noexcept nogil:
    """Further operands: keys, v, the scores' gradient."""
    cdef Py_ssize_t time, i = 0, size = call.operands[1].size
    cdef Span span = span_of(call, row, call.operands[6].size)
    cdef const real* query = sample_of(call, 1, row)
    cdef const real* gradient = sample_of(call, 6, row)
    cdef vec total, y
    while i < size:
        total = zero
        for time in range(span.count):
            y = activation_at(query, sample_of(call, 4, span.start + time), i, size)
            total = total + splat(gradient[time]) * (one - y * y)
        store_up_to(sample_of(call, 0, row) + i, total * load_up_to(sample_of(call, 5, 0) + i, size - i), size - i)
        i += LANES


cdef void key_gradient_line(const Call* call, Py_ssize_t row, Py_ssize_t work) noexcept nogil:
    """Adds to each key's gradient, short of the factor v, and then to its share of v's. Operands as for the query."""
    cdef Py_ssize_t time, i, size = call.operands[1].size
    cdef Span span = span_of(call, row, call.operands[6].size)
    cdef const real* query = sample_of(call, 1, row)
    cdef const real* key
    cdef real* target
    cdef vec gradient, y
    for time in range(span.count):
        key, target = sample_of(call, 4, span.start + time), sample_of(call, 0, span.start + time)
        gradient, i = splat(sample_of(call, 6, row)[time]), 0
        while i < size:
            y = activation_at(query, key, i, size)
            add_at(target, gradient * (one - y * y), i, size)
            add_at(target + size, gradient * y, i, size)
            i += LANES


cdef void blend_line(const Call* call, Py_ssize_t row, Py_ssize_t work) noexcept nogil:
    """The weighted sum of the values. The rows' vectors are weights. Further operand: values."""
    cdef Py_ssize_t time, size = call.operands[0].size
    cdef Span span = span_of(call, row, call.operands[1].size)
    memset(sample_of(call, 0, row), 0, size * sizeof(real))
    for time in range(span.count):
        add_scaled(sample_of(call, 0, row), sample_of(call, 4, span.start + time), sample_of(call, 1, row)[time], size)


cdef void match_line(const Call* call, Py_ssize_t row, Py_ssize_t work) noexcept nogil:
    """The dot product with each value, then zeros. Further operand: values."""
    cdef Py_ssize_t time, i, size = call.operands[1].size, width = call.operands[0].size
    cdef Span span = span_of(call, row, width)
    cdef const real* vector = sample_of(call, 1, row)
    cdef const real* value
    cdef vec total
    memset(sample_of(call, 0, row), 0, width * sizeof(real))
    for time in range(span.count):
        value, total, i = sample_of(call, 4, span.start + time), zero, 0
        while i < size:
            total = total + load_up_to(vector + i, size - i) * load_up_to(value + i, size - i)
            i += LANES
        sample_of(call, 0, row)[time] = across(plus, total)


cdef void spread_line(const Call* call, Py_ssize_t row, Py_ssize_t work) noexcept nogil:
    """Adds the row's vector to each step of the result by its weight. Further operand: weights."""
    cdef Py_ssize_t time, size = call.operands[0].size
    cdef Span span = span_of(call, row, call.operands[4].size)
    for time in range(span.count):
        add_scaled(sample_of(call, 0, span.start + time), sample_of(call, 1, row), sample_of(call, 4, row)[time], size)


cdef void memory_share(void* argument, Share* share) noexcept nogil:
    # Each thread has sequences of its own: no atomics, and the same sum on every run.
    cdef LineJob* job = <LineJob*>argument
    cdef const int64_t* spans = <int64_t*>job.call.operands[3].data
    cdef const int64_t* sequence = <int64_t*>job.call.operands[2].data
    cdef Py_ssize_t row, first = share_start(share, job.call.operands[3].rows)
    cdef Py_ssize_t last = share_stop(share, job.call.operands[3].rows)
    for row in range(first, last):
        memset(sample_of(job.call, 0, spans[2 * row]), 0, spans[2 * row + 1] * job.call.operands[0].size * sizeof(real))
    for row in range(job.lines):
        if first <= sequence[row] < last:
            job.kernel(job.call, row, 0)


cdef int attention_kernel(const Call* call, Team* team) noexcept nogil:
    """The second option picks the job, in the order of _ir/attention.py."""
    cdef LineKernel kernels[6]
    kernels[0], kernels[1], kernels[2] = scores_line, query_gradient_line, blend_line
    kernels[3], kernels[4], kernels[5] = match_line, key_gradient_line, spread_line
    cdef LineJob job = LineJob(call, kernels[call.options[1]], <LinesKernel>NULL, call.operands[1].rows)
    if call.options[1] < 4:
        return each_line(call, team, job.kernel, job.short_kernel, job.lines)
    team.run(team, memory_share, &job, shares_for(team, job.lines * call.options[0], LEAST_SOFTMAX_WORK))
    return 0


register("attention", attention_kernel)
