"""Operations that rearrange the static axes."""

import builtins
import operator
from collections.abc import Sequence
from itertools import chain, repeat
from math import prod
from typing import Any

import numpy as np

from cntkpy import _ir as ir
from cntkpy._graph.axis import BATCH_AXIS, NEW_LEADING_AXIS, Axis, static_index
from cntkpy._graph.calls import Operation, Shape
from cntkpy._graph.function import Function, apply
from cntkpy._graph.variables import as_shape
from cntkpy._ir.views import with_rank
from cntkpy.ops.broadcasting import complete_broadcast
from cntkpy.ops.composites import composite

__all__ = [
    "CONSTANT_PAD",
    "REFLECT_PAD",
    "SYMMETRIC_PAD",
    "depth_to_space",
    "expand_dims",
    "flatten",
    "pad",
    "reshape",
    "slice",
    "space_to_depth",
    "splice",
    "squeeze",
    "swapaxes",
    "transpose",
]


CONSTANT_PAD, REFLECT_PAD, SYMMETRIC_PAD = range(3)


def axis_number(axis: Any) -> int:
    return axis.static_axis_index() if isinstance(axis, Axis) else operator.index(axis)


def _boundary_after(axis: Any) -> Any:
    """As `reshape` takes it."""
    if axis == NEW_LEADING_AXIS:
        return 0
    return NEW_LEADING_AXIS if axis_number(axis) == -1 else axis_number(axis) + 1


def _known_size(shape: Shape) -> int:
    return prod(size for size in shape if size > 0)


def _reshaped_range(rank: int, begin_axis: Any, end_axis: Any) -> tuple[int, int]:
    def boundary(axis: Any, default: int) -> int:
        if axis is None or axis == NEW_LEADING_AXIS:
            return default if axis is None else rank
        return rank if axis_number(axis) == rank else static_index(axis, rank)

    return boundary(begin_axis, 0), boundary(end_axis, rank)


