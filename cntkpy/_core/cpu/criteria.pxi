# Criteria that align or sort: CTC, edit distance and ranking.
# Their working memory depends on the values that they are given, so they allocate it, and fail if they cannot.

from libc.math cimport fabs, fmax, log
from libc.stdlib cimport free, malloc, qsort


cdef struct Trellis:
    # A path passes through blank 0, label 0, blank 1, ... blank `count`. It may skip a blank between unequal labels.
    Py_ssize_t count, width, blank
    int64_t* labels
    real* skips  # whether the blank before each label may be skipped
    real* deadlines  # the last frame for each label; that of the blank before it is one earlier
    real* emitted  # by the blanks, then by the labels, at the current frame

ctypedef bint (*SequenceKernel)(const Call* call, Py_ssize_t sequence) noexcept nogil

cdef struct SequenceJob:
    const Call* call
    SequenceKernel kernel
    bint failed


cdef void sequences_share(void* argument, Share* share) noexcept nogil:
    cdef SequenceJob* job = <SequenceJob*>argument
    cdef Py_ssize_t sequence, count = job.call.operands[1].rows
    for sequence in range(share_start(share, count), share_stop(share, count)):
        if not job.kernel(job.call, sequence):
            job.failed = True


cdef int each_sequence(const Call* call, Team* team, SequenceKernel kernel) noexcept nogil:
    """The first input has each sequence's start and length; the second a row for each sample."""
    cdef SequenceJob job = SequenceJob(call, kernel, False)
    team.run(team, sequences_share, &job, min(shares_for(team, call.operands[2].rows, 64), call.operands[1].rows))
    return job.failed


cdef void emit(Trellis* trellis, const real* scores, Py_ssize_t time) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(trellis.count):
        trellis.emitted[i] = scores[trellis.blank] if time < trellis.deadlines[i] else -INFINITY
        trellis.emitted[trellis.width + i] = scores[trellis.labels[i]] if time <= trellis.deadlines[i] else -INFINITY
    trellis.emitted[trellis.count] = scores[trellis.blank]


