"""Merges equal nodes, drops those that do nothing, and puts cheaper forms in the place of others."""

import math
from collections.abc import Sequence

from cntkpy import _ir as ir
from cntkpy._ir.elementwise import REDUCE
from cntkpy._ir.leaves import LITERAL
from cntkpy._ir.sequences import DELAY
from cntkpy._ir.views import BROADCAST, DETACH, RESHAPE, TRANSPOSE


def fold(roots: Sequence[ir.Node]) -> list[ir.Node]:
    seen: dict[object, ir.Node] = {}

    def rule(node: ir.Node, original: ir.Node) -> ir.Node:
        if node.op.is_effect:
            return node
        node = node if node.op is DELAY else _simplified(node)
        return seen.setdefault((node.op, node.inputs, *node.options.items()), node)

    return ir.rewrite(roots, rule)


def _viewed(node: ir.Node) -> ir.Node:
    while node.op.kind is ir.Kind.VIEW:
        node = node.inputs[0]
    return node


def _is_one(node: ir.Node) -> bool:
    return _viewed(node).op is LITERAL and _viewed(node).options["text"] == "1.0"


def _is_deviation(node: ir.Node) -> bool:
    """Whether it is a root plus a number. Nobody expects an exact quotient by that."""
    terms = [_viewed(x).op for x in _viewed(node).inputs]
    return _viewed(node).op.name == "sum" and terms[0].name == "sqrt" and terms[1].kind is ir.Kind.LEAF


def _log_sum(x: ir.Node, axes: tuple[int, ...], over_rows: bool) -> ir.Node:
    """Two passes cost one exponential an element; the kernel's single pass costs a logarithm too."""
    top = ir.reduce(x, axes, over_rows, "max")
    shift = ir.scalar.copy_if(ir.scalar.less(ir.scalar.abs(top), math.inf), top)
    return top + ir.scalar.log(ir.reduce(ir.scalar.exp(x - shift), axes, over_rows))


def _simplified(node: ir.Node) -> ir.Node:
    if node.op.name == "elementwise_product":
        for factor, other in (node.inputs, node.inputs[::-1]):
            if _is_one(factor):
                return ir.broadcast(other, node.shape, node.rows)
    if node.op.name == "elementwise_quotient" and node.inputs[1].size < node.size and _is_deviation(node.inputs[1]):
        return node.inputs[0] * ir.scalar.reciprocal(node.inputs[1])
    if node.op is REDUCE and node.options["fold"] == "log_sum":
        return _log_sum(node.inputs[0], node.options["axes"], node.options["over_rows"])
    if node.op.kind is not ir.Kind.VIEW:
        return node
    [x] = node.inputs
    if node.op is DETACH:
        return x
    if node.op is TRANSPOSE:
        order = node.options["order"]
        moved = [axis for axis in order if x.shape[axis] != 1]
        if moved == sorted(moved):
            return ir.reshape(x.inputs[0] if x.op is RESHAPE else x, node.shape)
        if x.op is TRANSPOSE:
            return ir.transpose(x.inputs[0], [x.options["order"][axis] for axis in order])
    if node.op is x.op is RESHAPE:
        return ir.reshape(x.inputs[0], node.shape)
    if node.op is x.op is BROADCAST:
        return ir.broadcast(x.inputs[0], node.shape, node.rows)
    return node
