"""Runs the programs that `encoding` writes: works out their sizes, and queues their kernels and products."""

cimport cython
from libc.limits cimport INT_MAX
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from cntkpy._core.cuda cimport api as cuda
from cntkpy._core.cuda.dnn cimport Convolution, check_dnn, convolve, describe
from cntkpy._core.cuda.driver cimport check, check_blas

import threading

from cntkpy._core.devices import find_gpu

# As in sizes.py and encoding.py.
cdef enum Code:
    CONSTANT, ROWS, ADDRESS, NUMBER, ALPHA, BETA, SCRATCH, FAULTS, COUNTER,
    ADD, SUBTRACT, MULTIPLY, DIVIDE, REMAINDER, SMALLER, LARGER, BELOW, POWER_ABOVE,
    LAUNCH, GEMM, CONVOLVE, CLEAR, COPY, REPEAT, RESERVE, END

cdef enum:
    MOST_REGISTERS = 4096
    MOST_VALUES = 512
    MOST_BLOCKS = 65536
    BLAS_WORKSPACE_BYTES = 33554432  # what NVIDIA advises for an H100

cdef struct Matrix:
    int64_t address, row_stride, column_stride, batch_stride

cdef struct Product:
    # The values of a "gemm" action.
    int64_t itemsize, m, n, k, batch
    double alpha, beta
    Matrix c, a, b

cdef dict gpus = {}
cdef object gpus_lock = threading.Lock()
cdef bint tf32 = False


def allow_tf32(bint allowed):
    global tf32
    tf32 = allowed


cdef bint uses_tf32() noexcept:
    return tf32


cpdef Gpu gpu_at(int index):
    if index not in gpus:
        with gpus_lock:
            if index not in gpus:
                gpus[index] = Gpu(index)
    return gpus[index]


def started_gpus():
    return list(gpus.values())


@cython.final
cdef class Gpu(Memory):
    def __init__(self, int index):
        Memory.__init__(self, index)
        self.device = find_gpu(index)

    cdef int open_queue(self, Queue* queue, CUstream stream, bint multiplies) except -1:
        """Point a queue, and cuBLAS if it is needed, at a stream."""
        cdef int math = cuda.CUBLAS_TF32_TENSOR_OP_MATH if tf32 else cuda.CUBLAS_DEFAULT_MATH
        if multiplies and self.blas_workspace is None:
            self.blas_workspace = self.allocate(BLAS_WORKSPACE_BYTES)
        if multiplies and self.blas_handle == NULL:
            self.start_blas()
        if multiplies and (self.blas_stream != stream or self.blas_math != math):
            self.blas_stream = NULL
            check_blas(self.blas.cublasSetStream_v2(self.blas_handle, stream), "cublasSetStream")
            # Setting the stream forgets the workspace, without which cuBLAS would allocate inside a graph.
            check_blas(
                self.blas.cublasSetWorkspace_v2(
                    self.blas_handle, <void*>self.blas_workspace.address, BLAS_WORKSPACE_BYTES
                ),
                "cublasSetWorkspace",
            )
            check_blas(self.blas.cublasSetMathMode(self.blas_handle, math), "cublasSetMathMode")
            self.blas_stream, self.blas_math = stream, math
        queue.driver, queue.blas, queue.blas_handle, queue.stream = self.driver, self.blas, self.blas_handle, stream
        return 0


cdef inline bint failed(Queue* queue, int status, const char* call, Check checker) noexcept nogil:
    queue.launches += 1
    if status:
        queue.status, queue.failed_call, queue.check = status, call, checker
    return status != 0


cdef int check_queue(const Queue* queue) except -1:
    return queue.check(queue.status, queue.failed_call) if queue.status else 0


cdef inline int64_t bits_of(double value) noexcept nogil:
    cdef int64_t bits
    memcpy(&bits, &value, 8)
    return bits


