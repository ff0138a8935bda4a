"""Operations of ours that a file holds as blocks of CNTK's primitives, and primitives that we build from others."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cntkpy import ops
from cntkpy._formats.v2.fields import AXIS, COUNT, DOUBLE, FLAG, POSITIVE, SIGNED, listed
from cntkpy._formats.v2.operations import LAYOUTS, NEW_AXES, REDUCTION, Attributes, Layout, layout, new_axes, new_axis
from cntkpy._graph.axis import ALL_AXES, ALL_STATIC_AXES, BATCH_AXIS, Axis
from cntkpy._graph.calls import OPERATIONS, Call
from cntkpy._graph.function import Function, apply
from cntkpy._graph.variables import UNKNOWN_SHAPE, Constant, Variable
from cntkpy.ops.scaling import normalized_axes, standardized
from cntkpy.ops.sequence.expansions import EXPANSIONS

MARK = "cntkpyOperation"  # an attribute of a block that is read back as one operation


class Form(NamedTuple):
    """``expand(*operands, **attributes)`` gives the block's body. It is used for the calls that it `applies` to."""

    expand: Callable[..., Function]
    layout: Layout = Layout()
    applies: Callable[[Call], bool] = lambda call: True


def applied(name: str, *operands: Any, **attributes: Any) -> Function:
    return apply(OPERATIONS[name], operands, **attributes)


def _log_softmax(x: Variable, axis: Any) -> Function:
    return x - ops.reduce_log_sum_exp(x, axis)


def _reduce(x: Any, axes: tuple[Any, ...], keepdims: bool, reduction: str) -> Function:
    """CNTK reduces several axes at once only if they are static, and kept."""
    static = tuple(axis for axis in axes if axis != BATCH_AXIS)
    x = applied("ReduceElements", x, axes=static, keepdims=True, reduction=reduction)
    x = x if keepdims else ops.squeeze(x, static)
    return x if static == axes else applied("ReduceElements", x, axes=(BATCH_AXIS,), keepdims=True, reduction=reduction)


def _is_mixed_reduction(call: Call) -> bool:
    axes = call.attributes["axes"]
    return len(axes) > 1 and (BATCH_AXIS in axes or not call.attributes["keepdims"])


def _gather(indices: Variable, table: Variable) -> Function:
    """CNTK's own takes only a table without dynamic axes."""
    chosen = ops.reshape(
        ops.one_hot(indices, table.shape[0]), (*indices.shape, table.shape[0], *[1] * len(table.shape[1:]))
    )
    return ops.reduce_sum(ops.element_select(chosen, table, 0), len(indices.shape), keepdims=False)


def _has_dynamic_table(call: Call) -> bool:
    indices, table = call.operands
    return bool(table.dynamic_axes) and min((*indices.shape, *table.shape), default=0) > 0


def _like(target: Variable, output: Variable) -> Any:
    """Losses take a target that differs from the output by axes of size 1."""
    own, other = ([size for size in x.shape if size != 1] for x in (target, output))
    is_reshaped = own == other and target.shape != output.shape and min(other, default=1) > 0
    return ops.reshape(target, output.shape) if is_reshaped else target


def _dot(scores: Any, labels: Any, axis: Any) -> Function:
    if len(scores.shape) == len(labels.shape) == 1 and labels.is_sparse:  # CNTK cannot multiply sparse elements
        return ops.times_transpose(scores, labels)
    return ops.reduce_sum(scores * labels, axis)


def _cross_entropy(scores: Variable, labels: Variable, axis: Any) -> Function:
    return ops.reduce_log_sum_exp(scores, axis) - _dot(scores, _like(labels, scores), axis)


def _classification_error(scores: Variable, labels: Variable, axis: Any, top: int) -> Function:
    labels = _like(labels, scores)
    if len(scores.shape) == 1:
        return 1 - _dot(ops.hardmax(scores), labels, axis)
    guesses = ops.equal(scores, ops.reduce_max(scores, axis))
    return ops.reduce_mean(ops.reduce_max(ops.not_equal(guesses, labels), axis))


def _local_response(x: Variable, depth_radius: int, bias: float, alpha: float, beta: float) -> Function:
    width = 2 * depth_radius + 1
    kernel = Constant(np.full((1, 1, width, *[1] * (len(x.shape) - 1)), alpha / width), dtype=x.dtype)
    squares = ops.reshape(x * x, 1, 0, 0)
    total = ops.convolution(kernel, squares, auto_padding=[False, *[True] * len(x.shape)])
    return x * ops.exp(-beta * ops.log(ops.squeeze(total, 0) + bias))


