"""The operations that notes in our own files name. Their operands have the batch axis first, then any steps."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from cntkpy import ops
from cntkpy._formats.onnx.reading.images import each_image, pooling_attributes
from cntkpy._formats.onnx.reading.recurrences import step_numbers
from cntkpy._formats.onnx.reading.shapes import MOST_PARTS
from cntkpy._formats.onnx.reading.tensors import Reader, Tensor, Value, check_size
from cntkpy._graph.axis import NEW_LEADING_AXIS
from cntkpy._graph.function import apply
from cntkpy.ops import sequence
from cntkpy.ops.pools import UNPOOLING
from cntkpy.ops.sequence.selection import GATHER_PACKED, PACKED_INDEX, SCATTER_PACKED, WHERE

Operator = Callable[..., Any]


def _unpool(r: Reader, values: Value, images: Value, kernel_shape: list[int], **placing: Any) -> Tensor:
    attributes = pooling_attributes(images.shape[2:], kernel_shape, **placing)
    attributes |= {"pooling_type": ops.MAX_UNPOOLING, "unpooling_window_shape": tuple(kernel_shape)}
    return each_image(r, lambda *operands: apply(UNPOOLING, operands, **attributes), values, images)


def _take(table: Any, places: Any, axis: int) -> Any:
    """The table and the places have the same axes before this one."""
    if axis:
        check_size(table.shape[:axis])
        starts = np.arange(prod(table.shape[:axis]), dtype=table.dtype) * table.shape[axis]
        places = ops.floor(places) + starts.reshape(table.shape[:axis] + (1,) * (len(places.shape) - axis))
        table = ops.reshape(table, -1, 0, axis + 1)
    return ops.gather(table, places)


def _put_at(x: Any, like: Any, position: int) -> Any:
    return ops.element_select({0: sequence.is_first, -1: sequence.is_last}[position](like), x, 0)


def _ends(x: Any, count: int, is_start: bool) -> Any:
    """A sequence that is too short repeats its farthest step."""
    _check_count(count)
    end, farthest = (sequence.first, sequence.last(x)) if is_start else (sequence.last, sequence.first(x))
    steps = [end(sequence.delay(x, farthest, -step if is_start else step)) for step in range(count)]
    return ops.splice(*steps[:: 1 if is_start else -1], axis=NEW_LEADING_AXIS)


def _windows(x: Any, axis: str | None, taps: list[int], reach: int, stride: int, is_padded: bool) -> Any:
    _check_count(len(taps))
    centre = (reach - 1) // 2 if is_padded else 0
    windows = ops.splice(*(sequence.delay(x, 0, centre - tap) for tap in taps), axis=NEW_LEADING_AXIS)
    if axis is None:
        return windows
    time = step_numbers(x)
    last = sequence.last(time)

    def remainder(number: Any) -> Any:
        return number - stride * ops.floor((number + 0.5) / stride)

    is_chosen = ops.equal(remainder(time), ops.floor(remainder(last) * 0.5) if is_padded else 0)
    is_chosen = is_chosen if is_padded else is_chosen * ops.less_equal(time + (reach - 1), last)
    return _gather_steps(windows, apply(WHERE, [is_chosen], axis=str(axis)))


def _check_count(count: int) -> None:
    if not 0 < count <= MOST_PARTS:
        raise ValueError(f"it joins {count} steps, and the limit is {MOST_PARTS}")


def _gather_steps(x: Any, times: Any) -> Any:
    return apply(GATHER_PACKED, [x, apply(PACKED_INDEX, [x, times])])


_ON_VARIABLES: dict[str, Operator] = {
    "delay": lambda x, start, offset: sequence.delay(x, start, offset),
    "ends": _ends,
    "gather_steps": _gather_steps,
    "ones": lambda like: ops.reconcile_dynamic_axes(ops.constant(1, dtype=like.dtype), like),
    "put_at": _put_at,
    "reconcile": ops.reconcile_dynamic_axes,
    "scatter_steps": lambda x, times, like: apply(SCATTER_PACKED, [x, apply(PACKED_INDEX, [like, times]), like]),
    "slice": lambda x, begin, end: sequence.slice(x, begin, end),
    "to_batch": ops.to_batch,
    "to_sequence": ops.to_sequence,
    "to_sequence_like": ops.to_sequence_like,
    "unpack": lambda x, padding: sequence.unpack(x, padding, no_mask_output=True),
    "unpack_batch": ops.unpack_batch,
    "unpack_mask": lambda like: sequence.unpack(like, 0).outputs[1],
    "where": lambda condition, axis: apply(WHERE, [condition], axis=str(axis)),
    "where_once": lambda condition: apply(WHERE, [condition], factors=(0, 1)),
    "windows": _windows,
}


def _on_variables(operation: Operator) -> Operator:
    return lambda r, *values, **options: r.natural(operation(*map(r.whole, values), **options))


def _on_samples(operation: Operator) -> Operator:
    """It may be in the body of a Scan, where tensors have no axis for the steps."""

    def operator(r: Reader, x: Value, y: Value, **options: Any) -> Tensor:
        result = operation(r.variable(x), r.variable(y), **options).output
        return Tensor(result, (*filter(None, r.tensor(y).layout), *((),) * len(result.shape)))

    return operator


OPERATIONS: dict[str, Operator] = {
    **{name: _on_variables(operation) for name, operation in _ON_VARIABLES.items()},
    "pool_regions": _on_samples(lambda x, regions, cells: ops.roipooling(x, regions, ops.MAX_POOLING, cells, 1)),
    "same": lambda r, x: x,
    "sigmoid": lambda r, x: r.combined(ops.sigmoid, x),
    "take": _on_samples(_take),
    "unpool": _unpool,
}
