"""Operations on positions: choosing by them, marking them and finding them."""

import operator
from typing import Any

from cntkpy import _ir as ir
from cntkpy._graph.axis import UNKNOWN_ROWS, static_index
from cntkpy._graph.calls import Operation
from cntkpy._graph.function import Function, apply, combine
from cntkpy.ops.composites import composite
from cntkpy.ops.shapes import axis_number, swapaxes

__all__ = ["eye_like", "gather", "one_hot", "top_k"]


def _one_hot(x: ir.Node, num_classes: int, sparse_output: bool, axis: Any) -> ir.Node:
    order = list(range(len(x.shape)))
    order.insert(static_index(axis, len(order) + 1), len(order))
    rows = ir.transpose(ir.one_hot(x, num_classes), order)
    return rows if sparse_output else ir.dense(rows)


def _gather(indices: ir.Node, reference: ir.Node) -> ir.Node:
    if not reference.shape:
        raise ValueError("the table is a scalar")
    indices, reference = ir.align_rows(indices, reference)
    return ir.take(reference, indices, 0)


def _top_k(x: ir.Node, k: int) -> tuple[ir.Node, ir.Node]:
    if not x.shape:
        raise ValueError("the operand is a scalar")
    positions = ir.top_k(x, k)
    return ir.take(x, positions, len(x.shape) - 1), positions


def _eye_like(x: ir.Node, sparse_output: bool) -> ir.Node:
    if len(x.shape) + (x.rows is not None) != 2 or x.rows not in (None, ir.BATCH, UNKNOWN_ROWS):
        raise ValueError("the operand must be a matrix, or a vector with only the batch axis")
    rows = ir.one_hot(ir.count_up(ir.Type(x.dtype, x.shape[:-1], x.rows)), x.shape[-1])
    return rows if sparse_output else ir.dense(rows)


_ONE_HOT = Operation("OneHotOp", _one_hot)
_GATHER = Operation("Gather", _gather)
_TOP_K = Operation("TopK", _top_k, output_count=2, trial_unit=lambda k: k)
_EYE_LIKE = Operation("EyeLikeOp", _eye_like)


def one_hot(x: Any, num_classes: int, sparse_output: bool = False, axis: Any = -1, name: str = "") -> Function:
    """A new axis of zeros, with 1 at the position that each element names. A position outside it gives only zeros.

    A sparse result, which needs the last axis, makes `times` a lookup whose gradient touches only its rows.

    >>> C.one_hot([2, -1], 3).eval().tolist()
    [[0.0, 0.0, 1.0], [0.0, 0.0, 0.0]]
    """
    return apply(
        _ONE_HOT, [x], name, num_classes=operator.index(num_classes), sparse_output=bool(sparse_output), axis=axis
    )


def gather(reference: Any, indices: Any, axis: Any = None, name: str = "") -> Function:
    """The entries of `reference` that the indices name, along its first axis. An index outside it is a ValueError.

    For another axis, that one and the first are swapped before and after.

    >>> C.gather([[1, 2], [3, 4], [5, 6]], [2, 0]).eval().tolist()
    [[5.0, 6.0], [1.0, 2.0]]
    """
    if axis is None or axis_number(axis) == 0:
        return apply(_GATHER, [indices, reference], name)
    return composite(
        "GatherOp",
        lambda indices, table: swapaxes(gather(swapaxes(table, 0, axis), indices), 0, axis),
        [indices, reference],
        name,
        axis=axis,
    )


def top_k(x: Any, k: int, axis: Any = -1, name: str = "") -> Function:
    """Two outputs: the k highest values along an axis, in falling order, and their positions. Ties go to the earlier.

    >>> [output.eval().tolist() for output in C.top_k([5, 9, 1, 7], 2).outputs]
    [[9.0, 7.0], [1.0, 3.0]]
    """
    if axis_number(axis) == -1:
        return apply(_TOP_K, [x], name, k=operator.index(k))

    def definition(x: Any) -> Function:
        return combine([swapaxes(output, -1, axis) for output in top_k(swapaxes(x, -1, axis), k).outputs])

    return composite("TopK", definition, [x], name, k=k, axis=axis)


def eye_like(x: Any, sparse_output: bool = True, name: str = "") -> Function:
    """Ones on the diagonal of a matrix of zeros, shaped like x. The batch axis may be the first of its two axes.

    >>> C.eye_like(np.ones((2, 3)), sparse_output=False).eval().tolist()
    [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
    """
    return apply(_EYE_LIKE, [x], name, sparse_output=bool(sparse_output))
