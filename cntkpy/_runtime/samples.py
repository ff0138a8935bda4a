"""A minibatch of one variable, in the form that plans consume and produce."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

MAX_SPARSE_WIDTH = 2**31 - 1


class SparseRows(NamedTuple):
    """The arrays of a CSR matrix. Building a scipy matrix costs more than a small training step."""

    indptr: np.ndarray  # int64
    indices: np.ndarray  # int32
    data: np.ndarray
    width: int

    @classmethod
    def from_matrix(cls, matrix: Any) -> Self:
        """From any scipy.sparse matrix or two-dimensional array."""
        csr = matrix if getattr(matrix, "format", None) == "csr" and matrix.ndim == 2 else sp.csr_array(matrix)
        if csr.ndim != 2 or csr.shape[1] > MAX_SPARSE_WIDTH:
            raise ValueError(f"sparse data needs two axes and at most {MAX_SPARSE_WIDTH} columns, not {csr.shape}")
        indices = csr.indices if csr.indices.dtype == np.int32 else np.clip(csr.indices, -1, MAX_SPARSE_WIDTH)
        return cls(
            np.ascontiguousarray(csr.indptr, np.int64),
            np.ascontiguousarray(indices, np.int32),
            np.ascontiguousarray(csr.data),
            csr.shape[1],
        )

    def to_matrix(self) -> sp.csr_matrix:
        matrix = sp.csr_matrix((self.data, self.indices, self.indptr), (len(self.indptr) - 1, self.width))
        # scipy's own routines trust the indices.
        matrix.check_format(full_check=True)
        return matrix

    def to_array(self) -> np.ndarray:
        """Few entries are placed without scipy, which also takes whatever is malformed, and says why."""
        (indptr, indices, data, width), counts = self, self.indptr[1:] - self.indptr[:-1]
        if not (0 < len(data) == len(indices) == indptr[-1] <= 4096 and indptr[0] == 0 <= counts.min()):
            return self.to_matrix().toarray()
        if indices.min() < 0 or indices.max() >= width:
            return self.to_matrix().toarray()
        array = np.zeros(len(counts) * width, data.dtype)
        np.add.at(array, np.arange(0, len(array), width).repeat(counts) + indices, data)
        return array.reshape(-1, width)

    def astype(self, dtype: DTypeLike) -> SparseRows:
        return self if self.data.dtype == dtype else self._replace(data=self.data.astype(dtype))


@dataclass(slots=True)
class Samples:
    """Samples without padding, sequence after sequence.

    Attributes:
        rows: A C-contiguous array of shape ``(count, *shape)``, or sparse rows as wide as the last axis of `shape`.
        shape: The shape of one sample.
        lengths: The samples in each sequence (int64), or None for data without a sequence axis.
        continues: For each sequence, the number of the sequence in the previous minibatch whose recurrent state it
            carries on from, or -1 if it starts afresh (int64). None means that all start afresh.
    """

    rows: np.ndarray | SparseRows
    shape: tuple[int, ...]
    lengths: np.ndarray | None = None
    continues: np.ndarray | None = None

    @property
    def dtype(self) -> np.dtype:
        return self.rows.data.dtype if isinstance(self.rows, SparseRows) else self.rows.dtype

    @property
    def count(self) -> int:
        """The number of samples."""
        if isinstance(self.rows, SparseRows):
            return (len(self.rows.indptr) - 1) // self._rows_per_sample
        return len(self.rows)

    @property
    def batch_size(self) -> int:
        """The number of sequences; without a sequence axis, of samples."""
        return self.count if self.lengths is None else len(self.lengths)

    @property
    def _rows_per_sample(self) -> int:
        rows = 1
        for size in self.shape[:-1]:
            rows *= size
        return rows

    def dense(self) -> np.ndarray:
        rows = self.rows
        return rows.to_array().reshape(self.count, *self.shape) if isinstance(rows, SparseRows) else rows

    def sequences(self) -> Sequence[Any]:
        """One array or CSR matrix for each sequence."""
        lengths = [1] * self.count if self.lengths is None else self.lengths.tolist()
        rows: Any = self.rows
        if isinstance(rows, SparseRows):
            rows, lengths = rows.to_matrix(), [length * self._rows_per_sample for length in lengths]
        if len(lengths) == 1:
            return [rows]
        return [rows[start:stop] for start, stop in pairwise(accumulate(lengths, initial=0))]

    def mask(self) -> np.ndarray:
        """CNTK's mask, sequences by steps: 2 where a sequence starts, 1 on other samples, 0 on padding."""
        lengths = np.ones(self.count, np.int64) if self.lengths is None else self.lengths
        mask = (np.arange(lengths.max(initial=0)) < lengths[:, None]).astype(np.int32)
        mask[slice(None) if self.continues is None else self.continues < 0, :1] *= 2
        return mask

    def padded(self) -> np.ndarray:
        """One dense array, with zeros after the shorter sequences."""
        if self.lengths is None:
            return self.dense()
        valid = self.mask() > 0
        padded = np.zeros(valid.shape + self.shape, self.dtype)
        padded[valid] = self.dense()
        return padded