def _complete_reshape(own: Shape, shape: Shape, begin_axis: Any, end_axis: Any) -> list[Shape]:
    begin, end = _reshaped_range(len(own), begin_axis, end_axis)
    if min(shape, default=1) < 0:
        return [own]
    fillers = chain([max(1, prod(shape) // _known_size(own[begin:end]))], repeat(1))
    return [tuple(next(fillers) if size < 0 and begin <= axis < end else size for axis, size in enumerate(own))]


def _reshape(x: ir.Node, shape: Shape, begin_axis: Any, end_axis: Any) -> ir.Node:
    begin, end = _reshaped_range(len(x.shape), begin_axis, end_axis)
    if begin > end or sum(size < 0 for size in shape) > 1:
        raise ValueError(f"axes {begin} to {end} cannot become {shape}: at most one size can be inferred")
    rest = prod(x.shape[begin:end]) // _known_size(shape)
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


def _spliced_axis(shapes: Sequence[Shape], axis: Any) -> tuple[int, int]:
    """The position of the axis, and the rank of the result."""
    rank = max(map(len, shapes))
    index = -rank - 1 if axis == NEW_LEADING_AXIS else axis_number(axis)
    rank = max(rank, -index, 1)
    return static_index(index, rank), rank


def _complete_splice(*shapes: Shape, axis: Any) -> list[Shape]:
    position, rank = _spliced_axis(shapes, axis)
    return [
        tuple(own[place] if place - len(own) == position - rank else size for place, size in enumerate(completed))
        for own, completed in zip(shapes, complete_broadcast(*shapes), strict=True)
    ]


def _splice(*parts: ir.Node, axis: Any) -> ir.Node:
    position, rank = _spliced_axis([part.shape for part in parts], axis)
    padded = [with_rank(part, rank) for part in ir.align_rows(*parts)]
    sizes = [max(sizes) for sizes in zip(*(part.shape for part in padded), strict=True)]
    shapes = [(*sizes[:position], part.shape[position], *sizes[position + 1 :]) for part in padded]
    return ir.concat(
        [ir.broadcast(part, shape, part.rows) for part, shape in zip(padded, shapes, strict=True)], position
    )


def _transpose(x: ir.Node, order: tuple[Any, ...] | None = None, swapped: tuple[Any, ...] = ()) -> ir.Node:
    if order is None:
        # A negative axis in front of the first is a new one, so that a vector can become a column.
        x = with_rank(x, max(len(x.shape), *(-axis_number(axis) for axis in swapped)))
        first, second = (static_index(axis, len(x.shape)) for axis in swapped)
        order = tuple({first: second, second: first}.get(axis, axis) for axis in range(len(x.shape)))
    return ir.transpose(x, [static_index(axis, len(x.shape)) for axis in order])


def _complete_squeeze(shape: Shape, axes: tuple[Any, ...] | None) -> list[Shape]:
    dropped = {static_index(axis, len(shape)) for axis in axes or ()}
    return [tuple(1 if size < 0 and axis in dropped else size for axis, size in enumerate(shape))]


def _squeeze(x: ir.Node, axes: tuple[Any, ...] | None) -> ir.Node:
    ones = {axis for axis, size in enumerate(x.shape) if size == 1}
    dropped = ones if axes is None else {static_index(axis, len(x.shape)) for axis in axes}
    if dropped - ones:
        raise ValueError(f"axis {min(dropped - ones)} does not have size 1")
    return ir.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def _pad(x: ir.Node, pattern: tuple[tuple[int, int], ...], mode: int, constant_value: float) -> ir.Node:
    if len(pattern) != len(x.shape):
        raise ValueError(f"the pattern has {len(pattern)} pairs, but there must be one for each axis")
    edge = int(mode == REFLECT_PAD)

    def margin(x: ir.Node, axis: int, count: int, mirrored_start: int) -> list[ir.Node]:
        if count == 0:
            return []
        if mode == CONSTANT_PAD:
            return [ir.filled(constant_value, x.type._replace(shape=(*x.shape[:axis], count, *x.shape[axis + 1 :])))]
        if count + edge > x.shape[axis]:
            raise ValueError(f"axis {axis} is too short to mirror {count} elements")
        return [ir.slice_axis(x, axis, mirrored_start, count, -1)]

    def parts(x: ir.Node, axis: int) -> list[ir.Node]:
        before, after = pattern[axis]
        return [*margin(x, axis, before, before - 1 + edge), x, *margin(x, axis, after, x.shape[axis] - 1 - edge)]

    axes = [axis for axis, pair in enumerate(pattern) if any(pair)]
    if len(axes) > 1 and mode != CONSTANT_PAD:
        # With each corner mirrored from x itself, all nine parts are written straight into their places.
        inner, outer = axes.pop(), axes.pop()
        x = ir.concat([ir.concat(parts(band, inner), inner) for band in parts(x, outer)], outer)
    for axis in reversed(axes):
        x = ir.concat(parts(x, axis), axis)
    return x


_RESHAPE = Operation("Reshape", _reshape, _complete_reshape, trial_unit=lambda shape, **axes: _known_size(shape))
_TRANSPOSE = Operation("TransposeAxes", _transpose)
_SQUEEZE = Operation("Squeeze", _squeeze, _complete_squeeze)
_PAD = Operation("Pad", _pad, trial_unit=lambda pattern, **how: 1 + max(map(max, pattern), default=0))
_SLICE = Operation("Slice", _slice, trial_unit=lambda begins, ends, **how: 1 + sum(map(abs, begins + ends)))
_SPLICE = Operation("Splice", _splice, _complete_splice)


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
    if not np.iterable(perm):
        raise TypeError(f"transpose takes an order of all the axes, not {perm!r}; swapaxes exchanges two")
    return apply(_TRANSPOSE, [x], name, order=tuple(perm))


def swapaxes(x: Any, axis1: Any = 0, axis2: Any = 1, name: str = "") -> Function:
    """Exchange two axes.

    >>> C.swapaxes([[1, 2]]).eval().tolist()
    [[1.0], [2.0]]
    """
    return apply(_TRANSPOSE, [x], name, swapped=(axis1, axis2))


def squeeze(x: Any, axes: Any = None, name: str = "") -> Function:
    """Drop the given axes of size 1, or all of them.

    >>> C.squeeze([[[1], [2]]], 0).eval().tolist()
    [[1.0], [2.0]]
    """
    return apply(_SQUEEZE, [x], name, axes=None if axes is None else tuple(axes) if np.iterable(axes) else (axes,))


def expand_dims(x: Any, axis: Any, name: str = "") -> Function:
    """Add an axis of size 1. As in CNTK, and unlike NumPy, it comes *after* axis `axis`.

    >>> C.expand_dims(np.ones((2, 3)), 0).shape, C.expand_dims(np.ones((2, 3)), -3).shape
    ((2, 1, 3), (1, 2, 3))
    """
    place = _boundary_after(axis)
    return composite("ExpandDims", lambda x: reshape(x, 1, place, place), [x], name)


def flatten(x: Any, axis: Any = None, name: str = "") -> Function:
    """A matrix whose rows are the axes before `axis`. As in CNTK, a negative `axis` itself counts among those.

    >>> C.flatten(np.ones((2, 3, 4))).shape, C.flatten(np.ones((2, 3, 4)), 2).shape
    ((1, 24), (6, 4))
    """
    axis = 0 if axis is None else -1 if axis == BATCH_AXIS else axis_number(axis)
    split = axis if axis >= 0 else _boundary_after(axis)
    return composite("Flatten", lambda x: reshape(reshape(x, -1, split), -1, 0, -1), [x], name, axis=axis)


def pad(x: Any, pattern: Any, mode: int = CONSTANT_PAD, constant_value: float = 0, name: str = "") -> Function:
    """Lengthen each axis by its pair (before, after): with a constant, or mirrored without or with the edge.

    >>> C.pad([1, 2, 3], [(2, 1)], C.REFLECT_PAD).eval().tolist()
    [3.0, 2.0, 1.0, 2.0, 3.0, 2.0]
    """
    pairs = tuple(tuple(map(operator.index, pair)) for pair in pattern)
    if any(len(pair) != 2 or min(pair) < 0 for pair in pairs):
        raise ValueError(f"pad: the pattern is a pair of counts for each axis, not {pattern}")
    if mode not in (CONSTANT_PAD, REFLECT_PAD, SYMMETRIC_PAD):
        raise ValueError(f"pad: the mode is CONSTANT_PAD, REFLECT_PAD or SYMMETRIC_PAD, not {mode!r}")
    return apply(_PAD, [x], name, pattern=pairs, mode=int(mode), constant_value=float(constant_value))


def _block_size(op_name: str, size: Any) -> int:
    if size < 1 or size != int(size):
        raise ValueError(f"{op_name}: block_size must be a positive integer, not {size}")
    return int(size)


def depth_to_space(operand: Any, block_size: int, name: str = "") -> Function:
    """Spread the channels of a (channels, height, width) image over square blocks of pixels.

    >>> C.depth_to_space(np.arange(4).reshape(4, 1, 1), 2).eval().tolist()
    [[[0.0, 1.0], [2.0, 3.0]]]
    """
    size = _block_size("depth_to_space", block_size)

    def definition(x: Any) -> Function:
        blocks = transpose(reshape(x, (size, size, -1), 0, 1), (2, 3, 0, 4, 1))
        return reshape(reshape(blocks, -1, 3), -1, 1, 3)

    return composite("DepthToSpace", definition, [operand], name, block_size=size)


def space_to_depth(operand: Any, block_size: int, name: str = "") -> Function:
    """The reverse of `depth_to_space`.

    >>> C.space_to_depth([[[0, 1], [2, 3]]], 2).eval().tolist()
    [[[0.0]], [[1.0]], [[2.0]], [[3.0]]]
    """
    size = _block_size("space_to_depth", block_size)

    def definition(x: Any) -> Function:
        blocks = reshape(reshape(x, (-1, size), 2, 3), (-1, size), 1, 2)
        return reshape(transpose(blocks, (2, 4, 0, 1, 3)), -1, 0, 3)

    return composite("SpaceToDepth", definition, [operand], name, block_size=size)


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
