# Transcendental functions on vectors, good to a few units in the last place. The C library's are scalar.

from libc.math cimport INFINITY


cdef inline vec plus(vec x, vec y) noexcept nogil:
    return x + y


cdef inline vec times(vec x, vec y) noexcept nogil:
    return x * y


cdef inline vec quotient(vec x, vec y) noexcept nogil:
    return when(eq(y, zero), zero, x / y)


cdef inline vec larger(vec x, vec y) noexcept nogil:
    """NaN in either operand gives NaN."""
    return when(lt(y, x) | ne(x, x), x, y)


cdef inline vec smaller(vec x, vec y) noexcept nogil:
    return when(lt(x, y) | ne(x, x), x, y)


cdef inline vec within(vec x, double limit) noexcept nogil:
    return at_least(at_most(x, splat(limit)), splat(-limit))


cdef inline vec reduced_exponential(vec x, vec* exponent) noexcept nogil:
    """p such that exp(x) = (1 + p) * 2**exponent, by a polynomial on [-ln(2)/2, ln(2)/2]."""
    cdef vec n = nearest_whole(x * splat(1.4426950408889634))
    # ln(2) in two parts, the first of which multiplies exactly.
    cdef vec r = (x - n * splat(0.693145751953125)) - n * splat(1.4286068203094172e-06)
    cdef vec p
    exponent[0] = n
    if REAL_BITS == 32:
        # A minimax fit, within 1.4e-8 of p.
        p = splat(0.0416671998) + r * (splat(0.00836651925) + r * splat(0.00138825219))
        return r + r * r * (splat(0.499999982) + r * (splat(0.166665436) + r * p))
    p = splat(1.0 / 39916800) + r * (splat(1.0 / 479001600) + r * splat(1.0 / 6227020800.0))
    p = splat(1.0 / 362880) + r * (splat(1.0 / 3628800) + r * p)
    p = splat(1.0 / 5040) + r * (splat(1.0 / 40320) + r * p)
    p = splat(1.0 / 24) + r * (splat(1.0 / 120) + r * (splat(1.0 / 720) + r * p))
    return r + r * r * (splat(0.5) + r * (splat(1.0 / 6) + r * p))


cdef inline vec exponential(vec x) noexcept nogil:
    cdef vec n
    cdef vec p = reduced_exponential(within(x, 110 if REAL_BITS == 32 else 760), &n)
    return times_power_of_two(one + p, n)


cdef inline vec exponential_minus_one(vec x) noexcept nogil:
    """For x up to 40, which is all that its callers need."""
    cdef vec n
    cdef vec p = reduced_exponential(within(x, 40), &n)
    cdef vec scale = times_power_of_two(one, n)
    return scale * p + (scale - one)


cdef inline vec hyperbolic_tangent(vec x) noexcept nogil:
    cdef vec q, above, below
    if REAL_BITS == 64:
        above = exponential_minus_one(magnitude(x + x))
        return with_sign_of(above / (above + splat(2)), x)
    # A minimax fit up to 9.02, within 2.2e-8. It passes 1 on the way to 12.
    x = within(x, 12)
    q = x * x
    above = splat(0.00349745751) + q * (splat(2.06358194e-05) + q * splat(1.33842864e-08))
    below = splat(0.0258843603) + q * (splat(0.000328851706) + q * splat(7.79024738e-07))
    above, below = one + q * (splat(0.133826871) + q * above), one + q * (splat(0.467160084) + q * below)
    return within(x * above / below, 1)


cdef inline vec twice_atanh(vec s) noexcept nogil:
    """ln((1 + s) / (1 - s)), for |s| up to 0.172."""
    cdef vec q = s * s
    cdef vec p = splat(2.0 / 9)
    if REAL_BITS == 64:
        p = splat(2.0 / 15) + q * (splat(2.0 / 17) + q * (splat(2.0 / 19) + q * splat(2.0 / 21)))
        p = splat(2.0 / 9) + q * (splat(2.0 / 11) + q * (splat(2.0 / 13) + q * p))
    return s * (splat(2) + q * (splat(2.0 / 3) + q * (splat(2.0 / 5) + q * (splat(2.0 / 7) + q * p))))


cdef inline vec ln(vec x) noexcept nogil:
    """For positive normal numbers, infinity and NaN."""
    cdef vec n = exponent_of(x * splat(0.7071067811865476)) + one
    cdef vec m = times_power_of_two(x, -n)
    return when(lt(x, splat(INFINITY)), n * splat(0.6931471805599453) + twice_atanh((m - one) / (m + one)), x)


cdef inline vec log_add(vec x, vec y) noexcept nogil:
    # Equal infinities would subtract to NaN.
    cdef vec u = exponential(when(eq(x, y), zero, -magnitude(x - y)))
    # ln(1 + u) for u in [0, 1], exact for tiny u too.
    cdef bits high = lt(splat(0.41421356), u)
    cdef vec s = when(high, u - one, u) / (u + when(high, splat(3), splat(2)))
    return larger(x, y) + (twice_atanh(s) + when(high, splat(0.6931471805599453), zero))


cdef inline vec fractional_power(vec x, vec y) noexcept nogil:
    """For a positive normal x. Its binary exponent is raised apart from the rest, which keeps the error small."""
    cdef vec n = exponent_of(x * splat(0.7071067811865476)) + one
    cdef vec m = times_power_of_two(x, -n), whole = nearest_whole(y * n)
    # Without fused multiply-add, only a short y multiplies exactly.
    cdef vec head = nearest_whole(y * splat(1024)) * splat(1.0 / 1024)
    cdef vec fraction = (head * n - whole) + (y - head) * n
    cdef vec rest = fraction * splat(0.6931471805599453) + y * twice_atanh((m - one) / (m + one))
    return when(eq(y, splat(0.5)), root(x), times_power_of_two(exponential(rest), whole))


cdef inline vec power(vec x, vec y) noexcept nogil:
    """Small whole and fractional exponents stay in vectors. As in CNTK, 0 to a negative power is 0."""
    cdef vec square = x * x
    cdef vec result = when(lt(y, splat(2)), x, when(lt(y, splat(3)), square, square * x))
    cdef bits is_whole = eq(y, nearest_whole(y)), is_zero = eq(x, zero) | eq(y, zero)
    cdef bits is_done = is_zero | (is_whole & le(one, y) & le(y, splat(3)))
    cdef bits is_moderate = le(magnitude(y), splat(3)) & le(splat(1e-12), x) & le(x, splat(1e12))
    cdef bits is_fraction = is_moderate & ne(y, nearest_whole(y))
    if across(plus, truth(is_done)) < LANES:
        result = when(is_done, result, fractional_power(x, y))
        if across(plus, truth(is_done | is_fraction)) < LANES:
            result = when(is_done | is_fraction, result, each_pow(x, y))
    return when(is_zero, truth(eq(y, zero)), result)
