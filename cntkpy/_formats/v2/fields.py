"""How one attribute is stored. Reading checks what the public operations check, since a file bypasses them."""

from collections.abc import Callable, Mapping
from math import inf
from typing import Any, NamedTuple

import numpy as np

from cntkpy._formats.dictionary import Float32, Int32, ModelFileError, StoredAxis, StoredShape
from cntkpy._graph.axis import ALL_AXES, ALL_STATIC_AXES, BATCH_AXIS, NEW_LEADING_AXIS, UNKNOWN_AXES, Axis
from cntkpy._graph.variables import MAX_RANK, UNKNOWN_SHAPE, as_shape

MAX_COUNT = 2**31 - 1
REQUIRED, OPTIONAL = object(), object()
DYNAMIC = BATCH_AXIS.static_axis_index(checked=False)
_SPECIAL_AXES = {
    axis.static_axis_index(checked=False): axis for axis in (ALL_STATIC_AXES, *UNKNOWN_AXES, NEW_LEADING_AXIS, ALL_AXES)
}


class Kind(NamedTuple):
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


class Field(NamedTuple):
    """CNTK's `key` for our attribute `name`. Older files lack those that have a `default`."""

    key: str
    name: str
    kind: Kind
    default: Any = REQUIRED


def expect(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"a {type(value).__name__} stands where another type is due")
    return value


def entry(record: Mapping[str, Any], key: str, kind: Any, default: Any = REQUIRED) -> Any:
    value = record.get(key, default)
    if value is REQUIRED or not (value is default or isinstance(value, kind)):
        raise ModelFileError(f"it is damaged: {key!r} is {'missing' if value is REQUIRED else 'of the wrong type'}")
    return value


def within(number: Any, low: float, high: float) -> Any:
    if not low <= number <= high:
        raise ValueError(f"{number} is not from {low} to {high}")
    return number


def integer(low: int, high: int = MAX_COUNT, stored: type = int) -> Kind:
    return Kind(stored, lambda value: within(int(expect(value, int)), low, high))


def number(low: float = -inf, high: float = inf, stored: type = float) -> Kind:
    return Kind(stored, lambda value: within(float(expect(value, float)), low, high))


def choice(*words: str) -> Kind:
    def read(value: Any) -> str:
        if value not in words:
            raise ValueError(f"{value!r} is not one of {', '.join(words)}")
        return value

    return Kind(str, read)


def listed(kind: Kind, step: int = 1) -> Kind:
    """With a `step` of -1, it has an item for each axis."""
    return Kind(
        lambda values: [kind.write(value) for value in values][::step],
        lambda values: tuple(map(kind.read, expect(values, list)))[::step],
    )


def fixed(key: str, kind: Kind, value: Any) -> Field:
    """An attribute that we do not have, since it can only have one value."""

    def read(stored: Any) -> None:
        if kind.read(stored) != value:
            raise ValueError(f"only {value} is supported")

    return Field(key, "", Kind(kind.write, read), value)


def _write_axis(axis: Any) -> StoredAxis:
    index = axis.static_axis_index(checked=False) if isinstance(axis, Axis) else int(axis)
    if index == DYNAMIC or index in _SPECIAL_AXES:
        return StoredAxis(index, axis.name, axis.is_ordered)
    return static_axis(-1 - index)


def static_axis(number: int) -> StoredAxis:
    return StoredAxis(number, f"staticAxisIdx={number}", True)


def _read_axis(axis: Any) -> Any:
    if expect(axis, StoredAxis).number == DYNAMIC:
        return Axis(axis.name, axis.is_ordered)
    return _SPECIAL_AXES.get(axis.number) or -1 - within(axis.number, -MAX_RANK, MAX_RANK)


def _write_boundary(axis: Any) -> StoredAxis:
    if axis == NEW_LEADING_AXIS:
        return static_axis(0)
    index = axis.static_axis_index() if isinstance(axis, Axis) else int(axis)
    return static_axis(-index) if index else _write_axis(NEW_LEADING_AXIS)


def _read_boundary(stored: Any) -> Any:
    axis = _read_axis(stored)
    return 0 if axis == NEW_LEADING_AXIS else NEW_LEADING_AXIS if axis == -1 else axis + 1


def _read_sizes(sizes: Any) -> tuple[int, ...]:
    within(len(expect(sizes, StoredShape)), 0, MAX_RANK)
    return UNKNOWN_SHAPE if sizes == UNKNOWN_SHAPE else tuple(within(size, -3, MAX_COUNT) for size in sizes)


def _read_dtype(code: Any) -> Any:
    # Half precision is computed in single.
    dtypes = {0: None, 1: np.float32, 2: np.float64, 4: np.float32}
    if code not in dtypes:
        raise ModelFileError(f"element type {code} is not supported")
    return dtypes[code]


FLAG = Kind(bool, lambda value: expect(value, bool))
TEXT = Kind(str, lambda value: expect(value, str))
DOUBLE = Kind(float, lambda value: float(expect(value, float)))
SINGLE = DOUBLE._replace(write=Float32)
COUNT, POSITIVE, SEED = integer(0), integer(1), integer(0, 2**64 - 1)
SIGNED = integer(-MAX_COUNT, MAX_COUNT, Int32)
AXIS = Kind(_write_axis, _read_axis)
BOUNDARY = Kind(_write_boundary, _read_boundary)  # a place between two axes, as `reshape` takes it
SHAPE = Kind(StoredShape, lambda shape: as_shape(expect(shape, StoredShape)))
SIZES = Kind(StoredShape, _read_sizes)  # may hold zeros
DTYPE = Kind(lambda dtype: Int32(0 if dtype is None else 1 if dtype == np.float32 else 2), _read_dtype)
FLAGS, DYNAMIC_AXES = listed(FLAG, -1), listed(AXIS, -1)


def written(fields: tuple[Field, ...], attributes: Mapping[str, Any]) -> dict[str, Any]:
    values = ((field, attributes.get(field.name, field.default)) for field in fields)
    return {
        field.key: field.kind.write(value) for field, value in values if value is not None and value is not OPTIONAL
    }


def read(fields: tuple[Field, ...], stored: Mapping[str, Any]) -> dict[str, Any]:
    attributes = {}
    for key, name, kind, default in fields:
        try:
            attributes[name] = kind.read(stored[key]) if key in stored or default is REQUIRED else default
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"attribute {key!r}: {error if key in stored else 'it is missing'}") from None
    return {name: value for name, value in attributes.items() if name and value is not OPTIONAL}


def plain(value: Any) -> Any:
    """A stored value that no table describes, as users see it."""
    if isinstance(value, StoredAxis):
        axis = _read_axis(value)
        return axis if isinstance(axis, Axis) else Axis(axis)
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    converters: dict[type, Any] = {Int32: int, Float32: float, StoredShape: tuple, np.ndarray: np.array}
    return converters[type(value)](value) if type(value) in converters else value


def storable(value: Any) -> Any:
    """The inverse of `plain`. Small integers are int32, as CNTK's Python stores them."""
    if isinstance(value, Axis):
        return _write_axis(value)
    if isinstance(value, Mapping):
        return {key: storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [storable(item) for item in value]
    return Int32(value) if type(value) is int and abs(value) <= MAX_COUNT else value
