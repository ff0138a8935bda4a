// What every kernel's source starts with, after a typedef of `real`. It includes nothing, so NVRTC needs no headers.

typedef long long Index;
typedef unsigned long long Bits;
typedef unsigned long long Fault;

// As in abi.pxd.
struct SparseRow {
    const int* indices;
    const real* values;
    Index count;
};

// What one thread loads or stores at once.
constexpr int LANES = 16 / sizeof(real);
struct __align__(16) Vector {
    real lanes[LANES];
};

#define INLINE static __device__ __forceinline__
// These loops mostly run once, so unrolling them would only cost a division.
#define EACH(i, n) \
    _Pragma("unroll 1") \
    for (Index i = blockIdx.x * Index(blockDim.x) + threadIdx.x; i < (n); i += gridDim.x * Index(blockDim.x))
#define EACH_BLOCK(i, n) _Pragma("unroll 1") for (Index i = blockIdx.x; i < (n); i += gridDim.x)
#define INFINITE real(__int_as_float(0x7f800000))

constexpr real zero = 0, one = 1;
constexpr unsigned WHOLE_WARP = 0xffffffffu;

// Takes the innermost digit off an index. `inverse` is (2**64 - 1) / size, with which the quotient is at most 1 short.
INLINE Index peel(Index& index, Index size, Index inverse) {
    Index rest = Index(__umul64hi(Bits(index), Bits(inverse))), digit = index - rest * size;
    index = rest + (digit >= size);
    return digit >= size ? digit - size : digit;
}

// Keeps the highest refused value, in bits that are ordered as the doubles are, and never 0.
INLINE void refuse(Fault* fault, double value) {
    Bits bits = value == value ? Bits(__double_as_longlong(value)) : 0x7ff8000000000000ull;
    atomicMax(fault, bits >> 63 ? ~bits : bits | 1ull << 63);
}

// The vocabulary of the scalar table.
INLINE real splat(double x) { return real(x); }
INLINE real truth(bool x) { return x ? one : zero; }
INLINE real when(bool condition, real x, real y) { return condition ? x : y; }
INLINE bool eq(real x, real y) { return x == y; }
INLINE bool ne(real x, real y) { return x != y; }
INLINE bool lt(real x, real y) { return x < y; }
INLINE bool le(real x, real y) { return x <= y; }
INLINE real quotient(real x, real y) { return y == 0 ? zero : x / y; }
INLINE real magnitude(real x) { return fabs(x); }
INLINE real round_down(real x) { return floor(x); }
INLINE real root(real x) { return sqrt(x); }
INLINE real ln(real x) { return log(x); }
INLINE real exponential(real x) { return exp(x); }
INLINE real exponential_minus_one(real x) { return expm1(x); }
INLINE real sine_of(real x) { return sin(x); }
INLINE real cosine_of(real x) { return cos(x); }
INLINE real tangent_of(real x) { return tan(x); }
INLINE real arc_sine(real x) { return asin(x); }
INLINE real arc_cosine(real x) { return acos(x); }
INLINE real arc_tangent(real x) { return atan(x); }
INLINE real hyperbolic_sine(real x) { return sinh(x); }
INLINE real hyperbolic_cosine(real x) { return cosh(x); }
INLINE real hyperbolic_tangent(real x) { return tanh(x); }
INLINE real area_sine(real x) { return asinh(x); }
INLINE real area_tangent(real x) { return atanh(x); }

// NaN in either operand gives NaN.
template <class T> INLINE T larger(T x, T y) { return y < x || x != x ? x : y; }
template <class T> INLINE T smaller(T x, T y) { return x < y || x != x ? x : y; }

// Equal infinities would subtract to NaN.
template <class T> INLINE T log_add(T x, T y) { return larger(x, y) + log1p(x == y ? T(1) : exp(-fabs(x - y))); }

// As in CNTK, 0 to a negative power is 0.
INLINE real power(real x, real y) { return x == 0 || y == 0 ? truth(y == 0) : y == 2 ? x * x : pow(x, y); }

// All the threads of a warp must come here, and all get the same result.
template <class T, class F> INLINE T warp_fold(T x, F fold) {
    for (int distance = 16; distance; distance /= 2) x = fold(x, __shfl_xor_sync(WHOLE_WARP, x, distance));
    return __shfl_sync(WHOLE_WARP, x, 0);
}

// Likewise for a block, which is of whole warps.
template <class T, class F> INLINE T block_fold(T x, F fold) {
    __shared__ T parts[32];
    x = warp_fold(x, fold);
    if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = x;
    __syncthreads();
    x = parts[0];
    for (unsigned warp = 1; warp < blockDim.x / 32; warp++) x = fold(x, parts[warp]);
    __syncthreads();
    return x;
}

// The sum of x over the earlier threads of a block; `total` gets the sum over all.
INLINE Index block_prefix(Index x, Index& total) {
    __shared__ Index parts[32];
    Index sum = x;
    for (int distance = 1; distance < 32; distance *= 2) {
        Index earlier = __shfl_up_sync(WHOLE_WARP, sum, distance);
        if (int(threadIdx.x % 32) >= distance) sum += earlier;
    }
    if (threadIdx.x % 32 == 31) parts[threadIdx.x / 32] = sum;
    __syncthreads();
    total = 0;
    for (unsigned warp = 0; warp < blockDim.x / 32; warp++) {
        total += parts[warp];
        if (warp < threadIdx.x / 32) sum += parts[warp];
    }
    __syncthreads();
    return sum - x;
}
