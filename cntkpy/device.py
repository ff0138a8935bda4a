"""Choosing the device."""

from cntkpy._core.devices import CPU, DeviceDescriptor, DeviceKind, resolve_device

__all__ = [
    "DeviceDescriptor",
    "DeviceKind",
    "all_devices",
    "cpu",
    "gpu",
    "try_set_default_device",
    "use_default_device",
]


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
    """Make a device the default, and say whether that worked.

    >>> C.try_set_default_device(C.cpu())
    True
    """
    return resolve_device(new_default_device) == new_default_device
