"""Copies an image to another size through tables of weights, with OpenCV's fixed-point rounding for bytes."""

from libc.stdint cimport int32_t, int64_t, uint8_t
from libcpp.vector cimport vector

ctypedef fused pixel:
    uint8_t
    float

ctypedef fused weight:
    int32_t
    float


cdef inline Py_ssize_t clamp(Py_ssize_t value, Py_ssize_t last) noexcept nogil:
    return min(max(value, 0), last)


cdef void mix_columns(
    const pixel* row, const Py_ssize_t* offsets, const weight* weights, Py_ssize_t taps, Py_ssize_t width, weight* out
) noexcept nogil:
    cdef Py_ssize_t x, tap
    cdef weight total
    if taps == 2:
        for x in range(width):
            out[x] = <weight>(row[offsets[2 * x]] * weights[2 * x] + row[offsets[2 * x + 1]] * weights[2 * x + 1])
        return
    for x in range(width):
        total = 0
        for tap in range(x * taps, (x + 1) * taps):
            total += <weight>(row[offsets[tap]] * weights[tap])
        out[x] = total


cdef void mix_rows(weight** rows, const weight* weights, Py_ssize_t taps, Py_ssize_t width, pixel* out) noexcept nogil:
    cdef Py_ssize_t x, tap
    cdef int64_t whole
    cdef float total
    cdef const weight* upper = rows[0]
    cdef const weight* lower = rows[taps - 1]
    cdef weight above = weights[0], below = weights[taps - 1]
    if weight is float:
        for x in range(width):
            total = 0
            for tap in range(taps):
                total += rows[tap][x] * weights[tap]
            out[x] = <pixel>total
    elif taps == 2:
        for x in range(width):
            out[x] = <pixel>((((above * (upper[x] >> 4)) >> 16) + ((below * (lower[x] >> 4)) >> 16) + 2) >> 2)
    else:
        for x in range(width):
            whole = 1 << 21
            for tap in range(taps):
                whole += <int64_t>rows[tap][x] * weights[tap]
            out[x] = <pixel>clamp(whole >> 22, 255)


cdef void resample_planes(
    const pixel[:, :, :] image,
    const int64_t[::1] tops, const weight[:, ::1] row_weights,
    const int64_t[::1] lefts, const weight[:, ::1] column_weights,
    pixel[:, :, ::1] out,
) except *:
    cdef Py_ssize_t taps = row_weights.shape[1], width = out.shape[2], channel, x, y, tap, row, slot
    if (
        not 0 < taps <= 8 or column_weights.shape[1] != taps or image.shape[0] != out.shape[0]
        or not 0 < out.shape[1] == tops.shape[0] == row_weights.shape[0]
        or not 0 < width == lefts.shape[0] == column_weights.shape[0]
        or not image.shape[1] or not image.shape[2]
    ):
        raise ValueError("resample: the tables do not fit the images")
    cdef vector[Py_ssize_t] offsets = vector[Py_ssize_t](width * taps)
    # Neighbouring output rows share input rows, so the last few are kept, each in the slot of its number.
    cdef vector[weight] kept = vector[weight](width * taps)
    cdef Py_ssize_t[8] held
    cdef weight* rows[8]
    cdef Py_ssize_t step = image.strides[2] // <Py_ssize_t>sizeof(pixel)
    with nogil:
        for x in range(width):
            for tap in range(taps):
                offsets[x * taps + tap] = clamp(lefts[x] + tap, image.shape[2] - 1) * step
        for channel in range(image.shape[0]):
            for slot in range(taps):
                held[slot] = -1
            for y in range(out.shape[1]):
                for tap in range(taps):
                    row = clamp(tops[y] + tap, image.shape[1] - 1)
                    slot = row % taps
                    rows[tap] = &kept[slot * width]
                    if held[slot] != row:
                        held[slot] = row
                        mix_columns(&image[channel, row, 0], &offsets[0], &column_weights[0, 0], taps, width, rows[tap])
                mix_rows(rows, &row_weights[y, 0], taps, width, &out[channel, y, 0])


def resample(image, tops, row_weights, lefts, column_weights, out):
    """out[c, y, x] mixes the pixels from image[c, tops[y], lefts[x]] on; beyond the edges, edge pixels repeat.

    Images of bytes take int32 weights in units of 1/2048, and float32 images take float32 weights.
    """
    if image.itemsize == 1:
        resample_planes[uint8_t, int32_t](image, tops, row_weights, lefts, column_weights, out)
    else:
        resample_planes[float, float](image, tops, row_weights, lefts, column_weights, out)
