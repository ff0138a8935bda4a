# Pooling over boxes of an image of up to three axes and then channels, and its reverse. The first maximum wins.

from libc.math cimport NAN, ceil, floor, round as nearest


cdef enum Pooling:
    # As in _ir/pooling.py.
    TAKE_MAXIMUM, TAKE_MEAN, TAKE_AT_MAXIMUM, ADD_AT_MAXIMUM, ADD_EVENLY, PUT_AT_MAXIMUM

cdef enum:
    POOLING_MODE, DIVISOR, POOLING_WINDOWS

cdef enum:
    LEAST_POOLING_WORK = 8192

cdef struct Box:
    const real* image  # where the maxima are found
    real* wide  # laid out as the image: the values to take, or the result
    real* pooled
    Py_ssize_t depth, height, width, plane, line, channels
    real scale  # of a mean
    bint overwrites  # the result holds nothing yet


cdef inline void pool_vectors(
    const Box* box, Py_ssize_t channel, int vectors, int lanes, Py_ssize_t depth, Pooling mode
) noexcept nogil:
    """Up to four adjacent vectors of channels, each of so many lanes."""
    cdef Py_ssize_t z, y, x, at
    cdef int v
    cdef vec[4] best, parts
    cdef vec value
    cdef bits hit
    for v in range(vectors):
        best[v], parts[v] = zero if mode == TAKE_MEAN else splat(-INFINITY), zero
    for z in range(depth if mode != ADD_EVENLY else 0):
        for y in range(box.height):
            for x in range(box.width):
                for v in range(vectors):
                    at = channel + z * box.plane + y * box.line + x * box.channels + v * LANES
                    value = load_up_to(box.image + at, lanes)
                    if mode == TAKE_AT_MAXIMUM:
                        parts[v] = when(lt(best[v], value), load_up_to(box.wide + at, lanes), parts[v])
                    best[v] = best[v] + value if mode == TAKE_MEAN else at_least(best[v], value)
    for v in range(vectors):
        at = channel + v * LANES
        if mode <= TAKE_AT_MAXIMUM:
            value = best[v] if mode == TAKE_MAXIMUM else best[v] * splat(box.scale) if mode == TAKE_MEAN else parts[v]
            store_up_to(box.pooled + at, value, lanes)
        else:
            parts[v] = load_up_to(box.pooled + at, lanes) * (splat(box.scale) if mode == ADD_EVENLY else one)
    for z in range(depth if mode > TAKE_AT_MAXIMUM else 0):
        for y in range(box.height):
            for x in range(box.width):
                for v in range(vectors):
                    at = channel + z * box.plane + y * box.line + x * box.channels + v * LANES
                    value = zero if box.overwrites else load_up_to(box.wide + at, lanes)
                    if mode == ADD_EVENLY:
                        value = value + parts[v]
                    else:
                        hit = eq(load_up_to(box.image + at, lanes), best[v])
                        value = when(hit, parts[v] if mode == PUT_AT_MAXIMUM else value + parts[v], value)
                        best[v] = when(hit, splat(NAN), best[v])
                    store_up_to(box.wide + at, value, lanes)


cdef inline void pool_box(const Box* box, Pooling mode) noexcept nogil:
    cdef Py_ssize_t channel = 0
    while channel + 4 * LANES <= box.channels and box.depth == 1:
        pool_vectors(box, channel, 4, LANES, 1, mode)
        channel += 4 * LANES
    if channel + 2 * LANES <= box.channels and box.depth == 1:
        pool_vectors(box, channel, 2, LANES, 1, mode)
        channel += 2 * LANES
    while channel < box.channels:
        pool_vectors(box, channel, 1, min(<Py_ssize_t>LANES, box.channels - channel), box.depth, mode)
        channel += LANES


cdef inline Py_ssize_t clip_range(Py_ssize_t start, Py_ssize_t stop, Py_ssize_t size, Py_ssize_t* count) noexcept nogil:
    start = min(max(start, 0), size)
    count[0] = max(0, min(stop, size) - start)
    return start


cdef inline Py_ssize_t clip_window(const Window* w, Py_ssize_t i, Py_ssize_t size, Py_ssize_t* count) noexcept nogil:
    return clip_range(w.start + i * w.stride, w.start + i * w.stride + w.size, size, count)


