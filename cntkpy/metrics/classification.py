"""The error of a classifier."""

import operator
from typing import Any

from cntkpy import _ir as ir
from cntkpy._graph.axis import static_index
from cntkpy._graph.calls import Operation
from cntkpy._graph.function import Function, apply
from cntkpy.losses.simple import paired
from cntkpy.ops.broadcasting import complete_broadcast
from cntkpy.ops.reductions import along_last_axis
from cntkpy.ops.shapes import axis_number

__all__ = ["classification_error"]


def _is_outside_top(scores: ir.Node, labels: ir.Node, top: int) -> ir.Node:
    last, label = len(scores.shape) - 1, ir.argmax(labels)
    own = ir.take(scores, label, last)
    # As with one guess, a tie goes to the earlier class.
    ties_before = ir.scalar.equal(scores, own) * ir.scalar.less(
        ir.count_up(ir.Type(own.dtype, scores.shape[-1:])), label
    )
    return ir.scalar.greater_equal(ir.reduce(ir.scalar.greater(scores, own) + ties_before, [last]), top)


def _classification_error(scores: ir.Node, labels: ir.Node, axis: Any, top: int) -> ir.Node:
    scores, labels = paired(scores, labels, axis)
    if top > 1:
        errors = along_last_axis(lambda *pair: _is_outside_top(pair[0], pair[1], top), axis, scores, labels)
        return ir.sum_all(errors) / errors.size
    if axis_number(axis) == -1:
        errors = 1 - ir.take(labels, ir.argmax(scores), len(scores.shape) - 1)
        if errors.size == 1:
            return errors
    else:
        along = [static_index(axis, len(scores.shape))]
        guesses = ir.scalar.equal(scores, ir.reduce(scores, along, fold="max"))
        errors = ir.reduce(ir.scalar.not_equal(guesses, labels), along, fold="max")
    return ir.reshape(ir.reduce(errors, range(len(errors.shape))) / errors.size, ())


_CLASSIFICATION_ERROR = Operation("ClassificationError", _classification_error, complete_broadcast)


def classification_error(
    output_vector: Any, target_vector: Any, axis: Any = -1, topN: int = 1, name: str = ""
) -> Function:
    """1 if the target's class is not among the `topN` highest outputs, else 0; averaged over any other axes.

    As in CNTK, a `topN` above 1 gives one number for the whole minibatch: the sum of its errors.

    >>> C.classification_error([1, 3, 2], [0, 0, 1]).eval().tolist()
    [1.0]
    >>> C.classification_error([1, 3, 2], [0, 0, 1], topN=2).eval().tolist()
    0.0
    """
    if operator.index(topN) < 1:
        raise ValueError(f"classification_error: topN must be at least 1, not {topN}")
    return apply(_CLASSIFICATION_ERROR, [output_vector, target_vector], name, axis=axis, top=int(topN))
