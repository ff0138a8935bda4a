"""Operations along axes: reductions, the positions of extremes, and softmax."""

from collections.abc import Callable
from math import prod
from typing import Any, Protocol

from cntkpy import _ir as ir
from cntkpy._graph.axis import ALL_AXES, ALL_STATIC_AXES, BATCH_AXIS, UNKNOWN_ROWS, Axis, static_index
from cntkpy._graph.calls import Operation
from cntkpy._graph.function import Function, apply
from cntkpy.ops import elementwise
from cntkpy.ops.broadcasting import guess_broadcast, published
from cntkpy.ops.composites import composite

__all__ = [
    "argmax",
    "argmin",
    "hardmax",
    "log_softmax",
    "reduce_l1",
    "reduce_l2",
    "reduce_log_sum_exp",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
    "reduce_sum_square",
    "softmax",
]

FOLDS = {"Sum": "sum", "Mean": "sum", "Max": "max", "Min": "min", "Prod": "product", "LogSum": "log_sum"}
_LEAST_LINE = 16


def along_last_axis(compute: Callable[..., ir.Node], axis: Any, *operands: ir.Node) -> ir.Node:
    """Apply something that works along the last axis to another axis."""
    rank = len(operands[0].shape)
    order = list(range(rank))
    position = static_index(axis, rank)
    order[position], order[-1] = order[-1], order[position]
    return ir.transpose(compute(*(ir.transpose(operand, order) for operand in operands)), order)


def _argmax_along(x: ir.Node, axis: int) -> ir.Node:
    # With long lines after the axis, two reductions beat moving the axis to the end.
    if prod(x.shape[axis + 1 :]) < _LEAST_LINE:
        return along_last_axis(ir.argmax, axis, x)
    x, size = ir.detach(ir.dense(x)), x.shape[axis]
    places = ir.count_up(ir.Type(x.dtype, (size, *[1] * len(x.shape[axis + 1 :]))))
    is_best = ir.scalar.equal(x, ir.reduce(x, [axis], fold="max")) + ir.scalar.not_equal(x, x)
    return ir.reduce(ir.scalar.cond(is_best, places, size), [axis], fold="min")


def _reduce(x: ir.Node, axes: tuple[Any, ...], keepdims: bool, reduction: str) -> ir.Node:
    every = ALL_AXES in axes or ALL_STATIC_AXES in axes
    over_rows = ALL_AXES in axes or BATCH_AXIS in axes
    if any(isinstance(axis, Axis) and axis.is_sequence_axis for axis in axes):
        raise ValueError("a sequence axis is reduced by `sequence.reduce_sum` or `sequence.reduce_max`")
    if BATCH_AXIS in axes and x.rows not in (ir.BATCH, UNKNOWN_ROWS):
        raise ValueError("the batch axis can be reduced only if it is the only dynamic axis")
    rank = len(x.shape)
    static = set(range(rank)) if every else {static_index(axis, rank) for axis in axes if axis != BATCH_AXIS}
    if reduction in FOLDS:
        result = ir.reduce(x, static, over_rows, FOLDS[reduction])
    elif over_rows or not (every or len(static) == 1):
        raise ValueError("the position of an extreme is along one static axis, or in the whole sample")
    else:
        x = x if reduction == "Argmax" else -x
        result = ir.argmax(ir.reshape(x, (x.size,))) if every else _argmax_along(x, *static)
    if reduction == "Mean":
        count = x.size // result.size
        result = result / (ir.sum_all(ir.filled(count, ir.Type(x.dtype, (), x.rows))) if over_rows else count)
    if keepdims:
        return ir.reshape(result, [1 if axis in static else size for axis, size in enumerate(x.shape)])
    return ir.reshape(result, [size for axis, size in enumerate(x.shape) if axis not in static])


def _within_sample(compute: Callable[[ir.Node], ir.Node], x: ir.Node, axis: Any = None) -> ir.Node:
    if axis is not None and axis != ALL_STATIC_AXES and x.shape:
        return along_last_axis(compute, axis, x)
    # Without dynamic axes, CNTK takes each line along the last axis for a sample.
    return compute(x) if x.rows is None and x.shape else ir.reshape(compute(ir.reshape(x, (x.size,))), x.shape)


def _log_softmax(x: ir.Node, axis: Any) -> ir.Node:
    if axis == BATCH_AXIS:
        return x - _reduce(x, (axis,), True, "LogSum")
    return _within_sample(lambda scores: ir.softmax(scores, log=True), x, axis)


def _first_maximum(x: ir.Node) -> ir.Node:
    return ir.scalar.equal(ir.count_up(ir.Type(x.dtype, x.shape[-1:])), ir.argmax(x))


