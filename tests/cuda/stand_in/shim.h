// Lets the host compile CUDA C++. It includes nothing, so that a kernel compiles in a few hundredths of a second.
#define __global__ static
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __grid_constant__
#define __constant__ static const
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define UNCHECKED __attribute__((no_sanitize("thread")))

typedef decltype(sizeof 0) size_t;

#define VECTORS(name, T)                                                        \
    struct __align__(2 * sizeof(T)) name##2 { T x, y; };                        \
    struct __align__(16) name##4 { T x, y, z, w; };                             \
    static inline name##2 make_##name##2(T x, T y) { return {x, y}; }           \
    static inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(float, float)
VECTORS(double, double)
VECTORS(int, int)
VECTORS(uint, unsigned)
VECTORS(longlong, long long)
VECTORS(ulonglong, unsigned long long)

struct uint3 {
    unsigned x, y, z;
};

extern "C" {
struct Place {
    uint3 thread, block, block_size, grid_size;
    char* shared;
};
extern const Place stand_in_place;  // constant to each thread
extern char __bss_start[] __attribute__((visibility("hidden"))), _end[] __attribute__((visibility("hidden")));
char* stand_in_bounds[] = {__bss_start, _end};  // of the variables declared __shared__
int stand_in_barrier(unsigned line, int vote);
void stand_in_warp_barrier(unsigned mask);
unsigned long stand_in_exchange(unsigned mask, unsigned long value, unsigned source);
void stand_in_fence();
void stand_in_atomic(void* address, size_t size);
}

#define threadIdx stand_in_place.thread
#define blockIdx stand_in_place.block
#define blockDim stand_in_place.block_size
#define gridDim stand_in_place.grid_size
#define warpSize 32
#define __syncthreads() (void)stand_in_barrier(__LINE__, 0)
#define __syncthreads_count(vote) stand_in_barrier(__LINE__, vote)
#define __syncthreads_or(vote) (stand_in_barrier(__LINE__, vote) != 0)
#define __syncthreads_and(vote) (stand_in_barrier(__LINE__, !(vote)) == 0)
#define __threadfence stand_in_fence
#define __threadfence_system stand_in_fence

template <class To, class From>
static inline To stand_in_cast(From value) {
    union { To to; From from; } both = {};
    both.from = value;
    return both.to;
}

static inline unsigned stand_in_lane() {
    return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32;
}

static inline void __syncwarp(unsigned mask = ~0u) { stand_in_warp_barrier(mask); }
static inline unsigned __ballot_sync(unsigned mask, int vote) { return stand_in_exchange(mask, vote != 0, 32); }
static inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
static inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

template <class T>
static inline T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
    unsigned source = stand_in_lane() / width * width + (lane & (width - 1));
    return stand_in_cast<T>(stand_in_exchange(mask, stand_in_cast<unsigned long>(value), source));
}

template <class T>
static inline T __shfl_xor_sync(unsigned mask, T value, int flipped, int width = 32) {
    unsigned lane = stand_in_lane();
    return __shfl_sync(mask, value, (lane ^ flipped) / width > lane / width ? lane : lane ^ flipped);
}

template <class T>
static inline T __shfl_down_sync(unsigned mask, T value, unsigned by, int width = 32) {
    unsigned lane = stand_in_lane();
    return __shfl_sync(mask, value, lane % width + by < unsigned(width) ? lane + by : lane);
}

template <class T>
static inline T __shfl_up_sync(unsigned mask, T value, unsigned by, int width = 32) {
    unsigned lane = stand_in_lane();
    return __shfl_sync(mask, value, lane % width >= by ? lane - by : lane);
}

// There are none for real numbers, whose sums would depend on the order of threads.
#define ATOMIC(name, T, result, ...)                                      \
    UNCHECKED static inline T name(T* address, ##__VA_ARGS__, T value) { \
        stand_in_atomic(address, sizeof(T));                              \
        T old = *address;                                                 \
        return *address = result, old;                                    \
    }
#define ATOMICS(T)                                        \
    ATOMIC(atomicAdd, T, old + value)                     \
    ATOMIC(atomicExch, T, value)                          \
    ATOMIC(atomicMin, T, old < value ? old : value)       \
    ATOMIC(atomicMax, T, old > value ? old : value)       \
    ATOMIC(atomicOr, T, old | value)                      \
    ATOMIC(atomicCAS, T, old == expected ? value : old, T expected)
ATOMICS(int)
ATOMICS(unsigned)
ATOMICS(unsigned long long)
ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1)