cdef real add_and_level(real* target, const real* a, const real* b, Py_ssize_t count) noexcept nogil:
    """target = a + b, less its maximum, which keeps long sequences precise. Returns what was taken off."""
    cdef Py_ssize_t i
    for i in range(count // LANES):
        store(target + i * LANES, load(a + i * LANES) + load(b + i * LANES))
    cdef real top = highest_score(target, count)
    top = 0 if top == -INFINITY else top
    for i in range(count // LANES):
        store(target + i * LANES, load(target + i * LANES) - splat(top))
    return top


cdef double ctc_forward(
    Trellis* trellis, const Call* call, const int64_t* rows, Py_ssize_t frames, real* alphas
) noexcept nogil:
    """Fill in the log scores of the paths up to each state, a frame after the start. Returns that of all paths."""
    cdef Py_ssize_t time, i, width = trellis.width
    cdef const real* before
    cdef real* now = alphas
    cdef double total = 0
    cdef vec entering
    for time in range(frames):
        before, now, i = now, now + 2 * width, 0
        while i < width:
            # Before the first label lies the blanks' padding, which no path reaches.
            entering = log_add(load(before + i), load(before + width + i - 1))
            store(now + i, entering)
            entering = when(ne(load(trellis.skips + i), zero), entering, load(before + i))
            store(now + width + i, log_add(load(before + width + i), entering))
            i += LANES
        emit(trellis, sample_of(call, 3, rows[time]), time)
        total += add_and_level(now, now, trellis.emitted, 2 * width)
    return total + lane(log_add(splat(now[trellis.count]), splat(now[width + trellis.count - 1])), 0)


cdef void ctc_backward(
    Trellis* trellis, const Call* call, const int64_t* rows, Py_ssize_t frames, real* alphas, real* later, real* betas
) noexcept nogil:
    """Write each class's posterior. `later` has the scores of the paths from each state of the next frame."""
    cdef Py_ssize_t time, i, width = trellis.width
    cdef real* chances
    cdef real* result
    cdef real scale, blanks
    cdef vec leaving
    for time in range(frames - 1, -1, -1):
        for i in range(width // LANES):
            store(betas + i * LANES, log_add(load(later + i * LANES), load(later + width + i * LANES)))
        i = 0
        while i < width:
            leaving = when(ne(load(trellis.skips + i + 1), zero), load(betas + i + 1), load(later + i + 1))
            store(betas + width + i, log_add(load(later + width + i), leaving))
            i += LANES
        emit(trellis, sample_of(call, 3, rows[time]), time)
        add_and_level(later, betas, trellis.emitted, 2 * width)
        chances, result = alphas + 2 * width * (time + 1), sample_of(call, 0, rows[time])
        add_and_level(chances, chances, betas, 2 * width)
        scale = 1 / sum_exponentials(chances, chances, 0, 2 * width)
        blanks = chances[trellis.count]
        for i in range(trellis.count):
            blanks += chances[i]
            result[trellis.labels[i]] += scale * chances[width + i]
        result[trellis.blank] += scale * blanks


cdef bint ctc_sequence(const Call* call, Py_ssize_t sequence) noexcept nogil:
    cdef const int64_t* span = <int64_t*>call.operands[1].data + 2 * sequence
    cdef const int64_t* rows = <int64_t*>call.operands[2].data + span[0]
    cdef const real* classes = <real*>call.operands[4].data
    cdef const real* marks = <real*>call.operands[5].data
    cdef Py_ssize_t time, i, count = 0, frames = span[1], size = call.operands[3].size, delay = call.options[1]
    for time in range(frames):
        count += marks[rows[time]] == 2
        memset(sample_of(call, 0, rows[time]), 0, (size + 1) * sizeof(real))
    cdef Py_ssize_t width = ceil_div(count + 2, LANES) * LANES, reals = 2 * width * (frames + 5)
    cdef real* memory = <real*>malloc(reals * sizeof(real) + count * sizeof(int64_t))
    if memory == NULL:
        return False
    cdef Trellis trellis = Trellis(
        0, width, call.options[0], <int64_t*>(memory + reals), memory, memory + width, memory + 2 * width
    )
    cdef real* later = memory + 4 * width
    cdef real* alphas = memory + 8 * width
    for i in range(10 * width):
        memory[i] = 0 if i < 2 * width else -INFINITY
    later[count] = alphas[0] = 0
    for time in range(frames):
        if marks[rows[time]] == 2:
            i, trellis.count = trellis.count, trellis.count + 1
            trellis.labels[i], trellis.deadlines[i] = <int64_t>classes[rows[time]], INFINITY
            if i > 0:
                trellis.skips[i] = trellis.labels[i] != trellis.labels[i - 1] != trellis.blank
                trellis.deadlines[i - 1] = INFINITY if delay < 0 else time + delay
    cdef double total = ctc_forward(&trellis, call, rows, frames, alphas)
    if total != -INFINITY:
        ctc_backward(&trellis, call, rows, frames, alphas, later, later + 2 * width)
    if frames:
        # 1e11 is CNTK's cost of a transcript that does not fit.
        sample_of(call, 0, rows[0])[size] = 1e11 if total == -INFINITY else -total
    free(memory)
    return True


cdef int ctc_kernel(const Call* call, Team* team) noexcept nogil:
    """For each frame the classes' posteriors, then the sequence's loss if it is the first frame.

    Inputs: spans, each sample's packed row, log probabilities, each frame's class, its mark. Options: blank, delay.
    """
    return each_sequence(call, team, ctc_sequence)


cdef struct Edits:
    float cost
    int32_t count


cdef Py_ssize_t read_tokens(const Call* call, int spans, Py_ssize_t sequence, int64_t* tokens) noexcept nogil:
    cdef const int64_t* span = <int64_t*>call.operands[spans].data + 2 * sequence
    cdef const real* classes = <real*>call.operands[spans + 1].data + span[0]
    cdef Py_ssize_t time, count = 0
    for time in range(span[1]):
        tokens[count] = <int64_t>classes[time]
        if not (call.options[0] and time and classes[time] == classes[time - 1]):
            count += (<real*>call.operands[6].data)[tokens[count]] == 0
    return count


cdef bint edit_sequence(const Call* call, Py_ssize_t sequence) noexcept nogil:
    cdef const real* penalties = <real*>call.operands[5].data
    cdef float substitution = penalties[0], deletion = penalties[1], insertion = penalties[2]
    cdef Py_ssize_t i, j, most = (<int64_t*>call.operands[3].data)[2 * sequence + 1]
    cdef Edits* line = <Edits*>malloc(8 * (2 * most + 1 + (<int64_t*>call.operands[1].data)[2 * sequence + 1]))
    if line == NULL:
        return False
    cdef int64_t* second = <int64_t*>(line + most + 1)
    cdef int64_t* first = second + most
    cdef Py_ssize_t rows = read_tokens(call, 1, sequence, first), columns = read_tokens(call, 3, sequence, second)
    cdef Edits best, diagonal, deleted, inserted
    for j in range(columns + 1):
        line[j] = Edits(j * insertion, j)
    for i in range(rows):
        diagonal, line[0] = line[0], Edits((i + 1) * deletion, i + 1)
        for j in range(columns):
            best = diagonal
            if first[i] != second[j]:
                best = Edits(diagonal.cost + substitution, diagonal.count + 1)
                deleted = Edits(line[j + 1].cost + deletion, line[j + 1].count + 1)
                inserted = Edits(line[j].cost + insertion, line[j].count + 1)
                if best.cost > deleted.cost or best.cost > inserted.cost:
                    best = deleted if deleted.cost < inserted.cost else inserted
            diagonal, line[j + 1] = line[j + 1], best
    sample_of(call, 0, sequence)[0], sample_of(call, 0, sequence)[1] = line[columns].count, columns
    free(line)
    return True


cdef int edit_distance_kernel(const Call* call, Team* team) noexcept nogil:
    """For each pair of sequences, the edits in their cheapest alignment, and the tokens of the second.

    Inputs: spans and classes, twice; the penalties; whether to ignore each class. Options: whether to merge repeats.
    """
    return each_sequence(call, team, edit_sequence)


cdef struct Item:
    double score, gain, discount
    Py_ssize_t place


cdef int by_score(const void* left, const void* right) noexcept nogil:
    """Falling scores; ties go to the lower gain, so that a constant score earns nothing."""
    cdef const Item* a = <Item*>left
    cdef const Item* b = <Item*>right
    if a.score != b.score:
        return -1 if a.score > b.score else 1
    return (a.gain > b.gain) - (a.gain < b.gain) if a.gain != b.gain else -1 if a.place < b.place else 1


cdef double rank_query(
    const real* scores, const real* gains, Py_ssize_t count, Item* items, real* result, int job
) noexcept nogil:
    """The query's NDCG, at 1 for job 0. Job 2 also sums the lambdas into every second element of `result`."""
    cdef Py_ssize_t i, j
    cdef double ideal = 0, found = 0, push
    for i in range(count):
        # NaN would leave the items without an order.
        items[i] = Item(fmax(scores[i], -INFINITY), fmax(gains[i], -INFINITY), 0, i)
    qsort(items, count, sizeof(Item), by_score)
    for i in range(count if job else 1):
        items[items[i].place].discount = push = 1 / log(2.0 + i)
        ideal, found = ideal + gains[i] * push, found + items[i].gain * push
    if ideal == 0:
        return 0
    for i in range(count if job == 2 else 0):
        for j in range(i + 1, count if gains[i] > gains[count - 1] else 0):
            push = fabs((gains[i] - gains[j]) * (items[i].discount - items[j].discount) / ideal)
            push /= 1 + lane(exponential(splat(scores[i] - scores[j])), 0)
            result[2 * i] -= push
            result[2 * j] += push
    return found / ideal


cdef int ranking_kernel(const Call* call, Team* team) noexcept nogil:
    """For each item its lambda, then the mean NDCG of the queries. Inputs: scores, gains, groups. Options: the job."""
    cdef real* result = <real*>call.operands[0].data
    cdef const real* groups = <real*>call.operands[3].data
    cdef Py_ssize_t i, start = 0, queries = 0, count = call.operands[0].rows
    cdef int job = call.options[0]
    cdef double total = 0
    cdef Item* items = <Item*>malloc((count + 1) * sizeof(Item))
    if items == NULL:
        return 1
    memset(result, 0, 2 * count * sizeof(real))
    for i in range(1, count + 1):
        if i == count or groups[i] != groups[start]:
            total += rank_query(
                sample_of(call, 1, start), sample_of(call, 2, start), i - start, items, result + 2 * start, job
            )
            start, queries = i, queries + 1
    for i in range(count):
        result[2 * i + 1] = total / queries
    free(items)
    return 0


cdef int first_input_kernel(const Call* call, Team* team) noexcept nogil:
    copy_reals(<real*>call.operands[0].data, <real*>call.operands[1].data, elements(&call.operands[0]))
    return 0


register("ctc", ctc_kernel)
register("edit_distance", edit_distance_kernel)
register("ranking", ranking_kernel)
register("with_gradient", first_input_kernel)
