"""Writes to storage. All of a run's reads see the old contents; its writes then happen in the order they were made."""

from dataclasses import replace

from cntkpy._ir.indexing import REPLACE
from cntkpy._ir.nodes import Kind, Node, Primitive, Type, common_dtype
from cntkpy._ir.sparse import dense
from cntkpy._ir.views import broadcast


def _target_type(target: Node, values: Node, *others: Node) -> Type:
    common_dtype(target, values)
    return target.type


STORE = Primitive("store", Kind.ELEMENTWISE, _target_type, strided=(1,), is_effect=True)
# A store that a `forward` leaves to its `backward`, which still needs the old contents.
ASSIGN = replace(STORE)
STORE_ROWS = Primitive(
    "store_rows",
    Kind.KERNEL,
    _target_type,
    kernel="scatter",
    kernel_options=lambda node: (node.inputs[1].size, REPLACE),
    is_effect=True,
)
ADD_SPARSE_GRADIENT = Primitive(
    "add_sparse_gradient",
    Kind.KERNEL,
    _target_type,
    kernel="sparse_gradient",
    kernel_options=lambda node: (node.inputs[2].shape[-1], True),
    is_effect=True,
)


def store(target: Node, value: Node) -> Node:
    return STORE(target, broadcast(dense(value), target.shape, None))


def store_rows(target: Node, items: Node, index: Node) -> Node:
    """Replace the items of the target that the index names. Negative indices are skipped."""
    return STORE_ROWS(target, items, index)


def add_sparse_gradient(target: Node, x: Node, dy: Node) -> Node:
    """target += x.T @ dy, touching only the rows that sparse x names."""
    return ADD_SPARSE_GRADIENT(target, x, dy)
