# An image as the matrix of its patches, which is never built: a row for each pixel of the result, a term for each
# element of the window. An element's address is its pixel's offset plus its term's.
#
# Images have their channels last. If windows reach past the edge, the few lines in use are first staged, with
# their zeros, in the thread's scratch. A line is all that has one position on the first axis.

cdef enum:
    MAX_WINDOW_AXES = 32
    # These three are also in _ir/convolution.py, which pads an image itself if its lines exceed the first two.
    STAGE_BYTES = 524288
    MOST_PIXELS = 4096
    PANEL_WIDTH = 64
    MOST_TERMS = 1024
    PANEL_BYTES = 458752

cdef struct Workbench:
    # A thread's scratch.
    char stage[STAGE_BYTES]
    char panel[PANEL_BYTES]
    Py_ssize_t pixels[MOST_PIXELS]
    Py_ssize_t terms[MOST_TERMS]

cdef struct Window:
    # Along one axis, `count` windows of `size` elements. The first starts at `start`, which may be negative.
    int64_t size, stride, dilation, start, count

cdef struct Grid:
    Py_ssize_t rank
    Py_ssize_t counts[MAX_WINDOW_AXES + 1]
    Py_ssize_t steps[MAX_WINDOW_AXES + 1]

cdef struct Patches:
    const Tensor* image
    const Window* windows
    bint staged
    Py_ssize_t origin  # of the first window, if not staged
    Py_ssize_t sample_pixels, line_pixels
    Py_ssize_t strides[MAX_WINDOW_AXES]  # of the image as it is read
    Grid pixels, terms


cdef inline Py_ssize_t span(const Window* window, Py_ssize_t count) noexcept nogil:
    """From the first element of a window to the last of the `count`th."""
    return (count - 1) * window.stride + (window.size - 1) * window.dilation + 1


cdef void list_offsets(
    Py_ssize_t* offsets, const Grid* grid, Py_ssize_t origin, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    """The offsets of the grid's points, from the one numbered `first`."""
    cdef Py_ssize_t position[MAX_WINDOW_AXES + 1]
    cdef Py_ssize_t axis, i, run, offset, last = grid.rank - 1, step = grid.steps[last]
    for axis in range(last, -1, -1):
        first, position[axis] = first // grid.counts[axis], first % grid.counts[axis]
    while count:
        offset, run = origin, min(count, grid.counts[last] - position[last])
        for axis in range(grid.rank):
            offset += position[axis] * grid.steps[axis]
        for i in range(run):
            offsets[i] = offset + i * step
        offsets += run
        count -= run
        axis = last
        position[last] += run
        while axis and position[axis] == grid.counts[axis]:
            position[axis] = 0
            axis -= 1
            position[axis] += 1


cdef inline void add_grid_axis(Grid* grid, Py_ssize_t count, Py_ssize_t step) noexcept nogil:
    if grid.rank and (count == 1 or grid.steps[grid.rank - 1] == count * step):
        grid.counts[grid.rank - 1] *= count
    else:
        grid.counts[grid.rank] = count
        grid.rank += 1
    if count > 1 or grid.counts[grid.rank - 1] == 1:
        grid.steps[grid.rank - 1] = step


cdef void describe_patches(Patches* p, const Tensor* image, const Window* windows, Py_ssize_t channels) noexcept nogil:
    """`channels` is how many of the image's a patch takes."""
    cdef Py_ssize_t axis, rank = image.rank - 1, stride = image.shape[rank]
    cdef const Window* window
    p.image, p.windows, p.staged, p.origin, p.sample_pixels = image, windows, False, 0, 1
    for axis in range(rank):
        window = &windows[axis]
        p.staged |= window.start < 0 or window.start + span(window, window.count) > image.shape[axis]
        p.sample_pixels *= window.count
    for axis in range(rank - 1, -1, -1):
        p.strides[axis] = stride
        p.origin += windows[axis].start * stride
        stride *= span(&windows[axis], windows[axis].count) if p.staged else image.shape[axis]
    p.line_pixels = p.sample_pixels // windows[0].count
    p.pixels.rank = p.terms.rank = 0
    for axis in range(rank):
        add_grid_axis(&p.pixels, windows[axis].count, windows[axis].stride * p.strides[axis])
        add_grid_axis(&p.terms, windows[axis].size, windows[axis].dilation * p.strides[axis])
    add_grid_axis(&p.terms, channels, 1)


cdef inline void clear_reals(real* target, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i = 0
    while i < count:
        store_up_to(target + i, zero, count - i)
        i += LANES


cdef void copy_padded(
    const Patches* p, real* target, const real* source, Py_ssize_t axis, Py_ssize_t start, Py_ssize_t count,
    Py_ssize_t size,
) noexcept nogil:
    """Stage `count` positions along an axis, from `start`. The source, which has that axis first, is of this size."""
    cdef Py_ssize_t i, stride = p.strides[axis], step = size // p.image.shape[axis]
    cdef Py_ssize_t first = min(count, max(0, -start)), stop = max(first, min(count, p.image.shape[axis] - start))
    cdef const Window* inner = &p.windows[axis + 1]
    clear_reals(target, first * stride)
    if axis == p.image.rank - 2:
        copy_reals(target + first * stride, source + (start + first) * step, (stop - first) * stride)
    else:
        for i in range(first, stop):
            copy_padded(
                p, target + i * stride, source + (start + i) * step, axis + 1, inner.start, span(inner, inner.count),
                step,
            )
    clear_reals(target + stop * stride, (count - stop) * stride)


cdef Py_ssize_t take_pixels(
    const Patches* p, Workbench* bench, Py_ssize_t pixel, Py_ssize_t stop, Py_ssize_t most
) noexcept nogil:
    """List the offsets of about `most` pixels from `pixel`, counted through all the samples, and stage what they read.

    Returns how many. The offsets are from the stage, or from the first sample if nothing is staged.
    """
    cdef const Window* window = p.windows
    cdef Py_ssize_t sample, position, count, origin, line, lines, done = 0, used = 0
    cdef real* stage = <real*>&bench.stage[0]
    if p.staged:
        # Whole lines, and enough of them that few are staged twice.
        most = max(4, most // p.line_pixels) * p.line_pixels - pixel % p.line_pixels
    most = min(most, stop - pixel, <Py_ssize_t>MOST_PIXELS)
    while done < most:
        sample, position = (pixel + done) // p.sample_pixels, (pixel + done) % p.sample_pixels
        count, origin = min(most - done, p.sample_pixels - position), sample * p.image.size + p.origin
        if p.staged:
            line, lines = position // p.line_pixels, (STAGE_BYTES // <Py_ssize_t>sizeof(real) - used) // p.strides[0]
            if lines < span(window, 1):
                break
            count = min(count, (line + (lines - span(window, 1)) // window.stride + 1) * p.line_pixels - position)
            lines = span(window, ceil_div(position + count, p.line_pixels) - line)
            copy_padded(
                p, stage + used, <real*>p.image.data + sample * p.image.size, 0, window.start + line * window.stride,
                lines, p.image.size,
            )
            origin = used - line * window.stride * p.strides[0]
            used += lines * p.strides[0]
        list_offsets(&bench.pixels[done], &p.pixels, origin, position, count)
        done += count
    return done
