"""Dense samples that are on a GPU."""

from math import prod

import numpy as np

from cntkpy._core.devices import CPU, DeviceDescriptor, resolve_device
from cntkpy._core.tensor_view import TensorView
from cntkpy._runtime.samples import Samples, SparseRows


class Resident(Samples):
    """`view` is contiguous. To all but a plan on its GPU these are plain samples, whose `rows` are a copy."""

    __slots__ = ("view",)

    def __init__(
        self,
        view: TensorView,
        shape: tuple[int, ...],
        lengths: np.ndarray | None = None,
        continues: np.ndarray | None = None,
    ) -> None:
        self.view = TensorView(view, (prod(view.shape[: len(view.shape) - len(shape)]), *shape))
        self.shape, self.lengths, self.continues = shape, lengths, continues

    @property
    def rows(self) -> np.ndarray:  # type: ignore[override]
        return self.view.numpy()

    @property
    def dtype(self) -> np.dtype:
        return self.view.dtype

    @property
    def count(self) -> int:
        return self.view.shape[0]

    def __reduce__(self) -> tuple:
        return Resident, (self.view, self.shape, self.lengths, self.continues)

    def fed(self) -> TensorView | np.ndarray:
        """What the plan of the device in use takes."""
        return self.view if self.view.device is resolve_device() else self.rows


def device_of(samples: Samples) -> DeviceDescriptor:
    return samples.view.device if isinstance(samples, Resident) else CPU


def moved(samples: Samples, device: DeviceDescriptor | None) -> Samples:
    """Sparse samples stay on the host, and all stay where they are without a device."""
    if device is None or resolve_device(device) is device_of(samples) or isinstance(rows := samples.rows, SparseRows):
        return samples
    rest = samples.shape, samples.lengths, samples.continues
    return Samples(rows, *rest) if device is CPU else Resident(TensorView(rows, device=device), *rest)
