"""Unpacks the streams of a chunk of CNTK's binary format. No count is used before it is checked against the bytes."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t
from libc.string cimport memcpy, memmove

import numpy as np


class Damage(ValueError):
    """The arguments are the number of a sequence in the chunk, and what is wrong with it."""


cdef inline int64_t word(const uint8_t* at) noexcept nogil:
    cdef uint32_t value
    memcpy(&value, at, 4)
    return value


cdef int refuse(int64_t sequence, str what, int64_t count) except -1 with gil:
    raise Damage(sequence, what.format(count))


def unpack_dense(uint8_t[::1] chunk, int64_t offset, int64_t count, int64_t dim, dtype):
    """The `count` sequences at `offset`: their values, first samples and end. The values close up within `chunk`."""
    cdef int64_t row = dim * dtype.itemsize, stop = chunk.shape[0], sequence, samples
    cdef int64_t first = offset + offset % dtype.itemsize, filled = first
    starts = np.empty(count + 1, np.int64)
    cdef int64_t[::1] start_of = starts
    cdef uint8_t* data = &chunk[0]
    cdef int64_t most = stop // row
    start_of[0] = 0
    with nogil:
        for sequence in range(count):
            samples = word(data + offset) if stop - offset >= 4 else 0
            if not 0 < samples <= most or samples * row > stop - offset - 4:
                refuse(sequence, "{} samples do not fit the chunk's bytes", samples)
            memmove(data + filled, data + offset + 4, samples * row)
            offset += 4 + samples * row
            filled += samples * row
            start_of[sequence + 1] = start_of[sequence] + samples
    return np.asarray(chunk[first:filled]).view(dtype), starts, offset


def unpack_sparse(const uint8_t[::1] chunk, int64_t offset, int64_t count, int64_t dim, dtype):
    """As `unpack_dense`, with CSR arrays for values and, last, whether some sample's indices do not rise."""
    cdef int64_t item = dtype.itemsize, stop = chunk.shape[0], at = offset, filled = 0
    cdef int64_t sequence, samples, entries, sample, entry, index, previous, end
    starts = np.empty(count + 1, np.int64)
    cdef int64_t[::1] start_of = starts
    cdef const uint8_t* data = &chunk[0]
    start_of[0] = 0
    with nogil:
        for sequence in range(count):
            samples = word(data + at) if stop - at >= 8 else 0
            if not 0 < samples <= (stop - at - 8) // 4:
                refuse(sequence, "{} samples do not fit the chunk's bytes", samples)
            entries = word(data + at + 4)
            at += 8 + entries * (item + 4) + samples * 4
            if at > stop:
                refuse(sequence, "{} non-zero values do not fit the chunk's bytes", <int32_t>entries)
            start_of[sequence + 1] = start_of[sequence] + samples
            filled += entries
    indptr = np.empty(start_of[count] + 1, np.int64)
    indices, values = np.empty(filled, np.int32), np.empty(filled, dtype)
    cdef int64_t[::1] ends = indptr
    cdef int32_t[::1] index_of = indices
    cdef uint8_t[::1] value_bytes = values.view(np.uint8)
    cdef bint unsorted = False
    ends[0] = filled = 0
    at = offset
    with nogil:
        for sequence in range(count):
            entries = word(data + at + 4)
            end = filled + entries
            memcpy(&value_bytes[filled * item], data + at + 8, entries * item)
            memcpy(&index_of[filled], data + at + 8 + entries * item, entries * 4)
            at += 8 + entries * (item + 4)
            for sample in range(start_of[sequence], start_of[sequence + 1]):
                filled += word(data + at)
                at += 4
                if filled > end:
                    break
                previous = -1
                for entry in range(ends[sample], filled):
                    index = index_of[entry]
                    if not 0 <= index < dim:
                        refuse(sequence, "index {} is outside the stream's dimension", index)
                    unsorted |= index <= previous
                    previous = index
                ends[sample + 1] = filled
            if filled != end:
                refuse(sequence, "its samples' non-zero counts do not add up to {}", entries)
    return (indptr, indices, values), starts, at, unsorted