cdef inline void pool_lines(const Call* call, Share* share, Pooling mode) noexcept nogil:
    cdef const Tensor* image = &call.operands[1]
    cdef const Window* windows = <Window*>&call.options[POOLING_WINDOWS]
    cdef Py_ssize_t axis, line, x, at, corner, lines = windows[0].count * windows[1].count
    cdef Py_ssize_t start = share_start(share, image.rows * lines), stop = share_stop(share, image.rows * lines)
    cdef bint takes = mode <= TAKE_AT_MAXIMUM
    cdef real* wide = <real*>call.operands[2 if mode == TAKE_AT_MAXIMUM else 0].data
    cdef Window along = windows[2]
    cdef Box box
    cdef Py_ssize_t sizes[3]
    box.channels, box.scale, box.overwrites = image.shape[image.rank - 1], 1, True
    for axis in range(3):
        sizes[axis] = image.shape[axis + image.rank - 4] if axis + image.rank >= 4 else 1
        box.overwrites &= windows[axis].start == 0 and windows[axis].size == windows[axis].stride
        box.overwrites &= windows[axis].count * windows[axis].stride >= sizes[axis]
    box.line, box.plane = sizes[2] * box.channels, sizes[1] * sizes[2] * box.channels
    if not takes and not box.overwrites:
        # Boxes may overlap, so a sample is one thread's.
        start, stop = share_start(share, image.rows) * lines, share_stop(share, image.rows) * lines
    box.pooled = <real*>call.operands[0 if takes else call.count - 1].data + start * along.count * box.channels
    for line in range(start, stop):
        corner = line // lines * image.size
        if not takes and not box.overwrites and line % lines == 0:
            memset(wide + corner, 0, image.size * sizeof(real))
        corner += clip_window(&windows[0], line % lines // windows[1].count, sizes[0], &box.depth) * box.plane
        corner += clip_window(&windows[1], line % windows[1].count, sizes[1], &box.height) * box.line
        for x in range(along.count):
            at = corner + clip_window(&along, x, sizes[2], &box.width) * box.channels
            box.image, box.wide = <real*>image.data + at, wide + at
            if mode == TAKE_MEAN or mode == ADD_EVENLY:
                box.scale = <real>1 / (call.options[DIVISOR] or max(1, box.depth * box.height * box.width))
            pool_box(&box, mode)
            box.pooled += box.channels
        if line % 1024 == 1023 and share.team.interrupted(share.team):
            return


cdef void pooling_share(void* argument, Share* share) noexcept nogil:
    cdef const Call* call = <Call*>argument
    cdef Pooling mode = <Pooling>call.options[POOLING_MODE]
    if mode == TAKE_MAXIMUM:
        pool_lines(call, share, TAKE_MAXIMUM)
    elif mode == TAKE_MEAN:
        pool_lines(call, share, TAKE_MEAN)
    elif mode == ADD_AT_MAXIMUM:
        pool_lines(call, share, ADD_AT_MAXIMUM)
    elif mode == ADD_EVENLY:
        pool_lines(call, share, ADD_EVENLY)
    else:
        pool_lines(call, share, mode)


cdef int pooling_kernel(const Call* call, Team* team) noexcept nogil:
    """Operands: result, image, and the values to take, add or put, if the mode has any.

    Options: a Pooling; what to divide a mean by, or 0 for its count; three Windows.
    """
    team.run(team, pooling_share, <void*>call, shares_for(team, elements(&call.operands[1]), LEAST_POOLING_WORK))
    return 0


cdef inline Py_ssize_t clip_cell(
    const real* corners, Py_ssize_t cell, Py_ssize_t cells, Py_ssize_t size, Py_ssize_t* count
) noexcept nogil:
    """One of the cells into which a region is cut along an axis. Its ends are corners[0] and corners[2]."""
    cdef double first = nearest(corners[0]), length = max(nearest(corners[2]) - first + 1, 1.0)
    cdef real each = <real>length / cells
    cdef double start = first + floor(cell * each), stop = first + ceil((cell + 1) * each)
    if not start < size or not stop > 0:
        start = stop = 0
    return clip_range(<Py_ssize_t>max(start, 0.0), <Py_ssize_t>min(stop, <double>size), size, count)


cdef void regions_share(void* argument, Share* share) noexcept nogil:
    cdef const Call* call = <Call*>argument
    cdef const Tensor* image = &call.operands[1]
    cdef bint takes = call.count == 3
    cdef const Tensor* pooled = &call.operands[0 if takes else 3]
    cdef Py_ssize_t region, y, x, at, corner
    cdef Py_ssize_t regions = pooled.shape[0], rows = pooled.shape[1], columns = pooled.shape[2]
    cdef Py_ssize_t start = share_start(share, image.rows * regions), stop = share_stop(share, image.rows * regions)
    cdef const real* corners
    cdef Box box
    box.channels, box.line, box.overwrites = image.shape[2], image.shape[1] * image.shape[2], False
    box.depth, box.plane = 1, 0
    if not takes:
        start, stop = share_start(share, image.rows) * regions, share_stop(share, image.rows) * regions
        memset(<real*>call.operands[0].data + start // regions * image.size, 0,
               (stop - start) // regions * image.size * sizeof(real))
    box.pooled = <real*>pooled.data + start * rows * columns * box.channels
    for region in range(start, stop):
        corners = <real*>call.operands[2].data + 4 * region
        for y in range(rows):
            corner = region // regions * image.size
            corner += clip_cell(corners + 1, y, rows, image.shape[0], &box.height) * box.line
            for x in range(columns):
                at = corner + clip_cell(corners, x, columns, image.shape[1], &box.width) * box.channels
                box.image, box.wide = <real*>image.data + at, <real*>call.operands[0].data + at
                if not takes:
                    pool_box(&box, ADD_AT_MAXIMUM)
                elif box.height and box.width:
                    pool_box(&box, TAKE_MAXIMUM)
                else:
                    clear_reals(box.pooled, box.channels)
                box.pooled += box.channels
        if share.team.interrupted(share.team):
            return


cdef int regions_kernel(const Call* call, Team* team) noexcept nogil:
    """Operands: result, image of two axes, regions as (left, top, right, bottom); and, for the gradient, dy."""
    cdef double work = elements(&call.operands[0]) + elements(&call.operands[call.count - 1])
    team.run(team, regions_share, <void*>call, shares_for(team, work, LEAST_POOLING_WORK))
    return 0


register("pool", pooling_kernel)
register("pool_regions", regions_kernel)