def _normalization(x: Variable, epsilon: float, across_channels: bool, scales: bool) -> Function:
    if x.shape == UNKNOWN_SHAPE:
        raise ValueError("mean_variance_normalization can be saved once it has been applied to an input")
    axes = normalized_axes(len(x.shape), across_channels) or None
    return standardized(x, epsilon, axes) if scales else x - ops.reduce_mean(x, axes)


def _has_axis(call: Call) -> bool:
    return call.attributes["axis"] not in (None, ALL_STATIC_AXES)


def _gather_in(attributes: Attributes) -> Attributes:
    return {"factors": None} | new_axis(attributes)


def _scatter_out(attributes: Attributes, call: Call) -> Attributes:
    return new_axes(attributes, call) | {"axes": None}


_AXIS = ("axis", "axis", AXIS)
_SEQUENCE_LAYOUTS = {
    "Sequence::Convolution": LAYOUTS["Convolution"],
    "Sequence::Gather": layout(*NEW_AXES, outgoing=new_axes, incoming=_gather_in),
    "Sequence::ReduceElements": layout(REDUCTION),
    "Sequence::Scatter": layout(
        *NEW_AXES, outgoing=_scatter_out, incoming=lambda attributes: {"factors": _gather_in(attributes)["factors"]}
    ),
    "Sequence::Slice": layout(("beginIndex", "begin", SIGNED), ("endIndex", "end", SIGNED)),
}
FORMS = {name: Form(expand, _SEQUENCE_LAYOUTS.get(name, Layout())) for name, expand in EXPANSIONS.items()} | {
    "ClassificationError": Form(
        _classification_error, layout(_AXIS, ("topN", "top", POSITIVE)), lambda call: call.attributes["top"] == 1
    ),
    "CrossEntropyWithSoftmax": Form(_cross_entropy, layout(_AXIS)),
    "Gather": Form(_gather, applies=_has_dynamic_table),
    "LocalResponseNormalization": Form(
        _local_response,
        layout(("depthRadius", "depth_radius", COUNT), *((key, key, DOUBLE) for key in ("bias", "alpha", "beta"))),
    ),
    "LogSoftmax": Form(_log_softmax, layout(_AXIS), _has_axis),
    "MeanVarianceNormalization": Form(
        _normalization,
        layout(
            ("epsilon", "epsilon", DOUBLE),
            ("useStatsAcrossChannels", "across_channels", FLAG),
            ("doVarianceScaling", "scales", FLAG),
        ),
    ),
    "ReduceElements": Form(
        _reduce,
        layout(("axisVec", "axes", listed(AXIS)), ("reductionKeepDimensions", "keepdims", FLAG), REDUCTION),
        _is_mixed_reduction,
    ),
    "Softmax": Form(lambda x, axis: ops.exp(_log_softmax(x, axis)), layout(_AXIS), _has_axis),
    "SquaredError": Form(lambda output, target: ops.reduce_sum(ops.square(output - target))),
}


def total(x: Any) -> Function:
    return ops.reduce_sum(x, ALL_AXES)


def _flat(x: Variable) -> Function:
    return ops.reshape(x, -1)


# CNTK's criteria of these names add up the whole minibatch, and take each sample for one vector.
COMPOSITIONS: dict[str, Callable[..., Function]] = {
    "ClassificationError": lambda *pair, top=1: total(
        applied("ClassificationError", *map(_flat, pair), axis=-1, top=top)
    ),
    "CrossEntropyWithSoftmax": lambda *pair: total(applied("CrossEntropyWithSoftmax", *map(_flat, pair), axis=-1)),
    "SquaredError": lambda *pair: total(applied("SquaredError", *map(_flat, pair))),
    "SumAll": total,
}
# Attributes that CNTK takes as further operands, which are constants.
AS_OPERANDS = {
    "ClassificationError": (2, ("top",)),
    "CosDistanceWithNegativeSamples": (2, ("shift", "num_negative_samples")),
}


def is_sequence_axis(axis: Any) -> bool:
    return isinstance(axis, Axis) and axis.is_sequence_axis
