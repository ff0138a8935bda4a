"""Scans delimited tables, without the GIL. A delimiter of 0 stands for any run of blanks."""

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memchr
from libcpp.string cimport string
from libcpp.unordered_map cimport unordered_map
from libcpp.vector cimport vector

include "ctf_numbers.pxi"

cdef enum:
    SKIPPED = -1  # as a column's slot; from 0 up it holds a number, and from -2 down a label
    BAD_QUOTE = -1  # as a row's number of cells


cdef struct Cell:
    unsigned char* start
    unsigned char* end
    bint is_quoted


cdef struct Fault:
    int64_t line  # counted from 0
    int64_t offset
    int64_t cells
    int64_t column  # the first that holds no number, or -1


cdef inline bint is_space(unsigned char byte, unsigned char delimiter) noexcept nogil:
    return (byte == c' ' or byte == c'\t' or byte == 26) and byte != delimiter


cdef inline unsigned char* skip_spaces(unsigned char* at, unsigned char delimiter) noexcept nogil:
    while is_space(at[0], delimiter):
        at += 1
    return at


cdef inline bint is_blank_row(unsigned char* at, unsigned char delimiter) noexcept nogil:
    while is_space(at[0], delimiter) or (delimiter and at[0] == delimiter):
        at += 1
    return at[0] == c'\n'


cdef inline unsigned char* next_cell(unsigned char* at, unsigned char delimiter, Cell* cell) noexcept nogil:
    """Finds a cell less its blanks and quotes. Returns what follows it and its blanks, or NULL for a bad quote."""
    at = skip_spaces(at, delimiter)
    cell.is_quoted = at[0] == c'"'
    if cell.is_quoted:
        at = cell.start = at + 1
        while at[0] != c'"' or at[1] == c'"':
            if at[0] == c'\n':
                return NULL
            at += 1 + (at[0] == c'"')
        cell.start, cell.end = skip_spaces(cell.start, 0), at
        at = skip_spaces(at + 1, delimiter)
        if at[0] != c'\n' and (at[0] != delimiter if delimiter else at == cell.end + 1):
            return NULL
    elif delimiter:
        cell.start = at
        while at[0] != delimiter and at[0] != c'\n':
            at += 1
        cell.end = at
    else:
        cell.start = at
        while not is_space(at[0], 0) and at[0] != c'\n':
            at += 1
        cell.end = at
        at = skip_spaces(at, 0)
    while cell.end > cell.start and is_space((cell.end - 1)[0], 0):
        cell.end -= 1
    return at


cdef inline int set_text(string& text, const Cell* cell) except -1 nogil:
    cdef unsigned char* at = cell.start
    text.clear()
    while at < cell.end:
        text.push_back(at[0])
        at += 1 + (cell.is_quoted and at[0] == c'"')
    return 0


cdef inline void swap_points(const Cell* cell, unsigned char point) noexcept nogil:
    """Swapped rather than replaced, so that a dot among decimal commas is refused."""
    cdef int64_t i
    for i in range(cell.end - cell.start if point != c'.' else 0):
        cell.start[i] = c'.' if cell.start[i] == point else point if cell.start[i] == c'.' else cell.start[i]


cdef inline bint read_cell(const Cell* cell, unsigned char point, real* target) noexcept nogil:
    cdef unsigned char after = cell.end[0]
    swap_points(cell, point)
    cell.end[0] = c'\n'
    cdef bint is_number = cell.start < cell.end and read_number(cell.start, target) == cell.end
    cell.end[0] = after
    return is_number


def split_row(bytes row, unsigned char delimiter):
    """The cells of one line: none if it is blank, and None if its quotes do not pair up."""
    cdef unsigned char[::1] text = bytearray(row + b"\n")
    cdef unsigned char* at = &text[0]
    cdef Cell cell
    cdef string word
    cells = []
    while cells or not is_blank_row(at, delimiter):
        at = next_cell(at, delimiter, &cell)
        if at == NULL:
            return None
        set_text(word, &cell)
        cells.append(word)
        if at[0] == c'\n':
            break
        at += delimiter != 0
    return cells


def scan_rows(
    unsigned char[::1] text, unsigned char delimiter, unsigned char point, const int32_t[::1] slots,
    real[:, ::1] numbers, int32_t[:, ::1] codes, int64_t[::1] lines, size_t most_faults,
):
    """Fills a row of `numbers`, `codes` and `lines` for each sound row, and may use one more. `text` is spoilt.

    `text` ends in a line feed, and `slots` has an entry for each column. The result is the number of rows, for each
    label column its distinct texts in the order of their codes, and the faults.
    """
    cdef unsigned char* start = &text[0]
    cdef unsigned char* end = start + text.shape[0]
    cdef unsigned char* at
    cdef vector[unordered_map[string, int32_t]] known = vector[unordered_map[string, int32_t]](codes.shape[1])
    cdef vector[vector[string]] words = vector[vector[string]](codes.shape[1])
    cdef vector[Fault] faults
    cdef Fault fault = Fault(0, 0, 0, 0)
    cdef int64_t rows = 0, slot
    cdef int32_t* code
    cdef Cell cell
    cdef string word
    with nogil:
        while start < end and faults.size() < most_faults:
            at = start
            fault.offset, fault.cells, fault.column = start - &text[0], 0, -1
            while fault.cells or not is_blank_row(at, delimiter):
                at = next_cell(at, delimiter, &cell)
                if at == NULL:
                    at, fault.cells = start, BAD_QUOTE
                    break
                slot = slots[fault.cells] if fault.cells < slots.shape[0] else SKIPPED
                if slot >= 0:
                    if not read_cell(&cell, point, &numbers[rows, slot]) and fault.column < 0:
                        fault.column = fault.cells
                elif slot != SKIPPED:
                    slot = -2 - slot
                    set_text(word, &cell)
                    code = &known[slot][word]
                    if code[0] == 0:
                        words[slot].push_back(word)
                        code[0] = words[slot].size()
                    codes[rows, slot] = code[0] - 1
                fault.cells += 1
                if at[0] == c'\n':
                    break
                at += delimiter != 0
            if fault.cells == slots.shape[0] and fault.column < 0:
                lines[rows] = fault.line
                rows += 1
            elif fault.cells:
                faults.push_back(fault)
            start = (at if at[0] == c'\n' else <unsigned char*>memchr(at, c'\n', end - at)) + 1
            fault.line += 1
    return rows, words, faults
