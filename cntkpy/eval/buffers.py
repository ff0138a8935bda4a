"""Checks the buffers of a forward pass, and converts inputs that a plan cannot take as they are."""

from collections.abc import Callable, Sequence
from itertools import combinations
from math import prod
from typing import Any

import numpy as np
import scipy.sparse as sp

from cntkpy._runtime.conversion import numeric_array
from cntkpy._runtime.samples import SparseRows
from cntkpy.eval.schema import SparseBuffer, VariableLayout, VariableSchema


def _for_each[Result](
    role: str, schema: VariableSchema, buffers: Sequence[Any], check: Callable[[VariableLayout, Any], Result]
) -> list[Result]:
    results = []
    for layout, buffer in zip(schema, buffers, strict=True):
        try:
            results.append(check(layout, buffer))
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{role} {layout.name!r}: {error}") from None
    return results


def check_count(role: str, schema: VariableSchema, buffers: Any) -> None:
    if not isinstance(buffers, list | tuple) or isinstance(buffers, SparseBuffer):
        raise TypeError(f"the {role}s must be a list with a buffer for each of {schema.names}")
    if len(buffers) != len(schema):
        raise ValueError(f"expected {len(schema)} {role} buffers, for {schema.names}; got {len(buffers)}")


def _holds_samples(layout: VariableLayout, shape: tuple[int, ...]) -> bool:
    return len(shape) == 1 or layout.shape in (shape, shape[1:]) or shape[1:] == (layout.num_elements,)


def _dense_samples(layout: VariableLayout, data: Any) -> np.ndarray:
    array, rank = numeric_array(data, layout.dtype), len(layout.shape)
    if not array.size:
        raise ValueError("the buffer is empty")
    if layout.num_elements is None:
        if array.ndim < rank:
            raise ValueError(f"samples of the open shape {layout.shape} cannot come flat")
        return array.reshape(-1, *array.shape[array.ndim - rank :])
    # Axes of size 1, such as that of a batch of one sequence, say nothing about the order of the elements.
    sizes, wanted = ([size for size in shape if size != 1] for shape in (array.shape, layout.shape))
    if len(sizes) > 1 and wanted not in (sizes, sizes[1:]) and sizes[1:] != [layout.num_elements]:
        raise ValueError(f"shape {array.shape} is neither flat nor that of samples of shape {layout.shape}")
    if array.size % layout.num_elements:
        raise ValueError(f"its {array.size} elements are not a multiple of the {layout.num_elements} in a sample")
    return array.reshape(-1, *layout.shape)


def _whole_numbers(name: str, numbers: Any) -> np.ndarray:
    array = np.asarray(numbers)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(f"{name} must be a flat list of integers, not {array.dtype} of shape {array.shape}")
    return array


def _sparse_samples(layout: VariableLayout, data: Any) -> SparseRows:
    width = layout.num_elements
    if width is None:
        raise ValueError(f"samples of the open shape {layout.shape} cannot be sparse")
    if not isinstance(data, SparseBuffer):
        matrix = (data if data.ndim == 2 else data.reshape(1, -1)).tocsr()
        if matrix.shape[1] != width:
            raise ValueError(f"a sparse matrix needs a row of {width} for each sample, but has shape {matrix.shape}")
        data = SparseBuffer(matrix.data, matrix.indices, matrix.indptr)
    values = numeric_array(data.values, layout.dtype).reshape(-1)
    indices, offsets = _whole_numbers("indices", data.indices), _whole_numbers("col_indices", data.col_indices)
    if len(offsets) < 2:
        raise ValueError(f"col_indices needs an offset for each step and one more; it has {len(offsets)}")
    if offsets[0] != 0:
        raise ValueError(f"col_indices must start with 0, not {offsets[0]}")
    if offsets[-1] != len(indices):
        raise ValueError(f"col_indices must end with the number of indices, {len(indices)}, not {offsets[-1]}")
    if len(falls := np.flatnonzero(offsets[1:] < offsets[:-1])):
        raise ValueError(f"col_indices must ascend, but {offsets[falls[0] + 1]} follows {offsets[falls[0]]}")
    if len(values) != len(indices):
        raise ValueError(f"there are {len(values)} values for {len(indices)} indices")
    if len(outside := indices[(indices < 0) | (indices >= width)]):
        raise ValueError(f"the sparse index {outside[0]} is not within the {width} elements of a sample")
    return SparseRows(np.ascontiguousarray(offsets, np.int64), np.ascontiguousarray(indices, np.int32), values, width)


def _input_samples(layout: VariableLayout, data: Any) -> np.ndarray | SparseBuffer:
    if isinstance(data, SparseBuffer) or sp.issparse(data):
        rows = _sparse_samples(layout, data)
        if not layout.is_sparse or len(layout.shape) > 1:
            return rows.to_matrix().toarray().reshape(-1, *layout.shape)
    else:
        array = _dense_samples(layout, data)
        if not layout.is_sparse or len(layout.shape) > 1:
            return array
        rows = SparseRows.from_matrix(array)
    return SparseBuffer(rows.data, rows.indices, rows.indptr)


def checked_inputs(schema: VariableSchema, inputs: Sequence[Any]) -> list[np.ndarray | SparseBuffer]:
    """For each sparse vector a `SparseBuffer`, and for the others an array of samples, in the types that plans take."""
    return _for_each("input", schema, inputs, _input_samples)


def _check_output(layout: VariableLayout, buffer: Any) -> None:
    if not isinstance(buffer, np.ndarray) or buffer.dtype != layout.dtype:
        raise TypeError(f"the buffer must be a {layout.dtype} array, not {getattr(buffer, 'dtype', type(buffer))}")
    if not (buffer.flags.c_contiguous and buffer.flags.writeable):
        raise ValueError("the buffer must be contiguous and writable")
    if not _holds_samples(layout, buffer.shape):
        raise ValueError(f"shape {buffer.shape} is neither flat nor that of samples of shape {layout.shape}")


def check_outputs(schema: VariableSchema, outputs: Sequence[Any]) -> None:
    _for_each("output", schema, outputs, _check_output)
    for (first, a), (second, b) in combinations(zip(schema.names, outputs, strict=True), 2):
        if np.may_share_memory(a, b):
            raise ValueError(f"the buffers of outputs {first!r} and {second!r} share memory")


def check_room(layout: VariableLayout, buffer: np.ndarray, size: int) -> None:
    if buffer.size < size:
        raise ValueError(f"output {layout.name!r}: the buffer has room for {buffer.size} elements, not {size}")


def fill(buffer: np.ndarray, result: np.ndarray) -> np.ndarray:
    """Copy a result to the start of a buffer, and return that part in the buffer's own form."""
    part = buffer[...] if buffer.size == result.size else buffer[: result.size // prod(buffer.shape[1:])]
    part[...] = result.reshape(part.shape)
    return part
