"""What each row of the scalar table means, in NumPy."""

import numpy as np
from scipy.special import expit, logsumexp


def _quotient(x, y):
    return np.where(y == 0, 0, x / np.where(y == 0, 1, y))


SCALAR_REFERENCE = {
    "copy": lambda x: x,
    "negate": np.negative,
    "not": lambda x: x == 0,
    "abs": np.abs,
    "floor": np.floor,
    "reciprocal": lambda x: _quotient(1, x),
    "sqrt": lambda x: np.sqrt(np.maximum(x, 0)),
    "log": lambda x: np.where(x < 1e-37, -85.1, np.log(np.maximum(x, 1e-37))),
    "sqr": np.square,
    "exp": np.exp,
    "sigmoid": expit,
    "tanh": np.tanh,
    "linear_rectifier": lambda x: np.maximum(x, 0),
    "exponential_linear_unit": lambda x: np.where(x < 0, np.expm1(np.minimum(x, 0)), x),
    "sin": np.sin,
    "cosine": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "asinh": np.arcsinh,
    "atanh": np.arctanh,
    "sum": np.add,
    "difference": np.subtract,
    "elementwise_product": np.multiply,
    "elementwise_quotient": _quotient,
    "log_sum": np.logaddexp,
    "pow": lambda x, y: np.where(x == 0, y == 0, np.power(np.where(x == 0, 1, x), y)),
    "max": np.maximum,
    "min": np.minimum,
    "sqr_of_difference": lambda x, y: (x - y) ** 2,
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "xor": np.logical_xor,
    "copy_if": lambda x, y: np.where(x != 0, y, 0),
    "copy_if_not": lambda x, y: np.where(x == 0, y, 0),
    "sigmoid_gradient": lambda x, y: x * (y * (1 - y)),
    "tanh_gradient": lambda x, y: x * (1 - y * y),
    "rectifier_gradient": lambda x, y: np.where(y > 0, x, 0),
    "cond": lambda x, y, z: np.where(x != 0, y, z),
    "copy_if_equal": lambda x, y, z: np.where(x == y, z, 0),
    "clip": lambda low, high, x: np.where(x < low, low, np.where(x > high, high, x)),
    "multiply_add": lambda x, y, z: x * y + z,
    "scaled_square": lambda x, y: x * y * y,
    "over_sum": lambda x, y, z: _quotient(x, y + z),
}

FOLD_REFERENCE = {"sum": np.sum, "max": np.max, "min": np.min, "product": np.prod, "log_sum": logsumexp}
