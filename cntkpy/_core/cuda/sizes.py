"""Integers that are known only when a plan runs, as formulas in its row counts and addresses."""

import operator
from collections.abc import Callable
from typing import NoReturn

# As `Code` in launcher.pyx.
CODES = (
    *("constant", "rows", "address", "number", "alpha", "beta", "scratch", "faults", "counter"),
    *("add", "subtract", "multiply", "divide", "remainder", "smaller", "larger", "below", "power_above"),
    *("launch", "gemm", "convolve", "clear", "copy", "repeat", "reserve", "end"),
)
_RULES: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.floordiv,
    "remainder": operator.mod,
    "smaller": min,
    "larger": max,
    "below": lambda a, b: int(a < b),
    "power_above": lambda a, b: min(b, 1 << max(0, a - 1).bit_length()),
}


class Size:
    """A formula. The operands of a leaf are plain integers, such as the position of an operand."""

    __slots__ = ("code", "operands")

    def __init__(self, code: str, *operands: Number) -> None:
        self.code, self.operands = code, operands

    @property
    def is_leaf(self) -> bool:
        return self.code not in _RULES

    def __bool__(self) -> NoReturn:
        raise TypeError("a Size is not known until the plan runs")

    def __add__(self, other: Number) -> Number:
        return _formula("add", self, other)

    def __sub__(self, other: Number) -> Number:
        return _formula("subtract", self, other)

    def __rsub__(self, other: int) -> Number:
        return _formula("subtract", other, self)

    def __mul__(self, other: Number) -> Number:
        return _formula("multiply", self, other)

    def __floordiv__(self, other: Number) -> Number:
        return _formula("divide", self, other)

    def __rfloordiv__(self, other: int) -> Number:
        return _formula("divide", other, self)

    def __mod__(self, other: Number) -> Number:
        return _formula("remainder", self, other)

    def __rmod__(self, other: int) -> Number:
        return _formula("remainder", other, self)

    __radd__ = __add__
    __rmul__ = __mul__


Number = int | Size


def _formula(code: str, a: Number, b: Number) -> Number:
    """Dividing by 0 gives 0."""
    if isinstance(b, Size):
        return Size(code, a, b)
    if b == 0 and code in ("multiply", "divide", "remainder"):
        return 0
    if not isinstance(a, Size):
        return _RULES[code](int(a), int(b))
    return a if (code, b) in (("add", 0), ("subtract", 0), ("multiply", 1), ("divide", 1)) else Size(code, a, int(b))


def smaller(a: Number, b: Number) -> Number:
    return _formula("smaller", a, b)


def larger(a: Number, b: Number) -> Number:
    return _formula("larger", a, b)


def below(a: Number, b: Number) -> Number:
    """1 if a < b, and otherwise 0."""
    return _formula("below", a, b)


def ceil_div(a: Number, b: Number) -> Number:
    return _formula("divide", a + (b - 1), b)


def power_above(a: Number, limit: Number) -> Number:
    """The least power of two that is at least `a`, or `limit` if that is less."""
    return _formula("power_above", a, limit)
