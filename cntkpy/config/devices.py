"""The device that a config asks for."""

from cntkpy import device
from cntkpy._formats.config import Value


def named_device(value: Value) -> device.DeviceDescriptor:
    """A `deviceId`: "gpu" is each MPI rank's own. A GPU is used only when it is asked for, so "auto" is the CPU."""
    name = str(value).lower()
    number = None if name == "gpu" else -1 if name in ("auto", "cpu") else value.as_int()
    try:
        return device.cpu() if number is not None and number < 0 else device.gpu(number)
    except ValueError as error:
        raise value.error(f"{error}; deviceId=-1 is the CPU") from None
