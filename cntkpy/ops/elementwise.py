"""Arithmetic and logic on each element. Operands broadcast as in NumPy, and along the batch and sequence axes."""

from collections.abc import Callable, Sequence
from typing import Any

from cntkpy import _ir as ir
from cntkpy._graph.calls import Operation
from cntkpy._graph.function import Function, apply, combine
from cntkpy._graph.variables import as_dtype
from cntkpy.ops.broadcasting import associative, binary, elementwise_operation, unary
from cntkpy.ops.composites import composite

__all__ = [
    "abs",
    "acos",
    "alias",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "cast",
    "ceil",
    "clip",
    "cos",
    "cosh",
    "element_and",
    "element_divide",
    "element_max",
    "element_min",
    "element_not",
    "element_or",
    "element_select",
    "element_times",
    "element_xor",
    "equal",
    "exp",
    "floor",
    "greater",
    "greater_equal",
    "less",
    "less_equal",
    "log",
    "log_add_exp",
    "mean",
    "minus",
    "negate",
    "not_equal",
    "ones_like",
    "plus",
    "pow",
    "reciprocal",
    "round",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "stop_gradient",
    "sum",
    "tan",
    "tanh",
    "zeros_like",
]

plus = associative(binary("plus", "Plus", "sum", "The sum.", "[1, 2], [[10], [20]]", "[[11.0, 12.0], [21.0, 22.0]]"))
minus = binary("minus", "Minus", "difference", "The difference.", "[5, 7], 2", "[3.0, 5.0]")
element_times = associative(
    binary("element_times", "ElementTimes", "elementwise_product", "The product.", "[2, 3], 4", "[8.0, 12.0]")
)
log_add_exp = associative(
    binary("log_add_exp", "LogPlus", "log_sum", "log(exp(left) + exp(right)), without overflow.", "999, 0", "999.0")
)

equal = binary("equal", "Equal", "equal", "1 if left == right.", "[1, 2], 2", "[0.0, 1.0]")
not_equal = binary("not_equal", "NotEqual", "not_equal", "1 if left != right.", "[1, 2], 2", "[1.0, 0.0]")
less = binary("less", "Less", "less", "1 if left < right.", "[1, 2], 2", "[1.0, 0.0]")
less_equal = binary("less_equal", "LessEqual", "less_equal", "1 if left <= right.", "[1, 2], 2", "[1.0, 1.0]")
greater = binary("greater", "Greater", "greater", "1 if left > right.", "[1, 2], 2", "[0.0, 0.0]")
greater_equal = binary(
    "greater_equal", "GreaterEqual", "greater_equal", "1 if left >= right.", "[1, 2], 2", "[0.0, 1.0]"
)

negate = unary("negate", "Negate", "negate", "-x.", "3", "-3.0")
abs = unary("abs", "Abs", "abs", "The magnitude.", "[-3, 2]", "[3.0, 2.0]")
reciprocal = unary("reciprocal", "Reciprocal", "reciprocal", "1 / x, and 0 at 0.", "[4, 0]", "[0.25, 0.0]")
sqrt = unary("sqrt", "Sqrt", "sqrt", "The square root, and 0 for negative numbers.", "[9, -1]", "[3.0, 0.0]")
exp = unary("exp", "Exp", "exp", "The exponential.", "1", "2.718")
log = unary("log", "Log", "log", "The natural logarithm, and -85.1 below 1e-37.", "[1, 0]", "[0.0, -85.1]")
sin = unary("sin", "Sin", "sin", "The sine.", "1", "0.841")
cos = unary("cos", "Cos", "cosine", "The cosine.", "1", "0.54")
tan = unary("tan", "Tan", "tan", "The tangent.", "1", "1.557")
asin = unary("asin", "Asin", "asin", "The inverse sine.", "1", "1.571")
acos = unary("acos", "Acos", "acos", "The inverse cosine.", "-1", "3.142")
atan = unary("atan", "Atan", "atan", "The inverse tangent.", "1", "0.785")
sinh = unary("sinh", "Sinh", "sinh", "The hyperbolic sine.", "1", "1.175")
cosh = unary("cosh", "Cosh", "cosh", "The hyperbolic cosine.", "1", "1.543")
tanh = unary("tanh", "Tanh", "tanh", "The hyperbolic tangent.", "1", "0.762")
asinh = unary("asinh", "Asinh", "asinh", "The inverse hyperbolic sine.", "1", "0.881")
atanh = unary("atanh", "Atanh", "atanh", "The inverse hyperbolic tangent.", "0.5", "0.549")

_POW = elementwise_operation("Pow", "pow")
_FLOOR = elementwise_operation("Floor", "floor")
_SELECT = elementwise_operation("Select", "cond")
_CLIP = elementwise_operation("Clip", lambda x, low, high: ir.scalar.clip(low, high, x))
_ALIAS = elementwise_operation("NoOp", lambda x: x)
_STOP_GRADIENT = elementwise_operation("StopGradient", lambda x: ir.detach(ir.dense(x)))
_FILLED = elementwise_operation("ConstantOp", lambda x, value: ir.filled(value, x.type))
_CAST = Operation("Cast", ir.cast, guess_shape=_FILLED.guess_shape, mixes_types=True)


