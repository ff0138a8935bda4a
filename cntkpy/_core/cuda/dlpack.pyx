"""DLPack for arrays on a GPU. NumPy makes and takes the capsules, and only the device in them is changed."""

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from libc.stdint cimport int32_t, uint64_t

from cntkpy._core.cuda.api cimport CUstream
from cntkpy._core.cuda.arrays cimport address_of, view_at
from cntkpy._core.cuda.launcher cimport Gpu, gpu_at

from types import SimpleNamespace

import numpy as np

from cntkpy._core.devices import DLPACK_CPU, DLPACK_CUDA, find_gpu

# How DLTensor and DLManagedTensorVersioned begin. The older DLManagedTensor begins with its DLTensor.
cdef struct Tensor:
    void* data
    int32_t device_type, device_id

cdef struct Versioned:
    int32_t major, minor
    void* context
    void* deleter
    uint64_t flags
    Tensor tensor


cdef Tensor* tensor_in(capsule) except NULL:
    if not PyCapsule_IsValid(capsule, "dltensor_versioned"):
        return <Tensor*>PyCapsule_GetPointer(capsule, "dltensor")
    cdef Versioned* versioned = <Versioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned")
    if versioned.major != 1:
        raise BufferError(f"DLPack {versioned.major}.{versioned.minor} is not supported")
    return &versioned.tensor


def export(array, *, stream=None, max_version=None, dl_device=None, copy=None):
    """`__dlpack__`. A stream of None or 1 is CUDA's default one, and -1 asks for no ordering."""
    cdef Gpu gpu = array.gpu
    if dl_device is not None and tuple(dl_device) == (DLPACK_CPU, 0) and copy is not False:
        return array.to_host().__dlpack__(max_version=max_version)
    if dl_device is not None and tuple(dl_device) != (DLPACK_CUDA, gpu.index):
        raise BufferError(f"an array on {gpu.device} cannot be given to the DLPack device {dl_device}")
    if stream is not None and (not isinstance(stream, int) or stream == 0 or stream < -1):
        raise ValueError(f"{stream!r} is not a stream that DLPack allows for CUDA")
    capsule = np.ndarray.__dlpack__(array.copy() if copy else array, max_version=max_version)
    cdef Tensor* tensor = tensor_in(capsule)
    tensor.device_type, tensor.device_id = DLPACK_CUDA, gpu.index
    if stream != -1:
        with gpu:
            gpu.follow(<CUstream><size_t>(stream or 1), gpu.stream)
    return capsule


def adopt(source):
    """An array in the memory of something whose `__dlpack_device__` is a GPU."""
    cdef Gpu gpu = gpu_at(find_gpu(source.__dlpack_device__()[1]).index)
    try:
        capsule = source.__dlpack__(stream=<size_t>gpu.stream, max_version=(1, 0))
    except TypeError:
        capsule = source.__dlpack__(stream=<size_t>gpu.stream)
    cdef Tensor* tensor = tensor_in(capsule)
    # The older capsules cannot say whether they may be written to, and NumPy assumes not.
    is_old = PyCapsule_IsValid(capsule, "dltensor")
    if tensor.device_type != DLPACK_CUDA or tensor.device_id != gpu.index:
        raise BufferError(f"a {type(source).__name__} gave DLPack memory on another device than it named")
    tensor.device_type = DLPACK_CPU
    try:
        layout = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **options: capsule))
    finally:
        # If NumPy took the capsule and then failed, the tensor is gone.
        if PyCapsule_IsValid(capsule, "dltensor" if is_old else "dltensor_versioned"):
            tensor.device_type = DLPACK_CUDA
    tensor.device_type = DLPACK_CUDA
    array = view_at(gpu, address_of(layout), layout.shape, layout.strides, layout.dtype, layout)
    if not (is_old or layout.flags.writeable):
        array.flags.writeable = False
    return array
