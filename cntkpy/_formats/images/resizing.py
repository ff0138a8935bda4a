"""Resizing with OpenCV's sample positions and filters, which unlike Pillow's do not smooth when they shrink."""

from functools import lru_cache

import numpy as np

from cntkpy._core.resampling import resample

TAPS = {"nearest": 1, "linear": 2, "cubic": 4, "lanczos": 8}


def _filter(distances: np.ndarray, taps: int) -> np.ndarray:
    if taps == 2:
        return 1 - distances
    if taps == 4:
        near = (1.25 * distances - 2.25) * distances**2 + 1
        return np.where(distances <= 1, near, ((-0.75 * distances + 3.75) * distances - 6) * distances + 3)
    weights = np.sinc(distances) * np.sinc(distances / 4)
    return weights / weights.sum(axis=1, keepdims=True)


@lru_cache(4096)
def _table(source: int, target: int, taps: int, for_bytes: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each output pixel along one axis: the first input pixel that it mixes, and the weights."""
    step = 1 / (target / source)
    firsts: np.ndarray
    if taps == 1:
        firsts, weights = np.floor(np.arange(target) * step), np.ones((target, 1))
    else:
        centers = ((np.arange(target) + 0.5) * step - 0.5).astype(np.float32)
        firsts = np.floor(centers) - (taps // 2 - 1)
        weights = _filter(np.abs(firsts[:, None] + np.arange(taps) - centers[:, None]), taps)
    weights = weights.astype(np.float32)
    return firsts.astype(np.int64), np.rint(weights * 2048).astype(np.int32) if for_bytes else weights


def resize(image: np.ndarray, height: int, width: int, interpolation: str) -> np.ndarray:
    channels, old_height, old_width = image.shape
    if (old_height, old_width) == (height, width):
        return image
    taps, for_bytes = TAPS[interpolation], image.itemsize == 1
    out = np.empty((channels, height, width), image.dtype)
    resample(image, *_table(old_height, height, taps, for_bytes), *_table(old_width, width, taps, for_bytes), out)
    return out
