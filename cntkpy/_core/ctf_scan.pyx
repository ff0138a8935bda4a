"""Scans CNTK's text format, without the GIL.

`Scanner` cuts a range of a file into lines and sequences. `Indexer` adds sizes, keys and chunks, and `Parser` the
values, so both agree on what a sequence is. Faults are recorded by kind and place; Python words them.
"""

cimport numpy as cnp
from libc.errno cimport EINTR, errno
from libc.stdint cimport INT32_MAX, UINT64_MAX, int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memchr, memcmp, memcpy, memmove, memset, strerror
from libcpp.string cimport string
from libcpp.vector cimport vector
from posix.unistd cimport pread

import numpy as np

cnp.import_array()

include "ctf_numbers.pxi"

cpdef enum FaultKind:
    BAD_START
    LATE_ID
    LONG_LINE
    NO_NAME
    REPEATED_STREAM
    BAD_NUMBER
    OUT_OF_RANGE
    TOO_MANY_VALUES
    CUT_SHORT
    BAD_INDEX
    MISSING_STREAM
    NO_LONGEST_STREAM
    TOO_MUCH_PADDING

cpdef enum:
    MAX_LINE_BYTES = 1 << 30
    MAX_PADDING = 1 << 28  # zeros added to one chunk's short dense samples

cpdef enum Ids:
    UNDECIDED
    ABSENT  # each line is a sequence
    IGNORED  # likewise, whatever stands before the first field
    NUMBERS
    WORDS

cdef enum:
    BLOCK = 1 << 18  # read at a time: it stays in the cache while it is scanned
    SLACK = 80  # bytes past the text that may be read


cdef struct Fault:
    FaultKind kind
    int64_t line  # counted from 1
    int64_t line_offset  # in the file
    int64_t column
    int stream


cdef inline bint is_blank(unsigned char byte) noexcept nogil:
    return byte == c' ' or byte == c'\t'


cdef inline bint is_trailing(unsigned char byte) noexcept nogil:
    return is_blank(byte) or byte == c'\r' or byte == 26


cdef inline Text next_field(Text at) noexcept nogil:
    """The next bar or the line's end."""
    while at[0] != c'|' and at[0] != c'\n':
        at += 1
    return at


cdef inline Text skip_field(Text at, Text end) noexcept nogil:
    if end - at < 32:
        return next_field(at)
    at = <Text>memchr(at, c'|', end - at)
    return at if at else end


cdef inline bint has_name(Text at, Text end, const string& name) noexcept nogil:
    cdef size_t i
    if <size_t>(end - at) < name.size():
        return False
    for i in range(name.size()):
        if at[i] != <unsigned char>name[i]:
            return False
    return ends_word(at[name.size()])


cdef object array_of(const void* items, cnp.npy_intp count, int type_number):
    cdef cnp.ndarray array = cnp.PyArray_EMPTY(1, &count, type_number, 0)
    if count:
        memcpy(cnp.PyArray_DATA(array), items, cnp.PyArray_NBYTES(array))
    return array


