"""Turns whatever a user feeds to a variable into `Samples`, or says why it does not fit."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp

from cntkpy._core.devices import CPU, is_on_gpu
from cntkpy._core.tensor_view import TensorView, contiguous_view
from cntkpy._runtime.resident import Resident, moved
from cntkpy._runtime.samples import Samples, SparseRows

_ON_HOST = np.ndarray, list


class Receiver(Protocol):
    """What conversion needs to know of a variable. A negative size in `shape` accepts any."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> Any: ...
    @property
    def is_sparse(self) -> bool: ...
    @property
    def dynamic_axes(self) -> tuple[Any, ...]: ...


class Slot(NamedTuple):
    """A receiver that is no variable. `label` is its name in a complaint."""

    shape: tuple[int, ...]
    dtype: Any
    is_sparse: bool
    dynamic_axes: tuple[Any, ...]
    label: str = ""

    def __repr__(self) -> str:
        return self.label or f"a value with samples of shape {self.shape}"


def numeric_array(data: Any, dtype: Any = None) -> np.ndarray:
    """A C-contiguous float array. Without `dtype`, float64 arrays stay so and all else becomes float32."""
    array = np.asarray(data if type(data) in _ON_HOST or not is_on_gpu(data) else TensorView(data))
    if array.dtype.kind not in "fiub":
        raise TypeError(f"expected real numbers, got {type(data).__name__} with elements of type {array.dtype}")
    if dtype is None:
        dtype = np.float64 if getattr(data, "dtype", None) == np.float64 else np.float32
    return np.require(array, dtype, ["C", "A"])


