"""One stream's sequences, held as whole arrays."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from cntkpy._core.shelf import Shelf
from cntkpy._runtime.conversion import Slot, numeric_array, to_samples
from cntkpy._runtime.samples import Samples, SparseRows
from cntkpy._runtime.values import Value
from cntkpy.io.corpus import offsets_of
from cntkpy.io.streams import StreamInformation


class Column(NamedTuple):
    """One stream of a chunk.

    Attributes:
        rows: All its samples: a C-contiguous array, or sparse rows with indices already checked.
        starts: Each sequence's first row, then the number of rows (int64). None if each sequence is one sample.
    """

    rows: np.ndarray | SparseRows
    starts: np.ndarray | None = None

    def lengths(self) -> np.ndarray:
        if self.starts is not None:
            return np.diff(self.starts)
        return np.ones(len(self.rows.indptr) - 1 if isinstance(self.rows, SparseRows) else len(self.rows), np.int64)


def summed_duplicates(rows: SparseRows) -> SparseRows:
    """The same samples with rising, distinct indices. The arrays are overwritten."""
    matrix = rows.to_matrix()
    matrix.sum_duplicates()
    return SparseRows.from_matrix(matrix)


def _row_shape(stream: StreamInformation) -> tuple[int, ...]:
    """A sparse sample is held as one row, whatever its shape."""
    return (stream.dim,) if stream.is_sparse else stream.sample_shape


def _sparse_receiver(shape: tuple[int, ...], dtype: np.dtype) -> Slot:
    return Slot(shape, dtype, True, (None, None))


def in_sample_shape(samples: Samples, stream: StreamInformation) -> Samples:
    """Sparse samples of one row each, as rows of the last axis of their stream's shape."""
    return to_samples(samples, _sparse_receiver(stream.sample_shape, stream.dtype))


class SampleShelf(Shelf):
    """Holds chunks of columns. Chunk c has `counts[c]` sequences, numbered from `firsts[c]`."""

    def __init__(self, firsts: Any, counts: Any, streams: Sequence[StreamInformation]) -> None:
        self._shapes = [_row_shape(each) for each in streams]
        super().__init__(firsts, counts, [(each.is_sparse, each.dtype, _row_shape(each)) for each in streams])

    def read(self, sequences: np.ndarray, spans: np.ndarray | None = None, fetch: Any = None) -> list[Samples]:
        streams = []
        gathered = self.gather(sequences, spans, fetch)
        for number, shape in enumerate(self._shapes):
            rows, lengths = gathered[number]
            if type(rows) is tuple:
                # Half the cost of calling the class.
                rows = tuple.__new__(SparseRows, rows + shape)
            streams.append(Samples(rows, shape, lengths))
        return streams


def _as_rows(data: Any, stream: StreamInformation) -> Any:
    """Samples along the first axis, each flat or in the stream's shape, as a matrix."""
    data = SparseRows.from_matrix(data).to_matrix() if sp.issparse(data) else numeric_array(data, stream.dtype)
    if not data.ndim or (prod(data.shape[1:]) != stream.dim and data.shape != (0,)):
        raise ValueError(f"an array of shape {data.shape} does not hold samples of shape {stream.sample_shape}")
    return data if sp.issparse(data) else data.reshape(-1, stream.dim)


def _joined(sequences: Sequence[Any], stream: StreamInformation) -> tuple[Any, Any]:
    """The sequences as one matrix, and their lengths. Where all are alike, only the whole has to be checked."""
    if all(type(each) is np.ndarray and each.ndim for each in sequences):
        if len({each.shape[1:] for each in sequences}) == 1:
            return _as_rows(np.concatenate(sequences), stream), [len(each) for each in sequences]
    elif all(map(sp.issparse, sequences)):
        samples = to_samples(sequences, _sparse_receiver((-1,), stream.dtype))
        assert isinstance(samples.rows, SparseRows)
        return _as_rows(samples.rows.to_matrix(), stream), samples.lengths
    parts = [_as_rows(each, stream) for each in sequences]
    dense = [part if isinstance(part, np.ndarray) else part.toarray() for part in parts]
    return np.concatenate(dense), [len(part) for part in dense]


def column_of(data: Any, stream: StreamInformation, copy: bool = False) -> Column:
    """A user's data, checked: an array or sparse matrix of samples, a list of those for sequences, or a value."""
    lengths: Any = None
    matrix: Any
    value = data if isinstance(data, Value) else getattr(data, "data", None)
    if isinstance(value, Value):
        rows, lengths = value.samples.rows, value.samples.lengths
        data = rows.to_matrix().reshape((value.samples.count, -1)) if isinstance(rows, SparseRows) else rows
    if isinstance(data, list | tuple) and len(data):
        matrix, lengths = _joined(data, stream)
    else:
        matrix = _as_rows(data, stream)
        matrix = matrix.copy() if copy else matrix
    if lengths is not None and not np.all(lengths):
        raise ValueError(f"sequence {np.argmin(lengths)} has no samples")
    starts = None if lengths is None else offsets_of(lengths)
    if stream.is_sparse:
        return Column(SparseRows.from_matrix(matrix).astype(stream.dtype), starts)
    array = numeric_array(matrix if isinstance(matrix, np.ndarray) else matrix.toarray(), stream.dtype)
    return Column(array.reshape(-1, *stream.sample_shape), starts)


def columns_of(
    data: Mapping[Any, Any], streams: Sequence[StreamInformation], copy: bool = False
) -> tuple[list[Column], np.ndarray]:
    """Data by stream, or by its name, as columns; and the size of each sequence."""
    if not isinstance(data, Mapping):
        raise TypeError(f"expected a dictionary from stream names to data, not {type(data).__name__}")
    named = {getattr(key, "name", key): value for key, value in data.items()}
    columns = []
    for stream in streams:
        if stream.name not in named:
            raise ValueError(f"there is no data for stream {stream.name!r}, only for {list(named)}")
        try:
            columns.append(column_of(named[stream.name], stream, copy))
        except (TypeError, ValueError) as error:
            raise type(error)(f"stream {stream.name!r}: {error}") from None
    lengths = [column.lengths() for column in columns]
    counts = {stream.name: len(own) for stream, own in zip(streams, lengths, strict=True)}
    if len(set(counts.values())) > 1:
        raise UnevenStreams(f"all streams need the same number of sequences, not {counts}")
    sizing = [own for stream, own in zip(streams, lengths, strict=True) if stream.m_defines_mb_size]
    return columns, np.max(sizing or lengths, axis=0)


class UnevenStreams(ValueError, TypeError):
    """CNTK raises a TypeError for this."""
