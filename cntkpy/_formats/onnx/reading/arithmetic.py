"""Elementwise operators, products and reductions. Booleans and integers are computed as real numbers."""

from collections.abc import Callable
from functools import partial, reduce
from math import pi, prod, sqrt
from typing import Any

import numpy as np
from onnx import helper

from cntkpy import ops, random
from cntkpy._formats.onnx.reading.shapes import gather, reshape, squeeze, transpose, unsqueeze
from cntkpy._formats.onnx.reading.tensors import (
    BATCH,
    Reader,
    Sizes,
    Tensor,
    Value,
    check_size,
    common_layout,
    integers,
    known,
    position,
    tagged,
)
from cntkpy._graph.axis import BATCH_AXIS
from cntkpy.ops.sequence.reductions import reduce_steps

Operator = Callable[..., Any]


def _elementwise(compute: Operator, fold: Operator | None = None, takes_sizes: bool = False) -> Operator:
    """`compute` takes variables and the attributes. `fold`, which takes arrays, is for what shapes are made with.

    An operator that `takes_sizes` gives on the primes what it would give on the sizes that they stand for.
    """

    def operator(r: Reader, *values: Value, **attributes: Any) -> Value:
        if fold and all(isinstance(x, np.ndarray) for x in values):
            check_size(np.broadcast_shapes(*(x.shape for x in values)))
            if any(isinstance(x, Sizes) and (x.dtype.kind == "f" or not takes_sizes) for x in values):
                raise ValueError("it computes with the size of a dynamic axis")
            with np.errstate(all="ignore"):
                return tagged(fold(*values, **attributes), *values)
        return r.combined(partial(compute, **attributes), *values)

    return operator


def _test(operator: Operator) -> Operator:
    """Its result counts as whole numbers, whatever the operands are."""

    def tested(r: Reader, a: Value, b: Value) -> Value:
        result = operator(r, a, b)
        return result._replace(is_integer=True) if isinstance(result, Tensor) else result

    return tested


def _sign(x: Any) -> Any:
    return ops.greater(x, 0) - ops.less(x, 0)


def _truncated(x: Any) -> Any:
    return _sign(x) * ops.floor(ops.abs(x))


def _round(x: Any) -> Any:
    """Halves go to the even neighbour."""
    up = ops.round(x)
    return up - ops.equal(up - x, 0.5) * (up - 2 * ops.floor(up * 0.5))


def _erf(x: Any) -> Any:
    """Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7."""
    t = ops.reciprocal(1 + 0.3275911 * ops.abs(x))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    return _sign(x) * (1 - series * ops.exp(-x * x))


def _gelu(x: Any, approximate: str = "none") -> Any:
    curve = ops.tanh(sqrt(2 / pi) * (x + 0.044715 * x * x * x)) if approximate == "tanh" else _erf(x * sqrt(0.5))
    return 0.5 * x * (1 + curve)


