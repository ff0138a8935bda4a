"""Gradients in a few bits each, for sending.

A block of BLOCK numbers becomes a record: its lowest level and the step between levels, in the numbers' own type, then
LANES 32-bit words for each bit. Word w holds the codes of numbers w, w + words, w + 2 words and so on, so that every
loop runs along whole vectors.
"""

from cython cimport floating
from libc.stdint cimport int32_t, uint8_t, uint32_t

cpdef enum:
    BLOCK = 512

cdef enum:
    LANES = BLOCK // 32


cpdef Py_ssize_t record_bytes(int bits, Py_ssize_t itemsize) noexcept:
    return 2 * itemsize + BLOCK * bits // 8


cdef Py_ssize_t checked_record(Py_ssize_t numbers, Py_ssize_t length, int bits, Py_ssize_t itemsize) except -1:
    cdef Py_ssize_t size = record_bytes(bits, itemsize)
    if bits not in (1, 2, 4, 8, 16) or numbers % BLOCK or numbers // BLOCK * size != length:
        raise ValueError(f"{numbers} numbers of {bits} bits do not make {length} bytes of records")
    return size


cdef void encode_signs(floating* values, floating* levels, uint32_t* record) noexcept nogil:
    """The two levels are the means of the positive numbers and of the others."""
    # One pass for each job, without branches: the compiler vectorises no others.
    cdef floating[BLOCK] signs
    cdef floating[LANES] totals, positives
    cdef uint32_t[LANES] words
    cdef int32_t[BLOCK] masks
    cdef floating total = 0, positive = 0, low, step
    cdef int i, row, lane, count = 0
    for i in range(BLOCK):
        masks[i] = -<int32_t>(values[i] > 0)
    for i in range(BLOCK):
        count -= masks[i]
        signs[i] = -masks[i]
    for lane in range(LANES):
        totals[lane] = positives[lane] = words[lane] = 0
    for row in range(32):
        for lane in range(LANES):
            words[lane] |= masks[row * LANES + lane] & 1U << row
    for row in range(32):
        for lane in range(LANES):
            totals[lane] += values[row * LANES + lane]
            positives[lane] += values[row * LANES + lane] * signs[row * LANES + lane]
    for lane in range(LANES):
        total, positive, record[lane] = total + totals[lane], positive + positives[lane], words[lane]
    levels[0] = low = (total - positive) / max(BLOCK - count, 1)
    levels[1] = step = positive / max(count, 1) - low
    for i in range(BLOCK):
        values[i] -= low + step * signs[i]


cdef void encode_range(floating* values, floating* levels, uint32_t* words, int bits) noexcept nogil:
    """The levels are evenly spaced from the least number to the greatest."""
    cdef floating[LANES] lows, highs, faults
    cdef floating low = values[0], high = values[0], fault = 0, value, step, scale
    cdef int row, lane, width = LANES * bits
    cdef int32_t code, top = (1 << bits) - 1
    for lane in range(LANES):
        lows[lane], highs[lane], faults[lane] = low, high, 0
    for row in range(32):
        for lane in range(LANES):
            value = values[row * LANES + lane]
            lows[lane], highs[lane] = min(lows[lane], value), max(highs[lane], value)
            faults[lane] += value - value
    for lane in range(LANES):
        low, high, fault = min(low, lows[lane]), max(high, highs[lane]), fault + faults[lane]
    # A number that is not finite must not vanish on the way.
    levels[0] = low = low + fault
    levels[1] = step = (high - low) / top
    scale = 1 / step if step > 1e-30 else 0
    for lane in range(width):
        words[lane] = 0
    for row in range(32 // bits):
        for lane in range(width):
            code = <int32_t>((values[row * width + lane] - low) * scale + <floating>0.5) & top
            words[lane] |= <uint32_t>code << row * bits
            values[row * width + lane] -= low + step * code


def encode(floating[::1] values, uint8_t[::1] records, int bits):
    """Write the values' records, and leave in `values` what those fail to say."""
    cdef Py_ssize_t block, size = checked_record(len(values), len(records), bits, sizeof(floating))
    cdef floating* levels
    with nogil:
        for block in range(values.shape[0] // BLOCK):
            levels = <floating*>&records[block * size]
            if bits == 1:
                encode_signs(&values[block * BLOCK], levels, <uint32_t*>(levels + 2))
            else:
                encode_range(&values[block * BLOCK], levels, <uint32_t*>(levels + 2), bits)


cdef inline void decode_block(floating* values, const floating* levels, int bits, bint adds) noexcept nogil:
    cdef const uint32_t* words = <const uint32_t*>(levels + 2)
    cdef floating low = levels[0], step = levels[1], value
    cdef int row, lane, width = LANES * bits
    cdef uint32_t top = (1U << bits) - 1
    for row in range(32 // bits):
        for lane in range(width):
            value = low + step * <int32_t>(words[lane] >> row * bits & top)
            values[row * width + lane] = values[row * width + lane] + value if adds else value


def decode(const uint8_t[::1] records, floating[::1] values, int bits, bint adds):
    """Write what the records say, or add it."""
    cdef Py_ssize_t block, size = checked_record(len(values), len(records), bits, sizeof(floating))
    with nogil:
        for block in range(values.shape[0] // BLOCK):
            decode_block(&values[block * BLOCK], <const floating*>&records[block * size], bits, adds)
