"""Packed sequences: sorted by falling length and stored step by step, so that a step is one run of rows."""

cimport cython
cimport numpy as cnp
from libc.math cimport ceil
from libc.stdint cimport int64_t

cnp.import_array()

# Steps are numbered in floats, which count exactly up to here.
MOST_DERIVED_STEPS = 2**24


cdef inline cnp.ndarray new_index(cnp.npy_intp count):
    return cnp.PyArray_ZEROS(1, &count, cnp.NPY_INT64, 0)


cdef inline int64_t* items(cnp.ndarray index) noexcept:
    return <int64_t*>cnp.PyArray_DATA(index)


cdef inline int64_t missing(int64_t sequence, int64_t entry, int64_t entries) noexcept:
    """The index that stands for an entry of a fallback with `entries` per sequence, or 0 for one shared by all."""
    return -1 - sequence * entries - (entry if entries > 1 else 0)


@cython.final
cdef class Packing:
    """The packed order of sequences with the given lengths. Each method gives an index for `gather`."""

    cdef readonly cnp.ndarray lengths
    cdef readonly Py_ssize_t batch_size, count, longest
    cdef cnp.ndarray starts  # the first row of each step, then the count
    cdef cnp.ndarray places  # each sequence's place within a step

    def __init__(self, lengths):
        self.lengths = cnp.PyArray_FROMANY(
            lengths, cnp.NPY_INT64, 1, 1, cnp.NPY_ARRAY_CARRAY | cnp.NPY_ARRAY_ENSURECOPY
        )
        self.batch_size = len(self.lengths)
        cdef const int64_t* length = items(self.lengths)
        cdef Py_ssize_t sequence, time, longer = 0
        for sequence in range(self.batch_size):
            if length[sequence] < 0:
                raise ValueError(f"a sequence has length {length[sequence]}")
            self.longest = max(self.longest, length[sequence])
            self.count += length[sequence]
        self.starts, self.places = new_index(self.longest + 1), new_index(self.batch_size)
        # A counting sort: tally[t] becomes the number of sequences longer than t.
        tally_array = new_index(self.longest + 1)
        cdef int64_t* tally = items(tally_array)
        for sequence in range(self.batch_size):
            tally[length[sequence]] += 1
        for time in range(self.longest, -1, -1):
            tally[time], longer = longer, longer + tally[time]
        for time in range(self.longest):
            items(self.starts)[time + 1] = items(self.starts)[time] + tally[time]
        for sequence in range(self.batch_size):
            items(self.places)[sequence] = tally[length[sequence]]
            tally[length[sequence]] += 1

    cdef inline int64_t row(self, Py_ssize_t sequence, Py_ssize_t time) noexcept:
        return items(self.starts)[time] + items(self.places)[sequence]

    def steps(self):
        """The first row of each step, then the number of rows."""
        return self.starts

    def unpack(self):
        """For each sample, taken sequence after sequence, its packed row."""
        cdef cnp.ndarray index = new_index(self.count)
        cdef Py_ssize_t sequence, time, sample = 0
        for sequence in range(self.batch_size):
            for time in range(items(self.lengths)[sequence]):
                items(index)[sample] = self.row(sequence, time)
                sample += 1
        return index

    def pack(self):
        """The inverse of `unpack`."""
        cdef cnp.ndarray rows = self.unpack(), index = new_index(self.count)
        cdef Py_ssize_t sample
        for sample in range(self.count):
            items(index)[items(rows)[sample]] = sample
        return index

    def sequence(self):
        """For each row, the number of its sequence."""
        cdef cnp.ndarray index = new_index(self.count)
        cdef Py_ssize_t sequence, time
        for sequence in range(self.batch_size):
            for time in range(items(self.lengths)[sequence]):
                items(index)[self.row(sequence, time)] = sequence
        return index

    def time(self):
        """For each row, its step."""
        cdef cnp.ndarray index = new_index(self.count)
        cdef Py_ssize_t time, row
        for time in range(self.longest):
            for row in range(items(self.starts)[time], items(self.starts)[time + 1]):
                items(index)[row] = time
        return index

    def spans(self):
        """For each sequence, where it starts in the order of `unpack`, and its length."""
        cdef cnp.ndarray index = new_index(2 * self.batch_size)
        cdef Py_ssize_t sequence, start = 0
        for sequence in range(self.batch_size):
            items(index)[2 * sequence], items(index)[2 * sequence + 1] = start, items(self.lengths)[sequence]
            start += items(self.lengths)[sequence]
        return index.reshape(self.batch_size, 2)

    def rows(self, const int64_t[:] sequences, const int64_t[:] times):
        """The row of each pair of a sequence and a step, or -1 if there is none."""
        cdef cnp.ndarray index = new_index(min(sequences.shape[0], times.shape[0]))
        cdef Py_ssize_t i
        for i in range(len(index)):
            if 0 <= sequences[i] < self.batch_size and 0 <= times[i] < items(self.lengths)[sequences[i]]:
                items(index)[i] = self.row(sequences[i], times[i])
            else:
                items(index)[i] = -1
        return index

    def padded(self, Py_ssize_t width):
        """Sequences by `width` steps: the row, or -1 past the sequence's end."""
        cdef cnp.ndarray index = new_index(self.batch_size * width)
        cdef Py_ssize_t sequence, time
        for sequence in range(self.batch_size):
            for time in range(width):
                items(index)[sequence * width + time] = (
                    self.row(sequence, time) if time < items(self.lengths)[sequence] else -1
                )
        return index.reshape(self.batch_size, width)

    def repeats(self, const double[:] weights, double margin):
        """For each row, the whole copies that keep a sequence's length at `margin` times its running sum of weights."""
        if weights.shape[0] != self.count:
            raise ValueError(f"{weights.shape[0]} weights for {self.count} samples")
        cdef cnp.ndarray counts = new_index(self.count)
        cdef Py_ssize_t sequence, time, made
        cdef double total, limit = MOST_DERIVED_STEPS
        for sequence in range(self.batch_size):
            made, total = 0, 0
            for time in range(items(self.lengths)[sequence]):
                total += weights[self.row(sequence, time)]
                if total > limit:
                    raise ValueError(f"the condition asks for {total:g} steps; the limit is {MOST_DERIVED_STEPS}")
                if total * margin > made:
                    items(counts)[self.row(sequence, time)] = <int64_t>ceil(total * margin) - made
                    made = <int64_t>ceil(total * margin)
        return counts

    def at(self, Py_ssize_t position):
        """For each sequence, its row at `position` (from the end if negative), or -1 if it is too short."""
        cdef cnp.ndarray index = new_index(self.batch_size)
        cdef Py_ssize_t sequence, time, length
        for sequence in range(self.batch_size):
            length = items(self.lengths)[sequence]
            time = position + length if position < 0 else position
            items(index)[sequence] = self.row(sequence, time) if 0 <= time < length else -1
        return index

    def shift(self, Py_ssize_t offset, Py_ssize_t entries):
        """For each row, the row `offset` steps earlier, or the fallback's entry for that step."""
        cdef cnp.ndarray index = new_index(self.count)
        cdef Py_ssize_t sequence, time, length
        for sequence in range(self.batch_size):
            length = items(self.lengths)[sequence]
            for time in range(length):
                items(index)[self.row(sequence, time)] = (
                    self.row(sequence, time - offset) if 0 <= time - offset < length
                    else missing(sequence, time if offset > 0 else time - offset - length, entries)
                )
        return index

    def ends(self, Py_ssize_t count, bint is_start):
        """For each sequence, the rows of its first or last `count` steps. One that is too short repeats a step."""
        cdef cnp.ndarray index = new_index(self.batch_size * count)
        cdef Py_ssize_t sequence, step, length, time
        for sequence in range(self.batch_size):
            length = items(self.lengths)[sequence]
            for step in range(count):
                time = min(step, length - 1) if is_start else max(length - count + step, 0)
                items(index)[sequence * count + step] = self.row(sequence, time) if length else -1
        return index.reshape(self.batch_size, count)

    def tail(self, Py_ssize_t offset, Py_ssize_t entries):
        """For each sequence, what `shift` would give on `offset` further steps."""
        cdef cnp.ndarray index = new_index(self.batch_size * offset)
        cdef Py_ssize_t sequence, step, time
        for sequence in range(self.batch_size):
            for step in range(offset):
                time = items(self.lengths)[sequence] + step
                items(index)[sequence * offset + step] = (
                    self.row(sequence, time - offset) if time >= offset else missing(sequence, time, entries)
                )
        return index.reshape(self.batch_size, offset)