def element_divide(left: Any, right: Any, name: str = "") -> Function:
    """The quotient, which is 0 where `right` is.

    >>> C.element_divide([3, 3], [2, 0]).eval().tolist()
    [1.5, 0.0]
    """
    return composite("ElementDivide", lambda x, y: x * reciprocal(y), [left, right], name)


def pow(base: Any, exponent: Any, name: str = "") -> Function:
    """The power. 0 to any power but 0 is 0.

    >>> C.pow([-2, 0], [3, -1]).eval().tolist()
    [-8.0, 0.0]
    """
    return apply(_POW, [base, exponent], name)


def square(x: Any, name: str = "") -> Function:
    """x * x.

    >>> C.square([-3]).eval().tolist()
    [9.0]
    """
    return element_times(x, x, name=name)


def floor(arg: Any, name: str = "") -> Function:
    """Round down.

    >>> C.floor([-1.5, 1.5]).eval().tolist()
    [-2.0, 1.0]
    """
    return apply(_FLOOR, [arg], name)


def ceil(arg: Any, name: str = "") -> Function:
    """Round up.

    >>> C.ceil([-1.5, 1.5]).eval().tolist()
    [-1.0, 2.0]
    """
    return negate(floor(negate(arg)), name)


def round(arg: Any, name: str = "") -> Function:
    """Round to the nearest whole number, and halves upward.

    >>> C.round([-1.5, 2.5]).eval().tolist()
    [-1.0, 3.0]
    """
    return floor(plus(arg, 0.5), name)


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


@associative
def element_max(left: Any, right: Any, name: str = "") -> Function:
    """The largest operand. In a tie, the later one gets the gradient.

    >>> C.element_max([1, 5], 2, [0, 7]).eval().tolist()
    [2.0, 7.0]
    """
    return composite("ElementMax", lambda x, y: element_select(greater(x, y), x, y), [left, right], name)


@associative
def element_min(left: Any, right: Any, name: str = "") -> Function:
    """The smallest operand. In a tie, the later one gets the gradient.

    >>> C.element_min([1, 5], 2).eval().tolist()
    [1.0, 2.0]
    """
    return composite("ElementMin", lambda x, y: element_select(less(x, y), x, y), [left, right], name)


def _logic(op_name: str, join: Callable[..., Function], x: Any, y: Any, name: str) -> Function:
    return composite(op_name, lambda x, y: join(greater(x, 0), greater(y, 0)), [x, y], name)


def element_and(x: Any, y: Any, name: str = "") -> Function:
    """1 where both operands are positive, else 0.

    >>> C.element_and([-1, 2], 3).eval().tolist()
    [0.0, 1.0]
    """
    return _logic("And", element_times, x, y, name)


def element_or(x: Any, y: Any, name: str = "") -> Function:
    """1 where either operand is positive, else 0.

    >>> C.element_or([-1, 2], 0).eval().tolist()
    [0.0, 1.0]
    """
    return _logic("Or", lambda x, y: greater(x + y, 0), x, y, name)


def element_xor(x: Any, y: Any, name: str = "") -> Function:
    """1 where just one operand is positive, else 0.

    >>> C.element_xor([-1, 2], 3).eval().tolist()
    [1.0, 0.0]
    """
    return _logic("Xor", not_equal, x, y, name)


def element_not(x: Any, name: str = "") -> Function:
    """0 where x is positive, else 1.

    >>> C.element_not([-1, 0, 2]).eval().tolist()
    [1.0, 1.0, 0.0]
    """
    return composite("Not", lambda x: 1 - greater(x, 0), [x], name)


def _total(terms: Sequence[Any]) -> Function:
    return plus(*terms) if len(terms) > 1 else alias(terms[0])


def sum(*operands: Any, name: str = "") -> Function:
    """The sum of the operands, which may also come as one list.

    >>> C.sum([1, 2], [3, 4], 10).eval().tolist()
    [14.0, 16.0]
    """
    return composite("Sum", lambda *terms: _total(terms), combine(*operands).outputs, name)


def mean(*operands: Any, name: str = "") -> Function:
    """The mean of the operands, which may also come as one list.

    >>> C.mean([1, 2], [3, 4]).eval().tolist()
    [2.0, 3.0]
    """
    return composite("Mean", lambda *terms: _total(terms) / len(terms), combine(*operands).outputs, name)


def zeros_like(x: Any, name: str = "") -> Function:
    """Zeros, with the shape and the dynamic axes of x.

    >>> C.zeros_like([3, 4]).eval().tolist()
    [0.0, 0.0]
    """
    return apply(_FILLED, [x], name, value=0.0)


def ones_like(x: Any, name: str = "") -> Function:
    """Ones, with the shape and the dynamic axes of x.

    >>> C.ones_like([3, 4]).eval().tolist()
    [1.0, 1.0]
    """
    return apply(_FILLED, [x], name, value=1.0)


def cast(node_input: Any, dtype: Any, name: str = "") -> Function:
    """The same numbers as float32 or float64.

    >>> C.cast([1], np.float64).eval().dtype
    dtype('float64')
    """
    return apply(_CAST, [node_input], name, dtype=as_dtype(dtype))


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
