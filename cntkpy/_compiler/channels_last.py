"""Keeps images channels-last from one image kernel to the next, by moving transposes past the work between them."""

from collections.abc import Sequence
from math import prod

from cntkpy import _ir as ir
from cntkpy._ir.channels import SCALE_CHANNELS
from cntkpy._ir.convolution import CONVOLVE, PLACED
from cntkpy._ir.elementwise import CAST, REDUCE
from cntkpy._ir.pooling import POOL, POOL_REGIONS, Pooling
from cntkpy._ir.softmax import SOFTMAX
from cntkpy._ir.views import CONCAT, DETACH, SLICE, TRANSPOSE, with_rank
from cntkpy._ir.walk import users_of

_IMAGE_KERNELS = (CONVOLVE, POOL, POOL_REGIONS, SCALE_CHANNELS)
_LEAST_COLUMNS = 16


def keep_channels_last(roots: Sequence[ir.Node]) -> Sequence[ir.Node]:
    nodes = ir.ordered(roots)
    if not any(node.op in _IMAGE_KERNELS or (node.op is SOFTMAX and node.inputs[0].op is TRANSPOSE) for node in nodes):
        return roots
    users = users_of(nodes)
    images: set[ir.Node] = set()

    def rule(node: ir.Node, original: ir.Node) -> ir.Node:
        if node.op is PLACED:
            return node.inputs[0]
        if node.op is TRANSPOSE:
            return _transposed(node.inputs[0], node.options["order"])
        if node.op in (SOFTMAX, POOL, SCALE_CHANNELS) and node.inputs[0].op is TRANSPOSE:
            order = node.inputs[0].options["order"]
            if len(users[original.inputs[0]]) == 1 and (moved := _where_it_lies(node, order)):
                images.add(moved)
                return ir.transpose(moved, order)
        turned = [x for x in node.inputs if x.op is TRANSPOSE and x.inputs[0] in images and x.rows is not None]
        if turned and _commutes(node):
            order = max(turned, key=lambda x: x.size).options["order"]
            moved = _before_transpose(node, order)
            images.add(moved)
            return ir.transpose(moved, order)
        if node.op in _IMAGE_KERNELS or (node.op.kind is ir.Kind.VIEW and _is_view_of(node, images)):
            images.add(node)
        return node

    return ir.rewrite(roots, rule)


def _where_it_lies(node: ir.Node, order: tuple[int, ...]) -> ir.Node | None:
    """A kernel's result before it is transposed, for work that is cheaper than moving its operand's channels last."""
    [x], back = node.inputs[0].inputs, [order.index(axis) for axis in range(len(order))]
    if prod(x.shape[order[-1] + 1 :]) < _LEAST_COLUMNS:
        return None
    if node.op is SOFTMAX:
        shifted = x - ir.reduce(x, order[-1:], fold="max")
        terms = ir.scalar.exp(shifted)
        total = ir.reduce(terms, order[-1:])
        return shifted - ir.scalar.log(total) if node.options["log"] else terms * ir.scalar.reciprocal(total)
    if node.op is SCALE_CHANNELS:
        centre, factor, offset = (ir.transpose(with_rank(y, len(order)), back) for y in node.inputs[1:])
        return (x - centre) * factor + offset
    spans = [(window.start, window.size, window.count) for window in node.options["windows"]]
    is_global = spans == [(0, x.shape[axis], 1) for axis in order[:-1]]
    is_mean = is_global and node.options["mode"] is Pooling.TAKE_MEAN
    return ir.reduce(x, order[:-1]) * (node.size / x.size) if is_mean else None


def _is_view_of(node: ir.Node, images: set[ir.Node]) -> bool:
    [x] = node.inputs
    return (x.inputs[0] if x.op is TRANSPOSE else x) in images


def _commutes(node: ir.Node) -> bool:
    return (node.op.kind is ir.Kind.ELEMENTWISE and not node.op.is_effect) or (
        node.op in (REDUCE, CONCAT, SLICE, CAST, DETACH)
    )


def _transposed(x: ir.Node, order: Sequence[int]) -> ir.Node:
    if x.op is TRANSPOSE:
        return ir.transpose(x.inputs[0], [x.options["order"][axis] for axis in order])
    return ir.transpose(x, order)


def _before_transpose(node: ir.Node, order: tuple[int, ...]) -> ir.Node:
    """The node that, transposed to this order, equals the given one."""
    options, back = dict(node.options), [order.index(axis) for axis in range(len(order))]
    if "axis" in options:
        options["axis"] = order[options["axis"]]
    if "axes" in options:
        options["axes"] = tuple(sorted(order[axis] for axis in options["axes"]))
    return node.op(*(_transposed(x, back) for x in node.inputs), **options)
