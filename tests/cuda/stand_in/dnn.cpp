// cuDNN: convolution of images with channels last, and the gradient of its weights.
#include <cudnn.h>

#include "machine.h"

struct cudnnContext {
    CUcontext context;
    CUstream stream = nullptr;
};

struct cudnnTensorStruct {
    cudnnDataType_t type;
    int64_t n, c, h, w;
    size_t bytes() const { return n * c * h * w * (type == CUDNN_DATA_FLOAT ? 4 : 8); }
};

struct cudnnFilterStruct : cudnnTensorStruct {};

struct cudnnConvolutionStruct {
    int padding[2], stride[2], dilation[2], groups = 1;
    cudnnDataType_t type;
    cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

#define DNN_NEED(condition) \
    if (!(condition)) return complain(CUDA_ERROR_INVALID_VALUE, "cuDNN needs %s", #condition), CUDNN_STATUS_BAD_PARAM
#define DNN_ENTER \
    LOCK;         \
    if (called(__func__)) return CUDNN_STATUS_EXECUTION_FAILED
#define DNN_MAKE(name, Struct)            \
    cudnnStatus_t name(Struct** made) {   \
        DNN_ENTER;                        \
        *made = new Struct{};             \
        return CUDNN_STATUS_SUCCESS;      \
    }

size_t cudnnGetVersion() { return CUDNN_VERSION; }
size_t cudnnGetCudartVersion() { return CUDART_VERSION; }
const char* cudnnGetErrorString(cudnnStatus_t status) {
    return status == CUDNN_STATUS_BAD_PARAM ? "CUDNN_STATUS_BAD_PARAM" : "CUDNN_STATUS_EXECUTION_FAILED";
}

DNN_MAKE(cudnnCreateTensorDescriptor, cudnnTensorStruct)
DNN_MAKE(cudnnCreateFilterDescriptor, cudnnFilterStruct)
DNN_MAKE(cudnnCreateConvolutionDescriptor, cudnnConvolutionStruct)

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
    DNN_ENTER;
    DNN_NEED(!ready() && !refuse_during_capture(__func__));
    *handle = new cudnnContext{current_context()};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    DNN_ENTER;
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetTensor4dDescriptor(
    cudnnTensorDescriptor_t tensor, cudnnTensorFormat_t layout, cudnnDataType_t type, int n, int c, int h, int w
) {
    DNN_ENTER;
    DNN_NEED(layout == CUDNN_TENSOR_NHWC && type <= CUDNN_DATA_DOUBLE && n > 0 && c > 0 && h > 0 && w > 0);
    *tensor = {type, n, c, h, w};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetFilter4dDescriptor(
    cudnnFilterDescriptor_t filter, cudnnDataType_t type, cudnnTensorFormat_t layout, int k, int c, int h, int w
) {
    DNN_ENTER;
    return cudnnSetTensor4dDescriptor(filter, layout, type, k, c, h, w);
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(
    cudnnConvolutionDescriptor_t windows, int pad_y, int pad_x, int stride_y, int stride_x, int dilation_y,
    int dilation_x, cudnnConvolutionMode_t mode, cudnnDataType_t type
) {
    DNN_ENTER;
    DNN_NEED(pad_y >= 0 && pad_x >= 0 && stride_y > 0 && stride_x > 0 && dilation_y > 0 && dilation_x > 0);
    DNN_NEED(mode == CUDNN_CROSS_CORRELATION);
    *windows = {{pad_y, pad_x}, {stride_y, stride_x}, {dilation_y, dilation_x}, windows->groups, type, windows->math};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t windows, int groups) {
    DNN_ENTER;
    windows->groups = groups;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t windows, cudnnMathType_t math) {
    DNN_ENTER;
    windows->math = math;
    return CUDNN_STATUS_SUCCESS;
}

struct Convolution {
    cudnnTensorStruct x, w, y;
    cudnnConvolutionStruct windows;

    int64_t place(int axis, int64_t window, int64_t term) const {
        return window * windows.stride[axis] - windows.padding[axis] + term * windows.dilation[axis];
    }

    bool has_count(int axis, int64_t count, int64_t size, int64_t extent) const {
        int64_t end = extent + windows.padding[axis];
        return place(axis, count - 1, size - 1) < end && place(axis, count, size - 1) >= end;
    }

    cudnnStatus_t measure(cudnnHandle_t handle, size_t* workspace) const {
        DNN_NEED(handle->context == current_context());
        DNN_NEED(x.type == w.type && x.type == y.type && x.type == windows.type);
        DNN_NEED(x.n == y.n && y.c == w.n && x.c == w.c * windows.groups && w.n % windows.groups == 0);
        DNN_NEED(has_count(0, y.h, w.h, x.h) && has_count(1, y.w, w.w, x.w));
        *workspace = 3 * x.bytes();
        return CUDNN_STATUS_SUCCESS;
    }

    template <class T> void run(bool is_gradient, T alpha, T beta, T* image, T* weights, T* result) const {
        bool tf32 = sizeof(T) == 4 && windows.math != CUDNN_FMA_MATH;
        auto factor = [&](T value) { return double(tf32 ? shortened(value) : value); };
        std::vector<double> sums((is_gradient ? w : y).bytes() / sizeof(T));
        for (int64_t at = 0, terms = w.h * w.w * w.c; at < y.n * y.h * y.w * y.c; at++) {
            int64_t filter = at % y.c, pixel = at / y.c, first = filter / (w.n / windows.groups) * w.c;
            for (int64_t term = 0; term < terms; term++) {
                int64_t down = place(0, pixel / y.w % y.h, term / w.c / w.w);
                int64_t across = place(1, pixel % y.w, term / w.c % w.w), weight = filter * terms + term;
                if (down < 0 || down >= x.h || across < 0 || across >= x.w) continue;
                T value = image[((pixel / y.w / y.h * x.h + down) * x.w + across) * x.c + first + term % w.c];
                sums[is_gradient ? weight : at] += factor(value) * factor(is_gradient ? result[at] : weights[weight]);
            }
        }
        T* target = is_gradient ? weights : result;
        for (size_t i = 0; i < sums.size(); i++) target[i] = alpha * sums[i] + (beta ? beta * target[i] : 0);
    }

    cudnnStatus_t queue(
        cudnnHandle_t handle, bool is_gradient, const void* alpha, const void* beta, const void* image,
        const void* weights, const void* result, void* workspace, size_t bytes
    ) const {
        size_t needed;
        if (cudnnStatus_t status = measure(handle, &needed)) return status;
        DNN_NEED(bytes >= needed && allocation_at(workspace, bytes) && allocation_at(image, x.bytes()));
        DNN_NEED(allocation_at(weights, w.bytes()) && allocation_at(result, y.bytes()));
        DNN_NEED((size_t(image) | size_t(weights) | size_t(result) | size_t(workspace)) % 16 == 0);
        bool is_float = x.type == CUDNN_DATA_FLOAT;
        auto number = [&](const void* at) { return is_float ? *(const float*)at : *(const double*)at; };
        auto work = [=, job = *this, a = number(alpha), b = number(beta)] {
            memset(workspace, 0xFF, bytes);
            if (is_float) job.run<float>(is_gradient, a, b, (float*)image, (float*)weights, (float*)result);
            else job.run<double>(is_gradient, a, b, (double*)image, (double*)weights, (double*)result);
        };
        CUstream stream = handle->stream;
        DNN_NEED(!ready() && !find_stream(&stream) && !enqueue(stream, "convolutions", work));
        return CUDNN_STATUS_SUCCESS;
    }
};

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w, cudnnConvolutionDescriptor_t windows,
    cudnnTensorDescriptor_t y, cudnnConvolutionFwdAlgo_t, size_t* workspace
) {
    DNN_ENTER;
    return Convolution{*x, *w, *y, *windows}.measure(handle, workspace);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t y, cudnnConvolutionDescriptor_t windows,
    cudnnFilterDescriptor_t w, cudnnConvolutionBwdFilterAlgo_t, size_t* workspace
) {
    DNN_ENTER;
    return Convolution{*x, *w, *y, *windows}.measure(handle, workspace);
}

cudnnStatus_t cudnnConvolutionForward(
    cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t x, const void* image, cudnnFilterDescriptor_t w,
    const void* weights, cudnnConvolutionDescriptor_t windows, cudnnConvolutionFwdAlgo_t, void* workspace, size_t bytes,
    const void* beta, cudnnTensorDescriptor_t y, void* result
) {
    DNN_ENTER;
    return Convolution{*x, *w, *y, *windows}.queue(handle, false, alpha, beta, image, weights, result, workspace, bytes);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(
    cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t x, const void* image, cudnnTensorDescriptor_t y,
    const void* result, cudnnConvolutionDescriptor_t windows, cudnnConvolutionBwdFilterAlgo_t, void* workspace,
    size_t bytes, const void* beta, cudnnFilterDescriptor_t w, void* weights
) {
    DNN_ENTER;
    return Convolution{*x, *w, *y, *windows}.queue(handle, true, alpha, beta, image, weights, result, workspace, bytes);
}
