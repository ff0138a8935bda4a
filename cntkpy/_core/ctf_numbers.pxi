# Reads the numbers of CNTK's text format. The text ends in a line feed, and 72 bytes past it may be read.

from libc.float cimport DBL_MAX
from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy

cdef extern from *:
    int __builtin_ctzll(uint64_t) noexcept nogil
    const uint64_t ONES "0x0101010101010101ULL"

ctypedef const unsigned char* Text

ctypedef fused real:
    float
    double

cdef double FLOAT_LIMIT = 3.4028235677973366e38  # the least double that rounds to an infinite float
cdef double[309] POWERS = [float(10**exponent) for exponent in range(309)]
cdef double[2] SIGNS = [1, -1]


cdef inline bint is_digit(unsigned char byte) noexcept nogil:
    return <unsigned char>(byte - c'0') < 10


cdef inline bint ends_word(unsigned char byte) noexcept nogil:
    return byte == c' ' or byte == c'\n' or byte == c'\t' or byte == c'|'


cdef double exact_number(Text first, Text end) noexcept with gil:
    return float(first[:end - first])


cdef Text read_long_number(Text first, bint exact, double* value) noexcept nogil:
    """As `read_number`, for any number of digits and with an exponent."""
    cdef Text at = first + (first[0] == c'-' or first[0] == c'+')
    cdef uint64_t digits = 0
    cdef int64_t scale = 0, exponent = 0
    cdef bint in_fraction = False, has_digits = False, negative
    while is_digit(at[0]) or (at[0] == c'.' and not in_fraction):
        if at[0] == c'.':
            in_fraction = True
        elif digits < 1000000000000000000ULL:
            digits = digits * 10 + (at[0] - c'0')
            scale -= in_fraction
            has_digits = True
        else:
            scale += not in_fraction
        at += 1
    if not has_digits:
        return NULL
    if at[0] | 32 == c'e':
        negative = at[1] == c'-'
        at += 1 + (negative or at[1] == c'+')
        if not is_digit(at[0]):
            return NULL
        while is_digit(at[0]):
            exponent = min(exponent * 10 + (at[0] - c'0'), 4000000000LL)
            at += 1
        scale += -exponent if negative else exponent
    # With more digits or a larger power the product is off by a bit or two of a double, which a float does not keep.
    if not -308 <= scale <= 308 or (exact and not (digits < 1ULL << 53 and -22 <= scale <= 22)):
        value[0] = exact_number(first, at)
    else:
        value[0] = SIGNS[first[0] == c'-'] * (digits / POWERS[-scale] if scale < 0 else digits * POWERS[scale])
    return at


cdef inline Text read_number(Text first, real* target) noexcept nogil:
    """Stores the number at `first` and returns its end: NULL if there is none, `first` if it is out of range."""
    cdef bint negative = first[0] == c'-', is_double = sizeof(real) == sizeof(double)
    cdef Text at = first + negative
    cdef Text mark = at
    cdef int64_t count, decimals = 0
    cdef uint64_t digits = 0
    cdef double value
    while is_digit(at[0]):
        digits = digits * 10 + (at[0] - c'0')
        at += 1
    count = at - mark
    if at[0] == c'.':
        at += 1
        mark = at
        while is_digit(at[0]):
            digits = digits * 10 + (at[0] - c'0')
            at += 1
        decimals = at - mark
    if 0 < count + decimals <= (15 if is_double else 18) and ends_word(at[0]):
        target[0] = <real>(<int64_t>digits / POWERS[decimals] * SIGNS[negative])
        return at
    at = read_long_number(first, is_double, &value)
    if at == NULL or not ends_word(at[0]):
        return NULL
    if fabs(value) > DBL_MAX if is_double else fabs(value) >= FLOAT_LIMIT:
        return first
    target[0] = <real>value
    return at


cdef inline uint64_t eight_bytes(Text at) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, at, 8)
    return word


cdef inline uint64_t bytes_from(uint64_t word, unsigned char least) noexcept nogil:
    """A bit for each byte of a little-endian word that is `least` (1 to 128) or more."""
    word |= (word & ONES * 127) + ONES * <uint64_t>(128 - least)
    return (word & ONES * 128) * 0x0002040810204081ULL >> 56


cdef inline Text read_integers(Text at, real* values, int64_t dim, int64_t* count) noexcept nogil:
    """Reads on while it meets up to eight digits and then one space, as in pixels and one-hot labels.

    Their uneven lengths defeat branch prediction, so the spaces in 64 bytes are found first, as a mask.
    """
    cdef uint64_t spaces, others, word
    cdef int64_t filled = 0, i, first, length
    while True:
        spaces = others = 0
        for i in range(0, 64, 8):
            word = eight_bytes(at + i)
            spaces |= (bytes_from(word ^ ONES * c' ', 1) ^ 255) << i
            others |= bytes_from(word ^ ONES * c'0', 10) << i
        others &= ~spaces
        spaces &= (others - 1) & ~others
        first = 0
        while spaces:
            length = __builtin_ctzll(spaces) - first
            if <uint64_t>(length - 1) >= 8 or filled == dim:
                break
            # Neighbouring digits merge into numbers of two, four and eight digits.
            word = eight_bytes(at + first) << (64 - 8 * length) & ONES * 15
            word = (word * 2561 >> 8) & 0x00FF00FF00FF00FFULL
            word = (word * 6553601 >> 16) & 0x0000FFFF0000FFFFULL
            values[filled] = <real><int32_t>(word * 42949672960001ULL >> 32)
            filled += 1
            first += length + 1
            spaces &= spaces - 1
        at += first
        if others or spaces or first == 0:
            count[0] = filled
            return at
