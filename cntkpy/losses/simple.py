"""Losses that compare an output with a target of the same shape."""

from typing import Any

from cntkpy import _ir as ir
from cntkpy._graph.calls import Operation
from cntkpy._graph.function import Function, apply
from cntkpy.ops.broadcasting import complete_broadcast
from cntkpy.ops.reductions import along_last_axis

__all__ = ["cross_entropy_with_softmax", "squared_error"]


def paired(output: ir.Node, target: ir.Node) -> list[ir.Node]:
    """An output and its target in one shape. They may differ only in axes of size 1."""
    if [size for size in output.shape if size != 1] != [size for size in target.shape if size != 1]:
        raise ValueError(f"the output has shape {output.shape} but the target {target.shape}")
    shape = output.shape or (1,)
    return ir.align_rows(ir.reshape(output, shape), ir.reshape(target, shape))


_CROSS_ENTROPY = Operation(
    "CrossEntropyWithSoftmax",
    lambda scores, labels, axis: along_last_axis(ir.cross_entropy, axis, *paired(scores, labels)),
    complete_broadcast,
)


def _squared_error(output: ir.Node, target: ir.Node) -> ir.Node:
    squares = ir.scalar.sqr_of_difference(*paired(output, target))
    return ir.reshape(ir.reduce(squares, range(len(squares.shape))), ())


_SQUARED_ERROR = Operation("SquaredError", _squared_error, complete_broadcast)


def cross_entropy_with_softmax(output_vector: Any, target_vector: Any, axis: Any = -1, name: str = "") -> Function:
    """``-sum(target * log_softmax(output))`` along an axis, which stays at size 1. The target may be sparse.

    >>> C.cross_entropy_with_softmax([0, 40], [1, 0]).eval().tolist()
    [40.0]
    """
    return apply(_CROSS_ENTROPY, [output_vector, target_vector], name, axis=axis)


def squared_error(output: Any, target: Any, name: str = "") -> Function:
    """The sum of the squared differences.

    >>> C.squared_error([1, 5], [2, 3]).eval().tolist()
    5.0
    """
    return apply(_SQUARED_ERROR, [output, target], name)
