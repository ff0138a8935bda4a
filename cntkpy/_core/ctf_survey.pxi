# Finds the fields of a text file whose streams nobody has declared. Part of ctf_scan.pyx.

from libcpp.map cimport map as ordered_map

cpdef enum:
    MAX_FIELDS = 1000


cdef struct Field:
    string name
    int64_t line  # the first that has it
    int64_t sequences  # that have it
    int64_t last_sequence
    int64_t sparse_samples, largest_index
    ordered_map[int64_t, int64_t] widths  # how many dense samples have each number of values


cdef inline int64_t count_words(Text at, Text end) noexcept nogil:
    """`at` is a blank. Byte-sized sums let the compiler use whole vectors."""
    cdef int64_t words = 0
    cdef unsigned char some
    cdef int i, count
    while end - at > 1:
        some, count = 0, min(end - at - 1, 192)
        for i in range(count):
            some += ((at[i] == c' ') | (at[i] == c'\t')) & (at[i + 1] != c' ') & (at[i + 1] != c'\t')
        words += some
        at += count
    return words


cdef inline int64_t largest_index(Text at, Text end) noexcept nogil:
    """Of the words that start as index:value does, with an index that some stream can have."""
    cdef int64_t largest = 0, index
    while at < end:
        at, index = at + 1, 0
        while is_digit(at[0]) and index < INT32_MAX:
            index = index * 10 + (at[0] - c'0')
            at += 1
        if at[0] == c':' and index < INT32_MAX:
            largest = max(largest, index)
        while not ends_word(at[0]):
            at += 1
    return largest


cdef class Surveyor(Indexer):
    """Indexes a file and counts what each field holds. Of the lines with a bad start, it records only the first."""

    cdef readonly vector[Field] fields
    cdef readonly int64_t sequences  # with those of size 0
    cdef readonly int64_t overflow_line  # the first with a field too many, or 0
    cdef readonly bint is_renumbered  # some sequence's id is not its number in the file
    cdef bint has_fields  # of the open sequence
    cdef size_t next_field  # fields mostly keep their order

    def __init__(self, ids, with_words, sizing_field, chunk_bytes):
        super().__init__(ids, with_words, sizing_field, 1, chunk_bytes, False)

    cdef int report_start(self, FaultKind kind, Text at) except -1 nogil:
        return self.report(kind, at, -1) if self.faults.empty() else 0

    cdef Field* field_at(self, Text at, Text end) except? NULL nogil:
        cdef size_t _, number = self.next_field
        cdef Text after = at
        for _ in range(self.fields.size()):
            number *= number < self.fields.size()
            if has_name(at, end, self.fields[number].name):
                self.next_field = number + 1
                return &self.fields[number]
            number += 1
        if self.fields.size() == MAX_FIELDS:
            # The fault stops the scan.
            self.overflow_line, self.tolerance = self.line, 0
            self.report(NO_NAME, at, -1)
            return NULL
        while not ends_word(after[0]):
            after += 1
        self.fields.resize(self.fields.size() + 1)
        cdef Field* field = &self.fields.back()
        field.name.assign(<const char*>at, after - at)
        field.line, field.last_sequence = self.line, -1
        return field

    cdef int on_fields(self, Text at, Text end) except -1 nogil:
        cdef Field* field
        cdef Text values
        cdef Text word
        self.has_fields = True
        while at != end:
            values = at + 1
            at = skip_field(values, end)
            if values[0] == c'#' or ends_word(values[0]):
                continue
            field = self.field_at(values, end)
            if field == NULL:
                break
            field.sequences += field.last_sequence != self.sequences
            field.last_sequence = self.sequences
            word = values = values + field.name.size()
            while is_blank(word[0]):
                word += 1
            if word == at:
                continue
            while not ends_word(word[0]) and word[0] != c':':
                word += 1
            if word[0] == c':':
                field.sparse_samples += 1
                field.largest_index = max(field.largest_index, largest_index(values, at))
            else:
                field.widths[count_words(values, at)] += 1
        return 0

    cdef int on_sequence(self) except -1 nogil:
        self.is_renumbered |= self.size > 0 and (self.ids == WORDS or self.key != <uint64_t>self.count)
        self.sequences += self.has_fields
        self.has_fields = False
        return Indexer.on_sequence(self)
