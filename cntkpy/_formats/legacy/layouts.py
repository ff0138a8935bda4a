"""Legacy networks' view of shapes, which their model files share with NDL."""

from collections.abc import Callable
from math import prod
from typing import Any

from cntkpy import ops
from cntkpy._graph.calls import Shape
from cntkpy._graph.function import apply
from cntkpy.ops.sliding import CONVOLUTION, Settings


def reshaped(x: Any, shape: Shape) -> Any:
    return x if x.shape == shape else ops.reshape(x, shape)


def with_rank(x: Any, rank: int) -> Any:
    """With axes of size 1 added in front, or dropped from there as far as it has them."""
    shape = (1,) * (rank - len(x.shape)) + x.shape
    while len(shape) > rank and shape[0] == 1:
        shape = shape[1:]
    return reshaped(x, shape)


def on_images(is_channels_last: bool, compute: Callable[..., Any], *images: Any) -> Any:
    """`compute` takes and gives images with the channels first."""
    if not is_channels_last:
        return compute(*images)
    return ops.transpose(compute(*(ops.transpose(with_rank(x, 3), (2, 0, 1)) for x in images)), (1, 2, 0))


def convolve_planar(
    weights: Any, x: Any, window: Shape, strides: Shape, is_padded: bool, was_channels_last: bool
) -> Any:
    """The two-dimensional form of convolution, on an image that now has its channels first."""
    kernel = (x.shape[0], *window)
    maps = prod(weights.shape) // prod(kernel)
    settings = Settings((x.shape[0], *strides), auto_padding=(False, is_padded, is_padded))
    if was_channels_last:
        # Only here are the weights truly a matrix, and the first window is centred on the first pixel.
        weights = ops.swapaxes(reshaped(weights, (prod(kernel), maps)), 0, 1)
        lower, upper = ((0, *((size - cut) // 2 * is_padded for size in window)) for cut in (0, 1))
        settings = settings._replace(auto_padding=(False,), lower_pad=lower, upper_pad=upper)
    return apply(CONVOLUTION, [reshaped(weights, (maps, *kernel)), x], **settings._asdict())
