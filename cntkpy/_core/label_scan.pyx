"""Scans the lines of a master label file."""

from libc.math cimport floor
from libc.stdint cimport int32_t, int64_t
from libcpp.string cimport string
from libcpp.unordered_map cimport unordered_map
from libcpp.vector cimport vector
from cython.operator cimport dereference

import numpy as np

# HTK counts time in units of 100 ns, and CNTK takes a frame to be 10 ms.
cdef double FRAME_TIME = 100000


cdef inline bint is_blank(char byte) noexcept:
    return byte == c' ' or byte == c'\t'


cdef inline const char* word_end(const char* at, const char* end) noexcept:
    while at < end and not is_blank(at[0]):
        at += 1
    return at


cdef inline const char* word_start(const char* at, const char* end) noexcept:
    while at < end and is_blank(at[0]):
        at += 1
    return at


cdef double number(const char* start, const char* end):
    """The value of a word, or -1 unless it is a number from 0 to 1e15."""
    cdef double value = 0
    cdef const char* at = start
    while at < end and c'0' <= at[0] <= c'9':
        value = value * 10 + (at[0] - c'0')
        at += 1
    if at < end or at == start:
        try:
            value = float(start[:end - start])
        except ValueError:
            return -1
    return value if 0 <= value <= 1e15 else -1


cdef object as_array(vector[int32_t]& items):
    return np.array(<int32_t[:items.size()]>items.data()) if items.size() else np.empty(0, np.int32)


cdef class LabelScanner:
    """Takes a file in blocks of whole lines. `line` is the number of the last line seen."""

    cdef readonly int64_t line
    cdef unordered_map[string, int32_t] table
    cdef string word
    cdef int64_t dim, max_frames, frames
    cdef bint has_header, inside
    cdef list names, offsets
    cdef vector[int32_t] states, durations

    def __init__(self, table, int64_t dim, int64_t max_frames):
        self.table, self.dim, self.max_frames = table, dim, max_frames
        self.names, self.offsets = [], [0]

    def scan(self, bytes block not None):
        """None, or the cause of a fault and the text of its line."""
        cdef const char* at = block
        cdef const char* limit = at + len(block)
        cdef const char* start
        cdef const char* end
        while at < limit:
            start = at = word_start(at, limit)
            while at < limit and at[0] != c'\n' and at[0] != c'\r':
                at += 1
            end = at
            at += 2 if at + 1 < limit and at[0] == c'\r' and at[1] == c'\n' else 1
            self.line += 1
            while end > start and is_blank((end - 1)[0]):
                end -= 1
            if start == end:
                continue
            cause = self.scan_segment(start, end) if self.inside else self.scan_name(start[:end - start])
            if cause is not None:
                return cause, start[:end - start]

    cdef str scan_name(self, bytes text):
        if text == b"#!MLF!#":
            self.has_header = True
        elif not self.has_header:
            return "expected the header #!MLF!#"
        elif len(text) < 3 or not text.startswith(b'"') or not text.endswith(b'"'):
            return "expected an utterance's name in quotes"
        else:
            self.names.append(text[1:len(text) - 1])
            self.inside, self.frames = True, 0

    cdef str scan_segment(self, const char* start, const char* end):
        if end - start == 1 and start[0] == c'.':
            self.offsets.append(self.states.size())
            self.inside = False
            return None
        cdef const char* at = word_end(start, end)
        cdef double first = number(start, at), last, state
        start = word_start(at, end)
        at = word_end(start, end)
        last = number(start, at)
        start = word_start(at, end)
        at = word_end(start, end)
        if first < 0 or last < first or start == at:
            return "expected 'start end state' with times that ascend, or a dot to end the utterance"
        cdef unordered_map[string, int32_t].iterator found
        if self.table.empty():
            start = word_start(at, end)
            state = number(start, word_end(start, end))
            if state < 0 or state != floor(state):
                return "without a state list, the fourth column must be the class number"
        else:
            self.word.assign(start, at - start)
            found = self.table.find(self.word)
            if found == self.table.end():
                return "the state is not in the state list"
            state = dereference(found).second
        if state >= self.dim:
            return f"class {state:.0f} is outside the dimension {self.dim}"
        if first == last:
            return None
        if last - first >= FRAME_TIME - 1:
            first, last = first / FRAME_TIME + 0.5, last / FRAME_TIME + 0.5
        if <int64_t>first != self.frames:
            return f"the segment starts at frame {<int64_t>first}, where {self.frames} was expected"
        if last > self.max_frames:
            return f"the utterance is longer than the limit of {self.max_frames:,} frames"
        if <int64_t>last > self.frames:
            self.states.push_back(<int32_t>state)
            self.durations.push_back(<int64_t>last - self.frames)
            self.frames = <int64_t>last

    def results(self):
        """The names, the offsets of the finished utterances, and the segments' states and durations."""
        return self.names, np.array(self.offsets, np.int64), as_array(self.states), as_array(self.durations)
