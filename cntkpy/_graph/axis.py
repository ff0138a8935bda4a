"""Axes: static ones by number, dynamic ones by name."""

import operator
from itertools import count
from typing import Any

from cntkpy import _ir as ir

# CNTK's numbers for the special axes.
_DYNAMIC = 2**31 - 1
_ALL_STATIC, _UNKNOWN_DYNAMIC, _END_STATIC, _ALL = (_DYNAMIC - offset for offset in (1, 2, 3, 4))
_unique_numbers = count()


class Axis:
    """``Axis(k)`` is static axis k of a sample, counted as in NumPy; ``Axis("name")`` is a sequence axis.

    >>> C.sequence.input_variable(3, sequence_axis=C.Axis("words")).dynamic_axes
    (Axis('defaultBatchAxis'), Axis('words'))
    """

    __slots__ = ("_index", "is_ordered", "name")

    def __init__(self, index_or_name: int | str, is_ordered: bool = True) -> None:
        self.is_ordered = is_ordered
        if isinstance(index_or_name, str):
            self._index, self.name = _DYNAMIC, index_or_name
        else:
            self._index = operator.index(index_or_name)
            self.name = f"staticAxisIdx={self._index}"

    @staticmethod
    def _special(index: int, name: str) -> Axis:
        axis = Axis(index)
        axis.name = name
        return axis

    @property
    def is_static_axis(self) -> bool:
        """Whether it is an axis of a sample."""
        return self._index not in (_DYNAMIC, _UNKNOWN_DYNAMIC, _ALL)

    @property
    def is_batch_axis(self) -> bool:
        """Whether it runs along a minibatch."""
        return self == BATCH_AXIS

    @property
    def is_sequence_axis(self) -> bool:
        """Whether it runs along the steps of a sequence."""
        return self._index == _DYNAMIC and self.is_ordered

    def static_axis_index(self, checked: bool = True) -> int:
        """Its place in a sample's shape. With `checked`, other axes raise ValueError."""
        if checked and not self.is_static_axis:
            raise ValueError(f"{self!r} is not a static axis")
        return self._index

    @staticmethod
    def default_dynamic_axis() -> Axis:
        """The sequence axis that inputs share unless they are given another."""
        return SEQUENCE_AXIS

    @staticmethod
    def default_batch_axis() -> Axis:
        """The axis along the samples or sequences of a minibatch."""
        return BATCH_AXIS

    @staticmethod
    def all_static_axes() -> Axis:
        """For reductions: every axis of a sample."""
        return ALL_STATIC_AXES

    @staticmethod
    def all_axes() -> Axis:
        """For reductions: every static and dynamic axis."""
        return ALL_AXES

    @staticmethod
    def new_leading_axis() -> Axis:
        """For `splice`: a new axis in front of a sample's own."""
        return NEW_LEADING_AXIS

    @staticmethod
    def default_input_variable_dynamic_axes() -> tuple[Axis, ...]:
        """The batch axis and the default sequence axis."""
        return BATCH_AXIS, SEQUENCE_AXIS

    @staticmethod
    def unknown_dynamic_axes() -> tuple[Axis, ...]:
        """The dynamic axes of a placeholder, until it is replaced."""
        return UNKNOWN_AXES

    @staticmethod
    def new_unique_dynamic_axis(name: str) -> Axis:
        """A sequence axis that equals no other; its name starts with `name`."""
        return Axis(f"{name}{next(_unique_numbers)}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Axis) and (self._index, self.name) == (other._index, other.name)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"Axis({self.name!r})"


BATCH_AXIS = Axis("defaultBatchAxis", False)
SEQUENCE_AXIS = Axis("defaultDynamicAxis")
ALL_STATIC_AXES = Axis._special(_ALL_STATIC, "AllStaticAxes")
ALL_AXES = Axis._special(_ALL, "AllAxes")
NEW_LEADING_AXIS = Axis._special(_END_STATIC, "EndStaticAxis")
UNKNOWN_AXES = (Axis._special(_UNKNOWN_DYNAMIC, "UnknownAxes"),)


def static_index(axis: Any, rank: int) -> int:
    """The position, from 0, of a static axis given as a number or an Axis."""
    index = axis.static_axis_index() if isinstance(axis, Axis) else operator.index(axis)
    if not -rank <= index < rank:
        raise ValueError(f"there is no axis {axis} in a sample of {rank} axes")
    return index % rank


def checked_dynamic_axes(axes: Any) -> tuple[Axis, ...]:
    """Batch axis first, in whichever order they were given."""
    axes = (axes,) if isinstance(axes, Axis) else tuple(axes)
    if axes == UNKNOWN_AXES:
        return UNKNOWN_AXES
    sequences = tuple(axis for axis in axes if isinstance(axis, Axis) and axis.is_sequence_axis)
    if axes and (len(sequences) > 1 or len(axes) != len(sequences) + 1 or BATCH_AXIS not in axes):
        raise ValueError(f"dynamic axes must be none, the batch axis, or that and one sequence axis; got {axes}")
    return (BATCH_AXIS, *sequences) if axes else ()


def rows_of(axes: tuple[Axis, ...]) -> ir.Rows | None:
    if axes == UNKNOWN_AXES:
        return UNKNOWN_ROWS
    return ir.Rows("sequence", axes[1].name) if len(axes) > 1 else ir.BATCH if axes else None


def axes_of(rows: ir.Rows | None) -> tuple[Axis, ...]:
    if rows == UNKNOWN_ROWS:
        return UNKNOWN_AXES
    return () if rows is None else (BATCH_AXIS,) if rows == ir.BATCH else (BATCH_AXIS, Axis(str(rows.key)))


# Unknown axes are taken for a sequence, which every operation accepts.
UNKNOWN_ROWS = ir.Rows("sequence")
