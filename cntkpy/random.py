"""Random numbers as operations, drawn anew in every run. With equal seeds they are CNTK's.

The `_like` forms take their shape, element type and dynamic axes from a variable.
"""

from typing import Any

import numpy as np

from cntkpy import _ir as ir
from cntkpy._graph.calls import Context, Operation, Shape
from cntkpy._graph.function import Function, apply
from cntkpy._graph.generators import generator_of, seed_attributes
from cntkpy._graph.initial_values import AUTOMATIC_SEED
from cntkpy._graph.variables import DEFAULT_DTYPE, as_dtype, as_shape
from cntkpy._ir.random import GUMBEL, NORMAL, UNIFORM, draw
from cntkpy.ops.broadcasting import guess_broadcast

__all__ = ["bernoulli", "bernoulli_like", "gumbel", "gumbel_like", "normal", "normal_like", "uniform", "uniform_like"]


def _lower(
    context: Context,
    *like: ir.Node,
    kind: str,
    arguments: tuple[float, ...],
    shape: Shape = (),
    dtype: Any = None,
    **seed: int,
) -> ir.Node:
    type = like[0].type if like else ir.Type(np.dtype(dtype), shape)
    numbers = draw(generator_of(context), type, {"normal": NORMAL, "gumbel": GUMBEL}.get(kind, UNIFORM))
    if kind == "bernoulli":
        return ir.scalar.greater(numbers, 1 - arguments[0])
    start, scale = arguments
    return numbers * (scale - start if kind == "uniform" else scale) + start


_DISTRIBUTION = Operation("RandomDistribution", _lower, guess_shape=guess_broadcast, takes_context=True)


def _like(
    operands: list[Any], kind: str, arguments: tuple[float, ...], seed: int | None, name: str, **type: Any
) -> Function:
    first, last = arguments[0], arguments[-1]
    is_valid, rule = {
        "uniform": (first < last, "low must be below high"),
        "bernoulli": (0 <= first <= 1, "the mean must be from 0 to 1"),
    }.get(kind, (last >= 0, "the scale cannot be negative"))
    if not is_valid:
        raise ValueError(f"random.{kind}: {rule}; got {arguments}")
    arguments = tuple(map(float, arguments))
    return apply(_DISTRIBUTION, operands, name, kind=kind, arguments=arguments, **type, **seed_attributes(seed))


def _shaped(shape: Any, dtype: Any, kind: str, arguments: tuple[float, ...], seed: int | None, name: str) -> Function:
    shape = as_shape(shape)
    if min(shape, default=1) < 1:
        raise ValueError(f"random.{kind}: every size must be given, not {shape}; {kind}_like follows a variable's")
    return _like([], kind, arguments, seed, name, shape=shape, dtype=as_dtype(dtype))


def uniform(
    shape: Any,
    dtype: Any = DEFAULT_DTYPE,
    low: float = 0.0,
    high: float = 1.0,
    seed: int | None = AUTOMATIC_SEED,
    name: str = "",
) -> Function:
    """Uniform between `low` and `high`.

    >>> C.random.uniform(3, np.float64, seed=1).eval().round(3).tolist()
    [0.134, 0.136, 0.451]
    """
    return _shaped(shape, dtype, "uniform", (low, high), seed, name)


def uniform_like(
    x: Any, low: float = 0.0, high: float = 1.0, seed: int | None = AUTOMATIC_SEED, name: str = ""
) -> Function:
    """As `uniform`, for each element of x.

    >>> C.random.uniform_like(C.input_variable(3))(np.ones((5, 3))).shape
    (5, 3)
    """
    return _like([x], "uniform", (low, high), seed, name)


def normal(
    shape: Any,
    dtype: Any = DEFAULT_DTYPE,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: int | None = AUTOMATIC_SEED,
    name: str = "",
) -> Function:
    """Normal, with deviation `scale`.

    >>> C.random.normal(3, np.float64, seed=1).eval().round(3).tolist()
    [-0.228, -0.259, -0.613]
    """
    return _shaped(shape, dtype, "normal", (mean, scale), seed, name)


def normal_like(
    x: Any, mean: float = 0.0, scale: float = 1.0, seed: int | None = AUTOMATIC_SEED, name: str = ""
) -> Function:
    """As `normal`, for each element of x.

    >>> C.random.normal_like(C.input_variable(3))(np.ones((5, 3))).shape
    (5, 3)
    """
    return _like([x], "normal", (mean, scale), seed, name)


def gumbel(
    shape: Any,
    dtype: Any = DEFAULT_DTYPE,
    loc: float = 0.0,
    scale: float = 1.0,
    seed: int | None = AUTOMATIC_SEED,
    name: str = "",
) -> Function:
    """From the Gumbel distribution, whose mode is `loc`.

    >>> C.random.gumbel(3, np.float64, seed=1).eval().round(3).tolist()
    [1.94, 1.92, 0.511]
    """
    return _shaped(shape, dtype, "gumbel", (loc, scale), seed, name)


def gumbel_like(
    x: Any, loc: float = 0.0, scale: float = 1.0, seed: int | None = AUTOMATIC_SEED, name: str = ""
) -> Function:
    """As `gumbel`, for each element of x.

    >>> C.random.gumbel_like(C.input_variable(3))(np.ones((5, 3))).shape
    (5, 3)
    """
    return _like([x], "gumbel", (loc, scale), seed, name)


def bernoulli(
    shape: Any, dtype: Any = DEFAULT_DTYPE, mean: float = 0.5, seed: int | None = AUTOMATIC_SEED, name: str = ""
) -> Function:
    """1 with probability `mean`, else 0.

    >>> C.random.bernoulli(3, np.float64, mean=0.6, seed=1).eval().round(3).tolist()
    [0.0, 0.0, 1.0]
    """
    return _shaped(shape, dtype, "bernoulli", (mean,), seed, name)


def bernoulli_like(x: Any, mean: float = 0.5, seed: int | None = AUTOMATIC_SEED, name: str = "") -> Function:
    """As `bernoulli`, for each element of x.

    >>> C.random.bernoulli_like(C.input_variable(3))(np.ones((5, 3))).shape
    (5, 3)
    """
    return _like([x], "bernoulli", (mean,), seed, name)
