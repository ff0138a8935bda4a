"""The error of a classifier."""

import operator
from typing import Any

from cntkpy import _ir as ir
from cntkpy._graph.calls import Operation
from cntkpy._graph.function import Function, apply
from cntkpy.losses.simple import paired
from cntkpy.ops.broadcasting import complete_broadcast
from cntkpy.ops.reductions import along_last_axis

__all__ = ["classification_error"]


def _is_wrong(scores: ir.Node, labels: ir.Node, top: int) -> ir.Node:
    if top == 1:
        return ir.scalar.not_equal(ir.argmax(scores), ir.argmax(labels))
    last = [len(scores.shape) - 1]
    is_label = ir.scalar.equal(ir.positions(scores), ir.argmax(labels))
    own = ir.reduce(ir.scalar.copy_if(is_label, scores), last)
    # As with one guess, a tie goes to the earlier class.
    ties_before = ir.scalar.equal(scores, own) * ir.scalar.less(ir.positions(scores), ir.argmax(labels))
    return ir.scalar.greater_equal(ir.reduce(ir.scalar.greater(scores, own) + ties_before, last), top)


def _classification_error(scores: ir.Node, labels: ir.Node, axis: Any, top: int) -> ir.Node:
    errors = along_last_axis(lambda *operands: _is_wrong(operands[0], operands[1], top), axis, *paired(scores, labels))
    if axis == -1 and errors.size == 1:
        return errors
    return ir.reshape(ir.reduce(errors, range(len(errors.shape))) / errors.size, ())


_CLASSIFICATION_ERROR = Operation("ClassificationError", _classification_error, complete_broadcast)


def classification_error(
    output_vector: Any, target_vector: Any, axis: Any = -1, topN: int = 1, name: str = ""
) -> Function:
    """1 if the target's class is not among the `topN` highest outputs, else 0; averaged over any other axes.

    >>> C.classification_error([1, 3, 2], [0, 0, 1]).eval().tolist()
    [1.0]
    >>> C.classification_error([1, 3, 2], [0, 0, 1], topN=2).eval().tolist()
    [0.0]
    """
    if operator.index(topN) < 1:
        raise ValueError(f"classification_error: topN must be at least 1, not {topN}")
    return apply(_CLASSIFICATION_ERROR, [output_vector, target_vector], name, axis=axis, top=int(topN))