def to_samples(data: Any, receiver: Receiver, starts: Sequence[bool] | None = None) -> Samples:
    """`data` with the receiver's type, storage and dynamic axes. Its arrays are shared where they already fit."""
    try:
        samples = _fit(data if isinstance(data, Samples) else _read(data, receiver), receiver)
        if starts is not None:
            if len(starts) != samples.batch_size:
                raise ValueError(f"{len(starts)} start flags for {samples.batch_size} sequences")
            samples.continues = np.where(starts, -1, np.arange(len(starts)))
    except (TypeError, ValueError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(f"data for {receiver!r}: {error}") from None
    return samples


def _matches(shape: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    return shape == wanted or (
        len(shape) == len(wanted)
        and all(size == want or want < 0 < size for size, want in zip(shape, wanted, strict=True))
    )


def _split_shape(shape: tuple[int, ...], wanted: tuple[int, ...], most: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """`shape` as at most `most` dynamic sizes and the shape of a sample."""
    leading = len(shape) - len(wanted)
    if leading < 0 or not _matches(shape[leading:], wanted):
        raise ValueError(f"shape {shape} does not end in the sample shape {wanted}")
    if leading > most:
        raise ValueError(f"shape {shape} has {leading} axes before the sample shape {wanted}; at most {most} fit")
    return shape[:leading], shape[leading:]


def _read(data: Any, receiver: Receiver) -> Samples:
    wanted, has_sequences = receiver.shape, len(receiver.dynamic_axes) > 1
    if isinstance(data, list | tuple) and len(data):
        if sp.issparse(data[0]):
            return _read_sparse(data, wanted, as_sequences=True)
        if has_sequences:
            return _read_sequences(data, wanted, receiver.dtype)
    elif sp.issparse(data):
        return _read_sparse([data], wanted, has_sequences)
    is_resident = type(data) not in _ON_HOST and is_on_gpu(data)
    array: Any = contiguous_view(TensorView(data)) if is_resident else numeric_array(data, receiver.dtype)
    dynamic, shape = _split_shape(array.shape, wanted, 2)
    kind, rows = (Resident, array) if is_resident else (Samples, array.reshape(prod(dynamic), *shape))
    if len(dynamic) == 2:
        return kind(rows, shape, np.full(dynamic[0], dynamic[1], np.int64))
    return kind(rows, shape, np.array([prod(dynamic)], np.int64) if has_sequences else None)


def _read_sequences(data: Sequence[Any], wanted: tuple[int, ...], dtype: Any) -> Samples:
    sequences = []
    for sequence in data:
        array = sequence if type(sequence) is np.ndarray and sequence.dtype == dtype else numeric_array(sequence, dtype)
        if array.ndim == 1 and wanted == (1,):
            array = array[:, np.newaxis]
        elif array.shape[1:] != wanted or not array.ndim:
            dynamic, shape = _split_shape(array.shape, wanted, 1)
            array = array.reshape(prod(dynamic), *shape)
        sequences.append(array)
    rows = np.ascontiguousarray(np.concatenate(sequences))
    return Samples(rows, rows.shape[1:], np.array([len(sequence) for sequence in sequences], np.int64))


def _read_sparse(matrices: Sequence[Any], wanted: tuple[int, ...], as_sequences: bool) -> Samples:
    parts = [SparseRows.from_matrix(matrix) for matrix in matrices]
    rows = parts[0]
    if any(part.width != rows.width for part in parts):
        raise ValueError(f"sparse sequences differ in width: {sorted({part.width for part in parts})}")
    if len(parts) > 1:
        bases = np.cumsum([0] + [len(part.data) for part in parts])
        indptr = [part.indptr[:-1] + base for part, base in zip(parts, bases, strict=False)]
        rows = SparseRows(
            np.concatenate([*indptr, bases[-1:]]),
            np.concatenate([part.indices for part in parts]),
            np.concatenate([part.data for part in parts]),
            rows.width,
        )
    if rows.data.dtype.kind not in "fiub":
        raise TypeError(f"expected real numbers, got sparse elements of type {rows.data.dtype}")
    lengths = np.array([len(part.indptr) - 1 for part in parts], np.int64) if as_sequences else None
    return Samples(rows, (rows.width,), lengths)


def _regroup_sparse(samples: Samples, wanted: tuple[int, ...]) -> Samples:
    """Sparse vectors as samples of higher rank: each vector is a whole sample, or one row of a sample."""
    assert isinstance(samples.rows, SparseRows)
    rows, group = samples.rows, prod(wanted[:-1])
    if rows.width == prod(wanted):
        reshaped = SparseRows.from_matrix(rows.to_matrix().reshape((-1, wanted[-1] if wanted else 1)))
        return Samples(reshaped, wanted, samples.lengths, samples.continues)
    counts = np.array(samples.count) if samples.lengths is None else samples.lengths
    if wanted[-1:] != (rows.width,) or np.any(counts % group):
        raise ValueError(f"{counts.tolist()} sparse rows of width {rows.width} do not make samples of shape {wanted}")
    return Samples(rows, wanted, None if samples.lengths is None else counts // group, samples.continues)


def _fit(samples: Samples, receiver: Receiver) -> Samples:
    wanted, dynamic_rank = receiver.shape, len(receiver.dynamic_axes)
    if type(samples) is Resident and (
        receiver.is_sparse or samples.dtype != receiver.dtype or not _matches(samples.shape, wanted)
    ):
        samples = moved(samples, CPU)
    if not _matches(samples.shape, wanted):
        if isinstance(samples.rows, SparseRows) and len(samples.shape) == 1 and min(wanted, default=1) > 0:
            samples = _regroup_sparse(samples, wanted)
        elif isinstance(samples.rows, np.ndarray) and samples.shape == (prod(wanted),) and min(wanted, default=1) > 0:
            samples = Samples(samples.rows.reshape(-1, *wanted), wanted, samples.lengths, samples.continues)
        else:
            raise ValueError(f"samples have shape {samples.shape}, not {wanted}")
    lengths, count = samples.lengths, samples.count
    if count == 0:
        raise ValueError("there are no samples")
    if dynamic_rank > 1:
        lengths = np.ones(count, np.int64) if lengths is None else lengths
    elif lengths is not None:
        if len(lengths) != count or not lengths.all():
            raise ValueError(f"it has no sequence axis, but got sequences of up to {lengths.max()} samples")
        lengths = None
    if dynamic_rank == 0 and count != 1:
        raise ValueError(f"it has no batch axis, but got {count} samples")
    if type(samples) is Resident:
        return Resident(samples.view, samples.shape, lengths, samples.continues)
    rows = samples.rows
    if isinstance(rows, SparseRows):
        rows = rows.astype(receiver.dtype) if receiver.is_sparse else numeric_array(samples.dense(), receiver.dtype)
    elif receiver.is_sparse:
        rows = SparseRows.from_matrix(rows.reshape(-1, samples.shape[-1] if wanted else 1)).astype(receiver.dtype)
    elif rows.dtype != receiver.dtype:
        rows = rows.astype(receiver.dtype)
    return Samples(rows, samples.shape, lengths, samples.continues)