#define UNARY(name)                                                        \
    static inline float name##f(float x) { return __builtin_##name##f(x); } \
    static inline float name(float x) { return __builtin_##name##f(x); }    \
    static inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name)                                                                   \
    static inline float name##f(float x, float y) { return __builtin_##name##f(x, y); } \
    static inline float name(float x, float y) { return __builtin_##name##f(x, y); }    \
    static inline double name(double x, double y) { return __builtin_##name(x, y); }
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log1p) UNARY(sqrt) UNARY(fabs) UNARY(erf)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(trunc)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(round)
BINARY(pow) BINARY(fmax) BINARY(fmin) BINARY(fmod) BINARY(copysign) BINARY(atan2)

#define ORDERED(T)                                          \
    static inline T min(T x, T y) { return x < y ? x : y; } \
    static inline T max(T x, T y) { return x > y ? x : y; }
ORDERED(int) ORDERED(unsigned) ORDERED(long) ORDERED(unsigned long) ORDERED(long long) ORDERED(unsigned long long)

#define REALS(T, suffix)                                                              \
    static inline T min(T x, T y) { return fmin(x, y); }                              \
    static inline T max(T x, T y) { return fmax(x, y); }                              \
    static inline T abs(T x) { return fabs(x); }                                      \
    static inline T rsqrt(T x) { return 1 / sqrt(x); }                                \
    static inline T fma(T x, T y, T z) { return __builtin_fma##suffix(x, y, z); }     \
    static inline bool isnan(T x) { return x != x; }                                  \
    static inline bool isinf(T x) { return __builtin_isinf(x); }                      \
    static inline bool isfinite(T x) { return __builtin_isfinite(x); }                \
    static inline bool signbit(T x) { return __builtin_signbit(x); }
REALS(float, f)
REALS(double, )

static inline int abs(int x) { return x < 0 ? -x : x; }
static inline long long abs(long long x) { return x < 0 ? -x : x; }
static inline float fmaf(float x, float y, float z) { return fma(x, y, z); }
static inline float rsqrtf(float x) { return rsqrt(x); }
static inline float __fadd_rn(float x, float y) { return x + y; }
static inline float __fmul_rn(float x, float y) { return x * y; }
static inline double __dadd_rn(double x, double y) { return x + y; }
static inline double __dmul_rn(double x, double y) { return x * y; }
static inline float __int_as_float(int x) { return stand_in_cast<float>(x); }
static inline float __uint_as_float(unsigned x) { return stand_in_cast<float>(x); }
static inline int __float_as_int(float x) { return stand_in_cast<int>(x); }
static inline unsigned __float_as_uint(float x) { return stand_in_cast<unsigned>(x); }
static inline double __longlong_as_double(long long x) { return stand_in_cast<double>(x); }
static inline long long __double_as_longlong(double x) { return stand_in_cast<long long>(x); }
static inline int __popc(unsigned x) { return __builtin_popcount(x); }
static inline int __ffs(int x) { return __builtin_ffs(x); }
static inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
static inline unsigned __umulhi(unsigned x, unsigned y) { return (unsigned long long)x * y >> 32; }
static inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) {
    return (__uint128_t)x * y >> 64;
}

template <class T>
static inline T __ldg(const T* address) {
    return *address;
}

struct StandInSignature {
    void (*call)(void** arguments);
    int count, most_threads;
    unsigned sizes[128], alignments[128];
};

template <auto kernel, int... index>
struct StandInKernel {
    template <class T>
    UNCHECKED static T load(void** arguments, int at) {
        return *(T*)arguments[at];
    }

    template <class... T>
    UNCHECKED static void call(void** arguments) {
        kernel(load<T>(arguments, index)...);
    }

    template <class... T>
    UNCHECKED static void describe(StandInSignature* signature, int most_threads, void (*)(T...)) {
        if constexpr (sizeof...(index) < sizeof...(T)) {
            StandInKernel<kernel, index..., sizeof...(index)>::describe(signature, most_threads, kernel);
        } else {
            signature->call = call<T...>, signature->count = sizeof...(T), signature->most_threads = most_threads;
            ((signature->sizes[index] = sizeof(T), signature->alignments[index] = alignof(T)), ...);
        }
    }
};

#define STAND_IN_KERNEL(name, most_threads, ...)                               \
    extern "C" void stand_in_describe_##name(StandInSignature* signature) {   \
        StandInKernel<name>::describe(signature, most_threads, name);         \
    }
#undef UNARY
#undef BINARY
#undef ORDERED
#undef REALS
#undef VECTORS
#undef ATOMIC
#undef ATOMICS
#line 1
