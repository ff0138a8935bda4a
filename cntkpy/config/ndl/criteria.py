"""NDL's losses and metrics. They take the labels first, and give one sum for the whole minibatch."""

from math import prod
from typing import Any

import numpy as np

from cntkpy import losses, metrics, ops
from cntkpy._formats.legacy.layouts import reshaped, with_rank
from cntkpy._formats.textfile import native_path
from cntkpy._graph.axis import Axis
from cntkpy._graph.variables import Constant
from cntkpy.config.ndl.algebra import broadcast_operands, in_ndl_order, summed
from cntkpy.config.ndl.functions import Call, function

_IMPOSSIBLE = -1e30  # a score whose softmax is 0


def _pair(call: Call) -> tuple[Any, Any]:
    """The first two operands, as a vector for each sample or for each column of a matrix."""
    first, second = call.operand(0, call.shape(1)), call.operand(1, call.shape(0))
    if prod(first.shape) != prod(second.shape):
        shapes = f"{first.name} is {in_ndl_order(first.shape)} but {second.name} is {in_ndl_order(second.shape)}"
        raise ValueError(f"the operands must match: {shapes}")
    shape = (prod(first.shape),) if first.dynamic_axes or second.dynamic_axes else first.shape
    return reshaped(first, shape), reshaped(second, shape)


@function("CrossEntropyWithSoftmax CEWithSM", "labels, scores")
def _cross_entropy_with_softmax(call: Call) -> Any:
    labels, scores = _pair(call)
    return summed(losses.cross_entropy_with_softmax(scores, labels))


@function("ClassificationError ErrorPrediction", "labels, scores", "labels, scores, topN")
def _classification_error(call: Call) -> Any:
    labels, scores = _pair(call)
    errors = metrics.classification_error(scores, labels, topN=call.constant(2) if call.count > 2 else 1)
    # Over the columns of a matrix, that operation gives a mean.
    columns = prod(scores.shape[:-1])
    return summed(errors * columns if columns > 1 else errors)


@function("CrossEntropy", "labels, probabilities")
def _cross_entropy(call: Call) -> Any:
    labels, probabilities = _pair(call)
    return summed(-(labels * ops.log(probabilities)))


@function("Logistic", "labels, probabilities", "labels, probabilities, weights")
def _logistic(call: Call) -> Any:
    labels, probabilities, *weights = broadcast_operands(call)
    loss = -ops.log(labels * probabilities + (1 - labels) * (1 - probabilities))
    return summed(loss * weights[0] if weights else loss)


function("CosDistance CosDist", "a, b")(lambda call: ops.reshape(losses.cosine_distance(*_pair(call)), 1))
function("SquareError SE", "a, b")(lambda call: summed(losses.squared_error(*_pair(call))))
function("MatrixL1Reg L1Reg", "x")(lambda call: summed(ops.abs(call.operand(0))))
function("MatrixL2Reg L2Reg", "x")(lambda call: ops.sqrt(summed(ops.square(call.operand(0)))))


@function("DummyCriterion", "objective, derivative, prediction")
def _dummy_criterion(call: Call) -> Any:
    """The value and the gradient both come from outside."""
    objective, derivative, prediction = map(call.operand, range(3))
    nothing = ops.stop_gradient(derivative) * (prediction - ops.stop_gradient(prediction))
    return summed(nothing) + summed(ops.stop_gradient(objective))


@function("ClassBasedCrossEntropyWithSoftmax CBCEWithSM", "labels, hidden, weights, classScores")
def _class_based_cross_entropy(call: Call) -> Any:
    """A label is the word, its class, and the start and the end of that class's words."""
    labels, hidden, class_scores = (with_rank(call.operand(position), 1) for position in (0, 1, 3))
    weights = call.operand(2, (call.shape(2)[0], prod(hidden.shape)) if call.shape(2) else None)
    if labels.shape != (4,) or len(weights.shape) != 2:
        raise ValueError("the labels must have 4 rows, and the weights a column for each word")
    words, classes = (
        Constant(np.arange(size), dtype=call.dtype) for size in (weights.shape[0], class_scores.shape[-1])
    )
    is_in_class = ops.greater_equal(words, labels[2]) * ops.less(words, labels[3])
    scores = ops.element_select(is_in_class, ops.times_transpose(hidden, weights), _IMPOSSIBLE)
    word_loss = losses.cross_entropy_with_softmax(scores, ops.equal(words, labels[0]))
    return summed(word_loss + losses.cross_entropy_with_softmax(class_scores, ops.equal(classes, labels[1])))


@function("CosDistanceWithNegativeSamples CosWithNegSamples", "a, b, shift, count")
def _cosines_with_negative_samples(call: Call) -> Any:
    return losses.cosine_distance_with_negative_samples(*_pair(call), call.constant(2), call.constant(3))


def _vectors(call: Call, count: int) -> list[Any]:
    return [with_rank(call.operand(position), 1) for position in range(count)]


@function("EditDistanceError", "a, b")
def _edit_distance_error(call: Call) -> Any:
    a, b = _vectors(call, 2)
    substitution, deletion, insertion = (call.number(key, 1) for key in ("subPen", "delPen", "insPen"))
    ignored = call.integers("tokensToIgnore") if call.has("tokensToIgnore") else ()
    return metrics.edit_distance_error(a, b, substitution, deletion, insertion, call.flag("squashInputs"), ignored)


function("LabelsToGraph", "labels")(lambda call: ops.labels_to_graph(call.operand(0)))


@function("ForwardBackward", "graph, scores")
def _forward_backward(call: Call) -> Any:
    graph, scores = _vectors(call, 2)
    blank = call.integer("blankTokenId", prod(scores.shape) - 1)
    return ops.forward_backward(graph, scores, blank, call.integer("delayConstraint", -1, least=-1))


_LATTICE_PATHS = ("symListPath", "phonePath", "stateListPath", "transProbPath", "latticeConfigPath")
_LATTICE_FLAGS = ("doReferenceAlign", "seqGammarUsesMBR")
_LATTICE_NUMBERS = (
    "hSmoothingWeight",
    "frameDropThresh",
    "seqGammarAMF",
    "seqGammarLMF",
    "seqGammarBMMIFactor",
    "seqGammarWordPen",
)


def _lattice_loss(call: Call, lattice: Any) -> Any:
    options: dict[str, Any] = dict.fromkeys(_LATTICE_PATHS[:4], "")
    options |= {key: native_path(call.text(key)) for key in _LATTICE_PATHS if call.has(key)}
    options |= {key: call.flag(key) for key in _LATTICE_FLAGS}
    options |= {key: call.number(key) for key in _LATTICE_NUMBERS if call.has(key)}
    labels, scores, likelihoods = _vectors(call, 3)
    return losses.lattice_sequence_with_softmax(labels, scores, likelihoods, lattice, **options)


function("LatticeSequenceWithSoftmax", "labels, scores, logLikelihoods, lattice")(
    lambda call: _lattice_loss(call, call.operand(3))
)


@function("SequenceWithSoftmax SEWithSM", "labels, scores, logLikelihoods")
def _sequence_with_softmax(call: Call) -> Any:
    """CNTK's reader hands this node its lattices behind the graph's back. Here they are one more input."""
    name = f"{call.name}.lattice"
    lattice = ops.sequence.input_variable(1, np.float32, sequence_axis=Axis(name), name=name)
    call.graph.implied_inputs.append(lattice)
    return _lattice_loss(call, lattice)
