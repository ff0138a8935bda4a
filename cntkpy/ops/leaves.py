"""Making the variables that a graph starts from."""

from typing import Any

import numpy as np

from cntkpy._core.devices import DeviceDescriptor
from cntkpy._graph.axis import BATCH_AXIS, UNKNOWN_AXES, checked_dynamic_axes
from cntkpy._graph.variables import (
    DEFAULT_DTYPE,
    UNKNOWN_SHAPE,
    Constant,
    Parameter,
    Placeholder,
    Variable,
    VariableType,
    as_shape,
)

__all__ = ["constant", "input", "input_variable", "parameter", "placeholder"]


def input_variable(
    shape: Any,
    dtype: Any = DEFAULT_DTYPE,
    needs_gradient: bool = False,
    is_sparse: bool = False,
    dynamic_axes: Any = (BATCH_AXIS,),
    name: str = "",
) -> Variable:
    """An input whose samples have the given shape.

    >>> C.input_variable((3, 2), name="x")
    Input('x', [#], [3 x 2])
    """
    return Variable(shape, dtype, needs_gradient, is_sparse, dynamic_axes, name)


input = input_variable  # its older name


def placeholder(shape: Any = None, dynamic_axes: Any = None, name: str = "") -> Variable:
    """A variable to be replaced later: by calling the function, by `clone` or by `replace_placeholders`.

    >>> (2 * C.placeholder())(C.constant([4])).eval().tolist()
    [8.0]
    """
    axes = UNKNOWN_AXES if dynamic_axes is None else checked_dynamic_axes(dynamic_axes)
    return Placeholder(VariableType(UNKNOWN_SHAPE if shape is None else as_shape(shape), None, axes), name)


def _typed(value: Any, shape: Any, dtype: Any) -> tuple[Any, Any]:
    """As in CNTK, an array's own shape wins, and its element type is the default."""
    is_float_array = not np.isscalar(value) and getattr(value, "dtype", None) in (np.float32, np.float64)
    has_shape = isinstance(value, list) or getattr(value, "ndim", 0) > 0
    return None if has_shape else shape, value.dtype if dtype is None and is_float_array else dtype


def parameter(
    shape: Any = None, init: Any = None, dtype: Any = None, device: DeviceDescriptor | None = None, name: str = ""
) -> Parameter:
    """As `Parameter`, but an array as `init` decides the shape, and by default the element type.

    >>> C.parameter(init=np.ones(2)).value
    array([1., 1.])
    """
    shape, dtype = _typed(init, shape, dtype)
    return Parameter(shape, init, dtype, device, name)


def constant(
    value: Any = None, shape: Any = None, dtype: Any = None, device: DeviceDescriptor | None = None, name: str = ""
) -> Constant:
    """As `Constant`, but an array as `value` decides the shape, and by default the element type.

    >>> C.constant([1, 2]).value
    array([1., 2.], dtype=float32)
    """
    return Constant(value, *_typed(value, shape, dtype), device, name)
