"""Operations that rearrange the static axes."""

import builtins
import operator
from math import prod
from typing import Any

import numpy as np

from cntkpy import _ir as ir
from cntkpy._graph.axis import NEW_LEADING_AXIS, Axis, static_index
from cntkpy._graph.calls import Operation
from cntkpy._graph.function import Function, apply
from cntkpy._graph.variables import as_shape
from cntkpy._ir.views import with_rank

__all__ = ["reshape", "slice", "splice", "transpose"]


def _reshape(x: ir.Node, shape: tuple[int, ...], begin_axis: Any, end_axis: Any) -> ir.Node:
    rank = len(x.shape)

    def boundary(axis: Any, default: int) -> int:
        if axis is None or axis == NEW_LEADING_AXIS:
            return default if axis is None else 0
        index = axis.static_axis_index() if isinstance(axis, Axis) else operator.index(axis)
        return rank if index == rank else static_index(index, rank)

    begin, end = boundary(begin_axis, 0), boundary(end_axis, rank)
    if begin > end or sum(size < 0 for size in shape) > 1:
        raise ValueError(f"axes {begin} to {end} cannot become {shape}: at most one size can be inferred")
    rest = prod(x.shape[begin:end]) // prod(size for size in shape if size > 0)
    return ir.reshape(x, (*x.shape[:begin], *(rest if size < 0 else size for size in shape), *x.shape[end:]))


def _slice(
    x: ir.Node, axes: tuple[Any, ...], begins: tuple[int, ...], ends: tuple[int, ...], strides: tuple[int, ...]
) -> ir.Node:
    for axis, begin, end, stride in zip(axes, begins, ends, strides, strict=True):
        axis = static_index(axis, len(x.shape))
        size = x.shape[axis]
        start, stop = begin + size * (begin < 0), end + size * (end <= 0)
        if not 0 <= start < stop <= size or stride == 0:
            raise ValueError(f"{begin}:{end}:{stride} is empty or outside axis {axis} of shape {x.shape}")
        x = ir.slice_axis(x, axis, start if stride > 0 else stop - 1, len(range(start, stop, abs(stride))), stride)
    return x


def _splice(*parts: ir.Node, axis: Any) -> ir.Node:
    rank = max(len(part.shape) for part in parts)
    if axis == NEW_LEADING_AXIS:
        axis = -rank - 1
    index = axis.static_axis_index() if isinstance(axis, Axis) else operator.index(axis)
    rank = max(rank, -index, 1)
    position, padded = static_index(index, rank), [with_rank(part, rank) for part in ir.align_rows(*parts)]
    sizes = [max(sizes) for sizes in zip(*(part.shape for part in padded), strict=True)]
    shapes = [(*sizes[:position], part.shape[position], *sizes[position + 1 :]) for part in padded]
    return ir.concat(
        [ir.broadcast(part, shape, part.rows) for part, shape in zip(padded, shapes, strict=True)], position
    )


_RESHAPE = Operation("Reshape", _reshape)
_TRANSPOSE = Operation(
    "TransposeAxes", lambda x, order: ir.transpose(x, [static_index(axis, len(x.shape)) for axis in order])
)
_SLICE = Operation("Slice", _slice)
_SPLICE = Operation("Splice", _splice)


def reshape(x: Any, shape: Any, begin_axis: Any = None, end_axis: Any = None, name: str = "") -> Function:
    """Give the axes from `begin_axis` up to `end_axis`, by default all, a new shape. One size may be -1.

    >>> C.reshape([1, 2, 3, 4], (2, -1)).eval().tolist()
    [[1.0, 2.0], [3.0, 4.0]]
    """
    return apply(_RESHAPE, [x], name, shape=as_shape(shape), begin_axis=begin_axis, end_axis=end_axis)


def transpose(x: Any, perm: Any, name: str = "") -> Function:
    """Put the axes in the order `perm`.

    >>> C.transpose([[1, 2]], (1, 0)).eval().tolist()
    [[1.0], [2.0]]
    """
    return apply(_TRANSPOSE, [x], name, order=tuple(perm))


def slice(x: Any, axis: Any, begin_index: Any, end_index: Any, strides: Any = None, name: str = "") -> Function:
    """A range along an axis, or along each of a list of axes.

    An end of 0 is the axis's end. A negative stride walks the same range from its last element.

    >>> C.slice([0, 1, 2, 3, 4], 0, 1, 0, 2).eval().tolist()
    [1.0, 3.0]
    """
    axes = tuple(axis) if isinstance(axis, list | tuple) else (axis,)
    ranges = [begin_index, end_index, [1] * len(axes) if strides is None else strides]
    begins, ends, steps = (tuple(map(operator.index, np.atleast_1d(numbers))) for numbers in ranges)
    if not len(axes) == len(begins) == len(ends) == len(steps):
        raise ValueError(
            f"slice: {len(axes)} axes, but {len(begins)} begins, {len(ends)} ends and {len(steps)} strides"
        )
    return apply(_SLICE, [x], name, axes=axes, begins=begins, ends=ends, strides=steps)


def splice(*inputs: Any, axis: Any = -1, name: str = "") -> Function:
    """Join along an axis, which may be a new first one. The other axes broadcast.

    >>> C.splice([1, 2], [3]).eval().tolist()
    [1.0, 2.0, 3.0]
    """
    if not inputs:
        raise ValueError("splice needs at least one input")
    return apply(_SPLICE, inputs, name, axis=axis)


def subscript(x: Any, key: Any) -> Function:
    """``x[key]``. As in CNTK, an integer keeps its axis, and a list of integers picks several."""
    key = key if isinstance(key, tuple) else (key,)
    if sum(part is ... for part in key) > 1:
        raise IndexError("an index can have only one ellipsis")
    ellipsis = next((position for position, part in enumerate(key) if part is ...), len(key))
    result = x
    for position, part in enumerate(key):
        axis = position if position < ellipsis else position - len(key)
        if isinstance(part, builtins.slice):
            if part != builtins.slice(None):
                result = slice(result, axis, part.start or 0, part.stop or 0, part.step)
        elif part is not ...:
            picked = [slice(result, axis, index, index + 1) for index in map(operator.index, np.atleast_1d(part))]
            result = picked[0] if len(picked) == 1 else splice(*picked, axis=axis)
    return result if isinstance(result, Function) else splice(result)
