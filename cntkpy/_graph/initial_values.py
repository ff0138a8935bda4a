"""Random initial values, drawn as CNTK draws them."""

from dataclasses import dataclass, replace
from math import prod, sqrt
from threading import Lock

import numpy as np

from cntkpy._core.twister import Twister

UNSET_RANK = 2**31 - 1
AUTOMATIC_SEED = 2**64 - 3
_DRAWS_AT_ONCE = 1 << 16

# The distribution; then the square of its width, as a numerator over weights of the fan-in and the fan-out.
_KINDS = {
    "uniform": ("uniform", None),
    "normal": ("normal", None),
    "truncated_normal": ("truncated", None),
    "xavier": ("uniform", (3, 1, 0)),
    "glorot_uniform": ("uniform", (6, 1, 1)),
    "glorot_normal": ("normal", (2, 1, 1)),
    "he_uniform": ("uniform", (6, 1, 0)),
    "he_normal": ("normal", (2, 1, 0)),
}


class _Seeds:
    """The process's counter, for whatever is random and has no seed of its own."""

    def __init__(self) -> None:
        self._lock, self._next, self._step = Lock(), 0, 1

    def take(self) -> int:
        with self._lock:
            self._next += self._step
            return self._next - self._step

    def reset(self, seed: int = 0, is_fixed: bool = False) -> None:
        self._next, self._step = seed, int(not is_fixed)


seeds = _Seeds()


def bilinear_filters(channels: int, height: int, width: int) -> np.ndarray:
    ramps = [1 - np.abs(np.arange(size) - (size - 1) / 2) / ((size + 1) // 2) for size in (height, width)]
    return np.multiply.outer(np.eye(channels), np.outer(*ramps))


def _fill_bilinear(array: np.ndarray, size: int) -> None:
    if array.shape != (*array.shape[:1] * 2, size, size):
        raise ValueError(f"bilinear: the shape must be (channels, channels, {size}, {size}), not {array.shape}")
    array[...] = bilinear_filters(len(array), size, size)


@dataclass(frozen=True)
class Initializer:
    """A recipe for a parameter's first value.

    The last `filter_rank` axes are a convolution's window. The `output_rank` axes before those are outputs and the
    rest inputs; a negative `output_rank` counts that many axes from the front as outputs.
    """

    kind: str
    scale: float
    output_rank: int = UNSET_RANK
    filter_rank: int = UNSET_RANK
    seed: int | None = None

    def seeded(self) -> Initializer:
        return replace(self, seed=seeds.take()) if self.seed in (None, AUTOMATIC_SEED) else self

    def _fans(self, shape: tuple[int, ...]) -> tuple[int, int]:
        outputs = 1 if self.output_rank == UNSET_RANK else self.output_rank
        window = 0 if self.filter_rank == UNSET_RANK else self.filter_rank
        if window + abs(outputs) > len(shape):
            raise ValueError(
                f"{self.kind}: shape {shape} has too few axes for output rank {outputs} and filter rank {window}"
            )
        channels = shape[: len(shape) - window]
        inputs = prod(channels[-outputs:] if outputs < 0 else channels[: len(channels) - outputs])
        return inputs * prod(shape[len(channels) :]), prod(shape) // inputs

    def fill(self, array: np.ndarray) -> None:
        if self.kind == "bilinear":
            return _fill_bilinear(array, int(self.scale))
        assert self.seed is not None
        (distribution, fans), width = _KINDS[self.kind], self.scale
        if fans:
            fan_in, fan_out = self._fans(array.shape)
            width *= sqrt(fans[0] / (fans[1] * fan_in + fans[2] * fan_out))
        width, twister, flat = float(array.dtype.type(width)), Twister(self.seed), array.reshape(-1)
        for start in range(0, len(flat), _DRAWS_AT_ONCE):
            part = flat[start : start + _DRAWS_AT_ONCE]
            if distribution == "uniform":
                part[:] = twister.uniform(len(part), -width, width)
            else:
                part[:] = width * twister.normal(len(part), 2 if distribution == "truncated" else np.inf)
