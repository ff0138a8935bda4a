# What is called of the driver, cuBLAS and cuDNN, under NVIDIA's names. tests/cuda checks it against their headers.

ctypedef int CUresult
ctypedef int CUdevice
ctypedef int CUdevice_attribute
ctypedef int CUstreamCaptureMode
ctypedef unsigned long long CUdeviceptr
ctypedef void* CUcontext
ctypedef void* CUstream
ctypedef void* CUevent
ctypedef void* CUmodule
ctypedef void* CUfunction
ctypedef void* CUgraph
ctypedef void* CUgraphExec
ctypedef int cublasStatus_t
ctypedef int cublasOperation_t
ctypedef int cublasMath_t
ctypedef void* cublasHandle_t
ctypedef int cudnnStatus_t
ctypedef int cudnnDataType_t
ctypedef int cudnnTensorFormat_t
ctypedef int cudnnMathType_t
ctypedef int cudnnConvolutionMode_t
ctypedef int cudnnConvolutionFwdAlgo_t
ctypedef int cudnnConvolutionBwdFilterAlgo_t
ctypedef void* cudnnHandle_t
ctypedef void* cudnnTensorDescriptor_t
ctypedef void* cudnnFilterDescriptor_t
ctypedef void* cudnnConvolutionDescriptor_t

cdef enum:
    CUDA_SUCCESS = 0
    CUDA_ERROR_OUT_OF_MEMORY = 2
    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
    CU_STREAM_DEFAULT = 0
    CU_STREAM_NON_BLOCKING = 1
    CU_EVENT_DISABLE_TIMING = 2
    CU_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1
    CUBLAS_STATUS_SUCCESS = 0
    CUBLAS_STATUS_ALLOC_FAILED = 3
    CUBLAS_STATUS_NOT_SUPPORTED = 15
    CUBLAS_OP_N = 0
    CUBLAS_OP_T = 1
    CUBLAS_DEFAULT_MATH = 0
    CUBLAS_TF32_TENSOR_OP_MATH = 3
    CUDNN_STATUS_SUCCESS = 0
    CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED = 4004
    CUDNN_DATA_FLOAT = 0
    CUDNN_DATA_DOUBLE = 1
    CUDNN_TENSOR_NHWC = 1
    CUDNN_DEFAULT_MATH = 0
    CUDNN_FMA_MATH = 3
    CUDNN_CROSS_CORRELATION = 1
    CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM = 1
    CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1 = 1

cdef struct Driver:
    CUresult (*cuInit)(unsigned int) noexcept nogil
    CUresult (*cuDriverGetVersion)(int*) noexcept nogil
    CUresult (*cuGetErrorName)(CUresult, const char**) noexcept nogil
    CUresult (*cuDeviceGetCount)(int*) noexcept nogil
    CUresult (*cuDeviceGet)(CUdevice*, int) noexcept nogil
    CUresult (*cuDeviceGetName)(char*, int, CUdevice) noexcept nogil
    CUresult (*cuDeviceGetAttribute)(int*, CUdevice_attribute, CUdevice) noexcept nogil
    CUresult (*cuDeviceTotalMem_v2)(size_t*, CUdevice) noexcept nogil
    CUresult (*cuDevicePrimaryCtxRetain)(CUcontext*, CUdevice) noexcept nogil
    CUresult (*cuCtxPushCurrent_v2)(CUcontext) noexcept nogil
    CUresult (*cuCtxPopCurrent_v2)(CUcontext*) noexcept nogil
    CUresult (*cuMemAlloc_v2)(CUdeviceptr*, size_t) noexcept nogil
    CUresult (*cuMemFree_v2)(CUdeviceptr) noexcept nogil
    CUresult (*cuMemHostAlloc)(void**, size_t, unsigned int) noexcept nogil
    CUresult (*cuMemcpyHtoDAsync_v2)(CUdeviceptr, const void*, size_t, CUstream) noexcept nogil
    CUresult (*cuMemcpyDtoHAsync_v2)(void*, CUdeviceptr, size_t, CUstream) noexcept nogil
    CUresult (*cuMemcpyDtoDAsync_v2)(CUdeviceptr, CUdeviceptr, size_t, CUstream) noexcept nogil
    CUresult (*cuMemsetD8Async)(CUdeviceptr, unsigned char, size_t, CUstream) noexcept nogil
    CUresult (*cuStreamCreate)(CUstream*, unsigned int) noexcept nogil
    CUresult (*cuStreamSynchronize)(CUstream) noexcept nogil
    CUresult (*cuStreamWaitEvent)(CUstream, CUevent, unsigned int) noexcept nogil
    CUresult (*cuEventCreate)(CUevent*, unsigned int) noexcept nogil
    CUresult (*cuEventRecord)(CUevent, CUstream) noexcept nogil
    CUresult (*cuEventSynchronize)(CUevent) noexcept nogil
    CUresult (*cuModuleLoadData)(CUmodule*, const void*) noexcept nogil
    CUresult (*cuModuleGetFunction)(CUfunction*, CUmodule, const char*) noexcept nogil
    CUresult (*cuLaunchKernel)(
        CUfunction, unsigned int, unsigned int, unsigned int, unsigned int, unsigned int, unsigned int, unsigned int,
        CUstream, void**, void**
    ) noexcept nogil
    CUresult (*cuStreamBeginCapture_v2)(CUstream, CUstreamCaptureMode) noexcept nogil
    CUresult (*cuStreamEndCapture)(CUstream, CUgraph*) noexcept nogil
    CUresult (*cuGraphInstantiateWithFlags)(CUgraphExec*, CUgraph, unsigned long long) noexcept nogil
    CUresult (*cuGraphLaunch)(CUgraphExec, CUstream) noexcept nogil
    CUresult (*cuGraphDestroy)(CUgraph) noexcept nogil
    CUresult (*cuGraphExecDestroy)(CUgraphExec) noexcept nogil

