# Circular and hyperbolic functions and their inverses, on vectors, good to a few units in the last place.

from libc.math cimport M_PI, NAN


cdef enum:
    # Beyond this, reducing an angle takes more bits of pi than are used here, and the C library does it.
    LARGEST_ANGLE = 8192


cdef inline bint has_large_angle(vec x) noexcept nogil:
    return across(plus, truth(lt(splat(LARGEST_ANGLE), magnitude(x)))) != 0


cdef inline vec is_odd(vec whole) noexcept nogil:
    return magnitude(whole - splat(2) * nearest_whole(whole * splat(0.5)))


cdef inline vec quarter_turns(vec x, vec* sine, vec* cosine) noexcept nogil:
    """The multiple of pi/2 nearest to x; the sine and cosine are those of what is left over."""
    cdef vec n = nearest_whole(x * splat(2 / M_PI))
    cdef vec r, q, s, c
    # pi/2 in parts, all but the last of which multiply exactly.
    if REAL_BITS == 32:
        r = (x - n * splat(1.5703125)) - n * splat(0.0004837512969970703)
        r = (r - n * splat(7.549533620476723e-08)) - n * splat(2.563344151594519e-12)
    else:
        r = ((x - n * splat(1.5707963267923333)) - n * splat(2.5633441515905732e-12)) - n * splat(3.945554166563206e-24)
    q, s, c = r * r, splat(1.0 / 362880), splat(-1.0 / 3628800)
    if REAL_BITS == 64:
        s = splat(1.0 / 6227020800.0) + q * (splat(-1.0 / 1307674368000.0) + q * splat(1.0 / 355687428096000.0))
        s = splat(1.0 / 362880) + q * (splat(-1.0 / 39916800) + q * s)
        c = splat(1.0 / 479001600) + q * (splat(-1.0 / 87178291200.0) + q * splat(1.0 / 20922789888000.0))
        c = splat(-1.0 / 3628800) + q * c
    sine[0] = r + r * q * (splat(-1.0 / 6) + q * (splat(1.0 / 120) + q * (splat(-1.0 / 5040) + q * s)))
    c = splat(1.0 / 24) + q * (splat(-1.0 / 720) + q * (splat(1.0 / 40320) + q * c))
    cosine[0] = one + q * (splat(-0.5) + q * c)
    return n


cdef inline vec turned_sine(vec x, double turns) noexcept nogil:
    """sin(x + turns * pi/2)"""
    cdef vec s, c
    cdef vec n = quarter_turns(x, &s, &c) + splat(turns)
    cdef vec odd = is_odd(n)
    cdef vec value = when(ne(odd, zero), c, s)
    return when(ne(is_odd((n - odd) * splat(0.5)), zero), -value, value)


cdef inline vec unless_large(vec x, vec near, vec far) noexcept nogil:
    return when(lt(splat(LARGEST_ANGLE), magnitude(x)), far, near)


cdef inline vec sine_of(vec x) noexcept nogil:
    cdef vec value = turned_sine(x, 0)
    return unless_large(x, value, each_sin(x)) if has_large_angle(x) else value


cdef inline vec cosine_of(vec x) noexcept nogil:
    cdef vec value = turned_sine(x, 1)
    return unless_large(x, value, each_cos(x)) if has_large_angle(x) else value


cdef inline vec tangent_of(vec x) noexcept nogil:
    cdef vec s, c
    cdef bits odd = ne(is_odd(quarter_turns(x, &s, &c)), zero)
    cdef vec value = when(odd, -c, s) / when(odd, s, c)
    return unless_large(x, value, each_tan(x)) if has_large_angle(x) else value


cdef inline vec angle_of(vec rise, vec run) noexcept nogil:
    """atan(rise / run), for operands that are not negative."""
    cdef bits steep = lt(run * splat(2.414213562373095), rise), slanted = lt(run * splat(0.414213562373095), rise)
    cdef vec t = when(steep, -run, when(slanted, rise - run, rise)) / when(steep, rise, when(slanted, rise + run, run))
    cdef vec q = t * t, p = zero
    cdef int k
    for k in range(20 if REAL_BITS == 64 else 0, 8, -1):
        p = splat(1.0 / (2 * k + 1)) - q * p
    for k in range(8, 0, -1):
        p = splat(1.0 / (2 * k + 1)) - q * p
    return when(steep, splat(M_PI / 2), when(slanted, splat(M_PI / 4), zero)) + (t - t * q * p)


cdef inline vec arc_tangent(vec x) noexcept nogil:
    return with_sign_of(angle_of(magnitude(x), one), x)


cdef inline vec arc_sine(vec x) noexcept nogil:
    return with_sign_of(angle_of(magnitude(x), root((one - x) * (one + x))), x)


cdef inline vec arc_cosine(vec x) noexcept nogil:
    return splat(2) * angle_of(root(one - x), root(one + x))


cdef inline vec hyperbolic_cosine(vec x) noexcept nogil:
    # exp(x) would overflow before half of it does.
    cdef vec half = exponential(magnitude(x) * splat(0.5))
    return (splat(0.5) * half) * half + splat(0.5) / (half * half)


cdef inline vec hyperbolic_sine(vec x) noexcept nogil:
    cdef vec e = exponential_minus_one(magnitude(x))
    return with_sign_of(when(lt(splat(20), magnitude(x)), hyperbolic_cosine(x), splat(0.5) * (e + e / (e + one))), x)


cdef inline vec ln_one_plus(vec u) noexcept nogil:
    """For u that is not negative."""
    cdef vec w = one + u
    return ln(w) + when(lt(w, splat(INFINITY)), (u - (w - one)) / w, zero)


cdef inline vec area_sine(vec x) noexcept nogil:
    cdef vec a = magnitude(x)
    cdef bits large = lt(splat(1e9), a)
    cdef vec value = ln_one_plus(when(large, a - one, a + a * a / (one + root(one + a * a))))
    return with_sign_of(value + when(large, splat(0.6931471805599453), zero), x)


cdef inline vec area_tangent(vec x) noexcept nogil:
    cdef vec a = magnitude(x)
    return when(le(a, one), with_sign_of(splat(0.5) * ln_one_plus((a + a) / (one - a)), x), splat(NAN))
