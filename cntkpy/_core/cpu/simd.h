// The vector type of one build, and the operations on it that Cython has no syntax for.
#pragma once
#include <cmath>
#include <cstdint>
#include <cstring>
#include <utility>
#if defined(__x86_64__)
#include <immintrin.h>
#endif

// Kernels are specialised by passing constants to inline functions, which only works if those are inlined.
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))
#define SIMD static inline __attribute__((always_inline))

#if REAL_BITS == 32
typedef float real;
typedef double other_real;
typedef int32_t lane_bits;
#define TYPED(name) name##_ps
#define MANTISSA_BITS 23
#define EXPONENT_BIAS 127
#else
typedef double real;
typedef float other_real;
typedef int64_t lane_bits;
#define TYPED(name) name##_pd
#define MANTISSA_BITS 52
#define EXPONENT_BIAS 1023
#endif

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#define LANES (VECTOR_BYTES * 8 / REAL_BITS)

// A product tile is six rows of this many vectors: what fits in 32 registers, or in 16.
#if defined(__AVX512F__) || defined(__aarch64__)
#define TILE_VECTORS 4
#else
#define TILE_VECTORS 2
#endif

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef lane_bits bits __attribute__((vector_size(VECTOR_BYTES)));
typedef std::make_unsigned_t<lane_bits> unsigned_bits __attribute__((vector_size(VECTOR_BYTES)));
typedef std::make_index_sequence<LANES> all_lanes;

#define splat(value) ((real)(value) - vec{})
static const vec zero = {};
static const vec one = splat(1);
#define lt(a, b) ((bits)((a) < (b)))
#define le(a, b) ((bits)((a) <= (b)))
#define eq(a, b) ((bits)((a) == (b)))
#define ne(a, b) ((bits)((a) != (b)))
#define when(condition, a, b) ((condition) ? (a) : (b))
#define truth(condition) when(condition, one, zero)
#define lane(vector, index) ((vector)[index])
#define prefetch(address) __builtin_prefetch(address)
#define prefetch_far(address) __builtin_prefetch(address, 0, 2)
#if defined(__AVX2__)
#define prefetch_to_write(address) __asm__("prefetchw %0" : : "m"(*(const char*)(address)))
#else
#define prefetch_to_write(address) __builtin_prefetch(address, 1)
#endif

// True every other time that a thread meets the same data again. What it read last is then still in its caches.
SIMD bool turns_back(const void* data) {
    static thread_local const void* last;
    last = last == data ? nullptr : data;
    return !last;
}

template <size_t... i> SIMD bits lane_numbers(std::index_sequence<i...>) { return bits{i...}; }
SIMD bits first_lanes(int count) { return (bits)(lane_numbers(all_lanes()) < (lane_bits)count); }

// A bit for each lane in which a < b.
SIMD unsigned lanes_below(vec a, vec b) {
#if defined(__AVX512F__) && REAL_BITS == 32
    return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ);
#elif defined(__AVX2__) && !defined(__AVX512F__)
    return TYPED(_mm256_movemask)((vec)lt(a, b));
#else
    unsigned found = 0;
    for (int i = 0; i < LANES; i++) found |= (a[i] < b[i]) << i;
    return found;
#endif
}

SIMD vec load(const real* from) { vec v; memcpy(&v, from, sizeof v); return v; }
SIMD void store(real* to, vec v) { memcpy(to, &v, sizeof v); }

#if defined(__AVX2__)
#if defined(__AVX512F__)
#define store_past_caches TYPED(_mm512_stream)
#else
#define store_past_caches TYPED(_mm256_stream)
#endif
#define finish_stores_past_caches _mm_sfence
#else
#define store_past_caches store
#define finish_stores_past_caches()
#endif

// The first `count` lanes, 0 to LANES; the others load as zero and their memory is not touched.
#if defined(__AVX512F__)
SIMD vec load_first(const real* from, int count) { return TYPED(_mm512_maskz_loadu)((1u << count) - 1, from); }
SIMD void store_first(real* to, vec v, int count) { TYPED(_mm512_mask_storeu)(to, (1u << count) - 1, v); }
#else
SIMD vec load_first(const real* from, int count) {
#if defined(__AVX2__)
    return TYPED(_mm256_maskload)(from, (__m256i)first_lanes(count));
#else
    vec v{};
    for (int i = 0; i < LANES; i++) if (i < count) v[i] = from[i];
    return v;
#endif
}
SIMD void store_first(real* to, vec v, int count) {
    if (count == LANES) return store(to, v);
    for (int i = 0; i < LANES - 1; i++) if (i < count) to[i] = v[i];
}
#endif

