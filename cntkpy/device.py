"""Choosing the device."""

from collections.abc import Iterable
from typing import NoReturn

from cntkpy._core.devices import CPU, DeviceDescriptor, DeviceKind, resolve_device

__all__ = [
    "DeviceDescriptor",
    "DeviceKind",
    "all_devices",
    "cpu",
    "get_gpu_properties",
    "gpu",
    "set_excluded_devices",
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


def gpu(device_id: int) -> DeviceDescriptor:
    """Raises ValueError, as CNTK does for a GPU that it cannot find."""
    raise ValueError(f"GPU {device_id} cannot be used: this version of cntkpy runs on the CPU only")


def all_devices() -> tuple[DeviceDescriptor, ...]:
    """The devices that can be used."""
    return (CPU,)


def use_default_device() -> DeviceDescriptor:
    """The device that a `device` of None means."""
    return resolve_device(None)


def try_set_default_device(new_default_device: DeviceDescriptor, acquire_device_lock: bool = False) -> bool:
    """Make a device the default, and say whether that worked. The CPU cannot be locked.

    >>> C.try_set_default_device(C.cpu())
    True
    """
    return resolve_device(new_default_device) not in _excluded and not acquire_device_lock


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


def get_gpu_properties(device: DeviceDescriptor) -> NoReturn:
    """Raises ValueError, as CNTK does for a device that is not a GPU."""
    raise ValueError(f"{device!r} is not a GPU")
