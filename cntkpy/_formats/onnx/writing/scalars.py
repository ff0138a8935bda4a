"""The scalar table in ONNX, with CNTK's results at zero and below."""

from collections.abc import Callable

from cntkpy._formats.onnx.writing.graphs import Operators

# The rows that are one ONNX operator.
_SAME = {
    "copy": "Identity",
    "negate": "Neg",
    "linear_rectifier": "Relu",
    "exponential_linear_unit": "Elu",
    "cosine": "Cos",
    "sum": "Add",
    "difference": "Sub",
    "elementwise_product": "Mul",
    **{name: name.title() for name in ("abs", "floor", "exp", "sigmoid", "tanh", "max", "min", "sin", "tan")},
    **{name: name.title() for name in ("asin", "acos", "atan", "sinh", "cosh", "asinh", "atanh")},
}

# The rows that give 0 or 1, as Booleans.
TESTS: dict[str, Callable[..., str]] = {
    "equal": lambda f, x, y: f.Equal(x, y),
    "not_equal": lambda f, x, y: f.Not(f.Equal(x, y)),
    "less": lambda f, x, y: f.Less(x, y),
    "less_equal": lambda f, x, y: f.LessOrEqual(x, y),
    "greater": lambda f, x, y: f.Greater(x, y),
    "greater_equal": lambda f, x, y: f.GreaterOrEqual(x, y),
    "not": lambda f, x: f.Equal(x, 0.0),
    "and": lambda f, x, y: f.Not(f.Or(f.Equal(x, 0.0), f.Equal(y, 0.0))),
    "or": lambda f, x, y: f.Not(f.And(f.Equal(x, 0.0), f.Equal(y, 0.0))),
    "xor": lambda f, x, y: f.Xor(f.Equal(x, 0.0), f.Equal(y, 0.0)),
}


def _quotient(f: Operators, x: str, y: str) -> str:
    return f.Where(f.Equal(y, 0.0), 0.0, f.Div(x, y))


def _log_sum(f: Operators, x: str, y: str) -> str:
    # Equal infinities would subtract to NaN.
    return f.Add(f.Max(x, y), f.Softplus(f.Where(f.Equal(x, y), 0.0, f.Neg(f.Abs(f.Sub(x, y))))))


_COMPOSED: dict[str, Callable[..., str]] = {
    "reciprocal": lambda f, x: f.Where(f.Equal(x, 0.0), 0.0, f.Reciprocal(x)),
    "sqrt": lambda f, x: f.Sqrt(f.Relu(x)),
    "log": lambda f, x: f.Where(f.Less(x, 1e-37), -85.1, f.Log(x)),
    "sqr": lambda f, x: f.Mul(x, x),
    "elementwise_quotient": _quotient,
    "log_sum": _log_sum,
    "pow": lambda f, x, y: f.Where(f.Equal(x, 0.0), f.real(f.Equal(y, 0.0)), f.Pow(x, y)),
    "sqr_of_difference": lambda f, x, y: f.Mul(f.Sub(x, y), f.Sub(x, y)),
    "copy_if": lambda f, x, y: f.Where(f.Equal(x, 0.0), 0.0, y),
    "copy_if_not": lambda f, x, y: f.Where(f.Equal(x, 0.0), y, 0.0),
    "sigmoid_gradient": lambda f, x, y: f.Mul(x, f.Mul(y, f.Sub(1.0, y))),
    "tanh_gradient": lambda f, x, y: f.Mul(x, f.Sub(1.0, f.Mul(y, y))),
    "rectifier_gradient": lambda f, x, y: f.Where(f.Greater(y, 0.0), x, 0.0),
    "cond": lambda f, x, y, z: f.Where(f.Equal(x, 0.0), z, y),
    "copy_if_equal": lambda f, x, y, z: f.Where(f.Equal(x, y), z, 0.0),
    "clip": lambda f, x, y, z: f.Where(f.Less(z, x), x, f.Where(f.Less(y, z), y, z)),
    "multiply_add": lambda f, x, y, z: f.Add(f.Mul(x, y), z),
    "scaled_square": lambda f, x, y: f.Mul(f.Mul(x, y), y),
    "over_sum": lambda f, x, y, z: _quotient(f, x, f.Add(y, z)),
}


def scalar(f: Operators, name: str, *operands: str) -> str:
    if name in TESTS:
        return f.real(TESTS[name](f, *operands))
    return getattr(f, _SAME[name])(*operands) if name in _SAME else _COMPOSED[name](f, *operands)
