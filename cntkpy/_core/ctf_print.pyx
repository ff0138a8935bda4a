"""Writes sequences in CNTK's text format, with the fewest digits that read back as the same bits."""

from libc.float cimport FLT_MIN
from libc.math cimport fabs, signbit
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy, memset
from libcpp.string cimport string
from libcpp.vector cimport vector

import numpy as np

cdef enum:
    MOST_BYTES = 40  # of a number, with its index and the space before it; also of an id
    LARGEST_POWER = 60

cdef double[LARGEST_POWER + 1] POWERS = [float(10**exponent) for exponent in range(LARGEST_POWER + 1)]
cdef bytes PAIR_BYTES = "".join([f"{number:02}" for number in range(100)]).encode()
cdef const char* PAIRS = PAIR_BYTES
# Readers round twice, by way of a double, so the digits keep this far from the halfway mark between two floats.
cdef double MARGIN = 2.0 ** -44


cdef struct Stream:
    const int64_t* starts
    const int64_t* indptr  # NULL if it is dense
    const int32_t* indices
    const char* values
    int64_t dim
    bint is_double


cdef inline char* put_digits(char* at, uint64_t number, int count) noexcept nogil:
    """The last `count` digits."""
    cdef char* end = at + count
    while count >= 2:
        count -= 2
        memcpy(at + count, PAIRS + 2 * (number % 100), 2)
        number //= 100
    if count:
        at[0] = c'0' + number % 10
    return end


cdef inline int digit_count(uint64_t number) noexcept nogil:
    cdef int count = 0
    while number >= 10000:
        number //= 10000
        count += 4
    return count + 1 + (number >= 10) + (number >= 100) + (number >= 1000)


cdef inline char* put_whole(char* at, uint64_t number) noexcept nogil:
    if number < 10:
        at[0] = c'0' + number
        return at + 1
    return put_digits(at, number, digit_count(number))


cdef char* put_decimal(char* at, uint64_t digits, int exponent) noexcept nogil:
    """Writes digits * 10**exponent, as Python would."""
    while digits % 10 == 0:
        digits //= 10
        exponent += 1
    cdef int i, count = digit_count(digits), whole = count + exponent
    if -4 < whole <= 0:
        memcpy(at, b"0.000", 5)
        return put_digits(at + 2 - whole, digits, count)
    if 0 <= exponent and whole <= 16:
        memset(put_digits(at, digits, count), c'0', exponent)
        return at + whole
    cdef int before_point = whole if 0 < whole < count else 1
    put_digits(at + 1, digits, count)
    for i in range(before_point):
        at[i] = at[i + 1]
    at[before_point] = c'.'
    at += count + (count > 1)
    if before_point == whole:
        return at
    at[0], at[1] = c'e', c'-' if whole < 1 else c'+'
    return put_digits(at + 2, whole - 1 if whole >= 1 else 1 - whole, 2)


cdef inline double scaled(double value, int exponent) noexcept nogil:
    return value * POWERS[exponent] if exponent >= 0 else value / POWERS[-exponent]


cdef inline int leading_power(double value) noexcept nogil:
    """floor(log10(value)), for values of a float's range."""
    cdef int64_t bits
    memcpy(&bits, &value, 8)
    cdef int power = ((bits >> 52) - 1023) * 78913 >> 18
    return power + (scaled(value, -power) >= 10)


cdef inline char* put_float(char* at, double value) noexcept nogil:
    # A normal float that fewer than six digits give is also given by six that end in zeros. Nine always suffice.
    cdef int count, power = leading_power(value)
    cdef int64_t digits
    cdef double back
    for count in range(6 if value >= FLT_MIN else 1, 10):
        digits = <int64_t>(scaled(value, count - 1 - power) + 0.5)
        back = scaled(digits, power + 1 - count)
        if <float>(back * (1 - MARGIN)) == value and <float>(back * (1 + MARGIN)) == value:
            break
    return put_decimal(at, digits, power + 1 - count)


cdef inline char* put_double(char* at, double value) except NULL nogil:
    cdef int exponent
    cdef int64_t digits
    if 1e-7 < value < 1e15:
        # Fifteen digits and these powers of ten are exact, so the test is a correctly rounded reading.
        exponent = leading_power(value) - 14
        digits = <int64_t>(scaled(value, -exponent) + 0.5)
        if scaled(digits, exponent) == value:
            return put_decimal(at, digits, exponent)
    with gil:
        text = repr(value).encode()
        memcpy(at, <const char*>text, len(text))
        return at + len(text)


cdef inline char* put_value(char* at, const Stream* stream, int64_t place) except NULL nogil:
    cdef double value = (<double*>stream.values)[place] if stream.is_double else (<float*>stream.values)[place]
    at[0] = c'-'
    at += signbit(value) != 0
    value = fabs(value)
    if value < 1e7 and <int32_t>value == value:
        return put_whole(at, <int32_t>value)
    return put_double(at, value) if stream.is_double else put_float(at, value)


cdef inline char* put_sample(char* at, const Stream* stream, int64_t sample) except NULL nogil:
    cdef int64_t place
    if stream.indptr == NULL:
        for place in range(sample * stream.dim, (sample + 1) * stream.dim):
            at[0] = c' '
            at = put_value(at + 1, stream, place)
        return at
    for place in range(stream.indptr[sample], stream.indptr[sample + 1]):
        at[0] = c' '
        at = put_whole(at + 1, stream.indices[place])
        at[0] = c':'
        at = put_value(at + 1, stream, place)
    return at


def print_lines(streams, int64_t first, int64_t last, int64_t first_id):
    """The text of sequences `first` up to `last`, as bytes in an array. With a `first_id` of -1 it has no ids.

    A stream is (field, dim, starts, indptr, indices, values), with None for the arrays that a dense one lacks. The
    arrays must agree with each other, and the values be finite.
    """
    cdef vector[Stream] own
    cdef vector[string] names
    cdef const int64_t[::1] starts, indptr
    cdef const int32_t[::1] indices
    cdef const unsigned char[::1] value_bytes
    cdef int64_t room = 0, samples, sequence, step, steps
    for field, dim, starts, indptr, indices, values in streams:
        value_bytes = values.reshape(-1).view(np.uint8)
        own.push_back(Stream(&starts[0], NULL, NULL, <const char*>&value_bytes[0], dim, values.itemsize == 8))
        names.push_back(b"|" + field)
        samples = starts[last] - starts[first]
        room += samples * (len(field) + MOST_BYTES)
        if indptr is None:
            room += samples * dim * MOST_BYTES
        else:
            own.back().indptr, own.back().indices = &indptr[0], &indices[0]
            room += (indptr[starts[last]] - indptr[starts[first]]) * MOST_BYTES
    # Pages that are never written cost nothing.
    text = np.empty(room + 1, np.uint8)
    cdef unsigned char[::1] view = text
    cdef char* at = <char*>&view[0]
    cdef size_t number
    with nogil:
        for sequence in range(first, last):
            steps = 0
            for number in range(own.size()):
                steps = max(steps, own[number].starts[sequence + 1] - own[number].starts[sequence])
            for step in range(steps):
                if first_id >= 0:
                    at = put_whole(at, first_id + sequence - first) + 1
                    (at - 1)[0] = c' '
                for number in range(own.size()):
                    if own[number].starts[sequence] + step < own[number].starts[sequence + 1]:
                        memcpy(at, names[number].data(), names[number].size())
                        at = put_sample(at + names[number].size(), &own[number], own[number].starts[sequence] + step)
                        at[0] = c' '
                        at += 1
                (at - 1)[0] = c'\n'
    return text[:at - <char*>&view[0]]
