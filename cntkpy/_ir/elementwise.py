"""The scalar table as primitives, and reductions."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from cntkpy._core.scalar_table import SCALAR_OPS
from cntkpy._ir.leaves import literal
from cntkpy._ir.nodes import Kind, Node, Primitive, Type, common_dtype, common_rows
from cntkpy._ir.sparse import dense
from cntkpy._ir.views import broadcast, reshape, with_rank


def broadcast_shape(shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    """By NumPy's rule."""
    if len(set(shapes)) == 1:
        return shapes[0]
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if size != 1:
                if result[axis] not in (1, size):
                    raise ValueError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
                result[axis] = size
    return tuple(result)


def _elementwise_type(*inputs: Node) -> Type:
    return Type(common_dtype(*inputs), broadcast_shape([node.type.shape for node in inputs]), common_rows(*inputs))


def elementwise(name: str, *operands: Node | float) -> Node:
    """A row of the scalar table, on nodes and numbers that broadcast."""
    nodes = [operand for operand in operands if isinstance(operand, Node)]
    rank = len(broadcast_shape([node.type.shape for node in nodes]))
    inputs = (dense(x) if isinstance(x, Node) else literal(x, nodes[0].dtype) for x in operands)
    return ELEMENTWISE[name](*(with_rank(node, rank) for node in inputs))


class _ScalarOps:
    def __getattr__(self, name: str) -> Callable[..., Node]:
        return partial(elementwise, name)


scalar = _ScalarOps()
Node.apply = elementwise
ELEMENTWISE = {
    name: Primitive(
        name,
        Kind.ELEMENTWISE,
        _elementwise_type,
        partial(op.gradient, scalar) if op.gradient else None,
        strided=(0, 1, 2),
    )
    for name, op in SCALAR_OPS.items()
}


def _reduce_type(x: Node, axes: tuple[int, ...], over_rows: bool, fold: str) -> Type:
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return Type(x.dtype, shape, None if over_rows else x.rows)


def _reduce_gradient(dy: Node, node: Node, x: Node) -> list[Any]:
    fold, axes, over_rows = (node.options[name] for name in ("fold", "axes", "over_rows"))
    if fold == "sum":
        return [broadcast(dy, x.shape, x.rows)]
    if fold == "log_sum":
        return [dy * scalar.exp(x - node)]
    if fold == "product":
        # The product of the others, without dividing by a zero.
        is_zero = scalar.equal(x, 0)
        factors = x + is_zero
        others = reduce(factors, axes, over_rows, fold) / factors
        return [scalar.copy_if_equal(reduce(is_zero, axes, over_rows), is_zero, dy * others)]
    # As in CNTK, every tied extreme gets the whole gradient.
    return [scalar.copy_if_equal(x, node, dy)]


REDUCE = Primitive("reduce", Kind.KERNEL, _reduce_type, _reduce_gradient, strided=(0,))
CAST = Primitive(
    "cast", Kind.KERNEL, lambda x, dtype: x.type._replace(dtype=dtype), lambda dy, _, x: [cast(dy, x.dtype)]
)


def reduce(x: Node, axes: Iterable[int], over_rows: bool = False, fold: str = "sum") -> Node:
    """Fold the axes, which stay at size 1, and perhaps the rows. `fold` is one of scalar_table.REDUCTIONS."""
    axes, over_rows = tuple(sorted({axis for axis in axes if x.shape[axis] != 1})), over_rows and x.rows is not None
    return REDUCE(dense(x), axes=axes, over_rows=over_rows, fold=fold) if axes or over_rows else dense(x)


def sum_all(x: Node) -> Node:
    return reshape(reduce(x, range(len(x.shape)), over_rows=True), ())


def cast(x: Node, dtype: DTypeLike) -> Node:
    return x if x.dtype == dtype else CAST(dense(x), dtype=np.dtype(dtype))
