"""The Convolution operation, which is also its own transpose.

CNTK slides the kernel along every axis of the operand, the first one too. Usually the kernel covers that one whole,
and it is the channels; otherwise the operand counts as an image of one channel.
"""

from collections.abc import Sequence
from itertools import chain
from math import prod
from typing import Any, NamedTuple

from cntkpy import _ir as ir
from cntkpy._graph.calls import Operation, Shape
from cntkpy._ir.convolution import (
    Windows,
    channels_first,
    channels_last,
    convolve,
    convolve_transposed,
    counts,
    framed,
)
from cntkpy.ops.windows import per_axis, place_window, placed


class Settings(NamedTuple):
    """The attributes of a Convolution. An `output_shape` or `kernel_shape` of (0,) is not given.

    With a `kernel_shape`, only the order of the weights' elements matters, not their shape.
    """

    strides: Shape = (1,)
    dilation: Shape = (1,)
    sharing: Sequence[bool] = (True,)
    auto_padding: Sequence[bool] = (True,)
    lower_pad: Shape = (0,)
    upper_pad: Shape = (0,)
    transpose: bool = False
    sequential: bool = False
    output_shape: Shape = (0,)
    kernel_shape: Shape = (0,)
    groups: int = 1
    max_temp_mem_size_in_samples: int = 0

    def kernel(self, weights: Shape, rank: int) -> Shape:
        kernel = tuple(self.kernel_shape) if any(self.kernel_shape) else weights[-rank:]
        if len(kernel) != rank or not rank:
            raise ValueError(f"an operand of {rank} axes needs a kernel of as many, or one more for the filters")
        return kernel

    def spelt_out(self, weights: Shape, rank: int) -> Settings:
        """With the kernel's shape, and an entry for every axis."""
        names = ("strides", "dilation", "sharing", "auto_padding", "lower_pad", "upper_pad")
        listed: dict[str, Any] = {name: per_axis(getattr(self, name), rank, rank, 0) for name in names}
        return self._replace(kernel_shape=self.kernel(weights, rank), **listed)

    def axes(self, rank: int) -> list[tuple[Any, ...]]:
        """The stride, dilation, automatic padding and pads of each axis."""
        listed = (self.strides, self.dilation, self.auto_padding, self.lower_pad, self.upper_pad)
        return list(zip(*(per_axis(values, rank, rank, 0) for values in listed), strict=True))

    def windows(self, shape: Shape, kernel: Shape, has_channels: bool = False) -> Windows:
        kernel, axes = (kernel[0] * self.groups, *kernel[1:]), self.axes(len(shape))
        if self.groups > 1 or has_channels:
            if kernel[0] != shape[0]:
                raise ValueError(f"the kernel's {self.groups} groups take {kernel[0]} channels, not {shape[0]}")
            axes[0] = (1, 1, False, 0, 0)
        elif kernel[0] == shape[0]:
            axes[0] = (axes[0][0], 1, *axes[0][2:])
        return tuple(place_window(length, size, *axis) for length, size, axis in zip(shape, kernel, axes, strict=True))


def _covers_channels(windows: Windows, shape: Shape) -> bool:
    return len(windows) > 1 and (windows[0].size, windows[0].start, windows[0].count) == (shape[0], 0, 1)


