"""Every operation on single elements: its formula and its gradient, stated once.

A formula uses the operands x, y and z, arithmetic, and the vocabulary of simd.pxi, functions.pxi and
trigonometry.pxi in cpu/.
Every number is written `splat(number)`, `zero` or `one`. The build turns each formula into a vector loop.

A gradient rule takes a namespace of these same operations, the result's gradient, the result and the operands,
and gives one gradient for each operand (None for zero). Where it can, it uses the result, so that the operand's
buffer is free after the forward pass.

setup.py runs this file before the package is built, so it imports nothing from it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple


class ScalarOp(NamedTuple):
    name: str
    arity: int
    formula: str
    gradient: Callable[..., tuple[Any, ...]] | None = None


def _pow_gradient(f: Any, dy: Any, out: Any, x: Any, y: Any) -> tuple[Any, ...]:
    return dy * y * f.pow(x, y - 1), f.copy_if(f.greater(x, 0), dy * out * f.log(x))


def _extreme_gradient(f: Any, dy: Any, out: Any, x: Any, y: Any) -> tuple[Any, ...]:
    return f.copy_if_equal(x, out, dy), f.copy_if_not(f.equal(x, out), dy)


_TABLE = [
    ScalarOp("copy", 1, "x", lambda f, dy, out, x: (dy,)),
    ScalarOp("negate", 1, "-x", lambda f, dy, out, x: (-dy,)),
    ScalarOp("not", 1, "truth(eq(x, zero))"),
    ScalarOp("abs", 1, "magnitude(x)", lambda f, dy, out, x: (dy * (f.greater(x, 0) - f.less(x, 0)),)),
    ScalarOp("floor", 1, "round_down(x)"),
    # CNTK defines 1/0 and the root of a negative number as 0, and the logarithm of anything tiny as -85.1.
    ScalarOp("reciprocal", 1, "quotient(one, x)", lambda f, dy, out, x: (-dy * out * out,)),
    ScalarOp("sqrt", 1, "root(when(lt(x, zero), zero, x))", lambda f, dy, out, x: (dy / (2 * out),)),
    ScalarOp("log", 1, "when(lt(x, splat(1e-37)), splat(-85.1), ln(x))", lambda f, dy, out, x: (dy * f.exp(-out),)),
    ScalarOp("sqr", 1, "x * x", lambda f, dy, out, x: (2 * dy * x,)),
    ScalarOp("exp", 1, "exponential(x)", lambda f, dy, out, x: (dy * out,)),
    ScalarOp("sigmoid", 1, "one / (one + exponential(-x))", lambda f, dy, out, x: (f.sigmoid_gradient(dy, out),)),
    ScalarOp("tanh", 1, "hyperbolic_tangent(x)", lambda f, dy, out, x: (f.tanh_gradient(dy, out),)),
    ScalarOp(
        "linear_rectifier", 1, "when(lt(x, zero), zero, x)", lambda f, dy, out, x: (f.rectifier_gradient(dy, out),)
    ),
    ScalarOp(
        "exponential_linear_unit",
        1,
        "when(lt(x, zero), exponential_minus_one(x), x)",
        lambda f, dy, out, x: (dy * f.min(out + 1, 1),),
    ),
    ScalarOp("sin", 1, "sine_of(x)", lambda f, dy, out, x: (dy * f.cosine(x),)),
    ScalarOp("cosine", 1, "cosine_of(x)", lambda f, dy, out, x: (-dy * f.sin(x),)),
    ScalarOp("tan", 1, "tangent_of(x)", lambda f, dy, out, x: (dy * (1 + out * out),)),
    ScalarOp("asin", 1, "arc_sine(x)", lambda f, dy, out, x: (dy / f.sqrt(1 - x * x),)),
    ScalarOp("acos", 1, "arc_cosine(x)", lambda f, dy, out, x: (-dy / f.sqrt(1 - x * x),)),
    ScalarOp("atan", 1, "arc_tangent(x)", lambda f, dy, out, x: (dy / (1 + x * x),)),
    ScalarOp("sinh", 1, "hyperbolic_sine(x)", lambda f, dy, out, x: (dy * f.cosh(x),)),
    ScalarOp("cosh", 1, "hyperbolic_cosine(x)", lambda f, dy, out, x: (dy * f.sinh(x),)),
    ScalarOp("asinh", 1, "area_sine(x)", lambda f, dy, out, x: (dy / f.sqrt(1 + x * x),)),
    ScalarOp("atanh", 1, "area_tangent(x)", lambda f, dy, out, x: (dy / (1 - x * x),)),
    ScalarOp("sum", 2, "x + y", lambda f, dy, out, x, y: (dy, dy)),
    ScalarOp("difference", 2, "x - y", lambda f, dy, out, x, y: (dy, -dy)),
    ScalarOp("elementwise_product", 2, "x * y", lambda f, dy, out, x, y: (dy * y, dy * x)),
    ScalarOp("elementwise_quotient", 2, "quotient(x, y)", lambda f, dy, out, x, y: (dy / y, -dy * out / y)),
    ScalarOp("log_sum", 2, "log_add(x, y)", lambda f, dy, out, x, y: (dy * f.sigmoid(x - y), dy * f.sigmoid(y - x))),
    ScalarOp("pow", 2, "power(x, y)", _pow_gradient),
    ScalarOp("max", 2, "larger(x, y)", _extreme_gradient),
    ScalarOp("min", 2, "smaller(x, y)", _extreme_gradient),
    ScalarOp(
        "sqr_of_difference", 2, "(x - y) * (x - y)", lambda f, dy, out, x, y: (2 * dy * (x - y), 2 * dy * (y - x))
    ),
    ScalarOp("equal", 2, "truth(eq(x, y))"),
    ScalarOp("not_equal", 2, "truth(ne(x, y))"),
    ScalarOp("less", 2, "truth(lt(x, y))"),
    ScalarOp("less_equal", 2, "truth(le(x, y))"),
    ScalarOp("greater", 2, "truth(lt(y, x))"),
    ScalarOp("greater_equal", 2, "truth(le(y, x))"),
    ScalarOp("and", 2, "when(ne(x, zero), truth(ne(y, zero)), zero)"),
    ScalarOp("or", 2, "when(ne(x, zero), one, truth(ne(y, zero)))"),
    ScalarOp("xor", 2, "truth(ne(truth(ne(x, zero)), truth(ne(y, zero))))"),
    ScalarOp("copy_if", 2, "when(ne(x, zero), y, zero)", lambda f, dy, out, x, y: (None, f.copy_if(x, dy))),
    ScalarOp("copy_if_not", 2, "when(eq(x, zero), y, zero)", lambda f, dy, out, x, y: (None, f.copy_if_not(x, dy))),
    # An activation's gradient x, times its slope at the result y.
    ScalarOp("sigmoid_gradient", 2, "x * (y * (one - y))"),
    ScalarOp("tanh_gradient", 2, "x * (one - y * y)"),
    ScalarOp("rectifier_gradient", 2, "when(lt(zero, y), x, zero)"),
    ScalarOp(
        "cond",
        3,
        "when(ne(x, zero), y, z)",
        lambda f, dy, out, x, y, z: (None, f.copy_if(x, dy), f.copy_if_not(x, dy)),
    ),
    ScalarOp(
        "copy_if_equal",
        3,
        "when(eq(x, y), z, zero)",
        lambda f, dy, out, x, y, z: (None, None, f.copy_if_equal(x, y, dy)),
    ),
    # z within [x, y]. The lower bound is tested first, and neither bound gets a gradient.
    ScalarOp(
        "clip",
        3,
        "when(lt(z, x), x, when(lt(y, z), y, z))",
        lambda f, dy, out, x, y, z: (None, None, f.copy_if_equal(z, out, dy)),
    ),
    ScalarOp("multiply_add", 3, "x * y + z", lambda f, dy, out, x, y, z: (dy * y, dy * x, dy)),
    # The compiler contracts the steps of learners into these.
    ScalarOp("scaled_square", 2, "x * y * y"),
    ScalarOp("over_sum", 3, "quotient(x, y + z)"),
]

SCALAR_OPS = {op.name: op for op in _TABLE}
OPCODES = {op.name: code for code, op in enumerate(_TABLE)}
# In the order of `Fold` in cpu/reduce.pxi.
REDUCTIONS = ("sum", "max", "min", "product", "log_sum")
