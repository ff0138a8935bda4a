"""Choosing elements by positions that users give, or get, as real numbers. The kernels check them."""

from functools import lru_cache
from math import prod

import numpy as np

from cntkpy._core.storage import Storage
from cntkpy._ir.leaves import literal, state
from cntkpy._ir.nodes import INDEX, Kind, Node, Primitive, Type, common_dtype, common_rows, require
from cntkpy._ir.sparse import dense
from cntkpy._ir.views import broadcast

MAX_CLASSES = 2**28


def _take_options(table: Type, positions: Node, axis: int) -> tuple[int, ...]:
    is_shared = table.rows is None and axis == 0
    return (
        table.shape[axis],
        prod(table.shape[axis + 1 :]),
        0 if is_shared else prod(positions.shape[axis:]),
        table.sparse,
    )


def _take_type(table: Node, positions: Node, axis: int, complaint: str) -> Type:
    return Type(common_dtype(table, positions), positions.shape + table.shape[axis + 1 :], positions.rows)


ONE_HOT = Primitive(
    "one_hot",
    Kind.KERNEL,
    lambda positions, columns, one: Type(one.dtype, positions.shape + columns.shape, positions.rows, sparse=True),
)
TAKE = Primitive(
    "take",
    Kind.KERNEL,
    _take_type,
    lambda dy, node, table, positions: [
        PUT(dy, positions, table=table.type._replace(sparse=False), **node.options),
        None,
    ],
    kernel_options=lambda node: _take_options(node.inputs[0].type, node.inputs[1], node.options["axis"]),
)
PUT: Primitive = Primitive(
    "put",
    Kind.KERNEL,
    lambda items, positions, table, axis, complaint: table,
    kernel_options=lambda node: _take_options(node.type, node.inputs[1], node.options["axis"]),
)
TOP_K = Primitive(
    "top_k",
    Kind.KERNEL,
    lambda scores, k: scores.type._replace(shape=(*scores.shape[:-1], k)),
    kernel_options=lambda node: (node.inputs[0].shape[-1], node.shape[-1]),
    scratch=lambda node: Type(INDEX, (node.shape[-1], 2)),
)
COUNT_UP = Primitive("count_up", Kind.KERNEL, lambda type: type)


@lru_cache(maxsize=8)
def _columns(count: int) -> Storage:
    return Storage.holding(np.arange(count, dtype=np.int32))


def one_hot(positions: Node, classes: int) -> Node:
    """Sparse rows, along a new last axis. That of a position outside the classes is empty."""
    require(1 <= classes <= MAX_CLASSES, f"the number of classes must be from 1 to {MAX_CLASSES}, not {classes}")
    return ONE_HOT(dense(positions), state(_columns(classes)), literal(1, positions.dtype))


def take(table: Node, positions: Node, axis: int) -> Node:
    """The items at some positions along an axis. The table and the positions have the same axes before that one.

    The table may be sparse if that axis is its last.
    """
    rows = common_rows(table, positions)
    if table.rows is not None or axis > 0:
        table = broadcast(table if axis == len(table.shape) - 1 else dense(table), table.shape, rows)
    else:
        table = dense(table)
    complaint = f"gather: the index {{}} is outside a table of {table.shape[axis]} entries"
    return TAKE(table, broadcast(dense(positions), positions.shape, rows), axis=axis, complaint=complaint)


def top_k(scores: Node, k: int) -> Node:
    """The positions of the k highest scores along the last axis, highest first."""
    width = scores.shape[-1]
    require(1 <= k <= width, f"k must be from 1 to the axis's size, {width}, not {k}")
    require(width <= 2 ** (np.finfo(scores.dtype).nmant + 1), f"{scores.dtype} cannot number {width} positions")
    return TOP_K(dense(scores), k=k)


def count_up(type: Type) -> Node:
    """0, 1, 2, ... through all the elements of all the rows."""
    return COUNT_UP(type=type)