cdef double refused_value(unsigned long long fault) noexcept nogil:
    """The reverse of `refuse` in prelude.cuh."""
    cdef uint64_t bits = fault ^ (<uint64_t>1 << 63) if fault >> 63 else ~fault
    cdef double value
    memcpy(&value, &bits, 8)
    return value


cdef inline int64_t leaf(Code code, int64_t a, int64_t b, const Call* call, const Queue* queue) noexcept nogil:
    if code == CONSTANT:
        return a
    if code == ROWS:
        return call.operands[a].rows
    if code == ADDRESS:
        return <int64_t>call.operands[a].data
    if code == NUMBER:
        return bits_of((<double*>call.operands[a].data)[0] if b == 8 else (<float*>call.operands[a].data)[0])
    if code == ALPHA or code == BETA:
        return bits_of(call.alpha if code == ALPHA else call.beta)
    return queue.scratch if code == SCRATCH else queue.faults if code == FAULTS else 0


cdef inline int64_t formula(Code code, int64_t a, int64_t b) noexcept nogil:
    cdef int64_t result = 1
    if code == ADD or code == SUBTRACT or code == MULTIPLY:
        return a + b if code == ADD else a - b if code == SUBTRACT else a * b
    if code == SMALLER or code == LARGER or code == BELOW:
        return min(a, b) if code == SMALLER else max(a, b) if code == LARGER else a < b
    if code == POWER_ABOVE:
        while result < a:
            result *= 2
        return min(result, b)
    if b == 0:
        return 0
    result = a // b - (a % b != 0 and (a < 0) != (b < 0))
    return result if code == DIVIDE else a - result * b


cdef inline int64_t leading(const Matrix* matrix, int64_t rows, int64_t columns, int* operation) noexcept nogil:
    """cuBLAS takes a matrix by columns, so one that is stored by rows is its transpose as it stands. 0 if neither."""
    operation[0] = cuda.CUBLAS_OP_N
    if (matrix.column_stride == 1 or columns == 1) and (matrix.row_stride >= columns or rows == 1):
        return columns if rows == 1 else matrix.row_stride
    operation[0] = cuda.CUBLAS_OP_T
    if (matrix.row_stride == 1 or rows == 1) and (matrix.column_stride >= rows or columns == 1):
        return rows if columns == 1 else matrix.column_stride
    return 0


cdef int multiply(const Queue* queue, const Product* p) noexcept nogil:
    """c.T = b.T @ a.T"""
    cdef int a_form, b_form, c_form
    cdef int64_t a = leading(&p.a, p.m, p.k, &a_form), b = leading(&p.b, p.k, p.n, &b_form)
    cdef int64_t c = leading(&p.c, p.m, p.n, &c_form)
    cdef float alpha = <float>p.alpha, beta = <float>p.beta
    if min(a, b, c) == 0 or c_form != cuda.CUBLAS_OP_N or max(a, b, c, p.m, p.n, p.k, p.batch) > INT_MAX:
        return cuda.CUBLAS_STATUS_NOT_SUPPORTED
    if p.batch == 1 and p.itemsize == 4:
        return queue.blas.cublasSgemm_v2(
            queue.blas_handle, b_form, a_form, p.n, p.m, p.k, &alpha, <float*>p.b.address, b, <float*>p.a.address, a,
            &beta, <float*>p.c.address, c,
        )
    if p.batch == 1:
        return queue.blas.cublasDgemm_v2(
            queue.blas_handle, b_form, a_form, p.n, p.m, p.k, &p.alpha, <double*>p.b.address, b, <double*>p.a.address,
            a, &p.beta, <double*>p.c.address, c,
        )
    if p.itemsize == 4:
        return queue.blas.cublasSgemmStridedBatched(
            queue.blas_handle, b_form, a_form, p.n, p.m, p.k, &alpha, <float*>p.b.address, b, p.b.batch_stride,
            <float*>p.a.address, a, p.a.batch_stride, &beta, <float*>p.c.address, c, p.c.batch_stride, p.batch,
        )
    return queue.blas.cublasDgemmStridedBatched(
        queue.blas_handle, b_form, a_form, p.n, p.m, p.k, &p.alpha, <double*>p.b.address, b, p.b.batch_stride,
        <double*>p.a.address, a, p.a.batch_stride, &p.beta, <double*>p.c.address, c, p.c.batch_stride, p.batch,
    )


