"""Arrays in a GPU's memory, and single kernel calls on them."""

from libc.stdint cimport int64_t
from libc.string cimport memset
from libcpp.vector cimport vector

from cntkpy._core.abi cimport Call, Tensor
from cntkpy._core.cuda.driver cimport check
from cntkpy._core.cuda.launcher cimport Queue, check_queue, gpu_at, run_program
from cntkpy._core.cuda.memory cimport Block, aligned
from cntkpy._core.launch cimport apply_scalar_op

import math
from functools import lru_cache
from types import SimpleNamespace

import numpy as np

from cntkpy._core.cuda.encoding import VECTOR_BYTES, programs, single_call

cnp.import_array()


class Remote(np.ndarray):
    """A NumPy array whose address is on a GPU, so that views and their checks are written once for both devices.

    Reading an element would crash the process. No such array is ever handed to users, or to a NumPy function that
    does more than make a view.
    """

    __array_ufunc__ = None

    def __array_finalize__(self, parent):
        self.gpu = getattr(parent, "gpu", None)

    def __repr__(self):
        return f"<{self.dtype} array of shape {self.shape} on a GPU>"

    __str__ = __repr__

    @property
    def device(self):
        return self.gpu.device

    def empty(self, shape, dtype):
        """A new array on the same GPU."""
        return empty(self.gpu.device, shape, dtype)

    def copy(self):
        cdef Gpu gpu = self.gpu
        result = self.empty(self.shape, self.dtype)
        if self.flags.c_contiguous:
            with gpu:
                gpu.copy(address_of(result), address_of(self), self.nbytes)
        else:
            apply_scalar_op("copy", 0, result, (self,), 1, "sum")
        return result

    def to_host(self):
        cdef Gpu gpu = self.gpu
        source, result = self if self.flags.c_contiguous else self.copy(), np.empty(self.shape, self.dtype)
        cdef char* target = <char*>cnp.PyArray_DATA(result)
        cdef CUdeviceptr address = address_of(source)
        cdef Py_ssize_t size = result.nbytes
        with gpu, nogil:
            gpu.download(target, address, size)
        return result

    def launch(self, str kernel, Py_ssize_t itemsize, size_t call, Py_ssize_t option_count, int numbers):
        """As `launch` in launch.pyx, for a call that this array is the result of."""
        return launch(self.gpu, kernel, itemsize, (<Call*>call)[0], option_count, numbers)


cdef cnp.ndarray view_at(Gpu gpu, CUdeviceptr address, shape, strides, dtype, owner):
    """Strides are in bytes; None means contiguous. The array keeps `owner` alive."""
    # NumPy would take no address as a request to allocate.
    interface = dict(data=(address or 256, False), shape=shape, strides=strides, typestr=dtype.str, version=3)
    array = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(Remote)
    array.gpu = gpu
    return array


def empty(device, shape, dtype):
    cdef Gpu gpu = gpu_at(device.index)
    cdef Block block
    dtype = np.dtype(dtype)
    size = math.prod(shape) * dtype.itemsize
    if size > 2**60:
        raise MemoryError(f"an array of shape {shape} needs more memory than can be addressed")
    with gpu:
        block = gpu.allocate(size)
    return view_at(gpu, block.address, tuple(shape), None, dtype, block)


def from_host(device, array):
    source, result = np.ascontiguousarray(array), empty(device, array.shape, array.dtype)
    cdef Gpu gpu = result.gpu
    cdef const char* start = <char*>cnp.PyArray_DATA(source)
    cdef CUdeviceptr address = address_of(result)
    cdef Py_ssize_t size = source.nbytes
    with gpu, nogil:
        gpu.upload(address, start, size, gpu.stream)
    return result


cdef class Single:
    """The program for calls of one kernel on operands of one layout."""

    cdef vector[int64_t] code
    cdef bint refuses, has_scratch, multiplies

    def __init__(self, gpu, kernel, itemsize, operands, options):
        [program] = programs([(kernel, single_call(itemsize, operands, options))], gpu.load)
        self.code, self.refuses = program.code, program.refuses
        self.has_scratch, self.multiplies = program.has_scratch, program.multiplies


cdef object single_for = lru_cache(maxsize=4096)(Single)


cdef tuple layout_of(const Tensor* tensor):
    cdef Py_ssize_t axis
    shape = tuple([tensor.shape[axis] for axis in range(tensor.rank)])
    strides = tuple([tensor.strides[axis] for axis in range(tensor.rank)])
    return shape, strides, <size_t>tensor.data % <size_t>VECTOR_BYTES == 0


cdef bint launch(Gpu gpu, str kernel, Py_ssize_t itemsize, Call call, Py_ssize_t option_count, int numbers) except -1:
    cdef Py_ssize_t i
    cdef Queue queue
    cdef Block scratch
    cdef unsigned long long fault = 0
    operands = tuple([None if numbers >> i & 1 else layout_of(&call.operands[i]) for i in range(call.count)])
    cdef Single single = single_for(
        gpu, kernel, itemsize, operands, tuple([call.options[i] for i in range(option_count)])
    )
    call.options = single.code.data()
    memset(&queue, 0, sizeof(queue))
    gpu.enter()
    try:
        gpu.open_queue(&queue, gpu.stream, single.multiplies)
        if single.has_scratch or single.refuses:
            queue.measures = True
            run_program(&call, &queue.team)
            scratch = gpu.allocate(aligned(1) + queue.scratch_bytes)
            queue.measures, queue.faults, queue.scratch = False, scratch.address, scratch.address + aligned(1)
        with nogil:
            if single.refuses:
                check(gpu.driver.cuMemsetD8Async(queue.faults, 0, sizeof(fault), gpu.stream), "cuMemsetD8Async")
            if not run_program(&call, &queue.team) and single.refuses:
                gpu.download(<char*>&fault, queue.faults, sizeof(fault))
        check_queue(&queue)
    finally:
        gpu.leave()
    return fault != 0
