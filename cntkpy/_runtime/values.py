"""CNTK's `Value`: a minibatch for one variable."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from cntkpy._core.devices import DeviceDescriptor, resolve_device
from cntkpy._runtime.conversion import Receiver, numeric_array, to_samples
from cntkpy._runtime.samples import MAX_SPARSE_WIDTH, Samples, SparseRows


class Value:
    """A minibatch of samples or sequences, dense or sparse.

    `batch` is an array or sparse matrix with the batch axis first, or a list with one of those for each sequence.
    `seq_starts` is False for each sequence that continues one of the previous minibatch.

    >>> value = C.Value([np.ones((2, 3)), np.ones((1, 3))])
    >>> value.shape, value.mask.tolist()
    ((2, 2, 3), [[2, 1], [2, 0]])
    """

    ONE_HOT_SKIP = 2**32 - 1

    samples: Samples
    # A bare array says nothing of which axes are dynamic, so it is read again for each variable that it meets.
    _array: np.ndarray | None = None

    def __init__(
        self, batch: Any, seq_starts: Sequence[bool] | None = None, device: DeviceDescriptor | None = None
    ) -> None:
        resolve_device(device)
        is_list = isinstance(batch, list) and len(batch) > 0
        first = batch[0] if is_list else batch
        is_sparse = sp.issparse(first)
        if not is_sparse:
            first = numeric_array(first)
            if not is_list:
                self._array = batch = first
        receiver: Any = SimpleNamespace(
            shape=first.shape[1:],
            dtype=np.float64 if first.dtype == np.float64 else np.float32,
            is_sparse=is_sparse,
            dynamic_axes=(None,) * (2 if is_list else 1),
        )
        self.samples = to_samples(batch, receiver, seq_starts)

    @classmethod
    def from_samples(cls, samples: Samples) -> Self:
        """Wrap `samples` without copying or checking them."""
        value = cls.__new__(cls)
        value.samples = samples
        return value

    @staticmethod
    def create(
        var: Receiver,
        data: Any,
        seq_starts: Sequence[bool] | None = None,
        device: DeviceDescriptor | None = None,
        read_only: bool = False,
    ) -> "Value":
        """The value that `data` is when fed to `var`."""
        resolve_device(device)
        return Value.from_samples(samples_for(var, data, seq_starts))

    @staticmethod
    def one_hot(batch: Any, num_classes: Any, dtype: Any = None, device: DeviceDescriptor | None = None) -> "Value":
        """Sparse one-hot samples from a list of class numbers, or from one such list for each sequence.

        >>> C.Value.one_hot([2, 0], 3).asarray().toarray().tolist()
        [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
        """
        resolve_device(device)
        shape = tuple(int(size) for size in np.atleast_1d(num_classes))
        if min(shape) < 1 or shape[-1] > MAX_SPARSE_WIDTH or len(batch) == 0:
            raise ValueError(f"one_hot needs samples, and from 1 to {MAX_SPARSE_WIDTH} classes, not {num_classes}")
        has_sequences = np.ndim(batch[0]) > 0
        classes = np.concatenate([np.ravel(sequence) for sequence in batch]) if has_sequences else np.asarray(batch)
        if classes.dtype.kind not in "iuf" or np.any(classes != np.floor(classes)):
            raise ValueError(f"one_hot needs whole numbers, got elements of type {classes.dtype}")
        present = classes != Value.ONE_HOT_SKIP
        classes = classes[present]
        outside = classes[(classes < 0) | (classes >= shape[-1])]
        if len(outside):
            raise ValueError(f"one_hot: class {outside[0]} is outside the {shape[-1]} classes")
        indptr = np.concatenate([[0], np.cumsum(present)])
        rows = SparseRows(indptr, classes.astype(np.int32), np.ones(len(classes), dtype or np.float32), shape[-1])
        lengths = np.array([np.size(sequence) for sequence in batch], np.int64) if has_sequences else None
        receiver: Any = SimpleNamespace(
            shape=shape, dtype=rows.data.dtype, is_sparse=True, dynamic_axes=(None,) * (1 + has_sequences)
        )
        return Value.create(receiver, Samples(rows, shape[-1:], lengths))

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of sequences, the length of the longest if there is a sequence axis, and the sample's shape."""
        samples = self.samples
        steps = () if samples.lengths is None else (int(samples.lengths.max(initial=0)),)
        return (samples.batch_size, *steps, *samples.shape)

    @property
    def mask(self) -> np.ndarray:
        """Sequences by steps: 2 where a sequence starts, 1 on its other samples and 0 on padding."""
        return self.samples.mask()

    @property
    def data(self) -> Self:
        return self

    @property
    def dtype(self) -> type:
        return self.samples.dtype.type

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.samples.rows, SparseRows)

    @property
    def device(self) -> DeviceDescriptor:
        return resolve_device(None)

    def __len__(self) -> int:
        return self.samples.batch_size

    def asarray(self) -> Any:
        """A padded array, or a CSR matrix if the value is sparse and has no sequence axis."""
        rows = self.samples.rows
        if isinstance(rows, SparseRows) and self.samples.lengths is None:
            return rows.to_matrix()
        return self.samples.padded()

    def as_sequences(self, variable: Receiver | None = None) -> list[Any]:
        """One array or CSR matrix for each sequence, without padding."""
        return list((self.samples if variable is None else samples_for(variable, self)).sequences())


def samples_for(receiver: Receiver, data: Any, starts: Sequence[bool] | None = None) -> Samples:
    """Anything that can be fed to a variable, as checked samples. A reader's minibatch holds its value in `data`."""
    if not isinstance(data, np.ndarray | list):
        value = data if isinstance(data, Value) else getattr(data, "data", None)
        if isinstance(value, Value):
            data = value.samples if value._array is None else value._array
            if starts is None and value._array is not None and value.samples.continues is not None:
                starts = list(value.samples.continues < 0)
    return to_samples(data, receiver, starts)