#if defined(__clang__)
#define SHUFFLE(a, b, indices) __builtin_shufflevector(a, b, indices...)
#else
#define SHUFFLE(a, b, indices) __builtin_shuffle(a, b, bits{indices...})
#endif
template <size_t from, size_t... i> SIMD vec zip(vec a, vec b, std::index_sequence<i...>) {
    return SHUFFLE(a, b, (from + i / 2 + i % 2 * LANES));
}
template <size_t by, size_t... i> SIMD vec exchange(vec a, std::index_sequence<i...>) {
    return SHUFFLE(a, a, ((i ^ by) % LANES));
}
SIMD vec zip_low(vec a, vec b) { return zip<0>(a, b, all_lanes()); }
SIMD vec zip_high(vec a, vec b) { return zip<LANES / 2>(a, b, all_lanes()); }
#define swap_lanes(vector, by) exchange<by>(vector, all_lanes())

// NaN in x stays NaN.
#if defined(__AVX2__) && !defined(__AVX512F__)
SIMD vec at_most(vec x, vec limit) { return TYPED(_mm256_min)(limit, x); }
SIMD vec at_least(vec x, vec limit) { return TYPED(_mm256_max)(limit, x); }
#else
SIMD vec at_most(vec x, vec limit) { return when(lt(limit, x), limit, x); }
SIMD vec at_least(vec x, vec limit) { return when(lt(x, limit), limit, x); }
#endif

SIMD vec magnitude(vec x) { return (vec)((bits)x & ~(bits)splat(-0.0)); }
SIMD vec with_sign_of(vec positive, vec x) { return (vec)((bits)positive | ((bits)x & (bits)splat(-0.0))); }

// Adding this to a small number rounds it, and leaves the integer in the low bits.
#define ROUNDER splat(1.5 * (1ll << MANTISSA_BITS))
SIMD vec nearest_whole(vec x) { return (x + ROUNDER) - ROUNDER; }
SIMD vec power_of_two(vec whole) { return (vec)((bits)(whole + (ROUNDER + splat(EXPONENT_BIAS))) << MANTISSA_BITS); }
SIMD vec exponent_of(vec positive) {
    return (vec)(((bits)positive >> MANTISSA_BITS) | (bits)ROUNDER) - (ROUNDER + splat(EXPONENT_BIAS));
}
SIMD vec times_power_of_two(vec x, vec whole) {
#if defined(__AVX512F__)
    return TYPED(_mm512_maskz_scalef)(-1, x, whole);
#else
    // In two halves, each of which has a normal power.
    bits both = (bits)(whole + (ROUNDER + splat(2 * EXPONENT_BIAS))), half = (bits)((unsigned_bits)both >> 1);
    return x * (vec)(half << MANTISSA_BITS) * (vec)((both - half) << MANTISSA_BITS);
#endif
}

#define EACH(name, expression) SIMD vec name(vec x, vec y = vec{}) { \
    for (int i = 0; i < LANES; i++) x[i] = expression; \
    return x; }
#if defined(__AVX512F__)
SIMD vec root(vec x) { return TYPED(_mm512_maskz_sqrt)(-1, x); }
SIMD vec round_down(vec x) { return TYPED(_mm512_floor)(x); }
#elif defined(__AVX2__)
SIMD vec root(vec x) { return TYPED(_mm256_sqrt)(x); }
SIMD vec round_down(vec x) { return TYPED(_mm256_floor)(x); }
#else
EACH(root, std::sqrt(x[i]))
EACH(round_down, std::floor(x[i]))
#endif
EACH(each_sin, std::sin(x[i]))
EACH(each_cos, std::cos(x[i]))
EACH(each_tan, std::tan(x[i]))
EACH(each_pow, std::pow(x[i], y[i]))
