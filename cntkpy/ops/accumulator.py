"""The epoch accumulator."""

from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from cntkpy import _ir as ir
from cntkpy._graph.accumulators import EPOCH_ACCUMULATOR, totals_of
from cntkpy._graph.calls import Context, Operation, Shape
from cntkpy._graph.function import Function, apply
from cntkpy._ir.elementwise import ELEMENTWISE

__all__ = ["epoch_accumulator"]


def _refuse_gradient(*nodes: ir.Node) -> NoReturn:
    raise ValueError("epoch_accumulator has no gradient: use it in a metric, or under stop_gradient")


def _refuse_open_shape(shape: Shape) -> NoReturn:
    raise ValueError(f"the samples must have a fixed shape, not {shape}")


_WITHOUT_GRADIENT = replace(ELEMENTWISE["copy"], gradient=_refuse_gradient)


def _accumulate(context: Context, x: ir.Node) -> ir.Node:
    if x.rows is None:
        raise ValueError("the operand has no batch or sequence axis to average over")
    old_sum, old_count = map(ir.state, totals_of(context.call, x.shape))
    total = old_sum + ir.cast(ir.reduce(x, (), over_rows=True), np.float64)
    count = old_count + ir.sum_all(ir.filled(1, ir.Type(np.dtype(np.float64), (), x.rows)))
    context.effects.extend([ir.store(old_sum, total), ir.store(old_count, count)])
    return _WITHOUT_GRADIENT(ir.cast(total / count, x.dtype))


_EPOCH_ACCUMULATOR = Operation(EPOCH_ACCUMULATOR, _accumulate, _refuse_open_shape, takes_context=True)


def epoch_accumulator(x: Any, name: str = "") -> Function:
    """The mean of all the samples of x since the epoch began. Every evaluation adds its samples.

    The result has no batch or sequence axis, and no gradient. `Function.on_epoch_start` begins a new epoch, and so do
    the training and test loops and `ModelEvaluator.start`.

    >>> mean = C.epoch_accumulator(C.input_variable(1))
    >>> mean.eval([[1], [2], [3]]).tolist(), mean.eval([[10]]).tolist()
    ([2.0], [4.0])
    >>> mean.on_epoch_start()
    >>> mean.eval([[10]]).tolist()
    [10.0]
    """
    return apply(_EPOCH_ACCUMULATOR, [x], name)
