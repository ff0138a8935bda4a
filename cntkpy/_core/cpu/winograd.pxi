# Convolution by 3x3 windows with 16 multiplications for each square of 2x2 results, in place of 36: Winograd's
# F(2x2, 3x3), from Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016).
#
# A square reads a 4x4 patch. Sums and differences turn that into 16 components, each of which has a matrix of weights
# of its own. So here the job's pixels are squares, and its weights are (4, 4, inputs, outputs in whole vectors).

cdef enum:
    COMPONENTS = 16
    USUAL_SQUARES = 96

cdef struct Components:
    # A matrix for each component, with a row for each square.
    real* data
    Py_ssize_t row, matrix

cdef struct Square:
    # A place in an image that is cut into squares.
    Py_ssize_t sample, y, x, height, width, channels


cdef inline Components lay_components(real* data, Py_ssize_t squares, Py_ssize_t channels) noexcept nogil:
    # The odd vector keeps the matrices from sharing cache sets.
    return Components(data, ceil_div(channels, LANES) * LANES, (squares * ceil_div(channels, LANES) + 1) * LANES)


cdef inline Py_ssize_t most_squares(Py_ssize_t channels) noexcept nogil:
    """How many squares of components fit in the workbench."""
    return (PANEL_BYTES // (COMPONENTS * sizeof(real)) - 2 * LANES) // (channels + LANES)


cdef inline Square square_at(const Tensor* image, Py_ssize_t number) noexcept nogil:
    cdef Py_ssize_t down = ceil_div(image.shape[0], 2), along = ceil_div(image.shape[1], 2)
    return Square(
        number // (down * along), number // along % down * 2, number % along * 2, image.shape[0], image.shape[1],
        image.shape[2],
    )


cdef inline Py_ssize_t square_offset(const Square* square) noexcept nogil:
    return ((square.sample * square.height + square.y) * square.width + square.x) * square.channels


cdef inline void next_square(Square* square) noexcept nogil:
    square.x += 2
    if square.x >= square.width:
        square.x, square.y = 0, square.y + 2
        if square.y >= square.height:
            square.y, square.sample = 0, square.sample + 1


cdef inline void mix_inputs(vec* v, int step) noexcept nogil:
    v[0], v[step], v[2 * step], v[3 * step] = (
        v[0] - v[2 * step], v[step] + v[2 * step], v[2 * step] - v[step], v[step] - v[3 * step]
    )


cdef inline void mix_results(vec* v, int step) noexcept nogil:
    v[0], v[step] = v[0] + v[step] + v[2 * step], v[step] - v[2 * step] - v[3 * step]


cdef inline void unmix_results(vec* v, int step) noexcept nogil:
    """The transpose of mix_results."""
    v[step], v[2 * step], v[3 * step] = v[0] + v[step], v[0] - v[step], -v[step]


cdef inline void split_patch(
    real* target, Py_ssize_t matrix, const real* source, Py_ssize_t line, Py_ssize_t pixel, int lanes
) noexcept nogil:
    cdef vec v[COMPONENTS]
    cdef int i
    for i in range(COMPONENTS):
        v[i] = load_first(source + i // 4 * line + i % 4 * pixel, lanes)
    for i in range(4):
        mix_inputs(&v[i], 4)
    for i in range(4):
        mix_inputs(&v[4 * i], 1)
    for i in range(COMPONENTS):
        store(target + i * matrix, v[i])


cdef void split_patches(
    Components parts, const Patches* p, const Workbench* bench, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    cdef const real* image = <real*>&bench.stage[0] if p.staged else <real*>p.image.data
    cdef Py_ssize_t i, channel, line = p.strides[0], channels = p.strides[1]
    for i in range(count):
        channel = 0
        while channel < channels:
            split_patch(
                parts.data + i * parts.row + channel, parts.matrix, image + bench.pixels[first + i] + channel, line,
                channels, min(<Py_ssize_t>LANES, channels - channel),
            )
            channel += LANES


cdef inline void finish_pixel(Tile* t, const Tile* image, Py_ssize_t at, vec value) noexcept nogil:
    t.c = image.c + at
    t.d = image.d + at if image.d != NULL else image.d
    t.gate = image.gate + at if image.gate != NULL else image.gate
    write_row(t, 0, &value, 1, INDEXED)


cdef void join_results(const Call* call, Components parts, Square square, Py_ssize_t count, Strip strip) noexcept nogil:
    cdef Py_ssize_t i, column, at, line = square.width * square.channels
    cdef Py_ssize_t stop = min(strip.column + strip.width, square.channels)
    cdef const real* bias = extra_operand(call, HAS_BIAS, 0)
    cdef vec v[COMPONENTS]
    cdef Tile image, t
    cdef int j
    image.c, t.beta, t.rectified = <real*>call.operands[0].data, 1, call.options[IS_RECTIFIED]
    image.d, image.gate = extra_operand(call, HAS_ADDEND, 0), extra_operand(call, HAS_GATE, 0)
    for i in range(count):
        column = strip.column
        while column < stop:
            at, t.last_lanes = square_offset(&square) + column, min(<Py_ssize_t>LANES, stop - column)
            for j in range(COMPONENTS):
                v[j] = load(parts.data + j * parts.matrix + i * parts.row + column - strip.column)
            if bias != NULL:
                # This component is added to all four results.
                v[5] = v[5] + load_first(bias + column, t.last_lanes)
            for j in range(4):
                mix_results(&v[j], 4)
            mix_results(&v[0], 1)
            mix_results(&v[4], 1)
            for j in range(4):
                if (j % 2 == 0 or square.x + 1 < square.width) and (j < 2 or square.y + 1 < square.height):
                    finish_pixel(&t, &image, at + j // 2 * line + j % 2 * square.channels, v[j // 2 * 4 + j % 2])
            column += LANES
        next_square(&square)


cdef void split_results(Components parts, const real* image, Square square, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, column, line = square.width * square.channels
    cdef const real* source
    cdef vec v[COMPONENTS]
    cdef int j, lanes
    for i in range(count):
        column = 0
        while column < parts.row:
            source = image + square_offset(&square) + column
            lanes = max(0, min(<Py_ssize_t>LANES, square.channels - column))
            for j in range(4):
                v[j // 2 * 4 + j % 2] = zero
                if (j % 2 == 0 or square.x + 1 < square.width) and (j < 2 or square.y + 1 < square.height):
                    v[j // 2 * 4 + j % 2] = load_first(source + j // 2 * line + j % 2 * square.channels, lanes)
            unmix_results(&v[0], 1)
            unmix_results(&v[4], 1)
            for j in range(4):
                unmix_results(&v[j], 4)
            for j in range(COMPONENTS):
                store(parts.data + j * parts.matrix + i * parts.row + column, v[j])
            column += LANES
        next_square(&square)


cdef inline void multiply_narrow(
    Components a, Components b, Components c, Py_ssize_t components, Py_ssize_t rows, Py_ssize_t depth, int vectors,
    bint is_gradient,
) noexcept nogil:
    cdef Py_ssize_t component, row, height, tiles, tallest = NARROW_TILE_ROWS if vectors == 1 else TILE_ROWS
    cdef Tile t, shorter
    t.a_row, t.a_column, t.b_row, t.c_row, t.d_row = a.row, 1, b.row, c.row, c.row
    t.depth, t.alpha, t.beta, t.last_lanes = depth, 1, 1, LANES
    if is_gradient:
        t.a_row, t.a_column = 1, a.row
    for component in range(components):
        row, tiles = 0, ceil_div(rows, tallest)
        while tiles:
            height = tile_height(rows - row, tiles, vectors)
            t.a, t.b = a.data + component * a.matrix + row * t.a_row, b.data + component * b.matrix
            t.c = c.data + component * c.matrix + row * c.row
            t.d = t.c if is_gradient else <real*>NULL
            # These products are so short that a call would show.
            if height == tallest:
                multiply_tile(&t, tallest, vectors, STRIDED)
            else:
                shorter = t
                run_tile(&shorter, height, vectors)
            row, tiles = row + height, tiles - 1


cdef inline void multiply_components(
    Components a, Components b, Components c, Py_ssize_t components, Py_ssize_t rows, Py_ssize_t depth,
    Py_ssize_t width, bint is_gradient,
) noexcept nogil:
    """For each component, c = a @ b; or, for the gradient, c += a.T @ b. `width` is that of a strip."""
    if TILE_VECTORS == 4 and width == 4 * LANES:
        multiply_narrow(a, b, c, components, rows, depth, 4, is_gradient)
    elif TILE_VECTORS == 4 and width == 3 * LANES:
        multiply_narrow(a, b, c, components, rows, depth, 3, is_gradient)
    elif width == 2 * LANES:
        multiply_narrow(a, b, c, components, rows, depth, 2, is_gradient)
    else:
        multiply_narrow(a, b, c, components, rows, depth, 1, is_gradient)


cdef inline Components part_of(Components whole, Py_ssize_t component, Py_ssize_t column) noexcept nogil:
    return Components(whole.data + component * whole.matrix + column, whole.row, whole.matrix)


cdef void winograd_share(void* argument, Share* share) noexcept nogil:
    cdef const ConvolutionJob* job = <ConvolutionJob*>argument
    cdef Workbench* bench = <Workbench*>share.scratch
    cdef Share part, within
    split_share(share, job.parts, &part, &within)
    cdef Py_ssize_t square = share_start(&part, job.pixels), stop = share_stop(&part, job.pixels)
    cdef Py_ssize_t count, first, rows, number, width = TILE_VECTORS * LANES
    # One tile of squares keeps the components in L1; weights that come from beyond L2 have to serve more.
    cdef Py_ssize_t most = NARROW_TILE_ROWS if job.outputs == LANES else TILE_ROWS
    if job.call.operands[2].size * sizeof(real) > 2 * STAGE_BYTES:
        most = min(3, most_squares(job.group_inputs + width) // TILE_ROWS) * TILE_ROWS
    cdef Components inputs = lay_components(<real*>&bench.panel[0], most, job.group_inputs)
    cdef Components results = lay_components(inputs.data + COMPONENTS * inputs.matrix, most, min(width, job.outputs))
    cdef Components weights = Components(<real*>NULL, weights_row(job), job.group_inputs * weights_row(job))
    cdef Strip strip
    while square < stop:
        count, first = take_pixels(&job.patches, bench, square, stop, USUAL_SQUARES), 0
        while first < count:
            rows = most if count - first > 3 * most else ceil_div(count - first, ceil_div(count - first, most))
            split_patches(inputs, &job.patches, bench, first, rows)
            for number in range(share_start(&within, job.strips), share_stop(&within, job.strips)):
                strip = strip_of(job, number)
                weights.data = weights_at(job, 0, strip.column)
                multiply_components(inputs, weights, results, COMPONENTS, rows, job.group_inputs, strip.width, False)
                join_results(job.call, results, square_at(&job.call.operands[0], square + first), rows, strip)
            first += rows
        square += count
        if square < stop and share.team.interrupted(share.team):
            return


cdef void winograd_gradient_share(void* argument, Share* share) noexcept nogil:
    cdef const ConvolutionJob* job = <ConvolutionJob*>argument
    cdef const Tensor* dy = &job.call.operands[2]
    cdef Workbench* bench = <Workbench*>share.scratch
    cdef Share part, within
    split_share(share, job.parts, &part, &within)
    cdef Py_ssize_t square = share_start(&part, job.pixels), stop = share_stop(&part, job.pixels)
    cdef Py_ssize_t start = share_start(&within, COMPONENTS), end = share_stop(&within, COMPONENTS)
    cdef Py_ssize_t count, first, number, depth, size = job.group_inputs * job.outputs
    cdef Py_ssize_t most = min(<Py_ssize_t>USUAL_SQUARES, most_squares(job.group_inputs + job.outputs))
    cdef Components inputs = lay_components(<real*>&bench.panel[0], most, job.group_inputs)
    cdef Components results = lay_components(inputs.data + COMPONENTS * inputs.matrix, most, job.outputs)
    cdef Components gradient = Components(partial_gradient(job.call, part.index), job.outputs, size)
    cdef Strip strip
    memset(gradient.data + start * size, 0, (end - start) * size * sizeof(real))
    while square < stop:
        count, first = take_pixels(&job.patches, bench, square, stop, USUAL_SQUARES), 0
        while first < count:
            depth = ceil_div(count - first, ceil_div(count - first, most))
            split_patches(inputs, &job.patches, bench, first, depth)
            split_results(results, <real*>dy.data, square_at(dy, square + first), depth)
            for number in range(job.strips):
                strip = strip_of(job, number)
                multiply_components(
                    part_of(inputs, start, 0), part_of(results, start, strip.column),
                    part_of(gradient, start, strip.column), end - start, job.group_inputs, depth, strip.width, True,
                )
            first += depth
        square += count
        if share.team.interrupted(share.team):
            return


cdef int winograd_kernel(const Call* call, Team* team) noexcept nogil:
    """As convolution_kernel, with windows of size 4 and stride 2. _compiler/winograd.py bounds the channels."""
    return convolve_with(winograd_share, call, team)


cdef int winograd_gradient_kernel(const Call* call, Team* team) noexcept nogil:
    return sum_gradients_with(winograd_gradient_share, call, team)


register("winograd", winograd_kernel)
register("winograd_weights_gradient", winograd_gradient_kernel)
