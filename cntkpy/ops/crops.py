"""Cropping an image to the size of another."""

import operator
from typing import Any

from cntkpy import _ir as ir
from cntkpy._graph.calls import Context, Operation
from cntkpy._graph.function import Function, apply
from cntkpy._ir.convolution import PLACED

__all__ = ["crop_automatic", "crop_automatic_with_ancestors", "crop_manual"]

# For the last two axes, (scale, shift): position i of one image lies at scale * i + shift on another.
Placement = tuple[tuple[float, float], ...]


def _ancestors(image: ir.Node) -> dict[ir.Node, Placement]:
    """Where an image lies on each of those that it is computed from."""
    found: dict[ir.Node, Placement] = {image: ((1, 0), (1, 0))}
    for node in reversed(ir.ordered([image])):
        if node in found:
            steps = ((1, 0), (1, 0), *node.options["placement"])[-2:] if node.op is PLACED else ((1, 0), (1, 0))
            pairs = zip(found[node], steps, strict=True)
            placement = tuple((scale * factor, shift * factor + offset) for (scale, shift), (factor, offset) in pairs)
            for x in node.inputs:
                if x.rows is not None or image.rows is None:
                    found.setdefault(x, placement)
    return found


def _offsets(x: ir.Node, referent: ir.Node, *equivalent: ir.Node) -> list[int]:
    """Where the referent's first pixel lies on x."""
    own, other = _ancestors(x), _ancestors(referent)
    shared = sorted(own.keys() & other.keys(), key=lambda node: -node.serial)
    pairs = [equivalent, equivalent[::-1]] * bool(equivalent) + [(node, node) for node in shared]
    for first, second in pairs:
        if first in own and second in other:
            return [
                int((to - shift) / scale) for (scale, shift), (_, to) in zip(own[first], other[second], strict=True)
            ]
    raise ValueError("the operands are not computed from one image; name two that are alike as their ancestors")


def _crop(
    context: Context, x: ir.Node, referent: ir.Node, *equivalent: ir.Node, offset: tuple[int, ...] = ()
) -> ir.Node:
    if min(len(x.shape), len(referent.shape)) < 2:
        raise ValueError("both operands need a height and a width")
    y, sizes, trial = ir.dense(x), referent.shape[-2:], context.preparation.trial
    if trial and (not offset or trial in (*x.shape, *sizes)):
        # Stand-ins have neither ancestors nor real free sizes.
        return ir.feed(None, y.type._replace(shape=x.shape[:-2] + sizes))
    starts = offset[::-1] or _offsets(x, referent, *equivalent)
    for axis, start, size in zip((-2, -1), starts, sizes, strict=True):
        if not 0 <= start <= x.shape[axis] - size:
            raise ValueError(f"{sizes} pixels from {tuple(starts)} do not lie within {x.shape[-2:]}")
        y = ir.slice_axis(y, len(x.shape) + axis, start, size)
    return PLACED(y, placement=tuple((1, start) for start in starts))


CROP = Operation("Crop", _crop, takes_context=True)


def crop_manual(node_input: Any, node_referent: Any, offset_x: int, offset_y: int, name: str = "") -> Function:
    """The part of `node_input` that has the referent's height and width, from column `offset_x` and row `offset_y`.

    >>> C.crop_manual([[[1, 2, 3], [4, 5, 6]]], [[[0, 0]]], 1, 1).eval().tolist()
    [[[5.0, 6.0]]]
    """
    return apply(CROP, [node_input, node_referent], name, offset=(operator.index(offset_x), operator.index(offset_y)))


def crop_automatic(node_input: Any, node_referent: Any, name: str = "") -> Function:
    """As `crop_manual`, lining the two up through the convolutions, poolings and crops since their common ancestor.

    >>> x = C.input_variable((1, 1, 3))
    >>> C.crop_automatic(x, C.pooling(x, C.MAX_POOLING, (1, 3))).eval([[[[4, 5, 6]]]]).tolist()
    [[[[5.0]]]]
    """
    return apply(CROP, [node_input, node_referent], name)


def crop_automatic_with_ancestors(
    node_input: Any, node_referent: Any, ancestor_input: Any, ancestor_referent: Any, name: str = ""
) -> Function:
    """As `crop_automatic`, taking an ancestor of each operand to be the same image.

    >>> x, y = C.constant([[[4, 5, 6]]]), C.constant([[[0, 0, 0]]])
    >>> C.crop_automatic_with_ancestors(x, C.pooling(y, C.MAX_POOLING, (1, 3)), x, y).eval().tolist()
    [[[5.0]]]
    """
    return apply(CROP, [node_input, node_referent, ancestor_input, ancestor_referent], name)
