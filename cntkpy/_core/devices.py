"""Where values live and plans run."""

import os
import tempfile
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from enum import IntEnum
from typing import Any


class DeviceKind(IntEnum):
    """The kinds of device that CNTK's API names."""

    CPU = 0
    GPU = 1


@dataclass(frozen=True, eq=False)
class DeviceDescriptor:
    """A device, as `cpu` and `gpu` return it. There is one object for each."""

    kind: DeviceKind
    index: int = 0
    name: str = ""

    def type(self) -> DeviceKind:
        """Whether it is the CPU or a GPU."""
        return self.kind

    def id(self) -> int:
        """Its number among the devices of its kind, from 0."""
        return self.index

    def is_locked(self) -> bool:
        """Whether this process or another has locked it with `try_set_default_device`."""
        if self is CPU or self in _locks:
            return self is not CPU
        lock = _open_lock(self)
        if lock is not None:
            os.close(lock)
        return lock is None

    def __repr__(self) -> str:
        return "CPU" if self is CPU else f"GPU[{self.index}] {self.name}"

    def __reduce__(self) -> Any:
        return "CPU" if self is CPU else (find_gpu, (self.index,))


CPU = DeviceDescriptor(DeviceKind.CPU)
# The process's default, and the device of a call in progress that was given one. executor.pyx reads them too.
DEFAULT = [CPU]
CHOSEN: ContextVar[DeviceDescriptor] = ContextVar("device")
DLPACK_CPU, DLPACK_CUDA = 1, 2
_gpus: dict[int, DeviceDescriptor] = {}
_locks: dict[DeviceDescriptor, int] = {}


def find_gpu(index: int) -> DeviceDescriptor:
    """Raises ValueError, as CNTK does, if the GPU cannot be used."""
    if index not in _gpus:
        from cntkpy._core.cuda import driver, libraries

        try:
            count = driver.device_count()
            if not 0 <= index < count:
                raise libraries.GpuError(f"the driver reports {count} GPUs, numbered from 0")
            _gpus.setdefault(index, DeviceDescriptor(DeviceKind.GPU, index, driver.properties(index).name))
        except libraries.GpuError as error:
            raise ValueError(f"GPU {index} cannot be used: {error}") from None
    return _gpus[index]


def _open_lock(device: DeviceDescriptor) -> int | None:
    import fcntl

    path = os.path.join(tempfile.gettempdir(), f"cntkpy-gpu-{device.index}.lock")
    # Linux refuses O_CREAT on another user's file in a shared folder.
    lock = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CREAT * (not os.path.exists(path)), 0o644)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    return lock


def set_default_device(device: DeviceDescriptor, locks: bool) -> bool:
    """False if a lock is wanted and cannot be had. Any other lock is released."""
    if locks and device not in _locks:
        if device is CPU or (lock := _open_lock(device)) is None:
            return False
        _locks[device] = lock
    for other in [other for other in _locks if other is not device]:
        os.close(_locks.pop(other))
    DEFAULT[0] = device
    return True


def resolve_device(device: DeviceDescriptor | None = None) -> DeviceDescriptor:
    """The device meant by a `device` argument."""
    if device is None:
        return CHOSEN.get(DEFAULT[0])
    if device is not CPU and device is not _gpus.get(getattr(device, "index", -1)):
        raise ValueError(f"device must be None, cpu() or gpu(number), not {device!r}")
    return device


def on_device[Result](device: DeviceDescriptor | None, function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function, with every plan that it runs on the device."""
    token = CHOSEN.set(resolve_device(device))
    try:
        return function(*arguments)
    finally:
        CHOSEN.reset(token)


def is_on_gpu(data: Any) -> bool:
    """Whether something speaks DLPack and is in a GPU's memory."""
    return hasattr(data, "__dlpack_device__") and data.__dlpack_device__()[0] == DLPACK_CUDA
