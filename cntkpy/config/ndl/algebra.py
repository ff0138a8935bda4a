"""NDL's elementwise functions, products and rearrangements.

To NDL a vector is also a matrix of one column, so axes of size 1 in front of a NumPy shape mean nothing.
"""

from collections.abc import Callable
from functools import partial
from itertools import zip_longest
from math import prod
from typing import Any

import numpy as np

from cntkpy import ops
from cntkpy._formats.legacy.layouts import reshaped, with_rank
from cntkpy._graph.axis import ALL_AXES
from cntkpy._graph.calls import Shape
from cntkpy._graph.variables import Constant, InferredDimension, Variable
from cntkpy.config.ndl.functions import Call, function
from cntkpy.config.ndl.leaves import as_image

MAX_REGROUPING = 4096


def filled_in(shape: Shape, size: int) -> Shape:
    """The shape with `size` elements, if it has one size to infer; of several, the first takes all there is."""
    rest = [size // prod(own for own in shape if own > 0)]
    return tuple(own if own > 0 else rest.pop() if rest else 1 for own in shape[::-1])[::-1] if size > 0 else shape


def broadcast_operands(call: Call) -> list[Variable]:
    shapes = [call.shape(position) for position in range(call.count)]
    sizes = [[size for size in axis if size] for axis in zip_longest(*(shape[::-1] for shape in shapes))]
    operands = [
        call.operand(position, [own if own > 0 else max(sizes[len(shape) - 1 - i]) for i, own in enumerate(shape)])
        for position, shape in enumerate(shapes)
    ]
    ranks = [len(x.shape) for x in operands if x.dynamic_axes]
    return [with_rank(x, max(ranks)) if ranks and len(x.shape) > max(ranks) else x for x in operands]


def _elementwise(compute: Callable[..., Any], call: Call) -> Any:
    return compute(*broadcast_operands(call))


_ELEMENTWISE: dict[str, dict[str, Callable[..., Any]]] = {
    "x": {
        "Abs": ops.abs,
        "Acos": ops.acos,
        "Asin": ops.asin,
        "Asinh": ops.asinh,
        "Atanh": ops.atanh,
        "Cosine Cos": ops.cos,
        "Cosh": ops.cosh,
        "Exp": ops.exp,
        "Floor": ops.floor,
        "Hardmax": ops.hardmax,
        "Log": ops.log,
        "LogSoftmax": ops.log_softmax,
        "Negate": ops.negate,
        "Pass": ops.alias,
        "Reciprocal": ops.reciprocal,
        "RectifiedLinear ReLU": ops.relu,
        "Sigmoid": ops.sigmoid,
        "Sin": ops.sin,
        "Sinh": ops.sinh,
        "Softmax": ops.softmax,
        "Sqrt": ops.sqrt,
        "StopGradient": ops.stop_gradient,
        "Tanh": ops.tanh,
    },
    "a, b": {
        "ElementTimes Scale RowElementTimes ColumnElementTimes": ops.element_times,
        "Equal": ops.equal,
        "Greater": ops.greater,
        "GreaterEqual": ops.greater_equal,
        "Less": ops.less,
        "LessEqual": ops.less_equal,
        "LogPlus": ops.log_add_exp,
        "Minus": ops.minus,
        "NotEqual": ops.not_equal,
        "Plus": ops.plus,
    },
    "condition, then, otherwise": {"If": ops.element_select},
    "min, max, x": {"Clip": lambda low, high, x: ops.clip(x, low, high)},
    "x, mean, invStdDev": {
        "PerDimMeanVarNormalization PerDimMVNorm": lambda x, mean, factor: (x - mean) * factor,
        "PerDimMeanVarDeNormalization PerDimMVDeNorm": lambda x, mean, factor: x / factor + mean,
    },
}
for usage, table in _ELEMENTWISE.items():
    for names, compute in table.items():
        function(names, usage)(partial(_elementwise, compute))


def in_ndl_order(shape: Shape) -> str:
    return f"[{' x '.join(str(max(size, 0)) for size in reversed(shape))}]"


def _product(matrix: Any, x: Any) -> Any:
    """The matrix, or a tensor whose first NDL axis is the rows, takes as many of x's axes as its columns cover."""
    inner = prod(matrix.shape[:-1])
    mapped = next((n for n in reversed(range(len(x.shape))) if prod(x.shape[n:]) == inner), len(x.shape))
    if prod(x.shape[mapped:]) != inner or (x.shape and mapped == len(x.shape) and len(matrix.shape) > 1):
        raise ValueError(f"a matrix {in_ndl_order(matrix.shape)} cannot multiply {in_ndl_order(x.shape)}")
    return ops.times(reshaped(x, (*x.shape[:mapped], inner)), reshaped(matrix, (inner, prod(matrix.shape[-1:]))))


def _right_factor(call: Call, inner: int) -> Variable:
    shape = call.shape(1)
    return call.operand(1, (*shape[:-1], inner))


@function("Times", "matrix, x")
def _times(call: Call) -> Any:
    shape = call.shape(0)
    x = _right_factor(call, prod(shape[:-1]) if min(shape[:-1], default=1) > 0 else InferredDimension)
    # A matrix takes all of a sample, such as an image, but only the rows of another matrix.
    inner = x.shape if x.dynamic_axes else x.shape[-1:]
    columns = inner if len(inner) == len(shape) - 1 else filled_in(shape[:-1], prod(inner))
    return _product(call.operand(0, (*columns, *shape[-1:])), x)


def _transposed(x: Any) -> Any:
    return ops.swapaxes(with_rank(x, max(2, len(x.shape))), -1, -2)


@function("TransposeTimes", "matrix, x")
def _transpose_times(call: Call) -> Any:
    shape = call.shape(0)
    x = _right_factor(call, shape[-1] if shape else 1)
    return _product(_transposed(call.operand(0, (*shape[:-1], *x.shape[-1:]))), x)


function("Transpose", "x")(lambda call: _transposed(call.operand(0)))


@function("DiagTimes", "diagonal, x")
def _diag_times(call: Call) -> Any:
    diagonal, x = broadcast_operands(call)
    if (prod(diagonal.shape),) != x.shape[-1:] or diagonal.shape[-1:] != x.shape[-1:]:
        raise ValueError(f"{in_ndl_order(diagonal.shape)} is not a column with the rows of {in_ndl_order(x.shape)}")
    return diagonal * x


@function("LookupTable", "table, x")
def _lookup_table(call: Call) -> Any:
    """A sample may hold several words, one after the other."""
    x = call.operand(1)
    table = call.operand(0, (prod(x.shape), *call.shape(0)[-1:]))
    words = prod(x.shape) // prod(table.shape[:-1])
    if words <= 1 or prod(x.shape) % words:
        return _product(table, x)
    return ops.reshape(_product(table, reshaped(x, (words, prod(x.shape) // words))), -1)


@function("KhatriRaoProduct ColumnwiseCrossProduct", "a, b")
def _khatri_rao(call: Call) -> Any:
    a, b = (ops.reshape(x, -1) if x.dynamic_axes else with_rank(x, 1) for x in map(call.operand, range(2)))
    outer = ops.reshape(a, (*a.shape[:-1], 1, -1)) * ops.reshape(b, (*b.shape, 1))
    return ops.reshape(outer, (*outer.shape[:-2], -1))


@function("RowSlice", "start, count, x")
def _row_slice(call: Call) -> Any:
    start, count, x = call.integer(0), call.integer(1, least=1), call.operand(2)
    if start + count > prod(x.shape[-1:]):
        raise ValueError(f"rows {start} to {start + count - 1} are not all in {x.name}, {in_ndl_order(x.shape)}")
    return ops.slice(x, -1, start, start + count)


function("RowStack", "parts...")(lambda call: ops.splice(*map(call.operand, range(call.count)), axis=-1))


@function("RowRepeat", "x, count")
def _row_repeat(call: Call) -> Any:
    """CNTK repeats the last axis of a sample, and the rows of a matrix."""
    x, count = call.operand(0), call.integer(1, least=1)
    shape = x.shape or (1,)
    axis = 0 if x.dynamic_axes else len(shape) - 1
    ones = Constant(1, (count, *[1] * (len(shape) - axis)), call.dtype)
    repeated = reshaped(x, (*shape[:axis], 1, *shape[axis:])) * ones
    return ops.reshape(repeated, (*shape[:axis], count * shape[axis], *shape[axis + 1 :]))


@function("Diagonal", "matrix")
def _diagonal(call: Call) -> Any:
    """As one row."""
    x = call.operand(0)
    if len(x.shape) != 2 or x.shape[0] != x.shape[1]:
        raise ValueError(f"{in_ndl_order(x.shape)} is not a square matrix")
    return ops.slice(ops.reshape(x, (-1, 1)), 0, 0, 0, x.shape[0] + 1)


def _turns(like: Any, period: int, dtype: Any) -> Any:
    """At step t of the sequence, the one-hot vector of t modulo the period."""
    turned = ops.placeholder(period, like.dynamic_axes)
    now = ops.sequence.past_value(turned, Constant(np.arange(period) == 0, dtype=dtype))
    return now.replace_placeholders({turned: ops.splice(now[-1], now[:-1]) + ops.zeros_like(like[0])})


def _regrouped(x: Any, rows: int, dtype: Any) -> Any:
    """Vectors joined or cut into steps of so many rows, on a new sequence axis."""
    factor, remainder = divmod(max(rows, *x.shape), min(rows, *x.shape))
    if remainder or factor > MAX_REGROUPING:
        raise ValueError(f"{rows} rows are not a multiple or a divisor, by up to {MAX_REGROUPING}, of {x.shape[0]}")
    if rows > x.shape[0]:
        window = ops.splice(*(ops.sequence.delay(x, time_step=-step) for step in range(factor)))
        return ops.sequence.gather(window, _turns(x, factor, dtype)[0])
    repeated = ops.sequence.gather(x, ops.ones_like(x[0]) * factor)
    return ops.times(_turns(repeated, factor, dtype), ops.reshape(repeated, (factor, rows)))


@function("Reshape", "x, rows")
def _reshape(call: Call) -> Any:
    x, rows = call.operand(0), call.integer(1, least=1)
    image = tuple(call.integer(key) or InferredDimension for key in ("imageChannels", "imageHeight", "imageWidth"))
    sample = as_image(call, filled_in(image, rows)) if max(image) > 0 else (rows,)
    if prod(sample) != rows or image.count(InferredDimension) == 2:
        raise ValueError(f"two or three of imageWidth, imageHeight and imageChannels must make up the {rows} rows")
    if not x.dynamic_axes:
        return ops.reshape(x, (-1, *sample))
    return ops.reshape(x if rows == prod(x.shape) else _regrouped(ops.reshape(x, -1), rows, call.dtype), sample)


function("ReconcileDynamicAxis", "x, like")(lambda call: ops.reconcile_dynamic_axes(call.operand(0), call.operand(1)))


@function("Dropout", "x")
def _dropout(call: Call) -> Any:
    """Its seed is the network's own, and not the next of the process."""
    settings = call.graph.settings
    return ops.dropout(call.operand(0), settings.dropout_rate, settings.seed_offset + call.graph.seeds[call.node])


def summed(x: Any) -> Any:
    """Over the whole minibatch."""
    return ops.reduce_sum(x, ALL_AXES)


@function("SumColumnElements", "x")
def _sum_columns(call: Call) -> Any:
    x = call.operand(0)
    return ops.reduce_sum(ops.reshape(x, -1) if x.dynamic_axes else x, -1)


function("SumElements", "x")(lambda call: summed(call.operand(0)))
