// cuBLAS: handles, and products of column-major matrices.
#include <cublas_v2.h>

#include "machine.h"

struct cublasContext {
    CUcontext context;
    CUstream stream = nullptr;
    cublasMath_t mode = CUBLAS_DEFAULT_MATH;
    void* workspace = nullptr;
};

static std::set<cublasHandle_t> handles;

#define REFUSE(status, ...) (complain(CUDA_ERROR_INVALID_VALUE, __VA_ARGS__), status)
#define NEED(condition) \
    if (!(condition)) return REFUSE(CUBLAS_STATUS_INVALID_VALUE, "cuBLAS needs %s", #condition)
#define USE(handle, name)                                               \
    LOCK;                                                               \
    if (called(name)) return CUBLAS_STATUS_EXECUTION_FAILED;            \
    if (!handles.count(handle) || handle->context != current_context()) \
    return REFUSE(CUBLAS_STATUS_NOT_INITIALIZED, "%s got no handle of the current context", name)

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
    LOCK;
    if (called(__func__) || ready() || refuse_during_capture(__func__)) return CUBLAS_STATUS_NOT_INITIALIZED;
    handles.insert(*handle = new cublasContext{current_context()});
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    USE(handle, __func__);
    handle->stream = stream, handle->workspace = nullptr;  // as the real one does
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
    USE(handle, __func__);
    NEED(size_t(workspace) % 256 == 0 && allocation_at(workspace, bytes));
    handle->workspace = workspace;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
    USE(handle, __func__);
    NEED(mode == CUBLAS_DEFAULT_MATH || mode == CUBLAS_PEDANTIC_MATH || mode == CUBLAS_TF32_TENSOR_OP_MATH);
    handle->mode = mode;
    return CUBLAS_STATUS_SUCCESS;
}

const char* cublasGetStatusName(cublasStatus_t status) {
    return status == CUBLAS_STATUS_SUCCESS           ? "CUBLAS_STATUS_SUCCESS"
           : status == CUBLAS_STATUS_NOT_INITIALIZED ? "CUBLAS_STATUS_NOT_INITIALIZED"
           : status == CUBLAS_STATUS_INVALID_VALUE   ? "CUBLAS_STATUS_INVALID_VALUE"
                                                     : "CUBLAS_STATUS_EXECUTION_FAILED";
}

template <class T>
struct Matrices {
    const T* data;
    int64_t rows, columns, leading, stride;
    bool transposed;

    bool leads() const { return leading >= std::max<int64_t>(1, transposed ? columns : rows); }
    int64_t span() const { return transposed ? (rows - 1) * leading + columns : (columns - 1) * leading + rows; }

    bool lies_on(int device, int64_t batch) const {
        Allocation* found = allocation_at(data + batch * stride, span() * sizeof(T));
        return !rows || !columns || (found && found->device == device && size_t(data) % sizeof(T) == 0);
    }

    std::vector<T> packed(int64_t batch, bool tf32) const {
        std::vector<T> result(rows * columns);
        for (int64_t j = 0; j < columns; j++)
            for (int64_t i = 0; i < rows; i++) {
                T x = data[batch * stride + (transposed ? i * leading + j : j * leading + i)];
                result[j * rows + i] = tf32 ? shortened(x) : x;
            }
        return result;
    }
};

template <class T>
static cublasStatus_t multiply(
    const char* name, cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int64_t m, int64_t n,
    int64_t k, const T* alpha_at, const T* A, int64_t lda, int64_t a_stride, const T* B, int64_t ldb, int64_t b_stride,
    const T* beta_at, T* C, int64_t ldc, int64_t c_stride, int64_t batches
) {
    USE(handle, name);
    NEED(transa <= CUBLAS_OP_C && transb <= CUBLAS_OP_C && m >= 0 && n >= 0 && k >= 0 && batches >= 0);
    Matrices<T> a{A, m, k, lda, a_stride, transa != CUBLAS_OP_N}, b{B, k, n, ldb, b_stride, transb != CUBLAS_OP_N};
    Matrices<T> c{C, m, n, ldc, c_stride, false};
    NEED(a.leads() && b.leads() && c.leads() && alpha_at && beta_at);
    if (!m || !n || !batches) return CUBLAS_STATUS_SUCCESS;
    NEED(batches == 1 || c_stride >= c.span() || (c_stride >= m && (n == 1 || (batches - 1) * c_stride + m <= ldc)));
    NEED(!k || (C != A && C != B));
    CUstream stream = handle->stream;
    if (ready() || find_stream(&stream)) return CUBLAS_STATUS_EXECUTION_FAILED;
    NEED(handle->workspace || !stream->capture);  // or the graph would allocate
    bool tf32 = sizeof(T) == 4 && handle->mode == CUBLAS_TF32_TENSOR_OP_MATH;
    auto work = [=, alpha = *alpha_at, beta = *beta_at, context = handle->context] {
        for (int64_t batch = 0; batch < batches; batch++) {
            for (auto& x : {a, b, c})
                if (!x.lies_on(context->device, batch)) {
                    context->fault = complain(CUDA_ERROR_ILLEGAL_ADDRESS, "a product is out of bounds at %p", x.data);
                    return;
                }
            std::vector<T> left = a.packed(batch, tf32), right = b.packed(batch, tf32);
            for (int64_t j = 0; j < n; j++) {
                // In the product's own precision, and in slices, as cuBLAS cuts a long sum.
                std::vector<T> sums(m), slice(m);
                for (int64_t p = 0; p < k; p++) {
                    for (int64_t i = 0; i < m; i++) slice[i] += left[p * m + i] * right[j * k + p];
                    if (p % 512 == 511 || p == k - 1)
                        for (int64_t i = 0; i < m; i++) sums[i] += std::exchange(slice[i], 0);
                }
                T* column = C + batch * c_stride + j * ldc;
                for (int64_t i = 0; i < m; i++)
                    column[i] = (alpha ? alpha * sums[i] : 0) + (beta ? beta * column[i] : 0);
            }
        }
    };
    return enqueue(stream, "products", work) ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}

#define PRODUCTS(single, batched, T, I)                                                                              \
    cublasStatus_t single(                                                                                           \
        cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, I m, I n, I k, const T* alpha,    \
        const T* A, I lda, const T* B, I ldb, const T* beta, T* C, I ldc                                             \
    ) {                                                                                                              \
        return multiply(__func__, handle, transa, transb, m, n, k, alpha, A, lda, 0, B, ldb, 0, beta, C, ldc, 0, 1); \
    }                                                                                                                \
    cublasStatus_t batched(                                                                                          \
        cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, I m, I n, I k, const T* alpha,    \
        const T* A, I lda, long long a, const T* B, I ldb, long long b, const T* beta, T* C, I ldc, long long c,     \
        I count                                                                                                      \
    ) {                                                                                                              \
        auto name = __func__;                                                                                        \
        return multiply(name, handle, transa, transb, m, n, k, alpha, A, lda, a, B, ldb, b, beta, C, ldc, c, count); \
    }

PRODUCTS(cublasSgemm_v2, cublasSgemmStridedBatched, float, int)
PRODUCTS(cublasDgemm_v2, cublasDgemmStridedBatched, double, int)
