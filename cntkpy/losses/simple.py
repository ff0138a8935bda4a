"""Losses that compare an output with a target of the same shape."""

from typing import Any

import numpy as np

from cntkpy import _ir as ir
from cntkpy import ops
from cntkpy._graph.axis import static_index
from cntkpy._graph.calls import Operation
from cntkpy._graph.function import Function, apply, as_operands
from cntkpy._ir.elementwise import broadcast_shape
from cntkpy._ir.views import with_rank
from cntkpy.ops.broadcasting import complete_broadcast
from cntkpy.ops.composites import composite
from cntkpy.ops.reductions import along_last_axis

__all__ = [
    "binary_cross_entropy",
    "cosine_distance",
    "cross_entropy_with_softmax",
    "fmeasure",
    "squared_error",
    "weighted_binary_cross_entropy",
]

# What CNTK adds inside the logarithms of binary_cross_entropy, rounded as it rounds them.
_MARGIN, _ONE_AND_MARGIN = float(np.float32(1e-6)), float(np.float32(1 + 1e-6))


def paired(output: ir.Node, target: ir.Node, axis: Any = -1) -> list[ir.Node]:
    """An output and its target in one shape. They may differ in axes of size 1, but `axis` is not broadcast."""
    if [size for size in output.shape if size != 1] == [size for size in target.shape if size != 1]:
        return ir.align_rows(*(ir.reshape(node, output.shape or (1,)) for node in (output, target)))
    shape = broadcast_shape([output.shape, target.shape])
    if len({with_rank(node, len(shape)).shape[static_index(axis, len(shape))] for node in (output, target)}) > 1:
        raise ValueError(f"the output has shape {output.shape} but the target {target.shape}")
    return [ir.broadcast(node, shape, node.rows) for node in ir.align_rows(output, target)]


def _sample_sum(x: ir.Node) -> ir.Node:
    return ir.reshape(ir.reduce(x, range(len(x.shape))), ())


def _cosine(x: ir.Node, y: ir.Node) -> ir.Node:
    x, y = paired(x, y)
    return _sample_sum(x * y) / (ir.scalar.sqrt(_sample_sum(x * x)) * ir.scalar.sqrt(_sample_sum(y * y)))


def _logistic(output: ir.Node, target: ir.Node, *weights: ir.Node) -> ir.Node:
    output, target, *weights_by_row = ir.align_rows(*paired(output, target), *weights)
    losses = -ir.scalar.log(target * output + (1 - target) * (1 - output))
    if not weights:
        return ir.sum_all(losses)
    weighted = losses * weights_by_row[0]
    total, weight = ir.sum_all(weighted), ir.sum_all(ir.broadcast(weights_by_row[0], weighted.shape, weighted.rows))
    # CNTK scales the value by the mean weight, but not the gradient.
    return total + ir.detach(total * ir.sum_all(ir.filled(1, weighted.type)) / weight - total)


_CROSS_ENTROPY = Operation(
    "CrossEntropyWithSoftmax",
    lambda scores, labels, axis: along_last_axis(ir.cross_entropy, axis, *paired(scores, labels, axis)),
    complete_broadcast,
)
_SQUARED_ERROR = Operation(
    "SquaredError", lambda *pair: _sample_sum(ir.scalar.sqr_of_difference(*ir.align_rows(*pair))), complete_broadcast
)
_COSINE = Operation("CosDistance", _cosine, complete_broadcast)
_LOGISTIC = Operation("Logistic", _logistic, complete_broadcast)


def cross_entropy_with_softmax(output_vector: Any, target_vector: Any, axis: Any = -1, name: str = "") -> Function:
    """``log(sum(exp(output))) - sum(target * output)`` along an axis, which stays at size 1. The target may be sparse.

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


def binary_cross_entropy(output: Any, target: Any, name: str = "") -> Function:
    """``-target * log(output) - (1 - target) * log(1 - output)`` for each element, with 1e-6 added in each logarithm.

    >>> C.binary_cross_entropy([0.5, 0], [1, 1]).eval().round(3)
    array([ 0.693, 13.816], dtype=float32)
    """
    return composite(
        "BinaryCrossEntropy",
        lambda p, t: -(t * ops.log(_MARGIN + p) + (1 - t) * ops.log(_ONE_AND_MARGIN - p)),
        [output, target],
        name,
    )


def weighted_binary_cross_entropy(output: Any, target: Any, weight: Any, name: str = "") -> Function:
    """The sum over the whole minibatch of ``-weight * log(target * output + (1 - target) * (1 - output))``.

    As in CNTK, the value is divided by the mean weight, and the gradient is not.

    >>> C.weighted_binary_cross_entropy([0.5, 1], [1, 1], [3, 1]).eval().round(3)
    np.float32(1.04)
    """
    return apply(_LOGISTIC, [output, target, weight], name)


def cosine_distance(x: Any, y: Any, name: str = "") -> Function:
    """The cosine of the angle between two samples: a similarity, despite the name. It is 0 if either is all zeros.

    >>> C.cosine_distance([3, 4], [4, 0]).eval().round(3)
    np.float32(0.6)
    """
    return apply(_COSINE, [x, y], name)


def fmeasure(output: Any, target: Any, beta: float = 1) -> Function:
    """1 minus the F-measure, which weighs recall `beta` times as much as precision. For 3 axes, it is per channel.

    >>> C.fmeasure([1, 1, 1, 0], [1, 0, 0, 0]).eval().tolist()
    0.5
    """
    output, target = as_operands("fmeasure", [output, target])
    if len(output.shape) != len(target.shape):
        raise ValueError(f"fmeasure: the output has shape {output.shape} but the target {target.shape}")
    hits, predicted, wanted = (
        ops.reduce_sum(x, (1, 2) if len(output.shape) == 3 else None) for x in (output * target, output, target)
    )
    return 1 - (1 + beta**2) * hits / (beta**2 * wanted + predicted)
