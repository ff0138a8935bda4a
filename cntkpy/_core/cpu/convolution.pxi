# Convolution is patches @ weights, and the weights' gradient is patches.T @ dy: the same tiles, with the offsets of
# pixels and of terms in each other's place.
#
# Weights have the window's axes, then a group's inputs, then all the outputs. A strip is a tile's worth of outputs,
# within one group or, if each group has one input and one output, across groups.

from cntkpy._core.abi cimport Task


cdef enum:
    HAS_BIAS, HAS_ADDEND, HAS_GATE, IS_RECTIFIED, IS_IN_PANELS, FIRST_WINDOW

cdef enum:
    USUAL_PIXELS = 240
    GRADIENT_BLOCK_BYTES = 16384  # of dy, to stay in L1

cdef struct ConvolutionJob:
    const Call* call
    Patches patches
    Py_ssize_t pixels, terms, outputs, group_inputs, group_outputs, group_strips, strips
    Py_ssize_t parts  # of the pixels. The threads that share a part split the strips, or the gradient's terms.
    bint lanewise
    bint is_far  # the result is too large for L2, so it is fetched ahead

cdef struct Strip:
    Py_ssize_t input, column, width


cdef Py_ssize_t plan_convolution(
    ConvolutionJob* job, const Call* call, const Tensor* weights, Team* team
) noexcept nogil:
    """Returns the number of threads worth using."""
    cdef const Tensor* image = &call.operands[1]
    job.call, job.group_inputs, job.outputs = call, weights.shape[weights.rank - 2], weights.shape[weights.rank - 1]
    describe_patches(&job.patches, image, <Window*>&call.options[FIRST_WINDOW], job.group_inputs)
    cdef Py_ssize_t groups = image.shape[image.rank - 1] // job.group_inputs
    job.pixels, job.terms = image.rows * job.patches.sample_pixels, weights.size // job.outputs
    job.is_far = elements(&call.operands[0]) * sizeof(real) > NEAR_BYTES // 2
    job.lanewise = job.group_inputs == 1 and 1 < groups == job.outputs
    groups = 1 if job.lanewise else groups
    job.group_outputs = job.outputs // groups
    job.group_strips = ceil_div(job.group_outputs, TILE_VECTORS * LANES)
    job.strips = groups * job.group_strips
    return shares_for(team, <double>job.pixels * job.terms * max(job.outputs, job.strips * LANES), LEAST_PRODUCT_WORK)


