"""Connectionist temporal classification."""

import operator
from typing import Any

from cntkpy import _ir as ir
from cntkpy._graph.calls import Operation
from cntkpy._graph.function import Function, apply
from cntkpy._ir.criteria import CTC, criterion, with_gradient
from cntkpy._ir.nodes import common_rows, require
from cntkpy.ops.broadcasting import complete_broadcast

__all__ = ["forward_backward", "labels_to_graph"]


def _ctc(graph: ir.Node, features: ir.Node, blank: int, delay_constraint: int) -> ir.Node:
    rows, size = common_rows(graph, features), features.size
    require(graph.shape == features.shape == (size,), "the labels and the features must be vectors of one size")
    require(-1 <= blank < size, f"the blank, {blank}, is not one of the {size} classes")
    order = [ir.sequence_index(graph.rows, "spans"), ir.sequence_index(features.rows, "unpack")]
    scores = ir.softmax(features, log=True)
    inputs = [*order, scores, ir.argmax(graph), ir.reduce(graph, [0], fold="max")]
    found = criterion(CTC, inputs, ir.Type(features.dtype, (size + 1,), rows), blank % size, delay_constraint)
    loss = ir.sum_all(ir.slice_axis(found, 0, size, 1))
    return with_gradient(loss, scores, -ir.slice_axis(found, 0, 0, size))


_LABELS_TO_GRAPH = Operation("LabelsToGraph", lambda labels: labels)
_FORWARD_BACKWARD = Operation("ForwardBackward", _ctc, complete_broadcast)


def labels_to_graph(labels: Any, name: str = "") -> Function:
    """Labels for `forward_backward`: a one-hot vector for each frame, with 2 in place of 1 where a label starts.

    >>> C.labels_to_graph([0, 2]).eval().tolist()
    [0.0, 2.0]
    """
    return apply(_LABELS_TO_GRAPH, [labels], name)


def forward_backward(
    graph: Any, features: Any, blankTokenId: int, delayConstraint: int = -1, name: str = ""
) -> Function:
    """The CTC loss of the scores `features`, before softmax, summed over the minibatch.

    A `delayConstraint` other than -1 lets each label run at most that many frames past the start of the next.
    A sequence with too few frames for its labels costs 1e11 and has no gradient.

    >>> labels, scores = C.sequence.input_variable(2), C.sequence.input_variable(2)
    >>> loss = C.forward_backward(C.labels_to_graph(labels), scores, blankTokenId=1)
    >>> round(float(np.exp(-loss.eval({labels: [[[2, 0], [1, 0]]], scores: np.zeros((1, 2, 2))}))), 4)
    0.75
    """
    blank, delay = operator.index(blankTokenId), operator.index(delayConstraint)
    if not -1 <= delay < 2**31:
        raise ValueError(f"forward_backward: delayConstraint must be -1 or a number of frames, not {delay}")
    return apply(_FORWARD_BACKWARD, [graph, features], name, blank=blank, delay_constraint=delay)
