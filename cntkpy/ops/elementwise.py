"""Operations on each element. Operands broadcast as in NumPy, and along the batch and sequence axes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from cntkpy import _ir as ir
from cntkpy._graph.calls import Operation, Shape
from cntkpy._graph.function import Function, apply
from cntkpy._graph.variables import UNKNOWN_SHAPE, FreeDimension, InferredDimension, VariableType

__all__ = [
    "abs",
    "alias",
    "clip",
    "element_divide",
    "element_select",
    "element_times",
    "equal",
    "exp",
    "greater",
    "less",
    "log",
    "log_add_exp",
    "minus",
    "negate",
    "plus",
    "reciprocal",
    "relu",
    "sigmoid",
    "softplus",
    "sqrt",
    "square",
    "stop_gradient",
    "tanh",
]


def _aligned_sizes(shapes: Sequence[Shape]) -> list[int]:
    """For each axis from the last, the size that an open one takes from the others."""
    columns = [[shape[-axis] for shape in shapes if len(shape) >= axis] for axis in range(1, max(map(len, shapes)) + 1)]
    return [FreeDimension if max(sizes) <= 1 and FreeDimension in sizes else max(sizes) for sizes in columns]


def complete_broadcast(*shapes: Shape, **attributes: Any) -> list[Shape]:
    sizes = _aligned_sizes(shapes)
    return [
        tuple(size if size > 0 else sizes[len(shape) - 1 - axis] for axis, size in enumerate(shape)) for shape in shapes
    ]


def _guess_broadcast(*types: VariableType, **attributes: Any) -> Shape | None:
    known = [type.shape for type in types if type.shape != UNKNOWN_SHAPE]
    # A scalar or a parameter may well be broadcast, so only data says what the shape is.
    if not any(type.shape != UNKNOWN_SHAPE and type.dynamic_axes for type in types):
        return None
    shape = tuple(reversed(_aligned_sizes(known)))
    return None if InferredDimension in shape else shape


def elementwise_operation(name: str, formula: str | Callable[..., ir.Node]) -> Operation:
    """An operation that is a row of the scalar table, or a function of IR nodes and attributes."""
    compute = partial(ir.elementwise, formula) if isinstance(formula, str) else formula

    def lower(*operands: ir.Node, **attributes: Any) -> ir.Node:
        return compute(*ir.align_rows(*operands), **attributes)

    return Operation(name, lower, complete_broadcast, _guess_broadcast)


_PLUS = elementwise_operation("Plus", "sum")
_MINUS = elementwise_operation("Minus", "difference")
_TIMES = elementwise_operation("ElementTimes", "elementwise_product")
_LOG_PLUS = elementwise_operation("LogPlus", "log_sum")
_EQUAL = elementwise_operation("Equal", "equal")
_LESS = elementwise_operation("Less", "less")
_GREATER = elementwise_operation("Greater", "greater")
_SELECT = elementwise_operation("Select", "cond")
_CLIP = elementwise_operation("Clip", lambda x, low, high: ir.scalar.clip(low, high, x))
_NEGATE = elementwise_operation("Negate", "negate")
_ABS = elementwise_operation("Abs", "abs")
_RECIPROCAL = elementwise_operation("Reciprocal", "reciprocal")
_SQRT = elementwise_operation("Sqrt", "sqrt")
_EXP = elementwise_operation("Exp", "exp")
_LOG = elementwise_operation("Log", "log")
_RELU = elementwise_operation("ReLU", "linear_rectifier")
_SIGMOID = elementwise_operation("StableSigmoid", "sigmoid")
_TANH = elementwise_operation("Tanh", "tanh")
_ALIAS = elementwise_operation("NoOp", lambda x: x)
_STOP_GRADIENT = elementwise_operation("StopGradient", lambda x: ir.detach(ir.dense(x)))


def _chain(operation: Operation, operands: Sequence[Any], name: str) -> Function:
    """A binary operation over two or more operands. CNTK also takes the name as a last positional argument."""
    if isinstance(operands[-1], str):
        *operands, name = operands
    result = operands[0]
    for position, operand in enumerate(operands[1:], 2):
        result = apply(operation, [result, operand], name if position == len(operands) else "")
    return result


def plus(left: Any, right: Any, *more: Any, name: str = "") -> Function:
    """The sum.

    >>> C.plus([1, 2], [[10], [20]]).eval().tolist()
    [[11.0, 12.0], [21.0, 22.0]]
    """
    return _chain(_PLUS, [left, right, *more], name)


def minus(left: Any, right: Any, name: str = "") -> Function:
    """The difference.

    >>> C.minus([5, 7], 2).eval().tolist()
    [3.0, 5.0]
    """
    return apply(_MINUS, [left, right], name)


def element_times(left: Any, right: Any, *more: Any, name: str = "") -> Function:
    """The product.

    >>> C.element_times([2, 3], [4, 5]).eval().tolist()
    [8.0, 15.0]
    """
    return _chain(_TIMES, [left, right, *more], name)


def element_divide(left: Any, right: Any, name: str = "") -> Function:
    """The quotient, which is 0 where `right` is.

    >>> C.element_divide([3, 3], [2, 0]).eval().tolist()
    [1.5, 0.0]
    """
    left, right = apply(_TIMES, [left, right]).root_function.inputs
    return element_times(left, reciprocal(right), name=name)


def log_add_exp(left: Any, right: Any, *more: Any, name: str = "") -> Function:
    """log(exp(left) + exp(right)), without overflow.

    >>> C.log_add_exp([1000], [0]).eval().tolist()
    [1000.0]
    """
    return _chain(_LOG_PLUS, [left, right, *more], name)


def equal(left: Any, right: Any, name: str = "") -> Function:
    """1 where the operands are equal, else 0.

    >>> C.equal([1, 2], 2).eval().tolist()
    [0.0, 1.0]
    """
    return apply(_EQUAL, [left, right], name)


def less(left: Any, right: Any, name: str = "") -> Function:
    """1 where left < right, else 0.

    >>> C.less([1, 2], 2).eval().tolist()
    [1.0, 0.0]
    """
    return apply(_LESS, [left, right], name)


def greater(left: Any, right: Any, name: str = "") -> Function:
    """1 where left > right, else 0.

    >>> C.greater([2, 3], 2).eval().tolist()
    [0.0, 1.0]
    """
    return apply(_GREATER, [left, right], name)


def element_select(flag: Any, value_if_true: Any, value_if_false: Any, name: str = "") -> Function:
    """One of two values, by whether the flag is other than 0.

    >>> C.element_select([0, 2], 5, [7, 8]).eval().tolist()
    [7.0, 5.0]
    """
    return apply(_SELECT, [flag, value_if_true, value_if_false], name)


def clip(x: Any, min_value: Any, max_value: Any, name: str = "") -> Function:
    """x, kept within bounds. Only x gets a gradient.

    >>> C.clip([-4, 1, 9], 0, 3).eval().tolist()
    [0.0, 1.0, 3.0]
    """
    return apply(_CLIP, [x, min_value, max_value], name)


def negate(x: Any, name: str = "") -> Function:
    """-x.

    >>> C.negate([3]).eval().tolist()
    [-3.0]
    """
    return apply(_NEGATE, [x], name)


def abs(x: Any, name: str = "") -> Function:
    """The magnitude.

    >>> C.abs([-3, 2]).eval().tolist()
    [3.0, 2.0]
    """
    return apply(_ABS, [x], name)


def reciprocal(x: Any, name: str = "") -> Function:
    """1 / x, and 0 at 0.

    >>> C.reciprocal([4, 0]).eval().tolist()
    [0.25, 0.0]
    """
    return apply(_RECIPROCAL, [x], name)


def square(x: Any, name: str = "") -> Function:
    """x * x.

    >>> C.square([-3]).eval().tolist()
    [9.0]
    """
    return element_times(x, x, name=name)


def sqrt(x: Any, name: str = "") -> Function:
    """The square root, and 0 for negative numbers.

    >>> C.sqrt([9, -1]).eval().tolist()
    [3.0, 0.0]
    """
    return apply(_SQRT, [x], name)


def exp(x: Any, name: str = "") -> Function:
    """The exponential.

    >>> C.exp([0]).eval().tolist()
    [1.0]
    """
    return apply(_EXP, [x], name)


def log(x: Any, name: str = "") -> Function:
    """The natural logarithm, and -85.1 below 1e-37.

    >>> C.log([1, 0]).eval()
    array([  0. , -85.1], dtype=float32)
    """
    return apply(_LOG, [x], name)


def relu(x: Any, name: str = "") -> Function:
    """max(x, 0).

    >>> C.relu([-2, 3]).eval().tolist()
    [0.0, 3.0]
    """
    return apply(_RELU, [x], name)


def sigmoid(x: Any, name: str = "") -> Function:
    """1 / (1 + exp(-x)).

    >>> C.sigmoid([0, 100]).eval().tolist()
    [0.5, 1.0]
    """
    return apply(_SIGMOID, [x], name)


def tanh(x: Any, name: str = "") -> Function:
    """The hyperbolic tangent.

    >>> C.tanh([0, -100]).eval().tolist()
    [0.0, -1.0]
    """
    return apply(_TANH, [x], name)


def softplus(x: Any, steepness: float = 1, name: str = "") -> Function:
    """log(1 + exp(steepness * x)) / steepness.

    >>> C.softplus([50]).eval().tolist()
    [50.0]
    """
    if steepness == 1:
        return log_add_exp(x, 0, name=name)
    return element_times(1 / steepness, log_add_exp(element_times(steepness, x), 0), name=name)


def alias(x: Any, name: str = "") -> Function:
    """The same value under another name.

    >>> C.alias([1], "one").name
    'one'
    """
    return apply(_ALIAS, [x], name)


def stop_gradient(input: Any, name: str = "") -> Function:
    """The same value, through which no gradient flows.

    >>> w = C.parameter(1, init=3)
    >>> (w * C.stop_gradient(w)).grad({}, [w]).tolist()
    [3.0]
    """
    return apply(_STOP_GRADIENT, [input], name)
