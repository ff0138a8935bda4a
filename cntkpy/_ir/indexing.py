"""Picking items by index, and the reverse. Indices are trusted: they come from `Packing` or a checking kernel."""

from math import prod

from cntkpy._ir.nodes import Kind, Node, Primitive, Type, require
from cntkpy._ir.sparse import SPARSE_ROW_BYTES

# As Scatter in cpu/rows.pxi.
SUM_FOUND, SUM_MISSING, REPLACE = range(3)


def _gather_type(source: Node, index: Node, *fallback: Node, item: tuple[int, ...]) -> Type:
    require(all(node.dtype == source.dtype for node in fallback), "the element types differ")
    return source.type._replace(shape=index.shape + item, rows=index.rows)


def item_bytes(node: Node) -> tuple[int]:
    item = node.options["item"]
    return (prod(item[:-1]) * SPARSE_ROW_BYTES if node.type.sparse else prod(item) * node.dtype.itemsize,)


def fallback_gradients(dy: Node, index: Node, *fallback: Node) -> list[Node]:
    return [scatter(dy, index, node.type, SUM_MISSING) for node in fallback]


def _gather_gradient(dy: Node, node: Node, source: Node, index: Node, *fallback: Node) -> list[Node | None]:
    return [scatter(dy, index, source.type), None, *fallback_gradients(dy, index, *fallback)]


GATHER = Primitive("gather", Kind.KERNEL, _gather_type, _gather_gradient, kernel_options=item_bytes, whole=(0, 2))
SCATTER = Primitive(
    "scatter",
    Kind.KERNEL,
    lambda items, index, table, mode: table,
    lambda dy, node, items, index: [gather(dy, index, item=items.shape[len(index.shape) :]), None],
    kernel_options=lambda node: (node.inputs[0].size // node.inputs[1].size, node.options["mode"]),
    whole=(0, 1),
)


def gather(source: Node, index: Node, *fallback: Node, item: tuple[int, ...] | None = None) -> Node:
    """For each element i of `index`, item i of `source`; for a negative i, item -1-i of `fallback`, or zeros.

    Both are read as a flat list of items, by default the rows of `source`.
    """
    return GATHER(source, index, *fallback, item=source.shape if item is None else item)


def scatter(items: Node, index: Node, table: Type, mode: int = SUM_FOUND) -> Node:
    """A table of zeros, with each item added at its index. SUM_MISSING takes the negative indices, as -1-i."""
    return SCATTER(items, index, table=table._replace(sparse=False), mode=mode)
