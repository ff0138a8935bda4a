from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from cntkpy._core.devices import DeviceDescriptor

def empty(device: DeviceDescriptor, shape: tuple[int, ...], dtype: DTypeLike) -> Any: ...
def from_host(device: DeviceDescriptor, array: np.ndarray) -> Any: ...
