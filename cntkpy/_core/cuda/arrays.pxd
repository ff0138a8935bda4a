cimport numpy as cnp

from cntkpy._core.cuda.api cimport CUdeviceptr
from cntkpy._core.cuda.launcher cimport Gpu


cdef inline CUdeviceptr address_of(cnp.ndarray array) noexcept:
    return <CUdeviceptr>cnp.PyArray_DATA(array)


cdef cnp.ndarray view_at(Gpu gpu, CUdeviceptr address, shape, strides, dtype, owner)
