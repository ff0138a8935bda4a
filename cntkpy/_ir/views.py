"""Rearranging the static axes. Only `concat` moves data."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod
from typing import NamedTuple

from cntkpy._ir.nodes import Kind, Node, Primitive, Rows, Type, common_dtype, common_rows, require
from cntkpy._ir.sparse import dense


class Patch(NamedTuple):
    """A gradient that is zero but for `values`, which lie along `axis` from `start`, `step` apart."""

    values: Node
    axis: int
    start: int
    step: int


def _reshape_type(x: Node, shape: tuple[int, ...]) -> Type:
    if prod(shape) != x.size or min(shape, default=1) < 1:
        raise ValueError(f"shape {x.shape} cannot be reshaped to {shape}")
    dtype, _, rows, sparse = x.type
    return Type(dtype, shape, rows, sparse)


def _transpose_type(x: Node, order: tuple[int, ...]) -> Type:
    dtype, shape, rows, _ = x.type
    if sorted(order) != list(range(len(shape))):
        raise ValueError(f"{order} is not an order of the axes of {shape}")
    return Type(dtype, tuple(map(shape.__getitem__, order)), rows)


def _slice_type(x: Node, axis: int, start: int, count: int, step: int) -> Type:
    ends = (start, start + (count - 1) * step)
    require(count > 0 and min(ends) >= 0 and max(ends) < x.shape[axis], f"the slice is empty or outside {x.shape}")
    return x.type._replace(shape=(*x.shape[:axis], count, *x.shape[axis + 1 :]))


def _slice_gradient(dy: Node, node: Node, x: Node) -> list[Patch]:
    axis, start, count, step = (node.options[name] for name in ("axis", "start", "count", "step"))
    if step < 0:
        dy, start = slice_axis(dy, axis, count - 1, count, -1), start + (count - 1) * step
    return [Patch(dy, axis, start, abs(step))]


def _broadcast_type(x: Node, shape: tuple[int, ...], rows: Rows | None) -> Type:
    fits = len(shape) == len(x.shape) and all(own in (1, size) for own, size in zip(x.shape, shape, strict=True))
    require(fits and x.rows in (None, rows), f"shape {x.shape} does not broadcast to {shape}")
    return Type(x.dtype, shape, rows)


def _concat_type(*parts: Node, axis: int) -> Type:
    others = {(part.shape[:axis], part.shape[axis + 1 :], part.rows) for part in parts}
    require(len(others) == 1, f"shapes {[part.shape for part in parts]} differ in more than axis {axis}")
    before, after, rows = others.pop()
    return Type(common_dtype(*parts), (*before, sum(part.shape[axis] for part in parts), *after), rows)


def part_starts(node: Node) -> list[int]:
    """Where each input of a concat begins along its axis."""
    return list(accumulate((part.shape[node.options["axis"]] for part in node.inputs[:-1]), initial=0))


def _concat_gradient(dy: Node, node: Node, *parts: Node) -> list[Node]:
    axis = node.options["axis"]
    return [slice_axis(dy, axis, start, part.shape[axis]) for start, part in zip(part_starts(node), parts, strict=True)]


RESHAPE = Primitive("reshape", Kind.VIEW, _reshape_type, lambda dy, node, x: [reshape(dy, x.shape)])
TRANSPOSE = Primitive(
    "transpose",
    Kind.VIEW,
    _transpose_type,
    lambda dy, node, x: [transpose(dy, [node.options["order"].index(axis) for axis in range(len(x.shape))])],
)
SLICE = Primitive("slice", Kind.VIEW, _slice_type, _slice_gradient)
# `gradients` sums a gradient over whatever its node lacks.
BROADCAST = Primitive("broadcast", Kind.VIEW, _broadcast_type, lambda dy, node, x: [dy])
DETACH = Primitive("detach", Kind.VIEW, lambda x: x.type)
# No kernel runs: the layout pass has each part written straight into its place.
CONCAT = Primitive("concat", Kind.KERNEL, _concat_type, _concat_gradient)


def reshape(x: Node, shape: Sequence[int]) -> Node:
    shape = tuple(shape)
    if x.type.sparse and shape[-1:] != x.shape[-1:]:
        x = dense(x)
    return x if shape == x.shape else RESHAPE(x, shape=shape)


def with_rank(x: Node, rank: int) -> Node:
    """With axes of size 1 in front."""
    return x if len(x.type.shape) == rank else reshape(x, (1,) * (rank - len(x.shape)) + x.shape)


def transpose(x: Node, order: Sequence[int] = (1, 0)) -> Node:
    return x if list(order) == list(range(len(x.shape))) else TRANSPOSE(dense(x), order=tuple(order))


def slice_axis(x: Node, axis: int, start: int, count: int, step: int = 1) -> Node:
    if (start, count, step) == (0, x.shape[axis], 1):
        return x
    return SLICE(dense(x), axis=axis, start=start, count=count, step=step)


def broadcast(x: Node, shape: Sequence[int], rows: Rows | None) -> Node:
    if (x.shape, x.rows) == (tuple(shape), rows):
        return x
    return BROADCAST(with_rank(dense(x), max(len(shape), len(x.shape))), shape=tuple(shape), rows=rows)


def detach(x: Node) -> Node:
    """The same value, through which no gradient flows."""
    return DETACH(x)


def concat(parts: Sequence[Node], axis: int) -> Node:
    rows = common_rows(*parts)
    parts = [broadcast(dense(part), part.shape, rows) for part in parts]
    return parts[0] if len(parts) == 1 else CONCAT(*parts, axis=axis)
