"""Where values live and plans run."""

from dataclasses import dataclass
from enum import IntEnum


class DeviceKind(IntEnum):
    """The kinds of device that CNTK's API names."""

    CPU = 0
    GPU = 1


@dataclass(frozen=True)
class DeviceDescriptor:
    """A device, as `cpu` returns it."""

    kind: DeviceKind
    index: int = 0

    def type(self) -> DeviceKind:
        return self.kind

    def id(self) -> int:
        return self.index

    def is_locked(self) -> bool:
        return False

    def __repr__(self) -> str:
        return self.kind.name


CPU = DeviceDescriptor(DeviceKind.CPU)


def resolve_device(device: DeviceDescriptor | None) -> DeviceDescriptor:
    """The device meant by a `device` argument."""
    if device is not None and device != CPU:
        raise ValueError(f"device must be None or cpu(), not {device!r}")
    return CPU
