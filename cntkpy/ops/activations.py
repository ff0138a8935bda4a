"""Activation functions. (`tanh` is with the other mathematical functions, in `elementwise`.)"""

from typing import Any

from cntkpy import _ir as ir
from cntkpy._graph.function import Function, apply
from cntkpy.ops import elementwise
from cntkpy.ops.broadcasting import elementwise_operation, unary
from cntkpy.ops.composites import composite
from cntkpy.ops.elementwise import element_max, element_min, element_select, less, log_add_exp

__all__ = [
    "elu",
    "hard_sigmoid",
    "leaky_relu",
    "param_relu",
    "relu",
    "selu",
    "sigmoid",
    "softplus",
    "softsign",
    "straight_through_impl",
]


def _sign_passing_gradient(x: ir.Node) -> ir.Node:
    within = ir.scalar.clip(-1, 1, x)
    return (2 * ir.scalar.greater(x, 0) - 1) + (within - ir.detach(within))


relu = unary("relu", "ReLU", "linear_rectifier", "max(x, 0).", "[-2, 3]", "[0.0, 3.0]")
sigmoid = unary("sigmoid", "StableSigmoid", "sigmoid", "1 / (1 + exp(-x)).", "[0, 100]", "[0.5, 1.0]")
straight_through_impl = unary(
    "straight_through_impl",
    "StraightThrough",
    _sign_passing_gradient,
    "1 if x > 0, else -1. The gradient passes unchanged where x is within [-1, 1].",
    "[0, 0.2]",
    "[-1.0, 1.0]",
)

_ELU = elementwise_operation("ELU", "exponential_linear_unit")


def _scaled_below_zero(x: Any, slope: Any) -> Function:
    return element_select(less(x, 0), slope * x, x)


def elu(x: Any, alpha: float = 1.0, name: str = "") -> Function:
    """x, or alpha * (exp(x) - 1) where x is negative.

    >>> C.elu([-100, 3], 2).eval().tolist()
    [-2.0, 3.0]
    """
    if alpha == 1:
        return apply(_ELU, [x], name)
    return composite("ELU", lambda x: _scaled_below_zero(elu(x), alpha), [x], name, alpha=alpha)


def selu(x: Any, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772, name: str = "") -> Function:
    """``scale * elu(x, alpha)``. The defaults keep a mean of 0 and a variance of 1.

    >>> C.selu([-100, 3], 2, 4).eval().tolist()
    [-8.0, 6.0]
    """
    return composite("SELU", lambda x: scale * _scaled_below_zero(elu(x), alpha), [x], name, gamma=scale, alpha=alpha)


def leaky_relu(x: Any, alpha: float = 0.01, name: str = "") -> Function:
    """x, or alpha * x where x is negative.

    >>> C.leaky_relu([-2, 3], 0.25).eval().tolist()
    [-0.5, 3.0]
    """
    return composite("LeakyReLU", lambda x: _scaled_below_zero(x, alpha), [x], name, alpha=alpha)


def param_relu(alpha: Any, x: Any, name: str = "") -> Function:
    """As `leaky_relu`, with a slope that can be learned.

    >>> C.param_relu(C.parameter(2, 0.5), [-2, 3]).eval().tolist()
    [-1.0, 3.0]
    """
    return composite("PReLU", _scaled_below_zero, [x, alpha], name)


def softplus(x: Any, steepness: float = 1, name: str = "") -> Function:
    """log(1 + exp(steepness * x)) / steepness.

    >>> C.softplus([50]).eval().tolist()
    [50.0]
    """
    if steepness == 1:
        return composite("Softplus", lambda x: log_add_exp(x, 0), [x], name)
    return composite("softplus", lambda x: (1 / steepness) * log_add_exp(steepness * x, 0), [x], name)


def softsign(x: Any, steepness: float = 1, name: str = "") -> Function:
    """x / (1 + abs(x)). As in CNTK, `steepness` has no effect.

    >>> C.softsign([-1, 3]).eval().tolist()
    [-0.5, 0.75]
    """
    return composite("Softsign", lambda x: x / (1 + elementwise.abs(x)), [x], name)


def hard_sigmoid(x: Any, alpha: float, beta: float, name: str = "") -> Function:
    """alpha * x + beta, kept within [0, 1].

    >>> C.hard_sigmoid([-3, 1, 3], 0.25, 0.5).eval().tolist()
    [0.0, 0.75, 1.0]
    """
    return composite(
        "HardSigmoid", lambda x: element_max(element_min(alpha * x + beta, 1), 0), [x], name, alpha=alpha, beta=beta
    )
