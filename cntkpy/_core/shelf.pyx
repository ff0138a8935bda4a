"""Holds the chunks that a reader has loaded, and copies minibatches out of them."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from cntkpy._core.search cimport last_at_most

import numpy as np

cnp.import_array()

cdef extern from *:
    void __builtin_prefetch(const void*) noexcept nogil

cdef enum:
    AHEAD = 16  # how many sequences ahead memory is asked for


cdef struct Column:
    const char* values
    const int64_t* starts  # NULL if each sequence is one sample
    const int64_t* indptr
    const int32_t* indices


cdef struct Place:
    int64_t chunk
    int64_t member
    int64_t first  # the first sample, in the stream being copied


cdef class Stream:
    cdef bint is_sparse
    cdef int type_number
    cdef size_t item_bytes, row_bytes
    cdef vector[cnp.npy_intp] shape  # of a minibatch
    cdef vector[Column] columns  # by chunk


cdef inline cnp.ndarray vector_of(cnp.npy_intp count, int type_number):
    return cnp.PyArray_EMPTY(1, &count, type_number, 0)


cdef void* address(cnp.ndarray array, int type_number, int64_t least) except? NULL:
    if array is None or not cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(array), type_number):
        raise TypeError(f"expected an array of {cnp.PyArray_DescrFromType(type_number)}")
    if not cnp.PyArray_ISCARRAY_RO(array) or cnp.PyArray_SIZE(array) < least:
        raise ValueError(f"expected an aligned, contiguous array of at least {least} elements")
    return cnp.PyArray_DATA(array)


cdef const int64_t* offsets(cnp.ndarray array, int64_t count) except NULL:
    """The `count` + 1 entries of an array that must start at 0 or above and never fall."""
    cdef const int64_t* entries = <int64_t*>address(array, cnp.NPY_INT64, count + 1)
    cdef int64_t i, falls = entries[0] < 0
    for i in range(count):
        falls |= entries[i + 1] < entries[i]
    if falls:
        raise ValueError("offsets must not fall")
    return entries


cdef inline void copy(char* target, const char* source, size_t size) noexcept nogil:
    # Sizes known to the compiler save a call for each of many short rows.
    if size == 4:
        memcpy(target, source, 4)
    elif 8 <= size <= 16:
        memcpy(target, source, 8)
        memcpy(target + size - 8, source + size - 8, 8)
    else:
        memcpy(target, source, size)


cdef object copy_dense(Stream stream, const Place* places, const int64_t* lengths, int64_t count, int64_t total):
    stream.shape[0] = total
    cdef cnp.ndarray rows = cnp.PyArray_EMPTY(stream.shape.size(), stream.shape.data(), stream.type_number, 0)
    cdef char* target = <char*>cnp.PyArray_DATA(rows)
    cdef const Column* columns = stream.columns.data()
    cdef size_t width = stream.row_bytes
    cdef int64_t i
    for i in range(count):
        if i + AHEAD < count:
            __builtin_prefetch(columns[places[i + AHEAD].chunk].values + places[i + AHEAD].first * width)
        copy(target, columns[places[i].chunk].values + places[i].first * width, lengths[i] * width)
        target += lengths[i] * width
    return rows


cdef object copy_sparse(Stream stream, const Place* places, const int64_t* lengths, int64_t count, int64_t total):
    cdef cnp.ndarray indptr = vector_of(total + 1, cnp.NPY_INT64)
    cdef int64_t* ends = <int64_t*>cnp.PyArray_DATA(indptr)
    cdef const Column* column
    cdef const int64_t* source
    cdef int64_t i, row, size, filled = 0
    cdef size_t item = stream.item_bytes
    ends[0] = 0
    for i in range(count):
        if i + AHEAD < count:
            source = stream.columns[places[i + AHEAD].chunk].indptr + places[i + AHEAD].first
            __builtin_prefetch(source)
            __builtin_prefetch(source + lengths[i + AHEAD])
        column = &stream.columns[places[i].chunk]
        source = column.indptr + places[i].first
        __builtin_prefetch(column.indices + source[0])
        __builtin_prefetch(column.values + source[0] * item)
        for row in range(1, lengths[i] + 1):
            ends[row] = filled + source[row] - source[0]
        ends += lengths[i]
        filled = ends[0]
    cdef cnp.ndarray indices = vector_of(filled, cnp.NPY_INT32), values = vector_of(filled, stream.type_number)
    filled = 0
    for i in range(count):
        column = &stream.columns[places[i].chunk]
        source = column.indptr + places[i].first
        size = source[lengths[i]] - source[0]
        copy(<char*>cnp.PyArray_DATA(indices) + filled * 4, <const char*>(column.indices + source[0]), size * 4)
        copy(<char*>cnp.PyArray_DATA(values) + filled * item, column.values + source[0] * item, size * item)
        filled += size
    return indptr, indices, values


cdef class Shelf:
    """Chunk c holds `counts[c]` sequences from `firsts[c]` on. A stream is (is_sparse, dtype, shape of a sample)."""

    cdef vector[int64_t] firsts, counts
    cdef vector[char] present
    cdef list streams
    cdef readonly dict chunks  # keeps alive the arrays that the columns point into

    def __init__(self, firsts, counts, streams):
        self.firsts, self.counts = firsts, counts
        if not 0 < self.firsts.size() == self.counts.size():
            raise ValueError("expected a first sequence and a count for each of one or more chunks")
        self.present.resize(self.counts.size())
        self.chunks, self.streams = {}, []
        cdef Stream stream
        for is_sparse, dtype, shape in streams:
            stream = Stream()
            stream.is_sparse, stream.type_number, stream.item_bytes = is_sparse, dtype.num, dtype.itemsize
            stream.row_bytes = dtype.itemsize * int(np.prod(shape, dtype=np.int64))
            stream.shape = (0, *shape)
            stream.columns.resize(self.present.size())
            self.streams.append(stream)

    def put(self, size_t chunk, columns):
        """Each stream's column is (rows, starts): an array or CSR arrays, and each sequence's first row or None."""
        self.drop(chunk)
        cdef int64_t count = self.counts[chunk], samples, size
        cdef Stream stream
        cdef Column column
        for stream, (rows, starts) in zip(self.streams, columns, strict=True):
            column = Column(NULL, NULL, NULL, NULL)
            samples = count
            if starts is not None:
                column.starts = offsets(starts, count)
                samples = column.starts[count]
            size = samples * (stream.row_bytes // stream.item_bytes)
            if stream.is_sparse:
                column.indptr = offsets(rows[0], samples)
                size = column.indptr[samples]
                column.indices = <int32_t*>address(rows[1], cnp.NPY_INT32, size)
                rows = rows[2]
            column.values = <char*>address(rows, stream.type_number, size)
            stream.columns[chunk] = column
        self.chunks[chunk] = columns
        self.present[chunk] = True

    def drop(self, size_t chunk):
        if chunk >= self.present.size():
            raise IndexError(f"there is no chunk {chunk}")
        self.present[chunk] = False
        self.chunks.pop(chunk, None)

    def gather(self, cnp.ndarray sequences not None, cnp.ndarray spans, fetch):
        """For each stream, new (rows, lengths). `spans` has each sequence's first and end step; None takes all.

        `fetch(chunk)` must put a chunk that is missing, and drop none.
        """
        cdef int64_t count = cnp.PyArray_SIZE(sequences), chunks = self.present.size(), i, chunk
        cdef const int64_t* numbers = <int64_t*>address(sequences, cnp.NPY_INT64, count)
        cdef const int64_t* steps = NULL
        cdef vector[Place] places
        if spans is not None:
            steps = <int64_t*>address(spans, cnp.NPY_INT64, 2 * count)
        places.resize(count)
        for i in range(count):
            chunk = last_at_most(self.firsts.data(), chunks, numbers[i])
            places[i] = Place(chunk, numbers[i] - self.firsts[chunk], 0)
            if not 0 <= places[i].member < self.counts[chunk]:
                raise IndexError(f"there is no sequence {numbers[i]}")
            while not self.present[chunk]:
                fetch(chunk)

        cdef Stream stream
        cdef cnp.ndarray lengths
        cdef int64_t* length_of
        cdef const int64_t* starts
        cdef int64_t first, length, skipped, total
        cdef list gathered = []
        for stream in self.streams:
            lengths = vector_of(count, cnp.NPY_INT64)
            length_of = <int64_t*>cnp.PyArray_DATA(lengths)
            total = 0
            for i in range(count):
                if i + AHEAD < count and stream.columns[places[i + AHEAD].chunk].starts != NULL:
                    __builtin_prefetch(stream.columns[places[i + AHEAD].chunk].starts + places[i + AHEAD].member)
                starts = stream.columns[places[i].chunk].starts
                first, length = places[i].member, 1
                if starts != NULL:
                    first, length = starts[first], starts[first + 1] - starts[first]
                if steps != NULL:
                    skipped = min(max(steps[2 * i], 0), length)
                    first += skipped
                    length = min(max(steps[2 * i + 1], skipped), length) - skipped
                places[i].first = first
                length_of[i] = length
                total += length
            if stream.is_sparse:
                gathered.append((copy_sparse(stream, places.data(), length_of, count, total), lengths))
            else:
                gathered.append((copy_dense(stream, places.data(), length_of, count, total), lengths))
        return gathered