cdef inline Strip strip_of(const ConvolutionJob* job, Py_ssize_t number) noexcept nogil:
    cdef Py_ssize_t group = number // job.group_strips, place = number % job.group_strips
    cdef Py_ssize_t vectors = ceil_div(job.group_outputs, LANES)
    cdef Py_ssize_t start = place * vectors // job.group_strips * LANES
    cdef Py_ssize_t stop = min(job.group_outputs, (place + 1) * vectors // job.group_strips * LANES)
    return Strip(start if job.lanewise else group * job.group_inputs, group * job.group_outputs + start, stop - start)


cdef inline Py_ssize_t weights_row(const ConvolutionJob* job) noexcept nogil:
    return <Py_ssize_t>PANEL_WIDTH if job.call.options[IS_IN_PANELS] else job.outputs


cdef inline real* weights_at(const ConvolutionJob* job, Py_ssize_t term, Py_ssize_t column) noexcept nogil:
    cdef Py_ssize_t before = column // PANEL_WIDTH * PANEL_WIDTH if job.call.options[IS_IN_PANELS] else 0
    return <real*>job.call.operands[2].data + before * job.terms + term * weights_row(job) + column - before


cdef inline void split_share(const Share* share, Py_ssize_t parts, Share* part, Share* within) noexcept nogil:
    part.index, part.count = share.index % parts, parts
    within.index, within.count = share.index // parts, share.count // parts


cdef inline int tile_height(int rows, int tiles, int vectors) noexcept nogil:
    """The last few tiles share their rows out evenly."""
    if tiles > 3:
        return NARROW_TILE_ROWS if vectors == 1 else TILE_ROWS
    return rows if tiles == 1 else (rows + 1) // 2 if tiles == 2 else (rows + 2) // 3


cdef void multiply_strip(
    const ConvolutionJob* job, Workbench* bench, Tile t, Py_ssize_t rows, Strip strip
) noexcept nogil:
    """The tile's b is the strip's. Its other pointers are to the first output, not to the strip's."""
    cdef int height, vectors = ceil_div(strip.width, LANES), tallest = NARROW_TILE_ROWS if vectors == 1 else TILE_ROWS
    cdef Py_ssize_t tiles = ceil_div(rows, tallest), width = vectors * LANES, step = strip.column
    cdef Gemm b
    t.a = (<real*>&bench.stage[0] if job.patches.staged else <real*>job.patches.image.data) + strip.input
    t.bias += strip.column if t.bias != NULL else 0
    t.c_row = t.d_row = job.outputs
    t.beta, t.last_lanes = 1, strip.width - width + LANES
    if strip.width < width or (tiles > 4 and t.b_row > width):
        b.b, b.b_row, b.b_column, b.n = <char*>t.b, t.b_row, 1, strip.width
        pack_panel(<real*>&bench.panel[0], &b, 0, t.depth, 0, width)
        t.b, t.b_row = <real*>&bench.panel[0], width
    while tiles:
        t.c += step
        t.d += step if t.d != NULL else 0
        t.gate += step if t.gate != NULL else 0
        height = tile_height(rows, tiles, vectors)
        if job.is_far:
            prefetch_matrix(t.c + height * t.c_row, t.c_row, tallest, width, True)
            if t.d != NULL and t.d != t.c:
                prefetch_matrix(t.d + height * t.c_row, t.c_row, tallest, width)
        if job.lanewise:
            multiply_vectors(&t, height, vectors, LANEWISE)
        else:
            multiply_vectors(&t, height, vectors, INDEXED)
        t.row_offsets += height
        rows, tiles, step = rows - height, tiles - 1, height * job.outputs


cdef inline real* extra_operand(const Call* call, int flag, Py_ssize_t offset) noexcept nogil:
    cdef Py_ssize_t other, position = 3
    for other in range(flag):
        position += call.options[other]
    return <real*>call.operands[position].data + offset if call.options[flag] else <real*>NULL


cdef void convolution_share(void* argument, Share* share) noexcept nogil:
    cdef const ConvolutionJob* job = <ConvolutionJob*>argument
    cdef const Call* call = job.call
    cdef Workbench* bench = <Workbench*>share.scratch
    cdef Share part, within
    cdef Strip strip
    cdef Tile t
    split_share(share, job.parts, &part, &within)
    cdef Py_ssize_t pixel = share_start(&part, job.pixels), stop = share_stop(&part, job.pixels)
    cdef Py_ssize_t count, block, term, number, blocks = ceil_div(job.terms, MOST_TERMS)
    cdef bint is_last, is_listed = False
    t.row_offsets, t.term_offsets = &bench.pixels[0], &bench.terms[0]
    while pixel < stop:
        count = take_pixels(&job.patches, bench, pixel, stop, USUAL_PIXELS)
        t.c = <real*>call.operands[0].data + pixel * job.outputs
        for block in range(blocks):
            term, is_last = block * job.terms // blocks, block == blocks - 1
            t.depth, t.b_row = (block + 1) * job.terms // blocks - term, weights_row(job)
            if not is_listed:
                list_offsets(bench.terms, &job.patches.terms, 0, term, t.depth)
                is_listed = blocks == 1
            t.bias = <real*>NULL if block else extra_operand(call, HAS_BIAS, 0)
            t.d = t.c if block else extra_operand(call, HAS_ADDEND, pixel * job.outputs)
            t.gate = extra_operand(call, HAS_GATE, pixel * job.outputs) if is_last else <real*>NULL
            t.rectified = is_last and call.options[IS_RECTIFIED]
            for number in range(share_start(&within, job.strips), share_stop(&within, job.strips)):
                strip = strip_of(job, number)
                t.b = weights_at(job, term, strip.column)
                multiply_strip(job, bench, t, count, strip)
        pixel += count
        if pixel < stop and share.team.interrupted(share.team):
            return


cdef int convolve_with(Task task, const Call* call, Team* team) noexcept nogil:
    cdef ConvolutionJob job
    cdef Py_ssize_t shares = plan_convolution(&job, call, &call.operands[2], team)
    job.parts = 1 if job.pixels < job.outputs and job.strips >= shares else shares
    team.run(team, task, &job, shares)
    return 0


cdef int convolution_kernel(const Call* call, Team* team) noexcept nogil:
    """Operands: result, image, weights; then those of bias, addend and gate that the options name (see Tile).

    Options: the flags before FIRST_WINDOW, then a Window for each axis.
    """
    return convolve_with(convolution_share, call, team)


cdef inline real* partial_gradient(const Call* call, Py_ssize_t part) noexcept nogil:
    return <real*>call.operands[3].data + (part - 1) * call.operands[0].size if part else <real*>call.operands[0].data


cdef void weights_gradient_share(void* argument, Share* share) noexcept nogil:
    cdef const ConvolutionJob* job = <ConvolutionJob*>argument
    cdef Workbench* bench = <Workbench*>share.scratch
    cdef Share part, within
    cdef Strip strip
    cdef Tile t
    split_share(share, job.parts, &part, &within)
    cdef Py_ssize_t pixel = share_start(&part, job.pixels), stop = share_stop(&part, job.pixels)
    cdef Py_ssize_t first = share_start(&within, job.terms), last = share_stop(&within, job.terms)
    cdef Py_ssize_t count, term, rows, block, blocks, start, number
    cdef Py_ssize_t depth = GRADIENT_BLOCK_BYTES // (ceil_div(strip_of(job, 0).width, LANES) * sizeof(vec))
    cdef real* gradient = partial_gradient(job.call, part.index)
    memset(gradient + first * job.outputs, 0, (last - first) * job.outputs * sizeof(real))
    t.b_row = job.outputs
    t.row_offsets, t.bias, t.gate, t.rectified = &bench.terms[0], <real*>NULL, <real*>NULL, False
    while pixel < stop:
        count = take_pixels(&job.patches, bench, pixel, stop, USUAL_PIXELS)
        blocks, term = ceil_div(count, max(depth, 128 if job.strips == 1 else 256)), first
        while term < last:
            rows = min(last - term, <Py_ssize_t>MOST_TERMS)
            list_offsets(bench.terms, &job.patches.terms, 0, term, rows)
            t.d = t.c = gradient + term * job.outputs
            for block in range(blocks):
                start = block * count // blocks
                t.depth, t.term_offsets = (block + 1) * count // blocks - start, &bench.pixels[start]
                for number in range(job.strips):
                    strip = strip_of(job, number)
                    t.b = <real*>job.call.operands[2].data + (pixel + start) * job.outputs + strip.column
                    multiply_strip(job, bench, t, rows, strip)
            term += rows
        pixel += count
        if share.team.interrupted(share.team):
            return


cdef int sum_gradients_with(Task task, const Call* call, Team* team) noexcept nogil:
    cdef ConvolutionJob job
    cdef Py_ssize_t part, shares = plan_convolution(&job, call, &call.operands[0], team)
    job.parts = min(shares, 1 + (call.operands[3].shape[0] if call.count > 3 and job.pixels > job.terms else 0))
    while shares % job.parts:
        job.parts -= 1
    team.run(team, task, &job, shares)
    for part in range(1, job.parts):
        add_scaled(partial_gradient(call, 0), partial_gradient(call, part), 1, call.operands[0].size)
    return 0


cdef int weights_gradient_kernel(const Call* call, Team* team) noexcept nogil:
    """Operands: the weights' gradient, image, dy, and perhaps room for more such gradients. Options: as above."""
    return sum_gradients_with(weights_gradient_share, call, team)


assert sizeof(Workbench) <= SCRATCH_BYTES
register("convolve", convolution_kernel)
register("convolve_weights_gradient", weights_gradient_kernel)