cdef class Scanner:
    """`sizing_field`, unless empty, names the field whose lines count towards a sequence's size."""

    cdef readonly Ids ids
    cdef readonly vector[Fault] faults
    cdef readonly int64_t line  # the current line's number
    cdef bint with_words
    cdef size_t tolerance
    cdef string sizing_field
    cdef Text line_start
    cdef int64_t line_offset
    cdef bint unterminated  # the current line is the file's last, and has no line feed
    # The open sequence
    cdef bint is_open
    cdef uint64_t key
    cdef string word
    cdef int64_t size, first_line, first_offset

    def __init__(self, Ids ids, bint with_words, bytes sizing_field, size_t tolerance):
        self.ids, self.with_words, self.sizing_field, self.tolerance = ids, with_words, sizing_field, tolerance
        self.key = UINT64_MAX

    def scan(self, int file, int64_t offset, int64_t stop, int64_t line):
        """Scan from `offset`, which is in line number `line`, to `stop`, or until there are too many faults."""
        cdef vector[unsigned char] buffer
        cdef int64_t held = 0, wanted, got
        cdef int code
        cdef unsigned char* text
        cdef unsigned char* start
        cdef unsigned char* end
        self.line = line
        with nogil:
            while offset + held < stop and self.faults.size() <= self.tolerance:
                if held > MAX_LINE_BYTES:
                    self.faults.push_back(Fault(LONG_LINE, self.line, offset, 0, -1))
                    break
                wanted = min(<int64_t>BLOCK, stop - offset - held)
                if buffer.size() < <size_t>(held + wanted + SLACK):
                    buffer.resize(held + wanted + SLACK)
                start = text = buffer.data()
                got = pread(file, text + held, wanted, offset + held)
                if got < 0 and errno == EINTR:
                    continue
                if got < 0:
                    code = errno
                    with gil:
                        raise OSError(code, strerror(code).decode())
                end = <unsigned char*>memchr(text + held, c'\n', got)
                held += got
                if got == 0:
                    stop = offset + held
                while end and self.faults.size() <= self.tolerance:
                    self.line_offset = offset + (start - text)
                    self.scan_line(start, end)
                    start = end + 1
                    end = <unsigned char*>memchr(start, c'\n', text + held - start)
                if start != text:
                    held -= start - text
                    offset += start - text
                    memmove(text, start, held)
            if self.faults.size() <= self.tolerance and held <= MAX_LINE_BYTES:
                if held:
                    self.line_offset, self.unterminated = offset, True
                    self.scan_line(buffer.data(), buffer.data() + held)
                self.line_offset = stop
                self.close_sequence()

    cdef int report(self, FaultKind kind, Text at, int stream) except -1 nogil:
        self.faults.push_back(Fault(kind, self.line, self.line_offset, at - self.line_start, stream))
        return 0

    cdef inline int scan_line(self, unsigned char* start, unsigned char* end) except -1 nogil:
        # A carriage return or Ctrl-Z at the end means nothing. From here on, a line feed stops every loop.
        while end > start and is_trailing((end - 1)[0]):
            end -= 1
        end[0] = c'\n'
        self.line_start = start
        if start[0] == 0xEF and end - start >= 3 and start[1] == 0xBB and start[2] == 0xBF:
            start += 3
        if start < end:
            self.scan_content(start, end)
        self.line += 1
        return 0

    cdef inline int scan_content(self, Text start, Text end) except -1 nogil:
        cdef Text at = start
        cdef uint64_t key = 0
        if self.with_words or self.ids == IGNORED:
            while not ends_word(at[0]):
                at += 1
        else:
            while is_digit(at[0]) and (key < UINT64_MAX // 10 or (key == UINT64_MAX // 10 and at[0] <= c'5')):
                key = key * 10 + (at[0] - c'0')
                at += 1
        cdef size_t id_bytes = at - start
        while is_blank(at[0]):
            at += 1
        if at[0] != c'|':
            # The line keeps its number, so that the lines after it still meet their partners in a join.
            if self.ids == ABSENT or self.ids == IGNORED:
                self.open_sequence(self.key + 1)
            return self.report_start(BAD_START, start)
        while at[0] == c'|' and at[1] == c'#':
            at = skip_field(at + 2, end)
        if at == end and (id_bytes == 0 or self.ids == IGNORED):
            return 0
        if self.ids == UNDECIDED:
            self.ids = ABSENT if id_bytes == 0 else WORDS if self.with_words else NUMBERS
        if self.ids == ABSENT and id_bytes:
            return self.report_start(LATE_ID, start)
        if self.ids == ABSENT or self.ids == IGNORED:
            self.open_sequence(self.key + 1)
        elif id_bytes and self.ids == NUMBERS:
            if key != self.key or not self.is_open:
                self.open_sequence(key)
        elif id_bytes and (id_bytes != self.word.size() or memcmp(start, self.word.data(), id_bytes)):
            self.open_sequence(0)
            self.word.assign(<const char*>start, id_bytes)
        if at == end:
            return 0
        self.size += self.sizing_field.empty() or self.is_sized(at, end)
        return self.on_fields(at, end)

    cdef bint is_sized(self, Text at, Text end) noexcept nogil:
        while at < end:
            if has_name(at + 1, end, self.sizing_field):
                return True
            at = skip_field(at + 1, end)
        return False

    cdef inline int open_sequence(self, uint64_t key) except -1 nogil:
        self.close_sequence()
        self.is_open, self.key, self.size = True, key, 0
        self.first_line, self.first_offset = self.line, self.line_offset
        return 0

    cdef inline int close_sequence(self) except -1 nogil:
        if self.is_open:
            self.on_sequence()
        self.is_open = False
        return 0

    cdef int report_start(self, FaultKind kind, Text at) except -1 nogil:
        return self.report(kind, at, -1)

    cdef int on_fields(self, Text at, Text end) except -1 nogil:
        return 0

    cdef int on_sequence(self) except -1 nogil:
        return 0


cdef class Indexer(Scanner):
    """Finds the chunks and the size of each sequence. Sequences of size 0 are left out."""

    cdef int64_t chunk_bytes, chunk_offset, filled, count
    cdef bint with_keys
    cdef vector[uint32_t] sizes  # empty while every size is 1
    cdef vector[uint64_t] numbers
    cdef string words
    cdef vector[int64_t] chunks  # of each: first sequence, offset and line

    def __init__(self, ids, with_words, sizing_field, tolerance, int64_t chunk_bytes, bint with_keys):
        super().__init__(ids, with_words, sizing_field, tolerance)
        self.chunk_bytes, self.with_keys = chunk_bytes, with_keys

    cdef int on_sequence(self) except -1 nogil:
        cdef int64_t length = self.line_offset - self.first_offset
        if self.size == 0:
            return 0
        if self.count == 0 or self.filled + length > self.chunk_bytes:
            self.chunks.push_back(self.count)
            self.chunks.push_back(self.first_offset)
            self.chunks.push_back(self.first_line)
            self.chunk_offset = self.first_offset
        self.filled = self.line_offset - self.chunk_offset
        if self.size != 1 or not self.sizes.empty():
            self.sizes.resize(self.count, 1)
            self.sizes.push_back(self.size)
        if self.with_keys and self.ids == WORDS:
            self.words.append(self.word)
            self.words.push_back(c'\n')
        elif self.with_keys:
            self.numbers.push_back(self.key)
        self.count += 1
        return 0

    def results(self):
        """A row (first sequence, offset, line) for each chunk; the sizes; the keys, as numbers or as lines of text."""
        sizes = array_of(self.sizes.data(), self.sizes.size(), cnp.NPY_UINT32)
        return (
            array_of(self.chunks.data(), self.chunks.size(), cnp.NPY_INT64).reshape(-1, 3),
            sizes if len(sizes) else np.broadcast_to(np.uint32(1), self.count),
            self.words if self.ids == WORDS else array_of(self.numbers.data(), self.numbers.size(), cnp.NPY_UINT64),
        )


cdef struct Buffer:
    char* items
    int64_t capacity
    int64_t next_capacity  # the least that it grows to
    int number  # of its array in Parser.arrays


cdef struct Stream:
    int64_t dim
    bint is_sparse
    bint unsorted  # some sparse sample's indices do not rise
    int64_t last_line  # that had this stream
    int64_t samples, values  # so far
    int64_t kept_samples, kept_values  # before the open sequence
    Buffer starts, indptr, indices, data


cdef class Parser(Scanner):
    """Parses one chunk. A sequence with a fault is left without samples.

    A stream is (field, dim, is_sparse). `sequences`, `lines` and `text_bytes` describe the chunk. A `thorough` parser
    records the fault of each field and line, not one for each sequence. A `strict` one pads no sample.
    """

    cdef vector[Stream] streams
    cdef vector[string] names
    cdef list arrays
    cdef public bint thorough, strict
    cdef bint is_double, is_broken
    cdef int64_t padding
    cdef Fault fault  # that broke the open sequence
    cdef readonly int64_t count, total_size, padded_samples
    cdef readonly Fault first_padded

    def __init__(self, ids, with_words, sizing_field, tolerance, streams, dtype, sequences, lines, text_bytes):
        super().__init__(ids, with_words, sizing_field, tolerance)
        self.arrays, self.is_double = [], dtype == np.float64
        cdef Stream stream
        for field, dim, is_sparse in streams:
            memset(&stream, 0, sizeof(stream))
            stream.dim, stream.is_sparse = dim, is_sparse
            # One-hot samples fit exactly. Others get room for all that the text can hold: unwritten pages cost nothing.
            samples = min(lines, text_bytes // 2) + 1
            stream.starts = self.new_buffer(sequences + 1, 0, np.int64)
            stream.indptr = self.new_buffer(samples + 1 if is_sparse else 1, 0, np.int64)
            stream.indices = self.new_buffer(samples if is_sparse else 0, text_bytes // 4, np.int32)
            room = samples if is_sparse else min(lines * dim, text_bytes // 2)
            stream.data = self.new_buffer(room, text_bytes // 4, dtype)
            (<int64_t*>stream.starts.items)[0] = (<int64_t*>stream.indptr.items)[0] = 0
            self.streams.push_back(stream)
            self.names.push_back(field)

    cdef Buffer new_buffer(self, int64_t capacity, int64_t next_capacity, dtype):
        cdef cnp.ndarray array = np.empty(capacity, dtype)
        self.arrays.append(array)
        return Buffer(<char*>cnp.PyArray_DATA(array), capacity, next_capacity, len(self.arrays) - 1)

    cdef cnp.ndarray resize(self, Buffer* buffer, int64_t capacity):
        cdef cnp.ndarray array = self.arrays[buffer.number]
        if capacity <= buffer.capacity:
            array.resize(capacity, refcheck=False)
        else:
            # Growing in place would fill all the new room with zeros.
            array = np.empty(capacity, array.dtype)
            memcpy(cnp.PyArray_DATA(array), buffer.items, buffer.capacity * cnp.PyArray_ITEMSIZE(array))
            self.arrays[buffer.number] = array
        buffer.items, buffer.capacity = <char*>cnp.PyArray_DATA(array), capacity
        return array

    cdef inline int reserve(self, Buffer* buffer, int64_t count) except -1 nogil:
        if count > buffer.capacity:
            with gil:
                self.resize(buffer, max(count, buffer.next_capacity, buffer.capacity * 3 // 2))
        return 0

    cdef int report_start(self, FaultKind kind, Text at) except -1 nogil:
        # Otherwise the indexer has counted these.
        return self.report(kind, at, -1) if self.thorough else 0

    cdef int break_sequence(self, Fault fault) except -1 nogil:
        if self.thorough:
            self.faults.push_back(fault)
        elif not self.is_broken:
            self.fault = fault
        self.is_broken = True
        return 0

    cdef Text fail(self, FaultKind kind, Text at, int stream) except? NULL nogil:
        self.break_sequence(Fault(kind, self.line, self.line_offset, at - self.line_start, stream))
        return NULL

    cdef int on_fields(self, Text at, Text end) except -1 nogil:
        cdef size_t number
        cdef Stream* stream
        cdef Text field
        while at != end and (self.thorough or not self.is_broken):
            at = field = at + 1
            for number in range(self.names.size()):
                if has_name(at, end, self.names[number]):
                    break
            else:
                if ends_word(at[0]):
                    self.fail(NO_NAME, at, -1)
                at = skip_field(at, end)
                continue
            stream = &self.streams[number]
            if stream.last_line == self.line:
                self.fail(REPEATED_STREAM, at, number)
                at = skip_field(at, end)
                continue
            stream.last_line = self.line
            at += self.names[number].size()
            if stream.is_sparse:
                self.reserve(&stream.indptr, stream.samples + 2)
                if self.is_double:
                    at = read_sparse(self, number, at, <double*>NULL)
                else:
                    at = read_sparse(self, number, at, <float*>NULL)
            elif self.is_double:
                at = read_dense(self, number, at, end, <double*>NULL)
            else:
                at = read_dense(self, number, at, end, <float*>NULL)
            stream.samples += 1
            if at == NULL:
                at = skip_field(field, end)
        return 0

    cdef int on_sequence(self) except -1 nogil:
        cdef size_t number
        cdef Stream* stream
        cdef int64_t longest = 0
        if self.size and (self.thorough or not self.is_broken):
            for number in range(self.streams.size()):
                stream = &self.streams[number]
                longest = max(longest, stream.samples - stream.kept_samples)
                if stream.samples == stream.kept_samples:
                    self.break_sequence(Fault(MISSING_STREAM, self.first_line, self.first_offset, 0, number))
            if longest < self.size and not self.is_broken:
                self.break_sequence(Fault(NO_LONGEST_STREAM, self.first_line, self.first_offset, 0, -1))
        if self.size:
            self.count += 1
            self.total_size += self.size
            if self.is_broken and not self.thorough:
                self.faults.push_back(self.fault)
        for number in range(self.streams.size()):
            stream = &self.streams[number]
            if self.is_broken or self.size == 0:
                stream.samples, stream.values = stream.kept_samples, stream.kept_values
            stream.kept_samples, stream.kept_values = stream.samples, stream.values
            self.reserve(&stream.starts, self.count + 1)
            (<int64_t*>stream.starts.items)[self.count] = stream.samples
        self.is_broken = False
        return 0

    def results(self):
        """For each stream: its sequences' first samples, indptr, indices, values, and whether indices need sorting."""
        cdef Stream* stream
        columns = []
        for number in range(self.streams.size()):
            stream = &self.streams[number]
            columns.append((
                self.resize(&stream.starts, self.count + 1),
                self.resize(&stream.indptr, stream.samples + 1 if stream.is_sparse else 1),
                self.resize(&stream.indices, stream.values if stream.is_sparse else 0),
                self.resize(&stream.data, stream.values),
                stream.unsorted,
            ))
        self.streams.clear()
        self.names.clear()
        return columns


cdef inline Text read_dense(Parser parser, int number, Text at, Text end, real* values) except? NULL nogil:
    """Appends a sample and returns the end of its field, or NULL after a fault. `values` only picks the type."""
    cdef Stream* stream = &parser.streams[number]
    cdef int64_t count = 0, dim = stream.dim
    cdef Text field = at
    cdef Text after
    parser.reserve(&stream.data, stream.values + min(dim, (end - at) // 2))
    values = <real*>stream.data.items + stream.values
    if dim >= 8 and at[0] == c' ' and is_digit(at[1]) and at[2] != c'.':
        at = read_integers(at + 1, values, dim, &count)
    while True:
        at += at[0] == c' '
        if ends_word(at[0]):
            while is_blank(at[0]):
                at += 1
            if ends_word(at[0]):
                break
        if count == dim:
            return parser.fail(TOO_MANY_VALUES, field, number)
        after = read_number(at, values + count)
        if after == NULL or after == at:
            return parser.fail(BAD_NUMBER if after == NULL else OUT_OF_RANGE, at, number)
        at = after
        count += 1
    if count < dim:
        if parser.strict or (parser.unterminated and at == end):
            return parser.fail(CUT_SHORT, field, number)
        if parser.padding + dim - count > MAX_PADDING:
            return parser.fail(TOO_MUCH_PADDING, field, number)
        if parser.padded_samples == 0:
            parser.first_padded = Fault(CUT_SHORT, parser.line, parser.line_offset, field - parser.line_start, number)
        parser.padded_samples += 1
        parser.padding += dim - count
        parser.reserve(&stream.data, stream.values + dim)
        memset(<real*>stream.data.items + stream.values + count, 0, (dim - count) * sizeof(real))
    stream.values += dim
    return at


cdef inline Text read_sparse(Parser parser, int number, Text at, real* values) except? NULL nogil:
    """As `read_dense`."""
    cdef Stream* stream = &parser.streams[number]
    cdef int64_t count = stream.values, index, previous = -1
    cdef Text pair
    cdef Text after
    while True:
        while is_blank(at[0]):
            at += 1
        if at[0] == c'|' or at[0] == c'\n':
            break
        pair, index = at, 0
        while is_digit(at[0]) and index <= INT32_MAX:
            index = index * 10 + (at[0] - c'0')
            at += 1
        if at == pair or at[0] != c':' or index >= stream.dim:
            return parser.fail(BAD_INDEX, pair, number)
        at += 1
        parser.reserve(&stream.indices, count + 1)
        parser.reserve(&stream.data, count + 1)
        values = <real*>stream.data.items
        if at[0] == c'1' and ends_word(at[1]):
            values[count], after = 1, at + 1
        else:
            after = read_number(at, values + count)
            if after == NULL or after == at:
                return parser.fail(BAD_NUMBER if after == NULL else OUT_OF_RANGE, at, number)
        (<int32_t*>stream.indices.items)[count] = index
        stream.unsorted |= index <= previous
        previous, at = index, after
        count += 1
    stream.values = count
    (<int64_t*>stream.indptr.items)[stream.samples + 1] = count
    return at


include "ctf_survey.pxi"
