// The few things that Cython cannot say: atomics, the spin hint, a cheap clock and CPU features.
#pragma once
#include <time.h>

#define atomic_read(place) __atomic_load_n(place, __ATOMIC_SEQ_CST)
#define atomic_write(place, value) __atomic_store_n(place, value, __ATOMIC_SEQ_CST)
#define atomic_release(place, value) __atomic_store_n(place, value, __ATOMIC_RELEASE)
#define atomic_replace(place, old, value) __sync_bool_compare_and_swap(place, old, value)

#if defined(__x86_64__)
#define spin_hint() __builtin_ia32_pause()
#define has_avx2() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
#define has_avx512() (has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") \
    && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
#else
#if defined(__aarch64__)
#define spin_hint() __asm__ __volatile__("yield")
#else
#define spin_hint()
#endif
#define has_avx2() 0
#define has_avx512() 0
#endif

#ifndef CLOCK_MONOTONIC_COARSE
#define CLOCK_MONOTONIC_COARSE CLOCK_MONOTONIC
#endif

static inline double clock_seconds(bool coarse) {
    timespec now;
    clock_gettime(coarse ? CLOCK_MONOTONIC_COARSE : CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}
