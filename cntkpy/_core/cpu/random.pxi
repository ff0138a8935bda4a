# Random numbers. These kernels advance their generator, a TwisterState, in place.

from libc.math cimport log1p

from cntkpy._core.twister cimport TWISTER_WORDS, TwisterState, next_bits, next_words, tempered

include "../distributions.pxi"


cdef enum Distribution:
    UNIFORM, NORMAL, GUMBEL, DROPOUT_MASK

cdef enum Sampling:
    WITH_DUPLICATES, WITHOUT_DUPLICATES, MEAN_TRIES

cdef enum:
    SAMPLING_EXPERIMENTS = 10


cdef inline void fill_uniform(real* target, Py_ssize_t left, TwisterState* state, double rate) noexcept nogil:
    """With a positive rate, the numbers become dropout's mask."""
    cdef real threshold = <real>rate, scale = <real>(1 / (1 - rate))
    cdef const uint64_t* words
    cdef Py_ssize_t i, count
    while left > 0:
        count = left
        words = next_words(state, &count)
        for i in range(count):
            target[i] = <real>as_unit(tempered(words[i]))
        if rate > 0:
            for i in range(count):
                target[i] = scale if target[i] > threshold else <real>0
        target, left = target + count, left - count


cdef inline void fill_normal(real* target, Py_ssize_t left, TwisterState* state) noexcept nogil:
    cdef const uint64_t* words
    cdef uint64_t word, first
    cdef double[TWISTER_WORDS] shares
    cdef int64_t[TWISTER_WORDS] layers
    cdef double x
    cdef Py_ssize_t i, count
    while left > 0:
        count, first = left, state.drawn
        words = next_words(state, &count)
        for i in range(count):
            word = tempered(words[i])
            shares[i], layers[i] = sign_of(word) * share_of_layer(word), layer_of(word)
        i = 0
        while i < count:
            x = edges[layers[i]] * shares[i]
            if fabs(x) >= edges[layers[i] + 1]:
                # This number takes further words for itself, perhaps beyond these.
                state.drawn = first + i + 1
                target[0] = <real>gaussian_from(tempered(words[i]), state)
                i = state.drawn - first
            else:
                target[0], i = <real>x, i + 1
            target, left = target + 1, left - 1
        state.drawn = first + i


cdef int draw_kernel(const Call* call, Team* team) noexcept nogil:
    """Operands: result, generator, and for a mask the rate as a double. Options: a Distribution, in standard form."""
    cdef real* target = <real*>call.operands[0].data
    cdef TwisterState state = (<TwisterState*>call.operands[1].data)[0]
    cdef Py_ssize_t i, count = elements(&call.operands[0])
    if call.options[0] == UNIFORM:
        fill_uniform(target, count, &state, 0)
    elif call.options[0] == DROPOUT_MASK and (<double*>call.operands[2].data)[0] > 0:
        fill_uniform(target, count, &state, (<double*>call.operands[2].data)[0])
    elif call.options[0] == DROPOUT_MASK:
        for i in range(count):
            target[i] = 1
    elif call.options[0] == GUMBEL:
        for i in range(count):
            target[i] = <real>-log(-log1p(-unit(&state)))
    else:
        fill_normal(target, count, &state)
        if count % 2:  # CNTK draws normal numbers in pairs
            gaussian(&state)
    (<TwisterState*>call.operands[1].data)[0] = state
    return 0


cdef int running_totals_kernel(const Call* call, Team* team) noexcept nogil:
    """Operands: result, weights. The fault is a weight that is negative or not finite, or a total of 0."""
    cdef real total = 0
    cdef Py_ssize_t i
    for i in range(elements(&call.operands[0])):
        team.fault = (<real*>call.operands[1].data)[i]
        total += <real>team.fault
        if not (team.fault >= 0 and total < INFINITY):
            return 1
        (<real*>call.operands[0].data)[i] = total
    return total == 0


cdef inline Py_ssize_t weighted_class(const real* totals, Py_ssize_t classes, TwisterState* state) noexcept nogil:
    cdef double target = unit(state) * totals[classes - 1]
    cdef Py_ssize_t half, first = 0
    while classes > 1:
        half = classes // 2
        first += half if totals[first + half - 1] < target else 0
        classes -= half
    return first


cdef Py_ssize_t draw_distinct(const Call* call, TwisterState* state) noexcept nogil:
    """Draw until the result is full. Returns the tries that took, or 0 on giving up."""
    cdef real* chosen = <real*>call.operands[0].data
    # Never cleared: a place counts only if the result agrees with it.
    cdef int64_t* places = <int64_t*>call.operands[3].data
    cdef Py_ssize_t drawn, tries = 0, found = 0, count = call.operands[0].size
    while found < count:
        if tries > (1 << 24) + 1024 * count:
            return 0
        drawn = weighted_class(<real*>call.operands[2].data, call.operands[2].size, state)
        tries += 1
        if not (0 <= places[drawn] < found and chosen[places[drawn]] == drawn):
            chosen[found], places[drawn] = <real>drawn, found
            found += 1
    return tries


cdef int weighted_draw_kernel(const Call* call, Team* team) noexcept nogil:
    """Classes, drawn by weight. Operands: result, generator, the weights' running totals, an int64 for each class.

    Options: a Sampling. For MEAN_TRIES, the result's first element is how many draws it takes to fill the result
    without duplicates, as a mean of some experiments.
    """
    cdef real* result = <real*>call.operands[0].data
    cdef TwisterState state = (<TwisterState*>call.operands[1].data)[0]
    cdef Py_ssize_t i, tries, total = 0
    if call.options[0] == WITH_DUPLICATES:
        for i in range(call.operands[0].size):
            result[i] = <real>weighted_class(<real*>call.operands[2].data, call.operands[2].size, &state)
    else:
        for i in range(SAMPLING_EXPERIMENTS if call.options[0] == MEAN_TRIES else 1):
            tries = draw_distinct(call, &state)
            if tries == 0:
                team.fault = call.operands[0].size
                return 1
            total += tries
        if call.options[0] == MEAN_TRIES:
            result[0] = <real>total / <real>SAMPLING_EXPERIMENTS
    (<TwisterState*>call.operands[1].data)[0] = state
    return 0


register("draw", draw_kernel)
register("running_totals", running_totals_kernel)
register("weighted_draw", weighted_draw_kernel)
