"""Choosing the device."""

from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from operator import index
from typing import Any

from cntkpy._core.cores import local_place
from cntkpy._core.devices import CPU, DeviceDescriptor, DeviceKind, find_gpu, resolve_device, set_default_device

__all__ = [
    "DeviceDescriptor",
    "DeviceKind",
    "all_devices",
    "allow_tf32",
    "cpu",
    "get_gpu_properties",
    "gpu",
    "release_gpu_memory",
    "set_excluded_devices",
    "synchronize",
    "try_set_default_device",
    "use_default_device",
]

_excluded: set[DeviceDescriptor] = set()


def cpu() -> DeviceDescriptor:
    """The CPU.

    >>> C.cpu()
    CPU
    """
    return CPU


def _cuda(module: str) -> Any:
    return import_module(f"cntkpy._core.cuda.{module}")


def _gpu_count() -> int:
    with suppress(_cuda("libraries").GpuError):
        return _cuda("driver").device_count()
    return 0


def gpu(device_id: int | None = None) -> DeviceDescriptor:
    """An NVIDIA GPU; or ValueError, saying what is missing. Without a number, each MPI rank on a host gets its own.

    >>> try:
    ...     device = C.gpu(1000)
    ... except ValueError:
    ...     device = C.cpu()
    >>> device
    CPU
    """
    return find_gpu(local_place()[0] % (_gpu_count() or 1) if device_id is None else index(device_id))


def all_devices() -> tuple[DeviceDescriptor, ...]:
    """The GPUs that can be used, and then the CPU.

    >>> C.all_devices()[-1]
    CPU
    """
    devices = []
    for number in range(_gpu_count()):
        with suppress(ValueError):
            devices.append(find_gpu(number))
    return (*devices, CPU)


def use_default_device() -> DeviceDescriptor:
    """The device that a `device` of None means: the CPU, until another is made the default."""
    return resolve_device(None)


def try_set_default_device(new_default_device: DeviceDescriptor, acquire_device_lock: bool = False) -> bool:
    """Make a device the default, and say whether that worked. A lock keeps other processes from locking a GPU.

    >>> C.try_set_default_device(C.cpu())
    True
    """
    device = resolve_device(new_default_device)
    return device not in _excluded and set_default_device(device, acquire_device_lock)


def set_excluded_devices(excluded_devices: Iterable[DeviceDescriptor]) -> None:
    """Name the devices that may not become the default.

    >>> C.set_excluded_devices([C.cpu()])
    >>> C.try_set_default_device(C.cpu())
    False
    >>> C.set_excluded_devices([])
    """
    devices = {resolve_device(device) for device in excluded_devices}
    _excluded.clear()
    _excluded.update(devices)


def get_gpu_properties(device: DeviceDescriptor) -> Any:
    """A GPU's `device_id`, `name`, `version_major`, `version_minor`, `total_memory` in MiB and `multiprocessors`."""
    if resolve_device(device) is CPU:
        raise ValueError(f"{device!r} is not a GPU")
    return _cuda("driver").properties(device.index)


def allow_tf32(allowed: bool = True) -> None:
    """Let float32 products on GPUs round their factors to 10 bits of fraction, for the speed of tensor cores.

    >>> C.device.allow_tf32(False)
    """
    _cuda("launcher").allow_tf32(allowed)


def synchronize() -> None:
    """Wait until the GPUs have done all that they were given. Only timings need this.

    >>> C.device.synchronize()
    """
    for started in _cuda("launcher").started_gpus():
        started.synchronize()


def release_gpu_memory() -> None:
    """Give back the GPU memory that is being kept for reuse, so that other libraries can have it.

    >>> C.device.release_gpu_memory()
    """
    for started in _cuda("launcher").started_gpus():
        started.release_spare()
