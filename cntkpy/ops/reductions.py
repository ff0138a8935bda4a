"""Operations along axes: reductions and softmax."""

from collections.abc import Callable
from typing import Any

from cntkpy import _ir as ir
from cntkpy._graph.axis import ALL_AXES, ALL_STATIC_AXES, BATCH_AXIS, static_index
from cntkpy._graph.calls import Operation
from cntkpy._graph.function import Function, apply

__all__ = ["log_softmax", "reduce_log_sum_exp", "reduce_max", "reduce_mean", "reduce_sum", "softmax"]

_FOLDS = {"Sum": "sum", "Mean": "sum", "Max": "max", "Min": "min", "Prod": "product", "LogSum": "log_sum"}


def _reduce(x: ir.Node, axes: tuple[Any, ...], keepdims: bool, reduction: str) -> ir.Node:
    every = ALL_AXES in axes or ALL_STATIC_AXES in axes
    over_rows = ALL_AXES in axes or BATCH_AXIS in axes
    if BATCH_AXIS in axes and x.rows != ir.BATCH:
        raise ValueError("the batch axis can be reduced only if it is the only dynamic axis")
    rank = len(x.shape)
    static = set(range(rank)) if every else {static_index(axis, rank) for axis in axes if axis != BATCH_AXIS}
    result = ir.reduce(x, static, over_rows, _FOLDS[reduction])
    if reduction == "Mean":
        count = x.size // result.size
        result = result / (ir.sum_all(ir.filled(count, ir.Type(x.dtype, (), x.rows))) if over_rows else count)
    if keepdims and not every:
        return result
    return ir.reshape(result, [size for axis, size in enumerate(x.shape) if axis not in static])


def along_last_axis(compute: Callable[..., ir.Node], axis: Any, *operands: ir.Node) -> ir.Node:
    """Apply something that works along the last axis to another axis."""
    rank = len(operands[0].shape)
    order = list(range(rank))
    position = static_index(axis, rank)
    order[position], order[-1] = order[-1], order[position]
    return ir.transpose(compute(*(ir.transpose(operand, order) for operand in operands)), order)


def _softmax(x: ir.Node, axis: Any, log: bool) -> ir.Node:
    if axis is None or axis == ALL_STATIC_AXES:
        return ir.reshape(ir.softmax(ir.reshape(x, (x.size,)), log), x.shape)
    return along_last_axis(lambda scores: ir.softmax(scores, log), axis, x)


_REDUCE = Operation("ReduceElements", _reduce)
_SOFTMAX = Operation("Softmax", lambda x, axis: _softmax(x, axis, log=False))
_LOG_SOFTMAX = Operation("LogSoftmax", lambda x, axis: _softmax(x, axis, log=True))


def _reduction(reduction: str, x: Any, axis: Any, keepdims: bool, name: str) -> Function:
    axes = tuple(axis) if isinstance(axis, list | tuple) else (ALL_STATIC_AXES if axis is None else axis,)
    return apply(_REDUCE, [x], name, axes=axes, keepdims=bool(keepdims), reduction=reduction)


def reduce_sum(x: Any, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """The sum over an axis or a list of axes. Without an axis, a scalar for each sample.

    >>> C.reduce_sum([[1, 2], [3, 4]], 1).eval().tolist()
    [[3.0], [7.0]]
    """
    return _reduction("Sum", x, axis, keepdims, name)


def reduce_mean(x: Any, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """The mean, over axes as in `reduce_sum`.

    >>> C.reduce_mean([1, 2]).eval().tolist()
    1.5
    """
    return _reduction("Mean", x, axis, keepdims, name)


def reduce_max(x: Any, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """The maximum, over axes as in `reduce_sum`. Each tied maximum gets the whole gradient.

    >>> C.reduce_max([1, 5, 2]).eval().tolist()
    5.0
    """
    return _reduction("Max", x, axis, keepdims, name)


def reduce_log_sum_exp(x: Any, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """log(sum(exp(x))) without overflow, over axes as in `reduce_sum`.

    >>> C.reduce_log_sum_exp([500, 0]).eval().tolist()
    500.0
    """
    return _reduction("LogSum", x, axis, keepdims, name)


def softmax(x: Any, axis: Any = None, name: str = "") -> Function:
    """exp(x) scaled to sum to 1 along an axis, or over the whole sample.

    >>> C.softmax([3, 3]).eval().tolist()
    [0.5, 0.5]
    """
    return apply(_SOFTMAX, [x], name, axis=axis)


def log_softmax(x: Any, axis: Any = None, name: str = "") -> Function:
    """The logarithm of `softmax`, without underflow.

    >>> C.log_softmax([0, -200]).eval().tolist()
    [0.0, -200.0]
    """
    return apply(_LOG_SOFTMAX, [x], name, axis=axis)
