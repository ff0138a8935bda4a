"""Works out the strides of views, and adds a copy wherever a kernel, a concat or a result needs one."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from cntkpy import _ir as ir
from cntkpy._compiler.caching import written_storages
from cntkpy._ir.leaves import STATE
from cntkpy._ir.sequences import DELAY
from cntkpy._ir.sparse import SPARSE_ROW_BYTES
from cntkpy._ir.views import BROADCAST, CONCAT, RESHAPE, SLICE, TRANSPOSE


class View(NamedTuple):
    """Where a node's elements lie within the memory of `base`, which is not a view. All count elements."""

    base: ir.Node
    offset: int
    row_stride: int
    strides: tuple[int, ...]


def stored_shape(type: ir.Type) -> tuple[int, ...]:
    return type.shape[:-1] if type.sparse else type.shape


def element_bytes(type: ir.Type) -> int:
    return SPARSE_ROW_BYTES if type.sparse else type.dtype.itemsize


@lru_cache(maxsize=1024)
def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple([prod(shape[axis + 1 :]) for axis in range(len(shape))])


def own_view(node: ir.Node) -> View:
    shape = stored_shape(node.type)
    return View(node, 0, 0 if node.rows is None else prod(shape), dense_strides(shape))


def _has_dense_samples(node: ir.Node, view: View) -> bool:
    shape = stored_shape(node.type)
    return all(
        size == 1 or own == due for size, own, due in zip(shape, view.strides, dense_strides(shape), strict=True)
    )


def view_of(node: ir.Node, views: dict[ir.Node, View]) -> View | None:
    """The node's view, given its input's; None for a reshape that strides cannot express."""
    if node.op.kind is not ir.Kind.VIEW:
        return own_view(node)
    [x], options = node.inputs, node.options
    view = views[x]
    strides = list(view.strides)
    if node.op is TRANSPOSE:
        strides = [strides[axis] for axis in options["order"]]
    elif node.op is BROADCAST:
        strides = [0 if size == 1 else stride for size, stride in zip(x.shape, strides, strict=True)]
    elif node.op is SLICE:
        view = view._replace(offset=view.offset + options["start"] * strides[options["axis"]])
        strides[options["axis"]] *= options["step"]
    elif node.op is RESHAPE and _has_dense_samples(x, view):
        strides = list(dense_strides(stored_shape(node.type)))
    elif node.op is RESHAPE:
        try:
            strides = list(as_strided(np.empty(1, np.uint8), x.shape, strides).reshape(node.shape, copy=False).strides)
        except ValueError:
            return None
    return View(*view[:3], tuple(strides))


def lay_out(roots: Sequence[ir.Node]) -> list[ir.Node]:
    views: dict[ir.Node, View] = {}
    copies: dict[ir.Node, ir.Node] = {}
    nodes = ir.ordered(roots)
    written, uses = written_storages(nodes), Counter([*roots, *(x for node in nodes for x in node.inputs)])

    def fresh_copy(node: ir.Node) -> ir.Node:
        copy = ir.scalar.copy(node)
        views[copy] = own_view(copy)
        return copy

    def is_contiguous(node: ir.Node) -> bool:
        view = views[node]
        return view.base is node or (_has_dense_samples(node, view) and view.row_stride == own_view(node).row_stride)

    def contiguous(node: ir.Node) -> ir.Node:
        if not is_contiguous(node) and node not in copies:
            copies[node] = fresh_copy(node)
        return copies.get(node, node)

    def operand(node: ir.Node, position: int, x: ir.Node, original: ir.Node) -> ir.Node:
        if node.op is CONCAT:
            return x if x.op is CONCAT and uses[original] == 1 else fresh_copy(x)
        if (node.op is DELAY or node.op.is_effect) and position == 0:
            return x
        base = views[x].base
        if node.op.is_effect and base.op is STATE and base.options["storage"] in written:
            return fresh_copy(x)
        return x if position in node.op.strided or node.op.kind is ir.Kind.VIEW else contiguous(x)

    def rule(node: ir.Node, original: ir.Node) -> ir.Node:
        inputs = tuple(
            [operand(node, position, x, original.inputs[position]) for position, x in enumerate(node.inputs)]
        )
        if inputs != node.inputs:
            node = ir.Node(node.op, inputs, node.options, node.type)
        view = view_of(node, views)
        if view is None:
            node = RESHAPE(contiguous(inputs[0]), **node.options)
            view = view_of(node, views)
        assert view is not None
        views[node] = view
        return node

    results, claimed = [], set()
    for root in ir.rewrite(roots, rule, delayed=contiguous):
        base = views[root].base
        fills_base = (root.size, root.rows) == (base.size, base.rows) and is_contiguous(root)
        if not root.op.is_effect and (base.op.kind is ir.Kind.LEAF or base in claimed or not fills_base):
            root = fresh_copy(root)
        claimed.add(views[root].base)
        results.append(root)
    return results