def _quotient(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / b if a.dtype.kind == "f" else np.sign(a) * np.sign(b) * (np.abs(a) // np.abs(b))


def _whole_quotient(a: Any, b: Any) -> Any:
    # Division multiplies by a reciprocal, which may land just under a whole number.
    return _sign(a) * _sign(b) * ops.floor((ops.abs(a) + 0.5) / ops.abs(b))


def _divide(r: Reader, a: Value, b: Value) -> Value:
    is_exact = isinstance(a, Sizes) and isinstance(b, np.ndarray) and bool(b.all()) and not (a % b).any()
    return _elementwise(_whole_quotient if _is_integer(b) else ops.element_divide, _quotient, is_exact)(r, a, b)


def _remainder(r: Reader, a: Value, b: Value, fmod: int = 0) -> Value:
    def compute(x: Any, y: Any) -> Any:
        rest = x - y * (_whole_quotient(x, y) if _is_integer(b) else _truncated(x / y))
        return rest if fmod else rest + y * ops.less(rest * y, 0)

    return _elementwise(compute, np.fmod if fmod else np.mod)(r, a, b)


def _is_integer(x: Value) -> bool:
    return x.is_integer if isinstance(x, Tensor) else x.dtype.kind in "iu"


def _cast(r: Reader, x: Value, to: int, saturate: int = 1) -> Value:
    dtype = helper.tensor_dtype_to_np_dtype(to)
    if dtype.kind not in "biuf":
        raise ValueError(f"it casts to {dtype}")
    if isinstance(x, np.ndarray):
        with np.errstate(all="ignore"):
            return tagged(x.astype(dtype), x)
    if dtype.kind == "f":
        return Tensor(r.variable(x, np.float64 if dtype == np.float64 else np.float32), x.layout)
    whole = (
        ops.not_equal(x.variable, 0) if dtype.kind == "b" else x.variable if x.is_integer else _truncated(x.variable)
    )
    return x._replace(is_integer=True).holding(whole)


def _cast_like(r: Reader, x: Value, like: Value, saturate: int = 1) -> Value:
    dtype = like.dtype if isinstance(like, np.ndarray) else np.int64 if like.is_integer else like.variable.dtype
    return _cast(r, x, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _clip(r: Reader, x: Value, min: Any = None, max: Any = None) -> Value:
    for bound, name in ((min, "Max"), (max, "Min")):
        if bound is not None:
            x = OPERATORS[name](r, x, np.array(bound, np.float32) if isinstance(bound, float) else bound)
    return x


def _dropout(r: Reader, x: Value, ratio: Any = 0.5, training_mode: Any = None, seed: int = 0) -> list[Value]:
    if training_mode is not None and known(training_mode).any():
        raise ValueError("it is in training mode")
    x = r.tensor(x)
    return [x.holding(ops.dropout(x.variable, float(known(ratio).item()))), x.holding(ops.ones_like(x.variable))]


def _random_like(draw: Operator) -> Operator:
    def operator(r: Reader, like: Value, dtype: int = 0, seed: float = 0, **settings: float) -> Tensor:
        return r.tensor(like).holding(draw(r.whole(like), **settings))

    return operator


def _reduced(r: Reader, x: Tensor, axes: list[int], name: str) -> Tensor:
    """With the axes kept at size 1."""
    reduction = getattr(ops, "reduce_log_sum_exp" if name == "LogSum" else f"reduce_{name.lower()}")
    dynamic, static = [p for axis in axes for p in x.layout[axis]], [x.static_axis(i) for i in axes if not x.layout[i]]
    result: Any = r.whole(x) if dynamic else x.variable
    result = reduction(result, static) if static else result
    if any(prime != BATCH for prime in dynamic):
        result = reduce_steps(result, name)
    if BATCH in dynamic:
        result = reduction(result, BATCH_AXIS)
    dropped = [axis for axis in axes if x.layout[axis]]
    return r.tensor(unsqueeze(r, x.holding(result, [a for i, a in enumerate(x.layout) if i not in dropped]), dropped))


def _reduction(name: str, before: Operator | None = None, after: Operator | None = None) -> Operator:
    def operator(r: Reader, x: Value, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Value:
        listed = sorted({position(axis, x.ndim) for axis in ([] if axes is None else integers(axes))})
        listed = listed or ([] if noop_with_empty_axes else list(range(x.ndim)))
        if isinstance(x, np.ndarray) and x.dtype.kind in "iu" and not (before or after) and name in ("Sum", "Prod"):
            return tagged(getattr(np, name.lower())(x, tuple(listed), keepdims=bool(keepdims)).astype(x.dtype), x)
        x = r.tensor(x)
        x = _reduced(r, x.holding(before(x.variable)) if before else x, listed, name)
        x = x.holding(after(x.variable)) if after else x
        x = x.holding(_truncated(x.variable)) if x.is_integer and (after or name in ("Mean", "LogSum")) else x
        return x if keepdims else squeeze(r, x, listed)

    return operator


def _extreme(find: Operator) -> Operator:
    def operator(r: Reader, x: Value, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
        x = r.tensor(x)._replace(is_integer=True)
        own = x.static_axis(axis)
        found = find(ops.slice(x.variable, own, 0, 0, -1) if select_last_index else x.variable, own)
        result = x.holding(ops.reduce_sum(ops.ones_like(x.variable), own) - 1 - found if select_last_index else found)
        return result if keepdims else squeeze(r, result, [axis])

    return operator


def _top_k(r: Reader, x: Value, k: Any, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Tensor]:
    x, [count] = r.tensor(x), integers(k)
    own = x.static_axis(axis) - len(x.variable.shape)
    values, places = ops.top_k(x.variable if largest else -x.variable, count, own).outputs
    return [x.holding(values if largest else -values), x._replace(is_integer=True).holding(places)]


def _along_axis(compute: Operator) -> Operator:
    def operator(r: Reader, x: Value, axis: int | None = None) -> Value:
        x = r.tensor(x)
        axis = position((-1 if r.opset >= 13 else 1) if axis is None else axis, x.ndim)
        # Before opset 13, the later axes count as part of this one.
        flat = x if r.opset >= 13 else r.tensor(reshape(r, x, [*x.shape[:axis], prod(x.shape[axis:])]))
        if flat.layout[axis] and compute is not _hardmax:
            shifted = r.combined(ops.minus, flat, _reduced(r, flat, [axis], "LogSum"))
            result = shifted.holding(ops.exp(shifted.variable)) if compute is ops.softmax else shifted
        else:
            result = flat.holding(compute(flat.variable, flat.static_axis(axis)))
        return reshape(r, result, x.shape)

    return operator


def _hardmax(x: Any, axis: int) -> Any:
    return ops.one_hot(ops.squeeze(ops.argmax(x, axis), axis), x.shape[axis], axis=axis)


def matmul(r: Reader, a: Value, b: Value) -> Value:
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(2, b.ndim)]:
        raise ValueError("the inner sizes of its operands differ")
    if b.ndim == 1:
        return squeeze(r, matmul(r, a, unsqueeze(r, b, [1])), [-1])
    if a.ndim == 1:
        return squeeze(r, matmul(r, unsqueeze(r, a, [0]), b), [-2])
    layout = common_layout(*(x._replace(layout=x.layout[:-2]) for x in map(r.tensor, (a, b))))
    left, right = r.tensor(a), r.tensor(b)
    if any(right.layout[-2:]) or len(right.variable.shape) > 2 or (right.dynamic and left.layout[-2]):
        terms = r.combined(ops.element_times, unsqueeze(r, left, [-1]), unsqueeze(r, right, [-3]))
        return squeeze(r, _reduced(r, terms, [terms.ndim - 2], "Sum"), [-2])
    layout += left.layout[-2:]
    return Tensor(ops.times(r.without_axes(left, layout, right.variable.dtype), right.variable).output, layout)


def _gemm(
    r: Reader,
    a: Value,
    b: Value,
    c: Value | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    result = matmul(r, transpose(r, a) if transA else a, transpose(r, b) if transB else b)
    result = result if alpha == 1 else r.combined(lambda x: x * alpha, result)
    return result if c is None else r.combined(lambda x, y: x + (y if beta == 1 else y * beta), result, c)


def _one_hot(r: Reader, indices: Value, depth: Value, values: Value, axis: int = -1) -> Value:
    [count] = integers(depth)
    check_size([count])
    places = unsqueeze(r, r.combined(lambda x: ops.floor(x) + count * ops.less(x, 0), indices), [axis])
    classes = np.arange(count).reshape([-1] + [1] * (places.ndim - 1 - position(axis, places.ndim)))
    off, on = (gather(r, values, np.array(index)) for index in range(2))
    return r.combined(ops.element_select, r.combined(ops.equal, places, classes), on, off)


def _chain(pair: Operator) -> Operator:
    return lambda *operands: reduce(pair, operands)


_SAME = ("Acos", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Exp", "Log", "Reciprocal", "Relu", "Sigmoid", "Sin")
# The activations that recurrent operators may name too. Their attributes come in ONNX's order.
ACTIVATIONS: dict[str, Operator] = {
    **{name: getattr(ops, name.lower()) for name in (*_SAME, "Sinh", "Softplus", "Softsign", "Tan", "Tanh")},
    "Celu": lambda x, alpha=1.0: alpha * ops.elu(x / alpha),
    "Elu": ops.elu,
    "Erf": _erf,
    "Gelu": _gelu,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: ops.hard_sigmoid(x, alpha, beta),
    "HardSwish": lambda x: x * ops.hard_sigmoid(x, 1 / 6, 0.5),
    "LeakyRelu": ops.leaky_relu,
    "Mish": lambda x: x * ops.tanh(ops.softplus(x)),
    "Round": _round,
    "Selu": lambda x, alpha=1.6732632423543772, gamma=1.0507009873554805: ops.selu(x, gamma, alpha),
    "Sign": _sign,
    "Swish": lambda x, alpha=1.0: x * ops.sigmoid(alpha * x),
    "ThresholdedRelu": lambda x, alpha=1.0: x * ops.greater(x, alpha),
}
_FOLDED: dict[str, tuple[Operator, Operator | None]] = {
    "Abs": (ops.abs, np.abs),
    "Add": (lambda x, y: x + y, lambda x, y: x + y),
    "And": (ops.element_and, lambda x, y: x & y),
    "Ceil": (ops.ceil, np.ceil),
    "Equal": (ops.equal, lambda x, y: x == y),
    "Floor": (ops.floor, np.floor),
    "Greater": (ops.greater, lambda x, y: x > y),
    "GreaterOrEqual": (ops.greater_equal, lambda x, y: x >= y),
    "Less": (ops.less, lambda x, y: x < y),
    "LessOrEqual": (ops.less_equal, lambda x, y: x <= y),
    "Max": (_chain(ops.element_max), _chain(np.maximum)),
    "Mean": (ops.mean, None),
    "Min": (_chain(ops.element_min), _chain(np.minimum)),
    "Mul": (lambda x, y: x * y, lambda x, y: x * y),
    "Neg": (ops.negate, np.negative),
    "Not": (ops.element_not, np.logical_not),
    "Or": (ops.element_or, lambda x, y: x | y),
    "Pow": (ops.pow, lambda x, y: (x.astype(np.float64) ** y).astype(x.dtype)),
    "PRelu": (lambda x, slope: ops.param_relu(slope, x), None),
    "Sqrt": (ops.sqrt, np.sqrt),
    "Sub": (ops.minus, lambda x, y: x - y),
    "Sum": (_chain(ops.plus), None),
    "Where": (ops.element_select, np.where),
    "Xor": (ops.element_xor, lambda x, y: x ^ y),
}
OPERATORS: dict[str, Operator] = {
    **{name: _elementwise(compute) for name, compute in ACTIVATIONS.items()},
    **{name: _elementwise(*pair, name in ("Add", "Equal", "Mul", "Sub", "Where")) for name, pair in _FOLDED.items()},
    **{f"Reduce{name}": _reduction(name) for name in ("Sum", "Mean", "Max", "Min", "Prod")},
    "ArgMax": _extreme(ops.argmax),
    "ArgMin": _extreme(ops.argmin),
    "Cast": _cast,
    "CastLike": _cast_like,
    "Clip": _clip,
    "Div": _divide,
    "Dropout": _dropout,
    "Gemm": _gemm,
    "Hardmax": _along_axis(_hardmax),
    "LogSoftmax": _along_axis(ops.log_softmax),
    "MatMul": matmul,
    "Mod": _remainder,
    "OneHot": _one_hot,
    "RandomNormalLike": _random_like(random.normal_like),
    "RandomUniformLike": _random_like(random.uniform_like),
    "ReduceL1": _reduction("Sum", ops.abs),
    "ReduceL2": _reduction("Sum", ops.square, ops.sqrt),
    "ReduceLogSum": _reduction("Sum", None, ops.log),
    "ReduceLogSumExp": _reduction("LogSum"),
    "ReduceSumSquare": _reduction("Sum", ops.square),
    "Softmax": _along_axis(ops.softmax),
    "TopK": _top_k,
}
OPERATORS |= {name: _test(OPERATORS[name]) for name in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")}
