# The passes of batch normalisation, over lines of channels.

cdef enum:
    LINES_BEFORE_FLUSH = 64


cdef inline void sum_lanes(
    double* totals, Py_ssize_t channels, const real* u, const real* x, const real* centre, Py_ssize_t lines, int lanes,
    bint is_moments,
) noexcept nogil:
    cdef vec middle = load_first(centre, lanes), value, offset
    cdef vec sums[2]
    cdef Py_ssize_t i
    sums[0] = sums[1] = zero
    for i in range(lines):
        offset = load_first(x + i * channels, lanes) - middle
        value = offset if is_moments else load_first(u + i * channels, lanes)
        sums[0] = sums[0] + value
        sums[1] = sums[1] + value * offset
    for i in range(lanes):
        totals[i] += lane(sums[0], i)
    for i in range(lanes):
        totals[channels + i] += lane(sums[1], i)


cdef void channel_sums_share(void* argument, Share* share) noexcept nogil:
    cdef const Call* call = <Call*>argument
    cdef bint is_moments = call.count == 3
    cdef Py_ssize_t channel, at, count, channels = call.operands[0].shape[1]
    cdef Py_ssize_t lines = elements(&call.operands[1]) // channels, line = share_start(share, lines)
    cdef const real* x = <real*>call.operands[1].data
    cdef const real* centre = x if is_moments else <real*>call.operands[2].data
    cdef const real* u = x if is_moments else <real*>call.operands[3].data
    cdef const Tensor* parts = &call.operands[call.count - 1]
    cdef double* totals = <double*>parts.data + share.index * parts.shape[1]
    memset(totals, 0, 2 * channels * sizeof(double))
    while line < share_stop(share, lines):
        count, channel = min(<Py_ssize_t>LINES_BEFORE_FLUSH, share_stop(share, lines) - line), 0
        while channel < channels:
            at = line * channels + channel
            if channel + LANES > channels:
                sum_lanes(
                    totals + channel, channels, u + at, x + at, centre + channel, count, channels - channel, is_moments
                )
            else:
                sum_lanes(totals + channel, channels, u + at, x + at, centre + channel, count, LANES, is_moments)
            channel += LANES
        line += count


cdef int channel_sums_kernel(const Call* call, Team* team) noexcept nogil:
    """For each channel, the sums of u and of u * (x - centre); or, without those two, x's mean and variance.

    Operands: the two rows of the result; x; perhaps centre and u; a row of doubles for each thread.
    """
    cdef const Tensor* parts = &call.operands[call.count - 1]
    cdef real* result = <real*>call.operands[0].data
    cdef double* totals = <double*>parts.data
    cdef Py_ssize_t i, part, channels = call.operands[0].shape[1], lines = elements(&call.operands[1]) // channels
    cdef Py_ssize_t shares = min(parts.shape[0], shares_for(team, lines * channels, LEAST_COPY_WORK))
    team.run(team, channel_sums_share, <void*>call, shares)
    for part in range(1, shares):
        for i in range(2 * channels):
            totals[i] += totals[part * parts.shape[1] + i]
    # Moments are summed about the first line, which is near enough to the mean that little cancels.
    for i in range(channels if call.count == 3 and lines else 0):
        totals[channels + i] = max(totals[channels + i] - totals[i] * totals[i] / lines, 0.0) / lines
        totals[i] = totals[i] / lines + (<real*>call.operands[1].data)[i]
    for i in range(2 * channels):
        result[i] = <real>totals[i]
    return 0


cdef inline void scale_lanes(
    real** data, Py_ssize_t count, Py_ssize_t at, Py_ssize_t channel, int lanes, bint rectified
) noexcept nogil:
    cdef vec value = load_first(data[1] + at, lanes) - load_first(data[2] + channel, lanes)
    value = value * load_first(data[3] + channel, lanes) + load_first(data[4] + channel, lanes)
    if count > 5:
        value = value + load_first(data[5] + at, lanes) * (load_first(data[6] + channel, lanes) if count > 6 else one)
    store_first(data[0] + at, when(lt(value, zero), zero, value) if rectified else value, lanes)


cdef void scale_channels_share(void* argument, Share* share) noexcept nogil:
    cdef const Call* call = <Call*>argument
    cdef Py_ssize_t i, channel, count = call.count, channels = call.operands[2].size
    cdef Py_ssize_t lines = elements(&call.operands[0]) // channels
    cdef bint rectified = call.options[0]
    cdef real* data[7]
    for i in range(7):
        data[i] = <real*>call.operands[min(i, count - 1)].data
    for i in range(share_start(share, lines), share_stop(share, lines)):
        channel = 0
        while channel + LANES <= channels:
            scale_lanes(data, count, i * channels + channel, channel, LANES, rectified)
            channel += LANES
        if channel < channels:
            scale_lanes(data, count, i * channels + channel, channel, channels - channel, rectified)


cdef int scale_channels_kernel(const Call* call, Team* team) noexcept nogil:
    """result = (x - centre) * factor + offset + addend * weight. Options: whether negative results become 0.

    Operands: those, in that order; the last one or two may be missing. Only result, x and addend have lines.
    """
    team.run(team, scale_channels_share, <void*>call, shares_for(team, elements(&call.operands[0]), LEAST_COPY_WORK))
    return 0


register("channel_sums", channel_sums_kernel)
register("scale_channels", scale_channels_kernel)
