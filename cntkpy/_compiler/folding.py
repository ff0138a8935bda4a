"""Merges equal nodes and drops those that do nothing."""

from collections.abc import Sequence

from cntkpy import _ir as ir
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


def _is_one(node: ir.Node) -> bool:
    while node.op.kind is ir.Kind.VIEW:
        node = node.inputs[0]
    return node.op is LITERAL and node.options["text"] == "1.0"


def _simplified(node: ir.Node) -> ir.Node:
    if node.op.name == "elementwise_product":
        for factor, other in (node.inputs, node.inputs[::-1]):
            if _is_one(factor):
                return ir.broadcast(other, node.shape, node.rows)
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