cdef struct Blas:
    cublasStatus_t (*cublasCreate_v2)(cublasHandle_t*) noexcept nogil
    cublasStatus_t (*cublasSetStream_v2)(cublasHandle_t, CUstream) noexcept nogil
    cublasStatus_t (*cublasSetWorkspace_v2)(cublasHandle_t, void*, size_t) noexcept nogil
    cublasStatus_t (*cublasSetMathMode)(cublasHandle_t, cublasMath_t) noexcept nogil
    const char* (*cublasGetStatusName)(cublasStatus_t) noexcept nogil
    cublasStatus_t (*cublasSgemm_v2)(
        cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const float*, const float*, int,
        const float*, int, const float*, float*, int
    ) noexcept nogil
    cublasStatus_t (*cublasDgemm_v2)(
        cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const double*, const double*, int,
        const double*, int, const double*, double*, int
    ) noexcept nogil
    cublasStatus_t (*cublasSgemmStridedBatched)(
        cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const float*, const float*, int, long long,
        const float*, int, long long, const float*, float*, int, long long, int
    ) noexcept nogil
    cublasStatus_t (*cublasDgemmStridedBatched)(
        cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const double*, const double*, int,
        long long, const double*, int, long long, const double*, double*, int, long long, int
    ) noexcept nogil

cdef struct Dnn:
    size_t (*cudnnGetVersion)() noexcept nogil
    size_t (*cudnnGetCudartVersion)() noexcept nogil
    const char* (*cudnnGetErrorString)(cudnnStatus_t) noexcept nogil
    cudnnStatus_t (*cudnnCreate)(cudnnHandle_t*) noexcept nogil
    cudnnStatus_t (*cudnnSetStream)(cudnnHandle_t, CUstream) noexcept nogil
    cudnnStatus_t (*cudnnCreateTensorDescriptor)(cudnnTensorDescriptor_t*) noexcept nogil
    cudnnStatus_t (*cudnnCreateFilterDescriptor)(cudnnFilterDescriptor_t*) noexcept nogil
    cudnnStatus_t (*cudnnCreateConvolutionDescriptor)(cudnnConvolutionDescriptor_t*) noexcept nogil
    cudnnStatus_t (*cudnnSetTensor4dDescriptor)(
        cudnnTensorDescriptor_t, cudnnTensorFormat_t, cudnnDataType_t, int, int, int, int
    ) noexcept nogil
    cudnnStatus_t (*cudnnSetFilter4dDescriptor)(
        cudnnFilterDescriptor_t, cudnnDataType_t, cudnnTensorFormat_t, int, int, int, int
    ) noexcept nogil
    cudnnStatus_t (*cudnnSetConvolution2dDescriptor)(
        cudnnConvolutionDescriptor_t, int, int, int, int, int, int, cudnnConvolutionMode_t, cudnnDataType_t
    ) noexcept nogil
    cudnnStatus_t (*cudnnSetConvolutionGroupCount)(cudnnConvolutionDescriptor_t, int) noexcept nogil
    cudnnStatus_t (*cudnnSetConvolutionMathType)(cudnnConvolutionDescriptor_t, cudnnMathType_t) noexcept nogil
    cudnnStatus_t (*cudnnGetConvolutionForwardWorkspaceSize)(
        cudnnHandle_t, cudnnTensorDescriptor_t, cudnnFilterDescriptor_t, cudnnConvolutionDescriptor_t,
        cudnnTensorDescriptor_t, cudnnConvolutionFwdAlgo_t, size_t*
    ) noexcept nogil
    cudnnStatus_t (*cudnnGetConvolutionBackwardFilterWorkspaceSize)(
        cudnnHandle_t, cudnnTensorDescriptor_t, cudnnTensorDescriptor_t, cudnnConvolutionDescriptor_t,
        cudnnFilterDescriptor_t, cudnnConvolutionBwdFilterAlgo_t, size_t*
    ) noexcept nogil
    cudnnStatus_t (*cudnnConvolutionForward)(
        cudnnHandle_t, const void*, cudnnTensorDescriptor_t, const void*, cudnnFilterDescriptor_t, const void*,
        cudnnConvolutionDescriptor_t, cudnnConvolutionFwdAlgo_t, void*, size_t, const void*, cudnnTensorDescriptor_t,
        void*
    ) noexcept nogil
    cudnnStatus_t (*cudnnConvolutionBackwardFilter)(
        cudnnHandle_t, const void*, cudnnTensorDescriptor_t, const void*, cudnnTensorDescriptor_t, const void*,
        cudnnConvolutionDescriptor_t, cudnnConvolutionBwdFilterAlgo_t, void*, size_t, const void*,
        cudnnFilterDescriptor_t, void*
    ) noexcept nogil