_REDUCE = Operation("ReduceElements", _reduce)
_SOFTMAX = Operation("Softmax", lambda x, axis: _within_sample(ir.softmax, x, axis), guess_shape=guess_broadcast)
_LOG_SOFTMAX = Operation("LogSoftmax", _log_softmax, guess_shape=guess_broadcast)
_HARDMAX = Operation("Hardmax", lambda x: _within_sample(_first_maximum, x), guess_shape=guess_broadcast)


def _listed(axis: Any) -> tuple[Any, ...]:
    return tuple(axis) if isinstance(axis, list | tuple) else (ALL_STATIC_AXES if axis is None else axis,)


def _how(axis: Any, keepdims: bool = True) -> dict[str, Any]:
    """A whole sample is reduced to a scalar, whatever `keepdims` says."""
    axes = _listed(axis)
    return {"axes": axes, "keepdims": bool(keepdims) and ALL_AXES not in axes and ALL_STATIC_AXES not in axes}


class Reduction(Protocol):
    def __call__(self, x: Any, axis: Any = None, keepdims: bool = True, name: str = "") -> Function: ...


def _reduction(
    public_name: str, op_name: str, summary: str, result: str, definition: Callable[..., Function] | None = None
) -> Reduction:
    def reduction(x: Any, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
        attributes = _how(axis, keepdims)
        if definition is None:
            return apply(_REDUCE, [x], name, **attributes, reduction=op_name)
        return composite(op_name, lambda x: definition(x, axis, keepdims), [x], name, **attributes)

    summary += (
        "\n\n`axis` is a static axis, the batch axis, a list of those, or `Axis.all_axes()`. Static axes that it names"
        "\nstay at size 1 if `keepdims`. Without an axis, the result is a scalar for each sample."
    )
    return published(reduction, public_name, summary, "[[3, -4], [0, 1]], 1", result)


reduce_sum = _reduction("reduce_sum", "Sum", "The sum.", "[[-1.0], [1.0]]")
reduce_mean = _reduction("reduce_mean", "Mean", "The mean.", "[[-0.5], [0.5]]")
reduce_max = _reduction("reduce_max", "Max", "The maximum. Each tied one gets the whole gradient.", "[[3.0], [1.0]]")
reduce_min = _reduction("reduce_min", "Min", "The minimum. Each tied one gets the whole gradient.", "[[-4.0], [0.0]]")
reduce_prod = _reduction("reduce_prod", "Prod", "The product.", "[[-12.0], [0.0]]")
reduce_log_sum_exp = _reduction(
    "reduce_log_sum_exp", "LogSum", "log(sum(exp(x))), without overflow.", "[[3.001], [1.313]]"
)
reduce_l1 = _reduction(
    "reduce_l1", "ReduceL1", "The sum of magnitudes.", "[[7.0], [1.0]]", lambda x, *how: reduce_sum(abs(x), *how)
)
reduce_sum_square = _reduction(
    "reduce_sum_square",
    "ReduceSumSquare",
    "The sum of squares.",
    "[[25.0], [1.0]]",
    lambda x, *how: reduce_sum(x * x, *how),
)
reduce_l2 = _reduction(
    "reduce_l2",
    "ReduceL2",
    "The Euclidean norm.",
    "[[5.0], [1.0]]",
    lambda x, *how: elementwise.sqrt(reduce_sum(x * x, *how)),
)


def argmax(x: Any, axis: Any = None, name: str = "") -> Function:
    """The position of the first maximum along an axis, which stays at size 1, or in the flattened sample.

    >>> C.argmax([[1, 5], [7, 7]], 1).eval().tolist()
    [[1.0], [0.0]]
    """
    return apply(_REDUCE, [x], name, **_how(axis), reduction="Argmax")


def argmin(x: Any, axis: Any = None, name: str = "") -> Function:
    """As `argmax`, for the first minimum.

    >>> C.argmin([[4, 5], [2, 7]]).eval().tolist()
    2.0
    """
    return apply(_REDUCE, [x], name, **_how(axis), reduction="Argmin")


def hardmax(x: Any, name: str = "") -> Function:
    """1 at the first maximum of the sample, and 0 elsewhere.

    >>> C.hardmax([1, 3, 3]).eval().tolist()
    [0.0, 1.0, 0.0]
    """
    return apply(_HARDMAX, [x], name)


def softmax(x: Any, axis: Any = None, name: str = "") -> Function:
    """exp(x) scaled to sum to 1 along an axis, or over the whole sample.

    >>> C.softmax([3, 3]).eval().tolist()
    [0.5, 0.5]
    """
    return apply(_SOFTMAX, [x], name, axis=axis)


def log_softmax(x: Any, axis: Any = None, name: str = "") -> Function:
    """The logarithm of `softmax`, without underflow. The axis is by default the last, and may be the batch axis.

    >>> C.log_softmax([0, -200]).eval().tolist()
    [0.0, -200.0]
    """
    return apply(_LOG_SOFTMAX, [x], name, axis=-1 if axis is None else axis)