def _filters_last(weights: ir.Node, kernel: Shape, has_channels: bool) -> ir.Node:
    if weights.size % prod(kernel):
        raise ValueError(f"weights of shape {weights.shape} are not a whole number of kernels of shape {kernel}")
    # In two moves, a matrix transpose and a shuffle of its rows, since each is then done in whole vectors.
    columns = ir.scalar.copy(ir.transpose(ir.reshape(weights, (weights.size // prod(kernel), prod(kernel)))))
    shape = (*[1] * (not has_channels), *kernel, columns.shape[1])
    return ir.transpose(ir.reshape(columns, shape), [*range(1, len(shape) - 1), 0, len(shape) - 1])


def _convolve_unshared(x: ir.Node, weights: ir.Node, windows: Windows, sharing: Sequence[bool]) -> ir.Node:
    """Along an axis that is not shared, each position has weights of its own."""
    rank, terms = len(windows), prod(window.size for window in windows)
    places = [1 if shared else window.count for window, shared in zip(windows, sharing, strict=True)]
    if weights.size % (prod(places) * terms):
        raise ValueError(f"without sharing, each filter needs {prod(places)} kernels of {terms} weights")
    patches = ir.reshape(x, (*x.shape, 1))
    for axis, window in reversed(list(enumerate(windows))):
        whole = framed(patches, axis, window.start, window.span)
        starts = range(0, window.reach, window.dilation)
        patches = ir.concat([ir.slice_axis(whole, axis, start, window.count, window.stride) for start in starts], rank)
    weights = ir.reshape(weights, (weights.size // (prod(places) * terms), *places, terms))
    return ir.reduce(weights * patches, [rank + 1])


def _convolve(weights: ir.Node, x: ir.Node, settings: Settings) -> ir.Node:
    rank = len(x.shape)
    kernel = settings.kernel(weights.shape, rank)
    windows, sharing = settings.windows(x.shape, kernel), per_axis(settings.sharing, rank, rank, True)
    if not all(shared or window.count == 1 for window, shared in zip(windows, sharing, strict=True)):
        y = _convolve_unshared(ir.dense(x), weights, windows, sharing)
    elif _covers_channels(windows, x.shape):
        y = channels_first(convolve(channels_last(x), _filters_last(weights, kernel, True), windows[1:]))
    else:
        y = channels_first(convolve(ir.reshape(x, (*x.shape, 1)), _filters_last(weights, kernel, False), windows))
    # Each axis of filters multiplies an axis of the result, from the first.
    filters = (
        weights.shape[:-rank] if weights.shape[-rank:] == kernel and len(weights.shape) > rank + 1 else y.shape[:1]
    )
    filters += (1,) * (rank - len(filters))
    if prod(filters[1:]) > 1:
        order = chain(*((axis, rank + axis) for axis in range(rank)))
        y = ir.transpose(ir.reshape(y, filters + counts(windows)), list(order))
    return placed(ir.reshape(y, [a * b for a, b in zip(filters, counts(windows), strict=True)]), windows)


def _transposed_shape(shape: Shape, kernel: Shape, filters: int, settings: Settings) -> Shape:
    """The smallest shape whose convolution has the given one."""
    if any(settings.output_shape):
        if len(settings.output_shape) != len(shape):
            raise ValueError(f"output_shape {settings.output_shape} must have {len(shape)} axes, the channels first")
        return tuple(settings.output_shape)
    sizes = []
    positions = (shape[0] // filters, *shape[1:])
    for count, size, (stride, dilation, is_padded, *pads) in zip(
        positions, kernel, settings.axes(len(shape)), strict=True
    ):
        sizes.append((count - 1) * stride + 1 + (0 if is_padded else (size - 1) * dilation - sum(pads)))
    return (kernel[0] * settings.groups if shape[0] == filters else sizes[0], *sizes[1:])


def _convolve_transposed(weights: ir.Node, y: ir.Node, settings: Settings) -> ir.Node:
    kernel = settings.kernel(weights.shape, len(y.shape))
    filters = max(1, weights.size // prod(kernel))
    shape = _transposed_shape(y.shape, kernel, filters, settings)
    windows = settings.windows(shape, kernel, y.shape[0] == filters and shape[0] == kernel[0] * settings.groups)
    if y.shape != (filters * windows[0].count, *counts(windows[1:])) or not all(settings.sharing):
        raise ValueError(f"convolving a result of shape {shape}, with shared weights, must give the operand's shape")
    if _covers_channels(windows, shape):
        weights = _filters_last(weights, kernel, True)
        x = channels_first(convolve_transposed(channels_last(y), weights, windows[1:], (*shape[1:], shape[0])))
    else:
        y = channels_last(ir.reshape(y, (filters, *counts(windows))))
        x = ir.reshape(convolve_transposed(y, _filters_last(weights, kernel, False), windows, (*shape, 1)), shape)
    return placed(x, windows, is_reversed=True)


def lower_convolution(weights: ir.Node, x: ir.Node, **attributes: Any) -> ir.Node:
    settings = Settings(**attributes)
    return (_convolve_transposed if settings.transpose else _convolve)(weights, x, settings)


def complete_shapes(weights: Shape, x: Shape, **attributes: Any) -> list[Shape]:
    settings, rank = Settings(**attributes), len(x)
    if not 0 < rank <= len(weights):
        return [weights, x]
    if settings.transpose:
        if len(weights) > rank and weights[0] < 0:
            weights = (x[0], *weights[1:])
        if len(settings.output_shape) == rank and min(*settings.output_shape, *weights[-rank:]) > 0:
            due = counts(settings.windows(settings.output_shape, weights[-rank:])[1:])
            x = (x[0], *(own if own > 0 else size for own, size in zip(x[1:], due, strict=True)))
        return [weights, x]
    whole = (x[0] // settings.groups if x[0] > 0 else x[0], *x[1:])
    kernel = tuple(own if own > 0 else size for own, size in zip(weights[-rank:], whole, strict=True))
    channels = kernel[0] * settings.groups if x[0] < 0 < kernel[0] and settings.groups > 1 else x[0]
    return [weights[:-rank] + kernel, (channels, *x[1:])]


CONVOLUTION = Operation("Convolution", lower_convolution, complete_shapes)
