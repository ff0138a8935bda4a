// The few things that Cython cannot say: atomics, the spin hint, a cheap clock, CPU features and modes.
#pragma once
#include <time.h>

#define atomic_read(place) __atomic_load_n(place, __ATOMIC_SEQ_CST)
#define atomic_write(place, value) __atomic_store_n(place, value, __ATOMIC_SEQ_CST)
#define atomic_release(place, value) __atomic_store_n(place, value, __ATOMIC_RELEASE)
#define atomic_replace(place, old, value) __sync_bool_compare_and_swap(place, old, value)
#define prefetch_job(job) for (int at = 0; at < 256; at += 64) __builtin_prefetch((const char*)(job) + at)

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

// Whether this thread rounds subnormal results to zero.
#if defined(__x86_64__)
#define FLUSH_BIT (1u << 15)
#define float_mode() __builtin_ia32_stmxcsr()
#define set_float_mode(mode) __builtin_ia32_ldmxcsr(mode)
#elif defined(__aarch64__)
#define FLUSH_BIT (1ul << 24)
static inline unsigned long float_mode() { unsigned long mode; __asm__ __volatile__("mrs %0, fpcr" : "=r"(mode)); return mode; }
static inline void set_float_mode(unsigned long mode) { __asm__ __volatile__("msr fpcr, %0" : : "r"(mode)); }
#else
#define FLUSH_BIT 0u
#define float_mode() 0u
#define set_float_mode(mode)
#endif
#define flushes_subnormals() ((float_mode() & FLUSH_BIT) != 0)
#define flush_subnormals(wanted) set_float_mode((wanted) ? float_mode() | FLUSH_BIT : float_mode() & ~FLUSH_BIT)

#ifndef CLOCK_MONOTONIC_COARSE
#define CLOCK_MONOTONIC_COARSE CLOCK_MONOTONIC
#endif

static inline double clock_seconds(bool coarse) {
    timespec now;
    clock_gettime(coarse ? CLOCK_MONOTONIC_COARSE : CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}