cdef int convolve_or_measure(Queue* queue, const Convolution* job) noexcept nogil:
    """The workspace is the last of the scratch, which starts at address 0 while it is measured."""
    cdef size_t workspace = 0
    cdef int status = describe(queue.convolver, job, tf32, &workspace)
    if queue.measures:
        queue.scratch_bytes = max(queue.scratch_bytes, job.workspace + <int64_t>workspace)
    return status if status or queue.measures else convolve(queue.convolver, job, workspace, queue.stream)


cdef bint act(Code code, int64_t function, int64_t* values, int64_t count, Queue* queue) noexcept nogil:
    """Whether the action failed."""
    cdef const Driver* driver = queue.driver
    cdef void* parameters[MOST_VALUES]
    cdef Product* product = <Product*>values
    cdef int64_t i
    cdef int status
    if code == LAUNCH and values[0] > 0:
        for i in range(2, count):
            parameters[i - 2] = &values[i]
        status = driver.cuLaunchKernel(
            <cuda.CUfunction>function, min(values[0], <int64_t>MOST_BLOCKS), 1, 1, values[1], 1, 1, 0, queue.stream,
            parameters, NULL,
        )
        return failed(queue, status, "cuLaunchKernel", check)
    if code == GEMM and min(product.m, product.n, product.k, product.batch) > 0:
        return failed(queue, multiply(queue, product), "cuBLAS's matrix product", check_blas)
    if code == CONVOLVE:
        return failed(queue, convolve_or_measure(queue, <Convolution*>values), "cuDNN's convolution", check_dnn)
    if code == CLEAR and values[1] > 0:
        return failed(queue, driver.cuMemsetD8Async(values[0], 0, values[1], queue.stream), "cuMemsetD8Async", check)
    if code == COPY and values[2] > 0:
        status = driver.cuMemcpyDtoDAsync_v2(values[0], values[1], values[2], queue.stream)
        return failed(queue, status, "cuMemcpyDtoDAsync", check)
    return False


cdef bint interpret(const int64_t* step, int64_t* registers, const Call* call, Queue* queue) noexcept nogil:
    """Whether something failed."""
    cdef int64_t values[MOST_VALUES]
    cdef int64_t i
    cdef Code code
    while step[0] != END:
        code = <Code>step[0]
        if code < LAUNCH:
            registers[step[1]] = (
                leaf(code, step[2], step[3], call, queue)
                if code < ADD
                else formula(code, registers[step[2]], registers[step[3]])
            )
            step += 4
            continue
        for i in range(step[2]):
            values[i] = registers[step[3 + i]]
        if code == RESERVE and queue.measures:
            queue.scratch_bytes = max(queue.scratch_bytes, values[0])
            if not values[1]:
                return False
        if code == REPEAT:
            for i in range(values[0]):
                registers[step[4]] = i
                if interpret(step + 5, registers, call, queue):
                    return True
        elif (code == CONVOLVE or not queue.measures) and act(code, step[1], values, step[2], queue):
            return True
        step += 3 + step[2] + (step[1] if code == REPEAT else 0)
    return False


cdef int run_program(const Call* call, Team* team) noexcept nogil:
    """An abi.Kernel whose options are a program and whose team is a Queue. Returns 1 if a call of CUDA failed."""
    cdef int64_t registers[MOST_REGISTERS]
    cdef Queue* queue = <Queue*>team
    if interpret(call.options, registers, call, queue):
        return 1
    if queue.waits and not queue.measures:
        return failed(queue, queue.driver.cuStreamSynchronize(queue.stream), "cuStreamSynchronize", check)
    return 0
