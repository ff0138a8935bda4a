"""Python's operators, for variables and functions alike."""

from typing import TYPE_CHECKING, Any

from cntkpy._graph import late

if TYPE_CHECKING:
    from cntkpy._graph.function import Function


class Operators:
    """`==` is left alone, so that variables can be the keys of a dictionary."""

    __array_ufunc__ = None  # `array + variable` is then the variable's to compute
    __iter__ = None  # indexing makes slices, and never runs out

    def __add__(self, other: Any) -> "Function":
        return late.plus(self, other)

    def __radd__(self, other: Any) -> "Function":
        return late.plus(other, self)

    def __sub__(self, other: Any) -> "Function":
        return late.minus(self, other)

    def __rsub__(self, other: Any) -> "Function":
        return late.minus(other, self)

    def __mul__(self, other: Any) -> "Function":
        return late.element_times(self, other)

    def __rmul__(self, other: Any) -> "Function":
        return late.element_times(other, self)

    def __truediv__(self, other: Any) -> "Function":
        return late.element_divide(self, other)

    def __rtruediv__(self, other: Any) -> "Function":
        return late.element_divide(other, self)

    def __matmul__(self, other: Any) -> "Function":
        return late.times(self, other)

    def __rmatmul__(self, other: Any) -> "Function":
        return late.times(other, self)

    def __neg__(self) -> "Function":
        return late.negate(self)

    def __abs__(self) -> "Function":
        return late.abs(self)

    def __getitem__(self, key: Any) -> "Function":
        return late.ops.shapes.subscript(self, key)
